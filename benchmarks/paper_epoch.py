"""One real epoch of each network at the paper's scale, on a CPU core, to prove that path.

    python -m benchmarks.paper_epoch [DATASET]

STL-10 is the default, as the smallest complete set. The results join book/results/speed.json.
"""

import sys
from functools import partial

from benchmarks.speed import save
from dlm.experiments import launch
from dlm.experiments.local import Workers
from dlm.experiments.machine import Machine
from dlm.experiments.spec import Run
from dlm.experiments.store import Store


def main(dataset: str = "stl10") -> None:
    store, runs = Store(), [Run(dataset, name, "paper", epochs=1) for name in ("alexnet", "preresnet20")]
    launch.ensure(runs, store, partial(Workers, Machine("cpu"), 1))
    for run in runs:
        save(f"{run.network}-paper-epoch", store.find(run) or {})


if __name__ == "__main__":
    main(*sys.argv[1:])
