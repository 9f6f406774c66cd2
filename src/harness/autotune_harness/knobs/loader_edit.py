"""What the edits for the options of a DataLoader have in common."""

from __future__ import annotations

import ast
import contextlib
from dataclasses import replace
from typing import Any

from ..patch import trainers
from ..patch.editor import Editor
from ..patch.library_options import Library, LibraryOption
from ..patch.loader import POSITIONS, builds_other_loaders, find_call, is_fastais
from ..patch.settings import UNKNOWN, Wanted
from ..patch.source import argument, last_name, source_of
from ..patch.text import Unsafe
from ..patch.tracing import Trace
from ..protocol.layout import Stack

_OF_WORKERS = {"prefetch_factor": None, "persistent_workers": False}


def set_option(editor: Editor, knob: str, value: Any) -> None:
    request, stack = editor.request, editor.layout.loader
    wanted = Wanted(value, request.own.get(knob, UNKNOWN), set_by=_set_by(editor, knob))
    spares_validation = knob not in ("batch_size", "pin_memory") and request.validation_must_stay
    by_trainer = trainers.in_use(editor) is trainers.HUGGING_FACE
    option = None if by_trainer or is_fastais(stack) else _library_option(editor, knob)
    if spares_validation and (by_trainer or option or builds_other_loaders(editor)):
        raise Unsafe("it would also reach a validation loader whose data may change with workers")
    if by_trainer:
        name = "per_device_train_batch_size" if knob == "batch_size" else f"dataloader_{knob}"
        trainers.set_arguments(editor, {trainers.HUGGING_FACE: {name: wanted}})
        return
    if option is not None:
        # The library may have limited the value that it was given.
        wanted = replace(wanted, current=UNKNOWN, set_by=wanted.set_by and option.name)
        editor.set_argument(option.call, option.name, wanted, stack)
        return
    call = find_call(editor, stack)
    editor.uses_settings &= not spares_validation
    name = "bs" if knob == "batch_size" and is_fastais(stack) else knob
    if knob in _OF_WORKERS and value != _OF_WORKERS[knob] and (workers := _workers_code(call)):
        # The script must still run with no workers.
        code = f"{workers} > 0" if value is True else f"{value} if {workers} else None"
        wanted = replace(wanted, code=code)
    position = POSITIONS[knob] if last_name(call) == "DataLoader" else None
    editor.set_argument(call, name, wanted, stack, position)
    if knob == "num_workers" and value == 0:
        _drop_worker_options(editor, call, stack)
        for other in editor.other_loader_stacks():
            with contextlib.suppress(Unsafe):
                sharing = find_call(editor, other)
                if sharing is not call and _follows_change(editor, sharing, knob, other):
                    _drop_worker_options(editor, sharing, other)


def set_for_validation(editor: Editor, knob: str, value: Any) -> None:
    """A validation loader that shares the training loader's setting keeps sharing it."""
    request = editor.request
    if trainers.in_use(editor) is trainers.HUGGING_FACE:
        if knob not in request.settings:
            raise Unsafe("the Trainer has one setting for training and validation")
        return
    for stack in request.validation_stacks:
        call = find_call(editor, stack)
        if call is find_call(editor, editor.layout.loader):
            if knob not in request.settings:
                raise Unsafe("one call builds both the training and the validation loader")
        elif not _follows_change(editor, call, knob, stack):
            # A setting that was not changed for training may still be shared with it.
            editor.uses_settings = False
            editor.set_argument(call, knob, Wanted(value), stack, POSITIONS[knob])


def _set_by(editor: Editor, knob: str) -> str | None:
    """See `Wanted.set_by`."""
    if knob == "batch_size":
        # The recipe changes anyway, and the script's own scaling of its learning rate must follow.
        return None
    names = [knob, "prefetch_factor", "pin_memory", "non_blocking", "multiprocessing_context"]
    # `persistent_workers=args.workers > 0` would turn them on together with the first workers.
    if editor.request.own.get("num_workers") or editor.request.settings.get("persistent_workers"):
        names.append("persistent_workers")
    return f"(dataloader_)?({'|'.join(names)})"


def _library_option(editor: Editor, knob: str) -> LibraryOption | None:
    library = Library(editor, editor.layout.loader)
    given = (argument(call, knob) for calls in library.lines for call in calls)
    return library.option_behind(list(filter(None, given))[:1], is_number=True)


def _workers_code(call: ast.Call) -> str | None:
    """The variable from which a call takes its number of workers, after the edits so far."""
    given, source = argument(call, "num_workers"), source_of(call)
    is_variable = isinstance(given, (ast.Name, ast.Attribute, ast.Subscript, ast.Call))
    return source.code(given) if given and is_variable and not source.is_edited(given) else None


def _drop_worker_options(editor: Editor, call: ast.Call, stack: Stack) -> None:
    """torch refuses them without workers."""
    for name, off in _OF_WORKERS.items():
        given = argument(call, name)
        is_computed = isinstance(given, (ast.Compare, ast.IfExp, ast.BoolOp))
        if given is None or (is_computed and _workers_code(call)):
            continue
        if not _follows_change(editor, call, name, stack):
            editor.uses_settings = off is not None and not is_computed
            editor.set_value(given, Wanted(off, editor.request.own.get(name), set_by=name), stack)


def _follows_change(editor: Editor, call: ast.Call, knob: str, stack: Stack) -> bool:
    """Whether the call takes this option from a constant or a setting that has been changed."""
    given = argument(call, knob, POSITIONS[knob])
    if given is None:
        return False
    trace = Trace(editor.project, stack, given)
    is_edited = any(source_of(each).is_edited(each) for each in trace.literals)
    return is_edited or editor.settings.has_changed(trace.lookups)
