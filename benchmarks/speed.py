"""``make bench``: time this package on one CPU core, and write book/results/speed.json.

    python -m benchmarks.speed [SECTION ...]    measure, then print the targets
    python -m benchmarks.speed --targets        only print how the stored timings meet them

Contenders take turns within a round, and a ratio is the median over rounds, because a shared machine's
speed drifts. Inputs are random: no timing depends on what the images show.
"""

import json
import math
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import dlm
from benchmarks import contenders
from dlm.jobs import worker
from dlm.jobs.launch import scheduler
from dlm.jobs.launch.local import Workers
from dlm.jobs.machine import Machine, has_bfloat16
from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.support.paths import PUBLISHED

RESULTS = PUBLISHED / "speed.json"
SAMPLES = 5
KINDS = {
    "convolutions": "conv",
    "matrix products": r"::(b|add)?mm_?$",
    "activations": "silu|clamp_min|threshold",
    "pooling": "pool|maximum|minimum|lerp",
    "BatchNorm": "batch_norm",
    "copies, sampling, Adam and the rest": "",
}
ROUNDS = {  # rounds for all contenders, further rounds for the closest, and steps in each turn
    ("alexnet", "small"): (15, 0, 8),
    ("preresnet20", "small"): (15, 0, 2),
    ("alexnet", "paper"): (1, 8, 1),
    ("preresnet20", "paper"): (2, 3, 1),
}
CLOSEST = ("dlm", "dlm objective", "dlm objective, bfloat16", "IVON", "IVON, autocast")


def race(turns: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """The seconds of each turn, in each round. The order varies, since a turn inherits the last one's heap."""
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(turns), len(turns)):
            began = time.perf_counter()
            turns[name]()
            seconds[name].append(round(time.perf_counter() - began, 5))
    return seconds


def images(count: int, size: int) -> tuple[Tensor, Tensor]:
    return torch.randn(count, size, size, 3).permute(0, 3, 1, 2), torch.randint(10, (count,))


def network(name: str, scale: str) -> nn.Module:
    settings = SCALES[scale]
    width = settings.resnet_width if name == "preresnet20" else settings.width
    return getattr(dlm.networks, name)(10, width=width, size=settings.pixels)


def step(name: str, scale: str) -> dict[str, Any]:
    """Every contender on one network at one scale."""
    (rounds, duels, steps), settings, model = ROUNDS[name, scale], SCALES[scale], network(name, scale)
    x, y = images(settings.train or settings.batch_size, settings.pixels)  # as much data in memory as a small run has
    x, y = x[: steps * settings.batch_size].clone(), y[: steps * settings.batch_size]
    builds = contenders.OWN | contenders.PEERS
    if (name, scale) == ("alexnet", "paper") and has_bfloat16("cpu"):
        builds |= contenders.IN_BFLOAT16
    epochs = {label: build(model, SAMPLES) for label, build in builds.items()}
    for epoch in epochs.values():
        epoch(x[:16], y[:16], 16)
    turns = {label: partial(epoch, x, y, settings.batch_size) for label, epoch in epochs.items()}
    closest = {label: turns[label] for label in CLOSEST if label in turns}
    race(closest, 1)  # whoever first grows the heap pays for its pages
    further, seconds = race(closest, duels), race(turns, rounds)
    for label in closest:
        seconds[label] += further[label]
    return {
        "images": len(x),
        "seconds": seconds,
        "profile": profile(turns.get("dlm objective, bfloat16", turns["dlm"])),
    }


def profile(turn: Callable[[], object]) -> dict[str, float]:
    """The share of the time that each kind of operation takes."""
    with torch.profiler.profile() as profiler:
        turn()
    spent = dict.fromkeys(KINDS, 0.0)
    for event in profiler.key_averages():
        spent[next(kind for kind, pattern in KINDS.items() if re.search(pattern, event.key))] += (
            event.self_cpu_time_total
        )
    return {kind: round(microseconds / sum(spent.values()), 3) for kind, microseconds in spent.items()}


def growth() -> dict[str, Any]:
    """Time against M, the number of weights and the number of images, from the small scale's AlexNet."""

    def turn(samples: int = SAMPLES, width: float = 1 / 4, count: int = 250) -> Callable[[], object]:
        return partial(
            contenders.ours(dlm.networks.alexnet(10, width=width, size=16), samples), *images(count, 16), 125
        )

    def weights(width: float) -> int:
        return len(dlm.MeanField(dlm.networks.alexnet(10, width=width, size=16)).mu)

    return {
        "samples": race({str(m): turn(samples=m) for m in (1, 5, 20)}, 5),
        "weights": race({str(weights(width)): turn(width=width) for width in (1 / 4, 1 / 2, 1)}, 3),
        "images": race({str(count): turn(count=count) for count in (250, 2500)}, 3),
    }


def workers() -> dict[str, list[float]]:
    """The same two short runs, by one worker and by two."""

    def turn(count: int) -> None:
        runs = [Run("cifar10", seed=seed, epochs=1) for seed in (0, 1)]
        scheduler.ensure(runs, scheduler.fresh_store(), partial(Workers, Machine("cpu"), count))

    scheduler.ensure([Run(scale="smoke")], scheduler.fresh_store())  # starts the fork server
    return race({"1": partial(turn, 1), "2": partial(turn, 2)}, 2)


def memory() -> dict[str, Any]:
    """Peak resident bytes, each in a process of its own."""

    def peak(function: Callable[..., None], *arguments: Any) -> int:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_peak, function, *arguments).result()

    counts = (1000, 100_000)  # a peak varies by some megabytes, so the added data must be far more
    return {
        "worker": peak(worker.work, Run("cifar10", epochs=1), Store(published=None), Machine("cpu")),
        "fit": {str(count): peak(_fit, count) for count in counts},
        "data": {str(count): sum(part.nbytes for part in images(count, 16)) for count in counts},
    }


def _fit(count: int) -> None:
    contenders.ours(network("alexnet", "small"), SAMPLES)(*images(count, 16), 125)


def _peak(function: Callable[..., None], *arguments: Any) -> int:
    torch.set_num_threads(1)
    function(*arguments)
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


SECTIONS: dict[str, Callable[[], Any]] = {
    **{f"{name}-{scale}": partial(step, name, scale) for name, scale in ROUNDS},
    **{section.__name__: section for section in (growth, workers, memory)},
}


def write_noise(folder: Path, train: int, test: int) -> None:
    """Random images under CIFAR-10's name, so that workers treat them as they would the real set."""
    x, y = np.random.RandomState(0).randint(256, size=(train, 32, 32, 3), dtype=np.uint8), np.arange(train) % 10
    np.savez(folder / "cifar10", x_train=x, y_train=y, x_test=x[:test], y_test=y[:test])


def targets(stored: dict[str, Any]) -> list[tuple[str, float, str, float]]:
    """Each target's name, its measured value, "≥" or "≤", and its goal. A GPU's are NaN until it is timed.

    Growth is the exponent of time between the smallest and largest case: 1 is linear, and 0.1 is for noise.
    """
    results = {name: entry["result"] for name, entry in stored.items() if "result" in entry}
    cases = [f"{name}-{scale}" for name, scale in ROUNDS]

    def speedup(case: str, *rivals: str, ours: str = "dlm") -> float:
        """Over the fastest of the rivals."""
        seconds = results[case]["seconds"]
        if ours not in seconds:
            return math.nan
        return min(median(theirs / own for theirs, own in zip(seconds[name], seconds[ours])) for name in rivals)

    def exponent(name: str) -> float:
        seconds = {int(size): median(times) for size, times in results["growth"][name].items()}
        low, high = min(seconds), max(seconds)
        return math.log(seconds[high] / seconds[low]) / math.log(high / low)

    pair, peaks = results["workers"], results["memory"]
    in_float32, in_bfloat16 = (
        partial(speedup, "alexnet-paper", ours=f"dlm objective{end}") for end in ("", ", bfloat16")
    )
    autocast = [f"{name}, autocast" for name in contenders.PEERS]
    fit_added, data_added = (max(peaks[name].values()) - min(peaks[name].values()) for name in ("fit", "data"))
    gpu = results.get("alexnet-gpu")
    return [
        ("the paper's AlexNet in bfloat16, against any peer", in_bfloat16(*contenders.PEERS), "≥", 2),
        ("the same, against any peer under autocast", in_bfloat16(*autocast), "≥", 1.1),
        ("the same in float32, against any peer", in_float32(*contenders.PEERS), "≥", 1),
        ("small AlexNet against the plain loop", speedup("alexnet-small", "plain loop"), "≥", 1.25),
        ("small PreResNet20 against the plain loop", speedup("preresnet20-small", "plain loop"), "≥", 1),
        ("the paper's PreResNet20 against the plain loop", speedup("preresnet20-paper", "plain loop"), "≥", 1),
        ("any case against its fastest peer", min(speedup(case, *contenders.PEERS) for case in cases), "≥", 1),
        ("two workers against one", median(np.divide(pair["1"], pair["2"])), "≥", 1.8),
        ("a small-scale worker's GB", peaks["worker"] / 1e9, "≤", 1.5),
        *((f"growth with the {name}", exponent(name), "≤", 1.1) for name in results["growth"]),
        ("memory added over data added", fit_added / data_added, "≤", 1.1),
        ("on an H100, seconds for AlexNet's epoch", median(gpu["seconds"]["dlm"]) if gpu else math.nan, "≤", 0.5),
        ("on an H100, against the plain loop", speedup("alexnet-gpu", "plain loop") if gpu else math.nan, "≥", 3),
        ("on an H100, GB", gpu["peak_bytes"] / 1e9 if gpu else math.nan, "≤", 16),
    ]


def print_targets() -> None:
    for name, value, sign, goal in targets(json.loads(RESULTS.read_text())):
        if math.isnan(value):
            outcome = "not measured"
        else:
            met = value >= goal if sign == "≥" else value <= goal
            outcome = f"{value:.2f}  {'met' if met else 'MISSED'}"
        print(f"{name:<52}{sign} {goal:<6}{outcome}")


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DLM_DATA=folder, DLM_RUNS=folder, DLM_TRAIN="1")
        write_noise(Path(folder), 50_000, 10_000)
        peers = {name: version(name) for name in ("bayesian-torch", "torch-uncertainty", "posteriors", "ivon-opt")}
        for name in names or SECTIONS:
            torch.manual_seed(0)
            result = SECTIONS[name]()
            made = asdict(Machine("cpu", "float32").describe()) | {"peers": peers, "load": round(os.getloadavg()[0], 1)}
            print(name, result, flush=True)
            save(name, {"result": result, "made": made})


def save(name: str, entry: dict[str, Any]) -> None:
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted((stored | {name: entry}).items()))
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1:] != ["--targets"]:
        main(sys.argv[1:])
    print_targets()
