"""Caches the work that a collate function does on each sample, and lets all the rest run anew.

While a batch is collated, the user's functions run with a hook at their call sites. The first batch
shows which sites run once for each sample and take a while. Only those keep their hook.
"""

from __future__ import annotations

import contextlib
import pickle
import sys
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from torch.utils.data import default_collate

from .cached_call import CachedCall, Compute
from .cached_tokens import NEEDS_REAL_ENCODINGS, CachedTokens
from .call_sites import CallSite, hooked
from .call_state import key_of
from .code_names import is_installed
from .sample_store import MOST_RESULT_KINDS, StoredSample
from .state import StateReader
from .stored_results import BatchResults, KnownTexts, ResultUse

# Finding a stored result takes about this long.
_LEAST_CALL_S = 10e-6
# A site that runs up to so many times for a batch may do so for each of its fields.
_MOST_FIELDS = 4
# The names of the sites that keep their hook are stored too, for the workers of later epochs.
_CHOSEN_SITES_KEY = key_of(b"the chosen sites")
# Its attribute `cached` is the `CachedCollate` that this thread is running.
_COLLATING = threading.local()


def _at_site(name: str, inputs: Compute, compute: Compute) -> Any:
    cached = getattr(_COLLATING, "cached", None)
    return compute() if cached is None else cached.evaluate(name, inputs, compute)


class CollateCode:
    """The user's functions that a collate function can reach. It keeps none of them alive."""

    def __init__(self, collate_fn: Any) -> None:
        reader = StateReader()
        state = reader.read({"collate_fn": collate_fn})
        self.names = set(reader.members.names.lines)
        can_tokenize = collate_fn is not default_collate and "tokenizers" in sys.modules
        self.may_keep_tokens = can_tokenize and self.names.isdisjoint(NEEDS_REAL_ENCODINGS)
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
        # The number 0 is for the tokenizers.
        self.numbers = dict(zip(sorted(self.sites), range(1, MOST_RESULT_KINDS)))
        self.readers: dict[str, StateReader] = defaultdict(StateReader)
        self.texts = KnownTexts()

    @property
    def may_repeat_work(self) -> bool:
        return bool(self.sites) or self.may_keep_tokens


class CachedCollate:
    """What one process calls in one epoch in place of the collate function."""

    def __init__(self, collate_fn: Any, code: CollateCode, cache: Any) -> None:
        self._collate_fn, self._code, self._cache = collate_fn, code, cache
        self._results = BatchResults(cache, code.names, code.texts)
        self._originals = {id(each): each.__code__ for each in code.functions}
        self.token_use = ResultUse(0)
        self.token_use.is_wanted = code.may_keep_tokens
        self._tokens = CachedTokens(self._results, self.token_use)
        self.calls: dict[str, CachedCall] = {}
        # `None` until a batch has shown how often each site runs, and for how long.
        self._chosen: frozenset[str] | None = None
        self._counts, self._seconds = Counter[str](), defaultdict[str, float](float)
        # Each function with its code as it was written, and with the code that has the hooks.
        self._replacements: list[tuple[Any, Any, Any]] | None = None

    def __call__(self, samples: Any) -> Any:
        is_nested = getattr(_COLLATING, "cached", None) is not None
        if is_nested or not self._cache.is_active or type(samples) is not list:
            return self._collate_fn(samples)
        results, store = self._results, self._cache.store
        if self._chosen is None and (stored := store.get_result(_CHOSEN_SITES_KEY)):
            self._choose(pickle.loads(stored.content))
        results.begin_batch(store, len(samples), self._uses())
        with self._hooks_in_place(), self._tokens.in_place():
            batch = self._collate_fn(samples)
            if self._chosen is None and self._counts:
                self._choose(frozenset(filter(self._runs_for_each_sample, self._counts)))
                store.put_result(_CHOSEN_SITES_KEY, StoredSample(0, {}, pickle.dumps(self._chosen)))
            for call in self.calls.values():
                call.end_batch()
        results.end_batch(self._uses())
        return batch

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
        self.calls = {name: call for name in names if (call := self._call_at(name))}

    def _call_at(self, name: str) -> CachedCall | None:
        code = self._code
        if name not in self.calls and name in code.numbers:
            use, reader = ResultUse(code.numbers[name]), code.readers[name]
            self.calls[name] = CachedCall(
                name, use, self._results, reader, code.held, self._originals
            )
        return self.calls.get(name)

    def _uses(self) -> list[ResultUse]:
        return [self.token_use, *(call.use for call in self.calls.values())]

    @contextlib.contextmanager
    def _hooks_in_place(self) -> Iterator[None]:
        if self._replacements is None:
            self._replacements = list(self._hooked_functions())
        replacements, _COLLATING.cached = self._replacements, self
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
            original = self._originals[id(function)]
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
