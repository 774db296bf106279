"""A chapter's parameters turned into results, and the sections that all chapters share."""

import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import Markdown

from dlm.jobs.launch import scheduler
from dlm.jobs.launch.local import Workers
from dlm.jobs.launch.missing import with_inputs
from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.paper import quantities, scoreboard, studies
from dlm.paper.labelled import Item, Measured, Variant
from dlm.paper.results import Results, StandIns
from dlm.paper.scoreboard import Judgement
from dlm.paper.settings import Setting
from dlm.paper.studies import CLAIMS, QUESTIONS
from dlm.paper.verdicts import Verdict
from dlm.report import cards, parameters, prose, sources
from dlm.report.findings import Page
from dlm.support.checks import budget_seconds, seed_list, worker_count
from dlm.support.errors import say
from dlm.support.intervals import MIN_SEEDS, name_seeds

PARAMETERS = (
    *("dataset", "network", "scale", "seeds", "target", "task", "epochs"),
    *("retrain", "workers", "budget", "device"),
)
SCALES_OF_EVIDENCE = ("paper", "matched", "small")  # the nearest to the paper's first


class Chapter(Page):
    """Trains what is missing in the one setting that the notebook's parameters choose. Other settings are only read.

    ``name`` is the notebook's, and may be new. A keyword overrules the parameter of its name.
    """

    _unfinished = ""
    about = ""  # what the book's answer rests on, where that is more than the chosen setting

    def __init__(self, name: str, **overruled: Any) -> None:
        super().__init__()
        if unknown := overruled.keys() - set(PARAMETERS):
            raise TypeError(f"a chapter has no parameter {min(unknown)!r}")
        notebook = sys._getframe(1).f_globals
        given: dict[str, Any] = {each: notebook.get(each) for each in PARAMETERS} | overruled
        self.name, self.study, self.variants = name, studies.of_chapter(name), list[Item]()
        self.base = Run(
            given["dataset"] or self.study.settings[0][0],
            given["network"] or "",
            given["scale"] or "small",
            **{each: given[each] for each in ("epochs", "target", "task")},
        )
        self.study.check(self.base.scale, given["network"], given["epochs"])
        self.seeds, self._chosen_scale = seed_list(given["seeds"]), given["scale"]
        self.retrain = parameters.flag("retrain", given["retrain"] or False)
        self.store = scheduler.fresh_store() if self.retrain else Store()
        self._machine = Machine(given["device"] or "auto")
        self._workers, self._budget = worker_count(given["workers"]), budget_seconds(given["budget"])

    def run(self, *variants: Item) -> Results:
        """Read the stored records of these variants, and train only what is missing.

        Unless seeds were chosen, it asks for those that are stored for all the variants, or else for the first.
        Unless a scale was chosen, it takes the nearest to the paper's that needs no training, or else the small one.
        """
        self.variants += variants
        if not self._chosen_scale:
            self.base = self.base.but(scale=self._nearest_scale())
        seeds = self.seeds or self.results.seeds(*variants) or self.study.seeds.planned(self.base)[:1]
        jobs = [variant.job(self.base.but(seed=seed)) for seed in seeds for variant in variants]
        left = scheduler.ensure(jobs, self.store, lambda: Workers(self._machine, self._workers), self._budget)
        if left and scheduler.may_train():
            again = f"DLM_RUNS={self.store.folder} and without retrain" if self.retrain else "the same parameters"
            self._unfinished = f"The budget is spent, and {len(left)} jobs are left. To resume, run it with {again}."
            say(self._unfinished)
        return self.results

    def _nearest_scale(self) -> str:
        def is_stored(scale: str) -> bool:
            seeds = self.stored(scale=scale).seeds(*self.variants)
            return seeds == self.seeds if self.seeds else len(seeds) >= MIN_SEEDS

        return next(filter(is_stored, SCALES_OF_EVIDENCE), "small")

    @property
    def scale(self) -> str:
        return self.base.scale

    @property
    def results(self) -> Results:
        return self.stored()

    def stored(self, *, seeds: Iterable[int] | None = None, **changes: str) -> Results:
        """The results in the chosen setting, or with another ``dataset``, ``network`` or ``scale``. It never trains."""
        base = self.base.but(**changes)
        if seeds is None:
            seeds = self.seeds or studies.counted_seeds(base, self.store.seeds(base), self.study.seeds)
        return Results(self.store, base, seeds, self.variants)

    @property
    def _stand_ins(self) -> StandIns | None:
        """The page's variants by their labels, if they are not the study's. Verdicts then rest on these alone."""
        own, planned = (_by_label(items) for items in (self.variants, self.study.variants_at(self.base.settings)))
        own_jobs = {label: item.job(self.base) for label, item in own.items()}
        planned_jobs = {label: item.job(self.base) for label, item in planned.items()}
        is_redefined = any(own_jobs.get(label, job) != job for label, job in planned_jobs.items())
        planned_runs = {job for job in planned_jobs.values() if isinstance(job, Run)}
        if not is_redefined and planned_runs <= set(with_inputs(own_jobs.values())):
            return None
        # A measurement that the package defines may still rest on a run that the page has replaced.
        return {
            label: item
            for label, item in own.items()
            if all(own_jobs[run.label] == run.job(self.base) for run in _runs_behind(item))
        }

    def across(self, settings: Sequence[Setting], scale: str | None = None) -> list[Results]:
        """The results in each of the paper's ``settings`` if the chosen one is among them, or else in it alone."""
        scale = scale or self.scale
        usual = studies.bases(settings, scale)
        if self.base.but(scale=scale) not in usual:
            return [self.stored(scale=scale)]
        return [self.stored(dataset=base.dataset, network=base.network, scale=scale) for base in usual]

    @property
    def _in_the_books_setting(self) -> bool:
        return [self.base] == studies.bases(self.study.settings[:1], self.scale)

    @property
    def published(self) -> bool:
        """Whether it has read the published runs and no others. Only then do its written findings apply."""
        as_in_the_book = self._in_the_books_setting and self.scale == self._nearest_scale()
        is_changed = self.seeds or self.retrain or self.store.has_used_local_work or self._stand_ins
        return as_in_the_book and not is_changed and bool(self.store.seeds(self.base))

    @property
    def source(self) -> str:
        return self.about if self.about and self.published else self._setting

    @property
    def _setting(self) -> str:
        title = self.results.dataset if self.study.is_sweep else self.results.title
        return f"{prose.text(title)}, at the [{self.scale} scale](setup.ipynb)."

    def answer(self, *sentences: str) -> None:
        """The answer for any data, which ``%%answer`` replaces in the book. Runs that show nothing say so instead."""
        super().answer(prose.text(self._unfinished), quantities.caution(self.results) or " ".join(sentences))

    def status(self) -> Markdown:
        """The setting, and which seeds of the chapter's runs are stored."""
        results = self.results
        seeds = sorted((results.seeds(variant) for variant in self.variants), key=len) or [[]]
        if seeds[0] == seeds[-1]:
            stored = f"{name_seeds(seeds[0]).capitalize()}."
        else:
            stored = f"Some of this page's runs have {name_seeds(seeds[-1])}, and others {name_seeds(seeds[0])}."
        return prose.page(prose.small(f"{self._setting} {stored} {sources.caveats([results])}".strip()))

    def numbers(self, variants: Iterable[Variant], measures: Sequence[str], results: Results | None = None) -> Markdown:
        """A table of each variant's means over its last five epochs, in those measures that the data has."""
        results, rows, seeds = results or self.results, {}, []
        for variant in filter(results.seeds, variants):
            seeds.append(results.seeds(variant))
            recorded = [name for name in measures if name in results.of(variant)]
            rows[variant.label] = {
                quantities.MEASURES[name]: prose.spread(results.late(variant, name)) for name in recorded
            }
        frame = pd.DataFrame.from_dict(rows, orient="index").rename(index=prose.text)
        what = "Means over the last five epochs, ± the standard deviation over seeds"
        if all(each == seeds[0] for each in seeds):
            return prose.table(frame, self.note(what, results, seeds[0] if seeds else None))
        caution = "The rows differ in their seeds, so do not subtract them. The text compares runs in the same seeds."
        return prose.table(frame.assign(seeds=list(map(len, seeds))), f"{self.note(what, results)} {caution}")

    def note(self, what: str, results: Results | None = None, seeds: Iterable[int] | None = None) -> str:
        """The line below a table: what its numbers are, and where they come from."""
        results = results or self.results
        where = [prose.text(results.title), f"{results.base.scale} scale"]
        if seeds is not None:
            where.append(name_seeds(seeds))
        return f"{what}. {', '.join(where)}."

    def judge(self, claim: int | str, *settings: Results) -> Judgement:
        """The verdict on one of the paper's claims or our questions, in the chosen setting or in ``settings``."""
        judged = [each.with_stand_ins(self._stand_ins) for each in settings or (self.results,)]
        return scoreboard.judge((CLAIMS | QUESTIONS)[claim], judged, judged[0].base.scale)

    def verdicts(self, covers: str = cards.FIXED_TEST_SET) -> Markdown:
        """The chapter's claims at its scale, as the scoreboard has them. ``covers`` says what their intervals do."""
        if quantities.caution(self.results):
            return prose.page("These runs cannot tell the objectives apart, so there is no verdict.")
        found = self._judgements(self.scale)
        notes = [cards.READING.format(covers), *cards.marks(found)] if found else ["No claim has its runs here."]
        return prose.page(*(cards.in_full(each, main=True) for each in found), prose.small(" ".join(notes)))

    def other_scales(self) -> Markdown | None:
        """The same at each other scale that has runs. Where none has, only the book says so."""
        others = [scale for scale in SCALES_OF_EVIDENCE if scale != self.scale]
        found = [each for scale in others for each in self._judgements(scale) if each.seeds]
        here = {(each.claim.id, each.dataset) for each in self._judgements(self.scale)}
        blocks = []
        for each in found:
            blocks.append(cards.in_full(each, main=(each.claim.id, each.dataset) not in here))
            here.add((each.claim.id, each.dataset))
        return prose.page(*blocks or ["No other scale has these runs."]) if blocks or self.published else None

    def _judgements(self, scale: str) -> list[Judgement]:
        """In the book's setting, all that the scoreboard sends here. On other data, its own claims that have runs."""
        claims = [*CLAIMS.values(), *QUESTIONS.values()]
        if self._in_the_books_setting:
            near = [claim for claim in claims if self.name in (claim.chapter, cards.appendix_of(claim))]
            found = scoreboard.judgements(self.store, scale, near, self.seeds, stand_ins=self._stand_ins)
            return [each for each in found if cards.chapter_of(each) == self.name and cards.is_planned(each)]
        own = [claim for claim in claims if claim.chapter == self.name]
        chosen = {name: value for name, value in self._parameters().items() if name != "scale"}
        found = scoreboard.judgements(self.store, scale, own, self.seeds, stand_ins=self._stand_ins, **chosen)
        return [each for each in found if each.verdict not in (Verdict.NOT_RUN, Verdict.NO_VERDICT)]

    def repeat(self, *others: str) -> Markdown:
        """The commands that give this page, and the same chapter with the ``others`` of its options."""
        given = self._parameters()
        if self.seeds:
            given["seeds"] = ",".join(map(str, self.seeds)) if len(self.seeds) > 1 else f"{self.seeds[0]},"
        options = " ".join(f"-p {name} {shlex.quote(value)}" for name, value in given.items())
        image_set = "stl10" if self.base.dataset == "svhn" else "svhn"
        commands = (
            f"papermill {self._notebook} {each}" for each in (options, *(others or [f"-p dataset {image_set}"]))
        )
        first, *changed = (prose.code(command, "bash") for command in commands)
        return prose.page(
            "After [installing the project](manual/running.md), this command gives the page that you are reading:",
            first,
            "To change the experiment, change the parameters. `dataset` may also be [your own data](manual/data.md).",
            *changed,
            "The output is a notebook in `runs/`. [`dlm page`](manual/running.md) turns it into a page like this one.",
        )

    @property
    def _notebook(self) -> str:
        """The file that is running, which may be a copy. Our papermill hook names it, and so does Jupyter."""
        path = os.environ.get("DLM_NOTEBOOK") or os.environ.get("JPY_SESSION_NAME", "")
        return shlex.quote(path) if path.endswith(".ipynb") else f"book/{self.name}.ipynb"

    def _parameters(self) -> dict[str, str]:
        given = {name: getattr(self.base, name) for name in ("dataset", "network", "scale", "target", "task", "epochs")}
        if self.study.is_sweep:
            del given["network"]
        if (path := Path(self.base.dataset)).is_relative_to(Path.cwd()):
            given["dataset"] = path.relative_to(Path.cwd())  # as the user would type it here
        return {name: str(value) for name, value in given.items() if value}


def _runs_behind(item: Item) -> list[Variant]:
    direct = item.of if isinstance(item, Measured) else [item.parent] if isinstance(item, Variant) else []
    return [run for each in direct if each for run in (each, *_runs_behind(each))]


def _by_label(items: Sequence[Item]) -> dict[str, Item]:
    """The items, and the runs behind them. Where two share a label, the one that was listed counts."""
    return {item.label: item for item in (*(run for item in items for run in _runs_behind(item)), *items)}
