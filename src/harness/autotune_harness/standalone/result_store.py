"""Keeps the results of a collate function's calls by their keys, in memory that workers share."""

from __future__ import annotations

import hashlib
import struct

from .sample_store import FIRST_PLACE, SAMPLES, SampleStore, StoredSample

MOST_RESULT_KINDS = 1024
_RESULTS_PER_SAMPLE, _FEWEST_SLOTS, _SLOTS_TRIED = 4, 1024, 32
# The key of a result comes before its entry.
_KEY = struct.Struct("16s")
_KEY_AS_NUMBER = struct.Struct("I")


def key_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[: _KEY.size]


class ResultStore(SampleStore):
    """Its places are the slots of a hash table, and then a counter for each kind of result."""

    def __init__(self, length: int, room_bytes: int) -> None:
        slots = max(min(_RESULTS_PER_SAMPLE * length, room_bytes // 64), _FEWEST_SLOTS)
        super().__init__(length, room_bytes, slots + MOST_RESULT_KINDS)

    def count_samples(self, samples: int) -> None:
        """It now holds the results of so many more samples."""
        self._numbers[SAMPLES] += samples

    def unused_results(self, kind: int) -> int:
        """For how many more samples this kind of result has been stored than found."""
        return self._numbers[kind - MOST_RESULT_KINDS]

    def count_unused_results(self, kind: int, samples: int) -> None:
        self._numbers[kind - MOST_RESULT_KINDS] = max(self.unused_results(kind) + samples, 0)

    def get_result(self, key: bytes) -> StoredSample | None:
        return self._entry_at(self._find_slot(key)[1])

    def put_result(self, key: bytes, result: StoredSample) -> bool:
        """Says whether it has stored the result. Another worker may have done that first."""
        with self._lock() as is_locked:
            place, old = self._find_slot(key)
            is_there = (entry := self._entry_at(old)) is not None and entry.files == result.files
            if not is_locked or is_there or not place or not (offset := self._append(result, key)):
                return False
            self._numbers[place] = offset
            return True

    def _find_slot(self, key: bytes) -> tuple[int, int]:
        """A key's place among the numbers, and the offset of its entry. Each may be 0 for none."""
        if self.is_released:
            return 0, 0
        first, slots = _KEY_AS_NUMBER.unpack_from(key)[0], self._places - MOST_RESULT_KINDS
        for slot in range(first, first + _SLOTS_TRIED):
            offset = self._numbers[place := FIRST_PLACE + slot % slots]
            if not offset or _KEY.unpack_from(self._memory, offset - _KEY.size)[0] == key:
                return place, offset
        return 0, 0
