"""Likelihoods. Each takes outputs shaped (M, batch, ...) and targets, and returns log p shaped (M, batch)."""

import math

import torch
from torch import Tensor


def categorical(logits: Tensor, y: Tensor) -> Tensor:
    """Classification: ``logits`` is (M, batch, classes), and ``y`` holds integers counted from 0."""
    if y.is_floating_point():
        raise ValueError("class labels must be integers; for regression pass likelihood='gaussian'")
    if logits.ndim != 3 or y.numel() != logits.shape[1]:
        raise ValueError(f"logits {tuple(logits.shape)} and labels {tuple(y.shape)} do not fit each other")
    index = y.long().reshape(1, -1, 1).expand(len(logits), -1, 1)
    return logits.log_softmax(-1).gather(-1, index).squeeze(-1)


def gaussian(outputs: Tensor, y: Tensor, *, noise: float = 1.0) -> Tensor:
    """Regression. With one output for each target, that is the mean and ``noise`` the deviation.

    With two for each target, the first half are the means and the second half the log deviations.
    """
    y = y.reshape(len(y), -1)
    mean, log_std = mean_and_log_std(outputs, y.shape[1], noise)
    return (-((y - mean) / log_std.exp()).square() / 2 - log_std - math.log(2 * math.pi) / 2).sum(-1)


def mean_and_log_std(outputs: Tensor, targets: int, noise: float = 1.0) -> tuple[Tensor, Tensor]:
    """Read a regression network's outputs as two tensors shaped (M, batch, targets)."""
    outputs = outputs.reshape(*outputs.shape[:2], -1)
    if outputs.shape[-1] == targets:
        return outputs, torch.full_like(outputs, math.log(noise))
    if outputs.shape[-1] == 2 * targets:
        return outputs[..., :targets], outputs[..., targets:]
    raise ValueError(f"{targets} target(s) need {targets} or {2 * targets} outputs, not {outputs.shape[-1]}")


BY_NAME = {"categorical": categorical, "gaussian": gaussian}
