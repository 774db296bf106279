"""What a user's code does on fixed inputs. A stored result holds only while its probes still agree.

A digest of code can be fooled: by a file that the code opens, or by a module that it imports as it runs.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dlm import objectives
from dlm.engine.precision import outputs
from dlm.engine.randomness import global_stream
from dlm.evaluation import mode
from dlm.jobs import function_content, user_code
from dlm.jobs.building import build_network
from dlm.jobs.job import Job
from dlm.jobs.record import Probe
from dlm.jobs.source_files import source_id
from dlm.posterior import MeanField
from dlm.support.errors import InputError

PROGRESS = (0.0, 0.1, 0.3, 0.6, 1.0)


def of_job(job: Job, x: Tensor, classes: int) -> list[Probe]:
    """A probe for each function of the user's that ``job`` needs. ``x`` is a batch of its inputs."""
    setting = {"shape": list(x.shape[1:]), "classes": classes, "scale": job.run.scale}
    return [take(kind, name, setting) | {"source": source_id(name)} for kind, name in job.own_code]


def take(kind: str, name: str, setting: dict[str, Any], function: user_code.Function | None = None) -> Probe:
    """The probe of an objective, a regularizer or a network, which is loaded by ``name`` unless it is given.

    ``setting`` holds the ``shape`` of an example, the number of ``classes`` (0 for regression) and the ``scale``.
    """
    with global_stream(0, "probe"), torch.enable_grad():
        if kind == "network":
            x = torch.randn(2, *setting["shape"])
            network = build_network(name, setting["scale"], x, setting["classes"])
            values = network(x.to(next(network.parameters()).dtype)).detach()
        else:
            values = _of_function(kind, name, function or user_code.load(name), setting["classes"])
    return {"kind": kind, "name": str(name), "setting": setting, "values": values.nan_to_num().flatten().tolist()}


@torch.no_grad()
def at_the_means(q: MeanField, shape: Sequence[int]) -> list[float]:
    """A trained network's outputs at its stored weights, for two random examples of that shape."""
    with global_stream(0, "probe"), mode(q, training=False):
        return outputs(q, torch.zeros_like(q.mu)[None], [torch.randn(2, *shape)], "float32").flatten().tolist()


def refuse_state(kind: str, name: str, setting: dict[str, Any]) -> None:
    """A function that counts its calls would start again from 0 when its run resumes from a checkpoint."""
    function = user_code.load(name)

    def state_after_a_call() -> tuple[Any, ...]:
        values = take(kind, name, setting, function)["values"]
        module = vars(sys.modules[name.rpartition(":")[0]]) if ":" in name else {}
        plain = [value for key, value in module.items() if type(value) in (int, float, list, dict) and key[:2] != "__"]
        return values, function_content.digest([function, getattr(function, "__dict__", None)]), repr(plain)

    if state_after_a_call() != state_after_a_call():  # the first call may load or cache something
        raise InputError(
            f"The {kind} {user_code.shown(name)} changes its own state when it is called, so its run could not "
            "resume exactly. For a schedule, give an objective the argument progress, which runs from 0 to 1."
        )


def _of_function(kind: str, name: str, function: user_code.Function, classes: int) -> Tensor:
    """Its values, and its gradients along a random direction. The inputs range from small to large."""
    sizes = torch.logspace(-1, 1, 8)
    logits, targets = torch.randn(5, 8, classes or 2) * sizes[:, None], torch.randn(8)
    first, second = -torch.rand(5, 8) * sizes, torch.rand(5, 8) * sizes
    found = []
    try:
        for progress in PROGRESS:
            if kind == "objective":
                labels = torch.arange(8) % classes if classes else targets
                inputs = [each.clone().requires_grad_() for each in (first, logits)]
                value = objectives.taking_any(function)(inputs[0], outputs=inputs[1], targets=labels, progress=progress)
            else:
                inputs = [each.flatten().clone().requires_grad_() for each in (first, second)]
                value = function(*inputs)
            gradients = torch.autograd.grad(value, inputs, materialize_grads=True)
            found += [value.sum(), *((each * torch.randn_like(each)).sum() for each in gradients)]
    except Exception as error:  # the user's code
        takes = "log-likelihoods shaped (samples, batch)" if kind == "objective" else "the means and the variances"
        raise InputError(
            f"{user_code.shown(name)} fails ({type(error).__name__}: {error}): "
            f"it must be a function from {takes} to one number"
        ) from None
    return torch.stack(found).detach()
