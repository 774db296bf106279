"""AlexNet's GPU route, run on the CPU without its compiler and its graphs. benchmarks/gpu.py checks those."""

from copy import deepcopy

import pytest
import torch

import dlm
from benchmarks import baseline, speed
from dlm import fast_gpu
from dlm.experiments.compute.prepared_run import PreparedRun
from dlm.experiments.paths import data_folder
from dlm.experiments.records.jobs import Run


@pytest.fixture
def recordings(monkeypatch):
    """Sends AlexNet down the route. Lists each recording's batch size. As a graph does, a replay reuses its output."""
    sizes = []

    def record(function, inputs):
        sizes.append(len(inputs[0]))
        place = function(*inputs).detach()
        return function if torch.is_grad_enabled() else lambda *given: place.copy_(function(*given))

    monkeypatch.setattr(fast_gpu, "suits", lambda q: True)
    monkeypatch.setattr(fast_gpu, "_record", record)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    return sizes


@pytest.mark.parametrize(("size", "channels"), [(16, 3), (15, 1), (4, 2)])
def test_outputs_and_gradients_are_those_of_the_plain_layers(size, channels):
    plain = baseline.plain(dlm.networks.alexnet(7, width=1 / 8, size=size, channels=channels)).double()
    weights = list(plain.parameters())
    x = 10 * torch.randn(3, channels, size, size, dtype=torch.float64)  # SiLU falls before it rises
    x[0] = 1  # every window ties
    theta = torch.nn.utils.parameters_to_vector(weights)
    found = fast_gpu.logits(fast_gpu.patches(x, x.dtype), theta, [weight.shape for weight in weights])
    expected = plain(x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), weights) for y in (found, expected)))


def test_it_trains_as_eager_code_does_and_a_shorter_batch_needs_no_recording(recordings):
    eager = dlm.MeanField(dlm.networks.alexnet(10, width=1 / 8, size=8)).double()
    graphed, data = deepcopy(eager), (torch.randn(10, 3, 8, 8), torch.randint(10, (10,)))
    options = {"objective": "dlm", "epochs": 2, "batch_size": 4, "samples": fast_gpu.STREAMS + 1}
    torch.testing.assert_close(dlm.fit(graphed, data, compile=True, **options), dlm.fit(eager, data, **options))
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict())
    assert recordings == [4]


def test_a_run_measures_the_same_by_either_route(recordings):
    data_folder().mkdir(exist_ok=True)
    speed.write_noise(data_folder(), 200, 100)
    run = Run("cifar10", scale="smoke", batch_size=64)
    eager, graphed = PreparedRun(run), PreparedRun(run, compile=True)
    q = eager.posterior(run)
    assert graphed.measure(q, 1) == pytest.approx(eager.measure(q, 1), rel=1e-5)
    assert recordings == [64, 64]  # with the test's draws, and with the training set's


def test_without_a_compiler_it_warns_once_and_runs_eagerly(recordings, monkeypatch):
    def fail(function, **options):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(torch, "compile", fail)
    module, data = dlm.networks.alexnet(10, width=1 / 8, size=8), (torch.randn(6, 3, 8, 8), torch.randint(10, (6,)))
    with pytest.warns(UserWarning, match="running eagerly.*no C compiler") as caught:
        history = dlm.fit(dlm.MeanField(module), data, epochs=2, compile=True)
    assert len(caught) == 1 and history == dlm.fit(dlm.MeanField(module), data, epochs=2)
