"""Writes a call of a `standalone` function: around a value, as the loader, or at the top."""

import ast
import contextlib

from ..base import callsites
from ..patch import fixes_file
from ..patch.editor import Editor
from ..patch.loader import find_call
from ..patch.source import argument, last_name, source_of
from ..patch.text import Unsafe


def loader_or_dataset(editor: Editor) -> ast.expr:
    """The call that builds the training loader or, where a Trainer does that, its data set."""
    stack = editor.layout.loader
    with contextlib.suppress(Unsafe):
        call = find_call(editor, stack)
        is_direct = callsites.own(stack[:1]) and call.end_col_offset == stack[0][2]
        if "loader" in last_name(call).lower() or (is_direct and last_name(call) != "__init__"):
            return call
    given = (argument(each, "train_dataset") for each in editor.project.calls_named(r"\w*Trainer"))
    if len(datasets := [each for each in given if each is not None]) != 1:
        raise Unsafe("a library builds the loader")
    return datasets[0]


def wrap(editor: Editor, node: ast.expr, module: str, name: str, more: str = "") -> None:
    """Writes `autotune_fixes.NAME(node)`. `more` is the text of further arguments."""
    source = source_of(node)
    source.enclose(node, f"{fixes_file.use(editor.project, source, module, name)}(", f"{more})")


def call_at_top(editor: Editor, module: str, name: str, arguments: str = "") -> None:
    """Writes `autotune_fixes.NAME(...)` after the imports, for a fix of the whole process."""
    source = editor.main_source()
    call = f"{fixes_file.use(editor.project, source, module, name)}({arguments})"
    source.insert_at_top(editor.unless_imported(source, source.tree, call), needs_torch=False)
