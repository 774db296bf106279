"""AlexNet's faster route on a CPU. It computes what the plain layers compute, up to rounding.

The convolutional layers take the batch in pieces that stay in the cache, and the linear layers take it whole.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from dlm import networks
from dlm.engine.cpu_layers import SiluThenPool, convolve

CACHED_ACTIVATIONS = 2**21  # of the first layer, in one piece: 32 images in the paper's AlexNet
LINEAR = 16  # the position of AlexNet's first linear layer
FREE = ("training", "in_channels", "out_channels")  # the settings in which layers may differ from the paper's


def route(module: nn.Module, inputs: tuple[Any, ...]) -> nn.Module:
    """A module with the same layers, to call on ``inputs`` under each weight sample: ``module``, or a faster one."""
    x = inputs[0] if len(inputs) == 1 else None
    if not (isinstance(x, Tensor) and x.is_cpu and x.ndim == 4 and len(x)) or torch.compiler.is_compiling():
        return module
    if not is_alexnet(module) or x.shape[2] % 4 or x.shape[3] % 4:  # it pools twice
        return module
    return FastAlexNet(module, x)


def is_alexnet(module: nn.Module) -> bool:
    """Whether it begins with AlexNet's convolutional layers, with no edit or hook that the route would pass by."""
    return type(module) is nn.Sequential and _form(module) == _paper_form()


class FastAlexNet(nn.Sequential):
    """Shares the layers of ``module``. It prepares the batch ``x`` once, for all the weight samples."""

    def __init__(self, module: Any, x: Tensor) -> None:
        super().__init__()
        self._modules = module._modules
        if torch.is_autocast_enabled("cpu") and x.dtype != torch.float64:
            x = x.to(torch.get_autocast_dtype("cpu"))
        count = math.ceil(module[0].out_channels * x[:, 0].numel() / CACHED_ACTIVATIONS)
        self.pieces = [piece.permute(2, 3, 0, 1).contiguous() for piece in x.tensor_split(min(count, len(x)))]

    def forward(self, _: Tensor) -> Any:
        layers, dtype = list[Any](self), self.pieces[0].dtype
        first, second, third, fourth, fifth = [  # converted once, for all the pieces
            (layer.weight.to(dtype, memory_format=torch.channels_last), layer.bias.to(dtype))
            for layer in layers[:LINEAR]
            if hasattr(layer, "weight")
        ]
        features = []
        for x in self.pieces:
            x = SiluThenPool.apply(convolve(x, *first))
            x = SiluThenPool.apply(convolve(x, *second))
            x = silu(convolve(x, *third))
            x = silu(convolve(x, *fourth))
            x = convolve(x, *fifth)
            features.append(x.flatten(0, 1).flatten(1).T.contiguous().view(x.shape[2], -1))
        x = silu(torch.cat(features))  # its gradient is faster in this layout
        for layer in layers[LINEAR:]:
            x = layer(x)
        return x


def _form(module: Any) -> list[tuple[Any, ...]]:
    """All that decides what the convolutional layers compute, besides their widths and their weights."""
    return [
        (
            type(layer),
            {name: value for name, value in vars(layer).items() if not name.startswith("_") and name not in FREE},
            [name for name, weight in layer._parameters.items() if weight is not None],
            any(value for name, value in vars(layer).items() if name.endswith("_hooks")),
        )
        for layer in [module, *module][: LINEAR + 1]
    ]


@cache
def _paper_form() -> list[tuple[Any, ...]]:
    with torch.device("meta"):  # which draws no random numbers
        return _form(networks.alexnet(10))
