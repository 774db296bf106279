"""Keys, scales and the campaign's order."""

from dataclasses import fields
from pathlib import Path

import pytest

from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES, is_evaluated
from dlm.paper import variants as v
from tests.helpers import write_image_set


def test_keys_never_change():
    base = Run("cifar10")
    variants = v.ELBO, v.DLM, v.DLM_FROM_ELBO, v.bounded(v.DLM, 19), v.TO_DLM
    assert [variant.job(base).key for variant in variants] == [
        "cifar10-small-alexnet-elbo-s0-a0a649c80a",
        "cifar10-small-alexnet-dlm-s0-ef57ce069e",
        "cifar10-small-alexnet-dlm-s0-311ae92732",
        "cifar10-small-alexnet-dlm-s0-0cce661a4b",
        "cifar10-small-alexnet-path-s0-b87ad6da6e",
    ]


def test_a_key_ignores_how_a_value_was_typed():
    typed = Run("CIFAR-10", "AlexNet", "Small", "ELBO", seed="0", epochs=60.0, eta="1e-1", lr=0.003, smoothing=-0.0)
    assert typed.key == Run("cifar10").key


def test_every_field_enters_the_key():
    base = Run("cifar10", smoothing=0.1, bound=9)
    changes = {
        "dataset": "svhn", "network": "mlp", "scale": "paper", "objective": "dlm", "seed": 1, "epochs": 3,
        "lr": 0.1, "batch_size": 9, "eta": 1, "samples": 2, "regularizer": "eb", "smoothing": 0.2,
        "smooth_after": True, "bound": 8, "variance_bound": "paper", "start_std": 0.2, "parent": base, "train_size": 99,
        "schedule": "anneal", "prior_variance": 1, "bayesian": "20",
    }  # fmt: skip
    runs = [base, *(base.but(**{name: value}) for name, value in changes.items())]
    runs += [base.but(objective="power", power=t) for t in (0.25, 0.5)]
    runs += [base.but(train_size=99, steps=7), Run(), Run(plain=True)]
    Path("t.csv").write_text("a,b\n")
    runs += [Run("t.csv", target="a"), Run("t.csv", target="b"), Run("t.csv", target="a", task="regression")]
    write_image_set("own", Path())
    runs += [Run("own.npz"), Run("own.npz", flip=True)]
    assert len({run.key for run in runs}) == len(runs)
    assert {field.name for field in fields(Run)} == {*changes, "steps", "plain", "power", "target", "task", "flip"}


def test_a_users_network_enters_the_key_with_the_local_modules_it_imports():
    Path("layers.py").write_text("WIDTH = 1")
    Path("mine.py").write_text("import torch\nfrom layers import WIDTH")
    keys = {Run(network="mine:build").key}
    for file in "layers.py", "mine.py":
        Path(file).write_text(Path(file).read_text() + "\nDEPTH = 2")
        keys.add(Run(network="mine:build").key)
    assert len(keys) == 3


@pytest.mark.parametrize(
    ("run", "epochs"),
    [
        (Run("cifar10"), 60),
        (Run("stl10"), 120),
        (Run("stl10", "preresnet20"), 60),
        (Run("stl10", parent=Run("stl10")), 30),
        (Run("stl10", scale="paper"), 500),
    ],
)
def test_lengths(run, epochs):
    assert run.length == epochs


def test_evaluated_epochs():
    evaluated = [epoch for epoch in range(31) if is_evaluated(epoch, 30, SCALES["small"])]
    assert evaluated == [0, 1, 2, 5, 10, 15, 20, 25, 26, 27, 28, 29, 30]


def test_the_matched_scale_starts_as_the_protocol_says():
    write_image_set()
    run = Run("cifar10", scale="matched")
    q = PreparedRun(run).posterior(run)
    assert len(q.mu) / 10_000 == pytest.approx(27.5, abs=0.05) and q.mu.norm().item() == pytest.approx(71, abs=0.5)
    assert run.but(start_std=0.135) == run != run.but(start_std=0.1)
    assert run.but(network="preresnet20").start_deviation == run.but(scale="small").start_deviation == 0.1
