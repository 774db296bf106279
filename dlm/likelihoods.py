"""Each likelihood takes outputs shaped (M, batch, ...) and targets, and returns log p shaped (M, batch).

An example's log p is the sum over its labels or targets. The outputs may also be an object or a dict with ``logits``,
as Hugging Face models return. Options are given with ``functools.partial``.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from dlm.engine import shapes

Likelihood = Callable[..., Tensor]  # of the outputs and y
Noise = float | Sequence[float] | Tensor | None
Temperature = float | Tensor | None
NO_LABEL = -100


def categorical(logits: Any, y: Tensor, *, axis: int | None = None, temperature: Temperature = None) -> Tensor:
    """Classification: ``logits`` is (M, batch, classes), and ``y`` holds integers from 0, or −100 for no label.

    A single logit is that of class 1 against class 0. With a label for each token or pixel, the classes lie along
    ``axis`` of the module's outputs, by default the one of 1 and −1 that fits. ``temperature`` divides the logits.
    """
    if y.is_floating_point():
        raise ValueError("class labels must be integers; or pass likelihood='gaussian' or likelihood='bernoulli'")
    logits = class_logits(logits, y, axis=axis, temperature=temperature)
    draws, classes = len(logits), logits.shape[-1]
    try:
        losses = cross_entropy(logits.reshape(-1, classes), y.long().reshape(-1).repeat(draws), reduction="none")
    except IndexError:
        raise ValueError(
            f"labels must run from 0 to {classes - 1}, or be {NO_LABEL} for none, "
            f"and these run from {int(y.min())} to {int(y.max())}: recode them"
        ) from None
    return -losses.view(draws, len(y), -1).sum(-1)


def bernoulli(logits: Any, y: Tensor, *, temperature: Temperature = None) -> Tensor:
    """Yes or no, for one label or for many: ``logits`` has one value for each of the 0s and 1s in ``y``."""
    logits = label_logits(logits, y, temperature=temperature)
    y = y.reshape(len(y), -1).to(logits.dtype)
    if ((y < 0) | (y > 1)).any():
        raise ValueError("the Bernoulli likelihood needs labels from 0 to 1: recode them, or use 'categorical'")
    logits = logits.reshape(-1, *y.shape)
    return (y * logsigmoid(logits) + (1 - y) * logsigmoid(-logits)).sum(-1)


def gaussian(
    outputs: Any, y: Tensor, *, noise: Noise = None, axis: int | None = None, temperature: Temperature = None
) -> Tensor:
    """Regression. With one output for each target, that is the mean, and ``noise`` is the standard deviation.

    ``noise`` is one number, by default 1, or one for each target. The module may instead predict the standard
    deviations. It then returns ``(mean, log_std)``, or one tensor in which an axis holds the means and then the logs.
    ``axis`` names that axis, or the one along which a shorter ``log_std`` lies, where the shapes leave it open.
    ``temperature`` multiplies the standard deviations.
    """
    mean, log_std = mean_and_log_std(outputs, y, noise=noise, axis=axis, temperature=temperature)
    y = y.reshape(len(y), -1)
    return (-((y - mean) / log_std.exp()).square() / 2 - log_std - math.log(2 * math.pi) / 2).sum(-1)


BY_NAME: dict[str, Likelihood] = {"categorical": categorical, "bernoulli": bernoulli, "gaussian": gaussian}


def family(likelihood: Likelihood) -> Likelihood:
    """The function itself, also under ``partial``."""
    return getattr(likelihood, "func", likelihood)


def options(likelihood: Likelihood) -> dict[str, Any]:
    return getattr(likelihood, "keywords", {})


def label_logits(outputs: Any, y: Tensor | None = None, *, temperature: Temperature = None) -> Tensor:
    """A logit for each label that is yes or no."""
    logits = shapes.main_output(outputs)
    shapes.check_alike("logits", logits.shape[1:], y)
    return logits if temperature is None else logits / temperature


def class_logits(
    outputs: Any, y: Tensor | None = None, *, axis: int | None = None, temperature: Temperature = None
) -> Tensor:
    """Logits with the classes last, of which there are at least two."""
    logits = label_logits(outputs, temperature=temperature)
    if logits.ndim < 3:
        raise ValueError("the module gives one number for each example: pass likelihood='bernoulli' or 'gaussian'")
    if logits.ndim > 3:
        logits = logits.movedim(shapes.after_draws(axis or shapes.class_axis(logits, y)), -1)
    shapes.check_alike("predictions", logits.shape[1:-1], y, ": for one logit a label, pass likelihood='bernoulli'")
    return torch.cat([torch.zeros_like(logits), logits], -1) if logits.shape[-1] == 1 else logits


def mean_and_log_std(
    outputs: Any,
    y: Tensor | None = None,
    *,
    noise: Noise = None,
    axis: int | None = None,
    temperature: Temperature = None,
) -> tuple[Tensor, Tensor]:
    """A regression network's outputs as two tensors shaped (M, batch, targets)."""
    if pair := shapes.pair(outputs):
        mean, log_std = pair[0], shapes.spread(pair[0], pair[1], axis)
    else:
        mean, log_std = shapes.main_output(outputs), None
        if axis := axis or (None if y is None else shapes.doubled_axis(mean, y)):
            mean, log_std = mean.chunk(2, shapes.after_draws(axis))
    shapes.check_alike("means", mean.shape[1:], y, ": return one output for each target, or two")
    mean = mean.reshape(*mean.shape[:2], -1)
    if log_std is None:
        log_std = _log_noise(1.0 if noise is None else noise, mean)
    elif noise is not None:
        raise ValueError("the module predicts its own standard deviation, so noise= cannot apply: leave it out")
    log_std = log_std.reshape(mean.shape)
    return mean, log_std if temperature is None else log_std + torch.as_tensor(temperature).log()


def _log_noise(noise: Any, mean: Tensor) -> Tensor:
    deviations = torch.as_tensor(noise, dtype=torch.float64, device="cpu").reshape(-1)
    if len(deviations) not in (1, mean.shape[-1]) or not (deviations > 0).all():
        raise ValueError(f"noise must be one number above 0, or one for each of {mean.shape[-1]} targets, not {noise}")
    return deviations.log().to(mean).expand_as(mean).contiguous()
