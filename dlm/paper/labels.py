"""The reader's label for any stored run, from its description alone: a user's files may be gone."""

import json
from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

from dlm.jobs.record import Record, RunRecord
from dlm.jobs.run import Run
from dlm.jobs.scales import SCALES
from dlm.paper.labelled import Measured, Variant
from dlm.paper.studies import STUDIES
from dlm.paper.variants import PAIR

DEFAULTS = {field.name: field.default for field in fields(Run)}
SETTING = ("dataset", "network", "scale", "seed", "target", "task")  # what all the variants of a comparison share


def of_run(run: dict[str, Any]) -> str:
    """The book's label, or else one that spells out the settings. Two kinds of run never share one."""
    own = _own_settings(run)
    if known := _in_the_book(run["scale"]).get(json.dumps(own)):
        return known
    if run["parent"]:
        own["parent"] = f"({of_run(run['parent'])})"
    objective = own.pop("objective", Run.objective)
    name = next((each.label for each in PAIR if each.settings["objective"] == objective), objective)
    return ", ".join([name, *(f"{setting} = {value}" for setting, value in own.items())])


def of_job(description: dict[str, Any]) -> str:
    """For a measurement, the labels of its runs."""
    return " and ".join(dict.fromkeys(map(of_run, description.get("runs", [description]))))


def of_records(records: Sequence[Record]) -> list[str]:
    """Each record's label. Where a user's code was edited between runs, all versions but the newest say which."""
    trained = [record for record in records if isinstance(record, RunRecord)]
    by_weights = {record.weights: record for record in trained}
    runs = [
        record if isinstance(record, RunRecord) else by_weights.get(next(iter(record.inputs), "")) for record in records
    ]
    newest = {_kind(run): _version(run) for run in sorted(trained, key=lambda run: run.made.at)}
    return [
        _of_record(record) + (f" (version {_version(run)})" if run and _version(run) != newest[_kind(run)] else "")
        for record, run in zip(records, runs)
    ]


def _kind(record: RunRecord) -> str:
    return json.dumps([of_run(record.run), *(record.run[name] for name in SETTING if name != "seed")])


def _version(record: RunRecord) -> str:
    """Empty for our own code. A record that lacks it stands for a version of its own."""
    is_own = any(":" in record.run.get(kind, "") for kind in ("network", "objective", "regularizer"))
    return record.version or record.key[-8:] * is_own


def _of_record(record: Record) -> str:
    """A sweep has fits of its own, and so no label."""
    if isinstance(record, RunRecord):
        return of_run(record.run)
    return of_job(record.describe()["measurement"]) if record.inputs else ""


def _own_settings(run: dict[str, Any]) -> dict[str, Any]:
    usual = DEFAULTS | {"start_std": SCALES[run["scale"]].start_std(run["network"])}
    own = {name: value for name, value in run.items() if name not in SETTING and value not in (None, usual.get(name))}
    return own | {"parent": _own_settings(run["parent"])} if run["parent"] else own


@cache
def _in_the_book(scale: str) -> dict[str, str]:
    items = [
        item for study in STUDIES.values() for item in (*study.variants_at(SCALES[scale]), *(study.elsewhere or ()))
    ]
    runs = [run for item in items for run in (item.of if isinstance(item, Measured) else [item])]
    labels: dict[str, str] = {}
    for variant in runs:
        if isinstance(variant, Variant):
            labels.setdefault(
                json.dumps(_own_settings(variant.job(Run("cifar10", scale=scale)).describe())), variant.label
            )
    return labels
