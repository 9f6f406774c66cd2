"""A data set's own cache is timed as full as later epochs find it, whatever bounds it."""

import textwrap

import pytest

SCRIPT = """
import collections, functools
{top}
class Rows(Dataset):
    def __init__(self):
        {init}
    def __len__(self):
        return {length}
    def __getitem__(self, index):
{read}
        return torch.ones(4), torch.ones(1)
train(DataLoader(Rows(), 4, shuffle=True), 12)
"""
LOAD = "time.sleep(0.004)"
RING = f"""
if self.kept[index] is None:
    {LOAD}; self.kept[index] = 1; self.ring.append(index)
    if len(self.ring) > LIMIT: self.kept[self.ring.pop(0)] = None
"""
RECENT = f"""
if index not in self.kept: {LOAD}; self.kept[index] = 1
self.kept.move_to_end(index)
while len(self.kept) > LIMIT: self.kept.popitem(last=False)
"""
BYTES = f"""
if index not in self.kept:
    {LOAD}
    if self.used + 1000 <= 1000 * LIMIT: self.kept[index] = 1; self.used += 1000
"""
KINDS = {
    "ring": {"init": "self.kept, self.ring = [None] * len(self), []", "read": RING},
    "recent": {"init": "self.kept = collections.OrderedDict()", "read": RECENT},
    "bytes": {"init": "self.kept, self.used = {}, 0", "read": BYTES},
    "lru_cache": {
        "top": f"@functools.lru_cache(LIMIT)\ndef load(index): {LOAD}",
        "read": "load(index)",
    },
}


def check(run, kind, length, limit):
    parts = {"top": "", "init": "pass", "length": length, **KINDS[kind]}
    parts["read"] = textwrap.indent(parts["read"], " " * 8)
    source = SCRIPT.format(**parts).replace("LIMIT", str(limit))
    trial = run(source, steps=4, options={"check_data": True})
    assert trial.data_check, trial.output
    kinds = [hazard["kind"] for hazard in trial.data_check["hazards"]]
    return "cache" in kinds, trial.data_check["cache_hits"]


@pytest.mark.parametrize(
    ("kind", "length", "limit"),
    [("ring", 200, 40), ("ring", 20000, 1000), ("recent", 20000, 5000), ("bytes", 20000, 1000)],
)
def test_one_that_holds_a_small_part_is_timed_as_it_is(run, kind, length, limit):
    has_cache, hits = check(run, kind, length, limit)
    assert not has_cache and hits < 0.1


@pytest.mark.parametrize(
    ("kind", "length", "limit", "hits"),
    [
        ("bytes", 200, 60, 0.3),
        ("bytes", 20000, 10000, 0.5),
        ("recent", 20000, 16000, 0.48),
        ("lru_cache", 20000, 16000, 0.48),
    ],
)
def test_one_that_holds_much_serves_its_share(run, kind, length, limit, hits):
    assert check(run, kind, length, limit) == (True, pytest.approx(hits, abs=0.1))


@pytest.mark.parametrize("kind", KINDS)
def test_one_with_room_for_everything_is_whole(run, kind):
    assert check(run, kind, 20000, 20000) == (True, None)


def test_a_trial_finds_that_share_of_its_samples_cached(run):
    source = """
        class Rows(Dataset):
            kept = set()
            def __len__(self): return 40000
            def __getitem__(self, index):
                cold = index not in self.kept
                self.kept.add(index)
                return torch.ones(4), torch.tensor([float(cold)])
        for batch in DataLoader(Rows(), 8, shuffle=True):
            say(batch[1].mean().item())
            learn(batch)
    """
    trial = run(source, options={"cache": "private", "cache_hits": 0.75})
    assert {cold for cold, one_off in zip(trial.said, trial.each("one_off")) if not one_off} == {
        0.25
    }
