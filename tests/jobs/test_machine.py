"""Choosing devices, among made-up GPUs."""

import pytest
import torch

from dlm.jobs.machine import Machine
from dlm.jobs.prepared_run import PreparedRun
from dlm.jobs.run import Run
from dlm.jobs.trainer import recipe
from dlm.support.errors import InputError

TOO_OLD = "no kernel image is available"


@pytest.fixture
def gpus(monkeypatch):
    """Sets the GPUs that torch counts, by whether each can run a kernel."""

    def install(*working):
        def ones(size, device):
            if not working[torch.device(device).index]:
                raise RuntimeError(f"CUDA error: {TOO_OLD}\nand some advice on debugging")
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(working))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
        monkeypatch.setattr(torch, "ones", ones)

    return install


@pytest.mark.parametrize(
    ("working", "choice", "devices"),
    [
        ((), "auto", ["cpu"]),
        ((True, True), "auto", ["cuda:0", "cuda:1"]),
        ((False, True), "cuda:1", ["cuda:1"]),
        ((False,), "cpu", ["cpu"]),
    ],
)
def test_the_choice_covers_its_gpus_or_else_the_cpu(working, choice, devices, gpus, capsys):
    gpus(*working)
    assert Machine(choice).devices() == devices and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("working", "resolved"), [((False,), Machine("cpu", "float32")), ((False, True), Machine("cuda:1", "bfloat16"))]
)
def test_a_gpu_that_torch_counts_but_cannot_use_is_passed_over_with_the_reason(working, resolved, gpus, capsys):
    gpus(*working)
    assert Machine().resolved("paper") == resolved
    (note,) = capsys.readouterr().err.splitlines()
    assert "cuda:0" in note and TOO_OLD in note


@pytest.mark.parametrize(("working", "cause"), [((), "no device cuda here"), ((False,), TOO_OLD)])
def test_a_gpu_that_was_asked_for_never_gives_way_to_the_cpu(working, cause, gpus):
    gpus(*working)
    with pytest.raises(InputError, match=cause):
        Machine("cuda").devices()


@pytest.mark.parametrize("has_it", [False, True])
def test_only_the_paper_scale_takes_bfloat16_and_only_from_hardware_that_has_it(has_it, gpus, monkeypatch):
    gpus(True)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    assert Machine("cpu").resolved("paper").precision == ("bfloat16" if has_it else "float32")
    assert {
        Machine(device).resolved(scale).precision for device in ("cpu", "cuda") for scale in ("small", "matched")
    } == {"float32"}


def test_only_a_gpu_compiles_and_only_if_allowed():
    prepared = PreparedRun(Run(scale="smoke"))
    assert not recipe(None, prepared).compile
    prepared.device = torch.device("cuda")
    assert recipe(None, prepared).compile and not recipe(None, prepared, compile=False).compile


def test_a_node_without_git_still_describes_itself(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert Machine("cpu", "float32").describe().commit is None
