"""Networks of layers that are drawn at random, beside PyTorch. $REDPOLL_RANDOM_NETWORKS asks for more."""

import os
import random

import pytest
import torch
from torch import nn

import redpoll
from agreement import assert_agrees
from marks import quick_for

SEEDS = range(int(os.environ.get("REDPOLL_RANDOM_NETWORKS", "12")))
ACTIVATIONS = (nn.ReLU, nn.SiLU, nn.GELU, nn.Tanh, nn.Hardswish, nn.LeakyReLU, nn.Softplus)


class Joined(nn.Module):
    def __init__(self, how, *branches):
        super().__init__()
        self.how, self.branches = how, nn.ModuleList(branches)

    def forward(self, x):
        return self.how(*(branch(x) for branch in self.branches))


def pointwise(chance, channels):
    norms = (nn.BatchNorm2d(channels), nn.GroupNorm(1, channels), nn.Identity())
    return nn.Sequential(nn.Conv2d(channels, channels, 1), chance.choice(norms), chance.choice(ACTIVATIONS)())


def layer(chance, channels, height, width):
    kernel = (chance.randint(1, min(3, height)), chance.randint(1, min(4, width)))
    groups = chance.choice([1, 1, channels])
    made = groups * chance.choice([1, 2] if groups > 1 else [1, 3, 6, 16, 19])
    window = {"stride": chance.randint(1, 2), "padding": (kernel[0] // 2, chance.randint(0, kernel[1] // 2))}
    joins = (
        torch.add,
        torch.mul,
        lambda a, b: torch.cat([a, b], 1),
        lambda a, b: a - b.mean(2, keepdim=True),
    )
    return chance.choice(
        [
            lambda: nn.Conv2d(channels, made, kernel, groups=groups, bias=chance.random() < 0.5, **window),
            lambda: nn.ConvTranspose2d(channels, made, kernel, groups=groups, **window),
            lambda: chance.choice([nn.MaxPool2d, nn.AvgPool2d])(kernel, **window),
            lambda: chance.choice(ACTIVATIONS)(),
            lambda: nn.Sequential(nn.LayerNorm(width), nn.Linear(width, chance.randint(4, 20))),
            lambda: Joined(chance.choice(joins), pointwise(chance, channels), nn.Identity()),
            lambda: Joined(lambda a: a.transpose(1, 3), pointwise(chance, channels)),
            lambda: Joined(
                lambda a, b: (a @ b.mT / width).softmax(-1) @ b, pointwise(chance, channels), nn.Identity()
            ),
        ]
    )()


def network(seed, shape):
    chance, layers, example = random.Random(seed), [], torch.zeros(2, *shape)
    while len(layers) < 6:
        drawn = layer(chance, *example.shape[1:])
        with torch.no_grad():
            output = drawn(example)
        # A norm of very few numbers is all rounding.
        if min(output.shape[2:]) >= 3 and output[0].numel() < 5000:
            layers.append(drawn)
            example = output
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(example[0].numel(), 5))


@pytest.mark.parametrize("seed", quick_for(SEEDS, *SEEDS[:6]))
def test_it_agrees_with_pytorch_and_survives_each_format(seed, tmp_path):
    shape = (1 + seed % 5, 6 + seed % 7, 5 + seed % 11)

    def batch(size):
        return torch.randn(size, *shape), torch.randint(5, (size,))

    model = assert_agrees(lambda: network(seed, shape), batch)
    x, y = batch(2)
    expected = redpoll.Trainer(model, redpoll.SGD(lr=0.1)).step(x, y)
    model.save(tmp_path / "net.redpoll")
    model.save(tmp_path / "net.pte", batch_size=2)
    for name, tolerance in (("net.redpoll", 0), ("net.pte", 1e-5)):
        loss = redpoll.Trainer(redpoll.load(tmp_path / name), redpoll.SGD(lr=0.1)).step(x, y)
        assert loss == pytest.approx(expected, rel=tolerance, abs=0)
