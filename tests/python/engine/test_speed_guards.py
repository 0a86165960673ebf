"""Speed cannot be timed in a test. These guard what would quietly cost it, and what it must not cost."""

import copy

import pytest
import torch
from torch import nn

import redpoll
from command import Command
from compare import assert_close, assert_identical
from marks import slow_for
from zoo import CASES

# Kernels of a step, counting those of each piece of its batch, and kilobytes of its arena.
BUDGETS = {
    "flare_cifar": (41, 135),
    "lenet": (45, 410),
    "lenet_64": (261, 730),
    "mlp": (24, 65),
    "pfl_cnn": (232, 3_200),
    "resnet8": (1_367, 1_300),
    "keyword_spotter": (175, 5_300),
    "activity": (116, 800),
    "next_character": (278, 2_800),
    "text_encoder": (248, 4_800),
    "mobilenet_v2": (791, 17_000),
}
# The kernels' scratch is in the arena too, and grows with the width of the vectors.
SCRATCH_KILOBYTES = 100


@pytest.mark.parametrize("name", slow_for(CASES, "mobilenet_v2"))
def test_the_zoo_keeps_its_budgets_and_its_bits_on_two_threads(name, redpoll_command, tmp_path):
    case = CASES[name]
    x, y = case.batch()
    model = redpoll.export(case.build(), (x,), loss="cross_entropy", check=False)
    alone, shared = (
        redpoll.Trainer(model, redpoll.SGD(lr=0.01, momentum=0.9), threads=count) for count in (1, 2)
    )
    assert [alone.step(x, y) for _ in range(3)] == [shared.step(x, y) for _ in range(3)]
    assert_identical(shared.state_dict(), alone.state_dict())

    model.save(tmp_path / "model.redpoll")
    options = ("--seconds", 0, "--batch-size", case.batch_size)
    step = Command(redpoll_command, tmp_path).json("bench", "model.redpoll", *options)
    kernels, kilobytes = BUDGETS[name]
    assert len(step["kernels"]) <= kernels
    assert step["arena_bytes"] <= 1000 * (kilobytes + SCRATCH_KILOBYTES)


class Tagger(nn.Module):
    """Each of its weights is stepped by the kernel that makes its gradient, if the optimiser allows."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 20)
        self.conv = nn.Conv1d(20, 19, 3, padding=1)
        self.head = nn.Linear(19, 5)

    def forward(self, tokens):
        return self.head(self.conv(self.embed(tokens).transpose(1, 2)).tanh().mean(2))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"momentum": 1e-30}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("AdamW", {"eps": 1e-3, "amsgrad": True}),
    ],
)
def test_fused_and_sparse_updates_step_as_pytorch_does(kind, settings):
    net = Tagger()
    batches = [(torch.randint(30, (4, 6)), torch.randint(5, (4,))) for _ in range(4)]
    model = redpoll.export(net, batches[0][:1], loss="cross_entropy", check=False)
    trainer = redpoll.Trainer(model, getattr(redpoll, kind)(lr=0.1, **settings))
    reference = copy.deepcopy(net).double()
    optimizer = getattr(torch.optim, kind)(reference.parameters(), lr=0.1, **settings)
    for x, y in batches:
        with pytest.raises(ValueError, match="30"):
            trainer.step(x.index_fill(1, torch.tensor(5), 30), y)
        trainer.step(x, y)
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference(x), y).backward()
        optimizer.step()
    assert_close(trainer.state_dict(), dict(reference.state_dict()))


class Pooled(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x).mean((2, 3))


@pytest.mark.parametrize("norm", [lambda: nn.GroupNorm(2, 16), lambda: nn.BatchNorm2d(16)])
def test_a_large_batch_goes_in_uneven_pieces_with_the_same_results(norm, redpoll_command, tmp_path):
    torch.manual_seed(0)
    blocks = [(nn.Conv2d(16, 16, 3, padding=1, bias=False), norm(), nn.SiLU()) for _ in range(3)]
    net = Pooled(nn.Conv2d(3, 16, 1, bias=False), *(layer for block in blocks for layer in block))
    x, y = torch.rand(23, 3, 40, 40), torch.randint(16, (23,))
    model = redpoll.export(net, (x,), loss="cross_entropy", check=False)
    model.save(tmp_path / "model.redpoll")
    step = Command(redpoll_command, tmp_path).json("bench", "model.redpoll", "--seconds=0", "--batch-size=23")
    assert sum(kernel["kernel"].startswith("conv") for kernel in step["kernels"]) > 40

    alone, shared = (redpoll.Trainer(model, redpoll.SGD(lr=0.5), threads=count) for count in (1, 2))
    reference = copy.deepcopy(net).double()
    nn.functional.cross_entropy(reference(x.double()), y).backward()
    torch.optim.SGD(reference.parameters(), lr=0.5).step()
    for trainer in (alone, shared):
        with pytest.raises(ValueError, match="index 16"):
            trainer.step(x, y.index_fill(0, torch.tensor(22), 16))
        trainer.step(x, y)
    assert_close(alone.state_dict(), dict(reference.state_dict()))
    assert_identical(shared.state_dict(), alone.state_dict())


@pytest.mark.parametrize(
    ("conv", "pool", "fused"),
    [
        ({"padding": 1}, nn.MaxPool2d(2), {"filter", "image"}),
        ({"stride": 2}, nn.MaxPool2d(3, ceil_mode=True), {"filter", "image"}),
        ({}, nn.MaxPool2d(3, 2), {"filter"}),
        ({}, nn.MaxPool2d(2, padding=1), set()),
        ({"dilation": 2}, nn.MaxPool2d(2), set()),
        ({"groups": 5}, nn.MaxPool2d(2), set()),
    ],
)
def test_a_convolution_below_a_pool_skips_what_lost(conv, pool, fused, redpoll_command, tmp_path):
    torch.manual_seed(0)
    net = Pooled(nn.Conv2d(3, 10, 1), nn.ReLU(), nn.Conv2d(10, 35, 3, **conv), nn.ReLU(), pool)
    x, y = torch.randn(5, 3, 17, 23), torch.randint(35, (5,))
    model = redpoll.export(net, (x,), loss="cross_entropy", check=False)
    model.save(tmp_path / "model.redpoll")
    step = Command(redpoll_command, tmp_path).json("bench", "model.redpoll", "--seconds=0", "--batch-size=5")
    names = [kernel["kernel"] for kernel in step["kernels"]]
    assert {name.split("_")[1] for name in names if name.startswith("unpool+")} == fused
    assert ("max_unpool" in names) == (len(fused) < 2)

    trainer = redpoll.Trainer(model, redpoll.SGD(lr=0.5))
    trainer.step(x, y)
    reference = copy.deepcopy(net).double()
    nn.functional.cross_entropy(reference(x.double()), y).backward()
    torch.optim.SGD(reference.parameters(), lr=0.5).step()
    assert_close(trainer.state_dict(), dict(reference.state_dict()))

    x[2, 1, 8, 8] = torch.nan
    trainer.step(x, y)
    assert torch.as_tensor(trainer.state_dict()["layers.2.weight"]).isnan().any()


def test_pieces_of_a_batch_draw_their_own_dropout():
    net = Pooled(nn.Conv2d(1, 1, 1, bias=False), nn.Dropout(0.5))
    net.layers[0].weight.data.fill_(1)
    x, picks = torch.ones(16, 1, 256, 256), torch.eye(16)[:, :, None]
    model = redpoll.export(net, x, loss=lambda kept, y: (kept * y).sum(), target=picks[0], check=False)
    kept_of_each = [redpoll.Trainer(model).step(x, y) for y in picks]
    assert kept_of_each == pytest.approx([1] * 16, abs=0.02)
    assert len(set(kept_of_each)) >= 14
