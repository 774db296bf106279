"""Damaged and stray files among the records, and the export."""

import csv
import io
import json
from pathlib import Path

import pytest

from dlm.jobs.machine import Machine
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.jobs.worker import work
from dlm.paper import export
from dlm.support.errors import InputError

CPU, RUN = Machine("cpu"), Run(scale="smoke")
OTHER = RUN.but(seed=1)


def exported(store):
    export.write(store.everything(), text := io.StringIO())
    return list(csv.DictReader(io.StringIO(text.getvalue())))


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: json.dumps(record)[:200],
        lambda record: "",
        lambda record: "[1, 2]",
        lambda record: json.dumps(record | {"key": "another"}),
        lambda record: json.dumps(record | {"format": 99}),
        lambda record: json.dumps(record | {"run": {}}),
        lambda record: json.dumps(record | {"seconds": "long"}),
        lambda record: json.dumps(record | {"curves": record["curves"] | {"epoch": [0]}}),
        lambda record: json.dumps(record | {"made": record["made"] | {"at": None}}),
    ],
)
def test_a_damaged_record_is_named_and_stops_neither_the_export_nor_another_dry_run(damage, store, dlm_command):
    for run in RUN, OTHER:
        work(run, store, CPU)
    path = store.path(OTHER, "json")
    path.write_text(damage(json.loads(path.read_text())))
    assert {row["key"] for row in exported(Store(published=None))} == {RUN.key}
    status, out, errors = dlm_command("train --scale smoke --parent elbo --dry-run")
    assert status == 0 and "1 jobs are missing" in out and path.name in errors


def test_stray_files_do_not_stop_the_export(store, dlm_command, monkeypatch):
    monkeypatch.setattr(Store, "folders", [store.folder])  # the published records would only add time
    work(RUN, store, CPU)
    clean = dlm_command("export")[1]
    Path(f"runs/{RUN.key} (copy).json").write_bytes(store.path(RUN, "json").read_bytes())
    Path(f"runs/._{RUN.key}.json").write_bytes(b"\0\5\x16\7\xff")
    Path("runs/my-sweep-notes.json").mkdir()
    status, out, errors = dlm_command("export")
    assert (status, out) == (0, clean) and len(errors.splitlines()) == 3


@pytest.mark.parametrize("damage", [lambda whole: whole[:-50], lambda whole: b"", lambda whole: whole[:-4] + b"1234"])
def test_a_damaged_posterior_is_never_offered_as_good(damage, store, dlm_command):
    work(RUN, store, CPU)
    path = store.posterior(RUN)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        store.posterior(RUN)
    status, out, errors = dlm_command("train --scale smoke")
    assert (status, out) == (2, "") and path.name in errors


def test_the_export_has_every_setting_and_the_arithmetic(store):
    work(RUN, store, CPU)
    work(RUN.but(train_size=50), store, Machine("cpu", "bfloat16"))
    found = {(row["train_size"], row["steps"], row["device"], row["precision"]) for row in exported(store)}
    assert found == {("", "", "cpu", "float32"), ("50", "", "cpu", "bfloat16")}
