"""A job's status says why it is not advancing."""

import time

import numpy as np
import pytest

from operating import Operator, Server, full_disk, play_rounds, xor_job
from serving import Device, wait_for


def explains(server, reason, *parts):
    status = server.status()
    assert status["reason"] == reason, status["explanation"]
    for part in parts:
        assert part in status["explanation"]
    return status


def test_from_no_device_to_the_end(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, devices="", concurrency=3, rounds=2)) as server:
        explains(server, "no_devices", "No device has checked in", "token")
        server.request("POST", "/v1/jobs/job/enrol", {"device": "a"}, "the wrong token")
        explains(server, "unauthorized", "token is wrong")
        a, b, c = (Device(server, name, token=server.token()) for name in "abc")
        a.contribute(1)
        explains(server, "too_few_devices", "1 of 3 updates", "2 more devices", "closes in 10 min")
        tasks = [b.task(), c.task()]
        explains(server, "waiting_for_updates", "2 devices", "in 10 min", "federation.concurrency")
        server.job("pause", "job")
        explains(server, "paused", "redpoll job resume")
        server.job("resume", "job")
        b.contribute(1, task=tasks[0])
        c.contribute(1, task=tasks[1])
        assert explains(server, "advancing", "round 2")["seconds_left"] > 0
        for device in (a, b, c):
            device.contribute(1)
        explains(server, "finished", "2 rounds")


def test_the_funnel_is_counted_by_platform_and_version(tmp_path):
    job = xor_job(tmp_path, more="[devices.require]\napp_version = '>= 2.1'", concurrency=2)
    with Server(tmp_path, job) as server:
        old = Device(server, "old", info={"platform": "android", "app_version": "2.0"})
        old.check_in()
        explains(server, "ineligible", "Every device", "app_version must be")
        Device(server, "new", info={"platform": "ios", "app_version": "3"}).contribute(1)
        old.check_in()
        status = explains(server, "ineligible", "1 of 2 updates", "the other devices")
        assert status["funnel"] == {"enrolled": 2, "check_in": 3, "ineligible": 2, "task": 1, "accepted": 1}
        cohorts = {(entry["platform"], entry["app_version"]): entry["funnel"] for entry in status["cohorts"]}
        assert cohorts["android", "2.0"] == {"check_in": 2, "ineligible": 2}
        assert cohorts["ios", "3"] == {"check_in": 1, "task": 1, "accepted": 1}
        assert status["complaints"]["ineligible"]["device"] == "old"
        lines = [
            line.split() for line in Operator(server, tmp_path).text("job", "status", "job").splitlines()
        ]
        assert ["all", "android", "2.0", "ios", "3"] in lines
        assert ["accepted", "1", "-", "1"] in lines


@pytest.mark.parametrize(
    ("misdeed", "reason", "parts"),
    [
        (lambda d: d.contribute(np.nan), "updates_refused", ["diverges", "local.learning_rate"]),
        (lambda d: d.contribute(1, examples=0), "updates_refused", ["out of range"]),
        (lambda d: d.upload(d.task(), {"x": np.zeros(1, np.float32)}), "updates_refused", ["do not fit"]),
        (lambda d: d.decline(d.task(), "no_data", "3 rows"), "tasks_declined", ["want of data", "'3 rows'"]),
        (lambda d: d.decline(d.task(), "memory"), "tasks_declined", ["memory", "local.batch_size"]),
        (lambda d: d.request("POST", f"{d.base}/check-in", "{"), "malformed", ["cannot be read"]),
    ],
)
def test_failures_are_named_with_their_remedy(tmp_path, misdeed, reason, parts):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        misdeed(Device(server, "a"))
        explains(server, reason, *parts)
        play_rounds(server, 1)
        explains(server, "advancing")


def test_one_failure_among_many_is_not_the_cause(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=3)) as server:
        Device(server, "bad").contribute(np.nan)
        server.request("POST", "/v1/jobs/job/check-in", {}, "a stranger")
        for name in "abc":
            Device(server, name).task()
        explains(server, "waiting_for_updates", "3 devices")


@pytest.mark.parametrize(
    ("federation", "reason", "part"),
    [
        ({"device_reuse": "false"}, "devices_used_up", "federation.device_reuse"),
        ({"min_gap": "'1h'"}, "devices_resting", "60 min"),
        ({"min_updates": 2}, "too_few_devices", "cannot close with fewer than 2"),
    ],
)
def test_devices_that_may_not_come_again(tmp_path, federation, reason, part):
    with Server(tmp_path, xor_job(tmp_path, concurrency=2, **federation)) as server:
        device = Device(server, "a")
        device.contribute(1)
        device.check_in()
        explains(server, reason, part)


def test_silence(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, deadline="'50ms'", give_up_after="'3s'")) as server:
        Device(server, "a").task()
        wait_for(lambda: server.status()["tasks"]["expired"])
        explains(server, "tasks_expired", "federation.deadline")
        wait_for(lambda: server.status()["status"] != "running")
        explains(server, "gave_up", "federation.give_up_after")


def test_devices_that_have_left(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        play_rounds(server, 1)
        time.sleep(2)
        explains(server, "no_devices", "round 2")


def test_a_full_disk(tmp_path):
    job = xor_job(tmp_path)
    with Server(tmp_path, job) as server:
        operator, device = Operator(server, tmp_path), Device(server, "a")
        with full_disk(server):
            assert device.check_in().status == 503
            assert explains(server, "storage", "cannot store")["storage_trouble"]
            metrics = server.request("GET", "/metrics", bearer=server.admin_token)
            assert b"\nredpoll_storage_healthy 0" in metrics.body
            operator.refuses("job", "pause", "job", saying=["cannot store"])
            operator.refuses("job", "submit", job, "--set", "name=other", saying=["cannot store"])
            operator.text("job", "download", "job", "--out", "rescued.redpoll")
        assert device.contribute(1).status == 200
        assert explains(server, "advancing")["storage_trouble"] is None
        assert operator.json("job", "submit", job, "--set", "name=other")["created"]


@pytest.mark.parametrize(
    ("misdeed", "reason", "part"),
    [
        (lambda d: d.decline(d.task(), "diverged"), "tasks_declined", "lower local.learning_rate"),
        (
            lambda d: [d.contribute(1, examples=0), d.decline(d.task(), "refused")],
            "updates_refused",
            "out of range",
        ),
    ],
)
def test_a_device_that_gives_up_on_a_version_does_not_hide_why(tmp_path, misdeed, reason, part):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        misdeed(Device(server, "a"))
        explains(server, reason, part)


def test_the_cause_is_what_most_devices_meet_now(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, devices="", concurrency=10)) as server:
        devices = [Device(server, name, token=server.token()) for name in "abcd"]
        for device in devices[:3]:
            device.decline(device.task(), "no_data")
        devices[3].contribute(np.nan)
        server.request("POST", "/v1/jobs/job/check-in", {}, "a stranger")
        explains(server, "tasks_declined", "want of data")
        for name in "wxyz":
            server.request("POST", "/v1/jobs/job/enrol", {"device": name}, "the wrong token")
        explains(server, "unauthorized", "token is wrong")


def test_a_stray_does_not_hide_that_devices_are_too_few(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=10)) as server:
        devices = [Device(server, name) for name in "abcd"]
        for device in devices[:3]:
            device.contribute(1)
        devices[3].decline(devices[3].task(), "memory")
        server.request("POST", "/v1/jobs/job/check-in", {}, "a stranger")
        explains(server, "too_few_devices", "3 of 10")


def test_a_refused_origin(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=10)) as server:
        for name in "abc":
            server.request("OPTIONS", "/v1/jobs/job/enrol", headers={"Origin": "https://app.example.org"})
            explains(server, "origin_refused", "'https://app.example.org'", "devices.origins")
            Device(server, name).contribute(1)
