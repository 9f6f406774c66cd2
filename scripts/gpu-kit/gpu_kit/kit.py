"""What a kit holds, and the machine that it finds itself on."""

from __future__ import annotations

import json
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# The name that the test double of the project's own tests gives itself.
SIMULATED_NAME = "Simulated Card"


class Unusable(Exception):
    """No check can run. The message names the cause and the fix."""


@dataclass(frozen=True)
class NativeTest:
    """One of the native runner's Rust tests."""

    program: str
    name: str
    real_card: bool


@dataclass(frozen=True)
class Kit:
    """A packed folder. `torch` and `cuda` are the versions that its native programs link to."""

    folder: Path
    torch: str
    cuda: str
    native_tests: list[NativeTest]

    @classmethod
    def open(cls, folder: Path) -> Kit:
        try:
            manifest = json.loads((folder / "kit.json").read_text())
            tests = [NativeTest(**test) for test in manifest["native_tests"]]
            return cls(folder, manifest["torch"], manifest["cuda"], tests)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Unusable(
                f"{folder} is not a whole kit ({error}); make one with scripts/gpu-check --pack DIR"
            ) from error

    @property
    def torch_build(self) -> str:
        return describe_build(self.torch, self.cuda)


@dataclass(frozen=True)
class Machine:
    """The card and the software around it, as the result file names them."""

    card: str
    simulated: bool
    card_bytes: int
    torch: str
    cuda: str
    cudnn: int | None
    torch_folder: str
    python: str
    system: str
    autotune: str

    @property
    def torch_build(self) -> str:
        return describe_build(self.torch, self.cuda)


def describe_build(torch: str, cuda: str) -> str:
    """Names the part of a torch's build that a program which links to it depends on."""
    return f"torch {torch.partition('+')[0]} for CUDA {cuda.partition('.')[0]}"


def find_machine(kit: Kit, deadline: float) -> Machine:
    """Asks in other processes, so that the kit itself holds no memory on the card."""
    version = _ask(
        [str(kit.folder / "autotune"), "--version"],
        deadline,
        "the kit's autotune does not start",
        "copy the kit with its permissions, and pack it on the same kind of processor with a "
        "glibc no newer than this machine's",
    )
    answer = _ask(
        [sys.executable, str(kit.folder / "workloads/describe_card.py")],
        deadline,
        f"{sys.executable} cannot use a GPU, so nothing was checked",
        "run the kit with a Python whose torch sees the card",
    )
    facts = json.loads(answer)
    return Machine(
        **facts,
        simulated=facts["card"] == SIMULATED_NAME,
        python=platform.python_version(),
        system=platform.platform(),
        autotune=version,
    )


def _ask(command: list[str], deadline: float, problem: str, fix: str) -> str:
    """The last line that `command` prints."""
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=deadline - time.monotonic()
        )
    except subprocess.TimeoutExpired:
        raise Unusable("the time ran out before the first check; raise --minutes") from None
    except OSError as error:
        raise Unusable(f"{problem} ({error.strerror}); {fix}") from error
    if done.returncode != 0:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise Unusable(f"{problem} ({cause}); {fix}")
    return done.stdout.strip().rpartition("\n")[2]
