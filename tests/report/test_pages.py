"""The pieces that pages are made of: sentences, tables and figures."""

import re

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from dlm.jobs.run import Run
from dlm.paper import quantities, scoreboard, studies
from dlm.paper.labelled import Variant
from dlm.paper.studies import CLAIMS
from dlm.paper.variants import DLM, ELBO, ELBO_FROM_ELBO, bounded, by_test_draws, smoothed, with_eta
from dlm.report import cards, plots, prose, sources
from dlm.report.chapter import Chapter
from dlm.report.colours import Looks
from tests.helpers import make_up
from tests.paper.test_claims import finding, pair
from tests.paper.test_verdicts import DIFFERENCES

HOSTILE = "<img src=x onerror=a()> *b* $c$ [d](e) `f` | {eval-rst} \\(g\\)"


def test_a_users_text_stays_text():
    html = MarkdownIt("commonmark").render(prose.text(HOSTILE)).replace("<span>", "").replace("</span>", "")
    assert html == f"<p>{HOSTILE.replace('<', '&lt;').replace('>', '&gt;')}</p>\n"


@pytest.mark.parametrize(("kind", "side"), [("supported", "above"), ("contradicted", "below")])
def test_a_computed_sentence_follows_the_side_that_wins(kind, side):
    sentence = prose.compare("A", "B", pd.Series(DIFFERENCES[kind]))
    low, high = map(float, re.search(r"interval (\S+) to (\S+),", sentence).groups())
    assert f"0.110 nats {side}" in sentence and 0 < low < 0.11 < high


@pytest.mark.parametrize(
    ("kind", "explained"), [("barely contradicted", True), ("contradicted", False), ("tie", False)]
)
def test_a_contradicted_part_that_does_not_decide_its_claim_is_explained(store, kind, explained):
    for base, each in zip(studies.bases(studies.SETTINGS, "small"), [kind, "inconclusive"]):
        pair(store, base, DIFFERENCES[each])
    assert (cards.OVERRULED in cards.in_full(finding(store, 1))) == explained


def test_a_table_flags_rows_that_differ_in_their_seeds(store, monkeypatch):
    monkeypatch.setenv("DLM_TRAIN", "0")
    for variant, seed in (ELBO, 0), (ELBO, 1), (DLM, 0), (ELBO_FROM_ELBO, 0):
        make_up(store, variant, Run(seed=seed))
    chapter = Chapter("obs3", dataset="digits")
    tables = [chapter.numbers([first, DLM], ["test_nll"]).data for first in (ELBO, ELBO_FROM_ELBO)]
    assert ["differ in their seeds" in table for table in tables] == [True, False]


@pytest.fixture
def displayed(monkeypatch):
    items = []
    monkeypatch.setattr(plots, "display", lambda item, **_: items.append(item))
    return items


@pytest.mark.parametrize(("second", "flagged"), [([0], True), ([0, 1], False), ([], False)])
def test_a_caption_does_not_lend_one_series_the_seeds_of_another(second, flagged, displayed):
    picture = plots.Picture("")
    picture[0].dots({"a": pd.Series([1.0, 2.0]), "b": pd.Series(1.0, second)}, "x")
    picture.show("Name", "Caption.", scale="small")
    assert "seeds 0 and 1" in displayed[-1].data and ("only 1 of these seeds" in displayed[-1].data) == flagged


@pytest.mark.parametrize(("seeds", "mean", "paired"), [([1], 3.0, True), ([0, 1], 2.0, False), ([2], 2.0, False)])
def test_curves_are_compared_on_shared_seeds_and_name_what_is_missing(seeds, mean, paired, store):
    for variant, seed, loss in (ELBO, 0, 1.0), (ELBO, 1, 3.0), *((DLM, seed, 5.0) for seed in seeds):
        make_up(store, variant, Run(seed=seed), test_nll=loss)
    panel = plots.Picture("")[0]
    panel.curves(scoreboard.stored(store, Run()), "test_nll", [ELBO, DLM, smoothed(DLM)])
    assert [line.get_ydata()[-1] for line in panel.axes.lines] == [1, 3, mean, *[5] * (len(seeds) + 1)]
    assert [text.get_text() for text in panel.axes.texts] == ["not run: DLM, smoothed"] and panel.paired == paired


def test_a_panel_of_differences_subtracts_seed_by_seed(store):
    for variant, seed, loss in (ELBO, 0, 9.0), (ELBO, 1, 1.0), (ELBO, 2, 2.0), (DLM, 1, 2.0), (DLM, 2, 5.0):
        make_up(store, variant, Run(seed=seed), test_nll=loss)
    panel = plots.Picture("")[0]
    panel.differences(scoreboard.stored(store, Run()), "test_nll", [(DLM, ELBO)])
    assert [line.get_ydata()[-1] for line in panel.axes.lines] == [1, 3, 2, 0]  # two seeds, their mean, and zero


@pytest.mark.parametrize(("draws", "losses"), [(None, [1.5, 2.5]), (100, [0.5, 1.5])])
def test_a_curve_against_kl_averages_both_axes_at_each_eta_over_whole_seeds(draws, losses, store):
    for seed, eta in (0, 1), (0, 2), (1, 1), (1, 2), (2, 1):  # the last seed lacks an η
        for run in with_eta(ELBO, eta), with_eta(DLM, eta):
            make_up(store, run, Run(seed=seed), kl=8 / eta + 2 * seed, test_nll=eta + seed)
            make_up(store, by_test_draws(run), Run(seed=seed), samples=[100], test_nll=[eta + seed - 1])
    panel = plots.Picture("")[0]
    panel.by_kl(quantities.over_etas(scoreboard.stored(store, Run()), [1, 2], draws))
    mean = panel.axes.lines[-1]
    assert (list(mean.get_xdata()), list(mean.get_ydata()), panel.seeds) == ([9, 5], losses, [{0, 1}] * 2)


def test_a_partly_supported_claim_names_the_part_that_holds(store):
    for seed in range(3):
        for variant, loss in (ELBO, 1), (smoothed(DLM), 2 + seed / 10), (DLM, 2.1):
            make_up(store, variant, Run(seed=seed), test_nll=loss)
    found = scoreboard.judge(CLAIMS[16], [scoreboard.stored(store, Run())], "small")
    named = [prose.text(part.label) in cards.what_holds(found) for part in found.parts]
    assert named == [True, False]


def test_two_runs_in_a_figure_never_share_a_colour():
    style, bounds = Looks(), Run().settings.bounds
    runs = [ELBO, DLM, *(bounded(run, bound) for run in (ELBO, DLM) for bound in bounds)]
    runs += [Variant(name, objective=name) for name in ("a:b", "c:d")]
    assert len({style(run)["color"] for run in runs}) == len(runs)
    assert all(style(run) == Looks()(run) for run in runs[:-1])


@pytest.mark.parametrize("second", ["", "Labels are doubtful.", "Images are cropped."])
def test_each_copy_of_a_data_set_keeps_its_caveat(second, store, monkeypatch):
    caveats = {"small": "Labels are doubtful.", "paper": second}
    monkeypatch.setattr(sources, "known", lambda: {copy: {"caveat": text} for copy, text in caveats.items()})
    for scale in caveats:
        make_up(store, ELBO, Run("stl10", scale=scale), fingerprint=scale)
    shown = sources.caveats(scoreboard.stored(store, Run("stl10", scale=scale)) for scale in caveats)
    assert [shown.count(text) for text in caveats.values() if text] == [1] * (1 + bool(second))


@pytest.mark.parametrize(("scale", "number", "explained"), [("small", " 1.100", False), ("paper", "+1.400", True)])
def test_a_card_on_size_says_when_it_shows_a_distance(scale, number, explained, store):
    pair(store, Run("cifar10", scale=scale), [0.1])
    card = cards.in_full(finding(store, 2, scale))
    assert (number in card, "distance" in card) == (True, explained)
