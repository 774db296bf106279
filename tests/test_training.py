"""fit, evaluate, and their randomness."""

import math
import sys
from collections import UserDict
from functools import partial
from itertools import count

import pytest
import torch
from sklearn.metrics import brier_score_loss, log_loss
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, IterableDataset, Subset, SubsetRandomSampler, TensorDataset

import dlm
from dlm import evaluation
from dlm.engine.randomness import stream


@pytest.fixture
def data():
    x = torch.randn(41, 4)
    return x, (x[:, 0] > 0).long()


def posterior():
    torch.manual_seed(3)
    return dlm.MeanField(nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 2)))


def ready_made(data):
    return list(zip(*(part.split(10) for part in data)))


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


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
        (lambda data: DataLoader(TensorDataset(*data), batch_sampler=[range(9), range(9, 20)]), 20),
        (lambda data: DataLoader(ready_made(data), batch_size=None), 41),
        (lambda data: DataLoader(ready_made(data), collate_fn=lambda items: items[0]), 41),
        (lambda data: DataLoader(TensorDataset(*data), None, sampler=[[0, 1, 2], [3, 4]]), 5),
        (lambda data: DataLoader(Stream(list(zip(*data))), 7), 41),
        (lambda data: Stream(list(zip(*data))), 41),
    ],
)
def test_the_kl_is_summed_over_weights_and_divided_by_n(data, wrap, examples):
    q = posterior()
    kl = dlm.regularizers.kl(q.mu, q.variance).item()
    (row,) = dlm.fit(q, wrap(data), epochs=1, lr=1e-12, eta=0.5)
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
    + [{name: -1} for name in ("eta", "lr", "samples", "batch_size", "epochs", "max_norm", "max_variance")]
    + [{name: -1} for name in ("schedule", "prior_variance", "examples", "patience", "max_gradient_norm")],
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
    expected = {"nll": entropy, "rmse": 0.2, "coverage": 0.9}
    assert dlm.evaluate(q, (x, y), likelihood="gaussian") == pytest.approx(expected, abs=0.06)
    assert dlm.evaluate(q, (x, y), likelihood="gaussian", level=0.5)["coverage"] == pytest.approx(0.5, abs=0.06)


def test_fits_of_one_epoch_see_the_batches_and_noise_of_one_long_fit(data):
    options = {"lr": 1e-20, "batch_size": 8}  # the weights stand still, so only the randomness sets the loss
    expected, q, losses = dlm.fit(posterior(), data, epochs=4, **options), posterior(), []
    for _ in range(2):
        losses += [dlm.fit(q, data, epochs=1, **options)[0]["loss"] for _ in range(2)]
        q.save("q")
        q = posterior().load("q")
    assert losses == [row["loss"] for row in expected] and len(set(losses)) == 4


def test_fits_of_one_epoch_reach_the_exact_posterior():
    x = torch.eye(4).repeat(16, 1)  # orthogonal columns, so the exact posterior is mean-field
    y = x @ torch.tensor([0.3, -0.2, 0.4, 0.0]) + 0.5 * torch.randn(64)
    q, likelihood = dlm.MeanField(nn.Linear(4, 1, bias=False), rho=-3.0), partial(dlm.likelihoods.gaussian, noise=0.5)
    for lr in 50 * [0.03] + 100 * [0.005]:
        dlm.fit(q, (x, y), epochs=1, lr=lr, eta=1, batch_size=32, samples=16, likelihood=likelihood)
    precision = 16 / 0.5**2 + 1 / 0.05
    torch.testing.assert_close(q.mu, x.T @ y / 0.5**2 / precision, rtol=0, atol=0.04)
    torch.testing.assert_close(q.sigma, torch.full((4,), precision**-0.5), rtol=0.15, atol=0)


def test_after_a_nan_the_posterior_has_its_last_finite_weights_and_its_mode(data):
    q, expected, calls = posterior().eval(), posterior(), count(1)
    with pytest.raises(FloatingPointError, match="epoch 3"):
        dlm.fit(q, data, augment=lambda x, _: x * math.nan if next(calls) == 3 else x)
    dlm.fit(expected, data, epochs=2)
    torch.testing.assert_close(q.state_dict(), expected.state_dict(), rtol=0, atol=0)
    with pytest.raises(RuntimeError):
        dlm.fit(q, (data[0][:, :3], data[1]))
    assert not q.training and not q.module.training


def test_the_prior_variance_and_n_may_be_stated(data):
    q = posterior()
    kl = dlm.regularizers.kl(q.mu, q.variance, prior_variance=2).item()
    (row,) = dlm.fit(q, data, epochs=1, lr=1e-12, eta=1, prior_variance=2, examples=1000)
    assert row["objective"] - row["loss"] == pytest.approx(kl / 1000, rel=1e-4)


def test_an_option_that_cannot_apply_is_not_ignored(data):
    with pytest.raises(ValueError, match="prior_variance"):
        dlm.fit(posterior(), data, regularizer="eb", prior_variance=1)
    with pytest.raises(ValueError, match="validation"):
        dlm.fit(posterior(), data, patience=3)
    with pytest.raises(ValueError, match="level"):
        dlm.evaluate(posterior(), data, level=0.5)
    for function in dlm.fit, dlm.evaluate, dlm.predict:
        with pytest.warns(UserWarning, match="batch_size"):
            function(posterior(), DataLoader(TensorDataset(*data), 41), batch_size=16)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("constant", 4), ("linear", 1 + 0.75 + 0.5 + 0.25), ("cosine", 2.5), (lambda done: done, 1.5)],
)
def test_the_rate_follows_its_schedule(schedule, factors, data):
    q = posterior()
    start = q.mu.detach().clone()
    constant_slope = {"objective": lambda log_lik: 0 * log_lik.sum(), "regularizer": lambda mu, _: mu.sum()}
    dlm.fit(q, data, epochs=4, lr=0.1, schedule=schedule, **constant_slope)  # Adam then moves by the rate itself
    torch.testing.assert_close(start - q.mu, torch.full_like(start, 0.1 * factors))


def test_the_gradient_is_clipped(data):
    q = posterior()
    dlm.fit(q, data, epochs=1, max_gradient_norm=0.01)
    assert torch.cat([q.mu.grad, q.rho.grad]).norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("patience", [None, 3])
def test_validation_leaves_the_best_epoch_and_does_not_change_training(patience, data):
    q, shorter, (x, y) = posterior(), posterior(), data
    noisy = x, torch.where(torch.arange(len(y)) % 5 == 0, 1 - y, y)  # on which confidence soon costs
    history = dlm.fit(q, data, epochs=30, lr=0.05, validation=noisy, patience=patience)
    best = min(history, key=lambda row: row["validation_nll"])
    assert 1 < best["epoch"] < 27 and len(history) == (best["epoch"] + patience if patience else 30)
    assert dlm.evaluate(q, noisy)["nll"] == best["validation_nll"]
    dlm.fit(shorter, data, epochs=best["epoch"], lr=0.05)
    assert torch.equal(q.mu, shorter.mu)


@pytest.mark.parametrize(
    ("terminal", "progress", "shown"),
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_progress_shows_on_a_terminal(terminal, progress, shown, data, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    dlm.fit(posterior(), data, epochs=2, progress=progress)
    assert bool(capsys.readouterr().err) == shown


class ByKeyword(nn.Linear):
    def forward(self, mask, values):
        return super().forward(values * mask)


class ByDict(nn.Linear):
    def forward(self, batch):
        return super().forward(batch["values"] * batch["mask"])


@pytest.mark.parametrize("module", [ByKeyword, ByDict])
@pytest.mark.parametrize("form", ["one dict", "a dict and targets", "a Dataset", "a DataLoader"])
def test_dict_batches_train_as_tensors_do(form, module, data):
    (x, y), mask = data, torch.rand(41, 4) > 0.2
    inputs, tensors = {"values": x, "mask": mask}, (x * mask, y)
    rows = [UserDict(values=x[i], mask=mask[i], labels=y[i]) for i in range(41)]
    dicts, tensors = {
        "one dict": (inputs | {"labels": y}, tensors),
        "a dict and targets": ((UserDict(inputs), y), tensors),
        "a Dataset": (Subset(rows, range(41)), tensors),
        "a DataLoader": (DataLoader(rows, 8), DataLoader(TensorDataset(*tensors), 8)),
    }[form]
    q, expected = dlm.MeanField(module(4, 2)), dlm.MeanField(nn.Linear(4, 2))
    expected.load_state_dict(q.state_dict())
    assert dlm.fit(q, dicts, epochs=2, batch_size=8) == dlm.fit(expected, tensors, epochs=2, batch_size=8)
    assert dlm.evaluate(q, dicts) == dlm.evaluate(expected, tensors)


def test_a_dicts_only_input_reaches_an_ordinary_module_as_a_tensor(data):
    named = {"image": data[0], "label": data[1]}
    assert dlm.fit(posterior(), named, epochs=2) == dlm.fit(posterior(), data, epochs=2)


def test_data_that_is_not_numbers_is_refused(data):
    for bad in {"text": 41 * ["words"], "labels": data[1]}, ready_made(data):
        with pytest.raises(ValueError, match="not an array of numbers"):
            dlm.fit(posterior(), bad)


def test_data_without_targets_or_that_runs_dry_is_refused(data):
    with pytest.raises(ValueError, match="no targets"):
        dlm.fit(posterior(), {"input": data[0], "answer": data[1]})
    with pytest.raises(ValueError, match="only once"):
        dlm.fit(posterior(), Stream(zip(*data)))


@pytest.mark.parametrize("kind", ["tensors", "loader", "stream"])
def test_an_objective_gets_the_outputs_the_targets_and_the_share_of_steps_done(kind):
    x, y, seen = torch.randn(9, 4), torch.randint(3, (9,)), []

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return zip(x, y)

    def loss(log_lik, progress, targets, outputs):
        torch.testing.assert_close(log_lik, dlm.likelihoods.categorical(outputs, targets))
        seen.append(progress)
        return -log_lik.mean()

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 3)
    data = {"tensors": (x, y), "loader": loader, "stream": Stream()}[kind]
    dlm.fit(dlm.MeanField(torch.nn.Linear(4, 3)), data, objective=loss, epochs=2, batch_size=3)
    assert seen == [step / 6 for step in range(6)]


def test_annealing_rises_over_40_steps_and_then_falls_linearly_to_zero(request):
    rates = []
    hook = register_optimizer_step_pre_hook(lambda adam, *_: rates.append(adam.param_groups[0]["lr"]))
    request.addfinalizer(hook.remove)
    data = torch.randn(20, 2), torch.randint(2, (20,))
    dlm.fit(dlm.MeanField(torch.nn.Linear(2, 2)), data, schedule="anneal", epochs=10, batch_size=2, lr=0.6, samples=1)
    assert rates == pytest.approx([0.015 * step for step in range(1, 41)] + [0.01 * left for left in range(60, 0, -1)])
