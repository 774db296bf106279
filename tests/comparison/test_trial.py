"""The parts of one fit of a comparison."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader, TensorDataset

from dlm import MeanField, likelihoods, networks, objectives, schedules, training
from dlm.comparison import baselines, fitting, side_by_side
from dlm.engine.batched_mlp import BatchedMLP


def test_the_batched_mlp_has_the_outputs_and_gradients_of_the_plain_one():
    module, x = networks.mlp(3, features=5, width=1 / 32).double(), torch.randn(7, 5).double()
    posteriors = MeanField(module, rho=-1), BatchedMLP(module, rho=-1)
    noise = posteriors[0].noise(4)
    outputs = [q.outputs(noise, x) for q in posteriors]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().sum(), (q.mu, q.rho)) for q, y in zip(posteriors, outputs))
    )


def test_the_linear_model_is_scikit_learns():
    x = torch.randn(150, 4)
    y = (x[:, :3] + torch.randn(150, 3)).argmax(1)
    predict, chosen, _, _ = baselines.linear((x[:100], y[:100]), (x[100:], y[100:]), 3)
    expected = LogisticRegression(C=1 / chosen["penalty"], tol=1e-8).fit(x[:100].numpy(), y[:100].numpy())
    np.testing.assert_allclose(predict(x).probabilities, expected.predict_proba(x.numpy()), atol=2e-3)


def test_rounds_see_every_row_once_before_any_twice():
    rounds = fitting.Rounds((torch.arange(50), torch.arange(50)), batch_size=9, steps=2, seed=0)
    assert sorted(row for _ in range(3) for x, _ in rounds for row in x.tolist()) == list(range(50))


def test_fits_side_by_side_end_as_each_would_alone():
    module, x = networks.mlp(2, features=3, width=1 / 32).double(), torch.randn(90, 3).double()
    y = 3 * x[:, 0].sin() + torch.randn(90) / 3
    options = {"seed": 3, "epochs": 12, "lr": 0.1, "schedule": schedules.BY_NAME["cosine"], "samples": 4}
    options |= {"prior_variance": 0.1, "examples": 60, "likelihood": likelihoods.gaussian, "max_gradient_norm": 1.0}
    options |= {"validation": (x[60:], y[60:]), "patience": 2}
    loader = DataLoader(TensorDataset(x[:60], y[:60]), 20)
    losses, etas = [objectives.dlm_loss, objectives.elbo_loss, objectives.elbo_loss], [0.1, 30, 0]
    together = [BatchedMLP(module, rho) for rho in (-3, -3, side_by_side.PLAIN_RHO)]
    curves = side_by_side.fit(together, loader, losses, etas, **options)
    assert len(set(map(len, curves))) > 1
    alone = BatchedMLP(module, -3), BatchedMLP(module, -3), MeanField(module, bayesian=[])
    for q, twin, loss, eta, curve in zip(alone, together, losses, etas, curves):
        history = training.fit(q, loader, objective=loss, eta=eta, **options)
        assert [row["validation_nll"] for row in history] == pytest.approx(curve, abs=1e-3)
        torch.testing.assert_close(twin.mu, q.mu if len(q.mu) else q.plain, atol=1e-3, rtol=0)


def test_boosting_gives_every_class_a_chance_even_one_that_training_lacks():
    x = torch.randn(120, 2)
    y = torch.where(x[:, 0] > 0, 2, 0).index_fill(0, torch.tensor([119]), 1)
    chances = baselines.boosting((x[:100], y[:100]), (x[100:], y[100:]), 3).predict(x).probabilities
    assert chances.min() > 0 and (chances.argmax(1) == y).float().mean() > 0.95


def test_alexnet_starts_with_a_far_stronger_signal_than_torchs_own_start_gives():
    x = torch.randn(32, 3, 16, 16)
    ours, torchs = fitting.start("elbo", "alexnet", "small", 0, x, 3).module, networks.alexnet(3, width=1 / 4, size=16)
    assert ours(x).std(0).mean() > 100 * torchs(x).std(0).mean()
