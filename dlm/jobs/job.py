"""What every kind of work has in common: a key, the runs that it needs, and the module that carries it out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from dlm.jobs.record import Probe
from dlm.jobs.run import Run

if TYPE_CHECKING:
    from dlm.datasets.loading import Description
    from dlm.posterior import MeanField


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a job found. The worker makes a record of it."""

    data: Description
    values: dict[str, Any]  # with a posterior: its test_nll, curves and training
    inputs: list[str] = field(default_factory=list)  # the digests of the weights that it used
    probes: list[Probe] = field(default_factory=list)  # of the user's code
    posterior: MeanField | None = None
    earlier_seconds: float = 0.0  # before the checkpoint that it resumed from


class Job(Protocol):
    """A frozen description of work, which needs no torch."""

    @property
    def kind(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def run(self) -> Run:
        """The run that names its data, network, scale and seed."""

    @property
    def inputs(self) -> tuple[Run, ...]:
        """The runs whose final weights it needs."""

    @property
    def own_code(self) -> list[tuple[str, str]]:
        """The kind and the name of each function of the user's that it trains with."""

    @property
    def uses_gpu(self) -> bool:
        """Whether it can. Any other job runs on a CPU in float32, and reserves no GPU."""

    @property
    def maker(self) -> str:
        """The module whose ``make(job, store, machine, deadline)`` does the work. Only a worker imports it.

        ``make`` returns an Outcome, or None if it stopped at a checkpoint after ``deadline`` (Unix time).
        """

    def describe(self) -> dict[str, Any]:
        """Its settings, for its record."""
