"""Tells the script's DataLoaders apart across runs, and sets the knobs of the one that trains."""

from __future__ import annotations

import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from . import sites
from .patching import Call, wrap
from .settings import Config

# These replace the user's loader with one of their own over the same dataset.
_REBUILDERS = ("accelerate", "lightning", "pytorch_lightning")


@dataclass
class Origin:
    """Where a loader came from. One that is rebuilt from another shares its origin."""

    # The call stack, and how many loaders it had built before.
    key: str
    site: str | None
    stack: str
    # The dataset's length and the sampler's type.
    shape: tuple[int | None, type]
    # Why the batch size cannot be set.
    fixed_batches: str | None
    epochs: int = 0


def length(sized: Any) -> int | None:
    try:
        return len(sized)
    except (TypeError, NotImplementedError):
        return None


def samplers(outermost: Any) -> list[Any]:
    """A sampler and those that it wraps."""
    chain: list[Any] = []
    while outermost is not None and not any(outermost is seen for seen in chain):
        chain.append(outermost)
        fields = getattr(outermost, "__dict__", {})
        outermost = fields.get("batch_sampler", fields.get("sampler"))
    return chain


class Loaders:
    def __init__(self) -> None:
        self._origins: weakref.WeakKeyDictionary[Any, Origin] = weakref.WeakKeyDictionary()
        self._built: Counter[str] = Counter()
        self._config: Config = {}
        self._key: str | None = None
        # Set once it has fed a step: a script may then build it anew for each epoch.
        self.training: Origin | None = None
        wrap(DataLoader, "__init__", self._construct)

    def any_built(self) -> bool:
        return bool(self._built)

    def built(self) -> list[tuple[Any, Origin]]:
        """The loaders that are still alive, oldest first."""
        return list(self._origins.items())

    def origin(self, loader: Any) -> Origin | None:
        """`None` for a framework's own kind of loader."""
        return self._origins.get(loader)

    def configure(self, config: Config, key: str | None) -> None:
        """Applies the knobs to the loaders with this key, now and whenever one is built."""
        self._config, self._key = config, key
        for loader, origin in list(self._origins.items()):
            self._apply(loader, origin)

    def _construct(self, original: Call, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        origin = self._rebuilt_from(loader) or self._new_origin(loader)
        self._origins[loader] = origin
        self._apply(loader, origin)

    def _rebuilt_from(self, loader: Any) -> Origin | None:
        # A validation loader may share the dataset, so that alone is no proof.
        datasets = [loader.dataset, vars(loader.dataset).get("dataset")] if _streams(loader) else []
        related = [
            (earlier, origin)
            for earlier, origin in list(self._origins.items())
            if any(earlier.dataset is dataset for dataset in [loader.dataset, *datasets])
        ]
        chain = samplers(loader.batch_sampler)
        for earlier, origin in related:
            if any(earlier.batch_sampler is sampler for sampler in chain):
                return origin
        caller = next(sites.frames()).f_globals.get("__name__", "")
        return related[-1][1] if related and caller.startswith(_REBUILDERS) else None

    def _new_origin(self, loader: Any) -> Origin:
        stack = sites.fingerprint()
        shape = (None if _streams(loader) else length(loader.dataset), type(loader.sampler))
        if self.training and (self.training.stack, self.training.shape) == (stack, shape):
            return self.training
        fixed = None
        if loader.batch_size is None:
            own = "a batch_sampler" if loader.batch_sampler is not None else "batch_size=None"
            fixed = f"the loader has {own}; pass {{batch_size}} in the command instead"
        self._built[stack] += 1
        return Origin(f"{stack}-{self._built[stack]}", sites.line(DataLoader), stack, shape, fixed)

    def _apply(self, loader: Any, origin: Origin) -> None:
        if origin.key != self._key:
            return
        config = self._config
        set_workers(loader, config)
        if "batch_size" in config and origin.fixed_batches is None:
            for holder in (loader, *samplers(loader.batch_sampler)):
                if vars(holder).get("batch_size") is not None:
                    vars(holder)["batch_size"] = config["batch_size"]


def set_workers(loader: Any, config: Config) -> None:
    # DataLoader refuses assignments to some of these once it is built.
    fields = vars(loader)
    for knob in ("num_workers", "prefetch_factor", "persistent_workers", "pin_memory"):
        if knob in config:
            fields[knob] = config[knob]
    if loader.num_workers == 0:
        load_inline(loader)
    elif loader.prefetch_factor is None:
        loader.prefetch_factor = 2


def load_inline(loader: Any) -> None:
    """Zero workers allow none of the settings that belong to workers."""
    vars(loader).update(num_workers=0, prefetch_factor=None, persistent_workers=False, timeout=0)
    loader.multiprocessing_context = None


def _streams(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset)
