"""A digest of what cloudpickle would send to a worker for a function: its code, and the values that it uses.

Comments and layout do not count, and another version of Python gives another digest. What a function imports or
opens as it runs is not seen here. ``probes`` checks for that.
"""

import hashlib
import io
import sys
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from dlm.jobs import source_files


def digest(function: Any) -> str:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(function)
    files = [source_files.source_id(f"{name}:") for name in sorted(pickler.own_modules)]
    return hashlib.sha256(file.getvalue() + repr(files).encode()).hexdigest()[:16]


def uses_own_modules(function: Any) -> bool:
    """Whether a worker would import part of it from the user's files."""
    pickler = _Pickler(io.BytesIO())
    pickler.dump(function)
    return bool(pickler.own_modules)


class _Pickler(cloudpickle.Pickler):
    """Leaves out what differs from one process to the next, and notes the user's modules that it names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.own_modules: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        module = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", None) or "")
        if module and module.__name__ != "__main__" and source_files.is_own(module):
            self.own_modules.add(module.__name__)
        if isinstance(value, CodeType):  # without its file and its line numbers
            return digest([value.co_code, value.co_consts, value.co_names, value.co_exceptiontable])
        if isinstance(value, set | frozenset):
            return sorted(map(digest, value))
        if isinstance(value, str):  # equal strings may or may not be one object, and a class has a random name
            return 0 if value in cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID else value.encode()
        if hasattr(type(value), "untyped_storage"):  # a tensor, whose pickle holds its address
            return [str(value.dtype), value.tolist()]
        return None
