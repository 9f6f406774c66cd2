"""Builds the programs and copies them, with the checks, into a folder that is the kit."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

SOURCES = Path(__file__).resolve().parent
CHECKOUT = SOURCES.parent.parent
MOST_BYTES = 50_000_000
# Each release of tch builds against exactly one release of torch.
TCH_FOR_TORCH = {"2.11.0": "0.24", "2.13.0": "0.26", "2.15.0": "0.27"}
TEST_PROGRAMS = ["autotune-native.test", "native_worker.test"]


@dataclass(frozen=True)
class Torch:
    """The torch that the native programs are built against."""

    python: str
    version: str
    cuda: str
    folder: Path


def fail(message: str) -> NoReturn:
    sys.exit(f"gpu-check: {message}")


def find_torch(python: str) -> Torch:
    found = shutil.which(python)
    if found is None:
        fail(f"there is no program `{python}`; give --python the path of a Python interpreter")
    code = (
        "import json, torch\n"
        "print(json.dumps([torch.__version__, torch.version.cuda, torch.__path__[0]]))"
    )
    answer = subprocess.run([found, "-c", code], capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        cause = answer.stderr.strip().rpartition("\n")[2]
        fail(f"{python} cannot import torch ({cause}); install the GPU machine's torch in it")
    version, cuda, folder = json.loads(answer.stdout.splitlines()[-1])
    if cuda is None:
        fail(f"{python} has torch {version}, which is built without CUDA; install a CUDA build")
    return Torch(os.path.abspath(found), version.partition("+")[0], cuda, Path(folder))


def copy_crate(torch: Torch, target: Path) -> Path:
    """A copy of the crate that names the tch for `torch`. Its build is kept for the next time."""
    tch = TCH_FOR_TORCH.get(torch.version)
    if tch is None:
        fail(
            f"no release of tch is known for torch {torch.version}, only for "
            f"{', '.join(TCH_FOR_TORCH)}. Pack without --python: the script runner's checks "
            "work with any torch"
        )
    place = hashlib.sha256(bytes(torch.folder)).hexdigest()[:8]
    crate = target / "gpu-kit" / f"torch-{torch.version}-{place}"
    for folder in ["src", "tests", ".cargo"]:
        shutil.rmtree(crate / folder, ignore_errors=True)
        shutil.copytree(CHECKOUT / folder, crate / folder)
    for file in ["build.rs", "Cargo.lock"]:
        shutil.copy2(CHECKOUT / file, crate)
    manifest = (CHECKOUT / "Cargo.toml").read_text()
    dependency = r'(?m)^((?:tch|torch-sys) = \{ version = ")[^"]+'
    (crate / "Cargo.toml").write_text(re.sub(dependency, rf"\g<1>{tch}", manifest))
    return crate


def fetch_headers(torch: Torch, crate: Path) -> Path:
    """A folder whose `include` has the CUDA headers that the bridge needs and torch lacks."""
    home = crate / f"cuda-{torch.cuda}"
    if home.is_dir():
        return home
    parts = ["nvcc-cu12", "cccl-cu12"] if torch.cuda.startswith("12.") else ["crt", "cccl"]
    packages = [f"nvidia-cuda-{part}=={torch.cuda}.*" for part in parts]
    with tempfile.TemporaryDirectory(dir=crate) as scratch:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", scratch]
        if subprocess.run([*pip, *packages], check=False).returncode != 0:
            fail(f"could not fetch {' and '.join(packages)}; check the network, then pack again")
        for headers in Path(scratch).glob("nvidia/*/include"):
            shutil.copytree(headers, f"{scratch}/home/include", dirs_exist_ok=True)
        Path(scratch, "home").rename(home)
    return home


def environment_for(torch: Torch, crate: Path) -> dict[str, str]:
    """What makes a build of `crate` find `torch`."""
    # torch-sys asks the Python on the PATH. A link would lose a virtual environment.
    commands = crate / "bin"
    commands.mkdir(exist_ok=True)
    for name in ["python", "python3"]:
        (commands / name).write_text(f'#!/bin/sh\nexec {shlex.quote(torch.python)} "$@"\n')
        (commands / name).chmod(0o755)
    path = f"{commands}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, "CUDA_HOME": str(fetch_headers(torch, crate))}


def build(crate: Path, flags: list[str], environment: dict[str, str]) -> dict[str, Path]:
    """Both binaries and the native test programs, by their names in the kit."""
    command = ["cargo", "test", "--release", "--no-run", *flags]
    command += ["--bin", "autotune-native", "--test", "native_worker"]
    command += ["--message-format", "json-render-diagnostics"]
    built = subprocess.run(command, cwd=crate, env=environment, stdout=subprocess.PIPE, check=False)
    if built.returncode != 0:
        fail("the build failed; see cargo's errors above")
    return {
        each["target"]["name"] + (".test" if each["profile"]["test"] else ""): Path(program)
        for each in map(json.loads, built.stdout.splitlines())
        if (program := each.get("executable"))
    }


def cuda_tests(program: Path, *flags: str) -> list[str]:
    listing = subprocess.check_output([program, "--list", "cuda_", *flags], text=True)
    return re.findall(r"(?m)^((?:\w+::)*cuda_\w+): test$", listing)


def assemble(kit: Path, programs: dict[str, Path], torch: Torch) -> None:
    for folder in ["gpu_kit", "workloads"]:
        shutil.rmtree(kit / folder, ignore_errors=True)
        shutil.copytree(
            SOURCES / folder, kit / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    shutil.copy(SOURCES / "__main__.py", kit)
    for name, program in programs.items():
        shutil.copy(program, kit / name)
    # Listing the tests now lets a machine on which the programs do not start still name them.
    tests = []
    for name in TEST_PROGRAMS:
        every, ignored = cuda_tests(programs[name]), cuda_tests(programs[name], "--ignored")
        if not every:
            fail(f"{name} has no test whose name starts with cuda_")
        tests += [{"program": name, "name": test, "real_card": test in ignored} for test in every]
    manifest = {"torch": torch.version, "cuda": torch.cuda, "native_tests": tests}
    (kit / "kit.json").write_text(json.dumps(manifest, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check --pack", description=__doc__)
    parser.add_argument("kit", metavar="DIR", type=Path)
    parser.add_argument("--python", help="an interpreter that has the GPU machine's torch")
    arguments = parser.parse_args()
    kit: Path = arguments.kit
    if kit.is_dir() and any(kit.iterdir()) and not (kit / "autotune").is_file():
        fail(f"{kit} holds other files than a kit; name a new or empty folder")
    torch = find_torch(arguments.python or sys.executable)
    try:
        kit.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        fail(f"cannot make the folder {kit}: {error.strerror}; name another")

    if arguments.python is None:
        programs = build(CHECKOUT, ["--locked"], dict(os.environ))
    else:
        crate = copy_crate(torch, CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target"))
        programs = build(crate, ["--target-dir", "target"], environment_for(torch, crate))
    assemble(kit, programs, torch)

    size = sum(file.stat().st_size for file in kit.rglob("*") if file.is_file())
    if size >= MOST_BYTES:
        fail(
            f"{kit} holds {size / 1e6:.0f} MB, and a kit must stay under {MOST_BYTES / 1e6:.0f}; "
            "pack into an empty folder, without debug information"
        )
    print(f"gpu-check: packed {size / 1e6:.0f} MB for torch {torch.version} into {kit}")


if __name__ == "__main__":
    main()
