"""Training a Run under the paper's protocol, with its evaluations and checkpoints."""

import math
import time
from collections.abc import Iterator
from functools import partial

import torch

from dlm import objectives, regularizers, training
from dlm.engine import weights
from dlm.engine.step import Objective, Recipe, Regularizer
from dlm.jobs import probes, user_code
from dlm.jobs.checkpoint import Checkpoint, Log
from dlm.jobs.job import Outcome
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.record import columns, late
from dlm.jobs.run import VARIANCE_BOUNDS, Run
from dlm.jobs.scales import is_evaluated
from dlm.jobs.store import Store
from dlm.posterior import MeanField
from dlm.schedules import Clock

CHECKPOINT_SHARE = 0.05  # of the time, at most, goes to writing checkpoints


def make(run: Run, store: Store, machine: Machine, deadline: float) -> Outcome | None:
    """Train on from the checkpoint, to the run's end or to the first epoch that ends after ``deadline``."""
    prepared = PreparedRun(run, torch.device(machine.device), machine.precision)
    data = prepared.subset.describe()
    store.check_unchanged(run, data)
    q = prepared.trained(run.parent, store) if run.parent else prepared.posterior(run)
    inputs = [weights.digest(q.state_dict())] if run.parent else []
    probed = probes.of_job(run, prepared.test.data[0], prepared.subset.classes)
    for probe, (kind, name) in zip(probed, run.own_code):
        if kind != "network":
            probes.refuse_state(kind, name, probe["setting"])
    checkpoint = Checkpoint(
        run=run, store=store, data=data, inputs=inputs, arithmetic=machine.arithmetic, probes=probed
    )
    optimizer = training.adam(q, run.lr or run.settings.lr)
    log = checkpoint.resume(q, optimizer)
    if log is None:
        log = Log(training=[], curves=[{"epoch": 0, **prepared.measure(q, run.start)}], seconds=0.0)

    began, earlier, next_save = time.time(), log.seconds, 0.0
    for means in _epochs(q, prepared, recipe(q, prepared, compile=machine.compile), optimizer, len(log.training)):
        epoch = int(means["epoch"]) - run.start
        losses = {name: means[name] + prepared.log_unit for name in ("loss", "objective")}
        log.training.append({**means, **losses, "epoch": epoch})
        if is_evaluated(epoch, run.length, run.settings):
            log.curves.append({"epoch": epoch, **prepared.measure(q, run.start + epoch)})
        if not all(math.isfinite(value) for row in log.curves for value in row.values()):
            raise FloatingPointError(f"NaN or infinity in the evaluation of epoch {epoch}: check the data")
        now = time.time()
        if epoch < run.length and now >= min(next_save, deadline):
            log.seconds = earlier + now - began
            checkpoint.save(q, optimizer, log)
            next_save = now + (time.time() - now) / CHECKPOINT_SHARE
            if now >= deadline:
                return None
    curves = columns(log.curves)
    values = {"test_nll": late(curves, "test_nll"), "curves": curves, "training": columns(log.training)}
    return Outcome(data=data, values=values, inputs=inputs, probes=probed, posterior=q, earlier_seconds=earlier)


def recipe(q: MeanField, prepared: PreparedRun, *, compile: bool = True) -> Recipe:
    """The run's training step. Only a GPU compiles it."""
    run = prepared.run
    return Recipe(
        objective=_objective(run),
        regularizer=_regularizer(run, q),
        likelihood=prepared.likelihood,
        eta=run.eta,
        samples=1 if run.plain else run.samples,
        seed=run.seed,
        max_norm=run.bound,
        max_variance=VARIANCE_BOUNDS[run.variance_bound] if run.bound else None,
        precision=prepared.precision,
        compile=compile and prepared.device.type == "cuda",
    )


def _epochs(
    q: MeanField, prepared: PreparedRun, step: Recipe, optimizer: torch.optim.Adam, done: int
) -> Iterator[dict[str, float]]:
    """The epochs that are left after ``done``, with the run's steps and rates."""
    run, batches = prepared.run, prepared.train
    in_epoch = run.steps_in_epoch(batches.examples)
    steps = run.steps or run.length * in_epoch
    clock = Clock(steps=steps, done=done * in_epoch, anneals=run.schedule == "anneal", is_limit=True)
    return training.train(q, batches, step, optimizer, range(run.start + done + 1, run.end + 1), clock)


def _objective(run: Run) -> Objective:
    options = {name: value for name in ("smoothing", "smooth_after") if (value := getattr(run, name))}
    if run.objective == "power":
        options["t"] = run.power
    function = loaded_objective(run.objective)
    return partial(function, **options) if options else function


def loaded_objective(name: str) -> Objective:
    return objectives.BY_NAME.get(name) or user_code.load(name)


def _regularizer(run: Run, q: MeanField) -> Regularizer:
    if run.plain:  # the pull that the KL term has on a posterior's means
        return lambda *_: q.get_parameter("plain").square().sum() / (2 * run.prior_variance)
    if run.regularizer == "kl":
        return partial(regularizers.kl, prior_variance=run.prior_variance)
    return regularizers.BY_NAME.get(run.regularizer) or user_code.load(run.regularizer)
