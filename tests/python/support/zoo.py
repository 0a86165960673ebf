"""The benchmark models: what people train on devices, at the batch sizes they use there.

`CASES[name].build()` gives a fresh network that maps one input tensor to class scores.
`CASES[name].batch(size)` gives random inputs and labels for it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of one example
    classes: int
    batch_size: int
    vocabulary: int = 0  # inputs are token ids when this is set

    def batch(self, size: int | None = None) -> tuple[Tensor, Tensor]:
        size = size or self.batch_size
        shape = (size, *self.shape)
        inputs = torch.randint(self.vocabulary, shape) if self.vocabulary else torch.rand(shape)
        return inputs, torch.randint(self.classes, (size,))


def mlp() -> nn.Module:
    """The two-layer network of the FedAvg paper."""
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )


def dense_head(features: int) -> list[nn.Module]:
    return [
        nn.Flatten(),
        nn.Linear(features, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, 10),
    ]


def flare_cifar() -> nn.Module:
    """The network of NVIDIA FLARE's edge examples: 62,006 parameters."""
    return nn.Sequential(
        nn.Conv2d(3, 6, 5, 2), nn.ReLU(), nn.Conv2d(6, 16, 5, 2), nn.ReLU(), *dense_head(400)
    )


def lenet() -> nn.Module:
    """The network of NIID-Bench: 44,426 parameters."""
    return nn.Sequential(
        nn.Conv2d(1, 6, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.ReLU(),
        nn.MaxPool2d(2),
        *dense_head(256),
    )


def pfl_cnn() -> nn.Module:
    """The network of pfl-research's CIFAR-10 benchmark."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.Linear(64 * 14 * 14, 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, 10),
    )


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.GroupNorm(2, outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.GroupNorm(2, outputs),
        )
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet8() -> nn.Module:
    """MLPerf Tiny's ResNet-8, with group norm as is usual in federated learning."""
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        nn.GroupNorm(2, 16),
        nn.ReLU(),
        Residual(16, 16, 1),
        Residual(16, 32, 2),
        Residual(32, 64, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )


def keyword_spotter() -> nn.Module:
    """MLPerf Tiny's depthwise-separable keyword spotter, with batch norm in training mode."""
    layers = [nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.BatchNorm2d(64), nn.ReLU()]
    for _ in range(4):
        layers += [nn.Conv2d(64, 64, 3, 1, 1, groups=64), nn.BatchNorm2d(64), nn.ReLU()]
        layers += [nn.Conv2d(64, 64, 1), nn.BatchNorm2d(64), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12))


def activity() -> nn.Module:
    """Activity recognition from nine motion-sensor channels."""
    return nn.Sequential(
        nn.Conv1d(9, 32, 9),
        nn.ReLU(),
        nn.AvgPool1d(2),
        nn.Conv1d(32, 64, 9),
        nn.ReLU(),
        nn.AvgPool1d(2),
        nn.Flatten(),
        nn.Linear(64 * 26, 64),
        nn.SiLU(),
        nn.Linear(64, 6),
    )


class NextCharacter(nn.Module):
    """An LSTM that predicts the next character, as keyboards do."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(90, 8)
        self.lstm = nn.LSTM(8, 128, num_layers=2, batch_first=True)
        self.head = nn.Linear(128, 90)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.embed(tokens))[0][:, -1])


class TextEncoder(nn.Module):
    """A two-layer transformer that classifies short texts."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(2000, 128)
        self.position = nn.Parameter(0.02 * torch.randn(32, 128))
        layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(128, 4)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.encoder(self.embed(tokens) + self.position).mean(1))


def mobilenet_v2() -> nn.Module:
    import torchvision

    return torchvision.models.mobilenet_v2(num_classes=10, width_mult=0.5)


CASES = {
    "flare_cifar": Case(flare_cifar, (3, 32, 32), 10, 4),
    "lenet": Case(lenet, (1, 28, 28), 10, 10),
    "lenet_64": Case(lenet, (1, 28, 28), 10, 64),
    "mlp": Case(mlp, (1, 28, 28), 10, 10),
    "pfl_cnn": Case(pfl_cnn, (3, 32, 32), 10, 10),
    "resnet8": Case(resnet8, (3, 32, 32), 10, 16),
    "keyword_spotter": Case(keyword_spotter, (1, 49, 10), 12, 16),
    "activity": Case(activity, (9, 128), 6, 16),
    "next_character": Case(NextCharacter, (20,), 90, 10, vocabulary=90),
    "text_encoder": Case(TextEncoder, (32,), 4, 8, vocabulary=2000),
    "mobilenet_v2": Case(mobilenet_v2, (3, 96, 96), 10, 8),
}
