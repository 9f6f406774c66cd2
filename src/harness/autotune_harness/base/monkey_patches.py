"""Every change that the harness makes to torch, to Python or to the script's objects.

Each goes through a `MonkeyPatches`, which can undo it and which lists it under `AUTOTUNE_DEBUG=1`.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from . import guard, log

Call = Callable[..., Any]

_ABSENT = object()
# For each patched attribute, by the id of its holder and its name: the patches, oldest first.
_stacks: dict[tuple[int, str], list[Replacement]] = {}
# Python cannot remove a fork hook, so it gets one that runs all of these.
_fork_actions: dict[object, Callable[[], object]] = {}
os.register_at_fork(after_in_child=lambda: [action() for action in list(_fork_actions.values())])


class Replacement:
    """One new value of an attribute. The holder is kept alive, so it must be a long-lived one."""

    def __init__(self, holder: Any, name: str, essential: bool) -> None:
        self._holder, self._name, self.essential = holder, name, essential
        self._previous = self._current()
        self._value: Any = None
        self.active = True

    def install(self, value: Any) -> None:
        self._value = value
        setattr(self._holder, self._name, value)
        _stacks.setdefault((id(self._holder), self._name), []).append(self)

    def undo(self) -> None:
        """A value under a later patch is only switched off, and goes when that patch does."""
        self.active = False
        stack = _stacks[id(self._holder), self._name]
        while stack and not stack[-1].active:
            top = stack.pop()
            # What the script or a library has put there since is theirs to keep.
            if top.is_in_place:
                top.lift()

    @property
    def is_in_place(self) -> bool:
        return self._current() is self._value

    def lift(self) -> None:
        """Puts the earlier value back, until `reinstall`."""
        if self._previous is _ABSENT:
            delattr(self._holder, self._name)
        else:
            setattr(self._holder, self._name, self._previous)

    def reinstall(self) -> None:
        if self in _stacks[id(self._holder), self._name]:
            setattr(self._holder, self._name, self._value)

    def _current(self) -> Any:
        """The holder's own value. One from its class counts as absent, unless it is a property."""
        holder, name = self._holder, self._name
        if hasattr(vars(type(holder)).get(name), "__set__"):
            return getattr(holder, name)
        return vars(holder).get(name, _ABSENT)


@contextlib.contextmanager
def all_lifted() -> Iterator[None]:
    """For a while, every patched attribute has its own value again, but for the essential ones."""
    with contextlib.ExitStack() as restoring:
        for stack in list(_stacks.values()):
            for replacement in reversed(stack):
                if replacement.is_in_place and not replacement.essential:
                    replacement.lift()
                    restoring.callback(replacement.reinstall)
        yield


class _Operator:
    """A wrapper that equals the function which it replaces.

    torchvision's masks and torch's lazy parameters look the called function up in a collection that
    was filled at import. After a plain wrapper, `mask.to(...)` would no longer return a mask.
    """

    def __init__(self, original: Call, wrapper: Call) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._wrapper = original, wrapper

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(*args, **kwargs)

    def __get__(self, instance: Any, _owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __eq__(self, other: object) -> bool:
        return other is self or self._original == other

    def __hash__(self) -> int:
        return hash(self._original)


class MonkeyPatches:
    """The changes of one owner, such as a knob. Owners may undo theirs in any order."""

    def __init__(self, owner: str, essential: bool = False) -> None:
        """Monkey patches that protect files and servers are `essential`, and are never lifted."""
        self._owner, self._essential = owner, essential
        self._undoers: list[tuple[str, Callable[[], object]]] = []
        self._exit_actions: list[Callable[[], object]] = []

    def part(self, owner: str) -> MonkeyPatches:
        """Monkey patches that can be undone alone, and are undone with these at the latest."""
        part = MonkeyPatches(owner)
        self._undoers.append((f"the patches of {owner}", part.undo))
        return part

    def set(self, holder: Any, name: str, value: Any) -> Replacement:
        """Sets an attribute of a module, a class or one of the harness's own objects."""
        replacement = self._replacement(holder, name)
        replacement.install(value)
        return replacement

    def wrap(self, holder: Any, name: str, around: Call) -> None:
        """Makes `holder.name(*args)` call `around(original, *args)`, keeping its signature."""
        self._wrap(holder, name, around, lambda original, new: functools.wraps(original)(new))

    def wrap_operator(self, holder: Any, name: str, around: Call) -> None:
        """Like `wrap`, for a function that goes to a tensor subclass's `__torch_function__`."""
        self._wrap(holder, name, around, _Operator)

    def call_before(self, holder: Any, name: str, notice: Call) -> None:
        """Calls `notice` with the positional arguments before each call of `holder.name`."""

        def around(original: Call, /, *args: Any, **kwargs: Any) -> Any:
            notice(*args)
            return original(*args, **kwargs)

        self.wrap(holder, name, around)

    def hook(self, register: Call, hook: Call) -> None:
        """Adds a hook through one of torch's `register_..._hook` functions."""
        self.on_undo(register.__name__, register(hook).remove)

    def lasting_hook(self, register: Call, hook: Call) -> None:
        """Like `hook`, but undoing only switches the hook off. torch raises an error if one of its
        global hooks is removed while it runs them."""
        active = True

        def run(*args: Any) -> Any:
            if not active:
                return None
            return hook(*args) if guard.handler is None else guard.run(hook, *args)

        def switch_off() -> None:
            nonlocal active
            active = False

        register(run)
        self.on_undo(register.__name__, switch_off)

    def on_undo(self, what: str, undo: Callable[[], object]) -> None:
        """Records a change that the caller has made."""
        self._log("patches", what)
        self._undoers.append((what, undo))

    def on_undo_of(self, changed: Any, what: str, undo: Call) -> None:
        """Records a change to an object of the script's, without keeping that alive. `undo` is
        given the object, and must not refer to it."""
        reference = weakref.ref(changed)
        self.on_undo(what, lambda: (alive := reference()) is None or undo(alive))

    def after_fork(self, action: Callable[[], object]) -> None:
        key = object()
        _fork_actions[key] = action
        self.on_undo("os.register_at_fork", lambda: _fork_actions.pop(key))

    def at_exit(self, action: Callable[[], object]) -> None:
        """The action runs when this process exits, and not when one of its forks does."""
        pid = os.getpid()

        def run() -> None:
            if os.getpid() == pid:
                action()

        atexit.register(run)
        self._exit_actions.append(run)
        self.on_undo("atexit.register", lambda: atexit.unregister(run))

    def run_exit_actions(self) -> None:
        """Acts as if the script had ended."""
        while self._exit_actions:
            self._exit_actions.pop()()

    def audit(self, hook: Callable[[str, tuple[Any, ...]], None]) -> None:
        self.permanent("sys.addaudithook")
        sys.addaudithook(hook)

    def permanent(self, what: str) -> None:
        """Lists a change that cannot be undone."""
        self._log("patches, for good,", what)

    def undo(self) -> None:
        while self._undoers:
            what, undo = self._undoers.pop()
            self._log("undoes", what)
            guard.run(undo)

    def _replacement(self, holder: Any, name: str) -> Replacement:
        replacement = Replacement(holder, name, self._essential)
        self.on_undo(
            f"{getattr(holder, '__name__', type(holder).__name__)}.{name}", replacement.undo
        )
        return replacement

    def _wrap(self, holder: Any, name: str, around: Call, with_signature: Call) -> None:
        original, replacement = getattr(holder, name), self._replacement(holder, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not replacement.active:
                return original(*args, **kwargs)
            if guard.handler is None:
                return around(original, *args, **kwargs)
            return guard.around_with(guard.handler, around, original, *args, **kwargs)

        replacement.install(with_signature(original, wrapper))

    def _log(self, verb: str, what: str) -> None:
        if log.DEBUGGING:
            log.say(f"[{self._owner}] {verb} {what}")
