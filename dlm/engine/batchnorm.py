"""BatchNorm's statistics on the training data, for any weight sample.

A weight sample shifts each channel's mean, and in training the batch's statistics hide that shift. One mean for all
samples would let it through. So the mean follows the last linear layer or convolution before the norm, its "feeder".
The feeder's output at its mean input is known for every sample, and a regression gives the norm's mean from it.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

FEEDERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Norms:
    """The ``layers`` of a module that have no statistics of their own. Theirs are all named ``LAYER.running_...``."""

    def __init__(self, module: nn.Module) -> None:
        self.prefixes = {layer: f"{name}." if name else "" for name, layer in module.named_modules()}
        self.layers: list[nn.Module] = []
        self.feeders = [each for each in module.modules() if isinstance(each, FEEDERS) and "weight" in each._parameters]

    def owns(self, name: str) -> bool:
        return any(name.startswith(f"{self.prefixes[layer]}running_") for layer in self.layers)

    @contextmanager
    def gathering(self, statistics: dict[str, Tensor]) -> Iterator[None]:
        """Add to ``statistics`` what the norms see in the calls, each of which has a batch and a sample of its own."""
        calls: dict[nn.Module, list[dict[str, Tensor]]] = {}
        last: dict[str, Tensor] = {}

        def note_feeder(layer: Any, inputs: tuple[Tensor, ...]) -> None:
            if not inputs:  # it was called by keyword
                return
            mean = _channels(inputs[0], -1 if isinstance(layer, nn.Linear) else 1).mean(1)
            response = _response(layer, layer.weight, layer.bias, mean)
            last.update(feeder=torch.tensor(self.feeders.index(layer)), input=mean, response=response)

        def note_norm(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            channels = _channels(inputs[0], 1)
            var, mean = torch.var_mean(channels, 1)
            calls.setdefault(layer, []).append(
                {"count": var.new_tensor(channels.shape[1]), "mean": mean, "var": var} | last
            )

        with ExitStack() as hooks:
            for layer in *self.feeders, *self.layers:
                hooks.enter_context(layer.register_forward_pre_hook(note_norm if layer in self.layers else note_feeder))
            yield
        for layer, rows in calls.items():
            statistics |= {f"{self.prefixes[layer]}running_{name}": value for name, value in _summary(rows).items()}

    def buffers(self, statistics: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The means and variances under one sample's ``weights``, for the norms that are not training."""
        found: dict[str, Tensor] = {}
        for layer in self.layers:
            own = f"{self.prefixes[layer]}running_"
            if not layer.training and f"{own}mean" in statistics:
                mean = statistics[f"{own}mean"]
                if f"{own}feeder" in statistics:
                    feeder = self.feeders[int(statistics[f"{own}feeder"])]
                    weight = weights.get(f"{self.prefixes[feeder]}weight", feeder.weight)
                    bias = weights.get(f"{self.prefixes[feeder]}bias", feeder.bias)
                    response = _response(feeder, weight, bias, statistics[f"{own}input"])
                    mean = mean + statistics[f"{own}slope"] * (response - statistics[f"{own}response"])
                found |= {f"{own}mean": mean, f"{own}var": statistics[f"{own}var"]}
        return found


def _summary(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Means over the calls, by their sizes. The regression needs one feeder, with as many channels as the norm."""
    shares = torch.stack([row["count"] for row in rows])
    shares /= shares.sum()
    feeders = {int(row.get("feeder", -1)) for row in rows}
    follows = len(feeders) == 1 and "response" in rows[0] and rows[0]["response"].shape == rows[0]["mean"].shape
    names = ("mean", "var", "input", "response") if follows else ("mean", "var")
    each = {name: torch.stack([row[name] for row in rows]) for name in names}
    summary = {name: shares @ values for name, values in each.items()}
    if follows:
        x, y = each["response"] - summary["response"], each["mean"] - summary["mean"]
        summary |= {"feeder": rows[0]["feeder"], "slope": (shares @ (x * y)) / (shares @ x.square() + 1e-12)}
    return summary


@torch.no_grad()
def _response(layer: nn.Module, weight: Tensor, bias: Tensor | None, mean: Tensor) -> Tensor:
    """The layer's output, by channel, for an input that is ``mean`` everywhere."""
    groups = getattr(layer, "groups", 1)
    matrices = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1).sum(-1).to(mean.dtype)
    return (matrices @ mean.view(groups, -1, 1)).flatten() + (0 if bias is None else bias.to(mean.dtype))


def _channels(x: Tensor, axis: int) -> Tensor:
    """(channels, all else), in at least float32."""
    return x.movedim(axis, 0).reshape(x.shape[axis], -1).to(torch.promote_types(x.dtype, torch.float32))
