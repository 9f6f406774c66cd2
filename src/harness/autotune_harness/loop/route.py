"""Sends a model's calls through the wrappers that knobs and checks add."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..base import guard
from ..base.monkey_patches import Call, MonkeyPatches

# The attribute in which `Module.compile` puts its result.
_SLOT = "_compiled_call_impl"


class Route:
    """Sits where `Module.compile` puts its result, which leaves the model's class, its state keys
    and its pickles as they were. Only the model refers to it, so the two are freed together."""

    def __init__(self, module: nn.Module, infer: Call, patches: MonkeyPatches) -> None:
        self.module, self._infer = module, infer
        # The user's own module, which is another one where `torch.compile` has wrapped it.
        self.uncompiled: nn.Module = module._modules.get("_orig_mod", module)
        self._compiled_in_place: Call | None = getattr(module, _SLOT)
        self._own_call: Call = self._compiled_in_place or module._call_impl
        self._replacement: tuple[Call, bool] | None = None
        self._wrappers: dict[str, Call] = {}
        self._recover: Call | None = None
        self._rebuild()
        # `vars` is used because a compiled wrapper passes assignments on to the inner module.
        vars(module)[_SLOT] = self
        patches.on_undo_of(self, f"the calls of a {type(module).__name__}", Route._leave)

    @staticmethod
    def of(module: nn.Module) -> Route | None:
        route = getattr(module, _SLOT)
        return route if isinstance(route, Route) else None

    @property
    def compiled_by_script(self) -> bool:
        # A patch's `autocast_model` uses the same attribute, and keeps what was compiled before it.
        compiled = getattr(self._compiled_in_place, "compiled", self._compiled_in_place)
        return self.uncompiled is not self.module or compiled is not None

    @property
    def is_compiled(self) -> bool:
        return self.compiled_by_script if self._replacement is None else self._replacement[1]

    def first_weight(self) -> torch.Tensor:
        weights = list(self.module.parameters())
        return next((weight for weight in weights if weight.requires_grad), weights[0])

    def replace_call(self, call: Call, is_compiled: bool, patches: MonkeyPatches) -> None:
        """Has `call` run the model, inside any wrappers."""
        self._replace((call, is_compiled))
        patches.on_undo_of(self, "what runs a model", lambda route: route._replace(None))

    def wrap(self, name: str, around: Call, patches: MonkeyPatches) -> None:
        """Makes `model(*args)` call `around(call, *args)`, in place of any wrapper of that name."""
        self._wrappers[name] = around
        self._rebuild()
        patches.on_undo_of(self, f"a model's calls, for {name}", lambda route: route._unwrap(name))

    def on_error(self, recover: Call, patches: MonkeyPatches) -> None:
        """If the model's call fails, `recover(error, retry)` raises or gives its result. `retry()`
        makes the same call as the script would without any knob."""
        self._recover = recover
        patches.on_undo_of(self, "a model's errors", lambda route: setattr(route, "_recover", None))

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """For a while, the model is as the script made it."""
        self._leave()
        try:
            yield
        finally:
            vars(self.module)[_SLOT] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.module._call_impl(*args, **kwargs)
        try:
            if torch.is_grad_enabled():
                return self._call(*args, **kwargs)
            return self._infer(self.module, self._call, *args, **kwargs)
        except Exception as error:
            if self._recover is None:
                raise
            return self._recover(error, functools.partial(self._own_call, *args, **kwargs))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy or a pickle of the model gets `None` in its place."""
        return type(None), ()

    def _replace(self, replacement: tuple[Call, bool] | None) -> None:
        self._replacement = replacement
        self._rebuild()

    def _unwrap(self, name: str) -> None:
        self._wrappers.pop(name, None)
        self._rebuild()

    def _rebuild(self) -> None:
        call = self._own_call if self._replacement is None else self._replacement[0]
        if self._replacement and (autocast := getattr(self._compiled_in_place, "around", None)):
            call = functools.partial(autocast, call)
        for around in self._wrappers.values():
            call = functools.partial(guard.around, around, call)
        self._call = call

    def _leave(self) -> None:
        fields = vars(self.module)
        if fields.get(_SLOT) is self:
            del fields[_SLOT]
            if self._compiled_in_place is not None:
                fields[_SLOT] = self._compiled_in_place
