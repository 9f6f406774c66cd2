"""A snapshot differs exactly when something has changed that decides what a data set returns."""

import os
import types

import numpy as np
import pytest
import torch
from autotune_harness.standalone.state import StateReader, changed_paths, digests_of

STRENGTH = 0
COUNT = 200_000


class Scale:
    def __init__(self, by):
        self.by = by

    def __call__(self, value):
        return value * self.by


class Rows:
    noise = 0

    def __init__(self):
        self.weak, self.strong = Scale(1), Scale(2)
        self.transform, self.mosaic, self.unread = self.weak, True, "a"
        self.records = [(f"{index}.jpg", 0) for index in range(COUNT)]
        self.labels, self.weights = np.zeros(COUNT * 10), torch.zeros(COUNT)
        self.boxes = [{"corners": np.zeros(2)} for _ in range(100)]
        self.parts = [types.SimpleNamespace(transform=Scale(1)) for _ in range(3000)]

    def __getitem__(self, index):
        views = self.weak, self.strong, self.transform, self.parts[index].transform
        return views, self.records, self.labels, self.weights, self.boxes, self.mosaic, self.extra()

    def extra(self):
        return STRENGTH + self.noise, os.environ.get("ROWS_MODE")


@pytest.fixture
def changed(monkeypatch):
    def after(statement, whole):
        data, reader = Rows(), StateReader()
        before = digests_of(reader.read({"dataset": data}, whole))
        exec(statement, globals() | {"data": data, "patch": monkeypatch})
        return changed_paths(before, reader.read({"dataset": data}, whole))

    return after


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("statement", "path"),
    [
        ("data.mosaic = False", "dataset.mosaic"),
        ("data.strong.by = 3", "dataset.strong.by"),
        ("data.transform = data.strong", "dataset.transform"),
        ("data.weights[777] = 1", "dataset.weights"),
        ("data.labels[:] = 1", "dataset.labels"),
        ("data.records.pop()", "dataset.records"),
        ("patch.setattr(Rows, 'noise', 1)", "dataset.noise"),
        ("patch.setitem(Rows.extra.__globals__, 'STRENGTH', 1)", "STRENGTH"),
        ("patch.setenv('ROWS_MODE', 'hard')", "dataset.extra.environ['ROWS_MODE']"),
    ],
)
def test_a_change_is_named(changed, statement, path, whole):
    assert changed(statement, whole) == [path]


@pytest.mark.parametrize(
    ("statement", "path"),
    [
        ("data.labels[777] = 1", "dataset.labels"),
        ("data.records[777] = ('777.jpg', 1)", "dataset.records"),
        ("data.boxes[77]['corners'][1] = 1", "dataset.boxes"),
        ("data.parts[2777].transform.by = 2", "dataset.parts"),
    ],
)
def test_a_whole_snapshot_sees_one_element_of_many(changed, statement, path):
    assert changed(statement, whole=True) == [path]


def test_a_change_to_the_last_items_of_a_very_long_dictionary_is_seen():
    labels, reader = dict.fromkeys(range(1_200_000), 0), StateReader()
    before = digests_of(reader.read({"labels": labels}))
    labels.update(dict.fromkeys(range(1_190_000, 1_200_000), 1))
    assert changed_paths(before, reader.read({"labels": labels})) == ["labels"]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("statement", ["data.unread = None", "data.weak.by = 1", "data[0]"])
def test_what_changes_no_sample_is_no_change(changed, statement, whole):
    assert changed(statement, whole) == []
