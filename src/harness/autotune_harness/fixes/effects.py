"""Notices what reading a sample does besides giving it: drawing random numbers, opening files."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any

from ..base.patches import Call, Patches
from ..standalone import digests
from ..standalone.state import Snapshot

# Where a generator that is made for one sample gets its seed.
_ENTROPY = ((os, "urandom"), (random, "_urandom"), (random.Random, "seed"))

# The time of a file's last change and its size, or `None` if there is no such file.
FileVersion = Any


def file_version(path: str) -> FileVersion:
    try:
        about = os.stat(path)
    except OSError:
        return None
    return about.st_mtime_ns, about.st_size


@dataclass
class Effects:
    # It drew a random number or wrote a file, so that doing it once is not the same.
    must_be_repeated: bool = False
    files: dict[str, FileVersion] = field(default_factory=dict)


class Generators:
    """The global random generators, and the data set's own."""

    def __init__(self, state: Snapshot) -> None:
        own = [piece.value for piece in state.values() if piece.is_generator]
        self._all = [*digests.global_generators().values(), *own]

    @contextlib.contextmanager
    def rewinding(self) -> Iterator[None]:
        """Afterwards they give the same numbers again."""
        with contextlib.ExitStack() as restoring:
            for each in self._all:
                if isinstance(each, random.Random):
                    restoring.callback(each.setstate, each.getstate())
                elif hasattr(each, "bit_generator"):
                    source = each.bit_generator
                    restoring.callback(setattr, source, "state", source.state)
                else:
                    restoring.callback(each.set_state, each.get_state())
            yield

    @contextlib.contextmanager
    def noting_effects(self) -> Iterator[Effects]:
        # In a worker, another thread draws on the system's entropy for each batch that it sends.
        effects, patches, thread = Effects(), Patches("effects of reading"), get_ident()

        def note_entropy(*_: Any) -> None:
            effects.must_be_repeated |= get_ident() == thread

        def note_file(original: Call, /, file: Any, mode: str = "r", *args: Any, **kw: Any) -> Any:
            if isinstance(file, (str, os.PathLike)) and get_ident() == thread:
                path = os.path.abspath(file)
                effects.files[path] = file_version(path)
                effects.must_be_repeated |= "r" not in mode
            return original(file, mode, *args, **kw)

        before = list(map(digests.generator_digest, self._all))
        for holder, name in _ENTROPY:
            patches.call_before(holder, name, note_entropy)
        for module in (builtins, io):
            patches.wrap(module, "open", note_file)
        try:
            yield effects
        finally:
            patches.undo()
        effects.must_be_repeated |= before != list(map(digests.generator_digest, self._all))
