"""The native runner: its Rust tests on the card, and its step rate beside PyTorch's."""

from __future__ import annotations

import json
import os
from functools import partial

from ..context import Check, Context, NotRun, expect
from ..kit import Kit, NativeTest
from ..sweeps import OUT, autotune, workload

SWEEP_FILE = """
[workload]
model = "resnet18"
device = "cuda"

[space]
compile = "{compile}"
precision = "bf16"
channels_last = true
cudnn_benchmark = true
pin_memory = true
num_workers = {workers}
batch_size = {batch_size}
image_size = {image_size}
"""


def link_to_torch(context: Context) -> None:
    """Points the native programs at this machine's libtorch, if they were built for it."""
    kit, machine = context.kit, context.machine
    if kit.torch_build != machine.torch_build:
        raise NotRun(
            f"the native programs are built for {kit.torch_build}, and this machine has "
            f"{machine.torch_build}; pack with --python and an interpreter that has that torch"
        )
    folders = [f"{machine.torch_folder}/lib", context.environment.get("LD_LIBRARY_PATH")]
    context.environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    # Binds every symbol at once, so a libtorch that lacks one is found here and not in a step.
    done = context.run([kit.folder / "autotune-native.test", "--list"], {"LD_BIND_NOW": "1"})
    if done.code != 0:
        raise NotRun(f"the native programs do not start with this libtorch: {done.last_line}")


def test_passes(test: NativeTest, context: Context) -> None:
    if test.real_card and context.machine.simulated:
        raise NotRun("it needs a real card")
    link_to_torch(context)
    folder = context.kit.folder
    done = context.run(
        [folder / test.program, "--include-ignored", "--exact", test.name],
        {
            "AUTOTUNE_TEST_HAS_CARD": "1",
            "AUTOTUNE_TEST_WORKER": str(folder / "autotune-native"),
            # A backtrace would push the failure out of the part of the log that is kept.
            "RUST_BACKTRACE": "0",
        },
    )
    # Rust prints a failed assertion on the line after its place.
    cause = done.stdout.partition(" panicked at ")[2].splitlines()[:2]
    expect(done.code == 0 and "ok. 1 passed" in done.stdout, " ".join(cause) or done.last_line)


def step_rates_are_measured(context: Context) -> None:
    """Both sides train ResNet-18 on a few pinned batches, so no loader takes part."""
    link_to_torch(context)
    simulated = context.machine.simulated
    batch_size, image_size = (2, 16) if simulated else (128, 128)
    rates: dict[str, float] = {}
    context.figures.update(batch_size=batch_size, image_size=image_size, samples_per_s=rates)

    modes = {"native": "false", "native_cuda_graph": "cuda-graph"}
    for name, mode in {"native": "false"}.items() if simulated else modes.items():
        workers = min(8, os.cpu_count() or 1)
        sweep_file = SWEEP_FILE.format(
            compile=mode, workers=workers, batch_size=batch_size, image_size=image_size
        )
        (context.project / "sweep.toml").write_text(sweep_file)
        command = autotune(context, "diagnose", "sweep.toml", "--json", "--out", OUT)
        rates[name] = json.loads(context.succeed(command))["diagnosis"]["model_per_s"]
        expect(rates[name], f"the model probe gave no rate with compile={mode}")

    # One run each, so that the other rates are kept if compiling does not fit into the time.
    for name, flags in {"pytorch_eager": [], "pytorch_compile": ["--compile"]}.items():
        script = workload(context, "step_rate.py", str(batch_size), str(image_size), *flags)
        rates[name] = float(context.succeed(script).split()[-1])
        context.figures[f"native_over_{name}"] = round(rates["native"] / rates[name], 3)


def checks(kit: Kit) -> list[Check]:
    def name(test: NativeTest) -> str:
        return "native/" + test.name.rpartition("::")[2].removeprefix("cuda_").replace("_", "-")

    tests = [Check(name(test), partial(test_passes, test)) for test in kit.native_tests]
    return [*tests, Check("native/step-rate", step_rates_are_measured, limit_s=180)]
