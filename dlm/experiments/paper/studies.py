"""The studies: which runs each needs, in which settings and with which seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dlm.experiments.analysis.variants import Item, Swept, Variant
from dlm.experiments.datasets.catalog import IMAGE_SETS, UCI_TABLES
from dlm.experiments.errors import InputError
from dlm.experiments.paper import variants as v
from dlm.experiments.paper.variants import DLM, DLM_FROM_ELBO, ELBO, ELBO_FROM_ELBO, PAIR
from dlm.experiments.records import sweeps
from dlm.experiments.records.jobs import Job, Run
from dlm.experiments.records.scales import Scale

Setting = tuple[str, str]  # a data set and a network
MAIN: Setting = ("cifar10", "alexnet")
CIFAR100: Setting = ("cifar100", "alexnet")
CIFARS = (MAIN, CIFAR100)
ALEXNETS = tuple((dataset, "alexnet") for dataset in IMAGE_SETS)
SETTINGS = (*ALEXNETS, *((dataset, "preresnet20") for dataset in IMAGE_SETS))
TABLES = tuple((dataset, "mlp") for dataset in UCI_TABLES)
FRESH = range(5, 8)  # seeds that had not been run when the questions on draws and overfitting were asked


def three_seeds(base: Run) -> range:
    return range(3)


def five_seeds(base: Run) -> range:
    return range(5)


def fresh_splits(base: Run) -> range:
    """A table's splits stand for seeds. Split 0 suggested the hypotheses, so it is no evidence."""
    return range(1, 6)


def main_seeds(base: Run) -> range:
    """For the four observations: more in the main setting, at the scales that a CPU can afford."""
    if (base.dataset, base.network) == MAIN and base.scale == "small":
        return range(5)
    if (base.dataset, base.network) == MAIN and base.scale == "matched":
        return range(4)
    return range(3)


def fresh_seeds(base: Run) -> range:
    """For a hypothesis that the small scale's first runs suggested, and that they therefore cannot confirm."""
    return FRESH if _has_fresh_seeds(base) else main_seeds(base)


def _has_fresh_seeds(base: Run) -> bool:
    return base.scale == "small" and (base.dataset, base.network) in ALEXNETS


def counted_seeds(base: Run, stored: Iterable[int], plan: Callable[[Run], range] = three_seeds) -> list[int]:
    """Every stored seed counts, except that the fresh seeds and the others never count for one claim."""
    if plan is fresh_splits and base.dataset in UCI_TABLES:
        return [split for split in stored if split != 0]
    if not _has_fresh_seeds(base):
        return list(stored)
    return [seed for seed in stored if (seed in FRESH) == (plan is fresh_seeds)]


@dataclass(frozen=True)
class Study:
    """The work behind a chapter."""

    variants: Sequence[Item] | Callable[[Scale], Sequence[Item]]
    settings: Sequence[Setting] = (MAIN,)
    seeds: Callable[[Run], range] = three_seeds
    elsewhere: Sequence[Item] | None = None  # what the settings after the first need, where that is less
    scales: Sequence[str] = ("small", "paper", "smoke")  # those at which 'dlm run all' includes it
    patience: int = 0  # in a campaign, it waits for the studies that have less
    any_data: bool = True  # whether 'dlm run all' includes it for a data set other than its own
    chapter: str = ""  # where its verdicts stand, if it has no chapter of its own name

    @property
    def is_sweep(self) -> bool:
        """A sweep brings its own models and lengths, so only its data can be chosen."""
        return not callable(self.variants) and any(isinstance(variant, Swept) for variant in self.variants)

    def check(self, scale: str, network: str | None = None, epochs: int | None = None, **data: Any) -> None:
        if self.is_sweep and (network or epochs or scale not in sweeps.SCALES):
            raise InputError(
                f"this study has its own models: leave out the network and the epochs, "
                f"and choose the scale {' or '.join(sweeps.SCALES)}"
            )

    def variants_at(self, scale: Scale) -> Sequence[Item]:
        return self.variants(scale) if callable(self.variants) else self.variants

    def jobs(self, scale: str, seeds: Iterable[int] | None = None, **chosen: Any) -> list[Job]:
        """Its work, seed by seed: in its own settings, or in those that ``chosen`` picks."""
        self.check(scale, **chosen)
        first, *others = bases(self.settings, scale, **chosen)
        needs = {first: self.variants_at(first.settings)}
        needs |= dict.fromkeys(others, self.elsewhere or needs[first])
        work = [
            variant.job(base.but(seed=seed))
            for base, variants in needs.items()
            for seed in (self.seeds(base) if seeds is None else seeds)
            for variant in variants
        ]
        return sorted(dict.fromkeys(work), key=lambda job: job.run.seed)


def bases(settings: Iterable[Setting], scale: str, **chosen: Any) -> list[Run]:
    """The plain ELBO run of each setting, with a chosen network put in; or the one of a chosen data set.

    The matched scale covers AlexNet on the two CIFARs.
    """
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if "dataset" in chosen:
        return [Run(scale=scale, **chosen)]
    covered = [setting for setting in settings if scale != "matched" or setting in CIFARS]
    return list(dict.fromkeys(Run(dataset, network, scale).but(**chosen) for dataset, network in covered))


def _measured(runs: Sequence[Variant], *measurements: Callable[[Variant], Item]) -> list[Item]:
    return [*runs, *(measure(run) for measure in measurements for run in runs)]


def _with_etas(etas: Sequence[float]) -> list[Variant]:
    return [v.with_eta(variant, eta) for eta in etas for variant in PAIR]


def _bounded(scale: Scale) -> list[Item]:
    return [*PAIR, *(v.bounded(variant, bound) for bound in scale.bounds for variant in PAIR)]


def _deviations(scale: Scale) -> list[Item]:
    caps = [v.bounded(ELBO, scale.bounds[2], paper_cap=paper_cap) for paper_cap in (False, True)]
    return [*PAIR, v.TO_DLM, v.rho_path(*PAIR), v.smoothed(ELBO), v.ELBO_SMOOTHED_AFTER, *caps]


def _resized(scale: Scale) -> list[Item]:
    runs = [v.resized(variant, factor, scale) for factor in (v.FEWER_ROWS, v.MORE_ROWS) for variant in PAIR]
    return _measured(runs, v.by_test_draws)


EVERY_SCALE = ("small", "matched", "paper", "smoke")
CONTINUED = (*PAIR, ELBO_FROM_ELBO, DLM_FROM_ELBO)
STUDIES = {
    "obs1": Study(PAIR, SETTINGS, main_seeds, scales=EVERY_SCALE),
    "obs2": Study(PAIR, CIFARS, main_seeds, scales=EVERY_SCALE),
    "obs3": Study(CONTINUED, CIFARS, main_seeds, scales=EVERY_SCALE),
    "obs4": Study(
        [*v.FIGURE_3, v.BETWEEN_CONTINUATIONS], SETTINGS, main_seeds, elsewhere=[v.TO_DLM], scales=EVERY_SCALE
    ),
    "no_kl": Study(
        [*CONTINUED, v.ELBO_WITHOUT_KL, v.DLM_WITHOUT_KL, v.BETWEEN_RUNS_WITHOUT_KL],
        seeds=main_seeds,
        scales=EVERY_SCALE,
    ),
    "b1_bias": Study(_measured([*PAIR, *map(v.with_20_draws, PAIR)], v.by_test_draws), patience=3),
    "b2_eta": Study(_measured(_with_etas(v.ETAS), v.validation), patience=3),
    "c1_cifar100": Study([*CONTINUED, v.TO_DLM, v.TO_DLM_FROM_ELBO], [CIFAR100], scales=EVERY_SCALE),
    "c2_smoothing": Study([*PAIR, *map(v.smoothed, PAIR)], CIFARS, patience=3),
    "c3_bounded": Study(_bounded, CIFARS, patience=3),
    "c4_collapsed": Study(
        [*PAIR, *(v.with_prior(each, prior) for prior in v.PRIORS for each in PAIR)], CIFARS, patience=3
    ),
    "deviations": Study(_deviations, patience=3),
    "why_gap": Study([*_measured(PAIR, v.by_test_draws), v.TEMPERED, v.WITHOUT_HARDEST, v.FOREIGN]),
    "why_swap": Study([*PAIR, v.TO_DLM, v.SWAPPED, v.SCALED_VARIANCES, v.LAYER_DEVIATIONS]),
    "why_gradient": Study(_measured([*PAIR, v.early(ELBO), v.early(DLM)], v.gradients)),
    "why_start": Study([*PAIR, *map(v.wide_start, PAIR)]),
    "why_between": Study(_measured([ELBO, *v.BETWEEN, DLM], v.validation)),
    "why": Study(_measured(PAIR, v.by_test_draws, v.on_training_set), ALEXNETS, fresh_seeds, scales=EVERY_SCALE),
    "why_data": Study(_resized, seeds=five_seeds, scales=["small"], patience=1, any_data=False, chapter="why"),
    "when": Study([v.TABLE_FITS], TABLES, fresh_splits, scales=["small"], patience=2),
    "topics": Study([v.TOPIC_FITS], [("reuters", "mlp")], five_seeds, scales=["small"], patience=2),
    "completion": Study([v.COMPLETION_FITS], [("digits", "mlp")], five_seeds, scales=["small"], patience=2),
    "rank1": Study([v.RANK_1_FITS], scales=["small"], patience=2),
    "why_eta": Study(
        _measured(_with_etas(v.FINER_ETAS), v.validation, v.by_test_draws), scales=["small"], patience=4, chapter="why"
    ),
}
