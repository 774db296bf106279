"""The design of the experiments on §3, and the job that describes one. It imports nothing heavy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from dlm.jobs.keys import make_key
from dlm.jobs.run import Run

RECIPE = 1  # in every key. Raise it when a sweep's data, models, training or scores change.
SCALES = ("small", "smoke")
MODELS = GP, NETWORK = ("GP", "network")
LIKELIHOODS = ONE_NOISE, OWN_NOISE, CLASSES = ("one noise", "own noise", "classes")
ETAS = (0.01, 0.1, 1.0)  # those of Appendix B.2
TOPIC_ETAS = (0.1, 0.3, 1.0, 3.0, 10.0)


@dataclass(frozen=True)
class Sweep:
    """Many small fits on the data of ``run``, kept as one table.

    It needs no trained weights, leaves none, and runs on one CPU without a checkpoint.
    """

    kind: str
    run: Run  # only its data, scale and seed count
    inputs: ClassVar[tuple[Run, ...]] = ()
    maker: ClassVar[str] = "dlm.paper.applications.sweeping"
    own_code: ClassVar[list[tuple[str, str]]] = []
    uses_gpu: ClassVar[bool] = False

    @cached_property
    def key(self) -> str:
        return make_key(self.run, self.kind, {"kind": self.kind, "recipe": RECIPE})

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "runs": [self.run.describe()]}
