"""Sees whether a batch was given to a model, and whether that recorded a graph for nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.utils.hooks import RemovableHandle

from . import nested
from .patching import Call, wrap_operator


class ModelCalls:
    """Any module counts, since a script may validate a copy of its model, or a part of it."""

    def __init__(self, on_return: Callable[[], None]) -> None:
        self._on_return = on_return
        self._hook: RemovableHandle | None = None
        self._called = self._recorded = self._used = False
        wrap_operator(torch.autograd, "grad", self._differentiate)

    def watch(self) -> None:
        self._hook = self._hook or register_module_forward_hook(self._see)
        self._used = False

    def forget(self) -> tuple[bool, bool]:
        """Ends the watch. Says whether a module was called, and whether it left an unused graph."""
        if self._hook is not None:
            self._hook.remove()
        seen = self._called, self._recorded and not self._used
        self._hook, self._called, self._recorded = None, False, False
        return seen

    def note(self) -> None:
        """A module has returned. The watch itself cannot see into one that is compiled in place."""
        self._called |= self._hook is not None
        self._on_return()

    def _see(self, _module: Any, _inputs: Any, output: Any) -> None:
        if not torch.compiler.is_compiling():
            self.note()
            self._recorded |= any(each.grad_fn is not None for each in nested.tensors(output))

    def _differentiate(self, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        self._used = True
        return original(*args, **kwargs)
