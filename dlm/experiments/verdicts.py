"""The verdict rule: from each seed's difference to a word, and from a claim's parts to one word."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev

from scipy.special import stdtr, stdtrit

SUPPORTED, CONTRADICTED, TIE = "supported", "contradicted", "tie"
INCONCLUSIVE, NOT_RUN, PARTLY = "inconclusive", "not run", "partly supported"
NO_VERDICT = "no verdict"  # a claim about absolute size, away from the paper's scale
MIN_SEEDS = 3
SLIGHT = 0.01  # nats
LEVEL = 0.05


@dataclass(frozen=True)
class Part:
    """One inequality, or one rule on every seed. A positive value agrees with the claim."""

    label: str
    verdict: str
    seeds: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    mean: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None  # two-sided
    slight: bool = False
    count: tuple[int, int] | None = None  # how many hold, out of how many

    @property
    def numbers(self) -> str:
        if self.count:
            return "{} of {}".format(*self.count)
        if self.mean is None:
            return ""
        if self.interval:
            return estimate(self.mean, self.interval)
        return ", ".join(f"{value:{'' if self.verdict == NO_VERDICT else '+'}.3f}" for value in self.values)

    @property
    def wording(self) -> str:
        return self.verdict + (", slight" if self.slight and self.verdict != TIE else "")


def estimate(mean: float, interval: Sequence[float]) -> str:
    return f"{mean:+.3f}" + (f" [{min(interval):+.3f}, {max(interval):+.3f}]" if interval else "")


def by_interval(label: str, differences: Mapping[int, float], *, nats: bool = True, tie_supports: bool = False) -> Part:
    """By the 95% t-interval of paired differences. Only a difference in nats can tie or be slight."""
    values = list(differences.values())
    if not values:
        return Part(label, NOT_RUN)
    part = Part(label, INCONCLUSIVE, list(differences), values, mean := fmean(values))
    if len(values) < MIN_SEEDS:
        return part
    error, freedom = stdev(values) / math.sqrt(len(values)), len(values) - 1
    reach = float(stdtrit(freedom, 1 - LEVEL / 2)) * error
    low, high = mean - reach, mean + reach
    slight = nats and low > -SLIGHT and high < SLIGHT
    verdict = SUPPORTED if low > 0 else CONTRADICTED if high < 0 else TIE if slight else INCONCLUSIVE
    p = 2 * float(stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    verdict = SUPPORTED if tie_supports and verdict == TIE else verdict
    return replace(part, verdict=verdict, interval=(low, high), p=p, slight=slight)


def by_count(label: str, seeds: Sequence[int], holds: Sequence[bool]) -> Part:
    """A rule that must hold every time: all is supported, none is contradicted."""
    if not holds:
        return Part(label, NOT_RUN)
    verdict = SUPPORTED if all(holds) else INCONCLUSIVE if any(holds) else CONTRADICTED
    verdict = verdict if len(set(seeds)) >= MIN_SEEDS else INCONCLUSIVE
    return Part(label, verdict, list(seeds), [float(h) for h in holds], count=(sum(holds), len(holds)))


def combine(parts: Sequence[Part], enough: int | None = None) -> str:
    """A claim's verdict. With ``enough``, that many supported parts suffice if none is contradicted."""
    if any(part.verdict == CONTRADICTED for part in holm(parts)):
        return CONTRADICTED
    words = [part.verdict for part in parts]
    if len(set(words)) == 1 and words[0] != CONTRADICTED:
        return words[0]
    if enough and words.count(SUPPORTED) >= enough and CONTRADICTED not in words:
        return SUPPORTED
    return PARTLY if SUPPORTED in words else INCONCLUSIVE


def holm(parts: Sequence[Part]) -> list[Part]:
    """The parts that stand after Holm's correction over those with an interval. Counts need none."""
    tested = sorted(((part.p, part) for part in parts if part.p is not None), key=lambda pair: pair[0])
    standing = [part for part in parts if part.p is None]
    for rank, (p, part) in enumerate(tested):
        if p > LEVEL / (len(tested) - rank):
            break
        standing.append(part)
    return standing
