"""Passes over tensors, a Dataset or a DataLoader, in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

Data = Sequence[Tensor] | Dataset[Any] | DataLoader[Any]
Augment = Callable[[Tensor, torch.Generator], Tensor]


@dataclass
class Batches:
    """``data`` gives a module's inputs, then the targets. A DataLoader keeps its own batches and order."""

    data: Any
    batch_size: int = 128
    shuffle: bool = False
    augment: Augment | None = None

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}")
        if not isinstance(self.data, Dataset | DataLoader):
            if not isinstance(self.data, tuple | list) or len(self.data) < 2:
                raise ValueError("data must be a pair of tensors (x, y), a Dataset or a DataLoader")
            self.data = [torch.as_tensor(part) for part in self.data]
            if len(lengths := {len(part) for part in self.data}) > 1:
                raise ValueError(f"inputs and targets differ in length: {sorted(lengths)}")
        if self.examples == 0:
            raise ValueError("the data is empty")

    @property
    def examples(self) -> int:
        """N, which divides the regularizer. A DataLoader's sampler may use only part of its data set."""
        if isinstance(self.data, DataLoader):
            sampler = getattr(self.data.batch_sampler, "sampler", None)
            return len(sampler if hasattr(sampler, "__len__") else self.data.dataset)  # type: ignore[arg-type]
        return len(self.data[0] if isinstance(self.data, list) else self.data)

    def draw(self, generator: torch.Generator, like: Tensor) -> Iterator[list[Tensor]]:
        """One pass, on the device and in the floating-point type of ``like``."""
        for parts in _join_last_single(self._read(generator)):
            parts = [part.to(like.device, like.dtype if part.is_floating_point() else None) for part in parts]
            if self.augment:
                parts[0] = self.augment(parts[0], generator)
            yield parts

    def _read(self, generator: torch.Generator) -> Iterable[Sequence[Tensor]]:
        if isinstance(self.data, DataLoader):
            return self.data
        count, device = self.examples, generator.device
        if self.shuffle:
            order = torch.randperm(count, generator=generator, device=device)
        else:
            order = torch.arange(count, device=device)
        if isinstance(self.data, Dataset):
            return DataLoader(self.data, self.batch_size, sampler=order.tolist())
        return ([part[rows.to(part.device)] for part in self.data] for rows in order.split(self.batch_size))


def _join_last_single(batches: Iterable[Sequence[Tensor]]) -> Iterator[Sequence[Tensor]]:
    """BatchNorm cannot normalise one example, so a last batch of one joins the batch before it."""
    held: list[Sequence[Tensor]] = []
    for batch in batches:
        if len(held) == 2:
            yield held.pop(0)
        held.append(batch)
    if len(held) == 2 and len(held[1][-1]) == 1 < len(held[0][-1]):
        pairs = list(zip(*held))
        if all(a.shape[1:] == b.shape[1:] for a, b in pairs):  # sequences may be padded to other lengths
            held = [[torch.cat(pair) for pair in pairs]]
    yield from held
