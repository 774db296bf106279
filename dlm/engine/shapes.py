"""Reading a module's outputs by their shapes, never by their sizes. What could be read in two ways is refused.

Every tensor of outputs starts with the axis of the samples. An ``axis`` counts as the module does, with the batch as 0.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from dlm.engine import nested


def main_output(outputs: Any) -> Tensor:
    """The tensor that a likelihood reads: the outputs' ``logits``, or the only tensor in them."""
    if isinstance(outputs, Tensor):
        return outputs if outputs.ndim > 1 else outputs[:, None]  # a batch of one, which the module squeezed
    logits = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)
    if logits is not None:
        return logits
    tensors = [leaf for leaf in nested.leaves(outputs) if isinstance(leaf, Tensor)]
    if len(tensors) != 1:
        raise ValueError(
            f"the module returns {len(tensors)} tensors, and none is named 'logits': "
            "pass as the likelihood a function of the outputs and y that picks one"
        )
    return tensors[0]


def pair(outputs: Any) -> Sequence[Tensor] | None:
    """The means and the log standard deviations, if the module returns them apart."""
    if isinstance(outputs, Mapping) and "log_std" in outputs:
        return outputs["mean"], outputs["log_std"]
    return outputs if isinstance(outputs, tuple | list) and len(outputs) == 2 else None


def check_alike(kind: str, shape: Sequence[int], y: Tensor | None, advice: str = "") -> None:
    if y is not None and not _alike(shape, y.shape):
        raise ValueError(f"{kind} shaped {tuple(shape)} do not fit labels or targets shaped {tuple(y.shape)}{advice}")


def class_axis(logits: Tensor, y: Tensor | None) -> int:
    """With a label for each token or pixel, the classes come first, as in ``cross_entropy``, or last."""
    shape = logits.shape[1:]
    rest = {1: shape[:1] + shape[2:], -1: shape[:-1]}
    fitting = [axis for axis in rest if y is None or _alike(rest[axis], y.shape)]
    return _only(fitting, f"the classes of logits shaped {tuple(shape)}", "categorical") or 1


def doubled_axis(values: Tensor, y: Tensor) -> int | None:
    """The axis that holds the means and then the log standard deviations, or None if ``values`` are all means."""
    shape = values.shape[1:]
    halves = {axis: (*shape[:axis], shape[axis] / 2, *shape[axis + 1 :]) for axis in range(1, len(shape))}
    fitting = [axis for axis, half in halves.items() if _alike(half, y.shape)]
    return _only(fitting, f"the log standard deviations in outputs shaped {tuple(shape)}", "gaussian")


def spread_axis(mean: Tensor, log_std: Tensor) -> int | None:
    """Whether log standard deviations with fewer axes than their means go with the examples (0) or the targets (-1)."""
    if not 1 < log_std.ndim < mean.ndim or log_std[0].numel() == 1:
        return None
    own, shape = log_std.shape[1:], mean.shape[1:]
    ends = {0: shape[: len(own)], -1: shape[-len(own) :]}
    fitting = [axis for axis, end in ends.items() if all(size in (1, other) for size, other in zip(own, end))]
    return _only(fitting, f"log standard deviations shaped {tuple(own)} for means shaped {tuple(shape)}", "gaussian")


def spread(mean: Tensor, log_std: Tensor, axis: int | None) -> Tensor:
    """A log standard deviation for each mean."""
    if log_std.ndim >= mean.ndim and _alike(log_std.shape, mean.shape):
        return log_std.reshape(mean.shape)
    by_example = (spread_axis(mean, log_std) if axis is None else axis) == 0
    widened = log_std
    while widened.ndim < mean.ndim:
        widened = widened.unsqueeze(-1 if by_example else min(1, widened.ndim))
    try:
        return widened.expand_as(mean)
    except RuntimeError:
        own, shape = tuple(log_std.shape[1:]), tuple(mean.shape[1:])
        raise ValueError(f"log standard deviations shaped {own} do not fit means shaped {shape}") from None


def after_draws(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def _alike(one: Sequence[float], other: Sequence[float]) -> bool:
    """Equal, but for axes of length 1."""
    return [size for size in one if size != 1] == [size for size in other if size != 1]


def _only(axes: list[int], what: str, family: str) -> int | None:
    if len(axes) > 1:
        choices = " or ".join(f"partial(dlm.likelihoods.{family}, axis={axis})" for axis in axes)
        raise ValueError(f"{what} could lie along more than one axis: pass as the likelihood {choices}")
    return axes[0] if axes else None
