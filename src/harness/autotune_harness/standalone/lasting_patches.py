"""Changes torch for the rest of the process. A trial passes an object that can also undo that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol


class Patches(Protocol):
    def set(self, holder: Any, name: str, value: Any) -> object:
        """Sets an attribute."""

    def wrap(self, holder: Any, name: str, around: Callable[..., Any]) -> None:
        """Makes `holder.name(*args)` call `around(original, *args)`."""

    def lasting_hook(self, register: Callable[..., Any], hook: Callable[..., Any]) -> None:
        """Adds a hook through one of torch's `register_..._hook` functions."""

    def on_undo(self, what: str, undo: Callable[[], object]) -> None:
        """Records a change that the caller has made."""


class LastingPatches:
    def set(self, holder: Any, name: str, value: Any) -> None:
        setattr(holder, name, value)

    def wrap(self, holder: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(holder, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        setattr(holder, name, wrapper)

    def lasting_hook(self, register: Callable[..., Any], hook: Callable[..., Any]) -> None:
        register(hook)

    def on_undo(self, what: str, undo: Callable[[], object]) -> None:
        """Nothing is undone."""
