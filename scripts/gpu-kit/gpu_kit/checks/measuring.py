"""What autotune measures of a script on the card: rates, memory, phases and NVML's readings."""

from __future__ import annotations

import json
import sys
from functools import partial

from ..context import Check, Context, expect
from ..sweeps import OUT, autotune, expect_measured, search, tune, workload

# A card's clock moves by a few percent with its temperature between two runs.
RATE_TOLERANCE = 0.05
# The most that either end of a rate's interval may lie from the rate.
WIDEST_INTERVAL = 0.10


def rate_matches_a_plain_run(wait: str, context: Context) -> None:
    script = workload(context, "even_steps.py", "--wait", wait)
    plain = float(context.succeed(script, {"TRAIN_SECONDS": "2"}).split()[-1])
    sweep = search(context, {}, script)
    row = sweep.trials("baseline")[0]
    expect('"block":true' in (sweep.folder / "journal.jsonl").read_text(), "no block was timed")
    rate, low, high = (float(row[f"samples_per_s{end}"]) for end in ["", "_low", "_high"])
    context.figures.update(
        plain_per_s=plain, reported_per_s=rate, interval=[low, high], ratio=round(rate / plain, 4)
    )
    expect(abs(rate / plain - 1) <= RATE_TOLERANCE, f"{rate:.0f} samples/s, for {plain:.0f} plain")
    expect(
        max(rate - low, high - rate) <= WIDEST_INTERVAL * rate,
        f"the interval of {rate:.0f} samples/s runs from {low:.0f} to {high:.0f}",
    )


def out_of_memory_costs_one_trial(context: Context) -> None:
    """Each sample takes 1/128 of the card, so a batch of 16 fits and one of 256 does not."""
    card_bytes = context.machine.card_bytes
    script = workload(context, "even_steps.py", "--sample-bytes", str(card_bytes // 128))
    sweep = search(context, {"batch_size": "256,16"}, script)
    rows = {row["batch_size"]: row for row in sweep.trials("search")}
    fits, too_large = rows["16"], rows["256"]
    context.figures["message"] = too_large["message"]
    context.logs.append(sweep.log(too_large))
    expect(too_large["status"] == "oom", f"a batch of twice the card is {too_large['status']}")
    expect_measured(context, sweep, [fits])
    share = context.figures["peak_share_of_card"] = int(fits["peak_gpu_bytes"]) / card_bytes
    expect(1 / 8 <= share < 1 / 2, f"a batch of 1/8 of the card peaked at {share:.0%} of it")


def bottleneck_is_named(bottleneck: str, context: Context) -> None:
    script = workload(context, "even_steps.py", "--limit", bottleneck)
    command = autotune(context, "diagnose", "--json", "--out", OUT, "--", *script)
    summary = json.loads(context.succeed(command))
    phases, busy = summary["diagnosis"]["phases"], summary["diagnosis"]["gpu_busy_share"]
    context.figures.update(phases=phases, gpu_busy_share=busy)
    expect(summary["bottleneck"] == bottleneck, f"the bottleneck is {summary['bottleneck']}")
    if bottleneck == "compute":
        # The copy is the next call that waits for the card, so a plain timer would blame it.
        expect(0 < phases["copy_s"] < 0.2 * phases["backward_s"], f"the phases are {phases}")
        expect(busy is not None and busy > 0.5, f"NVML's busy share is {busy}")


def long_runs_read_the_card(context: Context) -> None:
    sweep = tune(context, ["--trials", "1"], workload(context, "even_steps.py"))
    context.succeed(autotune(context, "verify", OUT, "--for", "5s"))
    context.succeed(autotune(context, "run", OUT), {"TRAIN_SECONDS": "3"})
    verified = sweep.summary["verify"]
    context.figures.update({key: verified[key] for key in ["predicted_per_s", "sustained_per_s"]})
    columns = ["gpu_bytes", "gpu_busy_percent", "gpu_clock_mhz", "gpu_temperature_c"]
    for source in ["verify", "run"]:
        spans = [row for row in sweep.table("timeline.csv") if row["source"] == source]
        read = [row for row in spans if all(row[column] for column in columns)]
        expect(read, f"`{source}` has no whole reading of {', '.join(columns)}")
        context.figures[source] = {column: float(read[-1][column]) for column in columns}


def doctor_sees_the_card(context: Context) -> None:
    command = autotune(context, "doctor", "--json", "--python", sys.executable)
    facts = json.loads(context.succeed(command))
    machine, runner = facts["machine"], facts["script_runner"]
    context.figures.update(machine=machine, file_protection=facts["file_protection"])
    expect(machine["gpus"] and machine["gpu_driver"], f"NVML has no card: {facts['nvml_error']}")
    expect(runner.get("gpu") == context.machine.card, f"the script runner is {runner}")


CHECKS = [
    *(
        Check(f"script/rate/wait-{wait}", partial(rate_matches_a_plain_run, wait))
        for wait in ["step", "epoch", "never"]
    ),
    Check("script/out-of-memory", out_of_memory_costs_one_trial),
    Check("script/doctor", doctor_sees_the_card),
    *(
        Check(f"script/diagnose/{bottleneck}", partial(bottleneck_is_named, bottleneck))
        for bottleneck in ["transfer", "compute"]
    ),
    Check("script/verify-and-run", long_runs_read_the_card),
]
