"""Passes with the posterior frozen, and what is measured on them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dlm import likelihoods, objectives
from dlm.batches import Batches, Data
from dlm.posterior import MeanField
from dlm.randomness import global_stream, stream
from dlm.training import Likelihood, choose, predict

BINS = 15


def evaluate(
    q: MeanField,
    data: Data,
    *,
    samples: int = 10,
    batch_size: int = 128,
    likelihood: str | Likelihood = "categorical",
    seed: int = 0,
) -> dict[str, float]:
    """Score ``q`` on ``data``, averaging probabilities over draws that are made anew for each batch.

    Returns ``nll``, eq. (2). The categorical likelihood adds ``accuracy``, ``brier`` and
    ``calibration_error`` (15 equal bins of confidence); the Gaussian one adds ``rmse``.
    """
    function = choose("likelihood", likelihood, likelihoods.BY_NAME)
    return score(frozen_pass(q, Batches(data, batch_size), samples, seed), function)


def frozen_pass(
    q: MeanField,
    batches: Batches,
    samples: int,
    seed: int,
    purpose: str = "test",
    epoch: int = 0,
    precision: str = "float32",
) -> list[tuple[Any, Tensor]]:
    """Each batch's outputs and targets. The same seed, purpose and epoch give the same crops and noise."""
    device, was_training = q.mu.device, q.training
    generator = stream(seed, f"evaluation of {purpose}", epoch, device)

    def results() -> Iterator[tuple[Any, Tensor]]:
        for *inputs, y in batches.draw(stream(seed, f"batches of {purpose}", epoch, device), q.mu):
            yield predict(q, q.noise(samples, generator), inputs, precision), y

    try:
        q.eval()
        with torch.no_grad(), global_stream(seed, purpose, epoch, device):
            return list(results())
    finally:
        q.train(was_training)


def log_likelihoods(results: list[tuple[Any, Tensor]], likelihood: Likelihood) -> Tensor:
    """(M, examples) in float64, so that means are over examples and lose no digits."""
    return torch.cat([likelihood(outputs, y) for outputs, y in results], 1).double()


def score(results: list[tuple[Any, Tensor]], likelihood: Likelihood) -> dict[str, float]:
    scores = {"nll": objectives.dlm_loss(log_likelihoods(results, likelihood))}
    family = getattr(likelihood, "func", likelihood)  # through partial(gaussian, noise=...)
    if family is likelihoods.categorical:
        probabilities = torch.cat([outputs.softmax(-1).mean(0) for outputs, _ in results]).double()
        scores |= _class_scores(probabilities, torch.cat([y.reshape(-1) for _, y in results]).long())
    elif family is likelihoods.gaussian:
        y = torch.cat([y.reshape(len(y), -1) for _, y in results])
        mean = torch.cat([likelihoods.mean_and_log_std(out, y.shape[1])[0].mean(0) for out, _ in results])
        scores["rmse"] = (mean - y).double().square().mean().sqrt()
    return {name: value.item() for name, value in scores.items()}


def _class_scores(probabilities: Tensor, y: Tensor) -> dict[str, Tensor]:
    confidence, guess = probabilities.max(-1)
    right = (guess == y).double()
    bins = (confidence.nan_to_num() * BINS).long().clamp(max=BINS - 1)
    gaps = confidence.new_zeros(BINS).index_add_(0, bins, confidence - right)
    truth = torch.nn.functional.one_hot(y, probabilities.shape[1])
    return {
        "accuracy": right.mean(),
        "brier": (probabilities - truth).square().sum(-1).mean(),
        "calibration_error": gaps.abs().sum() / len(y),
    }
