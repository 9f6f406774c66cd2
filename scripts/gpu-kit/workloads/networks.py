"""A ResNet and a transformer, written out since the machine may have no torchvision."""

from __future__ import annotations

import torch
from torch import nn
from torch.utils.data import TensorDataset

CLASSES = 10
VOCABULARY = 256


def convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(images) + self.shortcut(images))


def resnet(widths: tuple[int, ...] = (64, 64, 128, 128, 256, 256, 512, 512)) -> nn.Module:
    """One residual block for each width. The default is ResNet-18."""
    return nn.Sequential(
        convolution(3, widths[0], 7, 2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        *map(Residual, (widths[0], *widths), widths),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(widths[-1], CLASSES),
    )


class LanguageModel(nn.Module):
    """Predicts each next token and returns its own loss, as Hugging Face's models do."""

    def __init__(self, width: int, layers: int, length: int, sleeps: bool = False) -> None:
        super().__init__()
        self.sleeps = sleeps
        self.tokens = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 8, 4 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(width, VOCABULARY)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, tokens: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        hidden = self.tokens(tokens) + self.positions
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        scores = self.head(hidden)
        if self.sleeps:
            _outside_of_graphs(len(tokens), scores.dtype)
        return nn.functional.cross_entropy(scores.flatten(0, 1), following.flatten())


def stand_in_for_arithmetic(samples: int, dtype: torch.dtype) -> None:
    """On the simulated card, where nothing else takes the card's time."""
    torch.cuda._sleep(samples * (600_000 if dtype == torch.float32 else 250_000))


_outside_of_graphs = torch.compiler.disable(stand_in_for_arithmetic)


def language_model(is_small: bool) -> LanguageModel:
    return LanguageModel(8, 1, 4, sleeps=True) if is_small else LanguageModel(768, 6, 256)


def random_texts(count: int, is_small: bool) -> TensorDataset:
    """The tokens, and those that follow them. There is nothing to learn but their frequencies."""
    tokens = torch.randint(VOCABULARY, (count, 5 if is_small else 257))
    return TensorDataset(tokens[:, :-1], tokens[:, 1:])
