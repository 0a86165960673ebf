"""Replicas of the server on one PostgreSQL database."""

import http.client
import random
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from cluster import PASSWORD, Nginx, Replica, RoundRobin, psql, replicas
from command import Command
from marks import slow
from masking import Unmasker, masked_body, send_packed
from operating import Operator, evaluation, play_rounds, xor_job
from serving import Device, Server, filled, update_file, wait_for, write_job

DEVICES = 6
LENET = f"""
model = "builtin:lenet"
[federation]
rounds = 100000
concurrency = {DEVICES}
server_optimizer = "adam"
[devices]
access = "open"
"""


class Stubborn(Device):
    """Repeats each request until it is answered."""

    def request(self, *arguments):
        def attempt():
            with suppress(OSError, http.client.HTTPException):
                reply = Device.request(self, *arguments)
                return reply.status < 500 and reply

        return wait_for(attempt, 120)

    def work(self, rounds):
        """An update depends on every weight that it got."""
        versions = []
        while len(versions) < rounds():
            if not (task := self.check_in().json.get("task")):
                time.sleep(0.02)
                continue
            number = int(self.name)
            update = {name: np.sin(weight * 99 + number) / 99 for name, weight in self.weights(task).items()}
            assert self.upload(task, update, examples=1 + number).json["outcome"] == "accepted"
            versions.append(task["version"])
        return versions


def task_of(device):
    return wait_for(lambda: device.check_in().json.get("task"))


@pytest.mark.parametrize("repeats", [1, slow(3)])
def test_kills_freezes_and_restarts_behind_nginx_change_no_bit(tmp_path, postgres, database, repeats):
    job, chance, rounds = write_job(tmp_path, LENET), random.Random(), [100000]

    def kill(replica):
        replica.stop(signal.SIGKILL)
        replica.start()

    def freeze(replica):
        replica.process.send_signal(signal.SIGSTOP)
        time.sleep(chance.choice([0.1, 0.5, 2.5]))
        replica.process.send_signal(signal.SIGCONT)

    def crash_database(_):
        postgres.stop()
        postgres.start()

    with (
        replicas(tmp_path, 3, database, job) as group,
        Nginx(group) as front,
        ThreadPoolExecutor(DEVICES) as pool,
    ):
        devices = [Stubborn(front, str(number)) for number in range(DEVICES)]
        runs = [pool.submit(device.work, lambda: rounds[0]) for device in devices]
        try:
            for harm in chance.sample(([kill] * 4 + [freeze] * 2 + [crash_database]) * repeats, 7 * repeats):
                time.sleep(chance.uniform(0.1, 0.6))
                harm(chance.choice(group))
            wait_for(lambda: all(replica.is_healthy() for replica in group))
            rounds[0] = group[0].status()["rounds"] + 10
        except BaseException:
            rounds[0] = 0
            raise
        assert [run.result() for run in runs] == [list(range(rounds[0]))] * DEVICES
        broken = front.status()
    assert broken["rounds"] == rounds[0] > 10
    assert broken["updates"] == broken["funnel"]["accepted"] == DEVICES * rounds[0]

    with Server(tmp_path, job) as server, ThreadPoolExecutor(DEVICES) as pool:
        devices = [Stubborn(server, str(number)) for number in range(DEVICES)]
        list(pool.map(lambda device: device.work(lambda: rounds[0]), devices))
        assert server.status()["model_sha256"] == broken["model_sha256"]


def test_an_update_sent_to_all_replicas_at_once_counts_once(tmp_path, database):
    with replicas(tmp_path, 3, database, xor_job(tmp_path, rounds=20, concurrency=2)) as group:
        devices = [Device(RoundRobin(group), name) for name in "ab"]
        start, together = devices[0].weights(task_of(devices[0])), threading.Barrier(6)

        def send(device, task):
            together.wait()
            return device.upload(task, filled(start, 1 if device.name == "a" else 3)).json

        with ThreadPoolExecutor(6) as pool:
            for _ in range(19):
                receipts = list(pool.map(send, devices * 3, [task_of(device) for device in devices] * 3))
                assert {receipt["outcome"] for receipt in receipts} == {"accepted"}
                assert sum(not receipt["repeated"] for receipt in receipts) == 2
        for name, weight in devices[0].weights(task_of(devices[0])).items():
            np.testing.assert_allclose(weight, start[name] + 2 * 19, atol=1e-4)


def test_replicas_that_start_together_make_one_schema_job_and_token(tmp_path, database):
    group = [Replica(tmp_path, database, xor_job(tmp_path, devices=""), admin_token=None) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Replica.start, group))
    try:
        (admin,) = tmp_path.glob("*/files/admin.token")
        (token,) = tmp_path.glob("*/files/tokens/job.token")
        for number, replica in enumerate(group):
            replica.admin_token = admin.read_text().strip()
            Device(replica, str(number), token=token.read_text().strip())
        assert psql(database, "SELECT count(*) FROM jobs") == "1"
        assert group[3].status()["enrolled_devices"] == 4
    finally:
        assert [replica.stop() for replica in group] == [0] * 4


def test_what_an_operator_does_on_one_replica_holds_on_another(tmp_path, database):
    with replicas(tmp_path, 2, database) as (first, second):
        token = first.job("submit", xor_job(tmp_path, devices="", more=evaluation(tmp_path)))["token"]
        wait_for(lambda: second.job("list")["jobs"])
        device = Device(second, "a", token=token)
        first.job("pause", "job")
        wait_for(lambda: device.check_in().json.get("reason") == "paused")
        first.job("revoke", "job", "a")
        wait_for(lambda: device.check_in().status == 403)
        first.job("token", "job")
        wait_for(lambda: second.request("POST", "/v1/jobs/job/enrol", {"device": "a"}, token).status == 401)
        wait_for(lambda: first.status()["funnel"].get("unauthorized") and first.status()["last_check_in_ms"])


def test_each_version_is_scored_by_one_replica_as_on_sqlite(tmp_path, database):
    job = xor_job(tmp_path, rounds=6, more=evaluation(tmp_path))

    def scores(server):
        operator = Operator(server, tmp_path)
        wait_for(lambda: server.status()["rounds"] == 6)
        operator.settled()
        return [(one["accuracy"], one["loss"]) for one in operator.history()]

    with Server(tmp_path, job) as server:
        play_rounds(server, 6)
        expected = scores(server)
    with replicas(tmp_path, 3, database, job) as group:
        play_rounds(group[1], 6)
        assert scores(group[2]) == expected
        assert sum(len(replica.events("version_scored")) for replica in group) == 7


def test_masking_and_limits_on_participation_hold_across_replicas(tmp_path, database):
    with Unmasker(tmp_path) as unmasker:
        job = xor_job(tmp_path, rounds=5, concurrency=3, device_reuse="false", more=unmasker.table())
        with replicas(tmp_path, 3, database, job, "--unmasker-token-file", unmasker.token_file) as group:
            devices = [Stubborn(RoundRobin(group[number % 3 :] + group), str(number)) for number in range(13)]
            start = devices[0].weights(task_of(devices[0]))
            for device in devices[:12]:
                task = task_of(device)
                assert (
                    send_packed(device, task, masked_body(task, np.full(22, int(device.name)))).status == 200
                )
                assert {device.check_in().json["reason"] for _ in group} == {"used"}
            for name, weight in devices[12].weights(task_of(devices[12])).items():
                np.testing.assert_allclose(weight, start[name] + 1 + 4 + 7 + 10, atol=1e-4)


def test_a_privacy_budget_is_one_for_all_replicas(tmp_path, database):
    privacy = "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\ndelta = 1e-5\nmax_participations = 2\n"
    privacy += "min_separation = 1\n"
    with replicas(tmp_path, 3, database, xor_job(tmp_path, rounds=9, more=privacy)) as group:
        device = Device(RoundRobin(group), "a")
        for _ in range(2):
            assert device.contribute(0.1, task=task_of(device)).status == 200
        wait_for(lambda: all(replica.status()["rounds"] == 2 for replica in group))
        assert {device.check_in().json["reason"] for _ in group} == {"used"}
        assert len({(str(one["privacy"]), one["model_sha256"]) for one in map(Replica.status, group)}) == 1


class Wire:
    """Passes connections on to PostgreSQL, counts what is sent there, and can fail at a commit."""

    def __init__(self, postgres, database):
        self.listener, self.target = socket.create_server(("127.0.0.1", 0)), postgres.port
        self.url = database.replace(str(postgres.port), str(self.listener.getsockname()[1]))
        self.sent, self.at_next_update = 0, None
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self.target))
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pass_on, args=(near, far, True), daemon=True).start()
                threading.Thread(target=self.pass_on, args=(far, near, False), daemon=True).start()

    def pass_on(self, source, sink, is_outward):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.sent += is_outward
                if self.at_next_update == "lose the answer" and b"COMMIT" in data and not is_outward:
                    break
                if self.at_next_update == "stop" and is_outward and len(data) > 10_000:
                    self.at_next_update = None
                    sink.sendall(data[:5000])
                    return sink.recv(1, socket.MSG_PEEK)
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def wire(postgres, database):
    made = Wire(postgres, database)
    yield made
    made.listener.close()


def test_retries_and_downloads_come_from_memory(tmp_path, wire):
    with Replica(tmp_path, wire.url, xor_job(tmp_path)) as replica:
        holder, waiter = Device(replica, "a"), Device(replica, "b")
        task, before, start = holder.task(), wire.sent, time.monotonic()
        for _ in range(1000):
            assert waiter.check_in().json["reason"] == "round_full"
            holder.weights(task)
        assert wire.sent - before < 30 + 30 * (time.monotonic() - start) < 2000


def test_a_commit_whose_answer_is_lost_is_not_acknowledged_and_counts_once(tmp_path, wire):
    with Replica(tmp_path, wire.url, xor_job(tmp_path, concurrency=2)) as replica:
        first, second = Stubborn(replica, "1"), Stubborn(replica, "2")
        task = first.task()
        start = first.weights(task)

        def is_stored_unacknowledged():
            wait_for(replica.is_healthy)
            wire.at_next_update = "lose the answer"
            body = update_file(filled(start, 1))
            assert Device.request(first, "PUT", f"{first.base}/tasks/{task['id']}/update", body).status == 503
            wire.at_next_update = None
            return psql(wire.url, "SELECT state FROM tasks") == "1"

        wait_for(is_stored_unacknowledged)
        assert first.contribute(1, task=task).json == {"outcome": "accepted", "repeated": True}
        second.contribute(3)
        for name, weight in first.weights(first.task()).items():
            np.testing.assert_allclose(weight, start[name] + 2, atol=1e-6)


def test_a_replica_that_stops_in_the_middle_of_a_message_is_cut_off(tmp_path, database, wire):
    job = write_job(tmp_path, LENET)
    with (
        Replica(tmp_path, wire.url, job) as frozen,
        Replica(tmp_path, database) as other,
        ThreadPoolExecutor() as pool,
    ):
        stuck, going = Stubborn(frozen, "1"), Device(other, "2")
        task = stuck.task()
        wire.at_next_update = "stop"
        upload = pool.submit(stuck.contribute, 1, task=task)
        wait_for(lambda: wire.at_next_update is None)
        assert going.contribute(1).json["outcome"] == "accepted"
        assert other.events("frozen_replica_cut_off")
        assert upload.result().json == {"outcome": "accepted", "repeated": False}


def test_while_the_database_is_away_devices_retry_and_tasks_keep_their_time(tmp_path, postgres, database):
    with Replica(tmp_path, database, xor_job(tmp_path, deadline='"3s"')) as replica:
        device = Device(replica, "a")
        task = device.task()
        update = filled(device.weights(task), 1)
        postgres.stop(signal.SIGINT)
        try:
            wait_for(lambda: not replica.is_healthy())
            for reply in (device.check_in(), device.upload(task, update)):
                assert (reply.status, "Retry-After" in reply.headers) == (503, True)
            time.sleep(3)
        finally:
            postgres.start()
        wait_for(replica.is_healthy)
        time.sleep(0.5)
        assert device.upload(task, update).json == {"outcome": "accepted", "repeated": False}
    assert PASSWORD not in replica.log_file.read_text()


def test_deadlines_go_by_the_databases_clock(tmp_path, database):
    psql(database, "CREATE FUNCTION clock_timestamp() RETURNS timestamptz RETURN pg_catalog.now() + '1 year'")
    with Replica(
        tmp_path, f"{database}?options=-csearch_path%3Dpublic,pg_catalog", xor_job(tmp_path)
    ) as replica:
        assert 590_000 < Device(replica, "a").task()["time_left_ms"] <= 600_000
        assert int(psql(database, "SELECT deadline FROM tasks")) / 1000 > time.time() + 360 * 86400


def test_a_newer_schema_stops_a_start_and_a_running_replica(tmp_path, database):
    with Replica(tmp_path, database, xor_job(tmp_path)) as replica:
        device = Device(replica, "a")
        psql(database, "UPDATE redpoll_schema SET version = 99")
        assert device.check_in().status == 503
    done = subprocess.run(replica.command(), capture_output=True, text=True, timeout=60, check=False)
    assert "a newer Redpoll wrote it" in done.stderr


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("postgresql://redpoll:s3cret@127.0.0.1:{port}/redpoll", "password authentication failed"),
        ("postgresql://redpoll@127.0.0.1:{port}/redpoll?password=s3cret", "password authentication failed"),
        ("postgresql://redpoll:s3cret%zz@127.0.0.1:{port}/redpoll", "%25"),
        ("postgresql://redpoll:a@s3cret@127.0.0.1:{port}/redpoll", "%40"),
        ("postgresql://redpoll:1/s3cret@127.0.0.1:{port}/redpoll", "%2F"),
        ("postgresql://redpoll:s3cret/redpoll", "must be like"),
        ("postgresql://127.0.0.1:{port}/redpoll?pasword=s3cret", "libpq's parameters"),
        ("mysql://redpoll:s3cret@127.0.0.1/redpoll", "postgresql://"),
        ("postgresql:/redpoll:s3cret@127.0.0.1/redpoll", "postgresql://"),
        ("host=127.0.0.1 password=s3cret", "postgresql://"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(tmp_path, redpoll_command, postgres, url, said):
    url = url.format(port=postgres.port)
    for arguments in (["serve", "--state", url], ["state", "copy", url, "backup"]):
        done = Command(redpoll_command, tmp_path).run(*arguments, "--json")
        assert (done.returncode, said in done.stderr) == (1, True), done.stderr
        assert "s3cret" not in done.stderr + done.stdout
    assert not list(tmp_path.iterdir())
