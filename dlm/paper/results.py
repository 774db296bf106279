"""The records of one setting (a data set, a network and a scale)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import pandas as pd

from dlm.datasets.catalog import NAMED
from dlm.jobs.job import Job
from dlm.jobs.record import columns, late
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.paper.labelled import Item, Measured, Rows, Variant

NETWORK_TITLES = {"alexnet": "AlexNet", "preresnet20": "PreResNet20", "mlp": "MLP"}
StandIns = Mapping[str, Item]  # by label: the only variants that exist, as an edited chapter defines them


class Results:
    """What is stored for ``seeds`` in the setting of ``base``. ``variants`` are those that ``table`` shows.

    Whatever is "by seed" is a Series, and lacks the seeds that have not been run. So the difference of two
    is paired, and holds NaN for a seed that only one of them has.
    """

    def __init__(
        self,
        store: Store,
        base: Run,
        seeds: Iterable[int],
        variants: Iterable[Item] = (),
        stand_ins: StandIns | None = None,
    ) -> None:
        self.store, self.base, self.variants = store, base, list(variants)
        self.stand_ins = stand_ins
        self.asked: set[Job] = set()  # what has been looked up
        self._bases = {seed: base.but(seed=seed) for seed in sorted(seeds)}
        self._records: dict[Job, dict[int, Any]] = {}

    def table(self) -> pd.DataFrame:
        """A row for each ``variant`` and ``seed``, and a column for each measure.

        A run has its means over the last five epochs. A measurement with several rows, such as a path, is left out:
        ``of`` gives those.
        """
        rows: Rows = []
        for variant in self.variants:
            for seed, own in self._rows(variant).items():
                if isinstance(variant, Variant):
                    curves = columns([row for row in own if row["epoch"] > 0])
                    own = [{name: late(curves, name) for name in curves if name != "epoch"}]
                if len(own) == 1:
                    rows.append({"variant": variant.label, "seed": seed, **own[0]})
        return pd.DataFrame(rows or {"variant": [], "seed": []})

    def of(self, variant: Item) -> pd.DataFrame:
        """A row for each seed and evaluated epoch, or point of a measurement. With no seed, it has no measures."""
        rows = [{"seed": seed, **row} for seed, own in self._rows(variant).items() for row in own]
        return pd.DataFrame([{"variant": variant.label, **row} for row in rows] or {"variant": [], "seed": []})

    def late(self, variant: Variant, measure: str) -> pd.Series:
        """By seed, the mean of a measure over the run's last five epochs."""
        trained = {seed: [row for row in rows if row["epoch"] > 0] for seed, rows in self._rows(variant).items()}
        return by_seed({seed: late(columns(rows), measure) for seed, rows in trained.items()})

    def above(self, variant: Variant, reference: Variant, measure: str = "test_nll") -> pd.Series:
        """By seed, how far a run ends above another in a measure, each by its last five epochs."""
        return self.late(variant, measure) - self.late(reference, measure)

    def value(self, variant: Item, measure: str, **where: Any) -> pd.Series:
        """By seed, a measure in the one row that ``where`` picks, such as ``epoch=2`` or ``samples=100``."""
        found = {}
        for seed, rows in self._rows(variant).items():
            picked = [row for row in rows if all(row[name] == wanted for name, wanted in where.items())]
            if len(picked) != 1:
                raise LookupError(f"{variant} has {len(picked)} rows with {where}, where one is needed")
            found[seed] = picked[0][measure]
        return by_seed(found)

    def change(self, path: Measured, measure: str) -> pd.Series:
        """By seed, how much a measure rises from the start of a path to its end."""
        return self.value(path, measure, alpha=1) - self.value(path, measure, alpha=0)

    def seeds(self, *variants: Item) -> list[int]:
        """The seeds that have all these variants."""
        return [seed for seed in self._bases if all(seed in self.records(variant) for variant in variants)]

    def records(self, variant: Item) -> dict[int, Any]:
        """The variant's record in each seed that has one."""
        if self.stand_ins is not None:
            if variant.label not in self.stand_ins:
                return {}
            variant = self.stand_ins[variant.label]
        self.asked.add(job := variant.job(self.base))
        if job not in self._records:
            found = {seed: self.store.find(variant.job(base)) for seed, base in self._bases.items()}
            self._records[job] = {seed: record for seed, record in found.items() if record}
        return self._records[job]

    def unpaired_seeds(self) -> list[int]:
        """The seeds in which the records that were ``asked`` for differ in their kind of device or their precision."""
        found = {(seed, record.made.arithmetic) for job in self.asked for seed, record in self._records[job].items()}
        return [seed for seed, count in Counter(seed for seed, _ in found).items() if count > 1]

    def without(self, seeds: Iterable[int]) -> "Results":
        return Results(self.store, self.base, self._bases.keys() - seeds, self.variants, self.stand_ins)

    def with_stand_ins(self, stand_ins: StandIns | None) -> "Results":
        return Results(self.store, self.base, self._bases, self.variants, stand_ins)

    def _rows(self, variant: Item) -> dict[int, Rows]:
        return {seed: variant.rows(record) for seed, record in self.records(variant).items()}

    @property
    def dataset(self) -> str:
        """The data's name, for readers."""
        name = self.base.dataset
        return NAMED[name].title if name in NAMED else PurePath(name).name

    @property
    def title(self) -> str:
        title = f"{NETWORK_TITLES.get(self.base.network, self.base.network)} on {self.dataset}"
        return f"{title} for {self.base.epochs} epochs" if self.base.epochs else title


def by_seed(values: Mapping[int, float]) -> pd.Series:
    return pd.Series(list(values.values()), pd.Index(list(values), dtype=int, name="seed"), dtype=float)
