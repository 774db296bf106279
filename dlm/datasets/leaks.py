"""What could make a test score too good: related rows, a drift over time, or a column that gives the target away."""

import re

import numpy as np
import pandas as pd

from dlm.datasets.columns import ID, NO_VALUE
from dlm.datasets.identity import Choices
from dlm.datasets.splits import Array

_PERSON = "patient|subject|participant|person|user|customer|client|household|student|employee|speaker|animal"
PERSON = re.compile(rf"({_PERSON})[ _.-]?(id|no\.?|nr|num|number|code|name|#)?|mrn|pid", re.IGNORECASE)
MIN_SUBJECTS = 10


def subject(cells: pd.DataFrame, targets: Array, classes: int, choices: Choices) -> str | None:
    """The column whose equal values keep rows together: the user's, a dropped one that leaks, or one named as an ID."""
    if choices.group or choices.time not in (None, "none"):
        return None if choices.group == "none" else choices.group
    return _leaking(cells[list(choices.drop)], targets, classes) or _named(cells.drop(columns=choices.target))


def _filled(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.lower().isin(NO_VALUE))


def _named(cells: pd.DataFrame) -> str | None:
    """A column named as a person or an ID, whose many values repeat. A person comes first, and then the finest ID."""
    named = (name for name in cells if PERSON.fullmatch(name) or ID.fullmatch(name))
    counts = {name: _filled(cells[name]).value_counts() for name in named}
    found = [name for name, rows in counts.items() if len(rows) >= MIN_SUBJECTS and rows.max() > 1]
    return max(found, key=lambda name: (bool(PERSON.fullmatch(name)), len(counts[name])), default=None)


def _leaking(cells: pd.DataFrame, targets: Array, classes: int) -> str | None:
    """The coarsest column whose many repeated values nearly fix the target, such as the donor of a tissue sample."""
    signal, found = _signal(targets, classes), {}
    for name, column in cells.items():
        values = pd.Series(_filled(column).array)
        counts, by_value = values.value_counts(), signal.groupby(values)
        repeats = counts.sum() - len(counts)
        # A second name for the classes is no subject: grouping by it would keep whole classes out of training.
        if min(len(counts), repeats) >= max(MIN_SUBJECTS, 2 * classes) and counts.max() <= len(cells) / 5:
            variance_within = ((signal - by_value.transform("mean")) ** 2).sum().sum() / repeats
            if variance_within < 0.1 * signal.var().sum():
                found[name] = len(counts)
    return min(found, key=found.__getitem__, default=None)


def times(dates: dict[str, pd.Series], targets: Array, classes: int) -> pd.Series | None:
    """The dates along which the target is most clearly autocorrelated, if any. A blank date counts as the earliest."""
    signal, found = _signal(targets, classes), {}
    for name, days in dates.items():
        means = signal.groupby(days.to_numpy()).mean().to_numpy()  # so that copies of a row count once
        if len(means) > 1 and not days.dropna().between(0, 1).all():  # a time of day does not order the rows
            covariance = (means[1:] * means[:-1]).sum(1).mean()
            is_significant = covariance > 3.5 * (means**2).sum(1).mean() / np.sqrt(len(means))
            if is_significant and covariance > 0.3 * signal.var().sum():
                found[covariance] = days.fillna(days.min()).rename(name)
    return found[max(found)] if found else None


def arrive_late(ids: pd.Series, days: pd.Series) -> bool:
    """Whether enough subjects first appear in the later half of the rows to test on new subjects alone."""
    return bool((days.groupby(_filled(ids)).min() > days.median()).mean() >= 0.25)


def _signal(targets: Array, classes: int) -> pd.DataFrame:
    """The targets as centred numbers: their ranks, or an indicator for each of the 20 commonest classes."""
    commonest = np.argsort(-np.bincount(targets))[:20] if classes else None
    signal = pd.DataFrame(targets[:, None] == commonest, dtype=float) if classes else pd.DataFrame(targets).rank()
    return signal - signal.mean()


def giveaways(inputs: pd.DataFrame, targets: Array, classify: bool) -> list[str]:
    """The columns from which alone the target follows, almost without error."""
    rows = np.random.RandomState(0).permutation(len(targets))[:20_000]  # shuffled, so the file's order breaks no tie
    return [name for name, column in inputs.iloc[rows].items() if _gives_away(column, targets[rows], classify)]


def _gives_away(column: pd.Series, y: Array, classify: bool) -> bool:
    groups = pd.factorize(column, use_na_sentinel=False)[0]
    grouped = groups.max() < len(y) / 5  # each value has rows enough to judge by
    x = column.to_numpy() if column.dtype.kind == "f" and groups.max() > 1 else None
    if not classify:
        if grouped and (y - (np.bincount(groups, y) / np.bincount(groups))[groups]).var() < 0.001 * y.var():
            return True
        return x is not None and abs(pd.DataFrame({"x": x, "y": y}).corr("spearman", len(y) // 2).iloc[0, 1]) > 0.999
    guessing = len(y) - np.bincount(y).max()  # the errors made without the column
    if guessing < 5:
        return False
    if grouped:
        table = np.zeros((groups.max() + 1, y.max() + 1), int)
        np.add.at(table, (groups, y), 1)
        if len(y) - table.max(1).sum() <= 0.02 * guessing:
            return True
    return x is not None and np.count_nonzero(np.diff(y[np.argsort(x, kind="stable")])) < len(set(y)) + 0.02 * guessing
