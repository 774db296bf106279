"""``dlm.compare``: from a user's data to the answer, the report and the model."""

import hashlib
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from html import escape
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeAlias

import pandas as pd

from dlm import objectives as losses
from dlm.comparison import saved_model
from dlm.comparison.contest import Contest, label
from dlm.comparison.fits import BASELINES, LINEAR, PLAIN, Fit
from dlm.comparison.saved_model import REPORT, WEIGHTS, Model, names, trial_store
from dlm.comparison.trial import SPLITS, USUAL_ETAS, Trial
from dlm.datasets import cells, identity, loading
from dlm.datasets.examples import Examples
from dlm.datasets.layout import listed
from dlm.datasets.preprocessing import Preprocessing
from dlm.jobs import record, user_code
from dlm.jobs.launch import outdated, scheduler
from dlm.jobs.launch.local import Workers
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.source_files import source_id
from dlm.jobs.store import Store
from dlm.support.checks import budget_seconds, number, whole, worker_count
from dlm.support.errors import InputError, RunError, say

Data: TypeAlias = pd.DataFrame | str | Path
Pool = Callable[[], scheduler.Pool]


@dataclass(frozen=True, kw_only=True)
class Result:
    """What ``compare`` found. After a dry run it has only what was read."""

    rows: int
    task: str
    classes: list[str]
    columns: dict[str, str]  # each column's role
    notes: list[str]
    split: str  # how the rows were split, and so what the scores hold for
    winner: str | None = None  # an objective, "tie" or "undecided"
    scores: dict[str, dict[str, float]] | None = None
    answer: str | None = None
    cautions: list[str] | None = None
    saved: str | None = None  # which model
    output: str | None = None
    model: Model | None = field(default=None, repr=False)

    def _repr_html_(self) -> str | None:
        if not self.model:
            return None
        page = escape(self.model.files[REPORT].decode())
        return f'<iframe sandbox title="Report" style="width: 100%; height: 40em; border: 0" srcdoc="{page}"></iframe>'


def compare(
    data: Data,
    target: str | int | None = None,
    *,
    task: str | None = None,
    drop: str | Collection[str] = (),
    keep: str | Collection[str] = (),
    group: str | None = None,
    time: str | None = None,
    test: Data | None = None,
    network: str | None = None,
    objectives: str | Collection[str | Callable[..., Any]] = ("elbo", "dlm"),
    etas: str | Collection[float] = USUAL_ETAS,
    splits: int = SPLITS,
    steps: int | None = None,
    scale: str = Run.scale,
    save: str | None = None,
    output: str | Path | Literal[True] | None = None,
    dry_run: bool = False,
    retrain: bool = False,
    budget: float | str | None = None,
    workers: int | None = None,
    threads: int = 1,
    device: str = "auto",
    pool: Pool | None = None,
    tell: Callable[[str], None] = say,
) -> Result:
    """Train and test the objectives on a DataFrame, or on the table, .npz or folder of images at a path.

    The keywords are the options of ``dlm compare``. ``output`` is a folder for the report and the model, and True
    gives the command's default folder. ``pool`` says where jobs run, such as on a cluster. ``tell`` prints messages.
    """
    splits, steps = whole("splits", splits, 1, 100), None if steps is None else whole("steps", steps, 1)
    own = [user_code.name_of("objective", each, losses.BY_NAME) for each in names(objectives)]
    weights = sorted({number("an eta", eta, 0) for eta in names(etas)})
    if not own or not weights:
        raise InputError("give at least one objective and one eta, such as --objectives elbo,dlm --etas 0.1,1")
    savable = _savable([*own, LINEAR, PLAIN], save)
    machine, count = Machine(device, "float32", threads, compile=False), worker_count(workers)

    with _as_file(data, "table") as dataset, _as_file(test, "test") as test_file:
        run = Run(str(dataset), network or "", scale, target=None if target is None else str(target), task=task)
        columns: dict[str, Any] = {"drop": tuple(map(str, names(drop))), "keep": tuple(map(str, names(keep)))}
        columns |= {"group": None if group is None else str(group), "time": None if time is None else str(time)}
        choices = identity.Choices(target=run.target, task=run.task, test=test_file, **columns)
        examples = _examples(run, choices)
        # A test part of the data's own is shared out among the splits, so that each of its rows is scored once.
        trial = Trial(run, choices, max(splits, SPLITS) if examples.is_test is None else splits, steps)
        for split in *range(splits), trial.folds:
            examples.divide(split, trial.folds)  # refuses too many splits
        folder = Path(_usual_folder(examples, run) if output is True else output).expanduser() if output else None
        if folder:
            saved_model.check_free(folder)

        baselines = (LINEAR, PLAIN) if run.on_images else BASELINES
        models = [*product(dict.fromkeys(own), weights), *product(baselines, [0.0])]
        fits = [Fit(model, eta, split) for split in range(splits) for model, eta in models]
        store = scheduler.fresh_store() if retrain and not dry_run else trial_store()
        store.fingerprints[run.group] = examples.fingerprint
        if not dry_run:
            outdated.set_aside(trial.jobs(fits), store, _records(trial, store))
        done = {} if retrain else _results(trial, store)
        todo = [fit for fit in fits if fit.name not in done]
        reading, how_split = _reading(examples), examples.how_split()
        tell("\n".join([*reading, how_split]))
        tell(f"The comparison needs {len(fits)} fits, of which {len(todo)} are still to do.")
        facts: dict[str, Any] = {"rows": len(examples), "task": examples.task, "classes": examples.classes}
        result = Result(**facts, columns=examples.roles, notes=examples.notes, split=how_split)
        if dry_run:
            return result

        if folder:
            folder.mkdir(parents=True, exist_ok=True)  # a place that cannot be written to should not cost an hour
        make = _maker(store, pool or (lambda: Workers(machine, count)), budget, retrain)
        make(trial.jobs(todo))
        done = _results(trial, store)
        contest = Contest({fit: done[fit.name] for fit in fits})
        best, eta = contest.best_on_validation(savable)
        make([final := replace(trial, fits=(Fit(best, eta, trial.folds),))])
        model = _model(final, examples, contest, store)

    which = f"{label(best)} with eta {eta:g}" if best in own else f"the {label(best)}"
    why = "you chose it" if save else "it has the lowest validation loss"
    saved = f"The model to predict with is {which}, because {why}. It was fitted once more for saving."
    tell("\n".join(["", contest.sentence, "", contest.table.to_string(), "", *contest.cautions, saved]))
    from dlm.comparison.page import page  # matplotlib is slow to import

    report = page(f"Which objective for {examples.origin}?", contest, reading, [how_split, saved])
    model.files[REPORT] = report.encode(errors="replace")
    if folder:
        model.save(folder)
        result = replace(result, output=str(folder))
    result = replace(result, winner=contest.winner, scores=contest.scores, answer=contest.sentence)
    return replace(result, cautions=contest.cautions, saved=str(best), model=model)


def _savable(models: list[str], save: str | None) -> list[str]:
    wanted = str(save).lower().removesuffix(" network").replace("deterministic", "plain")
    chosen = [model for model in models if not save or wanted == re.split("[ @]", model)[0].lower()]
    if not chosen:
        raise InputError(f"--save takes one of {', '.join(model.split()[0] for model in models)}, not {save!r}")
    return chosen


@contextmanager
def _as_file(data: Data | None, name: str) -> Iterator[str | None]:
    """Workers read their data from files, so a DataFrame is written to a temporary file."""
    if not isinstance(data, pd.DataFrame):
        yield None if data is None else identity.dataset_name(data)
        return
    with tempfile.TemporaryDirectory() as scratch:
        cells.storable(data).to_parquet(path := Path(scratch, f"{name}.parquet"), index=False)
        yield str(path)


def _examples(run: Run, choices: identity.Choices) -> Examples:
    examples = loading.examples(run.dataset, choices)
    if leaks := examples.giveaways:
        raise InputError(
            f"{examples.origin}: the target can be predicted almost perfectly from {' or '.join(map(repr, leaks))} "
            f"alone. If that is a leak, add --drop {','.join(leaks)!r}. If the column names a subject with several "
            f"rows, add --group {leaks[0]!r}. If new rows will have it before their target is known, --keep it."
        )
    return examples


def _usual_folder(examples: Examples, run: Run) -> str:
    """DATA-TARGET-comparison. A digest is added if that folder holds the model of another file or another target."""
    path, target = Path(run.dataset), examples.encoder.target if examples.encoder else ""
    stem = path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem
    name = "-".join(re.findall(r"\w+", f"{stem} {target[:40]} comparison"))
    if (earlier := saved_model.check_free(Path(name))) and not earlier.key.startswith(run.group):
        source = saved_model.trained_with(earlier).get("dataset", run.dataset)
        encoder = earlier.preprocessing.encoder
        if (source, encoder.target if encoder else "") != (run.dataset, target):
            name += "-" + hashlib.sha256(repr((run.dataset, target)).encode()).hexdigest()[:6]
    return name


def _reading(examples: Examples) -> list[str]:
    target = f" of {examples.encoder.target!r}" if examples.encoder else ""
    kind = "images" if examples.inputs.ndim == 4 else "rows"
    lines = [f"{examples.origin}: {len(examples):,} {kind}, {examples.task}{target}."]
    if examples.classes:
        lines.append(f"Classes: {', '.join(examples.classes)}")
    for role, heading in {"number": "Numbers", "category": "Categories", "date": "Dates", "dropped": "Dropped"}.items():
        if columns := [column for column, own in examples.roles.items() if own == role]:
            lines.append(f"{heading}: {listed(columns)}")
    return lines + examples.notes


def _records(trial: Trial, store: Store) -> list[record.Record]:
    return [record.read(path) for path in sorted(store.folder.glob(f"{trial.setting}_*.json"))]


def _results(trial: Trial, store: Store) -> dict[str, dict[str, Any]]:
    """The scores of every stored fit in the trial's setting, by the fit's name."""
    current = (each for each in _records(trial, store) if each.data.fingerprint == store.fingerprint(trial.run))
    return {
        name: scores
        for each in current
        if isinstance(each, record.MeasurementRecord)
        for name, scores in each.values.items()
    }


def _maker(store: Store, pool: Pool, budget: float | str | None, retrain: bool) -> Callable[[list[Trial]], None]:
    """A function that makes the missing records, within what is left of the budget."""
    deadline = time.time() + budget_seconds(budget)

    def make(trials: list[Trial]) -> None:
        if left := scheduler.ensure(trials, store, pool, deadline - time.time()):
            cause = scheduler.why_unfinished()
            advice = "Without --retrain, the same command would resume" if retrain else "The same command resumes"
            raise RunError(f"there is no answer yet, because {cause} and {len(left)} jobs are left. {advice}.")

    return make


def _model(final: Trial, examples: Examples, contest: Contest, store: Store) -> Model:
    (fit,), found, posterior = final.fits, store.find(final), store.posterior(final)
    if not posterior or not isinstance(found, record.RunRecord):
        raise InputError(f"{store.path(final, 'safetensors')} is missing. Delete its record to train it again.")
    level = None
    if not examples.classes:  # one fit has too few validation rows for a steady level
        alike = contest.fits[(contest.fits["model"] == fit.model) & (contest.fits["eta"] == fit.eta)]
        level = fmean([*alike["interval_level"], *found.curves["interval_level"]])
    network = "mlp" if fit.model == LINEAR else final.run.network  # a linear model needs none of the user's code
    rows = examples.divide(fit.split, final.folds).train
    return Model(
        key=final.key,
        network=network,
        network_id=source_id(network),
        scale=final.run.scale,
        seed=fit.split,
        objective=str(fit.model),
        eta=fit.eta,
        weights=found.weights,
        interval_level=level,
        probe=next((probe["values"] for probe in found.probes if probe["kind"] == "model"), None),
        preprocessing=Preprocessing.of_examples(examples, rows, final.run.settings.pixels),
        files={WEIGHTS: posterior.read_bytes()},
    )
