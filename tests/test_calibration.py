"""calibrate, on cases whose best answer is known."""

import math

import pytest
import torch
from scipy.optimize import minimize_scalar
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import dlm


@pytest.fixture
def overconfident():
    """A module whose logits are four times the true ones, and held-out data."""
    module = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
    module[2].weight.data *= 16
    x = torch.randn(600, 4)
    return module, (x, torch.distributions.Categorical(logits=module.eval()(x) / 4).sample())


@pytest.mark.parametrize(("steps", "objective"), [(0, "dlm"), (30, "dlm"), (30, "elbo")])
def test_it_keeps_the_weights_and_ends_no_worse_than_a_temperature(steps, objective, overconfident):
    module, (x, y) = overconfident
    logits = module(x).detach()
    best = minimize_scalar(lambda t: cross_entropy(logits / t, y).item(), bounds=(1, 9), method="bounded")
    q = dlm.calibrate(module.train(), (x, y), steps=steps, objective=objective)
    assert best.x == pytest.approx(4, rel=0.2) and dlm.evaluate(q, (x, y))["nll"] <= best.fun + 1e-5
    assert torch.equal(q.mu, nn.utils.parameters_to_vector(module.parameters()))
    assert module.training and all(weight.grad is None for weight in module.parameters())


def test_it_saves_loads_and_trains_on_like_any_posterior(overconfident, capsys):
    module, (x, y) = overconfident
    q = dlm.calibrate(module, DataLoader(TensorDataset(x, y), 200), bayesian="2", steps=5, progress=True)
    q.save("q")
    again = dlm.MeanField.from_pretrained(module, bayesian="2").load("q")
    assert list(q.by_name(q.sigma)) == ["2.weight", "2.bias"] and capsys.readouterr().err
    assert dlm.predict(again, x).probabilities.max(1).values.mean() < module(x).softmax(-1).max(1).values.mean() - 0.1
    assert dlm.evaluate(again, (x, y)) == dlm.evaluate(q, (x, y))
    dlm.fit(q, (x, y), epochs=1)
    assert not torch.equal(q.mu, again.mu) and not torch.equal(q.plain, again.plain)


@pytest.mark.parametrize("unit", [1, 50_000])
def test_the_dlm_loss_finds_the_spread_that_made_the_data_and_the_elbo_loss_does_not(unit):
    module, x = nn.Linear(1, 1, bias=False), 2 * torch.randn(1000, 1)
    module.weight.data.fill_(unit)
    y = unit * ((1 + 0.3 * torch.randn(1000)) * x[:, 0] + 0.3 * torch.randn(1000))
    direct, elbo = (dlm.calibrate(module, (x, y), objective=loss, samples=20, steps=80) for loss in ("dlm", "elbo"))
    assert direct.sigma.item() / unit == pytest.approx(0.3, rel=0.2) and elbo.sigma.item() / unit < 0.05
    assert dlm.predict(direct, x[:1]).aleatoric.item() ** 0.5 / unit == pytest.approx(0.3, rel=0.25)
    assert dlm.evaluate(direct, (x, y), samples=100)["coverage"] == pytest.approx(0.9, abs=0.04)


def test_yes_or_no_labels_and_tokens_get_their_temperature():
    module, x = nn.Linear(2, 3), torch.randn(300, 5, 2)
    logits = module(x).detach() * 3
    labels = torch.distributions.Categorical(logits=logits).sample()
    labels[:, -1] = -100
    for y, likelihood in (labels, None), (logits.sigmoid().bernoulli(), "bernoulli"):
        q = dlm.calibrate(module, (x, y), likelihood=likelihood, steps=3)
        expected = logits.sigmoid() if likelihood else logits.softmax(-1)
        torch.testing.assert_close(dlm.predict(q, x, samples=10).probabilities, expected, atol=0.08, rtol=0)


def test_data_that_cannot_calibrate_is_refused(overconfident):
    module, (x, y) = overconfident
    causes = {
        "examples correctly": (x, module(x).argmax(1)),
        "likelihood=": (x, torch.rand(600, 3)),
        "NaN": (x * math.nan, y),
    }
    for cause, data in causes.items():
        with pytest.raises(ValueError, match=cause):
            dlm.calibrate(module, data)
