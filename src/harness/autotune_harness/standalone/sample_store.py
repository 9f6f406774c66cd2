"""Keeps cached samples in one block of memory that the training process shares with its workers."""

from __future__ import annotations

import contextlib
import mmap
import os
import pickle
import struct
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from .free_memory import host_memory
from .shared_bytes import SharedBytes

# The places of the counters, which the offset of each index's entry follows.
_END, _ROOM, _IS_CLOSED, _IS_RELEASED, SAMPLES, _REPLACED, _HITS, _MISSES, FIRST_PLACE = range(9)
# An entry starts with its cut and the sizes of its two parts.
_ENTRY_HEADER = struct.Struct("qqq")
_LOOK_AT_MEMORY_EVERY_BYTES = 16 << 20
# Nothing more is stored once less than this share of the memory is free.
_SHARE_LEFT_FREE = 0.1


class StoredSample(NamedTuple):
    # The stage of the read that comes next.
    cut: int
    # The version of each file that the sample was made from.
    files: dict[str, Any]
    content: bytes


class SampleStore:
    """Entries are only ever added, so reading one needs no lock."""

    # So much of its room is taken by other stores, as far as this process knows.
    sibling_bytes = 0

    def __init__(self, length: int, room_bytes: int, places: int | None = None) -> None:
        """By default its table has a place for each of the data set's `length` samples."""
        places = length if places is None else places
        if room_bytes <= 8 * (FIRST_PLACE + places):
            raise MemoryError("too little memory is free")
        self.__setstate__((length, places, SharedBytes(room_bytes)))
        self._numbers[_END], self._numbers[_ROOM] = self.table_bytes, room_bytes

    def __getstate__(self) -> tuple[int, int, SharedBytes]:
        return self.length, self._places, self._block

    def __setstate__(self, state: tuple[int, int, SharedBytes]) -> None:
        self.length, self._places, self._block = state
        self._memory, self._writing = self._block.view, threading.Lock()
        self.table_bytes = 8 * (FIRST_PLACE + self._places)
        self._numbers = self._memory[: self.table_bytes].cast("q")

    @property
    def samples(self) -> int:
        return self._numbers[SAMPLES]

    @property
    def size_bytes(self) -> int:
        return self._numbers[_END]

    @property
    def room_bytes(self) -> int:
        return self._numbers[_ROOM]

    @property
    def is_full(self) -> bool:
        return bool(self._numbers[_IS_CLOSED]) or self.size_bytes >= self.room_bytes

    @property
    def is_released(self) -> bool:
        """A released entry must not be read or written: either would take its memory again."""
        return bool(self._numbers[_IS_RELEASED])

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

    def stop_filling(self) -> None:
        self._numbers[_IS_CLOSED] = 1

    def release(self) -> None:
        """Gives the entries' memory back at once, though other processes still hold the block."""
        self._numbers[_IS_CLOSED] = self._numbers[_IS_RELEASED] = 1
        pages: Any = self._memory.obj
        # Only Linux can do this. Elsewhere the memory is freed with its last user.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            pages.madvise(mmap.MADV_REMOVE, self.table_bytes + -self.table_bytes % mmap.PAGESIZE)

    def get(self, index: int) -> StoredSample | None:
        return self._entry_at(self._numbers[FIRST_PLACE + index])

    def put(self, index: int, sample: StoredSample) -> None:
        """Does nothing if there is no room, or while another thread of this process stores."""
        numbers, place = self._numbers, FIRST_PLACE + index
        with self._lock() as is_locked:
            if is_locked and (offset := self._append(sample)):
                numbers[_REPLACED if numbers[place] else SAMPLES] += 1
                numbers[place] = offset

    def _entry_at(self, offset: int) -> StoredSample | None:
        if not offset or self.is_released:
            return None
        cut, files_bytes, content_bytes = _ENTRY_HEADER.unpack_from(self._memory, offset)
        start = offset + _ENTRY_HEADER.size + files_bytes
        files = bytes(self._memory[start - files_bytes : start])
        content = bytes(self._memory[start : start + content_bytes])
        # Another process may have released the memory while it was copied.
        if self.is_released:
            return None
        return StoredSample(cut, pickle.loads(files) if files else {}, content)

    def _append(self, sample: StoredSample, prefix: bytes = b"") -> int:
        """Gives the offset of the entry, which follows `prefix`, or 0 if there is no room."""
        if self.is_released:
            return 0
        files, numbers = pickle.dumps(sample.files) if sample.files else b"", self._numbers
        header = prefix + _ENTRY_HEADER.pack(sample.cut, len(files), len(sample.content)) + files
        offset = numbers[_END]
        start, end = offset + len(header), offset + len(header) + len(sample.content)
        if end + self.sibling_bytes > numbers[_ROOM] or _memory_runs_short(offset, end):
            numbers[_ROOM] = offset
            return 0
        self._memory[offset:start], self._memory[start:end] = header, sample.content
        numbers[_END] = end
        return offset + len(prefix)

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


def _memory_runs_short(offset: int, end: int) -> bool:
    if offset // _LOOK_AT_MEMORY_EVERY_BYTES == end // _LOOK_AT_MEMORY_EVERY_BYTES:
        return False
    memory = host_memory()
    return memory.free_bytes - (end - offset) < _SHARE_LEFT_FREE * memory.total_bytes
