"""Each knob takes effect in a script, under each file protection.

The evidence is what the script itself sees and prints, and not what autotune reads back.
"""

from __future__ import annotations

import json
import math
import site
from collections.abc import Mapping
from functools import partial

from ..context import Check, Context, expect
from ..sweeps import Row, Sweep, expect_measured, search, workload

# Each value differs from the script's own.
LOADER = {
    "num_workers": "2",
    "prefetch_factor": "3",
    "persistent_workers": "true",
    "pin_memory": "true",
    "batch_size": "16",
    "threads": "3",
}
MODEL = {
    "precision": "tf32,fp16,bf16",
    "cudnn_benchmark": "true",
    "channels_last": "true",
    "fused_optimizer": "true",
}
# A CUDA graph overwrites its outputs at each step, the loss among them, which fp16 also scales.
COMPILE = {"compile": "true,reduce-overhead", "precision": "fp16"}
# Workers, pinning and Triton each open devices or files that a protection could deny them.
PROTECTED = {"num_workers": "2", "pin_memory": "true", "compile": "true"}


def seen_in(context: Context, sweep: Sweep, row: Row) -> dict[str, str]:
    """The last of the script's reports in a trial, spelt as trials.csv spells values."""
    context.logs.append(sweep.log(row))
    lines = sweep.log(row).read_text(errors="replace").splitlines()
    reports = [line.partition("seen: ")[2] for line in lines if "seen: " in line]
    expect(reports, f"trial {row['trial']} ended before the script reported its settings")
    return {name: str(value).lower() for name, value in json.loads(reports[-1]).items()}


def take_effect(
    context: Context, knobs: Mapping[str, str], variables: Mapping[str, str] | None = None
) -> Sweep:
    sweep = search(context, knobs, workload(context, "reports_knobs.py"), variables)
    rows = sweep.trials("search")
    expect_measured(context, sweep, rows)
    wanted = math.prod(len(values.split(",")) for values in knobs.values())
    inert = sweep.summary["inert_knobs"]
    expect(len(rows) == wanted and not inert, f"{len(rows)} of {wanted} trials; inert: {inert}")

    baseline = seen_in(context, sweep, sweep.trials("baseline")[0])
    context.figures["trials"] = []
    for row in rows:
        seen = seen_in(context, sweep, row)
        context.figures["trials"].append({**seen, "samples_per_s": float(row["samples_per_s"])})
        for name in knobs:
            value = row[name].lower()
            # The simulated card has no Triton and no CUDA graphs: there a model is only traced.
            if name == "compile" and context.machine.simulated:
                value = "traced"
            expect(seen[name] == value, f"with {name}={row[name]} the script saw {seen[name]}")
            expect(baseline[name] != value, f"the baseline already had {name}={value}")
    expect("diverged" not in sweep.findings, sweep.findings.get("diverged", ""))
    return sweep


def knobs_take_effect(knobs: Mapping[str, str], context: Context) -> None:
    take_effect(context, knobs)


def protection_holds(method: str, context: Context) -> None:
    """The script overwrites its checkpoint, and starts with no cache of Triton's or CUDA's."""
    checkpoint = context.project / "checkpoint.pt"
    checkpoint.write_bytes(b"precious")
    home = context.folder / "home"
    home.mkdir()
    variables = {
        "AUTOTUNE_PROTECTION": method,
        "HOME": str(home),
        # The user's own packages, which may include torch, are otherwise found through HOME.
        "PYTHONUSERBASE": site.getuserbase(),
    }
    sweep = take_effect(context, PROTECTED, variables)
    active = sweep.summary["file_protection"]
    expect(active.startswith(method), f"the protection was {active}")
    expect(checkpoint.read_bytes() == b"precious", "a trial overwrote the script's checkpoint")
    expect("fresh-processes" not in sweep.findings, sweep.findings.get("fresh-processes", ""))


CHECKS = [
    Check("script/knobs/loader", partial(knobs_take_effect, LOADER)),
    Check("script/knobs/model", partial(knobs_take_effect, MODEL)),
    Check("script/knobs/compile", partial(knobs_take_effect, COMPILE), limit_s=120),
    *(
        Check(f"script/protection/{method}", partial(protection_holds, method))
        for method in ["overlay", "landlock", "redirect"]
    ),
]
