"""Serves a loader's batches in a faster way, for as long as that gives the same batches."""

from __future__ import annotations

import mmap
import operator
import os
import random
from dataclasses import dataclass, field
from time import monotonic
from types import SimpleNamespace
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ..base import guard, log
from ..base.patches import Call
from ..runtime import errors
from ..standalone.state import Snapshot, StateReader, digests_of, general_path
from ..standalone.state import changed_paths as differing_paths
from . import subsets
from .effects import Generators
from .equality import same

# The time between two checks is at least this multiple of what one costs.
_PERIOD_OVER_COST = 100
_COMPARE_EVERY_S = 1.0
_COMPARED_SAMPLES = 2
_IS_OFF, _COMPARISON_DUE = 0, 1


@dataclass
class Verdict:
    """What a fork has found out about a faster way."""

    # Why it cannot be used.
    obstacle: str | None = None
    # What it saves for each sample.
    saved_s: float = 0.0
    description: str = ""
    memory_bytes: int = 0
    # The paths of the state that the data set's first reads change, such as a file that it opens.
    changed_by_reading: set[str] = field(default_factory=set)
    # What the faster way needs to know of all this.
    plan: Any = None
    # How a patch can keep the samples: as `columns` of a TensorDataset, in a `list`, or not at all.
    container: str | None = None


class FastFetch:
    """A faster way to a data set's batches."""

    # False where the batches follow any change of the data set's state.
    depends_on_state = True

    def fetch(self, indices: list[Any], collate: Call, generators: Generators) -> Any:
        raise NotImplementedError

    def outdated_by(self) -> str | None:
        """Asked before each epoch."""
        return None


def plain_fetch(dataset: Any, indices: list[Any], collate: Call) -> Any:
    return _MapDatasetFetcher(dataset, True, collate, False).fetch(indices)


def state_of(dataset: Any, reader: StateReader) -> Snapshot:
    return reader.snapshot(SimpleNamespace(dataset=dataset, collate_fn=None))


def changed_paths(before: dict[str, Any], after: Snapshot) -> list[str]:
    """Without the random generators, which are meant to change."""
    return [path for path in differing_paths(before, after) if not after[path].is_generator]


def some_indices(dataset: Any, count: int) -> list[int]:
    return random.Random(0).sample(range(len(dataset)), min(count, len(dataset)))


def agrees(fast: FastFetch, loader: Any, indices: list[Any], generators: Generators) -> bool:
    """The equality check. It leaves the random generators as they were."""
    # The script's own function is the same on both sides, and may need a whole batch.
    collate = default_collate if loader.collate_fn is default_collate else list
    with generators.rewinding():
        expected = plain_fetch(loader.dataset, indices, collate)
    with generators.rewinding():
        return same(expected, fast.fetch(indices, collate, generators))


class CheckedFetch:
    """One for a loader and all its workers. It goes back to the plain way, with one warning, when
    the script changes the data set or when a comparison fails."""

    def __init__(self, name: str, fast: FastFetch, loader: Any, verdict: Verdict) -> None:
        self._name, self._fast, self._ignored = name, fast, verdict.changed_by_reading
        # Not the loader itself, which would keep its persistent workers alive.
        self._loader = SimpleNamespace(dataset=loader.dataset, collate_fn=loader.collate_fn)
        self._reader, self._shared = StateReader(), memoryview(mmap.mmap(-1, 16)).cast("d")
        self._shared[_COMPARISON_DUE] = monotonic() + _COMPARE_EVERY_S
        self._attributes = getattr(subsets.innermost(loader.dataset), "__dict__", {})
        self._remember_state()

    @property
    def is_on(self) -> bool:
        return not self._shared[_IS_OFF]

    def turn_off(self, why: str | None = None) -> None:
        if self.is_on and why is not None:
            log.say(f"{self._name} is off from here on, since {why}")
        self._shared[_IS_OFF] = 1.0

    def before_epoch(self, loader: Any) -> None:
        if loader.dataset is not self._loader.dataset:
            self.turn_off("the script has built another data set")
        elif self.is_on:
            self._look()
            if why := self._fast.outdated_by():
                self.turn_off(why)

    def fetch(self, plain: Call, indices: list[Any]) -> Any:
        batch = None
        if self.is_on:
            batch = guard.run_with(lambda e: self.turn_off(errors.cause(e)), self._fetch, indices)
        return batch if self.is_on else plain(indices)

    def _fetch(self, indices: list[Any]) -> Any:
        if self._pid != os.getpid():
            # `worker_init_fn` may have changed this worker's copy.
            self._remember_state()
        began, values = monotonic(), self._attributes.values()
        if began >= self._look_due or not all(map(operator.is_, values, self._values)):
            self._look()
        if self.is_on and began >= self._shared[_COMPARISON_DUE]:
            if not agrees(self._fast, self._loader, indices[:_COMPARED_SAMPLES], self._generators):
                self.turn_off("the data set now gives other samples")
            period_s = max(_COMPARE_EVERY_S, _PERIOD_OVER_COST * (monotonic() - began))
            self._shared[_COMPARISON_DUE] = began + period_s
        if not self.is_on:
            return None
        return self._fast.fetch(indices, self._loader.collate_fn, self._generators)

    def _look(self) -> None:
        before = self._digests
        changed = changed_paths(before, self._remember_state())
        if path := next(
            (each for each in changed if general_path(each) not in self._ignored), None
        ):
            self.turn_off(f"the script has changed `{path}`")

    def _remember_state(self) -> Snapshot:
        began = monotonic()
        state = state_of(self._loader.dataset, self._reader) if self._fast.depends_on_state else {}
        self._digests, self._generators = digests_of(state), Generators(state)
        self._pid, self._values = os.getpid(), list(self._attributes.values())
        self._look_due = began + _PERIOD_OVER_COST * (monotonic() - began)
        return state
