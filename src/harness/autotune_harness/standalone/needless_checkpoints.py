"""Skips gradient checkpointing wherever the activations fit in memory.

Each checkpointed function first runs as the script has it, which shows how much memory a step
needs and whether recomputing changes anything. From then on each call keeps its activations if
that still leaves the memory for the rest of the step. A long batch is checkpointed as before.
"""

from __future__ import annotations

import functools
import inspect
import math
import threading
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import nn

from .activation_room import ActivationRoom
from .lasting_patches import LastingPatches, Patches
from .recompute_effects import RecomputeEffects, held_by, modules_used_by
from .walk import is_a

# A script that builds new modules in each step would fill the table of regions.
_MOST_REGIONS = 4096
_REGION_SEARCH_DEPTH = 3
_MOST_SHAPES = 32


def checkpoint_only_when_needed() -> None:
    """Acts on `torch.utils.checkpoint`, and so on the libraries that use it, as transformers."""
    if not CHECKPOINT_SKIPPERS:
        CHECKPOINT_SKIPPERS.append(CheckpointSkipper(LastingPatches()))


def wrap_checkpoint(around: Callable[..., Any], patches: Patches) -> None:
    """Scripts and libraries import `checkpoint` by name, and `torch.compile` knows it by its
    identity. So it stays, and this wraps the attribute in which it looks up its own body."""
    body = inspect.unwrap(torch.utils.checkpoint.checkpoint)
    vars(body).setdefault("__dynamo_disable", torch.compiler.disable(body))
    patches.wrap(body, "__dynamo_disable", torch.compiler.disable(around))
    # Newer versions of torch also have a decorator, which does not call `checkpoint` by itself.
    if decorated := getattr(torch.utils.checkpoint, "_CheckpointedFunction", None):
        patches.wrap(decorated, "__call__", _call_decorated)


def _call_decorated(original: Any, decorated: Any, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling():
        return original(decorated, *args, **kwargs)
    function = functools.partial(decorated.function, **kwargs) if kwargs else decorated.function
    return torch.utils.checkpoint.checkpoint(function, *args, **decorated.checkpoint_kwargs)


def is_recomputing() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class CheckpointedRegion:
    """The calls of one checkpointed function on the same modules."""

    def __init__(self, modules: list[nn.Module], room: ActivationRoom) -> None:
        self._layers = [weakref.ref(each) for each in modules]
        self._with_buffers = [weakref.ref(each) for each in modules if each._buffers]
        self._modes, self._room = self._read_modes(), room
        # Why the results would change without checkpointing.
        self.obstacle: str | None = None
        # The most that its activations have taken, and the room that a step would leave with them.
        self.kept_bytes, self.left_bytes = 0, -math.inf
        # For a shape of input, the most that the step needs if it keeps these activations.
        self._needed_bytes: dict[torch.Size, float] = {}
        # What the activations took in the latest step's recomputations, by their input's shape.
        self._recomputed: dict[torch.Size, int] = {}

    @property
    def is_outdated(self) -> bool:
        """A BatchNorm that the script has put in training mode has begun to change its buffers."""
        return self._read_modes() != self._modes

    def has_room(self, shape: torch.Size) -> bool:
        while self._recomputed:
            measured, kept_bytes = self._recomputed.popitem()
            self.kept_bytes, step_bytes = max(self.kept_bytes, kept_bytes), self._room.step_bytes()
            # The host's allocator reuses freed memory, so its level does not show what is kept.
            seen_bytes = step_bytes + (kept_bytes if self._room.is_card else step_bytes)
            self._needed_bytes[measured] = max(min(seen_bytes, self._most_needed(measured)), 1)
        left_bytes = self._room.spare_bytes() - self._most_needed(shape)
        self.left_bytes = max(self.left_bytes, left_bytes)
        return left_bytes >= 0

    def watched(self, function: Any, shape: torch.Size, restores_generators: bool) -> Any:
        """The function, which is measured when it is recomputed if its input is the largest yet."""
        known = self._needed_bytes
        if len(known) >= _MOST_SHAPES or any(_growth(each, shape) == 1 for each in known):
            return function

        def run(*args: Any, **kwargs: Any) -> Any:
            if not is_recomputing():
                return function(*args, **kwargs)
            modules = [module for each in self._layers if (module := each()) is not None]
            effects = None if known else RecomputeEffects(modules, restores_generators)
            before = self._room.used_bytes()
            # torch ends a recomputation with an exception once it has what it needs.
            try:
                return function(*args, **kwargs)
            finally:
                kept_bytes = self._room.used_bytes() - before
                self._recomputed[shape] = max(kept_bytes, self._recomputed.get(shape, 0))
                # This notes the peak before the script can reset it.
                self._room.step_bytes()
                if effects is not None and (change := effects.change()):
                    self.obstacle = f"the recomputation {change}"

        return run

    def _most_needed(self, shape: torch.Size) -> float:
        bounds = (size * _growth(each, shape) for each, size in self._needed_bytes.items())
        return min(bounds, default=math.inf)

    def _read_modes(self) -> list[bool | None]:
        modules = (*self._layers[:1], *self._with_buffers)
        return [getattr(each(), "training", None) for each in modules]


def _growth(old: torch.Size, new: torch.Size) -> float:
    """The most by which memory can grow with an input's shape. Attention grows with the square."""
    if len(old) != len(new):
        return math.inf
    return math.prod(max(after / max(before, 1), 1) for before, after in zip(old, new)) ** 2


class CheckpointSkipper:
    def __init__(self, patches: Patches, only_watches: bool = False) -> None:
        self._only_watches = only_watches
        self.regions: dict[tuple[Any, ...], CheckpointedRegion] = {}
        self._rooms: dict[torch.device, ActivationRoom] = {}
        own = inspect.signature(torch.utils.checkpoint.checkpoint).parameters
        self._torchs_options = {*own, "preserve_rng_state"} - {"args", "kwargs"}
        # A checkpoint inside another must do the same when the outer one is recomputed.
        self._open_checkpoints = 0
        wrap_checkpoint(self._checkpoint, patches)

    def _checkpoint(self, original: Any, /, function: Any = None, *args: Any, **kw: Any) -> Any:
        if function is None or threading.current_thread() is not threading.main_thread():
            return original(function, *args, **kw)
        is_reentrant = kw.get("use_reentrant") is not False
        own = {name: each for name, each in kw.items() if name not in self._torchs_options}
        region = None
        if self._may_skip(args, is_reentrant) and not _has_own_context(kw):
            region, shape = self._region_of([function, *args, *own.values()], is_reentrant)
        if region is not None and region.obstacle is None:
            if region.has_room(shape) and not self._only_watches:
                return function(*args, **own)
            function = region.watched(function, shape, kw.get("preserve_rng_state", True))
        self._open_checkpoints += 1
        try:
            output = original(function, *args, **kw)
        finally:
            self._open_checkpoints -= 1
        if region is not None and is_reentrant and _has_nested_tensors(output):
            region.obstacle = "a reentrant checkpoint gives no gradients to tensors in a container"
        return output

    def _may_skip(self, args: tuple[Any, ...], is_reentrant: bool) -> bool:
        if self._open_checkpoints or is_recomputing() or not torch.is_grad_enabled():
            return False
        # torch then gives no gradients to the weights inside either.
        if is_reentrant and not any(is_a(a, torch.Tensor) and a.requires_grad for a in args):
            return False
        # Hooks such as `save_on_cpu` would move the activations to memory that is not watched.
        saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
        if saving_hooks is not None and saving_hooks(False) is not None:
            return False
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return True
        # Ranks decide on their own, and a sharded model communicates when it is recomputed.
        # A static graph would have counted the gradients of the first step.
        wrapper = nn.parallel.DistributedDataParallel._active_ddp_module
        if wrapper is None:
            return bool(torch.distributed.get_world_size() == 1)
        return not (is_reentrant and wrapper.static_graph)

    def _region_of(
        self, roots: list[Any], is_reentrant: bool
    ) -> tuple[CheckpointedRegion | None, torch.Size]:
        """Also gives the shape of the call's largest tensor."""
        found, level = list(roots), roots
        for _ in range(_REGION_SEARCH_DEPTH):
            level = [each for value in level for each in held_by(value)]
            found += level
        tensors = [each for each in found if is_a(each, torch.Tensor) and not each.is_nested]
        inputs = (each for each in tensors if not is_a(each, nn.Parameter))
        largest = max(inputs, key=lambda each: (each.requires_grad, each.numel()), default=None)
        if largest is None or largest.device.type not in ("cpu", "cuda"):
            return None, torch.Size()
        codes = (each.__code__ for each in found if is_a(each, FunctionType))
        modules = (id(each) for each in found if is_a(each, nn.Module))
        device = largest.device
        key = (device, is_reentrant, *codes, *modules)
        region = self.regions.get(key)
        if region is None and len(self.regions) >= _MOST_REGIONS:
            return None, largest.shape
        if region is None or region.is_outdated:
            if device not in self._rooms:
                self._rooms[device] = ActivationRoom(device)
            region = CheckpointedRegion(modules_used_by(roots), self._rooms[device])
            self.regions[key] = region
        return region, largest.shape


CHECKPOINT_SKIPPERS: list[CheckpointSkipper] = []


def _has_own_context(options: dict[str, Any]) -> bool:
    """Such a context may choose what is recomputed, or how the function computes."""
    plain = torch.utils.checkpoint.noop_context_fn
    return options.get("context_fn", plain) is not plain


def _has_nested_tensors(output: Any) -> bool:
    items = output if is_a(output, tuple) else (output,)
    inner = (each for item in items for each in held_by(item))
    return any(is_a(each, torch.Tensor) and each.is_floating_point() for each in inner)
