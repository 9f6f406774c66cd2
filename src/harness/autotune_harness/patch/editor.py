"""Sets a value where the project keeps it: in its command, its configuration or its code."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ..protocol.layout import Layout, Stack
from ..protocol.patch import PatchRequest
from .command import Command
from .config_files import Entry
from .other_files import OtherFiles
from .project import Project
from .reach import Reach
from .settings import MAIN, Setting, Settings, Wanted
from .source import FUNCTIONS, Source, argument, around, last_name, parent, scope_of, source_of
from .text import Unsafe
from .tracing import Lookup, Trace


class Editor:
    def __init__(self, request: PatchRequest) -> None:
        self.request, self.layout = request, Layout.from_json(request.layout)
        self.project = Project(request.folder, request.sources)
        self.other_files = OtherFiles(self.project)
        self.command = Command(request.command, request.started_as, self.layout)
        self.settings = Settings(self.project, self.command, self.layout)
        # False where only the call itself may be edited.
        self.uses_settings = True

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        words, changed = list(self.command.words), list(self.settings.changed)
        edits = {file: list(file.edits) for file in self.project.files()}
        try:
            yield
            self.project.check_edits()
        except Unsafe:
            self.command.words, self.settings.changed = words, changed
            for file in self.project.files():
                file.edits = edits.get(file, [])
            raise

    def other_loader_stacks(self) -> list[Stack]:
        """The call stacks that built any loader but the training loader."""
        return [*self.layout.other_loaders, *self.request.validation_stacks]

    def main_source(self) -> Source:
        """The outermost file of the project that takes part in training."""
        stack = next(iter(self.layout.backwards), [])
        for file in [self.layout.main_file or "", *(file for file, *_ in reversed(stack))]:
            with contextlib.suppress(Unsafe):
                return self.project.source(file)
        raise Unsafe("the script is part of an installed package")

    def lookups(self, node: ast.AST | None) -> list[Lookup]:
        return Trace(self.project, [], node).lookups if node else []

    def set_argument(
        self, call: ast.Call, name: str, wanted: Wanted, stack: Stack, position: int | None = None
    ) -> None:
        if wanted.set_by == "":
            wanted = replace(wanted, set_by=name)
        if (given := argument(call, name, position)) is not None:
            self.set_value(given, wanted, stack)
            return
        lookups = []
        for table in (each.value for each in call.keywords if each.arg is None):
            lookups += Trace(self.project, stack, table, (name,)).lookups
            lookups.append(Lookup((name,), last_name(call)))
        if not self.set_setting(lookups, wanted):
            source_of(call).add_keyword(call, name, wanted.source_code())

    def set_value(self, node: ast.expr, wanted: Wanted, stack: Stack) -> None:
        if not self.set_at_origin(node, wanted, stack):
            source_of(node).rewrite(node, wanted.source_code())

    def set_at_origin(self, node: ast.expr, wanted: Wanted, stack: Stack) -> bool:
        """Changes the setting or the constant that `node` comes from, if that changes no more."""
        trace = Trace(self.project, stack, node)
        if self.set_setting(trace.lookups, wanted, node):
            return True
        if self.uses_settings and trace.is_plain and len(trace.literals) == 1 and not wanted.code:
            (literal,) = trace.literals
            if literal.value == wanted.current and self._may_change_literal(literal, wanted, node):
                source_of(literal).rewrite(literal, wanted.source_code())
                return True
        return False

    def set_setting(self, lookups: list[Lookup], wanted: Wanted, *targets: ast.AST) -> bool:
        """False if no option and no key of a configuration file is behind these lookups, or if it
        does more than set the knob. `targets` are the expressions that are to get the value."""
        setting = self.settings.find(lookups, wanted) if self.uses_settings else None
        if setting is None or not self._may_change(setting, wanted.set_by, targets):
            return False
        self.settings.change(setting, wanted.spelt_for(setting))
        return True

    def switch(self, node: ast.AST, on: bool, set_by: str) -> bool:
        """Has `node` run, or not, by settings that the `if`s around it test. Says if there are any.

        `Wanted` explains `set_by`.
        """
        changes = []
        for part, value in _conditions_of(node) if self.uses_settings else ():
            if isinstance(value, str) and not on:
                continue
            wanted = Wanted(value) if isinstance(value, str) else Wanted(value == on, value != on)
            setting = self.settings.find(self.lookups(part), wanted)
            if setting is None or setting.value == wanted.value:
                continue
            if self._may_change(setting, set_by, ()):
                changes.append((setting, wanted.value))
            elif on:
                return False
        # The node runs only if all of its conditions hold.
        for setting, value in changes if on else changes[:1]:
            self.settings.change(setting, value)
        return bool(changes)

    def unless_imported(self, source: Source, place: ast.AST, code: str) -> str:
        """`code` for `place` that does not run when another file imports `source`."""
        tests = (ast.unparse(each.test) for each in around(place, ast.If))
        is_guarded = any(around(place, FUNCTIONS)) or any("__name__ ==" in each for each in tests)
        if is_guarded or not self.other_files.importing(source):
            return code
        if source is not self.main_source():
            raise Unsafe(f"other files import {source.path}, and would get the change too")
        # A rank that is spawned imports the main script under this name.
        if self.project.mentions(r"\bspawn\b"):
            return f'if __name__ in ("__main__", "__mp_main__"): {code}'
        return f'if __name__ == "__main__": {code}'

    def _may_change(
        self, setting: Setting, set_by: str | None, targets: tuple[ast.AST, ...]
    ) -> bool:
        if set_by is None:
            return True
        others = self.other_files.naming(setting.file) if isinstance(setting, Entry) else []
        reach, key = self._reach(others, set_by, targets), setting.path[-1].replace("-", "_")
        if getattr(setting, "owner", None) == MAIN:
            reads = list(reach.variables(key, self.main_source().tree))
        else:
            named = reach.reads(key)
            reads = [n for n in named if self.settings.is_meant_by(setting, self.lookups(n))]
            reads += reach.parameters(key)
        return all(map(reach.only_sets_knob, reads))

    def _may_change_literal(self, literal: ast.expr, wanted: Wanted, target: ast.expr) -> bool:
        source = source_of(literal)
        # Another file may import a constant, or call a function with its defaults.
        is_shared = isinstance(scope_of(literal), ast.Module) or any(around(literal, ast.arguments))
        if is_shared and self.other_files.importing(source):
            return False
        # What the script derives from a constant must stay, whatever `set_by` allows for a setting.
        set_by = wanted.set_by or getattr(parent(target), "arg", None) or ""
        return self._reach([], set_by, (target,)).only_sets_knob(literal)

    def _reach(self, others: list[Source], set_by: str, targets: tuple[ast.AST, ...]) -> Reach:
        sources = [*self.project.sources(""), *self.other_files.imported_late(), *others]
        return Reach(sources, set_by, list(targets))


def _conditions_of(node: ast.AST) -> Iterator[tuple[ast.expr, bool | str]]:
    """What the `if`s around a node test, each with the value that lets the node run."""
    for outer in around(node, ast.AST):
        if isinstance(outer, (ast.If, ast.IfExp)) and node is not outer.test:
            body = outer.body if isinstance(outer, ast.If) else [outer.body]
            yield from _parts(outer.test, node in body)
        node = outer


def _parts(test: ast.expr, outcome: bool) -> Iterator[tuple[ast.expr, bool | str]]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _parts(test.operand, not outcome)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == outcome:
        for each in test.values:
            yield from _parts(each, outcome)
    elif isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq) and outcome:
        if isinstance(word := getattr(test.comparators[0], "value", None), str):
            yield test.left, word
    elif isinstance(test, (ast.Name, ast.Attribute, ast.Subscript, ast.Call)):
        yield test, outcome
