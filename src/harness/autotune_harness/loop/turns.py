"""Finds the turns of a loop that has no loader, and the samples in each."""

from __future__ import annotations

from typing import Any

# After this many updates with no batch from a loader, the loop has an iterator of its own.
UPDATES_WITHOUT_BATCH = 16
# After this many updates by the others alone, the leading optimizer's phase of training is over.
_MOST_UPDATES_IN_A_TURN = 64


class Turns:
    """A turn ends when the leading optimizer steps. That is the first one, unless it has stepped
    several times before another steps at all, as a GAN's critic does in an inner loop."""

    def __init__(self) -> None:
        self._leader: int | None = None
        self._counts: dict[int, int] = {}
        self._since_leader = 0
        # The backward passes by the latest update and by the latest turn, and those in that turn.
        self._passes_at_update = self._passes_at_turn = self.passes = 0
        # The leader has changed since the previous turn ended, so this one is of another length.
        self.changed = False

    @property
    def has_several_optimizers(self) -> bool:
        return len(self._counts) > 1

    def ends_with(self, optimizer: Any, backward_passes: int) -> bool:
        """`optimizer` is `None` where it is not known, which stands for the leading one."""
        # A subclass's step, a scaler and a second optimizer all report the same update again.
        if backward_passes == self._passes_at_update:
            return False
        self._passes_at_update = backward_passes
        key = self._leader if optimizer is None else id(optimizer)
        self._since_leader += 1
        if key is not None:
            in_inner_loop = key not in self._counts and self._counts.get(self._leader or 0, 0) > 1
            stopped = self._since_leader > _MOST_UPDATES_IN_A_TURN
            if self._leader is None or in_inner_loop or stopped:
                self.changed |= self._leader is not None
                self._leader = key
            self._counts[key] = self._counts.get(key, 0) + 1
        if key != self._leader:
            return False
        self._since_leader = 0
        self.passes, self._passes_at_turn = backward_passes - self._passes_at_turn, backward_passes
        return True


def samples_in_turn(batch_size: int, shapes: list[tuple[int, ...]], passes: int) -> int | None:
    """The samples in a turn of `passes` backward passes over tensors of these shapes, or `None` if
    no shape shows the `batch_size` that the script was told. Time may be the first dimension."""
    for dimension in (0, 1):
        sizes = {shape[dimension] for shape in shapes if len(shape) > dimension}
        if batch_size in sizes:
            return batch_size * passes
        # The script splits its batch to accumulate gradients.
        if any(size * passes == batch_size for size in sizes):
            return batch_size
    return None
