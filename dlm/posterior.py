"""A mean-field Gaussian over the weights of any module."""

import math
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import softplus
from torch.nn.modules.batchnorm import _BatchNorm

from dlm import weights

MIN_SIGMA = 1e-6


class MeanField(nn.Module):
    """One Gaussian N(μ, σ²) for each trainable weight of ``module``, with σ = softplus(ρ).

    ``mu`` and ``rho`` are flat, in the order of ``module.parameters()``. μ starts at the module's
    weights. The module is copied, so it is never changed. BatchNorm always uses the statistics of
    the batch, because running averages would mix different samples of the weights.
    """

    module: nn.Module

    def __init__(self, module: nn.Module, rho: float = -5.0) -> None:
        super().__init__()
        module = deepcopy(module)
        self.__dict__["module"] = module  # not a child: μ and ρ are the only parameters and the only state
        trainable = [p for p in module.parameters() if p.requires_grad]
        if not trainable:
            raise ValueError("the module has no trainable parameters")
        self.mu = nn.Parameter(torch.cat([p.detach().reshape(-1) for p in trainable]))
        self.rho = nn.Parameter(torch.full_like(self.mu, rho))
        self._shapes = [p.shape for p in trainable]
        # A tied weight has a name in each layer that holds it; a layer used twice is named once.
        position = {p: i for i, p in enumerate(trainable)}
        self._slots = {
            name: position[p]
            for prefix, layer in module.named_modules()
            for name, p in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if p.requires_grad
        }
        norms = [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
        for norm in norms:
            norm.track_running_stats = False
            norm.running_mean = norm.running_var = norm.num_batches_tracked = None
        self._couples_batch = bool(norms)
        self.training = module.training

    @property
    def sigma(self) -> Tensor:
        """The standard deviations."""
        return softplus(self.rho).clamp(min=MIN_SIGMA)

    @property
    def variance(self) -> Tensor:
        """The variances, σ²."""
        return self.sigma.square()

    def forward(self, *inputs: Any, samples: int = 10, generator: torch.Generator | None = None, **options: Any) -> Any:
        """The module's outputs under ``samples`` draws of the weights, shaped (samples, batch, ...).

        Each draw serves the whole batch. Sampling goes on in ``eval()`` mode.
        """
        return self.outputs(self.noise(samples, generator), *inputs, **options)

    def noise(self, samples: int, generator: torch.Generator | None = None) -> Tensor:
        """Standard normal noise for ``samples`` draws, shaped (samples, weights)."""
        if samples < 1:
            raise ValueError(f"samples must be at least 1, not {samples}")
        mu = self.mu
        return torch.randn(samples, len(mu), generator=generator, dtype=mu.dtype, device=mu.device)

    def outputs(self, noise: Tensor, *inputs: Any, **options: Any) -> Any:
        """The module's outputs at the weights μ + σ·noise, one for each row of ``noise``."""
        if self._couples_batch and inputs and isinstance(inputs[0], Tensor) and len(inputs[0]) == 1:
            raise ValueError("BatchNorm uses the batch's statistics, so pass at least 2 examples at a time")
        results = []
        for theta in torch.addcmul(self.mu, self.sigma, noise):
            # Spectral norm and its like write to their buffers, so each draw gets its own.
            state = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
            state.update(self.by_name(theta))
            results.append(functional_call(self.module, state, inputs, options, tie_weights=False))
        return _stack(results)

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a flat vector such as ``mu`` or ``sigma``, named and shaped as the module's weights."""
        pieces = flat.split([shape.numel() for shape in self._shapes])
        return {name: pieces[i].view(self._shapes[i]) for name, i in self._slots.items()}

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

        μ moves on a line. So does σ², as in the paper, or ρ with ``linear_in="rho"``, as in its code.
        """
        if linear_in not in ("variance", "rho"):
            raise ValueError(f"linear_in must be 'variance' or 'rho', not {linear_in!r}")
        if self._shapes != other._shapes:
            raise ValueError("a path needs two posteriors over the same network")
        between = deepcopy(self)
        between.mu.lerp_(other.mu, alpha)
        between.rho.lerp_(other.rho, alpha)
        if linear_in == "variance" and alpha not in (0, 1):
            between.set_sigma(self.variance.lerp(other.variance, alpha).clamp(min=0).sqrt())
        return between

    @torch.no_grad()
    def set_sigma(self, sigma: Tensor) -> None:
        """Set ρ so that the standard deviations are ``sigma``."""
        sigma = sigma.clamp(min=MIN_SIGMA)
        self.rho.copy_(sigma + (-(-sigma).expm1()).log())

    def save(self, path: str | Path) -> None:
        """Write μ and ρ as safetensors. An interrupted save leaves the old file whole."""
        weights.write(Path(path), self.state_dict())

    def load(self, path: str | Path) -> Self:
        """Take μ and ρ from a file made by ``save``, or from one of the authors' checkpoints."""
        state = weights.read_posterior(Path(path))
        if state["mu"].shape != self.mu.shape:
            raise ValueError(f"{path} holds {state['mu'].numel():,} weights; this network has {len(self.mu):,}")
        self.load_state_dict(state)
        return self

    def train(self, mode: bool = True) -> Self:
        self.module.train(mode)
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.module._apply(fn, recurse)  # so that .to() reaches frozen weights and buffers
        return super()._apply(fn, recurse)


def _stack(results: list[Any]) -> Any:
    """Stack the draws' outputs, through the tuples and dicts that some modules return."""
    first = results[0]
    if isinstance(first, dict):
        return {key: _stack([result[key] for result in results]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(_stack(list(parts)) for parts in zip(*results))
    return None if first is None else torch.stack(results)
