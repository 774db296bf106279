"""Copies of a module that compute what it computes, and never reach back into it."""

import dis
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from gc import get_referents
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn


def private(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, torch.jit.ScriptModule) and any(weight.requires_grad for weight in layer.parameters()):
            raise ValueError("a TorchScript module's weights cannot be drawn: wrap the module that it was made from")
    copy = _without_data_parallel(_copy(module, {}))
    _refuse_references(copy, module)
    return copy


def holding(module: nn.Module, state: Mapping[str, Tensor]) -> nn.Module:
    """A copy that has the weights and buffers in ``state``, and shares the other weights."""
    copy = _copy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
    for name, value in state.items():
        path, _, own = name.rpartition(".")
        layer = copy.get_submodule(path)
        (layer._parameters if own in layer._parameters else layer._buffers)[own] = value  # type: ignore[assignment]
    return copy


def _copy(module: nn.Module, shared: dict[int, Tensor]) -> nn.Module:
    # Pruning and weight norm leave a computed weight on their layer, which deepcopy refuses.
    computed = [value for layer in module.modules() for value in vars(layer).values() if torch.is_tensor(value)]
    return deepcopy(module, {id(value): value.detach() for value in computed if not value.is_leaf} | shared)


def _without_data_parallel(module: nn.Module) -> nn.Module:
    """The posterior lives on one device, and DataParallel's replicas would not see its samples."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _without_data_parallel(module.module)
    for name, child in list(module.named_children()):
        if (bare := _without_data_parallel(child)) is not child:
            setattr(module, name, bare)
    return module


def _refuse_references(copy: nn.Module, module: nn.Module) -> None:
    """Functions are not copied, so one that names a layer would go on using the original, and not the samples."""
    originals = {id(part) for part in (*module.modules(), *module.parameters())}
    waiting: list[tuple[Any, str]] = [(copy, "")]
    seen = {}
    while waiting:
        value, function = waiting.pop()
        if id(value) in originals:
            raise ValueError(
                f"the hook or function {function} refers to the module itself, which the posterior's copy cannot "
                "follow: make it a layer's own forward or method, or let the hook use its first argument"
            )
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, FunctionType):
            names = [line.argval for line in dis.get_instructions(value) if line.opname == "LOAD_GLOBAL"]
            parts = [value.__closure__, value.__defaults__, value.__kwdefaults__, *map(value.__globals__.get, names)]
            waiting += [(part, function or value.__qualname__) for part in parts]
        elif isinstance(value, nn.Module):
            waiting += [(part, function) for part in vars(value).values()]
        elif isinstance(value, dict | list | tuple | CellType | MethodType | partial):
            waiting += [(part, function) for part in get_referents(value)]
