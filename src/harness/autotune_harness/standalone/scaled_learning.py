"""Adapts the learning rate and its schedule to another batch size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch.optim import lr_scheduler
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .identity_map import IdentityMap
from .lasting_patches import LastingPatches, Patches

# The factors that are in effect.
LEARNING_RATE_FACTORS: list[float] = []
SCHEDULE_FACTORS: list[float] = []


def scale_learning_rate(factor: float, patches: Patches | None = None) -> None:
    """Each update uses `factor` times the rate that the script or its scheduler has set. Between
    updates the optimizer holds the script's own rate, so logs and checkpoints show that one."""
    patches = patches or LastingPatches()
    # For each running step, the groups that it has scaled. A subclass's step calls its parent's.
    running: list[list[tuple[dict[str, Any], Any]]] = []

    def scale(optimizer: Any, *_: Any) -> None:
        groups = [] if running else optimizer.param_groups
        running.append([(group, group["lr"]) for group in groups if group.get("lr") is not None])
        for group, own in running[-1]:
            group["lr"] = own * factor

    def restore(*_: Any) -> None:
        for group, own in running.pop() if running else ():
            group["lr"] = own

    patches.lasting_hook(register_optimizer_step_pre_hook, scale)
    patches.lasting_hook(register_optimizer_step_post_hook, restore)
    _note_factor(LEARNING_RATE_FACTORS, factor, patches)


def speed_up_schedule(factor: float, patches: Patches | None = None) -> None:
    """A scheduler that is stepped after each update goes `factor` steps each time, so that it keeps
    its course in samples. One that is stepped less often, as after each epoch, stays as it is."""
    patches, pace = patches or LastingPatches(), _SchedulePace(factor)
    patches.lasting_hook(register_optimizer_step_post_hook, pace.count_update)
    for kind in list(vars(lr_scheduler).values()):
        is_scheduler = isinstance(kind, type) and issubclass(kind, lr_scheduler.LRScheduler)
        if is_scheduler and "step" in vars(kind):
            patches.wrap(kind, "step", pace.step)
    _note_factor(SCHEDULE_FACTORS, factor, patches)


def _note_factor(factors: list[float], factor: float, patches: Patches) -> None:
    factors.append(factor)
    patches.on_undo("a factor for another batch size", functools.partial(factors.remove, factor))


class _SchedulePace:
    def __init__(self, factor: float) -> None:
        self._factor, self._is_stepping = factor, False
        # Each optimizer's updates since a scheduler's step, and the steps that each is owed.
        self._updates: IdentityMap[int] = IdentityMap()
        self._owed: IdentityMap[float] = IdentityMap()

    def count_update(self, optimizer: Any, *_: Any) -> None:
        self._updates[optimizer] = (self._updates.get(optimizer) or 0) + 1

    def step(self, step: Callable[..., Any], scheduler: Any, /, *args: Any, **kwargs: Any) -> Any:
        optimizer = getattr(scheduler.optimizer, "optimizer", scheduler.optimizer)
        updates = self._updates.pop(optimizer)
        # An optimizer's subclass counts each update twice.
        if self._is_stepping or args or kwargs or updates not in (1, 2):
            return step(scheduler, *args, **kwargs)
        steps, self._owed[scheduler] = divmod((self._owed.get(scheduler) or 0) + self._factor, 1)
        self._is_stepping = True
        try:
            for _ in range(int(steps)):
                # `OneCycleLR` raises an error beyond its last step.
                if getattr(scheduler, "last_epoch", 0) != getattr(scheduler, "total_steps", None):
                    step(scheduler)
        finally:
            self._is_stepping = False
        return None
