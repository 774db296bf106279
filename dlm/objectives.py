"""Each loss takes the log-likelihoods under M weight samples, shaped (M, batch), and returns a mean over the batch."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # so that the names of these functions can be listed without loading torch
    from torch import Tensor


def elbo_loss(log_lik: Tensor, smoothing: float = 0.0, *, smooth_after: bool = False) -> Tensor:
    r"""Eq. (4): :math:`-\frac1M \sum_m \log p_m`.

    ``smoothing`` is applied to each sample's log, as the paper says. With ``smooth_after`` it is
    applied to the mean of the logs, as the authors' code does.
    """
    _check(log_lik)
    return -smooth(log_lik.mean(0) if smooth_after else log_lik, smoothing).mean()


def dlm_loss(log_lik: Tensor, smoothing: float = 0.0) -> Tensor:
    r"""Eq. (5): :math:`-\log \frac1M \sum_m p_m`."""
    _check(log_lik)
    return -smooth(log_mean_exp(log_lik), smoothing).mean()


def power_loss(log_lik: Tensor, smoothing: float = 0.0, *, t: float = 0.5) -> Tensor:
    r"""The black-box α loss, :math:`-\frac1t \log \frac1M \sum_m p_m^t`.

    It is the elbo loss at ``t = 0`` and the dlm loss at ``t = 1``.
    """
    if not 0 <= t <= 1:
        raise ValueError(f"t must lie between 0 and 1, not {t}")
    if t == 0:
        return elbo_loss(log_lik, smoothing)
    return dlm_loss(t * smooth(log_lik, smoothing)) / t


def smooth(log_p: Tensor, a: float) -> Tensor:
    r"""Eq. (8): :math:`\log((1 - a) p + a)`, from :math:`\log p`."""
    if not 0 <= a < 1:
        raise ValueError(f"smoothing must be at least 0 and below 1, not {a}")
    return (log_p + math.log1p(-a)).logaddexp(log_p.new_full(log_p.shape, math.log(a))) if a else log_p


def log_mean_exp(log_p: Tensor) -> Tensor:
    """The log of the mean probability over the first axis."""
    return log_p.logsumexp(0) - math.log(len(log_p))


def effective_samples(log_lik: Tensor) -> Tensor:
    """How many of the M samples share an example's dlm gradient: from 1 to M, as a batch mean."""
    return log_lik.softmax(0).square().sum(0).reciprocal().mean()


def _check(log_lik: Tensor) -> None:
    if log_lik.ndim != 2 or 0 in log_lik.shape:
        raise ValueError(f"log_lik must be shaped (samples, batch), not {tuple(log_lik.shape)}")


BY_NAME: dict[str, Callable[..., Tensor]] = {"elbo": elbo_loss, "dlm": dlm_loss, "power": power_loss}


def inputs_named(loss: Callable[..., Tensor]) -> list[str]:
    """Which of ``outputs``, ``targets`` and ``progress`` a user's objective takes, after ``log_lik``."""
    names = list(inspect.signature(getattr(loss, "forward", loss)).parameters)[1:]
    bound = getattr(loss, "keywords", {})  # by a partial
    return [name for name in names if name in ("outputs", "targets", "progress") and name not in bound]


def taking_any(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """``loss`` as a function that may be offered all three keywords, and passes on those that it names."""
    names = inputs_named(loss)
    return lambda log_lik, **offered: loss(log_lik, **{name: offered[name] for name in names})


def is_mean_over_draws(loss: Callable[..., Tensor]) -> bool:
    """Only the elbo loss is. The others weigh each sample by how the rest predict."""
    return getattr(loss, "func", loss) is elbo_loss and not getattr(loss, "keywords", {}).get("smooth_after")
