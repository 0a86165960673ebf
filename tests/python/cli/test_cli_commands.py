"""`redpoll train`, `inspect` and `bench`, and what all the commands share."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from nvflare.edge.models.model import DeviceModel, export_model
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.optim import SGD, Adam, AdamW

from command import FLARE_XOR, Command, settings, write_images, write_points
from compare import Xor, assert_close
from zoo import CASES

TRAIN = ("train", "builtin:xor", "--data", "points.csv")


@pytest.fixture
def redpoll(redpoll_command, tmp_path):
    torch.manual_seed(0)
    write_points(tmp_path / "points.csv", 23)
    return Command(redpoll_command, tmp_path)


def train_in_pytorch(net, optimizer, inputs, labels, batch_size, epochs=1):
    for _ in range(epochs):
        for x, y in zip(inputs.split(batch_size), labels.split(batch_size), strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(net(x), y).backward()
            optimizer.step()


@pytest.mark.parametrize(
    ("local", "optimizer"),
    [
        ({}, partial(SGD, lr=0.1)),
        ({"momentum": 0.9, "nesterov": True}, partial(SGD, lr=0.1, momentum=0.9, nesterov=True)),
        (
            {"learning_rate": 0.5, "momentum": 0.5, "dampening": 0.2, "weight_decay": 0.1},
            partial(SGD, lr=0.5, momentum=0.5, dampening=0.2, weight_decay=0.1),
        ),
        ({"optimizer": "adam"}, Adam),
        (
            {"optimizer": "adamw", "learning_rate": 0.1, "beta1": 0.5, "beta2": 0.6, "amsgrad": True},
            partial(AdamW, lr=0.1, betas=(0.5, 0.6), amsgrad=True),
        ),
    ],
)
def test_train_takes_pytorchs_steps(redpoll, tmp_path, local, optimizer):
    net = Xor()
    save_file(net.state_dict(), tmp_path / "start.safetensors")
    keys = settings(initial_weights="start.safetensors", local={"shuffle": False, "epochs": 2, **local})
    assert redpoll.json(*TRAIN, "--out", "end.safetensors", *keys)["steps"] == 6
    points, labels = map(torch.from_numpy, write_points(tmp_path / "points.csv", 23))
    train_in_pytorch(net, optimizer(net.parameters()), points, labels, 10, epochs=2)
    assert_close(load_file(tmp_path / "end.safetensors"), net.state_dict())


def test_train_scales_pixels_as_pytorch_does(redpoll, tmp_path):
    net = CASES["mlp"].build()
    save_file(net.state_dict(), tmp_path / "start.safetensors")
    images, labels = torch.randint(256, (12, 28, 28)), torch.randint(10, (12,))
    data = write_images(tmp_path, images.numpy(), labels.numpy())
    keys = settings(initial_weights="start.safetensors", local={"shuffle": False})
    redpoll.json("train", "builtin:mlp", "--data", data, "--out", "end.safetensors", *keys)
    train_in_pytorch(net, SGD(net.parameters(), lr=0.1), images / 255, labels, 10)
    assert_close(load_file(tmp_path / "end.safetensors"), net.state_dict())


def test_a_fixed_batch_drops_the_rest_in_training_but_not_in_evaluation(redpoll, tmp_path):
    points, labels = map(torch.from_numpy, write_points(tmp_path / "points.csv", 23))
    wrapped = DeviceModel(Xor())
    (tmp_path / "net.pte").write_bytes(export_model(wrapped, points[:4], labels[:4]).buffer)
    train = ("train", "net.pte", "--data", "points.csv")
    result = redpoll.json(*train, "--out", "end.safetensors", *settings(evaluation={"data": "points.csv"}))
    assert result["steps"] == 5
    wrapped.load_state_dict(load_file(tmp_path / "end.safetensors"))
    scores = wrapped.net(points)
    assert result["loss"] == pytest.approx(functional.cross_entropy(scores, labels).item(), rel=1e-5)
    assert result["accuracy"] == pytest.approx((scores.argmax(1) == labels).double().mean().item())
    redpoll.refuses(*train, *settings(local={"batch_size": 8}), saying=["local.batch_size is 8", "exactly 4"])


def test_evaluation_columns_are_matched_by_name(redpoll, tmp_path):
    lines = (tmp_path / "points.csv").read_text().splitlines()
    (tmp_path / "turned.csv").write_text("\n".join(",".join(line.split(",")[::-1]) for line in lines))
    plain, turned = (
        redpoll.json(*TRAIN, *settings(evaluation={"data": f})) for f in ("points.csv", "turned.csv")
    )
    assert plain["loss"] == turned["loss"]


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ((*TRAIN, "--out", "model.onnx"), ["model.onnx", ".safetensors"]),
        ((*TRAIN, "--out", "lost/model.redpoll"), ["lost/model.redpoll", "No such file"]),
        ((*TRAIN, "--label", "lable"), ["points.csv", "did you mean 'label'"]),
        ((*TRAIN, "--label", "a"), ["points.csv: line 2", "whole number"]),
        ((*TRAIN, "--set", "federation.rounds=3"), ["federation.rounds", "no effect"]),
        ((*TRAIN, "--set", "initial_weights=nan.safetensors"), ["nan.safetensors", "linear1.bias", "NaN"]),
        ((*TRAIN, *settings(local={"weight_decay": 1e30}), "--out", "model.redpoll"), ["diverged"]),
        (("train", "cut.pte", "--data", "points.csv"), ["cut.pte", "truncated"]),
        (("train", FLARE_XOR, "--data", "seven.csv"), ["seven.csv: line 3", "label 7"]),
        (("train", "builtin:lenet", "--data", "."), ["train-labels-idx1-ubyte: example 2", "label 10"]),
        (("train", "builtin:resnet8", "--data", "."), ["[28, 28]", "3, 32, 32]"]),
        (("train", "builtin:xor"), ["--data", "required"]),
        (("inspect", "cut.pte"), ["cut.pte", "truncated"]),
        (("inspect", "points.csv", "--graph"), ["--graph needs a model"]),
        (("bench", "builtin:lenet", "--batch-size", "0"), ["--batch-size", "from 1"]),
        (("simulat",), ["did you mean 'simulate'"]),
        ((), ["name a command"]),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(redpoll, tmp_path, arguments, saying):
    (tmp_path / "cut.pte").write_bytes(FLARE_XOR.read_bytes()[:5000])
    (tmp_path / "seven.csv").write_text("a,b,label\n0,0,1\n0,0,7\n")
    write_images(tmp_path, np.zeros((2, 28, 28)), np.array([9, 10]))
    save_file(
        Xor().state_dict() | {"linear1.bias": torch.full((4,), torch.nan)}, tmp_path / "nan.safetensors"
    )
    before = set(tmp_path.iterdir())
    redpoll.refuses(*arguments, saying=saying)
    assert saying[-1] in json.loads(redpoll.run(*arguments, "--json").stdout)["error"]
    assert set(tmp_path.iterdir()) == before


def test_inspect_describes_models_and_weights(redpoll, tmp_path):
    state = CASES["lenet"].build().state_dict()
    shapes = {name: list(tensor.shape) for name, tensor in state.items()}
    save_file(state, tmp_path / "weights.bin")
    for file in ("builtin:lenet", "weights.bin"):
        assert {t["name"]: t["shape"] for t in redpoll.json("inspect", file)["tensors"]} == shapes
    assert redpoll.json("inspect", "builtin:lenet")["inputs"][0]["shape"] == ["batch", 1, 28, 28]
    assert "aten.conv2d" in redpoll.text("inspect", "builtin:lenet", "--graph")
    stock = redpoll.json("inspect", FLARE_XOR)
    assert (stock["format"], stock["fixed_batch_size"], stock["parameters"]) == ("pte", 1, 22)


def test_inspect_describes_data(redpoll, tmp_path):
    images = redpoll.json("inspect", "fashion-mnist:test")
    assert (images["examples"], images["shape"], images["max"]) == (10_000, [28, 28], 1)
    assert images["label_counts"] == {str(label): 1000 for label in range(10)}
    (tmp_path / "odd.csv").write_bytes(b"\x1b[2J\xe9,label\n1,0\n")
    assert "\\x1b[2J" in redpoll.text("inspect", "odd.csv")
    assert redpoll.json("inspect", "odd.csv")["examples"] == 1


def test_bench_accounts_for_the_step(redpoll):
    result = redpoll.json("bench", "builtin:mlp", "--batch-size", 16, "--seconds", 0, "--plan")
    # Forward, the weights' gradients, and the inputs' gradients of all layers but the first.
    assert result["flops"] == 2 * 16 * (2 * 784 * 200 + 3 * 200 * 200 + 3 * 200 * 10)
    assert {"1", "3", "5"} <= {kernel["layer"] for kernel in result["kernels"]}
    assert result["peak_memory_bytes"] >= 2 * 4 * 199_210
    assert result["plan"]
    assert "of the FMA peak" in redpoll.text("bench", FLARE_XOR, "--seconds", 0)


@pytest.mark.parametrize("command", ["simulate", "train", "inspect", "bench"])
def test_every_command_has_help(redpoll, command):
    assert command in redpoll.text("--help")
    assert "--json" in redpoll.text(command, "--help")
