"""The coordinator's rules, as devices meet them on a real server."""

import time

import numpy as np
import pytest

from serving import Device, Server, filled, wait_for, write_job


def serve(folder, federation, rest=""):
    job = f'model = "builtin:xor"\n[federation]\n{federation}\n[devices]\naccess = "open"\n{rest}'
    return Server(folder, write_job(folder, job))


def step_between(device, before, after):
    start, end = (
        device.weights({"weights": {"path": f"{device.base}/weights/{n}"}}) for n in (before, after)
    )
    steps = np.concatenate([(end[name] - start[name]).ravel() for name in start])
    assert np.ptp(steps) < 1e-5
    return steps[0]


def test_one_stale_update_of_12_and_ten_fresh_ones_of_1_give_a_step_of_2(tmp_path):
    with serve(
        tmp_path, 'mode = "async"\nconcurrency = 2\nupdates_per_round = 11\nweighting = "equal"'
    ) as server:
        slow, *others = (Device(server, str(number)) for number in range(12))
        stale = slow.task()
        for device in others:
            device.contribute(2)
        assert slow.contribute(12, task=stale).json["outcome"] == "accepted"
        for device in others[:10]:
            device.contribute(1)
        assert step_between(slow, 1, 2) == pytest.approx(2, abs=1e-6)


def test_a_silent_device_loses_its_place_and_its_late_update_changes_nothing(tmp_path):
    with serve(tmp_path, 'rounds = 1\nconcurrency = 1\ndeadline = "1s"') as server:
        silent, other = Device(server, "silent"), Device(server, "other")
        lost = silent.task()
        waiting = other.check_in().json
        assert waiting["reason"] == "round_full"
        assert 0 < waiting["retry_after_ms"] < 1000
        task = wait_for(lambda: other.check_in().json.get("task"))
        assert silent.contribute(50, task=lost).json == {"outcome": "expired", "repeated": True}
        assert other.contribute(1, task=task).json == {"outcome": "accepted", "repeated": False}
        assert other.contribute(1, task=task).json == {"outcome": "accepted", "repeated": True}
        assert step_between(other, 0, 1) == pytest.approx(1, abs=1e-6)
        assert silent.check_in().json == {"status": "done", "reason": "finished"}
        funnel = server.status()["funnel"]
        assert [funnel[event] for event in ("task", "expired", "late", "repeated", "accepted")] == [
            2,
            1,
            1,
            1,
            1,
        ]


def test_a_bad_update_changes_nothing_and_its_reason_is_counted(tmp_path):
    with serve(tmp_path, "concurrency = 1") as server:
        device, stranger = Device(server, "a"), Device(server, "b")
        task = device.task()
        good = filled(device.weights(task), 1)
        name = next(iter(good))
        bad = [
            ({other: tensor for other, tensor in good.items() if other != name}, "misshapen"),
            (good | {"extra": good[name]}, "misshapen"),
            (good | {name: good[name][None]}, "misshapen"),
            (good | {name: good[name] * np.nan}, "not_finite"),
            (good | {name: good[name] * np.inf}, "not_finite"),
        ]
        for tensors, reason in bad:
            reply = device.upload(task, tensors)
            assert (reply.status, reply.reason) == (422, reason)
        assert device.upload(task, good, examples=0).reason == "out_of_range"
        assert stranger.upload(task, good).reason == "unknown_task"
        assert device.upload({"id": 7}, good).reason == "unknown_task"
        assert (
            device.request("PUT", f"{device.base}/tasks/{task['id']}/update", b"junk").reason == "malformed"
        )

        status = server.status()
        assert (status["rounds"], status["updates"]) == (0, 0)
        counted = {"misshapen": 3, "not_finite": 2, "out_of_range": 1, "unknown_task": 2, "malformed": 1}
        assert counted.items() <= status["funnel"].items()
        assert device.upload(task, good).json["outcome"] == "accepted"
        assert step_between(device, 0, 1) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("failure", ["refused", "interrupted"])
def test_a_device_that_keeps_failing_gives_way_to_one_that_waits(tmp_path, failure):
    with serve(tmp_path, "concurrency = 1") as server:
        failing, waiting = Device(server, "failing"), Device(server, "waiting")

        def fail(task):
            if failure == "refused":
                assert failing.contribute(np.nan, task=task).status == 422
            else:
                assert failing.decline(task, failure).status == 200

        fail(failing.task())
        again = failing.task()  # at once, while nobody waits
        assert waiting.check_in().json["reason"] == "round_full"
        fail(again)
        assert failing.check_in().json.get("reason") == "round_full"
        waiting.decline(waiting.task())
        wait_for(lambda: failing.check_in().json.get("task"))


def test_a_device_cannot_claim_more_than_the_cap(tmp_path):
    with serve(tmp_path, "concurrency = 2\nweight_cap = 64") as server:
        boaster = Device(server, "boaster")
        boaster.contribute(4, examples=10**15)
        Device(server, "modest").contribute(1, examples=32)
        assert step_between(boaster, 0, 1) == pytest.approx(3, abs=1e-6)


def test_eligibility_reuse_and_the_gap(tmp_path):
    rules = '[devices.require]\nplatform = ["android", "ios"]\napp_version = ">= 2.9"'
    with serve(tmp_path, "concurrency = 1\ndevice_reuse = false", rules) as server:
        old = Device(server, "old", info={"platform": "android", "app_version": "2.8"}).check_in().json
        assert old["reason"] == "ineligible"
        assert "app_version" in old["message"]
        new = Device(server, "new", info={"platform": "iOS", "app_version": "2.10"})
        new.contribute(1)
        assert new.check_in().json == {"status": "done", "reason": "used"}

    (tmp_path / "gap").mkdir()
    with serve(tmp_path / "gap", 'concurrency = 1\nmin_gap = "1h"') as server:
        device = Device(server, "a")
        device.contribute(1)
        waiting = device.check_in().json
        assert waiting["reason"] == "too_soon"
        assert waiting["retry_after_ms"] == pytest.approx(3_600_000, rel=0.01)


def test_a_round_that_cannot_fill_closes_with_its_minimum(tmp_path):
    with serve(tmp_path, 'concurrency = 5\nmin_updates = 2\ndeadline = "500ms"') as server:
        first = Device(server, "a")
        first.contribute(1)
        time.sleep(1)
        assert server.status()["rounds"] == 0
        Device(server, "b").contribute(3)
        wait_for(lambda: server.status()["rounds"] == 1)
        assert step_between(first, 0, 1) == pytest.approx(2, abs=1e-6)


def test_jobs_run_side_by_side_and_keep_their_devices_apart(tmp_path):
    job = 'model = "builtin:xor"\n[federation]\nconcurrency = 1\n[devices]\naccess = "open"'
    files = write_job(tmp_path, job, "one.toml"), write_job(tmp_path, 'name = "../tw o%"\n' + job, "two.toml")
    with Server(tmp_path, *files) as server:
        one, two = Device(server, "a", "one"), Device(server, "a", "../tw o%")
        task = two.task()
        one.contribute(1)
        assert [server.status(name)["rounds"] for name in ("one", "../tw o%")] == [1, 0]
        assert one.request("GET", task["weights"]["path"]).status == 401
