"""fit, evaluate, and their randomness."""

import math

import pytest
import torch
from sklearn.metrics import brier_score_loss, log_loss
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import dlm
from dlm import evaluation
from dlm.randomness import stream


@pytest.fixture
def data():
    x = torch.randn(41, 4)
    return x, (x[:, 0] > 0).long()


def posterior():
    torch.manual_seed(3)
    return dlm.MeanField(nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 2)))


@pytest.mark.parametrize("objective", ["elbo", "dlm"])
def test_fit_learns(data, objective):
    q = posterior()
    history = dlm.fit(q, data, objective=objective, epochs=25, lr=0.03)
    assert [row["epoch"] for row in history] == list(range(1, 26))
    assert history[-1]["loss"] < history[0]["loss"] / 2 and dlm.evaluate(q, data)["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("wrap", "examples"),
    [
        (lambda data: data, 41),
        (lambda data: TensorDataset(*data), 41),
        (lambda data: DataLoader(TensorDataset(*data), 7, shuffle=True), 41),
        (lambda data: DataLoader(TensorDataset(*data), 7, sampler=SubsetRandomSampler(range(30))), 30),
    ],
)
def test_the_kl_is_summed_over_weights_and_divided_by_n(data, wrap, examples):
    q = posterior()
    kl = dlm.regularizers.kl(q.mu, q.variance).item()
    (row,) = dlm.fit(q, wrap(data), epochs=1, lr=1e-12, batch_size=7, eta=0.5)
    assert row["objective"] - row["loss"] == pytest.approx(0.5 * kl / examples, rel=1e-4)


def test_the_seed_alone_sets_the_result_and_the_global_generator_is_untouched(data):
    def trained(source, seed, other_seed):
        q = posterior()
        state = torch.manual_seed(other_seed).get_state()
        dlm.fit(q, source, epochs=2, batch_size=8, seed=seed)
        dlm.evaluate(q, data)
        assert torch.equal(torch.get_rng_state(), state)
        return q.mu

    loader = DataLoader(TensorDataset(*data), 8, shuffle=True)
    for source in data, TensorDataset(*data), loader:
        assert torch.equal(trained(source, 0, 1), trained(source, 0, 2))
        assert not torch.equal(trained(source, 0, 1), trained(source, 1, 1))


def test_the_objectives_are_paired_so_that_one_draw_makes_them_equal(data):
    pair = [posterior(), posterior()]
    for q, objective in zip(pair, ["elbo", "dlm"]):
        dlm.fit(q, data, objective=objective, epochs=3, samples=1, batch_size=8)
    torch.testing.assert_close(pair[0].state_dict(), pair[1].state_dict())


def test_streams_keep_their_first_draws():
    assert torch.randperm(8, generator=stream(0, "batches", 1)).tolist() == [6, 7, 2, 3, 5, 1, 0, 4]
    noise = dlm.MeanField(nn.Linear(4, 4)).noise(2, stream(0, "noise", 1))
    assert noise[:, 0].tolist() == pytest.approx([-1.083222, -1.562786], abs=1e-5)


def test_bounds_hold_after_training(data):
    q = posterior()
    dlm.fit(q, data, epochs=9, lr=0.5, eta=5, max_norm=0.1, max_variance=0.001)
    assert q.mu.norm() <= 0.1 + 1e-6 and q.variance.max().item() == pytest.approx(0.001)


def test_a_nan_stops_training(data):
    data[0][3, 0] = math.nan
    with pytest.raises(FloatingPointError, match="epoch 1"):
        dlm.fit(posterior(), data)


@pytest.mark.parametrize(
    "bad",
    [{"objective": "dml"}, {"regularizer": "l2"}, {"likelihood": "t"}, {"precision": "half"}, {"smoothing": 1}]
    + [{name: -1} for name in ("eta", "lr", "samples", "batch_size", "epochs", "max_norm", "max_variance")],
)
def test_a_bad_option_is_named(data, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        dlm.fit(posterior(), data, **bad)


def test_probabilities_are_averaged_and_scores_are_scikit_learns():
    logits, y = 3 * torch.randn(4, 50, 3).double(), torch.randint(3, (50,))
    scores = evaluation.score([(logits[:, :49], y[:49]), (logits[:, 49:], y[49:])], dlm.likelihoods.categorical)
    p = logits.softmax(-1).mean(0)
    assert scores["nll"] == pytest.approx(log_loss(y, p.numpy()))
    assert scores["nll"] != pytest.approx(log_loss(y, logits.mean(0).softmax(-1).numpy()), rel=0.05)
    assert scores["brier"] == pytest.approx(brier_score_loss(y, p.numpy()))
    assert scores["accuracy"] == (p.argmax(1) == y).double().mean()


def test_calibration_error_on_a_case_worked_by_hand():
    logits = torch.tensor([[0.9, 0.1]] * 2 + [[0.3, 0.7]] * 2).log()[None]  # right half the time, then always
    scores = evaluation.score([(logits, torch.tensor([0, 1, 1, 1]))], dlm.likelihoods.categorical)
    assert scores["calibration_error"] == pytest.approx((0.4 + 0.3) / 2)


def test_regression_learns_its_noise():
    x = torch.randn(500, 1)
    y, q = 0.5 * x[:, 0] + 0.2 * torch.randn(500), dlm.MeanField(nn.Linear(1, 2))
    dlm.fit(q, (x, y), likelihood="gaussian", lr=0.05, epochs=30)
    entropy = math.log(2 * math.pi * math.e * 0.04) / 2
    assert dlm.evaluate(q, (x, y), likelihood="gaussian") == pytest.approx({"nll": entropy, "rmse": 0.2}, abs=0.06)
