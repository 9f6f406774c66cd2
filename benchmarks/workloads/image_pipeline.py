"""The usual image pipeline, for a model that waits as a fast GPU would, or with `--fixed` the same
pipeline as an expert would write it.

`photos` has random crops of small JPEGs. `large` has 12-megapixel JPEGs that are shrunk to 256 px.
"""

from __future__ import annotations

import argparse
import io
import time
from typing import Any

import photos
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms  # type: ignore[import-untyped]
from torchvision.transforms import v2  # type: ignore[import-untyped]

STEP_S, MEAN, DEVIATION = 0.008, 0.5, 0.25


class Pictures(Dataset):
    def __init__(self, kind: str, is_fixed: bool) -> None:
        self.jpegs = [photos.generate_jpeg(label) for label in range(2)]
        self.count, self.drafts = photos.COUNT, is_fixed and kind == "large"
        library = v2 if is_fixed else transforms
        steps = [library.RandomResizedCrop(224), library.RandomHorizontalFlip()]
        if kind == "large":
            self.jpegs, self.count = list(map(enlarged, self.jpegs)), 64
            steps = [library.Resize(256), library.CenterCrop(224)]
        floats = [transforms.ToTensor(), transforms.Normalize([MEAN], [DEVIATION])]
        self.transform = library.Compose([v2.PILToTensor(), *steps] if is_fixed else steps + floats)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        picture = Image.open(io.BytesIO(self.jpegs[index % 2]))
        if self.drafts:
            picture.draft("RGB", (256, 256))
        return self.transform(picture.convert("RGB")), index % 2


def enlarged(jpeg: bytes) -> bytes:
    file = io.BytesIO()
    Image.open(io.BytesIO(jpeg)).resize((3000, 4000)).save(file, "JPEG", quality=90)
    return file.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("photos", "large"))
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    torch.manual_seed(0)
    data = Pictures(options.kind, options.fixed)
    loader = DataLoader(data, len(data) // 16, shuffle=True, num_workers=options.workers)
    model = nn.Conv2d(3, 2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(options.epochs):
        began = time.perf_counter()
        for images, labels in loader:
            if options.fixed:
                images = images.float().div_(255).sub_(MEAN).div_(DEVIATION)
            time.sleep(STEP_S)
            loss = nn.functional.cross_entropy(model(images[..., ::16, ::16]).mean((2, 3)), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rate = len(data) / (time.perf_counter() - began)
        print(f"epoch {epoch}: loss {loss.item():.3f} samples/s {rate:.0f}")


if __name__ == "__main__":
    main()
