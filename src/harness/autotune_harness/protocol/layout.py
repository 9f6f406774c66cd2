"""Where a script builds and runs its training, and which options its command line has.

A trial notes this, `autotune` stores it unread, and the `patch` package writes the patch from it.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, field
from typing import Any

from ..base.callsites import Line, Position

# A call stack, innermost first.
Stack = list[Position]


@dataclass
class Option:
    """One setting of the command line."""

    # The keys under which the script finds its value.
    path: list[str]
    value: Any
    # `flag` takes a value, `switch` takes none, and `override` is Hydra's `key=value`. A `group`
    # is a part of a configuration to which a key can be added, by a name that starts as its own.
    syntax: str
    # The option's names. For a switch, only the names that turn it on.
    names: list[str]
    off_names: list[str] = field(default_factory=list)
    # How many of the command's last words must follow it, as those of a subcommand must.
    words_after: int = 0
    # The class that a configuration builds from the group which holds it.
    owner: str | None = None
    choices: list[str] = field(default_factory=list)
    # A flag that is turned on by its name alone, although it takes a value too.
    stands_alone: bool = False


@dataclass
class Forward:
    """A place that calls a model in training."""

    stack: Stack
    # How that place can name the model, such as `self.net`.
    names: list[str]


@dataclass
class Model:
    built: Stack
    # The model's class is torch's own, such as `Sequential`.
    is_torchs: bool
    calls: list[Forward]


@dataclass
class Optimizer:
    built: Stack
    class_name: str


@dataclass
class Layout:
    python: str
    main_file: str | None
    # The number of the script's own arguments, and their `checksum`.
    arguments: tuple[int, int]
    options: list[Option]
    loader: Stack
    other_loaders: list[Stack]
    models: list[Model]
    optimizers: list[Optimizer]
    backwards: list[Stack]
    updates: list[Stack]
    # By knob, what its `Fix.evidence` gave.
    fixes: dict[str, Any]
    # The top-level line that trains, where only a `__main__` guard is missing for spawned workers.
    unguarded: Line | None = None
    # The classes of a framework's objects that run the loop, by each class that they derive from.
    settings_classes: dict[str, list[str]] = field(default_factory=dict)
    # The `other_loaders` whose workers the script itself has made persistent.
    persistent_loaders: list[Stack] = field(default_factory=list)

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Layout:
        layout = Layout(**fields)
        layout.options = [Option(**each) for each in fields["options"]]
        layout.optimizers = [Optimizer(**each) for each in fields["optimizers"]]
        layout.models = [Model(**each) for each in fields["models"]]
        for model, stored in zip(layout.models, fields["models"]):
            model.calls = [Forward(call["stack"], call["names"]) for call in stored["calls"]]
        return layout


def checksum(words: list[str]) -> int:
    return zlib.crc32(json.dumps(words).encode())
