"""What each way to install gives, and how set-up fails, with stand-ins for the slow tools."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# A stand-in for Python, which answers what set-up asks and notes each install in `installs`.
PYTHON = f"""
case "$*" in
*preflight.py*|*version_info*) exec '{sys.executable}' "$@" ;;
'-m venv '*) mkdir -p "$3/bin" && cp "$0" "$3/bin/python.new" && mv "$3"/bin/python{{.new,}} ;;
'-c import uv') test -e installs ;;
*'uv pip install'*) echo "$*" >>installs; ! rm cut-off 2>/dev/null ;;
*sysconfig*) mkdir -p site && echo site ;;
*torch.version.cuda*) echo "${{CUDA-13.2}}" ;;
esac
"""


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        (folder / "bin").mkdir()
        self.tool("python3", PYTHON)
        self.tool("cargo", 'echo "$*" >>cargo-calls; echo cargo 1.95.0')
        self.tool("c++", "")
        self.tool("nvidia-smi", "exit 9")

    def tool(self, name, body):
        path = self.folder / "bin" / name
        path.write_text(f"#!/usr/bin/env bash\n{body}\n")
        path.chmod(0o755)

    def cards(self, driver, *cards):
        names, capabilities = ("\n".join(column) for column in zip(*cards))
        cases = f"*driver*) echo {driver} ;; *name) echo '{names}' ;; *) echo '{capabilities}' ;;"
        self.tool("nvidia-smi", f"case $1 in {cases} esac")

    def run(self, *command, **variables):
        path = f"{self.folder / 'bin'}:{os.environ['PATH']}"
        done = subprocess.run(
            command,
            cwd=self.folder,
            env={"PATH": path, **variables},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stdout + done.stderr

    def setup(self, **variables):
        return self.run("scripts/setup", **variables)

    def wheel_requirements(self, **variables):
        ask = (
            "import sys, unittest.mock as m; sys.modules['maturin'] = m.Mock(); import backend;"
            "print(*backend.get_requires_for_build_wheel())"
        )
        return self.run(sys.executable, "-c", ask, PYTHONPATH="scripts/install", **variables)

    def installs(self):
        file = self.folder / "installs"
        return file.read_text() if file.exists() else ""


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("tool", "body", "expected"),
    [
        ("c++", "exit 127", "install g++ or clang"),
        ("cargo", "echo cargo 1.70.0", "Rust 1.70 is too old, 1.89 is needed; run: rustup update"),
        (
            "python3",
            "test $1 = --version && echo Python 3.8.1",
            "'python3' is Python 3.8.1; install it",
        ),
    ],
)
def test_a_missing_tool_is_named_before_any_download(checkout, tool, body, expected):
    good = (checkout.folder / "bin" / tool).read_text()
    checkout.tool(tool, body)
    code, said = checkout.setup(PYTHON="python3")
    assert code == 1 and expected in said and not checkout.installs()
    checkout.tool(tool, good)
    assert checkout.setup()[0] == 0 and "torch==" in checkout.installs()


@pytest.mark.parametrize(
    ("driver", "card", "expected"),
    [
        ("580.65.06", ("NVIDIA GeForce GTX 1080 Ti", "6.1"), "1080 Ti) has compute capability 6.1"),
        ("535.104.05", ("NVIDIA A100-SXM4-80GB", "8.0"), "the NVIDIA driver is 535"),
        ("470.57.02", ("Tesla T4", "not a valid field"), "with driver 525 or later"),
    ],
)
def test_an_old_card_or_driver_is_noticed_and_another_build_accepted(
    checkout, driver, card, expected
):
    checkout.cards(driver, card)
    code, said = checkout.setup()
    assert code == 1 and expected in said and not checkout.installs()
    index = re.search(r"AUTOTUNE_TORCH_INDEX=(\S+)", said)[1]
    assert checkout.setup(AUTOTUNE_TORCH_INDEX=index, CUDA="12.6")[0] == 0
    assert f"--index {index}" in checkout.installs() and "nvcc-cu12==12.6" in checkout.installs()

    code, said = checkout.wheel_requirements()
    assert code == 1 and expected in said and f"UV_INDEX={index}" in said
    code, said = checkout.wheel_requirements(UV_INDEX=index)
    assert code == 0 and "nvcc-cu12==12.6" in said


def test_one_usable_card_or_a_choice_of_the_cpu_is_enough(checkout):
    checkout.cards("580.65.06", ("GT 1030", "6.1"), ("RTX 5090", "12.0"))
    assert checkout.wheel_requirements()[0] == 0
    checkout.cards("535.104.05", ("A100", "8.0"))
    assert checkout.wheel_requirements(CUDA_VISIBLE_DEVICES="")[0] == 0


def test_a_set_up_that_was_cut_off_is_done_again_and_a_finished_one_is_not(checkout):
    (checkout.folder / "cut-off").touch()
    code, said = checkout.setup()
    assert code == 1 and "run this again" in said
    assert checkout.setup()[0] == 0 and checkout.installs().count("torch==") == 2
    assert checkout.setup() == (0, "") and checkout.installs().count("torch==") == 2


def test_another_build_of_torch_has_tch_compiled_again(checkout):
    calls = checkout.folder / "cargo-calls"
    assert checkout.setup()[0] == 0 and "clean" not in calls.read_text()
    assert checkout.setup(AUTOTUNE_TORCH_INDEX="cpu", CUDA="None")[0] == 0
    assert "-p torch-sys" in calls.read_text()


def test_every_way_to_install_names_one_torch():
    files = ["pyproject.toml", "scripts/setup", "scripts/install/backend.py", ".ci/run"]
    pins = [re.findall(r"\btorch==([\d.]+)", (ROOT / file).read_text()) for file in files]
    assert len(pins[0]) == 1 and pins == pins[:1] * len(files)


# A command that always refuses shows which binary the package has started.
STAND_IN_MAIN = 'fn main() { eprintln!("error: the installed command"); std::process::exit(2) }'
STAND_IN_CRATE = """
[package]
name = "autotune"
version = "0.0.1"
edition = "2024"

[features]
wheel = []
"""
TUNE = "import autotune; autotune.tune(['python', 'train.py'])"


@pytest.mark.parametrize("project", ["python", "."], ids=["light", "full"])
def test_each_wheel_gives_the_package_which_finds_its_own_command(checkout, project):
    folder = checkout.folder
    shutil.copytree(ROOT / "python", folder / "python")
    for name in ["pyproject.toml", "LICENSE-MIT"]:
        shutil.copy(ROOT / name, folder)
    (folder / "src").mkdir()
    (folder / "src/main.rs").write_text(STAND_IN_MAIN)
    (folder / "Cargo.toml").write_text(STAND_IN_CRATE)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, "CARGO_TARGET_DIR": str(folder / "target")}
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    for command in [
        ["cargo", "generate-lockfile", "--offline"],
        [*pip, "wheel", *offline, f"./{project}"],
        [sys.executable, "-m", "venv", "--without-pip", "env"],
    ]:
        subprocess.run(command, cwd=folder, env=variables, check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([*pip, "--python", folder / "env", "install", *offline, wheel], check=True)

    checkout.tool("autotune", "echo error: the command on the PATH >&2; exit 2")
    assert "autotune.Error: the installed command" in checkout.run("env/bin/python", "-c", TUNE)[1]


def test_a_checkout_gives_the_package_which_finds_the_checkouts_command(checkout):
    shutil.copytree(ROOT / "python", checkout.folder / "python")
    wrapper = checkout.folder / "scripts/autotune"
    wrapper.write_text("#!/bin/sh\necho error: the wrapper >&2; exit 2")
    assert checkout.setup()[0] == 0
    code = f"import site; site.addsitedir('site'); {TUNE}"
    said = checkout.run(sys.executable, "-S", "-c", code, PATH="")[1]
    assert "autotune.Error: the wrapper" in said
