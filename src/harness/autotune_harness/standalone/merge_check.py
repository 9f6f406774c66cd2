"""Checks that a module gives merged micro-batches the outputs and gradients of separate ones."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .free_memory import host_memory
from .generators import Generators
from .joined_inputs import CannotMerge, InputAxis, JoinedInputs
from .module_state import ModuleState, are_same_objects
from .next_inputs import Tensors
from .packed_value import PackedValue

_HALF_PRECISIONS = torch.float16, torch.bfloat16
# How far outputs may differ, as a share of their norm: in float32 on a CPU, on a device that may
# use TF32, and in half precision. A unit at the edge of a ReLU moves gradients by more.
_CPU_TOLERANCE, _DEVICE_TOLERANCE, _HALF_TOLERANCE, _GRADIENT_FACTOR = 1e-4, 3e-3, 2e-2, 30
_LARGEST_GRADIENT_TOLERANCE = 0.1
_COMPARED_GRADIENT_ELEMENTS = 4096
# Merged micro-batches may take this share of the memory that the script leaves free.
_SHARE_OF_FREE_MEMORY = 0.5
_RECURRENT_FUNCTIONS = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_DRAWING_FUNCTIONS = {"rand", "rand_like", "randn", "randn_like", "bernoulli", "normal", "uniform"}


class MergeCheck:
    """Runs a few micro-batches apart and together, on the same weights and without dropout. It
    raises `CannotMerge` if they differ. The weights' gradients and the generators are untouched."""

    def __init__(
        self, module: nn.Module, call: PackedValue, inputs: JoinedInputs, room_bytes: float
    ) -> None:
        """`call` holds the arguments of one of the micro-batches."""
        state, self._form, self._room_bytes = ModuleState(module), call.form, room_bytes
        self._signature = state.signature()
        if obstacle := _module_obstacle(module, state):
            raise CannotMerge(obstacle)
        self._sample = sample = inputs.sample()
        seed = torch.Generator().manual_seed(0)
        separate, gradients = [], []
        for tensors in sample.calls:
            separate.append(run := _CheckedCall(module, state, call, [*map(torch.clone, tensors)]))
            run.draw_upstream(seed)
            gradients.append(run.gradients(run.outputs, run.upstream))
        sizes = (JoinedInputs([each], sample.per_sample).elements for each in sample.calls)
        self._bytes_per_element = max(run.saved_bytes / size for run, size in zip(separate, sizes))
        if not self.fits(sample):
            raise CannotMerge("too little memory is free")
        merged = _CheckedCall(module, state, call, sample.tensors())
        if any(run.output.form != merged.output.form for run in separate):
            raise CannotMerge("the model returns a figure of the whole micro-batch")
        if merged.draws.count < sum(run.draws.count for run in separate):
            raise CannotMerge("the model draws random numbers for a whole micro-batch")
        # For each output, the dimensions that are as long as a padded one of an input.
        self.follows = [
            _followed_axes(whole, parts, sample)
            for whole, *parts in zip(merged.outputs, *(run.outputs for run in separate))
        ]
        parts = [
            whole[sample.output_place(number, follows)]
            for number in range(len(separate))
            for whole, follows in zip(merged.outputs, self.follows)
        ]
        tolerance = _CPU_TOLERANCE if state.weights[0].is_cpu else _DEVICE_TOLERANCE
        tolerance = _HALF_TOLERANCE if merged.draws.saw_half_precision else tolerance
        subject = "padding or " if sample.padding else ""
        own = [each for run in separate for each in run.outputs]
        if not all(_is_close(part, each, tolerance) for part, each in zip(parts, own)):
            raise CannotMerge(f"a sample's result depends on {subject}the rest of its batch")
        gradient = merged.gradients(parts, [each for run in separate for each in run.upstream])
        tolerance = min(_GRADIENT_FACTOR * tolerance, _LARGEST_GRADIENT_TOLERANCE)
        if not _is_close(gradient, torch.stack(gradients).sum(0), tolerance):
            raise CannotMerge(f"a sample's gradient depends on {subject}the rest of its batch")

    def covers(self, state: ModuleState, call: PackedValue, inputs: JoinedInputs) -> bool:
        """Whether these micro-batches are like the checked ones. Other arguments and attributes
        may take another way through the model, and a little padding may hide its effect."""
        checked = self._sample.padding
        is_padded_alike = all(n <= 2 * checked.get(axis, 0) for axis, n in inputs.padding.items())
        return is_padded_alike and call.form == self._form and state.signature() == self._signature

    def fits(self, inputs: JoinedInputs) -> bool:
        """Attention may need memory by the square of the length."""
        growth = max(inputs.row_elements / self._sample.row_elements, 1.0)
        return self._bytes_per_element * inputs.elements * growth <= self._room_bytes


def room_for_merging(weight: torch.Tensor) -> float:
    """The bytes that merged micro-batches may keep for their backward pass. A card's allocator
    holds on to what the script has needed so far, so that does not count as free."""
    on_card = weight.is_cuda
    free = torch.cuda.mem_get_info(weight.device)[0] if on_card else host_memory().free_bytes
    return _SHARE_OF_FREE_MEMORY * free


def _module_obstacle(module: nn.Module, state: ModuleState) -> str | None:
    if any(isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training for m in module.modules()):
        return "BatchNorm takes its statistics from the micro-batch"
    return "the model has hooks" if state.has_hooks else None


class _CheckedCall:
    def __init__(
        self, module: nn.Module, state: ModuleState, call: PackedValue, inputs: Tensors
    ) -> None:
        self._weights, self.draws = state.weights, _FixedDraws()
        args, kwargs = arguments = call.with_tensors(inputs)
        contents, versions = state.contents(), [each._version for each in inputs]
        saved: dict[int, int] = {}

        def note(tensor: torch.Tensor) -> torch.Tensor:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with contextlib.ExitStack() as stack:
            has_drawn = stack.enter_context(Generators([]).rewinding())
            # In float32 the comparison can be much finer.
            if all(each.dtype not in _HALF_PRECISIONS for each in (*inputs, *state.weights)):
                stack.enter_context(torch.autocast(state.weights[0].device.type, enabled=False))
            with (
                torch.enable_grad(),
                torch.autograd.graph.saved_tensors_hooks(note, lambda x: x),
                self.draws,
            ):
                output = module._call_impl(*args, **kwargs)
            if has_drawn():
                raise CannotMerge("the model draws random numbers for a whole micro-batch")
        self.output = PackedValue(output)
        self.outputs = self.output.tensors
        for weight in module.parameters():
            saved.pop(weight.untyped_storage().data_ptr(), None)
        self.saved_bytes = sum(saved.values()) + 2 * sum(each.nbytes for each in self.outputs)
        if not state.is_unchanged() or not are_same_objects(contents, state.contents()):
            raise CannotMerge("the model keeps something from each call")
        if PackedValue(arguments).form != call.form or versions != [x._version for x in inputs]:
            raise CannotMerge("the model changes its inputs")
        if not all(each.dim() for each in self.outputs):
            raise CannotMerge("the model returns a figure of the whole micro-batch")

    def draw_upstream(self, seed: torch.Generator) -> None:
        """Random gradients for the outputs stand for those of any loss."""
        draws = (torch.randn(x.shape, generator=seed, device="cpu").to(x) for x in self.outputs)
        self.upstream = list(draws)

    def gradients(self, outputs: Tensors, upstream: Tensors) -> torch.Tensor:
        """Some elements of each weight's gradient."""
        computed, given = zip(*(pair for pair in zip(outputs, upstream) if pair[0].requires_grad))
        found = torch.autograd.grad(computed, self._weights, given, materialize_grads=True)
        flat = (each.to_dense().flatten() for each in found)
        # An odd stride does not stay in one column of a table.
        return torch.cat([x[:: len(x) // _COMPARED_GRADIENT_ELEMENTS | 1].float() for x in flat])


class _FixedDraws(TorchFunctionMode):
    """Turns dropout off, and replaces other random numbers by constants, which it counts. The model
    stays in training mode, in which it may mix samples that it leaves apart in evaluation."""

    count, saw_half_precision = 0, False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", "").rstrip("_"), dict(kwargs or {})
        if "training" in kwargs and ("dropout" in name or "attention" in name):
            kwargs["training"] = False
        elif name in _RECURRENT_FUNCTIONS or name == "scaled_dot_product_attention":
            # Their only positional float is the probability.
            args = [0.0 if isinstance(each, float) else each for each in args]
            kwargs.pop("dropout_p", None)
        if name in _DRAWING_FUNCTIONS:
            with Generators([]).rewinding():
                result = function(*args, **kwargs)
            result.detach().fill_(1.0 if name == "bernoulli" else 0.5)
            self.count += result.numel()
        else:
            result = function(*args, **kwargs)
        self.saw_half_precision |= getattr(result, "dtype", None) in _HALF_PRECISIONS
        return result


def _followed_axes(
    whole: torch.Tensor, parts: Sequence[torch.Tensor], inputs: JoinedInputs
) -> dict[int, InputAxis]:
    if [len(each) for each in (*parts, whole)] != [
        *(rows.stop - rows.start for rows in inputs.rows),
        inputs.rows[-1].stop,
    ]:
        raise CannotMerge("the model's results do not have one row for each sample")
    follows = {}
    for dim in range(1, whole.dim()):
        lengths = [each.shape[dim] for each in parts]
        if set(lengths) != {whole.shape[dim]}:
            alike = (
                axis
                for axis in inputs.padding
                if lengths == [call[axis[0]].shape[axis[1]] for call in inputs.calls]
            )
            if (axis := next(alike, None)) is None:
                raise CannotMerge("the shape of the model's results depends on the batch")
            follows[dim] = axis
    return follows


def _is_close(one: torch.Tensor, other: torch.Tensor, tolerance: float) -> bool:
    if one.shape != other.shape or not other.is_floating_point():
        return bool(torch.equal(one, other))
    one, other = one.detach().float(), other.detach().float()
    return bool((one - other).norm() <= tolerance * other.norm())
