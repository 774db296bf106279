"""Properties that the mathematics guarantees, in float64."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence

import dlm
from dlm.engine.batched_mlp import BatchedMLP
from dlm.engine.step import Recipe
from dlm.objectives import dlm_loss, effective_samples, elbo_loss, power_loss
from dlm.paper.studies import exact
from dlm.training import Step


def test_the_elbo_reaches_the_mean_field_optimum_of_bayesian_linear_regression():
    x = torch.randn(64, 3).double() @ torch.tensor([[1, 0.5, 0], [0, 1, 0.3], [0, 0, 0.2]]).double()
    y = x @ torch.tensor([0.3, -0.2, 0.4]).double() + 0.5 * torch.randn(64)
    precision = x.T @ x / 0.5**2 + torch.eye(3) / 0.05
    q = dlm.MeanField(nn.Linear(3, 1, bias=False).double(), rho=-2.0)
    options = {"eta": 1, "batch_size": 32, "samples": 8, "likelihood": partial(dlm.likelihoods.gaussian, noise=0.5)}
    for seed, lr in enumerate([0.03, 0.004]):
        dlm.fit(q, (x, y), epochs=150, lr=lr, seed=seed, **options)
    torch.testing.assert_close(q.mu, precision.inverse() @ x.T @ y / 0.5**2, rtol=0, atol=0.02)
    torch.testing.assert_close(q.sigma, precision.diag().rsqrt(), rtol=0.06, atol=0)


@pytest.mark.parametrize("eta", [0, 3])
def test_dlm_reaches_the_optimum_of_the_theory_chapters_model_which_is_not_the_elbos(eta):
    """y ~ N(θ, 1) under the prior N(0, 1). The posterior predicts N(μ, 1 + σ²), so its dlm loss has a closed form."""
    y = 1.5 + 1.5 * torch.randn(30).double()

    def objective(point):
        mu, variance = point[0], np.exp(point[1])
        loss = (np.log(1 + variance) + (y - mu).square().mean().item() / (1 + variance)) / 2
        return loss + eta * (variance + mu**2 - np.log(variance) - 1) / 2 / len(y)

    mu, log_variance = minimize(objective, [0, 0]).x
    if eta == 0:  # the predictive distribution then has the data's mean and variance
        assert (mu, 1 + np.exp(log_variance)) == pytest.approx((y.numpy().mean(), y.numpy().var()), rel=1e-3)
    q = BatchedMLP(nn.Sequential(nn.Flatten(), nn.Linear(1, 1)).double(), rho=0.0)  # θ is the bias, as x is 0
    options = {"eta": eta, "prior_variance": 1, "likelihood": "gaussian", "schedule": "linear"}
    dlm.fit(q, (torch.zeros(30, 1), y), objective="dlm", samples=2000, epochs=200, lr=0.1, **options)
    assert (q.mu[1].item(), q.variance[1].item()) == pytest.approx((mu, np.exp(log_variance)), rel=0.05)
    assert q.variance[1] > 5 * eta / (len(y) + eta)  # the ELBO's optimum


def test_the_elbo_gradient_is_the_mean_of_single_sample_gradients():
    q = dlm.MeanField(dlm.networks.preresnet20(3, width=1 / 8).double(), rho=-2.0)
    x, y, noise = torch.randn(4, 3, 8, 8).double(), torch.randint(3, (4,)), q.noise(3)

    def gradient(rows):
        q.zero_grad()
        Step(q, Recipe(), 9)(rows, [x, y])
        return torch.cat([q.mu.grad, q.rho.grad])

    torch.testing.assert_close(gradient(noise), torch.stack([gradient(row) for row in noise.split(1)]).mean(0))


@pytest.mark.parametrize("seed", range(10))
def test_the_power_loss_falls_from_the_elbo_loss_to_the_dlm_loss(seed):
    torch.manual_seed(seed)
    log_lik = -(3.0**seed) * torch.rand(5, 7).double()
    losses = torch.stack([power_loss(log_lik, t=t) for t in (0, 0.1, 0.25, 0.5, 1)])
    assert (losses.diff() < 0).all()
    assert losses[0] == elbo_loss(log_lik) and losses[-1] == dlm_loss(log_lik)
    torch.testing.assert_close(power_loss(log_lik, t=1e-7 / 3**seed), losses[0], rtol=1e-6, atol=0)
    torch.testing.assert_close(elbo_loss(log_lik[:1]), dlm_loss(log_lik[:1]))
    assert max(loss(log_lik, 0.001) for loss in (elbo_loss, dlm_loss, power_loss)) <= -np.log(0.001) + 1e-12


@pytest.mark.parametrize("seed", range(5))
def test_each_further_sample_lowers_the_mean_dlm_loss(seed):
    """Burda et al. (2016), Theorem 1. Over all subsets of a fixed set of samples it holds exactly."""
    torch.manual_seed(seed)
    log_lik = -(3.0**seed) * torch.rand(6, 7).double()
    means = [
        np.mean([dlm_loss(log_lik[list(subset)]).item() for subset in combinations(range(6), size)])
        for size in range(1, 7)
    ]
    assert means[0] == pytest.approx(elbo_loss(log_lik).item())
    assert (np.diff(means) < 0).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_two_kinds_of_uncertainty_add_up_to_the_entropy_and_disagreement_is_at_most_log_samples(seed):
    torch.manual_seed(seed)
    q = dlm.MeanField(nn.Linear(3, 20).double(), rho=3.0 * seed - 6)
    p = dlm.predict(q, 10 * torch.randn(40, 3).double(), samples=3)
    torch.testing.assert_close(p.epistemic + p.aleatoric, Categorical(p.probabilities).entropy())
    assert (p.aleatoric >= 0).all() and (p.epistemic <= np.log(3) + 1e-12).all()


def test_the_kl_is_the_sum_that_torch_gives():
    mu, sigma = torch.randn(50).double(), torch.rand(50).double()
    expected = kl_divergence(Normal(mu, sigma), Normal(mu * 0, mu * 0 + 0.3)).sum()
    torch.testing.assert_close(dlm.regularizers.kl(mu, sigma**2, prior_variance=0.09), expected)


def test_the_gaussian_likelihood_is_torchs():
    outputs, y = torch.randn(3, 5, 4).double(), torch.randn(5, 2).double()
    gaussian = dlm.likelihoods.gaussian
    torch.testing.assert_close(
        gaussian(outputs, y), Normal(outputs[..., :2], outputs[..., 2:].exp()).log_prob(y).sum(-1)
    )
    torch.testing.assert_close(
        gaussian(outputs[..., :1], y[:, 0], noise=2), Normal(outputs[..., 0], 2).log_prob(y[:, 0])
    )


def test_effective_samples_run_from_one_to_all():
    assert effective_samples(torch.zeros(5, 2)) == pytest.approx(5)
    assert effective_samples(torch.tensor([[0.0], [-900], [-900]])) == 1


def test_the_exact_estimates_behind_claim_26_are_the_packages():
    p, _ = exact.quadrature(2.0)
    elbo, direct, weights = exact.estimates(2.0, 2)
    log_lik = torch.cartesian_prod(torch.tensor(p), torch.tensor(p)).log().T
    assert (elbo.mean(), direct.mean(), weights.sum()) == pytest.approx(
        (elbo_loss(log_lik).item(), dlm_loss(log_lik).item(), 1)
    )
