"""Writes autocast, the loss scaling that fp16 needs, and TF32."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator

from ...adoption import process, trainers
from ...adoption.editor import Editor
from ...adoption.model import forward_calls
from ...adoption.settings import Wanted
from ...adoption.source import (
    argument,
    around,
    inside,
    last_name,
    scope_of,
    source_of,
    statement_of,
)
from ...adoption.text import Unsafe
from ...adoption.tracing import assigned
from ...protocol.layout import Forward, Stack

_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
# How scripts spell fp32, fp16 and bf16 in their options.
_SPELLINGS = [
    ("fp32", "fp16", "bf16"),
    ("float32", "float16", "bfloat16"),
    ("no", "fp16", "bf16"),
    ("none", "fp16", "bf16"),
    ("32", "16", "bf16"),
]
_WORDS = r"autocast|scaler|(?<![a-z])amp|float16|fp16|bf16|precision"
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
_CONDITIONAL = (
    ast.Lambda,
    ast.IfExp,
    ast.BoolOp,
    ast.comprehension,
    ast.ListComp,
    ast.GeneratorExp,
)


def edit(editor: Editor, knob: str, value: str) -> None:
    own = editor.job.own.get(knob)
    by_trainer = value != "tf32" or trainers.in_use(editor) is trainers.HUGGING_FACE
    if by_trainer and trainers.apply(editor, knob, value):
        return
    if value in _DTYPES:
        if not (has_own := _use_own_autocast(editor, value)):
            _add_autocast(editor, value)
        if value == "fp16" and not _use_own_scaler(editor, has_own):
            _add_scaler(editor)
        return
    if own in _DTYPES and not trainers.apply(editor, knob, "fp32"):
        _turn_off_autocast(editor)
    if "tf32" in (own, value):
        _set_tf32(editor, value == "tf32")


def _stacks(editor: Editor) -> list[Stack]:
    return [forward.stack for model in editor.layout.models for forward in model.calls]


def _encloses_forward(editor: Editor, region: ast.Call) -> bool:
    lines = (calls for stack in _stacks(editor) for calls in editor.project.calls_in(stack))
    blocks = (block for calls in lines for call in calls[:1] for block in around(call, ast.With))
    return any(region in ast.walk(item) for block in blocks for item in block.items)


def _spelt(value: str) -> Wanted:
    column = _SPELLINGS[0].index(value)
    pairs = tuple((old, row[column]) for row in _SPELLINGS for old in row)
    return Wanted(value, code=f"torch.{_DTYPES.get(value)}", spellings=pairs)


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


def _use_own_autocast(editor: Editor, value: str) -> bool:
    """False if the script has none that its options or its arguments can turn on."""
    is_on, used = editor.job.own.get("precision") in _DTYPES, False
    for region, dtype, enabled in _regions(editor):
        has_dtype = editor.set_setting(
            editor.lookups(dtype) + editor.lookups(enabled), _spelt(value)
        )
        switched = not is_on and editor.switch(region, True, _WORDS)
        switched |= not is_on and editor.set_setting(editor.lookups(enabled), Wanted(True, False))
        if switched or _encloses_forward(editor, region):
            if enabled is not None and not (is_on or switched or has_dtype):
                editor.set_value(enabled, Wanted(True, False), [])
            if not has_dtype:
                _set_dtype(editor, region, dtype, _DTYPES[value])
            used = True
        used |= has_dtype
    return used


def _set_dtype(editor: Editor, region: ast.Call, dtype: ast.expr | None, name: str) -> None:
    source = source_of(region)
    if dtype is None:
        if name != ("bfloat16" if editor.job.device == "cpu" else "float16"):
            source.add_keyword(region, "dtype", f"torch.{name}")
        return
    # A variable may get one type by default, and another under an option.
    values = assigned(source.tree, ast.unparse(dtype)) or [dtype]
    parts = (part for each in values for part in inside(each, ast.Attribute) if part.attr == name)
    if (
        not any(editor.switch(each, True, _WORDS) for each in parts)
        and last_name(values[0]) != name
    ):
        source.rewrite(dtype, f"torch.{name}")


def _turn_off_autocast(editor: Editor) -> None:
    for region, dtype, enabled in _regions(editor):
        lookups = editor.lookups(dtype) + editor.lookups(enabled)
        if editor.set_setting(lookups, _spelt("fp32")) or editor.switch(region, False, _WORDS):
            continue
        if enabled is None:
            source_of(region).add_keyword(region, "enabled", "False")
        else:
            editor.set_value(enabled, Wanted(False, True), [])


def _add_autocast(editor: Editor, value: str) -> None:
    """Like the knob, it covers the model's call alone, and gives float32 to the code after it."""
    header = f'with torch.autocast("{editor.job.device}", dtype=torch.{_DTYPES[value]}):'
    forwards = [forward for model in editor.layout.models for forward in model.calls]
    calls = {call: forward for forward in forwards for call in forward_calls(editor, forward)}
    if not calls:
        raise Unsafe("no call of the model was seen")
    counts = Counter(map(statement_of, calls))
    for call, forward in calls.items():
        source, statement = source_of(call), statement_of(call)
        if not isinstance(statement, _SIMPLE):
            raise Unsafe(f"line {call.lineno} calls the model in the head of a block")
        source.import_torch()
        to_float = ".float()" if forward.floats is True else ""
        is_part = statement.value is not call and counts[statement] == 1
        if is_part and not any(around(call, _CONDITIONAL)):
            name, span = source.unused_name("model_output"), source.span(call)
            source.insert_block_before(
                statement, header, f"{name} = {source.take(*span)}{to_float}"
            )
            source.replace(*span, name)
        else:
            source.enclose(call, "", to_float)
            source.nest(header, [statement])
            _convert_unpacked(statement, call, forward)


def _convert_unpacked(statement: ast.stmt, call: ast.Call, forward: Forward) -> None:
    if isinstance(statement, ast.Assign) and statement.value is call:
        parts = getattr(statement.targets[0], "elts", [])
        floats = forward.floats if isinstance(forward.floats, list) else []
        names = [
            part.id
            for part, is_float in zip(parts, floats)
            if is_float and isinstance(part, ast.Name)
        ]
        if names and len(parts) == len(floats):
            converted = ", ".join(f"{name}.float()" for name in names)
            source_of(call).insert_after(statement, f"{', '.join(names)} = {converted}")


def _use_own_scaler(editor: Editor, has_own_autocast: bool) -> bool:
    """False if the script has none that takes part in its training."""
    files = {file for stack in editor.layout.backwards for file, *_ in stack}
    calls = editor.project.calls_named("GradScaler")
    conditions = [argument(each, "enabled") for each in calls if source_of(each).path in files]
    for enabled in filter(None, conditions):
        if not editor.settings.has_changed(editor.lookups(enabled)):
            editor.set_value(enabled, Wanted(True, False), [])
    return any(conditions) or (has_own_autocast and bool(calls))


def _add_scaler(editor: Editor) -> None:
    backwards = [_own_call(editor, stack, "backward") for stack in editor.layout.backwards]
    steps = {_own_call(editor, stack, "step") for stack in editor.layout.updates}
    if len(steps) != 1 or len(editor.layout.optimizers) != 1:
        raise Unsafe("loss scaling is written only for one optimizer that steps in one place")
    (step,) = steps
    source, scope = source_of(step), scope_of(step)
    if any(source_of(each) is not source for each in backwards):
        raise Unsafe("the backward pass and the update are in different files")
    if any(re.match(r"\w*scaler\.", source.code(each)) for each in (*backwards, step)):
        raise Unsafe("the script's own scaler is turned off in a way that was not found")
    if any(each.attr == "grad" for each in inside(scope, ast.Attribute)):
        raise Unsafe("the loop reads gradients, which would be scaled")
    scaler, optimizer = source.unused_name("scaler"), source.code(vars(step.func)["value"])
    source.insert_at_top(f'{scaler} = torch.amp.GradScaler("{editor.job.device}")')
    for backward in backwards:
        loss = vars(backward.func)["value"]
        start, end = source.span(backward.func)
        source.replace(start, end, f"{scaler}.scale({source.code(loss)}).backward")
    clips = editor.project.calls_named(r"clip_grad\w*")
    if any(scope_of(each) is not scope for each in clips):
        raise Unsafe("gradients are clipped in another function")
    for clip in sorted(clips, key=source.span)[:1]:
        source.insert_before(statement_of(clip), f"{scaler}.unscale_({optimizer})")
    source.rewrite(step, f"{scaler}.step({optimizer})")
    source.insert_after(statement_of(step), f"{scaler}.update()")


def _own_call(editor: Editor, stack: Stack, method: str) -> ast.Call:
    """A statement such as `loss.backward()`, with no arguments."""
    for call in next(editor.project.calls_in(stack), []):
        is_plain = isinstance(statement_of(call), ast.Expr) and not (call.args or call.keywords)
        if last_name(call) == method and isinstance(call.func, ast.Attribute) and is_plain:
            return call
    raise Unsafe(f"loss scaling is written only for a plain call of `{method}()`")


def _set_tf32(editor: Editor, on: bool) -> None:
    flags = process.assigned_to(editor, ".allow_tf32")
    calls = [
        each for each in editor.project.calls_named("set_float32_matmul_precision") if each.args
    ]
    code = [*flags, *calls]
    if on and any(editor.switch(each, True, "tf32|matmul") for each in code):
        return
    for value in flags:
        editor.set_value(value, Wanted(on, not on), [])
    if calls or (on and not process.assigned_to(editor, "matmul.allow_tf32")):
        level = "high" if on else "highest"
        line = f'torch.set_float32_matmul_precision("{level}")'
        process.set_once(editor, [each.args[0] for each in calls], Wanted(level), line)
