"""Reaches the tensors inside a batch or a model's output."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif _is_dataclass_instance(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def dense(value: Any) -> list[torch.Tensor]:
    """Leaves out sparse and nested tensors."""
    return [
        leaf
        for leaf in leaves(value)
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_nested
    ]


def convert(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """The same structure with each tensor changed. A container with no change is kept as it is."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        items = [convert(item, change) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        parts, store = dict(value), type(value).__setitem__
    elif _is_dataclass_instance(value):
        names = [field.name for field in dataclasses.fields(value)]
        parts, store = {name: getattr(value, name) for name in names}, object.__setattr__
    else:
        return value
    result = value
    for key, old in parts.items():
        if (new := convert(old, change)) is not old:
            result = copy.copy(value) if result is value else result
            store(result, key, new)
    return result


def _is_dataclass_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
