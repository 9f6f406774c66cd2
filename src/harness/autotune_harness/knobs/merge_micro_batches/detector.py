"""Finds out whether a script's micro-batches can be merged, and how much time that would save."""

from __future__ import annotations

import contextlib
import math
from time import perf_counter
from typing import Any

import torch
from torch import nn

from ...base.monkey_patches import MonkeyPatches
from ...loop.hooks import LoopHooks
from ...loop.listener import Listener
from ...protocol.inspection import Waste
from ...pytorch import ranks
from ...standalone.accumulation import PassCount
from ...standalone.generators import Generators
from ...standalone.joined_inputs import JoinedInputs
from ...standalone.merge_check import MergeCheck, room_for_merging
from ...standalone.merged_micro_batches import MicroBatchMerger
from ...standalone.module_merger import MOST_MERGED, ModuleMerger
from ...standalone.module_state import ModuleState
from ...standalone.next_inputs import Tensors
from ...standalone.packed_value import PackedValue

# A pass that takes longer keeps its device busy as it is, and would be slow to check.
_LONGEST_PASS_S = 0.3
# The timings are repeated up to this often, until they have taken this long.
_MOST_TIMINGS, _TIMING_S = 5, 0.3


class SmallMicroBatches(Listener):
    """It only counts passes until the script has made two for one update."""

    def __init__(self, loop: LoopHooks, patches: MonkeyPatches) -> None:
        self._loop, self._patches = loop, patches
        self._count, self._passed_at, self._least_pass_s = PassCount(), 0.0, math.inf
        self._learners: dict[int, MicroBatchMerger] = {}
        # The numbers of the models whose micro-batches are worth merging.
        self.gaining_models: list[int] = []
        loop.subscribe(self, patches)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        before, self._passed_at = self._passed_at, perf_counter()
        self._least_pass_s = min(self._least_pass_s, self._passed_at - before)
        self._count.begin_pass()
        if self._count.passes == 2 and not self._learners and not ranks.has_peers():
            for number, route in enumerate(self._loop.models.routes()):
                if route.uncompiled is route.module:
                    self._learners[number] = MicroBatchMerger(route.module, only_learns=True)
                    self._patches.on_undo("the model's calls", self._learners[number].stop)

    def after_update(self, optimizer: Any) -> None:
        self._count.end_update()

    def detect(self, kind: str) -> Waste | None:
        saved_s, detail = 0.0, ""
        for number, learner in self._learners.items():
            learner.stop()
            for module, merger in (
                learner.parts.items() if self._least_pass_s <= _LONGEST_PASS_S else ()
            ):
                # The fix also goes on to the next part if one fails its check, in whatever way.
                with contextlib.suppress(Exception):
                    if (saving := self._saving(module, merger)) is not None:
                        saved_s, detail = saved_s + max(saving[0], 0.0), saving[1]
                        self.gaining_models.append(number)
                        break
        return Waste(kind, self._site(), saved_s, detail) if self.gaining_models else None

    def _site(self) -> str | None:
        tracked = self._loop.loader
        return tracked.origin.site if tracked and tracked.origin else self._loop.models.site()

    def _saving(self, module: nn.Module, merger: ModuleMerger) -> tuple[float, str] | None:
        """The time saved in a step, and the words for the micro-batches."""
        call, passes = merger.first_call, self._count.usual_length
        if merger.rule is None or call is None:
            return None
        inputs = JoinedInputs([each.copies for each in merger.seen], merger.rule.per_sample)
        check = MergeCheck(module, call, inputs, room_for_merging(next(module.parameters())))
        if not check.fits(inputs):
            inputs = inputs.sample()
        weights, began = ModuleState(module).weights, perf_counter()
        apart_s = merged_s = math.inf
        with Generators([]).rewinding(), torch.enable_grad():
            for _ in range(_MOST_TIMINGS):
                apart_s = min(apart_s, self._seconds(module, call, inputs.calls, weights))
                merged_s = min(merged_s, self._seconds(module, call, [inputs.tensors()], weights))
                if perf_counter() - began > _TIMING_S:
                    break
        # Each call has a fixed cost, which all but one of the merged calls are spared.
        call_s = (apart_s - merged_s) / (len(inputs.calls) - 1)
        saved_s = call_s * (1 - 1 / min(passes, MOST_MERGED))
        # With no loader, or with one whose batches the script splits, a step is a whole update.
        saved_s *= 1 if merger.rule.takes_whole_batches else passes
        rows = inputs.rows[0].stop
        return saved_s, f"{passes} micro-batches of {rows} sample{'s' * (rows > 1)}"

    def _seconds(self, module: nn.Module, call: PackedValue, calls: Any, weights: Tensors) -> float:
        """The time of these calls' passes, with the adding up of their gradients."""
        self._loop.device.synchronize()
        began, totals = perf_counter(), None
        for tensors in calls:
            args, kwargs = call.with_tensors(tensors)
            outputs = PackedValue(module._call_impl(*args, **kwargs)).tensors
            sums = [each.sum() for each in outputs if each.requires_grad]
            gradients = torch.autograd.grad(sums, weights, materialize_grads=True)
            totals = gradients if totals is None else [a + b for a, b in zip(totals, gradients)]
        self._loop.device.synchronize()
        return perf_counter() - began
