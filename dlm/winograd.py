"""Small convolutions on a CPU as a few matrix products (Winograd's minimal filtering).

A filter and a strip of pixels are polynomials. Evaluate both at a few points, multiply the values,
and interpolate: 4×4 outputs of a 2×2 filter then cost 25 products instead of 64, and those of a 3×3
filter 36 instead of 144. Every step is linear, so autograd gets the same saving.

Maps are square and laid out (height, width, batch, channels).
"""

from functools import cache

import torch
from torch import Tensor

TILE = 4
POINTS = (0.0, 1.0, -1.0, 0.5, -2.0)  # with infinity; these keep the rounding error near float32's own


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A Conv2d with "same" padding, which for a 2×2 filter lies to the right and below."""
    (size, _, batch, _), (outs, ins, kernel, _) = x.shape, weight.shape
    forward, evaluate, back = _transforms(size, kernel, x.dtype)
    filters = (evaluate @ weight.permute(2, 3, 1, 0).reshape(kernel**2, -1)).view(-1, ins, outs)  # (point, point), ...
    if size == TILE:  # one tile: each transform is a single product over all its pixels
        products = torch.bmm((forward @ x.reshape(size**2, -1)).view(-1, batch, ins), filters)
        y = (back @ products.flatten(1)).view(size, size, batch, outs)
    else:
        filters = filters.view(TILE + kernel - 1, 1, -1, ins, outs).expand(-1, size // TILE, -1, -1, -1).flatten(0, 2)
        values = _along_both_axes(forward, x).view(len(filters), -1, ins)  # (point, row, point), (column, batch), ins
        products = torch.bmm(values, filters).view(len(forward), len(forward), -1)
        y = _along_both_axes(back, products).view(size, size, batch, outs)
    return y if bias is None else y + bias


def _along_both_axes(matrix: Tensor, x: Tensor) -> Tensor:
    rows = (matrix @ x.reshape(len(x), -1)).view(len(matrix), len(x), -1)
    return torch.bmm(matrix.expand(len(matrix), -1, -1), rows)


@cache
@torch.inference_mode(False)  # cached tensors must also serve later training
def _transforms(size: int, kernel: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """The matrices for the input (padding included), the filter, and the output."""
    count, tiles, left = TILE + kernel - 1, size // TILE, (kernel - 1) // 2
    points = torch.tensor(POINTS[: count - 1], dtype=torch.float64)

    def powers(degree: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(degree), torch.eye(degree)[-1:]])

    forward = points.new_zeros(count, tiles, size + kernel - 1)
    back = points.new_zeros(size, count, tiles)
    for tile, start in enumerate(range(0, size, TILE)):
        forward[:, tile, start : start + count] = powers(count).inverse().T
        back[start : start + TILE, :, tile] = powers(TILE).T
    forward, back = forward[..., left : left + size].flatten(0, 1).contiguous(), back.flatten(1)
    if tiles == 1:
        forward, back = torch.kron(forward, forward), torch.kron(back, back)
    return forward.to(dtype), torch.kron(powers(kernel), powers(kernel)).to(dtype), back.to(dtype)
