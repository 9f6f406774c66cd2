"""Validates a script that has no validation loss, on samples that are kept out of its training.

The held-out batches take the place of some of each epoch's batches. They go through the script's
own training step, which computes their loss, but nothing is learnt from them. So the epoch keeps
its length, and the script counts and schedules as it always does.
"""

from __future__ import annotations

import itertools
import random
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.data import dataloader

from ..base.monkey_patches import Call, MonkeyPatches
from ..loop.hooks import LoopHooks
from ..loop.listener import Listener
from ..loop.optimizers import weights_of
from ..pytorch import tensors


class HeldOut(Listener):
    def __init__(self, loop: LoopHooks, samples: int, rounds: int, patches: MonkeyPatches) -> None:
        """The same `samples` come `rounds` times in each epoch."""
        self._loop, self._samples, self._rounds = loop, samples, rounds
        # The running step has a held-out batch.
        self.is_running = False
        self._switched: list[nn.Module] = []
        self._has_gradients = self._has_updated = False
        patches.wrap(dataloader._BaseDataLoaderIter, "_next_index", self._draw)
        patches.wrap(loop, "run_backward", self._run_backward)
        loop.subscribe(self, patches)

    def begin_epoch(self, iterator: Any, loader: Any, batches: int) -> None:
        """Called before the iterator of a training epoch draws any indices."""
        iterator._autotune_held_out = deque[bool]()
        iterator._autotune_batches = self._arrange(iterator, len(loader.dataset), batches)

    @staticmethod
    def has_given(iterator: Any) -> bool:
        """Whether the batch that an iterator has just returned is held out. Ask once for each."""
        flags = vars(iterator).get("_autotune_held_out")
        return bool(flags and flags.popleft())

    def begin_step(self, model: nn.Module) -> None:
        """Only dropout and normalisation change their mode, since a model in evaluation mode may
        return something else, or have no backward pass."""
        self.is_running = True
        for module in model.modules():
            is_normalising = isinstance(module, nn.modules.batchnorm._NormBase)
            if module.training and (is_normalising or "drop" in type(module).__name__.lower()):
                module.training = False
                self._switched.append(module)

    def after_backward(self, loss: torch.Tensor | None) -> None:
        self._has_gradients = not self.is_running or (self._has_gradients and not self._has_updated)
        self._has_updated = False
        while self._switched:
            self._switched.pop().training = True

    def before_update(self, optimizer: Any) -> None:
        """An optimizer leaves a weight without a gradient alone, whatever its momentum or decay."""
        self._has_updated = True
        for weight in () if self._has_gradients else weights_of(optimizer):
            weight.grad = None

    def _run_backward(
        self, run: Call, original: Call, losses: Any, /, *args: Any, **kw: Any
    ) -> None:
        """The pass still runs, since DDP and a loss scaler wait for it."""
        if self.is_running:
            losses = tensors.convert(losses, lambda loss: loss * 0)
        run(original, losses, *args, **kw)

    def _draw(self, original: Call, iterator: Any) -> Any:
        if (batches := vars(iterator).get("_autotune_batches")) is None:
            return original(iterator)
        indices, is_held_out = next(batches)
        iterator._autotune_held_out.append(is_held_out)
        return indices

    def _arrange(self, iterator: Any, length: int, batches: int) -> Iterator[tuple[Any, bool]]:
        """Each round comes at the end of its part of the epoch."""
        drawn, held = iterator._sampler_iter, random.Random(0).sample(range(length), self._samples)
        # The iterator holds this generator, and must be freed as soon as the script drops it.
        del iterator
        first, left_out = next(drawn), set(held)
        size = len(first)
        kept = (each for batch in itertools.chain([first], drawn) for each in batch)
        kept = (each for each in kept if int(each) not in left_out)
        held_batches = [held[start : start + size] for start in range(0, len(held), size)]
        for part in range(self._rounds):
            room = batches * (part + 1) // self._rounds - batches * part // self._rounds
            for _ in range(room - len(held_batches)):
                if indices := list(itertools.islice(kept, size)):
                    yield indices, False
            yield from ((each, True) for each in held_batches)
