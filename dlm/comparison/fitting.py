"""A trial's work: each fit is trained, stopped on its validation rows, and then scored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from dlm import likelihoods, schedules, training
from dlm.comparison import baselines, scoring, side_by_side
from dlm.comparison.fits import BOOSTING, LINEAR, PLAIN, Fit
from dlm.comparison.scoring import Fitted, Pair
from dlm.comparison.trial import Trial
from dlm.datasets import loading
from dlm.datasets.loading import Description
from dlm.datasets.preprocessing import Preprocessing
from dlm.engine.batched_mlp import BatchedMLP
from dlm.engine.batches import endless_rows
from dlm.engine.randomness import global_stream
from dlm.jobs import probes
from dlm.jobs.building import build_network
from dlm.jobs.job import Outcome
from dlm.jobs.machine import Machine
from dlm.jobs.record import columns
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.jobs.trainer import loaded_objective
from dlm.posterior import MeanField
from dlm.support.errors import RunError

ROUNDS = 40  # a fit is validated after each
PATIENCE = 20  # rounds
PRIOR_VARIANCE = 0.1


def make(trial: Trial, store: Store, machine: Machine, deadline: float) -> Outcome:
    run, examples = trial.run, loading.examples(trial.run.dataset, trial.choices)
    if examples.fingerprint != store.fingerprints[run.group] or replace(trial).key != trial.key:
        raise RunError("its data or code changed after the command began. Run the command again.")
    classes, is_final, device, results = len(examples.classes), trial.is_final, machine.device, {}
    for split, of_split in groupby(trial.fits, lambda fit: fit.split):
        together, rows = list(of_split), examples.divide(split, trial.folds)
        preprocessing = Preprocessing.of_examples(examples, rows.train, run.settings.pixels)
        parts = rows.train, rows.validation, rows.validation if is_final else rows.test
        arrays = ((preprocessing.inputs(examples.take(p)), preprocessing.targets(examples.targets[p])) for p in parts)
        train, validation, test = ((torch.tensor(x).to(device), torch.tensor(y).to(device)) for x, y in arrays)
        plan = Plan.of(run, len(rows.train), classes, trial.max_steps)
        for fit, fitted in zip(together, _fit(together, run, plan, train, validation, classes, is_final), strict=True):
            scores = fitted.facts | scoring.scores(fitted.predict, validation, test, preprocessing)
            scores["test_to_train"] = len(rows.test) / (len(rows.train) + len(rows.validation))
            losses = [loss + math.log(preprocessing.target_std) for loss in fitted.losses]
            results[fit.name] = scores | {"losses": losses}

    sizes = {"classes": classes, "train": len(rows.train) + len(rows.validation), "test": len(rows.test)}
    data = Description(fingerprint=examples.fingerprint, source=examples.origin, task=examples.task, **sizes)
    probed = probes.of_job(trial, train[0], classes)
    if not is_final:
        return Outcome(data=data, values=results, probes=probed)
    history = {"epoch": list(range(1, len(losses) + 1)), "validation_nll": losses}
    values = {"test_nll": scores["test_nll"], "curves": columns([{"epoch": 1} | scores]), "training": history}
    if fitted.q and ("network", run.network) in trial.own_code:
        probed.append({"kind": "model", "name": "", "values": probes.at_the_means(fitted.q.cpu(), train[0].shape[1:])})
    return Outcome(data=data, values=values, probes=probed, posterior=fitted.q)


def _fit(
    fits: list[Fit], run: Run, plan: "Plan", train: Pair, validation: Pair, classes: int, is_final: bool
) -> list[Fitted]:
    if fits[0].model in (LINEAR, BOOSTING):
        return [(baselines.linear if fits[0].model == LINEAR else baselines.boosting)(train, validation, classes)]
    batches = DataLoader(Rounds(train, plan.batch_size, plan.steps_in_round, fits[0].split), batch_size=None)
    shared: dict[str, Any] = {
        "seed": fits[0].split,
        "epochs": plan.rounds,
        "lr": plan.lr,
        "schedule": lambda done: min(1, 1 / plan.rounds + 5 * done) * schedules.BY_NAME["cosine"](done),
        "prior_variance": PRIOR_VARIANCE,
        "examples": len(train[1]),
        "likelihood": likelihoods.categorical if classes else likelihoods.gaussian,
        "validation": validation,
        "patience": PATIENCE,
        "max_gradient_norm": 1.0,
    }
    qs = [start(fits[0].model, run.network, run.scale, fits[0].split, train[0], classes, plan.rho)]
    objectives = [loaded_objective("elbo" if fit.model == PLAIN else fit.model) for fit in fits]
    if run.network == "mlp" and not is_final:
        rhos = [side_by_side.PLAIN_RHO if fit.model == PLAIN else plan.rho for fit in fits]
        qs = [BatchedMLP(qs[0].module, rho).to(train[0].device) for rho in rhos]
        curves = side_by_side.fit(qs, batches, objectives, [fit.eta for fit in fits], samples=run.samples, **shared)
    else:
        samples = 1 if fits[0].model == PLAIN else run.samples
        history = training.fit(
            qs[0], batches, objective=objectives[0], eta=fits[0].eta, samples=samples, progress=False, **shared
        )
        curves = [[row["validation_nll"] for row in history]]

    def fitted(fit: Fit, q: MeanField, losses: list[float]) -> Fitted:
        best_round = losses.index(min(losses)) + 1
        facts: dict[str, float] = {"step": best_round * plan.steps_in_round, "steps_in_round": plan.steps_in_round}
        if fit.model != PLAIN:
            facts["widening"] = q.sigma.mean().item() / math.log1p(math.exp(plan.rho))
        return Fitted(scoring.predictor(q, classes), facts, losses, q)

    return list(map(fitted, fits, qs, curves))


@dataclass(frozen=True)
class Plan:
    """The batch size, steps, learning rate and initial ρ for a data set of some size."""

    batch_size: int
    rounds: int
    steps_in_round: int
    lr: float
    rho: float

    @classmethod
    def of(cls, run: Run, size: int, classes: int, max_steps: int | None) -> "Plan":
        if run.on_images:
            batch_size, least, lr, rho = 32, 400, 0.003, -3.0 if run.network == "alexnet" else -4.0
        else:  # Regression needs precise weights early. Classes are learnt so soon that the posterior must start wider.
            batch_size, least, rho = 64 if size < 5000 else 256, 1200, -3.0 if classes else -5.0
            lr = 0.02 if run.network == "mlp" else 0.01
        epoch = math.ceil(size / batch_size)
        steps = max_steps or max(least, min(20 * epoch, 6000), epoch)
        rounds = min(ROUNDS, math.ceil(steps / 10))
        return cls(batch_size, rounds, math.ceil(steps / rounds), lr, rho)


def start(model: str, network: str, scale: str, seed: int, x: Tensor, classes: int, rho: float = -5.0) -> MeanField:
    """An untrained model for inputs such as ``x``. The baselines are posteriors with no Bayesian weights."""
    with global_stream(seed, "network"):
        if model == LINEAR:
            return baselines.as_posterior(nn.Linear(x[0].numel(), classes or 2))
        module = build_network(network, scale, x[[0, -1]].cpu(), classes)
        if network == "alexnet":  # under torch's own initialisation its signal is so faint that the KL term erases it
            for layer in module.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    nn.init.kaiming_normal_(layer.weight)
    if model == PLAIN:
        return MeanField(module, bayesian=[]).to(x.device)
    return (BatchedMLP if network == "mlp" else MeanField)(module, rho).to(x.device)


class Rounds(IterableDataset[Pair]):
    """Each pass gives the next ``steps`` batches of one endless series of shuffled epochs."""

    def __init__(self, data: Pair, batch_size: int, steps: int, seed: int) -> None:
        self.data, self.steps, self.batches = data, steps, endless_rows(len(data[1]), batch_size, seed)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Pair]:
        x, y = self.data
        return ((x[rows], y[rows]) for rows in islice(self.batches, self.steps))
