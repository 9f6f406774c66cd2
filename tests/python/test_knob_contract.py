"""Every knob can be applied, read back and undone, alone and beside the others in any order."""

import json
import os
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from autotune_harness.base.monkey_patches import MonkeyPatches
from autotune_harness.knobs.active import KINDS
from driver import HARNESS, NOTHING_FOUND, TRACE_FORWARD_ONLY, WITH_CARD

# For each knob, values that the script in `knob_contract.py` does not have.
VALUES = {
    "batch_size": [2],
    "batched_fetch": [True],
    "cache": ["memory"],
    "channels_last": [True],
    "cleanup_every_step": [False],
    "compile": [True],
    "cudnn_benchmark": [True],
    "ddp_no_sync": [True],
    "detect_anomaly": [True],
    "fast_images": [True],
    "freeze_untrained": [True],
    "fused_attention": [True],
    "fused_optimizer": [True],
    "gradient_checkpointing": [False],
    "merge_micro_batches": [True],
    "merge_param_groups": [True],
    "num_workers": [2, 0],
    "persistent_workers": [True],
    "pin_memory": [True],
    "precision": ["fp16", "bf16", "tf32"],
    "prefetch_factor": [3],
    "threads": [2],
}


@pytest.fixture(scope="module")
def check():
    variables = {
        **TRACE_FORWARD_ONLY,
        "PYTHON": sys.executable,
        "PYTHONPATH": str(HARNESS),
        "OMP_NUM_THREADS": "1",
    }
    command = [WITH_CARD, sys.executable, Path(__file__).with_name("knob_contract.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, **pipes) as process:

        def check(config, undo_order):
            print(
                json.dumps({"config": config, "undo_order": undo_order}),
                file=process.stdin,
                flush=True,
            )
            failure = json.loads(process.stdout.readline())
            assert failure is None, failure

        yield check


def test_each_knob_has_values_here_and_a_folder_and_a_row_of_its_name():
    table = (HARNESS.parent / "space" / "knob.rs").read_text()
    # These need torchvision's transforms, and `test_image_knobs.py` applies and undoes them.
    of_transforms = {"image_size", "resize_first"}
    # These are read back only while they are set, and `test_quality.py` applies them.
    factors = {"learning_rate_factor", "schedule_factor"}
    assert (
        VALUES.keys() | of_transforms | factors
        == KINDS.keys()
        <= set(re.findall(r'"(\w+)"', table))
    )
    assert all(kind.__module__.endswith(f".{name}.runtime") for name, kind in KINDS.items())


@pytest.mark.parametrize(
    ("name", "value"), [(name, each) for name in VALUES for each in VALUES[name]]
)
def test_one_knob(check, name, value):
    check({name: value}, [name])


@pytest.mark.parametrize("seed", range(4))
def test_all_knobs_undone_in_any_order(check, seed):
    applied, undone = (
        random.Random(f"{seed} {each}").sample(sorted(VALUES), len(VALUES)) for each in "ab"
    )
    check({name: VALUES[name][0] for name in applied}, undone)


@pytest.mark.parametrize("order", ["abc", "acb", "bac", "bca", "cab", "cba"])
def test_wrappers_of_one_function_are_undone_in_any_order(order):
    class Parent:
        def call(self):
            return ""

    class Child(Parent):
        pass

    owners = {name: MonkeyPatches(name) for name in "abc"}
    for name, patches in owners.items():
        patches.wrap(Child, "call", lambda original, self, name=name: original(self) + name)
    for name in order:
        owners.pop(name).undo()
        assert Child().call() == "".join(owners)
    assert "call" not in vars(Child)


def test_debugging_lists_each_patch_with_its_owner(tmp_path):
    settings = {"config": {"threads": 1}, "loader_key": None, "socket": str(tmp_path / "none")}
    variables = {
        "PYTHONPATH": str(HARNESS),
        "AUTOTUNE_SETTINGS": json.dumps(settings | NOTHING_FOUND),
        "AUTOTUNE_DEBUG": "1",
    }
    script = "import torch; torch.ones(1, requires_grad=True).backward()"
    said = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    ).stderr
    assert "autotune: [real run] patches torch.autograd.backward\n" in said
    assert "autotune: [threads] patches torch.set_num_threads\n" in said
