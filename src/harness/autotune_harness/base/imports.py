"""Acts on a module as soon as the script imports it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from time import perf_counter
from types import ModuleType

from .monkey_patches import Call, MonkeyPatches

_patches = MonkeyPatches("imports")
# The time that each action has taken. The longest action loads the harness.
actions_s: list[float] = []


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Calls `action` once the module has run, and before its importer goes on."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _patches.permanent(f"the import of {name}")
        sys.meta_path.insert(0, _ImportHook(name, action))


class _ImportHook:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._action = action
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
            _patches.wrap(spec.loader, "exec_module", self._execute)
        return spec

    def _execute(self, original: Call, module: ModuleType) -> None:
        original(module)
        if module.__name__ == self._name and not self._idle:
            # The hook stays on until here, since an import that fails may be tried again.
            self._idle = True
            began = perf_counter()
            self._action(module)
            actions_s.append(perf_counter() - began)
