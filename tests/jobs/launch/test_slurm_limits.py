"""Slurm's limits and partitions, played by shell scripts. The file ``queue`` holds what squeue prints."""

import math
import os
import pickle
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dlm.jobs.launch import scheduler, slurm
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.jobs.worker import work
from dlm.paper.sweep import Sweep
from dlm.support.errors import InputError
from tests.helpers import wait_for

SCRIPTS = {
    "sbatch": """
        if [ "$(grep -c PENDING queue)" -ge "$(cat limit)" ]; then echo x >> refused; cat refusal >&2; exit 1; fi
        cat "$1" >> scripts; number=$(grep -c job-name scripts)
        echo "$number PENDING Priority" >> queue; echo "Submitted batch job $number"
    """,
    "squeue": "cat queue",
    "sinfo": "cat partitions",
    "scancel": 'echo "$@" >> cancelled',
    "srun": "",
}
POLICY = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy"
FULL = f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}"
RUNS = [Run(scale="smoke", seed=seed) for seed in range(3)]


@pytest.fixture(autouse=True)
def _scripts(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name, body in SCRIPTS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.delenv("SBATCH_PARTITION", raising=False)
    monkeypatch.setattr(slurm.Cluster, "pause", 0.01)
    write(queue="", scripts="", limit="99", partitions="main* (null)")


def write(**files):
    for name, text in files.items():
        Path("next").write_text(text)
        Path("next").replace(name)


def cluster(**options):
    return slurm.Cluster(Machine(), None, 10, options)


def submitted():
    return re.findall("job-name=(.*)", Path("scripts").read_text())


@pytest.mark.parametrize("refusal", [FULL, POLICY], ids=["names the limit", "does not"])
def test_a_refused_job_waits_for_room_and_no_other_is_cancelled(refusal):
    write(limit="1", refusal=refusal)
    with ThreadPoolExecutor() as pool:
        command = pool.submit(scheduler.ensure, RUNS[:2], Store(), cluster, 60)
        wait_for(Path("refused").exists)
        for number, run in enumerate(RUNS[:2], 1):
            wait_for(lambda: command.done() or Path("queue").read_text())  # noqa: B023
            work(run, Store(), Machine("cpu"))
            Path(f"runs/slurm/{number}_0_result.pkl").write_bytes(pickle.dumps(("success", None)))
            write(queue="")
        assert command.result() == []
    assert submitted() == [run.key for run in RUNS[:2]] and not Path("cancelled").exists()
    assert len(Path("refused").read_text().split()) == 1  # it did not ask again while the queue was full


def test_a_queue_full_of_the_users_other_jobs_is_tried_again_later(store, monkeypatch):
    write(limit="0", refusal=FULL)
    monkeypatch.setattr(slurm, "RETRY", 0)
    (pool := cluster()).start(RUNS[0], store, math.inf)
    assert pool.ended() == {} and submitted() == []
    write(limit="1")
    assert pool.ended() == {} and submitted() == [RUNS[0].key]


def test_a_job_that_waits_for_room_keeps_to_the_budget(store):
    write(limit="0", refusal=FULL)
    (pool := cluster()).start(RUNS[0], store, time.time())
    assert pool.ended() == {RUNS[0]: None}


def test_a_refusal_of_the_request_itself_is_reported(store):
    write(limit="0", refusal=f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}")
    with pytest.raises(InputError, match="QOSMaxWallDurationPerJobLimit"):
        cluster().start(RUNS[0], store, math.inf)


def test_a_job_is_given_up_only_for_a_reason_that_waiting_cannot_mend(store):
    final = ["QOSMaxWallDurationPerJobLimit", "QOSMaxGRESPerJob", "AssocMaxMemPerJob", "QOSMinGRES"]
    passing = ["QOSMaxJobsPerUserLimit", "QOSMaxGRESPerUser", "AssocMaxJobsLimit", "AssocGrpGRES", "ReqNodeNotAvail, x"]
    pool = cluster()
    for reason in [*passing, *final]:
        if reason == passing[0] or reason in final[1:]:
            pool.start(RUNS[0], store, math.inf)
        number = len(submitted())
        write(queue=f"{number} PENDING {reason}\n")
        outcomes = pool.ended()
        if reason in final:
            assert reason in str(outcomes[RUNS[0]]) and Path("cancelled").read_text().split()[-1] == str(number)
        else:
            assert outcomes == {} and not Path("cancelled").exists()


@pytest.mark.parametrize(
    ("partitions", "options", "asks"),
    [
        ("main* (null)\nfast gpu:a100:4", {}, False),
        ("main* (null)\nfast gpu:a100:4", {"partition": "fast"}, True),
        ("main* (null)\nmain* gpu:2\nfast (null)", {}, True),
        ("main* gpu:2\nnogpu (null)", {"partition": "nogpu"}, False),
    ],
)
def test_a_gpu_is_requested_only_if_the_jobs_own_partition_has_one(partitions, options, asks, store):
    write(partitions=partitions)
    cluster(**options).start(RUNS[0], store, math.inf)
    assert ("--gres=gpu:1" in Path("scripts").read_text()) == asks


@pytest.mark.parametrize("options", [{}, {"gpus": "1"}, {"gres": "gpu:a100:1"}])
def test_a_job_that_cannot_use_a_gpu_reserves_none(options, store):
    write(partitions="main* gpu:4")
    pool = cluster(**options)
    pool.start(Sweep("completion", RUNS[0]), store, math.inf)
    assert not re.search("#SBATCH --(gres|gpus)", Path("scripts").read_text())
    pool.start(RUNS[0], store, math.inf)
    assert re.search("#SBATCH --(gres|gpus)", Path("scripts").read_text())
