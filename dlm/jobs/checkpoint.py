"""A run that is under way, in a file: its posterior, Adam's state and its log."""

from dataclasses import asdict, dataclass
from typing import Any

import torch

from dlm.datasets.loading import Description
from dlm.engine import weights
from dlm.jobs.arithmetic import Arithmetic
from dlm.jobs.record import Probe
from dlm.jobs.run import Run
from dlm.jobs.store import Store
from dlm.posterior import MeanField
from dlm.support.errors import InputError


@dataclass(kw_only=True)
class Log:
    """What a run has measured so far."""

    training: list[dict[str, float]]  # a row for each epoch
    curves: list[dict[str, float]]  # a row for each evaluation
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The checkpoint of ``run``. It holds only for this data and arithmetic, and for the parent in ``inputs``."""

    run: Run
    store: Store
    data: Description
    inputs: list[str]  # the digest of the parent's weights
    arithmetic: Arithmetic
    probes: list[Probe]  # launching compares them with the user's code as it is then

    def save(self, q: MeanField, optimizer: torch.optim.Adam, log: Log) -> None:
        tensors = q.state_dict()
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": value for name, value in state.items()}
        basis = {"data": asdict(self.data), "inputs": self.inputs, "arithmetic": self.arithmetic, "probes": self.probes}
        weights.write(self.store.path(self.run, "checkpoint"), tensors, basis=basis, log=vars(log))

    def resume(self, q: MeanField, optimizer: torch.optim.Adam) -> Log | None:
        """Load it into ``q`` and ``optimizer`` and return its log, if there is one that holds."""
        path = self.store.path(self.run, "checkpoint")
        if not path.exists():
            return None
        try:
            tensors, notes = weights.read(path)
            basis, log = notes["basis"], Log(**notes["log"])
        except (ValueError, KeyError) as error:
            cause = error if isinstance(error, ValueError) else f"{path} is not a checkpoint"
            raise InputError(f"{cause}; delete it to start this run again") from None
        stored = basis["data"]["fingerprint"], basis["inputs"], tuple(basis.get("arithmetic", self.arithmetic))
        if stored != (self.data.fingerprint, self.inputs, self.arithmetic):
            self.store.set_aside(self.run, "checkpoint")
            return None
        q.load_state_dict({name: tensors.pop(name) for name in list(tensors) if not name.startswith("adam.")})
        state: dict[int, dict[str, Any]] = {}
        for name, value in tensors.items():
            _, index, part = name.split(".")
            state.setdefault(int(index), {})[part] = value
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        return log
