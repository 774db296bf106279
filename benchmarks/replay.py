"""``python -m benchmarks.replay``: does bfloat16 on a CPU train as float32 does?

It trains the first ten epochs of the published paper-scale STL-10 pair again, with the same batches and noise, and
stores both precisions' test losses in book/results/speed.json. It needs the copy of STL-10 behind those records.
"""

from dataclasses import asdict
from typing import Any

import torch

from benchmarks import speed
from dlm import training
from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.scales import TEST_SAMPLES
from dlm.jobs.store import Store
from dlm.jobs.trainer import recipe
from dlm.support.paths import PUBLISHED

EPOCHS = (5, 10)
TOLERANCE = 0.02  # nats


def replay(objective: str) -> list[dict[str, Any]]:
    run = Run("stl10", scale="paper", objective=objective)
    record, prepared = Store(PUBLISHED, published=None).find(run), PreparedRun(run, precision="bfloat16")
    if not record or record.data.fingerprint != prepared.subset.describe().fingerprint:
        raise SystemExit("Your copy of STL-10 is not the one behind the published records.")
    published = dict(zip(record.curves["epoch"], record.curves["test_nll"]))
    q, rows = prepared.posterior(run), []
    optimizer = training.adam(q, run.settings.lr)
    for means in training.train(q, prepared.train, recipe(q, prepared), optimizer, range(1, EPOCHS[-1] + 1)):
        if (epoch := int(means["epoch"])) in EPOCHS:
            loss = prepared.score(prepared.outputs(q, prepared.test, TEST_SAMPLES, "test", epoch))["nll"]
            rows.append({"objective": objective, "epoch": epoch, "float32": published[epoch], "bfloat16": loss})
            print(rows[-1], flush=True)
    return rows


if __name__ == "__main__":
    torch.set_num_threads(1)
    result = replay("dlm") + replay("elbo")
    speed.save("replay", {"result": result, "made": asdict(Machine("cpu", "bfloat16").describe())})
    if any(abs(row["float32"] - row["bfloat16"]) > TOLERANCE for row in result):
        raise SystemExit(f"A test loss differs from its record by more than {TOLERANCE} nats.")
