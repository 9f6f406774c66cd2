"""Says what would stop the native runner's build or its use of the GPU, before any download.

Run by `scripts/setup` and by the wheel's build backend. Usage: preflight.py [TORCH_INDEX]
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys

OLDEST_RUST = (1, 89)
# What the CUDA 13 build on PyPI needs. PyTorch's CUDA 12.6 build goes down to capability 5.0.
OLDEST_DRIVER, OLDEST_CAPABILITY = 580, 7.5
CUDA_12_DRIVER, CUDA_12_CAPABILITY = 525, 5.0
CUDA_12_INDEX = "https://download.pytorch.org/whl/cu126"
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def output_of(*command: str, given: str = "") -> str | None:
    """What the program prints, or None if it is missing, fails or hangs."""
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, errors="replace", timeout=120
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


def rust_fault() -> str | None:
    found = re.search(r"(\d+)\.(\d+)", output_of("cargo", "--version") or "")
    if found is None:
        return "cargo is missing or does not run; install Rust from https://rustup.rs"
    if (int(found[1]), int(found[2])) < OLDEST_RUST:
        return f"Rust {found[0]} is too old, 1.{OLDEST_RUST[1]} is needed; run: rustup update"
    return None


def compiler_fault() -> str | None:
    # CXX may hold several words, as in "ccache g++".
    compiler = os.environ.get("CXX") or "c++"
    command = [*shlex.split(compiler), "-std=c++20", "-fsyntax-only", "-x", "c++", "-"]
    if output_of(*command, given="#include <concepts>\n") is None:
        return f"no C++20 compiler (tried '{compiler}'); install g++ or clang, or name one in CXX"
    return None


def query_cards(field: str) -> list[str]:
    listed = output_of("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader")
    return (listed or "").strip().splitlines()


def numbers(lines: list[str]) -> list[float]:
    return [float(found[0]) for line in lines if (found := re.match(r"\d+\.\d+", line))]


def gpu_fault(index_variable: str) -> str | None:
    """Why PyTorch from PyPI could use none of this machine's cards."""
    drivers = numbers(query_cards("driver_version"))
    if not drivers or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    driver = int(drivers[0])
    # An old nvidia-smi does not know this field. One card that is new enough will do.
    capability = max(numbers(query_cards("compute_cap")), default=OLDEST_CAPABILITY)
    if capability < OLDEST_CAPABILITY:
        names = ", ".join(sorted(set(query_cards("name"))))
        cause = (
            f"this GPU ({names}) has compute capability {capability}, "
            f"and PyTorch from PyPI needs {OLDEST_CAPABILITY}"
        )
    elif driver < OLDEST_DRIVER:
        cause = f"the NVIDIA driver is {driver}, and PyTorch from PyPI needs {OLDEST_DRIVER}"
    else:
        return None
    ways = ["update the driver"] if capability >= OLDEST_CAPABILITY else []
    if capability >= CUDA_12_CAPABILITY:
        first = "" if driver >= CUDA_12_DRIVER else f"with driver {CUDA_12_DRIVER} or later, "
        ways.append(f"{first}take the CUDA 12 build: {index_variable}={CUDA_12_INDEX}")
    ways.append(f"run built-in models on the CPU: {index_variable}={CPU_INDEX}")
    ways.append("tune only your own scripts: pip install ./python (see docs/install.md)")
    return f"{cause}. Do one of these, and try again:" + "".join(f"\n  - {way}" for way in ways)


def faults(index_variable: str, own_build: bool) -> list[str]:
    """`own_build` says that the user has chosen a build of PyTorch, with `index_variable`."""
    found = [rust_fault(), compiler_fault(), None if own_build else gpu_fault(index_variable)]
    return [fault for fault in found if fault is not None]


if __name__ == "__main__":
    reasons = faults("AUTOTUNE_TORCH_INDEX", own_build=any(sys.argv[1:]))
    sys.exit("\n".join(f"setup: {reason}" for reason in reasons) or 0)
