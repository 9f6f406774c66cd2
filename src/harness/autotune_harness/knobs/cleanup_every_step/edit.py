"""Removes the calls of `gc.collect` and `torch.cuda.empty_cache` from the script's steps."""

from __future__ import annotations

import ast
from typing import Any

from ...adoption.editor import Editor
from ...adoption.source import around, last_name, loops_around, source_of, statement_of
from ...adoption.text import Unsafe


def edit(editor: Editor, knob: str, _value: Any) -> None:
    """The detector has seen that these calls free nothing."""
    for position in editor.layout.fixes.get(knob) or []:
        calls = next(editor.project.calls_in([position]), [])
        for call in (each for each in calls if last_name(each) in ("collect", "empty_cache")):
            statement = statement_of(call)
            if not isinstance(statement, ast.Expr) or statement.value is not call:
                raise Unsafe(f"line {call.lineno} uses the call's result")
            functions = [] if loops_around(call) else list(around(call, ast.FunctionDef))
            if any(len(editor.project.calls_named(each.name)) > 1 for each in functions):
                raise Unsafe(f"line {call.lineno} is in a function that other code may need")
            if not editor.switch(call, False, "collect|empty_cache"):
                source_of(call).remove(statement)
