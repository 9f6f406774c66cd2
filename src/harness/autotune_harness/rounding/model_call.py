"""Repeats one call of a model in any precision, and samples what each layer takes and gives."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import torch
from torch import nn

from ..base.monkey_patches import Call, MonkeyPatches
from ..knobs.precision.runtime import Precision
from ..objects import reachable
from ..objects.saved_objects import SavedObjects
from ..pytorch import cuda, tensors
from ..standalone.generators import SavedGenerators, global_generators, seed_global_generators
from .errors import Sample

HALF_TYPES = (torch.float16, torch.bfloat16)
# A recurrent cell is called for each element of a sequence.
_CALLS_OF_A_LAYER = 2
_TABLE_ROWS = 4096


class Place(NamedTuple):
    # The layer's name in the model. The model itself has the empty name.
    layer: str
    is_output: bool
    call: int


@dataclass
class Trace:
    # The samples are in the order in which their tensors were computed.
    samples: dict[Place, Sample] = field(default_factory=dict)
    # The name and the input of the first layer with a matrix, if that is an `nn.Linear`.
    first_linear: tuple[str, torch.Tensor] | None = None
    # The model gives a loss, in half precision.
    has_half_loss: bool = False


class ModelCall:
    def __init__(self, model: nn.Module, inputs: Any, precision: Precision) -> None:
        """`inputs` are the call's positional and keyword arguments."""
        self.model, self.inputs, self._precision = model, inputs, precision

    def trace(self, precision: str, seed: int = 0, scale: float = 1.0) -> Trace:
        """`scale` multiplies the inputs that are floats."""
        recorder, patches = _Recorder(), MonkeyPatches("the check of rounding")
        for name, layer in self.model.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                recorder.watch(name, layer, patches)
            if layer.training and _may_drop_out(layer):
                layer.training = False
                patches.on_undo("dropout", functools.partial(setattr, layer, "training", True))
        try:
            # Gradients stay on, as in training, but nothing is kept for them.
            with torch.autograd.graph.saved_tensors_hooks(lambda _: None, _not_kept):
                output = self.run_eagerly(precision, seed, scale)
        finally:
            patches.undo()
        losses = (each for each in tensors.dense(output) if each.requires_grad and not each.dim())
        recorder.trace.has_half_loss = any(each.dtype in HALF_TYPES for each in losses)
        return recorder.trace

    def run_eagerly(self, precision: str, seed: int = 0, scale: float = 1.0) -> Any:
        with self._precision.computing_in(precision):
            return self.run(self.model._call_impl, seed, scale)

    def run(self, call: Call, seed: int = 0, scale: float = 1.0) -> Any:
        """Calls the model, and leaves its inputs, its attributes and the generators unchanged."""

        def copied(each: torch.Tensor) -> torch.Tensor:
            copy = each.detach() * scale if each.is_floating_point() else each.clone()
            return copy.requires_grad_(each.requires_grad).clone()

        args, kwargs = tensors.convert(self.inputs, copied)
        # A model may keep a hidden state, or collect losses for the script to add.
        attributes = SavedObjects(reachable.objects([self.model]))
        on_cards = [torch.cuda.default_generators[card] for card in cuda.cards_in_use()]
        with SavedGenerators([*global_generators().values(), *on_cards]):
            seed_global_generators(seed)
            for generator in on_cards:
                generator.manual_seed(seed)
            try:
                return call(*args, **kwargs)
            finally:
                attributes.restore()


class _Recorder:
    def __init__(self) -> None:
        self.trace, self._has_met_matrix = Trace(), False
        self._calls: Counter[tuple[str, bool]] = Counter()

    def watch(self, name: str, layer: nn.Module, patches: MonkeyPatches) -> None:
        patches.hook(layer.register_forward_pre_hook, functools.partial(self._before, name))
        patches.hook(layer.register_forward_hook, functools.partial(self._after, name))

    def _before(self, name: str, layer: nn.Module, inputs: Any) -> None:
        first = self._note(name, False, inputs)
        if first is not None and any(each.dim() > 1 for each in layer.parameters(recurse=False)):
            if not self._has_met_matrix and isinstance(layer, nn.Linear):
                table = first.detach().reshape(-1, first.shape[-1])[:_TABLE_ROWS]
                self.trace.first_linear = name, table.to("cpu", torch.float32, copy=True)
            self._has_met_matrix = True

    def _after(self, name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        self._note(name, True, output)

    def _note(self, name: str, is_output: bool, value: Any) -> torch.Tensor | None:
        floats = (each for each in tensors.dense(value) if each.is_floating_point())
        first = next((each for each in floats if each.numel()), None)
        call = self._calls[name, is_output]
        self._calls[name, is_output] += 1
        if first is not None and call < _CALLS_OF_A_LAYER:
            self.trace.samples[Place(name, is_output, call)] = Sample.of(first)
        return first


def _may_drop_out(layer: nn.Module) -> bool:
    """CUDA draws other masks for other types, which would hide the error of the rounding."""
    is_bare = not (layer._modules or layer._parameters or layer._buffers)
    return is_bare or isinstance(layer, (nn.MultiheadAttention, nn.RNNBase))


def _not_kept(_: None) -> NoReturn:
    raise RuntimeError("the model takes gradients inside its own call")
