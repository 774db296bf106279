"""A table as a grid of text cells, whatever its format."""

import csv
import gzip
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain, islice, product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from dlm.datasets import identity
from dlm.datasets.columns import TEXT, name_key
from dlm.support.errors import InputError

MAX_BYTES = 2**29  # of the file, unpacked
MAX_COLUMNS = 5000
SEPARATORS = "\t;|, "  # the first of these wins a tie
HEAD = 100  # the rows that tell the separator and the header


@dataclass(kw_only=True)
class Grid:
    cells: pd.DataFrame  # stripped text, indexed by line number. Line 0 is a DataFrame's or a Parquet file's header.
    separator: str = ""  # only in text
    widths: pd.Series | None = None  # how many cells each line of a text file had
    typed: Collection[int] = ()  # the columns that held real numbers, so that their points are decimal
    notes: list[str] = field(default_factory=list)


class Percentage(str):
    """A workbook's cell that stores 0.3 and shows 30%, as it is shown."""


def read(source: Path | pd.DataFrame, names: Collection[str]) -> Grid:
    """``names`` are columns that the caller expects, as name keys. They help to choose the separator or the sheet."""
    if isinstance(source, pd.DataFrame):
        return _frame(source)
    identity.check_size(source, source.stat().st_size, MAX_BYTES)
    reader = {".xlsx": _workbook, ".parquet": _parquet}.get(source.suffix.lower(), _text)
    try:
        return reader(source, names)
    except InputError:
        raise
    except Exception as error:  # gzip, zipfile, openpyxl, pyarrow and pandas each have their own
        cause = " ".join(str(error).split())
        raise InputError(f"{source} cannot be read as a {source.suffix} table ({cause}). Save it again.") from None


def _check_shape(source: object, rows: int, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Save it as an .npz.")
    identity.check_size(source, 8 * rows * width)


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    columns = {
        name: column.dt.total_seconds() if column.dtype.kind == "m" else column for name, column in frame.items()
    }
    return pd.DataFrame({name: column.astype(TEXT).fillna("").str.strip() for name, column in columns.items()})


def storable(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame in types that Parquet stores. Names and Python objects become text, and a named index a column."""
    _check_shape("the table", *frame.shape)
    frame = frame.reset_index(drop=not set(frame.index.names) - {None, *frame.columns}).infer_objects()
    frame.columns = [str(name).strip() for name in frame.columns]
    if frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one of them.")
    for name in frame.columns[[isinstance(kind, pd.SparseDtype) for kind in frame.dtypes]]:
        frame[name] = frame[name].sparse.to_dense()
    return frame.astype({name: TEXT for name, kind in frame.dtypes.items() if kind.kind in "Oc"})


def _frame(frame: pd.DataFrame) -> Grid:
    frame = storable(frame)
    header = pd.DataFrame([frame.columns.tolist()], dtype=TEXT)
    frame.columns = header.columns
    typed = [place for place, kind in enumerate(frame.dtypes) if kind.kind in "fm"]
    return Grid(cells=pd.concat([header, _as_text(frame)], ignore_index=True), typed=typed)


def _parquet(path: Path, names: Collection[str]) -> Grid:
    """Parquet stores a repeated text once, so the unpacked size is found by counting the repeats."""
    from pyarrow import parquet

    facts = parquet.read_metadata(path)
    _check_shape(path, facts.num_rows, facts.num_columns)
    places = product(range(facts.num_row_groups), range(facts.num_columns))
    chunks = [facts.row_group(group).column(column) for group, column in places]
    identity.check_size(path, sum(max(8 * c.num_values, c.total_uncompressed_size) for c in chunks), MAX_BYTES)
    frame = pd.read_parquet(path, read_dictionary=list({chunk.path_in_schema for chunk in chunks}))
    repeats = (column.value_counts() for _, column in frame.select_dtypes("category").items())
    identity.check_size(path, sum(len(str(text)) * n for counts in repeats for text, n in counts.items()), MAX_BYTES)
    return _frame(frame)


def _workbook(path: Path, names: Collection[str]) -> Grid:
    """The visible sheet that names the most expected columns, and of those the largest."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        identity.check_size(path, sum(member.file_size for member in archive.infolist()), MAX_BYTES)
    with path.open("rb") as file:
        book = load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet: _filled_cells(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}

        def merit(sheet: Any) -> tuple[int, int]:
            head = {name_key(str(value)) for row in islice(sheets[sheet].values(), HEAD) for value in row.values()}
            return len(head.intersection(names)), sum(map(len, sheets[sheet].values()))

        rows = sheets[sheet := max(sheets, key=merit)]
        _merges_and_formulas(path, sheet, rows)
    _check_shape(path, len(rows), len(set().union(*rows.values())))
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=object).sort_index().sort_index(axis=1)
    typed = {place for row in rows.values() for place, value in row.items() if isinstance(value, float | Percentage)}
    notes = [f"The workbook has several sheets, of which {sheet.title!r} is read."] if book.worksheets[1:] else []
    return Grid(cells=_as_text(cells), typed=typed, notes=notes)


def _filled_cells(sheet: Any) -> dict[int, dict[int, Any]]:
    """The values by line and place, so that a stray cell far away costs nothing."""
    sheet.reset_dimensions()
    rows = ((line, row) for line, row in enumerate(sheet.iter_rows(), 1) if row)
    filled = {line: {i: _shown(cell) for i, cell in enumerate(row) if cell.value is not None} for line, row in rows}
    return {line: row for line, row in filled.items() if row}


def _shown(cell: Any) -> Any:
    if cell.data_type == "n" and "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):  # a quoted % does not scale
        return Percentage(np.format_float_positional(100.0 * cell.value, 12, trim="-") + "%")
    return cell.value


def _merges_and_formulas(path: Path, sheet: Any, rows: dict[int, dict[int, Any]]) -> None:
    """Give merged cells their value, and refuse a formula that has none. openpyxl shows both as empty cells."""
    from openpyxl.utils import range_boundaries

    for _, node in ElementTree.iterparse(sheet._get_source()):
        tag = node.tag.rpartition("}")[2]
        if tag == "c" and node.find("{*}f") is not None and not node.findtext("{*}v") and node.get("t") != "str":
            advice = "Open the workbook in a spreadsheet program, and save it."
            raise InputError(f"{path}, cell {node.get('r')}: its formula has no stored value. {advice}")
        if tag == "mergeCell":
            left, top, right, bottom = range_boundaries(node.get("ref"))
            if (value := rows.get(top, {}).get(left - 1)) is not None:
                for line in filter(rows.__contains__, range(top, bottom + 1)):
                    rows[line] |= dict.fromkeys(range(left - 1, min(right, left + HEAD)), value)
        if tag == "row":
            node.clear()


def _text(path: Path, names: Collection[str]) -> Grid:
    from bs4.dammit import UnicodeDammit  # a GPU's stock environment may lack it, and images do not need it

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = b"".join(islice(iter(lambda: file.read(2**20), b""), MAX_BYTES // 2**20 + 1))
    identity.check_size(path, len(data), MAX_BYTES)
    if not data.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"):  # nothing but a byte-order mark and white space
        raise InputError(f"{path} is empty")
    data = (UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "").encode()
    data = data.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    csv.field_size_limit(MAX_BYTES)  # an open quote makes one cell of all that follows
    head = b"".join(islice((line for line in io.BytesIO(data) if line.strip()), HEAD))[: 2**20]
    separator = max(SEPARATORS, key=lambda candidate: _merit(head, candidate, names))
    if separator == " ":
        data = _single_spaced(data)

    def rows() -> Any:  # the added empty line is a row of its own, unless a quote is still open
        text = chain(map(bytes.decode, io.BytesIO(data)), "\n")
        return csv.reader(text, delimiter=separator, skipinitialspace=True)

    reader = rows()  # the rows are measured first, so that no table past the limits is built
    ends, widths = np.fromiter(((reader.line_num, len(row)) for row in reader), dtype=(int, 2)).T
    lines = np.append(0, ends[:-1]) + 1
    if widths[-1]:
        raise InputError(f"{path}, line {lines[-1]}: a quote is never closed. Close it, or remove it.")
    _check_shape(path, len(lines), width := widths.max())
    padded, step = (row + [""] * (width - len(row)) for row in rows()), 1 + 10**6 // width
    chunks = (pd.DataFrame(list(islice(padded, step)), dtype=object) for _ in lines[::step])
    cells = pd.concat(map(_as_text, chunks)).set_axis(lines)[:-1]
    notes = []
    if (ends > lines).any():
        longest = np.argmax(ends - lines)
        notes.append(f"Lines {lines[longest]} to {ends[longest]} are one row, because a quoted cell has line breaks.")
    if width > 1:  # in a table of one column, an empty line is a row
        cells = cells[(widths[:-1] > 1) | (cells[0] != "")]
    return Grid(cells=cells, separator=separator, widths=pd.Series(widths, lines), notes=notes)


def _single_spaced(data: bytes) -> bytes:
    """The text with single spaces between cells, and without the "# " that NumPy puts before a header."""
    return b"".join(b" ".join(line.removeprefix(b"# ").split()) + b"\n" for line in io.BytesIO(data))


def _merit(head: bytes, separator: str, names: Collection[str]) -> tuple[bool, int, int]:
    """A separator is better if it finds an expected name, then gives more rows of one width, then more numbers."""
    text = (_single_spaced(head) if separator == " " else head).decode(errors="ignore")
    rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    cells = [cell.strip() for row in rows if len(row) == width for cell in row]
    named = any(name_key(cell) in names for row in rows if len(row) >= width - 1 for cell in row if len(row) > 1)
    if width == 1:
        return any(name_key(cell) in names for cell in cells), 0, 0
    return named, widths[width], sum(bool(re.fullmatch(r"-?[\d.,]*\d", cell)) for cell in cells)
