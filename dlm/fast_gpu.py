"""AlexNet's own route on a GPU. It computes what the plain layers compute, up to rounding.

The first two layers make the largest maps, which pooling then cuts to a quarter. So only each window's winner is
kept for the backward pass. One draw is compiled, and all draws run side by side in one CUDA graph.
"""

import gc
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear, pad, silu

from dlm.fast_cpu import is_unedited_alexnet
from dlm.posterior import MeanField

STREAMS = 5


def suits(q: MeanField) -> bool:
    """Whether ``q`` is on the current GPU, over all the weights of an AlexNet."""
    is_here = q.mu.is_cuda and q.mu.device.index == torch.cuda.current_device()
    is_whole = len(q.mu) == sum(weight.numel() for weight in q.module.parameters())
    return is_here and is_unedited_alexnet(q.module) and is_whole and q.input_type == q.mu.dtype


def patches(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The 4×4 pixels that each of the first pooling's windows depends on: (batch, row, column, pixels)."""
    return pad(x.to(dtype), (1, 1, 1, 1)).unfold(2, 4, 2).unfold(3, 4, 2).permute(0, 2, 3, 1, 4, 5).flatten(3)


def logits(x: Tensor, theta: Tensor, shapes: Sequence[torch.Size]) -> Tensor:
    """AlexNet's outputs for the ``patches`` of a batch, under flat weights."""
    pieces = theta.split([shape.numel() for shape in shapes])
    weights = [piece.view(shape).to(x.dtype) for piece, shape in zip(pieces, shapes)]
    filters = [weight.contiguous(memory_format=torch.channels_last) for weight in weights[:10:2]]
    matrices, biases = weights[10::2], weights[1::2]

    # The first filter at each of its four places in a patch: one matrix product gives whole windows.
    placed = torch.cat([pad(filters[0], (left, 1 - left, top, 1 - top)) for top in (0, 1) for left in (0, 1)])
    x = _activate_and_pool(linear(x, placed.flatten(1)).unflatten(-1, (4, -1)), biases[0])
    x = _activate_and_pool(_windows(conv2d(x, filters[1], padding=1)), biases[1])
    for weight, bias in zip(filters[2:], biases[2:]):
        x = silu(conv2d(pad(x, (0, 1, 0, 1)), weight, bias))
    x = silu(linear(x.flatten(1), matrices[0], biases[5]))
    x = silu(linear(x, matrices[1], biases[6]))
    return linear(x, matrices[2], biases[7])


def _windows(maps: Tensor) -> Tensor:
    """As (batch, row, column, 4, channels). Pooling leaves out an odd last row and column."""
    rows, columns = maps.shape[2] // 2, maps.shape[3] // 2
    pixels = maps.permute(0, 2, 3, 1)[:, : 2 * rows, : 2 * columns]
    return pixels.unflatten(2, (columns, 2)).unflatten(1, (rows, 2)).transpose(2, 3).flatten(3, 4)


def _activate_and_pool(windows: Tensor, bias: Tensor) -> Tensor:
    """The largest SiLU in each window, as channels-last maps. The gradient passes through the winner alone."""
    winner = silu(windows.detach() + bias.detach()).argmax(-2, keepdim=True).to(torch.int8)
    places = torch.arange(4, dtype=torch.int8, device=windows.device)[:, None]
    return silu(torch.where(winner == places, windows, 0).sum(-2) + bias).permute(0, 3, 1, 2)


def eager_warning(error: Exception) -> str:
    """What either compiled route says when it gives up."""
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return f"running eagerly: the model does not compile ({cause})"


class Graphs:
    """Stands in for ``q.outputs``, for posteriors over one network, and calls it where the route does not suit.

    A shorter batch is padded to the longest yet.
    """

    def __init__(self) -> None:
        self.failed = False
        self._suits: bool | None = None  # decided at the first batch
        self._rows = 0
        self._recorded: dict[tuple[Any, ...], Callable[..., Tensor]] = {}

    def outputs(self, q: MeanField, noise: Tensor, x: Tensor) -> Tensor:
        if self._suits is None:
            self._suits = suits(q)
        if self.failed or not self._suits:
            return q.outputs(noise, x)
        self._rows = max(self._rows, len(x))
        padded = x if len(x) == self._rows else torch.cat([x, x.new_zeros(self._rows - len(x), *x.shape[1:])])
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        key = padded.shape, len(noise), dtype, torch.is_grad_enabled()
        inputs = padded, *q.draws(noise)
        if key not in self._recorded:
            try:
                with torch.autocast(kind, enabled=False):
                    self._recorded[key] = _record(_side_by_side(q, dtype), inputs)
            except Exception as error:  # the compiler can raise nearly anything
                self.failed = True
                warnings.warn(eager_warning(error), stacklevel=2)
                return q.outputs(noise, x)
        return self._recorded[key](*inputs)[:, : len(x)].clone()  # the next replay writes to the same place


def _side_by_side(q: MeanField, dtype: torch.dtype) -> Callable[..., Tensor]:
    """A function of a batch and the draws. With a stream for each draw, small kernels run beside large ones."""
    backend, streams = torch.get_device_module(q.mu.device), _streams(q.mu.device)
    shapes = [weight.shape for weight in q.module.parameters()]
    # The compiler's own choice of layout would transpose every tensor that already has its channels last.
    compiled = partial(torch.compile, fullgraph=True, dynamic=False, options={"layout_optimization": False})
    compiled_patches, compiled_logits = compiled(patches), compiled(logits)

    def function(x: Tensor, *thetas: Tensor) -> Tensor:
        main, shared, results = backend.current_stream(), compiled_patches(x, dtype), []
        for stream in streams:
            stream.wait_stream(main)
        for index, theta in enumerate(thetas):
            with backend.stream(streams[index % STREAMS]):
                results.append(compiled_logits(shared, theta, shapes))
        for stream in streams:
            main.wait_stream(stream)
        return torch.stack(results)

    return function


@cache  # the matrix library keeps a workspace for each stream
def _streams(device: torch.device) -> list[Any]:
    return [torch.get_device_module(device).Stream() for _ in range(STREAMS)]


def _record(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Callable[..., Any]:
    """``function`` as a CUDA graph, with a second for its backward pass if gradients are on."""
    fixed = tuple(tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in inputs)
    gc.collect()  # freeing an older graph during the recording would spoil it
    if torch.is_grad_enabled():
        return torch.cuda.make_graphed_callables(function, fixed)
    function(*fixed)  # compiling and choosing kernels must be over before the recording
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*fixed)

    def replay(*given: Tensor) -> Tensor:
        for place, tensor in zip(fixed, given):
            place.copy_(tensor)
        graph.replay()
        return result

    return replay
