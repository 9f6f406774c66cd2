"""What every knob can do. `docs/architecture.md` walks through adding one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ..base.monkey_patches import MonkeyPatches
from ..loop.hooks import LoopHooks
from ..protocol.trial import Ready


class Knob:
    """A knob takes the name of its folder, which its row in `src/space/knob.rs` has too."""

    name: ClassVar[str]
    # Words in the errors with which torch refuses this knob, in lower case.
    failure_signs: ClassVar[tuple[str, ...]] = ()
    # The values with which it asks nothing unusual of torch, and so is not to blame for an error.
    plain_values: ClassVar[tuple[Any, ...]] = (False,)

    def __init_subclass__(cls) -> None:
        cls.name = cls.__module__.split(".")[-2]

    def __init__(self, loop: LoopHooks, patches: MonkeyPatches) -> None:
        """`patches` is for watching what the script does, whether or not the knob is set."""
        self.loop = loop

    def apply(self, value: Any, patches: MonkeyPatches) -> None:
        """Makes every change through `patches`, whose `undo` restores the script's own setting."""
        raise NotImplementedError

    def read(self) -> Any:
        """The value in effect, from the live objects. `None` if the script has no such thing."""
        raise NotImplementedError

    def obstacle(self) -> str | None:
        """Why no value can have any effect on this script and device."""
        return None

    def add_details(self, ready: Ready) -> None:
        """Reports anything else that goes with the value."""

    def catch_late_refusals(
        self, give_up: Callable[[Exception], None], patches: MonkeyPatches
    ) -> None:
        """A real run reaches code that no trial did. Where torch refuses the applied
        knob outside a model's call, this calls `give_up`, which undoes it, and tries again."""

    def _missing_model(self) -> str | None:
        if self.loop.models.routes():
            return None
        return "no torch module with trained weights is called in eager code"
