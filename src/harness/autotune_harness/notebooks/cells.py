"""Runs a notebook's code cells from top to bottom, as Jupyter's "Run All" does."""

from __future__ import annotations
import __future__

import ast
import functools
import inspect
import os
import sys
import traceback
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from ..base import notebook
from ..base.monkey_patches import MonkeyPatches
from ..base.notebook import Cell, Notebook
from . import locations, plots
from .shell import Shell


def run_notebook(arguments: list[str]) -> None:
    """`arguments` become `sys.argv`, and start with the notebook's path."""
    patches, book = MonkeyPatches("notebook", essential=True), Notebook(arguments[0])
    notebook.running[book.path] = book
    patches.set(sys, "argv", [book.path, *arguments[1:]])
    locations.install(book, patches)
    plots.install(patches)
    # `python -m` has put the command's folder here.
    if sys.path[0] == os.getcwd():
        del sys.path[0]
    main = sys.modules["__main__"] = ModuleType("__main__")
    runner = _CellRunner(book.path, vars(main), Shell(main, patches))
    # `inspect` and the harness find a class's source by its module's file. The spec keeps spawned
    # processes from running that file as a script.
    main.__file__, main.__spec__ = book.path, ModuleSpec("__main__", None)
    os.chdir(os.path.dirname(book.path))
    sys.path[:0] = ["", os.getcwd()]
    for cell in book.cells:
        if "skip-execution" in cell.tags:
            continue
        try:
            runner.run(cell)
        except Exception:
            if "raises-exception" not in cell.tags:
                raise
            traceback.print_exc()
        plots.close_all()


class _CellRunner:
    def __init__(self, path: str, variables: dict[str, Any], shell: Shell) -> None:
        self._path, self._variables, self._shell = path, variables, shell
        self._flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

    def run(self, cell: Cell) -> None:
        python = "\n" * (cell.first_line - 1) + self._shell.with_automagic(cell.python)
        statements = ast.parse(python, self._path).body
        # A cell shows the value of its last expression, unless a semicolon follows.
        ends_in_value = bool(statements) and isinstance(statements[-1], ast.Expr)
        shown = [statements.pop()] if ends_in_value and cell.python.rstrip()[-1] != ";" else []
        parts = [self._compile(ast.Module(statements, []), "exec")]
        parts += [self._compile(ast.Interactive([each]), "single") for each in shown]
        if any(code.co_flags & inspect.CO_COROUTINE for code in parts):
            self._event_loop.run_until_complete(self._await(parts))
        else:
            for code in parts:
                exec(code, self._variables)

    async def _await(self, parts: list[CodeType]) -> None:
        for code in parts:
            if coroutine := eval(code, self._variables):
                await coroutine

    def _compile(self, tree: ast.Module | ast.Interactive, mode: str) -> CodeType:
        code: CodeType = compile(tree, self._path, mode, self._flags, dont_inherit=True)
        # An import from `__future__` holds for the later cells too.
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        return code

    @functools.cached_property
    def _event_loop(self) -> Any:
        """All cells share one loop, so that a task outlives the cell that has started it."""
        import asyncio

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        return loop
