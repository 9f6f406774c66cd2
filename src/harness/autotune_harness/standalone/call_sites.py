"""Compiles a function anew so that its calls go through a hook, which may give a stored result.

A call site is an expression with a call in it, such as `torch.tensor(encode(row["text"]))`. It
becomes `hook(name, inputs, compute)`. `compute()` evaluates the expression as it was written, and
`inputs()` gives what it reads of the function's variables.
"""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from .read_stages import nested_code, source_tree
from .walk import own_fields

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SITE_KINDS = (ast.Call, ast.Subscript, ast.Attribute, ast.BinOp, *_COMPREHENSIONS[:3])
# Inside a lambda, these would do something else.
_BOUND_TO_THEIR_FUNCTION = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await, ast.Lambda)
_SCOPE_READERS = {"locals", "vars", "eval", "exec", "dir"}
# This text stands for the hook until the code is compiled.
_HOOK_TEXT = "the hook of a call site"


class CallSite(NamedTuple):
    # This is the same in every process.
    name: str
    file: str
    line: int
    # It uses `self` for more than its attributes, and so may call `self` again.
    passes_self: bool


class Hooked(NamedTuple):
    code: CodeType
    sites: list[CallSite]


@functools.cache
def hooked(code: CodeType, hook: Any, names: frozenset[str] | None = None) -> Hooked | None:
    """Code that can take the place of `code`, with the sites of these names or else with all.
    `None` if it has no such site, or if its source is not at hand."""
    tree, line = source_tree(code), code.co_firstlineno
    if tree is None or not _SCOPE_READERS.isdisjoint(code.co_names):
        return None
    around = [each for each in tree.body if _first_line(each) <= line <= (each.end_lineno or 0)]
    futures = [each for each in tree.body if getattr(each, "module", None) == "__future__"]
    module = ast.Module([*futures, *copy.deepcopy(around)], [])
    kind = ast.Lambda if code.co_name == "<lambda>" else ast.FunctionDef
    found: list[Any] = [n for n in ast.walk(module) if type(n) is kind and _first_line(n) == line]
    if len(found) != 1:
        return None
    marker = _SiteMarker(code, found[0], names)
    found[0].body = marker.each(found[0].body)
    if not marker.sites:
        return None
    compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec", 0, True)
    place = code.co_name, line
    new = next(n for n in nested_code(compiled) if (n.co_name, n.co_firstlineno) == place)
    fits = new.co_freevars == code.co_freevars
    return Hooked(_with_hook(new, hook), marker.sites) if fits else None


def narrowed(path: tuple[Any, ...]) -> tuple[Any, bool, list[Any]]:
    """What a site can see through one of its `inputs()`, such as `rows[i].text`: the last value on
    the way that can be had without running any code, whether only attributes lead to it from the
    variable, and the indices that are left."""
    value, by_attributes, indices, is_open = path[0], True, [], True
    for step in path[1:]:
        if type(step) is str:
            is_open = is_open and not hasattr(getattr(type(value), step, None), "__set__")
            if is_open := is_open and step in own_fields(value):
                value = own_fields(value)[step]
            continue
        if is_open and type(value) in (dict, list, tuple):
            try:
                value, by_attributes = value[step[0]], False
                continue
            except (LookupError, TypeError):
                pass
        is_open = False
        indices.append(step[0])
    return value, by_attributes, indices


class _SiteMarker(ast.NodeTransformer):
    """What lies within two loops is taken to run for each token or value, and is left alone."""

    def __init__(self, code: CodeType, definition: Any, names: frozenset[str] | None) -> None:
        self._file, self._names, self._loops = code.co_filename, names, 0
        self._self_name = code.co_varnames[0] if code.co_argcount else None
        self._variables = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self._variables |= _assigned(definition) | {"_mapped", "_item"}
        self.sites: list[CallSite] = []

    def each(self, nodes: Any, in_loop: bool = False) -> Any:
        self._loops += in_loop
        done = [*map(self.visit, nodes)] if type(nodes) is list else self.visit(nodes)
        self._loops -= in_loop
        return done

    def visit(self, node: Any) -> Any:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)):
            return node
        if isinstance(node, ast.Expr):
            # Its result is not used, so it is there for its effect.
            self._mark_parts(node.value)
            return node
        if not self._is_site(node):
            return self._mark_parts(node)
        name = (
            f"{self._file}:{node.lineno}:{node.col_offset}:{node.end_lineno}:{node.end_col_offset}"
        )
        if self._names is not None and name not in self._names:
            return self._mark_parts(node)
        paths = sorted(set(_paths(node, self._variables)))
        self.sites.append(CallSite(name, self._file, node.lineno, f"({self._self_name},)" in paths))
        inputs = "".join(f"{each}, " for each in paths)
        call = _expression(
            f"{_HOOK_TEXT!r}.__call__({name!r}, lambda: ({inputs}), lambda: 0)", node
        )
        call.args[2].body = self._mark_parts(node)
        return call

    def _is_site(self, node: Any) -> bool:
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if self._loops > 1 or not (isinstance(node, _SITE_KINDS) and is_read):
            return False
        parts = list(ast.walk(node))
        if any(isinstance(each, _BOUND_TO_THEIR_FUNCTION) for each in parts):
            return False
        uses_super = any(getattr(each, "id", None) == "super" for each in parts)
        return not uses_super and any(isinstance(n, (ast.Call, *_COMPREHENSIONS)) for n in parts)

    def _mark_parts(self, node: Any) -> Any:
        if isinstance(node, ast.For):
            node.iter, node.orelse = self.each(node.iter), self.each(node.orelse)
            node.body = self.each(node.body, in_loop=True)
        elif isinstance(node, _COMPREHENSIONS):
            outside = self._loops
            for loop in node.generators:
                loop.iter = self.each(loop.iter)
                self._loops += 1
                loop.ifs = self.each(loop.ifs)
            for field in {"elt", "key", "value"} & {*node._fields}:
                setattr(node, field, self.each(getattr(node, field)))
            self._loops = outside
        elif isinstance(node, ast.Call):
            # A method is no result that could be stored, but its object may be one.
            self._mark_parts(node.func)
            node.args, node.keywords = self.each(node.args), self.each(node.keywords)
            is_map = getattr(node.func, "id", None) == "map" and "map" not in self._variables
            if is_map and len(node.args) == 2 and ast.Starred not in map(type, node.args):
                node.args[0] = self._as_lambda(node.args[0])
        else:
            self.generic_visit(node)
        return node

    def _as_lambda(self, function: Any) -> Any:
        """Makes a site of the calls that `map` makes."""
        wrapper = _expression("lambda _item, _mapped=0: _mapped(_item)", function)
        wrapper.args.defaults, wrapper.body = [function], self.each(wrapper.body, in_loop=True)
        return wrapper


def _paths(node: Any, variables: set[str]) -> Iterator[str]:
    """A tuple's source for each use of a variable: `(rows, [i], 'text')` for `rows[i].text`."""
    steps, base = list[str](), node
    while isinstance(base, ast.Attribute) or _has_plain_index(base, variables):
        is_attribute = isinstance(base, ast.Attribute)
        steps.insert(0, repr(base.attr) if is_attribute else f"[{ast.unparse(base.slice)}]")
        base = base.value
    if isinstance(base, ast.Name) and base.id in variables:
        yield f"({', '.join([base.id, *steps])},)"
    elif isinstance(node, _COMPREHENSIONS):
        first = node.generators[0]
        yield from _paths(first.iter, variables)
        outer = variables.difference(*(_assigned(each.target) for each in node.generators))
        for part in [*first.ifs, *(n for n in ast.iter_child_nodes(node) if n is not first)]:
            yield from _paths(part, outer)
    else:
        for part in ast.iter_child_nodes(node):
            yield from _paths(part, variables)


def _has_plain_index(node: Any, variables: set[str]) -> bool:
    index = node.slice if isinstance(node, ast.Subscript) else None
    return isinstance(index, ast.Constant) or getattr(index, "id", None) in variables


def _assigned(node: Any) -> set[str]:
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]))


def _expression(source: str, origin: Any) -> Any:
    expression = ast.parse(source, mode="eval").body
    for node in ast.walk(expression):
        ast.copy_location(node, origin)
    return expression


def _with_hook(code: CodeType, hook: Any) -> CodeType:
    inner = (_with_hook(each, hook) if type(each) is CodeType else each for each in code.co_consts)
    constants = (hook if type(each) is str and each == _HOOK_TEXT else each for each in inner)
    return code.replace(co_consts=tuple(constants))
