"""What is missing, and what it will cost."""

import sys
from collections.abc import Iterable
from statistics import median

from dlm.experiments import data, identity, named
from dlm.experiments.scales import TEST_SAMPLES, TRAIN_SAMPLES, is_evaluated
from dlm.experiments.spec import Job, Measurement, Run
from dlm.experiments.store import Record, Store, data_folder

# Frozen passes that a measurement costs, in evaluations (one pass over the test set and one over the training set).
EVALUATIONS = {"path": 11, "rho_path": 14, "samples": 5, "gap": 8, "foreign": 2, "swap": 8, "gradients": 4}
# CPU time for one image and one draw, relative to AlexNet at the small scale. A test ties it to the benchmark.
WORK = {
    ("alexnet", "small"): 1.0,
    ("preresnet20", "small"): 4.8,
    ("alexnet", "paper"): 28.0,
    ("preresnet20", "paper"): 53.0,
}
SECONDS_PER_PASS = 1.5e-4  # of small AlexNet, forward and backward on one core, until records say otherwise


def missing(jobs: Iterable[Job], store: Store) -> list[Job]:
    """The jobs without a record, each after the runs whose weights it still needs."""
    todo: dict[Job, None] = {}

    def add(job: Job) -> None:
        for run in job.inputs:
            if run not in todo and not store.posterior(run):
                add(run)
        todo[job] = None

    for job in jobs:
        if job not in todo and not store.find(job):
            add(job)
    return list(todo)


def with_inputs(jobs: Iterable[Job]) -> dict[Job, None]:
    """The jobs, each once and after the runs it needs."""
    return {item: None for job in jobs for item in (*with_inputs(job.inputs), job)}


def check_data(jobs: list[Job], store: Store) -> None:
    """Read the data that work needs, or that local records rest on, and use only records made from it."""
    groups: dict[str, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.run.group, []).append(job)
    for group, members in groups.items():
        run = members[0].run
        may_have_changed = (data_folder() / f"{run.dataset}.npz").exists() and any(
            store.path(job, "json").exists() for job in members
        )
        if not (missing(members, store) or (run.dataset in identity.NAMED and may_have_changed)):
            continue
        found = data.subset(run).describe()
        if run.dataset not in identity.NAMED:
            task = f"classification, {found['classes']} classes" if found["classes"] else "regression"
            inferred = "" if run.task else " (inferred; set task to overrule it)"
            say(f"{found['source']}: {task}{inferred}; {found['train']:,} training and {found['test']:,} test rows")
        if store.fingerprint(run) not in (None, found["fingerprint"]):
            say(
                f"Your {run.dataset} (fingerprint {found['fingerprint']}) is not the copy behind the stored records "
                f"({store.fingerprint(run)}). They are set aside, and the whole comparison runs on your copy."
            )
        store.fingerprints[group] = found["fingerprint"]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def passes(job: Job) -> float:
    """A job's size, in forward and backward passes of one image through the small scale's AlexNet."""
    run, scale = job.run, job.run.settings
    train, test = named.COMPLETE.get(run.dataset, (1438, 359) if run.dataset == "digits" else (10_000, 5_000))
    train, test = min(train, scale.train or train), min(test, scale.test or test)
    evaluation = (train * TRAIN_SAMPLES + test * TEST_SAMPLES) / 3
    if isinstance(job, Measurement):
        count = EVALUATIONS.get(job.kind, 1) * evaluation
    else:
        evaluations = sum(is_evaluated(epoch, run.length, scale) for epoch in range(run.length + 1))
        count = run.length * train * run.samples + evaluations * evaluation
    return count * WORK.get((run.network, run.scale), 0.05 if run.network == "mlp" else 1.0)


def core_seconds(jobs: Iterable[Job], records: list[Record]) -> list[float]:
    """Estimates from the speed of the one-thread CPU runs among ``records``: the same network's if possible."""
    speeds: dict[tuple[str, str], list[float]] = {}
    for record in records:
        fields, made = record.get("run"), record["made"]
        if fields and fields["dataset"] in identity.NAMED and (made["device"], made["threads"]) == ("cpu", 1):
            run = Run.from_description(fields)
            speeds.setdefault((run.network, run.scale), []).append(record["seconds"] / passes(run))
    usual = speeds.get(("alexnet", "small"), [SECONDS_PER_PASS])
    return [passes(job) * median(speeds.get((job.run.network, job.run.scale), usual)) for job in jobs]
