"""A saved model's predictions, in the user's own labels and units."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from dlm.comparison import scoring
from dlm.datasets.preprocessing import NewInputs, Preprocessing
from dlm.engine import weights
from dlm.posterior import MeanField
from dlm.support.errors import InputError, say


def load_weights(q: MeanField, file: bytes, digest: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, "model.safetensors")).write_bytes(file)
        try:
            if weights.digest(q.load(path).state_dict()) != digest:
                raise ValueError(f"{path} does not hold this model's weights")
        except ValueError as error:
            cause = str(error).replace(str(path), path.name)
            raise InputError(f"{cause}. Restore the model's files, or run dlm compare again.") from None


def predict(q: MeanField, preprocessing: Preprocessing, level: float | None, new: NewInputs) -> pd.DataFrame:
    """A row for each new example. The examples are encoded in chunks, because one-hot inputs can be very wide."""
    order = np.arange(len(new.values))
    if q.batch_statistics and any(isinstance(layer, _BatchNorm) for layer in q.module.modules()):  # format 1
        say("This model's BatchNorm has no stored statistics. Predict many rows of all classes at once, or refit it.")
        order = np.random.RandomState(0).permutation(order)
    predictor, tables = scoring.predictor(q, len(preprocessing.classes)), []
    for rows in scoring.pieces(torch.from_numpy(order)):
        x, unusual = preprocessing.new_inputs(new, rows.numpy())
        tables.append(_columns(predictor(torch.from_numpy(x)), preprocessing, level).assign(unusual=unusual))
    return pd.concat(tables).set_axis(order).sort_index()


def _typed(names: list[str]) -> list[Any]:
    """Class names as integers or booleans where they all are, so that they compare equal to the user's own."""
    if set(names) <= {"True", "False"}:
        return [name == "True" for name in names]
    return list(map(int, names)) if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names) else names


def _columns(found: Any, preprocessing: Preprocessing, level: float | None) -> pd.DataFrame:
    names, mean, unit = preprocessing.classes, preprocessing.target_mean, preprocessing.target_std
    uncertainty = {"epistemic": found.epistemic.double() * unit**2, "aleatoric": found.aleatoric.double() * unit**2}
    if names:
        columns = {"prediction": np.array(_typed(names))[found.probabilities.argmax(1).numpy()]}
        columns |= {f"p_{name}": column for name, column in zip(names, found.probabilities.T)}
    else:
        low, high = (mean + unit * end.double() for end in found.interval(level))
        columns = {"prediction": mean + unit * found.mean.double(), "std": unit * found.std.double()}
        columns |= {"low": low, "high": high}
    return pd.DataFrame({name: np.asarray(column) for name, column in (columns | uncertainty).items()})
