"""AlexNet's faster route on a CPU. It computes what the plain layers compute, up to rounding.

The convolutional layers take the batch in pieces that stay in the cache, and the linear layers take it whole.
In bfloat16 the convolutions are matrix products, which torch runs faster than its own convolutions.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, silu

from dlm import networks
from dlm.engine.cpu_layers import Convolution, SiluThenPool

CACHED_ACTIVATIONS = 2**21  # of the first layer, in one piece: 32 images in the paper's AlexNet
WIDE = 64  # channels, from which SiluThenPool is faster than torch's layers in float32
LINEAR = 16  # the position of AlexNet's first linear layer
FREE = ("training", "in_channels", "out_channels")  # the settings in which layers may differ from the paper's


def route(module: nn.Module, inputs: tuple[Any, ...]) -> nn.Module:
    """A module with the same layers, to call on ``inputs`` under each weight sample: ``module``, or a faster one."""
    x = inputs[0] if len(inputs) == 1 else None
    if not (isinstance(x, Tensor) and x.is_cpu and x.ndim == 4 and len(x)) or torch.compiler.is_compiling():
        return module
    if not is_alexnet(module) or x.shape[2] % 4 or x.shape[3] % 4:  # it pools twice
        return module
    if torch.is_autocast_enabled("cpu") and x.dtype != torch.float64:
        return ByMatrixProducts(module, x)
    return ByConvolutions(module, x)


def is_alexnet(module: nn.Module) -> bool:
    """Whether it begins with AlexNet's convolutional layers, with no edit or hook that the route would pass by."""
    return type(module) is nn.Sequential and _form(module) == _paper_form()


class ByConvolutions(nn.Sequential):
    """Shares the layers of ``module``. It prepares the batch ``x`` once, for all the weight samples."""

    def __init__(self, module: Any, x: Tensor) -> None:
        super().__init__()
        self._modules = module._modules
        count = math.ceil(module[0].out_channels * x[:, 0].numel() / CACHED_ACTIVATIONS)
        self.pieces = [self.prepared(piece) for piece in x.tensor_split(min(count, len(x)))]

    def forward(self, _: Tensor) -> Any:
        layers = list(self)
        x = torch.cat(self.features(layers[:LINEAR]))
        for layer in layers[LINEAR:]:
            x = layer(x)
        return x

    def prepared(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=torch.channels_last)

    def features(self, layers: list[Any]) -> list[Tensor]:
        """For each piece, the inputs of the first linear layer."""
        is_wide = layers[0].out_channels >= WIDE
        *others, activation, flatten = (_laid_out(each) if type(each) is nn.Conv2d else each for each in layers)
        layers = [*others, flatten, activation]  # SiLU's gradient is slow when its two inputs differ in layout
        if is_wide:
            layers = [layers[0], _silu_then_pool, layers[3], _silu_then_pool, *layers[6:]]
        found = []
        for x in self.pieces:
            for layer in layers:
                x = layer(x)
            found.append(x)
        return found


class ByMatrixProducts(ByConvolutions):
    """For autocast. Feature maps are laid out (height, width, batch, channels), and weights are cast only once."""

    def prepared(self, images: Tensor) -> Tensor:
        """The 3×3 patch around each pixel, and a 1 for the bias, so that the first layer is a single product."""
        padded = pad(images.to(torch.get_autocast_dtype("cpu")), (1, 1, 1, 1)).permute(1, 2, 3, 0).contiguous()
        patches = padded.unfold(1, 3, 1).unfold(2, 3, 1).permute(4, 5, 0, 1, 2, 3).flatten(0, 2)
        return torch.cat([patches, torch.ones_like(patches[:1])])

    def features(self, layers: list[Any]) -> list[Tensor]:
        dtype, first = self.pieces[0].dtype, layers[0]
        with_bias = torch.cat([first.weight.permute(2, 3, 1, 0).flatten(0, 2), first.bias[None]]).to(dtype)
        second, *others = [Convolution(layers[at].weight.to(dtype), layers[at].bias.to(dtype)) for at in (3, 7, 10, 13)]
        found = []
        for patches in self.pieces:
            x = SiluThenPool.apply((patches.flatten(1).T @ with_bias).unflatten(0, patches.shape[1:]))
            x = SiluThenPool.apply(second(x))
            for convolution in others:
                x = silu(convolution(x))
            height, width, batch, _ = x.shape
            found.append(x.view(height * width, -1).T.contiguous().view(batch, -1))
        return found


def _laid_out(layer: Any) -> Callable[[Tensor], Tensor]:
    """The convolution with its weights channels-last, so that each piece does not convert them again."""
    weight = layer.weight.contiguous(memory_format=torch.channels_last)
    return partial(conv2d, weight=weight, bias=layer.bias, padding=layer.padding)


def _silu_then_pool(x: Tensor) -> Tensor:
    return SiluThenPool.apply(x.permute(2, 3, 0, 1)).permute(2, 3, 0, 1)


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
