"""Says what a traced call is for, and names the module, callback or transform that it starts."""

from __future__ import annotations

import dis
import inspect
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import Dataset

from ..base import callsites
from ..findings import frame_labels
from ..protocol.profile import Component

# What a moment's work is for. `src/protocol/profile.rs` explains them.
LOADER, MODEL, VALIDATION, OTHER = "loader", "model", "validation", "other"
# Calls of the harness, and calls that any activity may make, do not show the activity.
HARNESS, UNTELLING = "harness", "untelling"

_OF_THE_MODEL = ("torch.nn.", "torch.optim.", "torch.distributed.")
_NOT_COMPUTING = ("torch.serialization", "torch.utils.", "torch.cuda.memory")
_ARRAY_PACKAGES = ("torch", "numpy", "pandas", "einops")
_STORES = {dis.opmap["STORE_ATTR"], dis.opmap["STORE_GLOBAL"]}
_FETCHERS = "torch.utils.data._utils.fetch"
# These components hold all that they call, except that a callback may run other callbacks.
_WHOLE = ("callback", "collate", "decoder")


class Callee(NamedTuple):
    """What holds for every call of one function."""

    # Keeps the code, and so its id, alive.
    code: CodeType
    activity: str
    # `None` for the user's own code.
    package: str | None
    # The kind of component that it starts while loading, and the kind at other times.
    in_loader: str | None
    in_step: str | None
    # It does what no operation on arrays could: it runs a layer, keeps a state from call to call,
    # or is another library's work.
    is_opaque: bool


class Callees:
    def __init__(self) -> None:
        self._known: dict[int, Callee] = {}
        self._components: dict[tuple[str, int, type], Component] = {}
        # By their ids, a framework's functions that lead to the model, the update or the loader.
        self._of_the_loop: dict[int, CodeType] = {}

    def note_loop(self) -> None:
        """Notes the running functions as the training loop. What else they call gets a name."""
        codes = (frame.f_code for frame in callsites.frames())
        self._of_the_loop |= {id(e): e for e in codes if callsites.is_library(e.co_filename)}

    def of(self, frame: FrameType) -> Callee:
        key = id(frame.f_code)
        return self._known.get(key) or self._known.setdefault(key, _classify(frame))

    def component(
        self, frame: FrameType, callee: Callee, outer: Component | None, loads: bool
    ) -> Component | None:
        """The component that this call starts, inside `outer`."""
        kind = callee.in_loader if loads else callee.in_step
        if kind is None:
            if outer or loads or not self._is_called_by_the_loop(frame, callee):
                return None
            kind = "function"
        elif id(callee.code) in self._of_the_loop or (
            outer and outer.kind in _WHOLE and kind != "callback"
        ):
            return None
        owner = _owner(frame)
        key = kind, id(callee.code), type(owner)
        if key not in self._components:
            self._components[key] = Component(kind, _name(kind, callee, owner), callee.package)
        return self._components[key]

    def _is_called_by_the_loop(self, frame: FrameType, callee: Callee) -> bool:
        code, caller = callee.code, frame.f_back
        if caller is None or id(caller.f_code) not in self._of_the_loop:
            return False
        if callee.package is None or callee.activity is HARNESS or id(code) in self._of_the_loop:
            return False
        # The name of a decorator's wrapper says nothing, so the function inside it is named.
        if code.co_flags & inspect.CO_NESTED:
            self._of_the_loop[id(code)] = code
            return False
        unnamed = ("_", "<", "forward") if callee.package == "torch" else ("__", "<")
        return not code.co_name.startswith(unnamed)


def _classify(frame: FrameType) -> Callee:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    package = module.partition(".")[0] if callsites.is_library(code.co_filename) else None
    if callsites.is_harness(frame):
        return Callee(code, HARNESS, package, None, None, False)
    owner, is_installed = _owner(frame), "-packages" in code.co_filename
    is_run = code.co_name in ("__call__", "forward") and owner is not None
    is_layer = is_run and isinstance(owner, nn.Module) and bool(owner._parameters or owner._modules)
    is_foreign = is_installed and package not in _ARRAY_PACKAGES
    is_backward = (module, code.co_name) == ("torch.autograd", "backward")
    keeps_state = package is None and not _STORES.isdisjoint(code.co_code[::2])
    is_opaque = is_layer or is_foreign or is_backward or keeps_state
    # torch's own layers and Python's own classes are too small a part to name.
    is_named = package is None or is_foreign
    in_loader = _kind_in_loader(frame, owner) or ("transform" if is_run and is_named else None)
    in_step = None
    if is_named and _is_callback(code, owner):
        in_step = "callback"
    elif is_named and is_run:
        in_step = "module" if isinstance(owner, nn.Module) else "function"
    return Callee(code, _activity(module), package, in_loader, in_step, is_opaque)


def _activity(module: str) -> str:
    """The activity that a call of a library's function stands for."""
    if module.startswith(_OF_THE_MODEL):
        return MODEL
    computes = module.partition(".")[0] in ("torch", "contextlib", "einops")
    return UNTELLING if computes and not module.startswith(_NOT_COMPUTING) else OTHER


def _kind_in_loader(frame: FrameType, owner: Any) -> str | None:
    name, caller = frame.f_code.co_name, frame.f_back
    if frame_labels.decodes(frame):
        return "decoder"
    modules = [each.f_globals.get("__name__") for each in (frame, caller or frame)]
    is_fetched = modules[0] != _FETCHERS and modules[1] == _FETCHERS
    if name in frame_labels.OF_A_DATASET:
        return "dataset" if is_fetched or issubclass(type(owner), Dataset) else None
    is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
    return "collate" if is_fetched and not is_generator else None


def _is_callback(code: CodeType, owner: Any) -> bool:
    if owner is None:
        return code.co_name.startswith("on_")
    bases = (each.__name__ for each in type(owner).__mro__)
    is_public = not code.co_name.startswith("_") or code.co_name == "__call__"
    return is_public and any(name.endswith(("Callback", "Hook")) for name in bases)


def _owner(frame: FrameType) -> Any:
    code = frame.f_code
    is_method = code.co_argcount and code.co_varnames[0] == "self"
    return frame.f_locals.get("self") if is_method else None


def _name(kind: str, callee: Callee, owner: Any) -> str:
    function = callee.code.co_name
    if kind == "decoder":
        return str(callee.package)
    if owner is None:
        return function
    names_method = kind == "function" and function != "__call__"
    return type(owner).__name__ + (f".{function}" if names_method else "")
