"""The commands that measure: `tune`, `diagnose`, `sweep` and `verify`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from . import _arguments, _process
from ._arguments import FilePath, Job, KnobValue
from ._results import Results, load

# The binary writes the path of the results folder to the file that this names.
_FOLDER_FILE_VARIABLE = "AUTOTUNE_FOLDER_FILE"


def tune(
    command: Job,
    *,
    knobs: Mapping[str, Iterable[KnobValue]] | None = None,
    python: FilePath | None = None,
    out: FilePath | None = None,
    budget: str | float | None = None,
    trials: int | None = None,
    strategy: str | None = None,
    seed: int | None = None,
    epochs: float | None = None,
    devices: Sequence[str] | None = None,
    slurm: bool | Mapping[str, str | int] = False,
    allow_network: bool = False,
    fresh: bool = False,
    quiet: bool = False,
) -> Results:
    """Finds the fastest settings for a training job. Repeating the call resumes it.

    Args:
        command: The command that trains, such as `["python", "train.py"]`, or a notebook's path.
        knobs: The values to search instead of the default space: `{"num_workers": [0, 4]}`.
        python: The interpreter that runs a notebook.
        out: The results folder. The default is `results/` and the script's name.
        budget: The most time to take, in seconds or as text such as `"5m"`.
        trials: The most configurations to try, the baseline included.
        strategy: `"auto"`, `"grid"`, `"random"` or `"anneal"`.
        seed: Sets the order of the search, the weights and the first batches.
        epochs: The length of the real job, to rank by its total time with compilation.
        devices: Run one trial on each at a time: `["cuda:0", "cuda:1"]`.
        slurm: Run the trials in Slurm allocations: `True`, or `{"partition": "gpu", "gpus": 1}`.
        allow_network: Let trials send what the script sends, such as its metrics.
        fresh: Set earlier results aside instead of resuming them.
        quiet: Print neither progress nor the summary.

    Raises:
        Error: The input is wrong, or the sweep could not finish.
        KeyboardInterrupt: The sweep was stopped. `load` gives the trials so far.
    """
    flags = _arguments.flags(
        python=python,
        out=out,
        budget=budget,
        trials=trials,
        strategy=strategy,
        seed=seed,
        epochs=epochs,
        devices=devices,
        slurm=slurm,
        allow_network=allow_network,
        fresh=fresh,
    )
    job = _arguments.job(command, (".ipynb",))
    return _measure(["tune", *_arguments.knobs(knobs or {}), *flags, *job], quiet)


def diagnose(
    command: Job,
    *,
    python: FilePath | None = None,
    out: FilePath | None = None,
    budget: str | float | None = None,
    seed: int | None = None,
    epochs: float | None = None,
    slurm: bool | Mapping[str, str | int] = False,
    allow_network: bool = False,
    quiet: bool = False,
) -> Results:
    """Says why a training job is slow, without searching.

    `command` may also be the path of a sweep file, whose baseline is diagnosed. If `out` holds a
    sweep, the results go to its `diagnosis` folder. The rest is as for `tune`.
    """
    flags = _arguments.flags(
        python=python,
        out=out,
        budget=budget,
        seed=seed,
        epochs=epochs,
        slurm=slurm,
        allow_network=allow_network,
    )
    return _measure(["diagnose", *flags, *_arguments.job(command, (".ipynb", ".toml"))], quiet)


def sweep(
    file: FilePath,
    *,
    out: FilePath | None = None,
    budget: str | float | None = None,
    trials: int | None = None,
    strategy: str | None = None,
    seed: int | None = None,
    epochs: float | None = None,
    devices: Sequence[str] | None = None,
    slurm: bool | Mapping[str, str | int] = False,
    allow_network: bool = False,
    fresh: bool = False,
    quiet: bool = False,
) -> Results:
    """Searches the space that a sweep file describes. Repeating the call resumes it.

    The options are as for `tune`, and win over the file.
    """
    flags = _arguments.flags(
        out=out,
        budget=budget,
        trials=trials,
        strategy=strategy,
        seed=seed,
        epochs=epochs,
        devices=devices,
        slurm=slurm,
        allow_network=allow_network,
        fresh=fresh,
    )
    return _measure(["sweep", *flags, "--", os.path.expanduser(file)], quiet)


def verify(
    folder: FilePath | Results,
    *,
    quality: bool = False,
    time: str | float | None = None,
    allow_recipe_change: bool = False,
    project: FilePath | None = None,
    devices: Sequence[str] | None = None,
    slurm: bool | Mapping[str, str | int] = False,
    quiet: bool = False,
) -> Results:
    """Runs a sweep's winner at length, or checks that the model still learns as well.

    A failed check raises no error: see `summary["verify"]` or `summary["quality"]`.

    Args:
        folder: The sweep's results, or their folder.
        quality: Train the baseline and each candidate of another recipe, and compare their
            validation losses. Repeating the call resumes that.
        time: The command's `--for`: how long to train, or with `quality` the time for all runs.
        allow_recipe_change: Run the best settings even if they change the recipe.
        project: The folder to run the command in, where moving or copying has left that in doubt.

    The rest is as for `tune`. `devices` and `slurm` go with `quality`.
    """
    path = folder.folder if isinstance(folder, Results) else os.path.expanduser(folder)
    flags = _arguments.flags(
        quality=quality,
        allow_recipe_change=allow_recipe_change,
        project=project,
        devices=devices,
        slurm=slurm,
        **{"for": time},
    )
    _process.run(["verify", *flags, "--", os.fspath(path)], {}, quiet)
    return load(path)


def _measure(arguments: Sequence[str], quiet: bool) -> Results:
    with tempfile.NamedTemporaryFile(prefix="autotune-folder-") as folder_file:
        try:
            _process.run(arguments, {_FOLDER_FILE_VARIABLE: folder_file.name}, quiet)
        except KeyboardInterrupt:
            folder = os.fsdecode(folder_file.read())
            if not folder:
                raise
            raise KeyboardInterrupt(
                f"autotune has stopped, and autotune.load({folder!r}) gives any trials that ended"
            ) from None
        return load(Path(os.fsdecode(folder_file.read())))
