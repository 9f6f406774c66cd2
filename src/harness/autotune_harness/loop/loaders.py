"""Tells the script's DataLoaders apart across runs, and holds the options that override theirs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..base import callsites
from ..base.identity_map import IdentityMap
from ..base.patches import Call, Patches
from ..frameworks import known
from ..protocol.message import Config
from .loader_options import LoaderOptions, samplers


@dataclass
class Origin:
    """Where a loader came from. One that is rebuilt from another shares its origin."""

    # The call stack, and how many loaders it had built before.
    key: str
    site: str | None
    stack: str
    # The dataset's length and the sampler's type.
    shape: tuple[int | None, type]
    # What makes the batches in place of `batch_size`, if anything does.
    own_batches: str | None
    epochs: int = 0

    def is_like(self, other: Origin) -> bool:
        """As when a script builds a loader anew for each epoch."""
        return (self.stack, self.shape) == (other.stack, other.shape)


def length(sized: Any) -> int | None:
    """`None` if it has none. A data set that is used with a sampler may say so with any error."""
    try:
        return len(sized)
    except Exception:
        return None


def streams(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset)


# Picks the loaders that an override is for.
Selector = Callable[[Any, Origin], bool]


class Loaders:
    def __init__(self, patches: Patches) -> None:
        self._origins: IdentityMap[Origin] = IdentityMap()
        self._options: IdentityMap[LoaderOptions] = IdentityMap()
        self._built: Counter[str] = Counter()
        self._overrides: list[tuple[Selector, Config]] = []
        # The key of the training loader, as an earlier trial has found it.
        self.training_key: str | None = None
        # Set once it has fed a step: a script may then build it anew for each epoch.
        self.training: Origin | None = None
        patches.wrap(DataLoader, "__init__", self._construct)

    def any_built(self) -> bool:
        return bool(self._built)

    def built(self) -> list[tuple[Any, Origin]]:
        """The loaders that are still alive, oldest first."""
        return self._origins.items()

    def origin(self, loader: Any) -> Origin | None:
        """`None` for a framework's own kind of loader."""
        return self._origins.get(loader)

    def has_training_key(self, _loader: Any, origin: Origin) -> bool:
        return origin.key == self.training_key

    def override(self, selects: Selector, options: Config, patches: Patches) -> None:
        """Sets options of some loaders, now and whenever one is built. A later override wins."""
        entry = selects, options

        def undo() -> None:
            self._overrides = [other for other in self._overrides if other is not entry]
            self._refresh()

        self._overrides.append(entry)
        patches.on_undo(f"DataLoader options {options}", undo)
        self._refresh()

    def _refresh(self) -> None:
        for loader, origin in self.built():
            self._apply(loader, origin)

    def _apply(self, loader: Any, origin: Origin) -> None:
        chosen = [options for selects, options in self._overrides if selects(loader, origin)]
        if chosen or loader in self._options:
            self._options[loader] = own = self._options.get(loader) or LoaderOptions()
            own.override(loader, {name: each[name] for each in chosen for name in each})

    def _construct(self, original: Call, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._origins[loader] = origin = self._rebuilt_from(loader) or self._new_origin(loader)
        self._apply(loader, origin)

    def _rebuilt_from(self, loader: Any) -> Origin | None:
        # A validation loader may share the dataset, so that alone is no proof.
        inner = [getattr(loader.dataset, "__dict__", {}).get("dataset")] if streams(loader) else []
        related = [
            (earlier, origin)
            for earlier, origin in self.built()
            if any(earlier.dataset is dataset for dataset in [loader.dataset, *inner])
        ]
        chain = samplers(loader.batch_sampler)
        for earlier, origin in related:
            if any(earlier.batch_sampler is sampler for sampler in chain):
                return origin
        return related[-1][1] if related and known.caller().rebuilds_loaders else None

    def _new_origin(self, loader: Any) -> Origin:
        stack = callsites.fingerprint()
        shape = (None if streams(loader) else length(loader.dataset), type(loader.sampler))
        if self.training and (self.training.stack, self.training.shape) == (stack, shape):
            return self.training
        own_batches = None
        if loader.batch_size is None:
            own_batches = "batch_size=None" if loader.batch_sampler is None else "a batch_sampler"
        self._built[stack] += 1
        key = f"{stack}-{self._built[stack]}"
        return Origin(key, callsites.line(DataLoader), stack, shape, own_batches)
