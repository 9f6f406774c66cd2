"""Splits a data set's `__getitem__` into stages, so that a read can pause and go on later.

A stage is one statement, or one step of a pipeline such as `Compose`. The place before stage N is
called cut N.
"""

from __future__ import annotations

import ast
import bisect
import copy
import functools
import inspect
import itertools
import linecache
import re
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from torch import nn
from torch.utils.data import ConcatDataset, Subset

# The body of a `__call__` that does nothing but pass one value through `self.transforms`.
_SEQUENTIAL_CALL = r"for (\w+) in self\.transforms:\s+(\w+) = \1\(\2\)\s+return \2"
_TORCHVISION_V2_COMPOSE = ("torchvision.transforms.v2._container", "Compose")


class Paused(dict[str, Any]):
    """The local variables of a read that has not reached its `return`."""


class _Stage(NamedTuple):
    statement: Any
    # For each `if` around it: the variable with that test's result, and the result that runs it.
    conditions: tuple[tuple[str, bool], ...]
    line: int
    reads: set[str]
    assigns: set[str]


def locate_sample(dataset: Any, index: Any) -> tuple[Any, Any]:
    """The data set inside any `Subset` and `ConcatDataset` that makes a sample, and its index."""
    if type(dataset) is Subset:
        return locate_sample(dataset.dataset, dataset.indices[index])
    if type(dataset) is ConcatDataset and index >= 0:
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        earlier = dataset.cumulative_sizes[part - 1] if part else 0
        return locate_sample(dataset.datasets[part], index - earlier)
    return dataset, index


class ReadStages:
    """There is one stage, the whole read, if the method's source is not at hand."""

    def __init__(self, dataset: Any) -> None:
        self.method: Any = type(dataset).__getitem__
        self.stages: list[_Stage] = []
        self._index_name, self._numbers = "index", itertools.count()
        self._definition = definition = function_source(self.method)
        if definition is not None and _can_be_split(self.method.__code__, definition):
            self._self_name, self._index_name = self.method.__code__.co_varnames[:2]
            for statement in [*definition.body, _parsed("return", definition.body[-1])]:
                self._add(statement, (), dataset)
            self._function = self._compile()
        # The last one is the finished sample.
        self.cuts = range(1, max(len(self.stages), 1) + 1)

    def begin(self, index: Any) -> Paused:
        return Paused({self._index_name: index})

    def run(self, dataset: Any, variables: Paused, start: int, stop: int) -> Any:
        """Runs the stages between two cuts. Gives the sample, or `Paused`."""
        if not self.stages:
            return dataset[variables[self._index_name]]
        return self._function(dataset, variables, start, stop, Paused)

    def still_needed(self, variables: Paused, cut: int) -> Paused | None:
        """The variables that later stages read. `None` if the earlier ones computed none of them:
        such stages are there for their effect, as a wait is."""
        needed: set[str] = set()
        for stage in reversed(self.stages[cut:]):
            known = [variables[n] == wanted for n, wanted in stage.conditions if n in variables]
            if all(known):
                needed -= stage.assigns if len(known) == len(stage.conditions) else set()
                needed |= stage.reads
            needed.update(name for name, _ in stage.conditions)
        outer = {self._self_name, *self.method.__code__.co_freevars}
        names = sorted(needed & variables.keys() - outer)
        computed = (n for n in names if n != self._index_name and not n.startswith("_test_"))
        return Paused({name: variables[name] for name in names}) if any(computed) else None

    def _add(self, statement: Any, conditions: Any, dataset: Any) -> None:
        if isinstance(statement, ast.If):
            test = f"_test_{next(self._numbers)}"
            self._append(f"{test} = not not ({ast.unparse(statement.test)})", statement, conditions)
            for branch, result in ((statement.body, True), (statement.orelse, False)):
                for inner in branch:
                    self._add(inner, (*conditions, (test, result)), dataset)
            return
        call = _first_call(statement)
        if call and (steps := _steps(self._look_up(call.func, dataset), ast.unparse(call.func))):
            self._append(f"_step_value = ({ast.unparse(call.args[0])})", statement, conditions)
            for step in steps[:-1]:
                self._append(f"_step_value = {step}(_step_value)", statement, conditions)
            last = _parsed(f"{steps[-1]}(_step_value)", statement).value
            call.func, call.args = last.func, last.args
        self._append(statement, statement, conditions)

    def _append(self, code: Any, origin: Any, conditions: Any) -> None:
        statement = _parsed(code, origin) if isinstance(code, str) else code
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        assigned = [node for each in targets for node in getattr(each, "elts", [each])]
        names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
        reads = {node.id for node in names if node not in assigned}
        assigns = {node.id for node in names if node in assigned}
        self.stages.append(_Stage(statement, conditions, origin.lineno, reads, assigns))

    def _look_up(self, node: Any, dataset: Any) -> Any:
        """What a name such as `self.transform` stands for, found without running any code."""
        if isinstance(node, ast.Attribute):
            nodes = (each for each in ast.walk(self._definition) if type(each) is ast.Attribute)
            if not any(each.attr == node.attr and type(each.ctx) is ast.Store for each in nodes):
                return inspect.getattr_static(self._look_up(node.value, dataset), node.attr, None)
        elif isinstance(node, ast.Name) and node.id == self._self_name:
            return dataset
        elif isinstance(node, ast.Name):
            code = self.method.__code__
            if node.id not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
                return self.method.__globals__.get(node.id)
        return None

    def _compile(self) -> Any:
        """The method as a function that runs a range of its stages. The class around it keeps
        `super()` and private names working, and tracebacks name the method's own lines."""
        own, first = self.method.__code__, self.stages[0].statement
        cells = dict(zip(own.co_freevars, self.method.__closure__ or ()))
        outline = _parsed(
            f"class {['Data', *self.method.__qualname__.split('.')][-2].strip('<>')}:\n"
            f" def outer({', '.join(cells.keys() - {'__class__'})}):\n"
            f"  def __getitem__({self._self_name}, _variables, _start, _stop, _paused):\n"
            "   return _paused(locals())",
            first,
        )
        names = {*own.co_varnames[1:], *own.co_cellvars} - {self._self_name}
        names |= {n for stage in self.stages for n in stage.assigns if n.startswith("_test_")}
        restores = (f"if {n!r} in _variables: {n} = _variables[{n!r}]" for n in names)
        body = [_parsed(line, first) for line in restores]
        body.append(_parsed("_step_value = _variables.get('_step_value')", first))
        for place, stage in enumerate(self.stages):
            tests = [name if result else f"not {name}" for name, result in stage.conditions]
            test = " and ".join([f"_start <= {place} < _stop", *tests])
            body.append(_parsed(f"if {test}: pass", stage.statement))
            body[-1].body = [stage.statement]
        outline.body[0].body[0].body[:0] = body
        module = compile(ast.Module([outline], []), own.co_filename, "exec")
        code = next(each for each in nested_code(module) if each.co_name == "__getitem__")
        closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
        return FunctionType(code, self.method.__globals__, closure=closure)


def function_source(function: Any) -> Any:
    """A function's syntax tree. `None` if there is none, or the file has been edited since."""
    is_function = type(function) is FunctionType
    return copy.deepcopy(_definition_of(function.__code__)) if is_function else None


@functools.cache
def _definition_of(code: CodeType) -> Any:
    nodes = ast.walk(tree) if (tree := source_tree(code)) else ()
    definitions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    return next((each for each in definitions if each.lineno == code.co_firstlineno), None)


def source_tree(code: CodeType) -> ast.Module | None:
    """The syntax tree of a function's file, if that still has the function. Do not change it."""
    try:
        tree, meanings = _parsed_file(
            code.co_filename, "".join(linecache.getlines(code.co_filename))
        )
    except (SyntaxError, ValueError):
        return None
    return tree if _meaning(code) in meanings else None


@functools.lru_cache(8)
def _parsed_file(file: str, text: str) -> tuple[ast.Module, list[Any]]:
    tree = ast.parse(text)
    return tree, [*map(_meaning, nested_code(compile(tree, file, "exec", dont_inherit=True)))]


def _meaning(code: CodeType) -> Any:
    constants = [_meaning(each) if type(each) is CodeType else each for each in code.co_consts]
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, constants


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from nested_code(each)


def _can_be_split(code: CodeType, definition: Any) -> bool:
    """An inner function would go on seeing the variables of the stage that defined it."""
    kinds = {type(node) for statement in definition.body for node in ast.walk(statement)}
    has_closure = bool(code.co_cellvars and kinds & {ast.FunctionDef, ast.Lambda})
    is_plain = len(list(ast.iter_child_nodes(definition.args))) == code.co_argcount == 2
    uses_scope = {"locals", "eval", "exec"} & {*code.co_names} or kinds & {ast.Nonlocal, ast.Yield}
    has_private_names = any(name.startswith("_") and name != "_" for name in code.co_varnames)
    return is_plain and not (has_closure or uses_scope or has_private_names)


def _parsed(code: str, origin: Any) -> Any:
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, origin)
    return statement


def _first_call(statement: Any) -> Any:
    """The call with one argument that an assignment or a `return` starts with."""
    node = statement.value if isinstance(statement, (ast.Assign, ast.Return)) else None
    if isinstance(node, ast.Tuple) and node.elts:
        node = node.elts[0]
    elif isinstance(node, ast.Dict) and node.keys and isinstance(node.keys[0], ast.Constant):
        node = node.values[0]
    if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        return None if isinstance(node.args[0], ast.Starred) else node
    return None


def _steps(pipeline: Any, name: str) -> list[str]:
    """Code for each step of a pipeline that runs its steps in turn, and else nothing."""
    kind = type(pipeline)
    if isinstance(pipeline, nn.Module) and (pipeline._forward_hooks or pipeline._forward_pre_hooks):
        return []
    if kind is nn.Sequential:
        steps = pipeline
    elif type(steps := inspect.getattr_static(pipeline, "transforms", None)) in (list, tuple):
        name += ".transforms"
        if (kind.__module__, kind.__name__) != _TORCHVISION_V2_COMPOSE and not _calls_in_turn(kind):
            return []
    else:
        return []
    named = [(step, f"{name}[{place}]") for place, step in enumerate(steps)]
    return [code for step, own in named for code in _steps(step, own) or [own]]


def _calls_in_turn(kind: type) -> bool:
    definition = function_source(inspect.getattr_static(kind, "__call__", None))
    body = definition.body[bool(ast.get_docstring(definition)) :] if definition else []
    return re.fullmatch(_SEQUENTIAL_CALL, "\n".join(map(ast.unparse, body))) is not None
