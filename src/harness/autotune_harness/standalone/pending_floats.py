"""A float tensor that stays bytes, with a note of the arithmetic to do, until its values are used.

Bytes are a quarter of the size, so they are cheaper to cache, stack, send from a worker and copy
to a GPU. The arithmetic is done in the noted order, so the floats are the same to the last bit.
"""

from __future__ import annotations

import functools
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.utils.data import _utils, default_collate

from .nested_tensors import convert_tensors

# The name of a tensor's method, and its operand: one number, or one for each channel.
Operation = tuple[str, tuple[float, ...]]

# By the name of a tensor's method, that of NumPy's function.
_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
# These properties and methods need no values.
_DESCRIPTIONS = {"shape", "size", "ndim", "dim", "numel", "__len__", "nbytes", "element_size"}
_DESCRIPTIONS |= {"dtype", "is_floating_point", "device", "is_cpu", "is_cuda", "requires_grad"}
_DESCRIPTIONS |= {"layout", "is_nested", "is_sparse"}


class PendingFloats(torch.Tensor):
    """`pixels` are uint8 on the CPU, with the dimensions (..., channel, row, column). Nothing else
    may write to them. Any use that is not provided for here goes to the computed floats."""

    pixels: torch.Tensor
    operations: tuple[Operation, ...]
    _floats: torch.Tensor | None

    def __new__(cls, pixels: torch.Tensor, operations: tuple[Operation, ...]) -> PendingFloats:
        pending: PendingFloats = torch.Tensor._make_wrapper_subclass(
            cls, pixels.shape, pixels.stride(), dtype=torch.float32, device=pixels.device
        )
        pending.pixels, pending.operations, pending._floats = pixels, operations, None
        return pending

    def floats(self) -> torch.Tensor:
        """Always the same tensor, so that a change in place lasts."""
        if self._floats is None:
            self._floats = _floats_on_cpu(self.pixels, self.operations)
        return self._floats

    def as_subclass(self, cls: Any) -> Any:
        return self.floats().as_subclass(cls)

    def reduce_compactly(self) -> Any:
        """For the sample cache. Any other pickling, such as `torch.save`, gets the floats."""
        if self._floats is not None:
            return plain_floats, (self._floats,)
        return PendingFloats, (self.pixels, self.operations)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, first, kwargs = getattr(func, "__name__", ""), args[0] if args else None, kwargs or {}
        if _is_pending(first):
            if (func.__self__.__name__ if name == "__get__" else name) in _DESCRIPTIONS:
                with torch._C.DisableTorchFunctionSubclass():
                    return func(*args, **kwargs)
            if name in ("to", "cuda") and (moved := _computed_on_gpu(name, *args, **kwargs)):
                return func(*moved, *args[1:], **kwargs)
            if not kwargs and (result := _still_pending(name, *args)) is not None:
                return result
        elif name == "stack" and args[1:] in ((), (0,)) and kwargs in ({}, {"dim": 0}):
            return _stack_pending(first, torch.stack)
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Compiled code, such as that of `DataParallel`, comes here directly."""
        args, kwargs = convert_tensors((args, kwargs or {}), plain_floats)
        return func(*args, **kwargs)


def normalized(pending: Any, mean: Any, std: Any, inplace: bool = False) -> PendingFloats | None:
    """What torchvision's `normalize` gives, without the dozen tensor calls that it takes."""
    if inplace or not _is_pending(pending):
        return None
    for numbers in (mean, std):
        if type(numbers) not in (list, tuple) or len(numbers) not in (1, pending.pixels.shape[-3]):
            return None
    if not {*map(type, mean), *map(type, std)} <= {int, float} or not all(std):
        return None
    return PendingFloats(pending.pixels, (*pending.operations, ("sub", (*mean,)), ("div", (*std,))))


def plain_floats(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.floats() if type(tensor) is PendingFloats else tensor


def for_training(tensor: torch.Tensor) -> torch.Tensor:
    """What the script is given. Where it uses a GPU, the bytes wait for its `.to(device)`."""
    return tensor if torch.cuda.is_initialized() else plain_floats(tensor)


@functools.cache
def keep_pending_in_loaders() -> None:
    """Lets pending floats stay bytes in `default_collate`, and on their way from a worker."""

    def collate(samples: Any, **_options: Any) -> Any:
        return _stack_pending(samples, default_collate)

    _utils.collate.default_collate_fn_map[PendingFloats] = collate
    ForkingPickler.register(PendingFloats, lambda each: (_receive_floats, each.reduce_compactly()))


def _receive_floats(build: Any, arguments: Any) -> torch.Tensor:
    return for_training(build(*arguments))


def _is_pending(value: Any) -> bool:
    return type(value) is PendingFloats and value._floats is None


def _stack_pending(tensors: Any, stack: Any) -> Any:
    if all(_is_pending(each) and each.operations == tensors[0].operations for each in tensors):
        return PendingFloats(stack([each.pixels for each in tensors]), tensors[0].operations)
    return stack([plain_floats(each) for each in tensors])


def _still_pending(name: str, pending: PendingFloats, *others: Any) -> PendingFloats | None:
    """The result of a method that can do without the floats."""
    pixels, operations = pending.pixels, pending.operations
    if name == "pin_memory":
        return PendingFloats(pixels.pin_memory(*others), operations)
    if name == "clone" and not others:
        return PendingFloats(pixels, operations)
    if not others and (name == "float" or (name == "contiguous" and pixels.is_contiguous())):
        return pending
    if name.removesuffix("_") not in _ARITHMETIC or len(others) != 1:
        return None
    if (operand := _for_each_channel(others[0], pixels.shape[-3])) is None:
        return None
    operations += ((name.removesuffix("_"), operand),)
    if not name.endswith("_"):
        return PendingFloats(pixels, operations)
    pending.operations = operations
    return pending


def _for_each_channel(operand: Any, channels: int) -> tuple[float, ...] | None:
    if type(operand) in (int, float):
        return (operand,)
    is_plain = type(operand) is torch.Tensor and operand.is_cpu and not operand.requires_grad
    fits = is_plain and operand.shape in ((), (1, 1, 1), (channels, 1, 1))
    return tuple(operand.flatten().tolist()) if fits and operand.dtype == torch.float32 else None


def _computed_on_gpu(name: str, pending: PendingFloats, /, *args: Any, **options: Any) -> list[Any]:
    """The floats on the GPU that a call of `to` or `cuda` names, or nothing if it names none."""
    if name == "cuda":
        pixels = pending.pixels.cuda(*args, **options)
    else:
        parse: Any = torch._C._nn._parse_to
        options.pop("copy", None)
        device, _, non_blocking, _ = parse(*args, **options)
        if device is None or device.type != "cuda":
            return []
        pixels = pending.pixels.to(device, non_blocking=non_blocking)
    floats = pixels.to(torch.float32)
    for name, operand in pending.operations:
        getattr(floats, f"{name}_")(_operand_on(floats.device, operand))
    return [floats]


def _floats_on_cpu(pixels: torch.Tensor, operations: tuple[Operation, ...]) -> torch.Tensor:
    """NumPy uses one thread. torch's would wait for each other while the workers have the cores.
    NumPy also asks for huge pages, without which page faults take longer than the arithmetic."""
    numpy, sources = sys.modules["numpy"], pixels.numpy()
    steps = [
        (getattr(numpy, _ARITHMETIC[name]), numpy.array(operand, "float32").reshape(-1, 1, 1))
        for name, operand in operations
    ]
    targets = numpy.empty_like(sources, "float32")
    with numpy.errstate(all="ignore"):
        # One picture stays in the processor's cache from step to step.
        for picture in numpy.ndindex(sources.shape[:-3]):
            (target := targets[picture])[...] = sources[picture]
            for step, operand in steps:
                step(target, operand, target)
    return torch.from_numpy(targets)


@functools.lru_cache(256)
def _operand_on(device: torch.device, operand: tuple[float, ...]) -> torch.Tensor:
    """Making it anew would wait for the GPU in each step. And given a plain number, a GPU would
    multiply by the inverse in place of dividing, which rounds differently."""
    return torch.tensor(operand, dtype=torch.float32, device=device).view(-1, 1, 1)
