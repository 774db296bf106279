"""Measurements on trained posteriors. Each returns the ``values`` of a record."""

from collections.abc import Callable
from typing import Any

from dlm.experiments.store import columns
from dlm.experiments.task import Task
from dlm.posterior import MeanField

Values = dict[str, Any]


def path(task: Task, start: MeanField, end: MeanField) -> Values:
    """The paper's path: linear in μ and σ², at 11 points that share their crops and noise."""
    return _along(task, start, end, range(11), "variance")


def rho_path(task: Task, start: MeanField, end: MeanField) -> Values:
    """The path of the authors' code: linear in μ and ρ, from α = −0.2 to 1.1."""
    return _along(task, start, end, range(-2, 12), "rho")


def _along(task: Task, start: MeanField, end: MeanField, tenths: range, linear_in: str) -> Values:
    points = ((tenth / 10, start.interpolate(end, tenth / 10, linear_in=linear_in)) for tenth in tenths)
    return columns([{"alpha": alpha, **task.measure(q, _last_epoch(task))} for alpha, q in points])


def _last_epoch(task: Task) -> int:
    """Measurements reuse the random streams of their first run's last evaluation."""
    return task.run.start + task.run.length


KINDS: dict[str, Callable[..., Values]] = {"path": path, "rho_path": rho_path}
