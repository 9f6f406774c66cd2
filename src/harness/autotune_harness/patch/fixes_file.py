"""Adds `autotune_fixes.py` to a patch whose edits use code from the `standalone` package.

The file lies beside each source that uses it, so the import works wherever that source can be
imported, also from the project's other scripts.
"""

from __future__ import annotations

import ast
import itertools
import os
import re
from typing import Any

from . import joined_modules
from .cells import NotebookSource
from .project import Project
from .source import Source

_NAME = "autotune_fixes"
_REFERENCE = re.compile(rf"\b({_NAME}(?:_\d+)?)\.(\w+)")


def use(project: Project, source: Source, module: str, name: str) -> str:
    """Imports the file into `source`, and gives the expression for `name` of a standalone module.

    The patch gets the file, with that module in it, once an edit holds the expression.
    """
    if name not in joined_modules.modules()[module].names:
        raise LookupError(f"standalone/{module}.py does not define {name}")
    stem = _free_name(project)
    if not _imports(source, stem):
        source.add_import(_import_lines(project, source, stem))
    return f"{stem}.{name}"


def describe(project: Project) -> list[dict[str, Any]]:
    """The files that the planned edits need, each as an `EditedFile` of the protocol."""
    defined_in = {
        name: key for key, module in joined_modules.modules().items() for name in module.names
    }
    used: dict[str, set[str]] = {}
    for file in project.edited_files():
        for stem, name in _REFERENCE.findall(" ".join(edit.text for edit in file.edits)):
            if name in defined_in and stem == _free_name(project):
                path = os.path.join(os.path.dirname(file.path), f"{stem}.py")
                used.setdefault(path, set()).add(name)
    before = {path: _read(path) for path in sorted(used)}
    # Python imports a module only once, so the copies in several folders must be the same.
    wanted = {defined_in[name] for names in used.values() for name in names}
    for text in filter(None, before.values()):
        wanted |= _modules_in(text) or set()
    after = joined_modules.join(wanted).encode()
    return [
        {
            "path": os.path.relpath(path, project.folder),
            "before": None if text is None else text.decode("latin-1"),
            "after": after.decode("latin-1"),
            "cells": [],
            "provides": sorted(used[path]),
        }
        for path, text in before.items()
        if text is None or _modules_in(text) != _modules_in(after)
    ]


def _free_name(project: Project) -> str:
    """A module name that the project does not use, unless for an earlier patch's unedited file."""
    folders = {project.folder, *(os.path.dirname(file.path) for file in project.files())}

    def is_free(stem: str) -> bool:
        paths = [os.path.join(folder, stem) for folder in folders]
        files = [f"{path}.py" for path in paths if os.path.lexists(f"{path}.py")]
        if any(map(os.path.lexists, paths)) or any(map(os.path.islink, files)):
            return False
        if not all(_modules_in(_read(file) or b"") for file in files):
            return False
        # An earlier patch has left its file beside each source that names the module.
        naming = project.sources(rf"\b{stem}\b")
        return all(
            os.path.join(os.path.dirname(each.path), f"{stem}.py") in files for each in naming
        )

    numbered = (f"{_NAME}_{number}" for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([_NAME], numbered)))


def _imports(source: Source, stem: str) -> bool:
    top = (each for each in source.tree.body if isinstance(each, ast.If))
    statements = [*source.tree.body, *(inner for each in top for inner in each.body)]
    return any(
        ast.unparse(each) in (f"import {stem}", f"from . import {stem}") for each in statements
    )


def _import_lines(project: Project, source: Source, stem: str) -> list[str]:
    plain, relative = f"import {stem}", f"from . import {stem}"
    if any(isinstance(each, ast.ImportFrom) and each.level for each in source.tree.body):
        return [relative]
    folder = os.path.dirname(source.path)
    is_package = os.path.exists(os.path.join(folder, "__init__.py"))
    if isinstance(source, NotebookSource) or (folder == project.folder and not is_package):
        return [plain]
    # `python pkg/train.py` needs the plain import, and `python -m pkg.train` the relative one.
    unit = source.indent_unit()
    return ["", "if __package__:", unit + relative, "else:", unit + plain]


def _modules_in(content: bytes) -> set[str] | None:
    return joined_modules.modules_in(content.decode(errors="replace"))


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None
