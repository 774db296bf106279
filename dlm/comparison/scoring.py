"""A fitted model's predictions, and its scores on validation and test rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dlm import evaluation, likelihoods, objectives, prediction
from dlm.comparison.fits import BINS, LEVELS
from dlm.datasets.preprocessing import Preprocessing
from dlm.posterior import MeanField

Pair = tuple[Tensor, Tensor]
Predictor = Callable[[Tensor], Any]  # from inputs to what ``dlm.predict`` returns
SAMPLES = 100  # of the weights, behind each score and prediction
PIECE = 4096  # examples that are predicted at once


class Fitted(NamedTuple):
    predict: Predictor
    facts: dict[str, float]  # what the validation rows chose
    losses: list[float]  # on them, at each candidate
    q: MeanField | None = None


def predictor(q: MeanField, classes: int) -> Predictor:
    """A function from inputs to predictions. Every call uses the same weight samples."""
    samples, likelihood = SAMPLES if len(q.mu) else 1, "categorical" if classes else "gaussian"
    return partial(prediction.predict, q, samples=samples, batch_size=512, likelihood=likelihood)


def pieces(values: Tensor) -> tuple[Tensor, ...]:
    return values.tensor_split(math.ceil(len(values) / PIECE))


def _by_row(predict: Predictor, data: Pair, classes: int) -> dict[str, Tensor]:
    """Each row's loss, and what its other scores need. ``level`` is that of the narrowest interval that holds it."""
    parts = []
    for found, y in zip(map(predict, pieces(data[0])), pieces(data[1].cpu())):
        if classes:
            confidence, guess = found.probabilities.max(1)
            nll = -found.probabilities.gather(1, y[:, None])[:, 0].clamp(min=1e-30).log()
            parts.append({"nll": nll, "confidence": confidence, "right": guess == y})
        else:
            means, stds = found.means.double(), found.stds.double().clamp(1e-30, 1e30)
            nll = -objectives.log_mean_exp(likelihoods.gaussian((means, stds.log()), y))
            level = (2 * evaluation.mixture_cdf(y, means, stds) - 1).abs()
            parts.append({"nll": nll, "error": found.mean - y, "level": level})
    return {name: torch.cat([part[name] for part in parts]).double() for name in parts[0]}


def scores(predict: Predictor, validation: Pair, test: Pair, preprocessing: Preprocessing) -> dict[str, float]:
    """The scores on the validation and test rows, in the target's own units."""
    classes, log_unit = len(preprocessing.classes), math.log(preprocessing.target_std)
    held, tested = _by_row(predict, validation, classes), _by_row(predict, test, classes)
    losses = tested["nll"].sort().values + log_unit
    found = {
        "validation_nll": held["nll"].mean() + log_unit,
        "test_nll": losses.mean(),
        "trimmed_nll": losses[: -math.ceil(len(losses) / 100)].mean(),
    }
    if classes:
        found["accuracy"] = tested["right"].mean()
        bins = (tested["confidence"] * BINS).long().clamp(max=BINS - 1)
        for index in range(BINS):
            found[f"rows_{index}"] = (bins == index).sum()
            found |= {f"{name}_{index}": tested[name][bins == index].sum() for name in ("confidence", "right")}
    else:
        size = len(held["level"])  # a new row falls below the k-th of n values with probability k / (n + 1)
        level = held["level"].quantile(min(1, (0.9 * (size + 1) - 1) / (size - 1))).clamp(0.5, 0.999)
        found["rmse"] = tested["error"].square().mean().sqrt() * preprocessing.target_std
        found |= {"interval_level": level, "coverage": (tested["level"] <= level).double().mean()}
        found |= {f"coverage_{stated}": (tested["level"] <= stated / 100).double().mean() for stated in LEVELS}
    return {name: value.item() for name, value in found.items()}
