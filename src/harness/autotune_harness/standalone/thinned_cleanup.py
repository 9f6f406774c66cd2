"""Skips most calls of `gc.collect` or `torch.cuda.empty_cache` while memory stays level."""

from __future__ import annotations

import gc
import math
import sys
import time
from typing import Any

from .memory_level import MemoryLevel, memory_level

# A call runs anyway once this multiple of its own time has passed.
_CLEANUP_PERIOD_OVER_COST = 100
# Growth up to these sizes counts as level: of the host's memory, and of the two figures of a card.
_SLACK_BYTES = (64 << 20, 16 << 20, 16 << 20)


class _CleanupSite:
    """The calls that come by one way through the script."""

    def __init__(self) -> None:
        self.level: MemoryLevel | None = None
        self.due, self.skipped, self.most_skipped = 0.0, 0, math.inf


# The key is the function and the call stack's lines. A function that cleans up in each step may
# also be called between two stages of training, and that call is not skipped.
CLEANUP_SITES: dict[Any, _CleanupSite] = {}


def when_needed(cleanup: Any, *arguments: Any, **options: Any) -> Any:
    """Calls `cleanup` if memory has grown, an error is being handled, or a long time has passed."""
    now, before = time.perf_counter(), memory_level()
    # A call while an error is handled is how a script recovers from running out of memory.
    if before is None or sys.exc_info()[0] is not None:
        return cleanup(*arguments, **options)
    site = CLEANUP_SITES.setdefault((cleanup.__name__, *_calling_lines()), _CleanupSite())
    first = site.level or before
    has_grown = any(new > old + slack for new, old, slack in zip(before, first, _SLACK_BYTES))
    if not has_grown and now < site.due and site.skipped < site.most_skipped:
        site.skipped += 1
        return 0 if cleanup.__name__ == gc.collect.__name__ else None
    result = cleanup(*arguments, **options)
    site.due = now + _CLEANUP_PERIOD_OVER_COST * (time.perf_counter() - now)
    if has_grown and (result or 0) >= site.skipped > 0:
        # The steps leave garbage. The host's allocator keeps what that took, so the level would
        # creep up unless collections now come before it is all in use again.
        site.most_skipped = site.skipped // 2
    # What an allocator has given back is in use again within a step, so its level is the one
    # before the first call. It rises only by what a call could not free.
    after = memory_level() or before
    host, reserved = map(max, first[:2], after[:2])
    site.level, site.skipped = MemoryLevel(host, reserved, after.tensor_bytes), 0
    return result


def _calling_lines() -> list[Any]:
    lines: list[Any] = []
    frame = sys._getframe(1).f_back
    while frame is not None:
        lines.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return lines
