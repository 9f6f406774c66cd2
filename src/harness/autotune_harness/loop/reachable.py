"""Walks from the script's variables to the objects that its training may change."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from queue import Queue
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from ..base import callsites
from ..frameworks import known

CONTAINERS = (dict, list, deque, set)
_PLAIN_VALUES = (int, float, bool, str, bytes, type(None))
# The items of a longer container are data, and are not looked into.
_MOST_ITEMS = 4096
_MOST_OBJECTS = 200_000
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_HOLD_STATE = (nn.Module, argparse.Namespace, SimpleNamespace)
_SHARED_WITH_THREADS = (
    type(threading.Lock()),
    type(threading.RLock()),
    threading.Thread,
    threading.Event,
    Queue,
)


def project_globals() -> list[dict[str, Any]]:
    """Those of the user's own modules."""
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
    return [vars(each) for each in modules if _is_users(vars(each).get("__file__"))]


def walk(roots: Iterable[Any], left_out: Any = None) -> Iterator[Any]:
    """Each object once, the nearest first. An instance is followed by its `__dict__`."""
    waiting = deque(roots)
    # The objects are kept, so that no id is used twice.
    seen: dict[int, Any] = {id(vars(sys.modules["builtins"])): None, id(left_out): left_out}
    while waiting and len(seen) < _MOST_OBJECTS:
        found = waiting.popleft()
        if type(found) not in _PLAIN_VALUES and id(found) not in seen:
            seen[id(found)] = found
            yield found
            waiting.extend(_parts(found))


def is_a(found: Any, kinds: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, this runs none of a proxy's or a lazy module's code."""
    return issubclass(type(found), kinds)


def _parts(found: Any) -> list[Any]:
    if is_a(found, type):
        return [*vars(found).values(), *found.__bases__] if _is_users(_file_of(found)) else []
    if type(found) is FunctionType:
        own = _is_users(found.__code__.co_filename)
        return [found.__closure__, found.__defaults__, vars(found)] if own else []
    if type(found) is MethodType:
        return [found.__self__]
    if type(found) is functools.partial:
        return [found.func, found.args, found.keywords]
    if type(found) is CellType:
        with contextlib.suppress(ValueError):
            return [found.cell_contents]
    return [*_items(found), *_attributes(found)]


def _items(found: Any) -> list[Any]:
    for kind in (*CONTAINERS, tuple):
        if is_a(found, kind) and kind.__len__(found) <= _MOST_ITEMS:
            return list(dict.values(found) if kind is dict else kind.__iter__(found))
    return []


def _attributes(found: Any) -> list[Any]:
    """Empty for a library's object that may belong to a thread, a log or a connection."""
    kind = type(found)
    if not kind.__dictoffset__ or is_a(found, (ModuleType, Tensor)):
        return []
    try:
        fields = object.__getattribute__(found, "__dict__")
    except AttributeError:
        # A compiled class may keep it to itself, as asyncio's tasks do.
        return []
    file, module = _file_of(kind), str(kind.__module__)
    if _is_users(file) or known.owns(module) or is_a(found, _HOLD_STATE):
        return [fields, kind]
    is_standard = not file or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)
    if is_standard or module.startswith("torch._") or callsites.is_in_harness(module):
        return []
    return [] if any(is_a(each, _SHARED_WITH_THREADS) for each in fields.values()) else [fields]


def _file_of(kind: type) -> str | None:
    module = sys.modules.get(str(kind.__module__))
    return vars(module).get("__file__") if module is not None else None


def _is_users(file: Any) -> bool:
    return isinstance(file, str) and not callsites.is_library(file)
