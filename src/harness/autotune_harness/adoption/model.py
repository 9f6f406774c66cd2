"""Finds where the script builds and calls its models and its optimizers."""

from __future__ import annotations

import ast

from ..base import callsites
from ..protocol.layout import Forward, Model, Optimizer
from .editor import Editor
from .source import last_name, statement_of
from .text import Unsafe


def models(editor: Editor) -> list[Model]:
    if not editor.layout.models:
        raise Unsafe("no call of the model was seen")
    return editor.layout.models


def assignment(editor: Editor, model: Model) -> tuple[ast.stmt, str]:
    """The statement that first gives the model a name, and that name."""
    for calls in editor.project.calls_in(model.built):
        statement = statement_of(calls[0]) if calls else None
        if isinstance(statement, (ast.Assign, ast.AnnAssign)):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                names = {name for forward in model.calls for name in forward.names}
                target = next((each for each in target.elts if ast.unparse(each) in names), target)
            if isinstance(target, (ast.Name, ast.Attribute)):
                return statement, ast.unparse(target)
        if not isinstance(statement, ast.Return):
            break
    raise Unsafe("the model is not assigned to a name where it is built")


def forward_calls(editor: Editor, forward: Forward) -> list[ast.Call]:
    calls = next(editor.project.calls_in(forward.stack), [])
    if own := [call for call in calls if ast.unparse(call.func) in forward.names]:
        return own
    raise Unsafe("the model is not called by a name in the project's own code")


def optimizer_call(editor: Editor, optimizer: Optimizer) -> ast.Call:
    lines = [calls for calls in editor.project.calls_in(optimizer.built) if calls]
    named = (call for calls in lines for call in calls if last_name(call) == optimizer.class_name)
    inner = [file for file, *_ in optimizer.built[: optimizer.built.index(_first_own(optimizer))]]
    if call := next(named, None):
        return call
    if lines and all("/torch/optim/" in file for file in inner):
        return lines[0][0]
    raise Unsafe("a library builds the optimizer")


def _first_own(optimizer: Optimizer) -> callsites.Position:
    if own := callsites.own(optimizer.built):
        return own[0]
    raise Unsafe("a library builds the optimizer")
