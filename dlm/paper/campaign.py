"""All the studies' work, ordered so that whatever has finished is the most useful part."""

from collections.abc import Iterable
from typing import Any

from dlm.jobs.job import Job
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.run import Run
from dlm.paper import variants as v
from dlm.paper.seeds import MAIN_SEEDS
from dlm.paper.settings import CIFARS, MAIN
from dlm.paper.studies import STUDIES
from dlm.paper.study import last_seed


def at_scale(scale: str, seeds: Iterable[int] | None = None, **chosen: Any) -> list[Job]:
    """Every study at one scale. The matched scale takes a whole seed at a time, CIFAR-10 first.

    Studies with data, models or seeds of their own are left out once any of those is chosen.
    """
    is_as_planned = seeds is None and all(value is None for value in chosen.values())
    rank: dict[Job, tuple[int, bool, int]] = {}
    for study in STUDIES.values():
        if scale not in study.scales or not (is_as_planned or study.any_data):
            continue
        for job in study.jobs(scale, seeds, **chosen):
            is_elsewhere = (job.run.dataset, job.run.network) != MAIN
            place = 0 if scale == "matched" else study.stage, is_elsewhere, last_seed(job)
            rank[job] = min(place, rank.get(job, place))
    return sorted(rank, key=rank.__getitem__)


def main_experiment() -> list[Job]:
    """The paper's AlexNet on CIFAR-10, seed 0: by the number of weight samples, along Figure 3(a), and annealed."""
    base = Run("cifar10", scale="paper")
    measured = [item.job(base) for item in (*v.measured(v.PAIR, v.by_test_draws, v.on_training_set), v.TO_DLM)]
    return list(with_inputs([*measured, *STUDIES["annealing_paper"].jobs("paper", [0], dataset="cifar10")]))


def on_a_cpu() -> list[Job]:
    """The small scale, a pair at the paper scale on STL-10 and on CIFAR-10, and then the matched scale."""
    stl10 = [STUDIES[name].jobs("paper", [0], dataset="stl10") for name in ("annealing_paper", "annealing_official")]
    return list(dict.fromkeys([*at_scale("small"), *stl10[0], *stl10[1], *main_experiment(), *at_scale("matched")]))


def publishable() -> list[Job]:
    return [*on_a_cpu(), *at_scale("paper")]


def keeps_weights(run: Run) -> bool:
    """Whether the repository has room for its weights: the usual pairs on the CIFARs, or at a larger scale seed 0's."""
    if run not in [variant.job(run.cell.but(seed=run.seed)) for variant in v.PAIR]:
        return False
    if run.scale == "small":
        return (run.dataset, run.network) in CIFARS and run.seed in MAIN_SEEDS.planned(run)
    return (run.dataset, run.network) == MAIN and run.seed == 0
