"""Sets keywords of the class that holds the settings of the framework that runs the loop."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

from .editor import Editor
from .reach import Reach
from .settings import Wanted
from .source import last_name, source_of, statement_of
from .text import Unsafe
from .tracing import Lookup


@dataclass(frozen=True)
class Trainer:
    # A pattern for a file of it that runs the backward pass.
    file: str
    # The name of the class with its settings, from which others may derive.
    settings_class: str


HUGGING_FACE = Trainer(r"/transformers/trainer", "TrainingArguments")
LIGHTNING = Trainer(r"/(pytorch_)?lightning/(pytorch/)?trainer/", "Trainer")
FABRIC = Trainer(r"/fabric/fabric\.py", "Fabric")
ACCELERATE = Trainer(r"/accelerate/accelerator\.py", "Accelerator")


def in_use(editor: Editor) -> Trainer | None:
    """The Hugging Face Trainer comes first, since it uses accelerate."""
    files = "\n".join(file for stack in editor.layout.backwards for file, *_ in stack)
    known = (HUGGING_FACE, LIGHTNING, FABRIC, ACCELERATE)
    return next((each for each in known if re.search(each.file, files)), None)


def set_arguments(editor: Editor, arguments: dict[Trainer, dict[str, Any]]) -> bool:
    """Each value may be a `Wanted`. False if the framework in use is none of these."""
    trainer = in_use(editor)
    if trainer is None or trainer not in arguments:
        return False
    call = _settings_call(editor, trainer)
    for name, value in arguments[trainer].items():
        wanted = value if isinstance(value, Wanted) else Wanted(value, set_by=name)
        if call is not None:
            _check_other_uses(editor, call, name, wanted)
            editor.set_argument(call, name, wanted, [])
        elif not editor.set_setting([Lookup((name,), trainer.settings_class)], wanted):
            raise Unsafe(f"no place was found that sets the framework's `{name}` and nothing else")
    return True


def _settings_call(editor: Editor, trainer: Trainer) -> ast.Call | None:
    """The project's one call of the class that was in use, under whatever name it is imported."""
    base = trainer.settings_class
    subclasses = editor.layout.settings_classes.get(base, [])
    calls = [call for name in subclasses for call in _calls_of(editor, name)]
    # A library may convert the base class to its own subclass.
    calls = calls or _calls_of(editor, base)
    return calls[0] if len(calls) == 1 else None


def _calls_of(editor: Editor, name: str) -> list[ast.Call]:
    calls = editor.project.calls_named(name)
    for alias in editor.project.nodes(ast.alias, name):
        if alias.name == name and alias.asname:
            found = editor.project.calls_named(alias.asname)
            calls += [each for each in found if source_of(each) is source_of(alias)]
    return calls


def _check_other_uses(editor: Editor, call: ast.Call, name: str, wanted: Wanted) -> None:
    """The script may read the setting back, as to choose the type of its weights."""
    holders = set(map(last_name, getattr(statement_of(call), "targets", [])))
    reach = Reach(editor.project.sources(""), wanted.set_by or name, [])
    for read in reach.reads(name) if wanted.set_by is not None else ():
        if last_name(getattr(read, "value", read)) in holders and not reach.only_sets_knob(read):
            raise Unsafe(f"line {read.lineno} uses the framework's `{name}` for something else")
