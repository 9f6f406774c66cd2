"""Each fix gives the script what it had without it, and stays off where it could not."""

import textwrap

import pytest

# Says a digest of each batch of three epochs, and how often `costly` has run.
EPOCHS = """
import zlib
def digest(value):
    if isinstance(value, dict):
        return {key: digest(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(digest, value)]
    return [str(value.dtype), value.stride(), value.tolist()] if torch.is_tensor(value) else value
def epochs(loader, between=lambda epoch: None, each_step=lambda: None):
    seen = []
    for epoch in range(3):
        between(epoch)
        for batch in loader:
            seen.append(zlib.crc32(repr(digest(batch)).encode()))
            learn(table(4)[:])
            each_step()
    say([seen, os.lseek(COUNTER, 0, os.SEEK_CUR)])
"""
# A file's position counts the calls in all workers, and is no state of the data set.
COSTLY = """
import random, tempfile, numpy as np
COUNTER = tempfile.mkstemp()[0]
def costly(index):
    os.lseek(COUNTER, 1, os.SEEK_CUR)
    return torch.arange(24.0).view(2, 4, 3).permute(2, 0, 1) + index
class Data(Dataset):
    epoch, shift = 0, 0
    def __len__(self):
        return 16
"""
CACHE, BATCHED = {"cache": "memory"}, {"batched_fetch": True}


def script(getitem, rest="epochs(DataLoader(Data(), 4, shuffle=True))"):
    method = textwrap.indent(textwrap.dedent(getitem).strip("\n"), " " * 8)
    head = f"{EPOCHS}{COSTLY}    def __getitem__(self, i):\n{method}\n"
    return head + textwrap.dedent(rest)


def compared(run, source, fix, **config):
    """The trial with the fix, once its batches have been found to be those of one without."""
    plain, fixed = (run(source, steps=None, **config, **each) for each in ({}, fix))
    assert fixed.said[0][0] == plain.said[0][0], fixed.output
    fixed.saved_calls = plain.said[0][1] - fixed.said[0][1]
    return fixed


RANDOM_TAIL = "x, label = costly(i), i % 2\nif random.random() < 0.5:\n    x += 1\nreturn x, label"


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_a_trial_with_the_cache_has_the_same_batches_for_less_work(run, workers):
    trial = compared(run, script(RANDOM_TAIL), CACHE, **workers)
    # Of 48 reads, 16 fill the cache. A few more are repeated as a check.
    assert trial.effective["cache"] == "memory" and trial.saved_calls >= 8


def test_a_trial_whose_cache_has_turned_itself_off_says_so(run):
    trial = compared(run, script("self.shift += 1\nreturn costly(i + self.shift // 20)"), CACHE)
    assert (trial.effective["cache"], trial.saved_calls) == ("none", 0)
    assert trial.output.count("cache is off from here on") == 1


ENDLESS = "Data.__len__ = lambda _: 4000\nfor _ in DataLoader(Data(), 4):\n    learn(table(4)[:])"
DETECTED = {
    "whole": (script("return costly(i)", ENDLESS), "nothing", "each sample"),
    "in part": (script(RANDOM_TAIL, ENDLESS), "nothing", "up to its first random step"),
    "random": (script("return costly(i + random.randrange(4))", ENDLESS), "no part", ""),
    "counting": (script("self.shift += 1\nreturn costly(i)", ENDLESS), "reading changes", ""),
    "too large": (
        "os.environ['AUTOTUNE_CACHE_BYTES'] = '100000'\n" + script("return costly(i)", ENDLESS),
        "would fit",
        "each sample",
    ),
}


@pytest.mark.parametrize("case", DETECTED)
def test_the_detector_says_what_can_be_cached(run, case):
    source, obstacle, detail = DETECTED[case]
    found = waste(run, source)["cache"]
    assert obstacle in (found["obstacle"] or "nothing")
    assert detail in found["detail"]


ROWS = "Data.x, Data.y = np.arange(64.0).reshape(16, 4), torch.arange(16)\n"
LOADS = "epochs(DataLoader(Data(), 5, shuffle=True))"


@pytest.mark.parametrize(
    ("source", "applies"),
    [
        (script("pass", "epochs(DataLoader(Subset(table(), range(3, 40)), 8, True))"), True),
        (script("return {'x': self.x[i] / 2, 'y': self.y[i]}", ROWS + LOADS), True),
        (script("return self.x[i] / self.x[i].max()", ROWS + LOADS), False),
        (script("return self.y[i] + torch.rand(())", ROWS + LOADS), False),
        (script("return self.x[i], int(self.y[i])", ROWS + LOADS), False),
    ],
    ids=["tensors", "arrays", "scaled by row", "random", "refuses a list"],
)
def test_batches_are_fetched_at_once_only_where_they_stay_the_same(run, source, applies):
    assert compared(run, source, BATCHED).effective["batched_fetch"] == applies


def waste(run, source, **options):
    found = run(source, inspect={"waits_for_data": True}, **options).inspection["waste"]
    return {each["kind"]: each for each in found}


COLLECTS = """
    import gc
    from gc import collect
    runs = []
    gc.callbacks.append(lambda phase, about: phase == "stop" and runs.append(about["generation"]))
    gc.disable()
    gc.freeze()
    for step, batch in enumerate(DataLoader(table(320), 8)):
        learn(batch)
        {also}
        collect()
    say(len(runs))
"""
CYCLE = "cycle = [torch.ones(10 << 20)]; cycle.append(cycle); del cycle"


def test_collections_are_thinned_only_while_memory_stays_level(run):
    def runs(also):
        source = COLLECTS.format(also=also).replace("    gc.freeze()\n", "")
        return run(source, steps=None, cleanup_every_step=False).said[0]

    assert runs("pass") < 4
    # Every second step passes the 64 MiB of slack.
    source = COLLECTS.format(also=CYCLE).replace("320", "96")
    assert run(source, steps=None, cleanup_every_step=False).said[0] >= 4


def test_memory_stays_level_where_a_script_collects_its_small_cycles_by_hand(run):
    source = """
        import gc, resource
        gc.disable()
        for step, batch in enumerate(DataLoader(table(4000), 8)):
            learn(batch)
            cycle = [torch.ones(1 << 18)]; cycle.append(cycle); del cycle
            gc.collect()
            start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if step < 9 else start
        say((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start) >> 10)
    """
    # The steps leave 500 MiB of garbage.
    assert run(source, steps=None, cleanup_every_step=False).said[0] < 100


def test_a_cleaning_function_is_not_skipped_where_other_code_calls_it(run):
    source = """
        import gc, weakref
        def clean():
            gc.collect()
        for batch in DataLoader(table(80), 8):
            learn(batch)
            clean()
        old = nn.Linear(1, 1); old.own = [old]; old = weakref.ref(old)
        clean()
        say(old() is None)
    """
    assert run(source, steps=None, cleanup_every_step=False).said == [True]


def test_a_collection_that_frees_tensors_is_reported_as_needed(run):
    def found(also):
        return waste(run, COLLECTS.format(also=also), steps=8)["cleanup_every_step"]

    assert found("pass")["obstacle"] is None
    assert "reference cycle" in found(CYCLE.replace("10 <<", "1 <<"))["obstacle"]


@pytest.mark.parametrize(
    "source",
    [
        "torch.autograd.set_detect_anomaly(True)\ntrain(DataLoader(table(), 8))",
        "while True:\n    with torch.autograd.detect_anomaly():\n        learn(table(8)[:])",
    ],
)
def test_anomaly_detection_is_found_and_turned_off(run, source):
    assert waste(run, source)["detect_anomaly"]["site"] is not None
    assert run(source, detect_anomaly=False).effective["detect_anomaly"] is False


GROUPS = """
    model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(7)], nn.Linear(4, 1))
    groups = [dict(params=[p], lr=0.01 * p.dim()) for p in model.parameters()]
    optimizer = {}(groups)
"""
SCHEDULES = """
    rules = [lambda step, n=n: 0.5 ** (step * (n < 4)) for n in range(16)]
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rules)
    for batch in DataLoader(table(), 8):
        learn(batch)
        schedule.step()
    say([len(optimizer.state_dict()["param_groups"]), [p.tolist() for p in model.parameters()]])
"""


def test_merged_groups_give_the_same_weights_schedules_and_checkpoints(run):
    model = GROUPS.format("torch.optim.AdamW")
    counts = """
    import sys
    updates, adam = [], sys.modules["torch.optim.adam"]
    adam.adam = lambda *args, update=adam.adam, **kw: (updates.append(1), update(*args, **kw))
    """
    source = counts + SCHEDULES + "    say(len(updates))"
    plain = run(source, steps=None, model=model)
    merged = run(source, steps=None, model=model, merge_param_groups=True)
    assert merged.said[0] == plain.said[0] and merged.said[0][0] == 16
    assert merged.said[1] < plain.said[1] - 32


def test_an_optimizer_of_the_users_own_keeps_its_groups(run):
    model = GROUPS.format("type('Own', (torch.optim.SGD,), {})")
    found = waste(run, "train(DataLoader(table(), 8))", model=model)["merge_param_groups"]
    assert found["detail"] == "16 groups where 2 would do" and "Own" in found["obstacle"]


PADDED = """
    def collate(rows):
        width = {}
        return torch.stack([nn.functional.pad(row, (0, width - len(row))) for row in rows])
    model = nn.Embedding(9, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    rows = [torch.ones(32 + index % 8, dtype=torch.long) for index in range(10**4)]
    for batch in DataLoader(rows, 8, collate_fn=collate):
        model(batch).mean().backward()
        optimizer.step()
"""


def test_padding_to_a_fixed_length_is_traced_to_its_line(run, server):
    found = waste(run, PADDED.format(256), model="")["padding"]
    file, line = found["site"].rsplit(":", 1)
    assert (server.folder / file).read_text().splitlines()[int(line) - 1].strip() == "width = 256"
    assert found["detail"].endswith("uses 39")
    assert "padding" not in waste(run, PADDED.format("max(map(len, rows))"), model="")


def test_a_new_iterator_for_each_step_is_found_and_a_plain_loop_has_no_such_waste(run):
    fresh = "loader = DataLoader(table(), 4)\nwhile True:\n    learn(next(iter(loader)))"
    assert "fresh_iterator" in waste(run, fresh)
    assert waste(run, "train(DataLoader(table(), 32))").keys() == {"cache", "batched_fetch"}
