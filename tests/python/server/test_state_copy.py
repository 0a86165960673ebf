"""`redpoll state copy`: backups, and moves between SQLite and PostgreSQL."""

import os
import shutil
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

from cluster import PASSWORD, Replica, RoundRobin, psql, replicas
from command import Command
from frozen import RELEASES
from operating import xor_job
from serving import BINARY, Device, Server, wait_for, write_job
from stored import refusal_of, sql

JOB = """
model = "builtin:mlp"
federation = { rounds = 3, concurrency = 6, server_optimizer = "yogi" }
devices = { access = "open" }
"""


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def server_on(folder):
    folder.mkdir(exist_ok=True)
    return Server(folder)


def test_a_job_moves_there_and_back_in_the_middle_of_a_round(cli, tmp_path, database):
    def contribute(server, numbers, tasks=None):
        for number in numbers:
            devices[number].server = server
            reply = devices[number].contribute(number / 100, 1 + number, tasks and tasks[number])
            assert reply.json == {"outcome": "accepted", "repeated": False}

    job = write_job(tmp_path, JOB)
    (tmp_path / "unmoved").mkdir()
    with Server(tmp_path / "unmoved", job) as server:
        devices = [Device(server, f"é {number}") for number in range(6)]
        contribute(server, [*range(6)] * 3)
        expected = server.status()

    with Server(tmp_path, job) as server:
        devices = [Device(server, f"é {number}") for number in range(6)]
        contribute(server, range(6))
        tasks = [device.task() for device in devices]
        contribute(server, [0, 1], tasks)
    copied = cli.json("state", "copy", "state", database)
    assert (copied["jobs"], PASSWORD in str(copied)) == (1, False)
    with replicas(tmp_path, 3, database, job) as group:
        contribute(RoundRobin(group), [2, 3], tasks)
        cli.json("state", "copy", database, "back/state")
    with server_on(tmp_path / "back") as server:
        contribute(server, [4, 5], tasks)
        contribute(server, range(6))
        status = server.status()
    assert (status["status"], status["model_sha256"]) == ("finished", expected["model_sha256"])
    assert status["funnel"]["accepted"] == 18


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_backup_of_a_busy_server_is_of_one_moment(cli, tmp_path, database, is_shared):
    job, done = xor_job(tmp_path, rounds=100000, concurrency=2), threading.Event()

    def work(devices):
        while not done.is_set():
            for device in devices:
                device.contribute(1)

    with Replica(tmp_path, database, job) if is_shared else Server(tmp_path, job) as source:
        devices = [Device(source, name) for name in "ab"]
        start = devices[0].weights(devices[0].task())
        worker = threading.Thread(target=work, args=[devices])
        worker.start()
        try:
            for number in range(6):
                wait_for(lambda number=number: source.status()["rounds"] > 2 * number)
                cli.json("state", "copy", source.state, f"{number}/state")
        finally:
            done.set()
            worker.join()
    for number in range(6):
        with server_on(tmp_path / str(number)) as restored:
            rounds = restored.status()["rounds"]
            for device in devices:
                device.server = restored
                if (task := device.check_in().json.get("task")) and task["version"] == rounds:
                    device.contribute(1, task=task)
            assert restored.status()["updates"] == 2 * (rounds + 1)
            for name, weight in devices[0].weights(devices[0].task()).items():
                assert weight == pytest.approx(start[name] + rounds + 1, rel=1e-4)


def test_tables_of_many_pages_and_the_tokens_are_copied_whole(cli, tmp_path, database):
    def devices_in(folder):
        with closing(sqlite3.connect(tmp_path / folder / "redpoll.db")) as stored:
            return stored.execute("SELECT * FROM devices ORDER BY id").fetchall()

    with Server(tmp_path, xor_job(tmp_path, devices=""), admin_token=None):
        pass
    with closing(sqlite3.connect(tmp_path / "state" / "redpoll.db")) as stored, stored:
        rows = [
            (f"{'aéZ'[number % 3]}{number}", None if number % 2 else str(number)) for number in range(8192)
        ]
        stored.executemany("INSERT INTO devices VALUES (1, ?, ?, 0, 0, '', 0, 0)", rows)
    for source, target in (("state", database), (database, "back"), ("state", "beside")):
        cli.json("state", "copy", source, target)
    assert psql(database, "SELECT count(*), count(credential_hash) FROM devices") == "8192|4096"
    assert devices_in("back") == devices_in("beside") == devices_in("state")
    for name in ("admin.token", "tokens/job.token"):
        assert (tmp_path / "beside" / name).read_text() == (tmp_path / "state" / name).read_text()
        assert (tmp_path / "beside" / name).stat().st_mode & 0o77 == 0


def test_a_target_that_is_not_empty_and_a_source_that_is_no_state_are_refused(cli, tmp_path, database):
    with Server(tmp_path, xor_job(tmp_path)):
        pass
    cli.refuses("state", "copy", database, "backup", saying=["holds no server's state"])
    cli.refuses("state", "copy", "nowhere", "backup", saying=["nowhere", "not a server's state"])
    assert not (tmp_path / "backup").exists()
    cli.refuses("state", "copy", "state", "state", saying=["not empty"])
    cli.refuses("state", "copy", "state", ".", saying=["not empty"])
    cli.json("state", "copy", "state", database)
    cli.refuses("state", "copy", "state", database, saying=["already holds"])
    cli.refuses("state", "copy", database, database, saying=["already holds"])
    assert psql(database, "SELECT count(*) FROM jobs") == "1"


def test_an_interrupted_copy_is_refused_and_can_be_run_again(cli, tmp_path):
    with Server(tmp_path, xor_job(tmp_path, devices="")) as source:
        pass
    # The copy waits at a token that is a pipe.
    os.mkfifo(source.state / "tokens" / "slow.token")
    target = server_on(tmp_path / "backup")
    with cli.start("state", "copy", "state", target.state) as copy:
        wait_for((target.state / "tokens").exists)
        copy.kill()
    assert "interrupted" in refusal_of(target)
    (source.state / "tokens" / "slow.token").unlink()
    cli.json("state", "copy", "state", target.state)
    with target:
        assert Device(target, "a", token=target.token()).task()["version"] == 0


@pytest.mark.parametrize("kind", ["backup", "killed", "killed, without its index"])
def test_a_read_only_source_is_copied_and_left_as_it_is(cli, tmp_path, kind):
    server = Server(tmp_path, xor_job(tmp_path, devices="", concurrency=2)).start()
    Device(server, "a", token=server.token()).contribute(0.01)
    server.stop(signal.SIGKILL)
    source = server.state
    if kind == "backup":
        source = tmp_path / "a backup?%41"
        cli.json("state", "copy", "state", source)
    elif kind != "killed":
        (source / "redpoll.db-shm").unlink()
    before = {path: path.read_bytes() for path in source.iterdir() if path.is_file()}
    subprocess.run(["chmod", "-R", "a-w", source], check=True)
    # Root writes whatever the permissions say, unless it gives that right up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    restored = server_on(tmp_path / "restored")
    subprocess.run([*as_user, BINARY, "state", "copy", source, restored.state], check=True)
    subprocess.run(["chmod", "-R", "u+w", source], check=True)
    assert {path: path.read_bytes() for path in source.iterdir() if path.is_file()} == before
    with restored:
        assert restored.status()["updates"] == 1


def test_the_first_releases_state_is_copied_as_it_is(cli, tmp_path, database, postgres):
    shutil.unpack_archive(RELEASES / "0.1.0" / "stored.tar.xz", tmp_path)
    subprocess.run(
        ["psql", "-Xq", "-vON_ERROR_STOP=1", database, "-f", tmp_path / "postgres.sql"], check=True
    )
    before = (tmp_path / "state" / "redpoll.db").read_bytes()
    between = postgres.new_database()
    for source, target in (
        ("state", "a/state"),
        (database, "b/state"),
        ("state", between),
        (between, "c/state"),
    ):
        assert cli.json("state", "copy", source, target)["jobs"] == 2
    assert (tmp_path / "state" / "redpoll.db").read_bytes() == before
    assert psql(database, "SELECT version FROM redpoll_schema") == "1"
    updates = sql(Server(tmp_path), "SELECT count(*) FROM tasks WHERE job = 1 AND state = 1")[0][0]
    for folder in "abc":
        with server_on(tmp_path / folder) as server:
            status = server.status()
            assert (status["rounds"], status["damage"]) == (1, None)
            assert status["updates"] >= updates > 0


def test_a_move_retires_its_source(cli, tmp_path, database):
    with Server(tmp_path, xor_job(tmp_path)) as source:
        cli.refuses("state", "copy", "--move", "state", database, saying=["another server is already using"])
    cli.json("state", "copy", "--move", "state", database)
    assert "was moved to" in refusal_of(source)
    cli.refuses("state", "copy", "--move", "state", "elsewhere", saying=["already moved"])
    with Replica(tmp_path, database) as replica:
        device = Device(replica, "a")
        cli.json("state", "copy", "--move", database, "back/state")
        assert device.check_in().status == 503
    with server_on(tmp_path / "back") as device.server:
        assert device.task()["version"] == 0
