"""Finds the settings that make PyTorch training fastest, and proves the gain.

    import autotune
    results = autotune.tune(["python", "train.py"], budget="60s")
    results.summary["speedup"]

`tune`, `diagnose`, `sweep` and `verify` run the `autotune` commands of those names. `load` reads a
results folder.
"""

from ._commands import diagnose, sweep, tune, verify
from ._process import Error
from ._results import Results, load

__all__ = ["Error", "Results", "diagnose", "load", "sweep", "tune", "verify"]
