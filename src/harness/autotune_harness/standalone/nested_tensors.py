"""Changes the tensors inside tuples, lists, dictionaries and dataclasses, at any depth."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from types import SimpleNamespace
from typing import Any

import torch


def convert_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """The same structure with each tensor changed. A container with no change is kept as it is."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, (list, tuple)):
        items = [convert_tensors(item, change) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        parts, store = dict(value), type(value).__setitem__
    elif is_dataclass_instance(value):
        names = [field.name for field in dataclasses.fields(value)]
        parts, store = {name: getattr(value, name) for name in names}, object.__setattr__
    elif isinstance(value, SimpleNamespace):
        parts, store = dict(vars(value)), object.__setattr__
    else:
        return value
    result = value
    for key, old in parts.items():
        if (new := convert_tensors(old, change)) is not old:
            result = copy.copy(value) if result is value else result
            store(result, key, new)
    return result


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    convert_tensors(value, note)
    return found


def is_dataclass_instance(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
