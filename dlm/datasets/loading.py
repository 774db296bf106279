"""Any data set, read and cut down to the rows that a run uses."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dlm.datasets import builtin, image_folders, npz, tables
from dlm.datasets.catalog import NAMED
from dlm.datasets.examples import Examples
from dlm.datasets.identity import Choices, is_table
from dlm.datasets.splits import Source, Split
from dlm.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a record says about its data."""

    fingerprint: str
    source: str
    task: str
    classes: int
    train: int
    test: int


@dataclass(frozen=True, kw_only=True)
class Subset:
    train: Split
    test: Split
    validation: Split  # training rows past the scale's cap; often none
    classes: int  # 0 for regression
    origin: str
    notes: tuple[str, ...] = ()

    @property
    def has_spare_rows(self) -> bool:
        """Whether a choice can be made on ``validation``. Otherwise half the test rows choose, and half report."""
        return len(self.validation) >= len(self.test) / 2

    def describe(self) -> Description:
        sha = hashlib.sha256()
        for part in self.train, self.test:
            sha.update(np.ascontiguousarray(part.x).data)
            sha.update(np.ascontiguousarray(part.y).data)
        return Description(
            fingerprint=sha.hexdigest()[:16],
            source=self.origin,
            task="classification" if self.classes else "regression",
            classes=self.classes,
            train=len(self.train),
            test=len(self.test),
        )


def subset(source: Source, *, train: int | None, test: int | None, train_size: int | None = None) -> Subset:
    """The first ``train`` and ``test`` examples; None takes all. The next ``test`` training rows are for validation.

    ``train_size`` trains on exactly that many rows instead, and still leaves out the same validation rows.
    """
    cap = train or len(source.train)
    order, test_order = (part.order() if source.named else np.arange(len(part)) for part in (source.train, source.test))
    held_out = order[cap : cap + (test or 0)]
    usable = np.delete(order, np.s_[cap : cap + (test or 0)])
    if train_size and train_size > len(usable):
        raise InputError(f"{source.origin} has {len(usable):,} rows to train on, and the run needs {train_size:,}")
    train_rows, test_rows = usable[: train_size or cap], test_order[:test]
    notes, examples = list(source.notes), len(source.train) + len(source.test)
    if unused := examples - len(train_rows) - len(test_rows):
        notes.append(f"This scale takes a random sample, so {unused:,} of the {examples:,} rows go unused.")
    return Subset(
        train=source.train[train_rows],
        test=source.test[test_rows],
        validation=source.train[held_out],
        classes=source.classes,
        origin=source.origin,
        notes=tuple(notes),
    )


def check_complete(dataset: str, source: Source) -> None:
    facts = NAMED.get(dataset)
    if facts and (len(source.train), len(source.test)) != (facts.train, facts.test):
        raise InputError(
            f"the paper scale needs all {facts.train:,} + {facts.test:,} images of {dataset}, but {source.origin} "
            f"has {len(source.train):,} + {len(source.test):,}. Get a complete copy, or use the small scale."
        )


def read(dataset: str, target: str | None = None, task: str | None = None) -> Source:
    """A training and a test part, as numbers."""
    if dataset in NAMED:
        return replace(builtin.read(dataset), named=True)
    return examples(dataset, Choices(target=target, task=task)).source()


def examples(dataset: str, choices: Choices) -> Examples:
    """All the examples, before any split."""
    path, test = Path(dataset), Path(choices.test) if choices.test else None
    if test and (dataset in NAMED or (is_table(test), test.is_dir()) != (is_table(path), path.is_dir())):
        raise InputError(f"{test} is not the same kind of data as {dataset}. Give two tables, .npz files or folders.")
    if is_table(path):
        return tables.read(path, choices)
    if choices.target or choices.drop or choices.keep or {choices.time, choices.group} - {None, "none"}:
        raise InputError(f"{dataset} has no named columns. Leave out --target, --drop, --keep, --group and --time.")
    if dataset in NAMED:
        source = builtin.read(dataset)
        xs, ys = [source.train.x, source.test.x], [source.train.y, source.test.y]
        found = Examples.of_parts(path, xs, ys, "classification" if source.classes else "regression")
    else:
        reader = image_folders.read if path.is_dir() else npz.read
        found = reader(path, test, choices.task)
    return replace(found, grouped=choices.group != "none")
