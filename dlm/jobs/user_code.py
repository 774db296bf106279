"""A user's network, objective or regularizer: how a run names it, and how a worker gets it back."""

import importlib
import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from dlm.jobs import function_content, source_files
from dlm.support.checks import one_of
from dlm.support.errors import InputError

Function = Callable[..., Any]


class Packed(str):
    """A function's name and digest, as ``name@digest``. It carries the function to a worker, even from a notebook."""

    pickled: bytes


def name_of(kind: str, value: object, known: Collection[str]) -> str:
    """One of the ``known`` names, a ``package.module:function``, or a function, packed."""
    if isinstance(value, Packed):
        return value
    if callable(value):
        return _pack(kind, value)
    text = str(value).strip()
    return text if ":" in text else one_of(kind, text, known, ", or give package.module:function")


def shown(name: str) -> str:
    """A function's name without its digest."""
    return name.partition("@")[0]


def own(names: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of these kinds and names of functions, those that are a user's."""
    return [(kind, name) for kind, name in names if ":" in name or isinstance(name, Packed)]


def _pack(kind: str, function: Function) -> Packed:
    bare = function.func if isinstance(function, partial) else function
    name = getattr(bare, "__name__", type(bare).__name__)
    try:
        pickled = cloudpickle.dumps(function)
        packed = Packed(f"{name}@{function_content.digest(function)}")
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"the {kind} {name} cannot be sent to a worker ({error}): give it plain values") from None
    packed.pickled = pickled
    return packed


@contextmanager
def imported_anew(name: str) -> Iterator[None]:
    """Meanwhile, the user's modules behind ``module:function`` are imported from their files again."""
    modules = source_files.local_files(name.rpartition(":")[0]).keys() & sys.modules.keys()
    earlier = {module: sys.modules.pop(module) for module in modules}
    try:
        yield
    finally:
        sys.modules.update(earlier)


def load(name: str) -> Function:
    """The function behind a user's name. It is refused if its key would not follow an edit to it."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    if isinstance(name, Packed):
        return pickle.loads(name.pickled)

    module, _, attribute = name.rpartition(":")
    before, followed = set(sys.modules), {path.resolve() for path in source_files.local_files(module).values()}
    try:
        function = getattr(importlib.import_module(module), attribute)
    except Exception as error:  # the user's code
        raise InputError(f"{name} fails as it is imported ({type(error).__name__}: {error})") from None
    for new in (sys.modules[each] for each in sys.modules.keys() - before):
        if source_files.is_own(new) and (path := Path(str(new.__file__))).resolve() not in followed:
            raise InputError(
                f"{name} loads {path} in a way that its key cannot follow, so an edit would go unnoticed: "
                "add that folder to PYTHONPATH, and load it by an import statement"
            )
    return function
