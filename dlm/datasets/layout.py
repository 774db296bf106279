"""Which lines of a grid are the header and the rows, and which are titles and comments around them."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from dlm.datasets import cells as files
from dlm.datasets.columns import NO_NUMBER, SIMPLE, fold, looks_numeric, name_key
from dlm.support.errors import InputError


@dataclass(kw_only=True)
class Sheet:
    source: object  # for messages
    cells: pd.DataFrame  # the rows below the header, under their names or else their numbers
    separator: str
    notes: list[str]
    has_header: bool = True
    has_index: bool = False  # a first column with no name
    typed: list[str] = field(default_factory=list)  # the columns that held real numbers
    problems: list[str] = field(default_factory=list)

    def find(self, name: str) -> str | None:
        """A column's name as this header spells it."""
        if name in self.cells:
            return name
        key = name_key(name)
        return next((own for own in self.cells if name_key(own) == key), None)

    def object_to(self, cells: pd.Series, cause: str) -> None:
        """Note a problem with these cells of one column, if there are any."""
        if len(cells):
            self.problems.append(f"{on_lines(cells.index)}, column {cells.name!r}: {cells.iloc[0][:40]!r} {cause}")

    def check(self) -> None:
        """Stop if there are problems, with all of them in one line."""
        if len(self.problems) == 1:
            raise InputError(f"{self.source}, {self.problems[0]}")
        if self.problems:
            found = " ".join(f"({number}) {problem}" for number, problem in enumerate(self.problems[:20], 1))
            raise InputError(f"{self.source} has {len(self.problems)} problems: {found}")


def on_lines(lines: pd.Index) -> str:
    if len(lines) == 1:
        return f"line {lines[0]}"
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"lines {', '.join(map(str, lines[:5]))}{more}"


def listed(names: Collection[str]) -> str:
    return ", ".join(list(names)[:40]) + (", …" if len(names) > 40 else "")


def read(source: Path | pd.DataFrame, expected: Collection[str], *, guess: bool) -> Sheet:
    """The header is the line that holds the ``expected`` names. Only with ``guess`` may it be another."""
    names = set(map(name_key, expected)) - {""}
    grid = files.read(source, {name for name in names if not name.isdecimal()})
    origin = "the table" if isinstance(source, pd.DataFrame) else source
    used = grid.cells.index[(grid.cells != "").to_numpy(bool).any(axis=1)]
    if used.empty:
        raise InputError(f"{origin} is empty")
    head = grid.cells.loc[used[: files.HEAD]]
    lines = {line: [fold(cell[:100]) for cell in row] for line, row in zip(head.index, head.to_numpy().tolist())}
    header: int | None
    if used[0] == 0:  # a DataFrame has a header, and nothing but rows
        header, start, end = 0, 1, None
    elif guess:
        header, start, end = *_guessed_header(lines, names - {str(place + 1) for place in grid.cells}), used[-1]
    else:
        header = _named_header(lines, names)
        start, end = used[0] if header is None else header + 1, used[-1]

    sheet = Sheet(source=origin, cells=grid.cells.loc[start:end], separator=grid.separator, notes=grid.notes)
    if header is None and guess:
        sheet.notes.append("The file has no header, so the columns are numbered from 1.")
    if len(skipped := used[(used < start) & (used != header)]):
        sheet.notes.append(f"Skipped {on_lines(skipped)} as a title.")
    titles = pd.Series("", grid.cells.columns) if header is None else grid.cells.loc[header]
    if header:  # files that were joined repeat their header
        sheet.cells = sheet.cells[(sheet.cells != titles).to_numpy(bool).any(axis=1)]
    if grid.widths is not None and len(sheet.cells):
        titles = _measure_rows(sheet, titles, grid.widths, header)
    if sheet.cells.empty:
        sheet.problems = sheet.problems or ["there are no rows below the header. Add some."]
        sheet.check()

    kept = [place for place in sheet.cells if titles[place] or (sheet.cells[place] != "").any()]
    if header is None and grid.widths is not None:  # an empty column still has its number
        kept = list(range(kept[-1] + 1 if guess else grid.widths[sheet.cells.index].max()))
    labels = pd.Index([" ".join(titles[place].split()) or str(place + 1) for place in kept])
    sheet.has_header, sheet.has_index = header is not None, header is not None and not titles[kept[0]]
    sheet.problems += [f"two columns are named {name!r}. Rename one." for name in labels[labels.duplicated()].unique()]
    sheet.cells = sheet.cells[kept].set_axis(labels, axis=1).loc[:, ~labels.duplicated()]
    sheet.typed = [label for label, place in zip(labels, kept) if place in grid.typed]
    return sheet


def _measure_rows(sheet: Sheet, titles: pd.Series, all_widths: pd.Series, header: int | None) -> pd.Series:
    """Take comments and ragged rows out of a text file's sheet, and return the titles in their places."""
    rows, widths = sheet.cells, all_widths[sheet.cells.index]
    usual, filled = widths.mode().max(), rows != ""
    one_short = (titles != "").sum() == usual - 1 == all_widths.get(header) and filled[usual - 1].any()
    if one_short and rows[0].is_unique and sheet.separator != ",":  # there, it may be a decimal comma
        titles = titles.shift(fill_value="")  # R does not name its column of row names
    # An unnamed column at the end of the header may be filled, or left out.
    fewest = usual if header is None else titles.index[titles != ""].max() + 1
    alone = (widths == 1) & (fewest > 1) & (widths.max() > 1)
    at_foot = alone[::-1].cummin()[::-1] & (not looks_numeric(fold(rows[0].iloc[-1])))
    comment = at_foot | (alone & rows[0].str.startswith("#").astype(bool))
    ragged = (widths < fewest) | filled.loc[:, max(fewest, all_widths.get(header, 0)) :].any(axis=1)
    ragged &= filled.any(axis=1) & ~comment
    if comment.any():
        sheet.notes.append(f"Skipped {on_lines(rows.index[comment])} as a comment.")
    if ragged.any():
        sheet.problems.append(
            f"{on_lines(rows.index[ragged])}: a row needs {fewest} values, not {widths[ragged].iloc[0]}. "
            f"Correct the row, and put quotes around any value that contains {sheet.separator!r}."
        )
    sheet.cells = rows[~ragged & ~comment]
    return titles


def _named_header(lines: dict[int, list[str]], names: set[str]) -> int | None:
    """The first line with the most names. Numbers are names only on the first line, with most of the others."""
    found = {line: names.intersection(map(name_key, row)) for line, row in lines.items()}
    line = max(found, key=lambda line: len(found[line]))
    is_sure = not all(map(looks_numeric, found[line])) or (line == min(lines) and 2 * len(found[line]) > len(names))
    return line if is_sure else None


def _guessed_header(lines: dict[int, list[str]], names: set[str]) -> tuple[int | None, int]:
    """The line of the header, if there is one, and the first line that may be a row."""
    usual, starts = median(len(set(row) - {""}) for row in lines.values()), [row[0] for row in lines.values()]

    def is_title(row: list[str]) -> bool:
        begins_as_a_row = looks_numeric(row[0]) or (row[0] and starts.count(row[0]) > 2)
        return 2 * len(set(row) - {""}) <= usual and not begins_as_a_row

    def below(line: int) -> list[tuple[str, ...]]:
        return list(zip(*(row for later, row in lines.items() if later > line)))

    full = [line for line, row in lines.items() if not is_title(row)] or list(lines)
    for line in full:
        named = [place for place, cell in enumerate(lines[line]) if name_key(cell) in names]
        if any(lines[line][place] not in (lines[later][place] for later in full if later != line) for place in named):
            return line, line + 1
    return (full[0], full[0] + 1) if _heads(lines[full[0]], below(full[0])) else (None, full[0])


def _heads(row: list[str], columns: list[tuple[str, ...]]) -> bool:
    """Whether a line names the columns below it: by words above their numbers, or by years or the like, which rise."""
    above_numbers, above_text = [], []
    for cell, column in zip(row, columns):
        known = [other for other in column if other not in NO_NUMBER]
        if 2 * sum(map(looks_numeric, known[:10])) > len(known[:10]):
            has_own_unit = re.search("[a-z]{2}", cell) and re.fullmatch(SIMPLE, known[0])  # 400nm
            is_word = has_own_unit or not looks_numeric(cell)
            above_numbers += [] if cell in NO_NUMBER else ["word" if is_word else cell]
        elif cell:
            above_text.append((cell, known))
    words = above_numbers.count("word")
    if words and words == len(above_numbers):
        return True
    if any(cell in known for cell, known in above_text):
        return False
    steps = np.diff([float(cell) for cell in above_numbers if re.fullmatch(SIMPLE, cell)])
    has_word = words or any(2 * len(set(known)) < len(known) for _, known in above_text)
    rises = len(steps) > 1 and ((steps == 1).all() or (has_word and (steps > 0).all()))
    return bool(rises) or 2 * words >= len(above_numbers)
