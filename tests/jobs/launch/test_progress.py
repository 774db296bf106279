"""The time that is left, for runs that resume."""

import io
import re
import time
from contextlib import ExitStack, redirect_stderr

import pytest

from dlm.jobs.launch import cost
from dlm.jobs.launch.progress import Progress
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.worker import work

RUNNING, WAITING = (Run(scale="smoke", epochs=4, seed=seed) for seed in (0, 1))


def train_one_epoch(run, store):
    work(run, store, Machine("cpu"), deadline=0)


def test_the_pace_comes_only_from_work_done_since_the_bar_opened(store, monkeypatch):
    for run in RUNNING, WAITING:
        train_one_epoch(run, store)
    now, shown = time.time(), io.StringIO()
    monkeypatch.setattr("tqdm.std.time", lambda: now)
    with ExitStack() as stack:
        with redirect_stderr(shown):
            progress = Progress([RUNNING, WAITING], store, stack)
        train_one_epoch(RUNNING, store)
        now += 60
        progress.show({RUNNING})
    share, minutes, seconds = map(int, re.findall(r"(\d+)%.*gone, (\d+):(\d+) left", shown.getvalue())[-1])
    assert share == pytest.approx(100 * 3 / 8, abs=1)
    assert 60 * minutes + seconds == pytest.approx(5 * 60, abs=1)  # five epochs are left, at a minute each


@pytest.mark.parametrize(("flag", "minutes"), [("", 75), ("--retrain", 100)])
def test_a_dry_run_counts_what_a_checkpoint_leaves_to_do(flag, minutes, store, dlm_command, monkeypatch):
    train_one_epoch(RUNNING, store)
    monkeypatch.setattr(cost, "core_seconds", lambda jobs, _: [6000.0] * len(jobs))
    out = dlm_command(f"train --scale smoke --epochs 4 --dry-run {flag}")[1]
    assert RUNNING.key in out and float(out.split()[0]) == minutes
