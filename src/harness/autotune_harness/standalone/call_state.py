"""Digests all that a call site reads besides its sample: globals, closures and objects.

The digest is a part of each stored result's key, so no change of state can make a result stale. It
goes by content wherever it can, so that workers agree on it however they were started.
"""

from __future__ import annotations

import contextlib
import pickle
from types import BuiltinMethodType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .code_names import is_users_class
from .dataset_watch import DatasetWatch
from .digests import is_array, is_scalar
from .result_store import key_of
from .state import Piece, StateReader
from .tokenizer_state import TokenizerDigests, is_tokenizer
from .walk import CONTAINERS, is_a, items_of

# So much of the state's containers is compared for every batch.
_COMPARED_STATE_BYTES = 256 << 10


class CallState:
    """The state of one site in one process, for as long as the site is given the same objects."""

    def __init__(
        self, compute: Any, objects: list[Any], reader: StateReader, originals: dict[int, CodeType]
    ) -> None:
        """`originals` has the code as it was written, by the `id` of each hooked function."""
        self.objects, self._reader, self._originals = objects, reader, originals
        # The function's variables hold the samples, which are no state.
        cells = tuple(CellType() for _ in compute.__code__.co_freevars)
        self._roots = [FunctionType(compute.__code__, compute.__globals__, closure=cells), objects]
        self.watch = DatasetWatch(self._roots, reader, {}, _COMPARED_STATE_BYTES)
        self.watch.changes()
        values = (_owner(piece.value) for piece in self.watch.state.values())
        self.tokenizers = [*{id(each): each for each in values if is_tokenizer(each)}.values()]

    def has_changed(self) -> bool:
        return self.watch.may_have_changed() and bool(self.watch.changes())

    def digest(self) -> bytes | None:
        """Leaves out the tokenizers. `None` if the state can change unseen."""
        if self.watch.hidden_state():
            return None
        state = self._reader.read({"dataset": self._roots}, whole=True)
        # The first piece is the site's own code, which has more or fewer hooks in it.
        del state["dataset[0]"]
        return key_of(
            ascii([(path, self._content(state[path])) for path in sorted(state)]).encode()
        )

    def tokenizers_digest(self, digests: TokenizerDigests) -> bytes | None:
        """`None` if one of them is random."""
        found = [digests.of(each) for each in self.tokenizers]
        return None if None in found else b"".join(filter(None, found))

    def _content(self, piece: Piece) -> Any:
        value, digest, kind = piece.value, piece.digest, type(piece.value)
        # An object that was met before has its first path for a digest.
        if is_scalar(value) or is_array(value) or type(digest) is str:
            return kind.__qualname__, digest
        if piece.is_generator or is_tokenizer(_owner(value)):
            return getattr(value, "__name__", kind.__qualname__)
        if kind is FunctionType:
            code = self._originals.get(id(value), value.__code__)
            constants = [*filter(is_scalar, code.co_consts)]
            return value.__qualname__, code.co_firstlineno, code.co_code, code.co_names, constants
        if is_a(value, ModuleType):
            return vars(value).get("__name__")
        if is_a(value, (set, frozenset)) and all(map(is_scalar, items_of(value))):
            # Each process has its own order for a set of texts.
            return sorted(map(repr, items_of(value)))
        if is_a(value, CONTAINERS):
            return kind.__qualname__, digest
        if is_a(value, type) and is_users_class(value):
            return value.__qualname__
        if type(digest) is tuple and type(digest[-1]) is set:
            return kind.__qualname__, sorted(digest[-1])
        # Only pickling shows what is inside an object of compiled code.
        with contextlib.suppress(Exception):
            return key_of(pickle.dumps(value))
        return id(value)


def _owner(value: Any) -> Any:
    """The object of a compiled method, or else the value itself."""
    return value.__self__ if type(value) is BuiltinMethodType else value
