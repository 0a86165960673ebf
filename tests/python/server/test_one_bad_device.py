"""With default settings one device cannot spoil a job, and honest devices lose nothing by that."""

import signal

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from command import DEMO_JOB, Command, settings, write_points
from devices import running
from flare_clients import Android, Ios, assert_moved, flare_server, latest_weights
from operating import Server, xor_job
from serving import Device, filled


def play(devices, change=0.01):
    for device in devices:
        assert device.contribute(change, examples=40).json["outcome"] == "accepted"


def test_an_outlier_is_refused_and_named_also_after_a_kill(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=4, rounds=9)) as server:
        start = latest_weights(server)
        honest, bad = [Device(server, f"d{number}") for number in range(4)], Device(server, "bad")
        play(honest)
        server.stop(signal.SIGKILL)
        server.start()
        refusal = bad.contribute(127, examples=16384)
        assert (refusal.status, refusal.reason) == (422, "outlier")
        status = server.status()
        assert "'bad'" in status["explanation"]
        assert (status["refused"], status["complaints"]["outlier"]["device"]) == (1, "bad")
        play(honest)
        assert_moved(server, start, 0.02)


def test_a_claimed_weight_and_loss_are_limited(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=21, rounds=9)) as server:
        start = latest_weights(server)
        devices = [Device(server, f"d{number}") for number in range(21)]
        play(devices)
        task = devices[0].task()
        assert devices[0].upload(task, filled(start, -0.01), examples=16384, loss=1e300).status == 200
        play(devices[1:])
        assert_moved(server, start, 0.01 + 0.01 * (800 - 200) / (800 + 200))
        status = server.status()
        assert (status["train_loss"], status["complaints"]["weight_limited"]["device"]) == (1, "d0")


def test_a_device_that_declined_gets_a_task_as_soon_as_it_is_mended(tmp_path):
    write_points(tmp_path / "mended.csv", 20)
    (tmp_path / "wrong.csv").write_text("a,b,c,label\n" + "1,2,3,0\n" * 20)
    with Server(tmp_path, xor_job(tmp_path, rounds=1)) as server, running(tmp_path) as start:
        start(server.url, "phone", "--data", tmp_path / "wrong.csv").process.communicate(timeout=60)
        assert server.status()["tasks"]["declined"] == 1
        assert start(server.url, "phone", "--data", tmp_path / "mended.csv").wait(seconds=60)["accepted"] == 1


def test_a_key_turns_the_bounds_off(tmp_path):
    job = xor_job(tmp_path, more="[robustness]\noutliers = 'accept'", concurrency=2)
    with Server(tmp_path, job) as server:
        start, devices = latest_weights(server), [Device(server, name) for name in "ab"]
        play(devices, 0.25)
        devices[0].contribute(100, examples=3960)
        play(devices[1:], 0)
        assert_moved(server, start, 99.25)


def test_one_claimed_score_cannot_end_a_job(tmp_path):
    target = "[evaluation]\ndevices = 3\ntarget = 0.6\ntarget_metric = 'device_accuracy'"
    with Server(tmp_path, xor_job(tmp_path, more=target)) as server:
        for name, count, correct in [("a", 100, 50), ("liar", 10**9, 10**9), ("b", 100, 50)]:
            device = Device(server, name)
            task = device.task(can_evaluate=True)
            sums = dict.fromkeys(["examples", "loss_weight", "loss_sum", "labels"], count) | {
                "correct": correct
            }
            assert device.request("PUT", f"{device.base}/tasks/{task['id']}/score", sums).status == 200
        status = server.status()
        assert (status["status"], status["device_score"]["accuracy"]) == ("running", pytest.approx(2 / 3))


@pytest.mark.parametrize("client", [Android, Ios])
def test_a_flare_result_of_zeros_is_not_learning(tmp_path, client):
    with flare_server(tmp_path, concurrency=1) as server:
        phone = client(server, "phone")
        phone.ask()
        assert phone.contribute(0)["reason"] == "declined"
        status = server.status()
        assert (status["rounds"], status["updates"], status["reason"]) == (0, 0, "tasks_declined")
        assert "all zeros" in status["explanation"] and "iOS" in status["explanation"]


def test_a_stock_flare_client_weighs_as_a_typical_device(tmp_path):
    with flare_server(tmp_path, concurrency=5, rounds=9) as server:
        phones, ours = [Android(server, name) for name in "abc"], [Device(server, name) for name in "de"]
        for _ in range(3):
            start = latest_weights(server)
            play(ours, 0.035)
            for phone in phones:
                phone.ask()
                phone.contribute(0.01)
        assert_moved(server, start, 0.02)


def test_lenet_survives_faulty_devices_and_the_run_names_one(redpoll_command, tmp_path):
    def run():
        faults = {"faulty": 0.02, "fault": "noise", "fault_scale": 1000}
        changes = settings(federation={"rounds": 25}, evaluation={"every": 25}, simulation=faults)
        return Command(redpoll_command, tmp_path).json("simulate", DEMO_JOB, "--out", "run", *changes)

    guarded = run()
    assert guarded["accuracy"] > 0.5 and guarded["refused"] > 10
    assert any("outlier" in warning and "device-" in warning for warning in guarded["warnings"])


def blobs(count, random):
    labels = random.integers(10, size=count)
    return (np.eye(10, 20)[labels] * 2 + random.normal(size=(count, 20))).astype(np.float32), labels


@pytest.mark.parametrize(
    ("sizes", "concurrency", "momentum"),
    [
        (np.geomspace(10, 10_000, 40), 40, 0),
        (np.geomspace(10, 10_000, 100), 5, 0),
        ([10] * 19 + [10_000], 20, 0),
        ([10] * 19 + [10_000], 20, 0.9),
        ([10] * 99 + [10_000], 20, 0),
        ([10] * 95 + [10_000] * 5, 20, 0),
    ],
    ids=["spread", "spread-sampled", "one-giant", "momentum", "late-giant", "rare-giants"],
)
def test_a_fleet_that_differs_a_thousandfold_learns_as_with_plain_fedavg(sizes, concurrency, momentum):
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    network = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 10))
    model = redpoll.export(network, (torch.randn(4, 20),), loss="cross_entropy")
    users = {f"u{number}": blobs(int(size), random) for number, size in enumerate(sizes)}
    test = blobs(5000, random)

    def run(outliers):
        job = {
            "federation": {"rounds": 30, "concurrency": concurrency},
            "local": {"learning_rate": 0.01, "momentum": momentum},
        }
        return redpoll.simulate(
            job | {"robustness": {"outliers": outliers}}, model=model, data=users, evaluation_data=test
        ).summary

    guarded, plain = run("refuse"), run("accept")
    assert guarded["refused"] == 0
    assert guarded["accuracy"] > plain["accuracy"] - 0.01 > 0.6


def test_batch_norm_on_unequal_devices_is_not_refused():
    network = nn.Sequential(nn.Linear(20, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 10))
    model = redpoll.export(network, (torch.randn(4, 20),), loss="cross_entropy")
    random = np.random.default_rng(0)
    users = {f"u{number}": blobs(size, random) for number, size in enumerate([10] * 18 + [5000] * 2)}
    summary = redpoll.simulate(
        {"federation": {"rounds": 5, "concurrency": 20}}, model=model, data=users
    ).summary
    assert (summary["refused"], summary["warnings"]) == (0, [])


def test_a_served_job_of_unequal_devices_has_its_simulations_hash(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 3000)
    fleet = "[simulation]\ndata = 'points.csv'\ndevices = 4\nsplit = 'sizes'\nalpha = 0.5"
    job = xor_job(tmp_path, more=fleet, concurrency=4, rounds=4)
    simulated = Command(redpoll_command, tmp_path).json("simulate", job, "--out", "run")
    with Server(tmp_path, job) as server, running(tmp_path) as start:
        for device in [
            start(server.url, f"device-{n}", "--share-of", job, "--max-wait", 0.02) for n in range(4)
        ]:
            device.wait()
        assert server.status()["model_sha256"] == simulated["model_sha256"]
