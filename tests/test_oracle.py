"""Every value of oracle.json: 50-digit arithmetic for the losses, the authors' code for the networks."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch

import dlm
from dlm.objectives import dlm_loss, elbo_loss

ORACLE = json.loads(Path(__file__).with_name("oracle.json").read_text())
LOSSES = {
    "elbo_loss": elbo_loss,
    "dlm_loss": dlm_loss,
    "elbo_loss_smoothed": partial(elbo_loss, smoothing=0.001),
    "dlm_loss_smoothed": partial(dlm_loss, smoothing=0.001),
    "elbo_loss_smoothed_after_averaging": partial(elbo_loss, smoothing=0.001, smooth_after=True),
}
VALUES = [(case, name) for case, entry in ORACLE["cases"].items() for name in entry["expected"]]


def compute(case, name, dtype):
    inputs = ORACLE["cases"][case]["inputs"]
    logits, mu, variance = (
        torch.tensor(inputs[key], dtype=dtype, requires_grad=True) for key in ("logits", "mu", "variance")
    )
    if name in LOSSES:
        return LOSSES[name](dlm.likelihoods.categorical(logits, torch.tensor(inputs["labels"]))), [logits]
    return getattr(dlm.regularizers, name)(mu, variance), [mu, variance]


@pytest.mark.parametrize(("case", "name"), VALUES)
def test_value_in_float64(case, name):
    value, _ = compute(case, name, torch.float64)
    assert value.item() == pytest.approx(ORACLE["cases"][case]["expected"][name], rel=1e-13)


@pytest.mark.parametrize(("case", "name"), VALUES)
def test_value_and_gradient_are_finite_in_float32(case, name):
    value, inputs = compute(case, name, torch.float32)
    assert value.item() == pytest.approx(ORACLE["cases"][case]["expected"][name], rel=1e-5)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(value, inputs))


def wave(n, a):
    k = torch.arange(n)
    return ((k**2 % 10007 * a + 31 * k + 7) % 10007).double() / 10007 - 0.5


@pytest.mark.parametrize("name", ORACLE["networks"])
def test_network_gives_the_authors_logits(name):
    entry = ORACLE["networks"][name]
    q = dlm.MeanField(getattr(dlm.networks, name)(entry["classes"]).double())
    assert len(q.mu) == entry["parameters"]
    q.mu.data = entry["weight_scale"] * wave(entry["parameters"], entry["weight_a"])
    logits = q.outputs(torch.zeros(1, len(q.mu)), 4 * wave(9216, entry["input_a"]).view(3, 3, 32, 32))[0]
    torch.testing.assert_close(logits, torch.tensor(entry["logits"], dtype=torch.float64), rtol=0, atol=1e-10)


@pytest.mark.parametrize(("name", "count"), [("alexnet", 1_511_332), ("preresnet20", 278_132)])
def test_weights_for_100_classes(name, count):
    assert sum(p.numel() for p in getattr(dlm.networks, name)(100).parameters()) == count
