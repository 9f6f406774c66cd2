"""Runs a model once for all the micro-batches of an update, and leaves the loop as it is."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from .accumulation import UpdateWatch
from .identity_map import IdentityMap
from .loaded_batches import LoaderWatch
from .module_merger import ModuleMerger
from .wrapped_methods import wrap_in_class

MergedModel = TypeVar("MergedModel", bound=nn.Module)
MICRO_BATCH_MERGERS: IdentityMap[MicroBatchMerger] = IdentityMap()


def merge_micro_batches(model: MergedModel) -> MergedModel:
    """From the second update on, the model's first call in an update also takes the loader's next
    batches, and the later calls get their rows of that result.

    The script still sees each micro-batch, computes its loss and calls `backward`. So logging,
    schedules and the weight of each sample stay as they are. Merging turns itself off, with a
    message, if a check finds that it changes the outputs or the gradients."""
    if model not in MICRO_BATCH_MERGERS:
        MICRO_BATCH_MERGERS[model] = MicroBatchMerger(model)
    return model


class MicroBatchMerger:
    """A model that returns its loss has no row for each sample. The part that holds most of its
    weights is then merged, such as a transformer without its head."""

    def __init__(self, model: nn.Module, only_learns: bool = False) -> None:
        self._only_learns, self.why_off = only_learns, ""
        self._updates = UpdateWatch(model, self._end_update)
        self._loaders = LoaderWatch()
        self._undoers = [self._updates.stop, self._loaders.stop, self._close]
        # The model and its main parts, outermost first.
        self.parts: IdentityMap[ModuleMerger] = IdentityMap()
        for part in _main_parts(model):
            self.parts[part] = ModuleMerger(self._loaders)
        self._mergers = [merger for _, merger in self.parts.items()]
        for kind in dict.fromkeys(map(type, self.parts.objects())):
            self._undoers.append(
                wrap_in_class(kind, "__call__", functools.partial(self._call, kind))
            )
        weakref.finalize(model, self.stop).atexit = False

    @property
    def is_active(self) -> bool:
        return bool(self._undoers)

    def stop(self) -> None:
        while self._undoers:
            self._undoers.pop()()

    def _call(
        self,
        kind: type,
        original: Callable[..., Any],
        module: nn.Module,
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if (
            torch.compiler.is_compiling()
            or (merger := self.parts.get(module)) is None
            or type(module) is not kind
        ):
            return original(module, *args, **kwargs)
        if not torch.is_grad_enabled():
            self._loaders.forget_latest()
        elif not torch.jit.is_tracing() and self._has_turn(merger):
            self._loaders.expect_passes(merger.count.passes + 1)
            if merger.rule is None:
                merger.observe(module, (args, kwargs))
            elif not self._only_learns:
                answer = merger.answer(module, (args, kwargs), functools.partial(original, module))
                if answer:
                    return answer[0]
        return original(module, *args, **kwargs)

    def _has_turn(self, merger: ModuleMerger) -> bool:
        outer = self._mergers[: self._mergers.index(merger)]
        return not merger.why_off and all(each.why_off or each.rule is None for each in outer)

    def _close(self) -> None:
        for merger in self._mergers:
            merger.close()

    def _end_update(self) -> None:
        self._close()
        for merger in self._mergers:
            merger.end_update()
        reasons = [merger.why_off for merger in self._mergers if merger.why_off]
        if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
            self._turn_off("the script has several ranks")
        elif reasons and all(each.why_off or each.rule is None for each in self._mergers):
            self._turn_off(reasons[-1])

    def _turn_off(self, why: str) -> None:
        self.stop()
        self.why_off = why
        if not self._only_learns:
            print(
                f"autotune: merging micro-batches is off from here on, since {why}", file=sys.stderr
            )


def _main_parts(module: nn.Module) -> Iterator[nn.Module]:
    """The module, its child with over half of its weights, that one's, and so on. A single layer
    is left out, since its inputs do not come from the loader."""
    yield module
    half = sum(each.numel() for each in module.parameters()) / 2
    for child in module.children():
        size = sum(each.numel() for each in child.parameters())
        if size > half and any(True for _ in child.children()):
            yield from _main_parts(child)
            return
