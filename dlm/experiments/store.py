"""Records, posteriors and checkpoints in folders, found by their key. Reading imports no torch."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dlm import atomic
from dlm.experiments.errors import InputError
from dlm.experiments.scales import LAST
from dlm.experiments.spec import Job, Run

FORMAT = 1
CHECKOUT = Path(__file__).resolve().parents[2]
PUBLISHED = CHECKOUT / "book" / "results"  # absent from an installed wheel
Record = dict[str, Any]


def runs_folder() -> Path:
    return _folder("DLM_RUNS", "runs")


def data_folder() -> Path:
    return _folder("DLM_DATA", "data")


def _folder(variable: str, name: str) -> Path:
    """Anywhere in a checkout, the default lies at its top: notebooks run from book/, commands from above it."""
    home = CHECKOUT if PUBLISHED.exists() and Path.cwd().is_relative_to(CHECKOUT) else Path.cwd()
    return Path(os.environ.get(variable) or home / name).expanduser().absolute()


@dataclass
class Store:
    """New work goes to ``folder``, which is searched before ``published``."""

    folder: Path = field(default_factory=runs_folder)
    published: Path | None = PUBLISHED
    fingerprints: dict[str, str | None] = field(default_factory=dict)  # the one in use, for each group

    @property
    def folders(self) -> list[Path]:
        return [self.folder, self.published] if self.published else [self.folder]

    def path(self, job: Job, suffix: str) -> Path:
        return self.folder / f"{job.key}.{suffix}"

    def stored(self, job: Job) -> Iterator[tuple[Path, Record]]:
        """Every record under the job's key, whether or not it may be used."""
        for folder in self.folders:
            if (path := folder / f"{job.key}.json").exists():
                yield path, read(path)

    def find(self, job: Job) -> Record | None:
        """The job's record, if it was made on the data in use and from the weights now stored."""
        for _, record in self.stored(job):
            if record["data"]["fingerprint"] == self.fingerprint(job.run):
                inputs = [self.find(run) for run in job.inputs]
                if record["inputs"] == [found and found["weights"] for found in inputs]:
                    return record
        return None

    def fingerprint(self, run: Run) -> str | None:
        """The data that comparisons use: unless launch has seen the data itself, the newest record's."""
        if run.group not in self.fingerprints:
            for folder in self.folders:
                if records := list(_readable(folder.glob(f"{run.group}-*.json"))):
                    newest = max(records, key=lambda record: record["made"]["at"])
                    self.fingerprints[run.group] = newest["data"]["fingerprint"]
                    break
        return self.fingerprints.get(run.group)

    def posterior(self, run: Run) -> Path | None:
        """The file with the weights of the run's record. Few of the published runs have one."""
        record = self.find(run)
        for path, candidate in self.stored(run):
            if record and candidate["weights"] == record["weights"] and path.with_suffix(".safetensors").exists():
                return path.with_suffix(".safetensors")
        return None

    def write(self, job: Job, record: Record) -> None:
        atomic.write_bytes(self.path(job, "json"), dumps(record).encode())

    def set_aside(self, job: Job, *suffixes: str) -> None:
        """Keep outdated files, out of the way of look-ups."""
        for path in filter(Path.exists, (self.path(job, suffix) for suffix in suffixes)):
            (self.folder / "set-aside").mkdir(exist_ok=True)
            path.replace(self.folder / "set-aside" / f"{path.stat().st_mtime_ns}-{path.name}")

    def everything(self) -> list[Record]:
        """One record for each key."""
        paths = {path.name: path for folder in reversed(self.folders) for path in folder.glob("*-s*-*.json")}
        return [read(paths[name]) for name in sorted(paths)]


def dumps(record: Record) -> str:
    """JSON with a line for each entry and each curve."""

    def lines(value: Any, depth: int) -> str:
        if not isinstance(value, dict) or depth == 2 or not any(isinstance(v, list) for v in value.values()):
            return json.dumps(value, allow_nan=False)
        entries = (f"{' ' * (depth + 1)}{json.dumps(k)}: {lines(v, depth + 1)}" for k, v in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{' ' * depth}}}"

    return lines(record, 0) + "\n"


def read(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        version = record["format"]
        if version <= FORMAT:
            body = ("curves", "training", "weights", "test_nll") if "run" in record else ("measurement", "values")
            _ = (
                [record[name] for name in (*body, "inputs")],
                record["data"]["fingerprint"],
                record["made"]["at"],
            )
            if record["key"] != path.stem:
                raise ValueError(f"it belongs to {record['key']}")
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}): restore it, or delete it to run it again") from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer dlm: upgrade dlm, or move the file away")
    return record


def _readable(paths: Iterator[Path]) -> Iterator[Record]:
    for path in paths:
        try:
            yield read(path)
        except InputError:  # it is named when something needs it
            continue


def late(curves: dict[str, list[float]], name: str) -> float:
    """The mean of a curve over a run's last five epochs."""
    end = curves["epoch"][-1]
    values = [value for epoch, value in zip(curves["epoch"], curves[name]) if epoch > max(0, end - LAST)]
    return sum(values) / len(values)


def columns(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    return {name: [row[name] for row in rows] for name in rows[0]}
