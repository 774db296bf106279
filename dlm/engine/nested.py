"""Tensors inside the tuples, dicts and dataclasses that modules take and return."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor


def apply(function: Callable[..., Tensor], first: Any, *others: Any) -> Any:
    """``first`` in its own type, with each tensor replaced by ``function`` of it and its like in ``others``."""
    if isinstance(first, Tensor):
        return function(first, *others)
    if is_dataclass(first) and not isinstance(first, type):
        values = {f.name: [getattr(each, f.name) for each in (first, *others)] for f in fields(first) if f.init}
        return replace(first, **{name: apply(function, *alike) for name, alike in values.items()})
    if isinstance(first, Mapping):
        result: Any = copy(first)
        for key in first:
            result[key] = apply(function, first[key], *(other[key] for other in others))
        return result
    if isinstance(first, tuple | list):
        parts = [apply(function, *alike) for alike in zip(first, *others)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    return first


def leaves(value: Any) -> list[Any]:
    """All that ``value`` holds, tensors or not."""
    if isinstance(value, Mapping):
        value = list(value.values())
    elif is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if isinstance(value, tuple | list):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


def length(value: Any) -> int:
    """The number of examples in a batch: the length of its first tensor."""
    for leaf in leaves(value):
        if isinstance(leaf, Tensor):
            return len(leaf)
    raise ValueError(f"a batch must hold tensors, not {type(value).__name__} alone: encode the data first")


def stack(results: list[Any]) -> Any:
    """The samples' outputs as one, whose tensors have a new first axis."""
    return apply(lambda *tensors: torch.stack(tensors), *results)
