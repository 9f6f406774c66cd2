"""Finds a moving average of the weights that copies them, by following torch's operations.

An average adds values that come from the trained weights to tensors of their size that were kept
from an earlier step, outside autograd. One that is updated in place makes no copy.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode

from ..base.monkey_patches import Call

Place = TypeVar("Place", bound=Hashable)
# Identifies a tensor's memory, which `detach` and `.data` keep: its address and its elements.
Memory = tuple[int, int]

# Operations are named without their underscores and `foreach`.
_BLENDS = {"add", "radd", "iadd", "lerp"}
_COPIES = {"clone", "deepcopy", "copy", "to", "cpu", "float", "double", "sub", "rsub", "isub"}
_OTHERS = {"detach", "mul", "rmul", "imul", "div", "truediv"}
_FOLLOWED = _BLENDS | _COPIES | _OTHERS


class WeightAverages(TorchFunctionMode, Generic[Place]):
    """`where` names the running code, or gives `None` where operations do not count."""

    def __init__(self, where: Callable[[], Place | None]) -> None:
        self._where = where
        self._weights: set[Memory] = set()
        self._sizes: set[int] = set()
        # What this step has made from other things than the weights, such as gradients and noise.
        self._unrelated: set[Memory] = set()
        # What this step has computed from the weights, and what belongs to an average.
        self._derived: set[Memory] = set()
        self._averaged: set[Memory] = set()
        self._places: set[Place] = set()
        self._blends = self._copies = False

    @property
    def places(self) -> set[Place]:
        """The code that handles the average, if it makes copies."""
        return self._places if self._blends and self._copies else set()

    def begin_step(self, weights: list[torch.Tensor]) -> None:
        """Starts to watch, unless the script has a mode of its own, which it may leave sooner."""
        self.stop()
        self._weights = _memory_of([each for each in weights if each.requires_grad])
        self._derived, self._unrelated = set(self._weights), set()
        self._sizes = {size for _, size in self._weights}
        if _get_current_function_mode() is None:
            self.__enter__()

    def note_gradients(self, weights: list[torch.Tensor]) -> None:
        """Weight decay by hand adds the weights to these, and is no average."""
        self._unrelated |= _memory_of([each.grad for each in weights])

    def stop(self) -> None:
        if _get_current_function_mode() is self:
            self.__exit__(None, None, None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_on = _get_current_function_mode() is self
        self.stop()
        try:
            yield
        finally:
            if was_on:
                self.__enter__()

    def __torch_function__(self, func: Call, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_").removeprefix("foreach_")
        rows = [(result, *args)]
        if args and isinstance(args[0], (list, tuple)) and name in _FOLLOWED:
            columns = (each for each in args if isinstance(each, (list, tuple)))
            rows = list(zip(result or args[0], *columns))
        for output, *inputs in rows:
            for memory in _memory_of([output]) - (set() if name == "detach" else self._weights):
                if memory[1] in self._sizes:
                    self._follow(name, memory, inputs, output.requires_grad)
        return result

    def _follow(self, name: str, result: Memory, inputs: list[Any], requires_grad: bool) -> None:
        operands = {each for each in _memory_of(inputs) if each[1] == result[1]}
        is_new = name == "copy" or result not in operands
        operands -= {result} if is_new else set()
        derived, averaged = operands & self._derived, operands & self._averaged
        kept = operands - derived - self._unrelated
        if is_new:
            for known in (self._derived, self._averaged, self._unrelated):
                known.discard(result)
        is_linear = name in _FOLLOWED and (name not in _OTHERS or len(operands) == 1)
        if not is_linear or not (derived or kept):
            self._unrelated |= {result} if is_new else set()
            return
        place = self._where()
        if not (derived or averaged) or place is None or (requires_grad and name != "clone"):
            return
        blends = name in _BLENDS and bool(derived and kept)
        self._blends |= blends
        self._copies |= is_new and name not in _OTHERS
        self._places.add(place)
        if derived:
            self._derived.add(result)
        if blends or averaged or name == "copy":
            self._averaged.add(result)


def _memory_of(values: list[Any]) -> set[Memory]:
    """Subclasses, and sparse or nested tensors, may have no memory of their own."""
    plain = (each for each in values if type(each) in (torch.Tensor, nn.Parameter))
    dense = (each for each in plain if each.layout == torch.strided and not each.is_nested)
    stored = (each for each in dense if torch._C._has_storage(each))
    return {(each.data_ptr(), each.numel()) for each in stored}
