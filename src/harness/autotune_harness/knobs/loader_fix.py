"""What the fixes that change how the training loader reads its samples have in common."""

from __future__ import annotations

import functools
import random
import sys
from dataclasses import dataclass, field
from typing import Any

from ..base import callsites
from ..base.monkey_patches import Call, MonkeyPatches
from ..datasets.forking import in_child
from ..loop.iterators import KINDS
from ..protocol.inspection import Waste
from ..pytorch import errors
from ..standalone import fetching, free_memory
from ..standalone.read_stages import locate_sample
from .fix import Fix
from .loader_knob import LoaderKnob

# The usual size of a block that Python allocates for an object.
_BLOCK_BYTES = 64


@dataclass
class Saving:
    """What a fix would save, as a fork has found by trying it."""

    # Why the fix cannot be used.
    obstacle: str | None = None
    # The time saved for each sample.
    saved_s: float = 0.0
    description: str = ""
    memory_bytes: int = 0
    # `file:line` of the work, if that is not in the data set's `__getitem__`.
    site: str | None = None
    # The `standalone` functions that a patch must call, where a fix has several.
    calls: list[str] = field(default_factory=list)


class LoaderFix(Fix, LoaderKnob):
    """`plain_values` has the value that turns the fix off, and `fixed_value` the other one."""

    fixed_value: Any
    # What `detect` has found.
    saving: Saving | None = None

    def check(self, loader: Any) -> Saving:
        """Tries the fix on a few samples, in a fork."""
        raise NotImplementedError

    def add_to(self, loader: Any) -> None:
        """Does what the patch does."""
        raise NotImplementedError

    def fix_of(self, loader: Any) -> Any:
        """The loader's `FetchFix`, whether `add_to` or a patch has given it that."""
        raise NotImplementedError

    def applies_to(self, loader: Any, origin: Any) -> bool:
        return self.loop.loaders.has_training_key(loader, origin)

    def apply(self, value: Any, patches: MonkeyPatches) -> None:
        if value == self.fixed_value:
            patches.permanent("the loaders' hooks of standalone/fetching.py")
            for kind in KINDS:
                patches.wrap(kind, "__init__", functools.partial(self._start, patches))

    def read(self) -> Any:
        fix = self.fix_of(self.loader.loader)
        return self.fixed_value if fix and fix.is_active else self.plain_values[0]

    def obstacle(self) -> str | None:
        return None

    def detect(self, waits_for_data: bool) -> Waste | None:
        tracked = self.loader
        if tracked.origin is None or not waits_for_data:
            return None
        if self.fix_of(tracked.loader) is not None:
            return None
        if why := fetching.fetch_obstacle(tracked.loader):
            return Waste(self.name, tracked.origin.site, 0.0, obstacle=why)
        # The check goes through all of the data set's Python objects, so its fork copies them.
        if _BLOCK_BYTES * sys.getallocatedblocks() > free_memory.host_memory().free_bytes:
            why = "too little memory is free to check it"
            return Waste(self.name, tracked.origin.site, 0.0, obstacle=why)
        saving = in_child(functools.partial(self._check_safely, tracked.loader), Saving)
        self.saving = saving
        site = saving.site or _reading_site(tracked.loader.dataset) or tracked.origin.site
        step_s = saving.saved_s * (tracked.batch_size or 1)
        return Waste(
            self.name, site, step_s, saving.description, saving.obstacle, saving.memory_bytes
        )

    def _check_safely(self, loader: Any) -> Saving:
        try:
            return self.check(loader)
        except Exception as error:
            return Saving(f"its check failed with {errors.cause(error)}")

    def _start(self, patches: MonkeyPatches, original: Call, iterator: Any, /, loader: Any) -> None:
        origin = self.loop.loaders.origin(loader)
        if origin and self.applies_to(loader, origin) and not self.fix_of(loader):
            before = set(fetching.FETCH_FIXES)
            self.add_to(loader)
            for key in fetching.FETCH_FIXES.keys() - before:
                patches.on_undo(f"the fetching of {self.name}", functools.partial(_remove, key))
        original(iterator, loader)


def _remove(key: Any) -> None:
    if fix := fetching.FETCH_FIXES.pop(key, None):
        fix.turn_off(None)


def some_indices(dataset: Any, count: int) -> list[int]:
    return random.Random(0).sample(range(len(dataset)), min(count, len(dataset)))


def _reading_site(dataset: Any) -> str | None:
    """`file:line` of the `__getitem__` that makes the samples, if it is the user's."""
    inner, _ = locate_sample(dataset, 0)
    code = getattr(getattr(type(inner), "__getitem__", None), "__code__", None)
    if code is None or callsites.is_library(code.co_filename):
        return None
    return callsites.place(code.co_filename, code.co_firstlineno)
