"""Tells the script's DataLoaders apart across runs, and holds the options that override theirs."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..base import callsites
from ..base.imports import after_import
from ..base.monkey_patches import Call, MonkeyPatches
from ..frameworks import known
from ..frameworks.framework import OwnLoader
from ..protocol.message import Config
from ..standalone.identity_map import IdentityMap
from .loader_options import LoaderOptions, samplers


@dataclass
class Origin:
    """Where a loader came from. A loader that is rebuilt from another shares its origin."""

    # The call stack, and how many loaders it had built before.
    key: str
    site: str | None
    stack: str
    # The dataset's length and the sampler's type.
    shape: tuple[int | None, type]
    # What makes the batches in place of `batch_size`, if anything does.
    own_batches: str | None
    # The options that have an effect, if not all do.
    options: tuple[str, ...] | None = None
    epochs: int = 0
    # The whole call stack that built it.
    built: list[callsites.Position] = field(default_factory=callsites.positions)

    def takes(self, option: str) -> bool:
        return self.options is None or option in self.options

    def is_like(self, other: Origin) -> bool:
        """Whether two loaders are alike, as when a script builds one anew for each epoch."""
        return (self.stack, self.shape) == (other.stack, other.shape)


def length(sized: Any) -> int | None:
    """The length, or `None`. A data set that has none may say so with any error."""
    try:
        return len(sized)
    except Exception:
        return None


def streams(loader: Any) -> bool:
    return isinstance(loader.dataset, IterableDataset)


# Picks the loaders that an override is for.
Selector = Callable[[Any, Origin], bool]


class Loaders:
    def __init__(self, patches: MonkeyPatches) -> None:
        self._origins: IdentityMap[Origin] = IdentityMap()
        self._options: IdentityMap[LoaderOptions] = IdentityMap()
        # For each call stack, how many loaders it has built, and its lines.
        self._built: Counter[str] = Counter()
        self._built_at: dict[str, list[callsites.Position]] = {}
        self._overrides: list[tuple[Selector, Config]] = []
        # The key of the training loader, as an earlier trial has found it.
        self.training_key: str | None = None
        # The origin of the loader that has fed a step. A script may build it anew for each epoch.
        self.training: Origin | None = None
        patches.wrap(DataLoader, "__init__", self._construct)
        for own in known.OWN_LOADERS:
            after_import(own.module, functools.partial(self._follow_framework, own, patches))

    def any_built(self) -> bool:
        return bool(self._built)

    def built(self) -> list[tuple[Any, Origin]]:
        """The loaders that are still alive, oldest first."""
        return self._origins.items()

    def origin(self, loader: Any) -> Origin | None:
        """Gives `None` for a kind of loader that is not known."""
        return self._origins.get(loader)

    def has_training_key(self, _loader: Any, origin: Origin) -> bool:
        return origin.key == self.training_key

    def may_validate(self, loader: Any, origin: Origin) -> bool:
        return origin.key != self.training_key and not streams(loader)

    def is_training(self, origin: Origin) -> bool:
        return origin is self.training or origin.key == self.training_key

    def own_options(self, loader: Any) -> Config:
        """The script's values of the options that are overridden."""
        options = self._options.get(loader)
        return options.own if options else {}

    def override(self, selects: Selector, options: Config, patches: MonkeyPatches) -> None:
        """Sets options of some loaders, now and whenever one is built. A later override wins."""
        entry = selects, options

        def undo() -> None:
            self._overrides = [other for other in self._overrides if other is not entry]
            self._refresh()

        self._overrides.append(entry)
        patches.on_undo(f"DataLoader options {options}", undo)
        self._refresh()

    def rewind(self, is_in_loop: Callable[[list[callsites.Position]], bool]) -> None:
        """The training loop starts again, and its loaders get the keys that they first had."""
        for stack in [stack for stack, lines in self._built_at.items() if is_in_loop(lines)]:
            del self._built[stack], self._built_at[stack]
        for origin in filter(None, [self.training, *(origin for _, origin in self.built())]):
            origin.epochs = 0

    def _next_key(self, stack: str) -> str:
        self._built[stack] += 1
        self._built_at[stack] = callsites.positions()
        return f"{stack}-{self._built[stack]}"

    def _refresh(self) -> None:
        for loader, origin in self.built():
            self._apply(loader, origin)

    def _apply(self, loader: Any, origin: Origin) -> None:
        chosen = [options for selects, options in self._overrides if selects(loader, origin)]
        if chosen or loader in self._options:
            self._options[loader] = own = self._options.get(loader) or LoaderOptions()
            options = {name: each[name] for each in chosen for name in each}
            own.override(loader, {name: options[name] for name in filter(origin.takes, options)})

    def _construct(self, original: Call, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._origins[loader] = origin = self._rebuilt_from(loader) or self._new_origin(loader)
        self._apply(loader, origin)

    def _follow_framework(self, own: OwnLoader, patches: MonkeyPatches, module: Any) -> None:
        def construct(original: Call, outer: Any, /, *args: Any, **kwargs: Any) -> None:
            original(outer, *args, **kwargs)
            loader, stack = getattr(outer, own.stand_in), callsites.fingerprint()
            options = own.options if getattr(outer, own.is_indexed) else ()
            key, site = self._next_key(stack), callsites.line(module.DataLoader)
            shape = length(outer.dataset), type(outer)
            self._origins[loader] = origin = Origin(key, site, stack, shape, None, options)
            self._apply(loader, origin)

        def copy(original: Call, outer: Any, /, *args: Any, **kwargs: Any) -> Any:
            """The copy, such as a validation loader, gets the script's own options."""
            loader = getattr(outer, own.stand_in)
            if options := self._options.get(loader):
                options.override(loader, {})
            try:
                return original(outer, *args, **kwargs)
            finally:
                self._refresh()

        patches.wrap(module.DataLoader, "__init__", construct)
        patches.wrap(module.DataLoader, own.copy_method, copy)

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
        return Origin(self._next_key(stack), callsites.line(DataLoader), stack, shape, own_batches)
