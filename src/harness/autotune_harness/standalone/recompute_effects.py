"""Notices what a checkpointed function changes when the backward pass runs it a second time.

Without checkpointing that change would be missing, so the model would train differently.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import nn

from .generators import generator_digest, global_generators
from .walk import bound_members, is_a, own_fields

# A module is at most this many references away from the function that calls it.
_MODULE_SEARCH_DEPTH = 5
# A longer container holds data.
_MOST_SEARCHED_ITEMS = 256
_FIELDS_OF_ANY_MODULE = frozenset(vars(nn.Module()))


def held_by(value: Any) -> list[Any]:
    """What a function, a method, a `functools.partial` or a container refers to."""
    if is_a(value, (MethodType, functools.partial)):
        return [member for _, member in bound_members(value)]
    if is_a(value, FunctionType):
        held = list(value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                held.append(cell.cell_contents)
        return held
    if is_a(value, (list, tuple, dict)) and len(value) <= _MOST_SEARCHED_ITEMS:
        return list(value.values() if is_a(value, dict) else value)
    return []


def modules_used_by(roots: list[Any]) -> list[nn.Module]:
    """The modules that a function and its arguments lead to, with all that those contain."""
    found: dict[int, nn.Module] = {}
    for _ in range(_MODULE_SEARCH_DEPTH):
        level, roots = {id(each): each for each in roots}, []
        for value in level.values():
            if is_a(value, nn.Module):
                found.update((id(each), each) for each in value.modules())
            elif is_a(value, FunctionType):
                roots += _referred_by(value)
            else:
                fields = own_fields(value).values()
                roots += [*held_by(value), *(each for each in fields if is_a(each, nn.Module))]
    return list(found.values())


class RecomputeEffects:
    """Is built just before a recomputation, and asked for the `change` after it."""

    def __init__(self, modules: list[nn.Module], restores_generators: bool) -> None:
        """With `restores_generators`, torch replays its own generators for the recomputation."""
        self._modules, self._restores_generators = modules, restores_generators
        self._before = dict(self._state())

    def change(self) -> str | None:
        """As a clause that can follow "the recomputation"."""
        changed = (key for key, value in self._state() if self._before.get(key, value) != value)
        return next((clause for _, clause in changed), None)

    def _state(self) -> Iterator[tuple[tuple[Any, str], Any]]:
        generators = global_generators()
        if self._restores_generators:
            del generators["torch"]
        elif torch.cuda.is_initialized():
            generators["card"] = torch.cuda.default_generators[torch.cuda.current_device()]
        for name, generator in generators.items():
            yield (name, "draws new random numbers"), generator_digest(generator)
        for module in self._modules:
            for container in _containers_of(module):
                yield (id(container), "collects its values again"), _summary_of_items(container)
            own = {k: v for k, v in vars(module).items() if k not in _FIELDS_OF_ANY_MODULE}
            for name, value in {**module._buffers, **own}.items():
                clause = f"updates `{name}` of a {type(module).__name__} a second time"
                yield (id(module), clause), _summary_of_field(value)


def _containers_of(module: nn.Module) -> list[Any]:
    """The lists and dictionaries in which a module or its hooks may leave tensors for a loss."""
    functions = [type(module).forward, *module._forward_hooks.values()]
    held = (each for function in functions for each in _referred_by(function))
    return [each for each in (*held, *vars(module).values()) if type(each) in (list, dict)]


def _referred_by(function: Any) -> list[Any]:
    if not is_a(function, FunctionType):
        bound = held_by(function)
        return [
            *bound,
            *(field for each in (function, *bound) for field in own_fields(each).values()),
        ]
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    return [*held_by(function), *named]


def _summary_of_items(container: Any) -> tuple[int, int]:
    tensors = (each for each in held_by(container) if is_a(each, torch.Tensor))
    return len(container), sum(each.requires_grad for each in tensors)


def _summary_of_field(value: Any) -> Any:
    if is_a(value, torch.Tensor):
        # Kernels write to buffers without counting that in the tensor's version.
        is_plain = type(value) is torch.Tensor and value.is_floating_point() and not value.is_meta
        total = repr(value.detach().sum(dtype=torch.float64).item()) if is_plain else None
        # A reentrant checkpoint's first pass leaves tensors without a graph, as of a second loss.
        return value.requires_grad, total if is_plain or value.is_inference() else value._version
    return repr(value) if is_a(value, (int, float)) else generator_digest(value)
