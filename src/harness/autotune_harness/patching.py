"""Wraps other people's functions, now or as soon as their module has been imported."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import MethodType, ModuleType
from typing import Any

Call = Callable[..., Any]


def wrap(owner: Any, name: str, around: Call) -> None:
    """Makes `owner.name(*args)` call `around(original, *args)`, keeping its signature."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def wrap_operator(owner: Any, name: str, around: Call) -> None:
    """The same for a function that is passed to a tensor subclass's `__torch_function__`."""
    setattr(owner, name, _Operator(getattr(owner, name), around))


class _Operator:
    """Equals the function that it replaces.

    torchvision's masks and torch's lazy parameters look the called function up in a collection that
    was filled at import. After a plain wrapper, `mask.to(...)` would no longer return a mask.
    """

    def __init__(self, original: Call, around: Call) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._around = original, around

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)

    def __get__(self, instance: Any, _owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __eq__(self, other: object) -> bool:
        return other is self or self._original == other

    def __hash__(self) -> int:
        return hash(self._original)


def precede(owner: Any, name: str, notice: Call) -> None:
    """Calls `notice` with the positional arguments before each call of `owner.name`."""

    def around(original: Call, /, *args: Any, **kwargs: Any) -> Any:
        notice(*args)
        return original(*args, **kwargs)

    wrap(owner, name, around)


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Calls `action` once the module has run, and before its importer goes on."""

    def execute(original: Call, module: ModuleType) -> None:
        original(module)
        action(module)

    if name in sys.modules:
        action(sys.modules[name])
    else:
        around_import(name, execute)


def around_import(name: str, around: Call) -> None:
    """Makes the module's first import call `around(execute, module)`."""
    sys.meta_path.insert(0, _Watcher(name, around))


class _Watcher:
    def __init__(self, name: str, around: Call) -> None:
        self._name = name
        self._around = around
        self._idle = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._idle:
            return None
        from importlib.util import find_spec

        self._idle = True
        try:
            spec = find_spec(name)
        finally:
            self._idle = False
        if spec is not None and spec.loader is not None:
            wrap(spec.loader, "exec_module", self._execute)
        return spec

    def _execute(self, original: Call, module: ModuleType) -> None:
        if module.__name__ != self._name or self._idle:
            original(module)
            return

        def execute(module: ModuleType) -> None:
            original(module)
            # Not before, since an import that fails may be tried again.
            self._idle = True

        self._around(execute, module)
