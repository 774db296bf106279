"""One job from start to record. Local and Slurm workers both call ``work``, and nothing else writes a record."""

import math
import time
from importlib import import_module
from typing import Any

import torch
from filelock import FileLock, Timeout

from dlm.engine import weights
from dlm.engine.precision import without_tf32
from dlm.jobs.job import Job, Outcome
from dlm.jobs.machine import Machine
from dlm.jobs.record import MeasurementRecord, Record, RunRecord
from dlm.jobs.store import Store


def work(job: Job, store: Store, machine: Machine, deadline: float = math.inf) -> None:
    """Make the job's record unless it exists. At ``deadline`` (Unix time), leave a checkpoint instead."""
    locks = store.folder / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    wait = -1 if deadline == math.inf else max(0, deadline - time.time())
    try:
        with FileLock(locks / job.key, timeout=wait):
            record = store.find(job)
            if not record or (isinstance(record, RunRecord) and not store.posterior(job)):
                _make(job, store, machine.resolved(job.run.scale), deadline)
    except Timeout:  # another command has it, and our time is up
        return


def _make(job: Job, store: Store, machine: Machine, deadline: float) -> None:
    began = time.time()
    torch.set_num_threads(machine.threads)
    if machine.device != "cpu":
        torch.cuda.set_device(machine.device)
        torch.backends.cudnn.benchmark = True
    for leftover in store.folder.glob(f"{job.key}.*.partial"):  # from a worker killed as it wrote
        leftover.unlink()
    with without_tf32():
        outcome = import_module(job.maker).make(job, store, machine, deadline)
    if outcome:
        _write(job, outcome, store, machine, time.time() - began)


def _write(job: Job, outcome: Outcome, store: Store, machine: Machine, seconds: float) -> None:
    origin: dict[str, Any] = {
        "key": job.key,
        "seconds": outcome.earlier_seconds + seconds,
        "data": outcome.data,
        "inputs": outcome.inputs,
        "probes": outcome.probes,
        "made": machine.describe(),
    }
    store.set_aside(job, "json", "safetensors")
    record: Record
    if (q := outcome.posterior) is None:
        record = MeasurementRecord(measurement=job.describe(), values=outcome.values, **origin)
    else:
        q.save(store.path(job, "safetensors"))
        digest, count = weights.digest(q.state_dict()), len(q.mu) + (0 if q.plain is None else len(q.plain))
        record = RunRecord(run=job.describe(), weights=digest, parameters=count, **outcome.values, **origin)
    store.write(job, record)
    store.path(job, "checkpoint").unlink(missing_ok=True)
