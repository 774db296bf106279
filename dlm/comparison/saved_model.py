"""The model that ``dlm compare`` saves and ``dlm predict`` uses: JSON, safetensors and a page."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dlm.datasets.preprocessing import Preprocessing
from dlm.datasets.splits import SIDE, Array
from dlm.engine import atomic
from dlm.jobs import record, user_code
from dlm.jobs.run import NETWORKS
from dlm.jobs.scales import SCALES
from dlm.jobs.source_files import source_id
from dlm.jobs.store import Store
from dlm.support.errors import InputError, say
from dlm.support.paths import runs_folder

FORMAT = 2
FILES = DESCRIPTION, WEIGHTS, REPORT = ("model.json", "model.safetensors", "report.html")


@dataclass(frozen=True, kw_only=True)
class Model:
    """The model that a comparison chose, with the preprocessing of its data."""

    key: str  # of its trial
    network: str
    network_id: str  # with a digest of the source, if the network is the user's
    scale: str
    seed: int  # sets the network's frozen weights and buffers, which are not saved
    objective: str  # or "linear", or "plain network"
    eta: float
    weights: str  # their digest
    interval_level: float | None  # the stated probability of the intervals that held 90% of the validation rows
    probe: list[float] | None = field(default=None, repr=False)  # a user's network's outputs on fixed inputs
    preprocessing: Preprocessing = field(repr=False)
    files: dict[str, bytes] = field(repr=False)  # the weights, and any report

    def predict(
        self, new: pd.DataFrame | Array | str | Path, *, id: str | None = None, keep: Collection[str] = ()
    ) -> pd.DataFrame:
        """A row for each row of ``new``, with a DataFrame's own index. The keywords are those of ``dlm predict``."""
        source = Path(new).expanduser() if isinstance(new, str | Path) else new
        inputs = self.preprocessing.read_new(source, id, names(keep))
        for note in inputs.notes:
            say(note)
        import torch  # slow to import

        from dlm.comparison import new_rows

        x = torch.from_numpy(self.preprocessing.new_inputs(inputs, np.array([0, -1]))[0])
        try:
            q = self._posterior(x)
        except InputError:
            if ":" not in self.network:
                raise
            with user_code.imported_anew(self.network):  # a notebook may hold the module as it was before an edit
                q = self._posterior(x)
        table = new_rows.predict(q, self.preprocessing, self.interval_level, inputs)
        if (labels := inputs.labels) is not None:
            table.insert(0, f"input_{labels.name}" if labels.name in table else labels.name, labels)
        return table.set_axis(new.index) if isinstance(new, pd.DataFrame) else table

    def _posterior(self, x: Any) -> Any:
        from dlm.comparison import fitting, new_rows
        from dlm.jobs import probes

        q = fitting.start(self.objective, self.network, self.scale, self.seed, x, len(self.preprocessing.classes))
        new_rows.load_weights(q, self.files[WEIGHTS], self.weights)
        if self.probe and not record.agree(self.probe, probes.at_the_means(q, x.shape[1:])):
            raise InputError(
                f"{self.network} no longer computes what it did when this model was trained. "
                "Restore that code, or run dlm compare again."
            )
        return q

    def save(self, folder: str | Path) -> None:
        """Replace an earlier model in ``folder``, but only once all the new files are whole."""
        check_free(folder := Path(folder).expanduser())
        entries = {"dlm_model": FORMAT, **vars(self), "preprocessing": self.preprocessing.describe()}
        del entries["files"]
        files = {DESCRIPTION: json.dumps(entries | {"digest": _digest(entries)}, indent=1).encode()} | self.files
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            for name, content in files.items():
                atomic.write_bytes(Path(scratch, name), content)
                if (folder / name).exists():
                    shutil.copymode(folder / name, Path(scratch, name))
            for name in files:
                Path(scratch, name).replace(folder / name)


def load(folder: str | Path, *, network: str | None = None) -> Model:
    """The model in a folder that ``compare`` wrote.

    For safety, a model's files alone cannot make ``load`` import code. If the model has a network of your own, and
    was trained on another computer, pass that network's ``module:function`` as ``network``.
    """
    model = _read(Path(folder).expanduser())
    if ":" in model.network:
        if model.network not in (network, trained_with(model).get("network")):
            raise InputError(f"this model imports code. If you trust that code, add --network {model.network}")
        if not model.probe and source_id(model.network) != model.network_id:  # predicting checks a probe
            say(f"Warning: the source of {model.network} has changed since this model was trained.")
    return model


def trained_with(model: Model) -> dict[str, Any]:
    """The settings in this computer's record of the model's training. They are empty if there is no such record."""
    paths = (path for path in trial_store().folder.glob("*.json") if path.stem == model.key)
    return next((record.read(path).settings for path in paths), {})


def trial_store() -> Store:
    """Trials are stored apart from the paper's records, so that no export, claim or chapter takes one for a run."""
    return Store(runs_folder() / "compare", published=None)


def names(value: Any) -> tuple[Any, ...]:
    """The items of a list, or of text with commas."""
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(",") if item.strip())
    return tuple(value) if isinstance(value, Collection) else (value,)


def check_free(folder: Path) -> Model | None:
    """The earlier model in ``folder``, if any. A comparison may replace that model's files, and no other file."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --output a folder.")
    taken = [name for name in FILES if (folder / name).exists()]
    try:
        return _read(folder) if taken else None
    except InputError:
        raise InputError(f"{folder / taken[0]} would be overwritten. Move it, or choose another --output.") from None


def _digest(entries: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()[:16]


def _read(folder: Path) -> Model:
    path = folder / DESCRIPTION
    if absent := [name for name in (DESCRIPTION, WEIGHTS) if not (folder / name).is_file()]:
        raise InputError(f"{folder} has no {absent[0]}. Give the folder that dlm compare wrote.")
    try:
        entries = dict(json.loads(path.read_bytes()))
        if (version := entries["dlm_model"]) <= FORMAT:
            if version == 1:
                _from_format_1(entries["preprocessing"]["encoder"])
            elif entries.pop("digest") != _digest(entries):
                raise ValueError("it was altered")
            del entries["dlm_model"]
            entries["preprocessing"] = Preprocessing.from_description(entries["preprocessing"])
            files = {name: (folder / name).read_bytes() for name in (WEIGHTS, REPORT) if (folder / name).exists()}
            return _checked(Model(**entries, files=files))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged ({cause}). Restore it, or run dlm compare into a new folder.") from None
    raise InputError(f"{path} has format {version}, which only a newer version of dlm can read. Upgrade dlm.")


def _from_format_1(encoder: dict[str, Any] | None) -> None:
    """Format 1 stores the categories apart from the formats, and in lower case."""
    if encoder:
        categories = encoder.pop("categories")
        for name, form in encoder["formats"]:
            form["levels"] = ["NA" if level == "na" else level for level in categories.get(name, [])]


def _checked(model: Model) -> Model:
    """Format 1 has no digest, so its values must at least be possible, and fit each other."""
    steps, encoder = model.preprocessing, model.preprocessing.encoder
    width = len(encoder.sources) if encoder else 3 if steps.pixels else len(steps.mean)
    numeric = {name: form for name, form in encoder.formats.items() if form.role != "category"} if encoder else {}
    medians = [encoder.medians[name] for name in numeric] if encoder else []
    is_sound = {
        "network": model.scale in SCALES and (model.network in NETWORKS or ":" in model.network),
        "number of inputs": len(steps.mean) == len(steps.std) == width,
        "image size": not SIDE % (steps.pixels or 1),
        "means or medians": np.isfinite([*steps.mean, steps.target_mean, *medians]).all(),
        "standard deviations": all(0 < std < np.inf for std in (*steps.std, steps.target_std)),
        "interval level": steps.classes or 0 < (model.interval_level or 0) < 1,
        "decimal marks": all(form.decimal in (".", ",") for form in numeric.values()),
    }
    if unsound := [part for part, holds in is_sound.items() if not holds]:
        raise ValueError(f"its {unsound[0]} cannot be right")
    return model
