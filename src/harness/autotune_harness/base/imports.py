"""Acts on a module as soon as the script imports it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from .patches import Call, Patches

_patches = Patches("imports")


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
    _patches.permanent(f"the import of {name}")
    sys.meta_path.insert(0, _ImportHook(name, around))


class _ImportHook:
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
            _patches.wrap(spec.loader, "exec_module", self._execute)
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
