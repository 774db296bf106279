"""What a finished job leaves behind, and its form in a file."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from types import GenericAlias
from typing import Any

from dlm.datasets.loading import Description
from dlm.jobs.arithmetic import Arithmetic
from dlm.jobs.scales import LAST
from dlm.support.errors import InputError

FORMAT = 1
Columns = dict[str, list[float]]
Probe = dict[str, Any]  # a user's function by its kind and name, and its values on the fixed inputs of a setting


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """When, with what code and on what machine a record was made."""

    at: str
    commit: str | None
    dlm: str
    python: str
    torch: str
    hardware: str
    device: str
    precision: str
    threads: int

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic.of(self.device, self.precision)


@dataclass(frozen=True, kw_only=True)
class Record:
    """What runs and measurements have in common."""

    key: str
    seconds: float
    data: Description
    inputs: list[str]  # the digests of the weights that it started from or measured
    made: Provenance
    probes: list[Probe] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """``"run"``, or the kind of measurement."""
        raise NotImplementedError

    @property
    def settings(self) -> dict[str, Any]:
        """The description of the run, or of a measurement's first run."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """The entries of its file: the result first, then where it came from."""
        entries = asdict(self)
        origin = {name: entries.pop(name) for name in ("seconds", "data", "inputs", "made", "probes")}
        if not self.probes:
            del origin["probes"]
        return {"format": FORMAT, **entries, **origin}


@dataclass(frozen=True, kw_only=True)
class RunRecord(Record):
    run: dict[str, Any]  # Run.describe(). A user's files may be gone, so it is not read back as a Run.
    test_nll: float  # over the last five epochs
    curves: Columns  # the frozen passes, by epoch
    training: Columns  # the running means, by epoch
    weights: str  # the digest of the final μ and ρ
    parameters: int

    @property
    def kind(self) -> str:
        return "run"

    @property
    def version(self) -> str:
        """A digest of the files of the user's code. It is empty if the run had none."""
        sources = "".join(probe["source"] for probe in self.probes if ":" in probe["name"])
        return sources and hashlib.sha256(sources.encode()).hexdigest()[:8]

    @property
    def settings(self) -> dict[str, Any]:
        return self.run


@dataclass(frozen=True, kw_only=True)
class MeasurementRecord(Record):
    measurement: dict[str, Any]  # Measurement.describe()
    values: dict[str, Any]

    @property
    def kind(self) -> str:
        return self.measurement["kind"]

    @property
    def settings(self) -> dict[str, Any]:
        return self.measurement["runs"][0]


def dumps(record: Record) -> str:
    """JSON with a line for each entry and each curve."""

    def lines(value: Any, depth: int) -> str:
        if not isinstance(value, dict) or depth == 2 or not any(isinstance(v, list) for v in value.values()):
            return json.dumps(value, allow_nan=False)
        entries = (f"{' ' * (depth + 1)}{json.dumps(k)}: {lines(v, depth + 1)}" for k, v in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{' ' * depth}}}"

    return lines(record.describe(), 0) + "\n"


def read(path: Path) -> Record:
    try:
        entries = json.loads(path.read_bytes())
        if (version := entries["format"]) <= FORMAT:
            return _parse(entries, path.stem.lstrip("0123456789-"))  # a set-aside file has a time before its key
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}): fix that, or move it away") from None
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}): restore it, or delete it to run it again") from None
    raise InputError(f"{path} has format {version}, from a newer dlm: upgrade dlm, or move the file away")


def _parse(entries: dict[str, Any], key: str) -> Record:
    if entries["key"] != key:
        raise ValueError(f"it belongs to {entries['key']}")
    kind = RunRecord if "run" in entries else MeasurementRecord
    nested: dict[str, Any] = {"data": Description(**entries["data"]), "made": Provenance(**entries["made"])}
    entries.setdefault("probes", [])
    record = kind(**{each.name: entries[each.name] for each in fields(kind)} | nested)
    for part in record, record.made:
        _check_types(part)
    if not isinstance(record.kind, str) or not isinstance(record.settings["dataset"], str):
        raise ValueError("it does not say what was run")
    if isinstance(record, RunRecord):
        for table in record.curves, record.training:
            if any(len(column) != len(table["epoch"]) for column in table.values()):
                raise ValueError("its curves differ in length")
    return record


def _check_types(entries: Record | Provenance) -> None:
    for each in fields(entries):
        wanted: Any = each.type.__origin__ if isinstance(each.type, GenericAlias) else each.type
        if not isinstance(getattr(entries, each.name), int | float if wanted is float else wanted):
            raise ValueError(f"its {each.name} is of the wrong type")


def agree(first: list[float], second: list[float]) -> bool:
    """Whether two probes have the same values, within the rounding of different processors."""
    return len(first) == len(second) and math.dist(first, second) <= 1e-4 * math.hypot(*first)


def late(curves: Columns, name: str) -> float:
    """The mean of a curve over a run's last five epochs."""
    end = curves["epoch"][-1]
    values = [value for epoch, value in zip(curves["epoch"], curves[name]) if epoch > max(0, end - LAST)]
    return sum(values) / len(values)


def columns(rows: list[dict[str, float]]) -> Columns:
    return {name: [row[name] for row in rows] for name in rows[0]}
