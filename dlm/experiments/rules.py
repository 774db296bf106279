"""The kinds of comparison that claims are made of. Each turns evidence into parts with verdicts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from dlm.experiments import exact, verdicts
from dlm.experiments.evidence import Evidence, Seed
from dlm.experiments.verdicts import Part

Rule = Callable[[Sequence[Evidence]], list[Part]]
FIGURE_3 = ("E→D", "E→DE", "E→D0")
ONE_BASIN = 0.05  # nats: the highest hill between two posteriors whose weights play the same parts


def _in_each_cell(part: Callable[[Evidence], Part]) -> Rule:
    def rule(cells: Sequence[Evidence]) -> list[Part]:
        parts = [part(cell) for cell in cells]
        return parts if len(cells) == 1 else [replace(p, label=f"{p.label}, {c.title}") for p, c in zip(parts, cells)]

    return rule


def positive(label: str, difference: Callable[[Seed], float], **options: bool) -> Rule:
    return _in_each_cell(lambda cell: verdicts.by_interval(label, cell.each(difference), **options))


def above(measure: str, high: str, low: str, **options: bool) -> Rule:
    label = f"{measure}({high}) {'≥' if options.get('tie_supports') else '>'} {measure}({low})"
    return positive(label, lambda seed: seed.late(measure, high) - seed.late(measure, low), **options)


def below(measure: str, low: str, high: str) -> Rule:
    label = f"{measure}({low}) < {measure}({high})"
    return positive(label, lambda seed: seed.late(measure, high) - seed.late(measure, low))


def along(path: str, rise: str = "", fall: str = "") -> list[Rule]:
    """On the path, each measure named in ``rise`` rises, and each in ``fall`` falls."""

    def moves(measure: str, verb: str, sign: int) -> Rule:
        return positive(f"{measure} {verb} on {path}", lambda seed: sign * seed.change(measure, path))

    return [moves(m, "falls", -1) for m in fall.split()] + [moves(m, "rises", 1) for m in rise.split()]


def size(label: str, value: Callable[[Seed], float], low: float, high: float) -> Rule:
    """At the paper's scale, the distance inside [low, high]. At any other, the value with no verdict."""

    def part(cell: Evidence) -> Part:
        values = cell.each(value)
        if cell.cell.scale == "paper" or not values:
            margins = {seed: min(v - low, high - v) for seed, v in values.items()}
            return verdicts.by_interval(label, margins, nats=False)
        return Part(label, verdicts.NO_VERDICT, list(values), list(values.values()), fmean(values.values()))

    return _in_each_cell(part)


def always(label: str, holds: Callable[[Seed], bool]) -> Rule:
    """One count over all cells and seeds. A cell with no runs stands beside it as not run."""

    def rule(cells: Sequence[Evidence]) -> list[Part]:
        found = [cell.each(holds) for cell in cells]
        pooled = verdicts.by_count(label, [s for f in found for s in f], [h for f in found for h in f.values()])
        absent = [Part(f"the same, {cell.title}", verdicts.NOT_RUN) for cell, f in zip(cells, found) if not f]
        return [pooled, *absent] if any(found) else [pooled]

    return rule


def main_differences(seed: Seed) -> tuple[float, ...]:
    """D minus E in T, Jd and Je: claims 1, 4 and 5."""
    return tuple(seed.late(measure, "D") - seed.late(measure, "E") for measure in ("T", "Jd", "Je"))


def same_signs(cells: Sequence[Evidence]) -> list[Part]:
    signs = cells[0].each(lambda seed: [difference > 0 for difference in main_differences(seed)])
    usual = [2 * sum(column) > len(column) for column in zip(*signs.values())]
    label = "seeds whose differences in T, Jd and Je all have their usual sign"
    return [verdicts.by_count(label, list(signs), [row == usual for row in signs.values()])]


def follows_test(seed: Seed, measure: str, path: str) -> bool:
    return seed.change(measure, path) * seed.change("T", path) > 0


def eta_range(seed: Seed, loss: str, paths: Sequence[str] = FIGURE_3) -> tuple[float, float] | None:
    """The η ≥ 0 for which loss + η·KL/N moves as T does on all the paths, or None if there is none."""
    low, high = 0.0, math.inf
    for test, data, kl in [[seed.change(m, path) for m in ("T", loss, "KL/N")] for path in paths]:
        if test * kl > 0:  # we need test·(data + η·kl) > 0
            low = max(low, -data / kl)
        elif test * kl < 0:
            high = min(high, -data / kl)
        elif test * data <= 0:
            return None
    return (low, high) if low < high else None


def only_elbo_aligns(seed: Seed) -> bool:
    return eta_range(seed, "Ld") is None and all(follows_test(seed, "Je", path) for path in FIGURE_3)


def observation_2_or_4(seed: Seed) -> bool:
    je_alone = follows_test(seed, "Je", "E→D") and not follows_test(seed, "Jd", "E→D")
    return seed.change("Jd", "E→D") > 0 or je_alone


def early(seed: Seed, measure: str, run: str) -> float:
    """The mean over epochs 1 and 2."""
    return fmean(value for epoch, value in zip(seed[run]["epoch"], seed.curve(measure, run)) if epoch in (1, 2))


def gap_with(seed: Seed, draws: int) -> float:
    """D's test NLL minus E's at their final weights, when both are tested with this M."""
    d, e = (dict(zip(seed[name]["samples"], seed[name]["test_nll"])) for name in ("samples: D", "samples: E"))
    return d[draws] - e[draws]


def hill(seed: Seed) -> float:
    """How far the test loss on the path E→D rises above the higher end."""
    along = seed.curve("T", "E→D")
    return max(along) - max(along[0], along[-1])


def best_eta(seed: Seed, letter: str) -> str:
    return seed.chosen([f"{letter} η=0.01", letter, f"{letter} η=1"])


def against_exact_values(cells: Sequence[Evidence]) -> list[Part]:
    words = {True: verdicts.SUPPORTED, False: verdicts.CONTRADICTED}
    return [Part(label, words[all(held)], count=(sum(held), len(held))) for label, held in exact.checks().items()]
