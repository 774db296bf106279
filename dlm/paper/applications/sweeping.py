"""Carrying out a sweep."""

import math
from importlib import import_module

from dlm.jobs.job import Outcome
from dlm.jobs.machine import Machine
from dlm.jobs.record import columns
from dlm.jobs.store import Store
from dlm.paper.sweep import Sweep
from dlm.support.errors import InputError

MODULES = {"tables": "table_fits", "topics": "topics", "completion": "completion", "rank1": "rank1"}


def make(sweep: Sweep, store: Store, machine: Machine, deadline: float) -> Outcome:
    data = sweep.run.subset().describe()
    store.check_unchanged(sweep.run, data)
    try:
        module = import_module(f"dlm.paper.applications.{MODULES[sweep.kind]}")
    except ModuleNotFoundError as error:  # the package alone comes without GPyTorch
        raise InputError(f"this study needs {error.name}: pip install {error.name}") from None
    values = columns(module.fits(sweep.run))
    if not all(map(math.isfinite, values["test_nll"] + values.get("validation_nll", []))):
        raise FloatingPointError("NaN or infinity in the scores of a fit: check the data")
    return Outcome(data=data, values=values)
