"""What the server has acknowledged is there after a kill, a full disk or a restart, and counts once."""

import http.client
import random
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from serving import Device, Server, filled, wait_for, write_job
from stored import refusal_of

DEVICES = 4
JOB = f"""
model = "builtin:lenet"
[federation]
rounds = 100000
concurrency = {DEVICES}
[devices]
access = "open"
"""


class Stubborn(Device):
    """Repeats each request until it is answered."""

    def request(self, *arguments):
        deadline = time.monotonic() + 60
        while True:
            try:
                return super().request(*arguments)
            except (OSError, http.client.HTTPException):
                assert time.monotonic() < deadline
                time.sleep(0.002)

    def work(self, last_round):
        """The versions whose update was acknowledged. An update depends on every weight that it got."""
        acknowledged = []
        while len(acknowledged) < last_round():
            task = self.check_in().json.get("task")
            if task is None:
                time.sleep(0.002)
                continue
            number = int(self.name)
            update = {name: np.sin(weight * 99 + number) / 99 for name, weight in self.weights(task).items()}
            receipt = self.upload(task, update, examples=1 + number + task["version"] % 3)
            assert receipt.json["outcome"] == "accepted"
            acknowledged.append(task["version"])
        return acknowledged


def test_a_hundred_kills_lose_nothing_and_double_nothing(tmp_path):
    job = write_job(tmp_path, JOB)
    chance = random.Random()
    last_round = [100000]
    with Server(tmp_path, job) as server, ThreadPoolExecutor(DEVICES) as threads:
        job_id = server.status()["id"]
        devices = [Stubborn(server, str(number)) for number in range(DEVICES)]
        runs = [threads.submit(device.work, lambda: last_round[0]) for device in devices]
        try:
            for kill in range(100):
                time.sleep(chance.uniform(0, 0.05))
                server.stop(signal.SIGKILL)
                # Every fourth kill may come while the server is still starting.
                server.launch() if kill % 4 == 0 else server.start()
            last_round[0] = server.status()["rounds"] + 5
        except BaseException:
            last_round[0] = 0
            raise
        assert [run.result() for run in runs] == [list(range(last_round[0]))] * DEVICES
        broken = server.status()
    assert broken["id"] == job_id
    assert broken["rounds"] == last_round[0] > 10
    assert broken["updates"] == broken["funnel"]["accepted"] == DEVICES * last_round[0]

    (tmp_path / "unbroken").mkdir()
    with Server(tmp_path / "unbroken", job) as server, ThreadPoolExecutor(DEVICES) as threads:
        devices = [Stubborn(server, str(number)) for number in range(DEVICES)]
        list(threads.map(lambda device: device.work(lambda: last_round[0]), devices))
        assert server.status()["model_sha256"] == broken["model_sha256"]


def test_a_full_disk_acknowledges_nothing_and_the_job_goes_on_after(tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        devices = [Device(server, str(number)) for number in range(DEVICES)]
        tasks = [device.task() for device in devices]
        start = devices[0].weights(tasks[0])
        assert devices[0].contribute(1, task=tasks[0]).status == 200

        limit_files((server.state / "redpoll.db-wal").stat().st_size)
        for device, task in zip(devices[1:], tasks[1:], strict=True):
            refused = device.contribute(100, task=task)
            assert (refused.status, refused.reason) == (503, "unavailable")
        assert server.request("GET", "/healthz").status == 503
        status = server.status()
        assert (status["rounds"], status["updates"]) == (0, 1)
        assert status["storage_trouble"]

        limit_files(resource.RLIM_INFINITY)
        wait_for(lambda: server.request("GET", "/healthz").status == 200)
        for device, task in zip(devices[1:], tasks[1:], strict=True):
            assert device.contribute(1, task=task).json == {"outcome": "accepted", "repeated": False}
        for name, weight in devices[0].weights(devices[0].task()).items():
            np.testing.assert_array_equal(weight, start[name] + 1)


def test_room_for_rows_but_no_update_is_trouble_and_its_time_does_not_count(tmp_path):
    job = JOB.replace("[devices]", 'deadline = "2s"\ngive_up_after = "2s"\n[devices]')
    server = Server(tmp_path, write_job(tmp_path, job))
    with server:
        pass  # so that the database's log starts empty
    with server:
        device = Device(server, "a")
        task = device.task()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (450_000, resource.RLIM_INFINITY))
        assert device.contribute(1, task=task).status == 503
        Device(server, "small")
        time.sleep(2.5)
        assert server.request("GET", "/healthz").status == 503
        assert server.status()["reason"] == "storage"

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_for(lambda: server.request("GET", "/healthz").status == 200)
        time.sleep(0.5)
        assert device.contribute(1, task=task).json == {"outcome": "accepted", "repeated": False}
        assert server.status()["status"] == "running"


def test_a_stopped_server_keeps_the_room_that_it_needs_to_start(tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        index = server.state / "redpoll.db-shm"
        size = index.stat().st_size
    assert index.stat().st_size == size
    assert (server.state / "redpoll.db-wal").stat().st_size == 0


def test_a_restart_keeps_open_tasks_tokens_and_a_pause(tmp_path):
    job = write_job(tmp_path, JOB.replace("open", "token"))
    server = Server(tmp_path, job)
    with server:
        token = server.token()
        device = Device(server, "a", token=token)
        task = device.task()
        server.job("pause", "job")
    server.arguments = ()
    with server:
        assert device.task()["id"] == task["id"]
        assert Device(server, "b", token=token).check_in().json["reason"] == "paused"
        assert device.contribute(1, task=task).json["outcome"] == "accepted"


def test_a_second_server_on_the_folder_is_refused(tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        assert "another server is already using" in refusal_of(Server(tmp_path))
        assert server.status()["status"] == "running"


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        (JOB + "[local]\nepochs = 2", "local.epochs is 2, but was 1"),
        (JOB.replace("lenet", "mlp"), "model"),
        (JOB + "[flare]", "[flare] was added"),
    ],
)
def test_a_changed_job_file_is_refused_with_what_differs(tmp_path, changed, said):
    server = Server(tmp_path, write_job(tmp_path, JOB))
    with server:
        Device(server, "a").contribute(1)
    write_job(tmp_path, changed)
    assert said in refusal_of(server)
    # Neither a default that is spelled out nor the simulated fleet is a change.
    write_job(tmp_path, JOB + "[local]\nepochs = 1\n[simulation]\ndevices = 7")
    with server:
        assert server.status()["updates"] == 1


def test_disk_use_is_level_and_early_versions_are_kept_ever_further_apart(tmp_path):
    job = write_job(tmp_path, JOB.replace(f"concurrency = {DEVICES}", "concurrency = 1\nkeep_versions = 2"))
    sizes = []
    server = Server(tmp_path, job)
    for name, kept in (("a", [0, 8, 16, 18, 19, 20]), ("b", [0, 16, 32, 36, 38, 39, 40])):
        with server:
            device = Device(server, name)
            update = filled(device.weights(device.task()), 0.001)
            for _ in range(20):
                device.upload(device.task(), update)
            replies = [device.request("GET", f"{device.base}/weights/{version}") for version in range(41)]
            assert [version for version, reply in enumerate(replies) if reply.status == 200] == kept
        sizes.append(sum(path.stat().st_size for path in server.state.glob("redpoll.db*")))
    assert sizes[1] < 1.25 * sizes[0]
