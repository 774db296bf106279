"""The records as one tidy table: a row for each number."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from dlm.jobs.record import MeasurementRecord, Record, RunRecord
from dlm.paper import labels
from dlm.paper.labels import DEFAULTS

ORIGIN, PLACE = ["weights", "inputs", "fingerprint"], ["epoch", "alpha", "index"]
FIRST = ["key", "kind", "variant", "parent"]
SETTINGS = [name for name in DEFAULTS if name not in FIRST]
HEADER = [*FIRST, *SETTINGS, "device", "precision", *ORIGIN, *PLACE, "measure", "value", "text"]


def is_export(path: Path) -> bool:
    """Whether the file is empty, or an earlier export to which no column was added."""
    with path.open("rb") as file:
        names = file.readline(10**4).decode("utf-8-sig", "replace").strip().replace('"', "").split(",")
    return not path.stat().st_size or (names[:2] == HEADER[:2] and set(names) <= set(HEADER))


def write(records: Sequence[Record], file: TextIO) -> None:
    rows = [row for record, label in zip(records, labels.of_records(records)) for row in _rows(record, label)]
    table = pd.DataFrame(rows, columns=HEADER, dtype=object)  # as objects, whole numbers stay whole
    table.to_csv(file, index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)


def _rows(record: Record, label: str) -> list[dict[str, Any]]:
    common = DEFAULTS | record.settings  # a record that is older than a setting has that setting's default
    common |= {
        "key": record.key,
        "kind": record.kind,
        "variant": label,
        "parent": labels.of_run(parent) if record.kind == "run" and (parent := record.settings["parent"]) else "",
        **record.made.arithmetic._asdict(),
        "inputs": " ".join(map(str, record.inputs)),
        "fingerprint": record.data.fingerprint,
    }
    if isinstance(record, RunRecord):
        common["weights"] = record.weights
        numbers = [*_numbers(record.curves), *_numbers(record.training, prefix="running_")]
    else:
        assert isinstance(record, MeasurementRecord)
        numbers = list(_numbers(record.values))
    common = _inert(common)
    return [common | _inert(number) for number in numbers]


def _numbers(table: dict[str, Any], prefix: str = "") -> Iterator[dict[str, Any]]:
    axis = next((name for name in ("epoch", "alpha") if isinstance(table.get(name), list)), None)
    for name, values in table.items():
        if name == axis:
            continue
        is_curve = axis and isinstance(values, list) and len(values) == len(table[axis])
        for place, value in _flat(values):
            at = {axis: table[axis][int(place[0])]} if axis and is_curve else {"index": " ".join(place)}
            entry = (
                {"text": value}
                if isinstance(value, str)
                else {"value": int(value) if isinstance(value, bool) else value}
            )
            yield {**at, "measure": prefix + name, **entry}


def _flat(value: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list | dict):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(inner, (*place, str(key)))
    else:
        yield place, value


def _inert(cells: dict[str, Any]) -> dict[str, Any]:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    texts = {name: cell for name, cell in cells.items() if isinstance(cell, str)}
    return cells | {name: f"'{text}" for name, text in texts.items() if text.lstrip().startswith(("=", "+", "-", "@"))}
