"""Before launching: set aside the stored work of a user's code that no longer does what it did."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from dlm.jobs import function_content, user_code
from dlm.jobs.job import Job
from dlm.jobs.launch.local import Call
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.record import Record, agree
from dlm.jobs.store import Store
from dlm.support.errors import InputError, Problem


def set_aside(jobs: Iterable[Job], store: Store, others: Sequence[Record] = ()) -> None:
    """Take each stored probe again in a new process, which imports the user's modules as their files are now.

    ``others`` are further records that rest on the code of these jobs.
    """
    own = [job for job in with_inputs(jobs) if job.own_code]
    users = {code: job for job in own for code in job.own_code}
    names = {str(name): name for _, name in users}  # a stored name lacks its packed function
    for (kind, name), job in users.items():
        if isinstance(name, user_code.Packed) and function_content.uses_own_modules(user_code.load(name)):
            _check_same_as_here(kind, name, {"classes": job.run.subset().classes})

    @cache
    def has_changed(stored: str) -> bool:
        probe = json.loads(stored)
        name = names.get(probe["name"])
        return name is not None and not agree(probe["values"], _in_a_worker(probe["kind"], name, probe["setting"]))

    records = [*others, *(record for job in own for _, record in store.stored(job.key))]
    stored: list[tuple[Job | Record, list[Any]]] = [(record, record.probes) for record in records]
    stored += [(job, notes["basis"].get("probes", [])) for job in own if (notes := store.checkpoint_notes(job))]
    for work, probes in stored:
        for probe in probes:
            if has_changed(json.dumps(probe)):
                store.say_once([f"{user_code.shown(probe['name'])} has changed, so its stored runs are set aside."])
                store.set_aside(work, "json", "safetensors", "checkpoint")


def _check_same_as_here(kind: str, name: str, setting: dict[str, Any]) -> None:
    """A notebook keeps a module as it was imported or last changed, but a worker imports its file."""
    if not agree(_in_a_worker(kind, name, setting), _take(kind, name, setting)):
        raise InputError(
            f"{user_code.shown(name)} uses a module that differs from its file. "
            "Make the change in the file, and then import the module again or restart the kernel."
        )


def _in_a_worker(kind: str, name: str, setting: dict[str, Any]) -> list[float]:
    found = Call(_take, kind, name, setting).result()
    if isinstance(found, Problem):
        raise found
    return found


def _take(kind: str, name: str, setting: dict[str, Any]) -> list[float]:
    from dlm.jobs import probes  # which loads torch

    return probes.take(kind, name, setting)["values"]
