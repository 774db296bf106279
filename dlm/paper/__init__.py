"""This paper: its studies, claims and verdicts. ``curves``, ``posterior`` and ``data`` give the stored results."""

from importlib import import_module
from typing import Any

__all__ = ["curves", "data", "posterior"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # on first use, as pandas is slow to import
        return getattr(import_module("dlm.paper.lookup"), name)
    raise AttributeError(f"module 'dlm.paper' has no attribute {name!r}")
