"""Follows a model's outputs through the script's own code, to see which numbers it makes of them.

Each result has an *expression*, which stands for the functions that have led to it. That is how
validation's loss is recognised: it has the expression of the loss that training differentiates.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..pytorch import tensors

# These functions leave an expression as it is, since validation may use others than training does.
_REARRANGING = {"view", "view_as", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous"}
_REARRANGING |= {"permute", "transpose", "cat", "concat", "stack", "getitem", "mean", "sum"}
_REARRANGING |= {"to", "type", "type_as", "float", "double", "cpu", "cuda", "detach", "clone"}
# Properties and autograd need the tensor itself, where other functions get a plain view of it.
_OF_THIS_TENSOR = {
    "get",
    "set",
    "backward",
    "grad",
    "register_hook",
    "retain_grad",
    "requires_grad",
}
_SCALING = {"mul", "rmul", "imul", "div", "truediv", "itruediv"}
_ADDING = {"add", "radd", "iadd"}
# The loss functions of `torch.nn.functional` whose names do not end in `_loss`.
_OTHER_LOSSES = ("cross_entropy", "cross_entropy_with_logits", "kl_div")
# A number from more calls than this is a running total, and is not followed further.
_MOST_CALLS = 256


@dataclass(eq=False)
class ModelCall:
    """`on_number` is told of each single number that is computed from the call's outputs."""

    on_number: Callable[[Trace], None]
    samples: int
    image_size: int | None
    # Names the script's data that the call was made on, and counts the passes over that data.
    source: str = ""
    pass_number: int = 0
    # The call was a part of a training step, such as a teacher's in distillation.
    has_trained: bool = False


class Trace(NamedTuple):
    expression: int
    calls: frozenset[ModelCall]
    # The name of torch's loss function whose result this is.
    loss_name: str | None = None
    # For a single number: its value before the script scaled it, and whether it is a sum over the
    # samples. Otherwise it is taken for their mean.
    number: torch.Tensor | None = None
    is_sum: bool = False

    @property
    def samples(self) -> int:
        return sum(call.samples for call in self.calls)


class Traced(torch.Tensor):
    """Computes as a plain tensor does. Integers, and so accuracies, are not followed."""

    history: Trace

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").strip("_")
        if name in _OF_THIS_TENSOR:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        given = [each.history for each in tensors.leaves((args, kwargs)) if type(each) is Traced]
        if given:
            args, kwargs = untraced((args, kwargs))
        # Any other subclass, such as torchvision's mask, still gets its turn.
        with contextlib.nullcontext() if given else torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
        if given and type(result) in (tuple, list):
            return type(result)(_follow(each, name, given, args, kwargs) for each in result)
        return _follow(result, name, given, args, kwargs) if given else result


def trace_outputs(output: Any, call: ModelCall) -> Any:
    """A model may return its loss, and is then told from its other numbers by its place."""
    numbers = 0

    def begin(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal numbers
        if not _is_followed(tensor):
            return tensor
        numbers += tensor.dim() == 0
        return _with_trace(tensor, Trace(0 if tensor.dim() else numbers, frozenset([call])))

    return tensors.convert(output, begin)


def untraced(value: Any) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        return tensors.convert(
            value, lambda each: each.as_subclass(torch.Tensor) if type(each) is Traced else each
        )


def _is_followed(value: Any) -> bool:
    with torch._C.DisableTorchFunctionSubclass():
        is_plain = type(value) in (torch.Tensor, Traced) and bool(tensors.dense(value))
        return is_plain and value.is_floating_point()


def _follow(result: Any, name: str, given: list[Trace], args: Any, kwargs: Any) -> Any:
    if not _is_followed(result):
        return result
    first, calls = given[0], frozenset().union(*(each.calls for each in given))
    if first.number is not None and len(calls) > _MOST_CALLS:
        return result
    is_scaled = name in _SCALING and any(type(x) in (int, float) and x > 0 for x in args[1:])
    keeps_number = is_scaled or name in _ADDING or name in _REARRANGING
    if first.number is not None and len(given) == 1 and keeps_number:
        return _with_trace(result, first)
    if name in _REARRANGING:
        trace = Trace(first.expression, calls, first.loss_name, is_sum=name == "sum")
        # What is made of several numbers, such as their mean over the batches, is no new loss.
        return _with_trace(result, trace) if first.number is None else result
    loss_name = name if name.endswith(("_loss", *_OTHER_LOSSES)) else None
    is_sum = kwargs.get("reduction") == "sum" or kwargs.get("size_average") is False
    is_sum |= all(each.is_sum for each in given) and first.number is not None and "div" not in name
    expression = hash((name, *(each.expression for each in given)))
    return _with_trace(result, Trace(expression, calls, loss_name, is_sum=is_sum))


def _with_trace(tensor: torch.Tensor, trace: Trace) -> Traced:
    with torch._C.DisableTorchFunctionSubclass():
        if tensor.dim() == 0 and trace.number is None:
            trace = trace._replace(number=untraced(tensor).detach().clone())
            next(iter(trace.calls)).on_number(trace)
        traced = tensor if type(tensor) is Traced else tensor.as_subclass(Traced)
    traced.history = trace
    return traced
