"""Calling a posterior on a batch's inputs, in the precision that was asked for."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from dlm.engine import nested
from dlm.engine.wrapping import HALF
from dlm.posterior import MeanField

PRECISIONS = ("float32", "bfloat16")


def outputs(
    q: MeanField, noise: Tensor, inputs: Sequence[Any], precision: str, call: Callable[..., Any] | None = None
) -> Any:
    """``q.outputs``, or ``call`` in its place. Only the network runs in 16 bits: the samples and the loss never do."""
    if q.input_type in HALF:
        inputs = nested.apply(lambda x: x.to(q.input_type) if x.is_floating_point() else x, inputs)
    options: Mapping[str, Any] = {}
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        inputs, options = _arguments(q.module, inputs[0])
    with torch.autocast(q.mu.device.type, torch.bfloat16) if precision == "bfloat16" else nullcontext():
        results = (call or q.outputs)(noise, *inputs, **options)
    return nested.apply(lambda result: result.to(q.mu.dtype) if result.dtype in HALF else result, results)


def _arguments(module: nn.Module, batch: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A dict of inputs as ``forward`` wants it: by keyword, as its only entry, or whole."""
    parameters = inspect.signature(module.forward).parameters
    if any(name in batch or parameter.kind is parameter.VAR_KEYWORD for name, parameter in parameters.items()):
        return [], batch
    if len(batch) == 1 and next(iter(parameters), None) in ("input", "x"):  # torch's and timm's names for a tensor
        return list(batch.values()), {}
    return [batch], {}


@contextmanager
def without_tf32() -> Iterator[None]:
    """Keep float32 exact. A GPU may round the inputs of convolutions and matrix products to ten bits (TF32)."""
    backends: Any = torch.backends
    switches = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul
    before = [switch.fp32_precision for switch in switches]

    def choose(precisions: list[str]) -> None:
        convolutions, _, products, cpu_products = precisions
        backends.cudnn.allow_tf32 = convolutions == "tf32"  # torch has older switches too, which must agree
        torch.set_float32_matmul_precision(
            "medium" if cpu_products == "bf16" else "high" if products == "tf32" else "highest"
        )
        for switch, precision in zip(switches, precisions):
            switch.fp32_precision = precision

    choose(["ieee"] * len(switches))
    try:
        yield
    finally:
        choose(before)
