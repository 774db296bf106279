"""``make publish``: copy the campaign's finished records into the book."""

from pathlib import Path

from dlm.engine import atomic
from dlm.jobs.record import dumps, read
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.paper import campaign
from dlm.paper.settings import MAIN
from dlm.support.errors import InputError
from dlm.support.paths import PUBLISHED


def publish(store: Store, destination: Path) -> list[str]:
    """Add the campaign's records that are in use, and return the names of the files that changed.

    A published record is never replaced or put out of use: then nothing is written.
    """
    records = {job: store.find(job) for job in campaign.publishable()}
    for job, record in records.items():
        if (path := destination / f"{job.key}.json").exists() and read(path) != record:
            raise InputError(
                f"{path.name} is published, and the records in {store.folder} would replace or outdate it: "
                "move those that were trained again, or on another copy of the data, out of that folder"
            )
    awaited = {run for job, record in records.items() if not record for run in job.inputs}
    wanted: dict[str, bytes | None] = {}  # all is read before any is written: the store may look in ``destination``
    for job, record in records.items():
        if record and not (destination / f"{job.key}.json").exists():
            wanted[f"{job.key}.json"] = dumps(record).encode()
        posterior = store.posterior(job) if isinstance(job, Run) and _keeps_weights(job, awaited) else None
        wanted[f"{job.key}.safetensors"] = posterior.read_bytes() if posterior else None

    changed = []
    for name, content in wanted.items():
        target = destination / name
        if content != (target.read_bytes() if target.exists() else None):
            changed.append(name)
            if content:
                atomic.write_bytes(target, content)
            else:
                target.unlink()
    return changed


def _keeps_weights(run: Run, awaited: set[Run]) -> bool:
    """So that later work needs no retraining, as far as the repository has room."""
    has_room = run.scale == "small" or (run.scale == "matched" and (run.dataset, run.network) == MAIN)
    return campaign.keeps_weights(run) or (has_room and run in awaited)


if __name__ == "__main__":
    try:
        print(f"{len(publish(Store(), PUBLISHED))} files changed in {PUBLISHED}")
    except InputError as problem:
        raise SystemExit(f"Nothing was published. {problem}") from None
