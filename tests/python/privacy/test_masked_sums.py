"""A masked sum holds everything that a device sends, and hides it among enough devices of like weight."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from torch import nn

import redpoll
from flare_clients import assert_moved, latest_weights
from masking import Unmasker, masked_body, send_packed
from redpoll import device
from serving import Device, wait_for, write_job

XOR = 'model = "builtin:xor"\n[devices]\naccess = "open"\n'


@pytest.fixture
def unmasker(tmp_path):
    with Unmasker(tmp_path) as started:
        yield started


class TokenCounter(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4, 2)
        self.register_buffer("seen", torch.tensor([0, -7, 2**40, 2**52]))

    def forward(self, tokens):
        if self.training:
            self.seen += nn.functional.one_hot(tokens, 4).sum(0)
        return self.embed(tokens)


class Recorder:
    def __init__(self, url):
        self.http, self.uploads = device.HttpTransport(url), []

    def send(self, request, abort):
        if request.method == "PUT":
            self.uploads.append(request.body)
        return self.http.send(request, abort)


def test_integer_buffers_are_masked_and_averaged(tmp_path, unmasker):
    network = TokenCounter()
    first = network.seen.numpy().copy()
    redpoll.export(network, (torch.tensor([0, 1, 2]),), loss="cross_entropy").save(tmp_path / "net.redpoll")
    counts = {"a": [8, 0, 1, 3], "b": [2, 4, 1, 1]}
    users = {
        name: (np.repeat(np.arange(4), own), np.zeros(sum(own), np.int64)) for name, own in counts.items()
    }
    keys = 'model = "net.redpoll"\ndevices.access = "open"\nfederation = {rounds = 1, concurrency = 2}\n'
    job = write_job(tmp_path, keys + unmasker.table())
    with unmasker.server(tmp_path, job) as server:
        for name, examples in users.items():
            wire = Recorder(server.url)
            device.Runner("job", examples, server=wire, device_id=name, state=tmp_path / name).run_once()
            assert load(wire.uploads[0]).keys() == {"redpoll.packed"}
        wait_for(lambda: server.status()["rounds"])
        np.testing.assert_array_equal(latest_weights(server)["seen"] - first, [5, 2, 1, 2])
        assert server.status()["model_sha256"] == redpoll.simulate(job, data=users).model_sha256


def send(one, task, change):
    return send_packed(one, task, masked_body(task, np.full(22, change))).json["outcome"]


def test_a_device_is_in_an_asynchronous_sum_once(tmp_path, unmasker):
    federation = '[federation]\nmode = "async"\nconcurrency = 3\nupdates_per_round = 2\n'
    with unmasker.server(tmp_path, write_job(tmp_path, XOR + federation + unmasker.table())) as server:
        slow, b, c = (Device(server, name) for name in ("slow", "b", "c"))
        stale = slow.task()
        assert [send(one, one.task(), 0.1) for one in (b, c)] == ["accepted"] * 2
        wait_for(lambda: server.status()["rounds"] == 1)
        assert send(slow, stale, 0.1) == "accepted"
        assert slow.check_in().json["reason"] == "took_part"
        assert send(b, b.task(), 0.1) == "accepted"
        wait_for(lambda: server.status()["rounds"] == 2)
        assert slow.task()["version"] == 2


def test_a_round_whose_mean_is_an_outlier_is_left_out(tmp_path, unmasker):
    job = write_job(tmp_path, f"{XOR}[federation]\nconcurrency = 2\n{unmasker.table()}")
    with unmasker.server(tmp_path, job) as server:
        start, devices = latest_weights(server), [Device(server, name) for name in "ab"]
        for number, changes in enumerate([(0.01, 0.01), (0.01, 100), (0.01, 0.01)], 1):
            for one, change in zip(devices, changes, strict=True):
                assert send(one, one.task(), change) == "accepted"
            wait_for(lambda number=number: server.status()["rounds"] == number)
        assert_moved(server, start, 0.02)
        assert "round 2 was left out" in server.status()["complaints"]["spoiled_round"]["detail"]


def test_masked_updates_weigh_the_same_unless_the_job_says_otherwise():
    random = np.random.default_rng(0)
    sizes = {"small": 10, "middle": 30, "large": 2000}
    users = {
        name: (random.normal(size=(size, 2)), random.integers(2, size=size)) for name, size in sizes.items()
    }

    def hash_of(**keys):
        job = {
            "model": "builtin:xor",
            "federation": {"rounds": 2, "concurrency": 3} | keys.pop("federation", {}),
        }
        return redpoll.simulate(job | keys, data=users).model_sha256

    masking = {"threshold": 2}
    assert hash_of(masking=masking) == hash_of(federation={"weighting": "equal"}) != hash_of()
    assert hash_of(masking=masking, federation={"weighting": "examples"}) == hash_of()


def test_a_masked_run_cannot_go_on_with_another_weighting(tmp_path):
    users = {name: (np.zeros((4, 2)), np.zeros(4, np.int64)) for name in "ab"}
    job = {"model": "builtin:xor", "federation.rounds": 1, "masking": {}}
    redpoll.simulate(job, data=users, out=tmp_path / "run")
    with pytest.raises(ValueError, match="weight_cap"):
        redpoll.simulate(
            job | {"federation.weighting": "examples"}, data=users, out=tmp_path / "run", resume=True
        )
