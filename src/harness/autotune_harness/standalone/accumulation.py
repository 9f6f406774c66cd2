"""Follows gradient accumulation: the passes in each update, and any use of gradients between."""

from __future__ import annotations

import functools
import statistics
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .identity_map import IdentityMap

# An epoch's last update may be short, so the usual length is the median of this many.
_REMEMBERED_UPDATES = 5
# Reads and sets a weight's gradient without telling any `GradientWatch`.
UNWATCHED_GRADIENT: Any = torch.Tensor.grad


class PassCount:
    """Counts a module's passes, to foresee which of them is an update's last."""

    def __init__(self) -> None:
        self.passes = 0
        self._lengths: deque[int] = deque(maxlen=_REMEMBERED_UPDATES)
        self.usual_length = 1

    def begin_pass(self) -> int:
        """How many passes are expected before the next update, this one included."""
        self.passes += 1
        return max(self.usual_length - self.passes + 1, 1)

    def end_update(self) -> None:
        if self.passes:
            self._lengths.append(self.passes)
            self.passes, self.usual_length = 0, statistics.median_high(self._lengths)


class UpdateWatch:
    """Calls `before` and `after` around the steps of each optimizer that trains a module."""

    def __init__(
        self,
        module: nn.Module,
        after: Callable[[], None],
        before: Callable[[], None] = lambda: None,
    ) -> None:
        self._module, self.before, self.after = weakref.ref(module), before, after
        self._trains_module: IdentityMap[bool] = IdentityMap()
        _hook_optimizers()
        _update_watches.append(self)

    def stop(self) -> None:
        if self in _update_watches:
            _update_watches.remove(self)

    def concerns(self, optimizer: Any) -> bool:
        if optimizer not in self._trains_module and (module := self._module()) is not None:
            own = set(map(id, module.parameters()))
            trained = (weight for group in optimizer.param_groups for weight in group["params"])
            self._trains_module[optimizer] = not own.isdisjoint(map(id, trained))
        return bool(self._trains_module.get(optimizer))


_update_watches: list[UpdateWatch] = []


@functools.cache
def _hook_optimizers() -> None:
    """The hooks stay, since torch raises an error if one is removed while it runs them."""

    def tell(event: str, optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            for watch in list(_update_watches):
                if watch.concerns(optimizer):
                    getattr(watch, event)()

    register_optimizer_step_pre_hook(functools.partial(tell, "before"))
    register_optimizer_step_post_hook(functools.partial(tell, "after"))


class GradientWatch:
    """While it runs, `on_use` is called before any code reads or sets `grad` of these weights.

    That lets a fix put off work on the gradients: clipping, logging, a loss scaler and the
    optimizer all go through this attribute, so none of them sees an unfinished gradient."""

    def __init__(self, weights: Iterable[torch.Tensor], on_use: Callable[[], None]) -> None:
        self.weight_ids, self.on_use = set(map(id, weights)), on_use

    def before_use(self, weight: torch.Tensor, is_read: bool) -> None:
        self.on_use()

    def start(self) -> None:
        if not _gradient_watches:
            parameter_class: Any = nn.Parameter
            parameter_class.grad = _WATCHED_GRADIENT
        if self not in _gradient_watches:
            _gradient_watches.append(self)

    def stop(self) -> None:
        if self in _gradient_watches:
            _gradient_watches.remove(self)
            if not _gradient_watches and "grad" in vars(nn.Parameter):
                del nn.Parameter.grad


_gradient_watches: list[GradientWatch] = []


def _use_gradient(access: Callable[..., Any], weight: torch.Tensor, *value: Any) -> Any:
    for watch in list(_gradient_watches):
        if id(weight) in watch.weight_ids:
            watch.before_use(weight, access == UNWATCHED_GRADIENT.__get__)
    return access(weight, *value)


_WATCHED_GRADIENT = property(
    functools.partial(_use_gradient, UNWATCHED_GRADIENT.__get__),
    functools.partial(_use_gradient, UNWATCHED_GRADIENT.__set__),
    functools.partial(_use_gradient, UNWATCHED_GRADIENT.__delete__),
)


def catch_up_backward(
    outputs: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor], keeps_graph: bool = False
) -> None:
    """Does work that the script's earlier backward passes have left. It goes straight to torch's
    engine, so that code which counts calls of `backward` counts as before."""
    engine: Any = torch.autograd.Variable._execution_engine
    options = {"allow_unreachable": True, "accumulate_grad": True}
    engine.run_backward(tuple(outputs), tuple(gradients), keeps_graph, False, (), **options)
