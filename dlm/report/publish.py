"""``make publish``: copy finished records on the paper's image sets into the book."""

import shutil
from pathlib import Path

from dlm.experiments import studies
from dlm.experiments.spec import Run
from dlm.experiments.store import PUBLISHED, Store, read


def publish(store: Store, destination: Path) -> list[str]:
    """Only the campaign's records that are in use. Those they outdate go, so that the book stays consistent."""
    jobs = [job for scale in ("small", "paper") for job in studies.campaign(scale)]
    keep = {job: (store.find(job), store.posterior(job) if isinstance(job, Run) else None) for job in jobs}
    changed = []
    for job, (record, posterior) in keep.items():
        target = destination / f"{job.key}.json"
        if record == (read(target) if target.exists() else None):
            continue
        changed.append(job.key)
        for old in target, target.with_suffix(".safetensors"):
            old.unlink(missing_ok=True)
        if record:
            shutil.copyfile(store.path(job, "json"), target)
        small_cifar = job.run.scale == "small" and (job.run.dataset, job.run.network) in studies.CIFARS
        if posterior and small_cifar and studies.name_of(job) in studies.PAIR:  # so that later work can build on them
            shutil.copyfile(posterior, target.with_suffix(".safetensors"))
    return changed


if __name__ == "__main__":
    print(f"{len(publish(Store(), PUBLISHED))} records changed in {PUBLISHED}")
