"""Building a network by its name, be it ours or a user's."""

import inspect

import torch
from torch import Tensor, nn

from dlm import networks
from dlm.jobs import user_code
from dlm.jobs.scales import SCALES
from dlm.support.errors import InputError


def build_network(name: str, scale: str, x: Tensor, classes: int) -> nn.Module:
    """Ours or a user's, checked on the two examples in ``x``."""
    width = SCALES[scale].resnet_width if name == "preresnet20" else SCALES[scale].width
    offered = {"width": width, "features": x[0].numel()}
    offered |= {"size": x.shape[-1], "channels": x.shape[1]} if x.ndim == 4 else {}
    outputs = classes or 2  # for regression, a mean and a log standard deviation
    build = user_code.load(name) if ":" in name else getattr(networks, name)
    try:
        accepted = inspect.signature(build).parameters
        network = build(outputs, **{key: value for key, value in offered.items() if key in accepted})
        with torch.no_grad():  # this also gives lazy layers their shapes
            shape = tuple(network.eval()(x.to(next(network.parameters()).dtype)).shape)
    except Exception as error:  # the user's code
        raise InputError(
            f"{name} fails on inputs shaped {tuple(x.shape)} ({type(error).__name__}: {error}): "
            "it must be a function of the number of outputs that returns an nn.Module"
        ) from None
    if shape not in ([(2, outputs)] if classes else [(2,), (2, 1), (2, 2)]):
        raise InputError(f"{name} gives outputs shaped {shape} for 2 examples; they must be (2, {outputs})")
    return network
