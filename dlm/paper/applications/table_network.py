"""Our mean-field network, under both objectives and all three likelihoods."""

import math
from functools import partial

import torch
from torch import Tensor

import dlm
from dlm.engine.batched_mlp import BatchedMLP
from dlm.engine.randomness import stream
from dlm.paper.applications.common import BATCH, Choices, Pair, Prediction, Predictor, deviation, fit_mlp
from dlm.paper.sweep import CLASSES, OWN_NOISE

TEST_DRAWS = 100


def log_likelihood(q: BatchedMLP, outputs: Tensor, y: Tensor, kind: str) -> Tensor:
    """``outputs`` is (samples, rows, 2). Only own noise reads the second output."""
    mean = outputs[..., 0]
    if kind == CLASSES:
        return dlm.likelihoods.bernoulli(mean, y)
    raw = outputs[..., 1] if kind == OWN_NOISE else q.get_parameter("raw_noise")
    return dlm.likelihoods.gaussian((mean, deviation(raw).log()), y)


def fit_network(train: Pair, likelihood: str, objective: str, eta: float, steps: int, seed: int) -> BatchedMLP:
    epochs = math.ceil(steps / math.ceil(len(train[1]) / BATCH))
    options = {"objective": objective, "eta": eta, "epochs": epochs}
    log_p = partial(log_likelihood, kind=likelihood)
    return fit_mlp(train, 2, torch.zeros(()), log_p, seed, batch_size=BATCH, **options)


def fit_all(train: Pair, likelihood: str, choices: Choices, steps: int, seed: int) -> Predictor:
    fitted = [fit_network(train, likelihood, *choice, steps, seed) for choice in choices]

    @torch.no_grad()
    def predict(q: BatchedMLP, x: Tensor, y: Tensor) -> Prediction:
        outputs = q(x, samples=TEST_DRAWS, generator=stream(seed, "test"))
        log_p = dlm.objectives.log_mean_exp(log_likelihood(q, outputs, y, likelihood))
        return Prediction(log_p, outputs[..., 0].mean(0), outputs[..., 0].std(0))

    return lambda x, y: [predict(q, x, y) for q in fitted]
