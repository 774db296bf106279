"""Learning-rate schedules, and the clock that counts a run's steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass

WARM_UP = 40  # steps
Schedule = Callable[[float], float]  # from the share of the epochs that is done to a factor for the learning rate
BY_NAME: dict[str, Schedule] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "anneal": lambda done: 1.0,  # ``annealed`` then sets the factor at every step
}


def annealed(step: int, steps: int) -> float:
    """The learning rate's factor at a step, counted from 0. It rises over 40 steps, and then falls linearly to 0."""
    rising = min(WARM_UP, math.ceil(steps / 2))
    return (step + 1) / rising if step < rising else max(0, steps - step) / max(1, steps - rising)


@dataclass(kw_only=True)
class Clock:
    """How many of a run's ``steps`` are ``done``."""

    steps: int = 1
    done: int = 0
    anneals: bool = False
    is_limit: bool = False  # whether the run ends at ``steps``, even in the middle of an epoch

    @property
    def progress(self) -> float:
        return min(1.0, self.done / self.steps)

    @property
    def left(self) -> int | None:
        return self.steps - self.done if self.is_limit else None
