"""Trials find a cache as full as later epochs will, and its detector says what it would hold."""

from statistics import mean

import pytest
from autotune_harness.loop.hit_mix import HitMix
from driver import PROOF, SPAN

# A file's position counts the reads, and is no state of the data set. Each sample takes 4 KB.
PICTURES = """
import tempfile
os.environ["AUTOTUNE_CACHE_BYTES"] = "{limit}"
COUNTER = tempfile.mkstemp()[0]
class Pictures(Dataset):
    def __len__(self):
        return 2000
    def __getitem__(self, index):
        os.lseek(COUNTER, 1, os.SEEK_CUR)
        return torch.full((1000,), index)[:500]
options = dict(multiprocessing_context={context!r}, num_workers={workers})
for _ in DataLoader(Pictures(), 10, shuffle=True, **options):
    say(os.lseek(COUNTER, 0, os.SEEK_CUR))
    learn(table(4)[:])
"""


def pictures(limit, workers=0):
    return PICTURES.format(limit=limit, workers=workers, context="fork" if workers else None)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("limit", "misses"), [(2_500_000, 0.7), (20_000_000, 0.0)])
def test_a_trial_has_the_share_of_misses_of_a_later_epoch(run, limit, misses, workers):
    trial = run(pictures(limit, workers), steps=120, options={"cache": "shared"}, cache="memory")
    reads = [count for count, one_off in zip(trial.said, trial.each("one_off")) if not one_off]
    assert (reads[-1] - reads[0]) / (len(reads) - 1) / 10 == pytest.approx(misses, abs=0.06)


def detected(run, source):
    found = run(source, inspect={"waits_for_data": True}).inspection["waste"]
    return next(each for each in found if each["kind"] == "cache")


def test_the_detector_offers_the_part_that_fits_unless_that_is_tiny(run):
    part = detected(run, pictures(2_500_000))
    assert part["obstacle"] is None
    assert part["limit_bytes"] / part["memory_bytes"] == pytest.approx(0.3, abs=0.02)
    assert "too little" in detected(run, pictures(400_000))["obstacle"]


def test_misses_are_samples_that_the_cache_lacks_even_in_a_small_data_set():
    filled = [list(range(start, start + 10)) for start in range(0, 40, 10)]
    mix = HitMix(filled, 0.25, 80, by_sample=True)
    drawn = ([(step * 10 + place) * 7 % 80 for place in range(10)] for step in range(80))
    hits = [index < 20 for batch in drawn for index in mix.batch(batch)]
    assert mean(hits) == pytest.approx(0.25, abs=0.02)


def test_batches_of_a_sampler_that_groups_its_samples_stay_together():
    mix = HitMix([[0, 1], [2, 3]], 0.5, 1000, by_sample=False)
    batches = [mix.batch([8, 9]) for _ in range(400)]
    assert {tuple(each) for each in batches} == {(0, 1), (2, 3), (8, 9)}
    assert batches.count([8, 9]) == pytest.approx(200, abs=30)


TEXTS = """
import random
from tokenizers import Tokenizer, models
tokenizer = Tokenizer(models.BPE({{"a": 0, "b": 1}}, []))
def encode(text):
    time.sleep(0.002)
    return len(text)
def collate(texts):
    rows = {work}
    return table(4)[:]
texts = [format(index, "b").replace("0", "a") * 200 for index in range(4000)]
train(DataLoader(texts, 8, shuffle=True, collate_fn=collate))
"""


@pytest.mark.parametrize(
    ("work", "detail"),
    [
        ("[encode(text) for text in texts]", "collate function"),
        ("tokenizer.encode_batch(texts)", "tokens"),
    ],
)
def test_the_detector_names_the_line_of_the_collate_function(run, server, work, detail):
    found = detected(run, TEXTS.format(work=work))
    file, line = found["site"].rsplit(":", 1)
    assert found["obstacle"] is None and detail in found["detail"]
    assert work in (server.folder / file).read_text().splitlines()[int(line) - 1]


@pytest.mark.parametrize(
    "work", ["[encode(text + str(random.random())) for text in texts]", "encode(' '.join(texts))"]
)
def test_work_that_no_epoch_repeats_is_not_offered(run, work):
    found = detected(run, TEXTS.format(work=work))
    assert "no part" in found["obstacle"] and not found["step_s"]


PROVEN = """
from autotune_harness.standalone.sample_cache import cache_of, cache_samples
class Pictures(Dataset):
    def __len__(self):
        return 4000
    def __getitem__(self, index):
        return torch.full((1000,), index)[:500]
loader = cache_samples(DataLoader(Pictures(), 50, shuffle={shuffle}), 5_000_000)
for epoch in range(2):
    for _ in loader:
        learn(table(4)[:])
say(cache_of(loader).store.hits)
"""


@pytest.mark.parametrize(("shuffle", "hits", "told"), [(True, 0.3, None), (False, 1.0, 0.3)])
def test_the_proof_times_the_true_share_of_hits_or_else_tells_it(run, shuffle, hits, told):
    plan = PROOF | {"repeats_samples": True}
    trial = run(PROVEN.format(shuffle=shuffle), steps=None, options={"proof": plan})
    (passes,) = trial.side["passes"]
    # The warm-up's batches are the same on both sides, so the cache holds all their samples.
    mixed = passes["timed"][1]["real_batches"] - SPAN["warm_up"]
    assert (trial.said[0] / 50 - SPAN["warm_up"]) / mixed == pytest.approx(hits, abs=0.05)
    assert passes["cached_share"] == (told and pytest.approx(told, abs=0.02))
