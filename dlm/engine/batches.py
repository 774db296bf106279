"""Passes over tensors, a Dataset or a DataLoader, in batches."""

import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset, RandomSampler, default_collate

from dlm.engine import nested
from dlm.engine.randomness import global_stream, stream

Data = Sequence[Any] | Mapping[str, Any] | Dataset[Any] | DataLoader[Any]
Batch = list[Any]  # a module's inputs, then the targets. Each is a tensor, or a dict of tensors.
Augment = Callable[[Tensor, torch.Generator], Tensor]
BATCH_SIZE = 128
TARGET_KEYS = ("labels", "label", "targets", "target", "y")


@dataclass
class Batches:
    """``data`` gives a module's inputs, then the targets. A DataLoader keeps its own batches and order.

    Without ``shuffle`` the pass is for scoring, so no row is dropped.
    """

    data: Any
    batch_size: int = BATCH_SIZE
    shuffle: bool = False
    augment: Augment | None = None
    inputs: int | None = None  # how many the module takes by position, once a batch has shown it

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}")
        if isinstance(self.data, IterableDataset):
            self.data = DataLoader(self.data, self.batch_size)
        if isinstance(self.data, DataLoader):
            if self.data.drop_last and not self.shuffle:
                self.data = _whole(self.data, None if _is_stream(self.data) else self.data.sampler)
            return
        if isinstance(self.data, Mapping):
            self.data = self._parts(as_tensors(self.data))
        elif not isinstance(self.data, Dataset):
            if not isinstance(self.data, tuple | list) or len(self.data) < 2:
                raise ValueError("data must be a pair of tensors (x, y), a dict of tensors, a Dataset or a DataLoader")
            self.data = [as_tensors(part) for part in self.data]
        if isinstance(self.data, list) and len(lengths := set(map(len, nested.leaves(self.data)))) > 1:
            raise ValueError(f"inputs and targets differ in length: {sorted(lengths)}")
        if self.examples == 0:
            raise ValueError("the data is empty")

    @property
    def examples(self) -> int:
        """N, which divides the regularizer: the number of examples in one pass."""
        if isinstance(self.data, DataLoader):
            return self._count(self.data)
        return nested.length(self.data) if isinstance(self.data, list) else len(self.data)

    @property
    def count(self) -> int:
        """The number of batches in one pass."""
        if not isinstance(self.data, DataLoader):
            return len(self._rows(stream(0, "counting")))
        with suppress(TypeError):  # a stream or a sampler need not know its length
            return len(self.data)
        with global_stream(0, "counting"):
            return sum(1 for _ in self.data)

    def _count(self, loader: DataLoader[Any]) -> int:
        """An ordinary loader's sampler knows. Any other loader is read once, since its items may be batches."""
        sampler = loader.batch_sampler
        may_unpack = loader.batch_size == 1 and loader.collate_fn is not default_collate
        if type(sampler) is BatchSampler and hasattr(sampler.sampler, "__len__") and not may_unpack:
            return len(sampler.sampler)  # type: ignore[arg-type]
        with global_stream(0, "counting"):
            return sum(nested.length(self._parts(batch)[-1]) for batch in loader)

    def draw(self, generator: torch.Generator, like: Tensor) -> Iterator[Batch]:
        """One pass, on the device and in the floating-point type of ``like``."""

        def move(tensor: Tensor) -> Tensor:
            return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

        batch = None
        for batch in map(self._parts, self._read(generator)):
            batch = nested.apply(move, batch)
            self.inputs = None if len(batch) == 2 and isinstance(batch[0], Mapping) else len(batch) - 1
            if self.augment:
                batch[0] = self.augment(batch[0], generator)
            yield batch
        if batch is None:
            raise ValueError("the data is empty, or can be read only once")

    def _read(self, generator: torch.Generator) -> Iterable[Any]:
        if isinstance(self.data, DataLoader):
            return self.data
        batches = self._rows(generator)
        if isinstance(self.data, Dataset):
            return DataLoader(self.data, batch_sampler=[rows.tolist() for rows in batches])
        return (_select(self.data, rows) for rows in batches)

    def _rows(self, generator: torch.Generator) -> tuple[Tensor, ...]:
        count, device = self.examples, generator.device
        if self.shuffle:
            order = torch.randperm(count, generator=generator, device=device)
        else:
            order = torch.arange(count, device=device)
        # BatchNorm cannot normalise one example, so a last row that would be alone joins the batch before it.
        end = count - 1 if self.batch_size > 1 else count
        return order.tensor_split(list(range(self.batch_size, end, self.batch_size)))

    def _parts(self, batch: Any) -> Batch:
        inputs, y = _apart(batch)
        parts = inputs if y is None else [*inputs, y]
        if len(parts) < 2:
            raise ValueError(f"the data has no targets: give (x, y), or a dict with one of {', '.join(TARGET_KEYS)}")
        return parts


@dataclass(kw_only=True)
class Inputs(Batches):
    """Batches for predicting: all the rows in their order, with None for the targets that ``data`` may have."""

    forward: Callable[..., Any]

    def __post_init__(self) -> None:
        if not isinstance(x := self.data, Dataset | DataLoader):
            several = isinstance(x, tuple) or (isinstance(x, list) and all(map(torch.is_tensor, x)))
            parts = [as_tensors(part) for part in x] if several else _apart(as_tensors(x))[0]
            self.data, self.inputs = [*parts, torch.zeros(nested.length(parts))], len(parts)
        super().__post_init__()
        if isinstance(loader := self.data, DataLoader) and not _is_stream(loader):
            if type(loader.sampler) is RandomSampler and loader.sampler.num_samples == len(loader.sampler.data_source):
                self.data = loader = _whole(loader, None)
            sampler = loader.batch_sampler or loader.sampler
            rows = [row for batch in sampler for row in torch.as_tensor(batch).view(-1).tolist()]
            if rows != list(range(len(loader.dataset))):  # type: ignore[arg-type]
                raise ValueError("this loader's sampler skips or reorders rows: leave it out, or pass a Subset")

    def _parts(self, batch: Any) -> Batch:
        parts, _ = _apart(batch)
        counts = [len(parts), len(parts) - 1]
        if self.inputs and len(parts) > 1:
            counts = [count for count in counts if count == self.inputs]
        elif len(parts) == 1 or (len(parts) == 2 and isinstance(parts[0], Mapping)):
            counts = [1]
        else:
            counts = [count for count in counts if _accepts(self.forward, count)]
        if len(counts) != 1:
            raise ValueError(
                f"a batch has {len(parts)} parts, and it is unclear which are the module's inputs: "
                "pass those alone, as a tuple of tensors, or name them in a dict"
            )
        return [*parts[: counts[0]], None]


def endless_rows(examples: int, batch_size: int, seed: int) -> Iterator[Tensor]:
    """The rows of each batch, from one shuffled epoch after another. The batches of an epoch are of equal size."""
    for epoch in itertools.count():
        order = torch.randperm(examples, generator=stream(seed, "rows", epoch))
        yield from order.tensor_split(math.ceil(examples / batch_size))


def batch_size_for(data: Any, asked: int | None) -> int:
    """The batch size that the user asked for, or the default."""
    if isinstance(data, DataLoader) and asked not in (None, data.batch_size):
        warnings.warn(f"a DataLoader keeps its own batches, so batch_size={asked} cannot apply", stacklevel=3)
    return BATCH_SIZE if asked is None else asked


def columns_of(data: Any, known: list[str] | None = None) -> list[str] | None:
    """The names of the first input's columns, if it is a DataFrame. They must be the ``known`` ones."""
    first = data[0] if isinstance(data, tuple | list) and data else data
    names = [str(name) for name in first.columns] if hasattr(first, "to_numpy") and first.ndim == 2 else known
    if known not in (None, names):
        raise ValueError(f"the posterior was fitted to the columns {known}: give those, in that order")
    return names


def as_tensors(part: Any) -> Any:
    """A tensor, or a dict of them."""
    if isinstance(part, Mapping):
        return {key: as_tensors(value) for key, value in part.items()}
    try:
        if hasattr(part, "to_numpy"):  # a Series or one column may hold labels, and several columns hold amounts
            values = part.to_numpy(copy=True)
            part = part.to_numpy(float, copy=True) if values.dtype == object or values[:1].size > 1 else values
        return torch.as_tensor(part)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"the data holds a {type(part).__name__} that is not an array of numbers ({error}): "
            "encode text first, and put a list of examples or batches in a DataLoader"
        ) from None


def _select(data: Batch, rows: Tensor) -> Batch:
    return nested.apply(lambda tensor: tensor[rows.to(tensor.device)], data)


def _apart(batch: Any) -> tuple[Batch, Any]:
    """A batch's parts, and a dict's targets if it has any."""
    if not isinstance(batch, Mapping):
        return list(batch) if isinstance(batch, tuple | list) else [batch], None
    inputs = dict(batch)
    return [inputs], next((inputs.pop(key) for key in TARGET_KEYS if key in inputs), None)


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        return bool(inspect.signature(function).bind(*range(count)))
    except TypeError:
        return False


def _is_stream(loader: DataLoader[Any]) -> bool:
    return isinstance(loader.dataset, IterableDataset)


def _whole(loader: DataLoader[Any], sampler: Any) -> DataLoader[Any]:
    """``loader`` with another sampler, and with its last batch."""
    kept = {name: getattr(loader, name) for name in ("batch_size", "collate_fn", "num_workers", "worker_init_fn")}
    return DataLoader(loader.dataset, sampler=sampler, **kept)
