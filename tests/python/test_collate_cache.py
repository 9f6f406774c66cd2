"""The cache keeps what a collate function repeats, and changes no batch and no random draw."""

import functools
import gc
import importlib.util
import itertools
import os
import pickle
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import transformers
from autotune_harness.knobs.cache.size import share_that_fits
from autotune_harness.patch import joined_modules
from tokenizers import Encoding, Tokenizer, models, pre_tokenizers, processors, trainers
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

# The cache reads bytecode and syntax trees, which differ between versions of Python.
pytestmark = pytest.mark.newest_python

MODULES = {"sample_cache", "cached_sites", "cached_tokens"}
LENGTH, EPOCHS = 64, 6
_SOURCE = random.Random(0)
WORDS = ["".join(_SOURCE.choices("abcdefghijklmnop", k=_SOURCE.randint(2, 7))) for _ in range(500)]
TEXTS = [" ".join(_SOURCE.choices(WORDS, k=_SOURCE.randint(3, 20))) for _ in range(LENGTH)]
ROWS = [(text, index % 2) for index, text in enumerate(TEXTS)]
# A file's position counts the calls in all workers, and is no state of a collate function.
COUNTER = tempfile.mkstemp()[0]
SHIFT = 0


@pytest.fixture(scope="module")
def fixes(tmp_path_factory):
    path = tmp_path_factory.mktemp("project") / "autotune_fixes.py"
    path.write_text(joined_modules.join(MODULES))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # Nothing is decided by the clock, so the counts of calls do not depend on the machine.
    module.CHECK_PERIOD_OVER_COST = module._RESULT_CHECK_PERIOD_OVER_COST = 1e9
    module._TRIVIAL_READ_S = 1e9
    module._LEAST_CALL_S = module._LEAST_SPEEDUP = 0
    # The checks would outweigh a data set as small as these.
    module._REPEATED_CALLS = 4
    yield module
    del sys.modules["autotune_fixes"]


@pytest.fixture(autouse=True)
def no_earlier_cache(fixes):
    fixes.FETCH_FIXES.clear()


def cached(fixes, loader, limit_bytes=None):
    for add in (fixes.cache_samples, fixes.cache_tokens, fixes.cache_collate_calls):
        add(loader, limit_bytes)
    return loader


def collate_cache(fixes, loader):
    return fixes.FETCH_FIXES[fixes.CollateCache, id(loader.dataset)]


def encode(text):
    os.lseek(COUNTER, 1, os.SEEK_CUR)
    return [SHIFT + ord(letter) for letter in text[::3]]


def padded(rows):
    return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def digest(value):
    if isinstance(value, transformers.BatchEncoding):
        return [digest(value.data), digest(value.encodings)]
    if isinstance(value, dict):
        return {key: digest(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(digest, value)]
    if hasattr(value, "word_ids"):
        return [len(value), value.ids, value.tokens, value.offsets, value.sequence_ids]
    if torch.is_tensor(value):
        return [str(value.dtype), value.stride(), value.tolist()]
    return value.tolist() if isinstance(value, np.ndarray) else value


@pytest.fixture
def compare(fixes, monkeypatch):
    """Gives the share of the costly calls that remain, once all else is found to be the same."""
    encode_batch = Tokenizer.encode_batch

    @functools.wraps(encode_batch)
    def counted(tokenizer, texts, **options):
        os.lseek(COUNTER, len(texts), os.SEEK_CUR)
        return encode_batch(tokenizer, texts, **options)

    monkeypatch.setattr(Tokenizer, "encode_batch", counted)

    def compare(make, data=ROWS, at_step=None, limit_bytes=None, **options):
        runs = []
        options["multiprocessing_context"] = "fork" if options.get("num_workers") else None
        for is_cached in (False, True):
            fixes.FETCH_FIXES.clear()
            random.seed(0), np.random.seed(0), torch.manual_seed(0)
            collate, seen = make(), []
            loader = DataLoader(data, 8, shuffle=True, collate_fn=collate, **options)
            if is_cached:
                compare.cache = collate_cache(fixes, cached(fixes, loader, limit_bytes))
                compare.samples = fixes.cache_of(loader)
            os.lseek(COUNTER, 0, os.SEEK_SET)
            for epoch in range(EPOCHS):
                for step, batch in enumerate(loader):
                    seen.append([digest(batch), random.random(), torch.rand(1).item()])
                    if at_step:
                        at_step(collate, (epoch, step))
            calls = os.lseek(COUNTER, 0, os.SEEK_CUR)
            runs.append(([seen, digest(getattr(collate, "log", None))], calls))
        (plain, plain_calls), (with_cache, calls) = runs
        assert with_cache == plain
        assert Tokenizer.encode_batch is counted
        return calls / max(plain_calls, 1)

    yield compare
    vars(compare).clear()


def in_a_comprehension(batch):
    return padded([encode(text) for text, _ in batch]), torch.tensor([y for _, y in batch])


def in_a_loop(batch):
    rows, offsets = [], [0]
    for text, _ in batch:
        ids = torch.tensor(encode(text), dtype=torch.int64)
        rows.append(ids)
        offsets.append(ids.size(0))
    return torch.cat(rows), torch.tensor(offsets[:-1]).cumsum(0)


def by_place(batch):
    return padded([encode(batch[place][0]) for place in range(len(batch))])


def through_map(batch):
    texts, _ = zip(*batch)
    return padded(list(map(encode, texts)))


def with_an_inner_function(batch):
    def row(text):
        return [1, *encode(text)]

    return padded([row(text) for text, _ in batch])


def masks_in_place(batch):
    rows = [torch.tensor(encode(text)) for text, _ in batch]
    for row in rows:
        row[torch.rand(len(row)) < 0.3] = 0
    return padded(rows)


def drop_words(text):
    ids = encode(text)
    return [each for each in ids if random.random() > 0.2] or [0]


def pads_by_hand(batch):
    rows = [encode(text) for text, _ in batch]
    longest = max(map(len, rows))
    return torch.stack([torch.tensor(row + [0] * (longest - len(row))) for row in rows])


def rarely_random(text):
    return encode(text) + ([random.randrange(99)] if text == TEXTS[61] else [])


def with_options(batch, limit, table):
    return padded([[table[each] for each in encode(text)[:limit]] for text, _ in batch])


class Collator:
    limit = 99

    def __init__(self):
        self.log, self.generator = [], random.Random(0)

    def __call__(self, batch):
        self.log.append(len(batch))
        return padded([self.row(text) for text, _ in batch]) * len(self.log)

    def row(self, text):
        return encode(text)[: self.limit]


class Subclass(Collator):
    def __call__(self, batch):
        return super().__call__(batch) + 1

    @staticmethod
    def row(text):
        return encode(text)


class OwnGenerator(Collator):
    def row(self, text):
        return [each + self.generator.randrange(9) for each in encode(text)]


def of_each(function):
    return lambda: lambda batch: padded([function(text) for text, _ in batch])


CACHED = {
    "a comprehension": lambda: in_a_comprehension,
    "a loop": lambda: in_a_loop,
    "samples taken by their place": lambda: by_place,
    "map": lambda: through_map,
    "an inner function": lambda: with_an_inner_function,
    "random masking in place": lambda: masks_in_place,
    "padding by hand": lambda: pads_by_hand,
    "a function with a random tail": of_each(drop_words),
    "one random sample": of_each(rarely_random),
    "a partial": lambda: functools.partial(
        with_options, limit=9, table={n: -n for n in range(999)}
    ),
    "a collator that counts its batches": Collator,
    "a subclass": Subclass,
    "a generator of its own": OwnGenerator,
    "the Trainer's wrapper": lambda: transformers.trainer_utils.RemoveColumnsCollator(
        in_a_loop, []
    ),
}


@pytest.mark.parametrize("case", CACHED)
def test_the_work_on_each_sample_is_done_about_once(compare, case):
    assert compare(CACHED[case]) < 0.35 and compare.cache.is_active


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_share_the_results_in_every_epoch(compare, persistent):
    assert compare(lambda: masks_in_place, num_workers=2, persistent_workers=persistent) < 0.35


@dataclass
class Example:
    text: str
    noise: float


class Examples(Dataset):
    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        return Example(TEXTS[index], random.random())

    def collate(self, batch):
        return padded([encode(each.text) for each in batch]), [each.noise for each in batch]


def test_the_steady_field_of_a_random_sample_is_enough(compare):
    data = Examples()
    assert compare(lambda: data.collate, data) < 0.35 and compare.cache.is_active


def test_texts_that_are_in_memory_already_are_not_stored_as_samples(compare):
    assert compare(lambda: in_a_loop, torch.utils.data.Subset(ROWS, range(LENGTH))) < 0.35
    assert not compare.samples.is_active and compare.samples.why_off is None


class GrowsVocabulary(Collator):
    def __init__(self):
        self.log = {}

    def row(self, text):
        return [self.log.setdefault(word, len(self.log)) for word in text.split()]


class CountsWords(Collator):
    def __init__(self):
        self.log = dict.fromkeys([*WORDS, *range(30_000)], 0)

    def __call__(self, batch):
        return padded([self.row(text) for text, _ in batch])

    def row(self, text):
        for word in text.split():
            self.log[word] += 1
        return encode(text)


class GrowsQuietly(GrowsVocabulary):
    __call__ = CountsWords.__call__


class LogsOneSample(Collator):
    __call__ = CountsWords.__call__

    def row(self, text):
        if text == TEXTS[61]:
            self.log.append(text)
        return encode(text)


class SwitchesForEachSample(Collator):
    def __call__(self, batch):
        rows = []
        for text, _ in batch:
            self.limit = random.choice([2, 99])
            rows.append(self.row(text))
        self.limit = 99
        return padded(rows)


class Numbers(Collator):
    def __init__(self):
        self.log, self.numbers = [], itertools.count()

    def row(self, text):
        return [*encode(text), next(self.numbers)]


def bucket_of(buckets, text):
    return buckets[len(encode(text)) % 2]


def fills_buckets(batch):
    sizes = []
    for text, _ in batch:
        buckets = [[], []]
        bucket = bucket_of(buckets, text)
        bucket.append(text)
        sizes.append(list(map(len, buckets)))
    return sizes


def note_length(lengths, text):
    lengths.append(len(text))
    return encode(text)


def changes_an_argument(batch):
    seen = []
    for text, _ in batch:
        lengths = []
        row = note_length(lengths, text)
        seen.append((row, lengths))
    return seen


def by_seed(text):
    return encode(text + str(torch.initial_seed()))


def may_lack_a_variable(batch):
    if len(batch) > 99:
        extra = "x"
    return padded([encode(text + extra if len(text) > 999 else text) for text, _ in batch])


HARMFUL = {
    "a vocabulary that grows": GrowsQuietly,
    "counts in a large table": CountsWords,
    "a log of one sample": LogsOneSample,
    "a setting for each sample": SwitchesForEachSample,
    "an iterator": Numbers,
    "a result that is part of an argument": lambda: fills_buckets,
    "an argument that is changed": lambda: changes_an_argument,
    "the worker's seed": of_each(by_seed),
    "a variable with no value": lambda: may_lack_a_variable,
}


@pytest.mark.parametrize("case", HARMFUL)
def test_what_is_stateful_gives_what_it_gave(compare, case):
    compare(HARMFUL[case], num_workers=2 * ("worker" in case))
    assert compare.cache.is_active


def test_random_numbers_that_no_generator_shows_are_not_kept(fixes):
    def collate(batch):
        return [hash((text, time.perf_counter_ns())) for text, _ in batch]

    loader = cached(fixes, DataLoader(ROWS, 8, collate_fn=collate))
    assert len({each for _ in range(3) for batch in loader for each in batch}) == 3 * LENGTH


def set_shift(_collate, place):
    global SHIFT
    SHIFT = int((2, 3) <= place < (EPOCHS - 1, 7))


def set_limit(collate, place):
    collate.limit = 3 if place >= (2, 3) else 99


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("change", [set_shift, set_limit])
def test_a_late_change_reaches_the_batches_as_before(compare, change, workers):
    assert compare(Collator, at_step=change, num_workers=workers) < 0.55


def test_a_result_is_computed_again_once_its_file_changes(compare, tmp_path):
    def read(text):
        return encode((tmp_path / text[:20]).read_text())

    def make():
        for text in TEXTS:
            (tmp_path / text[:20]).write_text(text)
        # Nothing is stored from a file that has only just been written.
        time.sleep(0.1)
        return of_each(read)()

    def write(_collate, place):
        if place == (3, 7):
            (tmp_path / TEXTS[61][:20]).write_text("new")

    assert compare(make, at_step=write) < 0.35


def test_an_error_has_the_users_line_and_the_functions_are_left_as_they_were(fixes):
    code = in_a_loop.__code__
    loader = cached(fixes, DataLoader([*ROWS[:12], (None, 0)], 8, collate_fn=in_a_loop))
    with pytest.raises(TypeError) as error:
        list(loader)
    lines = [str(each.statement) for each in error.traceback if each.name == "in_a_loop"]
    assert "encode(text)" in lines[0]
    assert in_a_loop.__code__ is code


def test_a_list_that_the_script_has_dropped_loses_its_cache(fixes):
    loader = cached(fixes, DataLoader(list(ROWS), 8, collate_fn=in_a_loop))
    list(loader)
    key = fixes.CollateCache, id(loader.dataset)
    list(DataLoader(ROWS, 8))
    assert key in fixes.FETCH_FIXES
    del loader
    gc.collect()
    list(DataLoader(ROWS, 8))
    assert key not in fixes.FETCH_FIXES


def backend(model=None):
    tokenizer = Tokenizer(model or models.BPE(unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    special = ["?", "_", "[", "]", "#"]
    if model is None:
        trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=special, show_progress=False)
        tokenizer.train_from_iterator(WORDS, trainer)
    marks = [("[", 2), ("]", 3)]
    tokenizer.post_processor = processors.TemplateProcessing("[ $A ]", "[ $A ] $B:1 ]:1", marks)
    return tokenizer


TRAINED = backend().to_str()


class Tokenizes:
    def __init__(self, work, **settings):
        self.work, self.backend = work, Tokenizer.from_str(TRAINED)
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=self.backend, pad_token="_", mask_token="#", **settings
        )
        self.length = 8
        self.masking = transformers.DataCollatorForLanguageModeling(self.tokenizer)

    def __call__(self, batch):
        return self.work(self, [text for text, _ in batch])


def with_masking(own, texts):
    batch = own.tokenizer(texts, padding=True, return_tensors="pt")
    batch["input_ids"], batch["labels"] = own.masking.torch_mask_tokens(batch["input_ids"])
    return batch


def source_and_target(own, texts):
    source = own.tokenizer(texts, padding=True, truncation=True, max_length=12)
    target = own.tokenizer(texts, padding="max_length", truncation=True, max_length=5)
    return source, target, [source.word_ids(place) for place in range(len(texts))]


def pads_in_the_backend(own, texts):
    own.backend.enable_padding(direction="left", pad_id=1, pad_to_multiple_of=8)
    codes = own.backend.encode_batch(texts)
    return torch.stack([torch.tensor(code.ids) for code in codes]), [
        c.attention_mask for c in codes
    ]


def edits_encodings(own, texts):
    codes = own.backend.encode_batch(texts)
    for code in codes:
        code.truncate(random.randint(2, 9))
    return [torch.tensor(code.ids) for code in codes]


def edits_lists(own, texts):
    tensors = []
    for code in own.backend.encode_batch(texts):
        tensors += [torch.tensor(code.attention_mask), torch.as_tensor(code.ids, dtype=torch.int32)]
        tensors.append(torch.tensor([float(each) for each in code.ids]))
        ids = code.ids
        ids[0] = random.randrange(9)
        tensors.append(torch.tensor(ids))
    return tensors


def calling(*_, **options):
    return lambda own, texts: own.tokenizer(texts, **options)


TOKENIZING = {
    "padded tensors": calling(padding=True, truncation=True, max_length=24, return_tensors="pt"),
    "arrays": calling(padding=True, pad_to_multiple_of=8, return_tensors="np"),
    "lists with offsets": calling(return_offsets_mapping=True, return_length=True),
    "overflowing tokens": calling(
        padding=True, truncation=True, max_length=9, stride=2, return_overflowing_tokens=True
    ),
    "pairs padded on the left": lambda own, texts: own.tokenizer(
        texts,
        [each[:9] for each in texts],
        padding=True,
        padding_side="left",
        return_tensors="pt",
        return_token_type_ids=True,
        return_special_tokens_mask=True,
    ),
    "words": lambda own, texts: own.tokenizer([*map(str.split, texts)], is_split_into_words=True),
    "single texts": lambda own, texts: padded([own.tokenizer(t)["input_ids"] for t in texts]),
    "random masking": with_masking,
    "two lengths": source_and_target,
    "the backend": lambda own, texts: [
        torch.tensor(c.ids) for c in own.backend.encode_batch(texts)
    ],
    "the backend's padding": pads_in_the_backend,
    "encodings that are edited": edits_encodings,
    "lists that are edited or converted": edits_lists,
}


@pytest.mark.parametrize("case", TOKENIZING)
def test_each_text_is_tokenized_about_once(compare, case):
    assert compare(lambda: Tokenizes(TOKENIZING[case])) < 0.3 and compare.cache.is_active


@pytest.mark.parametrize("persistent", [False, True])
def test_a_workers_batch_keeps_its_encodings(compare, persistent):
    make = functools.partial(Tokenizes, with_masking)
    assert compare(make, num_workers=2, persistent_workers=persistent) < 0.3


def test_a_batch_that_is_saved_holds_real_encodings(fixes):
    loader = cached(fixes, DataLoader(ROWS, 8, collate_fn=Tokenizes(with_masking)))
    batch = [*loader, *loader][-1]
    assert b"autotune" not in (saved := pickle.dumps(batch))
    assert digest(pickle.loads(saved).encodings) == digest(batch.encodings)


@pytest.mark.parametrize("case", ["padded tensors", "single texts", "the backend"])
def test_a_change_to_the_tokenizer_reaches_the_next_batch(compare, case):
    def change(own, place):
        if place == (2, 3):
            own.tokenizer.add_tokens(WORDS[:99])
            own.backend.enable_truncation(7)

    assert compare(lambda: Tokenizes(TOKENIZING[case]), at_step=change) < 0.55


def with_collator(make):
    def work(own, texts):
        rows = own.tokenizer(texts, truncation=True, max_length=own.length)
        return make(own.tokenizer)([{"input_ids": ids, "labels": ids} for ids in rows["input_ids"]])

    return work


@pytest.mark.parametrize(
    "work",
    [
        with_collator(transformers.DataCollatorForSeq2Seq),
        lambda own, texts: own.masking(
            [own.tokenizer(text, truncation=True, max_length=own.length) for text in texts]
        ),
    ],
)
def test_a_length_that_grows_in_a_late_epoch_reaches_the_librarys_collators(compare, work):
    def grow(own, place):
        own.length = 20 if place >= (2, 3) else 8

    assert compare(lambda: Tokenizes(work), at_step=grow) < 0.55


@pytest.mark.parametrize("singly", [False, True])
def test_dropout_that_is_turned_on_late_takes_effect_in_the_next_batch(fixes, singly):
    tokenizer = Tokenizer.from_str(TRAINED)

    def collate(batch):
        if singly:
            return [tokenizer.encode(text).tokens for text, _ in batch]
        return [code.tokens for code in tokenizer.encode_batch([text for text, _ in batch])]

    loader = cached(fixes, DataLoader(ROWS, 8, collate_fn=collate))
    batches = iter([*loader, *loader] and loader)
    before = next(batches)
    # This leaves out every merge.
    tokenizer.model.dropout = 1.0
    lengths = [
        {len(token) for row in rows for token in row} for rows in (before, *batches, *loader)
    ]
    assert max(lengths[0]) > 1 and lengths[1:] == [{1}] * 15


@pytest.mark.parametrize("singly", [False, True])
def test_a_tokenizer_with_dropout_is_not_cached(fixes, singly):
    tokenizer = Tokenizer.from_str(TRAINED)
    # So small a dropout seldom shows in a second call.
    tokenizer.model.dropout = 1e-9

    def collate(batch):
        if singly:
            return [tokenizer.encode(text).ids for text, _ in batch]
        return [code.ids for code in tokenizer.encode_batch([text for text, _ in batch])]

    loader = cached(fixes, DataLoader(ROWS, 8, collate_fn=collate))
    assert len([*loader, *loader]) == 16 and collate_cache(fixes, loader).store.samples == 0


def test_compiled_code_gets_real_encodings(compare):
    compare(lambda: Tokenizes(lambda own, texts: Encoding.merge(own.backend.encode_batch(texts))))


@pytest.mark.parametrize("work", [with_masking, TOKENIZING["single texts"]])
def test_the_part_that_fits_is_kept(compare, work):
    compare(lambda: Tokenizes(work))
    whole = compare.cache.store.size_bytes
    empty = compare.cache.store.table_bytes
    left = compare(lambda: Tokenizes(work), limit_bytes=(empty + whole) // 2)
    assert 0.45 < left < 0.8 and share_that_fits([compare.cache.store]) == pytest.approx(
        0.5, abs=0.15
    )


class Long(Dataset):
    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        return TEXTS[index] * 20, 0


def test_samples_and_results_share_one_limit(compare, fixes, monkeypatch):
    monkeypatch.setattr(fixes, "_TRIVIAL_READ_S", 0)
    compare(lambda: in_a_loop, Long(), limit_bytes=150_000)
    stores = [compare.cache.store, compare.samples.store]
    assert 140_000 < sum(each.size_bytes for each in stores) <= 150_000
    # The stores take turns by the batch, so one can be a batch ahead.
    for each in stores:
        assert each.samples == pytest.approx(LENGTH * share_that_fits(stores), abs=8)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_caches_give_their_memory_back_when_the_job_needs_it(
    compare, fixes, monkeypatch, workers
):
    monkeypatch.setattr(fixes, "_TRIVIAL_READ_S", 0)
    monkeypatch.setattr(fixes, "_LOOK_AT_MEMORY_EVERY_S", 0)
    free, stores = torch.zeros(1).share_memory_(), []
    monkeypatch.setattr(fixes, "host_memory", lambda: fixes.HostMemory(4_000_000, int(free)))

    def make():
        free[0] = 3_000_000
        return in_a_loop

    def grow(_collate, place):
        if place == (2, 0):
            stores.extend(each.store for each in fixes.FETCH_FIXES.values())
            free[0] = 100_000

    compare(make, Long(), at_step=grow, num_workers=workers)
    assert len(stores) == 2 and not compare.cache.is_active and not compare.samples.is_active
    for store in stores:
        held_bytes = 512 * os.fstat(store._block.descriptor).st_blocks
        assert held_bytes < store.size_bytes / 4


def test_a_worker_that_still_uses_a_released_store_takes_no_memory_again(fixes):
    store, entry = fixes.ResultStore(64, 1 << 20), fixes.StoredSample(0, {}, b"x" * 8192)
    keys = [fixes.key_of(bytes([number])) for number in range(64)]
    assert all(store.put_result(key, entry) for key in keys[:32])
    store.release()
    blocks = os.fstat(store._block.descriptor).st_blocks
    for index, key in enumerate(keys):
        assert store.get_result(key) is None and not store.put_result(key, entry)
        store.put(index, entry)
    assert os.fstat(store._block.descriptor).st_blocks == blocks


SPAWNS = """
import multiprocessing, re, time
from torch.utils.data import DataLoader
from autotune_fixes import cache_collate_calls
LEFT_OUT, WORD = {"a", "of", "the"}, re.compile(r"\\w+")
class Collator:
    def __init__(self):
        self.vocabulary, self.shift = {str(n): n for n in range(99)}, 0
    def row(self, text):
        time.sleep(0.002)
        words = [each for each in WORD.findall(text) if each not in LEFT_OUT]
        return [self.vocabulary[each] + self.shift for each in words]
    def __call__(self, texts):
        return [self.row(text) for text in texts]
if __name__ == "__main__":
    import autotune_fixes
    multiprocessing.set_start_method("spawn")
    texts, collate = [f"the {n}" for n in range(32)], Collator()
    loader = cache_collate_calls(DataLoader(texts, 8, num_workers=1, collate_fn=collate))
    for collate.shift in (0, 0, 5):
        assert [n for rows in loader for (n,) in rows] == [n + collate.shift for n in range(32)]
        print(autotune_fixes.caches_of(loader)[0].store.samples)
"""


def test_spawned_workers_find_the_results_of_earlier_ones_unless_the_state_differs(tmp_path):
    (tmp_path / "autotune_fixes.py").write_text(joined_modules.join(MODULES))
    (tmp_path / "train.py").write_text(SPAWNS)
    output = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, text=True)
    assert [*map(int, output.split())] == pytest.approx([32, 32, 64], abs=2)
