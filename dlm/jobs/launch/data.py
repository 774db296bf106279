"""The first step of launching: read the data, so that no job has to download it or disagrees about it."""

from dlm.datasets.catalog import IMAGE_SETS, NAMED
from dlm.jobs.job import Job
from dlm.jobs.launch.missing import missing
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.support.errors import InputError, Problem, say
from dlm.support.paths import data_folder


def choose_fingerprints(jobs: list[Job], store: Store) -> dict[str, str]:
    """The fingerprint of this computer's data, for each unread group that is a user's, has work or may have changed."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        if job.run.group not in store.fingerprints:
            groups.setdefault(job.run.group, []).append(job)
    chosen = {}
    for group, members in groups.items():
        if members[0].run.dataset not in NAMED:
            chosen[group] = _read_own(members[0].run, store)
        elif missing(members, store) or _may_have_changed(members, store):
            chosen[group] = _read_named(members[0].run, store)
    return chosen


def read_without_downloading(jobs: list[Job], store: Store) -> None:
    """For a dry run: switch ``store`` to the user's data, and to the copies of named sets that are at hand."""
    store.fingerprints |= choose_fingerprints([job for job in jobs if job.run.dataset not in NAMED], store)
    for name in sorted({job.run.dataset for job in jobs} & set(IMAGE_SETS)):
        if any((data_folder() / each).exists() for each in (f"{name}.npz", NAMED[name].official)):
            try:
                store.fingerprints |= choose_fingerprints([job for job in jobs if job.run.dataset == name], store)
            except InputError as problem:
                say(f"The run itself would stop: {problem}")


def _may_have_changed(jobs: list[Job], store: Store) -> bool:
    """A named set enters keys by name alone, so local records may rest on a file that has since been replaced."""
    has_file = (data_folder() / f"{jobs[0].run.dataset}.npz").exists()
    return has_file and any(store.path(job, "json").exists() for job in jobs)


def _read_own(run: Run, store: Store) -> str:
    """Read a user's data, and say once how it was read."""
    subset = run.subset()
    found = subset.describe()
    task = f"classification, {found.classes} classes" if found.classes else "regression"
    inferred = "" if run.task else " (inferred; set task to overrule it)"
    notes = [f"{found.source}: {task}{inferred}; {found.train:,} training and {found.test:,} test rows", *subset.notes]
    store.say_once(notes)
    return found.fingerprint


def _read_named(run: Run, store: Store) -> str:
    found = run.subset().describe()
    if store.fingerprint(run) not in (None, found.fingerprint):
        say(
            f"Your {run.dataset} (fingerprint {found.fingerprint}) is not the copy behind the stored records "
            f"({store.fingerprint(run)}). They are set aside, and the whole comparison runs on your copy."
        )
    return found.fingerprint


def fetch_foreign(jobs: list[Job]) -> dict[Job, Problem]:
    """Read the second image set that the measurement "foreign" needs. Returns the jobs that lack theirs."""
    users: dict[Run, list[Job]] = {}
    for job in jobs:
        if job.kind == "foreign" and job.run.on_images:
            users.setdefault(job.run.foreign, []).append(job)
    lacking: dict[Job, Problem] = {}
    for run, members in users.items():
        try:
            run.subset()
        except InputError as problem:
            lacking |= dict.fromkeys(members, problem)
    return lacking
