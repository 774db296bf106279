"""Data as arrays, in one form whatever file it came from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dlm.support.errors import InputError

Array = np.ndarray[Any, Any]
SIDE = 32
TEST_SHARE = 0.2
MIN_ROWS = 10
MAX_CLASSES = 1000


@dataclass(frozen=True)
class Split:
    """Images as (N, 32, 32, 3) uint8 or rows as (N, features) float64, with int64 or float64 targets."""

    x: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.x[rows], self.y[rows])

    def order(self) -> Array:
        """Positions sorted by each example's SHA-256, then its label, so that every copy of a set looks the same."""
        return np.lexsort((self.y, row_hashes(self.x)))

    def divide(self) -> tuple["Split", "Split"]:
        """The fixed training and test parts of a named set that comes without any."""
        shuffled = self.order()[np.random.RandomState(0).permutation(len(self))]  # the legacy stream never changes
        tested = round(TEST_SHARE * len(self))
        return self[shuffled[tested:]], self[shuffled[:tested]]


def row_hashes(x: Array) -> Array:
    return np.fromiter((hashlib.sha256(row.tobytes()).digest() for row in x), dtype="S32", count=len(x))


@dataclass(frozen=True)
class Source:
    train: Split
    test: Split
    classes: int  # 0 for regression
    origin: str
    notes: tuple[str, ...] = ()  # what the reader decided, for the user to read once
    named: bool = False  # one of ours, which the protocol takes in hash order; a user's rows come shuffled


def coded_targets(path: Path, y: Array, task: str | None) -> tuple[Array, list[Any]]:
    """Class codes and the label that each stands for or, for regression, floats and no labels."""
    if len(y) < MIN_ROWS:
        raise InputError(f"{path} has too few examples. It has {len(y)}, and at least {MIN_ROWS} are needed.")
    numeric = y.dtype.kind in "biuf"
    if numeric and not np.isfinite(y).all():
        raise InputError(
            f"{path}: target {int(np.argmin(np.isfinite(y)))} is not finite. Correct or remove that example."
        )
    labels, codes = np.unique(y, return_inverse=True)
    if len(labels) < 2:
        raise InputError(f"{path}: every target is {labels.tolist()[0]!r}. Choose a target that varies.")
    if task is None:
        task = "regression" if numeric and not _are_labels(labels.astype(float), len(y)) else "classification"
    if task == "regression":
        if not numeric:
            raise InputError(
                f"{path}: regression needs numbers, but a target is {str(labels[-1])!r}. Leave out --task."
            )
        return y.astype(np.float64), []
    if len(labels) > min(MAX_CLASSES, len(y) / 2):
        raise InputError(f"{path}: {len(labels)} classes are too many for {len(y)} examples. Choose another target.")
    return codes.astype(np.int64), labels.tolist()


def _are_labels(values: Array, examples: int) -> bool:
    """Whole numbers are labels if they are few and repeat, or count up from 0 or 1 and repeat often."""
    if (values != np.round(values)).any():
        return False
    counts_up = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return len(values) <= min(20, examples / 2) or (counts_up and len(values) <= examples / 5)
