"""Turns the script's own autocast regions on or off, or gives them another type."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterator

from ...patch.editor import Editor
from ...patch.settings import Wanted
from ...patch.source import argument, around, inside, last_name, scope_of, source_of
from ...patch.text import Unsafe
from ...patch.tracing import assigned

DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
# How scripts spell fp32, fp16 and bf16 in their options.
_SPELLINGS = [
    ("fp32", "fp16", "bf16"),
    ("float32", "float16", "bfloat16"),
    ("no", "fp16", "bf16"),
    ("none", "fp16", "bf16"),
    ("32", "16", "bf16"),
]
_OF_A_SCALER = r"\w*scaler\.(scale|unscale_|step|update|get_scale|(load_)?state_dict)"
# See `Wanted.set_by`.
SET_BY = rf"\w*autocast|\w*GradScaler|{_OF_A_SCALER}|(mixed_)?precision|bf16|fp16"
_ON, _OFF = Wanted(True, False, set_by=SET_BY), Wanted(False, True, set_by=SET_BY)


def set_type(editor: Editor, value: str) -> None:
    """Gives the type to every autocast region that the script has already, as trials do."""
    for region, dtype, enabled in _regions(editor):
        if not _set_by_word(editor, dtype, enabled, value):
            _set_dtype(editor, region, dtype, DTYPES[value])


def turn_on(editor: Editor, value: str) -> bool:
    """Turns the script's autocast on. False if no setting or constant does only that."""
    regions, turned_on = list(_regions(editor)), []
    for region, dtype, enabled in (each for each in regions if _is_for_training(editor, each[0])):
        with contextlib.suppress(Unsafe), editor.all_or_nothing():
            has_type = _set_by_word(editor, dtype, enabled, value)
            is_on = editor.switch(region, True, SET_BY)
            if enabled is None or editor.settings.has_changed(editor.lookups(enabled)):
                is_on |= has_type or enabled is not None
            else:
                is_on |= editor.set_at_origin(enabled, _ON, [])
            if not is_on:
                raise Unsafe("nothing turns this region on")
            if not has_type:
                _set_dtype(editor, region, dtype, DTYPES[value])
            turned_on.append(region)
    # Validation may have a region that follows the same setting.
    for region, dtype, enabled in regions if turned_on else ():
        follows = editor.settings.has_changed(editor.lookups(enabled))
        if follows and region not in turned_on and not _set_by_word(editor, dtype, enabled, value):
            _set_dtype(editor, region, dtype, DTYPES[value])
    return bool(turned_on)


def turn_off(editor: Editor) -> None:
    for region, dtype, enabled in _regions(editor):
        if _set_by_word(editor, dtype, enabled, "fp32") or editor.switch(region, False, SET_BY):
            continue
        if enabled is None:
            source_of(region).add_keyword(region, "enabled", "False")
        else:
            editor.set_value(enabled, _OFF, [])


def _is_for_training(editor: Editor, region: ast.Call) -> bool:
    """A region that is kept in a variable may be entered anywhere."""
    stacks = (forward.stack for model in editor.layout.models for forward in model.calls)
    lines = (calls for stack in stacks for calls in editor.project.calls_in(stack) if calls)
    scopes = {scope_of(calls[0]) for calls in lines}
    return scope_of(region) in scopes or not any(around(region, ast.withitem))


def _set_by_word(
    editor: Editor, dtype: ast.expr | None, enabled: ast.expr | None, value: str
) -> bool:
    """Changes a setting such as `--dtype float32`."""
    column = _SPELLINGS[0].index(value)
    pairs = tuple((old, row[column]) for row in _SPELLINGS for old in row)
    wanted = Wanted(value, spellings=pairs, set_by=SET_BY)
    return editor.set_setting(editor.lookups(dtype) + editor.lookups(enabled), wanted)


def _regions(editor: Editor) -> Iterator[tuple[ast.Call, ast.expr | None, ast.expr | None]]:
    """Each call that makes an autocast region, with its `dtype` and its `enabled`."""
    for call in editor.project.nodes(ast.Call, "autocast"):
        if last_name(call) == "partial" and call.args and last_name(call.args[0]) == "autocast":
            yield call, argument(call, "dtype"), argument(call, "enabled")
        elif last_name(call) == "autocast":
            # The older `torch.cuda.amp.autocast` takes `enabled` first, in place of a device.
            is_old = not call.args or not re.search("dev|cuda|cpu", ast.unparse(call.args[0]))
            enabled = argument(call, "enabled", 0 if is_old else 2)
            if getattr(enabled, "value", None) is not False:
                yield call, argument(call, "dtype", 1), enabled


def _set_dtype(editor: Editor, region: ast.Call, dtype: ast.expr | None, name: str) -> None:
    source = source_of(region)
    if dtype is None:
        if name != ("bfloat16" if editor.request.device == "cpu" else "float16"):
            source.add_keyword(region, "dtype", f"torch.{name}")
        return
    # A variable may get one type by default, and another under an option.
    values = assigned(source.tree, ast.unparse(dtype)) or [dtype]
    parts = (part for each in values for part in inside(each, ast.Attribute) if part.attr == name)
    if (
        not any(editor.switch(each, True, SET_BY) for each in parts)
        and last_name(values[0]) != name
    ):
        source.rewrite(dtype, f"torch.{name}")
