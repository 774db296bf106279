"""The tuned path computes what the plain loop computes."""

from functools import partial

import pytest
import torch
from torch import nn

import dlm
from benchmarks import baseline
from dlm.engine import cpu_layers, fast_cpu, step
from dlm.engine.precision import outputs
from dlm.engine.step import Recipe
from dlm.training import Step

NETWORKS = {
    "small AlexNet": lambda: (dlm.networks.alexnet(10, width=1 / 4, size=16), 16),
    "wide AlexNet": lambda: (dlm.networks.alexnet(10, size=16), 16),
    "AlexNet on an odd size": lambda: (dlm.networks.alexnet(10, width=1 / 8, size=28), 28),
    "PreResNet20": lambda: (dlm.networks.preresnet20(10, width=1 / 2), 16),
}


@pytest.mark.parametrize("objective", ["elbo", "dlm"])
@pytest.mark.parametrize("name", NETWORKS)
def test_loss_and_gradients_equal_the_baseline(name, objective):
    torch.manual_seed(0)
    network, size = NETWORKS[name]()
    q = dlm.MeanField(network.double(), rho=-3.0)
    x, y, noise = torch.randn(7, 3, size, size).double(), torch.randint(10, (7,)), q.noise(3)
    x[:2, :, :8] = 0  # flat regions tie in the max-pool
    tuned = Step(q, Recipe(objective=dlm.objectives.BY_NAME[objective]), 500)
    ours, _ = tuned.reduce(tuned.evaluate(noise, [x, y])[0])
    plain = baseline.loss(baseline.plain(network), q.mu, q.rho, noise, x, y, objective)
    plain = plain + baseline.penalty(q.mu, q.rho, 500)
    torch.testing.assert_close(ours, plain, rtol=1e-12, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(v, [q.mu, q.rho]) for v in (ours, plain)), rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 1), (4, 4), (5, 8)])
@pytest.mark.parametrize("kernel", [2, 3])
@pytest.mark.parametrize("batch", [1, 3])
def test_the_batch_as_one_wide_image_gives_a_convolution_and_its_gradients(height, width, kernel, batch):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(5, 4, kernel).double(), torch.randn(batch, 5, height, width).double().requires_grad_()
    plain = conv(nn.functional.pad(x, [kernel - 2, 1] * 2))
    fast = cpu_layers.convolve(x.permute(2, 3, 0, 1).contiguous(), conv.weight, conv.bias).permute(2, 3, 0, 1)
    torch.testing.assert_close(fast, plain)
    weights = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, *conv.parameters()], weights) for y in (fast, plain)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("mean", [-4, -1, 2])
def test_fused_pooling_equals_torchs_even_where_inputs_tie(dtype, mean):
    torch.manual_seed(0)
    x = (mean + torch.randn(6, 8, 8, 12).mul(3).round() / 2).to(dtype).requires_grad_()  # few values, so many ties
    plain = nn.functional.max_pool2d(nn.functional.silu(x), 2)
    fused = cpu_layers.SiluThenPool.apply(x.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)
    torch.testing.assert_close(fused, plain)
    weights = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in (fused, plain)))


def test_softplus_is_as_exact_as_float32_allows():
    x = torch.cat([torch.linspace(-60, 60, 10_001), torch.tensor([40.0, 1e4])]).requires_grad_()
    ours, exact = cpu_layers.softplus(x), torch.logaddexp(x.double(), torch.zeros(()))
    torch.testing.assert_close(ours.double(), exact, rtol=3e-7, atol=0)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), x)[0], x.sigmoid(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_batch_taken_in_pieces_has_the_plain_loops_gradient(precision, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(fast_cpu, "CACHED_ACTIVATIONS", 4 * 16 * 16 * 12)
    network = nn.Sequential(*dlm.networks.alexnet(10, width=1 / 4, size=16)[:16], nn.Linear(16 * 4 * 3, 10))
    q, x, y = dlm.MeanField(network, rho=-3.0), torch.randn(11, 3, 16, 12), torch.randint(10, (11,))
    assert len(fast_cpu.route(q.module, (x,)).pieces) == 3
    noise = q.noise(3)
    Step(q, Recipe(objective=dlm.objectives.dlm_loss, eta=0, precision=precision), 500)(noise, [x, y])
    plain = torch.autograd.grad(baseline.loss(network, q.mu, q.rho, noise, x, y, "dlm"), q.mu)[0]
    for ours, exact in zip(q.by_name(q.mu.grad).values(), q.by_name(plain).values()):
        assert (ours - exact).norm() < (1e-5 if precision == "float32" else 0.15) * exact.norm()


@pytest.mark.parametrize("name", ["alexnet", "preresnet20"])
def test_logits_are_not_rounded_to_bfloat16(name):
    q = dlm.MeanField(getattr(dlm.networks, name)(10, width=1 / 8, size=16))
    logits = outputs(q, q.noise(2), [torch.randn(4, 3, 16, 16)], "bfloat16")
    assert (logits != logits.bfloat16()).float().mean() > 0.9


@pytest.mark.parametrize(
    ("options", "at_once"),
    [
        ({}, 1),
        ({"eta": 0.0}, 1),
        ({"smoothing": 0.1, "regularizer": "eb"}, 1),
        ({"objective": "dlm"}, 3),
        ({"objective": partial(dlm.objectives.elbo_loss, smoothing=0.1, smooth_after=True)}, 3),
    ],
)
def test_only_the_elbo_is_taken_draw_by_draw_and_trains_as_with_all_at_once(options, at_once, monkeypatch):
    torch.manual_seed(0)
    network = nn.Sequential(dlm.networks.preresnet20(10, width=1 / 8), nn.Dropout(0.2)).double()
    data, results, held = (torch.randn(8, 3, 16, 16), torch.randint(10, (8,))), [], []

    def likelihood(outputs, y):
        held.append(len(outputs))
        return dlm.likelihoods.categorical(outputs, y)

    for large in 10**9, 1:
        monkeypatch.setattr(step, "LARGE_BATCH", large)
        q = dlm.MeanField(network, rho=-3.0)
        results.append((dlm.fit(q, data, likelihood=likelihood, samples=3, epochs=2, **options), q.state_dict()))
    assert (held[0], held[-1]) == (3, at_once)
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "edit",
    [
        lambda network: None,
        lambda network: network.__setitem__(1, nn.ReLU()),
        lambda network: setattr(network[3], "bias", None),
        lambda network: setattr(network[6], "padding", (1, 0, 1, 0)),
        lambda network: network[0].requires_grad_(False),
        lambda network: network[4].register_forward_hook(lambda layer, inputs, output: 100 * output),
        lambda network: network.register_forward_hook(lambda layer, inputs, output: 100 * output),
        lambda network: network[-1].register_forward_hook(lambda layer, inputs, output: 100 * output),
    ],
)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_edited_alexnet_computes_its_own_layers(edit, precision):
    torch.manual_seed(0)
    network, x = dlm.networks.alexnet(10, size=8), torch.randn(2, 3, 8, 8)
    assert type(network) is nn.Sequential
    for weight in network.parameters():
        nn.init.normal_(weight, std=0.1)
    edit(network)
    q, plain = dlm.MeanField(network), network(x)
    ours = outputs(q, torch.zeros(1, len(q.mu)), [x], precision)[0]
    assert (ours - plain).norm() < (1e-5 if precision == "float32" else 0.03) * plain.norm()
