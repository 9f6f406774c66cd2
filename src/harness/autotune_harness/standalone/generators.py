"""Seeds, saves, compares and restores the random generators of Python, NumPy and torch."""

from __future__ import annotations

import contextlib
import ctypes
import pickle
import random
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from .walk import is_a


def global_generators() -> dict[str, Any]:
    """The generators that torch seeds anew in each worker, by name."""
    found = {"random": vars(random)["_inst"], "torch": torch.default_generator}
    if numpy := sys.modules.get("numpy.random"):
        found["numpy.random"] = numpy.mtrand._rand
    return found


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed % 2**32)


def is_generator(value: Any) -> bool:
    numpy = sys.modules.get("numpy.random")
    of_numpy = (numpy.RandomState, numpy.Generator) if numpy else ()
    has_state = is_a(value, (random.Random, torch.Generator, *of_numpy))
    return has_state and not is_a(value, random.SystemRandom)


def generator_digest(value: Any) -> int | None:
    """Changes with a generator's state. It is `None` for any other object."""
    if not is_generator(value):
        return None
    return zlib.crc32(pickle.dumps(_comparable(_generator_state(value))))


class SavedGenerators:
    """The states of some generators, or of the global ones. The end of a `with` restores them."""

    def __init__(self, generators: Iterable[Any] = ()) -> None:
        generators = generators or global_generators().values()
        self._saved = [(each, _generator_state(each)) for each in generators]

    def __enter__(self) -> Callable[[], bool]:
        return self.were_used

    def __exit__(self, *_: object) -> None:
        self.restore()

    def were_used(self) -> bool:
        return any(
            _comparable(_generator_state(each)) != _comparable(state) for each, state in self._saved
        )

    def restore(self) -> None:
        for each, state in self._saved:
            if hasattr(each, "bit_generator"):
                each.bit_generator.state = state
            else:
                (each.setstate if isinstance(each, random.Random) else each.set_state)(state)


class Generators:
    """The generators that reading a sample can draw from: the global ones, and a data set's own."""

    def __init__(self, own: list[Any]) -> None:
        self._own = own

    def states(self) -> list[Any]:
        return [_comparable(_generator_state(each)) for each in self._all()]

    def rewinding(self) -> SavedGenerators:
        """After the `with`, the generators give the same numbers again."""
        return SavedGenerators(self._all())

    @contextlib.contextmanager
    def as_in_another_epoch(self) -> Iterator[None]:
        """Gives the global generators other seeds, and a worker another worker's number."""
        workers: Any = torch.utils.data._utils.worker
        own, seed = workers._worker_info, random.SystemRandom().getrandbits(32)
        with self.rewinding():
            seed_global_generators(seed)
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
