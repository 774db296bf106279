"""What is planned, in what order it starts, and what it is estimated to cost."""

from dataclasses import replace
from pathlib import Path

import pytest

from dlm.jobs.launch import cost, scheduler
from dlm.jobs.launch.missing import missing
from dlm.jobs.machine import Machine
from dlm.jobs.run import Measurement, Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.jobs.worker import work
from dlm.support.errors import InputError
from tests.helpers import write_image_set

CPU = Machine("cpu")
A, B, C = (Run(scale="smoke", seed=seed) for seed in range(3))
ON_A, ON_BOTH = Measurement("samples", (A,)), Measurement("swap", (A, B))


class InProcess:
    """A pool that does each job as it starts, and notes the order."""

    offer, pause = CPU.offer(has_gpu=False), 0

    def __init__(self):
        self.started, self.busy = [], False

    def has_room(self, job, store):
        return not self.busy

    def start(self, job, store, deadline):
        self.started.append(job)
        self.busy = True
        work(job, store, CPU, deadline)

    def ended(self):
        self.busy = False
        return {self.started[-1]: None}

    def stop(self):
        pass


def test_a_measurement_follows_its_last_input(store):
    assert missing([A, B, C, ON_BOTH, ON_A], store) == [A, ON_A, B, ON_BOTH, C]
    child = A.but(parent=A)
    assert missing([C, child, ON_A], store) == [C, A, ON_A, child]


def test_a_measurement_moves_up_while_the_weights_exist_and_keeps_its_place_once_they_are_gone(store):
    work(A, store, CPU)
    assert missing([B, A, C, ON_A], store) == [B, ON_A, C]
    assert missing([B, C, ON_A], store) == [ON_A, B, C]
    store.path(A, "safetensors").unlink()
    assert missing([A, B, C, ON_A], store) == [B, C, A, ON_A]
    assert missing([A, B, C, ON_BOTH, D := C.but(seed=3), ON_A], store) == [B, C, A, ON_BOTH, ON_A, D]


def test_jobs_start_by_priority_as_their_inputs_end(store):
    pool, child = InProcess(), A.but(parent=A)
    assert scheduler.ensure([A, child, B, ON_A], store, lambda: pool) == []
    assert pool.started == [A, ON_A, child, B]


def test_planning_reads_no_data_and_changes_nothing(store, monkeypatch, dlm_command):
    work(A, store, CPU)
    files = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    monkeypatch.delattr(Run, "subset")
    planned = Store()
    assert missing([A, B, ON_A], planned) == [ON_A, B] and planned == Store()
    assert dlm_command("train --scale smoke --parent elbo --dry-run")[0] == 0
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == files


def test_the_foreign_images_are_read_before_any_job_starts_and_their_lack_harms_no_other(store):
    write_image_set()
    pool, run = InProcess(), Run("cifar10", scale="smoke")
    with pytest.raises(InputError, match="foreign.*svhn is missing"):
        scheduler.ensure([run, Measurement("foreign", (run,))], store, lambda: pool)
    assert pool.started == [run] and store.find(run)


def test_estimates_follow_the_records_of_the_same_kind(store):
    for job in A, ON_A:
        work(job, store, CPU)
    records = [replace(store.find(A), seconds=30), replace(store.find(ON_A), seconds=7)]
    assert cost.core_seconds([B, Measurement("samples", (B,))], records) == pytest.approx([30, 7])


@pytest.mark.parametrize("network", ["alexnet", "preresnet20"])
def test_a_larger_scale_costs_more(network):
    seconds = {scale: cost.core_seconds([Run("cifar10", network, scale)], [])[0] for scale in SCALES}
    assert 0 < seconds["smoke"] < seconds["small"] < seconds["matched"] < seconds["paper"]
