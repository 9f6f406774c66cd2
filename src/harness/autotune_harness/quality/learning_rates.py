"""Watches the learning rate that the updates use, and the schedulers that set it."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..base.monkey_patches import MonkeyPatches
from ..loop.hooks import LoopHooks
from ..protocol.quality import Traits

# These schedulers only multiply the optimizer's own rate, unless they are given a least rate.
_MULTIPLYING = {"StepLR", "MultiStepLR", "ExponentialLR", "LambdaLR", "LinearLR", "ConstantLR"}
_MULTIPLYING |= {"MultiplicativeLR", "PolynomialLR", "CosineAnnealingLR"}


class LearningRates:
    """Make it after the knobs are applied, so that it sees the rate as they have scaled it."""

    def __init__(self, loop: LoopHooks, patches: MonkeyPatches) -> None:
        self._loop = loop
        # The highest rate of the first optimizer, in its latest update.
        self.latest: Any = None
        self._updates = self._scheduler_steps = 0
        self._first: Any = None
        self._has_changed, self._only_multiplies = False, True
        patches.lasting_hook(register_optimizer_step_pre_hook, self._note_update)
        patches.call_before(lr_scheduler.LRScheduler, "step", self._note_scheduler)

    def describe(self, traits: Traits) -> None:
        # At the script's end they may be freed already.
        if not (optimizers := list(self._loop.optimizers)):
            return
        is_set_once = len(optimizers) == 1 and all(
            group.get("initial_lr", group.get("lr")) == optimizers[0].defaults.get("lr")
            for group in optimizers[0].param_groups
        )
        is_scheduled = self._scheduler_steps > 0 and self._only_multiplies
        traits.uses_sgd = all(isinstance(each, torch.optim.SGD) for each in optimizers)
        traits.schedules_each_update = self._scheduler_steps > max(self._updates / 2, 2)
        traits.has_proportional_rates = is_set_once and (is_scheduled or not self._has_changed)

    def _note_update(self, optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling() and optimizer in [*self._loop.optimizers][:1]:
            rates = [group["lr"] for group in optimizer.param_groups if group.get("lr") is not None]
            self.latest = max(rates, default=None)
            self._updates += 1
            self._first = self._first if self._updates > 1 else self.latest
            self._has_changed |= type(self.latest) is not float or self.latest != self._first

    def _note_scheduler(self, scheduler: Any, *_: Any) -> None:
        self._scheduler_steps += 1
        multiplies = type(scheduler).__name__ in _MULTIPLYING
        self._only_multiplies &= multiplies and not getattr(scheduler, "eta_min", 0)
