"""The verdicts on §3 follow made-up sweeps, whichever way those point."""

from itertools import product

import pytest

from dlm.jobs.record import columns
from dlm.jobs.store import Store
from dlm.paper import campaign, scoreboard
from dlm.paper import variants as v
from dlm.paper.studies import QUESTIONS, STUDIES, TABLES, bases
from dlm.paper.studies.applications import APPLICATIONS
from dlm.paper.sweep import GP, LIKELIHOODS, MODELS, NETWORK, ONE_NOISE, Sweep
from tests.helpers import make_up


def fits(lead, **where):
    """At the η that validation picks, DLM leads by ``lead``. At the other it is the reverse, and better on the test."""
    return [
        {**where, "objective": objective, "eta": eta, "validation_nll": eta, "test_nll": loss}
        for objective, own in (("elbo", 0), ("dlm", lead))
        for eta, loss in ((1.0, own - 9), (0.1, -own))
    ]


def make_up_table(store, base, leads, splits=range(1, 6)):
    for split in splits:
        rows = []
        for model, likelihood in product(MODELS, LIKELIHOODS):
            lead = leads[model] * (1 + split / 100) if likelihood == ONE_NOISE else 0
            rows += fits(lead, model=model, likelihood=likelihood)
        make_up(store, v.TABLE_FITS, base.but(seed=split), **columns(rows))


def verdicts(store, claims=APPLICATIONS):
    return [str(found.verdict) for found in scoreboard.judgements(store, "small", claims)]


@pytest.mark.parametrize(("lead", "expected"), [(0.2, "supported"), (-0.2, "contradicted")])
def test_every_verdict_points_the_way_of_the_fits_that_validation_picks(lead, expected, store):
    for base in bases(TABLES, "small"):
        make_up_table(store, base, dict.fromkeys(MODELS, lead))
    for name, sign in ("topics", 1), ("completion", 1), ("rank1", -1):
        for job in STUDIES[name].jobs("small"):
            make_up(store, STUDIES[name].variants[0], job.run, **columns(fits(sign * lead)))
    assert verdicts(store) == [expected] * 7


@pytest.mark.parametrize(("tables", "expected"), [(3, "partly supported"), (4, "supported")])
def test_each_model_needs_four_of_the_six_tables(tables, expected, store):
    for index, base in enumerate(bases(TABLES, "small")):
        make_up_table(store, base, {GP: 0.2, NETWORK: 0.2 if index < tables else 0})
    assert verdicts(store, [QUESTIONS["Q10"], QUESTIONS["Q11"], QUESTIONS["Q12"]]) == ["supported", expected, expected]


def test_the_split_that_suggested_the_hypotheses_is_no_evidence(store):
    make_up_table(store, bases(TABLES, "small")[0], dict.fromkeys(MODELS, 0.2), splits=[0, 1])
    assert scoreboard.judgements(store, "small", [QUESTIONS["Q10"]])[0].parts[0].seeds == [1]


@pytest.mark.parametrize("chosen", [{"dataset": "digits"}, {"network": "preresnet20"}, {"seeds": [0]}])
def test_all_studies_leave_out_the_sweeps_once_anything_is_chosen(chosen, store):
    published = {record.key for record in Store().everything() if record.kind != "run" and not record.inputs}
    assert published and {job.key for job in campaign.at_scale("small") if isinstance(job, Sweep)} == published
    assert not any(isinstance(job, Sweep) for job in campaign.at_scale("small", **chosen))
    assert all(found.verdict == "not run" for found in scoreboard.judgements(store, "small", APPLICATIONS, **chosen))
