"""A loader with the faster image pipeline gives the batches that it gave before, up to rounding."""

import copy
import io
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from autotune_harness.knobs.fast_images import detector
from autotune_harness.knobs.fast_images.difference import Difference
from autotune_harness.proof import summaries
from autotune_harness.pytorch import tensors
from autotune_harness.standalone.fast_images import add_fast_images, fast_images_of
from autotune_harness.standalone.generators import seed_global_generators
from autotune_harness.standalone.pending_floats import PendingFloats
from autotune_harness.standalone.sample_cache import cache_of, cache_samples
from PIL import Image, ImageDraw, ImageFile, ImageOps
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional, v2

SMALL, LARGE = (200, 150), (1283, 963)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC, NEAREST = v1.InterpolationMode.BICUBIC, v1.InterpolationMode.NEAREST


def photo(size, seed=0):
    pixels = random.Random(seed).randbytes(3 * 24 * 18)
    return Image.frombytes("RGB", (24, 18), pixels).resize(size)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


FILES = [encoded(photo(size, seed)) for seed, size in enumerate([SMALL, LARGE] * 2)]


def opened(content):
    return Image.open(io.BytesIO(content))


def as_rgb(content):
    with io.BytesIO(content) as file:
        return Image.open(file).convert("RGB")


class Pictures(Dataset):
    def __init__(self, transform, files=FILES, load=as_rgb):
        self.transform, self.files, self.load = transform, files, load

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = self.load(self.files[index])
        return self.transform(image), index


def epoch(loader):
    seed_global_generators(0)
    return list(loader), torch.rand(1).item(), random.random()


def compared(data, levels=1.0, cache=False, **options):
    """The batches with the fix, once they and the draws have been found to be those without it.
    `levels` is the RMS error that is allowed, where a picture's values span 255."""
    loader = DataLoader(data, **{"batch_size": 2, **options})
    plain, *draws = epoch(loader)
    add_fast_images(cache_samples(loader) if cache else loader)
    for _ in range(1 + 2 * cache):
        quick, *later_draws = epoch(loader)
        assert draws == later_draws
        for one, other in zip(tensors.leaves(plain), tensors.leaves(quick), strict=True):
            assert type(one) is type(other)
            if torch.is_tensor(one) and one.dim() > 2 and one.dtype != torch.int64:
                assert (one.shape, one.dtype, one.stride()) == (
                    other.shape,
                    other.dtype,
                    other.stride(),
                )
                one, other = (each.as_subclass(torch.Tensor).float() for each in (one, other))
                span = one.max() - one.min()
                assert (one - other).square().mean().sqrt() <= levels / 255 * span
            else:
                assert torch.equal(one, other) if torch.is_tensor(one) else one == other
    assert fast_images_of(loader).is_active
    return quick


@pytest.fixture
def decoded(monkeypatch):
    """The widths at which large JPEGs are decoded."""
    widths, prepare = [], ImageFile.ImageFile.load_prepare

    def note(image):
        if image.width != SMALL[0]:
            widths.append(image.width)
        prepare(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", note)
    return widths


def v1_floats(*steps):
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(MEAN, STD)])


def v2_floats(*steps):
    return v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])


def by_hand(image):
    image = image.crop((10, 20, 190, 140)).transpose(Image.FLIP_LEFT_RIGHT).crop((5, 0, 99, 99))
    return (functional.to_tensor(image.resize((16, 16))) - 0.5) * 2


def drawn_on(image):
    ImageDraw.Draw(image).rectangle((0, 0, 90, 90), "red")
    return image


def thumbnail(image):
    image.thumbnail((40, 40))
    return image


SHRINKING = {
    "training": v1_floats(v1.RandomResizedCrop(48, (0.3, 1)), v1.RandomHorizontalFlip()),
    "validation": v1_floats(v1.Resize(56, BICUBIC), v1.CenterCrop(48)),
    "flip first": v1_floats(v1.RandomHorizontalFlip(1), v1.Resize(56), v1.RandomCrop(48)),
    "Lanczos": v1_floats(v1.Resize((48, 48), v1.InterpolationMode.LANCZOS)),
    "tensor first": v1.Compose([v1.ToTensor(), v1.Resize((48, 48)), v1.Normalize(MEAN, STD)]),
    "bytes": v1.Compose([v1.Resize((48, 48)), v1.PILToTensor(), v1.ConvertImageDtype(torch.float)]),
    "erasing": v1.Compose([v1_floats(v1.Resize((48, 48))), v1.RandomErasing(value="random")]),
    "grey": v1.Compose([v1.Grayscale(), v1.Resize((48, 48)), v1.ToTensor()]),
    "v2": v2_floats(v2.RandomResizedCrop(48, (0.3, 1)), v2.RandomHorizontalFlip(), v2.ToImage()),
    "v2 on tensors": v2_floats(v2.ToImage(), v2.RandomResizedCrop(48, (0.3, 1))),
    "by hand": by_hand,
}
EXACT = {
    "crop": v1_floats(v1.RandomCrop(48, 4), v1.RandomHorizontalFlip()),
    "v2 crop": v2_floats(v2.RandomCrop(48), v2.ToImage()),
    "v2 plain tensors": v2_floats(v2.CenterCrop(48), v2.PILToTensor()),
    "nearest": v1_floats(v1.Resize((48, 48), NEAREST)),
    "crop beyond the edge": lambda image: functional.to_tensor(image.crop((-9, -9, 39, 39))),
    "array": lambda image: functional.to_tensor(np.array(image)[:48, :48]),
    "class numbers": lambda image: (functional.to_tensor(image.crop((0, 0, 48, 48))) * 255).long(),
    "mean picture": v1.Compose(
        [v1.CenterCrop(8), v1.ToTensor(), v1.Normalize(torch.rand(3, 8, 8), 2.0)]
    ),
    "one mean, in place": v1.Compose(
        [v1_floats(v1.CenterCrop(8)), v1.Normalize((1,), (0.3,)), v1.Normalize(STD, MEAN, True)]
    ),
    "no antialiasing": v2_floats(v2.ToImage(), v2.Resize((48, 48), antialias=False)),
    "thumbnail": v1_floats(thumbnail, v1.CenterCrop(24)),
}
UNKNOWN = {
    "jitter": v1_floats(v1.ColorJitter(0.3, 0.3, 0.3), v1.Resize((48, 48))),
    "drawing": v1_floats(drawn_on, v1.Resize((48, 48))),
    "augment": v1_floats(v1.Resize((48, 48)), v1.RandomRotation(20), v1.RandomAutocontrast()),
}


@pytest.mark.parametrize("case", [*SHRINKING, *UNKNOWN])
def test_pictures_and_draws_are_the_same_up_to_rounding(case):
    compared(Pictures({**SHRINKING, **UNKNOWN}[case]), levels=1.5)


@pytest.mark.parametrize("case", EXACT)
def test_without_a_smooth_resize_every_bit_is_the_same(case):
    compared(Pictures(EXACT[case]), levels=0)


@pytest.mark.parametrize("case", SHRINKING)
def test_a_large_jpeg_is_decoded_in_full_only_for_a_comparison(case, decoded):
    loader = DataLoader(Pictures(SHRINKING[case], FILES[1:2] * 6), 2)
    add_fast_images(loader)
    epoch(loader)
    assert decoded.count(LARGE[0]) <= 2 and len(decoded) >= 6


@pytest.mark.parametrize("case", ["training", "validation", "v2"])
@pytest.mark.parametrize("workers", [0, 1])
def test_it_goes_with_the_cache_and_with_workers(case, workers):
    data = Pictures(SHRINKING[case])
    compared(
        data,
        1.5,
        cache=True,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    cache = cache_of(DataLoader(data))
    assert cache.is_active and cache.store.hits >= len(data)
    if case == "validation":
        assert len(cache.store.get(0).content) < 2 * 3 * 48 * 48


def rotated(size):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(photo(size), exif=exif)


def odd_files():
    for size in (SMALL, LARGE):
        yield from (encoded(photo(size).convert(mode)) for mode in ("L", "CMYK"))
        yield from (rotated(size), encoded(photo(size), progressive=True))
    translucent = photo(SMALL)
    translucent.putalpha(photo(SMALL, 1).convert("L"))
    modes = ("1", "L", "P", "LA", "RGBA")
    yield from (encoded(translucent.convert(mode), "PNG") for mode in modes)
    yield encoded(photo(SMALL).convert("L").convert("I;16"), "PNG")
    yield encoded(photo(SMALL).convert("P"), "PNG", transparency=3)
    yield from (encoded(photo(SMALL), kind) for kind in ("WEBP", "BMP", "TIFF"))


@pytest.mark.parametrize(
    "load", [as_rgb, opened, lambda content: ImageOps.exif_transpose(opened(content))]
)
def test_grey_cmyk_alpha_palette_and_rotated_files(load):
    transform = v1.Compose([v1.Resize(40), v1.RandomHorizontalFlip(), v1.ToTensor()])
    compared(Pictures(transform, list(odd_files()), load), levels=1.5, batch_size=1)


def test_a_picture_of_one_pixel():
    files = [encoded(photo(size), "PNG") for size in ((1, 1), (1, 9), (9, 1))]
    for size in ((8, 8), (1, 2)):
        compared(Pictures(v1_floats(v1.Resize(size)), files), batch_size=3)


def test_masks_and_boxes_stay_with_their_pictures():
    joint = v2_floats(v2.RandomResizedCrop(48, (0.3, 1)), v2.RandomHorizontalFlip(), v2.ToImage())

    def with_target(image):
        mask = tv_tensors.Mask(torch.from_numpy(np.array(image)[None, ..., 0] // 64).long())
        size = image.height, image.width
        boxes = tv_tensors.BoundingBoxes([[9, 9, 140, 120]], format="XYXY", canvas_size=size)
        return joint({"weights": torch.ones(3), "image": image, "mask": mask, "boxes": boxes})

    compared(Pictures(with_target), 1.5, collate_fn=list)


def mixup(samples):
    return v2.MixUp(num_classes=4)(*default_collate(samples))


def padded(samples):
    batch = samples[0][0].new_zeros(len(samples), 3, 50, 50)
    for row, (image, _) in zip(batch, samples):
        row[:, :48, :48].copy_(image)
    return batch


def stacked(samples):
    return {"pixel_values": torch.stack([image for image, _ in samples]).mul_(2)}


@pytest.mark.parametrize("collate", [mixup, padded, stacked, lambda samples: tuple(zip(*samples))])
@pytest.mark.parametrize("case", ["training", "v2"])
def test_a_collate_function_of_the_scripts_own(collate, case):
    compared(Pictures(SHRINKING[case]), 1.5, collate_fn=collate)


def test_outside_a_loader_and_in_other_threads_nothing_is_changed():
    transform, kinds = SHRINKING["validation"], []

    def in_a_thread(image):
        thread = threading.Thread(target=lambda: kinds.append(type(transform(image))))
        thread.start()
        thread.join()
        return transform(image)

    data, before = Pictures(in_a_thread), dict(vars(Image.Image))
    own = data[1][0]
    compared(data)
    assert set(kinds) == {torch.Tensor} and torch.equal(data[1][0], own)
    assert dict(vars(Image.Image)) == before and "forward" not in vars(v2.ToDtype)
    assert torch.jit.script(v1.ConvertImageDtype(torch.float32))(torch.ones(1).byte()) < 1


TRUNCATED = [FILES[1], FILES[1][: len(FILES[1]) // 2]]


def test_a_bad_file_fails_at_the_line_that_is_prepared_for_it():
    def load(content):
        try:
            return as_rgb(content)
        except OSError:
            return photo(SMALL)

    compared(Pictures(SHRINKING["training"], TRUNCATED, load), 1.5)
    loader = DataLoader(Pictures(SHRINKING["training"], TRUNCATED), 2)
    add_fast_images(loader)
    with pytest.raises(OSError, match="truncated"):
        epoch(loader)


def test_a_batch_that_fails_only_with_the_fix_is_read_again_without_it(capsys):
    def strict(image):
        tensor = SHRINKING["validation"](image)
        assert type(tensor) is torch.Tensor
        return tensor

    loader = DataLoader(Pictures(strict), 2)
    plain = epoch(loader)[0]
    add_fast_images(loader)
    assert Difference().add(plain, epoch(loader)[0]).is_none
    assert "off from here on, since a batch failed with it" in capsys.readouterr().err


def test_two_pictures_that_are_converted_apart_are_still_flipped_together():
    convert, flip = v2_floats(v2.CenterCrop(48), v2.ToImage()), v2.RandomHorizontalFlip(1)
    loader = DataLoader(Pictures(lambda image: flip(convert(image), convert(image))), 2)
    plain = epoch(loader)[0]
    add_fast_images(loader)
    assert Difference().add(plain, epoch(loader)[0]).is_none


def stripes(period=4.8):
    """A reduced decoder turns these into coarse stripes, where Pillow gives an even grey."""
    row = 127 + 127 * np.sin(np.arange(1280) * 2 * np.pi / period)
    return encoded(Image.fromarray(np.tile(row.astype("uint8"), (960, 1))), quality=95)


def test_it_turns_itself_off_on_pictures_that_the_reduced_scale_spoils(capsys):
    loader = DataLoader(Pictures(v1_floats(v1.Resize(110)), [stripes()] * 4))
    plain = epoch(loader)[0]
    add_fast_images(loader)
    assert Difference().add(plain[1:], epoch(loader)[0][1:]).is_none
    assert "by more than rounding" in capsys.readouterr().err


def test_pictures_that_the_smallest_scale_spoils_are_decoded_at_the_next(capsys):
    loader = DataLoader(Pictures(v1_floats(v1.Resize(80)), [stripes(11)] * 4))
    plain = epoch(loader)[0]
    add_fast_images(loader)
    errors = [
        float((one[0] - other[0]).std() / one[0].abs().max())
        for one, other in zip(plain, epoch(loader)[0])
    ]
    assert errors[0] > 3 * max(errors[1:]) > 0 and not capsys.readouterr().err


def test_a_change_of_the_transforms_in_a_late_epoch_is_followed():
    transform = v1_floats(v1.Resize((48, 48)))
    loader = DataLoader(Pictures(transform), 4)
    add_fast_images(loader)
    epoch(loader)
    transform.transforms[0].size, transform.transforms[2].mean = (32, 32), (9, 9, 9)
    ((images, _),) = loader
    assert images.shape[2:] == (32, 32) and images.max() < 0


def assigned(x):
    x[0] = 1
    x += 1
    return x


def saved(x):
    file = io.BytesIO()
    torch.save(x, file)
    return torch.load(io.BytesIO(file.getvalue()))


USES = {
    "numpy": lambda x: torch.tensor(np.asarray(x)),
    "in place": assigned,
    "a view": lambda x: (x.view(-1).zero_(), x + 0.5)[1],
    "a clone": lambda x: (x.clone().sub_(1), x * 1)[1],
    "mixed": lambda x: 0.3 * x + (1 - x.flip(0)) / torch.tensor([1.0, 2, 3]).view(3, 1, 1),
    "by column": lambda x: x - torch.arange(3.0),
    "doubles": lambda x: x * torch.ones(3, 1, 1, dtype=torch.float64),
    "gradient": lambda x: torch.autograd.grad((x.requires_grad_() ** 2).sum(), x)[0],
    "rounded division": lambda x: x.div(0.1, rounding_mode="floor"),
    "copies": lambda x: torch.cat([copy.deepcopy(x), pickle.loads(pickle.dumps(x)), saved(x)]),
    "stacked": lambda x: torch.stack([x, x / 2], dim=0) + torch.stack((x, x), 1)[0].sum(),
    "an image": lambda x: tv_tensors.Image(x),
    "half": lambda x: x.to("cpu", torch.float16),
}


@pytest.mark.parametrize("use", USES)
def test_pending_floats_act_as_the_floats_do(use):
    pixels = torch.randint(256, (2, 3, 3, 3), dtype=torch.uint8)
    expected, found = USES[use](pixels / 255), USES[use](PendingFloats(pixels, (("div", (255,)),)))
    assert found.dtype == expected.dtype and torch.equal(found, expected)


def brightness_class(image):
    tensor = SHRINKING["validation"](image)
    return tensor, int(tensor.sum() * 1000) % 1000


def unseeded(image):
    return SHRINKING["validation"](image) + np.random.default_rng().random()


@pytest.mark.parametrize(
    ("data", "description", "obstacle"),
    [
        (Pictures(SHRINKING["training"]), "decodes large JPEGs in full", None),
        (Pictures(EXACT["crop"]), "converts each picture", None),
        (Pictures(unseeded), "resizes its pictures", None),
        (Pictures(brightness_class), "resizes", "more than the pictures"),
        (Pictures(v1_floats(v1.Resize(110)), [stripes()] * 2), "decodes", "more than rounding"),
        (Pictures(lambda image: np.array(image)[:8, :8].copy()), "", None),
    ],
)
def test_the_detector_says_what_is_needless_and_refuses_more_than_rounding(
    monkeypatch, data, description, obstacle
):
    monkeypatch.setattr(detector, "become_worker", lambda *_: None)
    saving = detector.check(DataLoader(data, 2))
    assert description in saving.description and bool(description) == bool(saving.description)
    assert obstacle in saving.obstacle if obstacle else saving.obstacle is None


def test_the_proofs_summary_tells_rounding_from_other_changes():
    images = torch.stack([functional.to_tensor(photo((48, 48), seed)) for seed in range(32)])
    labels, boxes = torch.arange(32), torch.rand(32, 20, 4)

    def change(*batch):
        one, other = (summaries.of_batch(each, "", 0) for each in ([images, labels, boxes], batch))
        (ones,), (others,) = one.pictures, other.pictures
        distance = np.linalg.norm(np.subtract(ones.sums, others.sums)) / ones.norm
        return distance if one.checksum_of_rest == other.checksum_of_rest else np.inf

    assert 0 < change(images + torch.randint_like(images, -1, 2) / 255, labels, boxes) < 0.03
    assert change(images.roll(1, 3), labels, boxes) > 0.1
    assert change(torch.cat([images[:31], images[:1]]), labels, boxes) > 0.1
    assert change(images + 0.03, labels, boxes) > 0.1
    assert change(images, labels.flip(0), boxes) == change(images, labels, boxes * 1.001) == np.inf
