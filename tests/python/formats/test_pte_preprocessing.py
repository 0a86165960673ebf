"""A .pte file does the arithmetic of the model's description on ExecuTorch, and convert names the rest."""

import base64

import numpy as np
import pytest
import torch
from executorch.extension.training import _load_for_executorch_for_training_from_buffer
from executorch.runtime import Runtime
from PIL import Image
from torch import nn
from torch.nn import functional

import redpoll
from command import Command
from flare_clients import Android, flare_server
from manual import block

RANDOM = np.random.default_rng(0)
JOB = {"federation": {"rounds": 2}, "simulation": {"devices": 2}}


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def on_executorch(path, *inputs):
    return Runtime.get().load_program(path.read_bytes()).load_method("forward").execute(inputs)[0]


def scored(net, example, loss, source, **data):
    """The run, after which its model is in m.redpoll beside the data."""
    model = redpoll.export(net, (example,), loss=loss, check=False)
    job = JOB | {"simulation.data": source, "evaluation.data": source, "data": data}
    result = redpoll.simulate(job, model=model)
    result.model.save(source.parent / "m.redpoll")
    return result


@pytest.mark.parametrize(
    ("side", "crop"),
    [(11, {"size": [6, 8]}), (7, {"size": [6, 8], "padding": [1, 2]})],
    ids=["cut", "padded"],
)
def test_images_get_the_transforms_and_the_scale(cli, side, crop):
    pixels = RANDOM.integers(0, 256, (8, side, side, 3), dtype=np.uint8)
    for index, image in enumerate(pixels):
        folder = cli.folder / "d" / ["cat", "dog"][index // 4]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.png")
    transforms = [{"type": "normalise", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.1]}, "flip"]
    result = scored(
        nn.Sequential(nn.Flatten(), nn.Linear(3 * 6 * 8, 2)),
        torch.zeros(2, 3, 6, 8),
        "cross_entropy",
        cli.folder / "d",
        image_size=side,
        transforms=[*transforms, {"type": "crop"} | crop],
        mean=[1, -1, 0.5],
        deviation=[3, 4, 5],
    )
    report = cli.json("convert", "m.redpoll", "m.pte", "--inference", "--batch-size", 8)
    raw = torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / 255
    loss = functional.cross_entropy(on_executorch(cli.folder / "m.pte", raw), torch.arange(8) // 4)
    assert loss.item() == pytest.approx(result.metrics[-1].loss, rel=1e-4)

    size, division, _, softmax, classes = report["left_to_app"]
    assert f"RGB with the channels first, and scale it to {side} by {side}" in size
    assert ("255" in division, "softmax" in softmax, '"cat", "dog"' in classes) == (True, True, True)
    result.model.save(cli.folder / "saved.pte", batch_size=8, inference=True)
    assert (cli.folder / "saved.pte").read_bytes() == (cli.folder / "m.pte").read_bytes()
    cli.json("bundle", "m.redpoll", "--data", "d", "--out", "m.bpte")
    assert redpoll.verify(cli.folder / "m.bpte")
    for arguments in (["t.pte"], ["m.exir", "--inference"], ["m.safetensors"]):
        assert "the transforms" in cli.json("convert", "m.redpoll", *arguments)["left_out"]


def test_a_regression_fills_gaps_and_answers_in_its_own_units(cli):
    area, is_north = RANDOM.normal(90, 20, 12).round(1), np.arange(12) % 2
    price = (3000 * area + 50_000 * is_north).astype(np.float32)
    area[3] = np.nan
    rows = zip(np.where(is_north, "north", "east"), area, price, strict=True)
    table = "side,area,price\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows).replace("nan", "")
    (cli.folder / "a.csv").write_text(table)
    net = nn.Linear(3, 1)
    keys = {"standardize": True, "standardize_targets": True}
    result = scored(net, torch.zeros(2, 3), "mse", cli.folder / "a.csv", **keys)
    report = cli.json("convert", "m.redpoll", "m.pte", "--inference", "--batch-size", 12)
    (columns,) = report["left_to_app"]
    assert '"side" as a 0 or 1 for each of ["east", "north"]; "area". A gap' in columns

    raw = torch.tensor(np.column_stack([1 - is_north, is_north, area]), dtype=torch.float32)
    filled = torch.tensor(np.where(np.isnan(area), np.nanmean(area), area))
    inputs = torch.column_stack([raw[:, :2], (filled - filled.mean()) / filled.std(correction=0)]).float()
    net.load_state_dict({name: torch.tensor(array) for name, array in result.state_dict().items()})
    expected = net(inputs).detach().numpy() * price.std() + price.mean()
    assert expected.min() > 100_000
    np.testing.assert_allclose(on_executorch(cli.folder / "m.pte", raw), expected, rtol=1e-5)

    cli.json("convert", "m.redpoll", "t.pte", "--batch-size", 12)
    module = _load_for_executorch_for_training_from_buffer((cli.folder / "t.pte").read_bytes())
    loss, answers = module.forward_backward("forward", (raw, torch.tensor(price)[:, None]))
    np.testing.assert_allclose(answers, expected, rtol=1e-5)
    assert loss.item() == pytest.approx(np.mean((expected[:, 0] - price) ** 2) / price.var(), rel=1e-3)
    steps = cli.json("convert", "m.redpoll", "m.exir", "--inference")["left_to_app"]
    assert [step.split()[:2] for step in steps] == [["give", "input"], ["take", "(value"], ["take", "output"]]


def test_flares_phones_train_on_scaled_data_or_the_job_is_refused(cli):
    scale = "[local]\nbatch_size = 4\n[data]\nmean = [100, 50]\ndeviation = [20, 5]"
    with flare_server(cli.folder, more=scale) as server:
        content = base64.b64decode(Android(server, "phone").ask()["task_data"]["data"])
        server.job("download", "job", "--out", cli.folder / "m.redpoll")
    x, y = torch.randn(4, 2), torch.tensor([0, 1, 1, 0])
    raw = x * torch.tensor([20, 5]) + torch.tensor([100, 50])
    loss, _ = _load_for_executorch_for_training_from_buffer(content).forward_backward("forward", (raw, y))
    trainer = redpoll.Trainer(redpoll.load(cli.folder / "m.redpoll"), redpoll.SGD(lr=0.1))
    assert loss.item() == pytest.approx(float(trainer.step(x, y)), rel=1e-4)

    job = f'model = "builtin:xor"\n{scale}\n[devices]\naccess = "open"\n[flare]\npayload = "weights"'
    (cli.folder / "weights.toml").write_text(job)
    cli.refuses("check", "weights.toml", saying=["flare.payload", "unscaled data", "in place of data."])


def test_the_manuals_steps_for_the_app_are_real(cli):
    for name in ("cat", "dog"):
        (cli.folder / "pets" / name).mkdir(parents=True)
        for number in range(2):
            picture = Image.fromarray(RANDOM.integers(0, 256, (9, 9), np.uint8))
            picture.save(cli.folder / "pets" / name / f"{number}.png")
    net = nn.Sequential(nn.Flatten(), nn.Linear(784, 2))
    scored(net, torch.zeros(2, 1, 28, 28), "cross_entropy", cli.folder / "pets")
    assert block("executorch.md", "Left to the app") in cli.text(
        "convert", "m.redpoll", "m.pte", "--inference"
    )
