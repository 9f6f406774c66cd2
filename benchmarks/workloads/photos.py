"""The JPEG data of the two photo workloads: generated, or the folder that BENCH_PHOTOS names."""

from __future__ import annotations

import io
import os
import random
from collections.abc import Callable

import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset
from torchvision import datasets  # type: ignore[import-untyped]

CLASSES = 10
COUNT = 640
SIZE = (400, 533)

Transform = Callable[[Image.Image], torch.Tensor]


def generate_jpeg(seed: int) -> bytes:
    """Smooth colour with some grain, which compresses to about 30 kB, as a photo does."""
    generator = random.Random(seed)

    def noise(side: int) -> Image.Image:
        small = Image.frombytes("RGB", (side, side), generator.randbytes(3 * side * side))
        return small.resize(SIZE, Image.Resampling.BILINEAR)

    file = io.BytesIO()
    Image.blend(noise(4), noise(160), 0.2).save(file, "JPEG")
    return file.getvalue()


class GeneratedPhotos(Dataset):
    """Holds one JPEG per class in memory, and decodes it again for each sample."""

    def __init__(self, transform: Transform) -> None:
        self.jpegs = [generate_jpeg(label) for label in range(CLASSES)]
        self.transform = transform

    def __len__(self) -> int:
        return COUNT

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = index % CLASSES
        return self.transform(Image.open(io.BytesIO(self.jpegs[label])).convert("RGB")), label


def load_photos(transform: Transform, repeats: int) -> Dataset:
    folder = os.environ.get("BENCH_PHOTOS")
    photos = datasets.ImageFolder(folder, transform) if folder else GeneratedPhotos(transform)
    return ConcatDataset([photos] * repeats)
