"""GPyTorch's sparse Gaussian process, under both objectives and all three likelihoods."""

import warnings
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn.functional import logsigmoid

from dlm.engine.batches import endless_rows
from dlm.paper.applications.common import BATCH, Choices, Pair, Prediction, Predictor, deviation
from dlm.paper.sweep import CLASSES, OWN_NOISE

with warnings.catch_warnings(action="ignore"):  # of its own use of torch.jit
    import gpytorch
    from gpytorch import kernels, variational

INDUCING = 64
_nodes, _weights = np.polynomial.hermite_e.hermegauss(20)
NODES = torch.tensor(_nodes).float()
WEIGHTS = torch.tensor(_weights / _weights.sum()).float()


class SparseGP(gpytorch.models.ApproximateGP):
    """Independent processes, side by side for speed: ``shape`` is (fits, outputs)."""

    def __init__(self, inducing: Tensor, shape: torch.Size) -> None:
        points, inputs = inducing.shape
        q = variational.CholeskyVariationalDistribution(points, shape, mean_init_std=0)
        inducing = inducing.repeat(*shape, 1, 1)
        super().__init__(variational.VariationalStrategy(self, inducing, q))
        rbf = kernels.RBFKernel(ard_num_dims=inputs, batch_shape=shape)
        rbf.lengthscale = inputs**0.5
        self.kernel = kernels.ScaleKernel(rbf, batch_shape=shape)
        self.raw_noise = nn.Parameter(torch.zeros(shape[0], 1))

    def forward(self, x: Tensor) -> gpytorch.distributions.MultivariateNormal:
        mean = x.new_zeros(x.shape[:-1])
        return gpytorch.distributions.MultivariateNormal(mean, self.kernel(x))


def log_terms(gp: SparseGP, likelihood: str, x: Tensor, y: Tensor) -> tuple[Tensor, Prediction]:
    """E log p for the elbo loss, and a prediction with log E p for the dlm loss."""
    f = gp(x)
    mean, spread = f.mean[:, 0], f.stddev[:, 0]  # (fits, rows)
    if likelihood == CLASSES:  # by Gauss-Hermite quadrature
        logits = mean[..., None] + spread[..., None] * NODES
        log_p = logsigmoid(logits * (2 * y[:, None] - 1))
        mean_log, log_mean = log_p @ WEIGHTS, (log_p + WEIGHTS.log()).logsumexp(-1)
    else:  # in closed form. Own noise is the mean of a second process.
        noise = deviation(f.mean[:, 1] if likelihood == OWN_NOISE else gp.raw_noise)
        mean_log = Normal(mean, noise).log_prob(y) - (spread / noise) ** 2 / 2
        log_mean = Normal(mean, noise.hypot(spread)).log_prob(y)
    return mean_log, Prediction(log_mean, mean, spread)


def fit_all(train: Pair, likelihood: str, choices: Choices, steps: int, seed: int) -> Predictor:
    """The fits share their start and their batches, and no parameter."""
    x, y = train
    shape = torch.Size([len(choices), 2 if likelihood == OWN_NOISE else 1])
    gp = SparseGP(x[:INDUCING], shape)
    is_dlm = torch.tensor([objective == "dlm" for objective, _ in choices])
    etas = torch.tensor([eta for _, eta in choices])
    adam = torch.optim.Adam(gp.parameters(), lr=0.03, fused=True)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    for rows in islice(endless_rows(len(y), BATCH, seed), steps):
        mean_log, found = log_terms(gp, likelihood, x[rows], y[rows])
        losses = -torch.where(is_dlm, found.log_p.mean(1), mean_log.mean(1))
        kl = gp.variational_strategy.kl_divergence().sum(1)
        adam.zero_grad()
        (losses + etas * kl / len(y)).sum().backward()
        adam.step()
        cosine.step()

    @torch.no_grad()
    def predict(x: Tensor, y: Tensor) -> list[Prediction]:
        _, found = log_terms(gp.eval(), likelihood, x, y)
        return [Prediction(*of_one_fit) for of_one_fit in zip(*found)]

    return predict
