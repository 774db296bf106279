"""What a claim is, and shorthand for the comparisons that most claims make."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dlm.experiments.analysis.comparisons import Comparison, Positive
from dlm.experiments.analysis.variants import Measured, Variant
from dlm.experiments.paper.quantities import MEASURES
from dlm.experiments.paper.studies import MAIN, STUDIES, Setting, three_seeds
from dlm.experiments.records.jobs import Run
from dlm.experiments.records.scales import Scale


@dataclass(frozen=True)
class Claim:
    """A statement that the runs of a study can support or contradict."""

    id: int | str
    study: str
    text: str
    comparisons: Sequence[Comparison] | Callable[[Scale], Sequence[Comparison]]
    _: KW_ONLY
    settings: Sequence[Setting] = (MAIN,)  # none, for mathematics
    pooled: bool = False  # one verdict over all its settings, in place of one for each
    enough: int | None = None  # this many supported parts of each name suffice, if none is contradicted
    seeds: Callable[[Run], range] = three_seeds  # fixed beforehand; with fewer, a verdict is provisional
    about_size: bool = False  # so it is judged at the paper's scale only
    our_test: bool = False  # the paper asserts or implies it without an experiment
    not_at: Sequence[str] = ()  # scales that it lacks, or whose runs are older than it and so cannot confirm it

    def comparisons_at(self, scale: Scale) -> Sequence[Comparison]:
        return self.comparisons(scale) if callable(self.comparisons) else self.comparisons

    @property
    def chapter(self) -> str:
        study = STUDIES.get(self.study)  # mathematics has none
        return study.chapter if study and study.chapter else self.study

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
    return Positive(measure, f"the rise in the {MEASURES[measure]}", lambda results: results.change(path, measure))


def falls(path: Measured, measure: str) -> Positive:
    return Positive(measure, f"the fall in the {MEASURES[measure]}", lambda results: -results.change(path, measure))
