"""Before launching: set aside the stored work of a user's code that no longer does what it did."""

import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from dlm.jobs import function_content, user_code
from dlm.jobs.job import Job
from dlm.jobs.launch.local import Call
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.record import Probe, agree
from dlm.jobs.store import Store
from dlm.jobs.user_code import Packed
from dlm.support.errors import InputError, Problem


def set_aside(jobs: Iterable[Job], store: Store) -> None:
    """Take each stored probe again in a new process, which imports the user's modules as their files are now."""
    own = [job for job in with_inputs(jobs) if job.own_code]
    names = {str(name): name for job in own for _, name in job.own_code}  # a stored name lacks its packed function
    users = {code: job for job in own for code in job.own_code}
    for (kind, name), job in users.items():
        if isinstance(name, Packed) and function_content.uses_own_modules(user_code.load(name)):
            _check_same_as_here(kind, name, job)

    @cache
    def is_outdated(stored: str) -> bool:
        probe = json.loads(stored)
        name = names.get(probe["name"])
        return name is not None and not agree(probe, _in_a_worker(probe["kind"], name, probe["setting"]))

    for job in own:
        notes = store.checkpoint_notes(job)
        probes = [probe for _, record in store.stored(job.key) for probe in record.probes]
        for probe in probes + (notes["basis"].get("probes", []) if notes else []):
            if is_outdated(json.dumps(probe)):
                store.say_once([f"{probe['name'].partition('@')[0]} has changed, so its stored runs are set aside."])
                store.set_aside(job, "json", "safetensors", "checkpoint")


def _check_same_as_here(kind: str, name: Packed, job: Job) -> None:
    """A notebook keeps a module as it was imported or last changed, but a worker imports its file."""
    setting = {"classes": job.run.subset().classes}
    if not agree(_in_a_worker(kind, name, setting), _take(kind, name, setting)):
        raise InputError(
            f"{name.partition('@')[0]} uses a module that differs from its file. "
            "Make the change in the file, and then import the module again or restart the kernel."
        )


def _in_a_worker(kind: str, name: str, setting: dict[str, Any]) -> Probe:
    found = Call(_take, kind, name, setting).result()
    if isinstance(found, Problem):
        raise found
    return found


def _take(kind: str, name: str, setting: dict[str, Any]) -> Probe:
    from dlm.jobs import probes  # which loads torch

    return probes.take(kind, name, setting)
