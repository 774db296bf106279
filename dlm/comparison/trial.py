"""The fits of ``dlm compare``, as jobs. It imports nothing heavy."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

from dlm.comparison.fits import BOOSTING, LINEAR, Fit
from dlm.datasets.identity import Choices, dataset_id
from dlm.jobs import user_code
from dlm.jobs.keys import make_key
from dlm.jobs.run import Run
from dlm.jobs.source_files import source_id

RECIPE = 3  # in every key. Raise it when a trial's splits, preprocessing, training or scores change.
USUAL_ETAS = (0.03, 0.1, 1.0)
SPLITS = 5
SIDE_BY_SIDE = 8  # fits in one job, at most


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

    @property
    def own_code(self) -> list[tuple[str, str]]:
        models = dict.fromkeys(fit.model for fit in self.fits if fit.model not in (LINEAR, BOOSTING))
        code = [("network", self.run.network), *(("objective", model) for model in models)]
        return user_code.own(code) if models else []

    @property
    def uses_gpu(self) -> bool:
        """The baselines cannot, and the small MLP is quicker on a core of its own."""
        return self.run.network != "mlp" and self.fits[0].model not in (LINEAR, BOOSTING)

    @property
    def is_final(self) -> bool:
        """Whether it is the fit for saving, which has no test rows and keeps its weights."""
        return self.fits[0].split == self.folds

    @cached_property
    def setting(self) -> str:
        """The prefix that this trial's key shares with all trials that differ from it only in their fits."""
        choices = asdict(self.choices) | {"drop": sorted(self.choices.drop), "keep": sorted(self.choices.keep)}
        choices["test"] = self.choices.test and dataset_id(self.choices.test, None, None)
        training = {"network": source_id(self.run.network), "folds": self.folds, "steps": self.max_steps}
        return make_key(self.run, "trial", {"recipe": RECIPE} | training | choices)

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
