"""The answer of a comparison, from made-up records."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dlm.comparison.contest import Contest, overlapping_interval
from dlm.comparison.fits import Fit

WOBBLE = np.array([-2, -1, 0, 1, 2])


def contest(losses, **overrides):
    """``losses`` maps (model, η) to each split's test loss. The validation loss is η, unless overridden."""
    records = {}
    for (model, eta), by_split in ({("linear", 0): [9] * 5, ("plain network", 0): [9] * 5} | losses).items():
        for split, loss in enumerate(by_split):
            scores = {"test_nll": loss, "trimmed_nll": loss, "validation_nll": eta, "widening": 10} | overrides
            records[Fit(model, eta, split)] = scores | {"test_to_train": 1 / 4}
    return Contest(records)


def test_the_interval_is_nadeau_and_bengios():
    differences = pd.Series([0.3, 0.1, 0.25, -0.05, 0.2])
    found = overlapping_interval(differences, 1 / 4)
    expected = stats.t.interval(0.95, 4, differences.mean(), np.sqrt((1 / 5 + 1 / 4) * differences.var()))
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gap", "winner"),
    [
        (0.1 + WOBBLE / 100, "elbo"),
        (-0.1 + WOBBLE / 100, "dlm"),
        (0.025 + WOBBLE / 100, "undecided"),  # a plain t-interval would exclude 0
        (0.002 + WOBBLE / 10_000, "tie"),  # clear, but too small to matter
        (WOBBLE / 1000, "tie"),
        (WOBBLE / 10, "undecided"),
        (np.array([0.5, 0.5]), "undecided"),
    ],
)
def test_a_winner_leads_clearly_and_by_enough(gap, winner):
    assert contest({("elbo", 1): np.ones(len(gap)), ("dlm", 1): 1 + gap}).winner == winner


def test_validation_rows_choose_even_against_the_test_rows():
    found = contest({("elbo", 0.1): [3] * 5, ("elbo", 1): [1] * 5, ("dlm", 0.5): [2] * 5})
    assert found.scores["elbo"]["nll"] == 3 and found.best_on_validation(["elbo", "dlm"]) == ("elbo", 0.1)


def test_each_caution_appears_only_with_its_cause():
    losses = {("elbo", 1): [1] * 5}
    assert contest(losses).cautions == []
    assert "linear model wins" in contest(losses | {("linear", 0): 0.5 + WOBBLE / 100}).cautions[0]
    assert "never widened" in contest(losses, widening=1.1).cautions[0]
    assert "outliers" in contest(losses, trimmed_nll=0.5).cautions[0]
