"""Short values that change when an object's content does."""

from __future__ import annotations

import array
import ctypes
import enum
import itertools
import pathlib
import pickle
import sys
import zlib
from collections.abc import Callable, Collection, Iterable, Reversible
from typing import Any

import torch

from .walk import is_a

_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum, pathlib.PurePath)
_BUFFERS = (bytearray, array.array, ctypes.Array, ctypes._SimpleCData)
SAMPLED_ELEMENTS = 1 << 14
_RECORD_FIELDS = 16
# A dictionary cannot be sliced, so its sample is taken by passing this many items from each end.
_MOST_PASSED_ITEMS = 500_000


def is_scalar(value: Any) -> bool:
    return is_a(value, _SCALARS) or _is_numpy(value, "generic")


def scalar_digest(value: Any) -> Any:
    # Unlike NaN, its text equals itself.
    return value if type(value) in (str, bytes, int) else repr(value)


def is_array(value: Any) -> bool:
    return is_a(value, (torch.Tensor, *_BUFFERS)) or _is_numpy(value, "ndarray")


def size_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return int(value.numel() * value.element_size())
    return memoryview(value).nbytes if isinstance(value, _BUFFERS) else int(value.nbytes)


def array_digest(value: Any, most_bytes: float) -> Any:
    """An array or tensor that is larger than `most_bytes` is sampled."""
    whole = size_bytes(value) <= most_bytes
    if isinstance(value, torch.Tensor):
        return _tensor_digest(value, whole)
    if isinstance(value, _BUFFERS):
        raw = memoryview(value)
        return zlib.crc32(raw if whole else raw.cast("B")[:: _sample_stride(raw.nbytes)].tobytes())
    if _is_numpy(value, "memmap") and value.filename and (value.mode == "r" or not whole):
        # Looking at the values would read from storage.
        return value.shape, str(value.filename), value.ctypes.data
    if not whole:
        return value.shape, zlib.crc32(value.flat[:: _sample_stride(value.size)].tobytes())
    in_place = value.flags.c_contiguous and value.dtype.kind in "biufc"
    return value.shape, zlib.crc32(value if in_place else value.tobytes())


def in_shared_memory(value: Any) -> bool:
    """Whether an array is in memory that forked processes share."""
    if isinstance(value, torch.Tensor):
        return bool(value.is_cpu and value.layout == torch.strided and value.is_shared())
    if isinstance(value, _BUFFERS):
        # `multiprocessing` keeps its shared block there.
        return hasattr(value, "_wrapper")
    if _is_numpy(value, "memmap") and value.filename:
        return bool(value.mode != "c")
    base = value.base
    return in_shared_memory(base) if is_array(base) else type(base).__name__ == "mmap"


def sampled_digest(items: Collection[Any], first: int) -> int:
    """Digests a container's items from `first` on. Most of them count by their identity."""
    sample = sampled_items(items, first, _sample_stride(len(items)))
    return hash(tuple([each if type(each) in (int, str) else _identity(each) for each in sample]))


def sampled_items(items: Any, first: int, stride: int) -> Iterable[Any]:
    """A fork copies the page of each item that it passes, so a sequence is sliced, and the middle
    of a very long dictionary is left out. A set is in no order, so its start stands for it."""
    if type(items) in (list, tuple):
        sliced: Iterable[Any] = items[first::stride]
        return sliced
    sample = list(itertools.islice(items, first, _MOST_PASSED_ITEMS, stride))
    if (later := len(items) - _MOST_PASSED_ITEMS) > 0 and isinstance(items, Reversible):
        sample += itertools.islice(reversed(items), 0, min(later, _MOST_PASSED_ITEMS), stride)
    return sample


class Checksum:
    """Covers everything in nested lists, tuples, sets and dictionaries, which `pickle` goes through
    quickly. Any other object counts as what `describe` gives for it."""

    def __init__(self, value: Any, describe: Callable[[Any], Any]) -> None:
        class Pickler(pickle.Pickler):
            def reducer_override(self, each: Any) -> Any:
                return NotImplemented if each is tuple else (tuple, (describe(each),))

        self.digest = 0
        pickler = Pickler(self, protocol=4)
        # Otherwise `pickle` notes each object, and the result depends on which ones are shared.
        pickler.fast = True
        pickler.dump(value)

    def write(self, data: bytes) -> None:
        self.digest = zlib.crc32(data, self.digest)


def tensor_version(tensor: torch.Tensor) -> int | None:
    """A count that every change in place through torch raises."""
    return None if tensor.is_inference() else tensor._version


def _identity(value: Any) -> Any:
    """A small record also counts by which values it holds."""
    kind = type(value)
    if kind in (dict, list) and len(value) <= _RECORD_FIELDS:
        return tuple(map(id, value.values() if kind is dict else value))
    return value if kind is float and value == value else id(value)


def _tensor_digest(tensor: torch.Tensor, whole: bool) -> Any:
    plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested
    if not plain or not (whole or tensor.is_contiguous()):
        return id(tensor), tensor_version(tensor)
    flat = tensor.detach().as_subclass(torch.Tensor).reshape(-1)
    sample = (flat if whole else flat[:: _sample_stride(flat.numel())]).contiguous()
    memory = (ctypes.c_char * sample.nbytes).from_address(sample.data_ptr())
    return tuple(tensor.shape), zlib.crc32(memory), None if whole else tensor_version(tensor)


def _sample_stride(count: int) -> int:
    """The stride is odd, so that a table's sample is not all of one column."""
    return count // SAMPLED_ELEMENTS | 1


def _is_numpy(value: Any, kind: str) -> bool:
    return is_a(value, getattr(sys.modules.get("numpy"), kind, ()))
