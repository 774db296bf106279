"""How much does the objective matter, beside ensembles and calibration? Q21 to Q23."""

from collections.abc import Sequence

import pandas as pd

from dlm.jobs.scales import SCALES
from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Positive
from dlm.paper.labelled import Item, Variant
from dlm.paper.results import Results
from dlm.paper.seeds import reserved
from dlm.paper.settings import CIFARS, MAIN
from dlm.paper.study import Study
from dlm.paper.variants import DLM, ELBO, PAIR, PLAIN

POOL_SEEDS = reserved(1, step=v.POOL, small=3)  # the first seed of each ensemble


def _pools(runs: Sequence[Variant]) -> list[Item]:
    """Ensembles of deterministic networks, and the single runs of all three kinds to compare them with."""
    plain = [v.PLAIN, v.annealed(v.PLAIN)]
    return [*(each for run in (*PAIR, *plain) for each in v.members(run)), *map(v.pool, (*runs, *plain))]


STUDIES = [
    CHOICES := Study(
        "choices",
        lambda scale: _pools([] if scale is SCALES["matched"] else PAIR),
        CIFARS,
        POOL_SEEDS,
        elsewhere=_pools([]),
        scales=["small", "matched"],
        matched=[MAIN],
        stage=7,
        any_data=False,
    ),
    CALIBRATION := Study(
        "choices_calibrated",
        [PLAIN, v.CALIBRATED],
        seeds=reserved(5),
        scales=["small"],
        stage=7,
        any_data=False,
        chapter="choices",
    ),
]


def of_pool(results: Results, variant: Variant, draws: int, measure: str = "test_nll") -> pd.Series:
    """By its first seed, an ensemble's score with so many samples in all."""
    return results.value(v.pool(variant), measure, samples=draws)


def of_members(results: Results, variant: Variant, draws: int, measure: str = "test_nll") -> pd.Series:
    """By an ensemble's first seed, the mean score of its five runs, each on its own."""
    return sum(results.value(member, measure, samples=draws) for member in v.members(variant)) / v.POOL


def closed_by_pooling(results: Results, measure: str = "test_nll") -> pd.Series:
    """The gap with 10 samples from one run, minus the gap with 2 from each run of an ensemble."""
    alone, pooled = (
        score(results, DLM, 10, measure) - score(results, ELBO, 10, measure) for score in (of_members, of_pool)
    )
    return alone - pooled


def _beaten_by_plain_networks(variant: Variant) -> Positive:
    def difference(results: Results) -> pd.Series:
        return of_members(results, variant, 10, "tempered_nll") - of_pool(results, PLAIN, v.POOL, "tempered_nll")

    label = f"five deterministic networks beat {variant} with 10 samples, each after a temperature"
    return Positive(variant.label, label, difference)


def _gain_from_a_spread(results: Results) -> pd.Series:
    return results.value(v.CALIBRATED, "tempered_nll") - results.value(v.CALIBRATED, "dlm_nll")


CLAIMS = [
    Claim(
        "Q21",
        CHOICES,
        "An ensemble of independent runs makes up for DLM's deficit",
        [
            Positive(
                "closing",
                "with 10 samples, the gap is larger in one run than in an ensemble of five",
                closed_by_pooling,
            )
        ],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q22",
        CHOICES,
        "An ensemble of deterministic networks beats both objectives at equal cost",
        [_beaten_by_plain_networks(variant) for variant in PAIR],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q23",
        CALIBRATION,
        "DLM is the right loss for fitting the weights' variances on held-out data",
        [Positive("gain", "variances fitted by the dlm loss beat a temperature alone", _gain_from_a_spread)],
        not_at=["matched", "paper"],
    ),
]
