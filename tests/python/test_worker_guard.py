"""Under the guard, a script trains on what it would have without the workers that it was given.

Each case runs under `autotune run`, and with the file that a patch adds.
"""

import json
import os
import subprocess
import sys

import pytest
from autotune_harness.patch import joined_modules
from driver import HARNESS, MODEL, NOTHING_FOUND, PRELUDE, SAME_WORKERS

# The guard counts references, which differs between versions of Python.
pytestmark = pytest.mark.newest_python

# Each case runs in a fork, and says for each step the level and the index in its batch, and the
# process that loaded it.
HOST = """
import random, sys, numpy as np, torch._dynamo
import autotune_fixes
from autotune_harness.base import callsites
from autotune_harness.modes.real_run import RealRun
callsites.fingerprint = lambda: "stack"
torch.multiprocessing.set_start_method("fork")
BONUS = 0

class Rows(Dataset):
    level, rng = 0, None
    def __init__(self):
        self.labels, self.shared = np.zeros(2_000_000), torch.zeros(1).share_memory_()
        self.small, self.teacher = [0], nn.Linear(1, 1)
    def __len__(self): return 32
    def __getitem__(self, index):
        self.rng and self.rng.random()
        level = self.level + BONUS + self.labels[777] + self.shared + self.small[0]
        return torch.ones(4), level + self.teacher(torch.ones(1)).detach(), index, os.getpid()

def doubled(rows): return default_collate([(x, 2 * y, *rest) for x, y, *rest in rows])

def trains(options, each_epoch="", each_step=""):
    torch.manual_seed(0)
    data, steps = Rows(), []
    loader, valid = DataLoader(data, 4, shuffle=True, **options), DataLoader(table(), 8)
    for epoch in range(4):
        exec(each_epoch)
        for step, batch in enumerate(loader):
            steps.append([part[0].item() for part in batch[1:]])
            learn(batch)
            exec(each_step)
    return {"steps": steps, "valid": valid.num_workers}

for name, (how, settings, parts) in json.loads(sys.argv[1]).items():
    if os.fork() == 0:
        os.dup2(1, 2)
        print("case", name)
        options = {}
        if how == "run":
            RealRun(json.dumps(settings)).attach()
        elif how != "plain":
            autotune_fixes.guard_workers(between_steps=True)
            options = settings["config"]
        if how == "unguarded":
            options["persistent_workers"] = autotune_fixes.unguarded(True)
        exec(MODEL)
        say(trains(options, **parts))
        os._exit(0)
    os.wait()
"""
CHANGE = SAME_WORKERS | {"starts": True, "persists": True}
PERSISTENT = {"config": {"num_workers": 1, "persistent_workers": True}, "workers": CHANGE}
VALIDATION = {"config": {}, "validation_config": {"num_workers": 3}, "validation_keys": ["stack-2"]}


def late_epoch(statement):
    return {"each_epoch": f"if epoch == 2: {statement}"}


def late_step(statement):
    return {"each_step": f"if (epoch, step) == (2, 2): {statement}"}


RESTARTED, REST = "workers are restarted", "rest of it is loaded without workers"
# Each with the number of processes that load, and the words of its one warning.
CASES = {
    "unchanged": ({}, 1, None),
    "state that is never read": ({"each_step": "data.note = str(step)"}, 1, None),
    "shared memory": (late_epoch("data.shared += 1"), 1, None),
    "other shared memory": (
        late_epoch("data.shared = torch.ones(1).share_memory_()"),
        2,
        RESTARTED,
    ),
    "an attribute": (late_epoch("data.level = 1"), 2, "`dataset.level` has changed"),
    "a global": (late_epoch("globals()['BONUS'] = 1"), 2, "`BONUS` has changed"),
    "one label of millions": (late_epoch("data.labels[777] = 1"), 2, RESTARTED),
    "the collate_fn": (late_epoch("loader.collate_fn = doubled"), 2, RESTARTED),
    "a model's weights": (late_epoch("data.teacher.bias.data += 1"), 2, RESTARTED),
    "a generator": (late_epoch("data.rng = random.Random()"), 2, "repeat `dataset.rng`"),
    "an attribute, between steps": (late_step("data.level = 1"), 3, REST),
    "a class attribute, between steps": (late_step("Rows.level = 1"), 3, REST),
    "a list, between steps": (late_step("data.small[0] = 1"), 3, REST),
    "shared memory, between steps": (late_step("data.shared += 1"), 3, REST),
    "a second iterator": (late_step("next(iter(loader))"), 2, None),
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "autotune_fixes.py").write_text(joined_modules.join({"worker_guard"}))
    (folder / "train.py").write_text(f"{PRELUDE}{MODEL=}\n{HOST}")
    common = {"loader_key": "stack-1", "socket": "none", **NOTHING_FOUND}
    cases = {
        f"{how}: {name}": (how, common | PERSISTENT, parts)
        for name, (parts, *_) in CASES.items()
        for how in ("plain", "run", "patch")
    }
    cases["validation"] = ("run", common | VALIDATION, {})
    own_generator = {"each_epoch": "data.rng = data.rng or random.Random()"}
    cases["unchecked"] = ("run", common | PERSISTENT | {"data_is_checked": False}, own_generator)
    cases["unguarded"] = ("unguarded", PERSISTENT, late_epoch("data.level = 1"))
    output = subprocess.check_output(
        [sys.executable, "-u", folder / "train.py", json.dumps(cases)],
        env={**os.environ, "PYTHONPATH": str(HARNESS), "OMP_NUM_THREADS": "1"},
        text=True,
    )
    results = {}
    for text in output.split("case ")[1:]:
        name, *warnings, said = text.splitlines()
        assert said.startswith("said "), text
        results[name] = json.loads(said.removeprefix("said ")) | {"warnings": warnings}
    return results


def readers(case):
    return len({step[2] for step in case["steps"]})


def batches(case):
    return [step[:2] for step in case["steps"]]


@pytest.mark.parametrize("how", ["run", "patch"])
@pytest.mark.parametrize("name", CASES)
def test_the_batches_are_those_without_workers(ran, how, name):
    guarded, (_, processes, words) = ran[f"{how}: {name}"], CASES[name]
    assert batches(guarded) == batches(ran[f"plain: {name}"])
    assert readers(guarded) == processes
    assert [words in each for each in guarded["warnings"]] == ([True] if words else [])


def test_workers_that_the_user_made_persistent_are_left_alone(ran):
    case = ran["unguarded"]
    assert (readers(case), len({step[0] for step in case["steps"]}), case["warnings"]) == (1, 1, [])


def test_a_generator_that_no_data_check_has_seen_gets_no_workers(ran):
    (warning,) = ran["unchecked"]["warnings"]
    assert "repeat `dataset.rng`" in warning


def test_only_the_validation_loader_gets_its_workers(ran):
    assert (ran["validation"]["valid"], ran["run: unchanged"]["valid"]) == (3, 0)
    assert readers(ran["validation"]) == 1
