"""Frozen, validated descriptions of work: a training Run, and a Measurement on trained weights.

The command's help reads this module, so it imports nothing heavy.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from dlm import objectives, regularizers
from dlm.datasets import identity
from dlm.datasets.catalog import NAMED
from dlm.jobs import user_code
from dlm.jobs.keys import make_key
from dlm.jobs.scales import SCALES, Scale
from dlm.jobs.source_files import source_id
from dlm.support.checks import number, one_of, whole
from dlm.support.errors import InputError

if TYPE_CHECKING:
    from dlm.datasets.loading import Subset

NETWORKS = ("alexnet", "preresnet20", "mlp")
SCHEDULES = ("constant", "anneal")
TASKS = ("classification", "regression")
# b_v. The paper bounds σ² by 0.25; its code bounds ρ by logit(0.25), which is σ = log(4/3).
VARIANCE_BOUNDS = {"code": math.log(4 / 3) ** 2, "paper": 0.25}

positive = partial(number, low=0, above=True)


def setting(default: Any, about: str, check: Callable[[str, Any], Any] | None = None) -> Any:
    """A field of Run, and so a flag of ``dlm train``. ``check(name, value)`` returns the value in its type."""
    return field(default=default, metadata={"about": about, "check": check})


def function_setting(default: str, known: Collection[str]) -> Any:
    """One of ours by name, or a user's: a function, or its ``module:function``."""
    return setting(default, f"{', '.join(known)}, or package.module:function", partial(user_code.name_of, known=known))


def _layers(name: str, value: Any) -> str:
    layers = value if isinstance(value, list | tuple) else str(value).split(",")
    if not (text := ",".join(sorted(filter(None, (str(layer).strip() for layer in layers))))):
        raise InputError(f"{name} names no layer: for a deterministic network, use plain")
    return text


@dataclass(frozen=True)
class Run:
    """One training run. A field at its default stays out of the key, so defaults never change."""

    dataset: str = setting("digits", f"{', '.join(NAMED)}, or the path of your table, .npz or folder of images")
    network: str = setting("", f"{', '.join(NETWORKS)}, or package.module:function; default: alexnet, or mlp for rows")
    scale: str = setting("small", ", ".join(SCALES), partial(one_of, known=SCALES))
    objective: str = function_setting("elbo", objectives.BY_NAME)
    seed: int = setting(0, "sets the start, the batches and the noise", partial(whole, low=0))
    epochs: int | None = setting(None, "default: the scale's", partial(whole, low=1, high=10**6))
    lr: float | None = setting(None, "Adam's learning rate; default: the scale's", positive)
    batch_size: int | None = setting(None, "default: the scale's", partial(whole, low=2))
    eta: float = setting(0.1, "the regularizer's weight", partial(number, low=0))
    samples: int = setting(5, "M, the weight samples in each step", partial(whole, low=1, high=1000))
    regularizer: str = function_setting("kl", regularizers.BY_NAME)
    smoothing: float = setting(0.0, "a of eq. (8)", partial(number, low=0, high=0.5))
    smooth_after: bool = setting(False, "smooth the elbo loss as the authors' code does", lambda _, value: bool(value))
    bound: float | None = setting(None, "project onto ‖μ‖₂ ≤ BOUND and cap σ²; the paper sets eta to 0", positive)
    variance_bound: str = setting(
        "code", "that cap: code (0.083) or paper (0.25)", partial(one_of, known=VARIANCE_BOUNDS)
    )
    power: float = setting(0.5, "t of the objective power, from elbo (0) to dlm (1)", partial(number, low=0, high=1))
    start_std: float | None = setting(
        None, "the standard deviation of the starting means; default: the scale's", positive
    )
    target: str | None = setting(None, "the column of your table to predict", lambda _, value: str(value))
    task: str | None = setting(None, f"{' or '.join(TASKS)}; default: inferred", partial(one_of, known=TASKS))
    parent: "Run | None" = setting(None, "continue this objective's usual run of the seed")
    train_size: int | None = setting(None, "exactly this many training rows, not the scale's", partial(whole, low=2))
    steps: int | None = setting(None, "with a train size: this many steps, not whole epochs", partial(whole, low=1))
    schedule: str = setting(
        "constant",
        "constant, or anneal: the learning rate rises over 40 steps and falls to 0",
        partial(one_of, known=SCHEDULES),
    )
    plain: bool = setting(
        False, "a deterministic network: no posterior, and one pass a step", lambda _, value: bool(value)
    )
    prior_variance: float = setting(0.05, "of each weight, in the regularizer kl", positive)
    flip: bool = setting(False, "mirror half of your own images in training", lambda _, value: bool(value))
    bayesian: str | None = setting(None, "only these layers get a posterior, such as 5 or 3,5; default: all", _layers)

    kind: ClassVar[str] = "run"
    maker: ClassVar[str] = "dlm.jobs.trainer"
    uses_gpu: ClassVar[bool] = True

    def __post_init__(self) -> None:
        values = vars(self)  # a frozen instance can be written only this way
        values["dataset"] = identity.dataset_name(self.dataset)
        network = self.network or identity.default_network(self.dataset)
        values["network"] = user_code.name_of("network", str(network), NETWORKS)
        for item in fields(self):
            check, value = item.metadata.get("check"), values[item.name]
            if check and value is not item.default:
                values[item.name] = check(item.name, value)
        of_the_scale = {
            "epochs": self._usual_epochs,
            "lr": self.settings.lr,
            "batch_size": self.settings.batch_size,
            "start_std": self.settings.start_std(self.network),
        }
        for name, usual in of_the_scale.items():
            if values[name] == usual:  # stated or not, it is the same run
                values[name] = None
        self._check_combination()

    def _check_combination(self) -> None:
        if self.dataset in NAMED and (self.target or self.task):
            raise InputError(f"target and task are for your own files: leave them out for {self.dataset}")
        if self.network in ("alexnet", "preresnet20") and not self.on_images:
            raise InputError(f"{self.network} needs images, and {self.dataset} is rows: use the network mlp")
        if self.flip and (self.dataset in NAMED or not self.on_images):
            raise InputError("flip is for your own images, and the named sets are always flipped: leave it out")
        if self.smooth_after and not (self.objective == "elbo" and self.smoothing):
            raise InputError("smooth_after needs the objective elbo and a smoothing above 0")
        if self.variance_bound != Run.variance_bound and self.bound is None:
            raise InputError("variance_bound applies to bounded runs only: give a bound too")
        if self.power != Run.power and self.objective != "power":
            raise InputError("power applies to the objective 'power' only: choose that objective too")
        if self.prior_variance != Run.prior_variance and self.regularizer != "kl":
            raise InputError("prior_variance applies to the regularizer 'kl' alone: leave it out")
        if self.smoothing and self.objective not in objectives.BY_NAME:
            raise InputError("smoothing applies to dlm's own objectives: smooth inside yours")
        of_a_posterior = self.objective, self.regularizer, self.samples, self.bound, self.bayesian
        if self.plain and of_a_posterior != (Run.objective, Run.regularizer, Run.samples, Run.bound, Run.bayesian):
            raise InputError(
                "a deterministic network takes no objective, regularizer, samples, bound or bayesian: leave them out"
            )
        if self.parent and self.parent.plain != self.plain:
            raise InputError("a deterministic network and a posterior cannot continue each other")
        if self.parent and self.parent.bayesian != self.bayesian:
            raise InputError("a continuation needs the same Bayesian layers as its parent")
        if self.steps and (self.epochs or not self.train_size):
            raise InputError("steps takes the place of epochs, and needs a train_size")
        if self.parent and (self.parent.cell, self.parent.train_size) != (self.cell, self.train_size):
            raise InputError("a continuation needs its parent's data, network and scale")

    @property
    def settings(self) -> Scale:
        return SCALES[self.scale]

    @property
    def on_images(self) -> bool:
        return identity.default_network(self.dataset) != "mlp"

    @property
    def _usual_epochs(self) -> int:
        if self.parent:
            return self.settings.continuation
        epochs = self.settings.resnet_epochs if self.network == "preresnet20" else self.settings.epochs
        return epochs * self.settings.stl10_factor if self.dataset == "stl10" else epochs

    @property
    def start_deviation(self) -> float:
        """The standard deviation of the starting means."""
        return self.start_std or self.settings.start_std(self.network)

    @property
    def length(self) -> int:
        """Epochs of this run."""
        if self.steps and self.train_size:
            return math.ceil(self.steps / self.steps_in_epoch(self.train_size))
        return self.epochs or self._usual_epochs

    def steps_in_epoch(self, examples: int) -> int:
        """A last batch of one example joins the batch before it."""
        return math.ceil((examples - 1) / (self.batch_size or self.settings.batch_size))

    @property
    def start(self) -> int:
        """Epochs that its ancestors trained. Random streams count on from there."""
        return self.parent.end if self.parent else 0

    @property
    def end(self) -> int:
        """Its last epoch, counted likewise. Measurements reuse the random streams of that evaluation."""
        return self.start + self.length

    @property
    def cell(self) -> "Run":
        """The usual ELBO run of seed 0 on the same data, network and scale."""
        return Run(self.dataset, self.network, self.scale, target=self.target, task=self.task)

    @property
    def foreign(self) -> "Run":
        """A run on other images, which stand for data from elsewhere."""
        return Run("cifar10" if self.dataset == "svhn" else "svhn", scale=self.scale)

    @property
    def run(self) -> "Run":
        return self

    @property
    def inputs(self) -> tuple["Run", ...]:
        """The runs whose weights this one needs."""
        return (self.parent,) if self.parent else ()

    def but(self, **changes: Any) -> Self:
        other = replace(self, **changes)
        if changes.keys().isdisjoint(("dataset", "target", "task")):
            vars(other)["data_id"] = self.data_id  # a user's folder is slow to walk again
        return other

    @cached_property
    def data_id(self) -> str:
        """A named set's name, or a digest of the user's data."""
        return identity.dataset_id(self.dataset, self.target, self.task)

    @property
    def group(self) -> str:
        """What the keys of all work on the same rows of data begin with."""
        return f"{self.data_id}_{self.train_size}-{self.scale}" if self.train_size else f"{self.data_id}-{self.scale}"

    @property
    def pairing(self) -> tuple[str, str, int]:
        """What the runs have in common that share their start, batches and noise."""
        return self.group, self.network, self.seed

    @property
    def own_code(self) -> list[tuple[str, str]]:
        return user_code.own({kind: getattr(self, kind) for kind in ("network", "objective", "regularizer")}.items())

    def subset(self) -> "Subset":
        """Read the rows that it trains and is tested on."""
        from dlm.datasets import loading

        source = loading.read(self.dataset, self.target, self.task)
        if self.settings.train is None:
            loading.check_complete(self.dataset, source)
        return loading.subset(source, train=self.settings.train, test=self.settings.test, train_size=self.train_size)

    @cached_property
    def key(self) -> str:
        changed = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        for name in "dataset", "target", "task", "scale":
            changed.pop(name, None)  # the group stands for them
        if "prior_variance" in changed:  # earlier records of such runs hold the KL divergence from the usual prior
            changed["kl"] = "from its own prior"
        for name in changed.keys() & {"network", "objective", "regularizer"}:
            changed[name] = source_id(changed[name])
        if self.parent:
            changed["parent"] = self.parent.key
        label = self.objective if self.objective in objectives.BY_NAME else "own"
        return make_key(self, "plain" if self.plain else label, changed)

    def describe(self) -> dict[str, Any]:
        own = {f.name: getattr(self, f.name) for f in fields(self)}
        return own | {"start_std": self.start_deviation, "parent": self.parent.describe() if self.parent else None}

    @classmethod
    def from_description(cls, stored: dict[str, Any]) -> "Run":
        values: dict[str, Any] = stored | {"parent": stored["parent"] and cls.from_description(stored["parent"])}
        return cls(**values)


@dataclass(frozen=True)
class Measurement:
    """Something measured on the final weights of ``inputs``; ``kind`` names a function in measurements.py."""

    kind: str
    inputs: tuple[Run, ...]

    maker: ClassVar[str] = "dlm.jobs.measurements"
    own_code: ClassVar[list[tuple[str, str]]] = []  # its runs answer for theirs
    uses_gpu: ClassVar[bool] = True

    @property
    def run(self) -> Run:
        """The run that sets its data, network and seed."""
        return self.inputs[0]

    @cached_property
    def key(self) -> str:
        return make_key(self.run, self.kind, {"kind": self.kind, "inputs": [run.key for run in self.inputs]})

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "runs": [run.describe() for run in self.inputs]}
