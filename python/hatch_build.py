"""Adds the `autotune` binary to the light wheel, and tags the wheel with the binary's platform."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddBinary(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # scripts/build-wheel sets both variables, for a binary that runs on other machines too.
        binary = os.environ.get("WHEEL_BINARY") or compile_binary(Path(self.root).parent)
        build_data["shared_scripts"] = {binary: "autotune"}
        build_data["pure_python"] = False
        if platform := os.environ.get("WHEEL_PLATFORM"):
            build_data["tag"] = f"py3-none-{platform}"
        else:
            build_data["infer_tag"] = True


def compile_binary(checkout: Path) -> str:
    """Builds the command for this machine, without the native runner, and returns its path."""
    if os.name == "nt":
        raise SystemExit("autotune: Windows is not supported; install it inside WSL2")
    # rustup's folder reaches the PATH only in a new login shell.
    rustup = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "bin"
    cargo = shutil.which("cargo") or shutil.which("cargo", path=rustup)
    if cargo is None:
        raise SystemExit("autotune: cargo is missing; install Rust from https://rustup.rs")
    target = checkout / os.environ.get("CARGO_TARGET_DIR", "target")
    options = ["--release", "--locked", "--no-default-features", "--target-dir", str(target)]
    if subprocess.run([cargo, "build", *options], cwd=checkout).returncode != 0:
        raise SystemExit("autotune: cargo could not build the command; see its error above")
    return str(target / "release" / "autotune")
