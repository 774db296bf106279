"""Records as a table: paired by seed, and loud about what is misspelt."""

import pytest

from dlm.jobs.run import Run
from dlm.paper.labelled import Variant
from dlm.paper.results import Results
from dlm.paper.variants import DLM, ELBO, PAIR, by_test_draws
from dlm.support.intervals import interval
from tests.helpers import make_up


@pytest.fixture
def results(store):
    for variant, seed, loss in (ELBO, 0, 9.0), (ELBO, 1, 1.0), (ELBO, 2, 2.0), (DLM, 1, 1.5), (DLM, 2, 4.0):
        make_up(store, variant, Run(seed=seed), test_nll=loss)
    make_up(store, by_test_draws(ELBO), Run(), samples=[10, 100], test_nll=[2.0, 1.0])
    return Results(store, Run(), range(4), PAIR)


def test_differences_are_paired_and_half_a_pair_counts_for_nothing(results):
    found = interval(results.above(DLM, ELBO))
    assert (found.seeds, found.values) == ([1, 2], [0.5, 2.0]) and results.seeds(*PAIR) == [1, 2]


def test_the_table_gives_what_the_claims_use(results):
    table = results.table().set_index(["variant", "seed"])["test_nll"]
    assert table.to_dict() == {("ELBO", 0): 9, ("ELBO", 1): 1, ("ELBO", 2): 2, ("DLM", 1): 1.5, ("DLM", 2): 4}


def test_a_misspelt_setting_measure_or_row_is_an_error_and_never_a_missing_run(results):
    assert results.value(by_test_draws(ELBO), "test_nll", samples=100).to_dict() == {0: 1.0}
    with pytest.raises(TypeError, match="objectiv"):
        Variant("DLM", objectiv="dlm")
    with pytest.raises(KeyError):
        results.late(ELBO, "test_nl")
    with pytest.raises(LookupError):
        results.value(by_test_draws(ELBO), "test_nll", samples=99)
