"""The state from which every block starts: that of the script just before its first update."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import itertools
from typing import Any

import torch

from ..base import callsites
from ..loop import reachable
from ..loop.hooks import LoopHooks
from ..pytorch import cuda, tensors
from ..standalone.digests import global_generators
from . import stopped_step
from .saved_objects import SavedObjects
from .saved_tensors import SavedTensors
from .training_loop import TrainingLoop


class CannotRestore(Exception):
    """With the reason."""


class StartingState:
    """Make it with no knob applied and no iterator running."""

    def __init__(self, loop: LoopHooks, training: TrainingLoop) -> None:
        self._loop, self._training = loop, training
        optimizers = list(loop.optimizers)
        variables = [each for frame in callsites.frames() for each in frame.f_locals.values()]
        models = [route.module for route in loop.models.routes()]
        loaders = [loader for loader, _ in loop.loaders.built()]
        roots = [*training.prepare(), *optimizers, *models, *loaders, *variables]
        found = list(reachable.walk([*roots, *reachable.project_globals()]))
        if any(type(each) is itertools.cycle for each in found):
            raise CannotRestore("it keeps an `itertools.cycle`, which would keep a block's batches")
        _forget_unfinished_update(found)
        lasting = [*optimizers, *models, *loaders]
        moved = stopped_step.move_to_host(found, training, lasting) if cuda.cards_in_use() else 0
        state = tensors.dense([list(optimizer.state.values()) for optimizer in optimizers])
        trained = [weight for weight in loop.optimizers.weights() if weight.requires_grad]
        self._objects, self._tensors = SavedObjects(found), SavedTensors(found, trained + state)
        self._inference = dict(vars(loop.inference))
        self._generators = SavedObjects(global_generators().values())
        self._cards = {card: torch.cuda.get_rng_state(card) for card in cuda.cards_in_use()}
        self._allocated_bytes = 0
        self.bytes = moved + self._objects.bytes + self._tensors.bytes

    def restore(self, after_failure: bool) -> bool:
        """False if the process is of no more use."""
        loop = self._loop
        self._objects.restore()
        self._tensors.restore()
        self._generators.restore()
        for card, state in self._cards.items():
            torch.cuda.set_rng_state(state, card)
        vars(loop.inference).update(self._inference)
        loop.rewind(self._training.holds)
        # A collection takes as long as a short block, so it waits until garbage holds GPU memory.
        if after_failure or _allocated_bytes() > self._allocated_bytes:
            gc.collect()
            self._allocated_bytes = _allocated_bytes()
        _free_memory()
        return not (after_failure and self._tensors.has_lasting_damage())


def _forget_unfinished_update(found: list[Any]) -> None:
    """A scaler that has unscaled the gradients refuses to do so again before an update."""
    for each in found:
        if reachable.is_a(each, torch.amp.GradScaler):
            vars(each).get("_per_optimizer_states", {}).clear()
        elif reachable.is_a(each, torch.optim.Optimizer):
            vars(each).pop("grad_scale", None)
            vars(each).pop("found_inf", None)


def _allocated_bytes() -> int:
    return sum(map(torch.cuda.memory_allocated, cuda.cards_in_use()))


def _free_memory() -> None:
    for card in cuda.cards_in_use():
        torch.cuda.synchronize(card)
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(card)
    if cuda.cards_in_use():
        # Pinned batches stay cached, and a later block would have them for nothing.
        # torch 2.4 has no way to free them.
        getattr(torch._C, "_host_emptyCache", lambda: None)()
    # Only glibc has this. Its allocator keeps freed memory, which would count for the next block.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
