"""A Python file of the project: finds its statements, and edits them in the file's own style."""

from __future__ import annotations

import ast
import functools
import re
import tokenize
from collections.abc import Iterator
from typing import Any, TypeVar, cast

from .text import Text, Unsafe

Node = TypeVar("Node", bound=ast.AST)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
LOOPS = (ast.For, ast.While)
# Lines that are inserted at one place come in this order.
_AFTER, _IMPORT, _OTHER_IMPORT, _TOP, BEFORE, _HEADER, _INDENT = range(-7, 0)
_CLOSING = 1


class Source(Text):
    @property
    def tree(self) -> ast.Module:
        return cast(ast.Module, self.nodes[0])

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """Breadth first, as from `ast.walk`. Most files of a large project are never parsed."""
        try:
            tree = ast.parse(self.text)
        except (SyntaxError, ValueError) as error:
            raise Unsafe(f"{self.path} cannot be read as Python ({error})") from error
        nodes: list[ast.AST] = [tree]
        for node in nodes:
            for child in ast.iter_child_nodes(node):
                vars(child).update(parent=node, source=self)
                nodes.append(child)
        return nodes

    @staticmethod
    def read(path: str) -> Source:
        with open(path, "rb") as file:
            encoding, _ = tokenize.detect_encoding(file.readline)
            file.seek(0)
            return Source(path, file.read().decode(encoding), encoding)

    def check(self) -> None:
        try:
            ast.parse(self.edited())
        except SyntaxError as error:
            raise Unsafe(f"the edit would break line {error.lineno}") from error

    def span(self, node: Any) -> tuple[int, int]:
        def offset(number: int, size_bytes: int) -> int:
            return self.line_start(number) + len(
                self.lines[number - 1].encode()[:size_bytes].decode()
            )

        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)

    def code(self, node: ast.AST) -> str:
        return self.text[slice(*self.span(node))]

    def calls_at(self, line: int, end_column: int | None) -> list[ast.Call]:
        """The calls that a frame at this line can be making, outermost first. Where the column
        tells which it is, only the calls around that one and inside it are given too."""
        every = (node for node in self.nodes if isinstance(node, ast.Call))
        calls = [call for call in every if call.lineno <= line <= (call.func.end_lineno or 0)]
        made = next((call for call in calls if call.end_col_offset == end_column), None)
        if made is None:
            return calls
        return [call for call in calls if made in ast.walk(call) or call in ast.walk(made)]

    def is_edited(self, node: ast.AST) -> bool:
        start, end = self.span(node)
        return any(start <= edit.start < end for edit in self.edits)

    def rewrite(self, node: ast.AST, code: str) -> None:
        self.replace(*self.span(node), code)

    def enclose(self, node: ast.AST, before: str, after: str) -> None:
        """A later enclosure of the same node goes inside the earlier ones."""
        (start, end), count = self.span(node), len(self.edits)
        self.insert(start, before)
        if len(self.edits) == count:
            return
        closings = [each for each in self.edits if each[:3] == (end, end, _INDENT)]
        self.edits = [each for each in self.edits if each not in closings]
        self.insert(end, after + "".join(each.text for each in closings), _INDENT)

    def add_keyword(self, call: ast.Call, name: str, code: str) -> None:
        if unpacked := [each.value for each in call.keywords if each.arg is None]:
            # The table may hold this key too, and a keyword must not be given twice.
            start, end = self.span(unpacked[-1])
            self.insert(start, "{**")
            self.insert(end, f', "{name}": {code}')
            self.insert(end, "}", _CLOSING)
            return
        closing, arguments = self.span(call)[1] - 1, [*call.args, *call.keywords]
        if not arguments:
            is_first = all(edit.start != closing for edit in self.edits)
            self.insert(closing, f"{name}={code}" if is_first else f", {name}={code}")
            return
        last: Any = max(arguments, key=self.span)
        end = self.span(last)[1]
        rest = re.sub(r"#.*", lambda comment: " " * len(comment[0]), self.text[end:closing])
        end, indent = end + rest.rfind(")") + 1, self.indent(last.lineno)
        if not self._starts_line(last) or ("#" in self.text[end:closing] and "," not in rest):
            self.insert(end, f", {name}={code}")
        elif "," in rest and "\n" in rest.rpartition(",")[2]:
            self.insert_lines(call.end_lineno or 0, [f"{indent}{name}={code},"])
        else:
            self.insert(end, f",\n{indent}{name}={code}")

    def insert_after(self, statement: ast.stmt, code: str) -> None:
        if self._has_own_lines(statement):
            line = self.indent(statement.lineno) + code
            self.insert_lines((statement.end_lineno or 0) + 1, [line], _AFTER)
        else:
            self.insert(self.span(statement)[1], f"; {code}", _CLOSING)

    def insert_before(self, statement: ast.stmt, code: str) -> None:
        if self._starts_line(statement):
            self.insert_lines(statement.lineno, [self.indent(statement.lineno) + code], BEFORE)
        else:
            self.insert(self.span(statement)[0], f"{code}; ", BEFORE)

    def nest(self, header: str, statements: list[ast.stmt]) -> None:
        """Puts statements that follow each other under a `with` or an `if`."""
        first, last = statements[0], statements[-1]
        if not self._starts_line(first) or not self._ends_line(last):
            raise Unsafe(f"line {first.lineno} holds several statements")
        texts = [n for n in self.nodes if isinstance(n, (ast.Constant, ast.JoinedStr))]
        in_text = {line + 1 for n in texts for line in range(n.lineno, n.end_lineno or 0)}
        self.insert_lines(first.lineno, [self.indent(first.lineno) + header], _HEADER)
        for number in range(first.lineno, (last.end_lineno or 0) + 1):
            if number not in in_text and self.lines[number - 1].strip():
                self.insert(self.line_start(number), self.indent_unit(), _INDENT)

    def remove(self, statement: ast.stmt) -> None:
        outer = parent(statement)
        block = next(b for _, b in ast.iter_fields(outer) if isinstance(b, list) and statement in b)
        is_plain_test = isinstance(outer, ast.If) and not any(inside(outer.test, ast.Call))
        is_all_of_it = is_plain_test and outer.body == [statement] and not outer.orelse
        if is_all_of_it and not self.code(outer).startswith("elif"):
            return self.remove(outer)
        if len(block) == 1 or not self._has_own_lines(statement):
            return self.rewrite(statement, "pass")
        end = self.line_start((statement.end_lineno or 0) + 1)
        return self.replace(self.line_start(statement.lineno), end, "")

    def insert_at_top(self, code: str, needs_torch: bool = True) -> None:
        line = self._line_after_imports(needs_torch)
        self.insert_lines(line, [""], _TOP)
        self.insert_lines(line, [code], _TOP)

    def import_torch(self) -> None:
        self._line_after_imports()

    def add_import(self, lines: list[str]) -> None:
        self.insert_lines(self._line_after_imports(needs_torch=False), lines, _OTHER_IMPORT)

    def unused_name(self, name: str) -> str:
        return self.unused_name(name + "_") if re.search(rf"\b{name}\b", self.text) else name

    def indent_unit(self) -> str:
        blocks = (each for each in self.tree.body if isinstance(getattr(each, "body", 0), list))
        firsts = (vars(each)["body"][0] for each in blocks)
        return next((self.indent(s.lineno) for s in firsts if self._starts_line(s)), "    ")

    def _line_after_imports(self, needs_torch: bool = True) -> int:
        """The line that follows the imports. Adds the import of `torch` if the file lacks it."""
        imports = [s for s in self.tree.body if isinstance(s, (ast.Import, ast.ImportFrom))]
        if not imports:
            raise Unsafe(f"{self.path} has no imports at its top")
        # The script may set variables that torch reads when it is imported.
        last = next((s for s in imports if re.search(r"\btorch", ast.unparse(s))), imports[-1])
        for following in self.tree.body[self.tree.body.index(last) + 1 :]:
            if following not in imports:
                break
            last = following
        line = (last.end_lineno or 0) + 1
        plain = (s for s in imports if isinstance(s, ast.Import) and s.lineno < line)
        if needs_torch and "torch" not in (
            each.asname or each.name.split(".")[0] for s in plain for each in s.names
        ):
            self.insert_lines(line, ["import torch"], _IMPORT)
        return line

    def _starts_line(self, node: Any) -> bool:
        return not self.text[self.line_start(node.lineno) : self.span(node)[0]].strip()

    def _ends_line(self, node: Any) -> bool:
        rest = self.text[self.span(node)[1] : self.line_start(node.end_lineno + 1)]
        return rest.strip()[:1] in ("", "#")

    def _has_own_lines(self, statement: ast.stmt) -> bool:
        return self._starts_line(statement) and self._ends_line(statement)


def source_of(node: ast.AST) -> Source:
    source: Source = vars(node)["source"]
    return source


def parent(node: ast.AST) -> Any:
    return getattr(node, "parent", None)


def around(node: ast.AST, kinds: Any) -> Iterator[Any]:
    """The nodes of these kinds that hold it, innermost first."""
    while node := parent(node):
        if isinstance(node, kinds):
            yield node


def inside(node: ast.AST, kind: type[Node]) -> Iterator[Node]:
    return (each for each in ast.walk(node) if isinstance(each, kind))


def statement_of(node: ast.AST) -> Any:
    return next(around(node, ast.stmt))


def scope_of(node: ast.AST) -> Any:
    return next(around(node, (*FUNCTIONS, ast.Module)))


def loops_around(node: ast.AST) -> list[Any]:
    """The loops around a node within its own function, innermost first."""
    return [loop for loop in around(node, LOOPS) if scope_of(loop) is scope_of(node)]


def is_called(node: ast.AST) -> bool:
    return getattr(parent(node), "func", None) is node


def last_name(node: ast.AST) -> str:
    """`b` for `a.b`, `b` and `a.b()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", getattr(node, "id", "")))


def argument(call: ast.Call, name: str, position: int | None = None) -> ast.expr | None:
    plain = call.args if not any(isinstance(each, ast.Starred) for each in call.args) else []
    by_position = plain[position] if position is not None and position < len(plain) else None
    return next((each.value for each in call.keywords if each.arg == name), by_position)


def parameters_of(signature: ast.arguments) -> dict[str, ast.expr | None]:
    """Each parameter's default by its name, without `*args` and `**kwargs`."""
    positional = [*signature.posonlyargs, *signature.args]
    defaults = [*[None] * (len(positional) - len(signature.defaults)), *signature.defaults]
    pairs = zip([*positional, *signature.kwonlyargs], [*defaults, *signature.kw_defaults])
    return {parameter.arg: default for parameter, default in pairs}
