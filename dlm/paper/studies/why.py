"""Why DLM loses: it needs more weight samples, and it overfits. Q6 to Q9, and Q25."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import pandas as pd

from dlm.jobs.scales import Scale
from dlm.paper import quantities as q
from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Positive
from dlm.paper.labelled import Item, Variant
from dlm.paper.results import Results
from dlm.paper.seeds import FIVE_SEEDS, FRESH_SEEDS, reserved
from dlm.paper.settings import ALEXNETS
from dlm.paper.study import EVERY_SCALE, Study
from dlm.paper.variants import DLM, ELBO, PAIR
from dlm.paper.verdicts import Part, Verdict
from dlm.support.intervals import MIN_SEEDS

KL_THRESHOLD = 2.9  # of the ELBO run's KL/N. Q25 predicts that DLM wins below it, and loses above.
BY_ETA = {f"η = {eta:g}": v.with_etas([eta]) for eta in (0.03, 0.3, 1.0)}  # Q25 on CIFAR-100, SVHN and STL-10
BY_SIZE = {  # Q25 on CIFAR-10
    f"{size:,} images": [run.but(f"{size:,} images", train_size=size, steps=4800, epochs=None) for run in PAIR]
    for size in (2_500, 20_000, 45_000)
}


def _resized(scale: Scale) -> list[Item]:
    runs = [v.resized(variant, factor, scale) for factor in (v.FEWER_ROWS, v.MORE_ROWS) for variant in PAIR]
    return v.measured(runs, v.by_test_draws)


_small = partial(Study, scales=["small"], chapter="why")
STUDIES = [
    WHY := Study(
        "why", v.measured(PAIR, v.by_test_draws, v.on_training_set), ALEXNETS, FRESH_SEEDS, scales=EVERY_SCALE
    ),
    MORE_DATA := _small("why_data", _resized, seeds=FIVE_SEEDS, stage=3, any_data=False),
    FINER_ETA := _small("why_eta", v.measured(v.with_etas(v.FINER_ETAS), v.validation, v.by_test_draws), stage=6),
    UNDERFITTING := _small(
        "underfitting",
        v.measured(chain(*BY_SIZE.values()), v.by_test_draws),
        ALEXNETS,
        reserved(5, first=30),
        elsewhere=v.measured(chain(*BY_ETA.values()), v.by_test_draws),
        stage=9,
        any_data=False,
    ),
]


def overfitting(results: Results, variant: Variant) -> pd.Series:
    """The test loss minus the training loss, both with 100 samples and no augmentation."""
    training = results.value(v.on_training_set(variant), "train_nll", samples=100)
    return q.loss_with(results, variant, 100) - training


def _closing_with_data(results: Results) -> pd.Series:
    def gap_on(factor: float) -> pd.Series:
        return q.gap_with(results, 100, *(v.resized(variant, factor, results.base.settings) for variant in PAIR))

    return gap_on(v.FEWER_ROWS) - gap_on(v.MORE_ROWS)


def underfitting_table(settings: Sequence[Results]) -> pd.DataFrame:
    """A row for each ``setting`` and ``seed``: the ``gap`` with 100 test samples, and the ELBO run's ``kl`` (KL/N).

    It has only the seeds that have been run in every setting.
    """
    gaps, kl = {}, {}
    for results in settings:
        for name, (elbo, dlm) in (BY_SIZE if results.base.dataset == "cifar10" else BY_ETA).items():
            gaps[setting := f"{results.dataset}, {name}"] = q.gap_with(results, 100, elbo, dlm)
            kl[setting] = results.late(elbo, "kl")
    complete = pd.DataFrame(gaps).dropna()
    rows = [(name, seed, gap, kl[name][seed]) for name in complete for seed, gap in complete[name].items()]
    return pd.DataFrame(rows, columns=["setting", "seed", "gap", "kl"])


class PredictsTheWinner:
    """In how many settings the ELBO's mean KL/N gives the sign of the mean gap: 10 of the 12 support it."""

    def parts(self, settings: Sequence[Results]) -> list[Part]:
        label = "settings in which the ELBO's KL/N predicts the winner"
        if (table := underfitting_table(settings)).empty:
            return [Part("rule", label, Verdict.NOT_RUN)]
        means, seeds = table.groupby("setting").mean(), sorted(set(table["seed"]))
        right = int(((means["kl"] > KL_THRESHOLD) == (means["gap"] > 0)).sum())
        if len(means) < 12:
            verdict = Verdict.NO_VERDICT
        elif len(seeds) < MIN_SEEDS or right == 9:
            verdict = Verdict.INCONCLUSIVE
        else:
            verdict = Verdict.SUPPORTED if right >= 10 else Verdict.CONTRADICTED
        return [Part("rule", label, verdict, seeds=seeds, count=(right, len(means)))]


CLAIMS = [
    Claim(
        "Q6",
        WHY,
        "DLM's weight samples disagree more, so testing with only ten costs it more",
        [
            Positive(
                "draws",
                "the gap is larger with 10 test samples than with 100",
                lambda results: q.gap_with(results, 10) - q.gap_with(results, 100),
            )
        ],
        settings=ALEXNETS,
    ),
    Claim(
        "Q7",
        WHY,
        "DLM overfits more",
        [
            Positive(
                "overfitting",
                "with 100 samples, test loss minus training loss is larger for DLM",
                lambda results: overfitting(results, DLM) - overfitting(results, ELBO),
            )
        ],
        settings=ALEXNETS,
    ),
    Claim(
        "Q8",
        MORE_DATA,
        "The gap shrinks with more images, each seen less often",
        [
            Positive(
                "closing", "with 100 test samples, the gap is larger on few examples than on many", _closing_with_data
            )
        ],
    ),
    Claim(
        "Q9",
        FINER_ETA,
        "A finer choice of η does not rescue DLM",
        [
            Positive(
                "10 draws",
                "DLM is behind with 10 test samples, each at its best η",
                lambda results: q.gap_at_best_eta(results, v.FINER_ETAS),
            ),
            Positive(
                "100 draws",
                "the same with 100 test samples",
                lambda results: q.gap_at_best_eta(results, v.FINER_ETAS, draws=100),
            ),
        ],
    ),
    Claim(
        "Q25",
        UNDERFITTING,
        "With enough weight samples, DLM wins where the ELBO underfits",
        [PredictsTheWinner()],
        settings=ALEXNETS,
        pooled=True,
        not_at=["matched", "paper"],
    ),
]
