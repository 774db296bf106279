"""Data as arrays, in one form whatever file it came from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dlm.experiments import identity
from dlm.experiments.errors import InputError

Array = np.ndarray[Any, Any]
SIDE = 32
TEST_SHARE = 0.2
MIN_ROWS = 10
MAX_CLASSES = 1000
NPZ_NAMES = ("x_train", "y_train", "x_test", "y_test")


@dataclass(frozen=True)
class Split:
    """Images as (N, 32, 32, 3) uint8 or rows as (N, features) float64, with int64 or float64 targets."""

    x: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.x[rows], self.y[rows])

    def in_order(self) -> "Split":
        """Sorted by each example's SHA-256, then its label, so that every copy of a set looks the same."""
        hashes = [hashlib.sha256(row.tobytes()).digest() for row in self.x]
        return self[np.array(sorted(range(len(self)), key=lambda i: (hashes[i], self.y[i])), dtype=int)]

    def divide(self) -> tuple["Split", "Split"]:
        """A seeded training and test part. Seeds of runs do not change it, nor does the order of rows."""
        rows = np.random.RandomState(0).permutation(len(self))  # the legacy stream never changes
        ordered, cut = self.in_order(), round(TEST_SHARE * len(self))
        return ordered[rows[cut:]], ordered[rows[:cut]]


@dataclass(frozen=True)
class Source:
    train: Split
    test: Split
    classes: int  # 0 for regression
    origin: str


def labelled(path: Path, xs: list[Array], ys: list[Array], task: str | None) -> Source:
    """A user's data, from one part, which is divided here, or from a training and a test part."""
    y = np.concatenate(ys)
    if len(y) < MIN_ROWS or min(map(len, ys)) < 2:
        raise InputError(f"{path} has too few examples: it needs {MIN_ROWS}, and 2 in each part")
    numeric = y.dtype.kind in "biuf"
    if numeric and not np.isfinite(y).all():
        raise InputError(f"{path}: target {int(np.argmin(np.isfinite(y)))} is not finite: mend or drop it")
    names, codes = np.unique(y, return_inverse=True)
    if len(names) < 2:
        raise InputError(f"{path}: every target is {y[0].item()!r}, so there is nothing to predict")
    # Whole numbers are labels if they are few and repeat, or count up from 0 or 1 and repeat often.
    integers = numeric and bool((y == np.round(y.astype(float))).all())
    counts_up = integers and names[0] in (0, 1) and float(names[-1]) - float(names[0]) == len(names) - 1
    few = len(names) <= min(20, len(y) / 2) or (counts_up and len(names) <= len(y) / 5)
    if (task or ("classification" if not numeric or (integers and few) else "regression")) == "regression":
        if not numeric:
            raise InputError(f"{path}: regression needs numbers, but a target is {y[-1].item()!r}")
        targets, classes = y.astype(np.float64), 0
    else:
        targets, classes = codes.astype(np.int64), len(names)
        if classes > min(MAX_CLASSES, len(y) / 2):
            raise InputError(f"{path}: {classes} classes in {len(y)} examples is too many: is this the right target?")
    parts = [Split(x, part) for x, part in zip(xs, np.split(targets, [len(ys[0])]))]
    train, test = parts if len(parts) == 2 else parts[0].divide()
    return Source(train, test, classes, path.name)


def read_npz(path: Path) -> tuple[list[Array], list[Array]]:
    """The inputs and targets of an .npz: its training part and, if it has one, its test part."""
    found = identity.array_shapes(path)
    names = NPZ_NAMES if {"x_test", "y_test"} & set(found) else NPZ_NAMES[:2]
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{path} lacks {', '.join(missing)}: it needs {', '.join(NPZ_NAMES)}")
    try:
        with np.load(path) as file:
            arrays = {name.lower(): file[name] for name in file.files if name.lower() in names}
    except Exception as error:  # zlib, zipfile and numpy each have their own
        raise InputError(f"{path} cannot be read ({error}): save plain number or text arrays") from None
    xs, ys = [arrays[name] for name in names[::2]], [arrays[name] for name in names[1::2]]
    for x, y, x_name, y_name in zip(xs, ys, names[::2], names[1::2]):
        if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or not x.size:
            raise InputError(f"{path}: {x_name} must be numeric rows or images, not {x.dtype} {x.shape}")
        if y.shape not in ((len(x),), (len(x), 1)):
            raise InputError(f"{path}: {y_name} is shaped {y.shape}; it needs one target for each of {len(x)} rows")
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            row = np.argmin(np.isfinite(x.reshape(len(x), -1)).all(1))
            raise InputError(f"{path}: {x_name}[{row}] has a missing or infinite value: mend or drop it")
    if xs[0].shape[1:] != xs[-1].shape[1:]:
        raise InputError(f"{path}: x_train's examples are {xs[0].shape[1:]}, but x_test's are {xs[-1].shape[1:]}")
    ys = [y.reshape(-1).astype(str) if y.dtype.kind == "S" else y.reshape(-1) for y in ys]
    if xs[0].ndim <= 2:
        return [x.reshape(len(x), -1).astype(np.float64) + 0.0 for x in xs], ys
    return images(path, xs), ys


def images(path: Path, parts: list[Array]) -> list[Array]:
    """Channels first, last or absent, in any range of values, as 32 px RGB bytes."""
    shape = parts[0].shape[1:]
    if len(shape) == 3:
        first, last = shape[0] in (1, 3, 4), shape[2] in (1, 3, 4)
        if first == last:
            raise InputError(f"{path}: cannot tell the channels of images shaped {shape}: use 1, 3 or 4, at one end")
        parts = [np.moveaxis(x, 1, -1) if first else x for x in parts]
    low, high = float(parts[0].min()), float(parts[0].max())
    if low >= 0 and high <= 255:
        low, high = 0, (1 if high <= 1 else 255)

    def as_bytes(image: Array) -> Array:
        return np.rint((image.astype(np.float64) - low) * (255 / (high - low or 1))).clip(0, 255).astype(np.uint8)

    if parts[0].shape[1:] == (SIDE, SIDE, 3) and high == 255 and all(x.dtype == np.uint8 for x in parts):
        return [np.ascontiguousarray(x) for x in parts]
    identity.check_size(path, sum(map(len, parts)) * SIDE * SIDE * 3)
    parts = [x[..., 0] if x.shape[3:] == (1,) else x for x in parts]
    return [np.stack([resized(Image.fromarray(as_bytes(image))) for image in x]) for x in parts]


def resized(image: Image.Image) -> Array:
    return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
