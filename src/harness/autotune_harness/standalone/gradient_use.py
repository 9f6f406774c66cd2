"""Tells when the script uses the gradients of some weights, and hides that others are frozen.

Autograd sees a frozen weight as it is. To the script it still requires a gradient, so a later
optimizer that is built from `requires_grad`, or a saved copy of the model, is what it would be.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from .accumulation import UNWATCHED_GRADIENT, GradientWatch
from .code_names import is_installed, is_ours
from .identity_map import IdentityMap
from .lasting_patches import Patches

# These modules compile a model, and need to know what autograd will do.
_COMPILER_MODULES = ("torch._", "torch.fx.")
# `Module.zero_grad` and `Module.to` only clear and move gradients.
_MODULE_METHODS = "torch.nn.modules.module"
_DISTRIBUTING_MODULES = ("torch.nn.parallel.distributed", "torch.distributed.")
_OWN_REQUIRES_GRAD: Any = torch.Tensor.requires_grad


def graph_nodes(roots: Iterable[Any]) -> Iterator[Any]:
    """The nodes of autograd's graph that these lead to."""
    waiting = [each for each in roots if each is not None]
    met = set(waiting)
    while waiting:
        yield (node := waiting.pop())
        following = {each for each, _ in node.next_functions if each is not None} - met
        met |= following
        waiting += following


def graph_leaves(nodes: Iterable[Any]) -> list[torch.Tensor]:
    return [node.variable for node in nodes if node.name() == "torch::autograd::AccumulateGrad"]


class UntrainedWeights(GradientWatch):
    """Weights that get a gradient although no optimizer has them."""

    def __init__(self) -> None:
        super().__init__((), lambda: None)
        # For each of them, what uses its gradient, if anything does.
        self.uses: IdentityMap[str | None] = IdentityMap()
        self._frozen: IdentityMap[None] = IdentityMap()
        # Why freezing has ended for good.
        self.ended_by: str | None = None

    def add(self, weight: torch.Tensor) -> None:
        self.uses[weight] = None
        self.weight_ids.add(id(weight))

    def unused(self) -> list[torch.Tensor]:
        return [weight for weight, use in self.uses.items() if use is None]

    @property
    def has_frozen(self) -> bool:
        return len(self._frozen) > 0

    def freeze_unused(self) -> None:
        for weight in self.unused():
            if _OWN_REQUIRES_GRAD.__get__(weight):
                _OWN_REQUIRES_GRAD.__set__(weight, False)
                UNWATCHED_GRADIENT.__set__(weight, None)
                self._frozen[weight] = None

    def thaw(self) -> list[torch.Tensor]:
        weights, self._frozen = self._frozen.objects(), IdentityMap()
        for weight in weights:
            _OWN_REQUIRES_GRAD.__set__(weight, True)
        return weights

    def note_use(self, weights: Iterable[Any], use: str) -> list[torch.Tensor]:
        """`use` can follow "since". Gives the weights that have been thawed because of it."""
        first = [each for each in weights if each in self.uses and self.uses.get(each) is None]
        use += _users_line() if first else ""
        for weight in first:
            self.uses[weight] = use
        if not any(each in self._frozen for each in first):
            return []
        self.ended_by = use
        print(f"autotune: freeze_untrained is off from here on, since {use}", file=sys.stderr)
        return self.thaw()

    def note_use_behind(self, node: Any, use: str) -> None:
        """An activation has a gradient only as long as something before it has one."""
        leaves = graph_leaves(graph_nodes([node]))
        if all(each in self.uses and self.uses.get(each) is None for each in leaves):
            self.note_use(leaves, use)

    def watch_uses(self, patches: Patches) -> None:
        self.start()
        patches.on_undo("the watch of gradients", self.stop)
        patches.set(nn.Parameter, "requires_grad", property(self._read_flag, self._write_flag))
        patches.wrap(nn.Parameter, "requires_grad_", self._set_flag)
        patches.wrap(torch.autograd, "grad", self._take_gradients)
        for name in ("register_hook", "register_post_accumulate_grad_hook", "retain_grad"):
            patches.wrap(torch.Tensor, name, self._add_hook)
        for name in ("register_full_backward_hook", "register_backward_hook"):
            patches.wrap(nn.Module, name, self._add_module_hook)

    def before_use(self, weight: torch.Tensor, is_read: bool) -> None:
        if is_read and weight in self.uses and self.uses.get(weight) is None:
            # The frame in between is that of the attribute `grad`.
            caller = sys._getframe(2).f_globals.get("__name__", "")
            if not (_sees_autograd(caller) or caller == _MODULE_METHODS):
                for each in self.note_use([weight], "the script reads their gradients"):
                    UNWATCHED_GRADIENT.__set__(each, torch.zeros_like(each))

    def _read_flag(self, weight: torch.Tensor) -> Any:
        if weight in self._frozen:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if caller.startswith(_DISTRIBUTING_MODULES):
                self.note_use([weight], "the ranks exchange their gradients")
            # The compiler builds its guards in code that belongs to no module.
            elif caller and not _sees_autograd(caller):
                return True
        return _OWN_REQUIRES_GRAD.__get__(weight)

    def _write_flag(self, weight: torch.Tensor, value: bool) -> None:
        if not (value and weight in self._frozen):
            self._frozen.pop(weight)
            _OWN_REQUIRES_GRAD.__set__(weight, value)

    def _set_flag(self, original: Any, weight: torch.Tensor, /, requires_grad: bool = True) -> Any:
        if weight not in self._frozen:
            return original(weight, requires_grad)
        self._write_flag(weight, requires_grad)
        return weight

    def _take_gradients(
        self, original: Any, /, outputs: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not torch.compiler.is_compiling() and not isinstance(inputs, dict):
            is_one = isinstance(inputs, (torch.Tensor, torch.autograd.graph.GradientEdge))
            inputs = (inputs,) if is_one else tuple(inputs)
            if sum(map(self._note_wanted, inputs)):
                # The forward pass has run without them.
                kwargs.update(allow_unused=True, materialize_grads=True)
        return original(outputs, inputs, *args, **kwargs)

    def _add_hook(self, original: Any, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._note_wanted(tensor)
        return original(tensor, *args, **kwargs)

    def _add_module_hook(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.note_use(self.unused(), "a hook reads the gradients of a layer")
        return original(*args, **kwargs)

    def _note_wanted(self, tensor: Any) -> bool:
        """The script asks for the gradient of a tensor. Says whether that came too late for it."""
        use = "the script reads gradients that depend on them"
        if not isinstance(tensor, torch.Tensor):
            return False
        if tensor in self.uses:
            return bool(self.note_use([tensor], "the script reads their gradients"))
        if not self.has_frozen:
            if tensor.grad_fn is not None and self.ended_by is None and self.unused():
                self.note_use_behind(tensor.grad_fn, use)
            return False
        if tensor.requires_grad or not tensor.is_floating_point():
            return False
        self.note_use(self.unused(), use)
        tensor.requires_grad_()
        return True


def _sees_autograd(module: str) -> bool:
    return module.startswith(_COMPILER_MODULES) or is_ours(module)


def _users_line() -> str:
    frame: Any = sys._getframe()
    while frame is not None and is_installed(frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None:
        return ""
    return f" ({os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno})"
