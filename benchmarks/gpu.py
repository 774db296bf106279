"""Check a GPU against the CPU, and time a paper-scale epoch. It needs no Jupyter, data or network.

    python -m benchmarks.gpu                        # both networks: eager first, then compiled
    python -m benchmarks.gpu --network alexnet      # add --save to store the timings in book/results/speed.json

It exits with 1 if a check fails. ``--device cpu --scale smoke --no-compile`` tries the script itself.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

import dlm
from benchmarks import baseline, speed
from dlm import evaluation, training
from dlm.engine import weights
from dlm.engine.step import Compiled, Eager, Recipe
from dlm.jobs import trainer, worker
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.support.errors import InputError

NETWORKS = ("alexnet", "preresnet20")
# Relative errors against float64 on the CPU. ρ's gradient is a small part of the whole, so it is judged alone.
# Through twenty BatchNorm layers, bfloat16 puts a fifth of error into the gradients on a CPU too.
TOLERANCES = {
    "float32": {"loss": 1e-4, "mu gradient": 0.03, "rho gradient": 0.03},
    "bfloat16": {"loss": 2e-2, "mu gradient": 0.5, "rho gradient": 0.5},
}
DRAWS = Run.samples
WARM_UP_STEPS = 3  # one runs eagerly, one compiles, and one records the CUDA graphs


@dataclass(frozen=True)
class Check:
    label: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        return f"{'ok' if self.passed else 'FAILED':<7}{self.label}: {self.error:.1e} (limit {self.limit:g})"


def agreement(name: str, scale: str, device: str, precision: str, *, compiled: bool) -> Iterator[Check]:
    """The real step's loss and gradients against the plain loop's in float64: a short last batch, then a whole one."""
    start, cases = _reference(name, scale)
    q = deepcopy(start).to(device)
    recipe = Recipe(objective=dlm.objectives.dlm_loss, eta=0, precision=precision, compile=compiled)
    step, settings = (Compiled if compiled else Eager)(training.Step(q, recipe, examples=1)), SCALES[scale]
    with evaluation.mode(q, training=True), warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(WARM_UP_STEPS if compiled else 0):  # on other batches, which a faulty graph would replay
            step(q.noise(DRAWS), [part.to(device) for part in speed.images(settings.batch_size, settings.pixels)])
        errors = {}
        for batch, (noise, x, y, exact) in cases.items():
            report = step(noise.to(device), [x.to(device), y.to(device)])
            loss = report[0]
            found: dict[str, Any] = {"loss": loss, "mu gradient": q.mu.grad, "rho gradient": q.rho.grad}
            for what, value in exact.items():
                errors[what, batch] = float((found[what].cpu().double() - value).norm() / value.norm())

    if any("running eagerly" in str(warning.message) for warning in caught):
        yield Check(f"{name} does not compile, {precision}", error=1, limit=0)
        return
    for (what, batch), error in errors.items():
        label = f"{name} {what}, {batch}, {precision}, {'compiled' if compiled else 'eager'}"
        yield Check(label, error, TOLERANCES[precision][what])


@cache
def _reference(name: str, scale: str) -> tuple[dlm.MeanField, dict[str, tuple[Any, ...]]]:
    """A posterior, and for each batch its noise, images, labels and exact terms.

    It shares no code with the step, so a fault in the package cannot cancel out.
    """
    torch.manual_seed(0)
    network, settings = speed.network(name, scale), SCALES[scale]
    q, plain, cases = dlm.MeanField(network), baseline.plain(network).double(), {}
    one_draw_in_memory = partial(checkpoint, functional_call, use_reentrant=False)
    for batch, size in ("short batch", settings.batch_size * 2 // 3), ("whole batch", settings.batch_size):
        noise, (x, y) = q.noise(DRAWS), speed.images(size, settings.pixels)
        mu, rho = (vector.detach().double().requires_grad_() for vector in (q.mu, q.rho))
        loss = baseline.loss(plain, mu, rho, noise.double(), x.double(), y, "dlm", one_draw_in_memory)
        mu_gradient, rho_gradient = torch.autograd.grad(loss, [mu, rho])
        cases[batch] = noise, x, y, {"loss": loss.detach(), "mu gradient": mu_gradient, "rho gradient": rho_gradient}
    return q, cases


def resumption(name: str, machine: Machine, folder: Path) -> Check:
    """A run stopped after its first epoch against an unbroken one. GPU kernels need not repeat bit for bit."""
    run = Run("cifar10", name, "smoke", batch_size=48)  # four whole batches, so that the step compiles, and a short one
    route = "compiled" if machine.compile else "eager"
    whole, broken = Store(folder / route / "whole", None), Store(folder / route / "broken", None)
    worker.work(run, whole, machine)
    worker.work(run, broken, machine, deadline=0)
    worker.work(run, broken, machine)
    expected, found = (weights.read_posterior(store.path(run, "safetensors"))[0]["mu"] for store in (whole, broken))
    return Check(f"{name} resumed, {route}", float((expected - found).norm() / expected.norm()), limit=0.01)


def timing(name: str, scale: str, machine: Machine, *, compiled: bool) -> dict[str, Any]:
    """Training epochs, augmentation included, against the plain loop without it, in torch's default precision."""
    run, on_gpu = Run("cifar10", name, scale), machine.device != "cpu"
    prepared = PreparedRun(run, torch.device(machine.device), machine.precision)
    q = prepared.posterior(run)
    recipe = replace(trainer.recipe(q, prepared), compile=compiled)
    epochs = training.train(q, prepared.train, recipe, training.adam(q, 0.001), range(1, 100))
    loop = baseline.Loop(speed.network(name, scale).to(machine.device))

    def plain() -> float:
        x, y = prepared.train.data
        loop.epoch(x, y, prepared.train.batch_size)
        return loop.mu.sum().item()  # waits for the device

    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "running eagerly")  # so that no eager time is reported as compiled
        next(epochs)
    first_epoch = time.perf_counter() - began
    peak = torch.cuda.max_memory_reserved() if on_gpu else 0
    plain()
    return {
        "images": prepared.train.examples,
        "compiled": compiled,
        "first_epoch_seconds": round(first_epoch, 2),
        "seconds": speed.race({"dlm": partial(next, epochs), "plain loop": plain}, 3),
        "peak_bytes": peak,
    }


def check_and_time(name: str, options: argparse.Namespace, machine: Machine, folder: Path, *, compiled: bool) -> bool:
    """Print each line as soon as it is known, since the GPU may be taken away. Only correct code is timed."""

    def checks() -> Iterator[Check]:
        for precision in [machine.precision] if compiled else TOLERANCES:
            yield from agreement(name, options.scale, machine.device, precision, compiled=compiled)
        yield resumption(name, replace(machine, compile=compiled), folder)

    passed = True
    for check in checks():
        print(check, flush=True)
        passed &= check.passed
    if not passed or options.no_timing:
        return passed
    result = timing(name, options.scale, machine, compiled=compiled)
    ours, plain = median(result["seconds"]["dlm"]), median(result["seconds"]["plain loop"])
    first, gigabytes = result["first_epoch_seconds"], result["peak_bytes"] / 1e9
    print(
        f"{name}, {'compiled' if compiled else 'eager'}: {ours:.2f} s an epoch ({first:.0f} s the first), "
        f"{plain / ours:.1f}× the plain loop, {gigabytes:.1f} GB",
        flush=True,
    )
    if options.save and options.scale == "paper" and machine.device != "cpu":
        speed.save(f"{name}-gpu", {"result": result, "made": asdict(machine.describe())})
    return True


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--network", choices=NETWORKS, help="default: both")
    parser.add_argument("--scale", default="paper", choices=["paper", "small", "smoke"])
    parser.add_argument("--no-compile", action="store_true", help="stop after the eager part")
    parser.add_argument("--no-timing", action="store_true", help="check only")
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args(arguments)
    try:
        machine = Machine(options.device).resolved("paper")
    except InputError as error:
        parser.exit(2, f"{error}\n")

    passed = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DLM_DATA"] = folder
        train, test = (200, 100) if options.scale == "smoke" else (50_000, 10_000)
        speed.write_noise(Path(folder), train, test)
        for compiled in [False] if options.no_compile else [False, True]:
            for name in [options.network] if options.network else NETWORKS:
                passed &= check_and_time(name, options, machine, Path(folder), compiled=compiled)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
