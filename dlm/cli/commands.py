"""What each command does."""

import io
import json
import math
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dlm.cli import printing
from dlm.cli.options import RUN_FIELDS
from dlm.datasets.identity import dataset_name
from dlm.engine import atomic
from dlm.jobs.job import Job
from dlm.jobs.launch import cost, data, pairing, scheduler
from dlm.jobs.launch.local import Workers
from dlm.jobs.launch.missing import missing, with_inputs
from dlm.jobs.launch.progress import share_done
from dlm.jobs.machine import Machine
from dlm.jobs.record import dumps, late
from dlm.jobs.run import Measurement, Run
from dlm.jobs.scales import SCALES
from dlm.jobs.store import Store
from dlm.paper import campaign, labels, scoreboard, studies
from dlm.paper import export as tidy
from dlm.paper.labelled import Variant
from dlm.paper.quantities import SCORES
from dlm.paper.studies import CLAIMS, QUESTIONS
from dlm.paper.variants import PAIR
from dlm.paper.verdicts import Verdict
from dlm.support.checks import budget_seconds, one_of, seconds, seed_list, worker_count
from dlm.support.errors import InputError, RunError, say


def run(options: Namespace) -> None:
    name, chosen = one_of("study", options.study, [*studies.STUDIES, "all", "campaign"]), _chosen(options)
    scale, seeds = one_of("scale", options.scale, SCALES), seed_list(options.seeds)
    if name == "campaign":
        if chosen or seeds or scale != "small" or options.objective:
            raise InputError("the campaign has its own data, scales and seeds: to choose them, run 'all' or one study")
        if _work(campaign.on_a_cpu(), options):
            print("'dlm claims' prints the verdicts; add --scale matched or --questions for the others.")
        return

    study = studies.STUDIES.get(name)
    jobs = study.jobs(scale, seeds, **chosen) if study else campaign.at_scale(scale, seeds, **chosen)
    bases = studies.bases(study.settings if study else studies.SETTINGS, scale, **chosen)
    compared = list(PAIR)
    if options.objective:  # a third run beside the pair, in each of its settings and seeds
        compared.append(Variant(options.objective, objective=options.objective))
        pairs = [job for job in jobs if isinstance(job, Run) and job.but(seed=0) in bases]
        if not pairs:
            raise InputError(f"the study {name} has no usual ELBO run to set --objective beside: choose obs1")
        jobs += [variant.job(base) for base in pairs for variant in compared]
    if not (store := _work(jobs, options)):
        return
    for base in bases:
        if table := printing.scores(scoreboard.stored(store, base, seeds), compared):
            print(table, end="\n\n")
    own = [claim for claim in (*CLAIMS.values(), *QUESTIONS.values()) if name in (claim.study.name, "all")]
    print(printing.verdicts(scoreboard.judgements(store, scale, own, seeds, **chosen), parts=name != "all"))


def train(options: Namespace) -> None:
    given = {name: value for name in RUN_FIELDS if (value := getattr(options, name)) is not None}
    if options.parent:
        shared = ("dataset", "network", "scale", "target", "task", "train_size", "seed", "plain", "flip", "bayesian")
        given["parent"] = Run(objective=options.parent, **{name: given[name] for name in shared if name in given})
    wanted = Run(**given)
    if not (store := _work([wanted], options)):
        return
    if not (record := store.find(wanted)):
        if options.json:
            raise RunError("the run has not finished, so there is no record to print")
    elif options.json:
        print(dumps(record), end="")
    else:
        posterior = store.posterior(wanted)
        print(f"{wanted.key}: {record.data.task}, {wanted.length} epochs, means over the last five")
        for name in (*SCORES, "kl"):
            if name in record.curves:
                print(f"{name:<18} {late(record.curves, name):.4f}")
        if posterior:
            print(f"{'posterior':<18} {posterior}")


def claims(options: Namespace) -> None:
    scale, asked = one_of("scale", options.scale, SCALES), QUESTIONS if options.questions else CLAIMS
    found = scoreboard.judgements(Store(), scale, asked.values(), **_chosen(options))
    if options.json:
        print(json.dumps([judgement.describe() for judgement in found], indent=1))
        return
    whose = "Our own hypotheses" if options.questions else "The paper's claims"
    print(f"{whose} at the {scale} scale. A verdict belongs to its scale.\n")
    print(printing.verdicts(found, parts=options.parts), end="\n\n")
    if not options.questions:
        print(
            "† about absolute size, so judged at the paper scale only; ‡ the paper has no experiment, the test is ours"
        )
    if any(judgement.provisional or judgement.verdict is Verdict.NOT_RUN for judgement in found):
        print(f"'dlm run all --scale {scale}' makes the runs that are planned there; add --dry-run to see the cost.")


def export(options: Namespace) -> None:
    output = options.output and Path(options.output).expanduser()
    if output and output.is_file() and not tidy.is_export(output):
        raise InputError(f"{output} would be overwritten, and is no export of records: choose another --output")
    wanted = {
        name: value if ":" in value else value.lower()
        for name in ("network", "scale", "kind")
        if (value := getattr(options, name))
    }
    wanted |= {"dataset": dataset_name(options.dataset)} if options.dataset else {}
    records = [each for each in Store().everything() if wanted.items() <= (each.settings | {"kind": each.kind}).items()]
    if wanted and not records:
        raise InputError(f"no record has {', '.join(f'{name} {value}' for name, value in wanted.items())}")
    text = io.StringIO()
    tidy.write(records, text)
    if output:
        atomic.write_bytes(output, text.getvalue().encode("utf-8-sig"))  # the mark is for Excel
    else:
        sys.stdout.write(text.getvalue())


def page(options: Namespace) -> None:
    try:
        from dlm.report import rerun
    except ModuleNotFoundError as error:
        raise InputError(f'a page needs {error.name}: in a copy of the project, pip install -e ".[book]"') from None
    say("Building a copy of the book around your notebook. The first time, that takes about a minute.")
    print(rerun.build(Path(options.notebook).expanduser()))


def _chosen(options: Namespace) -> dict[str, Any]:
    names = ("dataset", "network", "target", "task", "epochs", "flip")
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def launching(options: Namespace) -> tuple[Callable[[], scheduler.Pool], float]:
    """A function that gives the pool for jobs to run in, and the budget in seconds."""
    machine, count, budget = _machine(options), worker_count(options.workers), budget_seconds(options.budget)
    if options.dry_run:
        return lambda: Workers(machine, count), budget

    pool: scheduler.Pool | None = None
    if getattr(options, "slurm", False):
        from dlm.jobs.launch.slurm import Cluster

        minutes = math.ceil(seconds("time-limit", options.time_limit, needs_unit=True) / 60)
        pool = Cluster(machine, count, minutes, _sbatch(options))
    elif getattr(options, "partition", None) or getattr(options, "sbatch", None):
        raise InputError("--partition and --sbatch need --slurm")
    elif machine.device != "auto":
        pool = Workers(machine, count)  # an absent device is an error even if nothing is missing
    return lambda: pool or Workers(machine, count), budget


def _machine(options: Namespace) -> Machine:
    return Machine(options.device, options.precision, options.threads, compile=not options.no_compile)


def _work(jobs: list[Job], options: Namespace) -> Store | None:
    """Make the records and return their store; or, for a dry run, list what is missing."""
    pool, budget = launching(options)
    if options.dry_run:
        store = Store()
        data.read_without_downloading(jobs, store)
        pairing.settle(jobs, store, lambda: _machine(options).offer(has_gpu=True))
        if options.retrain:
            _list(dict.fromkeys(with_inputs(jobs), 1.0))
        else:
            _list({job: 1 - share_done(job, store) for job in missing(jobs, store)})
        return None
    store = scheduler.fresh_store() if options.retrain else Store()
    again = f"DLM_RUNS={store.folder} and no --retrain" if options.retrain else "the same command"
    try:
        left = scheduler.ensure(jobs, store, pool, budget)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(again) from None
    if left:
        say(f"{len(left)} jobs are left, as {scheduler.why_unfinished()}; {again} resumes them.")
    return store


def _list(todo: dict[Job, float]) -> None:
    """``todo`` holds the share of each job that is left."""
    estimates = [share * whole for share, whole in zip(todo.values(), cost.core_seconds(todo, Store().everything()))]
    for job, estimate in zip(todo, estimates):
        label = labels.of_job(job.describe()) if isinstance(job, Run | Measurement) else ""
        print(f"{estimate / 60:10.1f} min  {job.key}  {label}")
    print(f"{len(todo)} jobs are missing: an estimated {sum(estimates) / 3600:,.1f} hours on one CPU core.")


def _sbatch(options: Namespace) -> dict[str, str]:
    if bad := [pair for pair in options.sbatch if not re.fullmatch(r"[\w-]+=[^\n]+", pair)]:
        raise InputError(f"--sbatch takes NAME=VALUE, such as mem=16G, not {bad[0]!r}")
    given = dict(pair.lstrip("-").split("=", 1) for pair in options.sbatch)
    return given | ({"partition": options.partition} if options.partition else {})
