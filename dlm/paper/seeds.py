"""Which seeds a study plans, and which stored seeds count for its claims.

Runs that suggested a hypothesis cannot confirm it, so some seeds are kept for the questions that were asked later.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from dlm.datasets.catalog import IMAGE_SETS, UCI_TABLES
from dlm.jobs.run import Run
from dlm.paper.settings import ALEXNETS, MAIN

FRESH = range(5, 8)  # on small AlexNet, these are kept for the questions on weight samples and overfitting
RESERVED = 10  # on the image sets, a seed from here up counts only for a study that plans it


def _has_fresh_seeds(base: Run) -> bool:
    return base.scale == "small" and (base.dataset, base.network) in ALEXNETS


def _is_free(base: Run, seed: int) -> bool:
    return not (base.dataset in IMAGE_SETS and seed >= RESERVED) and not (_has_fresh_seeds(base) and seed in FRESH)


@dataclass(frozen=True)
class Seeds:
    planned: Callable[[Run], range]  # in the setting of a run; with fewer, a verdict is provisional
    counts: Callable[[Run, int], bool] = _is_free


def reserved(count: int, *, first: int = RESERVED, step: int = 1, **in_main: int) -> Seeds:
    """``count`` seeds that count for no other claim, or as many as ``in_main`` gives for a scale of the main setting.

    Other data than the image sets has no earlier runs, so it gets three seeds from 0.
    """

    def planned(base: Run) -> range:
        if base.dataset not in IMAGE_SETS:
            return range(0, 3 * step, step)
        number = in_main.get(base.scale, count) if (base.dataset, base.network) == MAIN else count
        return range(first, first + number * step, step)

    return Seeds(planned, lambda base, seed: seed in planned(base))


def _main(base: Run) -> range:
    """More seeds in the main setting, at the scales that a CPU can afford."""
    return range({"small": 5, "matched": 4}.get(base.scale, 3) if (base.dataset, base.network) == MAIN else 3)


THREE_SEEDS, FIVE_SEEDS, MAIN_SEEDS = Seeds(lambda base: range(3)), Seeds(lambda base: range(5)), Seeds(_main)
FRESH_SEEDS = Seeds(
    lambda base: FRESH if _has_fresh_seeds(base) else _main(base),
    lambda base, seed: seed in FRESH if _has_fresh_seeds(base) else _is_free(base, seed),
)
# A table's splits stand for seeds. Split 0 suggested the hypotheses, so it is no evidence.
FRESH_SPLITS = Seeds(
    lambda base: range(1, 6), lambda base, split: split > 0 if base.dataset in UCI_TABLES else _is_free(base, split)
)


def counted_seeds(base: Run, stored: Iterable[int], seeds: Seeds = THREE_SEEDS) -> list[int]:
    return [seed for seed in stored if seeds.counts(base, seed)]
