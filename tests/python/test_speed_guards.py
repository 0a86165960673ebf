"""Speed cannot be timed in a test. These guard what would quietly cost it, and what it must not cost."""

import copy

import pytest
import torch
from torch import nn

import redpoll
from command import Command
from compare import assert_close, assert_identical
from zoo import CASES

# Kernels of a step, and kilobytes of its arena.
BUDGETS = {
    "flare_cifar": (41, 150),
    "lenet": (45, 410),
    "lenet_64": (45, 2_520),
    "mlp": (24, 95),
    "pfl_cnn": (42, 6_700),
    "resnet8": (91, 8_150),
    "keyword_spotter": (171, 6_400),
    "activity": (44, 1_450),
    "next_character": (278, 2_800),
    "text_encoder": (108, 5_500),
    "mobilenet_v2": (781, 24_000),
}
# The kernels' scratch is in the arena too, and grows with the width of the vectors.
SCRATCH_KILOBYTES = 100


@pytest.mark.parametrize("name", CASES)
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
