"""Which rows of a table are examples, and which are totals, footnotes or units."""

import numpy as np
import pandas as pd

from dlm.datasets import columns
from dlm.datasets.columns import fold, looks_numeric
from dlm.datasets.identity import Choices
from dlm.datasets.layout import Sheet, on_lines

TOTAL = ".+ total|(sub-?)?total(s|e|es)?|sum|summe|gesamt|somme|suma|totaal|合计|合計|итого"
LABEL = f"({TOTAL}|overall|mean|average|avg|median):?"


def examples(sheet: Sheet, choices: Choices) -> pd.DataFrame:
    """The cells without empty rows, totals, footnotes, a row of units, and rows whose target is empty."""
    cells = sheet.cells[(sheet.cells != "").to_numpy(bool).any(axis=1)]
    labelled = _labelled(cells.drop(columns=list(choices.keep)))  # a kept column holds no labels
    skipped = {"a total": _totals(cells, labelled), "a footnote": _footnotes(cells)}
    if choices.target and len(cells) > 1:
        target = cells[choices.target]
        first, second = (any(map(looks_numeric, cells.iloc[row].map(fold))) for row in (0, 1))
        is_units = sheet.has_header and second and not first and (target == target.iloc[0]).sum() == 1
        skipped |= {"a row of units": cells.index[: int(is_units)], "having no target": cells.index[target == ""]}
    for what, lines in skipped.items():
        if len(found := cells.index.intersection(lines)):
            sheet.notes.append(f"Skipped {on_lines(found)} as {what}.")
            cells = cells.drop(found)
    if len(found := cells.index.intersection(labelled)):
        sheet.notes.append(f"Kept {on_lines(found)}: the label suggests a total, but the numbers do not add up to one.")
    if len(cells) < 2:
        sheet.problems.append("it has too few rows with a target. Add some, or choose another target.")
        sheet.check()
    return cells


def _footnotes(cells: pd.DataFrame) -> list[int]:
    """The last lines, while they hold nothing but text in their first cell."""
    lines = []
    for line, (first, *others) in cells.iloc[:-6:-1].iterrows():
        if len(others) < 2 or any(others) or looks_numeric(fold(first)):
            break
        lines.append(line)
    return lines


def _labelled(cells: pd.DataFrame) -> pd.Index:
    """The lines with a label such as Total or Mean. A value that recurs in its column is a category, not a label."""
    is_labelled = np.zeros(len(cells), bool)
    for _, column in cells.items():
        labels = column[column.str.fullmatch(LABEL, case=False)]
        if len(labels):
            is_label = ~labels.duplicated(keep=False) | labels.str.fullmatch("sub-?total:?", case=False)
            is_labelled |= cells.index.isin(labels.index[is_label])
    return cells.index[is_labelled]


def _totals(cells: pd.DataFrame, lines: pd.Index) -> list[int]:
    """Those of ``lines`` in which most numbers are the sum, mean or median of the other rows, or their subtotal."""
    if lines.empty:
        return []
    numbers = cells.apply(columns.values_if, role="number")
    rows = numbers.drop(lines)
    blocks = rows.groupby(lines.searchsorted(rows.index)).sum().reindex(range(len(lines) + 1))  # between the labels
    total, mean, median, std = rows.agg(["sum", "mean", "median", "std"]).to_numpy()

    def agrees(place: int, line: int) -> bool:
        row = np.where(std > 0, numbers.loc[line], np.nan)  # a constant column agrees with any row
        is_sum = np.isclose(row, [total, blocks.loc[place], blocks.loc[place + 1]], rtol=1e-3).any(0)
        centre = median if "median" in " ".join(cells.loc[line]).lower() else mean
        return bool(2 * np.sum(is_sum | (abs(row - centre) <= 0.02 * std)) > np.isfinite(row).sum())

    return [line for place, line in enumerate(lines) if agrees(place, line)]


def unlabelled_total(numbers: pd.DataFrame) -> tuple[int, list[str]] | None:
    """A first or last line that adds up the others in most columns, and those columns."""
    x = numbers.to_numpy()
    for place, others in ((-1, x[:-1]), (0, x[1:])) if len(x) > 3 else ():
        largest = np.abs(np.nan_to_num(others)).max(0)
        adds_up = np.isclose(x[place], np.nansum(others, 0), rtol=1e-3) & (abs(x[place]) > 2.1 * largest)  # no doubling
        if 2 * adds_up.sum() > np.isfinite(x[place]).sum():
            return numbers.index[place], list(numbers.columns[adds_up])
    return None
