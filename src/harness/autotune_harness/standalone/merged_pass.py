"""Hands out the result of one merged call in parts, and runs one backward pass for all of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .accumulation import GradientWatch, catch_up_backward
from .packed_value import PackedValue


class MergedPass:
    """The script computes each micro-batch's loss from its part, and calls `backward` as before.
    That only adds the part's gradient to a sum, which goes through the model with the last part.
    If the script needs the weights' gradients sooner, the sum goes through the model then."""

    def __init__(
        self, output: PackedValue, places: Sequence[Sequence[Any]], weights: list[torch.Tensor]
    ) -> None:
        """`places` has, for each micro-batch, the index of its part of each output."""
        self._output, self._places, self._weights = output, places, weights
        self._computed = [each for each in output.tensors if each.requires_grad]
        self._is_computed = [each.requires_grad for each in output.tensors]
        self._shapes = [each.shape for each in self._computed]
        self._sums: list[torch.Tensor | None] = [None] * len(self._computed)
        self._watch = GradientWatch(weights, self.close)
        self.given, self._is_closed = 0, False
        # The latest part may still get a gradient.
        self._is_awaited = False

    @property
    def left(self) -> int:
        return len(self._places) - self.given

    @property
    def can_go_on(self) -> bool:
        return self.left > 0 and not self._is_closed and not self._is_awaited

    def next_output(self) -> Any:
        number, self._is_awaited = self.given, True
        self.given += 1
        # The weights stand in for the model's graph, which an earlier part must not run or free.
        inputs = self._weights if self.left else self._computed
        computed = iter(_MicroBatchPart.apply(self, number, *inputs))
        own = zip(self._output.tensors, self._places[number])
        parts = [next(computed) if x.requires_grad else x[place].clone() for x, place in own]
        return self._output.with_tensors(parts)

    def close(self) -> None:
        """Completes the weights' gradients. No further part is handed out."""
        self._is_closed = True
        outputs, sums = self._take_sums()
        if outputs:
            catch_up_backward(outputs, sums, keeps_graph=self._is_awaited)
        if not self._is_awaited:
            self._release()

    def computed_parts(self, number: int) -> tuple[torch.Tensor, ...]:
        """Copies, since a script may change a model's result in place."""
        places = self._computed_places(number)
        return tuple(each[place].clone() for each, place in zip(self._computed, places))

    def pass_back(self, number: int, gradients: Sequence[torch.Tensor | None]) -> Sequence[Any]:
        """The gradients for the inputs that `next_output` gave to this part."""
        # `autograd.grad` and `backward(inputs=...)` ask for this part's own gradients, at once.
        if torch.is_grad_enabled() or not torch.autograd._is_checkpoint_valid():
            self.close()
        for n, (place, gradient) in enumerate(zip(self._computed_places(number), gradients)):
            if gradient is not None:
                if (total := self._sums[n]) is None:
                    total = self._sums[n] = gradient.new_zeros(self._shapes[n])
                total[place].add_(gradient)
        keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph()
        self._is_awaited &= keeps_graph or number != self.given - 1
        if number == len(self._places) - 1:
            result: Sequence[Any] = list(self._sums)
            self._take_sums()
        elif self._is_closed:
            outputs, sums = self._take_sums()
            options: Any = {"create_graph": torch.is_grad_enabled(), "allow_unused": True}
            result = torch.autograd.grad(outputs, self._weights, sums, retain_graph=True, **options)
        else:
            self._watch.start()
            return [None] * len(self._weights)
        if not self._is_awaited:
            self._release()
        return result

    def _computed_places(self, number: int) -> list[Any]:
        return [place for place, is_kept in zip(self._places[number], self._is_computed) if is_kept]

    def _take_sums(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The outputs that have a sum, and those sums."""
        self._watch.stop()
        sums, self._sums = self._sums, [None] * len(self._sums)
        pairs = [(each, total) for each, total in zip(self._computed, sums) if total is not None]
        return [each for each, _ in pairs], [total for _, total in pairs]

    def _release(self) -> None:
        """A script that keeps its losses also keeps this object, which must then hold no graph."""
        self._computed, self._output.tensors = [], []


class _MicroBatchPart(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, merged: MergedPass, number: int, *_inputs: torch.Tensor) -> Any:
        ctx.merged, ctx.number = merged, number
        ctx.set_materialize_grads(False)
        return merged.computed_parts(number)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        return None, None, *ctx.merged.pass_back(ctx.number, gradients)
