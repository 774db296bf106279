"""Computing only once whatever does not depend on the sampled weights, such as a backbone below a Bayesian head.

``torch.vmap`` does this by itself. But it holds every sample's activations at once, and not every module allows it.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from dlm.engine import nested

Call = Callable[[Tensor, Any], Any]  # a module's outputs, from one flat weight sample and the batch
FEWEST = 4  # with fewer samples at once, vmap costs more than it saves


class Sharing:
    def __init__(self) -> None:
        self.at_once: int | None = None  # samples; unknown until a batch has been seen

    def outputs(self, module: nn.Module, call: Call, thetas: Tensor, batch: Any) -> Any:
        """The stacked outputs under each row of ``thetas``, or None if they are best computed in a loop."""
        try:
            with warnings.catch_warnings(action="ignore"):  # about operations that vmap takes one sample at a time
                self.at_once = self.at_once or _samples_at_once(module, call, thetas[:1], batch)
                if self.at_once >= FEWEST:
                    parts = [_mapped(call, part, batch) for part in thetas.split(self.at_once)]
                    return nested.apply(lambda *tensors: torch.cat(tensors), *parts)
        except Exception:  # the user's module, which the loop calls again, and which then raises its own errors
            self.at_once = 1
        return None


def _samples_at_once(module: nn.Module, call: Call, theta: Tensor, batch: Any) -> int:
    """As many as have, together, no more activations than one whole pass. Two examples show that."""
    sizes = {False: 0, True: 1}  # by whether they depend on the sample

    def count(layer: nn.Module, inputs: Any, outputs: Any) -> None:
        for tensor in filter(torch.is_tensor, nested.leaves(outputs)):
            sizes[torch._C._functorch.is_batchedtensor(tensor)] += tensor.numel()

    with ExitStack() as hooks, torch.no_grad():
        for layer in module.modules():
            hooks.enter_context(layer.register_forward_hook(count))
        _mapped(call, theta, nested.apply(lambda tensor: tensor[:2], batch))
    return 1 + sizes[False] // sizes[True]


def _mapped(call: Call, thetas: Tensor, batch: Any) -> Any:
    """vmap returns tensors alone, so they are taken out of the outputs' structure and put back."""
    structure = None

    def tensors(theta: Tensor) -> list[Tensor]:
        nonlocal structure
        structure, found = call(theta, batch), []
        nested.apply(lambda tensor: found.append(tensor) or tensor, structure)  # type: ignore[func-returns-value]
        return found

    stacked = iter(torch.vmap(tensors)(thetas))
    return nested.apply(lambda _: next(stacked), structure)
