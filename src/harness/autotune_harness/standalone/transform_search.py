"""Finds the torchvision transforms that a loader's code can reach, without running that code."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import nn
from torch.utils.data import Dataset

from .code_names import is_installed, is_users_class
from .walk import CONTAINERS, Walk, bound_members, container_kind, is_a, length_of, own_fields

# A longer container holds samples, unless it holds data sets.
_MOST_SETTINGS = 100
# A library's object takes part in loading only if it has one of these.
_LOADING_METHODS = ("__getitem__", "__iter__", "__call__")


def torchvision_name(kind: type) -> str | None:
    """The name of one of torchvision's own classes of transforms, of either version."""
    return kind.__name__ if str(kind.__module__).startswith("torchvision.transforms") else None


def inner_steps(transform: Any) -> list[Any]:
    """The transforms that a container such as `Compose`, `RandomApply` or `Sequential` holds."""
    fields = own_fields(transform)
    if is_a(transform, nn.Module):
        fields = {**fields, **fields.get("_modules", {})}
    steps = fields.get("transforms", transform) if type(fields) is dict else transform
    if is_a(steps, (nn.Sequential, nn.ModuleList)):
        return list(steps._modules.values())
    return list(steps) if steps is not transform and type(steps) in (list, tuple) else []


def loading_objects(*roots: Any) -> list[Any]:
    """The objects that these data sets and functions use, outermost first. The walk leaves models
    out, since a transform in a model is a part of its architecture."""
    if "torchvision.transforms" not in sys.modules:
        return []
    walk, found = Walk(roots, ()), []
    for value in walk:
        is_plain = type(value) in (str, int, float, bool, bytes, type(None))
        if not is_plain and walk.is_new(value) and not _is_model(value):
            found.append(value)
            walk.follow(_used_by(value))
    return found


def _is_model(value: Any) -> bool:
    return is_a(value, nn.Module) and next(nn.Module.parameters(value), None) is not None


def _used_by(value: Any) -> Iterator[Any]:
    kind = type(value)
    if is_a(value, CONTAINERS):
        items = dict.values(value) if is_a(value, dict) else container_kind(value).__iter__(value)
        for item in items:
            if length_of(value) > _MOST_SETTINGS and not is_a(item, Dataset):
                break
            yield item
    elif kind is FunctionType:
        yield from _used_by_function(value)
    elif kind in (staticmethod, classmethod):
        yield value.__func__
    elif bound := bound_members(value):
        yield from (member for _, member in bound)
    elif is_a(value, type):
        for base in filter(is_users_class, value.__mro__):
            yield from vars(base).values()
    elif is_users_class(kind):
        yield from (kind, *own_fields(value).values())
    elif kind in (Namespace, SimpleNamespace) or _takes_part_in_loading(kind):
        yield from own_fields(value).values()


def _takes_part_in_loading(kind: type) -> bool:
    return any(name in vars(base) for base in kind.__mro__ for name in _LOADING_METHODS)


def _used_by_function(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            yield cell.cell_contents
    if is_installed(function.__code__.co_filename):
        return
    yield from (function.__defaults__, function.__kwdefaults__)
    names = sorted(set(_names_in(function.__code__)))
    for value in (function.__globals__.get(name) for name in names):
        yield value
        if type(value) is ModuleType and not is_installed(vars(value).get("__file__")):
            yield from (vars(value).get(name) for name in names)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
