"""Keeps launches quick where torch was installed without bytecode."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import cache_from_source

from .kit import Machine

# What an optimizer and `torch.compile` import.
IMPORTS = "import torch, torch._dynamo, torch._inductor.compile_fx"


@contextmanager
def compiled_torch(machine: Machine, deadline: float) -> Iterator[None]:
    """Gives the programs that start meanwhile a private bytecode cache, if torch needs one.

    It is filled beforehand, since whatever a trial writes is thrown away.
    """
    if os.path.exists(cache_from_source(f"{machine.torch_folder}/_inductor/compile_fx.py")):
        yield
        return
    with tempfile.TemporaryDirectory(prefix="gpu-check-bytecode-") as cache:
        os.environ["PYTHONPYCACHEPREFIX"] = cache
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # A failure here only costs time, and the checks will report its cause.
        with suppress(subprocess.TimeoutExpired):
            command = [sys.executable, "-c", IMPORTS]
            subprocess.run(command, capture_output=True, timeout=deadline - time.monotonic())
        yield
