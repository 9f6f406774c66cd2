"""Compiles some of the script's statements as a function of their own."""

from __future__ import annotations
import __future__

import ast
from collections.abc import Iterable, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any


def compile_like(own: CodeType, statement: ast.stmt) -> CodeType:
    """Compiles a statement as a module, under the file name and the line numbers of `own`."""
    flags = own.co_flags & __future__.annotations.compiler_flag
    module = ast.fix_missing_locations(ast.Module([statement], []))
    code: CodeType = compile(module, own.co_filename, "exec", flags, True)
    return code


def as_function(
    own: CodeType,
    body: list[ast.stmt],
    parameters: Iterable[str],
    class_name: str,
    cells: Mapping[str, CellType],
    module: dict[str, Any],
) -> FunctionType:
    """`body` in a function with the name of `own`, inside one that stands for the shared `cells`. A
    class around both makes private names such as `self.__step` mean the same."""
    shared = [name for name in cells if name != "__class__"]
    outline: Any = ast.parse(
        f"class {class_name}:\n"
        f" def __cells__({', '.join(shared)}):\n"
        f"  def {own.co_name}({', '.join(parameters)}):\n"
        f"   {'; '.join(f'nonlocal {name}' for name in shared) or 'pass'}"
    ).body[0]
    outline.body[0].body[0].body += body
    code = compile_like(own, outline)
    for part in ("", "__cells__", own.co_name):
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        code = next(each for each in inner if part in ("", each.co_name))
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    return FunctionType(code, module, closure=closure)
