"""The names that a loader's code uses, which tell the state that it can read from the rest."""

from __future__ import annotations

import dis
import os
import sys
from types import CodeType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Python calls these without their being named. `forward` stands for `nn.Module.__call__`.
_IMPLICIT_NAMES = (
    "__getitem__",
    "__getitems__",
    "__iter__",
    "__next__",
    "__len__",
    "__call__",
    "__getattr__",
    "__wrapped__",
    "forward",
)
_COMPUTING_NAMES = frozenset(("getattr", "vars", "__dict__"))


def is_installed(file: str | None) -> bool:
    """Whether a file belongs to Python, a library or autotune, and not to the user's project."""
    if file is None or file.startswith((_STANDARD_LIBRARY, "<")):
        return True
    is_in_harness = f"{os.sep}autotune_harness{os.sep}" in file
    return file == __file__ or is_in_harness or "site-packages" in file or "dist-packages" in file


def is_ours(module: str | None) -> bool:
    return module == __name__ or str(module).startswith("autotune_harness.")


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or not is_installed(getattr(module, "__file__", None))


class CodeNames:
    """Names count from every branch of the code, since a curriculum takes some only late."""

    def __init__(self) -> None:
        self.all: set[str] = set(_IMPLICIT_NAMES)
        # For each name in the user's own code, the file and line that first use it.
        self.lines: dict[str, tuple[str, int]] = {}
        # The first line of the user's first function.
        self.first_line: tuple[str, int] | None = None
        # For each of the user's functions, the globals that it uses and the modules it imports.
        self.globals: dict[CodeType, set[str]] = {}
        self.imports: dict[CodeType, set[str]] = {}
        self._by_code: dict[CodeType, frozenset[str]] = {}

    @property
    def are_computed(self) -> bool:
        """The user's code may read attributes that it does not name."""
        return not _COMPUTING_NAMES.isdisjoint(self.lines)

    def add(self, code: CodeType) -> frozenset[str]:
        """Gives the names in one function."""
        if code not in self._by_code:
            if is_users := not is_installed(code.co_filename):
                self._read_users_code(code)
            names = set(code.co_names)
            for constant in code.co_consts:
                if isinstance(constant, CodeType):
                    names |= self.add(constant)
                    if is_users:
                        self.globals[code] |= self.globals[constant]
                elif isinstance(constant, str) and constant.isidentifier():
                    names.add(constant)
            self._by_code[code] = frozenset(names)
            self.all |= names
        return self._by_code[code]

    def leave_out(self, code: CodeType) -> None:
        """The names in this function will not count."""
        self._by_code[code], self.globals[code], self.imports[code] = frozenset(), set(), set()

    def _read_users_code(self, code: CodeType) -> None:
        self.globals[code], self.imports[code] = set(), set()
        line, lines = code.co_firstlineno, dict(dis.findlinestarts(code))
        if code.co_name != "__len__":
            self.first_line = self.first_line or (code.co_filename, line)
        for instruction in dis.get_instructions(code):
            line = lines.get(instruction.offset) or line
            if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
                self.globals[code].add(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                self.imports[code].add(instruction.argval)
            if isinstance(instruction.argval, str):
                self.lines.setdefault(instruction.argval, (code.co_filename, line))
