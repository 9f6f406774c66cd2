"""Finds the option of the command, or the key of a configuration file, that a value comes from."""

from __future__ import annotations

import ast
import contextlib
import itertools
import json
import operator
import os
from dataclasses import dataclass, replace
from typing import Any, Union

from ..protocol.layout import Layout, Option
from .command import Command
from .config_files import Entry
from .project import Project
from .tracing import Lookup

Setting = Union[Option, Entry]
UNKNOWN: Any = object()
# The `owner` of an option that is a variable of the main script.
MAIN = "__main__"
# A script that has all of these assigns each `--key=value` to its variable of that name.
_ASSIGNS_ARGUMENTS = (r"sys\.argv", r"globals\(\)", r"""(split|partition)\(["']=["']""")


@dataclass(frozen=True)
class Wanted:
    value: Any
    # What a setting must have now, to be the one that the value comes from.
    current: Any = UNKNOWN
    # The code to write in the source, if that is more than the value.
    code: str | None = None
    # For a setting that holds text: each pair has a word that it may have now, and the wanted one.
    spellings: tuple[tuple[str, str], ...] = ()
    # A pattern for the functions, attributes and keywords that set the knob. A setting that reaches
    # any other code is left alone. With `None`, all that the script derives from it is to follow.
    set_by: str | None = ""

    def spelt_for(self, setting: Setting) -> Any:
        """`UNKNOWN` if the setting cannot be where the value comes from."""
        if self.spellings:
            return next((new for old, new in self.spellings if old == str(setting.value)), UNKNOWN)
        # A precision may be 32 now, and a word afterwards.
        fits = type(setting.value) is type(self.value) or (
            type(self.value) is str and type(setting.value) is int
        )
        is_current = self.current is UNKNOWN or setting.value == self.current
        return self.value if setting.value is None or (fits and is_current) else UNKNOWN

    def source_code(self) -> str:
        return self.code or (json.dumps if type(self.value) is str else repr)(self.value)


class Settings:
    def __init__(self, project: Project, command: Command, layout: Layout) -> None:
        self._project, self._command, self._options = project, command, layout.options
        self._main = os.path.realpath(os.path.join(project.folder, layout.main_file or ""))
        self.changed: list[Setting] = []

    def find(self, lookups: list[Lookup], wanted: Wanted) -> Setting | None:
        """An option comes before a key. Of two that fit equally well, neither is taken."""
        options = self._options_for(lookups) if self._command.reaches_script else []
        options = [each for each in options if self._command.can_set(each, wanted.spelt_for(each))]
        entries = [entry for file in self._project.config_files for entry in file.entries]
        for settings in (options, entries):
            fitting = [each for each in settings if wanted.spelt_for(each) is not UNKNOWN]
            scores = [max((self._score(s, each) for each in lookups), default=0) for s in fitting]
            top = max(scores, default=0)
            if top > 0 and scores.count(top) == 1:
                return fitting[scores.index(top)]
        return None

    def change(self, setting: Setting, value: Any) -> None:
        self.changed.append(setting)
        if isinstance(setting, Entry):
            setting.set(value)
        else:
            self._command.set(setting, value)

    def is_meant_by(self, setting: Setting, lookups: list[Lookup]) -> bool:
        """False if the lookups better fit another setting of that name, such as `val.workers`."""

        def score(each: Setting) -> float:
            own = (lookup for lookup in lookups if lookup.keys[-1] == each.path[-1])
            return max((_shared_keys(each, lookup) for lookup in own), default=0)

        entries = [entry for file in self._project.config_files for entry in file.entries]
        others: list[Setting] = [*self._options, *entries]
        return all(score(each) <= max(score(setting), 1) for each in others if each.path)

    def has_changed(self, lookups: list[Lookup]) -> bool:
        return any(self._score(each, lookup) for each in self.changed for lookup in lookups)

    def _options_for(self, lookups: list[Lookup]) -> list[Option]:
        """The known options, and those that the command may have although no parser lists them."""
        known = {tuple(each.path): each for each in self._options if each.syntax != "group"}
        groups = [each for each in self._options if each.syntax == "group"]
        for lookup in (each for each in lookups if len(each.keys) == 1):
            (name,) = lookup.keys
            for group in (each for each in groups if each.owner == lookup.owner):
                path, names = [*group.path, name], [f"{group.names[0]}.{name}"]
                known.setdefault(
                    tuple(path), replace(group, path=path, syntax="override", names=names)
                )
            if lookup.global_of == self._main and all(
                map(self._project.mentions, _ASSIGNS_ARGUMENTS)
            ):
                option = Option([name], self._variable(name), "override", [f"--{name}"], owner=MAIN)
                known.setdefault((name,), option)
        return list(known.values())

    def _variable(self, name: str) -> Any:
        """What the command gives a variable of the main script, or else its first literal."""
        prefix, tree = f"--{name}=", self._project.source(self._main).tree
        for word in reversed(self._command.arguments()):
            if word.startswith(prefix):
                with contextlib.suppress(ValueError, SyntaxError):
                    return ast.literal_eval(word.removeprefix(prefix))
                return word.removeprefix(prefix)
        for statement in (each for each in tree.body if isinstance(each, ast.Assign)):
            if ast.unparse(statement.targets[0]) == name:
                value = statement.value
                return getattr(
                    value.body if isinstance(value, ast.IfExp) else value, "value", UNKNOWN
                )
        return UNKNOWN

    def _score(self, setting: Setting, lookup: Lookup) -> float:
        """The number of last keys that the two share, and more for other signs."""
        owner = getattr(setting, "owner", None)
        if bool(lookup.global_of and len(lookup.keys) == 1) != (owner == MAIN):
            return 0
        shared = _shared_keys(setting, lookup)
        file = os.path.basename(setting.file.path) if isinstance(setting, Entry) else None
        is_named = file is not None and any(word.endswith(file) for word in self._command.words)
        is_owned = owner is not None and owner == lookup.owner
        return shared and shared + is_owned + (shared == len(setting.path)) / 2 + is_named / 4


def _shared_keys(setting: Setting, lookup: Lookup) -> int:
    path = [key.replace("-", "_") for key in reversed(setting.path)]
    keys = [key.replace("-", "_") for key in reversed(lookup.keys)]
    return sum(itertools.takewhile(bool, map(operator.eq, path, keys)))
