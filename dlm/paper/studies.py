"""The studies: which runs each needs, in which settings and with which seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dlm.datasets.catalog import IMAGE_SETS, UCI_TABLES
from dlm.jobs.job import Job
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES, Scale
from dlm.paper import sweep as sweeps
from dlm.paper import variants as v
from dlm.paper.labelled import Item, Swept, Variant
from dlm.paper.variants import DLM, DLM_FROM_ELBO, ELBO, ELBO_FROM_ELBO, PAIR
from dlm.support.errors import InputError

Setting = tuple[str, str]  # a data set and a network
MAIN: Setting = ("cifar10", "alexnet")
CIFAR100: Setting = ("cifar100", "alexnet")
STL10: Setting = ("stl10", "alexnet")
CIFARS = (MAIN, CIFAR100)
ALEXNETS = tuple((dataset, "alexnet") for dataset in IMAGE_SETS)
SETTINGS = (*ALEXNETS, *((dataset, "preresnet20") for dataset in IMAGE_SETS))
TABLES = tuple((dataset, "mlp") for dataset in UCI_TABLES)
FRESH = range(5, 8)  # seeds that had not been run when the questions on draws and overfitting were asked
LATER = 10  # likewise, the first seed for the questions on annealing and on plain networks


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


def _later(base: Run, count: int, step: int = 1) -> range:
    """On the image sets, seeds that count for no other claim. Other data has no such history."""
    return range(LATER, LATER + count, step) if base.dataset in IMAGE_SETS else range(0, 3 * step, step)


def annealing_seeds(base: Run) -> range:
    in_main = {"small": 10, "matched": 8} if (base.dataset, base.network) == MAIN else {}
    return _later(base, in_main.get(base.scale, 5))


def pool_seeds(base: Run) -> range:
    """The first seed of each pool."""
    pools = 3 if (base.dataset, base.network) == MAIN and base.scale == "small" else 1
    return _later(base, pools * v.POOL, v.POOL)


def calibration_seeds(base: Run) -> range:
    return _later(base, 5)


def long_seeds(base: Run) -> range:
    return _later(base, 3)


def tuning_seeds(base: Run) -> range:
    return _later(base, 5)


def underfitting_seeds(base: Run) -> range:
    return range(30, 35) if base.dataset in IMAGE_SETS else range(3)


def _has_fresh_seeds(base: Run) -> bool:
    return base.scale == "small" and (base.dataset, base.network) in ALEXNETS


def counted_seeds(base: Run, stored: Iterable[int], plan: Callable[[Run], range] = three_seeds) -> list[int]:
    """Every stored seed counts, except that seeds kept for later questions count for those alone."""
    if plan in (annealing_seeds, pool_seeds, calibration_seeds, long_seeds, tuning_seeds, underfitting_seeds):
        return [seed for seed in stored if seed in plan(base)]
    if base.dataset in IMAGE_SETS:
        stored = [seed for seed in stored if seed < LATER]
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
    matched: Sequence[Setting] = CIFARS  # those of its settings that it has at the matched scale
    patience: int = 0  # in a campaign, it waits for the studies that have less
    any_data: bool = True  # whether 'dlm run all' includes it once data, a network, epochs or seeds are chosen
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
        settings = [each for each in self.settings if scale != "matched" or each in self.matched]
        if not (found := bases(settings, scale, **chosen)):
            raise InputError("this study has no setting of its own at the matched scale: choose a data set")
        first, *others = found
        needs = {first: self.variants_at(first.settings)}
        needs |= dict.fromkeys(others, self.elsewhere or needs[first])
        work = (
            variant.job(base.but(seed=seed))
            for base, variants in needs.items()
            for seed in (self.seeds(base) if seeds is None else seeds)
            for variant in variants
        )
        return sorted(with_inputs(work), key=last_seed)


def of_chapter(name: str) -> Study:
    """The chapter's own study, or the first of those that it gathers. A new chapter has no planned runs."""
    return STUDIES.get(name) or next((study for study in STUDIES.values() if study.chapter == name), Study([]))


def last_seed(job: Job) -> int:
    return max(run.seed for run in (job.run, *job.inputs))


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


def _with_annealing(runs: Sequence[Variant], measurement: Callable[[Variant], Item] = v.scores) -> list[Item]:
    return _measured([*runs, *map(v.annealed, runs)], measurement)


def _pools(runs: Sequence[Variant]) -> list[Item]:
    """Plain networks are pooled, and set against the single runs of all three kinds."""
    plain = [v.PLAIN, v.annealed(v.PLAIN)]
    return [*(each for run in (*PAIR, *plain) for each in v.members(run)), *map(v.pool, (*runs, *plain))]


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
    "why_gap": Study(
        [*_measured(PAIR, v.by_test_draws), v.TEMPERED, v.WITHOUT_HARDEST, v.FOREIGN], chapter="why_checks"
    ),
    "why_swap": Study([*PAIR, v.TO_DLM, v.SWAPPED, v.SCALED_VARIANCES], chapter="why_checks"),
    "why_gradient": Study(_measured([*PAIR, v.early(ELBO), v.early(DLM)], v.gradients), chapter="why_checks"),
    "why_start": Study([*PAIR, *map(v.wide_start, PAIR)], chapter="why_checks"),
    "why_between": Study(_measured([ELBO, *v.BETWEEN, DLM], v.validation), chapter="why_checks"),
    "why": Study(_measured(PAIR, v.by_test_draws, v.on_training_set), ALEXNETS, fresh_seeds, scales=EVERY_SCALE),
    "why_data": Study(_resized, seeds=five_seeds, scales=["small"], patience=1, any_data=False, chapter="why"),
    "when": Study([v.TABLE_FITS], TABLES, fresh_splits, scales=["small"], patience=2, any_data=False),
    "topics": Study([v.TOPIC_FITS], [("reuters", "mlp")], five_seeds, scales=["small"], patience=2, any_data=False),
    "completion": Study(
        [v.COMPLETION_FITS], [("digits", "mlp")], five_seeds, scales=["small"], patience=2, any_data=False
    ),
    "rank1": Study([v.RANK_1_FITS], scales=["small"], patience=2, any_data=False),
    "why_eta": Study(
        _measured(_with_etas(v.FINER_ETAS), v.validation, v.by_test_draws), scales=["small"], patience=4, chapter="why"
    ),
    "annealing": Study(
        _with_annealing(PAIR),
        CIFARS,
        annealing_seeds,
        scales=["small", "matched"],
        matched=[MAIN],
        patience=5,
        any_data=False,
    ),
    "underfitting": Study(
        _measured([run for pair in v.BY_SIZE.values() for run in pair], v.by_test_draws),
        ALEXNETS,
        underfitting_seeds,
        elsewhere=_measured([run for pair in v.BY_ETA.values() for run in pair], v.by_test_draws),
        scales=["small"],
        patience=7,
        any_data=False,
        chapter="why",
    ),
    "annealing_eta": Study(
        _with_annealing(_with_etas(v.TUNING_ETAS)),
        seeds=tuning_seeds,
        scales=["matched"],
        patience=7,
        any_data=False,
        chapter="annealing",
    ),
    "annealing_paper": Study(
        _with_annealing(PAIR), [STL10, MAIN], scales=["paper"], any_data=False, chapter="annealing"
    ),
    "annealing_official": Study(
        _with_annealing(PAIR, v.on_official_labels), [STL10], scales=["paper"], any_data=False, chapter="annealing"
    ),
    "choices": Study(
        lambda scale: _pools([] if scale is SCALES["matched"] else PAIR),
        CIFARS,
        pool_seeds,
        elsewhere=_pools([]),
        scales=["small", "matched"],
        matched=[MAIN],
        patience=5,
        any_data=False,
    ),
    "choices_calibrated": Study(
        [v.PLAIN, v.CALIBRATED],
        seeds=calibration_seeds,
        scales=["small"],
        patience=5,
        any_data=False,
        chapter="choices",
    ),
    "annealing_resnet": Study(
        _with_annealing([v.for_200_epochs(run) for run in PAIR]),
        [("cifar10", "preresnet20")],
        long_seeds,
        scales=["small"],
        patience=6,
        any_data=False,
        chapter="annealing",
    ),
}
