"""Takes the arguments or the result of a module's call apart into its tensors and all the rest."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

import torch


class PackedValue:
    """Pickling reaches the tensors in any kind of object, such as a transformer's cache. The pickle
    never leaves this process. Tensors, classes and functions are kept beside it, as they are."""

    def __init__(self, value: Any) -> None:
        file = io.BytesIO()
        packer = _Packer(file)
        packer.dump(value)
        self.tensors, self._callables, self._rest = (
            packer.tensors,
            packer.callables,
            file.getvalue(),
        )
        kinds = [(each.dtype, each.device, each.dim(), each.requires_grad) for each in self.tensors]
        # Two values with equal forms differ only in their tensors' sizes and contents.
        self.form = self._rest, self._callables, kinds

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> Any:
        """A copy of the value, with these in place of its tensors."""
        unpacker = _Unpacker(io.BytesIO(self._rest))
        unpacker.kept = tensors, self._callables
        return unpacker.load()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # Equal values then give equal bytes, whichever of their parts are the same object.
        self.fast = True
        self.tensors: list[torch.Tensor] = []
        self.callables: list[Any] = []

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return 0, len(self.tensors) - 1
        if callable(value):
            self.callables.append(value)
            return 1, len(self.callables) - 1
        return None


class _Unpacker(pickle.Unpickler):
    kept: tuple[Sequence[Any], ...]

    def persistent_load(self, place: tuple[int, int]) -> Any:
        return self.kept[place[0]][place[1]]
