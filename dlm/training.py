"""The one training loop: a step, an epoch of steps, and ``fit``."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from dlm import evaluation, objectives, regularizers, schedules
from dlm.engine import examination, nested
from dlm.engine.batches import Augment, Batch, Batches, Data, batch_size_for, columns_of
from dlm.engine.precision import outputs
from dlm.engine.randomness import global_stream, stream
from dlm.engine.step import Compiled, Eager, Objective, Recipe, Regularizer
from dlm.evaluation import choose
from dlm.likelihoods import Likelihood
from dlm.posterior import MeanField
from dlm.schedules import Clock, Schedule, annealed

VALIDATION_SAMPLES = 10
STATISTICS_DRAWS = 24  # at least so many are behind BatchNorm's statistics


@dataclass(frozen=True)
class Step:
    """One batch's gradient: sample the weights, evaluate the examples under each sample, and reduce to one number."""

    q: MeanField
    recipe: Recipe
    examples: int  # N

    def __call__(self, noise: Tensor, batch: Batch, progress: float = 0.0, network: Any = None) -> Tensor:
        """A faster route may call this with a compiled ``network``."""
        log_lik, sampled = self.evaluate(noise, batch, network)
        objective, report = self.reduce(log_lik, outputs=sampled, targets=batch[-1], progress=progress)
        objective.backward()
        return report

    def evaluate(self, noise: Tensor, batch: Batch, network: Any = None) -> tuple[Tensor, Any]:
        """log p(y | θ, x), shaped (M, batch), and the outputs, at θ = μ + σ·noise for each of the M rows of noise."""
        *inputs, y = batch
        sampled = outputs(self.q, noise, inputs, self.recipe.precision, network)
        return self.recipe.likelihood(sampled, y), sampled

    def reduce(self, log_lik: Tensor, **offered: Any) -> tuple[Tensor, Tensor]:
        """The objective, loss + η·regularizer/N, and the three numbers that an epoch reports."""
        objective = loss = self.recipe.loss(log_lik, **offered)
        if self.recipe.eta:
            objective = loss + self.recipe.eta * self.q.penalty(self.recipe.regularizer) / self.examples
        return objective, torch.stack([objective, loss, objectives.effective_samples(log_lik.detach())]).detach()


def train_epoch(route: Eager, batches: Batches, optimizer: torch.optim.Optimizer, epoch: int, clock: Clock) -> Tensor:
    """One pass, which reads nothing back from the device. ``route`` takes the step in the fastest way."""
    q, recipe, device = route.q, route.step.recipe, route.q.mu.device
    generator = stream(recipe.seed, "noise", epoch, device)
    sums, seen = q.mu.new_zeros(3), 0
    with evaluation.mode(q, training=True), global_stream(recipe.seed, "dropout", epoch, device):
        for batch in islice(batches.draw(stream(recipe.seed, "batches", epoch, device), q.mu), clock.left):
            size = nested.length(batch[-1])
            sums.add_(route(q.noise(recipe.samples, generator), batch, clock.progress), alpha=size)
            seen += size
            if recipe.max_gradient_norm:
                torch.nn.utils.clip_grad_norm_(q.parameters(), recipe.max_gradient_norm)
            if clock.anneals:
                optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * annealed(clock.done, clock.steps)
            optimizer.step()
            q.project(recipe.max_norm, recipe.max_variance)
            clock.done += 1
    return sums / seen


def fit(
    q: MeanField,
    data: Data,
    *,
    objective: str | Objective = "elbo",
    epochs: int = 20,
    seed: int = 0,
    eta: float = 0.1,
    lr: float = 0.003,
    schedule: str | Schedule = "constant",
    batch_size: int | None = None,
    samples: int = 5,
    regularizer: str | Regularizer = "kl",
    prior_variance: float | None = None,
    examples: int | None = None,
    likelihood: str | Likelihood | None = None,
    validation: Data | None = None,
    patience: int | None = None,
    smoothing: float = 0.0,
    augment: Augment | None = None,
    max_norm: float | None = None,
    max_variance: float | None = None,
    max_gradient_norm: float | None = None,
    batch_statistics: bool = False,
    precision: str = "float32",
    compile: bool = False,
    progress: bool | None = None,
) -> list[dict[str, float]]:
    """Train ``q`` in place with Adam, on its own device. The objective is loss + η·regularizer/N.

    Args:
        q: The posterior. Calling ``fit`` again continues from it, with new batches and noise and a fresh Adam.
        data: ``(x, y)`` as tensors, arrays or DataFrames; a Dataset; or a DataLoader. Several inputs may come before
            ``y``. A dict of inputs reaches the module by keyword, and may hold the targets too, as ``"labels"``.
        objective: ``"elbo"``, ``"dlm"``, ``"power"``, or a function from (M, batch) log-likelihoods to a loss.
            The function also gets whichever of these it names: ``outputs``, the module's outputs under each weight
            sample; ``targets``; and ``progress``, the share of this call's steps that is done, from 0 to 1.
        epochs: The number of passes over the data.
        seed: The seed for the batches, the weight samples and dropout.
        eta: η, the regularizer's weight. With η = 1, the objective ``"elbo"`` is standard variational inference.
        lr: Adam's learning rate.
        schedule: ``"constant"``, ``"cosine"``, ``"linear"``, or a function that takes the share of ``epochs`` that is
            done and returns a factor for ``lr``. These change the learning rate between epochs. With ``"anneal"``,
            the learning rate changes at every step: it rises over 40 steps, and then falls linearly to 0.
        batch_size: The number of examples in a batch, by default 128. A DataLoader keeps its own batch size.
        samples: M, the number of weight samples in each step.
        regularizer: ``"kl"``, ``"mean"``, ``"mv"``, ``"eb"``, or a function of μ and σ².
        prior_variance: The prior's variance for each weight, in the regularizer ``"kl"``. The default is 0.05.
        examples: N, which divides the regularizer. The default is the number of examples in one pass over ``data``.
        likelihood: ``"categorical"``, ``"bernoulli"``, ``"gaussian"``, or a function of the outputs and ``y``.
            ``q`` remembers its likelihood, and uses it by default. A new posterior starts with ``"categorical"``.
        validation: Data that is scored after each epoch. ``q`` keeps the weights of the epoch with the lowest loss.
        patience: Stop when that many epochs have not lowered the validation loss.
        smoothing: The constant a of eq. (8), which caps each example's loss. If it is not 0, the objective gets it.
        augment: A function that takes a batch of inputs and a ``torch.Generator``, and returns augmented inputs.
        max_norm: After each step, project onto ‖μ‖₂ ≤ ``max_norm``.
        max_variance: After each step, cap every variance σ² at this value.
        max_gradient_norm: Before each step, clip the gradient to this norm.
        batch_statistics: Let trainable BatchNorm predict from the statistics of the batch, as in the paper. By
            default a last pass over ``data`` gathers its statistics, so that no prediction depends on its batch.
        precision: ``"bfloat16"`` runs the network under autocast; ``"float32"`` leaves it as it is.
        compile: Use ``torch.compile``, with CUDA graphs on a GPU. A model that does not compile runs eagerly.
        progress: Whether to show a progress bar. By default it is shown only on a terminal.

    Returns:
        A dict for each epoch of this call, with ``epoch`` (from 1) and the running means ``loss``,
        ``objective`` (the loss with its regularizer) and ``effective_samples``. With ``validation``
        it also has ``validation_nll``.

    Raises:
        FloatingPointError: The loss or the weights stopped being finite. ``q`` is as it was before that epoch.
    """
    if epochs < 0:
        raise ValueError(f"epochs must be at least 0, not {epochs}")
    if patience is not None and (validation is None or patience < 1):
        raise ValueError(f"patience must be at least 1, and needs validation data; it is {patience}")
    loss = choose("objective", objective, objectives.BY_NAME)
    rate_factor = choose("schedule", schedule, schedules.BY_NAME)
    recipe = Recipe(
        objective=partial(loss, smoothing=smoothing) if smoothing else loss,
        regularizer=_regularizer(regularizer, prior_variance),
        likelihood=_examining_first_batch(evaluation.likelihood_for(q, likelihood), q),
        eta=eta,
        samples=samples,
        seed=seed,
        max_norm=max_norm,
        max_variance=max_variance,
        precision=precision,
        compile=compile,
        max_gradient_norm=max_gradient_norm,
        examples=examples,
    )
    batch_size = batch_size_for(data, batch_size)
    batches = Batches(data, batch_size, shuffle=True, augment=augment)
    best = None if validation is None else _BestEpoch(q, Batches(validation, batch_size), recipe)
    columns = columns_of(validation, columns_of(data, q.columns))
    q.batch_statistics = batch_statistics
    optimizer = adam(q, lr)
    clock = Clock(anneals=schedule == "anneal")
    if clock.anneals or "progress" in objectives.inputs_named(loss):  # counting may cost a pass over the data
        clock.steps = epochs * batches.count
    trained = train(q, batches, recipe, optimizer, range(q.epochs_fitted + 1, q.epochs_fitted + epochs + 1), clock)

    history = []
    with tqdm(total=epochs, unit="epoch", leave=False, disable=None if progress is None else not progress) as bar:
        for epoch in range(1, epochs + 1):
            optimizer.param_groups[0]["lr"] = lr * rate_factor((epoch - 1) / epochs)
            row = next(trained) | {"epoch": epoch}
            q.epochs_fitted, q.inputs, q.columns = q.epochs_fitted + 1, batches.inputs, columns
            if best:
                gather_statistics(q, batches, seed)
                row["validation_nll"] = best.score(epoch)
            history.append(row)
            bar.set_postfix({name: row[name] for name in ("loss", "validation_nll") if name in row}, refresh=False)
            bar.update()
            if best and patience and epoch - best.epoch >= patience:
                break
    if best and history:
        q.load_state_dict(best.state)
    else:
        gather_statistics(q, batches, seed)
    return history


def train(
    q: MeanField,
    batches: Batches,
    recipe: Recipe,
    optimizer: torch.optim.Optimizer,
    epochs: Iterable[int],
    clock: Clock | None = None,
) -> Iterator[dict[str, float]]:
    """Train the numbered epochs, and yield each one's running means. The number sets its randomness."""
    step = Step(q, recipe, recipe.examples or batches.examples)
    route, clock = Compiled(step) if recipe.compile else Eager(step), clock or Clock()
    for epoch in epochs:
        before = _snapshot(q)
        means = train_epoch(route, batches, optimizer, epoch, clock).tolist()
        if not (all(map(math.isfinite, means)) and all(vector.isfinite().all() for vector in q.parameters())):
            q.load_state_dict(before)
            raise FloatingPointError(f"NaN or infinity in epoch {epoch}: check the data, or lower the learning rate")
        q._wrapped.forget_norms()
        yield {"epoch": epoch, **dict(zip(("objective", "loss", "effective_samples"), means))}


def gather_statistics(q: MeanField, batches: Batches, seed: int = 0) -> None:
    """Give trainable BatchNorm the statistics of ``batches``, averaged over a new weight sample for each."""
    if q.batch_statistics or not q._wrapped.norms.layers:
        return
    device, draws = q.mu.device, 0
    generator = stream(seed, "statistics", 0, device)
    with evaluation.mode(q, training=False), global_stream(seed, "statistics", 0, device), q._wrapped.gathering():
        while draws < STATISTICS_DRAWS:
            for *inputs, _ in batches.draw(generator, q.mu):
                outputs(q, q.noise(1, generator), inputs, "float32")
                draws += 1


def adam(q: MeanField, lr: float) -> torch.optim.Adam:
    if not 0 < lr < math.inf:
        raise ValueError(f"lr must be a finite number above 0, not {lr}")
    return torch.optim.Adam(q.parameters(), lr, fused=True)


class _BestEpoch:
    """The weights with the lowest validation NLL so far. Every epoch is scored under the same noise."""

    def __init__(self, q: MeanField, batches: Batches, recipe: Recipe) -> None:
        self.q, self.batches, self.recipe = q, batches, recipe
        self.nll, self.epoch, self.state = math.inf, 0, _snapshot(q)

    def score(self, epoch: int) -> float:
        seed, precision = self.recipe.seed, self.recipe.precision
        results = evaluation.frozen_pass(self.q, self.batches, VALIDATION_SAMPLES, seed, precision=precision)
        nll = evaluation.nll(results, self.q.likelihood)
        if nll < self.nll:
            self.nll, self.epoch, self.state = nll, epoch, _snapshot(self.q)
        elif self.epoch == 0:
            raise FloatingPointError(f"the validation NLL is {nll} after epoch {epoch}: check the validation data")
        return nll


def _regularizer(regularizer: str | Regularizer, prior_variance: float | None) -> Regularizer:
    function = choose("regularizer", regularizer, regularizers.BY_NAME)
    if prior_variance is None:
        return function
    if function is not regularizers.kl:
        raise ValueError("prior_variance applies to the regularizer 'kl' alone: leave it out")
    if not 0 < prior_variance < math.inf:
        raise ValueError(f"prior_variance must be a finite number above 0, not {prior_variance}")
    return partial(function, prior_variance=prior_variance)


def _examining_first_batch(likelihood: Likelihood, q: MeanField) -> Likelihood:
    """``likelihood``, which on its first call also checks the outputs and has ``q`` remember how to read them."""
    examined = False

    def examining(drawn: Any, y: Any) -> Tensor:
        nonlocal examined
        if not examined:
            settled = examination.settled(likelihood, drawn, y)
            examination.check_scale(settled, drawn, y)
            settled(drawn, y)  # one that fails is not remembered
            vars(q)["likelihood"] = settled  # never as a child, even if it is a module
            q.targets, examined = y[0].numel() if isinstance(y, Tensor) else None, True
        return q.likelihood(drawn, y)

    return examining


def _snapshot(q: MeanField) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in q.state_dict().items()}
