"""The runs of a seed share one kind of device and one precision."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dlm.jobs.launch import scheduler
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.jobs.worker import work
from dlm.support.errors import InputError
from tests.helpers import ROOT, result

ELBO = Run(scale="smoke")
DLM, OWN = ELBO.but(objective="dlm"), ELBO.but(objective="power")


class Pretending:
    """A pool that may have a GPU. Its jobs run on the CPU, and their records name the device that they were given."""

    pause = 0

    def __init__(self, machine, has_gpu):
        self.machine, self.offer, self.started, self.running = machine, machine.offer(has_gpu=has_gpu), [], []

    def has_room(self, job, store):
        return True

    def start(self, job, store, deadline):
        machine = self.machine.for_job(job, store)
        work(job, store, replace(machine, device="cpu"), deadline)
        if machine.device != "cpu" and self.offer[0].device == "cuda":
            entries = json.loads(store.path(job, "json").read_text())
            entries["made"]["device"] = "cuda:0"
            store.path(job, "json").write_text(json.dumps(entries))
        self.started.append(job)
        self.running.append(job)

    def ended(self):
        return {self.running.pop(): None}

    def stop(self):
        pass


def launch(jobs, *choice, has_gpu=False, folder="runs"):
    """The jobs that were trained, and the arithmetic of all the jobs' records."""
    store, pool = Store(Path(folder), Path("published")), Pretending(Machine(*choice), has_gpu)
    assert scheduler.ensure(jobs, store, lambda: pool) == []
    return pool.started, {store.find(job).made.arithmetic for job in jobs}


def test_a_new_run_matches_its_stored_partners_if_the_choice_is_ours(capsys):
    launch([ELBO, DLM], "cpu", "bfloat16", folder="published")
    assert launch([ELBO, DLM, OWN], has_gpu=True) == ([OWN], {("cpu", "bfloat16")})
    assert "trained on a CPU in bfloat16, so the new runs are too" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("choice", "used"), [(["cuda"], ("cuda", "float32")), (["cpu", "bfloat16"], ("cpu", "bfloat16"))]
)
def test_the_partners_are_trained_again_if_the_user_chose_otherwise(choice, used, capsys):
    launch([ELBO, DLM], folder="published")
    assert launch([ELBO, DLM], *choice, has_gpu=True) == ([], {("cpu", "float32")})  # nothing is missing
    assert launch([ELBO, DLM, OWN], *choice, has_gpu=True) == ([ELBO, DLM, OWN], {used})
    assert "They are trained again" in capsys.readouterr().err
    assert launch([ELBO, DLM, OWN]) == ([], {used})


def test_partners_from_a_gpu_are_trained_again_where_there_is_none():
    launch([ELBO], has_gpu=True, folder="published")
    assert launch([ELBO, DLM]) == ([ELBO, DLM], {("cpu", "float32")})


def test_runs_that_were_trained_apart_are_paired_before_they_are_compared():
    launch([ELBO, DLM])
    launch([OWN], has_gpu=True)
    assert launch([ELBO, DLM, OWN], has_gpu=True) == ([OWN], {("cpu", "float32")})


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_a_checkpoint_resumes_in_its_own_precision(precision, store):
    work(DLM, store, Machine("cpu", "bfloat16"), deadline=0)
    assert launch([ELBO, DLM], "cpu", precision)[1] == {("cpu", "bfloat16")}
    work(DLM, whole := Store(Path("whole"), None), Machine("cpu", "bfloat16"))
    assert result(store.find(DLM)) == result(whole.find(DLM)) and not (store.folder / "set-aside").exists()


def test_a_checkpoint_that_names_no_precision_resumes_in_float32(store, monkeypatch):
    monkeypatch.setattr(Machine, "resolved", lambda machine, scale: machine)  # so "auto" would stay in the record
    store.folder.mkdir()
    shutil.copy(next((ROOT / "tests/formats/1").glob("*.checkpoint")), store.folder)
    assert launch([ELBO]) == ([ELBO], {("cpu", "float32")}) and not (store.folder / "set-aside").exists()


def test_a_checkpoint_never_changes_its_kind_of_device(store):
    work(DLM, store, Machine("cpu"), deadline=0)
    with pytest.raises(InputError, match="checkpoint was trained on a CPU.*resume it with the device cpu"):
        launch([DLM], "cuda", has_gpu=True)
    assert store.path(DLM, "checkpoint").exists()
