"""`tune` with its default space and strategy proves a gain for two ordinary scripts."""

from __future__ import annotations

from functools import partial

from ..context import Check, Context, expect
from ..sweeps import expect_measured, tune, workload

# Without a budget, one search could take all of the kit's time.
BUDGET_S = 60


def default_tune_proves_a_gain(model: str, context: Context) -> None:
    sweep = tune(context, ["--budget", f"{BUDGET_S}s"], workload(context, "train.py", model))
    summary = sweep.summary
    context.figures.update(
        {key: summary[key] for key in ["baseline", "best", "bottleneck", "search"]},
        findings=sweep.findings,
        # A table that `autotune sweep` can replay, to draw this card's surface elsewhere.
        trials_csv=(sweep.folder / "trials.csv").read_text(),
    )
    # A larger batch may not fit a small card.
    expect_measured(context, sweep, [row for row in sweep.trials() if row["status"] != "oom"])
    expect("diverged" not in sweep.findings, sweep.findings.get("diverged", ""))
    expect(summary["verdict"] == "faster", f"the verdict is {summary['verdict']}")


CHECKS = [
    Check(f"script/tune/{model}", partial(default_tune_proves_a_gain, model), 2 * BUDGET_S)
    for model in ["resnet", "transformer"]
]
