"""What a first user does: `tune`, `apply`, and a whole plain run, which must keep the promise."""

from __future__ import annotations

import shutil
import sys
import time
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from ..context import Check, Context, NotRun, expect
from ..sweeps import OUT, autotune, expect_measured, tune

# Without a budget, one search could take all of the kit's time.
BUDGET_S = 75
LIMIT_S = 4 * BUDGET_S
GAIN_TOLERANCE = 0.1
# Other rounding and other workers give other random numbers, and so another last loss.
LOSS_TOLERANCE = 0.25


@dataclass(frozen=True)
class Job:
    name: str
    script: str
    needs: str = "torch"
    # A `--knob` that replaces the default space.
    knob: str | None = None
    must_gain: bool = True


JOBS = [
    Job("resnet-on-jpeg", "jpeg_files.py", needs="PIL"),
    Job("accelerate", "language.py", needs="accelerate"),
    Job("lightning", "lightning_job.py", needs="lightning"),
    Job("changing-shapes", "changing_shapes.py", knob="cudnn_benchmark=true,false"),
    # This script's validation keeps the model's outputs, which a CUDA graph overwrites.
    Job(
        "reduce-overhead", "kept_outputs.py", knob="compile=false,reduce-overhead", must_gain=False
    ),
]


def plain_run(context: Context, command: list[str]) -> tuple[float, float]:
    """Gives the command's time, and the validation loss that it prints last."""
    began = time.monotonic()
    output = context.succeed(command)
    return time.monotonic() - began, float(output.rpartition("validation loss ")[2].split()[0])


def promise_is_kept(job: Job, context: Context) -> None:
    if find_spec(job.needs) is None:
        raise NotRun(f"{sys.executable} has no {job.needs}")
    for name in [job.script, "networks.py"]:
        shutil.copy(context.kit.folder / "workloads" / name, context.project)
    command = [sys.executable, job.script, *(["--small"] if context.machine.simulated else [])]
    # This writes any data, and reads the libraries into the page cache.
    context.succeed([*command, "--epochs", "0"])
    before_s, loss_before = plain_run(context, command)
    knob = ["--knob", job.knob] if job.knob else []
    sweep = tune(context, ["--budget", f"{BUDGET_S}s", *knob], command)
    summary = sweep.summary
    winner, adoption = summary["best_same_recipe"], summary["adoption"]
    context.figures.update(
        {key: summary[key] for key in ["baseline", "best_same_recipe", "adoption", "search"]},
        findings=sweep.findings,
        # A table that `autotune sweep` can replay, to draw this card's surface elsewhere.
        trials_csv=(sweep.folder / "trials.csv").read_text(),
    )
    # A larger batch may not fit a small card.
    expect_measured(context, sweep, [row for row in sweep.trials() if row["status"] != "oom"])
    if adoption is None:
        expect(not job.must_gain, f"nothing was handed over: the verdict is {winner['verdict']}")
        return
    expect(adoption["status"] == "proven", f"the patch is {adoption['status']}")
    context.succeed(autotune(context, "apply", OUT))
    words = adoption["command"]
    handed_over = autotune(context, *words[1:]) if words[0] == "autotune" else words
    after_s, loss_after = plain_run(context, handed_over)
    promised, gain = winner["job_speedup"], before_s / after_s
    context.figures.update(plain_s=[before_s, after_s], losses=[loss_before, loss_after])
    expect(
        loss_after <= (1 + LOSS_TOLERANCE) * loss_before,
        f"the validation loss went from {loss_before} to {loss_after}",
    )
    expect(promised is not None, "no gain of the job was promised")
    expect(abs(promised / gain - 1) <= GAIN_TOLERANCE, f"promised {promised:.2f}x, got {gain:.2f}x")


CHECKS = [
    Check(f"script/promise/{job.name}", partial(promise_is_kept, job), LIMIT_S) for job in JOBS
]
