"""All the examples of a data set, and how they are split so that a score holds on new data."""

import hashlib
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dlm.datasets.columns import NO_VALUE, fold, meaning
from dlm.datasets.encoding import Encoder
from dlm.datasets.pixels import Shades
from dlm.datasets.splits import Array, Source, Split, coded_targets, row_hashes
from dlm.support.errors import InputError

VALIDATION_STRIDE = 7  # one row in so many of those left after the test rows
MAX_VALIDATION = 5000
FEW_PATTERNS = 25


class Rows(NamedTuple):
    """Positions among the examples."""

    train: Array
    validation: Array
    test: Array


@dataclass(frozen=True, kw_only=True)
class Examples:
    origin: str
    inputs: Any  # a table's parsed columns, or an array of rows or of images
    targets: Array  # class codes or floats
    classes: list[str]  # as the user spelt them; empty for regression
    notes: list[str] = field(default_factory=list)  # what the reader decided, for the user to read once
    is_test: Array | None = None  # if the data has a test part of its own
    grouped: bool = True  # whether copies of a row stay together
    subjects: pd.Series | None = None  # rows that share one of these stay together
    times: pd.Series | None = None
    encoder: Encoder | None = None  # a table's, yet to be fitted
    giveaways: list[str] = field(default_factory=list)  # columns from which alone the target follows
    shades: Shades | None = None  # of images

    @classmethod
    def of_parts(cls, path: Path, xs: list[Array], ys: list[Array], task: str | None) -> "Examples":
        """From arrays: one part, or a training and a test part."""
        if min(map(len, ys)) < 2:
            raise InputError(f"{path} has too few examples. Give each part at least 2.")
        targets, labels = coded_targets(path, np.concatenate(ys), task)
        is_test = np.arange(len(targets)) >= len(ys[0]) if len(ys) > 1 else None
        classes = list(map(str, labels))
        return cls(origin=path.name, inputs=np.concatenate(xs), targets=targets, classes=classes, is_test=is_test)

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array) -> Any:
        return self.inputs.iloc[rows] if self.encoder else self.inputs[rows]

    @property
    def task(self) -> str:
        return "classification" if self.classes else "regression"

    @property
    def roles(self) -> dict[str, str]:
        """The role of each column but the target: "number", "category", "date" or "dropped"."""
        if not (encoder := self.encoder):
            return {}
        names = (name for name in encoder.header if name != encoder.target)
        return {name: encoder.formats[name].role if name in encoder.formats else "dropped" for name in names}

    @cached_property
    def _hashes(self) -> Array:
        """A hash of each row's inputs, which does not depend on how a table's categories are spelt."""
        if not self.encoder:
            return row_hashes(self.inputs)
        codes = {name: column.cat.codes for name, column in self.inputs.select_dtypes("category").items()}
        return pd.util.hash_pandas_object(pd.DataFrame(dict(self.inputs) | codes), index=False).to_numpy()

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the examples as they were read, so that a corrected reading reuses no record."""
        sha = hashlib.sha256(repr((self.roles, self.classes)).encode())
        for array in self._hashes, self.targets:
            sha.update(array.tobytes())
        return sha.hexdigest()[:16]

    @cached_property
    def groups(self) -> Array:
        """A number for each row, which it shares with its copies and with its subject's other rows."""
        copies = self._copies() if self.grouped else np.arange(len(self))
        if self.subjects is None:
            return copies
        from scipy.sparse import coo_array, csgraph  # slow to import

        names = {cell: None if fold(cell) in NO_VALUE else meaning(cell) for cell in self.subjects.unique()}
        codes, rows = pd.factorize(self.subjects.map(names))[0], np.arange(len(self))
        subjects = pd.factorize(np.where(codes < 0, -1 - rows, codes))[0]  # a row with no ID stands alone
        links = coo_array((np.ones(len(self)), (subjects, len(self) + copies)), shape=(2 * len(self), 2 * len(self)))
        joined = pd.factorize(csgraph.connected_components(links, directed=False)[1][subjects])[0]
        return joined if np.bincount(joined).max() <= len(self) / 5 else subjects  # equal rows may chain them all

    def _copies(self) -> Array:
        """Equal inputs are copies, unless there are so few possible ones that new rows will repeat them too."""
        _, firsts, patterns, counts = np.unique(self._hashes, True, True, True)
        rows = np.arange(len(self))
        if len(counts) < FEW_PATTERNS:
            return rows
        if len(self) >= 5 * len(counts):
            distinct = self.take(firsts) if self.encoder else pd.DataFrame(self.take(firsts).reshape(len(firsts), -1))
            if np.log(distinct.nunique(dropna=False)).sum() <= np.log(4 * len(counts)):  # they fill a quarter of a grid
                return rows
        is_common = counts > max(10, len(self) / 20)
        return pd.factorize(np.where(is_common[patterns], -1 - rows, patterns))[0]

    def divide(self, split: int, folds: int, order: Array | None = None) -> Rows:
        """The rows of one split. A split past the last fold has no test rows. A test part is never trained on.

        ``order`` stands in for the order of the rows in the file, on which the random choices depend.
        """
        random = np.random.RandomState(0)  # the legacy stream never changes
        order = np.arange(len(self)) if order is None else order
        rows = self._by_time(split, folds) if self.times is not None else self._by_group(split, folds, order, random)
        if len(rows.train) < 2 or len(rows.validation) < 2 or (split < folds and len(rows.test) < 2):
            raise InputError(
                f"{self.origin} has too few rows, groups or dates to give each part of split {split + 1} two rows. "
                "Add rows, or change --splits, --group or --time in dlm compare."
            )
        return Rows(*map(random.permutation, rows))  # shuffled, because BatchNorm must not get batches of one class

    def _by_group(self, split: int, folds: int, rows: Array, random: np.random.RandomState) -> Rows:
        """The groups are dealt into the folds like cards, class by class."""

        def shuffled(part: Array) -> Array:
            firsts = part[np.sort(np.unique(self.groups[part], return_index=True)[1])]  # one row of each group
            firsts = firsts[random.permutation(len(firsts))]
            return self.groups[firsts[np.argsort(self.targets[firsts], kind="stable")] if self.classes else firsts]

        if self.is_test is None:
            order = shuffled(rows)
            is_test = np.isin(self.groups, order[split::folds] if split < folds else [])
            rest, order = np.flatnonzero(~is_test), order[np.arange(len(order)) % folds != split]
        else:
            rest = np.flatnonzero(~self.is_test)
            order, tested = shuffled(rest), shuffled(np.flatnonzero(self.is_test))
            is_test = self.is_test & np.isin(self.groups, tested[split::folds] if split < folds else [])
        stride = max(1, min(max(VALIDATION_STRIDE, len(rest) // MAX_VALIDATION), len(order) // 2))
        is_validation = np.isin(self.groups[rest], order[split % stride :: stride])
        return Rows(rest[~is_validation], rest[is_validation], np.flatnonzero(is_test))

    def _by_time(self, split: int, folds: int) -> Rows:
        """The later half is cut into the folds, latest first. Each is tested on what came before, and on new groups."""
        assert self.times is not None
        ranks = np.unique(self.times, return_inverse=True)[1]
        ordered = np.sort(ranks)

        def earlier(end: int, rows: float) -> int:
            """The time about so many rows before ``end``, and at least the one before it."""
            return min(end - 1, ordered[max(0, int(np.searchsorted(ordered, end)) - math.ceil(rows))])

        def between(low: int, high: int) -> Array:
            is_new = ~np.isin(self.groups, self.groups[ranks < low])
            return np.flatnonzero((low <= ranks) & (ranks < high) & is_new)

        start = end = ordered[-1] + 1
        for _ in range(split + 1 if split < folds else 0):
            start, end = earlier(start, len(self) / (2 * folds)), start
        held = earlier(start, min(np.sum(ranks < start) / VALIDATION_STRIDE, MAX_VALIDATION))
        return Rows(np.flatnonzero(ranks < held), between(held, start), between(start, end))

    def how_split(self) -> str:
        """For the user: how the rows are split, and so what a score holds for."""
        subject = f"values of {self.subjects.name!r}" if self.subjects is not None else ""
        if self.times is not None:
            new = f" with new {subject}" if subject else ""
            return f"Test rows come after all training rows in {self.times.name!r}, so scores hold for later rows{new}."
        if self.is_test is not None:
            shared = np.isin(self.groups[self.is_test], self.groups[~self.is_test]).sum()
            caution = f" However, {shared:,} of them repeat a training row or its subject." if shared else ""
            return f"The data's own {self.is_test.sum():,} test rows are held out, and scores hold for them.{caution}"
        if subject:
            return f"Rows that share one of the {subject} stay together, so scores hold for new {subject}."
        copies = len(self) - self.groups.max() - 1
        together = f", with repeated rows ({copies:,}) kept beside their originals" if copies else ""
        return f"Rows are split at random{together}. Scores hold for similar rows, not for later ones or new groups."

    def source(self) -> Source:
        """For ``dlm run``: the first split, whatever the order of the rows. Its validation rows are trained on too."""
        folds = 1 if self.is_test is not None else 2 if self.times is not None else 5
        order = np.lexsort((self.targets, self._hashes))
        rows = self.divide(0, folds, order)
        order = np.random.RandomState(1).permutation(order)  # so that the first rows of a part are a fair sample
        parts = order[np.isin(order, np.append(rows.train, rows.validation))], order[np.isin(order, rows.test)]
        encode = self.encoder.fit(self.take(parts[0])).transform if self.encoder else np.asarray
        train, test = (Split(encode(self.take(part)), self.targets[part]) for part in parts)
        is_plain = self.times is None and self.groups.max() + 1 == len(self)
        notes = self.notes + ([] if is_plain else [self.how_split()])
        notes += [f"Warning: column {name!r} alone gives the target away." for name in self.giveaways]
        return Source(train, test, len(self.classes), self.origin, tuple(notes))
