"""The sample cache, as a patch holds it, gives the original's samples and draws, and saves work."""

import copy
import importlib.util
import os
import pickle
import random
import sys
import tempfile
import time

import numpy as np
import pytest
import torch
from autotune_harness.patch import joined_modules
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset, random_split
from torchvision import datasets, transforms, tv_tensors
from torchvision.transforms import v2

# The cache reads bytecode and syntax trees, which differ between versions of Python.
pytestmark = pytest.mark.newest_python

LENGTH, EPOCHS = 64, 6
# A file's position counts the calls in all workers, and is no state of a data set.
COUNTER = tempfile.mkstemp()[0]
STRENGTH = 1.0


@pytest.fixture(scope="module")
def fixes(tmp_path_factory):
    path = tmp_path_factory.mktemp("project") / "autotune_fixes.py"
    path.write_text(joined_modules.join({"sample_cache", "whole_batches"}))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # No check comes by the clock, so the counts of calls do not depend on the machine.
    module.CHECK_PERIOD_OVER_COST = 1e9
    yield module
    del sys.modules["autotune_fixes"]


def costly(index):
    os.lseek(COUNTER, 1, os.SEEK_CUR)
    return torch.arange(24.0).view(2, 4, 3).permute(2, 0, 1) + index


def digest(value):
    if isinstance(value, dict):
        return {key: digest(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(digest, value)]
    if isinstance(value, np.ndarray):
        return [value.dtype, value.size and value.strides, value.tolist()]
    if torch.is_tensor(value):
        return [type(value).__name__, str(value.dtype), value.stride(), value.tolist()]
    return value


def train(loader, before_epoch, after_step, epochs):
    """All that the script could notice, and how often `costly` has run."""
    seen = []
    os.lseek(COUNTER, 0, os.SEEK_SET)
    for epoch in range(epochs):
        before_epoch(loader.dataset, epoch)
        for step, batch in enumerate(loader):
            seen.append([digest(batch), random.random(), np.random.rand(), torch.rand(1).item()])
            after_step(loader.dataset, epoch, step)
    return seen, os.lseek(COUNTER, 0, os.SEEK_CUR)


@pytest.fixture
def compare(fixes):
    """Gives the share of the costly calls that remain, once all else is found to be the same."""

    def compare(make, before_epoch=None, after_step=None, epochs=EPOCHS, fix=None, **options):
        runs = []
        # The calls are counted through a file that only forked workers inherit.
        options["multiprocessing_context"] = "fork" if options.get("num_workers") else None
        # Earlier caches would count towards this one's limit.
        fixes.FETCH_FIXES.clear()
        for wrap in (lambda loader: loader, fix or fixes.cache_samples):
            random.seed(0), np.random.seed(0), torch.manual_seed(0)
            compare.loader = wrap(DataLoader(make(), 8, shuffle=True, **options))
            events = (each or (lambda *_: None) for each in (before_epoch, after_step))
            runs.append(train(compare.loader, *events, epochs))
        (plain, plain_calls), (fixed, calls) = runs
        assert fixed == plain
        compare.cache = fixes.cache_of(compare.loader)
        return calls / max(plain_calls, 1)

    yield compare
    # Persistent workers take seconds to end if the garbage collector is left to find their loader.
    vars(compare).clear()


class Data(Dataset):
    shift, transform = 0, None

    def __len__(self):
        return LENGTH

    def __getitem__(self, i):
        x = costly(i) + self.shift * STRENGTH
        if self.transform is not None:
            x = self.transform(x)
        return x, i % 2


def having(kind=Data, **attributes):
    def make():
        dataset = kind()
        vars(dataset).update(copy.deepcopy(attributes))
        return dataset

    return make


class Mixed(Data):
    def __getitem__(self, i):
        x = costly(i).numpy()
        return {"x": x, "name": f"row {i}", "mask": tv_tensors.Mask(x[0].copy()), "none": x[:0]}


class RandomTail(Data):
    def __getitem__(self, i):
        x, label = costly(i), i % 2
        if random.random() < 0.5:
            x += np.random.rand()
        return x, label


class RareRandom(Data):
    def __getitem__(self, i):
        x = costly(i)
        if i == 61:
            x = x + torch.randn(4)
        return x


class RareFromTheStart(Data):
    def __getitem__(self, i):
        return costly(i + (random.random() if i == 61 else 0))


class OwnGenerator(Data):
    def __getitem__(self, i):
        x = costly(i)
        rng = self.rng
        return x + rng.random()


class SavesGenerator(Data):
    def __getitem__(self, i):
        x = costly(i)
        state = torch.get_rng_state()
        x = x + torch.rand(1)
        torch.set_rng_state(state)
        return x, torch.rand(1)


class Reseeds(Data):
    def __getitem__(self, i):
        x = costly(i)
        np.random.seed(0)
        return x + np.random.rand()


class TwoViews(Data):
    def __getitem__(self, i):
        whole = costly(i)
        part = whole[0]
        whole += torch.rand(1)
        return part


class Inherits(Data):
    def __init__(self):
        self.__scale = 2

    def __getitem__(self, i):
        x, label = super().__getitem__(i)
        rows = [each * self.__scale + label for each in x]
        return rows[random.randrange(3)]


class OpensLate(Data):
    table = None

    def __getitem__(self, i):
        if self.table is None:
            self.table = {"noise": 0.5}
        x = costly(i)
        return x + random.random() * self.table["noise"]


class ReadsBatches(Data):
    def __getitems__(self, indices):
        return [costly(each) for each in indices]


class Steps:
    def __init__(self, steps):
        self.transforms = steps

    def __call__(self, value):
        for step in self.transforms:
            value = step(value)
        return value


class StartsWithPipeline(Data):
    def __getitem__(self, i):
        return self.transform(i), i % 2


def shake(x):
    return x.add_(torch.rand(1))


STEPS = [costly, torch.sqrt, shake, torch.neg]
CACHED = {
    "tensors": Data,
    "text, arrays and masks": Mixed,
    "a random tail that works in place": RandomTail,
    "one sample with a random tail": RareRandom,
    "one sample that is random throughout": RareFromTheStart,
    "a generator of numpy's": having(OwnGenerator, rng=np.random.default_rng(0)),
    "a generator of Python's": having(OwnGenerator, rng=random.Random(0)),
    "a generator's state that is put back": SavesGenerator,
    "the same seed for each sample": Reseeds,
    "two views of one tensor": TwoViews,
    "a subclass": Inherits,
    "something opened on first use": OpensLate,
    "whole batches": ReadsBatches,
    "Compose": having(StartsWithPipeline, transform=transforms.Compose(STEPS)),
    "nested v2.Compose": having(StartsWithPipeline, transform=v2.Compose([v2.Compose(STEPS)])),
    "the user's own pipeline": having(StartsWithPipeline, transform=Steps(STEPS)),
    "random_split": lambda: random_split(RandomTail(), [60, 4])[0],
    "ConcatDataset": lambda: ConcatDataset([Subset(Data(), range(40)), RandomTail()]),
}


@pytest.mark.parametrize("case", CACHED)
def test_the_steady_part_of_each_sample_is_computed_about_once(compare, case):
    assert compare(CACHED[case], collate_fn=list if "masks" in case else None) < 0.6
    assert compare.cache.is_active and compare.cache.store.samples >= 59


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("kind", [RandomTail, OpensLate, RareRandom])
def test_workers_share_one_cache_in_every_epoch(compare, kind, persistent):
    assert compare(kind, num_workers=2, persistent_workers=persistent) < 0.45
    assert compare.cache.store.samples == LENGTH


def test_a_collate_function_may_change_its_samples_in_place(compare):
    assert compare(Data, collate_fn=lambda rows: [x.mul_(2) for x, _ in rows]) < 0.4


class Seeded(Data):
    def __getitem__(self, i):
        return costly(i + torch.initial_seed() % 7)


class ByWorker(Data):
    def __getitem__(self, i):
        return costly(i + torch.utils.data.get_worker_info().id)


class Waits(Data):
    def __getitem__(self, i):
        costly(i)
        return torch.rand(2)


class Counts(Data):
    def __getitem__(self, i):
        self.shift += i == 61
        return costly(i + self.shift)


class PadsBatches(Data):
    def __getitems__(self, indices):
        return [costly(each + max(indices)) for each in indices]


class Consumes(Data):
    def __getitem__(self, i):
        return costly(next(self.numbers))


NOT_CACHED = {
    "one of several steps": having(
        StartsWithPipeline, transform=transforms.RandomChoice([costly, lambda i: -costly(i)])
    ),
    "the worker's seed": Seeded,
    "the worker's number": ByWorker,
    "only an effect before a random line": Waits,
    "a count of a rare sample": Counts,
    "the rest of the batch": PadsBatches,
    "an iterator": having(Consumes, numbers=iter(range(10**6))),
}


@pytest.mark.parametrize("case", NOT_CACHED)
def test_what_a_cache_would_change_is_not_cached(compare, case):
    compare(NOT_CACHED[case], num_workers=2 * ("worker" in case))
    assert not compare.cache.is_active


def test_a_rare_sample_with_a_generator_of_its_own_stays_random(fixes):
    class Fresh(Data):
        def __getitem__(self, i):
            return i + (np.random.default_rng().random() if i == 61 else 0.0)

    loader = fixes.cache_samples(DataLoader(Fresh(), 8))
    assert len({each for _ in range(5) for batch in loader for each in batch.tolist()}) == 63 + 5
    assert fixes.cache_of(loader).store.samples == 63


@pytest.mark.parametrize("held_open", [False, True])
def test_a_rare_sample_that_writes_does_so_in_every_epoch(fixes, tmp_path, held_open):
    class Logs(Data):
        def __getitem__(self, i):
            if i == 61 and self.file:
                self.file.write(b"x")
            elif i == 61:
                with open(tmp_path / "log", "ab") as file:
                    file.write(b"x")
            return i

    with open(tmp_path / "log", "ab") as file:
        dataset = Logs()
        dataset.file = file if held_open else None
        loader = fixes.cache_samples(DataLoader(dataset, 8))
        assert sum(len(list(loader)) for _ in range(5)) == 40
    assert (tmp_path / "log").read_text() == "xxxxx" and fixes.cache_of(loader).store.samples == 63


class Labelled(Data):
    def __init__(self):
        self.labels = [0] * 100_000

    def __getitem__(self, i):
        return costly(i), self.labels[77_776 + i]


def set_strength(_dataset, on):
    global STRENGTH
    STRENGTH = 2.0 if on else 1.0


CHANGES = {
    "an attribute": (Data, lambda data, on: on and setattr(data, "shift", 1)),
    "a transform": (Data, lambda data, on: on and setattr(data, "transform", shake)),
    "a global": (having(shift=1), set_strength),
    "one label of many": (Labelled, lambda data, on: data.labels.__setitem__(77_778, int(on))),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("case", CHANGES)
def test_a_late_change_empties_the_cache_which_then_fills_again(compare, case, workers):
    make, change = CHANGES[case]
    left = compare(make, lambda data, n: change(data, n >= 7), epochs=10, num_workers=workers)
    assert left < 0.4 and compare.cache.store.samples == LENGTH


def test_a_change_between_two_steps_reaches_the_next_batch(compare):
    def change(data, epoch, step):
        data.shift = int((epoch, step) >= (2, 3))

    assert compare(having(shift=0), after_step=change) < 0.6


class Relabelled(Data):
    def __getitem__(self, i):
        return costly(i), self.labels[20_000 + i]


@pytest.mark.parametrize("table", [list, np.array, lambda labels: dict(enumerate(labels))])
def test_labels_that_are_edited_in_place_within_an_epoch_reach_the_next_batch(compare, table):
    def relabel(data, epoch, step):
        for index in range(LENGTH) if (epoch, step) == (7, 2) else ():
            data.labels[20_000 + index] = 1

    make = having(Relabelled, labels=table([0] * 21_000))
    assert compare(make, after_step=relabel, epochs=10) < 0.4


def test_validation_on_the_same_data_set_within_an_epoch_leaves_no_samples_behind(compare):
    def validate(data, epoch, step):
        if (epoch, step) == (4, 2):
            data.transform = None
            list(DataLoader(data, 8))
            data.transform = shake

    assert compare(having(transform=shake), after_step=validate) < 0.7


def test_samples_follow_the_weights_of_a_model_that_the_data_set_calls(compare):
    class Taught(Data):
        def __init__(self):
            self.teacher = torch.nn.Linear(4, 1).requires_grad_(False)

        def __getitem__(self, i):
            return self.teacher(costly(i))

    def update(data, epoch, step):
        if (epoch, step) == (4, 2):
            data.teacher.weight.add_(1)

    assert compare(Taught, after_step=update) < 0.6


def test_a_method_of_the_model_in_training_may_prepare_the_samples(compare):
    class Model(torch.nn.Linear):
        def prepare(self, x):
            return x / 2

    def update(data, _epoch, _step):
        data.transform.__self__.weight.detach().add_(1)

    assert compare(having(transform=Model(1, 1).prepare), after_step=update) < 0.4


def test_a_change_that_no_state_shows_is_seen_in_the_next_epochs_first_sample(compare):
    class Typed(Data):
        def __getitem__(self, i):
            return costly(i)

    def change(_data, epoch):
        torch.set_default_dtype(torch.float64 if epoch == 4 else torch.float32)

    compare(Typed, change)
    assert compare.cache.why_off == "the data set now gives other samples"


def test_samples_that_turn_random_with_no_change_of_state_are_no_longer_cached(compare):
    class Noisy(Data):
        def __getitem__(self, i):
            return costly(i + (0 if torch.is_grad_enabled() else random.random()))

    with torch.enable_grad():
        compare(Noisy, lambda _data, epoch: torch.set_grad_enabled(epoch < 4))
    assert compare.cache.why_off == "the data set now gives other samples"


def test_the_caches_of_two_stages_share_one_limit(fixes):
    fixes.FETCH_FIXES.clear()
    loaders = [fixes.cache_samples(DataLoader(Data(), 8), 30_000) for _ in range(2)]
    assert digest(list(loaders[0])) == digest(list(loaders[1]))
    first, second = (fixes.cache_of(each).store for each in loaders)
    assert first.samples == LENGTH > second.samples > 0
    assert first.size_bytes + second.size_bytes <= 30_000


def test_a_data_set_that_keeps_changing_turns_the_cache_off_with_one_message(compare, capsys):
    compare(Data, lambda data, epoch: setattr(data, "shift", epoch))
    assert capsys.readouterr().err.count("cache is off from here on") == 1


def test_a_change_in_shared_memory_reaches_persistent_workers(compare):
    def make():
        dataset = Data()
        dataset.shift = torch.zeros(1).share_memory_()
        return dataset

    compare(make, lambda data, n: data.shift.fill_(n // 4), num_workers=1, persistent_workers=True)


def by_torchvision(path):
    return bytes(torch.ops.image.read_file(path).tolist())


def by_python(path):
    with open(path, "rb") as file:
        return file.read()


def if_present(path):
    return b"refined" if os.path.exists(path + ".refined") else b""


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("read", [by_python, by_torchvision, if_present])
def test_a_sample_is_read_again_once_its_file_changes(compare, tmp_path, read, workers):
    class Files(Data):
        def __getitem__(self, i):
            return costly(i), read(f"{tmp_path}/{i}")

    def write(_data, epoch):
        if epoch == 0:
            (tmp_path / "61.refined").unlink(missing_ok=True)
            for index in range(LENGTH):
                (tmp_path / str(index)).write_text("old")
            # Nothing is stored from a file that has only just been written.
            time.sleep(0.1)
        if epoch == 4:
            (tmp_path / "61").write_text("new")
            (tmp_path / "61.refined").touch()

    assert compare(Files, write, num_workers=workers, persistent_workers=workers > 0) < 0.5


def test_a_file_that_stays_open_is_followed_too(compare, tmp_path):
    class Mapped(Data):
        def __init__(self):
            np.save(tmp_path / "shifts.npy", np.zeros(1, "f4"))
            time.sleep(0.1)
            self.shifts = np.load(tmp_path / "shifts.npy", mmap_mode="r")

        def __getitem__(self, i):
            return costly(i) + float(self.shifts[0])

    def write(_data, epoch):
        if epoch == 5:
            with open(tmp_path / "shifts.npy", "r+b") as file:
                np.save(file, np.ones(1, "f4"))

    assert compare(Mapped, write) < 0.6


def photos(folder):
    (folder / "class").mkdir()
    for index in range(16):
        pixels = np.random.default_rng(index).integers(0, 255, (32, 48, 3), dtype="u1")
        Image.fromarray(pixels).save(folder / "class" / f"{index}.jpg")
    time.sleep(0.1)


def test_an_image_folder_keeps_its_decoded_images_and_its_random_crops(compare, tmp_path):
    photos(tmp_path)
    steps = [transforms.Resize(16), transforms.RandomCrop(8), transforms.ToTensor()]
    compare(lambda: datasets.ImageFolder(tmp_path, transforms.Compose(steps)))
    assert compare.cache.store.samples == 16 and compare.cache.store.hits > 48
    # The resized images, and not the whole ones too.
    assert compare.cache.store.size_bytes < 16 * 32 * 48 * 3


def test_an_image_is_not_decoded_before_the_script_has_chosen_how(compare, tmp_path):
    class Drafts(Data):
        def __getitem__(self, i):
            image = Image.open(tmp_path / "class" / f"{i % 16}.jpg")
            image.draft("RGB", (12, 8))
            return np.array(image)

    photos(tmp_path)
    compare(Drafts)
    assert compare.cache.store.samples == LENGTH


def test_a_view_is_stored_without_the_rest_of_its_memory(compare):
    class Slices(Data):
        def __getitem__(self, i):
            return torch.ones(LENGTH, 1000)[i, :4], np.ones((LENGTH, 1000))[:4, i]

    compare(Slices)
    assert compare.cache.store.samples == LENGTH and compare.cache.store.size_bytes < LENGTH * 1000


def test_the_cache_stays_within_its_limit_and_within_free_memory(compare, fixes, monkeypatch):
    assert compare(Data, fix=lambda loader: fixes.cache_samples(loader, 12_000)) < 0.9
    assert compare.cache.store.size_bytes <= 12_000
    assert 0 < compare.cache.store.samples < LENGTH
    monkeypatch.setattr(fixes, "host_memory", lambda: fixes.HostMemory(1 << 40, 20_000))
    compare(Data)
    assert compare.cache.store.samples > 0 and compare.cache.store.size_bytes <= 10_000


def test_nothing_is_read_early_and_the_data_set_is_left_as_it_was(fixes):
    dataset = having(shift=1)()
    before = pickle.dumps(dataset)
    os.lseek(COUNTER, 0, os.SEEK_SET)
    loader = fixes.cache_samples(DataLoader(dataset, 8))
    assert os.lseek(COUNTER, 0, os.SEEK_CUR) == 0
    next(iter(loader))
    assert fixes.cache_of(loader).store.samples == 8
    assert loader.dataset is dataset and pickle.dumps(dataset) == before
    # As a framework builds it anew.
    assert fixes.cache_of(DataLoader(dataset, 4)) is fixes.cache_of(loader)
    assert fixes.cache_of(DataLoader(copy.copy(dataset))) is None
    key = fixes.SampleCache, id(dataset)
    del loader, dataset
    assert key not in fixes.FETCH_FIXES


class Rows(Data):
    x = np.arange(LENGTH * 4.0).reshape(LENGTH, 4)

    def __getitem__(self, i):
        if torch.is_tensor(i):
            i = i.tolist()
        return {"x": self.transform(self.x[i]) if self.transform else self.x[i], "y": self.x[i, 0]}


class RareRow(Rows):
    def __getitem__(self, i):
        return self.x[i] + (random.random() if i in (60, 61) else 0)


@pytest.mark.parametrize(
    ("make", "change", "stays_on"),
    [
        (Rows, None, True),
        (lambda: torch.utils.data.TensorDataset(torch.rand(LENGTH, 5)[:, :3]), None, True),
        (RareRow, None, False),
        (Rows, lambda x: x / 2, True),
        (Rows, lambda x: x / x.max(), False),
        (Rows, lambda x: x + random.random(), False),
    ],
)
def test_whole_batches_are_fetched_only_while_they_stay_the_same(
    compare, fixes, make, change, stays_on
):
    def late(data, epoch, step):
        if (epoch, step) == (4, 2):
            data.transform = change

    compare(make, after_step=late, fix=fixes.fetch_whole_batches)
    assert fixes.whole_batches_of(compare.loader).is_active == stays_on
