"""Deleting jobs, and what an ended or deleted job still holds."""

import contextlib
import os
import shutil
import signal
import sqlite3

import pytest
import torch

import redpoll
from cluster import Replica, psql, replicas
from large_jobs import bytes_in, large_job, resident_bytes
from operating import Operator, Server, evaluation, play_rounds, xor_job
from serving import Device, wait_for, write_job
from small_disk import SmallDiskServer

PRIVATE = "[privacy]\nclip_norm = 1\nepsilon = 4\ndelta = 1e-6\nmax_participations = 3\nmin_separation = 1\n"


def delete(server, job="job"):
    return server.request("DELETE", f"/v1/admin/jobs/{job}", bearer=server.admin_token)


def names(server):
    return [
        job["name"] for job in server.request("GET", "/v1/admin/jobs", bearer=server.admin_token).json["jobs"]
    ]


@pytest.fixture(params=["folder", "own file", "postgres"])
def place(request, tmp_path):
    """A function that writes a job file, and one that makes a server."""
    make = large_job if request.param == "own file" else xor_job
    if request.param != "postgres":
        return make, lambda *jobs: Server(tmp_path, *jobs)
    database = request.getfixturevalue("database")
    return make, lambda *jobs: Replica(tmp_path, database, *jobs)


def test_only_an_ended_job_is_deleted_and_it_stays_so(tmp_path, place):
    make, server_of = place
    other = xor_job(tmp_path, "other").rename(tmp_path / "other.toml")
    job = make(tmp_path, "job")
    with server_of(other, job) as server:
        play_rounds(server, 1)
        device, first = Device(server, "a"), server.status()["id"]
        refusal = delete(server)
        assert (refusal.status, refusal.reason) == (409, "job_running")
        assert "cancel it first" in refusal.json["error"]["message"]
        server.job("cancel", "job")
        assert delete(server).json == {"name": "job", "id": first, "deleted": True}
        assert (delete(server).status, device.check_in().reason, names(server)) == (
            404,
            "no_such_job",
            ["other"],
        )
        server.stop(signal.SIGKILL)
        server.start()
        assert (names(server), len(server.events("job_was_deleted"))) == (["other"], 1)
        assert not list(tmp_path.rglob(f"*{first[:8]}*"))
        assert server.job("submit", job)["created"]
        assert device.check_in().status == 401
        assert (server.status()["rounds"], server.status()["enrolled_devices"]) == (0, 0)
        play_rounds(server, 3)
        play_rounds(server, 3, "other")


def test_deleting_gives_no_privacy_budget_back(tmp_path, place):
    make, server_of = place
    job = make(tmp_path, "job", more=PRIVATE)
    with server_of(job) as server:
        play_rounds(server, 3)
        assert server.status()["privacy"]["epsilon"] == pytest.approx(4, abs=0.01)
        assert delete(server).status == 200
        server.stop()
        server.start()
        operator = Operator(server, tmp_path)
        operator.refuses("job", "submit", job, saying=["already spent", "earlier job 'job'"])
        operator.refuses("job", "submit", job, "--set", "name=renamed", saying=["same definition"])
        assert server.job("submit", job, "--set", "privacy.epsilon=9")["privacy"]["epsilon"] > 3.99


def test_the_name_then_stands_for_the_job_before(tmp_path):
    with Server(tmp_path, large_job(tmp_path, "job")) as server:
        play_rounds(server, 3)
        first = server.status()["id"]
        server.job("submit", xor_job(tmp_path))
        server.job("cancel", "job")
        assert delete(server).json["id"] != first
        assert server.status()["id"] == first


def test_another_replica_lets_a_deleted_job_go(tmp_path, database):
    with replicas(tmp_path, 2, database, xor_job(tmp_path, more=evaluation(tmp_path))) as (one, other):
        play_rounds(other, 3)
        device = Device(other, "a")
        assert delete(one).status == 200
        assert (device.check_in().status, names(other)) == (404, [])
        wait_for(lambda: not list(tmp_path.glob("*/files/tensorboard/*")))
        assert other.is_healthy()
    tables = psql(
        database, "SELECT table_name FROM information_schema.columns WHERE column_name = 'job'"
    ).split()
    counts = {table: psql(database, f"SELECT count(*) FROM {table} WHERE job > 0") for table in tables}
    assert {table for table, count in counts.items() if count != "0"} == {"deleted_jobs"}


@pytest.mark.parametrize("width", [500, 1000])
def test_ended_jobs_hold_no_memory_and_deleted_ones_no_disk(tmp_path, width):
    """Twenty jobs of 1 or 4 MB, in the shared file or in their own."""
    with Server(tmp_path) as server:
        memory, disk = resident_bytes(server), bytes_in(server.state)
        for number in range(20):
            server.job("submit", large_job(tmp_path, f"j{number}", width=width, rounds=2))
            play_rounds(server, 2, f"j{number}")
        assert bytes_in(server.state) > disk + 60e6
        wait_for(lambda: resident_bytes(server) < memory + 30e6)
        for number in range(20):
            assert delete(server, f"j{number}").status == 200
        assert bytes_in(server.state) < disk + 1e6


def test_deleting_frees_a_disk_that_is_nearly_full(tmp_path):
    with SmallDiskServer(tmp_path, large_job(tmp_path, "job", width=500, rounds=5)) as server:
        play_rounds(server, 5)
        filler = server.fill(but=2 << 20)
        assert delete(server).status == 200
        assert shutil.disk_usage(filler.parent).free > 7 << 20


def test_rows_that_a_kill_has_left_of_a_deleted_job_go_at_the_next_start(tmp_path):
    with Server(tmp_path, large_job(tmp_path, "job", width=500)) as server:
        play_rounds(server, 3)
    with contextlib.closing(sqlite3.connect(server.state / "redpoll.db")) as database, database:
        database.execute("INSERT INTO deleted_jobs SELECT job, id, name, definition, 'null' FROM jobs")
        database.execute("DELETE FROM jobs")
    assert bytes_in(server.state) > 4e6
    with server:
        assert (names(server), bytes_in(server.state) < 1.5e6) == ([], True)


def test_a_restart_with_a_deleted_jobs_file_leaves_an_earlier_job_of_its_name_alone(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        server.job("cancel", "job")
        first = server.status()["id"]
        server.job("submit", xor_job(tmp_path, rounds=9))
        server.job("set", "job", "federation.rounds=20")
        server.job("cancel", "job")
        server.job("delete", "job")
    with server:
        assert (names(server), server.status()["id"]) == (["job"], first)


def test_a_deleted_jobs_token_file_goes_too(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, devices="")) as server:
        assert server.token()
        server.job("cancel", "job")
        server.job("delete", "job")
        assert list((server.state / "tokens").iterdir()) == []


def test_a_base_goes_with_the_last_job_that_has_it(tmp_path, place):
    _, server_of = place
    net = torch.nn.Sequential(torch.nn.Linear(600, 600).requires_grad_(False), torch.nn.Linear(600, 2))
    redpoll.export(net, (torch.zeros(2, 600),), loss="cross_entropy").save(tmp_path / "net.redpoll")
    job = write_job(tmp_path, "model = 'net.redpoll'\ndevices.access = 'open'\nfederation.concurrency = 1")
    with server_of(job) as server:
        server.job("submit", job, "--set", "name=other")
        for name, bases in (("job", 1), ("other", 0)):
            play_rounds(server, 1, name)
            server.job("cancel", name)
            server.job("delete", name)
            assert len(list(tmp_path.rglob("bases/*.base"))) == bases
        if isinstance(server, Replica):
            assert psql(server.state, "SELECT count(*) FROM bases") == "0"


def test_a_replica_starts_though_another_deletes_its_job_meanwhile(tmp_path, database):
    """The starting replica has found the job, and then waits for its file, which is a pipe."""
    job = xor_job(tmp_path)
    with Replica(tmp_path, database, job) as first:
        first.job("cancel", "job")
        text = job.read_text()
        job.unlink()
        os.mkfifo(job)
        second = Replica(tmp_path, database, job)
        second.launch()
        with job.open("w") as pipe:
            first.job("delete", "job")
            job.unlink()
            job.write_text(text)
            pipe.write(text)
        try:
            wait_for(lambda: second.events("listening") or second.process.poll() is not None)
            assert (len(second.events("job_was_deleted")), second.events("listening")[0]["jobs"]) == (1, 0)
        finally:
            second.stop()
