"""Changes to a problem that must leave the answer alone, or change it in a known way, on random cases."""

import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.distributions import Categorical

import dlm

pytestmark = pytest.mark.parametrize("seed", range(4))


def linear(weight):
    layer = nn.Linear(weight.shape[1], len(weight), bias=False)
    layer.weight.data = weight.clone()
    return layer


def test_other_units_shift_the_loss_and_scale_the_error_and_the_interval(seed):
    torch.manual_seed(seed)
    unit = 1000.0 ** (seed - 1.5)
    x, weight = torch.randn(50, 3), torch.randn(1, 3)
    y = x @ weight[0] + torch.randn(50)
    q = dlm.MeanField.from_pretrained(linear(weight))
    q.set_sigma(torch.rand(3))
    usual, in_units = (partial(dlm.likelihoods.gaussian, noise=noise) for noise in (1.0, unit))

    scores = dlm.evaluate(q, (x, y), likelihood=usual)
    expected = {"nll": scores["nll"] + math.log(unit), "rmse": unit * scores["rmse"], "coverage": scores["coverage"]}
    assert dlm.evaluate(q, (unit * x, unit * y), likelihood=in_units) == pytest.approx(expected, rel=1e-4)

    ends = dlm.predict(q, x, likelihood=usual).interval()
    scaled = dlm.predict(q, unit * x, likelihood=in_units).interval()
    torch.testing.assert_close([end / unit for end in scaled], ends, rtol=1e-4, atol=1e-4)


def test_renumbering_the_classes_changes_no_score(seed):
    torch.manual_seed(seed)
    x, y, weight, order = torch.randn(60, 3), torch.randint(5, (60,)), torch.randn(5, 3), torch.randperm(5)

    def scores(weight, y):
        q = dlm.MeanField.from_pretrained(linear(weight))
        q.set_sigma(torch.zeros(15))
        return dlm.evaluate(q, (x, y))

    assert scores(weight[order], order.argsort()[y]) == pytest.approx(scores(weight, y), rel=1e-5)


def test_calibration_undoes_any_scaling_of_the_logits(seed):
    torch.manual_seed(seed)
    x, weight = torch.randn(200, 3), torch.randn(4, 3)
    y = Categorical(logits=x @ weight.T).sample()

    def probabilities(factor):
        return dlm.predict(dlm.calibrate(linear(factor * weight), (x, y), steps=10), x, samples=10).probabilities

    torch.testing.assert_close(probabilities(100.0 ** (seed - 1.5)), probabilities(1.0), rtol=0, atol=0.005)


def test_the_order_of_the_examples_changes_no_prediction(seed):
    torch.manual_seed(seed)
    q, x, order = dlm.MeanField(dlm.networks.mlp(4, features=3), rho=-1.0), torch.randn(30, 3), torch.randperm(30)
    usual, shuffled = (dlm.predict(q, rows, samples=10, batch_size=7) for rows in (x, x[order]))
    torch.testing.assert_close(vars(shuffled), {name: values[order] for name, values in vars(usual).items()})
