"""Targets that a loss cannot mean are refused, with the key that maps them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import redpoll
from command import Command, settings, write_images
from python_device import run
from redpoll import device
from serving import Server, write_job

X = torch.randn(8, 2, generator=torch.Generator().manual_seed(0))
with_logits = functional.binary_cross_entropy_with_logits


def rows(good, bad):
    """Eight targets, of which only the sixth is `bad`."""
    return torch.tensor([good] * 5 + [bad] + [good] * 2)


@pytest.mark.parametrize(
    ("layer", "loss", "good", "bad", "saying"),
    [
        (nn.Identity(), with_logits, [1.0], [2.0], r"label 2 .* data.classes = \[1, 2\], .* two names"),
        (nn.Sigmoid(), nn.BCELoss(), [1.0], [-1.0], r"label -1 .* data.classes = \[-1, 1\]"),
        (nn.Identity(), with_logits, [0.0, 1.0], [0.0, 1.2], r"label 1.2 .* from 0 to 1$"),
        (nn.Identity(), lambda out, y: with_logits(out, y.float()), [0], [255], r"classes = \[0, 255\]"),
        (
            nn.Identity(),
            lambda out, y: with_logits(out, y - 1),
            [2.0],
            [0.0],
            "label 0, which the loss turns into -1,",
        ),
        (
            nn.Identity(),
            lambda out, y: (with_logits(out, y, reduction="none") * (y != -1)).mean(),
            [-1.0],
            [2.0],
            "label 2 ",
        ),
        (nn.Identity(), nn.MultiLabelSoftMarginLoss(), [0.0, 1.0], [-1.0, 1.0], "label -1 .* from 0 to 1"),
        (nn.Identity(), nn.CrossEntropyLoss(), [0.33, 0.33, 0.33], [1.0, 0.0, 1.0], "the labels sum to 2, "),
        (nn.Identity(), nn.CrossEntropyLoss(), [0.0, 1.0], [0.0, 0.0], "the labels sum to 0, "),
        (nn.Identity(), nn.CrossEntropyLoss(), [0.0, 1.0], [30.0, 70.0], "label 30 .* probabilities"),
        (nn.LogSoftmax(1), "kl_div", [0.5, 0.5], [-0.7, -0.7], "label -0.7 .* probabilities"),
        (
            nn.LogSoftmax(1),
            nn.KLDivLoss(reduction="sum", log_target=True),
            [-0.7, -0.7],
            [-2.0, -2.0],
            "the labels sum to 0.271",
        ),
        (nn.Identity(), nn.PoissonNLLLoss(), [2.5], [-3.0], "label -3 .* Poisson"),
        (nn.Identity(), nn.SoftMarginLoss(), [-1.0], [0.0], "label 0 .* -1 or 1"),
        (nn.Identity(), nn.HingeEmbeddingLoss(), [-1.0], [0.0], "label 0 .* -1 or 1"),
        (nn.Identity(), lambda out, y: (1 - y * out).clamp(min=0).mean(), [1.0], [0.0], "label 0 .* -1 or 1"),
        (
            nn.Identity(),
            lambda out, y: functional.margin_ranking_loss(out, -out, y),
            [1.0],
            [0.0],
            "label 0 .* -1 or 1",
        ),
        (
            nn.Identity(),
            lambda out, y: functional.soft_margin_loss(out, 2 * y - 1),
            [0.0],
            [-1.0],
            "label -1, .* -3,",
        ),
    ],
)
def test_a_target_that_the_loss_cannot_mean_is_refused_with_its_place(layer, loss, good, bad, saying):
    net, sound = nn.Sequential(nn.Linear(2, len(good)), layer), rows(good, good)
    model, job = redpoll.export(net, (X,), target=sound, loss=loss), {"federation.rounds": 1}
    assert redpoll.simulate(job, model=model, data={"amy": (X, sound)}).updates == 1
    with pytest.raises(ValueError, match=rf"y\[5\]: .*{saying}"):
        redpoll.simulate(job, model=model, data={"amy": (X, rows(good, bad))})


def test_each_target_is_held_to_its_own_loss():
    def loss(out, targets):
        return functional.mse_loss(out[:, :1], targets[0]) + with_logits(out[:, 1:], targets[1])

    sound = (rows([5.0], [7.0]), rows([1.0], [0.0]))
    model = redpoll.export(nn.Linear(2, 2), (X,), target=sound, loss=loss)
    assert redpoll.simulate({"federation.rounds": 1}, model=model, data={"amy": (X, sound)}).updates == 1
    with pytest.raises(ValueError, match="label 5 is out of range"):
        redpoll.simulate({"federation.rounds": 1}, model=model, data={"amy": (X, sound[::-1])})


@pytest.mark.parametrize(
    ("outputs", "loss", "labels", "advice"),
    [
        (1, "bce_with_logits", [1, 2], "[1, 2]"),
        (1, "bce_with_logits", [-1, 1], "[-1, 1]"),
        (1, "bce_with_logits", ["no", "yes"], None),
        (3, "cross_entropy", [1, 2, 3], "[1, 2, 3]"),
        (4, "cross_entropy", [2, 4], "[1, 2, 3, 4]"),
        (3, "cross_entropy", [3, 5, 8], "[3, 5, 8]"),
    ],
)
def test_the_advice_trains_as_labels_from_0_do(tmp_path, redpoll_command, outputs, loss, labels, advice):
    cli = Command(redpoll_command, tmp_path)
    redpoll.export(nn.Linear(2, outputs), (X,), loss=loss).save(tmp_path / "model.redpoll")
    classes = advice.strip("[]").split(", ") if advice else labels
    for name, written in [("given.csv", labels), ("plain.csv", [classes.index(str(one)) for one in labels])]:
        lines = (f"{a},{b},{written[row % len(written)]}\n" for row, (a, b) in enumerate(X.tolist()))
        (tmp_path / name).write_text("a,b,label\n" + "".join(lines))
    train = ("train", "model.redpoll", "--data")
    if advice:
        cli.refuses(*train, "given.csv", saying=["given.csv: line ", f"data.classes = {advice},"])
    mapped = cli.json(*train, "given.csv", *(settings(data={"classes": advice}) if advice else []))
    assert mapped["model_sha256"] == cli.json(*train, "plain.csv")["model_sha256"]


def test_the_advice_also_serves_images_whose_labels_count_from_1(tmp_path, redpoll_command):
    cli, classes = Command(redpoll_command, tmp_path), list(range(1, 11))
    train = (
        "train",
        "builtin:lenet",
        "--data",
        write_images(tmp_path, np.zeros((10, 28, 28)), np.array(classes)),
    )
    cli.refuses(*train, saying=["count from 1", f"data.classes = {classes}"])
    assert cli.json(*train, *settings(data={"classes": classes}))["examples"] == 10


def test_an_apps_own_batches_are_checked_too(tmp_path):
    class Batches(device.Dataset):
        def size(self):
            return len(X)

        def reset(self):
            pass

        def get_next_batch(self, batch_size):
            return device.Batch(X.numpy(), rows([1.0], [2.0]).numpy())

    redpoll.export(nn.Linear(2, 1), (X,), loss="bce_with_logits").save(tmp_path / "model.redpoll")
    job = 'model = "model.redpoll"\nfederation = { rounds = 1, concurrency = 1 }\ndevices.access = "open"\n'
    with Server(tmp_path, write_job(tmp_path, job)) as server:
        with pytest.raises(device.DeviceError, match="example 6 of a batch: label 2 is out of range"):
            run(server.url, "job", Batches())
        status = server.status()
    assert status["updates"] == 0
    assert "label 2" not in str(status)
