"""The remedies that the paper's appendices try, claims 16 to 24; and where the paper and its code differ."""

from dlm.jobs.scales import Scale
from dlm.paper import quantities as q
from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Comparison, Positive, Within, above
from dlm.paper.labelled import Item, Variant
from dlm.paper.settings import CIFARS
from dlm.paper.study import Study
from dlm.paper.variants import DLM, ELBO, PAIR


def _bounded(scale: Scale) -> list[Item]:
    return [*PAIR, *(v.bounded(variant, bound) for bound in scale.bounds for variant in PAIR)]


def _deviations(scale: Scale) -> list[Item]:
    caps = [v.bounded(ELBO, scale.bounds[2], paper_cap=paper_cap) for paper_cap in (False, True)]
    return [*PAIR, v.TO_DLM, v.rho_path(*PAIR), v.smoothed(ELBO), v.ELBO_SMOOTHED_AFTER, *caps]


WITH_PRIORS = [v.with_prior(run, prior) for prior in v.PRIORS for run in PAIR]
STUDIES = [
    B1 := Study("b1_bias", v.measured([*PAIR, *map(v.with_20_draws, PAIR)], v.by_test_draws), stage=5),
    B2 := Study("b2_eta", v.measured(v.with_etas(v.ETAS), v.validation), stage=5),
    C2 := Study("c2_smoothing", [*PAIR, *map(v.smoothed, PAIR)], CIFARS, stage=5),
    C3 := Study("c3_bounded", _bounded, CIFARS, stage=5),
    C4 := Study("c4_collapsed", [*PAIR, *WITH_PRIORS], CIFARS, stage=5),
    Study("deviations", _deviations, stage=5),
]


def _sizes(variant: Variant) -> list[Comparison]:
    """The paper's figures, give or take 20%."""
    return [
        Within(
            f"{variant} norm",
            f"{variant}'s norm of the means",
            lambda results: results.late(variant, "mu_norm"),
            low=0.8 * 80,
            high=1.2 * 90,
        ),
        Within(
            f"{variant} variance",
            f"{variant}'s largest variance",
            lambda results: results.late(variant, "sigma_max") ** 2,
            low=0.8 * 0.25,
            high=1.2 * 0.25,
        ),
    ]


def _under_bound(bound: int) -> list[Comparison]:
    elbo, dlm = v.bounded(ELBO, bound), v.bounded(DLM, bound)
    return [
        above(f"ELBO at {bound}", elbo, ELBO),
        above(f"DLM at {bound}", dlm, ELBO),
        above(f"gap at {bound}", dlm, elbo),
        Positive(
            f"narrowing at {bound}",
            f"the gap is smaller under a bound of {bound}",
            lambda results: q.gap(results) - q.gap(results, elbo, dlm),
        ),
    ]


def _under_bounds(scale: Scale) -> list[Comparison]:
    return [comparison for bound in scale.bounds for comparison in _under_bound(bound)]


CLAIMS = [
    Claim(
        16,
        C2,
        "Smoothing helps DLM, but not enough",
        [above("not enough", v.smoothed(DLM), ELBO), above("helps", DLM, v.smoothed(DLM))],
        settings=CIFARS,
    ),
    Claim(
        17,
        C2,
        "With smoothing, the ELBO no longer wins on the dlm objective",
        [above("objective", v.smoothed(ELBO), v.smoothed(DLM), "smoothed_dlm_objective", tie_supports=True)],
    ),
    Claim(
        18,
        C3,
        "The means' norm is 80 to 90, and the largest variance about 0.25",
        [*_sizes(ELBO), *_sizes(DLM)],
        about_size=True,
    ),
    Claim(
        19,
        C3,
        "Bounds narrow the gap, but DLM still loses under every bound, and the unbounded ELBO beats every bounded run",
        _under_bounds,
        settings=CIFARS,
    ),
    Claim(
        20,
        C4,
        "Collapsed priors hurt DLM; empirical Bayes helps, but not enough",
        [
            above("mean", v.with_prior(DLM, "mean"), DLM),
            above("mv", v.with_prior(DLM, "mv"), DLM),
            above("eb is not enough", v.with_prior(DLM, "eb"), ELBO),
            above("eb helps", DLM, v.with_prior(DLM, "eb")),
        ],
        settings=CIFARS,
    ),
    Claim(
        21,
        C4,
        "Collapsed priors help the ELBO",
        [above(prior, ELBO, v.with_prior(ELBO, prior)) for prior in ("mean", "mv")],
        our_test=True,
    ),
    Claim(
        22,
        B2,
        "η = 1 is worse than η = 0.1",
        [above(variant.label, v.with_eta(variant, 1), variant) for variant in (ELBO, DLM)],
        our_test=True,
    ),
    Claim(
        23,
        B1,
        "Monte Carlo bias does not cause the gap",
        [
            Positive(
                "training",
                "over half the gap remains with 20 samples in training",
                lambda results: q.gap(results, v.with_20_draws(ELBO), v.with_20_draws(DLM)) - q.gap(results) / 2,
            ),
            Positive(
                "testing",
                "over half the gap remains with 100 samples in testing",
                lambda results: q.gap_with(results, 100) - q.gap_with(results, 10) / 2,
            ),
        ],
        our_test=True,
    ),
    Claim(
        24,
        B2,
        "With each objective at its best η, DLM still loses",
        [Positive("gap", "DLM is behind, each at its best η", lambda results: q.gap_at_best_eta(results, v.ETAS))],
        our_test=True,
    ),
]
