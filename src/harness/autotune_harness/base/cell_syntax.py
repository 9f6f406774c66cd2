"""Rewrites a notebook's cell as plain Python, in which every line keeps its number.

IPython's own rewriting joins lines and turns a `%%time` cell into a string, which would hide the
training loop. So this only finds what is not Python, and wraps it in a call that gives it to
IPython when it runs. Other lines stay as they are, unless the whole cell is indented.
"""

from __future__ import annotations

import ast
import re
import warnings

# The built-in function that runs a piece of IPython's syntax.
RUN_IPYTHON = "__ipython__"

# Magics that only time or silence the code in them, which is therefore run without them.
_AROUND_A_CELL = re.compile(r"%%(time|prun\b.*|capture(\s+--\S+)*)\s*(#.*)?$")
_AROUND_A_STATEMENT = re.compile(r"%time\s+")
_ESCAPE = re.compile(r"(?P<start>\s*(?P<target>[\w.,*()\[\] ]+=\s*)?)(?P<code>[%!].*)")
_HELP = re.compile(r"(?P<start>\s*)(?P<target>)(?P<code>\?.*|[\w.*\[\]]+\?\??\s*)")


def to_python(source: str) -> str:
    lines = source.split("\n")
    first = next((line for line in lines if line.strip()), "")
    indent = first[: len(first) - len(first.lstrip())]
    lines = [line.removeprefix(indent) for line in lines]
    for index, line in enumerate(lines):
        if _AROUND_A_CELL.match(line):
            lines[index] = f"# {line}"
        elif line.startswith("%%"):
            return _all_for_ipython(lines, index)
        elif line.strip():
            break
    rewritten = list(lines)
    # IPython may yet understand a mistake, as it does `cd my data` or pasted `>>>` prompts.
    return _all_for_ipython(lines, 0) if _rewrite_all(rewritten) else "\n".join(rewritten)


def first_mistake(code: str) -> SyntaxError | None:
    """The first error in a line that is none of IPython's."""
    return _rewrite_all(code.split("\n"))


def syntax_error(code: str) -> SyntaxError | None:
    try:
        # Compiling the cell gives its warnings, with their place.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(code)
    except SyntaxError as error:
        return error
    except ValueError as error:
        # A null character, before Python 3.12.
        return SyntaxError(str(error))
    return None


def _rewrite_all(lines: list[str]) -> SyntaxError | None:
    """Python's parser finds the lines, so a `%` or `!` in a string or in brackets is left alone."""
    while error := syntax_error("\n".join(lines)):
        if not _rewrite(lines, (error.lineno or 0) - 1):
            break
    return error


def _rewrite(lines: list[str], index: int) -> bool:
    """Rewrites one of IPython's own lines as Python. Returns False for any other line."""
    line = lines[index] if 0 <= index < len(lines) else ""
    found = _ESCAPE.fullmatch(line) or _HELP.fullmatch(line)
    if found is None:
        return False
    start, code = found["start"], found["code"]
    if timed := _AROUND_A_STATEMENT.match(code):
        lines[index] = start + code[timed.end() :]
        return True
    last = index
    while code.endswith("\\") and last + 1 < len(lines):
        last += 1
        code, lines[last] = f"{code[:-1]} {lines[last]}", ""
    if found["target"] and code.startswith("!"):
        # `!!` gives a command's output as a value.
        code = "!!" + code.lstrip("!")
    lines[index] = f"{start}{RUN_IPYTHON}({code!r})"
    return True


def _all_for_ipython(lines: list[str], first: int) -> str:
    code = "\n".join(lines[first:])
    return "\n".join([*lines[:first], f"{RUN_IPYTHON}({code!r})"]) + "\n" * code.count("\n")
