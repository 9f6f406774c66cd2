"""Wraps a method of a class, in a way that can be taken back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def wrap_in_class(kind: Any, name: str, around: Callable[..., Any]) -> Callable[[], None]:
    """Makes `instance.name(*args)` call `around(method, instance, *args)`, and gives the function
    that undoes this. The instances are untouched, so they are saved and copied as before."""
    own, is_active = vars(kind).get(name), True

    def inherited(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(kind, instance), name)(*args, **kwargs)

    def wrapper(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_active:
            return (own or inherited)(instance, *args, **kwargs)
        return around(own or inherited, instance, *args, **kwargs)

    def undo() -> None:
        nonlocal is_active
        is_active = False
        # A later wrapper calls this one, which then stays in place and only passes calls on.
        if vars(kind).get(name) is not wrapper:
            return
        if own is None:
            delattr(kind, name)
        else:
            setattr(kind, name, own)

    setattr(kind, name, wrapper)
    return undo
