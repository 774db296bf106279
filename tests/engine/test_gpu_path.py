"""What can be tested of the GPU path without a GPU."""

from copy import deepcopy
from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd

import dlm
from benchmarks import gpu
from dlm import training
from dlm.engine import randomness
from dlm.engine.batches import Batches
from dlm.engine.precision import PRECISIONS, without_tf32
from dlm.engine.step import Compiled, Eager, Recipe
from dlm.jobs.prepared_run import CropAndFlip
from dlm.schedules import Clock
from tests.test_posterior import Recurrent

NETWORKS = pytest.mark.parametrize("name", ["alexnet", "preresnet20"])


def posterior(name):
    return dlm.MeanField(getattr(dlm.networks, name)(10, width=1 / 8, size=16))


@pytest.fixture
def compiler(monkeypatch):
    """Has torch.compile trace both passes but generate no code. Lists the forward graphs."""

    class Compiler:
        graphs = []

        def forward(self, graph, inputs):
            self.graphs.append(graph)
            return make_boxed_func(graph)

        def backward(self, graph, inputs):
            return make_boxed_func(graph)

    compiler = Compiler()
    backend = aot_autograd(fw_compiler=compiler.forward, bw_compiler=lambda *given: compiler.backward(*given))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    return compiler


def break_backward(compiler):
    def fail(graph, inputs):
        raise RuntimeError("no kernel for the backward pass")

    compiler.backward = fail


@NETWORKS
@pytest.mark.filterwarnings("error:running eagerly")
def test_one_draw_compiles_once_and_trains_as_eager_code_does(name, compiler):
    eager = posterior(name).double()
    compiled, data = deepcopy(eager), (torch.randn(10, 3, 16, 16), torch.randint(10, (10,)))  # batches of 4, 4 and 2
    options = {"objective": "dlm", "smoothing": 0.001, "epochs": 2, "batch_size": 4, "samples": 3}
    torch.testing.assert_close(dlm.fit(compiled, data, compile=True, **options), dlm.fit(eager, data, **options))
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict())
    (graph,) = compiler.graphs
    convolutions = [node for node in graph.graph.nodes if node.target is torch.ops.aten.convolution.default]
    assert len(convolutions) == sum(isinstance(layer, nn.Conv2d) for layer in eager.module.modules())


@pytest.mark.filterwarnings("error:running eagerly")
def test_an_objective_with_outputs_and_progress_compiles_once_and_trains_as_eager_code_does(compiler):
    def loss(log_lik, outputs, progress):
        return -log_lik.mean() - progress * outputs.var(0).mean()

    module, data = nn.Linear(4, 3), (torch.randn(6, 4), torch.randint(3, (6,)))
    torch.testing.assert_close(*(dlm.fit(dlm.MeanField(module), data, objective=loss, compile=each) for each in (0, 1)))
    assert len(compiler.graphs) == 1


@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_a_model_that_does_not_compile_runs_eagerly(failing, compiler):
    module = Recurrent() if failing == "forward" else nn.Sequential(nn.Flatten(), nn.Linear(12, 3))
    data = torch.randn(6, 3, 4), torch.randint(3, (6,))
    break_backward(compiler)
    with pytest.warns(UserWarning, match="running eagerly"):
        history = dlm.fit(dlm.MeanField(module), data, epochs=3, compile=True)
    assert history == dlm.fit(dlm.MeanField(module), data, epochs=3)
    assert bool(compiler.graphs) == (failing == "backward")


def test_a_module_that_counts_its_calls_runs_eagerly(compiler):
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x) / self.calls

    with pytest.warns(UserWarning, match="running eagerly.*Recompile"):
        history = dlm.fit(dlm.MeanField(Counting(4, 3)), (torch.randn(6, 4), torch.randint(3, (6,))), compile=True)
    assert len(history) == 20


def test_a_failure_after_compiling_stops_and_names_the_way_out(compiler):
    def fail(*inputs):
        raise RuntimeError("operation failed due to a previous error during capture")

    compiler.backward = lambda graph, inputs: make_boxed_func(fail)
    with pytest.raises(RuntimeError, match="during capture.*--no-compile"):
        dlm.fit(dlm.MeanField(nn.Linear(4, 3)), (torch.randn(6, 4), torch.randint(3, (6,))), epochs=3, compile=True)


@pytest.mark.filterwarnings("error:running eagerly")
def test_a_float32_block_keeps_float32_gradients_when_compiled_under_bfloat16(compiler):
    class Exact(nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu", enabled=False):
                return super().forward(x)

    module, batch, gradients = Exact(16, 3), [torch.randn(32, 16), torch.randint(3, (32,))], []
    for route in Eager, Compiled:
        q = dlm.MeanField(module)
        step = route(training.Step(q, Recipe(precision="bfloat16"), 32))
        for _ in range(2):
            step(torch.ones(2, len(q.mu)), batch)
        gradients.append(q.mu.grad)
    assert compiler.graphs
    torch.testing.assert_close(*gradients)


def test_the_seed_reaches_the_generator_of_any_kind_of_gpu(monkeypatch):
    states, device = [torch.Generator().get_state()], torch.device("mps")
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: states[-1])
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: states.append(state))
    monkeypatch.setattr(
        randomness, "stream", lambda seed, purpose, epoch, device=None: torch.Generator().manual_seed(seed)
    )
    with randomness.global_stream(7, "dropout", device=device):
        assert torch.equal(states[-1], torch.Generator().manual_seed(7).get_state())
    assert torch.equal(states[-1], states[0])


@pytest.mark.parametrize(
    "build", [lambda: dlm.networks.preresnet20(10), lambda: dlm.networks.mlp(3, features=3, width=3 / 256)]
)
def test_every_weight_of_every_draw_is_aligned(build):
    q, offsets = dlm.MeanField(build()), []
    for layer in q.module.modules():
        layer.register_forward_pre_hook(lambda layer, _: offsets.extend(p.data_ptr() % 16 for p in layer.parameters()))
    q(torch.randn(2, 3, 4, 4) if len(q.mu) > 1000 else torch.randn(2, 3), samples=4)
    assert set(offsets) == {0}


@pytest.mark.parametrize("before", ["tf32", "ieee"])
def test_float32_does_not_mean_tf32_and_the_users_setting_returns(before, request):
    cudnn, seen = torch.backends.cudnn, []
    request.addfinalizer(lambda: setattr(cudnn, "allow_tf32", True))
    cudnn.conv.fp32_precision = before
    q, data = dlm.MeanField(nn.Linear(2, 2)), (torch.randn(4, 2), torch.randint(2, (4,)))
    q.module.register_forward_hook(lambda *_: seen.append((cudnn.allow_tf32, cudnn.conv.fp32_precision)))
    q.mu.register_hook(lambda _: seen.append((cudnn.allow_tf32, cudnn.conv.fp32_precision)))
    dlm.fit(q, data, epochs=1, samples=1)
    dlm.evaluate(q, data, samples=1)
    dlm.predict(q, data[0], samples=1)
    assert seen == 4 * [(False, "ieee")] and cudnn.conv.fp32_precision == before


@pytest.mark.parametrize("before", ["highest", "high", "medium"])
def test_matrix_products_are_exact_too_and_the_users_setting_returns(before, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(before)
    with without_tf32():
        assert not torch.backends.cuda.matmul.allow_tf32 and torch.get_float32_matmul_precision() == "highest"
    assert torch.get_float32_matmul_precision() == before


def test_predicting_with_batchnorm_reads_nothing_back():
    q = dlm.MeanField(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)))
    dlm.fit(q, (torch.randn(8, 3), torch.randint(2, (8,))), epochs=1)
    assert q.to("meta").eval()(torch.empty(5, 3, device="meta"), samples=2).shape == (2, 5, 2)


@pytest.mark.parametrize("likelihood", ["categorical", "bernoulli", "gaussian"])
def test_scoring_needs_no_float64_on_the_device(likelihood):
    class OnDevice(torch.Tensor):
        """Lacks float64, as Apple's GPUs do."""

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            if function is torch.Tensor.cpu:
                return result.as_subclass(torch.Tensor)
            assert not (isinstance(result, cls) and result.dtype == torch.float64)
            return result

    q, x, y = dlm.MeanField(nn.Linear(2, 1)), torch.randn(4, 2), torch.randint(2, (4,))
    expected = dlm.evaluate(q, (x, y), likelihood=likelihood)
    q.module.register_forward_hook(lambda _, inputs, output: output.as_subclass(OnDevice))
    assert dlm.evaluate(q, (x, y), likelihood=likelihood) == expected


@NETWORKS
def test_an_epoch_reads_nothing_back(name):
    q = posterior(name).to("meta")  # a meta tensor has no values, so any read raises
    data = torch.empty(6, 3, 16, 16, device="meta"), torch.empty(6, dtype=torch.long, device="meta")
    batches = Batches(data, 4, shuffle=True, augment=CropAndFlip(2, torch.empty(3, device="meta")))
    recipe = Recipe(objective=dlm.objectives.dlm_loss, samples=1, max_norm=3, max_variance=0.1)
    route = Eager(training.Step(q, recipe, 6))
    assert training.train_epoch(route, batches, torch.optim.Adam(q.parameters()), 1, Clock()).is_meta
    assert q.rho.grad.is_meta


def test_bfloat16_trains_close_to_float32_and_keeps_the_posterior_in_float32():
    x = torch.randn(64, 8)
    module, losses = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.SiLU(), nn.Linear(16, 2)), []
    for precision in PRECISIONS:
        q = dlm.MeanField(module)
        losses.append(dlm.fit(q, (x, (x[:, 0] > 0).long()), epochs=10, precision=precision)[-1]["loss"])
        assert q.mu.dtype == torch.float32
    assert 0 < abs(losses[0] - losses[1]) < 0.005


def test_the_gpu_check_passes_on_the_cpu(capsys):
    assert gpu.main(["--device", "cpu", "--scale", "smoke", "--no-compile"]) == 0
    assert "ok     preresnet20 rho gradient, short batch, bfloat16, eager" in capsys.readouterr().out


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_gpu_check_finds_a_step_without_noise(precision, monkeypatch):
    draws = dlm.MeanField.draws
    monkeypatch.setattr(dlm.MeanField, "draws", lambda q, noise: draws(q, 0 * noise))
    checks = gpu.agreement("alexnet", "smoke", "cpu", precision, compiled=False)
    assert f"alexnet rho gradient, whole batch, {precision}, eager" in [
        check.label for check in checks if not check.passed
    ]


@pytest.mark.parametrize("fault", [None, "backward", "switched off"])
@pytest.mark.filterwarnings("ignore:running eagerly")
def test_the_gpu_check_takes_no_eager_step_for_a_compiled_one(fault, compiler, monkeypatch, capsys):
    if fault == "backward":
        break_backward(compiler)
    elif fault == "switched off":
        monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    assert gpu.main(["--device", "cpu", "--scale", "smoke", "--network", "alexnet", "--no-timing"]) == (
        1 if fault else 0
    )
    lines = capsys.readouterr().out.splitlines()
    assert not any("preresnet20" in line for line in lines) and lines[0].startswith("ok") and "eager" in lines[0]
    assert any("gradient" in line and "compiled" in line for line in lines) == (fault is None)
