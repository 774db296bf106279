"""Running any module with weights that are not its own."""

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from dlm.engine import copying, fast_cpu, nested
from dlm.engine.batchnorm import Norms
from dlm.engine.randomness import global_stream
from dlm.engine.sharing import Sharing

HALF = (torch.float16, torch.bfloat16)
ALIGNMENT = 4  # float32 weights in 16 bytes: some GPU kernels fail on a tensor that starts in between
CHECKPOINT_FOUND = "dlm: this module recomputes its activations"


class Layout:
    """Where some of a module's weights lie in a flat vector, in the order of ``module.parameters()``."""

    def __init__(self, module: nn.Module, weights: list[nn.Parameter]) -> None:
        self.shapes = [weight.shape for weight in weights]
        self.sizes = [weight.numel() for weight in weights]
        # A tied weight has a name in each layer that holds it; a layer used twice is named once.
        position = {weight: index for index, weight in enumerate(weights)}
        self.slots = {
            name: position[weight]
            for prefix, layer in module.named_modules()
            for name, weight in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if weight in position
        }
        self.unaligned = [name for name, index in self.slots.items() if sum(self.sizes[:index]) % ALIGNMENT]

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = flat.split(self.sizes)
        return {name: pieces[index].view(self.shapes[index]) for name, index in self.slots.items()}

    def aligned(self, flat: Tensor) -> dict[str, Tensor]:
        """As ``views``, but with a copy of each weight that would start off a 16-byte boundary."""
        views = self.views(flat)
        return views | {name: views[name].clone() for name in self.unaligned}

    def describe(self) -> list[str]:
        return [f"{name} {tuple(self.shapes[index])}" for name, index in self.slots.items()]


class Wrapped:
    """A private copy of a module, which no call changes. What its layers learn besides weights is in ``statistics``.

    A frozen layer keeps the buffers that it has, in both modes. Trainable BatchNorm has none until ``gathering``, as
    running averages would lag behind the weights. Any other trainable layer updates its own in training, as in torch.
    """

    def __init__(self, module: nn.Module, keep_statistics: bool) -> None:
        self.module = copying.private(module)
        self.statistics: dict[str, Tensor] = {}  # by the name of the buffer that each stands for
        self.norms = Norms(self.module)
        self.writers: list[nn.Module] = []  # other trainable layers that write to their buffers
        self.frozen: list[nn.Module] = []  # layers that must not write to theirs
        self.unexamined: dict[nn.Module, bool] = {}  # layers with buffers, and whether each may learn them
        self.training, self.batch_statistics, self.checkpoints = module.training, False, False
        self.weights, self.sharing = sum(weight.numel() for weight in module.parameters()), Sharing()
        discarded = False
        for layer, frozen in _layers(self.module):
            learns = not frozen and (not keep_statistics or _is_spectral_norm(layer))
            if isinstance(layer, _NormBase) and (learns or layer.running_mean is None):
                discarded |= _has_statistics(layer)
                layer.track_running_stats = False
                layer.running_mean = layer.running_var = layer.num_batches_tracked = None
                if isinstance(layer, _BatchNorm):
                    self.norms.layers.append(layer)
            elif isinstance(layer, _NormBase):
                self.frozen.append(layer)
            elif list(layer.buffers(recurse=False)):
                self.unexamined[layer] = learns
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # a flat vector's gradient is dense
        if discarded:
            warnings.warn(
                "trainable normalisation layers lose their running statistics: for a trained module, "
                "use MeanField.from_pretrained",
                stacklevel=3,
            )
        if isinstance(self.module, nn.Sequential) and type(self.module[-1]) is nn.Linear:
            self.module[-1].register_forward_hook(_without_autocast, prepend=True)
        self.fix_modes()
        self.note_types()

    def fix_modes(self) -> None:
        for layer in self.frozen:
            layer.training = False
        for layer in *self.norms.layers, *self.writers:
            layer.training = self.training or self.batch_statistics

    def note_types(self) -> None:
        """The samples of 16-bit weights are rounded to their type for each call."""
        weights = self.module.named_parameters(remove_duplicate=False)
        self.half_types = {name: weight.dtype for name, weight in weights if weight.dtype in HALF}
        self.input_type = next(weight.dtype for weight in self.module.parameters() if weight.is_floating_point())

    def frozen_state(self, learnt: Collection[str]) -> dict[str, Tensor]:
        """The frozen weights and all but the ``learnt`` buffers, in float32 whatever the module's precision."""
        state = {name: value for name, value in self.module.state_dict(keep_vars=True).items() if name not in learnt}
        frozen = {name: value for name, value in state.items() if torch.is_tensor(value) and not value.requires_grad}
        return {name: value.float() if value.is_floating_point() else value for name, value in frozen.items()}

    def call(
        self, weights: dict[str, Tensor], inputs: tuple[Any, ...], options: dict[str, Any], route: Any = None
    ) -> Any:
        """The module's outputs under ``weights``. A faster ``route`` with the same layers may stand in for it."""
        if self.half_types:
            weights = {name: weight.to(self.half_types.get(name, weight.dtype)) for name, weight in weights.items()}
        state = self._buffers(weights) | weights
        if self.checkpoints and torch.is_grad_enabled():
            # The backward pass will call the module again, so this sample needs a module that keeps its weights.
            module = copying.holding(self.module, state)
            results, state = module(*inputs, **options), dict(module.named_buffers())
        else:
            results = functional_call(route or self.module, state, inputs, options, tie_weights=False)
        if self.training and self.writers:
            if torch.compiler.is_compiling():
                torch._dynamo.graph_break()  # a CUDA graph would overwrite what is kept here
            names = [self.norms.prefixes[layer] + name for layer in self.writers for name in layer._buffers]
            self.statistics |= {name: state[name].detach() for name in names if name in state}
        return results

    def may_share(self, sampled: int) -> bool:
        """Whether some work may be the same for all samples. In training, each has its own dropout."""
        is_plain_pass = not (self.training or self.checkpoints or self.batch_statistics or self.unexamined)
        return is_plain_pass and sampled < self.weights and not torch.compiler.is_compiling()

    def call_together(
        self, named: Callable[[Tensor], dict[str, Tensor]], thetas: Tensor, inputs: Any, options: dict[str, Any]
    ) -> Any:
        """The stacked outputs under ``thetas``, with shared work done once; or None if that gains nothing."""
        return self.sharing.outputs(
            self.module, lambda theta, batch: self.call(named(theta), *batch), thetas, (inputs, options)
        )

    def call_each(
        self, draws: Callable[[], list[dict[str, Tensor]]], inputs: tuple[Any, ...], options: dict[str, Any]
    ) -> list[Any]:
        """The outputs under each of ``draws()``. The first such call also finds out what the module needs."""
        if self.norms.layers and not self.training and self.batch_statistics and nested.length((inputs, options)) == 1:
            raise ValueError("this posterior's BatchNorm uses the batch's statistics: pass at least 2 examples")
        if self.unexamined and not torch.compiler.is_compiling():
            self._find_running_statistics(inputs, options)

        route = None if options else fast_cpu.route(self.module, inputs)

        def results() -> list[Any]:
            try:
                return [self.call(weights, inputs, options, route) for weights in draws()]
            except ValueError as error:
                if "more than 1 value per channel" not in str(error):
                    raise
                raise ValueError("BatchNorm needs at least 2 examples: give a DataLoader drop_last=True") from None

        if self.checkpoints or not torch.is_grad_enabled() or torch.compiler.is_compiling():
            return results()
        try:  # one kind of activation checkpointing sets these hooks, and the other shows in the graph
            with torch.autograd.graph.disable_saved_tensors_hooks(CHECKPOINT_FOUND):
                found = results()
            if not _has_checkpoint(found[0]):
                return found
        except RuntimeError as error:
            if CHECKPOINT_FOUND not in str(error):
                raise
        self.checkpoints = True
        return results()

    def set_statistics(self, statistics: Mapping[str, Tensor]) -> None:
        """Take copies, each on its layer's device and in its layer's type."""
        self.statistics = {}
        for name, value in statistics.items():
            layer = self.module.get_submodule(name.rpartition(".")[0])
            like = next(iter([*layer.parameters(), *self.module.parameters()]))
            device = "cpu" if name.endswith("running_feeder") else like.device  # an index, which Python reads
            self.statistics[name] = value.to(device, like.dtype if value.is_floating_point() else None, copy=True)

    def forget_norms(self) -> None:
        """BatchNorm's statistics hold only for the weights that they were gathered at."""
        self.statistics = {name: value for name, value in self.statistics.items() if not self.norms.owns(name)}

    def check_statistics(self) -> None:
        if self.norms.layers and not (self.batch_statistics or any(map(self.norms.owns, self.statistics))):
            raise ValueError(
                "BatchNorm has no statistics for these weights: gather them with dlm.fit(q, training_data, epochs=0), "
                "or set q.batch_statistics = True"
            )

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Give each BatchNorm new statistics, from the calls that are made meanwhile."""
        self.forget_norms()
        with self.norms.gathering(self.statistics):
            yield
        self.set_statistics(self.statistics)

    def _buffers(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Layers write to their buffers in place, so each call gets its own."""
        own = {name: self.statistics.get(name, buffer).clone() for name, buffer in self.module.named_buffers()}
        return own | self.norms.buffers(self.statistics, weights)

    @torch.inference_mode(False)
    @torch.no_grad()
    def _find_running_statistics(self, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
        """Find the layers that write to their buffers in training alone."""

        def writers(training: bool) -> set[str]:
            for layer in self.unexamined:
                layer.training = training
            before, given = self._buffers({}), self._buffers({})
            with global_stream(0, "examination", device=next(self.module.parameters()).device):
                functional_call(self.module, given, inputs, options, tie_weights=False)
            # A power iteration that has converged writes the same values again, which only the version shows.
            written = [name for name, value in given.items() if value._version or not torch.equal(value, before[name])]
            return {name.rpartition(".")[0] for name in written if not self.norms.owns(name)}

        modes = {layer: layer.training for layer in self.unexamined}
        try:
            found = writers(training=True)
            if found:
                found -= writers(training=False)
        finally:
            for layer, training in modes.items():
                layer.training = training
        for name in sorted(found):
            layer = self.module.get_submodule(name)
            (self.writers if self.unexamined.get(layer) else self.frozen).append(layer)
        self.unexamined = {}
        self.fix_modes()


class Repeatable(torch.autograd.Function):
    """``function()`` of ``weights``, through which gradients may flow many times, as checkpointing needs."""

    @staticmethod
    def forward(context: Any, function: Callable[[], Tensor], *weights: Tensor) -> Tensor:
        with torch.enable_grad():
            context.value, context.weights = function(), weights
        return context.value.detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch.autograd.grad(context.value, context.weights, gradients, retain_graph=True)


def padding_rows(module: nn.Module) -> dict[str, int]:
    """The row that an embedding holds fixed, by its weight's name. None is fixed if a tied layer trains it."""
    rows: dict[Tensor, set[int | None]] = {}
    for layer in module.modules():
        row = layer.padding_idx if isinstance(layer, nn.Embedding | nn.EmbeddingBag) else None
        for weight in layer.parameters(recurse=False):
            rows.setdefault(weight, set()).add(row)
    agreed = {name: rows[weight].pop() for name, weight in module.named_parameters() if len(rows[weight]) == 1}
    return {name: row for name, row in agreed.items() if row is not None}


def _without_autocast(layer: Any, inputs: tuple[Tensor, ...], outputs: Tensor) -> Tensor:
    """Compute the logits again in the weights' own type. DLM's are large, and bfloat16 rounds 40 to steps of 0.25."""
    if outputs.dtype == layer.weight.dtype:
        return outputs
    with torch.autocast(outputs.device.type, enabled=False):
        return nn.functional.linear(inputs[0].to(layer.weight.dtype), layer.weight, layer.bias)


def _layers(module: nn.Module) -> Iterator[tuple[nn.Module, bool]]:
    """Each layer, and whether it is frozen. One without weights is as the layer before it, unless it is a new norm."""
    frozen = False
    for layer in module.modules():
        if weights := list(layer.parameters(recurse=False)):
            frozen = not any(weight.requires_grad for weight in weights)
        is_new_norm = not weights and isinstance(layer, _NormBase) and not _has_statistics(layer)
        yield layer, frozen and not is_new_norm


def _has_statistics(norm: _NormBase) -> bool:
    return norm.running_mean is not None and bool(norm.running_mean.any())


def _is_spectral_norm(layer: nn.Module) -> bool:
    """Its buffers follow its weight, and are no statistics of the data."""
    return any(isinstance(part, _SpectralNorm | SpectralNorm) for part in (layer, *layer._forward_pre_hooks.values()))


def _has_checkpoint(outputs: Any) -> bool:
    nodes = [leaf.grad_fn for leaf in nested.leaves(outputs) if isinstance(leaf, Tensor)]
    seen = set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            if "Checkpoint" in type(node).__name__:
                return True
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    return False
