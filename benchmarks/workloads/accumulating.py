"""A training that adds up the gradients of small micro-batches, or with `--fixed` of one batch.

The kind `ranks` is for `torchrun --nproc-per-node 2`, and its fix is `no_sync()`. A run prints
"harmed" if it has not made the updates that it should.
"""

from __future__ import annotations

import argparse
import contextlib
import tempfile
import time
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

MICRO_BATCH, PASSES, SAMPLES = 4, 16, 1024


class Epochs:
    """Prints each epoch's rate, and counts the updates."""

    def __init__(self) -> None:
        self.began, self.updates = time.perf_counter(), 0

    def end(self) -> None:
        print(f"samples/s {SAMPLES / (time.perf_counter() - self.began):.1f}", flush=True)
        self.began = time.perf_counter()


def table() -> TensorDataset:
    features = torch.randn(SAMPLES, 256)
    return TensorDataset(features, features[:, :10].argmax(1))


def network() -> nn.Module:
    hidden = [
        each for _ in range(3) for each in (nn.Linear(512, 512), nn.LayerNorm(512), nn.GELU())
    ]
    return nn.Sequential(nn.Linear(256, 512), *hidden, nn.Linear(512, 10))


def plain(size: int, passes: int, args: Any, epochs: Epochs) -> None:
    loader = DataLoader(table(), size, shuffle=True)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    for _ in range(args.epochs):
        for step, (features, labels) in enumerate(loader, 1):
            (nn.functional.cross_entropy(model(features), labels) / passes).backward()
            if step % passes == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                epochs.updates += 1
        epochs.end()


def with_accelerate(size: int, passes: int, args: Any, epochs: Epochs) -> None:
    from accelerate import Accelerator

    accelerator = Accelerator(gradient_accumulation_steps=passes)
    loader = DataLoader(table(), size, shuffle=True)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for _ in range(args.epochs):
        for features, labels in loader:
            with accelerator.accumulate(model):
                accelerator.backward(nn.functional.cross_entropy(model(features), labels))
                optimizer.step()
                optimizer.zero_grad()
                epochs.updates += accelerator.sync_gradients
        epochs.end()


def with_lightning(size: int, passes: int, args: Any, epochs: Epochs) -> None:
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network()

        def training_step(self, batch: Any) -> torch.Tensor:
            loss = nn.functional.cross_entropy(self.network(batch[0]), batch[1])
            self.log("loss", loss)
            return loss

        def on_train_epoch_end(self) -> None:
            epochs.end()

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), 1e-4)

    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        accumulate_grad_batches=passes,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Classifier(), DataLoader(table(), size, shuffle=True))
    epochs.updates = trainer.global_step


def with_trainer(size: int, passes: int, args: Any, epochs: Epochs) -> None:
    import transformers

    class Rates(transformers.TrainerCallback):
        def on_epoch_end(self, *_: Any, **__: Any) -> None:
            epochs.end()

    config = transformers.GPT2Config(vocab_size=256, n_positions=8, n_embd=192, n_layer=4, n_head=4)
    model = transformers.GPT2LMHeadModel(config)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(256, (SAMPLES, 8))]
    settings = transformers.TrainingArguments(
        tempfile.gettempdir(),
        per_device_train_batch_size=size,
        gradient_accumulation_steps=passes,
        num_train_epochs=args.epochs,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    trainer = transformers.Trainer(model, settings, train_dataset=rows, callbacks=[Rates()])
    epochs.updates = trainer.train().global_step


def on_ranks(_size: int, _passes: int, args: Any, epochs: Epochs) -> None:
    torch.distributed.init_process_group("gloo")
    data = table()
    loader = DataLoader(data, MICRO_BATCH, sampler=DistributedSampler(data))
    model = nn.parallel.DistributedDataParallel(network())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    passes = PASSES // torch.distributed.get_world_size()
    for _ in range(args.epochs):
        for step, (features, labels) in enumerate(loader, 1):
            with model.no_sync() if args.fixed and step % passes else contextlib.nullcontext():
                (nn.functional.cross_entropy(model(features), labels) / passes).backward()
            if step % passes == 0:
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                epochs.updates += 1
        if torch.distributed.get_rank() == 0:
            epochs.end()
    torch.distributed.destroy_process_group()


KINDS = {
    "plain": plain,
    "accelerate": with_accelerate,
    "lightning": with_lightning,
    "trainer": with_trainer,
    "ranks": on_ranks,
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()
    torch.manual_seed(0)
    epochs, merged = Epochs(), PASSES if args.fixed else 1
    KINDS[args.kind](MICRO_BATCH * merged, PASSES // merged, args, epochs)
    if epochs.updates != args.epochs * SAMPLES // (MICRO_BATCH * PASSES):
        print("harmed")


if __name__ == "__main__":
    main()
