"""The rows of a data set that a scale uses."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dlm.experiments import identity, named
from dlm.experiments.arrays import Source, Split, labelled, read_npz
from dlm.experiments.errors import InputError
from dlm.experiments.spec import Run


@dataclass(frozen=True)
class Subset:
    train: Split
    test: Split
    validation: Split  # training rows past the scale's cap; often none
    classes: int  # 0 for regression
    origin: str

    def describe(self) -> dict[str, Any]:
        sha = hashlib.sha256()
        for part in self.train, self.test:
            sha.update(np.ascontiguousarray(part.x).data)
            sha.update(np.ascontiguousarray(part.y).data)
        return {
            "fingerprint": sha.hexdigest()[:16],
            "source": self.origin,
            "task": "classification" if self.classes else "regression",
            "classes": self.classes,
            "train": len(self.train),
            "test": len(self.test),
        }


def subset(run: Run) -> Subset:
    source, scale = read(run), run.settings
    sizes = len(source.train), len(source.test)
    if run.scale == "paper" and sizes != (complete := named.COMPLETE.get(run.dataset, sizes)):
        raise InputError(
            f"the paper scale needs all {complete[0]:,} + {complete[1]:,} images of {run.dataset}, but "
            f"{source.origin} has {sizes[0]:,} + {sizes[1]:,}: get a complete copy, or use the small scale"
        )
    train, test = source.train.in_order(), source.test.in_order()[: scale.test]
    cap = scale.train or len(train)
    return Subset(train[:cap], test, train[cap : cap + (scale.test or 0)], source.classes, source.origin)


def read(run: Run) -> Source:
    if run.dataset in identity.NAMED:
        return named.read(run.dataset)
    path = Path(run.dataset)
    if path.suffix.lower() in identity.TABLES and not path.is_dir():
        from dlm.experiments import tables

        return tables.read(path, run.target, run.task)
    if run.target:
        raise InputError(f"target names a column of a table: leave it out for {path}")
    if path.is_dir():
        from dlm.experiments import folders

        return labelled(path, *folders.read(path), run.task or "classification")
    return labelled(path, *read_npz(path), run.task)
