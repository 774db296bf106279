"""What a new measurement takes, and what every measurement gets."""

import torch

from dlm.jobs import measurements
from dlm.jobs.machine import Machine
from dlm.jobs.run import Measurement, Run
from dlm.jobs.worker import work

CPU, RUN = Machine("cpu"), Run(scale="smoke")


def test_a_new_measurement_is_one_function(store, monkeypatch):
    monkeypatch.setitem(measurements.KINDS, "size", lambda prepared, q: {"weights": len(q.mu)})
    for job in RUN, (size := Measurement("size", (RUN,))):
        work(job, store, CPU)
    assert store.find(size).values == {"weights": store.find(RUN).parameters}


def test_no_measurement_runs_in_tf32(store, monkeypatch):
    monkeypatch.setitem(measurements.KINDS, "tf32", lambda *_: {"on": torch.backends.cudnn.allow_tf32})
    for job in RUN, (tf32 := Measurement("tf32", (RUN,))):
        work(job, store, CPU)
    assert torch.backends.cudnn.allow_tf32 and store.find(tf32).values == {"on": False}
