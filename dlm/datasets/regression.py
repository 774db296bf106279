"""A regression table's rows, as the experiment on where DLM wins divides them."""

from typing import NamedTuple

import numpy as np

from dlm.datasets import loading, uci
from dlm.datasets.catalog import UCI_TABLES
from dlm.datasets.identity import Choices
from dlm.datasets.preprocessing import Preprocessing
from dlm.datasets.splits import Array, Split
from dlm.support.errors import InputError

TRAIN, VALIDATION = 4000, 1000


class Parts(NamedTuple):
    train: Split
    validation: Split
    test: Split


def parts(dataset: str, target: str | None, task: str | None, split: int) -> Parts:
    """Training and validation rows drawn from a split's training part, and its whole test part, all standardised.

    The six tables come with their splits, and any other is dealt into as many folds. A smaller table gives all that
    it has, in the same proportion.
    """
    if split >= uci.SPLITS:
        raise InputError(f"a table has {uci.SPLITS} splits, so seeds go from 0 to {uci.SPLITS - 1}, not to {split}")
    if dataset in UCI_TABLES:
        source = uci.read(dataset, split)
        train, validation = (source.train[rows] for rows in _drawn(np.arange(len(source.train)), split))
        x_std, y_std = np.where(np.ptp(train.x, axis=0) > 0, train.x.std(0), 1), train.y.std() or 1
        found = train, validation, source.test
        return Parts(*(Split((p.x - train.x.mean(0)) / x_std, (p.y - train.y.mean()) / y_std) for p in found))

    examples = loading.examples(dataset, Choices(target=target, task=task))
    if examples.classes or examples.inputs.ndim != 2:
        advice = f"choose from {', '.join(UCI_TABLES)}, or give a table with a number as its target"
        raise InputError(f"this experiment needs rows for regression: {advice}, and set --task regression")
    rows = examples.divide(split, uci.SPLITS)
    places = *_drawn(np.concatenate([rows.train, rows.validation]), split), rows.test
    prepare = Preprocessing.of_examples(examples, places[0])
    arrays = ((prepare.inputs(examples.take(part)), prepare.targets(examples.targets[part])) for part in places)
    return Parts(*(Split(x.astype(float), y.astype(float)) for x, y in arrays))


def _drawn(rows: Array, split: int) -> list[Array]:
    drawn = rows[np.random.RandomState(split).permutation(len(rows))[: TRAIN + VALIDATION]]
    return np.split(drawn, [len(drawn) * TRAIN // (TRAIN + VALIDATION)])
