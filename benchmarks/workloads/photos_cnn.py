"""ResNet-18 on JPEG photos. Loading and the model compete for the same cores on a CPU."""

import argparse
import time

import torch
from photos import CLASSES, load_photos
from torch.utils.data import DataLoader
from torchvision import models, transforms  # type: ignore[import-untyped]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--epochs", type=int, default=50)
    args = parser.parse_args()

    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    augment = transforms.Compose(
        [
            transforms.RandomResizedCrop(args.size),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize([0.5] * 3, [0.25] * 3),
        ]
    )
    photos = load_photos(augment, repeats=4)
    loader = DataLoader(photos, batch_size=args.batch, shuffle=True, num_workers=args.workers)
    model = models.resnet18(num_classes=CLASSES).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    for epoch in range(args.epochs):
        started = time.perf_counter()
        for images, labels in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
                logits = model(images.to(device))
                loss = torch.nn.functional.cross_entropy(logits, labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        last = loss.item()
        rate = len(photos) / (time.perf_counter() - started)
        print(f"epoch {epoch} loss {last:.3f} samples/s {rate:.1f}")


if __name__ == "__main__":
    main()
