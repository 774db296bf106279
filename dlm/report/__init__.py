"""All that a chapter imports. Names load on first use, since papermill imports this package at every start."""

from importlib import import_module
from typing import Any

_MODULES = {
    "plots": "dlm.report.plots",
    "prose": "dlm.report.prose",
    "colours": "dlm.report.colours",
    "cards": "dlm.report.cards",
    "sources": "dlm.report.sources",
    "quantities": "dlm.paper.quantities",
    "hypotheses": "dlm.paper.studies.applications",
    "later_questions": "dlm.paper.studies.annealing",
    "why": "dlm.paper.studies.why",
    "ensembles": "dlm.paper.studies.ensembles",
    "table_gp": "dlm.paper.applications.table_gp",
    "table_network": "dlm.paper.applications.table_network",
    "topics": "dlm.paper.applications.topics",
    "completion": "dlm.paper.applications.completion",
    "rank1": "dlm.paper.applications.rank1",
    "exact": "dlm.paper.studies.exact",
    "scoreboard": "dlm.paper.scoreboard",
    "cost": "dlm.jobs.launch.cost",
    "checks": "dlm.support.checks",
    "studies": "dlm.paper.studies",
    "variants": "dlm.paper.variants",
}
_HOMES = {
    "Chapter": "dlm.report.chapter",
    "Page": "dlm.report.findings",
    "reserve_top": "dlm.report.findings",
    "Picture": "dlm.report.plots",
    "Variant": "dlm.paper.labelled",
    "interval": "dlm.support.intervals",
    "name_seeds": "dlm.support.intervals",
    "published": "dlm.paper.lookup",
    "verdicts_on": "dlm.paper.lookup",
    "data_folder": "dlm.support.paths",
    "Results": "dlm.paper.results",
    "Store": "dlm.jobs.store",
    "CLAIMS": "dlm.paper.studies",
    "PUBLISHED": "dlm.support.paths",
    "stream": "dlm.engine.randomness",
    "Run": "dlm.jobs.run",
    "PreparedRun": "dlm.jobs.prepared_run",
    "InputError": "dlm.support.errors",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'dlm.report' has no attribute {name!r}")
