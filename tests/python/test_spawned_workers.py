"""Workers that are spawned get the loader's fixes, and are added only if they read the same data.

They import the script anew, so the scripts here train under a `__main__` guard.
"""

import itertools
import json
import os
import subprocess
import sys

import pytest
from autotune_harness.patch import joined_modules
from driver import HARNESS, NOTHING_FOUND, PRELUDE, SAME_WORKERS

CHECKED = """
import multiprocessing, random, sqlite3, types, numpy as np
{top}
class Rows(Dataset):
    level = 0
    def __len__(self): return 256
    def __getitem__(self, index):
        {read}
        return torch.ones(4), torch.tensor([float(value)])
    {methods}
if {guard}:
    multiprocessing.set_start_method("{method}", force=True)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data = Rows()
    {main}
    loader = DataLoader(data, 4, {options})
    for epoch in range(12):
        {each_epoch}
        for batch in loader:
            learn(batch)
"""
PARTS = dict.fromkeys(["top", "methods", "main", "options", "each_epoch"], "")
PARTS |= {"guard": "__name__ == '__main__'", "method": "spawn"}
DIFFERS, CANNOT = "differs-when-spawned", "cannot-spawn"
RARELY = "value = index == 10**6 and "


def case(name, kind, state, read, **parts):
    marks = [pytest.mark.newest_python] if parts.get("method") == "forkserver" else []
    return pytest.param(kind, state, parts | {"read": read}, id=name, marks=marks)


@pytest.mark.parametrize(
    ("kind", "state", "parts"),
    [
        case(
            "an option under the guard",
            DIFFERS,
            "args",
            "value = args.size",
            main="args = types.SimpleNamespace(size=1)",
        ),
        case(
            "a tensor that is changed through its NumPy array",
            DIFFERS,
            "dataset.level",
            "value = self.level[0]",
            main="array = np.zeros(1); data.level = torch.from_numpy(array)",
            each_epoch="array += 1",
        ),
        case(
            "a global for a rare sample",
            DIFFERS,
            "SIZE",
            RARELY + "SIZE",
            top="SIZE = 1",
            main="SIZE = 2",
            method="forkserver",
        ),
        case(
            "a class attribute",
            DIFFERS,
            "dataset.level",
            RARELY + "self.level",
            main="Rows.level = 1",
        ),
        case(
            "a table that the data set holds too",
            DIFFERS,
            "CFG",
            RARELY + "CFG['size'] + self.cfg['size']",
            top="CFG = {'size': 1}",
            main="data.cfg = CFG; CFG['size'] = 2",
        ),
        case(
            "a setting of torch",
            DIFFERS,
            None,
            "value = torch.ones(1)",
            main="torch.set_default_dtype(torch.float64); model.double()",
        ),
        case(
            "a setting of Pillow",
            DIFFERS,
            "PIL.ImageFile.LOAD_TRUNCATED_IMAGES",
            "value = 0",
            main="from PIL import ImageFile; ImageFile.LOAD_TRUNCATED_IMAGES = True",
        ),
        case(
            "labels in the order of a set",
            DIFFERS,
            "LABELS",
            "value = LABELS.index('a')",
            top="LABELS = list(set('abcdefghijklmnop'))",
        ),
        case(
            "a global of each epoch",
            DIFFERS,
            "SIZE",
            "value = SIZE",
            top="SIZE = 0",
            each_epoch="SIZE = epoch",
        ),
        case(
            "an array in shared memory",
            "changes-between-epochs",
            "dataset.epoch",
            "value = self.epoch[0]",
            main="data.epoch = np.frombuffer(torch.zeros(2).share_memory_().numpy())",
            each_epoch="data.epoch[0] = epoch",
        ),
        case(
            "an attribute that pickling leaves out",
            DIFFERS,
            "dataset.level",
            RARELY + "self.level",
            methods="def __getstate__(self): return {}",
            main="data.level = 1",
        ),
        case("no guard", CANNOT, "start training again at", "value = 0", guard="True"),
        case(
            "a lambda",
            CANNOT,
            "cannot be pickled",
            "value = self.change(1)",
            main="data.change = lambda x: x",
        ),
        case(
            "a class under the guard",
            CANNOT,
            "unpickles",
            "value = self.one.value",
            main="class One: value = 1\n    data.one = One()",
        ),
        case(
            "twin: attributes, constants, shared memory and random draws",
            None,
            None,
            "value = self.level + TABLE['a'][0] + ('a' in WORDS) + self.epoch"
            " + len(self.table)"
            " + random.random() + np.random.default_rng().random()",
            top="TABLE, WORDS = {'a': np.arange(10**5)}, set('abcdefgh')",
            main="data.level, data.table, data.epoch = 3, TABLE, torch.zeros(1).share_memory_()",
            each_epoch="data.epoch += 1",
        ),
        case(
            "twin: a global that each worker sets",
            None,
            None,
            "value = SIZE",
            method="forkserver",
            top="SIZE = 1\ndef prepare(_): global SIZE; SIZE = 2",
            main="SIZE = 2",
            options="worker_init_fn=prepare",
        ),
        case(
            "twin: a connection that pickling leaves out",
            None,
            None,
            "self.db = self.db or sqlite3.connect(''); "
            "value = self.db.execute('select 1').fetchone()[0]",
            methods="def __getstate__(self): return {**vars(self), 'db': None}",
            main="data.db = sqlite3.connect('')",
        ),
        case(
            "twin: a loader that asks for forks",
            None,
            None,
            "value = SIZE",
            main="SIZE = 2",
            options="num_workers=1, multiprocessing_context='fork'",
        ),
    ],
)
def test_the_data_check_judges_what_a_spawned_worker_gets(run, kind, state, parts):
    trial = run(CHECKED.format(**PARTS | parts), steps=4, model="", options={"check_data": True})
    assert trial.data_check and trial.data_check["done"], trial.output
    hazards = trial.data_check["hazards"]
    assert [each["kind"] for each in hazards] == ([kind] if kind else []), (hazards, trial.output)
    assert state is None or state in hazards[0]["state"], hazards


# Each case runs in a fork, and says its batches and what its cache holds.
TRAINED = """
import multiprocessing, random, sys, numpy as np
import autotune_fixes
BONUS = 0
CONFIG = {a: {b: dict.fromkeys(range(30), 0) for b in range(30)} for a in range(3)}
TEACHER = nn.Sequential(nn.Sequential(nn.Linear(4, 4))).requires_grad_(False)
for weight in TEACHER.parameters():
    weight.zero_()

def costly(index):
    return torch.full((4,), float(index + BONUS + CONFIG[1][7][9]))

class Taught(Dataset):
    def __len__(self): return 32
    def __getitem__(self, index):
        return TEACHER(torch.ones(4)) + index, torch.zeros(1)

class Rows(Dataset):
    level = 0
    def __init__(self):
        self.labels, self.view = torch.zeros(32), torch.zeros(1).share_memory_().numpy()
    def __len__(self): return 32
    def __getitem__(self, index):
        x = costly(index) + self.level + self.labels[index] + float(self.view[0])
        return x, torch.tensor([random.random() * self.noise])

class Table(Dataset):
    x = torch.arange(32.0).view(32, 1).repeat(1, 4)
    def __len__(self): return 32
    def __getitem__(self, index):
        return self.x[index], self.x[index, :1]

class Singly(Table):
    def __getitem__(self, index):
        return super().__getitem__(int(index))

def trains(fix, options, each_epoch="", kind="Rows()", noise=0):
    torch.manual_seed(0)
    data, steps = eval(kind), []
    data.noise = noise
    loader = fix(DataLoader(data, 4, shuffle=True, **options))
    for epoch in range(3):
        exec(each_epoch)
        for batch in loader:
            steps.append([part.tolist() for part in batch])
            learn(batch)
    copies = [autotune_fixes, sys.modules.get("autotune_harness.standalone.sample_cache")]
    caches = (each.cache_of(loader) for each in copies if each)
    store = getattr(next(filter(None, caches), None), "store", None)
    return {"steps": steps, "stored": store and store.samples, "hits": store and store.hits}

def main(method, how, settings, parts):
    global model, optimizer
    multiprocessing.set_start_method(method)
    multiprocessing.set_forkserver_preload(["torch"])
    options, fix = settings["config"], lambda loader: loader
    if how == "run":
        from autotune_harness.base import callsites
        from autotune_harness.modes.real_run import RealRun
        callsites.fingerprint, options = lambda: "stack", {}
        RealRun(json.dumps(settings)).attach()
    elif how == "guard":
        autotune_fixes.guard_workers(between_steps=True)
    elif how != "plain":
        fix = getattr(autotune_fixes, how)
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    say(trains(fix, options, **parts))

if __name__ == "__main__":
    import torch._dynamo
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            os.dup2(1, 2)
            sys.exit(main(*json.loads(line)))
        os.waitpid(child, 0)
        print("ended")
"""
RESTARTING = {"num_workers": 2}
PERSISTENT = {"num_workers": 1, "persistent_workers": True}


@pytest.fixture(scope="module")
def trains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spawning")
    fixes = joined_modules.join({"sample_cache", "whole_batches", "worker_guard"})
    (folder / "autotune_fixes.py").write_text(fixes)
    (folder / "train.py").write_text(PRELUDE + TRAINED)
    variables = {**os.environ, "PYTHONPATH": str(HARNESS), "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-u", folder / "train.py"]

    def trains(how, config, method="forkserver", **parts):
        workers = SAME_WORKERS | {"starts": True, "persists": "persistent_workers" in config}
        settings = {"config": config, "loader_key": "stack-1", "socket": "none", **NOTHING_FOUND}
        case = [method, how, settings | {"workers": workers}, parts]
        print(json.dumps(case), file=host.stdin, flush=True)
        lines = list(itertools.takewhile("ended\n".__ne__, host.stdout))
        said = [line for line in lines if line.startswith("said ")]
        assert said, "".join(lines)
        warnings = "".join(line for line in lines if line.startswith("autotune: "))
        return json.loads(said[0].removeprefix("said ")) | {"warnings": warnings}

    with subprocess.Popen(command, env=variables, **pipes) as host:
        yield trains


@pytest.mark.newest_python
@pytest.mark.parametrize(("method", "config"), [("forkserver", RESTARTING), ("spawn", PERSISTENT)])
def test_spawned_workers_share_one_cache_in_every_epoch(trains, method, config):
    cached = trains("cache_samples", config, method, noise=1)
    assert cached["steps"] == trains("plain", config, noise=1)["steps"]
    assert (cached["stored"], cached["warnings"]) == (32, "")
    assert cached["hits"] > 40


@pytest.mark.newest_python
def test_a_real_run_gives_its_cache_to_spawned_workers(trains):
    cached = trains("run", RESTARTING | {"cache": "memory"})
    assert cached["steps"] == trains("plain", {})["steps"]
    assert (cached["stored"], cached["warnings"]) == (32, "")


def test_a_late_change_empties_the_cache_of_spawned_workers(trains):
    late = {"each_epoch": "data.level = epoch // 2"}
    cached = trains("cache_samples", RESTARTING, **late)
    assert cached["steps"] == trains("plain", {}, **late)["steps"]
    assert cached["stored"] == 32


def test_workers_with_other_globals_share_no_cache_with_the_training_process(trains):
    mixed = {"each_epoch": "globals()['BONUS'] = 1; list(DataLoader(data, 4))"}
    cached = trains("cache_samples", RESTARTING, **mixed)
    assert cached["steps"] == trains("plain", RESTARTING, **mixed)["steps"]
    assert "`BONUS` is not the same in a spawned worker" in cached["warnings"]


def test_spawned_workers_fetch_whole_batches(trains):
    assert trains("fetch_whole_batches", RESTARTING, kind="Table()") == trains(
        "plain", {}, kind="Table()"
    )
    # Only a worker that tries a list of indices can find that this data set refuses one.
    refused = trains("fetch_whole_batches", RESTARTING, kind="Singly()")
    assert "another batch for a list of indices" in refused["warnings"]


@pytest.mark.parametrize(
    ("how", "change", "words"),
    [
        ("guard", "globals()['BONUS'] = 1", "would miss the change to `BONUS`"),
        ("run", "Rows.level = 1", "would miss the change to `dataset.level`"),
        ("guard", "CONFIG[1][7][9] = 1", "would miss the change to `CONFIG`"),
        ("guard", "data.level = 1", "workers are restarted"),
        ("guard", "data.view += 1", "workers are restarted"),
        ("guard", "data.labels += 1", ""),
    ],
)
def test_the_guard_follows_a_late_change_that_spawned_workers_miss(trains, how, change, words):
    late = {"each_epoch": f"if epoch == 2: {change}"}
    guarded = trains(how, PERSISTENT, **late)
    assert guarded["steps"] == trains("plain", {}, **late)["steps"]
    assert words in guarded["warnings"] if words else not guarded["warnings"]


def test_the_guard_follows_new_weights_in_a_global_model_that_the_data_set_calls(trains):
    late = {"kind": "Taught()", "each_epoch": "if epoch == 2: TEACHER[0][0].bias.add_(1)"}
    guarded = trains("guard", PERSISTENT, **late)
    assert guarded["steps"] == trains("plain", {}, **late)["steps"]
    assert "would miss the change to `TEACHER`" in guarded["warnings"]
