"""A file that holds only training mode never predicts with its noise on."""

import pytest
import torch
from executorch.exir import to_edge
from nvflare.edge.models.model import DeviceModel, export_model_to_bytes
from torch import nn
from torch.export.experimental import _export_forward_backward
from torch.nn import functional

import redpoll
from command import Command, write_points
from compare import assert_close
from test_pt2 import export, load

REFUSAL = "cannot predict or be scored"


class Noisy(nn.Linear):
    def __init__(self, noise):
        super().__init__(2, 2)
        self.noise = noise

    def forward(self, x):
        return super().forward(self.noise(x) if self.training else x)


def through_a_view(x):
    x = x.clone()
    x[:, 0].normal_()
    return x


NOISES = {
    "added": lambda x: x + 0.1 * torch.randn_like(x),
    "multiplied": lambda x: x * torch.empty_like(x).uniform_(0.9, 1.1),
    "chosen": lambda x: torch.where(torch.rand_like(x) < 0.2, 0, x),
    "beside dropout": lambda x: functional.dropout(x) + torch.rand(2),
    "through a view": through_a_view,
}


@pytest.mark.parametrize("name", NOISES)
def test_a_pt2_with_noise_trains_but_does_not_predict(name, tmp_path):
    x, y = torch.randn(50, 2), torch.randint(2, (50,))
    load(export(Noisy(NOISES[name]), x), loss="cross_entropy").save(tmp_path / "net.redpoll")
    trainer = redpoll.Trainer(redpoll.load(tmp_path / "net.redpoll"), redpoll.SGD(lr=0))
    assert trainer.step(x, y) != trainer.step(x, y)
    cause = rf"{REFUSAL}: 'aten\.(rand|normal|uniform).*test_training_noise.py:\d+.*redpoll.export"
    with pytest.raises(ValueError, match=cause):
        trainer.predict(x)
    with pytest.raises(ValueError, match=cause):
        trainer.evaluate(x, y)


def test_a_draw_that_reaches_no_output_is_harmless():
    net, x = Noisy(lambda x: (torch.rand([]), x)[1]), torch.randn(5, 2)
    assert_close(redpoll.Trainer(load(export(net, x))).predict(x), net(x))


def test_the_commands_train_such_a_file_and_refuse_the_rest(redpoll_command, tmp_path):
    command = Command(redpoll_command, tmp_path)
    write_points(tmp_path / "points.csv", 24)
    torch.export.save(export(Noisy(NOISES["added"]), torch.randn(4, 2)), tmp_path / "net.pt2")
    train = ["train", "net.pt2", "--data", "points.csv", "--set", "loss=cross_entropy"]
    command.text(*train)
    command.refuses(*train, "--set", "evaluation.data=points.csv", saying=REFUSAL)
    for name in ("net.pte", "net.exir"):
        command.refuses("convert", "net.pt2", name, "--inference", saying=REFUSAL)


def test_a_stock_training_pte_predicts_and_scores_without_dropout():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.5), nn.Linear(16, 3))
    x, y = torch.randn(64, 4), torch.randint(3, (64,))
    model = redpoll.load(export_model_to_bytes(DeviceModel(net), (64, 4), (64,)))
    trainer, scores = redpoll.Trainer(model, redpoll.SGD(lr=0)), net.eval()(x)
    assert trainer.step(x, y) != trainer.step(x, y)
    assert trainer.predict(x).tolist() == scores.argmax(1).tolist()
    assert_close(trainer.evaluate(x, y).loss, functional.cross_entropy(scores, y))


def test_a_stock_training_pte_with_other_noise_does_not_predict():
    x, y = torch.randn(8, 2), torch.randint(2, (8,))
    program = torch.export.export(DeviceModel(Noisy(lambda x: x * (torch.rand(8, 2) > 0.5) / 0.5)), (x, y))
    trainer = redpoll.Trainer(redpoll.load(to_edge(_export_forward_backward(program)).to_executorch().buffer))
    trainer.step(x, y)
    with pytest.raises(ValueError, match=REFUSAL):
        trainer.predict(x)
