"""A small language model under Lightning, with clipped gradients."""

from __future__ import annotations

import argparse

import lightning
import torch
from networks import language_model, random_texts
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--small", action="store_true", help="sleep in place of most of the work")
arguments = parser.parse_args()


class Task(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = language_model(arguments.small)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return self.model(*batch)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("validation", self.model(*batch))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


def main() -> None:
    torch.manual_seed(0)
    training = DataLoader(random_texts(6400, arguments.small), batch_size=64, shuffle=True)
    validation = DataLoader(random_texts(640, arguments.small), batch_size=64)
    trainer = lightning.Trainer(
        devices=1, max_epochs=arguments.epochs, gradient_clip_val=1.0, enable_progress_bar=False
    )
    trainer.fit(Task(), training, validation)
    print(f"validation loss {trainer.callback_metrics.get('validation', 0.0):.4f}")


if __name__ == "__main__":
    main()
