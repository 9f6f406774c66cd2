"""Traces the outputs of the models that the script validates, and of some training steps."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..base.monkey_patches import Call, MonkeyPatches
from ..datasets import pictures
from ..loop.hooks import LoopHooks
from ..loop.route import Route
from ..pytorch import tensors
from .traced import ModelCall, trace_outputs, untraced

# Given a module, whether it is evaluated, and the samples and the image size of its inputs: what
# to note of this call. With `None` the call is not traced.
Describe = Callable[[nn.Module, bool, int, "int | None"], "ModelCall | None"]


class OutputTracer:
    """A script may validate a copy of its model, so any outermost module with weights counts.
    Looking at all calls costs time, and is done only from a sign of validation to the next step."""

    def __init__(self, loop: LoopHooks, describe: Describe, patches: MonkeyPatches) -> None:
        self._loop, self._describe, self._patches = loop, describe, patches
        self._is_inside, self._is_watching = False, True
        patches.wrap(loop.models, "call_outermost", self._call)
        patches.call_before(nn.Module, "eval", self.watch)
        loop.models.for_each(self._follow, patches)

    def watch(self, *_: Any) -> None:
        if not self._is_inside:
            self._is_watching = True
            self._loop.models.watch(True)

    def stop_watching(self) -> None:
        # The loop goes on looking for models in its first steps.
        if self._is_watching and not self._loop.is_new:
            self._is_watching = False
            self._loop.models.watch(False)

    def _follow(self, route: Route) -> None:
        def around(call: Call, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_inside or not _is_evaluated(route.module):
                return call(*args, **kwargs)
            self.watch()
            return self._traced(route.module, call, args, kwargs)

        route.wrap("tracing", around, self._patches)

    def _call(self, original: Call, call: Call, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if self._is_inside or next(module.parameters(), None) is None:
            return original(call, module, args, kwargs)
        return self._traced(module, functools.partial(call, module), args, kwargs)

    def _traced(self, module: nn.Module, call: Call, args: Any, kwargs: Any) -> Any:
        args, kwargs = untraced((args, kwargs))
        inputs = [each for each in tensors.dense((args, kwargs)) if each.dim()]
        picture = pictures.largest([each for each in inputs if each.dim() > 3])
        size = None if picture is None else pictures.side(picture)
        samples = max(len(inputs[0]) if inputs else 1, 1)
        noted = self._describe(module, _is_evaluated(module), samples, size)
        self._is_inside = True
        try:
            output = self._loop.models.unwatched(functools.partial(call, *args, **kwargs))
        finally:
            self._is_inside = False
        return output if noted is None else trace_outputs(output, noted)


def _is_evaluated(module: nn.Module) -> bool:
    return not (torch.is_grad_enabled() and module.training)
