"""Runs the missing jobs, each after those it depends on. Nothing else starts training."""

import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Protocol

from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from dlm.experiments import plan
from dlm.experiments.errors import InputError, Problem, RunError
from dlm.experiments.local import Workers
from dlm.experiments.machine import Machine
from dlm.experiments.spec import Job, Run
from dlm.experiments.store import Store, runs_folder


class Pool(Protocol):
    slots: int
    pause: float  # seconds between looks

    def start(self, job: Job, store: Store, deadline: float) -> None: ...
    def ended(self) -> dict[Job, Problem | None]: ...
    def stop(self) -> None: ...


def may_train() -> bool:
    return os.environ.get("DLM_TRAIN") != "0"


def fresh_store() -> Store:
    """For retraining: an empty folder that later look-ups ignore, with no published records behind it."""
    (home := runs_folder() / "retrained").mkdir(parents=True, exist_ok=True)
    return Store(Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=home)), published=None)


def ensure(
    jobs: Iterable[Job],
    store: Store,
    pool: Callable[[], Pool] = lambda: Workers(Machine()),
    budget: float = math.inf,
) -> list[Job]:
    """Make every job's record, within ``budget`` seconds. Returns the jobs that are still missing.

    A failure stops only the jobs that depend on it, and is raised when the others have ended.
    """
    jobs, deadline = list(jobs), time.time() + budget
    if not may_train():
        return plan.missing(jobs, store)
    plan.check_data(jobs, store)
    failures: dict[Job, Problem] = {}
    # A parent trained anew on another CPU outdates the stored children, which takes a further round.
    while (todo := plan.missing(jobs, store)) and not failures and time.time() < deadline:
        store.folder.mkdir(parents=True, exist_ok=True)
        failures = _drain(todo, store, pool(), deadline)
    if failures:
        job, first = next(iter(failures.items()))
        others = f" ({len(failures) - 1} more failed or could not start)" if len(failures) > 1 else ""
        kind = InputError if isinstance(first, InputError) else RunError
        raise kind(f"{job.key}: {first}{others}")
    return todo


def _drain(todo: list[Job], store: Store, pool: Pool, deadline: float) -> dict[Job, Problem]:
    waiting, running, failures = list(todo), set[Job](), dict[Job, Problem]()
    size, finished, next_look = {job: plan.passes(job) for job in todo}, 0.0, 0.0
    with ExitStack() as stack:
        stack.callback(pool.stop)
        bar = stack.enter_context(_bar(sum(size.values()), stack))
        while running or (waiting and time.time() < deadline):
            open_jobs = {*waiting, *running}
            for job in list(waiting):
                if failed := [run for run in job.inputs if run in failures]:
                    failures[job] = RunError(f"{failed[0].key} failed")
                    waiting.remove(job)
                elif len(running) < pool.slots and open_jobs.isdisjoint(job.inputs) and time.time() < deadline:
                    pool.start(job, store, deadline)
                    waiting.remove(job)
                    running.add(job)
            time.sleep(pool.pause)
            for job, problem in pool.ended().items():
                running.remove(job)
                if not problem and not store.find(job) and time.time() < deadline:
                    problem = RunError("its worker ended without a record; the same command resumes it")
                if problem:
                    failures[job] = problem
                    if not isinstance(problem, InputError) and (waiting or running):
                        bar.write(f"{job.key} failed: {problem}", file=bar.fp)
                else:
                    finished += size[job] * (1 if store.find(job) else share_done(job, store))
            if time.time() > next_look or not running:
                bar.set_description_str(f"{len(todo) - len(waiting) - len(running)}/{len(todo)} jobs", refresh=False)
                done = finished + sum(size[job] * share_done(job, store) for job in running)
                bar.update(max(0, min(done, bar.total) - bar.n))
                next_look = time.time() + bar.mininterval
    return failures


def _bar(total: float, stack: ExitStack) -> tqdm:
    """Under papermill the kernel's output is hidden, so its hook names the terminal in DLM_TERMINAL."""
    terminal = os.environ.get("DLM_TERMINAL")
    file = stack.enter_context(Path(terminal).open("w")) if terminal else sys.stderr  # noqa: SIM115
    return tqdm(
        total=total,
        file=file,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
        mininterval=0.5 if file.isatty() else 15,
        delay=0 if file.isatty() else 15,  # a log gets few lines, and none from short work
        leave=not file.isatty(),
        miniters=0,
        smoothing=0,
    )


def share_done(job: Job, store: Store) -> float:
    """From the checkpoint, which local and Slurm workers both write."""
    if not isinstance(job, Run):
        return 0.0
    try:
        with safe_open(store.path(job, "checkpoint"), "np") as file:
            return len(json.loads(file.metadata()["dlm"])["log"]["training"]) / job.length
    except (OSError, SafetensorError, LookupError, TypeError, ValueError):
        return 0.0  # none yet; the worker names a bad one
