"""What a training step depends on, and the faster routes to its gradient. The step itself is in training.py."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dlm import likelihoods, objectives, regularizers
from dlm.engine import nested
from dlm.engine.batches import Batch
from dlm.engine.fast_cpu import is_alexnet
from dlm.engine.precision import PRECISIONS
from dlm.likelihoods import Likelihood

Objective = Callable[..., Tensor]
Regularizer = Callable[[Tensor, Tensor], Tensor]
LARGE_BATCH = 2**20  # numbers in a batch of images: the paper scale has more, and the small scale fewer


@dataclass(frozen=True)
class Recipe:
    """All that a training step depends on, besides the posterior, the batch and the optimizer."""

    objective: Objective = objectives.elbo_loss
    regularizer: Regularizer = regularizers.kl
    likelihood: Likelihood = likelihoods.categorical
    eta: float = 0.1
    samples: int = 5
    seed: int = 0
    max_norm: float | None = None
    max_variance: float | None = None
    precision: str = "float32"
    compile: bool = False
    max_gradient_norm: float | None = None
    examples: int | None = None  # N, if it is not the number of examples in a pass

    @cached_property
    def loss(self) -> Objective:
        """The objective, which may now be offered ``outputs``, ``targets`` and ``progress``."""
        return objectives.taking_any(self.objective)

    def __post_init__(self) -> None:
        if not 0 <= self.eta < math.inf:
            raise ValueError(f"eta must be a finite number from 0 up, not {self.eta}")
        for name in "max_norm", "max_variance", "max_gradient_norm", "examples":
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be above 0, not {value}")
        if self.precision not in PRECISIONS:
            raise ValueError(f"unknown precision {self.precision!r}: choose from {', '.join(PRECISIONS)}")


class Eager:
    """Runs a ``training.Step``: leaves a batch's gradient in the posterior, and returns the numbers to report."""

    def __init__(self, step: Any) -> None:
        self.step, self.q = step, step.q

    def __call__(self, noise: Tensor, batch: Batch, progress: float = 0.0) -> Tensor:
        self.q.zero_grad()
        if self._is_heavy_on_activations(batch[0]) and objectives.is_mean_over_draws(self.step.recipe.objective):
            return self._draw_by_draw(noise, batch)
        return self.step(noise, batch, progress)

    def _is_heavy_on_activations(self, x: Any) -> bool:
        """Whether holding one sample's activations at a time saves more than handling the weights for each costs."""
        is_images = isinstance(x, Tensor) and x.is_cpu and x.ndim == 4
        return is_images and x.numel() >= max(len(self.q.mu), LARGE_BATCH) and not is_alexnet(self.q.module)

    def _draw_by_draw(self, noise: Tensor, batch: Batch) -> Tensor:
        """The same gradient, with each sample's activations freed before the next sample makes its own."""
        rows = []
        for draw in noise.split(1):
            log_lik, _ = self.step.evaluate(draw, batch)
            (self.step.recipe.objective(log_lik) / len(noise)).backward()
            rows.append(log_lik.detach())
        objective, report = self.step.reduce(torch.cat(rows))
        if objective.requires_grad:  # through the regularizer alone
            objective.backward()
        return report


class Compiled(Eager):
    """Compiles the network for one sample, with CUDA graphs on a GPU, and calls that for each sample.

    So the time to compile does not grow with M. The first batch runs eagerly, which lets the posterior
    examine its module. So does any batch of another shape, such as an epoch's last, which would compile again.
    A model that does not compile runs eagerly. Any other failure stops: a broken capture can leave its stream behind.
    """

    def __init__(self, step: Any) -> None:
        super().__init__(step)
        q = step.q
        torch.compiler.reset()  # it keeps only eight variants of a function

        def output_at(theta: Tensor, /, *inputs: Any, **options: Any) -> Any:
            if not torch.compiler.is_compiling():
                raise torch._dynamo.exc.TorchDynamoException("the compiler is switched off")
            return q.output_at(theta, *inputs, **options)

        mode = "reduce-overhead" if q.mu.is_cuda else None
        self.output_at = torch.compile(output_at, fullgraph=True, dynamic=False, mode=mode)
        self.shapes: list[torch.Size] | None = None
        self.failed = False

    def __call__(self, noise: Tensor, batch: Batch, progress: float = 0.0) -> Tensor:
        shapes = [leaf.shape for leaf in nested.leaves(batch) if isinstance(leaf, Tensor)]
        if self.failed or shapes != self.shapes:
            self.shapes = self.shapes or shapes
            return super().__call__(noise, batch, progress)
        # The backward pass runs outside autocast. It compiles with the forward pass, so that its errors come there.
        settings = {"backward_pass_autocast": "off", "force_non_lazy_backward_lowering": True}
        try:
            torch.compiler.cudagraph_mark_step_begin()
            self.q.zero_grad()
            with torch._functorch.config.patch(settings):
                return self.step(noise, batch, progress, network=self._outputs)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            cause = _first_line(error)
        except RuntimeError as error:
            cause = _first_line(error)
            raise RuntimeError(f"the compiled step failed ({cause}): use --no-compile, or compile=False") from error
        self.failed = True
        report = super().__call__(noise, batch, progress)  # an error that is not the compiler's comes again here
        warnings.warn(f"running eagerly: the model does not compile ({cause})", stacklevel=2)
        return report

    def _outputs(self, noise: Tensor, /, *inputs: Any, **options: Any) -> Any:
        return nested.stack([self.output_at(theta, *inputs, **options) for theta in self.q.draws(noise)])


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
