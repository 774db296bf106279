"""The paper's two networks and an MLP, as plain modules whose weights come in the authors' order."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu, silu

from dlm import winograd

WIDE = 32  # channels from which Winograd's transforms pay for a 3×3 filter


def alexnet(classes: int, *, width: float = 1.0, size: int = 32, channels: int = 3) -> nn.Module:
    """The paper's AlexNet for square images of ``size`` pixels; ``width`` scales every layer."""
    if size < 4:
        raise ValueError(f"AlexNet pools twice, so size must be at least 4, not {size}")
    c = _scaled(64, width)
    layers: list[nn.Module] = []
    for ins, outs in (channels, c), (c, 2 * c):
        layers += [nn.Conv2d(ins, outs, 3, padding=1), nn.SiLU(), nn.MaxPool2d(2)]
    for ins, outs in (2 * c, 4 * c), (4 * c, 2 * c), (2 * c, c):
        layers += [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(ins, outs, 2), nn.SiLU()]
    return AlexNet(*layers, *mlp(classes, features=c * (size // 4) ** 2, width=c / 64))


def preresnet20(classes: int, *, width: float = 1.0, size: int = 32, channels: int = 3) -> nn.Module:
    """The pre-activation ResNet of depth 20. It takes images of any ``size``."""
    c = _scaled(16, width)
    widths = [c] * 4 + [2 * c] * 3 + [4 * c] * 3
    return nn.Sequential(
        ChannelsLast(),
        nn.Conv2d(channels, c, 3, padding=1, bias=False),
        *(Block(ins, outs) for ins, outs in zip(widths, widths[1:])),
        nn.BatchNorm2d(4 * c),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * c, classes),
    )


def mlp(classes: int, *, features: int = 64, width: float = 1.0) -> nn.Sequential:
    """Two hidden layers of 256·``width`` SiLU units, on flattened inputs."""
    hidden = _scaled(256, width)
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(features, hidden),
        nn.SiLU(),
        nn.Linear(hidden, hidden),
        nn.SiLU(),
        nn.Linear(hidden, classes),
    )


def _scaled(units: int, width: float) -> int:
    if not width > 0:
        raise ValueError(f"width must be above 0, not {width}")
    return max(1, round(units * width))


class ChannelsLast(nn.Module):
    """Store images with the channels innermost, where convolutions are fastest."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)


class Block(nn.Module):
    """A pre-activation residual block. One that widens its input also halves its size."""

    def __init__(self, ins: int, outs: int) -> None:
        super().__init__()
        stride = 1 if ins == outs else 2
        self.norm1 = nn.BatchNorm2d(ins)
        self.conv1 = BlockConv(ins, outs, 3, stride, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outs)
        self.conv2 = BlockConv(outs, outs, 3, padding=1, bias=False)
        self.shortcut = None if ins == outs else nn.Conv2d(ins, outs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(relu(self.norm1(x), inplace=True))
        # The shortcut's stride is a slice: oneDNN's strided 1×1 kernel corrupts memory at few channels.
        # Slicing with the channels last keeps the gradient channels-last.
        skip = x if self.shortcut is None else self.shortcut(x.permute(0, 2, 3, 1)[:, ::2, ::2].permute(0, 3, 1, 2))
        return self.conv2(relu(self.norm2(y), inplace=True)) + skip


class BlockConv(nn.Conv2d):
    """A padded 3×3 convolution that takes Winograd's route on a CPU, where its maps are small and wide."""

    PIXELS = 4096  # in a batch; the transforms of more fall out of cache, and then gain nothing

    def forward(self, x: Tensor) -> Tensor:
        suits = self.stride == (1, 1) and self.in_channels >= WIDE and x.shape[2:] in ((4, 4), (8, 8))
        if suits and _eager_cpu(x) and x.numel() <= self.PIXELS * self.in_channels:
            y = winograd.convolve(_pixels_first(x), self.weight)
            return y.permute(2, 0, 1, 3).contiguous().permute(0, 3, 1, 2)
        return super().forward(x)


class AlexNet(nn.Sequential):
    """Computes what its layers compute in sequence, on a CPU by a faster route.

    ``nn.Sequential(*network)`` is the plain route, and the one that calls the layers' hooks.
    """

    CHUNK = 5_800_000  # activations of the first layer that stay in cache together
    LAYERS = (
        *(nn.Conv2d, nn.SiLU, nn.MaxPool2d) * 2,
        *(nn.ZeroPad2d, nn.Conv2d, nn.SiLU) * 3,
        *(nn.Flatten, nn.Linear, nn.SiLU, nn.Linear, nn.SiLU, nn.Linear),
    )

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
        size, unedited = x.shape[-1], tuple(map(type, self)) == self.LAYERS
        if not (_eager_cpu(x) and unedited and x.shape[-2] == size and size % (4 * winograd.TILE) == 0):
            return super().forward(x)

        convs: list[Any] = [layer for layer in self if isinstance(layer, nn.Conv2d)]
        first, second, *rest = convs
        x = max_pool2d(silu(first(x)), 2)
        if second.in_channels < WIDE:
            x = _pixels_first(max_pool2d(silu(second(x)), 2))
        else:
            x = silu(winograd.convolve(_pixels_first(x), second.weight, second.bias))
            x = max_pool2d(x.flatten(2)[None].permute(0, 3, 1, 2), 2)  # 1, (batch, channels), height, width
            x = x.permute(0, 2, 3, 1).reshape(size // 4, size // 4, -1, second.out_channels)
        for conv in rest:
            x = winograd.convolve(x, conv.weight, conv.bias)
            x = silu(x.permute(2, 3, 0, 1).flatten(1) if conv is rest[-1] else x)  # batch, (channels, height, width)
        for layer in list(self)[-5:]:
            x = layer(x)
        return x

    def batch_limit(self, x: Tensor) -> int:
        """Examples do not interact, so on a CPU a batch may go through in pieces that stay in cache."""
        first: Any = self[0]
        return max(1, self.CHUNK // (first.out_channels * x.shape[-2] * x.shape[-1])) if x.is_cpu else len(x)


def _eager_cpu(x: Tensor) -> bool:
    """Whether the fast routes apply. A GPU, the compiler and bfloat16 do better with the plain layers."""
    plain = not x.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    return not plain and x.ndim == 4 and len(x) > 0 and x.dtype in (torch.float32, torch.float64)


def _pixels_first(x: Tensor) -> Tensor:
    """As (height, width, batch, channels). The detour through a flat view makes the gradient channels-last."""
    x = x.permute(0, 2, 3, 1)
    return x.flatten().view(x.shape).permute(1, 2, 0, 3)
