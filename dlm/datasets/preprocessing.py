"""How a user's data enters a network. It is learnt from the training rows, stored, and then only applied."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dlm.datasets import image_folders, npz
from dlm.datasets import pixels as pictures
from dlm.datasets.encoding import Encoder
from dlm.datasets.examples import Examples
from dlm.datasets.layout import listed
from dlm.datasets.splits import SIDE, Array
from dlm.support.errors import InputError

USUAL_RANGE = 4  # standard deviations
FAR = 6  # in a network's input, which is about ten standard deviations from the training mean


class NewInputs(NamedTuple):
    values: Any  # a table's parsed columns, or an array of rows or of images
    unseen: pd.DataFrame | None = None  # a table's categories that training did not have
    labels: pd.Series | None = None  # what tells the rows apart: a chosen column, or the files' names
    notes: Collection[str] = ()


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    encoder: Encoder | None = None  # for a table
    pixels: int | None  # for images: a side
    shades: pictures.Shades | None = None  # their black and white, which a model of format 1 did not store
    mean: list[float]  # of each input, or each channel
    std: list[float]
    classes: list[str]
    target_mean: float
    target_std: float

    @classmethod
    def fit(cls, x: Array, y: Array, classes: list[str], pixels: int = SIDE) -> "Preprocessing":
        """From rows of numbers, or images as bytes."""
        side = pixels if x.ndim == 4 else None
        x = _shrunk(x, side).reshape(-1, x.shape[-1])
        mean, std = x.mean(0, dtype=float), x.std(0, dtype=float)
        # A 0-or-1 input keeps its size: divided by its standard deviation, a rare category would outweigh all else.
        keeps_size = (std <= 1e-12 * abs(mean)) | ((x == 0) | (x == 1)).all(0)
        return cls(
            pixels=side,
            mean=mean.tolist(),
            std=np.where(keeps_size, 1, std).tolist(),
            classes=classes,
            target_mean=0.0 if classes else float(y.mean()),
            target_std=1.0 if classes else float(y.std()) or 1.0,
        )

    @classmethod
    def of_examples(cls, examples: Examples, rows: Array, pixels: int = SIDE) -> "Preprocessing":
        """From these rows alone."""
        x, encoder = examples.take(rows), None
        if examples.encoder:
            encoder = examples.encoder.fit(x)
            if not encoder.sources:
                raise InputError(f"{examples.origin} has no input whose values repeat. Add another column.")
            x = encoder.transform(x)
        fitted = cls.fit(x, examples.targets[rows], examples.classes, pixels)
        return replace(fitted, encoder=encoder, shades=examples.shades)

    def inputs(self, inputs: Any) -> Array:
        """Standardised, as float32. Past the usual range a value grows as its log, so one typo cannot sink a model."""
        x = self.encoder.transform(inputs) if self.encoder else _shrunk(inputs, self.pixels)
        x = x - np.array(self.mean, x.dtype)
        x /= np.array(self.std, x.dtype)
        far = abs(x) > USUAL_RANGE
        x[far] = np.sign(x[far]) * (USUAL_RANGE + np.log1p(abs(x[far]) - USUAL_RANGE))
        return (x.transpose(0, 3, 1, 2) if self.pixels else x).astype(np.float32, copy=False)

    def targets(self, y: Array) -> Array:
        return y if self.classes else ((y - self.target_mean) / self.target_std).astype(np.float32)

    def read_new(self, new: Path | pd.DataFrame | Array, label: str | None, keep: Collection[str]) -> NewInputs:
        """Read and check inputs of the kind that was trained on. ``label`` and ``keep`` name a table's columns."""
        if isinstance(new, Path) and not new.exists():
            raise InputError(f"there is no file or folder {new}. Check the path.")
        is_folder = isinstance(new, Path) and new.is_dir()
        is_npz = isinstance(new, Path) and new.suffix.lower() == ".npz"
        if self.encoder:
            if isinstance(new, np.ndarray) or is_folder or is_npz:
                raise InputError("this model was trained on a table. Give it a table with the same columns.")
            values, unseen, sheet = self.encoder.read(new, keep)
            if label and not sheet.find(label):
                raise InputError(f"{sheet.source} has no column {label!r}. Give --id one of {listed(sheet.cells)}.")
            labels = sheet.cells[sheet.find(label)].reset_index(drop=True) if label else None
            return NewInputs(values, unseen, labels, sheet.notes)
        if label or keep:
            raise InputError("--id and --keep name columns of a table. Leave them out for arrays and images.")
        if not isinstance(new, Path):
            return self._new_array(npz.checked(np.asarray(new), "the array"), "the array")
        if is_folder and self.pixels:
            files = image_folders.image_files(new)
            names = pd.Series([file.relative_to(new).as_posix() for file in files], name="file")
            return NewInputs(pictures.from_files(files, self.shades or pictures.shades_of_files(files)), labels=names)
        if not is_npz:
            raise InputError(f"this model cannot read {new}. Give it an .npz{' or a folder' * bool(self.pixels)}.")
        return self._new_array(npz.read_unlabelled(new), new)

    def _new_array(self, x: Array, origin: object) -> NewInputs:
        if self.pixels and x.ndim > 2:
            return NewInputs(npz.images(origin, x, self.shades or pictures.shades_of(x)))
        if not self.pixels and x[0].size == len(self.mean):
            return NewInputs(x.reshape(len(x), -1))
        wanted = "images" if self.pixels else f"rows of {len(self.mean)} numbers"
        raise InputError(f"{origin} is shaped {x.shape}, but this model needs {wanted}.")

    def new_inputs(self, new: NewInputs, rows: Array) -> tuple[Array, list[str]]:
        """The network's inputs for these new rows, and the names of each row's blank, unseen and far-out inputs."""
        if self.pixels:
            return self.inputs(new.values[rows]), [""] * len(rows)
        if not self.encoder or new.unseen is None:
            x = self.inputs(new.values[rows].astype(float))
            return x, _named({"far out": pd.DataFrame(abs(x) > FAR).rename(columns="x[{}]".format)})
        values, unseen = new.values.iloc[rows], new.unseen.iloc[rows]
        x = self.inputs(values)
        far = pd.DataFrame(abs(x) > FAR, columns=self.encoder.sources)
        return x, _named({"blank": values.isna() & ~unseen, "unseen": unseen, "far out": far})

    def describe(self) -> dict[str, Any]:
        return vars(self) | {"encoder": self.encoder.describe() if self.encoder else None}

    @classmethod
    def from_description(cls, stored: dict[str, Any]) -> "Preprocessing":
        values: dict[str, Any] = stored | {"encoder": stored["encoder"] and Encoder.from_description(stored["encoder"])}
        return cls(**values)


def _shrunk(x: Array, side: int | None) -> Array:
    return x.reshape(-1, side, SIDE // side, side, SIDE // side, 3).mean((2, 4), dtype=np.float32) if side else x


def _named(flags: dict[str, pd.DataFrame]) -> list[str]:
    """For each row, such as "blank: age, rate; unseen: city"."""
    parts: list[list[str]] = [[] for _ in range(len(next(iter(flags.values()))))]
    for what, table in flags.items():
        marks, names = table.to_numpy(bool), table.columns.to_numpy()
        for row in np.flatnonzero(marks.any(axis=1)):
            parts[row].append(f"{what}: {listed(names[marks[row]].tolist())}")
    return ["; ".join(row) for row in parts]
