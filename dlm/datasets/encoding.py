"""What training decided about a table's columns, applied to any rows."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dlm.datasets import columns, layout
from dlm.datasets.columns import Format
from dlm.datasets.layout import Sheet, listed
from dlm.datasets.splits import Array

MAX_CATEGORIES = 200
MANY = 20  # among more values than this, one that a single row has gets no input
SIZEABLE = 20  # a column of new rows is compared with the training column if it has so many filled cells
WHOLE = 0.9  # the share of those cells that must differ for the whole column to differ
RESCALED = 50  # numbers that are this many times too large or too small are probably in another unit
AMBIGUOUS = {
    "number": "has a mark that may be a decimal mark or a thousands separator. Remove thousands separators, and add "
    "a zero to numbers with three decimals.",
    "date": "may have the day or the month first. Write dates as 2024-01-31.",
}


class NewRows(NamedTuple):
    values: pd.DataFrame
    unseen: pd.DataFrame  # which categories are neither blank nor known
    sheet: Sheet


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """Numbers and dates stay as they are, and a blank takes the median. Nothing is standardised.

    A category column becomes a 0-or-1 input for each of its levels. A blank or an unseen value sets none of them.
    """

    formats: dict[str, Format]  # of the input columns, in order
    header: list[str]  # all the columns of the training file, to place those of a file with no header
    target: str
    open_ended: list[str] = field(default_factory=list)  # columns in which new values are to be expected
    medians: dict[str, float] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)  # the lowest number, the highest, and the usual size

    def fit(self, inputs: pd.DataFrame) -> "Encoder":
        formats, medians, ranges, open_ended = dict(self.formats), {}, {}, list(self.open_ended)
        for name, form in self.formats.items():
            if form.role == "category":
                counts = np.bincount(inputs[name].cat.codes.to_numpy(int) + 1, minlength=len(form.levels) + 1)[1:]
                commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
                used = np.sort(commonest[counts[commonest] > (np.count_nonzero(counts) > MANY)])
                formats[name] = replace(form, levels=tuple(form.levels[place] for place in used))
                if counts[used].sum() < 0.8 * counts.sum():
                    open_ended.append(name)
            else:
                known = inputs[name].dropna().to_numpy()
                medians[name] = float(np.median(known)) if len(known) else 0.0
                if form.role == "number" and known.any():
                    ranges[name] = [float(known.min()), float(known.max()), _usual_size(known)]
        return replace(self, formats=formats, medians=medians, ranges=ranges, open_ended=open_ended)

    @property
    def sources(self) -> list[str]:
        """The column of each input."""
        return [name for name, form in self.formats.items() for _ in (form.levels if form.role == "category" else [0])]

    def transform(self, inputs: pd.DataFrame) -> Array:
        """(rows, features) as float64."""
        x, start = np.zeros((len(inputs), len(self.sources))), 0
        for name, form in self.formats.items():
            if form.role == "category":
                codes = inputs[name].cat.set_categories(form.levels).cat.codes.to_numpy(int)
                x[codes >= 0, start + codes[codes >= 0]] = 1
                start += len(form.levels)
            else:
                x[:, start] = np.nan_to_num(inputs[name].to_numpy(), nan=self.medians[name])
                start += 1
        return x

    def read(self, source: Path | pd.DataFrame, keep: Collection[str] = ()) -> NewRows:
        """Read new rows. A column that differs from the training column as a whole is refused, unless it is kept."""
        numbered = self.header == [str(place + 1) for place in range(len(self.header))]
        sheet = layout.read(source, [] if numbered else self.header, guess=False)
        if numbered or not sheet.has_header:
            self._place_columns(sheet)
        found = {name: own for name in self.formats if (own := sheet.find(name))}
        if absent := [name for name in self.formats if name not in found]:
            sheet.problems.append(f"these input columns are missing: {listed(absent)}. Add them, even if empty.")
        values, unseen, kept = {}, {}, set(map(sheet.find, keep))
        for name, form in self._spellings(sheet, found).items():
            cells = sheet.cells[found[name]]
            if cells.name in sheet.typed and not form.unit and abs(self.medians.get(name, np.inf)) <= 1:
                cells = cells.str.replace("%", "e-2")  # training saw fractions, which is what a workbook stores
            values[name], unseen[name] = columns.parse(cells, form)
            if form.role != "category":
                cause = f"is not {kind(form)}, as it was in training. Correct it, or leave it blank."
                sheet.object_to(cells[unseen[name]], cause)
            if cells.name not in kept and (reason := self._unlike(name, values[name], unseen[name])):
                advice = f"Correct the column, or add --keep {cells.name!r} to use it as it is."
                sheet.problems.append(f"column {cells.name!r} is unlike the training column: {reason}. {advice}")
        if len(sheet.cells) > 1 and set(sheet.cells.iloc[0]) - {""} == {"-"}:
            sheet.problems.append(f"line {sheet.cells.index[0]} may be a row of units. Delete it, or empty its cells.")
        sheet.check()
        return NewRows(pd.DataFrame(values), pd.DataFrame(unseen), sheet)

    def _place_columns(self, sheet: Sheet) -> None:
        """With no header, the columns are the training file's: all, all but the target, or the inputs alone."""
        orders = self.header, [name for name in self.header if name != self.target], list(self.formats)
        width = sheet.cells.shape[1]
        if names := next((order for order in orders if len(order) == width), None):
            sheet.typed = [name for name, own in zip(names, sheet.cells) if own in sheet.typed]
            sheet.cells = sheet.cells.set_axis(names, axis=1)
        else:
            sheet.problems.append(f"its {width} columns are not the model's. Give it {listed(orders[1])}.")
            sheet.check()

    def _spellings(self, sheet: Sheet, found: dict[str, str]) -> dict[str, Format]:
        """The format in which to read each column of a new file.

        The file may have another decimal mark or order of dates than training had. An ambiguous cell, such as 2.450,
        is then refused, because it would read differently in a file of its own.
        """
        formats = {name: self.formats[name] for name in found}
        text = {name: sheet.cells[own] for name, own in found.items() if own not in sheet.typed}
        shown = {name: form for name, cells in text.items() if (form := columns.shown(cells, formats[name]))}
        # A training column whose dates never showed their order has no reading that the new file could contradict.
        is_open = {name: form.role == "date" and form.day_first is None for name, form in formats.items()}
        respelt = {form.role for name, form in shown.items() if form != formats[name] and not is_open[name]}
        for name, cells in text.items():
            form = formats[name]
            if form.role == "category" or shown.get(name) == form or (is_open[name] and name in shown):
                continue
            if is_open[name] or form.role in respelt:
                sheet.object_to(columns.unclear(cells, form), AMBIGUOUS[form.role])
            elif form.role == "number" and not any(other.role == "number" for other in shown.values()):
                sheet.object_to(self._sized_for_the_other_mark(name, cells, sheet.separator), AMBIGUOUS["number"])
        return formats | {name: replace(formats[name], decimal=".") for name in formats if name not in text} | shown

    def _sized_for_the_other_mark(self, name: str, cells: pd.Series, separator: str) -> pd.Series:
        """The ambiguous numbers that are near the training numbers' size only under the other decimal mark."""
        form, size = self.formats[name], self.ranges[name][2] if name in self.ranges else abs(self.medians.get(name, 0))
        unclear = cells[:0] if (separator, form.decimal) == (",", ".") else columns.unclear(cells, form)
        ways = form, replace(form, decimal="." if form.decimal == "," else ",")
        own, other = (columns.parse(unclear, way)[0].abs().between(size / RESCALED, size * RESCALED) for way in ways)
        return unclear[other & ~own]

    def _unlike(self, name: str, values: pd.Series, unseen: pd.Series) -> str | None:
        if name in self.open_ended:
            return None
        if values.dtype == "category":
            is_new = unseen.sum() >= max(SIZEABLE, WHOLE * (unseen.sum() + values.count()))
            return f"nearly none of its values is one of {listed(self.formats[name].levels[:5])}, …" if is_new else None
        known = values.dropna().to_numpy()
        if name not in self.ranges or np.count_nonzero(known) < SIZEABLE:
            return None
        low, high, size = self.ranges[name]
        is_outside = high > low and np.mean(abs(known - (low + high) / 2) > high - low) >= WHOLE
        if is_outside or not 1 / RESCALED < _usual_size(known) / size < RESCALED:
            return f"it runs from {known.min():g} to {known.max():g}, not from {low:g} to {high:g}"
        return None

    def describe(self) -> dict[str, Any]:
        """Plain JSON. The formats are a list, so that sorting the keys cannot reorder the inputs."""
        return asdict(self) | {"formats": [[name, asdict(form)] for name, form in self.formats.items()]}

    @classmethod
    def from_description(cls, stored: dict[str, Any]) -> "Encoder":
        formats = {name: Format(**form | {"levels": tuple(form["levels"])}) for name, form in stored["formats"]}
        values: dict[str, Any] = stored | {"formats": formats}
        return cls(**values)


def kind(form: Format) -> str:
    if form.role == "date":
        return "a date (with four digits for a year from 40 to 68)"
    return f"a number with the unit {form.unit}" if form.unit else "a plain number"


def _usual_size(numbers: Array) -> float:
    return float(np.median(abs(numbers[numbers != 0])))
