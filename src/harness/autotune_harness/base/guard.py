"""Keeps a fault in the harness's own code from reaching the script.

In a trial a fault is a failed trial, which is seen. In a real run it would end days of training.
"""

from __future__ import annotations

import signal
from collections.abc import Callable
from typing import Any

Call = Callable[..., Any]
Handler = Callable[[Exception], None]

# The handler hears of a fault in any monkey patch. With `None`, the fault is raised in the script.
handler: Handler | None = None


def around(wrapper: Call, original: Call, /, *args: Any, **kwargs: Any) -> Any:
    """Calls `wrapper(original, *args, **kwargs)`, under `handler` if there is one."""
    if handler is None:
        return wrapper(original, *args, **kwargs)
    return around_with(handler, wrapper, original, *args, **kwargs)


def run(action: Call, /, *args: Any) -> Any:
    """Calls code that is all ours, under `handler` if there is one. A fault gives `None`."""
    return action(*args) if handler is None else run_with(handler, action, *args)


def run_with(on_fault: Handler, action: Call, /, *args: Any) -> Any:
    try:
        return action(*args)
    except Exception as error:
        if _came_from_signal_handler(error):
            raise
        on_fault(error)
        return None


def around_with(
    on_fault: Handler, wrapper: Call, original: Call, /, *args: Any, **kwargs: Any
) -> Any:
    """If our code in `wrapper` fails, `on_fault` is told, and the caller gets what `original` gave
    or raised. That is called then, if it has not been yet."""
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
        return wrapper(watched, *args, **kwargs)
    except Exception as error:
        if (errors and errors[-1] is error) or _came_from_signal_handler(error):
            raise
        on_fault(error)
        if errors:
            raise errors[-1] from None
    finally:
        # An error's traceback holds this frame, and the cycle would keep tensors alive.
        errors.clear()
    return results[-1] if results else original(*args, **kwargs)


def _came_from_signal_handler(error: Exception) -> bool:
    """A script may raise to save before it is pre-empted, and Python does that in any frame."""
    codes = {_code(signal.getsignal(number)) for number in signal.valid_signals()}
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code not in codes:
        entry = entry.tb_next
    return entry is not None


def _code(function: Any) -> Any:
    """The code object of a function, a method, a `functools.partial` or a callable object."""
    function = getattr(function, "func", function)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
