"""``python -m benchmarks.interfaces``: time every documented call and command, and write benchmarks/interfaces.md.

Each has a small and a large made-up input. Where plain torch can do the least that the job needs, that is
timed too, as a yardstick. All times are CPU seconds on one thread, and include those of the workers.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torchvision
from torch import nn

import dlm
from benchmarks import speed
from benchmarks.tables import cpu_seconds
from dlm.jobs.machine import processor

Call = Callable[[], object]
Case = tuple[str, str, Call, str, Call | None]  # the interface, its input, the call, the yardstick's name and its call
COMMAND = """
import multiprocessing.forkserver as server, sys, dlm.cli
status = dlm.cli.main()
server._forkserver._stop()  # the workers' time is counted only once their server has ended
sys.exit(status)
"""
REPORT = Path(__file__).with_suffix(".md")


def seconds(call: Call) -> float:
    """The best of up to three calls, within about two seconds."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2:
        before = cpu_seconds()
        call()
        times.append(cpu_seconds() - before)
    return max(0.01, min(times))


def passes(network: nn.Module, x: torch.Tensor, count: int, *, backward: bool = False) -> None:
    with torch.set_grad_enabled(backward):
        for batch in count * x.split(128):
            outputs = network(batch)
            if backward:
                outputs.sum().backward()


def on_an_mlp(rows: int, features: int, classes: int) -> Iterator[Case]:
    network, size = dlm.networks.mlp(classes, features=features), f"{rows:,} rows, {classes:,} classes"
    q, data = dlm.MeanField(network), (x := torch.randn(rows, features), torch.randint(classes, (rows,)))
    plain = partial(passes, network, x)
    yield "`fit`, 1 epoch", size, partial(dlm.fit, q, data, epochs=1), "5 passes", partial(plain, 5, backward=True)
    yield "`predict`", size, partial(dlm.predict, q, x), "100 passes", partial(plain, 100)
    yield "`evaluate`", size, partial(dlm.evaluate, q, data), "10 passes", partial(plain, 10)
    steps = partial(passes, network, x[:128], 200, backward=True)
    yield "`calibrate`, 20 steps", size, partial(dlm.calibrate, network, data, steps=20), "200 batches", steps


def on_a_resnet(images: int, side: int) -> Iterator[Case]:
    network, size = torchvision.models.resnet18(num_classes=10).eval(), f"ResNet-18, {images} images of {side} px"
    data = x, _ = torch.randn(images, 3, side, side), torch.randint(10, (images,))
    wrap, plain = partial(dlm.MeanField.from_pretrained, network, bayesian="fc"), partial(passes, network, x, 1)
    yield "`predict`, last layer", size, partial(dlm.predict, wrap(), x), "1 pass", plain
    yield "`evaluate`, last layer", size, partial(dlm.evaluate, wrap(), data, samples=100), "1 pass", plain


def on_files() -> Iterator[Case]:
    for name, network in ("an MLP", dlm.networks.mlp(10)), ("ResNet-18", torchvision.models.resnet18()):
        q = dlm.MeanField.from_pretrained(network)
        yield "`from_pretrained`", name, partial(dlm.MeanField.from_pretrained, network), "", None
        yield "`save`", name, partial(q.save, "q"), "torch.save", partial(torch.save, q.state_dict(), "t")
        yield "`load`", name, partial(q.load, "q"), "torch.load", partial(torch.load, "t")


def command(line: str) -> None:
    subprocess.run([sys.executable, "-c", COMMAND, *line.split()], check=True, capture_output=True)


def on_a_table(rows: int) -> Iterator[Case]:
    random, size = np.random.RandomState(rows), f"{rows:,} rows"
    table = pd.DataFrame(random.randn(rows, 12).round(3)).add_prefix("x").assign(town=random.choice([*"abcde"], rows))
    table.assign(y=table["x0"] + random.randn(rows)).to_csv("table.csv", index=False)
    compare = "compare table.csv --target y --retrain --splits 1 --etas 0.1 --workers 1 -o model"
    yield "`dlm compare --dry-run`", size, partial(command, f"{compare} --dry-run"), "", None
    yield "`dlm compare`, 1 split and η", size, partial(command, f"{compare} --steps 400"), "", None
    yield "`dlm predict`", size, partial(command, "predict model table.csv"), "", None
    yield "`dlm.load(...).predict`", size, lambda: dlm.load("model").predict(table), "", None


def on_the_records() -> Iterator[Case]:
    for scale in "paper", "small":
        dataset = "stl10" if scale == "paper" else "cifar10"
        yield "`paper.curves`", f"{scale} scale", partial(dlm.paper.curves, dataset, scale=scale), "", None
    for dataset, scale in ("digits", "small"), ("cifar10", "paper"):
        yield "`paper.data`", f"{dataset}, {scale} scale", partial(dlm.paper.data, dataset, scale), "", None
    lines = ["--help", "claims --scale paper", "claims", "claims --questions", "export --scale paper", "export"]
    lines += ["run obs1", "run campaign --dry-run", "train --retrain --epochs 1", "train --retrain"]
    for line in lines:
        yield f"`dlm {line}`", "", partial(command, line), "", None


def main() -> None:
    torch.set_num_threads(1)
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DLM_RUNS=folder, DLM_DATA=folder, OMP_NUM_THREADS="1")
        os.chdir(folder)
        speed.write_noise(Path(folder), 50_000, 10_000)
        groups = on_an_mlp(300, 20, 3), on_an_mlp(5000, 300, 1000), on_a_resnet(32, 64), on_a_resnet(32, 224)
        for group in *groups, on_files(), on_a_table(200), on_a_table(100_000), on_the_records():
            for name, size, call, yardstick, least in group:
                own = seconds(call)
                ratio = f"{own / seconds(least):.1f} × {yardstick}" if least else ""
                rows.append({"Interface": name, "Input": size, "CPU seconds": f"{own:.2f}", "Against torch": ratio})
                print(*rows[-1].values(), sep=" | ", flush=True)
    REPORT.write_text(
        "# The time of every interface\n\n"
        f"`python -m benchmarks.interfaces` measured this on one thread of an {processor()}, with torch "
        f"{torch.__version__}.\nA command's time includes starting Python. The last column is the time as a multiple "
        "of what plain torch needs\nfor the network's passes alone. The target for a Bayesian last layer is 1.5 passes."
        f"\n\n{pd.DataFrame(rows).to_markdown(index=False, disable_numparse=True)}\n"
    )


if __name__ == "__main__":
    main()
