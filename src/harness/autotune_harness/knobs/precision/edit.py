"""Writes TF32 or half precision: by a framework, the script's own autocast or `autocast_model`."""

from __future__ import annotations

import ast
import functools
import json
import re

from ...patch import fixes_file, process, trainers
from ...patch.editor import Editor
from ...patch.library_options import Library
from ...patch.model import add_after_building, forward_calls, models
from ...patch.settings import Wanted
from ...patch.source import Source, around, inside, last_name, loops_around, source_of, statement_of
from ...patch.text import Unsafe
from ...protocol.layout import Model
from . import own_autocast
from .own_autocast import DTYPES, SET_BY
from .scaler_edit import add_scaler, use_own_scaler

_LIGHTNING_WORDS = {"bf16": "bf16-mixed", "fp16": "16-mixed", "fp32": "32-true"}
_TF32_SET_BY = "allow_tf32|fp32_precision|set_float32_matmul_precision|tf32"


def edit(editor: Editor, knob: str, value: str) -> None:
    own = editor.request.own.get(knob)
    for model, layers in zip(editor.layout.models, editor.request.float32_layers):
        if layers:
            add_after_building(editor, model, functools.partial(_keep_in_float32, editor, layers))
    if trainers.in_use(editor) is trainers.HUGGING_FACE:
        _set_for_hugging_face(editor, own, value)
        return
    if value in DTYPES or own in DTYPES:
        _set_half_precision(editor, own in DTYPES, value if value in DTYPES else "fp32")
    if value not in DTYPES and "tf32" in (own, value):
        _set_tf32(editor, value == "tf32")


def _keep_in_float32(editor: Editor, layers: list[str], source: Source, model: str) -> str:
    function = fixes_file.use(editor.project, source, "float32_layers", "keep_in_float32")
    return f"{function}({model}, {', '.join(json.dumps(each) for each in layers)})"


def _set_half_precision(editor: Editor, is_on: bool, value: str) -> None:
    # The script's own autocast leaves results in bf16, which NumPy refuses. Trials had float32.
    needs_float32 = value == "bf16" and not is_on and editor.project.mentions(r"\.numpy\(|sklearn")
    if _change_earlier_patch(editor, value):
        has_own = False
    elif _set_for_framework(editor, value, needs_float32):
        return
    elif value == "fp32":
        return own_autocast.turn_off(editor)
    elif has_own := is_on:
        own_autocast.set_type(editor, value)
    elif needs_float32 or not (has_own := own_autocast.turn_on(editor, value)):
        for model in models(editor):
            _add_autocast(editor, model, value)
    if value == "fp16" and not use_own_scaler(editor, has_own):
        add_scaler(editor)
    return None


def _set_for_hugging_face(editor: Editor, own: str | None, value: str) -> None:
    names = [name for name in (value, own) if name in ("bf16", "fp16", "tf32")]
    arguments = {name: Wanted(name == value, set_by=SET_BY) for name in filter(None, names)}
    # The Trainer refuses bf16 without a GPU, unless it is told to use the CPU.
    if value == "bf16" and editor.request.device == "cpu":
        arguments["use_cpu"] = Wanted(True, set_by=None)
    trainers.set_arguments(editor, {trainers.HUGGING_FACE: arguments})


def _set_for_framework(editor: Editor, value: str, needs_float32: bool) -> bool:
    """Fabric and accelerate give the model's results as float32 by themselves."""
    lightning = {"precision": Wanted(_LIGHTNING_WORDS[value], set_by=SET_BY)}
    accelerate = {"mixed_precision": Wanted("no" if value == "fp32" else value, set_by=SET_BY)}
    arguments = {trainers.FABRIC: lightning, trainers.ACCELERATE: accelerate}
    if not needs_float32:
        arguments[trainers.LIGHTNING] = lightning
    if trainers.in_use(editor) is not None:
        return trainers.set_arguments(editor, arguments)
    return _set_library_option(editor, value)


def _set_library_option(editor: Editor, value: str) -> bool:
    """Sets the option of any other library that calls the model in its own autocast region."""
    for forward in (forward for model in editor.layout.models for forward in model.calls):
        library = Library(editor, forward.stack)
        blocks = (block for calls in library.lines for block in around(calls[0], ast.With))
        regions = [
            call
            for block in blocks
            for item in block.items
            for call in inside(item, ast.Call)
            if last_name(call).endswith("autocast")
        ]
        for region in regions:
            named = [each.value for each in region.keywords if each.arg in ("enabled", "dtype")]
            plain = [
                each for each in region.args if not re.search("dev|cuda|cpu", ast.unparse(each))
            ]
            if (option := library.option_behind(named + plain, is_number=False)) is None:
                continue
            spellings = (value, DTYPES.get(value, "float32"))
            word = next((each for each in spellings if each in option.words), None)
            types = {each.attr for each in inside(region, ast.Attribute)} & set(DTYPES.values())
            default = "bfloat16" if editor.request.device == "cpu" else "float16"
            # A type that has a word of its own is not the one that `True` gives.
            types -= {DTYPES.get(each, each) for each in option.words}
            if word is None and value != "fp32" and DTYPES[value] not in (types or {default}):
                raise Unsafe(f"the library's `{option.name}` has no value for {value}")
            setting = False if value == "fp32" else word or True
            wanted = Wanted(setting, set_by=f"{SET_BY}|{option.name}")
            editor.set_argument(option.call, option.name, wanted, forward.stack)
            return True
    return False


def _add_autocast(editor: Editor, model: Model, value: str) -> None:
    """Like the knob, it holds from the model's first call in training on."""
    if not model.calls:
        raise Unsafe("no call of the model was seen")
    call = forward_calls(editor, model.calls[0])[0]
    source, place = source_of(call), statement_of(call)
    if any(around(call, ast.Lambda)) or source.code(place).startswith("elif"):
        raise Unsafe(f"there is no place for a statement before the call on line {call.lineno}")
    # The edit for `compile` may have put a compiled copy in the model's place.
    names = dict.fromkeys([source.code(call.func), source.edited(*source.span(call.func))])
    for loop in loops_around(call)[:1]:
        stored = (each for each in ast.walk(loop) if isinstance(getattr(each, "ctx", 0), ast.Store))
        place = place if any(ast.unparse(each) in names for each in stored) else loop
    source.import_torch()
    function = fixes_file.use(editor.project, source, "autocast", "autocast_model")
    for name in names:
        code = f'{function}({name}, "{editor.request.device}", torch.{DTYPES[value]})'
        source.insert_before(place, editor.unless_imported(source, place, code))


def _change_earlier_patch(editor: Editor, value: str) -> bool:
    calls = [each for each in editor.project.calls_named("autocast_model") if len(each.args) == 3]
    for call in calls:
        if value in DTYPES:
            source_of(call).rewrite(call.args[2], f"torch.{DTYPES[value]}")
        else:
            source_of(call).remove(statement_of(call))
    return bool(calls)


def _set_tf32(editor: Editor, on: bool) -> None:
    flags = process.assigned_to(editor, ".allow_tf32")
    calls = [
        each for each in editor.project.calls_named("set_float32_matmul_precision") if each.args
    ]
    # The newer flag overrules the older ones.
    for value in process.assigned_to(editor, ".fp32_precision"):
        editor.set_value(value, Wanted("tf32" if on else "ieee", set_by=_TF32_SET_BY), [])
    if process.assigned_to(editor, "matmul.fp32_precision"):
        return
    if on and any(editor.switch(each, True, _TF32_SET_BY) for each in (*flags, *calls)):
        return
    for value in flags:
        editor.set_value(value, Wanted(on, not on, set_by=_TF32_SET_BY), [])
    if calls or (on and not process.assigned_to(editor, "matmul.allow_tf32")):
        level = "high" if on else "highest"
        line = f'torch.set_float32_matmul_precision("{level}")'
        process.set_once(
            editor, [each.args[0] for each in calls], Wanted(level, set_by=_TF32_SET_BY), line
        )
