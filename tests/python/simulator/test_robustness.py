"""Compression, faulty devices and the rules against them. scripts/privacy-tables has the full-sized runs."""

import signal

import numpy as np
import pytest

from command import Command, settings, write_points
from masking import send_packed, with_checksum
from serving import Device, Server, write_job

XOR = 'model = "builtin:xor"\n[devices]\naccess = "open"\n'


@pytest.mark.parametrize(("kind", "least"), [("fp16", 1.99), ("int8", 3.5), ("int4", 7), ("topk", 20)])
def test_uploads_shrink(redpoll_command, tmp_path, kind, least):
    cli, job = Command(redpoll_command, tmp_path), write_job(tmp_path, 'model = "builtin:lenet"')
    packed = cli.json("check", job, "--set", f"compression.upload={kind}")
    assert cli.json("check", job)["bytes_up"] / packed["bytes_up"] > least


def test_a_damaged_compressed_update_is_dropped(tmp_path):
    job = write_job(tmp_path, XOR + '[federation]\nconcurrency = 1\n[compression]\nupload = "int8"')

    def block(scale):
        return with_checksum(np.float32(scale).tobytes() + bytes([127 + 2] * 22))

    with Server(tmp_path, job) as server:
        device = Device(server, "only")
        task = device.task()
        before = device.weights(task)
        assert send_packed(device, task, b"\1" + block(0.25)[1:]).reason == "misshapen"
        assert send_packed(device, task, block(np.nan)).reason == "not_finite"
        assert send_packed(device, task, block(0.25)).status == 200
        for name, after in device.weights(device.task()).items():
            np.testing.assert_allclose(after, before[name] + 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('rule = "median"\ngroups = 5', 3),
        ('rule = "trimmed_mean"\ngroups = 5\ntrim = 0.2', 4),
        (f"norm_bound = {2 * 22**0.5}", 1.2),
    ],
)
def test_a_server_keeps_its_groups_apart_across_kills(tmp_path, keys, expected):
    job = write_job(tmp_path, f"{XOR}[federation]\nconcurrency = 10\n[robustness]\n{keys}")
    with Server(tmp_path, job) as server:
        for number, value in enumerate([1, 2, 7, 100, -100, 3, 4, 7, 50, -1]):
            device = Device(server, f"d{number}")
            task = device.task()
            before = device.weights(task)
            assert device.contribute(value, task=task).status == 200
            if number % 4 == 2:
                server.stop(signal.SIGKILL)
                server.start()
        for name, after in device.weights(device.task()).items():
            np.testing.assert_allclose(after, before[name] + expected, atol=1e-5)


@pytest.mark.parametrize(
    "fault", [{"fault": "scaled", "fault_scale": 20}, {"fault": "noise", "fault_scale": 3000}]
)
def test_the_median_withstands_faulty_devices_where_the_mean_does_not(redpoll_command, tmp_path, fault):
    run = learner(redpoll_command, tmp_path)
    faulty = {"faulty": 0.1} | fault
    assert run(simulation=faulty, robustness={"outliers": "accept"})["accuracy"] < 0.85
    assert run(simulation=faulty, robustness={"rule": "median", "outliers": "accept"})["accuracy"] > 0.95


def test_flipped_labels_teach_the_opposite(redpoll_command, tmp_path):
    assert (
        learner(redpoll_command, tmp_path)(simulation={"faulty": 1, "fault": "flipped_labels"})["accuracy"]
        < 0.05
    )


def learner(binary, folder):
    write_points(folder / "points.csv", 2000)
    data = 'data = "points.csv"\n'
    job = f"{XOR}[federation]\nrounds = 60\nconcurrency = 25\n[local]\nlearning_rate = 0.5\n"
    job = write_job(folder, f"{job}[evaluation]\n{data}[simulation]\n{data}devices = 100\n")
    cli = Command(binary, folder)
    return lambda **keys: cli.json("simulate", job, "--out", "run", "--overwrite", *settings(**keys))
