"""From a digit's upper half, predict its lower half, with a likelihood that takes the pixels as independent."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

import dlm
from dlm.datasets import loading
from dlm.engine.batched_mlp import BatchedMLP
from dlm.engine.randomness import stream
from dlm.jobs.run import Run
from dlm.paper.applications.common import Pair, deviation, fit_mlp
from dlm.paper.sweep import ETAS
from dlm.support.errors import InputError

HALF = 32  # pixels
TEST_DRAWS = 100
EPOCHS = {"small": 150, "smoke": 1}


def log_likelihood(q: BatchedMLP, means: Tensor, y: Tensor) -> Tensor:
    """Each pixel has a Gaussian of its own, with one learnt standard deviation."""
    log_std = deviation(q.get_parameter("raw_noise")).log().expand_as(means)
    return dlm.likelihoods.gaussian((means, log_std), y)


def fit_network(train: Pair, objective: str, eta: float, epochs: int, seed: int) -> BatchedMLP:
    raw_noise = torch.full((HALF,), -1.0)
    options = {"objective": objective, "eta": eta, "epochs": epochs, "samples": 10}
    return fit_mlp(train, HALF, raw_noise, log_likelihood, seed, **options)


def halves(seed: int) -> list[Pair]:
    """Training, validation and test digits, as upper and lower halves. The seed picks the validation fifth."""
    source = loading.read("digits")
    rest, test = (torch.tensor(part.x).float() / 16 for part in (source.train, source.test))
    rest = rest[torch.randperm(len(rest), generator=stream(seed, "rows"))]
    validation, train = rest.tensor_split([len(rest) // 5])
    return [(part[:, :HALF], part[:, HALF:]) for part in (train, validation, test)]


@torch.no_grad()
def _nll(q: BatchedMLP, data: Pair, seed: int) -> float:
    means = q(data[0], samples=TEST_DRAWS, generator=stream(seed, "test"))
    return dlm.objectives.dlm_loss(log_likelihood(q, means, data[1])).item()


def fits(run: Run) -> list[dict[str, Any]]:
    if run.dataset != "digits":
        raise InputError("this experiment is made for the digits: leave out the data set")
    train, validation, test = halves(run.seed)
    rows = []
    for objective, eta in product(("elbo", "dlm"), ETAS):
        q = fit_network(train, objective, eta, EPOCHS[run.scale], run.seed)
        rows.append(
            {
                "objective": objective,
                "eta": eta,
                "validation_nll": _nll(q, validation, run.seed),
                "test_nll": _nll(q, test, run.seed),
            }
        )
    return rows
