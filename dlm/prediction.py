"""Predictions, with their uncertainty split into the model's (epistemic) and the data's (aleatoric)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.special import entr, ndtri

from dlm import likelihoods
from dlm.engine import examination, nested
from dlm.engine.batches import Inputs, batch_size_for, columns_of
from dlm.engine.precision import outputs
from dlm.engine.randomness import global_stream, stream
from dlm.evaluation import LEVEL, check_level, likelihood_for, mixture_cdf, mode, outputs_with_graph
from dlm.likelihoods import Likelihood
from dlm.posterior import MeanField

NOISE_AT_ONCE = 2**24  # numbers: a large network's samples are made a few at a time
NOISE_KEPT = 2**26  # numbers: up to so many are drawn once for all batches, and more are drawn anew for each
CACHED = 2**16  # probabilities
BISECTIONS = 40


@dataclass(frozen=True)
class ClassPrediction:
    """What ``predict`` returns for classes. Entropies are in nats, and are summed over an example's labels."""

    probabilities: Tensor
    """The mean over the weight samples, shaped (examples, ..., classes). For Bernoulli, each label's chance of a 1."""
    epistemic: Tensor
    """How much the weight samples disagree on each example. It is the entropy of the mean, minus ``aleatoric``."""
    aleatoric: Tensor
    """For each example, the mean entropy of a single weight sample's prediction."""


@dataclass(frozen=True)
class RegressionPrediction:
    """What ``predict`` returns for regression: an equal mixture of one Gaussian for each weight sample."""

    means: Tensor
    """Each sample's means, shaped (samples, examples), or (samples, examples, targets) for several targets."""
    stds: Tensor
    """Each sample's standard deviations, in the same shape as ``means``."""

    @property
    def mean(self) -> Tensor:
        """The predictive mean, shaped (examples,), or (examples, targets) for several targets."""
        return self.means.mean(0)

    @property
    def std(self) -> Tensor:
        """The predictive standard deviation, from both kinds of uncertainty."""
        return (self.means.var(0, correction=0) + self.stds.square().mean(0)).sqrt()

    @property
    def epistemic(self) -> Tensor:
        """For each example, the variance of the weight samples' means, summed over the targets."""
        return _sum_per_example(self.means.var(0, correction=0))

    @property
    def aleatoric(self) -> Tensor:
        """For each example, the mean variance of the noise, summed over the targets."""
        return _sum_per_example(self.stds.square().mean(0))

    def interval(self, level: float = LEVEL) -> tuple[Tensor, Tensor]:
        """The low and high ends of the central interval of probability ``level``, from the mixture's quantiles."""
        check_level(level)
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def _quantile(self, probability: float) -> Tensor:
        """By bisection, between the lowest and the highest of the samples' own quantiles."""
        means, stds = self.means.double(), self.stds.double()
        low, high = torch.aminmax(means + stds * ndtri(means.new_tensor(probability)), dim=0)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            too_low = mixture_cdf(middle, means, stds) < probability
            low, high = torch.where(too_low, middle, low), torch.where(too_low, high, middle)
        return low.to(self.means.dtype)


def predict(
    q: MeanField,
    x: Any,
    *,
    samples: int = 100,
    batch_size: int | None = None,
    likelihood: str | Likelihood | None = None,
    seed: int = 0,
) -> Any:
    """Predict for each example of ``x``, in order. All examples share their weight samples. Results are on the CPU.

    Args:
        q: The posterior.
        x: A tensor, an array or a DataFrame, a tuple of several inputs, or a dict of them. Or a Dataset or
            DataLoader, whose targets, if it has any, are left out. A loader neither shuffles nor drops rows here.
        samples: The number of weight samples.
        batch_size: The number of examples in a batch, by default 128. A DataLoader keeps its own batch size.
        likelihood: The default is the one that ``q`` was fitted with. If no ``fit`` has seen the targets, an even
            number of Gaussian outputs with no ``noise`` is read as means followed by log standard deviations.
        seed: The seed for the weight samples.

    Returns:
        A ``RegressionPrediction`` for the Gaussian likelihood, and otherwise a ``ClassPrediction``.
    """
    function = likelihood_for(q, likelihood)
    family = likelihoods.family(function)
    if family not in likelihoods.BY_NAME.values():
        raise ValueError("predict knows only dlm's own likelihoods: name one, or average over the samples of q(x)")
    if samples < 1:
        raise ValueError(f"samples must be at least 1, not {samples}")
    q._wrapped.check_statistics()
    columns_of(x, q.columns)
    batches = Inputs(x, batch_size_for(x, batch_size), inputs=q.inputs, forward=q.module.forward)
    parts: list[Any] = []
    kept = list(_noise(q, samples, seed)) if samples * len(q.mu) <= NOISE_KEPT else None
    with mode(q, training=False), global_stream(seed, "prediction", device=q.mu.device):
        for *inputs, _ in batches.draw(stream(seed, "batches", device=q.mu.device), q.mu):
            few_at_a_time = [outputs(q, noise, inputs, "float32") for noise in kept or _noise(q, samples, seed)]
            drawn = nested.apply(lambda *tensors: torch.cat(tensors).cpu(), *few_at_a_time)
            if not parts:
                with_graph = partial(outputs_with_graph, q, inputs)
                function = examination.settled(function, drawn, None, with_graph, q.targets)
            if family is likelihoods.gaussian:
                means, log_stds = likelihoods.mean_and_log_std(drawn, **likelihoods.options(function))
                parts.append(RegressionPrediction(means.squeeze(-1), log_stds.exp().squeeze(-1)))
            else:
                parts.append(_classes(drawn, function))
    try:
        return nested.apply(lambda *tensors: torch.cat(tensors, 1 if family is likelihoods.gaussian else 0), *parts)
    except RuntimeError:
        raise ValueError("the batches' outputs differ in length: pad them alike, or predict for each") from None


def _noise(q: MeanField, samples: int, seed: int) -> Iterator[Tensor]:
    generator = stream(seed, "prediction noise", device=q.mu.device)
    at_once = max(1, NOISE_AT_ONCE // max(1, len(q.mu)))
    for start in range(0, samples, at_once):
        yield q.noise(min(at_once, samples - start), generator)


def _classes(drawn: Any, likelihood: Likelihood) -> ClassPrediction:
    is_bernoulli = likelihoods.family(likelihood) is likelihoods.bernoulli
    if is_bernoulli:  # each label is a choice between two classes
        logits = likelihoods.label_logits(drawn, **likelihoods.options(likelihood))
        logits = torch.stack([torch.zeros_like(logits), logits.clamp(-1e4, 1e4)], -1)
    else:
        logits = likelihoods.class_logits(drawn, **likelihoods.options(likelihood))
    # In float64, since the epistemic part is a small difference of two entropies; and in pieces that stay in the cache.
    mean, aleatoric = (logits.new_zeros(logits.shape[1:], dtype=torch.float64) for _ in range(2))
    for some in logits.split(1 + CACHED // logits[0].numel()):
        log_p = some.double().log_softmax(-1).clamp_(min=-1e4)  # so that a class with no probability adds 0, not NaN
        p = log_p.exp()
        mean += p.sum(0)
        aleatoric -= log_p.mul_(p).sum(0)
    mean, aleatoric = mean / len(logits), _sum_per_example(aleatoric) / len(logits)
    epistemic = (_sum_per_example(entr(mean)) - aleatoric).clamp(min=0)
    parts = mean[..., 1] if is_bernoulli else mean, epistemic, aleatoric
    return ClassPrediction(*(part.to(logits.dtype) for part in parts))


def _sum_per_example(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).sum(1)
