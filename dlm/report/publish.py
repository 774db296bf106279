"""``make publish``: copy the campaign's finished records into the book."""

from pathlib import Path

from dlm import atomic
from dlm.experiments.paper import campaign, studies
from dlm.experiments.paper.variants import PAIR
from dlm.experiments.paths import PUBLISHED
from dlm.experiments.records.jobs import Run
from dlm.experiments.records.record import dumps
from dlm.experiments.records.store import Store


def publish(store: Store, destination: Path) -> list[str]:
    """Only the campaign's records that are in use. Those they outdate go, so that the book stays consistent.

    Returns the names of the files that changed.
    """
    records = {job: store.find(job) for job in campaign.publishable()}
    awaited = {run for job, record in records.items() if not record for run in job.inputs}
    wanted: dict[str, bytes | None] = {}  # all is read before any is written: the store may look in ``destination``
    for job, record in records.items():
        wanted[f"{job.key}.json"] = dumps(record).encode() if record else None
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
    plain = run in [variant.job(run.cell.but(seed=run.seed)) for variant in PAIR]
    setting = run.dataset, run.network
    if run.scale == "small":
        return run in awaited or (plain and setting in studies.CIFARS and run.seed in studies.main_seeds(run))
    return run.scale == "matched" and plain and setting == studies.MAIN and (run.seed == 0 or run in awaited)


if __name__ == "__main__":
    print(f"{len(publish(Store(), PUBLISHED))} files changed in {PUBLISHED}")
