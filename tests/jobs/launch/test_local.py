"""Workers as processes: what they are started with, and how their end is seen."""

import importlib
import math
import os
import platform
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from dlm.jobs.launch import local, scheduler
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.paper.sweep import Sweep
from dlm.support.errors import RunError

# Prints the page faults of eight more activations of 48 MB, after the first.
ALLOCATE = """
import resource
def faults(count):
    for _ in range(count):
        b"x" * 48_000_000
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
first = faults(1)
print(faults(8) - first)
"""


class TwoGpus(Machine):
    def devices(self):
        Path("tried-by").write_text(str(os.getpid()))
        return ["cuda:0", "cuda:1"]


class Unloadable(Machine):
    def __reduce__(self):
        return importlib.import_module, ("a_library_that_is_missing",)


def test_runs_get_a_gpu_each_and_sweeps_a_core_each(store, monkeypatch):
    workers, started = local.Workers(TwoGpus()), []
    assert int(Path("tried-by").read_text()) != os.getpid()  # the command itself starts no CUDA
    monkeypatch.setattr(local, "cores", lambda: 5)
    monkeypatch.setattr(local, "Call", lambda attempt, job, store, machine, deadline: started.append(machine.device))
    runs = [Run(scale="smoke", seed=seed) for seed in range(9)]
    for job in *runs, *(Sweep("completion", run) for run in runs):
        if workers.has_room(job, store):
            workers.start(job, store, math.inf)
    assert started == ["cuda:0", "cuda:1", "cpu", "cpu", "cpu"]


def test_a_cpu_worker_sees_no_gpu(store, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    Path("spy.py").write_text(
        "import os, pathlib, torch\n"
        "def build(outputs):\n"
        "    pathlib.Path('visible').write_text(os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "    return torch.nn.Linear(64, outputs)\n"
    )
    scheduler.ensure([Run(network="spy:build", scale="smoke")], store, lambda: local.Workers(Machine("cpu")))
    assert Path("visible").read_text() == ""


def test_a_workers_import_error_is_named():
    with pytest.raises(RunError, match="ModuleNotFoundError.*a_library_that_is_missing"):
        local.Workers(Unloadable())


def test_workers_are_not_forked_on_macos(monkeypatch):
    monkeypatch.setattr(local.sys, "platform", "darwin")
    monkeypatch.setattr(local.multiprocessing, "get_context", lambda method: pytest.fail(method))
    with pytest.raises(pytest.fail.Exception, match="spawn"):
        local.Call(print)


def test_a_broken_pipe_from_a_worker_is_a_failure(store, monkeypatch):
    """Windows raises this for a killed worker, and the command would take it for a closed stdout."""

    def broken(self):
        raise BrokenPipeError

    workers = local.Workers(Machine("cpu"))
    workers.start(run := Run(scale="smoke"), store, math.inf)
    workers.stop()
    monkeypatch.setattr(Connection, "poll", broken)
    monkeypatch.setattr(Connection, "recv", broken)
    assert isinstance(workers.ended()[run], RunError)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the tunables are glibc's")
def test_freed_memory_is_kept_with_only_the_tunables_that_glibc_2_28_heeds():
    def faults(tunables):
        settings = dict(setting.split("=") for setting in tunables.split(":"))
        settings.pop("glibc.malloc.hugetlb", None)
        if int(settings.get("glibc.malloc.mmap_threshold", 0)) > 32 * 2**20:
            del settings["glibc.malloc.mmap_threshold"]
        heeded = {"GLIBC_TUNABLES": ":".join(f"{name}={value}" for name, value in settings.items())}
        return int(subprocess.check_output([sys.executable, "-c", ALLOCATE], env=os.environ | heeded))

    by_threshold = "glibc.malloc.trim_threshold=4000000000:glibc.malloc.mmap_threshold=1000000000"
    assert faults(local.MALLOC) < faults(by_threshold) / 10
