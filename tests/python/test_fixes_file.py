"""A patch adds `autotune_fixes.py` where the edited files can import it, however they are run."""

import ast
import json
import os
import subprocess
import sys

import pytest
from autotune_harness.patch import fixes_file, joined_modules
from autotune_harness.patch.project import Project
from driver import HARNESS

# These stand for the real modules, and start faster without torch.
MODULES = {
    "arithmetic": '"""Adds."""\n\nfrom operator import add\n\n\n'
    "def plus(a, b):\n    return add(a, b)\n",
    "doubling": '"""Doubles."""\n\nfrom __future__ import annotations\n\n'
    "from .arithmetic import plus\n\n\ndef doubled(x: Unknown):\n    return plus(x, x)\n",
    "negating": '"""Negates."""\n\nfrom operator import neg\n\n\n'
    "def negated(x):\n    return neg(x)\n",
}
SCRIPT = "import sys\n\nprint(21)\n"
SPAWNING = """\
import multiprocessing

def work():
    print(21)

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
"""
PACKAGE = {"pkg/__init__.py": "", "pkg/train.py": SCRIPT}
LAYOUTS = {
    "script": ({"train.py": SCRIPT}, ["train.py"]),
    "script in a subfolder": ({"tools/train.py": SCRIPT}, ["tools/train.py"]),
    "module run with -m": (PACKAGE, ["-m", "pkg.train"]),
    "module run as a script": (PACKAGE, ["pkg/train.py"]),
    "module of a package": ({**PACKAGE, "main.py": "import pkg.train"}, ["main.py"]),
    "package without __init__": ({"src/a.py": SCRIPT, "main.py": "import src.a"}, ["main.py"]),
    "relative imports": (
        {"pkg/train.py": "from . import other\nprint(21)\n", "pkg/other.py": ""},
        ["-m", "pkg.train"],
    ),
    "spawned worker": ({"tools/train.py": SPAWNING}, ["tools/train.py"]),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write(tmp_path / "standalone", {f"{name}.py": text for name, text in MODULES.items()})
    monkeypatch.setattr(joined_modules, "FOLDER", tmp_path / "standalone")
    joined_modules.modules.cache_clear()
    yield tmp_path.resolve() / "project"
    joined_modules.modules.cache_clear()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def patch(folder, module="doubling", name="doubled"):
    """The new text of each file, if every `21` in the project is passed through a function."""
    paths = [path for path in folder.rglob("*") if path.suffix in (".py", ".ipynb")]
    project = Project(str(folder), list(map(str, paths)))
    for source in project.sources("21"):
        number = next(n for n in source.nodes if isinstance(n, ast.Constant) and n.value == 21)
        source.enclose(number, fixes_file.use(project, source, module, name) + "(", ")")
    files = {file["path"]: file["after"] for file in fixes_file.describe(project)}
    for file in project.edited_files():
        files[os.path.relpath(file.path, folder)] = file.contents()[1].decode()
    return files


def output(folder, words, **variables):
    command, env = [sys.executable, "-B", *words], {**os.environ, **variables}
    return subprocess.check_output(command, cwd=folder, env=env, text=True).split()


@pytest.mark.parametrize(("files", "words"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_patched_project_runs(folder, files, words):
    write(folder, files)
    write(folder, patch(folder))
    assert output(folder, words) == ["42"]


@pytest.mark.parametrize(("files", "words"), LAYOUTS.values(), ids=LAYOUTS)
def test_it_also_runs_from_a_layer_where_no_overlay_can_be_mounted(folder, files, words):
    write(folder, files)
    patched, layer = patch(folder), folder.parent / "layer"
    write(layer / folder.relative_to("/"), patched)
    variables = {"PYTHONPATH": str(HARNESS), "AUTOTUNE_LAYERS": str(layer)}
    variables["AUTOTUNE_DIRECT"] = os.pathsep.join(["/dev", "/proc"])
    variables["AUTOTUNE_PATCHED"] = json.dumps([str(folder / name) for name in patched])
    assert output(folder, words, **variables) == ["42"]
    assert not list(folder.rglob("autotune_fixes*"))


def test_a_notebook_gets_the_file_in_its_own_folder(folder):
    cells = [{"cell_type": "code", "source": text} for text in ("import sys", "print(21)")]
    write(folder, {"books/train.ipynb": json.dumps({"cells": cells})})
    write(folder, patch(folder))
    cells = json.loads((folder / "books/train.ipynb").read_text())["cells"]
    assert output(folder / "books", ["-c", "\n".join(cell["source"] for cell in cells)]) == ["42"]


def test_the_file_holds_only_what_the_edits_need(folder):
    write(folder, {"train.py": SCRIPT})
    files = patch(folder)
    assert files["train.py"] == (
        "import sys\nimport autotune_fixes\n\nprint(autotune_fixes.doubled(21))\n"
    )
    assert joined_modules.modules_in(files["autotune_fixes.py"]) == {"arithmetic", "doubling"}
    assert fixes_file.describe(Project(str(folder), ["train.py"])) == []


def test_files_in_two_folders_on_the_path_both_find_their_code(folder):
    main = "import sys\nsys.path.append('lib')\nimport part\nprint(21)\n"
    write(folder, {"train.py": main, "lib/part.py": SCRIPT})
    write(folder, patch(folder))
    assert output(folder, ["train.py"]) == ["42", "42"]


@pytest.mark.parametrize(
    "own",
    [
        {"autotune_fixes.py": "mine = 1\n"},
        {"autotune_fixes.py": ""},
        {"autotune_fixes/__init__.py": ""},
        {"train.py": "import sys\nautotune_fixes = 1\nprint(21)\n"},
    ],
)
def test_a_name_that_the_user_has_taken_is_left_alone(folder, own):
    write(folder, {"train.py": SCRIPT, **own})
    files = patch(folder)
    assert files.keys() == {"train.py", "autotune_fixes_2.py"}
    write(folder, files)
    assert output(folder, ["train.py"]) == ["42"]


@pytest.mark.parametrize("script", ["train.py", "tools/train.py"])
def test_a_second_patch_uses_or_extends_the_file_of_the_first(folder, script):
    write(folder, {script: SCRIPT})
    write(folder, patch(folder))
    assert patch(folder).keys() == {script}
    write(folder, patch(folder, "negating", "negated"))
    assert output(folder, [script]) == ["-42"]
    assert (folder / script).read_text().count("  import autotune_fixes\n") <= 1
    assert [path.name for path in folder.rglob("autotune_fixes*")] == ["autotune_fixes.py"]


def test_a_second_patch_keeps_what_the_user_has_changed_in_that_file(folder):
    write(folder, {"train.py": SCRIPT})
    files = patch(folder)
    files["autotune_fixes.py"] = files["autotune_fixes.py"].replace("plus(x, x)", "3 * x")
    write(folder, files)
    write(folder, patch(folder, "negating", "negated"))
    assert output(folder, ["train.py"]) == ["-63"]


def test_a_file_of_the_real_modules_is_recognised_whichever_one_was_wanted():
    for name in joined_modules.modules():
        assert name in joined_modules.modules_in(joined_modules.join({name}))


def test_the_real_modules_run_as_one_file(tmp_path):
    modules = joined_modules.modules()
    write(tmp_path, {"autotune_fixes.py": joined_modules.join(modules)})
    names = output(tmp_path, ["-c", "import autotune_fixes; print(*vars(autotune_fixes))"])
    assert {name for module in modules.values() for name in module.names} <= set(names)
