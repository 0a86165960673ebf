"""FLARE's protocol on a real server. What FLARE's own server gets wrong, each test here has right."""

import base64
import json
import signal
from pathlib import Path

import numpy as np
import pytest

from flare_clients import (
    XOR_SHAPES,
    Android,
    Ios,
    PythonClient,
    assert_moved,
    flare_server,
    latest_weights,
    steps,
    weight_diff,
)
from serving import Device, Server, wait_for, write_job

# Exchanges between NVIDIA FLARE 2.9.0's simulator and its own server, without the .pte files.
RECORDINGS = Path(__file__).parent / "recordings"
ASYNC = {"mode": "async", "updates_per_round": 2, "rounds": 100}


def outcome(answer):
    return answer["status"], answer["reason"]


def holder(server, name="a", client=PythonClient):
    device = client(server, name)
    assert device.ask()["status"] == "OK"
    return device


def recorded_step(results, name):
    def tensor(data):
        return data["dict"][name] if "dict" in data else data[f"net.{name}"]["data"]

    return np.sum([tensor(result["data"]) for result in results], axis=0) / 2


@pytest.mark.parametrize(("recording", "payload"), [("et-xor", "executorch"), ("pt-small", "weights")])
def test_recorded_requests_get_replies_of_the_recorded_shape_and_the_same_steps(tmp_path, recording, payload):
    with flare_server(tmp_path, payload) as server:
        start, job_id = latest_weights(server), server.status()["id"]
        tasks, accepted = {}, []
        for line in (RECORDINGS / f"flare-{recording}.jsonl").read_text().splitlines():
            exchange = json.loads(line)
            route, device = exchange["target"].partition("?")[0], exchange["headers"]["X-Flare-Device-ID"]
            body = exchange["body"].replace('"xor_et"', '"job"').replace('"xor_pt"', '"job"')
            target = f"{route}?job_id={job_id}&task_id={tasks.get(device, '')}"
            ours, theirs = (
                server.request("POST", target, body, headers=exchange["headers"]).json,
                exchange["reply"],
            )
            if len(accepted) == 4:
                assert ours["status"] == ("OK" if route == "/result" else "NO_JOB")
                continue
            assert ours["status"] == "OK"
            assert theirs.keys() - ({"task_id"} if route == "/selection" else set()) <= ours.keys()
            if route == "/task":
                tasks[device] = ours["task_id"]
            if "task_data" in theirs:
                assert ours["cookie"]["model_version"] == theirs["cookie"]["model_version"]
                assert ours["task_data"] | {"data": ""} == theirs["task_data"] | {"data": ""}
            if route == "/result":
                accepted.append(json.loads(body)["result"])
        assert server.status()["status"] == "finished"
        for name, tensor in latest_weights(server).items():
            np.testing.assert_allclose(tensor, start[name] + recorded_step(accepted, name), atol=1e-6)


def test_android_ios_and_our_own_device_share_a_round(tmp_path):
    local = "[local]\nepochs = 3\nbatch_size = 1\nlearning_rate = 0.05"
    with flare_server(tmp_path, more=local, concurrency=3, weighting="equal") as server:
        start = latest_weights(server)
        android, ios = Android(server, "NVFlare_Android-9774d56d"), Ios(server, "E621E1F8-C36C")
        trainer = {
            "type": "Trainer.DLTrainer",
            "name": "trainer",
            "args": {"epoch": 3, "lr": 0.05, "batch_size": 1},
        }
        for phone, step in ((android, 0.25), (ios, 2.0)):
            job = phone.job()
            assert (job["job_id"], job["job_name"]) == (phone.job_id, "job")
            assert job["job_data"]["config"]["components"] == [trainer]
            assert job["job_data"]["config"]["executors"] == {"train": "@trainer"}
            task = phone.ask()
            assert isinstance(task["task_id"], str)
            assert base64.b64decode(task["task_data"]["data"], validate=True)[4:8] == b"ET12"
            assert outcome(phone.contribute(step)) == ("OK", "accepted")

        assert 100 <= android.ask()["retry_wait"] < 1000
        cookie = ios.cookie
        assert ios.ask()["retry_wait"] == 1
        assert ios.cookie == cookie

        Device(server, "ours").contribute(0.75)
        assert_moved(server, start, 1.0)
        status = server.status()
        assert status["train_loss"] == 1.0  # of our device alone
        assert {"android", "ios"} <= {cohort["platform"] for cohort in status["cohorts"]}


def test_phones_get_filters_and_a_changing_rate_only_in_forms_that_they_read_rightly(tmp_path):
    clip = {"type": "Filter.Clip", "name": "clip", "args": {"norm": 1}}
    job = """name = "job"
        model = "builtin:xor"
        local.warmup_rounds = 4
        [devices]
        access = "open"
        components = [{type = "Filter.Clip", name = "clip", args = {norm = 1}}]
        out_filters = ["@clip"]
        [flare]"""
    with Server(tmp_path, write_job(tmp_path, job)) as server:
        android, ios = Android(server, "android"), Ios(server, "ios")
        assert android.job()["job_data"]["config"]["out_filters"] == ["@clip"]
        assert ios.job()["job_data"]["config"]["out_filters"] == [clip]
        assert "learning_rate" not in android.ask()["task_data"]["meta"]
        assert 0 < ios.ask()["task_data"]["meta"]["learning_rate"] < 0.1


def test_only_those_with_the_token_get_in_and_not_under_an_enrolled_id(tmp_path):
    with flare_server(tmp_path, access="token") as server:
        token = server.token()
        for user in ({}, {"access_token": "wrong"}):
            for route in ("job", "task", "result", "selection"):
                reply = PythonClient(server, "a", user).post(route, {"job_name": "job"}, task_id=0)
                assert (reply.status, outcome(reply.json)) == (401, ("ERROR", "unauthorized"))
        assert server.status()["funnel"]["unauthorized"] == 8
        assert PythonClient(server, "a", {"access_token": token}).contribute(1)["reason"] == "accepted"
        assert PythonClient(server, "dummy", {"auth_token": token}).job()["status"] == "OK"
        by_header = server.request("POST", "/job", {"job_name": "job"}, token, {"X-Flare-Device-ID": "b"})
        assert by_header.json["status"] == "OK"

        ours = Device(server, "ours", token=token)
        assert PythonClient(server, "ours", {"access_token": token}).post("task", {}).status == 409
        assert PythonClient(server, "ours", {"access_token": ours.credential}).ask()["status"] == "OK"
    assert token not in server.log_file.read_text()


def test_a_result_counts_only_from_the_holder_whatever_its_body_claims(tmp_path):
    with flare_server(tmp_path, "weights") as server:
        start = latest_weights(server)
        a, b, stranger = holder(server), holder(server, "b"), PythonClient(server, "stranger")
        body = {"result": weight_diff(steps(9)), "cookie": a.cookie, "device_info": {"device_id": "a"}}
        for sender, task_id in ((stranger, a.task_id), (b, "99"), (b, "a-uuid")):
            assert outcome(sender.exchange("result", body, task_id=task_id)) == ("ERROR", "unknown_task")
        assert server.status()["funnel"]["unknown_task"] == 3
        a.cookie = {"model_version": 77}
        assert a.report(weight_diff(steps(1), count=1000))["reason"] == "accepted"
        assert b.report(weight_diff(steps(5)) | {"meta": {"dataset_size": 3}})["reason"] == "accepted"
        assert_moved(server, start, 4)


def test_repeated_and_late_results_get_ok_and_are_counted_as_discarded(tmp_path):
    with flare_server(tmp_path, concurrency=3, updates_per_round=2) as server:
        start = latest_weights(server)
        a, slow = holder(server), holder(server, "slow", Android)
        assert outcome(a.contribute(1)) == ("OK", "accepted")
        assert outcome(a.report(a.tensor_diff(steps(1)))) == ("OK", "repeated")
        a.cookie = None
        assert outcome(a.ask()) == ("RETRY", "took_part")
        assert server.status()["round"]["updates"] == 1
        PythonClient(server, "b").contribute(3)
        assert outcome(slow.report(slow.tensor_diff(steps(50)))) == ("OK", "late")
        assert_moved(server, start, 2)

        slow.ask()
        for name in "cd":
            PythonClient(server, name).contribute(1)
        assert outcome(slow.report(slow.tensor_diff(steps(50)))) == ("OK", "late")
        assert [slow.ask()["status"], slow.job()["status"], slow.exchange("selection", {})["status"]] == [
            "NO_JOB"
        ] * 3
        funnel = server.status()["funnel"]
        assert (funnel["repeated"], funnel["late"], funnel["accepted"]) == (1, 2, 4)


WRONG_UPDATES = [
    ("misshapen", "'linear2.bias' is missing", {"linear2.bias": None}),
    ("misshapen", "no tensor named", {"stray": np.zeros(1)}),
    ("misshapen", "should have shape [4, 2]", {"linear1.weight": np.zeros((2, 4))}),
    ("misshapen", "should have shape [2]", {"linear2.bias": np.zeros(1)}),
    ("not_finite", "linear2.bias", {"linear2.bias": np.array([0, np.nan])}),
    ("not_finite", "linear2.bias", {"linear2.bias": np.array([np.inf, 0])}),
    ("not_finite", "linear1.bias", {"linear1.bias": np.full(4, -np.inf)}),
    ("not_finite", "linear2.bias", {"linear2.bias": np.array([0, 1e300])}),
]


@pytest.mark.parametrize("payload", ["executorch", "weights"])
def test_a_wrong_update_changes_nothing_and_its_reason_is_counted_and_shown(tmp_path, payload):
    with flare_server(tmp_path, payload, concurrency=1) as server:
        start = latest_weights(server)
        for number, (reason, saying, change) in enumerate(WRONG_UPDATES):
            device = holder(server, f"device {number}")
            tensors = {name: tensor for name, tensor in (steps(7) | change).items() if tensor is not None}
            answer = device.report(
                weight_diff(tensors) if payload == "weights" else device.tensor_diff(tensors)
            )
            assert outcome(answer) == ("ERROR", reason)
            assert saying in answer["message"]
            assert saying in server.status()["complaints"][reason]["detail"]
        funnel = server.status()["funnel"]
        assert (funnel["misshapen"], funnel["not_finite"]) == (4, 4)
        PythonClient(server, "sound").contribute(1)
        assert_moved(server, start, 1)


def test_malformed_and_oversized_requests_get_a_4xx(tmp_path):
    with flare_server(tmp_path) as server:
        device = holder(server)
        replies = [
            device.post("result", body, task_id=device.task_id) for body in ("", "[]", '{"result": {', "{}")
        ]
        replies += [
            device.post("result", {"result": {}}),
            device.post("job", {}),
            device.post("task", {}, job_id=""),
        ]
        replies += [PythonClient(server, name).post("task", {}) for name in ("", "*", "x" * 129)]
        replies += [
            PythonClient(server, name).post("selection", {}) for name in ("p?0", "p?x", "?4", f"p?{10**12}")
        ]
        contradiction = {"X-Flare-Device-ID": "a", "X-Flare-Device-Info": "device_id=b"}
        replies.append(server.request("POST", "/job", {"job_name": "job"}, headers=contradiction))
        assert [(reply.status, reply.json["status"]) for reply in replies] == [(400, "INVALID_REQUEST")] * 15

        for route in ("task", "result"):
            headers = {"X-Flare-Device-ID": "a", "Content-Length": str(10**9)}
            assert server.request("POST", f"/{route}?job_id=job&task_id=0", headers=headers).status == 413
        assert server.request("GET", "/task").status == 405
        assert device.job("other")["status"] == "NO_JOB"
        assert server.status()["funnel"]["malformed"] >= 10
        assert device.contribute(1)["reason"] == "accepted"


def test_a_job_without_the_table_is_closed_to_flare(tmp_path):
    job = write_job(tmp_path, 'name = "job"\nmodel = "builtin:xor"\n[devices]\naccess = "open"')
    with Server(tmp_path, job) as server:
        device = PythonClient(server, "a")
        assert [device.job()["status"], device.ask()["status"]] == ["NO_JOB"] * 2


def test_a_failed_training_frees_its_place_and_is_no_update(tmp_path):
    with flare_server(tmp_path, concurrency=1) as server:
        answers = [
            holder(server, "python").report({}, "ERROR"),
            holder(server, "empty", Ios).report({"kind": "et_tensor_diff", "data": {}, "meta": {}}),
            holder(server, "error", Ios).report({"data": {"error": "no model"}, "kind": "error", "meta": {}}),
        ]
        assert [outcome(answer) for answer in answers] == [("OK", "declined")] * 3
        status = server.status()
        assert (status["updates"], status["funnel"]["declined_failed"]) == (0, 3)
        assert "no model" in status["complaints"]["declined_failed"]["detail"]


def test_a_silent_device_loses_its_place(tmp_path):
    with flare_server(tmp_path, concurrency=1, deadline="1s") as server:
        silent, other = holder(server), PythonClient(server, "other")
        wait_for(lambda: other.ask()["status"] == "OK")
        assert outcome(silent.report(silent.tensor_diff(steps(1)))) == ("OK", "late")


def test_devices_that_are_ineligible_paused_or_used_are_told_so(tmp_path):
    more = '[devices.require]\nplatform = "ios"'
    with flare_server(tmp_path, more=more, concurrency=1, device_reuse=False) as server:
        assert outcome(Android(server, "android").ask()) == ("RETRY", "ineligible")
        ios = Ios(server, "ios")
        server.request("POST", "/v1/admin/jobs/job/pause", bearer=server.admin_token)
        assert outcome(ios.ask()) == ("RETRY", "paused")
        server.request("POST", "/v1/admin/jobs/job/resume", bearer=server.admin_token)
        ios.contribute(1)
        assert outcome(ios.ask()) == ("DONE", "used")


def test_a_stale_update_is_kept_and_its_task_keeps_its_version(tmp_path):
    with flare_server(tmp_path, "weights", **ASYNC | {"updates_per_round": 1}) as server:
        start, slow, quick = latest_weights(server), holder(server), PythonClient(server, "quick")
        first = slow.ask()["task_data"]
        for _ in range(6):
            quick.contribute(1)
        assert slow.ask()["task_data"] == first
        assert slow.contribute(0.5)["reason"] == "accepted"
        assert_moved(server, start, 6.5)


def test_updates_tasks_and_simulators_outlive_a_kill(tmp_path):
    with flare_server(tmp_path) as server:
        start = latest_weights(server)
        assert PythonClient(server, "sim?2").selection().keys() == {"sim#0", "sim#1"}
        a, b = holder(server, "sim#0"), holder(server, "sim#1")
        a.contribute(1)
        server.stop(signal.SIGKILL)
        server.start()
        assert PythonClient(server, "dummy").selection().keys() == {"sim#1"}
        assert a.report(a.tensor_diff(steps(1)))["reason"] == "repeated"
        assert b.report(b.tensor_diff(steps(3)))["reason"] == "accepted"
        assert_moved(server, start, 2)


def test_a_selection_reserves_nothing_and_shows_no_real_device(tmp_path):
    with flare_server(tmp_path, concurrency=4) as server:
        dummy = PythonClient(server, "dummy")
        holder(server, "a phone")
        Device(server, "sim#0").task()
        assert dummy.selection() == {}
        PythonClient(server, "sim?5").selection()
        draws = [frozenset(dummy.selection()) for _ in range(60)]
        assert {len(draw) for draw in draws} == {2}
        assert frozenset.union(*draws) == {"sim#1", "sim#2", "sim#3", "sim#4"}
        holder(server, "sim#3")
        holder(server, "another phone")
        assert dummy.selection().keys() == {"sim#3"}


def test_a_dead_simulator_of_millions_leaves_a_live_one_its_share(tmp_path):
    with flare_server(tmp_path, concurrency=4) as server:
        PythonClient(server, "dead?10000000").selection()
        listed = PythonClient(server, "live?3").selection()
        assert sorted(name.partition("#")[0] for name in listed) == ["dead", "dead", "live", "live"]


def test_the_simulator_that_has_been_silent_longest_is_forgotten(tmp_path):
    with flare_server(tmp_path, concurrency=100) as server:
        simulator = PythonClient(server, "")
        for number in range(70):
            simulator.name = f"{number}?1"
            simulator.selection()
            if number == 40:
                holder(server, "0#0")
        listed = simulator.selection()
        assert len(listed) == 64
        assert {"0#0", "69#0"} <= listed.keys()


def test_the_selection_id_changes_whenever_the_device_should_ask_again(tmp_path):
    with flare_server(tmp_path, **ASYNC) as server:
        simulator, device = PythonClient(server, "sim?1"), PythonClient(server, "sim#0")
        ids = []

        def ask_as_listed():
            ids.append(simulator.selection()["sim#0"])
            assert device.ask()["cookie"]["device_selection_id"] == ids[-1]

        ask_as_listed()
        ask_as_listed()  # as if its result had been lost
        device.report(device.tensor_diff(steps(np.nan)))
        ask_as_listed()  # on the same version
        device.contribute(1)
        assert simulator.selection() == {}
        PythonClient(server, "other").contribute(1)
        ask_as_listed()
        assert len(set(ids)) == 4


def test_each_version_is_encoded_once_before_any_device_asks(tmp_path):
    server = flare_server(tmp_path, rounds=3)
    server.arguments += ("--log-level", "debug")
    with server:
        for version in range(3):
            wait_for(lambda count=version: len(server.events("flare_encoded")) > count)
            for name in "ab":
                PythonClient(server, name).contribute(1)
    assert [event["version"] for event in server.events("flare_encoded")] == [0, 1, 2]


def test_weights_of_many_megabytes_travel_exactly(tmp_path):
    with flare_server(tmp_path, "weights", "builtin:mlp", concurrency=1) as server:
        start, device = latest_weights(server), PythonClient(server, "a")
        sent = device.ask()["task_data"]["data"]
        assert sent.keys() == start.keys() != XOR_SHAPES.keys()
        for name, tensor in start.items():
            np.testing.assert_array_equal(np.array(sent[name], np.float32), tensor, strict=True)
        result = weight_diff({name: -tensor / 2 for name, tensor in start.items()})
        assert len(json.dumps(result)) > 4 << 20
        assert device.report(result)["reason"] == "accepted"
        assert device.report(result)["reason"] == "repeated"
        for name, tensor in latest_weights(server).items():
            np.testing.assert_allclose(tensor, start[name] / 2, atol=2e-8)
