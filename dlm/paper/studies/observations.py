"""The paper's four observations, its runs without the KL term, and Appendix C.1: claims 1 to 15 and 25."""

import math
from functools import partial

import numpy as np
import pandas as pd

from dlm.jobs.scales import ETA
from dlm.paper import quantities as q
from dlm.paper import variants as v
from dlm.paper.criteria import Always, Claim, Positive, Within, above, falls, rises
from dlm.paper.results import Results
from dlm.paper.seeds import MAIN_SEEDS, THREE_SEEDS
from dlm.paper.settings import CIFAR100, CIFARS, SETTINGS
from dlm.paper.study import EVERY_SCALE, Study
from dlm.paper.variants import DLM, DLM_FROM_ELBO, DLM_WITHOUT_KL, ELBO, ELBO_FROM_ELBO, ELBO_WITHOUT_KL, PAIR

CONTINUED = (*PAIR, ELBO_FROM_ELBO, DLM_FROM_ELBO)
WITHOUT_KL = (ELBO_WITHOUT_KL, DLM_WITHOUT_KL, v.BETWEEN_RUNS_WITHOUT_KL)
_main = partial(Study, seeds=MAIN_SEEDS, scales=EVERY_SCALE, stage=0)
STUDIES = [
    OBS1 := _main("obs1", PAIR, SETTINGS),
    OBS2 := _main("obs2", PAIR, CIFARS),
    OBS3 := _main("obs3", CONTINUED, CIFARS),
    OBS4 := _main("obs4", [*v.FIGURE_3, v.BETWEEN_CONTINUATIONS], SETTINGS, elsewhere=[v.TO_DLM]),
    NO_KL := _main("no_kl", [*CONTINUED, *WITHOUT_KL]),
    C1 := Study("c1_cifar100", [*CONTINUED, v.TO_DLM, v.TO_DLM_FROM_ELBO], [CIFAR100], scales=EVERY_SCALE),
]


def _larger_loss(results: Results) -> pd.Series:
    return np.maximum(results.late(ELBO, "test_nll"), results.late(DLM, "test_nll"))


def keeps_usual_signs(results: Results) -> pd.Series:
    """Whether DLM minus ELBO has the sign of most seeds in the test loss and in both objectives."""
    measures = ("test_nll", "dlm_objective", "elbo_objective")
    differences = pd.DataFrame({name: results.above(DLM, ELBO, name) for name in measures})
    positive = differences.dropna() > 0
    return (positive == (positive.mean() > 0.5)).all(axis="columns")


def _kl_term_over_fit(results: Results) -> pd.Series:
    kl, fit = (results.above(DLM, ELBO, measure) for measure in ("kl", "dlm_loss"))
    return ETA * kl - fit


def only_elbo_aligns(results: Results) -> pd.Series:
    """Whether the elbo objective follows the test loss on all of Figure 3's paths, and the dlm one for no η."""
    etas = q.eta_range(results, "dlm_loss")
    holds = etas["low"] >= etas["high"]
    for path in v.FIGURE_3:
        holds &= q.follows_test_loss(results, path, "elbo_objective")[etas.index]
    return holds


def _reversal(results: Results) -> str:
    """Whether on path (b) the dlm objective follows the test loss at the final weights, but not over five epochs."""
    at_the_end = q.follows_test_loss(results, v.TO_DLM_FROM_ELBO, "dlm_objective")
    test, own = (results.above(DLM_FROM_ELBO, ELBO, measure) for measure in ("test_nll", "dlm_objective"))
    reverses = len(at_the_end) and at_the_end.all() and (test * own < 0).all()
    return "but at η = 0.1 the result reverses with five-epoch means" if reverses else ""


def _early_difference(results: Results) -> pd.Series:
    dlm, elbo = (q.first_epochs(results, variant, "dlm_objective") for variant in (DLM_FROM_ELBO, ELBO_FROM_ELBO))
    return dlm - elbo


CLAIMS = [
    Claim(
        1,
        OBS1,
        "The ELBO reaches a lower test loss than DLM",
        [above("gap", DLM, ELBO)],
        settings=SETTINGS,
        pooled=True,
        enough=5,
    ),
    Claim(
        2,
        OBS1,
        "Test losses are at most about 2",
        [Within("size", "the larger test loss of ELBO and DLM", _larger_loss, low=-math.inf, high=2.5)],
        settings=SETTINGS,
        pooled=True,
        about_size=True,
    ),
    Claim(
        3,
        OBS2,
        "Seeds behave alike",
        [Always("signs", "seeds whose three differences have the same signs as in most seeds", keeps_usual_signs)],
    ),
    Claim(
        4,
        OBS2,
        "The ELBO reaches a lower dlm objective than DLM does",
        [above("dlm_objective", DLM, ELBO, "dlm_objective")],
        settings=CIFARS,
    ),
    Claim(
        5,
        OBS2,
        "The ELBO reaches a lower elbo objective than DLM does",
        [above("elbo_objective", DLM, ELBO, "elbo_objective")],
        settings=CIFARS,
    ),
    Claim(
        "Q14",
        OBS2,
        "Observation 2 is about the KL term, not the fit",
        [Positive("KL term", "DLM minus ELBO is larger in the KL term than in the dlm loss", _kl_term_over_fit)],
        settings=CIFARS,
        not_at=["small"],
    ),
    Claim(
        6,
        OBS3,
        "DLM makes the ELBO's solution worse",
        [above("against the start", DLM_FROM_ELBO, ELBO), above("against the control", DLM_FROM_ELBO, ELBO_FROM_ELBO)],
        settings=CIFARS,
    ),
    Claim(
        7,
        OBS3,
        "From the ELBO's solution, DLM reaches the lower dlm objective",
        [above("dlm_objective", ELBO_FROM_ELBO, DLM_FROM_ELBO, "dlm_objective")],
    ),
    Claim(
        8,
        OBS4,
        "On the path from the ELBO to DLM, the test loss and both objectives rise",
        [rises(v.TO_DLM, measure) for measure in ("test_nll", "elbo_objective", "dlm_objective")],
        settings=CIFARS,
    ),
    Claim(
        9,
        OBS4,
        "Continuing with DLM lowers the dlm objective, yet raises the test loss, the dlm loss and the elbo objective",
        [
            falls(v.TO_DLM_FROM_ELBO, "dlm_objective"),
            *(rises(v.TO_DLM_FROM_ELBO, measure) for measure in ("elbo_objective", "test_nll", "dlm_loss")),
        ],
    ),
    Claim(
        10,
        NO_KL,
        "Without the KL term both objectives reach a worse test loss, and DLM stays behind",
        [
            above("ELBO", ELBO_WITHOUT_KL, ELBO),
            above("DLM", DLM_WITHOUT_KL, DLM),
            above("gap", DLM_WITHOUT_KL, ELBO_WITHOUT_KL),
        ],
    ),
    Claim(
        11,
        NO_KL,
        "Without the KL term, the ELBO still reaches the lower dlm loss",
        [rises(v.BETWEEN_RUNS_WITHOUT_KL, "dlm_loss")],
    ),
    Claim(
        12,
        OBS4,
        "Without the KL term, DLM overfits",
        [
            *(falls(v.TO_DLM_WITHOUT_KL, measure) for measure in ("elbo_loss", "dlm_loss")),
            *(rises(v.TO_DLM_WITHOUT_KL, measure) for measure in ("test_nll", "elbo_objective", "dlm_objective")),
        ],
    ),
    Claim(
        13,
        OBS4,
        "The elbo objective follows the test loss, and the dlm objective does not for any η",
        [Always("both halves", "seeds in which both halves hold on all three paths", only_elbo_aligns)],
        caveat=_reversal,
    ),
    Claim(
        14,
        C1,
        "Even from the ELBO's solution, DLM reaches the higher dlm objective",
        [
            above("at the end", DLM_FROM_ELBO, ELBO_FROM_ELBO, "dlm_objective"),
            Positive("early", "the same over epochs 1 and 2", _early_difference),
        ],
        settings=[CIFAR100],
    ),
    Claim(
        15,
        C1,
        "Continuing with DLM raises both objectives and the test loss",
        [rises(v.TO_DLM_FROM_ELBO, measure) for measure in ("dlm_objective", "elbo_objective", "test_nll")],
        settings=[CIFAR100],
    ),
    Claim(
        25,
        OBS4,
        "Observation 2 or 4 appears in every experiment",
        [Always("either", "paths from ELBO to DLM that show one of the two", q.observation_2_or_4)],
        settings=SETTINGS,
        pooled=True,
        own_seeds=THREE_SEEDS,
    ),
]
