"""What each release offered is still there, and what it stored still opens. frozen.py makes the fixtures."""

import base64
import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file

import redpoll
from cluster import Replica, psql
from command import Command
from frozen import RELEASES, device_command, surface
from masking import Unmasker
from serving import Device, Server, wait_for


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def cli(release, redpoll_command, tmp_path):
    shutil.unpack_archive(release / "stored.tar.xz", tmp_path)
    return Command(redpoll_command, tmp_path)


@pytest.fixture
def expected(cli):
    return json.loads((cli.folder / "expected.json").read_text())


def test_no_name_flag_or_route_is_gone(release):
    assert set((release / "surface.txt").read_text().splitlines()) - set(surface()) == set()


def test_a_model_predicts_the_same(cli, expected):
    points = np.loadtxt(cli.folder / "points.csv", np.float32, delimiter=",", skiprows=1)[:3, :2]
    trainer = redpoll.Trainer(redpoll.load(cli.folder / "run" / "model.redpoll"), redpoll.SGD(lr=0))
    np.testing.assert_allclose(trainer.predict(points), expected["predictions"], atol=1e-6)


def test_a_run_resumes(cli):
    assert "Resuming after round 2" in cli.run("simulate", "job.toml", "--out", "run", "--resume").stderr
    resumed = load_file(cli.folder / "run" / "model.safetensors")
    # Another instruction set rounds differently.
    for name, tensor in load_file(cli.folder / "resumed.safetensors").items():
        np.testing.assert_allclose(resumed[name], tensor, atol=1e-4)


def assert_has(found, recorded):
    """A later release may say more."""
    if not isinstance(recorded, dict):
        assert found == recorded
        return
    for key in recorded.keys() - {"time_left_ms"}:
        assert_has(found[key], recorded[key])


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_round_goes_on_with_the_requests_that_a_device_sent(cli, expected, database, store):
    renewal = f"UPDATE tasks SET deadline = {int(time.time() + 3000) * 1000} WHERE state = 0"
    if store == "postgres":
        subprocess.run(
            ["psql", "-Xq", "-vON_ERROR_STOP=1", database, "-f", cli.folder / "postgres.sql"], check=True
        )
        psql(database, renewal)
    else:
        with closing(sqlite3.connect(cli.folder / "state" / "redpoll.db")) as stored, stored:
            stored.execute(renewal)
    with Unmasker(cli.folder) as unmasker:
        masked = cli.folder / "masked.toml"
        masked.write_text(masked.read_text().partition("[masking]")[0] + unmasker.table())
        arguments = [cli.folder / "job.toml", masked, "--unmasker-token-file", unmasker.token_file]
        server = (
            Server(cli.folder, *arguments) if store == "sqlite" else Replica(cli.folder, database, *arguments)
        )
        with server:
            for method, path, bearer, body, status, answer in expected[store]["exchanges"]:
                reply = server.request(method, path, base64.b64decode(body), bearer)
                assert reply.status == status, reply.body
                if "/weights/" in path:
                    assert reply.body == base64.b64decode(answer)
                else:
                    assert_has(reply.json, json.loads(base64.b64decode(answer)))
            for job, sha256 in expected[store]["hashes"].items():
                wait_for(lambda job=job: server.status(job)["rounds"] == 2)
                assert server.status(job)["model_sha256"] == sha256


def test_a_device_comes_back_as_itself(cli):
    with Server(cli.folder / "alone") as server, cli.start(*device_command(server)) as phone:
        try:
            other = Device(server, "other", "alone")
            for _ in range(2):
                other.contribute(0.1, task=wait_for(lambda: other.check_in().json.get("task")))
            _, log = phone.communicate(timeout=60)
        finally:
            phone.kill()
        status = server.status("alone")
    assert (phone.returncode, status["status"], status["enrolled_devices"]) == (0, "finished", 2)
    assert "damaged" not in log
