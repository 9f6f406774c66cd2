"""Joins the inputs of several micro-batches into one batch, and says where each one lies in it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import torch

from .next_inputs import Tensors

# An input's number and one of its dimensions.
InputAxis = tuple[int, int]


class CannotMerge(Exception):
    """Its message says why, in words that can follow "since"."""


class JoinedInputs:
    """Inputs of unequal lengths are padded at the end with zeros, which a mask reads as absent."""

    def __init__(self, calls: Sequence[Tensors], per_sample: Sequence[bool]) -> None:
        self.calls, self.per_sample = calls, per_sample
        rows = [{len(each) for each in itertools.compress(call, per_sample)} for call in calls]
        if any(len(each) != 1 for each in rows):
            raise CannotMerge("the model's inputs do not all have one row for each sample")
        ends = list(itertools.accumulate(each.pop() for each in rows))
        self.rows = [slice(start, end) for start, end in zip([0, *ends], ends)]
        # By axis, how much longer the longest micro-batch is than the shortest.
        self.padding: dict[InputAxis, int] = {}
        self._shapes = {}
        for number in itertools.compress(itertools.count(), per_sample):
            lengths = list(zip(*(call[number].shape for call in calls)))
            self._shapes[number] = torch.Size([ends[-1], *map(max, lengths[1:])])
            spreads = enumerate((max(each) - min(each) for each in lengths[1:]), 1)
            self.padding.update(((number, dim), spread) for dim, spread in spreads if spread)
        self.row_elements = sum(shape[1:].numel() for shape in self._shapes.values())
        self.elements = ends[-1] * self.row_elements

    def tensors(self) -> list[torch.Tensor]:
        joined = []
        for number, own in enumerate(zip(*self.calls)):
            if not self.per_sample[number]:
                joined.append(own[0].clone())
            elif all(padded != number for padded, _ in self.padding):
                joined.append(torch.cat(own))
            else:
                joined.append(own[0].new_zeros(self._shapes[number]))
                for call, each in enumerate(own):
                    joined[-1][self.input_place(call, number)] = each
        return joined

    def input_place(self, call: int, number: int) -> tuple[slice, ...]:
        """The index of one call's input in the joined one."""
        shape = self.calls[call][number].shape
        return (self.rows[call], *map(slice, shape[1:])) if self.per_sample[number] else ()

    def output_place(self, call: int, follows: Mapping[int, InputAxis]) -> tuple[slice, ...]:
        """The same for an output. `follows` has those of its dimensions that are padded too."""
        lengths = {dim: self.calls[call][n].shape[own] for dim, (n, own) in follows.items()}
        others = (slice(lengths.get(dim)) for dim in range(1, max(lengths, default=0) + 1))
        return (self.rows[call], *others)

    def sample(self) -> JoinedInputs:
        """A few of the micro-batches, which need as much padding as all of them."""
        numbers = range(len(self.calls))
        chosen = set()
        for number, dim in self.padding:
            lengths = [call[number].shape[dim] for call in self.calls]
            chosen |= {pick(numbers, key=lengths.__getitem__) for pick in (min, max)}
        return JoinedInputs([self.calls[n] for n in sorted(chosen or {0, 1})], self.per_sample)
