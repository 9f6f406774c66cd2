"""The harness's packages import one way, and change other people's code in one place."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict

import pytest
from autotune_harness.patch import joined_modules
from driver import HARNESS

ROOT = HARNESS / "autotune_harness"
# Each imports only from those before it, as in docs/architecture.md.
PACKAGES = [
    "standalone",
    "base",
    "protocol",
    "patch",
    "files",
    "network",
    "pytorch",
    "notebooks",
    "frameworks",
    "objects",
    "datasets",
    "loop",
    "knobs",
]
PACKAGES += [
    "reporting",
    "length",
    "findings",
    "hurry",
    "probes",
    "proof",
    "quality",
    "blocks",
    "rounding",
    "modes",
    "boot",
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in ROOT.rglob("*.py")
    if path.name != "__init__.py"
}


def imports(module):
    """The harness's modules that one imports, inside functions too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            parts = [*module.split(".")[: -node.level], *filter(None, [node.module])]
            named = [".".join(parts), *(".".join([*parts, each.name]) for each in node.names)]
            yield from (name for name in named if name in MODULES)


def test_packages_import_one_way_and_modules_have_no_cycle():
    graph = {module: set(imports(module)) for module in MODULES}
    assert "loop.hooks" in graph["knobs.knob"]

    def row(module):
        return PACKAGES.index(module.split(".")[0])

    upward = [(one, other) for one in graph for other in graph[one] if row(other) > row(one)]
    assert upward == []
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


@pytest.mark.parametrize(
    "path", sorted(ROOT.rglob("__init__.py")), ids=lambda path: path.parent.name
)
def test_a_package_is_only_a_docstring(path):
    assert [type(node) for node in ast.parse(path.read_text()).body] == [ast.Expr]


def test_what_runs_before_the_script_needs_no_torch():
    early = ("base.", "files.", "protocol.", "frameworks.", "modes.launching", "boot")
    early += ("network.", "notebooks.cells", "patch.", "modes.write_patch")
    code = "".join(
        f"import autotune_harness.{name}\n" for name in MODULES if name.startswith(early)
    )
    code += "import sys; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=HARNESS) == b"False\n"


def test_every_patch_goes_through_patches():
    by_hand = re.compile(
        r"register_at_fork|addaudithook|atexit\.|register_\w+_hook\(|setattr\((torch|nn|os|sys)"
        r"|^\s*(torch|nn|os|sys|io|builtins|shutil)\.[\w.]+ = ",
        re.MULTILINE,
    )
    # TF32's flags are set together, under one entry of `MonkeyPatches`.
    # `standalone` also runs in the user's project, which has no `MonkeyPatches`.
    exempt = {"base.monkey_patches", "pytorch.tf32", *STANDALONE}
    others = {name: MODULES[name] for name in MODULES.keys() - exempt}
    assert [name for name, path in others.items() if by_hand.search(path.read_text())] == []


STANDALONE = {name: path for name, path in MODULES.items() if name.startswith("standalone.")}


def test_standalone_modules_import_only_the_standard_library_torch_and_each_other():
    allowed = {*sys.stdlib_module_names, "torch"}
    for name, path in STANDALONE.items():
        tree = ast.parse(path.read_text(), feature_version=(3, 9))
        assert ast.get_docstring(tree), name
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                assert {each.name.split(".")[0] for each in node.names} <= allowed, name
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module.split(".")[0] in allowed, name
            elif isinstance(node, ast.ImportFrom):
                # Only `from .other import name` can be dropped when the modules are joined.
                assert node in tree.body and node.level == 1, name
                assert f"standalone.{node.module}" in STANDALONE, name
                assert not any(each.asname for each in node.names), name


def test_a_top_level_name_means_one_thing_in_all_standalone_modules():
    meanings = defaultdict(set)
    for key, module in joined_modules.modules().items():
        for name in module.names:
            meanings[name].add(key)
        for statement in module.imports:
            for each in statement.names:
                origin = getattr(statement, "module", None), each.asname and each.name
                meanings[each.asname or each.name.split(".")[0]].add(origin)
    assert {name: places for name, places in meanings.items() if len(places) > 1} == {}
