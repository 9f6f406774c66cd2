"""Keeps cached samples in one block of memory that the training process shares with its workers."""

from __future__ import annotations

import contextlib
import os
import pickle
import struct
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .free_memory import host_memory
from .shared_bytes import SharedBytes

# The places of the counters. The offset of each index's entry follows them. For a collate function,
# the offsets of its results follow those, in a hash table, and then a counter for each kind.
_END, _ROOM, _IS_CLOSED, _SAMPLES, _REPLACED, _HITS, _MISSES = range(7)
_SKIPS_SAMPLES, _COLLATED, _RESULT_BYTES, _FIRST_OFFSET = range(7, 11)
MOST_RESULT_KINDS = 1024
_RESULTS_PER_SAMPLE, _FEWEST_RESULT_SLOTS, _SLOTS_TRIED = 4, 1024, 32
# An entry starts with its cut and the sizes of its two parts.
_ENTRY_HEADER = struct.Struct("qqq")
# The key of a result comes before its entry.
KEY_BYTES = 16
_KEY = struct.Struct(f"{KEY_BYTES}s")
_KEY_AS_NUMBER = struct.Struct("I")
_LOOK_AT_MEMORY_EVERY_BYTES = 16 << 20
# Nothing more is stored once less than this share of the memory is free.
_SHARE_LEFT_FREE = 0.1


class StoredSample(NamedTuple):
    # The stage of the read that comes next.
    cut: int
    # The version of each file that the sample was made from.
    files: dict[str, Any]
    content: Any


def cache_room_bytes(limit_bytes: int | None, taken_bytes: int = 0) -> int:
    """This rank's share of the limit, by default a quarter of the memory, and of half the memory
    that is free. `taken_bytes` are in its other caches."""
    memory, distributed = host_memory(), torch.distributed
    has_group = distributed.is_available() and distributed.is_initialized()
    ranks = os.environ.get("LOCAL_WORLD_SIZE") or (distributed.get_world_size() if has_group else 1)
    limit = memory.total_bytes // 4 if limit_bytes is None else limit_bytes
    return max(min(limit // int(ranks) - taken_bytes, memory.free_bytes // 2 // int(ranks)), 0)


class SampleStore:
    """Entries are only ever added, so reading one needs no lock."""

    def __init__(self, length: int, room_bytes: int, keeps_results: bool = False) -> None:
        slots = max(min(_RESULTS_PER_SAMPLE * length, room_bytes // 64), _FEWEST_RESULT_SLOTS)
        slots *= keeps_results
        if room_bytes <= _table_bytes(length, slots):
            raise MemoryError("too little memory is free")
        self.__setstate__((length, slots, SharedBytes(room_bytes)))
        self._numbers[_END], self._numbers[_ROOM] = self._numbers.nbytes, room_bytes

    def __getstate__(self) -> tuple[int, int, SharedBytes]:
        return self.length, self.result_slots, self._block

    def __setstate__(self, state: tuple[int, int, SharedBytes]) -> None:
        self.length, self.result_slots, self._block = state
        self._memory, self._writing = self._block.view, threading.Lock()
        self._numbers = self._memory[: _table_bytes(self.length, self.result_slots)].cast("q")

    @property
    def samples(self) -> int:
        return self._numbers[_SAMPLES]

    @property
    def size_bytes(self) -> int:
        return self._numbers[_END]

    @property
    def collated(self) -> int:
        """For how many samples it holds the collate function's results."""
        return self._numbers[_COLLATED]

    @property
    def skips_samples(self) -> bool:
        """Whether only the collate function's results are of use."""
        return bool(self._numbers[_SKIPS_SAMPLES])

    @property
    def is_full(self) -> bool:
        return bool(self._numbers[_IS_CLOSED]) or self._numbers[_END] >= self._numbers[_ROOM]

    @property
    def needed_bytes(self) -> int:
        """The size with all samples in it, if the others are as large as the stored ones."""
        table_bytes, result_bytes = self._numbers.nbytes, self._numbers[_RESULT_BYTES]
        each = result_bytes / self.collated if self.collated else 0.0
        if self.samples and not self.skips_samples:
            each += (self.size_bytes - table_bytes - result_bytes) / (self.samples + self.replaced)
        return table_bytes + round(each * self.length)

    @property
    def share_that_fits(self) -> float:
        table_bytes = self._numbers.nbytes
        room, needed = self._numbers[_ROOM] - table_bytes, self.needed_bytes - table_bytes
        return room / needed if needed > room else 1.0

    @property
    def replaced(self) -> int:
        """Entries that a newer one has replaced. They still take their memory."""
        return self._numbers[_REPLACED]

    @property
    def hits(self) -> int:
        """Workers count without a lock, so a few may be lost."""
        return self._numbers[_HITS]

    @property
    def misses(self) -> int:
        return self._numbers[_MISSES]

    def count(self, hits: int, misses: int) -> None:
        self._numbers[_HITS] += hits
        self._numbers[_MISSES] += misses

    def count_collated(self, samples: int) -> None:
        self._numbers[_COLLATED] += samples

    def unused_results(self, kind: int) -> int:
        """For how many more samples this kind of result has been stored than found."""
        return self._numbers[kind - MOST_RESULT_KINDS]

    def count_unused_results(self, kind: int, samples: int) -> None:
        self._numbers[kind - MOST_RESULT_KINDS] = max(self.unused_results(kind) + samples, 0)

    def skip_samples(self) -> None:
        self._numbers[_SKIPS_SAMPLES] = 1

    def stop_filling(self) -> None:
        self._numbers[_IS_CLOSED] = 1

    def get(self, index: int) -> StoredSample | None:
        return self._entry_at(self._numbers[_FIRST_OFFSET + index])

    def get_result(self, key: bytes) -> StoredSample | None:
        return self._entry_at(self._find_slot(key)[1])

    def put(self, index: int, sample: StoredSample) -> None:
        """Does nothing if there is no room, or while another thread of this process stores."""
        numbers, place = self._numbers, _FIRST_OFFSET + index
        with self._lock() as is_locked:
            if is_locked and (offset := self._append(b"", sample)):
                numbers[_REPLACED if numbers[place] else _SAMPLES] += 1
                numbers[place] = offset

    def put_result(self, key: bytes, result: StoredSample) -> bool:
        """Says whether it has stored the result. Another worker may have done that first."""
        with self._lock() as is_locked:
            (place, old), start = self._find_slot(key), self.size_bytes
            is_there = (entry := self._entry_at(old)) is not None and entry.files == result.files
            if not is_locked or is_there or not place or not (offset := self._append(key, result)):
                return False
            self._numbers[_RESULT_BYTES] += self.size_bytes - start
            self._numbers[place] = offset
            return True

    def _find_slot(self, key: bytes) -> tuple[int, int]:
        """A key's place among the numbers, and the offset of its entry. Each may be 0 for none."""
        slot, tried = _KEY_AS_NUMBER.unpack_from(key)[0], 0
        while tried < _SLOTS_TRIED:
            place = _FIRST_OFFSET + self.length + (slot + tried) % self.result_slots
            offset, tried = self._numbers[place], tried + 1
            if not offset or _KEY.unpack_from(self._memory, offset - KEY_BYTES)[0] == key:
                return place, offset
        return 0, 0

    def _entry_at(self, offset: int) -> StoredSample | None:
        if not offset:
            return None
        cut, files_bytes, content_bytes = _ENTRY_HEADER.unpack_from(self._memory, offset)
        start = offset + _ENTRY_HEADER.size + files_bytes
        files = pickle.loads(self._memory[start - files_bytes : start]) if files_bytes else {}
        # This takes half the time of the class's own constructor.
        return tuple.__new__(
            StoredSample, (cut, files, self._memory[start : start + content_bytes])
        )

    def _append(self, key: bytes, sample: StoredSample) -> int:
        """Gives the entry's offset, or 0 if there is no room."""
        files, numbers = pickle.dumps(sample.files) if sample.files else b"", self._numbers
        header = key + _ENTRY_HEADER.pack(sample.cut, len(files), len(sample.content)) + files
        offset = numbers[_END]
        start, end = offset + len(header), offset + len(header) + len(sample.content)
        if end > numbers[_ROOM] or _memory_runs_short(offset, end):
            numbers[_ROOM] = offset
            return 0
        self._memory[offset:start], self._memory[start:end] = header, sample.content
        numbers[_END] = end
        return offset + len(key)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[bool]:
        if not self._writing.acquire(blocking=False):
            yield False
            return
        try:
            # The system releases a lock on a file if its process is killed.
            os.lockf(self._block.descriptor, os.F_LOCK, 0)
            yield True
        finally:
            os.lockf(self._block.descriptor, os.F_ULOCK, 0)
            self._writing.release()


def _table_bytes(length: int, result_slots: int) -> int:
    return 8 * (_FIRST_OFFSET + length + (result_slots and result_slots + MOST_RESULT_KINDS))


def _memory_runs_short(offset: int, end: int) -> bool:
    if offset // _LOOK_AT_MEMORY_EVERY_BYTES == end // _LOOK_AT_MEMORY_EVERY_BYTES:
        return False
    memory = host_memory()
    return memory.free_bytes - (end - offset) < _SHARE_LEFT_FREE * memory.total_bytes
