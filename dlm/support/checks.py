"""Checks on values that arrive as text, from the command line or from papermill."""

import math
import re
from collections.abc import Collection

from dlm.support.errors import InputError


def one_of(kind: str, value: object, known: Collection[str], hint: str = "") -> str:
    """``value`` as a known name, in whatever letter case it was typed."""
    name = str(value).strip().lower()
    if name not in known:
        raise InputError(f"unknown {kind} {value!r}: choose from {', '.join(known)}{hint}")
    return name


def number(name: str, value: object, low: float, high: float = 1e12, *, above: bool = False) -> float:
    """``value`` as a number in a range. Chapter parameters may arrive as text."""
    try:
        result = float(str(value))
    except ValueError:
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not low <= result <= high or (above and result == low):
        raise InputError(f"{name} must be {'above' if above else 'at least'} {low:g} and at most {high:g}, not {value}")
    return result + 0.0  # −0.0 and 0.0 must give one key


def whole(name: str, value: object, low: int, high: int = 10**9) -> int:
    result = number(name, value, low, high)
    if not result.is_integer():
        raise InputError(f"{name} must be a whole number, not {value}")
    return int(result)


def seconds(name: str, value: object, *, needs_unit: bool = False) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(s|m|min|h|d|)", str(value).strip().lower())
    if not found or not float(found[1]) or (needs_unit and not found[2]):
        raise InputError(f"{name} must be a time above 0, such as 90s, 20m or 8h, not {value!r}")
    return float(found[1]) * {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}[found[2]]


def budget_seconds(value: object) -> float:
    return math.inf if value is None else seconds("budget", value)


def worker_count(value: object) -> int | None:
    return None if value is None else whole("workers", value, 1, 10_000)


def seed_list(value: object) -> list[int] | None:
    """A count means the seeds from 0 up; a list, or text with commas, names them."""
    if value is None:
        return None
    text = str(list(value) if isinstance(value, range) else value).strip()
    if "," not in text and not text.startswith("["):
        return list(range(whole("seeds (a count; for seed 0 alone give 1)", text, 1, 1000)))
    seeds = sorted({whole("a seed", part, 0) for part in text.strip("[]()").split(",") if part.strip()})
    if not seeds:
        raise InputError("seeds is empty: give a count such as 3, or a list such as 0,1,2")
    return seeds
