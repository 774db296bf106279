"""Runs the missing jobs, each after those it depends on. Nothing else starts training."""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Protocol

from dlm.jobs.job import Job
from dlm.jobs.launch import data, outdated, pairing
from dlm.jobs.launch.local import Workers
from dlm.jobs.launch.missing import missing
from dlm.jobs.launch.progress import Progress
from dlm.jobs.machine import Machine
from dlm.jobs.store import Store
from dlm.support.errors import InputError, Problem, RunError
from dlm.support.paths import runs_folder


class Pool(Protocol):
    """Where jobs run: local workers, or a cluster."""

    offer: pairing.Offer
    pause: float  # seconds between looks

    def has_room(self, job: Job, store: Store) -> bool: ...
    def start(self, job: Job, store: Store, deadline: float) -> None: ...
    def ended(self) -> dict[Job, Problem | None]: ...
    def stop(self) -> None: ...


def may_train() -> bool:
    return os.environ.get("DLM_TRAIN") != "0"


def why_unfinished() -> str:
    return "the budget is spent" if may_train() else "DLM_TRAIN=0 forbids training"


def fresh_store() -> Store:
    """For retraining: an empty folder that later look-ups ignore, with no published records behind it."""
    home = runs_folder() / "retrained"
    home.mkdir(parents=True, exist_ok=True)
    return Store(Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=home)), published=None)


def ensure(
    jobs: Iterable[Job],
    store: Store,
    pool: Callable[[], Pool] = lambda: Workers(Machine()),
    budget: float = math.inf,
) -> list[Job]:
    """Make every job's record, within ``budget`` seconds. Returns the jobs that are still missing.

    The order of ``jobs`` is their priority. ``store`` is switched to the data that this computer has.
    A failure stops only the jobs that depend on it, and is raised when the others have ended.
    """
    jobs, deadline = list(jobs), time.time() + budget
    if not may_train():
        return missing(jobs, store)
    store.fingerprints |= data.choose_fingerprints(jobs, store)
    outdated.set_aside(jobs, store)
    failures: dict[Job, Problem] = {}
    pool = cache(pool)

    def left() -> list[Job]:
        store.say_once(pairing.settle(jobs, store, lambda: pool().offer))
        return missing(jobs, store)

    # A parent trained anew on another CPU outdates the stored children, which takes a further round.
    while (todo := left()) and not failures and time.time() < deadline:
        lacking = data.fetch_foreign(todo)
        store.folder.mkdir(parents=True, exist_ok=True)
        failures = _drain([job for job in todo if job not in lacking], store, pool(), deadline) | lacking
    if failures:
        job, first = next(iter(failures.items()))
        others = f" ({len(failures) - 1} more failed or could not start)" if len(failures) > 1 else ""
        kind = InputError if isinstance(first, InputError) else RunError
        raise kind(f"{job.key}: {first}{others}")
    return todo


def _drain(todo: list[Job], store: Store, pool: Pool, deadline: float) -> dict[Job, Problem]:
    """Keep the pool filled with the earliest jobs whose inputs are done. Returns what failed."""
    priority = {job: place for place, job in enumerate(todo)}
    graph = TopologicalSorter[Job]({job: [run for run in job.inputs if run in priority] for job in todo})
    graph.prepare()
    ready, running = list(graph.get_ready()), set[Job]()
    failures: dict[Job, Problem] = {}
    with ExitStack() as stack:
        stack.callback(pool.stop)
        progress = Progress(todo, store, stack)
        while running or (ready and time.time() < deadline):
            for job in sorted(ready, key=priority.__getitem__):
                if time.time() < deadline and pool.has_room(job, store):
                    pool.start(job, store, deadline)
                    ready.remove(job)
                    running.add(job)
            ended: dict[Job, Problem | None] = {}
            while running and not ended:
                progress.show(running)
                time.sleep(pool.pause)
                ended = pool.ended()
            for job, problem in ended.items():
                running.remove(job)
                progress.end(job)
                if problem:
                    failures[job] = problem
                    if not isinstance(problem, InputError) and (ready or running):
                        progress.say(f"{job.key} failed: {problem}")
                elif store.find(job):
                    graph.done(job)
                elif time.time() < deadline:
                    failures[job] = RunError("its worker ended without a record; the same command resumes it")
            ready += graph.get_ready()
        progress.show(running)
    for job in todo:
        if failed := [run for run in job.inputs if run in failures]:
            failures[job] = RunError(f"{failed[0].key} failed")
    return failures
