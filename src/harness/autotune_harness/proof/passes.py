"""Plans the script's passes over its loaders, and keeps what each one took.

The first passes over each loader are timed: their first batches are really loaded and trained on.
Later passes are hurried: they load one batch at most, and skip the model. Only counts decide all
this, and never the clock, so both sides go the same way.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ..hurry.hurried_pass import HurriedPass
from ..hurry.shortcuts import CUT_VALIDATION, SHORT_EPOCHS
from ..loop.loaders import length, streams
from ..loop.optimizers import weights_of
from ..protocol.proof import Passes, Plan, Span, TimedPass
from .batch_order import BatchOrder

# The first pass fills caches, starts workers and compiles. The second stands for all later ones.
_FEWEST_TIMED_PASSES = 2
_CHECKED_BATCHES = 4
# A script may have a new optimizer, or a data set of a new size, in every epoch.
_MOST_STAGES, _MOST_TIMED_SOURCES = 3, 10


@dataclass(eq=False)
class Source:
    """A loader in one stage of training. Loaders that are alike count as one, since a script may
    build its own anew for each epoch. A loop with no loader has the name `None`."""

    name: str | None
    may_be_timed: bool
    has_trained: bool = False
    # The loader is read in step with the training loader, as with `zip`, so is never cut short.
    is_companion: bool = False
    # The script asks for no batch beyond the last, which would show where a pass ends.
    is_left_open: bool = False
    started: int = 0
    timed: list[Pass] = field(default_factory=list)
    # Holds a batch to give in place of those that are not loaded.
    spare: list[Any] = field(default_factory=list)
    # The indices that each pass repeats, where the plan asks for that.
    repeated: list[Any] = field(default_factory=list)
    closed: list[Pass] = field(default_factory=list)
    cached_share: float | None = None

    def tally(self, trains: bool) -> Passes:
        """A trainer may read a pass to its end first, so only later steps show whether it trains.
        Another pass before the first step is part of the start-up."""
        own = [
            each for each in self.closed if each.trains == trains and (trains or each.first_step)
        ]
        lengths = [each.timing.batches for each in own]
        return Passes(
            loader=self.name,
            trains=trains,
            timed=[each.timing for each in own if each.timing.real_batches],
            count=len(own),
            batches=None if None in lengths else sum(filter(None, lengths)),
            given_batches=sum(each.given for each in own),
            cached_share=self.cached_share,
        )


@dataclass(eq=False)
class Pass:
    source: Source
    span: Span
    # The backward passes before this pass, and the batches in a whole pass if that is known.
    first_step: int
    batches: int | None
    # How many of its batches are timed, are compared with the other side's, and are loaded.
    real: int
    checked: int
    loaded: int | None
    # The batches that its workers would have been asked for by the end of the last lap.
    requested: int
    order: BatchOrder | None = None
    given: int = 0
    trains: bool = False
    evaluates: bool = False
    is_closed: bool = False
    # The models' calls without gradients, when it gave its latest batch.
    inference_calls: int = 0

    def __post_init__(self) -> None:
        self.timing = TimedPass(self.span, self.first_step, self.batches)
        self._lap_began_s = 0.0

    @property
    def is_real(self) -> bool:
        """Whether the step of its latest batch is done in full, and timed."""
        return self.real > 0 and self.given <= self.real

    @property
    def seeded(self) -> int:
        """How many batches are loaded with known seeds. A warm-up holds a whole update."""
        return self.span.warm_up if self.real else 1

    @property
    def is_at_lap(self) -> bool:
        """Whether a lap begins or ends before its next batch."""
        laps, rest = divmod(self.given - self.span.warm_up, self.span.lap)
        is_within = rest == 0 and 0 <= laps <= self.span.laps
        return self.is_real and is_within and self.given != self.batches

    def mark_lap(self) -> None:
        if self.given > self.span.warm_up:
            self.timing.laps_s.append(self.timing.seconds - self._lap_began_s)
        self._lap_began_s = self.timing.seconds

    def close(self, batches: int | None) -> None:
        """`batches` is how long the pass is in the real job, if that is known."""
        self.is_closed, self.timing.batches, self.order = True, batches, None
        self.source.closed.append(self)


class Planner:
    def __init__(self, plan: Plan, hurried: HurriedPass) -> None:
        self._plan, self._loop, self.hurried = plan, hurried.loop, hurried
        self.sources: dict[str | None, Source] = {}
        # The first source to be trained on.
        self.main: Source | None = None
        self._stage = 0
        self._trained: tuple[int, int] | None = None

    def source_of(self, loader: Any) -> Source:
        name = None
        if loader is not None:
            size = "a stream" if streams(loader) else f"{length(loader.dataset)} samples"
            order = type(getattr(loader, "sampler", None)).__name__
            name = f"{size} by {order} in stage {self._current_stage() + 1}"
        may_be_timed = len(self.sources) < _MOST_TIMED_SOURCES or not self._loop.backward_passes
        return self.sources.setdefault(name, Source(name, may_be_timed))

    def needs_timing(self, source: Source) -> bool:
        # A pass before the first step, such as a look at one batch, does not count.
        timed = [each for each in source.timed if each.trains or not source.has_trained]
        timed = [each for each in timed if each.trains or each.first_step]
        if source is self.main and sum(each.given for each in timed) < self._plan.timed_steps:
            return True
        return source.may_be_timed and len(timed) < _FEWEST_TIMED_PASSES

    def begin(self, source: Source, batches: int | None, queue: int) -> Pass:
        """`queue` is how many batches its workers load ahead. They go on loading to the end of the
        last lap, since they take cores from the training."""
        plan, step = self._plan, self._loop.backward_passes
        is_training = source.has_trained or self.main is None or source.name is None
        span, is_timed = plan.training if is_training else plan.others, self.needs_timing(source)
        will_time_another = self.hurried.skips and self.hurried.shortcuts.allows(SHORT_EPOCHS)
        if is_training and not step and will_time_another:
            span = replace(span, laps=min(span.laps, plan.first_laps))
        requested = span.timed_until + queue if is_timed else 0
        real = min(requested, span.batches)
        if is_timed and (not self.hurried.skips or (batches or 0) in range(1, span.batches + 1)):
            real = span.batches
        checked = self._checked_batches(source, span, is_timed)
        hurried = self.hurried
        may_replace = hurried.skips if is_training else hurried.shortcuts.allows(CUT_VALIDATION)
        loaded: int | None = max(real, checked, 0 if source.spare else 1)
        if batches is None or source.is_companion or not may_replace:
            loaded = None
        started = Pass(source, span, step, batches, real, checked, loaded, requested)
        source.started += 1
        if is_timed:
            source.timed.append(started)
        return started

    def length(self, current: Pass) -> int | None:
        """How many batches the pass gives. `None` is for as many as its loader has."""
        plan, source = self._plan, current.source
        # Before the first step, a pass may well compute features or statistics.
        if current.batches is None or source.is_companion or not self._loop.backward_passes:
            return None
        if current.evaluates or not source.has_trained:
            kind, wanted = CUT_VALIDATION, max(current.real, 1)
        elif self.hurried.skips and current.first_step < plan.whole_steps:
            return current.batches
        else:
            kind, wanted = SHORT_EPOCHS, current.span.batches if current.real else plan.short_epoch
            if self.hurried.skips:
                wanted = max(wanted, plan.uncut_steps - current.first_step)
        is_cut = wanted < current.batches and self.hurried.shortcuts.take(kind)
        return wanted if is_cut else current.batches

    def _checked_batches(self, source: Source, span: Span, is_timed: bool) -> int:
        every = max(1, (1 << source.started.bit_length()) // (2 * self._plan.checks_per_doubling))
        if source.started >= self._plan.checked_passes and source.started % every:
            return 0
        return min(_CHECKED_BATCHES, span.warm_up) if is_timed else 1

    def _current_stage(self) -> int:
        """A new optimizer begins a stage, and so does freezing or unfreezing weights."""
        for newest in list(self._loop.optimizers)[-1:]:
            trained = id(newest), sum(each.requires_grad for each in weights_of(newest))
            if self._trained not in (None, trained) and self._loop.backward_passes:
                self._stage = min(self._stage + 1, _MOST_STAGES - 1)
            self._trained = trained
        return self._stage
