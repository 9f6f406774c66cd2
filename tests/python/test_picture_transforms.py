"""Scaling and reordering change the transforms that they should, wherever a data set keeps them."""

import copy
import functools
import logging
import pickle

import PIL.Image
import pytest
import torch
from autotune_harness.standalone.early_resize import reorderings, resize_first, resizes_first
from autotune_harness.standalone.image_scale import ImageScale
from autotune_harness.standalone.transform_search import loading_objects
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset
from torchvision import models, transforms, tv_tensors
from torchvision.transforms import v2

VERSIONS = pytest.mark.parametrize("tv", [transforms, v2], ids=["v1", "v2"])
GLOBAL_RESIZE = transforms.Resize((32, 32))


class Pictures(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(PIL.Image.new("RGB", (90, 60), (index, 100, 200)))


class UsesAGlobal(Pictures):
    def __getitem__(self, index):
        return GLOBAL_RESIZE(super().__getitem__(index))


class OwnResize(transforms.Resize):
    pass


def halved(dataset):
    scale = ImageScale(16, 32)
    scale.apply(dataset)
    return scale


def call(picture, transform):
    return transform(picture)


@VERSIONS
def test_validations_resize_and_crop_keep_their_ratio(tv):
    resize, crop = tv.Resize(40, max_size=80), tv.CenterCrop(32)
    dataset = Pictures(tv.Compose([resize, crop]))
    scale = halved(dataset)
    assert (dataset[0].size, resize(PIL.Image.new("L", (50, 50))).size) == ((16, 16), (20, 20))
    assert resize.max_size == 40
    scale.undo()
    assert (dataset[0].size, resize.max_size) == ((32, 32), 80)
    assert vars(crop).keys() == vars(tv.CenterCrop(32)).keys()


@VERSIONS
def test_a_crop_in_the_files_own_pixels_stays(tv):
    before, after = tv.RandomCrop(32, padding=4), tv.RandomCrop(32, padding=4)
    halved(Pictures(tv.Compose([before, tv.Compose([tv.Resize(32)]), after])))
    assert (before.size, after.size) == ((32, 32), (16, 16))
    assert [torch.tensor(each.padding).max() for each in (before, after)] == [4, 2]


@pytest.mark.parametrize(
    "hold",
    [
        lambda resize: Subset(Pictures(resize), [0]),
        lambda resize: ConcatDataset([Pictures(resize) for _ in range(200)]),
        lambda resize: Pictures(lambda picture: resize(picture)),
        lambda resize: Pictures(functools.partial(call, transform=resize)),
        lambda resize: Pictures(transforms.Lambda(resize.forward)),
        lambda resize: Pictures(nn.Sequential(resize)),
        lambda resize: Pictures(transforms.RandomChoice([resize, copy.copy(resize)])),
        lambda resize: Pictures(OwnResize(resize.size)),
    ],
)
def test_a_resize_is_found_and_scaled_once(hold):
    dataset = hold(transforms.Resize((32, 32)))
    halved(dataset)
    halved(dataset)
    assert dataset[0].size == (16, 16)


def test_a_global_transform_is_found():
    dataset = UsesAGlobal(lambda picture: picture)
    scale = halved(dataset)
    assert dataset[0].size == (16, 16)
    scale.undo()


def test_the_transforms_of_pretrained_weights_are_scaled():
    dataset = Pictures(models.ResNet18_Weights.DEFAULT.transforms())
    ImageScale(112, 224).apply(dataset)
    assert (dataset[0].shape, dataset.transform.resize_size) == ((3, 112, 112), [128])


def test_a_copy_is_not_scaled_again_but_a_new_length_is():
    dataset = Pictures(transforms.Resize((32, 32)))
    halved(dataset)
    dataset = pickle.loads(pickle.dumps(dataset))
    halved(dataset)
    assert dataset[0].size == (16, 16)
    dataset.transform.size = (48, 48)
    halved(dataset)
    assert dataset[0].size == (24, 24)


def test_the_search_does_not_spread_through_libraries():
    dataset = Pictures(transforms.Resize(32))
    dataset.library, dataset.log = torch, logging.getLogger("data")
    dataset.samples = [(f"{index}.jpg", index) for index in range(1000)]
    assert len(loading_objects(dataset)) < 50


def test_a_resize_in_a_model_stays():
    dataset = Pictures(transforms.Resize(32))
    dataset.teacher = nn.Sequential(transforms.Resize(32), nn.Conv2d(3, 3, 1))
    halved(dataset)
    assert (dataset.transform.size, dataset.teacher[0].size) == (16, 32)


def names(compose):
    return [type(step).__name__ for step in compose.transforms]


@VERSIONS
def test_the_resize_goes_before_the_first_augmentation(tv):
    jitter = tv.RandomApply([tv.ColorJitter(0.3)])
    shared = tv.Compose([tv.PILToTensor(), tv.Resize((8, 8))])
    loader = DataLoader(Pictures(tv.Compose([tv.Grayscale(), jitter, shared])), 2)
    assert not resizes_first(loader) and resize_first(loader) is loader and resizes_first(loader)
    assert names(loader.dataset.transform) == ["Grayscale", "Resize", "RandomApply", "PILToTensor"]
    assert names(shared) == ["PILToTensor", "Resize"]
    assert next(iter(loader)).shape == (2, 1, 8, 8)


@pytest.mark.parametrize(
    "between",
    [
        transforms.GaussianBlur(9),
        transforms.Pad(4),
        transforms.RandomRotation(30, expand=True),
        transforms.RandomRotation(30, center=(10, 10)),
        transforms.RandomApply([transforms.ColorJitter(0.3), transforms.GaussianBlur(9)]),
        transforms.Lambda(lambda picture: picture),
        type("ColorJitter", (transforms.ColorJitter,), {})(0.3),
    ],
)
def test_the_resize_passes_no_step_that_counts_pixels_or_is_unknown(between):
    steps = [transforms.ColorJitter(0.3), between, transforms.Resize(8)]
    assert reorderings(Pictures(transforms.Compose(steps))) == []


def test_a_crop_moves_with_the_resize():
    steps = [transforms.ColorJitter(0.3), transforms.CenterCrop(40), transforms.Resize(8)]
    dataset = resize_first(Pictures(transforms.Compose(steps)))
    assert names(dataset.transform) == ["CenterCrop", "Resize", "ColorJitter"]


def test_a_flip_is_no_reason_to_move_the_resize():
    steps = [transforms.RandomHorizontalFlip(), transforms.Resize(8), transforms.ColorJitter(0.3)]
    assert reorderings(Pictures(transforms.Compose(steps))) == []


def test_a_mask_and_boxes_stay_with_their_picture_through_both_changes():
    picture = torch.zeros(3, 128, 128, dtype=torch.uint8)
    picture[:, 32:96, 16:64] = 255
    boxes = tv_tensors.BoundingBoxes([[16, 32, 64, 96]], format="XYXY", canvas_size=(128, 128))
    sample = tv_tensors.Image(picture), tv_tensors.Mask(picture[0] // 255), boxes
    dataset = Pictures(v2.Compose([v2.RandomRotation((90, 90)), v2.Resize((32, 32))]))
    halved(resize_first(dataset))
    picture, mask, boxes = dataset.transform(*sample)
    assert mask.shape == (16, 16) and torch.equal(picture[0] > 127, mask.bool())
    rows, columns = mask.nonzero().T
    extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert boxes[0].tolist() == pytest.approx([each.item() for each in extent], abs=1)
