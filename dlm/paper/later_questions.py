"""Does DLM have to lose, and how much does the objective matter?

A first look at the published weights suggested these hypotheses, so only seeds from 10 up judge them. Each
comparison was committed before its runs.
"""

from collections.abc import Sequence

import pandas as pd

from dlm.paper import variants as v
from dlm.paper.criteria import Claim, Positive, above
from dlm.paper.labelled import Variant
from dlm.paper.quantities import gap_with
from dlm.paper.results import Results
from dlm.paper.studies import ALEXNETS
from dlm.paper.variants import DLM, ELBO, PAIR, PLAIN
from dlm.paper.verdicts import Part, Verdict

ANNEALED = tuple(map(v.annealed, PAIR))


def final(results: Results, variant: Variant, draws: int, measure: str = "test_nll") -> pd.Series:
    """By seed, a score of the run's final weights with so many test draws."""
    return results.value(v.scores(variant), measure, samples=draws)


def final_gap(results: Results, draws: int, pair: tuple[Variant, ...] = PAIR, measure: str = "test_nll") -> pd.Series:
    """By seed, DLM's score minus ELBO's."""
    elbo, dlm = (final(results, variant, draws, measure) for variant in pair)
    return dlm - elbo


def of_pool(results: Results, variant: Variant, draws: int, measure: str = "test_nll") -> pd.Series:
    """By its first seed, a pool's score with so many draws in all."""
    return results.value(v.pool(variant), measure, samples=draws)


def of_members(results: Results, variant: Variant, draws: int, measure: str = "test_nll") -> pd.Series:
    """By a pool's first seed, the mean score of its five runs, each on its own."""
    return sum(results.value(member, measure, samples=draws) for member in v.members(variant)) / v.POOL


def closed_by_pooling(results: Results, measure: str = "test_nll") -> pd.Series:
    """The gap with 10 draws from one run, minus the gap with 2 from each run of a pool."""
    alone, pooled = (
        score(results, DLM, 10, measure) - score(results, ELBO, 10, measure) for score in (of_members, of_pool)
    )
    return alone - pooled


def _beaten_by_plain_networks(variant: Variant) -> Positive:
    def difference(results: Results) -> pd.Series:
        return of_members(results, variant, 10, "tempered_nll") - of_pool(results, PLAIN, v.POOL, "tempered_nll")

    label = f"five plain networks beat {variant} with 10 draws, each after a temperature"
    return Positive(variant.label, label, difference)


def _gain_from_a_spread(results: Results) -> pd.Series:
    return results.value(v.CALIBRATED, "tempered_nll") - results.value(v.CALIBRATED, "dlm_nll")


def best_eta(results: Results, variant: Variant) -> Variant:
    """The annealed run whose η has the lowest mean test loss with 100 samples, over the seeds that have every run."""
    seeds = results.seeds(*(v.scores(v.annealed(v.with_eta(run, eta))) for run in PAIR for eta in v.TUNING_ETAS))
    candidates = [v.annealed(v.with_eta(variant, eta)) for eta in v.TUNING_ETAS]
    return min(candidates, key=lambda candidate: final(results, candidate, 100)[seeds].mean())


def tuned_gap(results: Results) -> pd.Series:
    """By seed, the gap with 100 samples between the two objectives, each annealed and at its best η."""
    seeds = results.seeds(*(v.scores(v.annealed(v.with_eta(run, eta))) for run in PAIR for eta in v.TUNING_ETAS))
    return final_gap(results, 100, tuple(best_eta(results, run) for run in PAIR))[seeds]


KL_THRESHOLD = 2.9  # of the ELBO run's KL/N: DLM is predicted to win below it, and to lose above


def underfitting_table(settings: Sequence[Results]) -> pd.DataFrame:
    """A row for each setting and seed: the ``gap`` with 100 test samples, and the ELBO run's ``kl`` per example."""
    rows = []
    for results in settings:
        for name, (elbo, dlm) in (v.BY_SIZE if results.base.dataset == "cifar10" else v.BY_ETA).items():
            kl = results.late(elbo, "kl")
            for seed, gap in gap_with(results, 100, elbo, dlm).dropna().items():
                rows.append((f"{results.dataset}, {name}", seed, gap, kl[seed]))
    return pd.DataFrame(rows, columns=["setting", "seed", "gap", "kl"])


class PredictsTheWinner:
    """In how many of the twelve settings the ELBO's mean KL/N gives the sign of the mean gap."""

    def parts(self, settings: Sequence[Results]) -> list[Part]:
        label = "settings in which the ELBO's KL/N predicts the winner"
        table = underfitting_table(settings)
        means = table.groupby("setting").agg(gap=("gap", "mean"), kl=("kl", "mean"), seeds=("seed", "count"))
        if len(means) < 12:
            return [Part("rule", label, Verdict.NOT_RUN)]
        right = int(((means["kl"] > KL_THRESHOLD) == (means["gap"] > 0)).sum())
        verdict = Verdict.SUPPORTED if right >= 10 else Verdict.CONTRADICTED if right <= 8 else Verdict.INCONCLUSIVE
        return [Part("rule", label, verdict, seeds=sorted(set(table["seed"])), count=(right, len(means)))]


LATER_QUESTIONS = [
    Claim(
        "Q25",
        "underfitting",
        "With enough test samples, DLM wins where the ELBO underfits",
        [PredictsTheWinner()],
        settings=ALEXNETS,
        pooled=True,
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q26",
        "annealing_eta",
        "DLM's narrow win survives tuning η",
        [Positive("lead", "DLM has the lower test loss, each at its best η", lambda results: -tuned_gap(results))],
        not_at=["small", "paper"],
    ),
    Claim(
        "Q18",
        "annealing",
        "The schedule matters more than the objective",
        [
            Positive(
                "gain",
                "with 10 draws, ELBO gains more by annealing than it led by before",
                lambda results: final(results, ELBO, 10) - final(results, ANNEALED[0], 10) - final_gap(results, 10),
            )
        ],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q19",
        "annealing",
        "A constant rate costs DLM more",
        [
            Positive(
                "narrowing",
                "with 100 draws, the gap is larger before annealing than after",
                lambda results: final_gap(results, 100) - final_gap(results, 100, ANNEALED),
            )
        ],
        not_at=["paper"],
    ),
    Claim(
        "Q20",
        "annealing",
        "Annealed, and with enough draws, DLM wins",
        [
            Positive(
                "lead",
                "with 100 draws, annealed DLM has the lower test loss",
                lambda results: -final_gap(results, 100, ANNEALED),
            )
        ],
        not_at=["small", "paper"],
    ),
    Claim(
        "Q21",
        "choices",
        "Independent runs make up for DLM's deficit",
        [Positive("closing", "with 10 draws, the gap is larger in one run than in a pool of five", closed_by_pooling)],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q22",
        "choices",
        "Plain networks beat both at equal cost",
        [_beaten_by_plain_networks(variant) for variant in PAIR],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q23",
        "choices_calibrated",
        "DLM is the right loss for setting a spread on held-out data",
        [Positive("gain", "a spread fitted by the dlm loss beats a temperature alone", _gain_from_a_spread)],
        not_at=["matched", "paper"],
    ),
    Claim(
        "Q24",
        "annealing_resnet",
        "PreResNet20 loses too, once it has trained as long",
        [above("gap", v.for_200_epochs(DLM), v.for_200_epochs(ELBO))],
        settings=[("cifar10", "preresnet20")],
        not_at=["matched", "paper"],
    ),
]
