"""Writes the image size into the script's own settings, or else as a call of `set_image_size`."""

from __future__ import annotations

import ast

from ...patch.editor import Editor
from ...patch.settings import Setting, Wanted
from ...patch.source import argument, last_name
from ...patch.text import Unsafe
from ..fix_edit import call_at_top
from .options import size_options

# The transforms whose one length is their first argument.
_RESIZES = ("Resize", "RandomResizedCrop")
_CROPS = ("CenterCrop", "RandomCrop")


def edit(editor: Editor, knob: str, size: int) -> None:
    own, seen = editor.request.own.get(knob), editor.layout.fixes.get(knob)
    if own is None or seen is None:
        raise Unsafe("the size of the script's pictures is unknown")
    lengths: list[tuple[Setting, int]]
    if seen["needs_options"]:
        if not editor.command.reaches_script:
            raise Unsafe("the command does not pass options on to the script")
        lengths = list(size_options(editor.layout.options, own))
    else:
        lengths = _settings_of_transforms(editor, own, seen["classes"])
    for setting, length in lengths:
        editor.settings.change(setting, (length * size + own // 2) // own)
    if not lengths:
        call_at_top(editor, "image_scale", "set_image_size", f"{size}, instead_of={own}")


def _settings_of_transforms(
    editor: Editor, own: int, classes: list[str]
) -> list[tuple[Setting, int]]:
    """The settings from which the transforms get their lengths, each with its value. Empty unless
    every transform has one, since the others would keep their sizes."""
    calls = editor.project.calls_named("|".join(_RESIZES + _CROPS))
    if not editor.uses_settings or not set(classes) <= set(map(last_name, calls)):
        return []
    found: list[tuple[Setting, int]] = []
    for call in calls:
        given = argument(call, "size", 0)
        setting = editor.settings.find(editor.lookups(given), Wanted(own))
        if setting is None or type(setting.value) is not int or _has_fixed_side(given):
            return []
        # A crop of another size may be in the file's own pixels.
        if last_name(call) in _CROPS and setting.value != own:
            return []
        if all(setting is not other for other, _ in found):
            found.append((setting, setting.value))
    return found if any(length == own for _, length in found) else []


def _has_fixed_side(size: ast.expr | None) -> bool:
    return any(isinstance(each, ast.Constant) for each in getattr(size, "elts", ()))
