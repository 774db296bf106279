"""The paper's two networks and an MLP, as plain modules whose weights come in the authors' order."""

import torch
from torch import Tensor, nn
from torch.nn.functional import relu


def alexnet(classes: int, *, width: float = 1.0, size: int = 32, channels: int = 3) -> nn.Sequential:
    """The paper's AlexNet for square images of ``size`` pixels; ``width`` scales every layer."""
    if size < 4:
        raise ValueError(f"AlexNet pools twice, so size must be at least 4, not {size}")
    c = _scaled(64, width)
    return nn.Sequential(
        nn.Conv2d(channels, c, 3, padding=1), nn.SiLU(), nn.MaxPool2d(2),
        nn.Conv2d(c, 2 * c, 3, padding=1), nn.SiLU(), nn.MaxPool2d(2),
        nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(2 * c, 4 * c, 2), nn.SiLU(),
        nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(4 * c, 2 * c, 2), nn.SiLU(),
        nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(2 * c, c, 2), nn.SiLU(),
        nn.Flatten(),
        nn.Linear(c * (size // 4) ** 2, 4 * c), nn.SiLU(),
        nn.Linear(4 * c, 4 * c), nn.SiLU(),
        nn.Linear(4 * c, classes),
    )  # fmt: skip


def preresnet20(classes: int, *, width: float = 1.0, size: int = 32, channels: int = 3) -> nn.Module:
    """The pre-activation ResNet of depth 20. It takes images of any ``size``."""
    c = _scaled(16, width)
    widths = [c, c, c, c, 2 * c, 2 * c, 2 * c, 4 * c, 4 * c, 4 * c]  # after the stem, and after each block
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
        self.conv1 = nn.Conv2d(ins, outs, 3, stride, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outs)
        self.conv2 = nn.Conv2d(outs, outs, 3, padding=1, bias=False)
        self.shortcut = None if ins == outs else nn.Conv2d(ins, outs, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv1(relu(self.norm1(x), inplace=True))
        if self.shortcut is not None:
            # Its stride is a slice: oneDNN's strided 1×1 kernel corrupts memory at few channels.
            # Slicing with the channels last keeps the gradient channels-last.
            x = self.shortcut(x.permute(0, 2, 3, 1)[:, ::2, ::2].permute(0, 3, 1, 2))
        return self.conv2(relu(self.norm2(y), inplace=True)) + x
