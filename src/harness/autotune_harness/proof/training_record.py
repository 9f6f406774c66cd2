"""Records how the script trains: its recipe, and the arithmetic of its first update."""

from __future__ import annotations

import gc
from collections import Counter
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from ..base.monkey_patches import Call, MonkeyPatches
from ..loop.hooks import LoopHooks
from ..loop.listener import Listener
from ..loop.optimizers import weights_of
from ..loop.route import Route
from ..protocol.proof import FirstUpdate
from ..pytorch import ranks, tensors
from ..standalone.generators import seed_global_generators
from ..standalone.identity_map import IdentityMap
from . import summaries
from .batch_order import seed_for
from .timesheet import Timesheet

# These settings choose an optimizer's kernels, and not what it computes.
_NOT_RECIPE = {"params", "param_names", "fused", "foreach", "capturable"}
# Later, a schedule may follow the validation loss, which the two sides need not share.
_STEPS_WITH_LEARNING_RATE = 8
# Later optimizers are mostly more folds or runs of the same training.
_MOST_OPTIMIZERS = 8


class TrainingRecord(Listener):
    """The record also seeds the script's draws, such as dropout's, alike on both sides."""

    def __init__(self, loop: LoopHooks, time: Timesheet, seed: int, patches: MonkeyPatches) -> None:
        self._loop, self._time, self._seed = loop, time, seed
        self.recipe = {"the number of ranks": str(ranks.count())}
        self.learning_rates: list[float] = []
        self.first_update = FirstUpdate()
        self._optimizers: IdentityMap[None] = IdentityMap()
        self._optimizers_seen = 0
        self._has_called_model = False
        # The backward passes by each of the first two updates.
        self._updated_after: list[int] = []
        self._first_call = patches.part("the first call")
        loop.models.for_each(self._watch, patches)
        loop.subscribe(self, patches)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        with self._time.stopped():
            passes = self._loop.backward_passes
            seed_global_generators(seed_for(self._seed, passes))
            if passes <= _STEPS_WITH_LEARNING_RATE:
                groups = (group for each in self._loop.optimizers for group in each.param_groups)
                self.learning_rates.append(max((_rate(group) for group in groups), default=0.0))

    def before_update(self, optimizer: Any) -> None:
        if torch.compiler.is_compiling() or optimizer in self._optimizers:
            return
        self._optimizers[optimizer] = None
        self._optimizers_seen += 1
        with self._time.stopped():
            if self._optimizers_seen == 1 and not self._updated_after:
                self._note_gradients(optimizer)
            if self._optimizers_seen <= _MOST_OPTIMIZERS:
                self._note_optimizer(f"optimizer {self._optimizers_seen}", optimizer)

    def after_update(self, optimizer: Any) -> None:
        updates, passes = self._updated_after, self._loop.backward_passes
        if len(updates) < 2 and passes not in updates:
            updates.append(passes)
            if len(updates) == 2:
                self.recipe["the number of backward passes in an update"] = str(passes - updates[0])

    def _watch(self, route: Route) -> None:
        def call_first(call: Call, /, *args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled():
                return call(*args, **kwargs)
            self._has_called_model, first = True, self.first_update
            with self._time.stopped():
                self._first_call.undo()
                first.weights = summaries.sketch(route.module.parameters())
                first.inputs = summaries.sketch(tensors.dense((args, kwargs)))
                torch.manual_seed(self._seed)
                seed_global_generators(self._seed)
            output = call(*args, **kwargs)
            with self._time.stopped():
                computed = (each for each in tensors.dense(output) if each.requires_grad)
                first.outputs = summaries.sketch(computed)
            return output

        if not self._has_called_model:
            route.wrap("the first call", call_first, self._first_call)

    def _note_gradients(self, optimizer: Any) -> None:
        # The model's order, since a fix may group the optimizer's weights differently.
        trained = {id(weight) for weight in weights_of(optimizer)}
        weights = [each for each in self._loop.models.weights() if id(each) in trained]
        # A fused optimizer is given gradients that are still scaled.
        scale = getattr(optimizer, "grad_scale", None)
        gradients = (weight.grad for weight in weights if weight.grad is not None)
        self.first_update.gradients = summaries.sketch(
            gradients, 1.0 if scale is None else float(scale)
        )

    def _note_optimizer(self, name: str, optimizer: Any) -> None:
        self.recipe[f"the class of {name}"] = type(optimizer).__name__
        # For each setting, the number of weights that have each value.
        settings: dict[str, Counter[str]] = {}
        for group in optimizer.param_groups:
            size = sum(weight.numel() for weight in group["params"] if weight.requires_grad)
            for key in set(group) - _NOT_RECIPE:
                if size and (value := _text(group[key])) is not None:
                    settings.setdefault(key, Counter())[value] += size
        for key, sizes in settings.items():
            values = (f"{value} for {size} weights" for value, size in sorted(sizes.items()))
            self.recipe[f"`{key}` of {name}"] = ", ".join(values)
        schedulers = (each for each in gc.get_objects() if issubclass(type(each), LRScheduler))
        own = [_scheduler(each) for each in schedulers if vars(each).get("optimizer") is optimizer]
        self.recipe[f"the schedule of {name}"] = ", ".join(sorted(own)) or "none"


def _rate(group: dict[str, Any]) -> float:
    rate = group.get("lr")
    return float(rate) if isinstance(rate, (int, float, torch.Tensor)) else 0.0


def _scheduler(scheduler: LRScheduler) -> str:
    public = {key: value for key, value in vars(scheduler).items() if not key.startswith("_")}
    # A list has an item for each of the optimizer's groups.
    texts = {key: _text(value) for key, value in public.items() if not isinstance(value, list)}
    settings = ", ".join(f"{key}={text}" for key, text in sorted(texts.items()) if text is not None)
    return f"{type(scheduler).__name__}({settings})"


def _text(value: Any) -> str | None:
    """`None` for a value that is no number, flag or tuple of those."""
    if isinstance(value, torch.Tensor) and value.numel() == 1:
        value = value.item()
    if isinstance(value, (tuple, list)):
        return f"({', '.join(str(_text(item)) for item in value)})"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value) if isinstance(value, int) else None
