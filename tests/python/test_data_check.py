"""The data check finds each way in which workers change the data, and passes the harmless twins."""

import textwrap

import pytest

SCRIPT = """
import functools, multiprocessing, random, socket, sqlite3, tempfile, threading, types, zipfile
import numpy as np
folder = tempfile.TemporaryDirectory()
path = folder.name + "/records"
open(path, "wb").write(bytes(1 << 20))
{top}
class Rows({base}):
    def __init__(self):
        {init}
    def __len__(self):
        return {length}
    def {method}:
        {read}
        {give} torch.ones(4), torch.tensor([float(value)])
data = Rows()
loader, step = DataLoader({wrapped}, 4, {options}), 0
{before}
for epoch in range({epochs}):
    {each_epoch}
    for batch in loader:
        learn(batch)
        step += 1
        {each_step}
    {after_epoch}
{end}
"""
DEFAULTS = dict.fromkeys(["top", "options", "before", "each_epoch", "each_step", "after_epoch"], "")
DEFAULTS |= {"end": ""}
DEFAULTS |= {"init": "pass", "length": 256, "epochs": 12, "wrapped": "data", "base": "Dataset"}
DEFAULTS |= {"method": "__getitem__(self, index)", "give": "return"}
STREAM = {"base": "IterableDataset", "method": "__iter__(self)", "give": "    yield"}


def check(run, read, **parts):
    parts = DEFAULTS | parts | {"read": read}
    for name in ("init", "read"):
        parts[name] = textwrap.indent(parts[name], " " * 8).lstrip()
    trial = run(SCRIPT.format(**parts), steps=4, options={"check_data": True})
    assert trial.data_check and trial.data_check["done"], trial.output
    assert not trial.data_check["crashed"], trial.output
    return trial.data_check


def case(name, kinds, read, **parts):
    return pytest.param(kinds.split(), read, parts, id=name)


SLOW = "time.sleep(0.003)"
EPOCH = {"init": "self.epoch = 0", "each_epoch": "data.epoch = epoch"}
OWN_RNG = "self.rng = np.random.default_rng(0)"
OPEN = "self.file = open(path, 'rb')"
SEEK = "self.file.seek(index * 4000); value = self.file.read(1)[0]"
LAZY = {"init": "self.file = None", "read": f"if self.file is None: {OPEN}\n{SEEK}"}
SERVER = """
near, far = socket.socketpair()
def echo():
    while True: far.send(far.recv(1))
threading.Thread(target=echo, daemon=True).start()
"""
QUERY = "value = self.db.execute('select 1').fetchone()[0]"
REMEMBER = f"if index not in self.kept: {SLOW}; self.kept[index] = {{}}\nvalue = self.kept[index]"

SCRIPT_CHANGES = [
    case("set_epoch", "changes-between-epochs", "value = self.epoch", **EPOCH),
    case(
        "a curriculum that starts in a late epoch",
        "changes-between-epochs",
        "value = self.level if self.hard else 0",
        init="self.hard, self.level = False, 1",
        after_epoch="if epoch == 30: data.hard = True",
        epochs=40,
        length=40_000,
    ),
    case(
        "a transform's size, inside a Subset",
        "changes-between-epochs",
        "value = self.resize(1)",
        top="class Resize:\n    size = 1\n    def __call__(self, x): return x * self.size",
        init="self.resize = Resize()",
        wrapped="Subset(data, range(64))",
        each_epoch="data.resize.size = epoch + 1",
    ),
    case(
        "a global",
        "changes-between-epochs",
        "value = STRENGTH",
        top="STRENGTH = 0",
        each_epoch="STRENGTH = epoch",
    ),
    case(
        "a closure of the collate_fn",
        "changes-between-epochs",
        "value = 0",
        top="def make(state): return lambda rows: default_collate(rows * state['n'])\nd = {'n': 1}",
        options="collate_fn=make(d)",
        each_epoch="d['n'] = epoch + 1",
    ),
    case(
        "a list that is shuffled in place",
        "changes-between-epochs",
        "value = self.order[index]",
        init="self.order = list(range(100_000))",
        each_epoch="if epoch: random.shuffle(data.order)",
    ),
    case(
        "a replay buffer",
        "changes-between-steps",
        "value = self.x[index]",
        init="self.x = torch.zeros(256)",
        each_step="data.x[step % 256] = step",
    ),
    case(
        "one row of a large array",
        "changes-between-steps",
        "value = self.x[index]",
        init="self.x, self.position = np.zeros(4 << 20), 0",
        each_step="data.x[data.position + 1] = 1; data.position += 2",
    ),
    case(
        "a refresh every fifty steps",
        "changes-between-steps",
        "value = self.pool",
        init="self.pool = 0",
        each_step="if step % 50 == 0: data.pool += 1",
        epochs=1,
    ),
    case(
        "shared memory that changes between steps",
        "changes-between-steps",
        "value = self.x",
        init="self.x = torch.zeros(1).share_memory_()",
        each_step="data.x += 1",
    ),
    case(
        "the model in the data set",
        "changes-between-steps",
        "with torch.no_grad(): value = model(torch.ones(4)) + 1",
    ),
    case(
        "labels inside late records",
        "changes-between-epochs",
        "value = self.rows[index]['label']",
        init="self.rows = [{'label': 0} for _ in range(256)]",
        each_epoch="data.rows[200]['label'] = epoch",
    ),
    case(
        "a transform with a generator, installed later",
        "changes-between-epochs repeats-in-workers",
        "value = self.noise() if self.noise else 0",
        top="class Noise:\n    rng = random.Random(0)\n"
        "    def __call__(self): return self.rng.random()",
        init="self.noise = None",
        each_epoch="if epoch == 5: data.noise = Noise()",
    ),
    case(
        "a second iterator during an epoch",
        "two-iterators",
        "value = 0",
        each_step="if step % 20 == 0: next(iter(loader))",
    ),
    case(
        "twin: a collate_fn that is a method of the model",
        "",
        "value = 0",
        top="class Net(nn.Sequential):\n    pad = 0\n"
        "    def collate(self, rows): return [part + self.pad for part in default_collate(rows)]\n"
        "model = Net(*model)",
        options="collate_fn=model.collate",
    ),
    case(
        "twin: an epoch in shared memory",
        "",
        "value = self.epoch.value + self.also",
        init="self.epoch, self.also = multiprocessing.Value('i'), torch.zeros(1).share_memory_()",
        each_epoch="data.epoch.value = epoch; data.also += 1",
    ),
    case(
        "twin: state that the data set never reads",
        "",
        "value = self.args.size",
        init="self.args = types.SimpleNamespace(size=1, step=0)",
        each_step="data.args.step = data.seen = step",
    ),
]

READING = [
    case("its own generator", "repeats-in-workers", "value = self.rng.normal()", init=OWN_RNG),
    case(
        "a module's generator that rarely matters",
        "repeats-in-workers",
        "value = RNG.random() < 1e-6",
        top="RNG = random.Random(0)",
    ),
    case(
        "torch's, made on first use",
        "repeats-in-workers",
        "self.g = self.g or torch.Generator()\nvalue = torch.rand(1, generator=self.g)",
        init="self.g = None",
    ),
    case(
        "a cursor",
        "repeats-in-workers",
        "value = next(self.cursor)",
        init="self.cursor = itertools.count()",
    ),
    case(
        "a generator seeded by the worker's number",
        "repeats-in-epochs",
        "value = self.rng.normal()",
        init=OWN_RNG,
        top="def seed(k): get_worker_info().dataset.rng = np.random.default_rng(k)",
        options="worker_init_fn=seed",
    ),
    case(
        "a global generator seeded by the worker's number",
        "seed-repeats-in-epochs",
        "value = np.random.rand()",
        options="worker_init_fn=np.random.seed",
    ),
    case(
        "a stream that counts its own epochs",
        "repeats-in-workers",
        "self.epoch += 1\nfor value in range(self.epoch, self.epoch + 256):",
        init="self.epoch = 0",
        **STREAM,
    ),
    case(
        "a generator for a rare sample",
        "repeats-in-workers",
        "value = self.rng.normal() if index == 10**6 else 0",
        init=OWN_RNG,
    ),
    case(
        "a count of reads that drives a curriculum",
        "repeats-in-workers",
        "self.reads += 1; value = min(self.reads // 5000, 4)",
        init="self.reads = 0",
    ),
    case(
        "a cache that saves little",
        "cache",
        "value = self.kept.setdefault(index, index)",
        init="self.kept = {}",
    ),
    case(
        "twin: an lru_cache that holds a small part",
        "",
        "value = load(index)",
        top=f"@functools.lru_cache(64)\ndef load(index): {SLOW}; return index",
    ),
    case("a cache", "cache", REMEMBER.format("index"), init="self.kept = {}"),
    case(
        "lru_cache",
        "cache",
        "value = load(index)",
        top=f"@functools.cache\ndef load(index): {SLOW}; return index",
    ),
    case(
        "a cache of random draws",
        "cached-randomness",
        REMEMBER.format("random.random()"),
        init="self.kept = {}",
    ),
    case(
        "a cache in shared memory",
        "shared-cache",
        f"if not self.kept[index]: {SLOW}; self.kept[index] = 1\nvalue = 0",
        init="self.kept = torch.zeros(256).share_memory_()",
    ),
    case(
        "twin: the global generators",
        "",
        f"{SLOW}; value = random.random() + np.random.rand() + torch.rand(1)",
    ),
    case("twin: fresh entropy", "", "value = np.random.default_rng().normal()"),
    case(
        "twin: a generator seeded by the index",
        "",
        "self.rng.seed(index); value = self.rng.random()",
        init="self.rng = random.Random()",
    ),
    case(
        "twin: a generator seeded in each worker",
        "",
        "value = self.rng.normal()",
        init=OWN_RNG,
        top="def seed(_): data.rng = np.random.default_rng(get_worker_info().seed)",
        options="worker_init_fn=seed",
    ),
    case("twin: a count of reads", "", "self.reads += 1; value = 0", init="self.reads = 0"),
    case(
        "twin: only the latest shard is kept",
        "",
        f"if self.shard != index: {SLOW}; self.shard = index\nvalue = 0",
        init="self.shard = None",
    ),
    case("twin: a billion samples", "", "value = index % 2", length=10**9),
]

THE_FORK = [
    case("an open file", "file-position", SEEK, init=OPEN),
    case(
        "an open archive",
        "file-position",
        "value = self.zip.read(str(index))[0]",
        init="with zipfile.ZipFile(path, 'w') as out:\n"
        "    for name in range(256): out.writestr(str(name), bytes(4000))\n"
        "self.zip = zipfile.ZipFile(path)",
    ),
    case(
        "opened on first use, by a look before training", "file-position", **LAZY, before="data[0]"
    ),
    case(
        "opened on first use, by validation on the same data",
        "file-position",
        **LAZY,
        before="valid = DataLoader(Subset(data, range(8)), 4)",
        after_epoch="list(valid)",
    ),
    case("SQLite", "connection", QUERY, init="self.db = sqlite3.connect(path + '.db')"),
    case("a socket", "connection", "near.send(b'x'); value = near.recv(1)[0]", top=SERVER),
    case("twin: opened in each worker", "", **LAZY),
    case(
        "twin: read by offset",
        "",
        "value = os.pread(self.file.fileno(), 1, index * 4000)[0]",
        init=OPEN,
    ),
    case(
        "twin: mapped", "", "value = self.map[index]", init="self.map = np.memmap(path, mode='r')"
    ),
    case(
        "twin: connected in each worker",
        "",
        f"self.db = self.db or sqlite3.connect(path + '.db')\n{QUERY}",
        init="self.db = None",
    ),
    case("twin: a socket that only the script uses", "", "value = 0", top=SERVER),
]


COUNT = {"init": "self.counts = np.zeros(2)", "read": "self.counts[index % 2] += 1; value = 0"}
RARE = {"init": "self.bad = []", "read": "if index == 10**6: self.bad.append(index)\nvalue = 0"}
READS = {"init": "self.count = 0", "read": "self.count += 1; value = 0"}
METER = "class Meter:\n    count = 0\n    def add(self): self.count += 1; return self.count\n"
TABLE = {"top": "stats = {'reads': 0, 'lr': 1}", "read": "stats['reads'] += 1; value = 0"}

LOST_WRITES = [
    case(
        "counts for class weights", "lost-writes", **COUNT, each_epoch="weights = 1 + data.counts"
    ),
    case("a rare list, read at the end", "lost-writes", **RARE, end="print(len(data.bad))"),
    case(
        "read in a function that runs late",
        "lost-writes",
        **READS,
        before="def total(rows): return rows.count\ndef report(rows): return total(rows)",
        after_epoch="if epoch == 10**6: report(loader.dataset)",
    ),
    case(
        "a list that the script knows by another name",
        "lost-writes",
        **RARE | {"init": "self.bad = skipped"},
        top="skipped = []",
        end="print(skipped)",
    ),
    case(
        "a global that only a rare sample sets",
        "lost-writes",
        "global LAST\nif index == 10**6: LAST = index\nvalue = 0",
        top="LAST = None",
        end="print(LAST)",
    ),
    case(
        "a closure of the collate_fn",
        "lost-writes",
        "value = 0",
        top="all_ = []\ndef make(n): return lambda rows: n.append(1) or default_collate(rows)",
        options="collate_fn=make(all_)",
        end="print(sum(all_))",
    ),
    case(
        "a transform's count",
        "lost-writes",
        "self.meter.add(); value = 0",
        init="self.meter = Meter()",
        top=METER,
        end="print(data.meter.count)",
    ),
    case("a new attribute", "lost-writes", "self.last = value = index", end="data.last"),
    case("the data set is saved", "lost-writes", **READS, end="state = vars(data)"),
    case("a key of a table", "lost-writes", **TABLE, end="print(stats['reads'])"),
    case(
        "a framework's callback",
        "lost-writes",
        **RARE,
        before="class Report(threading.Thread):\n    def on_train_end(self): print(self.rows.bad)",
    ),
    case("twin: counts that nobody reads", "", **COUNT),
    case("twin: read before training", "", **RARE, before="print(data.bad)"),
    case("twin: only emptied", "", **RARE, each_epoch="data.bad.clear()"),
    case("twin: a function that is never called", "", **RARE, before="def f(): return data.bad"),
    case("twin: another key", "", **TABLE, each_epoch="rate = stats['lr']"),
    case(
        "twin: other objects with the same attribute",
        "",
        **READS,
        top=METER + "meter = Meter()\ndef mean():\n    own = Meter()\n    return own.count",
        each_step="meter.add(); meter.count; mean(); [].count(1)",
    ),
    case(
        "twin: the script has a meter of its own",
        "",
        "self.timer.add(); value = 0",
        init="self.timer = Meter()",
        top=METER + "meter = Meter()",
        each_step="meter.add()",
    ),
    case(
        "twin: a file that is closed at the end",
        "",
        **LAZY,
        before="def close(rows): rows.file and rows.file.close()",
        end="close(data)",
    ),
]
LATE = "if step == 10**9: "
LABELS = {"init": "self.labels = np.zeros(10**5)", "read": "value = self.labels[index]"}
LEVEL = {"init": "self.level = 0", "read": "value = self.level"}
# The check never gets to the end of the first stage.
SECOND_STAGE = """
for _ in range(3):
    {between_epochs}
    for count, batch in enumerate(loader):
        learn(batch)
        {between_steps}
"""


def second_stage(between_epochs="", between_steps=""):
    end = SECOND_STAGE.format(between_epochs=between_epochs, between_steps=between_steps)
    return {"epochs": 10**9, "end": end}


# No guard could compare these at every step.
UNSEEN_CHANGES = [
    case("one label", "changes-between-steps", **LABELS, each_step=LATE + "data.labels[3] = 1"),
    case(
        "one label, through a parameter",
        "changes-between-steps",
        **LABELS,
        top="def relabel(table): table[3] = 1",
        each_step=LATE + "relabel(data.labels)",
    ),
    case(
        "a stream's level",
        "changes-between-steps",
        "for value in [self.level] * 256:",
        init="self.level = 0",
        each_step=LATE + "data.level = 1",
        **STREAM,
    ),
    case(
        "one label, in a second stage",
        "changes-between-steps",
        **LABELS | second_stage(between_steps="data.labels[3] = 1"),
    ),
    case("twin: between epochs", "", **LABELS, each_epoch=LATE + "data.labels[3] = 1"),
    case(
        "twin: between a second stage's epochs", "", **LABELS | second_stage("data.labels[3] = 1")
    ),
]
ALL = SCRIPT_CHANGES + READING + THE_FORK + LOST_WRITES + UNSEEN_CHANGES


@pytest.mark.parametrize(("kinds", "read", "parts"), ALL)
def test_hazards(run, kinds, read, parts):
    found = check(run, read, **parts)
    assert [hazard["kind"] for hazard in found["hazards"]] == kinds, found
    assert kinds or found["epochs"] > 0


@pytest.mark.parametrize(
    ("parts", "needs_guard"),
    [
        ({"each_step": LATE + "data.level = 1"}, True),
        ({"top": "def harder(rows): rows.level += 1", "each_step": LATE + "harder(data)"}, True),
        ({"each_epoch": LATE + "data.level = random.Random(0)"}, True),
        (second_stage(between_steps="data.level = count"), True),
        (second_stage(between_epochs="data.level += 1"), False),
        ({"each_epoch": LATE + "data.level = 1"}, False),
        ({"each_step": "level = optimizer.level = data.level"}, False),
        (
            {
                "init": "self.data = torch.zeros(10**5)",
                "read": "value = self.data[index]",
                "each_step": "[weight.data.mul_(1) for weight in model.parameters()]",
            },
            False,
        ),
    ],
)
def test_a_line_that_has_yet_to_run_calls_for_the_guard(run, parts, needs_guard):
    found = check(run, **LEVEL | parts)
    assert (found["hazards"], found["may_change_later"]) == ([], needs_guard)


def test_a_folder_of_augmented_images_needs_neither_a_change_nor_the_guard(run):
    source = """
        import tempfile
        from PIL import Image
        from torchvision import datasets, transforms
        folder = tempfile.TemporaryDirectory()
        os.mkdir(f"{folder.name}/cats")
        for number in range(16):
            Image.new("L", (8, 8), number).save(f"{folder.name}/cats/{number}.png")
        steps = [transforms.RandomResizedCrop(4), transforms.ToTensor()]
        data = datasets.ImageFolder(folder.name, transforms.Compose(steps))
        loader = DataLoader(data, 4, shuffle=True)
        for epoch in range(12):
            for images, targets in loader:
                learn((images[:, 0, 0], targets[:, None].float()))
        print(data.classes, len(data.samples))
    """
    found = run(source, steps=4, options={"check_data": True}).data_check
    assert (found["hazards"], found["may_change_later"]) == ([], False)


def test_a_hazard_names_the_state_and_the_lines_that_read_and_change_it(run):
    found = check(run, "value = self.epoch  # reads", **EPOCH | {"epochs": 10**6})["hazards"][0]

    def text(site):
        file, number = site.split(":")
        return (run.__self__.folder / file).read_text().splitlines()[int(number) - 1].strip()

    assert found["state"] == "dataset.epoch"
    assert text(found["site"]) == "value = self.epoch  # reads"
    assert text(found["changed_at"]) == "data.epoch = epoch"


def test_a_data_set_that_fails_in_a_worker_is_not_passed(run):
    hazards = check(run, "assert not get_worker_info(), 'no workers'; value = 0")["hazards"]
    assert [(each["kind"], each["state"]) for each in hazards] == [
        ("unreadable", "AssertionError: no workers")
    ]


def test_the_check_leaves_the_scripts_own_reading_as_it_was(run):
    source = """
        import random, tempfile
        file = tempfile.TemporaryFile(buffering=0)
        file.write(bytes(range(64)))
        file.seek(0)
        class Rows(Dataset):
            rng = random.Random(0)
            def __len__(self): return 8
            def __getitem__(self, index):
                return torch.ones(4), torch.tensor([file.read(1)[0] + self.rng.random()])
        for batch in DataLoader(Rows(), 4):
            say(batch[1].sum().item())
            learn(batch)
    """
    checked = run(source, steps=None, options={"check_data": True})
    assert len(checked.said) == 2 and checked.said == run(source, steps=None).said


CACHED = """
    class Rows(Dataset):
        kept = set()
        def __len__(self): return 4000
        def __getitem__(self, index):
            cold = index not in self.kept
            self.kept.add(index)
            return torch.ones(4), torch.tensor([float(cold)])
    for batch in DataLoader(Rows(), 4, shuffle=True):
        say(bool(batch[1].any()))
        learn(batch)
"""


@pytest.mark.parametrize(
    ("config", "warm"),
    [
        ({}, True),
        ({"num_workers": 2, "persistent_workers": True}, True),
        ({"num_workers": 2}, False),
    ],
)
def test_a_cache_is_timed_filled_unless_workers_lose_it(run, config, warm):
    trial = run(CACHED, options={"cache": "private"}, **config)
    timed = [cold for cold, one_off in zip(trial.said, trial.each("one_off")) if not one_off]
    assert len(timed) >= 10 and set(timed) == {not warm}
