"""Written findings, and the parameters that a chapter reads."""

import pytest

from dlm.jobs.run import Run
from dlm.paper.variants import DLM, ELBO, smoothed
from dlm.report import Chapter, Page, findings
from tests.helpers import make_up


def test_fields_are_filled_in_from_the_notebook():
    cell = "and len(gaps) == 2\nBy {gaps[0]:.2f} in {len(gaps)!r} seeds, $x^{{2}}$.\n"
    assert findings.checked("min(gaps) > 0", cell, {"gaps": [0.123, 1]}) == "By 0.12 in 2 seeds, $x^{2}$."


@pytest.mark.parametrize(("check", "more"), [("gap < 0", ""), ("gap > 0", "and gap > 2\n"), (" ", "")])
def test_a_false_or_missing_check_quotes_its_sentence(check, more):
    with pytest.raises(findings.Outdated, match="DLM is ahead"):
        findings.checked(check, f"{more}DLM is ahead.", {"gap": 1})


@pytest.mark.parametrize("published", [True, False])
def test_a_finding_shows_on_the_published_runs_alone(published, monkeypatch):
    shown = []
    monkeypatch.setattr(findings, "display", shown.append)
    Page(published=published)
    findings.show("finding", "True", "So it is.", {})
    assert [each.data for each in shown] == ["So it is."] * published


def opened(*variants, name="obs2", **parameters):
    exec(f"chapter = Chapter({name!r})", cell := {"Chapter": Chapter, "dataset": "cifar10", **parameters})
    cell["chapter"].run(*variants)
    return cell["chapter"]


@pytest.mark.parametrize(
    ("variants", "parameters", "scale", "published"),
    [
        ([], {}, "matched", True),
        ([], {"scale": "small"}, "small", False),
        ([], {"dataset": "svhn"}, "small", False),
        ([], {"seeds": 2}, "matched", False),
        ([], {"seeds": 5}, "small", False),
        ([], {"retrain": "true"}, "small", False),
        ([smoothed(DLM)], {}, "small", True),
    ],
)
def test_a_chapter_takes_the_largest_scale_that_needs_no_training(variants, parameters, scale, published, monkeypatch):
    monkeypatch.setenv("DLM_TRAIN", "0")
    chapter = opened(ELBO, DLM, *variants, **parameters)
    assert (chapter.scale, chapter.published) == (scale, published)


@pytest.mark.parametrize(("rows", "published"), [(None, False), (2500, True)])
def test_a_local_run_withdraws_the_written_findings_only_if_the_chapter_reads_it(rows, published, store):
    base = Run("cifar10", scale="matched", train_size=rows)
    make_up(store, ELBO, base, fingerprint=opened(ELBO, DLM).results.records(ELBO)[0].data.fingerprint)
    chapter = opened(ELBO, DLM)
    chapter.results.records(ELBO)
    assert chapter.published == published


def test_a_new_chapter_keeps_to_its_budget():
    chapter = opened(ELBO, name="mine", dataset="digits", workers=1, budget="0.001s")
    assert chapter.results.seeds(ELBO) == []


@pytest.mark.parametrize(
    ("measures", "answer"),
    [
        ({"test_nll": 0.69, "elbo_loss": 1}, "Nothing was learnt"),  # from a rough start down to chance
        ({"test_nll": 0.3, "elbo_loss": 0}, "never widened"),
        ({"test_nll": 0.3, "elbo_loss": 1}, "A tie."),
    ],
)
def test_runs_that_show_nothing_are_the_answer_and_get_no_verdict(measures, answer, store, monkeypatch):
    for variant in ELBO, DLM:
        for seed in range(3):
            make_up(store, variant, Run(seed=seed), start=9.0, **measures)
    monkeypatch.setenv("DLM_TRAIN", "0")
    monkeypatch.setattr(findings, "display", (shown := []).append)
    chapter = opened(ELBO, DLM, name="obs1", dataset="digits")
    chapter.answer("A tie.")
    assert answer in shown[0].data and ('class="verdict' in chapter.verdicts().data) == (answer == "A tie.")
