"""Compares the native worker with plain PyTorch on the CPU, in interleaved rounds."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from native_worker import Message, Native
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, models, transforms  # type: ignore[import-untyped]

BATCH = 32
WARM_UP_STEPS = 4

MODELS: dict[str, Callable[[int, int], Any]] = {
    "resnet18": lambda size, classes: models.resnet18(num_classes=classes),
    "resnet50": lambda size, classes: models.resnet50(num_classes=classes),
    "vit-small": lambda size, classes: models.VisionTransformer(
        size, 16, 12, 6, 384, 1536, num_classes=classes
    ),
}


@dataclass(frozen=True)
class Case:
    """One job, as each side runs it. A side returns samples per second."""

    name: str
    target: float
    native: Callable[[], float]
    pytorch: Callable[[], float]


def rate(durations: Iterator[float], seconds: float, wave: int = 1) -> float:
    """Samples over wall time, in whole waves of batches after the warm-up."""
    steady = itertools.islice(durations, WARM_UP_STEPS * wave, None)
    steps, total = 0, 0.0
    while total < seconds:
        total += sum(itertools.islice(steady, wave))
        steps += wave
    return steps * BATCH / total


def timed(step: Callable[[], object]) -> Iterator[float]:
    before = time.perf_counter()
    while True:
        step()
        now = time.perf_counter()
        yield now - before
        before = now


def native_rate(native: Native, model: str, probe: str, config: Message, seconds: float) -> float:
    with native.start(model, probe, {"batch_size": BATCH, **config}) as worker:
        durations = (step["duration_s"] for step in worker.steps())
        return rate(durations, seconds, config.get("num_workers") or 1)


def pytorch_loader(data: Path, size: int, workers: int) -> Any:
    """The same transforms as the native loader, in one epoch that is too long to end."""
    steps = [
        transforms.RandomResizedCrop(size),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    images = datasets.ImageFolder(data, transforms.Compose(steps))
    sampler = RandomSampler(images, num_samples=10**9)
    return DataLoader(images, BATCH, sampler=sampler, num_workers=workers)


def pytorch_loader_rate(data: Path, size: int, workers: int, seconds: float) -> float:
    threads = torch.get_num_threads()
    # A DataLoader's worker has one thread, so loading inline gets one too.
    torch.set_num_threads(1)
    batches = iter(pytorch_loader(data, size, workers))
    result = rate(timed(partial(next, batches)), seconds, workers or 1)
    torch.set_num_threads(threads)
    return result


def pytorch_step_rate(data: Path, name: str, config: Message, seconds: float) -> float:
    loader = pytorch_loader(data, config["image_size"], 0)
    batches = itertools.cycle(list(itertools.islice(loader, 4)))
    model = MODELS[name](config["image_size"], len(loader.dataset.classes))
    # The optimizer is fused as in the native worker, which is faster than PyTorch's default.
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, fused=True)

    def step() -> None:
        images, labels = next(batches)
        with torch.autocast("cpu", torch.bfloat16, enabled=config["precision"] == "bf16"):
            logits = model(images)
        loss: Any = torch.nn.functional.cross_entropy(logits.float(), labels, label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return rate(timed(step), seconds)


def cases(native: Native, seconds: float) -> Iterator[Case]:
    for (size, target), workers in itertools.product([(64, 3.0), (224, 2.5)], [0, 2]):
        config: Message = {"image_size": size, "num_workers": workers}
        yield Case(
            f"loader, {size} px, {workers} workers",
            target,
            partial(native_rate, native, "tiny-cnn", "loader", config, seconds),
            partial(pytorch_loader_rate, native.data, size, workers, seconds),
        )
    for (model, size), precision in itertools.product(
        [("resnet18", 64), ("resnet50", 32), ("vit-small", 32)], ["fp32", "bf16"]
    ):
        config = {"image_size": size, "precision": precision, "threads": torch.get_num_threads()}
        yield Case(
            f"step, {model}, {size} px, {precision}",
            1.0,
            partial(native_rate, native, model, "model", config, seconds),
            partial(pytorch_step_rate, native.data, model, config, seconds),
        )


def compare(case: Case, rounds: int) -> bool:
    ours, theirs = list[float](), list[float]()
    sides = [(ours, case.native), (theirs, case.pytorch)]
    for _ in range(rounds):
        for rates, side in sides:
            rates.append(side())
        sides.reverse()
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    ratio = statistics.median(ratios)
    print(
        f"{case.name:30} native {statistics.median(ours):5.0f}/s"
        f"  PyTorch {statistics.median(theirs):5.0f}/s"
        f"  {ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        f"  target {case.target}x {'met' if ratio >= case.target else 'MISSED'}",
        flush=True,
    )
    return ratio >= case.target


def loader_peak_mib(binary: Path, data: Path, copies: int) -> float:
    """Peak resident memory after 200 batches from a folder of `copies` links to the data."""
    with tempfile.TemporaryDirectory() as folder:
        native = Native(binary, Path(folder, "data"), Path(folder, "index"))
        native.data.mkdir()
        for copy in range(copies):
            (native.data / str(copy)).symlink_to(data)
        native.prepare()
        with native.start("tiny-cnn", "loader", {"num_workers": 2, "image_size": 224}) as worker:
            next(itertools.islice(worker.steps(), 200, None))
            status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def compare_memory(binary: Path, data: Path) -> bool:
    small, large = (loader_peak_mib(binary, data, copies) for copies in (1, 200))
    # The peak varies by a few batches with how full the queue happened to get.
    met = large < 1.15 * small
    print(
        f"memory: {small:.0f} MiB on the data, {large:.0f} MiB on 200 times as many files"
        f"  target no growth {'met' if met else 'MISSED'}"
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-native", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with one subfolder of images per class")
    parser.add_argument("--only", default="", help="run the lines whose name holds this text")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="timed per side and round")
    parser.add_argument("--binary", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        native = Native(args.binary, args.data.resolve(), Path(folder, "index"))
        native.prepare()
        chosen = [case for case in cases(native, args.seconds) if args.only in case.name]
        met = [compare(case, args.rounds) for case in chosen]
    if args.only in "memory":
        met.append(compare_memory(native.binary, native.data))
    if not met:
        parser.error(f"no line's name holds {args.only!r}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
