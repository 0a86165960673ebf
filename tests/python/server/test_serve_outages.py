"""Devices lose no work while a server is down, or short of memory."""

import resource
import signal
import time

import psutil
import pytest
import torch

import redpoll
from cluster import Replica, psql
from operating import Server, xor_job
from serving import Device, filled, write_job
from stored import health_of


@pytest.mark.parametrize("is_shared", [False, True])
def test_deadlines_stand_still_while_no_server_is_up(tmp_path, database, is_shared):
    job = xor_job(tmp_path, deadline='"10s"')
    with Replica(tmp_path, database, job) if is_shared else Server(tmp_path, job) as server:
        device = Device(server, "a")
        device.task()
        time.sleep(1.5)
        began = time.monotonic()
        before = device.task()["time_left_ms"]
        server.stop(signal.SIGKILL)
        time.sleep(1.5)
        server.start()
        after = device.task()["time_left_ms"]
        passed = time.monotonic() - began
    assert after > before - 1000 * (passed - 1.5) - 50
    assert after < 10_000 - 500, "the time that it was up counts"


def test_the_restart_of_one_replica_moves_no_deadline(tmp_path, database):
    job = xor_job(tmp_path)
    with Replica(tmp_path, database, job) as staying:
        Device(staying, "a").task()
        query = "SELECT deadline FROM tasks"
        deadline = psql(database, query)
        for _ in range(2):
            with Replica(tmp_path, database, job):
                pass
        assert psql(database, query) == deadline


@pytest.mark.parametrize(
    ("kind", "used", "room"),
    [(resource.RLIMIT_DATA, "data", 30_000_000), (resource.RLIMIT_AS, "vms", 5_000_000)],
    ids=["to sum an update", "to receive one"],
)
def test_a_server_without_memory_says_so_and_goes_on_once_it_has_some(tmp_path, kind, used, room):
    layer = torch.nn.Linear(2200, 2200)
    redpoll.export(layer, (torch.zeros(2, 2200),), loss="cross_entropy", check=False).save(
        tmp_path / "net.redpoll"
    )
    job = 'model = "net.redpoll"\nfederation.concurrency = 1\ndevices.access = "open"'
    other = write_job(tmp_path, job.replace("net.redpoll", "builtin:xor"), "other.toml")
    with Server(tmp_path, write_job(tmp_path, job), other) as server:
        device = Device(server, "a")
        task = device.task()
        update = filled(device.weights(task), 1e-4)
        limit = getattr(psutil.Process(server.process.pid).memory_info(), used) + room
        resource.prlimit(server.process.pid, kind, (limit, resource.RLIM_INFINITY))
        refused = device.upload(task, update)
        assert refused.status == 503 and b"out of memory" in refused.body
        status = server.status()
        assert (status["reason"], status["storage_trouble"], status["updates"]) == ("memory", None, 0)
        assert Device(server, "b", "other").contribute(0.01).status == 200
        assert (health_of(server), server.status("other")["reason"]) == (200, "advancing")

        resource.prlimit(server.process.pid, kind, (resource.RLIM_INFINITY,) * 2)
        assert device.upload(task, update).json == {"outcome": "accepted", "repeated": False}
        status = server.status()
        assert (status["reason"], status["rounds"]) == ("advancing", 1)
