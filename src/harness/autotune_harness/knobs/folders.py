"""Finds the knobs. Each is a folder of this package, and has that folder's name."""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType
from typing import Literal

from .. import knobs

NAMES = [each.name for each in pkgutil.iter_modules(knobs.__path__) if each.ispkg]


def load(name: str, part: Literal["runtime", "edit"]) -> ModuleType:
    """Only `runtime` imports torch."""
    return importlib.import_module(f"{knobs.__name__}.{name}.{part}")
