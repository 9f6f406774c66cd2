"""Keeps cached samples in one block of memory that the training process shares with its workers."""

from __future__ import annotations

import os
import pickle
import struct
import threading
from typing import Any, NamedTuple

import torch

from .free_memory import host_memory
from .shared_bytes import SharedBytes

# The places of the counters, which the offset of each index's entry follows.
_END, _ROOM, _SAMPLES, _REPLACED, _HITS, _MISSES, _FIRST_OFFSET = range(7)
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

    def __init__(self, length: int, room_bytes: int) -> None:
        if room_bytes <= 8 * (_FIRST_OFFSET + length):
            raise MemoryError("too little memory is free")
        self.__setstate__((length, SharedBytes(room_bytes)))
        self._numbers[_END], self._numbers[_ROOM] = self._numbers.nbytes, room_bytes

    def __getstate__(self) -> tuple[int, SharedBytes]:
        return self.length, self._block

    def __setstate__(self, state: tuple[int, SharedBytes]) -> None:
        self.length, self._block = state
        self._memory, self._writing = self._block.view, threading.Lock()
        self._numbers = self._memory[: 8 * (_FIRST_OFFSET + self.length)].cast("q")

    @property
    def samples(self) -> int:
        return self._numbers[_SAMPLES]

    @property
    def size_bytes(self) -> int:
        return self._numbers[_END]

    @property
    def is_full(self) -> bool:
        return self._numbers[_END] >= self._numbers[_ROOM]

    @property
    def share_that_fits(self) -> float:
        """The share of all samples that fits, if the others are as large as the stored ones."""
        table_bytes = self._numbers.nbytes
        sample_bytes = (self._numbers[_END] - table_bytes) / self.samples
        return min((self._numbers[_ROOM] - table_bytes) / sample_bytes / self.length, 1.0)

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

    def get(self, index: int) -> StoredSample | None:
        if not (offset := self._numbers[_FIRST_OFFSET + index]):
            return None
        cut, files_bytes, content_bytes = _ENTRY_HEADER.unpack_from(self._memory, offset)
        start = offset + _ENTRY_HEADER.size + files_bytes
        files = pickle.loads(self._memory[start - files_bytes : start]) if files_bytes else {}
        return StoredSample(cut, files, self._memory[start : start + content_bytes])

    def put(self, index: int, sample: StoredSample) -> None:
        """Does nothing if there is no room, or while another thread of this process stores."""
        files, numbers = pickle.dumps(sample.files) if sample.files else b"", self._numbers
        header = _ENTRY_HEADER.pack(sample.cut, len(files), len(sample.content)) + files
        if not self._writing.acquire(blocking=False):
            return
        try:
            # The system releases a lock on a file if its process is killed.
            os.lockf(self._block.descriptor, os.F_LOCK, 0)
            offset = numbers[_END]
            start, end = offset + len(header), offset + len(header) + len(sample.content)
            if end > numbers[_ROOM] or _memory_runs_short(offset, end):
                numbers[_ROOM] = offset
                return
            self._memory[offset:start], self._memory[start:end] = header, sample.content
            numbers[_END] = end
            numbers[_REPLACED if numbers[_FIRST_OFFSET + index] else _SAMPLES] += 1
            numbers[_FIRST_OFFSET + index] = offset
        finally:
            os.lockf(self._block.descriptor, os.F_ULOCK, 0)
            self._writing.release()


def _memory_runs_short(offset: int, end: int) -> bool:
    if offset // _LOOK_AT_MEMORY_EVERY_BYTES == end // _LOOK_AT_MEMORY_EVERY_BYTES:
        return False
    memory = host_memory()
    return memory.free_bytes - (end - offset) < _SHARE_LEFT_FREE * memory.total_bytes
