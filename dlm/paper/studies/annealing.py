"""Does DLM have to lose, with learning-rate decay and more weight samples? Q18 to Q20, Q24 and Q26."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from dlm.jobs.scales import ETA
from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Positive, above
from dlm.paper.labelled import Item, Variant
from dlm.paper.results import Results, by_seed
from dlm.paper.seeds import reserved
from dlm.paper.settings import CIFARS, MAIN, STL10
from dlm.paper.study import Study
from dlm.paper.variants import DLM, ELBO, PAIR

ANNEALED = tuple(map(v.annealed, PAIR))
TUNING_ETAS = (0.05, ETA, 0.2)
ANNEALING_SEEDS = reserved(5, small=10, matched=8)


def _with_annealing(runs: Sequence[Variant], measurement: Callable[[Variant], Item] = v.scores) -> list[Item]:
    return v.measured([*runs, *map(v.annealed, runs)], measurement)


_study = partial(Study, any_data=False, chapter="annealing")
STUDIES = [
    ANNEALING := _study(
        "annealing",
        _with_annealing(PAIR),
        CIFARS,
        ANNEALING_SEEDS,
        scales=["small", "matched"],
        matched=[MAIN],
        stage=7,
    ),
    TUNING := _study("annealing_eta", _with_annealing(v.with_etas(TUNING_ETAS)), seeds=reserved(5), scales=["matched"]),
    _study("annealing_paper", _with_annealing(PAIR), [STL10, MAIN], scales=["paper"]),
    _study("annealing_official", _with_annealing(PAIR, v.on_official_labels), [STL10], scales=["paper"]),
    RESNET := _study(
        "annealing_resnet",
        _with_annealing([v.for_200_epochs(run) for run in PAIR]),
        [("cifar10", "preresnet20")],
        reserved(3),
        scales=["small"],
        stage=8,
    ),
]


def final(results: Results, variant: Variant, draws: int, measure: str = "test_nll") -> pd.Series:
    """By seed, a score of the run's final weights with so many test samples."""
    return results.value(v.scores(variant), measure, samples=draws)


def final_gap(results: Results, draws: int, pair: tuple[Variant, ...] = PAIR, measure: str = "test_nll") -> pd.Series:
    """By seed, DLM's score minus ELBO's."""
    elbo, dlm = (final(results, variant, draws, measure) for variant in pair)
    return dlm - elbo


def tuned_losses(results: Results) -> pd.DataFrame:
    """The annealed runs' test losses with 100 samples, by objective and η, in the seeds that have them all."""
    runs = {(run.label, eta): v.annealed(v.with_eta(run, eta)) for run in PAIR for eta in TUNING_ETAS}
    return pd.DataFrame({name: final(results, run, 100) for name, run in runs.items()}).dropna()


def tuned_gap(results: Results) -> pd.Series:
    """By seed, the gap when each objective takes the η with its lowest mean test loss."""
    if (losses := tuned_losses(results)).empty:
        return by_seed({})
    elbo, dlm = (losses[run.label][losses[run.label].mean().idxmin()] for run in PAIR)
    return dlm - elbo


CLAIMS = [
    Claim(
        "Q18",
        ANNEALING,
        "The learning-rate schedule matters more than the objective",
        [
            Positive(
                "gain",
                "with 10 samples, annealing lowers the ELBO's test loss by more than the gap before annealing",
                lambda results: final(results, ELBO, 10) - final(results, ANNEALED[0], 10) - final_gap(results, 10),
            )
        ],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q19",
        ANNEALING,
        "A constant learning rate costs DLM more than the ELBO",
        [
            Positive(
                "narrowing",
                "with 100 samples, the gap is larger before annealing than after",
                lambda results: final_gap(results, 100) - final_gap(results, 100, ANNEALED),
            )
        ],
        not_at=["paper"],
    ),
    Claim(
        "Q20",
        ANNEALING,
        "With learning-rate decay and enough weight samples, DLM wins",
        [
            Positive(
                "lead",
                "with 100 samples, annealed DLM has the lower test loss",
                lambda results: -final_gap(results, 100, ANNEALED),
            )
        ],
        not_at=["small", "paper"],
    ),
    Claim(
        "Q24",
        RESNET,
        "With PreResNet20 trained for 200 epochs, DLM loses too",
        [above("gap", v.for_200_epochs(DLM), v.for_200_epochs(ELBO))],
        settings=[("cifar10", "preresnet20")],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q26",
        TUNING,
        "DLM's narrow win survives tuning η",
        [Positive("lead", "DLM has the lower test loss, each at its best η", lambda results: -tuned_gap(results))],
        not_at=["small", "paper"],
    ),
]
