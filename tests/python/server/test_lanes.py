"""No job waits for another: large jobs' files, each job's own lock, and a transaction pooler."""

import contextlib
import shutil
import signal
import sqlite3
import subprocess
import time

import numpy as np
import pytest

from cluster import PgBouncer, Replica, RoundRobin, psql, replicas
from command import Command
from large_jobs import large_job
from operating import Operator, play_rounds, xor_job
from serving import Device, Server, wait_for


def file_of(server, job="large"):
    return server.state / "jobs" / server.status(job)["id"] / "job.db"


def rows_in(path, table):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        return database.execute(f"SELECT job, count(*) FROM {table} GROUP BY job").fetchall()


def test_a_large_job_that_cannot_commit_holds_up_no_other(tmp_path):
    with Server(tmp_path, large_job(tmp_path), xor_job(tmp_path, rounds=5)) as server:
        large = Device(server, "a", "large")
        with contextlib.closing(sqlite3.connect(file_of(server))) as holder:
            holder.execute("BEGIN IMMEDIATE")
            assert large.check_in().status == 503
            play_rounds(server, 5)
            assert server.status()["status"] == "finished"
        wait_for(lambda: large.check_in().status == 200)
        assert large.contribute(1).json["outcome"] == "accepted"


def test_jobs_on_several_lanes_are_listed_in_order_and_found_by_their_latest_name(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, "shared"), large_job(tmp_path)) as server:
        operator = Operator(server, tmp_path)
        for make, version in ((large_job, 1), (xor_job, 2)):
            server.job("cancel", "shared")
            added = server.job("submit", make(tmp_path, "shared"))
            play_rounds(server, version, "shared")
            assert (server.status("shared")["id"], server.status("shared")["rounds"]) == (
                added["id"],
                version,
            )
        listed = server.request("GET", "/v1/admin/jobs", bearer=server.admin_token).json["jobs"]
        assert [(job["name"], job["rounds"]) for job in listed] == [
            ("shared", 0),
            ("large", 0),
            ("shared", 1),
            ("shared", 2),
        ]
        metrics = server.request("GET", "/metrics", bearer=server.admin_token).body.decode()
        assert metrics.count("# TYPE redpoll_rounds_total") == 1
        assert metrics.count("\nredpoll_rounds_total{") == 2
        operator.refuses("job", "status", "larg", saying=["did you mean 'large'"])


def test_a_large_job_is_copied_and_moves_to_its_own_file_again(tmp_path, database, redpoll_command):
    jobs = [xor_job(tmp_path), large_job(tmp_path, concurrency=2)]

    def finish(server):
        Device(server, "b", "large").contribute(0.5)
        return server.status("large")["model_sha256"]

    command = Command(redpoll_command, tmp_path)
    with Server(tmp_path, *jobs) as server:
        Device(server, "a", "large").contribute(0.25)
        assert rows_in(server.state / "redpoll.db", "versions") == [(1, 1)]
        command.text("state", "copy", server.state, database)
        expected = finish(server)
    (tmp_path / "again").mkdir()
    command.text("state", "copy", database, tmp_path / "again" / "state")
    assert rows_in(tmp_path / "again" / "state" / "redpoll.db", "versions") == [(1, 1), (2, 1)]
    with Server(tmp_path / "again", *jobs) as server:
        assert rows_in(server.state / "redpoll.db", "versions") == [(1, 1)]
        assert (server.state / "redpoll.db").stat().st_size < 1 << 20
        assert rows_in(file_of(server), "versions") == [(2, 1)]
        assert finish(server) == expected
    with Replica(tmp_path, database, *jobs) as replica:
        assert finish(replica) == expected


def test_a_kill_while_a_job_moves_to_its_file_loses_nothing(tmp_path, redpoll_command):
    job = large_job(tmp_path, width=1500)
    with Server(tmp_path, job) as server:
        play_rounds(server, 2, "large")
        expected = server.status("large")["model_sha256"]
    Command(redpoll_command, tmp_path).text("state", "copy", server.state, tmp_path / "merged")
    for sign in ("*/unconfirmed", "*/job.db-wal", "*/job.commits"):
        shutil.rmtree(server.state)
        shutil.copytree(tmp_path / "merged", server.state)
        server = Server(tmp_path)
        server.launch()
        while not any(server.state.glob(f"jobs/{sign}")) and not any(server.state.glob("jobs/*/job.db-shm")):
            assert server.process.poll() is None
        server.stop(signal.SIGKILL)
        with server:
            assert server.status("large")["model_sha256"] == expected
            assert [path.name for path in server.state.glob("jobs/*/unconfirmed")] == []


def test_a_job_whose_file_is_missing_is_damaged_and_the_others_go_on(tmp_path, redpoll_command):
    jobs = [xor_job(tmp_path), large_job(tmp_path)]
    with Server(tmp_path, *jobs) as server:
        play_rounds(server, 1, "large")
        folder = file_of(server).parent
    folder.rename(tmp_path / "aside")
    command = Command(redpoll_command, tmp_path)
    command.refuses("state", "copy", server.state, "copy", saying=["job.db", "missing", "--allow-damage"])
    with server:
        status = server.status("large")
        assert (status["reason"], "job.db" in status["damage"]) == ("damaged", True)
        assert server.request("POST", "/v1/jobs/large/enrol", {"device": "a"}).status == 503
        play_rounds(server, 3)
        follow_up = xor_job(tmp_path / "state", "next", devices="enrolled_from = 'large'")
        Operator(server, tmp_path).refuses("job", "submit", follow_up, saying=["revocations may be unknown"])
    (tmp_path / "aside").rename(folder)
    with server:
        assert (server.status("large")["rounds"], server.status("large")["damage"]) == (1, None)


def test_a_job_that_inherits_many_devices_gets_its_own_file(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, devices="enrolment_rate = 0")) as server:
        token, link = server.token(), server.connect()
        for number in range(2100):
            link.request(
                "POST",
                "/v1/jobs/job/enrol",
                f'{{"device": "{number}"}}',
                {"Authorization": f"Bearer {token}"},
            )
            assert link.getresponse().read()
        server.job("submit", xor_job(tmp_path, "next", devices="enrolled_from = 'job'"))
        assert rows_in(file_of(server, "next"), "devices") == [(2, 2100)]


@contextlib.contextmanager
def lock_of_job(database, key):
    """Held by a session that is busy, and so is not cut off as frozen."""
    lock = f"SELECT pg_advisory_xact_lock(1380994893, hashtext('public {key}'))"
    holder = subprocess.Popen(
        ["psql", "-XAtq", database, "-c", f"{lock}, pg_sleep(60)"], stderr=subprocess.PIPE
    )
    sleeper = "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    wait_for(lambda: psql(database, f"SELECT pid {sleeper}"))
    yield
    psql(database, f"SELECT pg_cancel_backend(pid) {sleeper}")
    holder.communicate()


def test_on_postgres_a_job_whose_lock_is_held_holds_up_no_other(tmp_path, database):
    with Replica(tmp_path, database, xor_job(tmp_path, "held")) as replica:
        held, waiting = Device(replica, "a", "held"), replica.connect()
        with lock_of_job(database, 1):
            waiting.request(
                "POST", f"{held.base}/check-in", "{}", {"Authorization": f"Bearer {held.credential}"}
            )
            wait_for(lambda: psql(database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            replica.job("submit", xor_job(tmp_path, "free"))
            play_rounds(replica, 3, "free")
            # This waits for the held job, and with it every change of the catalogue.
            again = Operator(replica, tmp_path).start("job", "submit", xor_job(tmp_path, "held"))
            time.sleep(0.5)
            assert Device(replica, "late", "free").check_in().json["reason"] == "finished"
            assert psql(database, "SELECT count(*) FROM tasks WHERE job = 1") == "0"
        assert (waiting.getresponse().status, again.communicate() and again.returncode) == (200, 0)


def test_many_jobs_share_a_few_connections(tmp_path, database):
    files = [xor_job(tmp_path, f"j{number}").rename(tmp_path / f"{number}.toml") for number in range(40)]
    with Replica(tmp_path, database, *files) as replica:
        for number in range(40):
            play_rounds(replica, 1, f"j{number}")
        sessions = psql(database, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
        assert int(sessions) <= 16 + 2  # with the listener, and psql


@pytest.mark.parametrize("sessions", [1, 3])
def test_replicas_work_through_a_transaction_pool(tmp_path, postgres, database, sessions, redpoll_command):
    job = xor_job(tmp_path, rounds=12)
    with Server(tmp_path, job) as server:
        play_rounds(server, 12)
        expected = server.status()["model_sha256"]
    with PgBouncer(postgres, database, sessions) as pooler, replicas(tmp_path, 2, pooler.url, job) as group:
        front = RoundRobin(group)
        play_rounds(front, 6)
        # One replica knows at once what another has done, though no notification reaches it.
        device = Device(group[0], "b")
        assert device.request("GET", f"{device.base}/program").status == 200
        group[1].job("revoke", "job", "b")
        assert device.request("GET", f"{device.base}/program").status == 403
        pooler.restart()
        wait_for(lambda: all(replica.is_healthy() for replica in group))
        time.sleep(0.3)
        wait_for(lambda: all(replica.is_healthy() for replica in group))
        play_rounds(front, 6, name="later")
        assert front.status()["model_sha256"] == expected
        Command(redpoll_command, tmp_path).text("state", "copy", pooler.url, "copy")
        assert group[1].job("set", "job", "federation.rounds=13")["status"] == "running"
        play_rounds(front, 1, name="last")
        assert group[0].request("DELETE", "/v1/admin/jobs/job", bearer=front.admin_token).status == 200
    assert rows_in(tmp_path / "copy" / "redpoll.db", "rounds") == [(1, 13)]


def test_a_large_round_gives_the_same_weights_on_replicas_and_after_a_restart(tmp_path, database):
    """From 16 MiB on, a job lets its sum go while it closes a round."""
    job = large_job(tmp_path, width=2100, concurrency=3)

    def play(servers, between=lambda: None):
        devices = [Device(server, name, "large") for server, name in zip(servers, "abc", strict=True)]
        tasks = [device.task() for device in devices]
        start = devices[0].weights(tasks[0])
        for device, task, change in zip(devices, tasks, (0.25, 0.5, 0.75), strict=True):
            assert device.contribute(change, task=task).json["outcome"] == "accepted"
            between()
        for name, weight in devices[0].weights(devices[0].task()).items():
            np.testing.assert_allclose(weight, start[name] + 0.5, atol=1e-6)
        return servers[0].status("large")["model_sha256"]

    with Server(tmp_path, job) as server:
        alone = play([server] * 3, lambda: (server.stop(signal.SIGKILL), server.start()))
    with replicas(tmp_path, 2, database, job) as (one, other):
        assert play([one, other, one]) == alone
