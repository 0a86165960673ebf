"""`redpoll job rollback`: an earlier version's weights become the next version."""

import signal

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from embedding_jobs import Rater, exported, write_ratings
from masking import Unmasker, masked_body, send_packed
from operating import Operator, Server, evaluation, play_rounds, xor_job
from served_strategies import Program
from serving import Device, filled, wait_for, write_job
from steering import ask, assert_step, change, done, events, roll_back, weights_at
from test_serve_sparse_rows import JOB as JOB_WITH_TABLES
from test_serve_sparse_rows import LIST, changes_for, fetched, play


def test_a_rollback_drops_the_open_round_and_the_moments_and_uses_up_no_round(tmp_path):
    more = "[local]\nlearning_rate = 1.0\nschedule = 'linear'"
    with Server(
        tmp_path, xor_job(tmp_path, rounds=4, concurrency=2, server_momentum=0.5, more=more)
    ) as server:
        a, b = Device(server, "a"), Device(server, "b")
        for device in (a, b, a, b, a):
            device.contribute(0.1)
        held = b.task()
        reply = roll_back(server, 1)
        assert reply["detail"] == {"source": 1, "dropped_updates": 1}
        assert (reply["version"], reply["rounds"], reply["total_rounds"]) == (3, 2, 4)
        server.stop(signal.SIGKILL)
        server.start()
        np.testing.assert_array_equal(weights_at(server, 3), weights_at(server, 1))
        assert b.upload(held, filled(b.weights(held), 0.1)).json["outcome"] == "surplus"
        assert (a.task()["version"], a.task()["local"]["learning_rate"]) == (3, 0.5)
        for device in (a, b, a, b):
            device.contribute(0.2)
        assert_step(server, 4, 0.2)
        assert_step(server, 5, 0.3)
        status = server.status()
        assert (status["status"], status["rounds"], status["progress"]) == ("finished", 4, 1)
        assert status["explanation"] == "The job has finished its 4 rounds."
        history = Operator(server, tmp_path).history()
        assert [(one["updates"], one.get("rollback_to")) for one in history[2:5]] == [
            (2, None),
            (0, 1),
            (2, None),
        ]

        def read():
            reader = EventAccumulator(str(next(server.state.glob("tensorboard/*")))).Reload()
            is_whole = reader.Tags()["tensors"] and reader.Scalars("train/updates")[-1].step == 5
            return is_whole and reader

        reader = wait_for(read)
        assert [point.step for point in reader.Scalars("train/updates")] == [1, 2, 4, 5]
        (text,) = reader.Tensors("events/1")
        assert (text.step, text.tensor_proto.string_val[0].decode().strip()) == (
            3,
            events(server)[0]["summary"],
        )
        assert reader.SummaryMetadata("events/1").plugin_data.plugin_name == "text"


def test_no_update_from_before_a_rollback_counts_in_an_asynchronous_job(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, mode="'async'", concurrency=3, updates_per_round=1)) as server:
        slow, broken = Device(server, "slow"), Device(server, "broken")
        held, refused = slow.task(), broken.task()
        weights = slow.weights(held)
        assert broken.upload(refused, filled(weights, np.nan)).reason == "not_finite"
        roll_back(server, "latest")
        assert slow.upload(held, filled(weights, 0.1)).json["outcome"] == "surplus"
        assert broken.upload(refused, filled(weights, 0.1)).json["outcome"] == "not_finite"
        assert server.status()["updates"] == 0


def test_the_best_version_is_restored_and_scored_and_one_that_is_gone_is_refused(tmp_path):
    with Server(
        tmp_path, xor_job(tmp_path, rounds=20, keep_versions=1, more=evaluation(tmp_path, 5))
    ) as server:
        operator = Operator(server, tmp_path)
        play_rounds(server, 12)
        for version, reason in ((3, "is no longer kept; those that are kept"), (99, "the latest is 12")):
            reply = ask(server, "POST", "/rollback", {"version": version})
            assert reply.reason == "no_such_version" and reason in reply.json["error"]["message"]
        for body in ({}, {"version": 1.5}, {"version": -1}, {"version": "worst"}, {"version": 0, "x": 1}):
            assert ask(server, "POST", "/rollback", body).status == 400
        best = operator.json("job", "rollback", "job", "--version", "best")["detail"]["source"]
        status = operator.settled()
        assert (status["best_version"], status["scored_version"]) == (best, 13)
        assert status["loss"] == operator.history()[best]["loss"]


def test_a_paused_job_stays_paused_and_a_finished_one_finished(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=2)) as server:
        device = Device(server, "a")
        device.contribute(0.1)
        device.task()
        change(server, "local.epochs=3")
        done(ask(server, "POST", "/pause"))
        assert roll_back(server, 0)["status"] == "paused"
        done(ask(server, "POST", "/resume"))
        assert device.task()["local"]["epochs"] == 3
        device.contribute(0.2)
        server.stop()
        server.start()
        reply = roll_back(server, 1)
        assert (reply["status"], reply["rounds"], reply["version"]) == ("finished", 2, 4)
        np.testing.assert_array_equal(weights_at(server, "latest"), weights_at(server, 1))
        change(server, "federation.rounds=3")
        device.contribute(0.3)
        assert_step(server, 5, 0.3)


def test_the_outlier_bounds_start_as_in_a_first_round(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=9, concurrency=3)) as server:
        devices = [Device(server, name) for name in "abc"]
        for device in devices:
            device.contribute(0.001)
        roll_back(server, 0)
        assert [device.contribute(5).status for device in devices] == [200] * 3
        assert_step(server, 3, 5)
        roll_back(server, 0)
        for device, value in zip(devices, (0.1, 0.1, 50), strict=True):
            device.contribute(value)
        assert_step(server, 5, 0)


def test_scaffolds_devices_see_a_fresh_start_that_they_have_not_seen(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=9, algorithm="'scaffold'")) as server:
        device, seen = Device(server, "a"), []
        for _ in range(3):
            task = device.task()
            sent = device.weights(task)
            seen.append((sent.pop("redpoll.shared.restarts").item(), sent["redpoll.shared.control"].any()))
            assert device.upload(task, filled(sent, 0.1)).status == 200
            roll_back(server, 1)
    assert seen == [(0, False), (1, False), (2, False)]


def test_a_strategys_state_is_reset_and_its_failed_round_dropped(tmp_path):
    with Program(tmp_path, xor_job(tmp_path, rounds=9), "Momentum") as server:
        device = Device(server, "a")
        server.order("raise-2")
        for _ in range(2):
            device.contribute(0.1, task=wait_for(lambda: device.check_in().json.get("task")))
        wait_for(lambda: server.status()["status"] == "paused")
        roll_back(server, 1)
        done(ask(server, "POST", "/resume"))
        device.contribute(0.2)
        wait_for(lambda: server.status()["version"] == 3)
        assert_step(server, 3, 0.2)
        assert [call["round"] for call in server.calls()] == [1, 2, 2]


def test_a_device_gets_the_rows_that_a_rollback_has_changed(tmp_path):
    torch.manual_seed(0)
    exported(Rater()).save(tmp_path / "rater.redpoll")
    write_ratings(tmp_path / "ratings.csv", 1)
    with Server(tmp_path, write_job(tmp_path, f"{JOB_WITH_TABLES}rounds = 4\nconcurrency = 1")) as server:
        device = Device(server, "a")
        play(device, [1])
        _, restored = play(device, [2, 3])
        held, _ = play(device, [4])
        roll_back(server, 1)
        rows = fetched(device, changes_for(device, held))
        assert rows[LIST].tolist() == [2, 3, 4]
        np.testing.assert_array_equal(rows["items.weight"], restored["items.weight"][[2, 3, 4]])
        held, _ = play(device, [5])
        server.stop()
        server.start()
        roll_back(server, 0)
        change(server, "federation.rounds=5")
        assert changes_for(device, held) is None


def test_a_masked_round_is_dropped_unopened_and_its_devices_take_part_again(tmp_path):
    def send(device, value):
        task = wait_for(lambda: device.check_in().json.get("task"))
        assert send_packed(device, task, masked_body(task, np.full(22, value))).json["outcome"] == "accepted"
        return task["config"]["upload"]["masking"]

    with Unmasker(tmp_path) as unmasker:
        job = xor_job(tmp_path, concurrency=2, more=unmasker.table())
        with unmasker.server(tmp_path, job) as server:
            devices = [Device(server, name) for name in "abcdef"]
            terms = send(devices[0], 0.5)
            roll_back(server, 0)
            send(devices[0], 0.1), send(devices[1], 0.3)
            wait_for(lambda: server.status()["rounds"] == 1)
            assert_step(server, 2, 0.2)
            change(server, "federation.concurrency=6")
            assert [send(device, 0.1) for device in devices] == [terms] * 6
            wait_for(lambda: server.status()["rounds"] == 2)
            assert_step(server, 3, 0.1)
        xor_job(tmp_path, concurrency=6, more=unmasker.table())
        with server:
            assert server.status()["version"] == 3
