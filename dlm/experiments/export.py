"""The records as one tidy table: a row for each number."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any, TextIO

from dlm.experiments.spec import Run
from dlm.experiments.store import Record

RUN = [field.name for field in fields(Run) if field.name != "parent"]
HEADER = [
    "key",
    "kind",
    *RUN,
    "weights",
    "inputs",
    "fingerprint",
    "epoch",
    "alpha",
    "index",
    "measure",
    "value",
]


def write(records: Iterable[Record], file: TextIO) -> None:
    writer = csv.DictWriter(file, HEADER, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for record in records:
        run = record.get("run") or record["measurement"]["runs"][0]
        common = {
            "key": record["key"],
            "kind": record.get("measurement", {}).get("kind", "run"),
            **{name: run.get(name) for name in RUN},
            "weights": record.get("weights"),
            "inputs": " ".join(record["inputs"]),
            "fingerprint": record["data"]["fingerprint"],
        }
        writer.writerows({name: _inert(cell) for name, cell in (common | row).items()} for row in _numbers(record))


def _numbers(record: Record) -> Iterator[dict[str, Any]]:
    for table, prefix in ("curves", ""), ("training", "running_"), ("values", ""):
        values = record.get(table, {})
        axis = next((name for name in ("epoch", "alpha") if name in values), None)
        for name in values:
            for place, value in _flat(values[name]) if name != axis else ():
                at = {axis: values[axis][int(place[0])]} if axis else {"index": " ".join(place)}
                yield {**at, "measure": prefix + name, "value": value}


def _flat(value: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list | dict):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(inner, (*place, str(key)))
    else:
        yield place, value


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
