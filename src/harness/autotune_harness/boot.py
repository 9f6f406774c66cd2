"""Decides what the harness does in this process, from the variables that `autotune` sets."""

from __future__ import annotations

import gc
import os
import sys
from types import ModuleType

from .patching import Call, after_import, around_import, precede

# The control socket, while tuning.
CONTROL = "AUTOTUNE_CONTROL"
SEED = "AUTOTUNE_SEED"
# The socket for every rank but the first.
RANKS = "AUTOTUNE_RANKS"
# The settings as JSON, for a real run.
SETTINGS = "AUTOTUNE_SETTINGS"
# The folders that take the script's writes, where Python has to redirect them itself.
LAYERS = "AUTOTUNE_LAYERS"
# Set where overlay mounts take them instead.
OVERLAY = "AUTOTUNE_OVERLAY"
# Where a child of a trial that has not trained yet says that it trains in the trial's place.
PARENT = "AUTOTUNE_PARENT"

_ATTACHING = (CONTROL, SEED, RANKS, SETTINGS)
# These import torch and may ask for the GPUs, but only their children train.
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")


def start() -> None:
    if LAYERS in os.environ:
        from . import redirect

        redirect.install(os.environ[LAYERS].split(os.pathsep))
    if OVERLAY in os.environ:
        from . import overlay

        overlay.allow_renames()
    if LAYERS in os.environ or OVERLAY in os.environ:
        after_import("multiprocessing.resource_tracker", _spare_tracker)
    if CONTROL in os.environ:
        # Each generator is seeded as it appears, so that the script's own seeding comes later.
        seed = int(os.environ[SEED])
        after_import("random", lambda random: random.seed(seed))
        after_import("numpy.random", lambda random: random.seed(seed % 2**32))
        after_import("torch", lambda torch: torch.manual_seed(seed))
        for name in ("torch", "torch._dynamo"):
            around_import(name, _without_collecting)
    elif PARENT in os.environ:
        from .launching import announce_training

        after_import("torch", lambda torch: announce_training(torch, os.environ[PARENT]))
    if CONTROL in os.environ or SETTINGS in os.environ:
        after_import("torch", _attach)
        variables = {name: os.environ[name] for name in _ATTACHING if name in os.environ}
        after_import("subprocess", lambda subprocess: _follow_ranks(subprocess, variables))


def leave_children_alone() -> None:
    """This process trains, so those that it starts from now on do not, unless they are ranks."""
    for name in (*_ATTACHING, PARENT):
        os.environ.pop(name, None)


def watch_children() -> None:
    """This process is taken for the training, but may yet turn out to be a launcher."""
    socket = os.environ.get(RANKS)
    leave_children_alone()
    if socket is not None:
        os.environ[PARENT] = socket


def _without_collecting(execute: Call, module: ModuleType) -> None:
    """A sixth of torch's import time goes to looking for garbage among objects that all stay."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        execute(module)
    finally:
        # This moves them to the oldest generation without a look.
        gc.freeze()
        gc.unfreeze()
        if enabled:
            gc.enable()


def _spare_tracker(tracker: ModuleType) -> None:
    """The process that removes a dead program's semaphores must not be killed with the trial."""
    precede(tracker, "main", lambda *_: os.setpgid(0, 0))


def _follow_ranks(subprocess: ModuleType, variables: dict[str, str]) -> None:
    from .launching import Launcher

    Launcher(subprocess, variables, variables.get(RANKS))


def _attach(_torch: ModuleType) -> None:
    if os.path.basename(sys.argv[0]) in _LAUNCHERS:
        return
    if CONTROL in os.environ:
        from .server import Server

        Server(os.environ[CONTROL]).attach()
    elif SETTINGS in os.environ:
        from .real_run import RealRun

        RealRun(os.environ[SETTINGS]).attach()
