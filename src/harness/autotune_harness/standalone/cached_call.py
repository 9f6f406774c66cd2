"""Gives the stored result of one call site in a collate function, where the call would repeat it.

A result is stored only if its call draws no random number, has no effect, and leaves its arguments
and all state as they were. Its key is made of the content of all these, so it cannot go stale.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import marshal
import operator
import pickle
import time
from collections.abc import Callable
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import torch

from .call_sites import narrowed
from .call_state import CallState
from .code_names import is_users_class
from .result_store import key_of
from .sample_bytes import comparable_bytes, same_samples, share_memory
from .sample_store import StoredSample
from .stored_results import BatchResults, KeyedValue
from .tokenizer_state import length_settings
from .watched_read import WatchedReads, is_stored_as

_PLAIN_TYPES = {str, bytes, int, float, bool, type(None)}
# Compiled code can draw random numbers unseen, so this many results are computed twice.
_REPEATED_CALLS = 32
# A site is given up after so many changes of its state in an epoch, or after so many calls that
# were not worth storing, if those are the most.
_MOST_SETBACKS = 8
# A call must take this many times as long as finding its result does.
_LEAST_SPEEDUP = 1.5

# A vector of one of these types, such as a text's tokens, is stored as its bytes alone. Its `cut`
# is then the type's place here.
_VECTOR_TYPES: list[Any] = [None, torch.int64, torch.int32, torch.float32]

Compute = Callable[[], Any]


class CachedCall:
    """For one epoch in one process."""

    def __init__(self, name: str, results: BatchResults, reads: WatchedReads, sites: Any) -> None:
        """`sites` are the `CallSites` of the collate function."""
        self._name, self._results, self._reads = name.encode(errors="replace"), results, reads
        self.use = results.add_use(sites.kinds[name])
        self._reader, self._held, self._originals = sites.readers[name], sites.held, sites.originals
        self._state: Any = None
        self._state_digest: bytes | None = None
        # What each key begins with, and the batch for which that was last checked.
        self._start, self._checked_batch = b"", 0
        # By their text, how to load the known results, if the site's key depends on no other input.
        self._texts: Any = None
        self._calls = self._failures = self._changes = self._repeated = 0
        # By their place among the inputs, the integers in this batch's new keys and in the last's.
        self._integers: dict[int, list[int]] = {}
        self._last_integers: dict[int, set[int]] = {}
        self._places_of_samples: set[int] = set()

    def result(self, inputs: Compute, compute: Compute) -> Any:
        results, use = self._results, self.use
        self._calls += 1
        is_checked = self._checked_batch == results.batches and not use.is_comparison_due
        text = _only_text(inputs) if self._texts is not None else None
        if text and is_checked and (load := self._texts.get(text)):
            use.count(1, 1)
            return load()
        if (key := self._key(inputs, compute)) is None:
            self._note_failure()
            return compute()
        stored = self._reads.current(results.store.get_result(key))
        use.count(1, stored is not None)
        if stored is not None and not use.is_comparison_due:
            load = _loader_of(stored)
            if text and self._texts is not None and not stored.files:
                results.texts.add(self._texts, text, load, len(stored.content))
            return load()
        results.is_computing = True
        try:
            if stored is not None:
                return self._compared(compute, stored)
            return self._watched(key, inputs, compute) if results.has_room else compute()
        finally:
            results.is_computing = False

    def end_batch(self) -> None:
        """A closer look than that after each call, before anything is stored."""
        if self.use.fresh and self._state.watch.changes():
            self._forget_state()
        if self._integers and self._depends_on_the_batch():
            self._results.give_up(self.use)

    def _depends_on_the_batch(self) -> bool:
        """Whether an input is such as the length to pad to, with which a key seldom comes again.
        It is the same for all samples of a batch, and not for those of the next."""
        now = {place: set(all_) for place, all_ in self._integers.items() if len(all_) > 2}
        before, self._last_integers, self._integers = self._last_integers, now, {}
        self._places_of_samples.update(place for place in now if len(now[place]) > 1)
        places = now.keys() & before.keys() - self._places_of_samples
        return any(now[place] != before[place] for place in places)

    def _key(self, inputs: Compute, compute: Compute) -> bytes | None:
        try:
            data, objects, is_plain = self._sort_inputs(inputs)
            is_same = self._state is not None and _are_identical(objects, self._state.objects)
            if not is_same or self._checked_batch != self._results.batches:
                self._check_state(compute, objects, is_same)
            if self._state.tokenizers:
                data += map(length_settings, self._state.tokenizers)
            # Later versions of this format tell two equal values from one that is used twice.
            content = marshal.dumps(data, 2) if is_plain else comparable_bytes(data)
        except Exception:
            # A variable that the expression does not reach may have no value, for example.
            return None
        return key_of(self._start + content) if self._start and content else None

    def _sort_inputs(self, inputs: Compute) -> tuple[list[Any], list[Any], bool]:
        """The data of the sample, the objects that are state, and whether the data is all plain."""
        data: list[Any] = []
        objects, held, is_plain = [], self._held, True
        for path in inputs():
            value, by_attributes, indices = narrowed(path)
            if indices:
                data += indices
                is_plain = is_plain and all(type(each) in _PLAIN_TYPES for each in indices)
            kind = type(value)
            if kind in _PLAIN_TYPES:
                data.append(value)
            elif issubclass(kind, KeyedValue) and value.key:
                data.append(value.key)
                data += value.variant or ()
            elif id(value) in held or (by_attributes and id(path[0]) in held) or _is_code(value):
                data.append(Ellipsis)
                objects.append(value)
            else:
                data.append(value)
                is_plain = False
                # A sample's methods may read globals.
                objects += [kind] if is_users_class(kind) else []
        return data, objects, is_plain

    def _check_state(self, compute: Compute, objects: list[Any], has_same_objects: bool) -> None:
        results, before, self._texts = self._results, self._state_digest, None
        if not has_same_objects or self._state.has_changed():
            self._start, is_again = b"", self._checked_batch == results.batches
            self._state = CallState(compute, objects, self._reader, self._originals)
            self._state_digest = self._state.digest()
            # A function that is defined anew for each batch is no change.
            self._changes += is_again or before not in (None, self._state_digest)
            if before != self._state_digest:
                # The new state may have turned on random numbers in compiled code.
                self._repeated = 0
        self._checked_batch = results.batches
        tokenizers = self._state.tokenizers_digest(results.tokenizers)
        if self._state_digest is None or tokenizers is None or self._changes > _MOST_SETBACKS:
            self._start = b""
            results.give_up(self.use)
        else:
            self._start = key_of(self._name + self._state_digest + tokenizers)
            if not (objects or tokenizers):
                self._texts = results.texts.table(self._start)

    def _watched(self, key: bytes, inputs: Compute, compute: Compute) -> Any:
        watch = self._state.watch
        value, stored = self._reads.call(compute, watch)
        # A call that changes anything must not be made twice, so a closer look comes before that.
        may_repeat = stored is not None and self._repeated < _REPEATED_CALLS
        if watch.changes() if may_repeat else self._state.has_changed():
            self._forget_state()
        elif stored and self._key(inputs, compute) == key:
            self._keep(key, value, stored, inputs, compute)
        else:
            self._note_failure()
        return value

    def _keep(
        self, key: bytes, value: Any, stored: StoredSample, inputs: Compute, compute: Compute
    ) -> None:
        data, objects, _ = self._sort_inputs(inputs)
        # A later change to a copy would not reach the argument of which the result is a part.
        if any(each is value for each in objects) or share_memory(value, data):
            self._note_failure()
        elif self._repeated >= _REPEATED_CALLS or self._repeats(stored, inputs, compute):
            self.use.fresh[key] = _as_result(value, stored)
            for place in (place for place, each in enumerate(data) if type(each) is int):
                self._integers.setdefault(place, []).append(data[place])

    def _repeats(self, stored: StoredSample, inputs: Compute, compute: Compute) -> bool:
        """A value can depend on the seed, the worker or the clock without drawing a number."""
        self._repeated += 1
        generators, is_same = self._state.watch.generators, False
        with contextlib.suppress(Exception), generators.as_in_another_epoch():
            before, began = generators.states(), time.perf_counter()
            value = compute()
            computed = time.perf_counter()
            self._key(inputs, compute)
            _loader_of(_as_result(value, stored))()
            if computed - began < _LEAST_SPEEDUP * (time.perf_counter() - computed):
                self._note_failure()
            is_same = is_stored_as(value, stored) and before == generators.states()
        if not is_same:
            self._results.give_up(self.use)
        return self.use.is_wanted

    def _compared(self, compute: Compute, stored: StoredSample) -> Any:
        with self.use.comparing():
            value = compute()
            is_same = same_samples(value, _loader_of(stored)())
        # A file may have changed during the call.
        self._reads.begin_batch()
        if not is_same and self._reads.current(stored):
            self.use.is_wanted = False
            self._results.turn_off("the collate function now gives other results")
        return value

    def _forget_state(self) -> None:
        """The batch's results so far may have been computed after the change."""
        self._state, self._texts, self.use.fresh = None, None, {}
        self._changes += 1

    def _note_failure(self) -> None:
        self._failures += 1
        if self._failures > max(_MOST_SETBACKS, self._calls // 2):
            self._results.give_up(self.use)


def _is_code(value: Any) -> bool:
    return callable(value) or type(value) is ModuleType


def _as_result(value: Any, pickled: StoredSample) -> StoredSample:
    is_vector = type(value) is torch.Tensor and value.stride() == (1,) and not vars(value)
    if not (is_vector and len(value) and value.dtype in _VECTOR_TYPES):
        return pickled
    content = ctypes.string_at(value.data_ptr(), value.nbytes)
    return StoredSample(_VECTOR_TYPES.index(value.dtype), pickled.files, content)


def _loader_of(stored: StoredSample) -> Compute:
    """Each call of it gives a new copy of the result."""
    if not stored.cut:
        return functools.partial(pickle.loads, stored.content)
    # torch warns of a buffer that it could not write to.
    content = bytearray(stored.content)
    clone: Compute = torch.frombuffer(content, dtype=_VECTOR_TYPES[stored.cut]).clone
    return clone


def _only_text(inputs: Compute) -> Any:
    """A site's only input, if that is a text, or the key of that text's encoding."""
    try:
        (path,) = inputs()
    except (NameError, ValueError):
        return None
    value = path[0]
    if len(path) > 2 or (len(path) == 2 and type(path[1]) is not str):
        return None
    if issubclass(type(value), KeyedValue):
        return None if value.variant else value.key
    return value if type(value) is str else None


def _are_identical(some: list[Any], others: list[Any]) -> bool:
    """Each look at a method makes a new object of it."""
    if len(some) != len(others) or not some:
        return len(some) == len(others)
    return all(map(operator.is_, some, others)) or all(map(_is_same_object, some, others))


def _is_same_object(one: Any, other: Any) -> bool:
    is_method = type(one) is type(other) and type(one) in (MethodType, BuiltinMethodType)
    return one is other or (is_method and one == other)
