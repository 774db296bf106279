"""The paper's claims, on made-up records."""

import math
from dataclasses import replace

import pytest

from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.paper import quantities, scoreboard, studies
from dlm.paper import variants as v
from dlm.paper.studies import CLAIMS
from dlm.paper.variants import DLM, DLM_FROM_ELBO, ELBO, ELBO_FROM_ELBO, PAIR
from tests.helpers import make_up
from tests.paper.test_verdicts import DIFFERENCES


def finding(store, number, scale="small", dataset="cifar10"):
    found = scoreboard.judgements(Store(store.folder, store.published), scale, [CLAIMS[number]])
    return next((each for each in found if each.dataset == dataset), found[0])


def pair(store, base, gaps, **options):
    for seed, gap in enumerate(gaps):
        make_up(store, ELBO, base.but(seed=seed), test_nll=1.0, **options)
        make_up(store, DLM, base.but(seed=seed), test_nll=1 + gap, **options)


def test_claim_1_needs_five_settings_and_none_contradicted(store):
    seen = []
    for base, kind in zip(
        studies.bases(studies.SETTINGS, "small"), ["supported"] * 5 + ["inconclusive", "contradicted"]
    ):
        pair(store, base, DIFFERENCES[kind])
        seen.append(finding(store, 1).verdict)
    assert seen == ["partly supported"] * 4 + ["supported"] * 2 + ["contradicted"]


def test_a_pooled_count_does_not_lend_one_setting_the_seeds_of_another(store):
    for base, seeds in zip(studies.bases(studies.SETTINGS, "small"), [5, 1]):
        for seed in range(seeds):
            for variant in ELBO, DLM, v.TO_DLM:
                make_up(store, variant, base.but(seed=seed))
    found = finding(store, 25)
    assert (found.parts[0].count[1], found.seeds, found.most_seeds, found.provisional) == (6, 1, 5, True)


@pytest.mark.parametrize(("scale", "planned"), [("small", 5), ("matched", 4)])
def test_missing_seeds_make_a_verdict_provisional(scale, planned, store):
    for seed in range(planned):
        base = Run("cifar10", scale=scale, seed=seed)
        make_up(store, ELBO, base, dlm_objective=1.0)
        assert finding(store, 4, scale).seeds == seed
        make_up(store, DLM, base, dlm_objective=1.1 + seed / 100)
        found = finding(store, 4, scale)
        assert found.verdict == ("supported" if seed >= 2 else "inconclusive")
        assert (found.provisional, found.awaits_seeds) == (seed + 1 < planned, seed < 2)
    assert finding(store, 4, scale, "cifar100").verdict == finding(store, 4, "paper").verdict == "not run"


def test_a_comparison_never_mixes_fingerprints_or_parents(store):
    pair(store, Run("cifar10"), DIFFERENCES["supported"], fingerprint="old")
    pair(store, Run("cifar10"), [-1.0], fingerprint="new", at="2001")
    make_up(store, ELBO, Run("cifar10", seed=1), "new", "2001")
    assert finding(store, 1).parts[0].values == [-1]
    make_up(store, DLM_FROM_ELBO, Run("cifar10"), "new", "2001")
    child = DLM_FROM_ELBO.job(Run("cifar10"))
    store.write(child, replace(store.find(child), inputs=["another parent"]))
    assert store.find(child) is None


def path(test_nll, elbo_objective=0, dlm_objective=0, elbo_loss=0, dlm_loss=0, kl=0):
    return locals()


def losing(loss, *variants):
    return {variant: {"test_nll": loss} for variant in variants}


# A world in which the paper is right about everything, written from its text.
BOUNDS, SIZES = SCALES["paper"].bounds, {"mu_norm": 85, "sigma_max": 0.5}
WORLD = {
    ELBO: {"test_nll": 1.0, "dlm_objective": 1.0, "elbo_objective": 1.1, **SIZES},
    DLM: {"test_nll": 1.4, "dlm_objective": 1.2, "elbo_objective": 1.6, **SIZES},
    ELBO_FROM_ELBO: {"test_nll": 1.0, "dlm_objective": 1.0},
    DLM_FROM_ELBO: {"test_nll": 1.2, "dlm_objective": 0.9},
    v.smoothed(ELBO): {"smoothed_dlm_objective": 1.1},
    v.smoothed(DLM): {"test_nll": 1.2, "smoothed_dlm_objective": 1.0},
    **losing(0.9, v.with_prior(ELBO, "mean"), v.with_prior(ELBO, "mv"), v.with_20_draws(ELBO)),
    **losing(1.2, v.with_prior(DLM, "eb"), v.with_20_draws(DLM), v.with_eta(DLM, 0.01)),
    **losing(1.5, v.ELBO_WITHOUT_KL, v.with_eta(ELBO, 1), v.with_eta(ELBO, 0.01)),
    **losing(1.5, v.with_prior(DLM, "mean"), v.with_prior(DLM, "mv"), *(v.bounded(ELBO, bound) for bound in BOUNDS)),
    **losing(1.6, v.DLM_WITHOUT_KL, v.with_eta(DLM, 1), *(v.bounded(DLM, bound) for bound in BOUNDS)),
    v.TO_DLM: path(0.4, elbo_objective=0.5, dlm_objective=0.2, elbo_loss=0.5, dlm_loss=0.2),
    v.TO_DLM_FROM_ELBO: path(0.2, elbo_objective=0.1, dlm_objective=-0.1, elbo_loss=0.3, dlm_loss=0.1, kl=-2),
    v.TO_DLM_WITHOUT_KL: path(0.6, elbo_objective=0.2, dlm_objective=0.1, elbo_loss=-0.2, dlm_loss=-0.3, kl=4),
    v.BETWEEN_RUNS_WITHOUT_KL: path(0.1, dlm_loss=0.1),
}
ON_CIFAR100 = {
    DLM_FROM_ELBO: {"test_nll": 1.2, "dlm_objective": 1.1},
    v.TO_DLM_FROM_ELBO: path(0.2, elbo_objective=0.1, dlm_objective=0.1),
}


def make_up_world(store, base, sign):
    world = WORLD | ON_CIFAR100 if base.dataset == "cifar100" else WORLD
    for variant in world if (base.dataset, base.network) in studies.CIFARS else [*PAIR, v.TO_DLM]:
        make_up(store, variant, base, **{measure: sign * value for measure, value in world[variant].items()})
    for variant, losses in (ELBO, [1.0, 0.9]), (DLM, [1.4, 1.2]):
        make_up(store, v.by_test_draws(variant), base, samples=[10, 100], test_nll=[sign * loss for loss in losses])
        for eta in v.ETAS:
            measured = v.validation(v.with_eta(variant, eta))
            make_up(store, measured, base, validation_nll=abs(eta - 0.1), spare_rows=True)


@pytest.mark.parametrize(("sign", "expected"), [(1, "supported"), (-1, "contradicted")])
def test_every_claim_points_the_papers_way(sign, expected, store):
    for base in studies.bases(studies.SETTINGS, "paper"):
        for seed in range(3):
            make_up_world(store, base.but(seed=seed), sign)
    unsigned = {2, 3, 13, 25, 26}  # mirroring every number leaves these as they are, or undecided
    found = scoreboard.judgements(store, "paper", CLAIMS.values())
    assert {each.claim.id for each in found} == set(range(1, 27))
    for each in found:
        if sign == 1 or each.claim.id not in unsigned:
            assert (each.claim.id, each.verdict, each.provisional) == (each.claim.id, expected, False)


def test_claims_on_size_have_no_verdict_at_the_small_scale(store):
    pair(store, Run("cifar10"), [0.1, 0.1, 0.1], mu_norm=30)
    found = finding(store, 18)
    assert (found.verdict, found.part("ELBO norm").values) == ("no verdict", [30] * 3)


def test_a_seed_with_another_sign_breaks_claim_3(store):
    pair(store, Run("cifar10"), [-0.1, -0.2, -0.3])
    assert finding(store, 3).verdict == "supported"
    pair(store, Run("cifar10"), [0.1])
    assert (finding(store, 3).verdict, finding(store, 3).part("signs").count) == ("inconclusive", (2, 3))


def test_the_intervals_of_eta(store):
    for variant in *PAIR, DLM_FROM_ELBO, v.DLM_WITHOUT_KL, *v.FIGURE_3:
        make_up(store, variant, Run("cifar10"), **WORLD[variant])
    results = scoreboard.stored(store, Run("cifar10"))
    assert list(quantities.eta_range(results, "elbo_loss").loc[0]) == pytest.approx([0.05, 0.15])
    assert list(quantities.eta_range(results, "dlm_loss").loc[0]) == pytest.approx([0.075, 0.05])  # so there is none
    assert list(quantities.eta_range(results, "dlm_loss", [v.TO_DLM]).loc[0]) == [0, math.inf]
