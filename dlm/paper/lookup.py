"""The stored results, from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from dlm.jobs.record import RunRecord
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.paper import campaign, labels, scoreboard
from dlm.paper.labelled import curve_rows
from dlm.paper.results import Results
from dlm.paper.studies import CLAIMS, QUESTIONS
from dlm.support.errors import InputError
from dlm.support.paths import HAS_BOOK, PUBLISHED

if TYPE_CHECKING:
    from torch import Tensor

    from dlm.posterior import MeanField


class Data(NamedTuple):
    """Inputs and targets as a run saw them: its subset, in its order, resized and normalised, without augmentation."""

    train: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]


def data(dataset: str = "cifar10", scale: str = "small", **table: Any) -> Data:
    """A data set's ``train`` and ``test`` parts, each ``(x, y)``, prepared as a run at that scale sees them.

    This downloads the data set if need be. For a table of your own, add its ``target`` and ``task``.
    """
    from dlm.jobs.prepared_run import PreparedRun

    prepared = PreparedRun(Run(dataset, scale=scale, **table))
    return Data(tuple(prepared.train.data), tuple(prepared.test.data))


def curves(dataset: str = "cifar10", network: str | None = None, scale: str = "small", **table: Any) -> pd.DataFrame:
    """The learning curves of every stored run in a setting, yours included.

    There is a row for each ``variant``, ``seed`` and evaluated ``epoch``, and a float column for each measure.
    ``variant`` is the reader's label, so ``"DLM"`` is the usual run alone. A continuation names its ``parent``, and
    counts its epochs from 0. For a table of your own, add its ``target`` and ``task``.

    If you have edited your code, the runs of its earlier versions have labels of their own.
    """
    rows = [
        {"variant": label, "parent": record.run["parent"] and labels.of_run(record.run["parent"]), "seed": seed, **row}
        for (label, seed), record in sorted(_runs(Run(dataset, network or "", scale, **table), Store()).items())
        for row in curve_rows(record)
    ]
    return pd.DataFrame(rows)


def posterior(
    variant: str,
    dataset: str = "cifar10",
    network: str | None = None,
    scale: str = "small",
    seed: int = 0,
    **table: Any,
) -> tuple[MeanField, Data]:
    """The final posterior of the run with that label, and its ``data.train`` and ``data.test``, each ``(x, y)``.

    This reads the data set, and downloads it if need be. Few of the published runs have their weights.
    """
    from dlm.jobs.prepared_run import PreparedRun

    base, store = Run(dataset, network or "", scale, **table), Store()
    runs = _runs(base, store)
    kept = {name: (each, path) for name, each in runs.items() if (path := store.weights_of(each))}
    if (variant, seed) not in kept:
        others = ", ".join(f"{label!r} with seed {number}" for label, number in sorted(kept)) or "none"
        advice, record = "Train that run with dlm train.", runs.get((variant, seed))
        if not HAS_BOOK and record and not record.probes and campaign.keeps_weights(Run.from_description(record.run)):
            advice = f"Copy book/results/{record.key}.* from the project's repository to {store.folder}."
        raise InputError(
            f"No weights are stored for {variant!r} with seed {seed}. {advice} These have weights: {others}"
        )
    record, path = kept[variant, seed]
    run = base.but(
        **{name: record.run[name] for name in ("seed", "plain", "train_size", "bayesian") if name in record.run}
    )
    prepared = PreparedRun(run)
    if prepared.subset.describe().fingerprint != record.data.fingerprint:
        raise InputError(f"your {dataset} is not the copy that {record.key} was trained on: train it on yours")
    q = prepared.posterior(run).load(path)
    return q, Data(tuple(prepared.train.data), tuple(prepared.test.data))


def published(
    dataset: str = "cifar10", network: str | None = None, scale: str = "small", seeds: Sequence[int] | None = None
) -> Results:
    """The book's own results in a setting, whatever else has been trained. By default, for the claims' seeds."""
    return scoreboard.stored(Store(PUBLISHED, published=None), Run(dataset, network or "", scale), seeds)


def verdicts_on(claim: int | str, scale: str = "small") -> list[str]:
    """The book's own verdict on a claim, in each of its settings."""
    found = scoreboard.judgements(Store(PUBLISHED, published=None), scale, [(CLAIMS | QUESTIONS)[claim]])
    return [each.wording for each in found]


def _runs(base: Run, store: Store) -> dict[tuple[str, int], RunRecord]:
    """By label and seed, the setting's runs that were made on the data in use, from the parents now stored."""
    found = [
        record
        for record in store.everything(f"{base.data_id}[-_]*")
        if isinstance(record, RunRecord)
        and (record.run["network"], record.run["scale"]) == (base.network, base.scale)
        and record.data.fingerprint == store.fingerprint(base.but(train_size=record.run.get("train_size")))
    ]
    if not found:
        raise InputError(f"no run of {base.network} on {base.dataset} is stored at the {base.scale} scale")
    weights = {record.weights for record in found}
    found = [record for record in found if weights.issuperset(record.inputs)]
    return {(label, record.run["seed"]): record for label, record in zip(labels.of_records(found), found)}
