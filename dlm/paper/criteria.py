"""What a claim is, and the kinds of comparison that decide one. Each turns some settings' results into parts."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from dlm.jobs.scales import Scale
from dlm.paper.labelled import Measured, Variant
from dlm.paper.quantities import MEASURES
from dlm.paper.results import Results
from dlm.paper.seeds import Seeds
from dlm.paper.settings import MAIN, Setting
from dlm.paper.study import Study
from dlm.paper.verdicts import Part, Verdict, by_count, by_interval
from dlm.support.intervals import interval

BySeed = Callable[[Results], pd.Series]


class Comparison(Protocol):
    def parts(self, settings: Sequence[Results]) -> list[Part]: ...


@dataclass(frozen=True)
class Positive:
    """``difference`` is above 0. Each setting gets a part."""

    name: str
    label: str
    difference: BySeed
    nats: bool = True
    tie_supports: bool = False
    model: str = ""  # what is compared, where that is not the setting's network
    path: str = ""  # the one along which the difference is taken

    def parts(self, settings: Sequence[Results]) -> list[Part]:
        return [
            by_interval(
                self.name,
                _label(self.label, results, settings, self.model),
                interval(self.difference(results)),
                nats=self.nats,
                tie_supports=self.tie_supports,
            )
            for results in settings
        ]


@dataclass(frozen=True)
class Within:
    """An absolute size. At the paper's scale, its distance inside the range; at any other, its value alone."""

    name: str
    label: str
    value: BySeed
    low: float
    high: float

    def parts(self, settings: Sequence[Results]) -> list[Part]:
        return [self._part(results, _label(self.label, results, settings)) for results in settings]

    def _part(self, results: Results, label: str) -> Part:
        values = self.value(results).dropna()
        if values.empty:
            return Part(self.name, label, Verdict.NOT_RUN)
        if results.base.scale == "paper":
            margins = np.minimum(values - self.low, self.high - values)
            return by_interval(self.name, f"{label}: distance inside the range", interval(margins), nats=False)
        found = interval(values)
        return Part(self.name, label, Verdict.NO_VERDICT, seeds=found.seeds, values=found.values, mean=found.mean)


@dataclass(frozen=True)
class Always:
    """``holds`` in every seed: one count over all settings. A setting with no runs stands beside it as not run."""

    name: str
    label: str
    holds: BySeed

    def parts(self, settings: Sequence[Results]) -> list[Part]:
        found = [self.holds(results) for results in settings]
        seeds = [int(seed) for holds in found for seed in holds.index]
        pooled = by_count(self.name, self.label, seeds, [bool(held) for holds in found for held in holds])
        if not seeds:
            return [pooled]
        absent = [results for results, holds in zip(settings, found) if holds.empty]
        return [pooled, *(Part(self.name, f"the same, {results.title}", Verdict.NOT_RUN) for results in absent)]


def _label(label: str, results: Results, settings: Sequence[Results], model: str = "") -> str:
    """Among several settings, a part is known by its own."""
    if len(settings) == 1:
        return label
    return f"{model} on {results.dataset}" if model else results.title


@dataclass(frozen=True)
class Claim:
    """A statement that the runs of a study can support or contradict."""

    id: int | str
    study: Study
    text: str
    comparisons: Sequence[Comparison] | Callable[[Scale], Sequence[Comparison]]
    _: KW_ONLY
    settings: Sequence[Setting] = (MAIN,)  # none, for mathematics
    pooled: bool = False  # one verdict over all its settings, in place of one for each
    enough: int | None = None  # this many supported parts of each name suffice, if none is contradicted
    own_seeds: Seeds | None = None  # if they are not the study's
    about_size: bool = False  # so it is judged at the paper's scale only
    our_test: bool = False  # the paper asserts or implies it without an experiment
    caveat: Callable[[Results], str] = lambda results: ""  # what a reader of its verdict must know
    not_at: Sequence[str] = ()  # scales at which its settings have no runs, or runs that are older than the claim

    def comparisons_at(self, scale: Scale) -> Sequence[Comparison]:
        return self.comparisons(scale) if callable(self.comparisons) else self.comparisons

    @property
    def seeds(self) -> Seeds:
        return self.own_seeds or self.study.seeds

    @property
    def chapter(self) -> str:
        return self.study.chapter or self.study.name

    @property
    def number(self) -> int:
        return int(str(self.id).removeprefix("Q"))

    @property
    def mark(self) -> str:
        if self.about_size:
            return "†"
        return "‡" if self.our_test else ""


def above(name: str, high: Variant, low: Variant, measure: str = "test_nll", **options: Any) -> Positive:
    """Over the last five epochs, ``high`` has more of the measure than ``low``."""
    relation = "not below" if options.get("tie_supports") else "above"
    return Positive(
        name,
        f"{MEASURES[measure]}: {_bracketed(high)} is {relation} {_bracketed(low)}",
        lambda results: results.above(high, low, measure),
        **options,
    )


def _bracketed(variant: Variant) -> str:
    """In a sentence, "DLM (smoothed)" reads better than "DLM, smoothed"."""
    name, _, note = variant.label.partition(", ")
    return f"{name} ({note})" if note else name


def rises(path: Measured, measure: str) -> Positive:
    label = f"the rise in the {MEASURES[measure]}"
    return Positive(measure, label, lambda results: results.change(path, measure), path=path.label)


def falls(path: Measured, measure: str) -> Positive:
    label = f"the fall in the {MEASURES[measure]}"
    return Positive(measure, label, lambda results: -results.change(path, measure), path=path.label)
