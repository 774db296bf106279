"""One job from start to record. Local and Slurm workers both call ``work``."""

import importlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from dlm import objectives, regularizers, training, weights
from dlm.batches import Batches
from dlm.experiments.compute import measurements, trial
from dlm.experiments.compute.checkpoint import Checkpoint, Log
from dlm.experiments.compute.machine import Machine
from dlm.experiments.compute.prepared_run import PreparedRun
from dlm.experiments.datasets.loading import Description
from dlm.experiments.errors import InputError, RunError
from dlm.experiments.records.jobs import OBJECTIVES, VARIANCE_BOUNDS, Job, Run
from dlm.experiments.records.record import MeasurementRecord, Record, RunRecord, columns, late
from dlm.experiments.records.scales import is_evaluated
from dlm.experiments.records.store import Store
from dlm.experiments.records.sweeps import Sweep
from dlm.experiments.records.trial import Trial
from dlm.posterior import MeanField

CHECKPOINT_SHARE = 0.05  # of the time, at most, goes to writing checkpoints


def work(job: Job, store: Store, machine: Machine, deadline: float = math.inf) -> None:
    """Make the job's record unless it exists. At ``deadline`` (Unix time), leave a checkpoint instead."""
    locks = store.folder / ".locks"
    locks.mkdir(parents=True, exist_ok=True)
    wait = -1 if deadline == math.inf else max(0, deadline - time.time())
    try:
        with FileLock(locks / job.key, timeout=wait):
            done = store.posterior(job) if isinstance(job, Run) else store.find(job)
            if not done:
                _make(job, store, machine.resolved(), deadline)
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
    if isinstance(job, Trial):
        trial.make(job, store, machine)
        return
    if isinstance(job, Sweep):
        _sweep(job, store, replace(machine, device="cpu", precision="float32"))
        return

    prepared = PreparedRun(job.run, torch.device(machine.device), machine.precision, machine.compile)
    data = prepared.subset.describe()
    _check_unchanged(job.run, data, store)
    posteriors = [_trained(run, store, prepared) for run in job.inputs]
    inputs = [weights.digest(q.state_dict()) for q in posteriors]

    if isinstance(job, Run):
        q = posteriors[0] if job.parent else prepared.posterior(job)
        checkpoint = Checkpoint(run=job, store=store, data=data, inputs=inputs)
        log = _train(q, prepared, recipe(job, prepared, compile=machine.compile), checkpoint, deadline)
        if len(log.training) < job.length:
            return
        store.set_aside(job, "json", "safetensors")
        q.save(store.path(job, "safetensors"))
        curves = columns(log.curves)
        record: Record = RunRecord(
            key=job.key,
            run=job.describe(),
            test_nll=late(curves, "test_nll"),
            curves=curves,
            training=columns(log.training),
            weights=weights.digest(q.state_dict()),
            parameters=len(q.mu),
            seconds=log.seconds,
            data=data,
            inputs=inputs,
            made=machine.describe(),
        )
    else:
        record = MeasurementRecord(
            key=job.key,
            measurement=job.describe(),
            values=getattr(measurements, job.kind)(prepared, *posteriors),
            seconds=time.time() - began,
            data=data,
            inputs=inputs,
            made=machine.describe(),
        )
        store.set_aside(job, "json")
    store.write(job, record)
    store.path(job, "checkpoint").unlink(missing_ok=True)


def _check_unchanged(run: Run, data: Description, store: Store) -> None:
    unchanged = replace(run).key == run.key  # a fresh copy reads the user's files again
    if not unchanged or store.fingerprints.setdefault(run.group, data.fingerprint) != data.fingerprint:
        raise RunError("its data or network changed after the command began: run the command again")


def _sweep(job: Sweep, store: Store, machine: Machine) -> None:
    began, data = time.time(), job.run.subset().describe()
    _check_unchanged(job.run, data, store)
    try:
        module = importlib.import_module(f"dlm.experiments.compute.sweeps.{job.kind}")
    except ModuleNotFoundError as error:  # the package alone comes without GPyTorch
        raise InputError(f"this study needs {error.name}: pip install {error.name}") from None
    values = columns(module.fits(job.run))
    if not all(map(math.isfinite, values["test_nll"] + values.get("validation_nll", []))):
        raise FloatingPointError("NaN or infinity in the scores of a fit: check the data")
    record = MeasurementRecord(
        key=job.key,
        measurement=job.describe(),
        values=values,
        seconds=time.time() - began,
        data=data,
        inputs=[],
        made=machine.describe(),
    )
    store.set_aside(job, "json")
    store.write(job, record)


def _trained(run: Run, store: Store, prepared: PreparedRun) -> MeanField:
    record, path = store.find(run), store.posterior(run)
    if not record or not path:
        raise RunError(f"it needs the weights of {run.key}, which has not finished")
    try:
        q = prepared.posterior(run).load(path)
        if weights.digest(q.state_dict()) != record.weights:
            raise ValueError(f"{path} does not hold the weights of its record")
    except ValueError as error:
        raise InputError(f"{error}: restore it, or delete it to train it again") from None
    return q


def recipe(run: Run, prepared: PreparedRun, *, compile: bool = True) -> training.Recipe:
    """The run's training step. Only a GPU compiles it."""
    loss = getattr(objectives, f"{run.objective}_loss")
    options = {keyword: getattr(run, name) for keyword, name in OBJECTIVES[run.objective].items()}
    return training.Recipe(
        objective=partial(loss, smoothing=run.smoothing, **options),
        regularizer=regularizers.BY_NAME[run.regularizer],
        likelihood=prepared.likelihood,
        eta=run.eta,
        samples=run.samples,
        seed=run.seed,
        max_norm=run.bound,
        max_variance=VARIANCE_BOUNDS[run.variance_bound] if run.bound else None,
        precision=prepared.precision,
        compile=compile and prepared.device.type == "cuda",
    )


def _train(q: MeanField, prepared: PreparedRun, step: training.Recipe, checkpoint: Checkpoint, deadline: float) -> Log:
    """Train ``q`` on from the checkpoint, to the run's end or to the first epoch that ends after ``deadline``."""
    run, began, next_save = prepared.run, time.time(), 0.0
    optimizer = training.adam(q, run.lr or run.settings.lr)
    log = checkpoint.resume(q, optimizer)
    if log is None:
        log = Log(training=[], curves=[{"epoch": 0, **prepared.measure(q, run.start)}], seconds=0.0)
    began -= log.seconds
    done, batches = len(log.training), prepared.train
    if run.steps:
        batches = LimitedBatches(**vars(batches), left=run.steps - done * run.steps_in_epoch)

    for means in training.train(q, batches, step, optimizer, range(run.start + done + 1, run.start + run.length + 1)):
        epoch = int(means["epoch"]) - run.start
        losses = {name: means[name] + prepared.log_unit for name in ("loss", "objective")}
        log.training.append({**means, **losses, "epoch": epoch})
        if is_evaluated(epoch, run.length, run.settings):
            log.curves.append({"epoch": epoch, **prepared.measure(q, run.start + epoch)})
        if not all(math.isfinite(value) for row in log.curves for value in row.values()):
            raise FloatingPointError(f"NaN or infinity in the evaluation of epoch {epoch}: check the data")
        now = time.time()
        log.seconds = now - began
        if epoch < run.length and now >= min(next_save, deadline):
            checkpoint.save(q, optimizer, log)
            next_save = now + (time.time() - now) / CHECKPOINT_SHARE
            if now >= deadline:
                break
    return log


@dataclass(kw_only=True)
class LimitedBatches(Batches):
    """Gives ``left`` more batches in all, so that a run of so many steps can end in the middle of an epoch."""

    left: int

    def draw(self, generator: torch.Generator, like: Tensor) -> Iterator[list[Tensor]]:
        for batch in islice(super().draw(generator, like), self.left):
            self.left -= 1
            yield batch
