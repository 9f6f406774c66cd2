"""Has DistributedDataParallel exchange gradients once for each update, and not in every pass."""

from __future__ import annotations

import sys
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from .accumulation import GradientWatch, PassCount, UpdateWatch, catch_up_backward
from .identity_map import IdentityMap
from .nested_tensors import tensors_in
from .wrapped_methods import wrap_in_class

# A rank that uses gradients waits this long for the others, plus twice the time of an update.
_PATIENCE_FOR_RANKS_S = 20.0
# After this many updates in a row whose gradients were needed early, every pass exchanges again.
_MOST_EARLY_UPDATES = 4

# Each function in this list undoes one call of `exchange_once_per_update`.
EXCHANGE_UNDOERS: list[Callable[[], None]] = []


def exchange_once_per_update() -> Callable[[], None]:
    """Runs all but the last pass of each update under `no_sync()`, in every DDP model. The first
    update shows how many passes there are. Gives the function that undoes this."""
    exchanges: IdentityMap[_GradientExchange] = IdentityMap()

    def forward(original: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return original(model, *args, **kwargs)
        if (exchange := exchanges.get(model)) is None:
            exchange = exchanges[model] = _GradientExchange(model)
        return exchange.forward(model, lambda: original(model, *args, **kwargs))

    def undo() -> None:
        unwrap()
        EXCHANGE_UNDOERS.remove(undo)
        for _, exchange in exchanges.items():
            exchange.stop()

    unwrap = wrap_in_class(DistributedDataParallel, "forward", forward)
    EXCHANGE_UNDOERS.append(undo)
    return undo


def exchange_obstacle(model: Any) -> str | None:
    """Why this DDP model has to exchange its gradients as the script has it."""
    if model.static_graph:
        return "the model has `static_graph=True`"
    if model._comm_hooks or model._delay_all_reduce_params:
        return "the model exchanges its gradients through a hook"
    if model._join_config.enable:
        return "the ranks may have unequal numbers of batches"
    if model.process_group is not dist.group.WORLD:
        return "the model is shared by only some of the ranks"
    if any(vars(each).get("sparse") is True for each in model.modules()):
        return "the model has sparse gradients"
    return None


class _GradientExchange:
    """The exchanges of one model. If the gradients are needed before the expected last pass, as in
    an epoch's short last update, they are exchanged at that moment.

    Every rank has to take part in each exchange. So all decisions follow from counts that are the
    same on every rank, or are agreed through the store."""

    def __init__(self, model: Any) -> None:
        self._model, self._count, self._meeting = weakref.ref(model), PassCount(), _RankMeeting()
        self._updates = UpdateWatch(model, self._after_update, self._before_update)
        self._gradients = GradientWatch(model.parameters(), self._on_use)
        weakref.finalize(model, self.stop)
        self._is_off = exchange_obstacle(model) is not None
        self._is_owed = self._was_early = False
        self._passes = self._early_updates = 0
        # The outputs of a pass that will exchange, until its backward pass begins.
        self._awaited: list[torch.Tensor] = []
        self._updated_at, self._update_s = time.monotonic(), 0.0
        # The call stacks from which this rank uses gradients while the others do not.
        self._lone_uses: set[tuple[Any, ...]] = set()

    def forward(self, model: Any, run: Callable[[], Any]) -> Any:
        exchanges = model.require_backward_grad_sync
        # A script that has its own `no_sync()` is left to it.
        self._is_off |= not exchanges or model._join_config.enable
        self._passes += 1
        if self._count.begin_pass() > 1 and not self._is_off:
            exchanges = False
            with model.no_sync():
                output = run()
            # The ranks go on getting the first rank's buffers before each pass.
            model.require_forward_param_sync = True
        else:
            output = run()
        if self._is_owed or not self._is_off:
            self._await_backward(output, exchanges)
        return output

    def stop(self) -> None:
        self._updates.stop()
        self._gradients.stop()

    def _await_backward(self, output: Any, exchanges: bool) -> None:
        computed = [each for each in tensors_in(output) if each.grad_fn is not None]
        self._is_off |= not computed
        self._awaited = computed if exchanges else []
        for each in computed:
            each.register_hook(lambda _: self._owe(not exchanges))

    def _owe(self, is_owed: bool) -> None:
        self._is_owed, self._awaited = is_owed, []
        (self._gradients.start if is_owed else self._gradients.stop)()

    def _on_use(self) -> None:
        stack = tuple((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
        if stack in self._lone_uses:
            return
        self._meeting.arrive(self._passes)
        if self._meeting.have_all_arrived(_PATIENCE_FOR_RANKS_S + 2 * self._update_s):
            self._exchange()
            return
        if not self._lone_uses:
            said = "only some ranks read gradients within an update, so each sees only its own"
            print(f"autotune: {said}. The updates are not affected.", file=sys.stderr)
        self._lone_uses.add(stack)

    def _before_update(self) -> None:
        if self._is_owed:
            self._meeting.arrive(self._passes)
            self._exchange()

    def _after_update(self) -> None:
        if self._count.passes:
            now = time.monotonic()
            self._updated_at, self._update_s = now, now - self._updated_at
            self._early_updates = self._early_updates + 1 if self._was_early else 0
            self._is_off |= self._early_updates >= _MOST_EARLY_UPDATES
            self._was_early = False
            self._count.end_update()

    def _exchange(self) -> None:
        """A backward pass that adds zero to each gradient makes DDP exchange them as usual."""
        model: Any = self._model()
        awaited, self._was_early = self._awaited, True
        self._owe(False)
        with torch.enable_grad():
            sums = [each.sum() for each in model.parameters() if each.grad is not None]
        model.reducer.prepare_for_forward()
        model.reducer.prepare_for_backward(sums if model.find_unused_parameters else [])
        catch_up_backward(sums, [torch.zeros_like(each) for each in sums])
        if awaited:
            self._awaited = awaited
            model.reducer.prepare_for_backward(awaited if model.find_unused_parameters else [])


class _RankMeeting:
    """Finds out whether every rank needs the gradients after one pass. A collective operation could
    not, since it never returns if only the first rank logs them."""

    def __init__(self) -> None:
        self._store = dist.distributed_c10d._get_default_store()
        # Each rank makes its meetings in the same order, and so gives this one the same number.
        self._name = f"autotune/{self._store.add(f'autotune/rank {dist.get_rank()}', 1)}"
        self._key = ""

    def arrive(self, passes: int) -> None:
        key, earlier = f"{self._name}/{passes}", self._key
        self._key = key
        if key != earlier and self._store.add(f"{key}/ranks", 1) == dist.get_world_size():
            self._store.compare_set(key, "", "all")

    def have_all_arrived(self, patience_s: float) -> bool:
        """Every rank that asks gets the same answer, since only the first one is stored."""
        deadline = time.monotonic() + patience_s
        while not self._store.check([self._key]) and time.monotonic() < deadline:
            time.sleep(0.001)
        return bool(self._store.compare_set(self._key, "", "some") == b"all")
