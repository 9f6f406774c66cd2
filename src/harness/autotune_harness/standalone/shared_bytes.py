"""A block of memory that the training process shares with its workers, however they are started."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from multiprocessing import reduction
from typing import Any

# On Windows a worker cannot be handed an open file.
WORKERS_CAN_SHARE = hasattr(reduction, "DupFd")


class SharedBytes:
    """The system provides only the pages that are written, and frees them with their last user."""

    def __init__(self, size: int, received: Any = None) -> None:
        self.descriptor: int = received.detach() if received else _nameless_file(size)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        self.view = memoryview(mmap.mmap(self.descriptor, size))

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedBytes, (len(self.view), reduction.DupFd(self.descriptor))


def _nameless_file(size: int) -> int:
    try:
        # Unlike a file in /dev/shm, which containers keep small, this is limited only by memory.
        descriptor = os.memfd_create("autotune")
    except (AttributeError, OSError):
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor
