"""Caches the work that a collate function does on each sample, and lets all the rest run anew.

While a batch is collated, the user's functions run with a hook at their call sites. The first batch
shows which sites run once for each sample and take a while. Only those keep their hook.
"""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from .cached_call import CachedCall, Compute
from .call_sites import CallSite, hooked
from .code_names import is_installed
from .collate_cache import CollatePart, add_collate_part
from .result_store import MOST_RESULT_KINDS, key_of
from .sample_store import StoredSample
from .state import Snapshot, StateReader
from .stored_results import BatchResults
from .watched_read import WatchedReads

# Finding a stored result takes about this long.
_LEAST_CALL_S = 10e-6
# A site that runs up to so many times for a batch may do so for each of its fields.
_MOST_FIELDS = 4
# Its attribute `cached` is the `CachedSites` that this thread is running.
_COLLATING = threading.local()


def cache_collate_calls(loader: Any, limit_bytes: int | None = None) -> Any:
    """Gives the same loader, whose collate function now does its work on each sample only once.
    Where a framework builds the loader, pass the data set instead. All caches together take at most
    `limit_bytes`, by default a quarter of the memory."""
    add_collate_part(loader, CallSites, limit_bytes)
    return loader


def _at_site(name: str, inputs: Compute, compute: Compute) -> Any:
    cached = getattr(_COLLATING, "cached", None)
    return compute() if cached is None else cached.evaluate(name, inputs, compute)


class CallSites(CollatePart):
    """Those in the user's functions that a collate function can reach."""

    def __init__(self, state: Snapshot, names: set[str]) -> None:
        self.names = names
        # An item of a container may be a sample, unless the container has a function's arguments.
        self.held = {
            id(piece.value)
            for path, piece in state.items()
            if "[" not in path or path.rpartition("[")[0].endswith(("args", "keywords", "defaults"))
        }
        self.functions = weakref.WeakSet[Any]()
        self.sites: dict[str, CallSite] = {}
        for function in (each.value for each in state.values() if type(each.value) is FunctionType):
            code = function.__code__
            if not is_installed(code.co_filename) and (found := hooked(code, _at_site)):
                self.functions.add(function)
                self.sites.update((site.name, site) for site in found.sites)
        self.applies = bool(self.sites)
        # The code as it was written, by the `id` of each function.
        self.originals = {id(each): each.__code__ for each in self.functions}
        # The kind 0 is for the tokenizers.
        self.kinds = dict(zip(sorted(self.sites), range(1, MOST_RESULT_KINDS)))
        self.readers: dict[str, StateReader] = defaultdict(StateReader)
        # The names of the sites that keep their hook are stored too, for later epochs' workers.
        self.key_of_chosen = key_of(ascii(sorted(self.sites)).encode())

    def begin_epoch(self, results: BatchResults) -> Callable[[], Any]:
        return CachedSites(self, results).in_place


class CachedSites:
    """For one epoch in one process."""

    def __init__(self, code: CallSites, results: BatchResults) -> None:
        self._code, self._results, self._reads = code, results, WatchedReads(code.names)
        self.calls: dict[str, CachedCall] = {}
        # `None` until a batch has shown how often each site runs, and for how long.
        self._chosen: frozenset[str] | None = None
        self._counts, self._seconds = Counter[str](), defaultdict[str, float](float)
        # Each function with its code as it was written, and with the code that has the hooks.
        self._replacements: list[tuple[Any, Any, Any]] | None = None

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        store, key = self._results.store, self._code.key_of_chosen
        if getattr(_COLLATING, "cached", None) is not None:
            # This collate function runs within another loader's.
            yield
            return
        if self._chosen is None and (stored := store.get_result(key)):
            self._choose(pickle.loads(stored.content))
        self._reads.begin_batch()
        with self._hooks_in_place():
            yield
            if self._chosen is None and self._counts:
                self._choose(frozenset(filter(self._runs_for_each_sample, self._counts)))
                store.put_result(key, StoredSample(0, {}, pickle.dumps(self._chosen)))
            for call in self.calls.values():
                call.end_batch()

    def evaluate(self, name: str, inputs: Compute, compute: Compute) -> Any:
        if self._chosen is None:
            return self._measure(name, inputs, compute)
        call = self.calls.get(name)
        if call is None or not call.use.is_wanted or self._results.is_computing:
            return compute()
        return call.result(inputs, compute)

    def _measure(self, name: str, inputs: Compute, compute: Compute) -> Any:
        """A site's results are stored from its second call on, in case it is chosen."""

        def timed() -> Any:
            began = time.perf_counter()
            value = compute()
            self._counts[name] += 1
            self._seconds[name] += time.perf_counter() - began
            return value

        is_slow = self._seconds[name] >= _LEAST_CALL_S * self._counts[name]
        has_run = self._counts[name] > 0 or self._results.batch_size == 1
        if not (has_run and is_slow) or self._results.is_computing:
            return timed()
        if (call := self._call_at(name)) is None or not call.use.is_wanted:
            return timed()
        # The cache would distort this call's time, so it counts as the earlier ones did.
        self._seconds[name] += self._seconds[name] / max(self._counts[name], 1) or _LEAST_CALL_S
        self._counts[name] += 1
        return call.result(inputs, compute)

    def _runs_for_each_sample(self, name: str) -> bool:
        count, size = self._counts[name], self._results.batch_size
        is_frequent = count >= min(size, max(size / 2, _MOST_FIELDS + 1))
        return is_frequent and self._seconds[name] >= _LEAST_CALL_S * count

    def _choose(self, names: frozenset[str]) -> None:
        self._chosen, self._replacements = names, None
        for name in self.calls.keys() - names:
            self.calls[name].use.is_wanted = False
        self.calls = {name: call for name in names if (call := self._call_at(name))}

    def _call_at(self, name: str) -> CachedCall | None:
        if name not in self.calls and name in self._code.kinds:
            self.calls[name] = CachedCall(name, self._results, self._reads, self._code)
        return self.calls.get(name)

    @contextlib.contextmanager
    def _hooks_in_place(self) -> Iterator[None]:
        if self._replacements is None:
            self._replacements = list(self._hooked_functions())
        # The script may have given a function other code, as a notebook's reloading does.
        replacements = [each for each in self._replacements if each[0].__code__ is each[1]]
        _COLLATING.cached = self
        for function, _, code in replacements:
            function.__code__ = code
        try:
            yield
        finally:
            _COLLATING.cached = None
            for function, original, _ in replacements:
                function.__code__ = original

    def _hooked_functions(self) -> Iterator[tuple[Any, Any, Any]]:
        for function in self._code.functions:
            original = self._code.originals[id(function)]
            whole = hooked(original, _at_site)
            names = frozenset(site.name for site in whole.sites) if whole else frozenset()
            if self._chosen is not None:
                names &= self._chosen
                whole = hooked(original, _at_site, names) if names else None
            if whole is None:
                continue
            yield function, original, whole.code
            # What else a collator's `__call__` reads, such as a count of batches, is not the state
            # of a site in it.
            for site in whole.sites if function.__name__ == "__call__" else ():
                if not site.passes_self:
                    self._code.readers[site.name].members.names.leave_out(whole.code)
