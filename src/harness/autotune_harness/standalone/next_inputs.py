"""Learns where a module's inputs come from, in order to foresee those of its next calls."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch

from .loaded_batches import LoaderBatches, LoaderWatch

# The tensors among the arguments of one call, or those of one batch.
Tensors = Sequence[torch.Tensor]
# A script may scale a picture's bytes to the range from 0 to 1.
_LARGEST_BYTE = 255


class InputRule(Protocol):
    """A rule only guesses. Whoever uses it compares each call's real inputs with the guess."""

    # For each input, whether it has a row for each sample. An update's calls share the others.
    per_sample: list[bool]
    # Whether each call has a batch of the loader to itself.
    takes_whole_batches: bool

    def following(self, inputs: Tensors, count: int) -> list[Tensors] | None:
        """The inputs of up to `count` calls after this one. `None` if it does not fit the rule."""


class SeenInputs:
    """One call's inputs, as they were at the time."""

    def __init__(self, inputs: Tensors) -> None:
        self.copies = [each.detach().clone() for each in inputs]
        self.addresses = [each.data_ptr() for each in inputs]
        # Where the rows that follow each input's own would be in memory.
        self.next_addresses = [
            each.data_ptr() + len(each) * each.stride(0) * each.element_size() if each.dim() else 0
            for each in inputs
        ]


def learn_input_rule(calls: Sequence[SeenInputs], loaders: LoaderWatch) -> InputRule | None:
    """A rule that holds for these successive calls."""
    copies = [call.copies for call in calls]
    is_shared = [all(is_same_tensor(own, each) for each in rest) for own, *rest in zip(*copies)]
    pairs = list(zip(calls, calls[1:]))
    moves_on = [
        all(new.addresses[n] == old.next_addresses[n] for old, new in pairs)
        for n in range(len(is_shared))
    ]
    rules = itertools.chain(_loader_rules(copies, loaders), [_SliceRule(moves_on)])
    for rule in rules:
        if any(rule.per_sample) and all(map(max, rule.per_sample, is_shared)):
            return rule
    return None


def is_same_tensor(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one is other or torch.equal(one, other)


class _SliceRule:
    """The calls take successive rows of larger tensors, as from `batch.chunk(8)`."""

    takes_whole_batches = False

    def __init__(self, per_sample: list[bool]) -> None:
        self.per_sample = per_sample

    def following(self, inputs: Tensors, count: int) -> list[Tensors] | None:
        calls = [inputs]
        for _ in range(count):
            pairs = list(zip(calls[-1], self.per_sample))
            moved = [_next_rows(each) if moves else each for each, moves in pairs]
            if not all(len(each) for each in itertools.compress(moved, self.per_sample)):
                break
            calls.append(moved)
        return calls[1:]


def _next_rows(rows: torch.Tensor) -> torch.Tensor:
    """As many rows again, or as many as their memory still holds."""
    stride = max(rows.stride(0), 1)
    start = rows.storage_offset() + len(rows) * stride
    row_end = 1 + sum((size - 1) * step for size, step in zip(rows.shape[1:], rows.stride()[1:]))
    room = rows.untyped_storage().nbytes() // rows.element_size() - start - row_end
    count = min(len(rows), room // stride + 1)
    return (
        rows.as_strided((count, *rows.shape[1:]), rows.stride(), start) if count > 0 else rows[:0]
    )


class _Derivation(NamedTuple):
    """How a script may make an input from one of a batch's tensors, besides moving it to the
    input's device and type."""

    position: int
    # The columns that it keeps, as of `tokens[:, :-1]`, or the shape that it gives each sample.
    columns: slice | None = None
    sample_shape: tuple[int, ...] | None = None
    scales_bytes: bool = False

    def apply(self, batch: Tensors, like: torch.Tensor) -> torch.Tensor | None:
        """`None` if the batch has no such tensor."""
        try:
            tensor = batch[self.position]
            if self.columns is not None:
                tensor = tensor[:, self.columns]
            if self.sample_shape is not None:
                tensor = tensor.reshape(len(tensor), *self.sample_shape)
        except (IndexError, RuntimeError):
            return None
        tensor = tensor.to(like.device, like.dtype)
        return tensor / _LARGEST_BYTE if self.scales_bytes else tensor

    def gives(self, batch: Tensors, wanted: torch.Tensor) -> bool:
        made = self.apply(batch, wanted)
        return made is not None and is_same_tensor(made, wanted)


def _derivations(batch: Tensors, wanted: torch.Tensor) -> Iterator[_Derivation]:
    """Those that give a tensor of the wanted shape."""
    for position, tensor in enumerate(batch):
        if tensor.shape[:1] != wanted.shape[:1] or not wanted.dim():
            continue
        found = []
        if tensor.shape == wanted.shape:
            found = [_Derivation(position)]
        elif tensor.numel() == wanted.numel():
            # A new dimension of size 1 leaves room for samples whose lengths differ.
            own = (1, -1) if wanted.shape[1:] == (1, *tensor.shape[1:2]) else wanted.shape[1:]
            found = [_Derivation(position, sample_shape=tuple(own))]
        elif tensor.dim() == wanted.dim() > 1:
            cuts = slice(-1), slice(1, None), slice(wanted.shape[1])
            found = [_Derivation(position, columns) for columns in cuts]
        yield from found
        if tensor.dtype == torch.uint8 and wanted.is_floating_point():
            yield from (each._replace(scales_bytes=True) for each in found)


class _LoaderRule:
    """Each call takes its inputs from a loader's next batch."""

    takes_whole_batches = True

    def __init__(self, derivations: list[list[_Derivation]], loaders: LoaderWatch) -> None:
        # For each input, all the derivations that have held so far. Labels may equal the tokens.
        self._derivations, self._loaders = derivations, loaders
        self.per_sample = [bool(each) for each in derivations]
        self._foreseen = 0

    def following(self, inputs: Tensors, count: int) -> list[Tensors] | None:
        batches = next((each for each in self._loaders.recent if self._find(inputs, each)), None)
        if batches is None:
            self._loaders.forget_latest()
            return None
        derived = (self._derive(each, inputs) for each in batches.after_oldest())
        # This runs in a model's call, whose autocast must not reach the data set's code.
        with (
            torch.autocast("cpu", enabled=False),
            torch.autocast(inputs[0].device.type, enabled=False),
        ):
            calls: list[Tensors] = list(itertools.takewhile(bool, itertools.islice(derived, count)))
        self._foreseen = len(calls)
        return calls

    def _find(self, inputs: Tensors, batches: LoaderBatches) -> bool:
        """Makes the batch of these inputs the oldest one that is kept."""
        places = list(range(len(batches.given)))
        for place in places[self._foreseen + 1 :] + places[: self._foreseen + 1]:
            batch = batches.given[place]
            holding = [
                [each for each in own if each.gives(batch, wanted)]
                for own, wanted in zip(self._derivations, inputs)
            ]
            if list(map(bool, holding)) == self.per_sample:
                self._derivations = holding
                batches.forget(place)
                return True
        return False

    def _derive(self, batch: Tensors, like: Tensors) -> Tensors:
        """No inputs where the batch has another form, or where the derivations disagree."""
        inputs = []
        for own, other in zip(self._derivations, like):
            made = own[0].apply(batch, other) if own else other
            if made is None or not all(each.gives(batch, made) for each in own[1:]):
                return []
            inputs.append(made)
        return inputs


def _loader_rules(calls: Sequence[Tensors], loaders: LoaderWatch) -> Iterator[InputRule]:
    """A rule for each run of kept batches that the calls may have come from."""
    for given in (list(each.given) for each in loaders.recent):
        for first in range(len(given) - len(calls), -1, -1):
            derivations = [
                [
                    each
                    for each in _derivations(given[first], wanted[0])
                    if all(map(each.gives, given[first:], wanted))
                ]
                for wanted in zip(*calls)
            ]
            yield _LoaderRule(derivations, loaders)
