"""How far the running jobs have got."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from dlm.jobs.job import Job
from dlm.jobs.launch import cost
from dlm.jobs.store import Store


class Progress:
    """One bar for all the jobs, in which each counts by its cost. It closes with ``stack``."""

    def __init__(self, jobs: list[Job], store: Store, stack: ExitStack) -> None:
        self._store, self._sizes = store, {job: cost.passes(job) for job in jobs}
        self._shares = {job: share_done(job, store) for job in jobs}
        self._bar = stack.enter_context(_bar(self._done(), sum(self._sizes.values()), stack))
        self._ended, self._next_look = 0, 0.0

    def _done(self) -> float:
        return sum(size * self._shares[job] for job, size in self._sizes.items())

    def end(self, job: Job) -> None:
        self._ended += 1
        self._shares[job] = 1.0 if self._store.find(job) else share_done(job, self._store)

    def show(self, running: set[Job]) -> None:
        if running and time.time() < self._next_look:
            return
        self._shares |= {job: share_done(job, self._store) for job in running}
        done = min(self._done(), self._bar.total)
        self._bar.set_description_str(f"{self._ended}/{len(self._sizes)} jobs", refresh=False)
        self._bar.update(max(0, done - self._bar.n))
        self._next_look = time.time() + self._bar.mininterval

    def say(self, message: str) -> None:
        self._bar.write(message, file=self._bar.fp)


def _bar(done: float, total: float, stack: ExitStack) -> tqdm:
    """Under papermill the kernel's output is hidden, so its hook names the terminal in DLM_TERMINAL."""
    terminal = os.environ.get("DLM_TERMINAL")
    file = stack.enter_context(Path(terminal).open("w")) if terminal else sys.stderr  # noqa: SIM115
    return tqdm(
        total=total,
        initial=done,  # work from before a resume says nothing of the pace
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
    notes = store.checkpoint_notes(job)
    return len(notes["log"]["training"]) / job.run.length if notes else 0.0
