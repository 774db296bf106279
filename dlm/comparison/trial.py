"""The fits of ``dlm compare``, as jobs. It imports nothing heavy."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from dlm.datasets.identity import Choices, dataset_id
from dlm.jobs.keys import make_key
from dlm.jobs.run import Run
from dlm.jobs.source_files import source_id

RECIPE = 2  # in every key. Raise it when a trial's splits, preprocessing, training or scores change.
LINEAR, PLAIN, BOOSTING = BASELINES = ("linear", "plain network", "gradient boosting")
USUAL_ETAS = (0.03, 0.1, 1.0)
SPLITS = 5
SIDE_BY_SIDE = 8  # fits in one job, at most
LEVELS = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)  # in percent, of the intervals whose coverage is recorded
BINS = 10  # of confidence


class Fit(NamedTuple):
    """A model that stops on a split's validation rows, and is then scored once."""

    model: str  # an objective, ours or a user's, or one of BASELINES
    eta: float
    split: int

    @property
    def name(self) -> str:
        return f"{source_id(self.model)} {self.eta!r} {self.split}"


@dataclass(frozen=True)
class Trial:
    """Fits that are made in one job. No fit depends on which others it is made with."""

    run: Run  # names the data, the network, and the scale's image size and width
    choices: Choices
    folds: int = SPLITS
    max_steps: int | None = None  # by default, by the number of rows
    fits: tuple[Fit, ...] = ()

    kind: ClassVar[str] = "trial"
    inputs: ClassVar[tuple[Run, ...]] = ()
    maker: ClassVar[str] = "dlm.comparison.fitting"
    own_code: ClassVar[list[tuple[str, str]]] = []
    uses_gpu: ClassVar[bool] = True

    @property
    def is_final(self) -> bool:
        """Whether it is the fit for saving, which has no test rows and keeps its weights."""
        return self.fits[0].split == self.folds

    @cached_property
    def setting(self) -> str:
        """What the keys begin with, of all trials that differ from this one only in their fits."""
        choices = asdict(self.choices) | {"drop": sorted(self.choices.drop), "keep": sorted(self.choices.keep)}
        choices["test"] = self.choices.test and dataset_id(self.choices.test, None, None)
        content = {
            "recipe": RECIPE,
            "network": source_id(self.run.network),
            "folds": self.folds,
            "steps": self.max_steps,
        }
        return make_key(self.run, "trial", content | choices)

    @cached_property
    def key(self) -> str:
        own = make_key(self.run, "", {"fits": [fit.name for fit in self.fits]}).rpartition("-")[2]
        return f"{self.setting}{'_final' if self.is_final else ''}_{own}"

    def jobs(self, fits: list[Fit]) -> list["Trial"]:
        """A split's MLPs are stepped side by side. The quick baselines take one job each, for all splits."""
        together: dict[object, list[Fit]] = {}
        for fit in fits:
            by_split = fit.split if self.run.network == "mlp" else fit
            together.setdefault(fit.model if fit.model in (LINEAR, BOOSTING) else by_split, []).append(fit)
        parts = (alike[i : i + SIDE_BY_SIDE] for alike in together.values() for i in range(0, len(alike), SIDE_BY_SIDE))
        return [replace(self, fits=tuple(part)) for part in parts]

    def describe(self) -> dict[str, Any]:
        run = {name: getattr(self.run, name) for name in ("dataset", "network", "scale")} | asdict(self.choices)
        own = {"kind": self.kind, "fits": [fit.name for fit in self.fits], "folds": self.folds, "steps": self.max_steps}
        return own | (run if self.is_final else {"runs": [run]})
