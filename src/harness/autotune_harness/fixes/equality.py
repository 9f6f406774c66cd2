"""Whether two samples or batches are the same in their values, types and memory layout."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

import torch

from ..standalone import digests


def same(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, torch.Tensor):
        alike = _layout(one) == _layout(other)
        return alike and bool(((one == other) | ((one != one) & (other != other))).all())
    if isinstance(one, Mapping):
        return list(one) == list(other) and same(list(one.values()), list(other.values()))
    if isinstance(one, (list, tuple)):
        return len(one) == len(other) and all(map(same, one, other))
    if digests.is_scalar(one):
        return bool(digests.scalar_digest(one) == digests.scalar_digest(other))
    # An array or a picture.
    if hasattr(one, "tobytes"):
        return _content(one) == _content(other)
    if hasattr(one, "__dict__") and pickle.dumps(one) != pickle.dumps(other):
        return same(vars(one), vars(other))
    return pickle.dumps(one) == pickle.dumps(other)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
    return tensor.dtype, tensor.device, tensor.shape, [d for d in order if tensor.shape[d] > 1]


def _content(value: Any) -> list[Any]:
    return [*(getattr(value, name, None) for name in ("shape", "size", "dtype")), value.tobytes()]
