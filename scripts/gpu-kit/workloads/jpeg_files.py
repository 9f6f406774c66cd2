"""A ResNet on JPEG files, with PyTorch's defaults. It writes the files if they are missing."""

from __future__ import annotations

import argparse
import random
import time
from pathlib import Path

import torch
from networks import CLASSES, resnet
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--small", action="store_true", help="sleep in place of most of the work")
arguments = parser.parse_args()
COUNT, STORED_SIDE, SIDE, BATCH = (400, 16, 8, 8) if arguments.small else (4000, 384, 128, 64)


class Photos(Dataset):
    """Noise, whose class is its number's last digit. So the loss stays near chance."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if arguments.small:
            time.sleep(0.005)
        number = self.numbers[index]
        photo = Image.open(f"photos/{number}.jpg").convert("RGB").resize((SIDE, SIDE))
        if random.random() < 0.5:
            photo = ImageOps.mirror(photo)
        pixels = torch.frombuffer(bytearray(photo.tobytes()), dtype=torch.uint8)
        return pixels.view(SIDE, SIDE, 3).permute(2, 0, 1) / 127.5 - 1, number % CLASSES


def main() -> None:
    if not Path("photos").exists():
        Path("photos").mkdir()
        for number in range(COUNT):
            noise = Image.frombytes("RGB", (16, 16), random.randbytes(16 * 16 * 3))
            noise.resize((STORED_SIDE, STORED_SIDE)).save(f"photos/{number}.jpg")
    torch.manual_seed(0)
    training = DataLoader(Photos(range(COUNT // 10, COUNT)), batch_size=BATCH, shuffle=True)
    validation = DataLoader(Photos(range(COUNT // 10)), batch_size=BATCH)
    model = (resnet((4,)) if arguments.small else resnet()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for _ in range(arguments.epochs):
        model.train()
        for images, labels in training:
            loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            losses = [
                torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
                for images, labels in validation
            ]
        print(f"validation loss {torch.stack(losses).mean():.4f}")


if __name__ == "__main__":
    main()
