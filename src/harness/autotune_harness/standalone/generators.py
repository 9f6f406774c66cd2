"""Compares and rewinds the random generators that reading a sample can draw from."""

from __future__ import annotations

import contextlib
import ctypes
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .digests import global_generators


class Generators:
    """The global random generators, and a data set's own."""

    def __init__(self, own: list[Any]) -> None:
        self._own = own

    def states(self) -> list[Any]:
        return [_comparable(_generator_state(each)) for each in self._all()]

    @contextlib.contextmanager
    def rewinding(self) -> Iterator[Callable[[], bool]]:
        """Afterwards they give the same numbers again. The function tells whether one was used."""
        saved = [(each, _generator_state(each)) for each in self._all()]
        try:
            yield lambda: self.states() != [_comparable(state) for _, state in saved]
        finally:
            for each, state in saved:
                if hasattr(each, "bit_generator"):
                    each.bit_generator.state = state
                else:
                    (each.setstate if isinstance(each, random.Random) else each.set_state)(state)

    @contextlib.contextmanager
    def as_in_another_epoch(self) -> Iterator[None]:
        """With other seeds and, in a worker, another worker's number."""
        workers: Any = torch.utils.data._utils.worker
        own, seed = workers._worker_info, random.SystemRandom().getrandbits(32)
        with self.rewinding():
            for each in global_generators().values():
                (each.manual_seed if isinstance(each, torch.Generator) else each.seed)(seed)
            if own is not None:
                other = {"id": (own.id + 1) % own.num_workers, "seed": seed}
                known = {"num_workers": own.num_workers, "dataset": own.dataset}
                workers._worker_info = workers.WorkerInfo(**other, **known)
            try:
                yield
            finally:
                workers._worker_info = own

    def _all(self) -> list[Any]:
        on_cards = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        return [*global_generators().values(), *on_cards, *self._own]


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    return generator.get_state(legacy=False)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return [*map(_comparable, state.values())]
    if isinstance(state, torch.Tensor):
        return ctypes.string_at(state.data_ptr(), state.numel())
    return state.tobytes() if hasattr(state, "tobytes") else state
