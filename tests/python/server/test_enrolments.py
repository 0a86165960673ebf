"""The limits on enrolments, forgetting idle ones, and a job that keeps an earlier one's."""

import itertools
import time

import pytest

from cluster import psql, replicas
from command import write_points
from devices import running
from flare_clients import PythonClient
from operating import Operator, xor_job
from provider import enrol
from serving import Device, Server, wait_for
from stored import sql

OPEN = "access = 'open'\n"
PRIVATE = (
    "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\ndelta = 1e-6\nmax_participations = 1\nmin_separation = 1"
)
FORGETFUL = OPEN + "forget_after = '1s'"


def rows(server, table, column):
    return {value for (value,) in sql(server, f"SELECT {column} FROM {table}")}


def test_each_address_has_its_own_rate(tmp_path):
    def enrol_from(address, name, **fields):
        body = {"device": name, **fields}
        return server.request("POST", "/v1/jobs/job/enrol", body, headers={"X-Forwarded-For": address})

    job = xor_job(tmp_path, devices=OPEN + "enrolment_rate = 0.03")
    with Server(tmp_path, job, "--trusted-proxy", "127.0.0.1") as server:
        credential = enrol_from("2001:db8::1", "first").json["credential"]
        replies = [enrol_from(f"2001:db8::{number}", f"d{number}") for number in range(2, 6)]
        assert [reply.status for reply in replies] == [200, 200, 429, 429]
        assert replies[-1].reason == "enrolment_rate" and 0 < int(replies[-1].headers["Retry-After"]) <= 34
        status = server.status()
        assert (status["reason"], status["funnel"]["enrolment_rate"]) == ("enrolment_rate", 2)
        assert enrol_from("2001:db8::1", "first", credential=credential).status == 200
        assert enrol_from("2001:db8:0:1::1", "neighbour").status == 200


def test_the_default_rate_stops_a_flood_and_a_device_waits_its_turn(tmp_path):
    write_points(tmp_path / "points.csv", 20)
    with Server(tmp_path, xor_job(tmp_path, rounds=1)) as server, running(tmp_path) as start:
        taken = next(n for n in itertools.count() if n == 5000 or enrol(server, None, f"d{n}").status == 429)
        assert 1000 <= taken < 5000
        assert start(server.url, "late", "--data", tmp_path / "points.csv").wait()["accepted"] == 1


def test_a_full_job_takes_no_more_until_a_restart_makes_room(tmp_path):
    with Server(
        tmp_path, xor_job(tmp_path, more="[flare]", devices=OPEN + "max_enrolled = 2", concurrency=9)
    ) as server:
        known, guest = Device(server, "known"), PythonClient(server, "guest")
        assert guest.ask()["status"] == "OK"
        late = enrol(server, None, "late")
        assert (late.status, late.reason) == (429, "enrolment_full")
        waiting = PythonClient(server, "another guest").ask()
        assert (waiting["status"], waiting["reason"]) == ("RETRY", "enrolment_full")
        assert "devices.max_enrolled" in server.status()["explanation"]
        assert known.task() and guest.ask()["status"] == "OK"
    with Server(
        tmp_path, xor_job(tmp_path, more="[flare]", devices=OPEN + "max_enrolled = 3", concurrency=9)
    ) as server:
        assert [enrol(server, None, name).status for name in ("late", "later")] == [200, 429]


def test_idle_devices_and_their_tasks_are_forgotten_but_no_revocation(tmp_path):
    job = xor_job(
        tmp_path, more="[flare]", devices=FORGETFUL + "\nenrolment_rate = 0", rounds=9, deadline="'2s'"
    )
    with Server(tmp_path, job) as server:
        idle = Device(server, "idle")
        idle.contribute(0.1)
        assert PythonClient(server, "guest").contribute(0.1)["reason"] == "accepted"
        server.job("revoke", "job", "banned")
        server.job("pause", "job")
        for number in range(600):
            Device(server, f"many{number}")
        busy = Device(server, "busy")

        def is_swept():
            assert busy.check_in().status == 200
            time.sleep(0.05)
            return (rows(server, "devices", "id"), rows(server, "tasks", "id")) == ({"busy", "banned"}, set())

        wait_for(is_swept)
        status = server.status()
        assert (status["enrolled_devices"], status["guest_devices"], status["funnel"]["forgotten"]) == (
            1,
            0,
            602,
        )
        assert (idle.check_in().status, enrol(server, None, "banned").status) == (401, 403)


def test_a_forgotten_device_enrols_again_by_itself(tmp_path):
    write_points(tmp_path / "points.csv", 20)
    with (
        Server(tmp_path, xor_job(tmp_path, devices="forget_after = '1s'")) as server,
        running(tmp_path) as start,
    ):
        options = [
            "--data",
            tmp_path / "points.csv",
            "--token-file",
            server.state / "tokens/job.token",
            "--once",
        ]
        assert start(server.url, "phone", *options).wait()["accepted"] == 1
        wait_for(lambda: time.sleep(0.1) or server.status()["enrolled_devices"] == 0)
        assert start(server.url, "phone", *options).wait()["accepted"] == 1


@pytest.mark.parametrize(("more", "federation"), [(PRIVATE, {}), ("", {"device_reuse": "false"})])
def test_forgetting_gives_no_device_another_turn(tmp_path, more, federation):
    job = xor_job(tmp_path, more=more, devices=FORGETFUL, concurrency=2, deadline="'2s'", **federation)
    with Server(tmp_path, job) as server:
        used = [Device(server, name) for name in "ab"]
        assert [device.contribute(0.1).status for device in used] == [200, 200]
        witness = Device(server, "witness")
        witness.decline(witness.task())
        wait_for(lambda: time.sleep(0.1) or "witness" not in rows(server, "tasks", "device"))
        assert rows(server, "devices", "id") == ({"a", "b"} if more else set())
        assert (used[0] if more else Device(server, "a")).check_in().json["reason"] == "used"


def test_a_device_at_work_is_kept_and_one_of_an_earlier_release_gets_its_whole_time(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        slow = Device(server, "slow")
        task = slow.task()
        Device(server, "old"), Device(server, "witness")
    sql(server, "UPDATE devices SET seen = CASE id WHEN 'old' THEN 0 ELSE 1 END")
    with Server(tmp_path, xor_job(tmp_path, devices=OPEN + "forget_after = '3s'")) as slow.server:
        wait_for(lambda: time.sleep(0.05) or "witness" not in rows(server, "devices", "id"))
        assert rows(server, "devices", "id") == {"slow", "old"}
        wait_for(lambda: time.sleep(0.1) or "old" not in rows(server, "devices", "id"))
        assert slow.contribute(0.1, task=task).json["outcome"] == "accepted"


def test_check_ins_do_not_write_when_a_device_was_seen(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        device = Device(server, "phone")
        seen = rows(server, "devices", "seen")
        for _ in range(20):
            assert device.check_in().status == 200
            time.sleep(0.03)
        assert rows(server, "devices", "seen") == seen


def test_replicas_forget_a_device_together_and_hand_the_rest_on(tmp_path, database):
    with replicas(tmp_path, 2, database, xor_job(tmp_path, devices=OPEN + "forget_after = '2s'")) as (
        one,
        other,
    ):
        one.job("pause", "job")
        idle, busy = Device(one, "idle"), Device(one, "busy")
        idle.server = busy.server = other
        assert idle.check_in().status == 200
        wait_for(
            lambda: (
                time.sleep(0.1) or (busy.check_in() and psql(database, "SELECT id FROM devices") == "busy")
            )
        )
        wait_for(lambda: idle.check_in().status == 401)
        one.job("submit", xor_job(tmp_path, "next", devices="enrolled_from = 'job'"))
        busy.base = "/v1/jobs/next"
        assert wait_for(lambda: busy.check_in().status == 200)


@pytest.mark.parametrize("name", ["job", "next"])
def test_a_follow_up_job_keeps_its_predecessors_devices_revocations_and_token(tmp_path, name):
    write_points(tmp_path / "points.csv", 20)
    with Server(tmp_path, xor_job(tmp_path, devices="", rounds=2)) as server, running(tmp_path) as start:
        data = ["--data", tmp_path / "points.csv"]
        by_token, in_folder = (
            ["--token-file", server.state / "tokens/job.token"],
            ["--state", tmp_path / "app"],
        )
        server.job("revoke", "job", "banned")
        assert (
            start(server.url, "in a folder", *data, *by_token, *in_folder, "--once").wait()["accepted"] == 1
        )
        assert start(server.url, "by default", *data, *by_token).wait()["accepted"] == 1
        printed = Operator(server, tmp_path).run(
            "job", "submit", xor_job(tmp_path, name, devices="enrolled_from = 'job'", rounds=2)
        )
        assert "token" not in printed.stdout and server.status(name)["enrolled_devices"] == 2
        # One no longer has the token, and the other has a state for each job's name.
        assert start(server.url, "in a folder", *data, *in_folder, "--once", job=name).wait()["accepted"] == 1
        assert start(server.url, "by default", *data, *by_token, job=name).wait()["accepted"] == 1
        wait_for(lambda: not sql(server, "SELECT id FROM devices WHERE inherited = 1"))
        replies = [enrol(server, server.token(), one, name) for one in ("banned", "in a folder", "new")]
        assert [reply.status for reply in replies] == [403, 409, 200]
        assert enrol(server, None, "new", name, credential="c" * 32).status == 401


def test_a_follow_up_job_at_the_start_needs_its_predecessor_only_once(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, devices="")) as server:
        device = Device(server, "phone", token=server.token())
        Operator(server, tmp_path).refuses(
            "job",
            "submit",
            xor_job(tmp_path, "next", devices="enrolled_from = 'jbo'"),
            saying=["no job of that name"],
        )
    with Server(tmp_path, xor_job(tmp_path, "next", devices="enrolled_from = 'job'")) as device.server:
        device.server.job("revoke", "job", "phone")
        token = server.token()
        device.server.job("cancel", "job")
        assert device.server.request("DELETE", "/v1/admin/jobs/job", bearer=server.admin_token).status == 200
    with device.server:
        device.base = "/v1/jobs/next"
        assert device.task() and enrol(device.server, token, "new", "next").status == 200
