"""Operations that are built from the kernels that are fastest on a CPU.

The two layers take feature maps that are indexed (height, width, batch, channels). With that layout in memory,
a shift by whole rows is a contiguous slice, which a matrix product can read without a copy.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear, silu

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


class Convolution:
    """A convolution that keeps the size of the maps, as one matrix product for each row of the filter.

    A 2×2 filter is padded to the right and below. The weights are laid out once, for any number of calls.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.offsets = (0, 1) if weight.shape[-1] == 2 else (-1, 0, 1)
        self.weight, self.bias = weight.permute(2, 1, 3, 0).contiguous(), bias  # rows, inputs, columns, outputs
        self.filters = self.weight.detach().transpose(1, 2).flatten(1, 2)
        self.transposed = self.weight.detach().flatten(2).mT.contiguous()

    def __call__(self, x: Tensor) -> Tensor:
        return _Products.apply(x, self.weight, self.bias, self)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: Convolution) -> Tensor:
        context.save_for_backward(x)
        context.layer = layer
        return _products(_strips(x, layer.offsets), layer.filters, layer.offsets, bias)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """The inputs' gradient is the same convolution, with the filter mirrored and transposed."""
        (x,), layer = context.saved_tensors, context.layer
        offsets = [-offset for offset in layer.offsets]
        strips, of_weight = _strips(gradient, offsets), torch.empty_like(layer.weight)
        for offset, row in zip(offsets, of_weight.flatten(2)):
            own, shifted = _overlap(offset, len(x))
            torch.mm(_matrix(x[own]).T, _matrix(strips[shifted]), out=row)
        return _products(strips, layer.transposed, offsets), of_weight, gradient.sum((0, 1, 2)), None


def _strips(x: Tensor, offsets: Sequence[int]) -> Tensor:
    """For each pixel, the channels of the pixels that lie at these offsets in its row, with zeros beyond the edge."""
    height, width, batch, channels = x.shape
    strips = x.new_empty(height, width, batch, len(offsets), channels)
    for offset, column in zip(offsets, strips.unbind(3)):
        own, shifted = _overlap(offset, width)
        column[:, own] = x[:, shifted]
        if offset:
            column[:, 0 if offset < 0 else -1] = 0
    return strips.flatten(3)


def _products(strips: Tensor, filters: Tensor, offsets: Sequence[int], bias: Tensor | None = None) -> Tensor:
    """The sum, over the filter's rows, of that row times the strips that lie at its offset."""
    rows = dict(zip(offsets, filters))
    y = linear(strips, rows.pop(0).T, bias)
    for offset, row in rows.items():
        own, shifted = _overlap(offset, len(y))
        _matrix(y[own]).addmm_(_matrix(strips[shifted]), row)
    return y


def _overlap(offset: int, size: int) -> tuple[slice, slice]:
    """The positions whose neighbour at ``offset`` exists, and those neighbours."""
    return slice(max(0, -offset), size - max(0, offset)), slice(max(0, offset), size + min(0, offset))


def _corners(x: Tensor) -> list[Tensor]:
    """The four inputs of every 2×2 window."""
    return [x[row::2, column::2] for row in (0, 1) for column in (0, 1)]


def _matrix(maps: Tensor) -> Tensor:
    return maps.view(-1, maps.shape[-1])
