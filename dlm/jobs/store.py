"""Records, posteriors and checkpoints in folders, found by their key. Reading imports no torch."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

from safetensors import SafetensorError, safe_open

from dlm.datasets.loading import Description
from dlm.engine import atomic
from dlm.jobs.arithmetic import Arithmetic
from dlm.jobs.job import Job
from dlm.jobs.record import Record, RunRecord, dumps, read
from dlm.jobs.run import Run
from dlm.support.errors import InputError, RunError, say
from dlm.support.paths import PUBLISHED, runs_folder


@dataclass
class Store:
    """New work goes to ``folder``, which is searched before ``published``."""

    folder: Path = field(default_factory=runs_folder)
    published: Path | None = PUBLISHED
    # The data in use, for each group whose data has been read. Launching sets this; no look-up does.
    fingerprints: dict[str, str] = field(default_factory=dict)
    arithmetic: dict[tuple[str, str, int], Arithmetic] = field(default_factory=dict)  # likewise, by Run.pairing
    said: set[str] = field(default_factory=set, repr=False, compare=False)  # the notes that the user has had
    has_used_local_work: bool = field(default=False, init=False, compare=False)  # in a look-up, so far
    _newest: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)  # a cache

    @property
    def folders(self) -> list[Path]:
        return [self.folder, self.published] if self.published else [self.folder]

    def path(self, job: Job | Record, suffix: str) -> Path:
        return self.folder / f"{job.key}.{suffix}"

    def stored(self, key: str) -> Iterator[tuple[Path, Record]]:
        """Every record under a key, whether or not it may be used."""
        for folder in self.folders:
            if (path := folder / f"{key}.json").exists():
                yield path, read(path)

    @overload
    def find(self, job: Run) -> RunRecord | None: ...
    @overload
    def find(self, job: Job) -> Record | None: ...
    def find(self, job: Job) -> Record | None:
        """The job's record, if it was made with the data and the arithmetic in use, from the weights now stored."""
        for path, record in self.stored(job.key):
            is_paired = self.arithmetic_for(job).allows(record.made.arithmetic)
            is_usable = is_paired and record.data.fingerprint == self.fingerprint(job.run)
            self.has_used_local_work |= path.parent != self.published or not is_usable  # a chapter's findings ask
            if is_usable:
                inputs = [self.find(run) for run in job.inputs]
                if record.inputs == [found.weights if found else None for found in inputs]:
                    return record
        return None

    def arithmetic_for(self, job: Job) -> Arithmetic:
        return self.arithmetic.get(job.run.pairing, Arithmetic()) if job.uses_gpu else Arithmetic()

    def checkpoint_notes(self, job: Job) -> dict[str, Any] | None:
        """The ``basis`` and ``log`` of the job's checkpoint. A damaged one counts as none, and the worker names it."""
        try:
            with safe_open(self.path(job, "checkpoint"), "np") as file:
                notes = json.loads(file.metadata()["dlm"])
            return {"basis": notes["basis"], "log": notes["log"]}
        except (OSError, SafetensorError, LookupError, TypeError, ValueError):
            return None

    def fingerprint(self, run: Run) -> str | None:
        """The data that comparisons use: unless the data itself has been read, the newest record's."""
        if run.group in self.fingerprints:
            return self.fingerprints[run.group]
        if run.group not in self._newest:
            for folder in self.folders:
                if records := list(_readable(folder.glob(f"{run.group}-*.json"))):
                    self._newest[run.group] = max(records, key=lambda record: record.made.at).data.fingerprint
                    break
        return self._newest.get(run.group)

    def say_once(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self.said:
                self.said.add(note)
                say(note)

    def check_unchanged(self, run: Run, data: Description) -> None:
        """For a worker that has read ``data``: its result must belong under the key that the command made."""
        unchanged = replace(run).key == run.key  # a fresh copy reads the user's files again
        if not unchanged or self.fingerprints.setdefault(run.group, data.fingerprint) != data.fingerprint:
            raise RunError("its data or code changed after the command began: run the command again")

    def posterior(self, run: Job) -> Path | None:
        """The file with the weights of the run's record, checked to be whole. Few of the published runs have one."""
        return self.weights_of(record) if isinstance(record := self.find(run), RunRecord) else None

    def weights_of(self, record: RunRecord) -> Path | None:
        for path, candidate in self.stored(record.key):
            file = path.with_suffix(".safetensors")
            if isinstance(candidate, RunRecord) and candidate.weights == record.weights and file.exists():
                _check_whole(file)
                return file
        return None

    def seeds(self, run: Run) -> list[int]:
        """The seeds of all records on the run's data at its scale, with any number of training rows."""
        pattern = re.compile(rf"{run.data_id}(?:_\d+)?-{run.scale}-.*-s(\d+)-\w+\.json")
        names = (path.name for folder in self.folders for path in folder.glob(f"{run.data_id}*.json"))
        return sorted({int(found[1]) for name in names if (found := pattern.fullmatch(name))})

    def write(self, job: Job, record: Record) -> None:
        atomic.write_bytes(self.path(job, "json"), dumps(record).encode())
        self._newest.pop(job.run.group, None)

    def set_aside(self, job: Job | Record, *suffixes: str) -> None:
        """Keep outdated files, out of the way of look-ups."""
        for path in filter(Path.exists, (self.path(job, suffix) for suffix in suffixes)):
            (self.folder / "set-aside").mkdir(exist_ok=True)
            path.replace(self.folder / "set-aside" / f"{path.stat().st_mtime_ns}-{path.name}")

    def everything(self, prefix: str = "*") -> list[Record]:
        """One record for each key that begins as the pattern does. An unreadable file is left out, with a warning."""
        records: dict[str, Record] = {}
        for folder in self.folders:
            for path in sorted(folder.glob(f"{prefix}-s*-*.json")):
                if path.name not in records:
                    try:
                        records[path.name] = read(path)
                    except InputError as problem:
                        say(f"Warning: {problem}. It is left out.")
        return [records[name] for name in sorted(records)]


def _readable(paths: Iterator[Path]) -> Iterator[Record]:
    for path in paths:
        with suppress(InputError):  # it is named when something needs it
            yield read(path)


def _check_whole(path: Path) -> None:
    """The test of ``dlm.engine.weights.read``, without torch: the tensors match the digest in the file's notes."""
    way_out = "restore it, or delete it to train it again"
    sha = hashlib.sha256()
    try:
        with safe_open(path, "np") as file:
            for name in sorted(file.keys()):
                sha.update(file.get_tensor(name).tobytes())
            digest = json.loads(file.metadata()["dlm"])["digest"]
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}): {way_out}") from None
    if digest != sha.hexdigest()[:16]:
        raise InputError(f"{path} is damaged (its contents do not match its digest): {way_out}")
