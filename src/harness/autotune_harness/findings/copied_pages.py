"""Measures how much of the data set's Python objects a forked worker copies as it reads them.

Reading an object changes its reference count, so the system gives the worker its own copy of that
page. A burst shows little of what a long epoch copies.
"""

from __future__ import annotations

import itertools
import mmap
import random
import re
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from ..datasets.forking import in_worker
from ..loop.loaders import length, streams
from ..objects import reachable
from ..protocol.inspection import CopiedPages
from ..standalone.digests import sampled_items

_FEWEST_ITEMS, _MEASURED_ITEMS = 10_000, 32
_LEAST_BYTES = 32 << 20
# The time for each half of the reading. The first half lets the allocators settle.
_HALF_S = 0.15
_OWN_PAGES = Path("/proc/self/smaps_rollup")


def measure(loader: Any) -> CopiedPages | None:
    """Gives `None` unless the data set or the script's globals hold many Python objects."""
    found = list(reachable.objects([loader.dataset, *reachable.project_globals()]))
    sizes = [(_size(each), each) for each in found if _is_long(each)]
    total_bytes = sum(size for size, _ in sizes)
    if total_bytes < _LEAST_BYTES or streams(loader) or not _OWN_PAGES.exists():
        return None
    _, largest = max(sizes, key=lambda pair: pair[0])
    tables = (each for each in found if type(each) is dict and not _is_long(each))
    names = (str(name) for table in tables for name, value in table.items() if value is largest)
    # Reading fails where the data set's keys are no numbers.
    sample_bytes = in_worker(loader, lambda: _copied_for_a_sample(loader)) or 0.0
    return CopiedPages(next(names, type(largest).__name__), len(largest), total_bytes, sample_bytes)


def _is_long(found: Any) -> bool:
    is_array = type(found).__name__ == "ndarray" and found.dtype.hasobject and found.ndim == 1
    return (type(found) in (list, tuple, dict) or is_array) and len(found) >= _FEWEST_ITEMS


def _size(container: Any) -> int:
    """The bytes that reading every item copies. A large object counts as one page."""
    every = len(container) // _MEASURED_ITEMS
    is_table = type(container) is dict
    items = list(sampled_items(container.items() if is_table else container, 0, every))
    distinct = {id(each): min(sys.getsizeof(each), mmap.PAGESIZE) for each in _parts(items, 4)}
    return sum(distinct.values()) * len(container) // len(items)


def _parts(item: Any, depth: int) -> list[Any]:
    fields = getattr(item, "__dict__", None) if type(item).__dictoffset__ else None
    inner = item.values() if type(item) is dict else item if type(item) in (list, tuple) else ()
    nested = [*itertools.islice(inner, 1024), *([fields] if fields else [])] if depth else []
    return [item, *(part for each in nested for part in _parts(each, depth - 1))]


def _copied_for_a_sample(loader: Any) -> float:
    def read() -> int:
        count, deadline = 0, perf_counter() + _HALF_S
        while not count or perf_counter() < deadline:
            loader.dataset[indices.randrange(length(loader.dataset) or 1)]
            count += 1
        return count

    indices = random.Random(0)
    read()
    before_bytes = _own_bytes()
    count = read()
    return max(_own_bytes() - before_bytes, 0) / count


def _own_bytes() -> int:
    return 1024 * sum(map(int, re.findall(r"Private_Dirty: +(\d+)", _OWN_PAGES.read_text())))
