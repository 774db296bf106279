"""The test losses that the manual gives for ``dlm.calibrate`` and for BatchNorm's saved statistics.

    python -m benchmarks.uncertainty resnet|alexnet|batchnorm

The first needs timm, and downloads ResNet-18. All need CIFAR-10, and train what is missing.
Each writes its losses, by model, way of predicting and seed, to book/results/uncertainty.json.
"""

import json
import sys

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import dlm
from dlm.datasets import loading
from dlm.jobs import measurements
from dlm.jobs.launch import scheduler
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.support.paths import PUBLISHED

Pair = tuple[Tensor, Tensor]
Losses = dict[str, dict[str, list[float]]]
SEEDS = range(3)
RESULTS = PUBLISHED / "uncertainty.json"
BEFORE, TEMPERED, CALIBRATED = "Before", "With a temperature", "After `calibrate`"


def resnet() -> Losses:
    """Heads on ResNet-18's features: 1,000 images train, 1,000 calibrate and 2,000 test."""
    source = loading.read("cifar10")
    x, y = _features(source.train.x[:2000]), torch.tensor(source.train.y[:2000]).long()
    test = _features(source.test.x[:2000]), torch.tensor(source.test.y[:2000]).long()
    found: Losses = {}
    for seed in SEEDS:
        torch.manual_seed(seed)
        train, held = torch.randperm(2000).split(1000)
        heads = {
            "A linear head on ResNet-18's features": nn.Linear(512, 10),
            "An MLP head on those features": dlm.networks.mlp(10, features=512, width=1 / 4),
        }
        for name, head in heads.items():
            adam = torch.optim.Adam(head.parameters(), 0.003)
            for rows in train.repeat(60).split(100):
                adam.zero_grad()
                nn.functional.cross_entropy(head(x[rows]), y[rows]).backward()
                adam.step()
            losses = {BEFORE: nn.functional.cross_entropy(head(test[0]), test[1]).item()}
            for label, bayesian in (TEMPERED, []), (CALIBRATED, None):
                q = dlm.calibrate(head, (x[held], y[held]), bayesian=bayesian, seed=seed)
                losses[label] = dlm.evaluate(q, test, samples=100, batch_size=500)["nll"]
            for label, loss in losses.items():
                found.setdefault(name, {}).setdefault(label, []).append(loss)
    return found


@torch.no_grad()
def _features(images: object) -> Tensor:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    settings = timm.data.resolve_model_data_config(model)
    x = (torch.tensor(images) / 255 - torch.tensor(settings["mean"])) / torch.tensor(settings["std"])
    enlarged = (nn.functional.interpolate(part, 96, mode="bilinear") for part in x.permute(0, 3, 1, 2).split(50))
    return torch.cat([model(part) for part in enlarged])


def alexnet() -> Losses:
    values = measurements.calibrated(*_trained(Run("cifar10", plain=True)))
    ways = {BEFORE: "untempered", TEMPERED: "tempered", CALIBRATED: "dlm", "The same under the elbo loss": "elbo"}
    return {"A deterministic AlexNet, trained here": {way: [values[f"{name}_nll"]] for way, name in ways.items()}}


def batchnorm() -> Losses:
    """Each posterior with its saved statistics, and with those of shuffled batches of 125."""
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    torch.manual_seed(0)
    train, test = ((x[rows].float() / 16, y[rows]) for rows in torch.randperm(len(y)).split(1200))
    blocks = [nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU()) for _ in range(2)]
    q = dlm.MeanField(nn.Sequential(*blocks, nn.Linear(64, 10)))
    dlm.fit(q, train, epochs=100, lr=0.01)
    found = {"An MLP with BatchNorm on the digits": _both_ways(q, test)}

    prepared, q = _trained(Run("cifar10", "preresnet20", epochs=8))
    dlm.fit(q, prepared.train.data, epochs=0, augment=prepared.train.augment)
    order = torch.randperm(prepared.test.examples)
    test = prepared.test.data[0][order], prepared.test.data[1][order]
    return found | {"PreResNet20 on CIFAR-10": _both_ways(q, test)}


def _both_ways(q: dlm.MeanField, test: Pair) -> dict[str, list[float]]:
    losses = {}
    for way, q.batch_statistics in ("Saved statistics", False), ("Statistics of shuffled batches of 125", True):
        losses[way] = [dlm.evaluate(q, test, batch_size=125)["nll"]]
    return losses


def _trained(run: Run) -> tuple[PreparedRun, dlm.MeanField]:
    store, prepared = Store(), PreparedRun(run)
    scheduler.ensure([run], store)
    return prepared, prepared.trained(run, store)


if __name__ == "__main__":
    result = {"resnet": resnet, "alexnet": alexnet, "batchnorm": batchnorm}[sys.argv[1]]()
    stored = json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}
    RESULTS.write_text(json.dumps(stored | {sys.argv[1]: result}, indent=1) + "\n")
    print(result)
