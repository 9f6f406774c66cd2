"""Keeps a fault in the harness's own code from reaching the script."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Call = Callable[..., Any]


def call_guarded(
    on_fault: Callable[[Exception], None],
    around: Call,
    original: Call,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Calls `around(original, *args, **kwargs)`. If our code in it fails, `on_fault` is told, and
    the caller gets what `original` gave or raised. That is called then, if it has not been yet."""
    results: list[Any] = []
    errors: list[Exception] = []

    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            results.append(original(*args, **kwargs))
        except Exception as error:
            errors.append(error)
            raise
        return results[-1]

    try:
        return around(watched, *args, **kwargs)
    except Exception as error:
        if errors and errors[-1] is error:
            # The error's traceback holds this frame, and the cycle would keep tensors alive.
            errors.clear()
            raise
        on_fault(error)
    if errors:
        raise errors.pop()
    return results[-1] if results else original(*args, **kwargs)
