"""Rows or images in an .npz file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dlm.datasets import identity, pixels
from dlm.datasets.examples import Examples
from dlm.datasets.pixels import Shades
from dlm.datasets.splits import SIDE, Array
from dlm.support.errors import InputError


def read(path: Path, test: Path | None, task: str | None) -> Examples:
    xs, ys = read_parts(path)
    if test:
        if len(xs) > 1:
            raise InputError(f"{path} has a test part of its own. Leave out --test.")
        suffix = next((end for end in ("_test", "_train") if f"x{end}" in identity.array_shapes(test)), "")
        x, y = _pair(test, suffix)
        xs, ys = [*xs, x], [*ys, y]
    shape, notes = xs[0].shape, []
    if len(shape) == 3:
        how = "read as grey images. If it holds series, flatten each example to one row"
        if not identity.are_images(shape):
            how = "flattened to one row for each example. If it holds images, add an axis for the channel"
        notes.append(f"x_train, shaped {shape}, is {how}.")
    xs, shades = as_inputs(path, xs)
    return replace(Examples.of_parts(path, xs, ys, task), notes=notes, shades=shades)


def read_parts(path: Path) -> tuple[list[Array], list[Array]]:
    """The inputs and targets of its training part and, if it has one, its test part."""
    has_test = {"x_test", "y_test"} & set(identity.array_shapes(path))
    pairs = [_pair(path, suffix) for suffix in ("_train", "_test")[: 2 if has_test else 1]]
    return [x for x, _ in pairs], [y for _, y in pairs]


def read_unlabelled(path: Path) -> Array:
    names = list(identity.array_shapes(path))
    name = names[0] if len(names) == 1 else next((name for name in ("x", "x_test") if name in names), None)
    if name is None:
        raise InputError(f"{path} holds several arrays. Name the one with the new inputs x or x_test.")
    return checked(_array(path, name), f"{path}: {name}")


def _array(path: Path, name: str) -> Array:
    names = list(identity.array_shapes(path))
    if name not in names:
        raise InputError(f"{path} lacks {name}. It needs x_train and y_train, and may have x_test and y_test.")
    try:
        with np.load(path) as file:
            return file[file.files[names.index(name)]]
    except Exception as error:  # zlib, zipfile and numpy each have their own
        raise InputError(f"{path} cannot be read ({error}). Save arrays of plain numbers or text.") from None


def checked(x: Array, name: str) -> Array:
    """``x``, if it holds rows or images of finite numbers."""
    if x.dtype.kind not in "biuf" or not 1 <= x.ndim <= 4 or not x.size:
        raise InputError(f"{name} must hold numeric rows or images, but it holds {x.dtype} shaped {x.shape}.")
    if x.dtype.kind == "f" and not np.isfinite(x).all():
        row = np.argmin(np.isfinite(x.reshape(len(x), -1)).all(1))
        raise InputError(f"{name}[{row}] has a missing or infinite value. Correct or remove that example.")
    return x


def _pair(path: Path, suffix: str) -> tuple[Array, Array]:
    x, y = checked(_array(path, f"x{suffix}"), f"{path}: x{suffix}"), _array(path, f"y{suffix}")
    if y.shape not in ((len(x),), (len(x), 1)):
        raise InputError(f"{path}: y{suffix} is shaped {y.shape}, but it needs one target for each of {len(x)} rows.")
    return x, y.reshape(-1).astype(str) if y.dtype.kind == "S" else y.reshape(-1)


def as_inputs(path: Path, parts: Sequence[Array]) -> tuple[list[Array], Shades | None]:
    """Rows as float64; or images as bytes, with the black and white of the first part."""
    first, last = parts[0].shape[1:], parts[-1].shape[1:]
    if first != last:
        raise InputError(f"{path}: x_train's examples are {first}, but x_test's are {last}. Give them one shape.")
    if not identity.are_images(parts[0].shape):
        identity.check_size(path, 8 * sum(x.size for x in parts))
        return [np.add(x.reshape(len(x), -1), 0.0, dtype=np.float64) for x in parts], None
    identity.check_size(path, sum(map(len, parts)) * SIDE * SIDE * 3)
    shades = pixels.BYTES if parts[0].dtype == np.uint8 else pixels.shades_of(parts[0])
    return [images(path, x, shades) for x in parts], shades


def images(path: object, x: Array, shades: Shades) -> Array:
    """Channels first, last or absent, as 32 px RGB bytes."""
    if x.ndim == 4:
        first, last = x.shape[1] in (1, 3, 4), x.shape[3] in (1, 3, 4)
        if first == last:
            raise InputError(f"{path}: images shaped {x.shape[1:]} need 1, 3 or 4 channels at exactly one end.")
        x = np.moveaxis(x, 1, -1) if first else x
    if x.shape[1:] == (SIDE, SIDE, 3) and x.dtype == np.uint8:
        return np.ascontiguousarray(x)
    if shades[1] >= 255 and x.dtype.kind == "f" and 0 < x.max() <= 1 and (x % 1).any():
        raise InputError(f"{path} has values up to 1, but the training images reach {shades[1]:g}. Rescale it.")
    identity.check_size(path, len(x) * SIDE * SIDE * 3)
    x = x[..., 0] if x.shape[3:] == (1,) else x
    return np.stack([pixels.from_values(image, shades, f"{path}, image {i}") for i, image in enumerate(x)])
