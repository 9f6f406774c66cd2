"""The filter for a walk through a data set: the members of an object that the loader's code can
reach. These are attributes, or for a function its globals and closure."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from torch import nn

from .code_names import CodeNames, is_installed, is_ours, is_users_class
from .digests import SAMPLED_ELEMENTS, is_array, size_bytes
from .walk import Member, bound_members, is_a, own_fields

WHOLE_ATTRIBUTE_BYTES = 8 << 20
# Where a wrapper of autotune's keeps the script's object.
_WRAPPED = ("dataset", "collate_fn", "__wrapped__")
# fastai's loaders run these callbacks in the training process.
_OUTSIDE_WORKERS = ("before_iter", "after_batch", "after_iter")


class Members:
    """An attribute counts only if some code that has been met so far names it."""

    def __init__(self) -> None:
        self.names = CodeNames()
        # Loading calls a module with weights. Otherwise only the weights that it names count, as
        # where a `collate_fn` is a method of the model.
        self.calls_models = False
        # `calls_models` is not known, so any module counts as called unless it only lends a method.
        self.may_call_models = False
        self._lend_methods: set[int] = set()
        # By class, how many names were known, and the class's attributes that were among them.
        self._of_class: dict[type, tuple[int, dict[str, Any]]] = {}

    def forget_users_classes(self) -> None:
        """The script may have assigned to an attribute of its own class."""
        known = self._of_class.items()
        self._of_class = {kind: found for kind, found in known if not is_users_class(kind)}

    def of(self, value: Any) -> Iterator[Member]:
        kind, fields = type(value), own_fields(value)
        if kind is FunctionType:
            yield from self._of_function(value)
        elif bound := bound_members(value):
            if kind is MethodType:
                self._lend_methods.add(id(value.__self__))
            yield from bound
        elif issubclass(kind, type):
            if is_users_class(value):
                yield from {"__init__": value.__init__, **self._class_members(value)}.items()
        elif is_ours(kind.__module__):
            yield from ((name, fields[name]) for name in _WRAPPED if name in fields)
        elif kind.__module__.startswith("pandas") and "_mgr" in fields:
            blocks = value._mgr.blocks
            yield from ((f"values[{index}]", each.values) for index, each in enumerate(blocks))
        elif issubclass(kind, nn.Module) and not self._is_called(value) and _has_weights(value):
            yield from self._named_in_model(value)
        else:
            yield from self._of_instance(value)

    def globals_of(self, function: FunctionType) -> Iterator[Member]:
        """The globals and modules that a function uses, if the function is the user's own."""
        code = function.__code__
        if is_installed(code.co_filename):
            return
        self.names.add(code)
        for name in sorted(self.names.globals[code] & function.__globals__.keys()):
            yield name, function.__globals__[name]
        for name in sorted(self.names.imports[code]):
            if not is_installed(getattr(sys.modules.get(name), "__file__", None)):
                yield name, sys.modules[name]

    def _is_called(self, module: nn.Module) -> bool:
        return self.calls_models or (self.may_call_models and id(module) not in self._lend_methods)

    def _of_function(self, function: FunctionType) -> Iterator[Member]:
        code, fields = function.__code__, vars(function)
        if "__wrapped__" in fields:
            yield "__wrapped__", fields["__wrapped__"]
        if is_ours(function.__globals__.get("__name__")):
            return
        names = self.names.add(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):
                if name != "__class__":
                    yield name, cell.cell_contents
        if not is_installed(code.co_filename):
            defaults = {"defaults": function.__defaults__, "keywords": function.__kwdefaults__}
            yield from ((name, each) for name, each in defaults.items() if each)
            yield from ((name, fields[name]) for name in sorted(self.names.lines.keys() & fields))
            if names & {"environ", "getenv"}:
                # Libraries set variables of their own at any time.
                yield "environ", {name: os.environ.get(name) for name in sorted(names)}

    def _named_in_model(self, module: nn.Module) -> Iterator[Member]:
        fields = vars(module)
        holders = [fields, fields["_modules"], fields["_parameters"], fields["_buffers"]]
        holders += [vars(base) for base in type(module).__mro__ if is_users_class(base)]
        for name in sorted(self.names.lines):
            for holder in [each for each in holders if name in each][:1]:
                yield name, getattr(holder[name], "fget", holder[name])

    def _of_instance(self, value: Any) -> Iterator[Member]:
        kind, fields, named = type(value), own_fields(value), self.names.all
        users = is_users_class(kind) or kind is ModuleType
        everything = users and kind is not ModuleType and self.names.are_computed
        # A change to a large buffer can miss its sample, but moves a position that is kept with it.
        numbers = users and any(_is_large(fields[name]) for name in fields if name in named)
        for name, field in list(fields.items()):
            wanted = name in named or everything or (numbers and type(field) is int)
            # A library fills its caches whoever calls it, and no result depends on them.
            if wanted and (users or "cache" not in name) and name not in _OUTSIDE_WORKERS:
                yield name, field
        for name, member in self._class_members(kind).items():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield name, member.__get__(value)
            elif name not in fields:
                yield name, member

    def _class_members(self, kind: type) -> dict[str, Any]:
        count, members = self._of_class.get(kind, (0, {}))
        if count != len(self.names.all):
            count, members = len(self.names.all), {}
            for base in kind.__mro__:
                for name in sorted(self.names.all & vars(base).keys()):
                    self._add_member(members, base, name)
            self._of_class[kind] = count, members
        return members

    def _add_member(self, members: dict[str, Any], base: type, name: str) -> None:
        member = vars(base)[name]
        if is_a(member, (property, staticmethod, classmethod)):
            member = member.fget if isinstance(member, property) else member.__func__
        if is_users_class(base) or type(member) is MemberDescriptorType:
            # A method that is overridden is still called through `super()`.
            overridden = name in members and type(member) is FunctionType
            members.setdefault(f"{base.__name__}.{name}" if overridden else name, member)
        elif type(member) is FunctionType and not is_ours(member.__module__):
            self.names.add(getattr(member, "__wrapped__", member).__code__)


def _is_large(value: Any) -> bool:
    if is_array(value):
        return size_bytes(value) > WHOLE_ATTRIBUTE_BYTES
    return type(value) in (dict, list, tuple, set) and len(value) > SAMPLED_ELEMENTS


def _has_weights(module: nn.Module) -> bool:
    return next(nn.Module.parameters(module), None) is not None
