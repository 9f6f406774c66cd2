"""Answers one module's calls within an update from a single call on all their inputs."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .accumulation import PassCount
from .joined_inputs import CannotMerge, JoinedInputs
from .loaded_batches import LoaderWatch
from .merge_check import MergeCheck, room_for_merging
from .merged_pass import MergedPass
from .module_state import ModuleState
from .next_inputs import InputRule, SeenInputs, Tensors, is_same_tensor, learn_input_rule
from .packed_value import PackedValue

# Merging more micro-batches than this gains next to nothing.
MOST_MERGED = 32
# The rule for the inputs is learnt from the last calls of one of the first updates.
_LEARNING_CALLS, _LEARNING_UPDATES = 4, 4
# Training may give weight to a path that did nothing at first, so the check is repeated after 64
# merged calls, after 64 times as many, and so on.
_CHECK_SPACING = 64
# Each part that the script uses earns this much, and each that it does not costs 1. Merging ends
# when it has lost as much as the passes of a few updates.
_CREDIT_FOR_USED_PART, _UPDATES_OF_CREDIT = 0.5, 3


class ModuleMerger:
    def __init__(self, loaders: LoaderWatch) -> None:
        self._loaders, self.count = loaders, PassCount()
        self.why_off: str | None = None
        self.rule: InputRule | None = None
        # While it learns: the latest calls, the first one's arguments, and the module's state then.
        self.seen: deque[SeenInputs] = deque(maxlen=_LEARNING_CALLS)
        self.first_call: PackedValue | None = None
        self._state: ModuleState | None = None
        self._is_steady = self._is_training = self._accumulates = True
        self._updates_seen = 0
        self._pass: MergedPass | None = None
        # The form and the tensors of the calls that the open pass has yet to answer.
        self._form: Any = None
        self._expected: deque[Tensors] = deque()
        self._check: MergeCheck | None = None
        self._room_bytes: float | None = None
        self._merged_calls, self._check_due, self._credit = 0, 0, math.inf

    def observe(self, module: nn.Module, arguments: Any) -> None:
        """Learns from a call that runs as the script has it."""
        self.count.passes += 1
        self._is_training = module.training
        # Until the script accumulates, which it may begin to do late, its calls are only counted.
        if self.count.passes == 1 and not self._accumulates:
            return
        try:
            call = PackedValue(arguments)
            if self.first_call is None or self._state is None:
                self.first_call, self._state = call, ModuleState(module)
            self._is_steady &= call.form == self.first_call.form and self._state.is_unchanged()
            self._is_steady &= not any(each.requires_grad for each in call.tensors)
            self.seen.append(SeenInputs(call.tensors))
        except Exception:
            self._is_steady = False

    def answer(self, module: nn.Module, arguments: Any, run: Callable[..., Any]) -> list[Any]:
        """The call's result, or nothing if it has to run as the script has it."""
        # A script may validate with gradients on.
        if module.training != self._is_training:
            return []
        remaining = self.count.begin_pass()
        try:
            call = PackedValue(arguments)
            if not self._is_expected(call):
                self.close()
                if remaining > 1 and self.why_off is None:
                    self._merge(module, call, min(remaining, MOST_MERGED), run)
        except CannotMerge as why:
            self.why_off = str(why)
        except Exception as error:
            self.close()
            self.why_off = f"merging failed with {type(error).__name__}: {error}".split("\n")[0]
        if self._pass is None:
            return []
        self._expected.popleft()
        return [self._pass.next_output()]

    def close(self) -> None:
        """Ends the open pass, so that the weights' gradients are complete."""
        merged, self._pass, self._state = self._pass, None, None
        if merged is not None:
            merged.close()
            self._expected.clear()
            self._add_credit(_CREDIT_FOR_USED_PART * merged.given - merged.left)

    def end_update(self) -> None:
        if self.rule is None and self.why_off is None and self.count.passes:
            self._learn()
        self.count.end_update()

    def _learn(self) -> None:
        self._accumulates = self.count.passes > 1
        self._updates_seen += self._accumulates
        if self._is_steady and len(self.seen) > 1:
            self.rule = learn_input_rule(list(self.seen), self._loaders)
        if self.rule is not None:
            return
        if self._updates_seen >= _LEARNING_UPDATES:
            self.why_off = (
                "the model's inputs cannot be told from the loader's batches"
                if self._is_steady
                else "the model or its other arguments change between micro-batches"
            )
        self.seen.clear()
        self.count, self.first_call, self._is_steady = PassCount(), None, True

    def _is_expected(self, call: PackedValue) -> bool:
        if self._pass is None or self._state is None or not self._pass.can_go_on:
            return False
        is_alike = call.form == self._form and self._state.is_unchanged()
        return is_alike and all(map(is_same_tensor, call.tensors, self._expected[0]))

    def _merge(
        self, module: nn.Module, call: PackedValue, count: int, run: Callable[..., Any]
    ) -> None:
        state, rule = ModuleState(module), self.rule
        if rule is None or self.first_call is None or state.has_hooks or not state.weights:
            return
        # The rule says nothing of a call with other kinds of tensors.
        is_known = call.form[-1] == self.first_call.form[-1]
        following = rule.following(call.tensors, count - 1) if is_known else None
        if not following:
            self._add_credit(-1 if following is None else 0)
            return
        inputs = JoinedInputs([call.tensors, *following], rule.per_sample)
        check = self._checked(module, state, call, inputs)
        while len(inputs.calls) > 1 and not check.fits(inputs):
            inputs = JoinedInputs(inputs.calls[: (len(inputs.calls) + 1) // 2], rule.per_sample)
        if len(inputs.calls) == 1:
            return
        tensors = inputs.tensors()
        args, kwargs = call.with_tensors(tensors)
        # With these hooks, a script may swap other weights in and out before the backward pass.
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
            output = PackedValue(run(*args, **kwargs))
        self._merged_calls += 1
        # A script may skip a micro-batch whose loss is NaN. Merged, it would spoil the others.
        if not all(each.detach().sum(dtype=torch.float32).isfinite() for each in output.tensors):
            self._add_credit(-len(inputs.calls))
            return
        numbers = range(len(inputs.calls))
        places = [[inputs.output_place(n, each) for each in check.follows] for n in numbers]
        self._expected = deque(
            [each[inputs.input_place(n, i)] for i, each in enumerate(tensors)] for n in numbers
        )
        self._pass, self._form, self._state = (
            MergedPass(output, places, state.weights),
            call.form,
            state,
        )

    def _checked(
        self, module: nn.Module, state: ModuleState, call: PackedValue, inputs: JoinedInputs
    ) -> MergeCheck:
        if self._room_bytes is None:
            self._room_bytes = room_for_merging(state.weights[0])
        is_due = self._merged_calls >= self._check_due
        if self._check is None or is_due or not self._check.covers(state, call, inputs):
            self._check = MergeCheck(module, call, inputs, self._room_bytes)
            self._check_due = _CHECK_SPACING * max(self._merged_calls, 1)
        return self._check

    def _add_credit(self, amount: float) -> None:
        self._credit = min(self._credit + amount, _UPDATES_OF_CREDIT * self.count.usual_length)
        if self._credit < 0:
            self.why_off = self.why_off or "the script's calls and gradients could not be foreseen"
