"""Turns a sample into bytes from which `pickle.loads` makes an independent, equal copy."""

from __future__ import annotations

import ctypes
import enum
import io
import pickle
import sys
from typing import Any

import torch

_PLAIN_FUNCTIONS = (type, type(len), type(lambda: None))
_UNCHANGING = (*_PLAIN_FUNCTIONS, enum.Enum)


class _SamplePickler(pickle.Pickler):
    """Saves a tensor or an array without the larger one that it may be a view of, and keeps the
    order of its dimensions in memory, on which later rounding can depend."""

    def __init__(self, file: io.BytesIO, decodes_images: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._decodes_images = decodes_images
        # Where the tensors and arrays lie in memory.
        self.spans: list[tuple[int, int]] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _PLAIN_FUNCTIONS):
            return NotImplemented
        # Such as a picture that has yet to be converted from bytes to floats.
        if hasattr(type(value), "reduce_compactly"):
            return value.reduce_compactly()
        if isinstance(value, torch.Tensor):
            return self._reduce_tensor(value)
        if isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ())):
            return self._reduce_array(value)
        kind = type(value)
        is_generator = any("random" in each.__module__ for each in kind.__mro__)
        is_source = isinstance(value, (torch.Generator, torch.utils.data.Dataset))
        if is_generator or is_source or callable(value) or hasattr(kind, "__next__"):
            raise TypeError(f"a copy of a {kind.__name__} would not follow the original")
        # Saving an image decodes it, if Pillow has not done that yet.
        is_undecoded = kind.__module__.startswith("PIL.") and getattr(value, "tile", None)
        if is_undecoded and not self._decodes_images:
            raise TypeError("later code may choose how an image is decoded")
        return NotImplemented

    def _reduce_tensor(self, tensor: Any) -> Any:
        plain = torch.Tensor.as_subclass(tensor, torch.Tensor)
        is_dense = plain.layout == torch.strided and not (plain.is_nested or plain.is_quantized)
        if not plain.is_cpu or plain.requires_grad or not is_dense:
            raise TypeError("a tensor is on a GPU, needs gradients or is not dense")
        size = plain.element_size()
        self._note(plain.data_ptr(), plain.shape, [size * each for each in plain.stride()], size)
        dense = plain.resolve_conj().resolve_neg().clone()
        content = ctypes.string_at(dense.data_ptr(), dense.numel() * size)
        layout = dense.dtype, tuple(dense.shape), dense.stride()
        return (
            _load_tensor,
            (content, *layout, type(tensor)),
            vars(tensor) or None,
            None,
            None,
            _set_attributes,
        )

    def _reduce_array(self, array: Any) -> Any:
        self._note(array.ctypes.data, array.shape, array.strides, array.itemsize)
        numpy = sys.modules["numpy"]
        if type(array) not in (numpy.ndarray, numpy.memmap) or array.dtype.kind not in "biufc":
            return NotImplemented
        dense = numpy.array(array, order="K")
        content = bytearray(dense.ravel(order="K").data)
        return numpy.ndarray, (dense.shape, dense.dtype.str, content, 0, dense.strides)

    def _note(self, address: int, shape: Any, strides: Any, item_bytes: int) -> None:
        if 0 not in shape:
            reach = [(length - 1) * stride for length, stride in zip(shape, strides)]
            low, high = sum(min(each, 0) for each in reach), sum(max(each, 0) for each in reach)
            self.spans.append((address + low, address + high + item_bytes))


class _ComparingPickler(_SamplePickler):
    def __init__(self, file: io.BytesIO, decodes_images: bool = True) -> None:
        super().__init__(file, decodes_images)
        # Without this, the bytes would tell two equal strings from one that is used twice.
        self.fast = True

    def _reduce_tensor(self, tensor: Any) -> Any:
        return super()._reduce_tensor(tensor if tensor.is_cpu else tensor.cpu())


def _load_tensor(content: bytes, dtype: Any, shape: Any, strides: Any, kind: Any) -> Any:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), content, len(content))
    return tensor if kind is torch.Tensor else tensor.as_subclass(kind)


def _set_attributes(tensor: Any, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


def sample_to_bytes(value: Any, decodes_images: bool = True) -> bytes | None:
    """`None` if a copy would not behave as the value does."""
    file = io.BytesIO()
    pickler = _SamplePickler(file, decodes_images)
    try:
        pickler.dump(value)
    except Exception:
        return None
    # A change in place reaches all views of the same memory, but only one of their copies.
    return None if _overlap(pickler.spans) else file.getvalue()


def _overlap(spans: list[tuple[int, int]]) -> bool:
    spans = sorted(spans)
    return any(later[0] < earlier[1] for earlier, later in zip(spans, spans[1:]))


def share_memory(one: Any, other: Any) -> bool:
    """Whether a change in place to one of these values, which can be saved, can reach the other."""
    first, second = (_SamplePickler(io.BytesIO(), decodes_images=False) for _ in range(2))
    try:
        first.dump(one)
        second.dump(other)
    except Exception:
        return True
    met, also_met = first.memo.copy(), second.memo.copy()
    common = (met[each][1] for each in met.keys() & also_met.keys())
    if any(not isinstance(each, _UNCHANGING) and _can_change(each) for each in common):
        return True
    return any(_overlap([own, theirs]) for own in first.spans for theirs in second.spans)


def _can_change(value: Any) -> bool:
    return isinstance(value, (list, dict, set, bytearray)) or hasattr(value, "__dict__")


def comparable_bytes(value: Any) -> bytes | None:
    """Equal only for values that are the same in their content, types and memory layout."""
    file = io.BytesIO()
    try:
        _ComparingPickler(file, decodes_images=False).dump(value)
    except Exception:
        return None
    return file.getvalue()


def same_samples(one: Any, other: Any) -> bool:
    """Whether two values are the same in their content, types and memory layout."""
    files = io.BytesIO(), io.BytesIO()
    try:
        for file, value in zip(files, (one, other)):
            _ComparingPickler(file).dump(value)
    except Exception:
        return False
    return files[0].getvalue() == files[1].getvalue()
