"""A mean-field Gaussian over the weights of any module."""

import math
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from dlm import likelihoods, regularizers
from dlm.engine import nested, weights
from dlm.engine.cpu_layers import softplus
from dlm.engine.wrapping import ALIGNMENT, HALF, Layout, Repeatable, Wrapped, padding_rows

MIN_SIGMA = 1e-6
REMEMBERED = ("epochs_fitted", "targets", "inputs", "columns")  # from ``fit``, and saved
Names = str | Iterable[str] | None


class MeanField(nn.Module):
    """One Gaussian N(μ, σ²) for each trainable weight of ``module``, with σ = softplus(ρ).

    ``mu`` and ``rho`` are flat vectors in the order of ``module.parameters()``, with at least float32 precision.
    μ starts at the module's weights. The module is copied, so it is never changed.

    Trainable BatchNorm uses each batch's statistics in training, and predicts from statistics that ``fit`` gathers at
    its end. Frozen BatchNorm keeps its own statistics. For a module that is already trained, use ``from_pretrained``.

    Args:
        module: Any module. Its weights with ``requires_grad=False`` stay as they are.
        rho: The initial value of every ρ. The default gives σ = 0.007.
        bayesian: Names of layers or weights, with ``*`` as a wildcard, such as ``"fc"`` or ``["*.bias"]``.
            Only these weights get a Gaussian. By default all weights do, and with ``[]`` none does. The other
            trainable weights are deterministic, have no prior, and form the flat vector ``plain``.
        keep_statistics: Treat all layers' running statistics as frozen.
    """

    plain: nn.Parameter | None
    prior_mean: Tensor | None  # None is 0
    _sampled: Tensor | None  # which of the weights are drawn, if the module holds some fixed

    def __init__(
        self, module: nn.Module, rho: float = -5.0, *, bayesian: Names = None, keep_statistics: bool = False
    ) -> None:
        super().__init__()
        if not any(weight.requires_grad for weight in module.parameters()):
            raise ValueError("the module has no trainable parameters: call requires_grad_() on some of it")
        self._wrapped = Wrapped(module, keep_statistics)  # not a child, so its weights are not this one's
        chosen, others = _choose(self.module, bayesian)
        self._layout, self._plain_layout = Layout(self.module, chosen), Layout(self.module, others)
        self.mu = nn.Parameter(_flatten(chosen) if chosen else _flatten(others).new_empty(0))
        self.rho = nn.Parameter(torch.full_like(self.mu, rho))
        self.register_parameter("plain", nn.Parameter(_flatten(others)) if others else None)
        self.register_buffer("prior_mean", None)
        self.register_buffer("_sampled", self._without_padding(), persistent=False)
        self.training = module.training
        self.epochs_fitted = 0  # so that the next call of ``fit`` gets new batches and noise
        self.targets: int | None = None  # in each example that ``fit`` saw
        self.inputs: int | None = None  # likewise, the arguments of the module
        self.columns: list[str] | None = None  # and their names, if they came as a DataFrame
        self.likelihood: likelihoods.Likelihood = likelihoods.categorical

    @classmethod
    def from_pretrained(cls, module: nn.Module, *, relative_sigma: float = 0.003, bayesian: Names = None) -> Self:
        """A posterior that predicts as the trained ``module`` does, with a prior centred on its weights.

        Every layer keeps its running statistics. Each σ starts at ``relative_sigma`` times the size of
        its weight. ``bayesian`` chooses the weights that get a Gaussian, as in the constructor.
        """
        if not 0 < relative_sigma < math.inf:
            raise ValueError(f"relative_sigma must be a finite number above 0, not {relative_sigma}")
        q = cls(module, bayesian=bayesian, keep_statistics=True)
        q.batch_statistics = bool(q._wrapped.norms.layers)  # such layers have no statistics in the module either
        q.prior_mean = q.mu.detach().clone()
        q.set_sigma((relative_sigma * q.prior_mean.abs()).clamp(min=10 * MIN_SIGMA))  # at the floor, ρ has no gradient
        return q

    @property
    def module(self) -> nn.Module:
        """The private copy of the module. It holds the frozen weights and the buffers."""
        return self._wrapped.module

    @property
    def batch_statistics(self) -> bool:
        """Whether trainable BatchNorm predicts from the statistics of the batch, as in the paper."""
        return self._wrapped.batch_statistics

    @batch_statistics.setter
    def batch_statistics(self, value: bool) -> None:
        self._wrapped.batch_statistics = value
        self._wrapped.fix_modes()

    @property
    def input_type(self) -> torch.dtype:
        """The floating-point type that the module computes in."""
        return self._wrapped.input_type

    @property
    def sigma(self) -> Tensor:
        """The standard deviations."""
        return softplus(self.rho).clamp(min=MIN_SIGMA)

    @property
    def variance(self) -> Tensor:
        """The variances, σ²."""
        return self.sigma.square()

    def forward(self, *inputs: Any, samples: int = 10, generator: torch.Generator | None = None, **options: Any) -> Any:
        """The module's outputs under ``samples`` weight samples, shaped (samples, batch, ...).

        Each weight sample is used for the whole batch, and weights are sampled in ``eval()`` mode too. If the module
        returns a tuple, a dict or a dataclass, the result has the same type, and each tensor gains the first axis.
        """
        return self.outputs(self.noise(samples, generator), *inputs, **options)

    def noise(self, samples: int, generator: torch.Generator | None = None) -> Tensor:
        """Standard normal noise for ``samples`` samples, shaped (samples, weights)."""
        if samples < 1:
            raise ValueError(f"samples must be at least 1, not {samples}")
        mu = self.mu
        return torch.randn(samples, len(mu), generator=generator, dtype=mu.dtype, device=mu.device)

    def outputs(self, noise: Tensor, *inputs: Any, **options: Any) -> Any:
        """The module's outputs at the weights μ + σ·noise, one for each row of ``noise``."""
        if len(noise) > 1 and len(self.mu) and self._wrapped.may_share(len(self.mu)):
            shared = self._wrapped.call_together(self._named, self._shifted(noise), inputs, options)
            if shared is not None:
                return shared
        results = self._wrapped.call_each(lambda: [self._named(theta) for theta in self.draws(noise)], inputs, options)
        return nested.stack(results)

    def draws(self, noise: Tensor) -> list[Tensor]:
        """The flat weights μ + σ·noise for each row of ``noise``, each aligned in memory."""
        if self._wrapped.checkpoints and torch.is_grad_enabled():
            learnt = [vector for vector in (self.mu, self.rho, noise) if vector.requires_grad]
            thetas = Repeatable.apply(partial(self._shifted, noise), *learnt)
        else:
            thetas = self._shifted(noise)
        return [theta.clone() if row * len(theta) % ALIGNMENT else theta for row, theta in enumerate(thetas)]

    def output_at(self, theta: Tensor, /, *inputs: Any, **options: Any) -> Any:
        """The module's output under one of ``draws``. This is the part that is compiled."""
        return self._wrapped.call(self._named(theta), inputs, options)

    def _shifted(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mu, self.sigma if self._sampled is None else self.sigma * self._sampled, noise)

    def _named(self, theta: Tensor) -> dict[str, Tensor]:
        named = self._layout.aligned(theta)
        return named if self.plain is None else named | self._plain_layout.aligned(self.plain)

    def _without_padding(self) -> Tensor | None:
        sampled = torch.ones_like(self.mu, dtype=torch.bool)
        views = self.by_name(sampled)
        rows = [views[name][row] for name, row in padding_rows(self.module).items() if name in views]
        for row in rows:
            row.fill_(False)
        return sampled if rows else None

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector such as ``mu``, ``sigma`` or ``plain``, named and shaped as the module's weights."""
        return (self._plain_layout if flat is self.plain else self._layout).views(flat)

    def penalty(self, regularizer: Callable[[Tensor, Tensor], Tensor] = regularizers.kl) -> Tensor:
        """The regularizer's value over the Bayesian weights, with μ measured from the prior's mean."""
        mu = self.mu if self.prior_mean is None else self.mu - self.prior_mean
        if self._sampled is None:
            return regularizer(mu, self.variance)
        return regularizer(mu[self._sampled], self.variance[self._sampled])

    @torch.no_grad()
    def project(self, max_norm: float | None = None, max_variance: float | None = None) -> None:
        """Move to the nearest posterior with ‖μ‖₂ ≤ ``max_norm`` and every σ² ≤ ``max_variance``."""
        if max_norm is not None:
            self.mu.mul_((max_norm / self.mu.norm()).clamp(max=1))
        if max_variance is not None:
            self.rho.clamp_(max=math.log(math.expm1(math.sqrt(max_variance))))

    @torch.no_grad()
    def interpolate(self, other: "MeanField", alpha: float, *, linear_in: str = "variance") -> Self:
        """The posterior at ``alpha`` on the path from this one (0) to ``other`` (1).

        The path is linear in μ and σ², as in the paper, or with ``linear_in="rho"`` in μ and ρ, as in its code.
        """
        if linear_in not in ("variance", "rho"):
            raise ValueError(f"linear_in must be 'variance' or 'rho', not {linear_in!r}")
        if (self._layout.shapes, self._plain_layout.shapes) != (other._layout.shapes, other._plain_layout.shapes):
            raise ValueError("a path needs two posteriors over the same network")
        between = deepcopy(self)
        between._wrapped.forget_norms()
        for start, end in zip(between.parameters(), other.parameters()):
            start.lerp_(end, alpha)
        if linear_in == "variance" and alpha not in (0, 1):
            between.set_sigma(self.variance.lerp(other.variance, alpha).clamp(min=0).sqrt())
        return between

    @torch.no_grad()
    def set_sigma(self, sigma: Tensor) -> None:
        """Set ρ so that the standard deviations are ``sigma``."""
        sigma = sigma.clamp(min=MIN_SIGMA)
        self.rho.copy_(sigma + (-(-sigma).expm1()).log())

    def save(self, path: str | Path) -> None:
        """Write the posterior as safetensors. An interrupted save leaves the old file whole."""
        statistics, likelihood = self._wrapped.statistics, weights.describe_likelihood(self.likelihood)
        weights.write(
            Path(path),
            self.state_dict(),
            format=2 if statistics or likelihood["options"] else 1,
            network=self._describe(statistics),
            likelihood=likelihood,
            batch_statistics=self.batch_statistics,
            **{name: getattr(self, name) for name in REMEMBERED},
        )

    def load(self, path: str | Path, *, strict: bool = True) -> Self:
        """Take the posterior from a file made by ``save``, or from one of the authors' checkpoints.

        The weights' names and shapes, and the frozen weights and buffers, must be those that the file describes.
        With ``strict=False``, or if the file describes no network, only the number of weights is checked.
        """
        state, notes = weights.read_posterior(Path(path))
        for vector, kind in ("mu", "weights"), ("plain", "plain weights"):
            stored, own = len(state.get(vector, ())), len(self.state_dict().get(vector, ()))
            if stored != own:
                raise ValueError(f"{path} holds {stored:,} {kind}; this network has {own:,}")
        if strict and "network" in notes:
            weights.check_same_network(notes["network"], self._describe(weights.statistics_in(state)), path)
        self.load_state_dict(state, strict=False)
        for name in REMEMBERED:
            setattr(self, name, notes.get(name, 0 if name == "epochs_fitted" else None))
        self.batch_statistics = notes.get("batch_statistics", True)  # a file that does not say has no others
        if "likelihood" in notes:
            self.likelihood = weights.described_likelihood(**notes["likelihood"])
        return self

    def _describe(self, learnt: Collection[str]) -> dict[str, Any]:
        return {
            "bayesian": self._layout.describe(),
            "plain": self._plain_layout.describe(),
            "frozen": weights.digest(self._wrapped.frozen_state(learnt)),
        }

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        state |= {prefix + weights.STATISTICS + name: value for name, value in self._wrapped.statistics.items()}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        self._wrapped.set_statistics(weights.statistics_in(state, prefix))
        if f"{prefix}prior_mean" in state and self.prior_mean is None:
            self.prior_mean = torch.empty_like(self.mu)
        vectors = {name: value for name, value in state.items() if not name.startswith(prefix + weights.STATISTICS)}
        super()._load_from_state_dict(vectors, prefix, *others)

    def train(self, mode: bool = True) -> Self:
        self._wrapped.training = mode
        self.module.train(mode)
        self._wrapped.fix_modes()
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """``.to()`` and its like reach the frozen weights and buffers too, and never round μ or ρ to 16 bits."""

        def without_rounding(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return tensor.to(changed.device) if changed.dtype in HALF else changed

        self.module._apply(fn, recurse)
        self._wrapped.note_types()
        self._wrapped.set_statistics(self._wrapped.statistics)
        return super()._apply(without_rounding, recurse)


def _choose(module: nn.Module, bayesian: Names) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """The trainable weights that ``bayesian`` names, and the others."""
    trainable = [weight for weight in module.parameters() if weight.requires_grad]
    if bayesian is None:
        return trainable, []
    named = {name: weight for name, weight in module.named_parameters(remove_duplicate=False) if weight.requires_grad}
    chosen = set()
    for pattern in [bayesian] if isinstance(bayesian, str) else bayesian:
        found = [name for name in named if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not found:
            last = ", ".join(list(named)[-4:])
            raise ValueError(f"bayesian={pattern!r} names no trainable weight: the module's last are {last}")
        chosen |= {named[name] for name in found}
    others = [weight for weight in trainable if weight not in chosen]
    return [weight for weight in trainable if weight in chosen], others


def _flatten(tensors: list[nn.Parameter]) -> Tensor:
    flat = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
    return flat.float() if flat.dtype in HALF else flat
