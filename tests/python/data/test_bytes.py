"""Bytes are divided by 255 only when they are pixels, wherever they come from."""

import functools

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from torch import nn

import redpoll
from command import write_images
from python_device import run
from redpoll import device
from serving import Server

JOB = {"federation": {"rounds": 1}, "simulation": {"devices": 1}, "local": {"learning_rate": 1e-3}}
RANDOM = np.random.default_rng(0)
LABELS = np.arange(20) % 2


def drawn(below, *shape):
    return RANDOM.integers(0, below, (len(LABELS), *shape), dtype=np.uint8)


@functools.cache
def exported(*shape):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 2))
    return redpoll.export(net, (torch.zeros(2, *shape),), loss="cross_entropy", check=False)


def from_memory(model, x, y=LABELS, **data):
    return redpoll.simulate(JOB | {"data": data}, model=model, data=(x, y)).model_sha256


def from_file(model, path, **data):
    return redpoll.simulate(JOB | {"simulation.data": path, "data": data}, model=model).model_sha256


KINDS = {
    "flags": (drawn(2, 12), 1),
    "measurements": (drawn(256, 12), 1),
    "counts": (drawn(6, 300), 1),
    "a fingerprint": (drawn(2, 784), 1),
    "masks": (drawn(2, 1, 8, 8), 1),
    "flat pixels": (drawn(256, 784), 255),
    "images": (drawn(256, 1, 8, 8), 255),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_form_gives_the_model_of_the_right_floats(tmp_path, kind):
    x, divisor = KINDS[kind]
    model = exported(*x.shape[1:])
    expected = from_memory(model, x.astype(np.float32) / divisor)
    np.savez(tmp_path / "a.npz", x=x, y=LABELS.astype(np.uint8))
    save_file({"x": x, "y": LABELS}, tmp_path / "a.safetensors")
    for path in (tmp_path / "a.npz", tmp_path / "a.safetensors", write_images(tmp_path, x, LABELS)):
        assert from_file(model, path) == expected, path
    assert from_memory(model, x) == expected


@pytest.mark.parametrize("x", [drawn(6, 1, 8, 8), drawn(256, 300)], ids=["dim images", "bright rows"])
def test_unclear_bytes_are_refused_until_the_key_settles_them(x):
    model = exported(*x.shape[1:])
    with pytest.raises(ValueError, match=r"data\.pixels"):
        from_memory(model, x)
    assert from_memory(model, x, pixels=True) == from_memory(model, x.astype(np.float32) / 255)
    assert from_memory(model, x, pixels=False) == from_memory(model, x.astype(np.float32))


def test_the_model_remembers_whatever_a_later_device_holds():
    bright, dark = drawn(256, 784), drawn(2, 784)
    model = redpoll.simulate(JOB, model=exported(784), data=(bright, LABELS)).model
    assert from_memory(model, dark) == from_memory(model, dark.astype(np.float32) / 255)


def test_the_values_of_a_private_job_decide_nothing():
    private = JOB | {
        "privacy": {"noise_multiplier": 1, "clip_norm": 1, "delta": 1e-6},
        "simulation": {"devices": 2},
    }
    with pytest.raises(ValueError, match=r"data\.pixels"):
        redpoll.simulate(private, model=exported(784), data=(drawn(2, 784), LABELS))


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 2)

    def forward(self, image, mask):
        return self.linear((image * mask).flatten(1))


def test_each_input_is_judged_by_itself(tmp_path):
    image, mask = drawn(256, 1, 8, 8), drawn(2, 1, 8, 8)
    model = redpoll.export(Masked(), (torch.zeros(2, 1, 8, 8), torch.ones(2, 1, 8, 8)), loss="cross_entropy")
    np.savez(tmp_path / "a.npz", image=image, mask=mask, y=LABELS)
    floats = (image.astype(np.float32) / 255, mask.astype(np.float32))
    assert from_file(model, tmp_path / "a.npz") == from_memory(model, floats)


class Batches(device.Dataset):
    def __init__(self, x):
        self.x, self.offset = x, 0

    def size(self):
        return len(self.x)

    def reset(self):
        self.offset = 0

    def get_next_batch(self, batch_size):
        rows = slice(self.offset, self.offset + batch_size)
        self.offset += batch_size
        return self.x[rows], LABELS[rows]


@pytest.mark.parametrize(
    "transforms", ["", '[data]\ntransforms = [{type = "normalise", mean = 0.5, std = 2}]']
)
@pytest.mark.parametrize("form", [lambda x: (x, LABELS), Batches], ids=["arrays", "stream"])
def test_an_apps_pixels_are_divided_as_in_a_simulation(tmp_path, form, transforms):
    x = drawn(256, 784)
    job = tmp_path / "mlp.toml"
    job.write_text(
        'name = "job"\nmodel = "builtin:mlp"\n[federation]\nrounds = 1\nconcurrency = 1\n'
        f'[devices]\naccess = "open"\n[local]\nshuffle = false\n{transforms}'
    )
    with Server(tmp_path, job) as server:
        assert run(server.url, "job", form(x), device_id="ann").accepted == 1
        simulated = redpoll.simulate(job, data={"ann": (x.astype(np.float32) / 255, LABELS)})
        assert server.status()["model_sha256"] == simulated.model_sha256


class Reconstructs(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        return (self.linear(x) - x).square().mean()


def test_arrays_for_a_model_without_targets(tmp_path):
    x = RANDOM.normal(size=(20, 3)).astype(np.float32)
    model = redpoll.export(Reconstructs(), (torch.zeros(2, 3),))
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "a.npz", x=x, y=LABELS)
    assert {from_file(model, tmp_path / name) for name in ("x.npy", "a.npz")} == {from_memory(model, x, None)}


def test_several_arrays_of_labels_are_the_columns_of_one_target(tmp_path):
    x, y = RANDOM.normal(size=(20, 3)).astype(np.float32), RANDOM.normal(size=(20, 2)).astype(np.float32)
    model = redpoll.export(nn.Linear(3, 2), (torch.zeros(2, 3),), loss="mse")
    np.savez(tmp_path / "a.npz", readings=x, width=y[:, 1], height=y[:, :1], ids=np.arange(20))
    keys = {"label": ["height", "width"], "exclude": ["ids"]}
    assert from_file(model, tmp_path / "a.npz", **keys) == from_memory(model, x, y)
