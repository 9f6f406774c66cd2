"""Under `autotune run` with any knob, a script has the outcome that it has in plain Python."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from autotune_harness.knobs.active import KINDS
from driver import HARNESS, MODEL, NOTHING_FOUND, PRELUDE, TRACE_FORWARD_ONLY, WITH_CARD

ACTIONS = """
    save_state save_whole_model script trace export safetensors save_pretrained moving_average
    resume autograd_grad input_gradient validate prune_through_a_view start_a_subprocess
    catch_an_error raise_from_a_signal_handler train_a_second_model dataclass_loader unsized_dataset
"""
# Several knobs share a run. The batch size and the learning rates are the script's own, since
# others would rightly change the outcome.
LOADER = {"num_workers": 1, "prefetch_factor": 3, "persistent_workers": True, "pin_memory": True}
CONFIGS = {
    "loader": {
        **LOADER,
        "batch_size": 4,
        "threads": 2,
        "cudnn_benchmark": True,
        "precision": "tf32",
        "cleanup_every_step": False,
        "detect_anomaly": False,
        "gradient_checkpointing": False,
        "freeze_untrained": True,
        "fused_attention": True,
        "fast_images": True,
        "merge_micro_batches": True,
        "ddp_no_sync": True,
        "learning_rate_factor": 1.0,
        "schedule_factor": 1.0,
    },
    "layout-fused": {"channels_last": True, "fused_optimizer": True, "merge_param_groups": True},
    "bf16": {"precision": "bf16", "cache": "memory"},
    "fp16-fused": {"precision": "fp16", "fused_optimizer": True, "batched_fetch": True},
    "compile-layout": {"compile": True, "channels_last": True},
}
# Here torch refuses channels_last, which is then undone.
VIEWS = ("validate", "prune_through_a_view")


@pytest.fixture(scope="module")
def host():
    variables = {"PYTHON": sys.executable, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    variables |= TRACE_FORWARD_ONLY
    command = [WITH_CARD, sys.executable, Path(__file__).with_name("run_host.py"), HARNESS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, **pipes) as process:

        def ask(*request):
            """The numbers that it gave, and the harness's warnings."""
            print(json.dumps(request), file=process.stdin, flush=True)
            lines = []
            while (line := process.stdout.readline()) not in ("ended\n", ""):
                lines.append(line)
            said = [json.loads(line[5:]) for line in lines if line.startswith("said ")]
            assert said, "".join(lines)
            return list(map(float, said[0])), [
                line for line in lines if line.startswith("autotune:")
            ]

        yield ask


@pytest.fixture(scope="module")
def outcome(host, tmp_path_factory):
    @functools.cache
    def outcome(action, config):
        folder = tmp_path_factory.mktemp("saved")
        numbers, warnings = host("run", action, str(folder), CONFIGS.get(config))
        return numbers + (host("load", str(folder))[0] if any(folder.iterdir()) else []), warnings

    return outcome


def test_every_knob_is_in_the_table():
    # These change the pictures, and so rightly the outcome.
    same_recipe = KINDS.keys() - {"image_size", "resize_first"}
    assert {name for config in CONFIGS.values() for name in config} == same_recipe


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("action", ACTIONS.split())
def test_the_outcome_is_that_of_plain_python(outcome, action, config):
    numbers, warnings = outcome(action, config)
    rounds = CONFIGS[config].get("precision") in ("fp16", "bf16")
    assert numbers == pytest.approx(outcome(action, None)[0], abs=0.02 if rounds else 1e-5)
    refused = "channels_last" if action in VIEWS else {"unsized_dataset": "cache"}.get(action)
    assert len(warnings) == (refused in CONFIGS[config]), warnings


FAULTS = [
    "base.callsites.fingerprint",
    "loop.route.Route.first_weight",
    "pytorch.cuda.cards_in_use",
    "knobs.fused_optimizer.runtime._obstacle",
    "loop.hooks.LoopHooks._on_step",
    "loop.hooks.LoopHooks._after_step",
    "loop.clock.Clock.batch",
    "loop.clock.Clock.restart",
]
BREAKS = """
import pkgutil, sys
from autotune_harness.modes.real_run import RealRun
for fault in sys.argv[1:]:
    if os.fork() == 0:
        holder, _, name = f"autotune_harness.{fault}".rpartition(".")
        setattr(pkgutil.resolve_name(holder), name, lambda *_, **__: 1 / 0)
        config = {"precision": "bf16", "fused_optimizer": True}
        settings = {"config": config, "loader_key": None, "socket": "none", **NOTHING_FOUND}
        RealRun(json.dumps(settings)).attach()
        torch.manual_seed(0)
        exec(MODEL)
        train(DataLoader(table(), 8), 3)
        say([fault, model[2].bias.item()])
        os._exit(0)
    os.wait()
torch.manual_seed(0)
exec(MODEL)
train(DataLoader(table(), 8), 3)
say(["plain", model[2].bias.item()])
"""


def test_a_fault_of_ours_gives_one_warning_and_the_training_goes_on():
    code = f"{PRELUDE}import torch._dynamo\n{MODEL=}\n{NOTHING_FOUND=}\n{BREAKS}"
    variables = {**os.environ, "PYTHONPATH": str(HARNESS), "OMP_NUM_THREADS": "1"}
    ran = subprocess.run(
        [sys.executable, "-uc", code, *FAULTS], env=variables, capture_output=True, text=True
    )
    biases = dict(json.loads(line[5:]) for line in ran.stdout.splitlines())
    assert biases == pytest.approx(dict.fromkeys([*FAULTS, "plain"], biases["plain"]), abs=0.01), (
        ran.stderr
    )
    warnings = ran.stderr.splitlines()
    assert len(warnings) == len(FAULTS) and all("ZeroDivisionError" in each for each in warnings), (
        ran.stderr
    )
