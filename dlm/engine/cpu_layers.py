"""Operations that are built from the kernels that are fastest on a CPU.

The layers take feature maps that are indexed (height, width, batch, channels), and lie in memory in that order.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import conv2d, pad, silu

INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their size in bytes


def softplus(x: Tensor) -> Tensor:
    """log(1 + eˣ). On a CPU, torch's log1p takes four times as long as a log whose rounding error is then corrected."""
    if not x.is_cpu:
        return torch.nn.functional.softplus(x)
    excess = (x - 40).relu()  # beyond 40, softplus is x itself
    power = (x - excess).exp()
    rounded = 1 + power
    with torch.no_grad():
        correction = (power - (rounded - 1)) / rounded
    return rounded.log() + correction + excess


class SiluThenPool(torch.autograd.Function):
    """``max_pool2d(silu(x), 2)``, with SiLU computed for two of a window's four inputs, and its gradient for one.

    SiLU falls and then rises. So a window's largest SiLU is that of its largest input if any input is positive, and
    otherwise that of its largest or its smallest. Read as integers, the bits of floats have exactly those candidates
    as their maximum and minimum, and integers are the faster to compare. Of inputs that tie, the first wins.
    """

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        bits = INTEGERS[x.element_size()]
        a, b, c, d = _corners(x.view(bits))
        first, second = (pick(pick(a, b), pick(c, d)).view(x.dtype) for pick in (torch.maximum, torch.minimum))
        of_first, of_second = silu(first), silu(second)
        pooled = torch.maximum(of_first, of_second)
        if context.needs_input_grad[0]:
            winner = second.lerp_(first, of_first.ge_(of_second))
            # Masks of 0 and 1 in the inputs' own size, since torch does not vectorize operations on booleans.
            masks = [torch.eq(each, winner.view(bits), out=torch.empty_like(each)) for each in (a, b, c)]
            context.save_for_backward(winner, *masks)
            context.layout = x.shape, x.stride()
        return pooled

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> Tensor:
        winner, *masks = context.saved_tensors
        unclaimed = torch.ops.aten.silu_backward(gradient, winner).view(masks[0].dtype)
        result = unclaimed.new_empty_strided(*context.layout)
        *corners, last = _corners(result)
        for corner, mask in zip(corners, masks):
            unclaimed -= torch.mul(unclaimed, mask, out=corner)
        last.copy_(unclaimed)
        return result.view(winner.dtype)


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A convolution that keeps the size of the maps. For a 2×2 filter, they are padded to the right and below.

    AlexNet's maps are only a few pixels wide, and the kernels are faster on long rows. So the batch is read as one
    wide image, in which a pixel's neighbour lies a whole batch away. The filter is dilated to match.
    """
    height, width, batch, channels = x.shape
    is_centred = weight.shape[-1] == 3
    x = pad(x, (0, 0, 0, 0, 1, 1) if is_centred else (0, 0, 0, 0, 0, 1, 0, 1))  # conv2d pads long rows slowly
    wide = x.reshape(1, len(x), -1, channels).permute(0, 3, 1, 2)
    y = conv2d(wide, weight, bias, padding=(int(is_centred), 0), dilation=(1, batch))
    return y.permute(0, 2, 3, 1).reshape(height, width, batch, -1)


def _corners(x: Tensor) -> list[Tensor]:
    """The four inputs of every 2×2 window."""
    return [x[row::2, column::2] for row in (0, 1) for column in (0, 1)]
