"""What a study is: the runs that it needs, in which settings and with which seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dlm.jobs.job import Job
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.scales import Scale
from dlm.paper import sweep as sweeps
from dlm.paper.labelled import Item, Swept
from dlm.paper.seeds import THREE_SEEDS, Seeds
from dlm.paper.settings import CIFARS, MAIN, Setting, bases
from dlm.support.errors import InputError

EVERY_SCALE = ("small", "matched", "paper", "smoke")


@dataclass(frozen=True, eq=False)
class Study:
    """The work behind a chapter."""

    name: str  # for 'dlm run'
    variants: Sequence[Item] | Callable[[Scale], Sequence[Item]]
    settings: Sequence[Setting] = (MAIN,)
    seeds: Seeds = THREE_SEEDS
    elsewhere: Sequence[Item] | None = None  # what the settings after the first need, where that is less
    scales: Sequence[str] = ("small", "paper", "smoke")  # those at which 'dlm run all' includes it
    matched: Sequence[Setting] = CIFARS  # those of its settings that it has at the matched scale
    stage: int = 2  # a campaign runs the stages in order; the four observations are stage 0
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
            for seed in (self.seeds.planned(base) if seeds is None else seeds)
            for variant in variants
        )
        return sorted(with_inputs(work), key=last_seed)


def last_seed(job: Job) -> int:
    return max(run.seed for run in (job.run, *job.inputs))
