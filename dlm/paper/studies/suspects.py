"""Five other explanations of DLM's deficit: Q1 to Q5."""

from dataclasses import replace

import pandas as pd

from dlm.paper import quantities as q
from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Positive, above
from dlm.paper.labelled import Measured, Variant
from dlm.paper.results import Results, by_seed
from dlm.paper.study import Study
from dlm.paper.variants import DLM, ELBO, PAIR

CHECKS = Study(
    "why_checks",
    [
        *v.measured(PAIR, v.by_test_draws), v.TEMPERED, v.WITHOUT_HARDEST, v.FOREIGN,  # Q1
        v.TO_DLM, v.SWAPPED, v.SCALED_VARIANCES,  # Q2
        *v.measured([*PAIR, *map(v.early, PAIR)], v.gradients),  # Q3
        *map(v.wide_start, PAIR),  # Q4
        *v.measured([ELBO, *v.BETWEEN, DLM], v.validation),  # Q5
    ],
)  # fmt: skip
STUDIES = [CHECKS]


def _dlm_minus_elbo(results: Results, measured: Measured, measure: str) -> pd.Series:
    return results.value(measured, measure, run=DLM.label) - results.value(measured, measure, run=ELBO.label)


def _for_classes(comparison: Positive) -> Positive:
    """The comparison, left as not run on regression data, whose records lack its measure."""

    def difference(results: Results) -> pd.Series:
        if any(record.data.task == "regression" for record in results.records(ELBO).values()):
            return by_seed({})
        return comparison.difference(results)

    return replace(comparison, difference=difference)


def _noisier(name: str, variant: Variant) -> Positive:
    def difference(results: Results) -> pd.Series:
        elbo, dlm = (results.value(v.gradients(variant), ratio) for ratio in ("elbo_mu_snr", "dlm_mu_snr"))
        return elbo - dlm

    return Positive(name, f"{name}, the dlm gradient has the lower signal-to-noise ratio", difference, nats=False)


def _beaten_by_between(variant: Variant) -> Positive:
    return Positive(
        variant.label,
        f"the chosen intermediate loss beats {variant}",
        lambda results: q.chosen_loss(results, [variant]) - q.chosen_loss(results, v.BETWEEN),
    )


CLAIMS = [
    Claim(
        "Q1",
        CHECKS,
        "DLM's deficit remains with more weight samples, with a temperature, and without the hardest images",
        [
            Positive("draws", "DLM is behind with 100 test samples", lambda results: q.gap_with(results, 100)),
            Positive(
                "temperature",
                "DLM is behind after temperature scaling",
                lambda results: _dlm_minus_elbo(results, v.TEMPERED, "tempered_nll"),
            ),
            Positive(
                "hardest",
                "DLM is behind without the hardest 1% of examples",
                lambda results: results.value(v.WITHOUT_HARDEST, "gap", hardest_percent=1),
            ),
            _for_classes(above("accuracy", ELBO, DLM, "accuracy", nats=False)),
            _for_classes(above("calibration", DLM, ELBO, "calibration_error", nats=False)),
            Positive(
                "foreign",
                "ELBO's entropy tells foreign data apart better",
                lambda results: -_dlm_minus_elbo(results, v.FOREIGN, "auroc"),
                nats=False,
            ),
        ],
    ),
    Claim(
        "Q2",
        CHECKS,
        "DLM's means and its variances each raise the test loss",
        [
            Positive("means", "DLM's means raise the test loss", lambda results: q.swap_effect(results, "means")),
            Positive("variances", "DLM's variances raise it", lambda results: q.swap_effect(results, "variances")),
        ],
    ),
    Claim(
        "Q3",
        CHECKS,
        "DLM's gradient is the noisier, early and late",
        [_noisier("early", v.early(DLM)), _noisier("at the end", DLM)],
    ),
    Claim(
        "Q4",
        CHECKS,
        "Large initial weights make the gap grow",
        [
            Positive(
                "growth",
                "the gap is larger with large initial weights",
                lambda results: q.gap(results, v.wide_start(ELBO), v.wide_start(DLM)) - q.gap(results),
            )
        ],
    ),
    Claim(
        "Q5",
        CHECKS,
        "A loss between the elbo and dlm losses beats each of them",
        [_beaten_by_between(each) for each in PAIR],
    ),
]
