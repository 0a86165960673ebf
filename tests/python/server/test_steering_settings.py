"""`redpoll job set`: changing a job that is being served, and reopening one that has finished."""

import json
import signal

import numpy as np
import pytest

from cluster import replicas
from flare_clients import PythonClient, flare_server
from operating import Operator, Server, evaluation, play_rounds, xor_job
from python_device import On, X, Y, job_text, run
from serving import Device, wait_for, write_job
from steering import ask, assert_step, change, done, events, refusal, roll_back, setting
from stored import MOMENTS, refusal_of, sql

SCORE = {"examples": 4, "loss_weight": 4, "loss_sum": 2.5, "labels": 4, "correct": 3}


def task_of(device):
    return wait_for(lambda: device.check_in().json.get("task"))


def rate_of(task):
    return task["local"]["learning_rate"]


def test_a_change_takes_effect_at_once_in_an_empty_round(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        change(server, "local.learning_rate=0.25", "local.steps=7", "federation.server_learning_rate=0.5")
        device = Device(server, "a")
        task = device.task()
        assert (rate_of(task), task["local"]["steps"]) == (0.25, 7)
        assert task["config"]["components"][0]["args"]["lr"] == 0.25
        device.contribute(1, task=task)
        assert_step(server, 1, 0.5)
        change(server, "local.epochs=2", "federation.server_learning_rate=")
        task = device.task()
        assert (task["local"]["epochs"], task["local"].get("steps")) == (2, None)
        device.contribute(1, task=task)
        assert_step(server, 2, 1)


def test_a_round_that_has_begun_keeps_its_arithmetic_over_a_kill(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=2, more="[local]\nlearning_rate = 0.5")) as server:
        a, b = Device(server, "a"), Device(server, "b")
        a.contribute(1)
        reply = change(
            server, "local.learning_rate=0.25", "federation.server_learning_rate=2", "federation.deadline=1h"
        )
        assert {one["key"]: one["waits"] for one in reply["detail"]["changes"]} == {
            "local.learning_rate": True,
            "federation.server_learning_rate": True,
            "federation.deadline": False,
        }
        server.stop(signal.SIGKILL)
        server.start()
        assert setting(server, "local.learning_rate") == (0.5, 0.25)
        task = b.task()
        assert rate_of(task) == 0.5 and task["time_left_ms"] > 3_000_000
        b.contribute(1, task=task)
        assert_step(server, 1, 1)
        assert setting(server, "local.learning_rate") == (0.25, None)
        assert rate_of(a.task()) == 0.25
        a.contribute(1), b.contribute(1)
        assert_step(server, 2, 2)
        assert [one["kind"] for one in events(server)] == ["set"]


def test_an_open_task_keeps_its_terms_through_later_rounds_and_changes(tmp_path):
    more = "[local]\nlearning_rate = 0.5"
    job = xor_job(tmp_path, mode="'async'", rounds=9, concurrency=3, updates_per_round=1, more=more)
    with Server(tmp_path, job) as server:
        slow, slower, quick = (Device(server, name) for name in "abc")
        first = slower.task()
        change(server, "local.learning_rate=0.25", "federation.deadline=30s")
        quick.contribute(0.1)
        second = slow.task()
        change(server, "local.learning_rate=0.125", "federation.concurrency=1")
        assert quick.check_in().json["reason"] == "round_full"
        change(server, "federation.concurrency=3")
        quick.contribute(0.1)
        server.stop(signal.SIGKILL)
        server.start()
        assert [rate_of(device.task()) for device in (slower, slow, quick)] == [0.5, 0.25, 0.125]
        assert (slower.task()["id"], slow.task()["id"]) == (first["id"], second["id"])
        assert slower.task()["time_left_ms"] > 500_000


def test_a_round_whose_tasks_all_fail_does_not_hold_the_change_that_mends_it(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=2)) as server:
        a, b, c = (Device(server, name) for name in "abc")
        failing, held = a.task(), b.task()
        change(server, "local.batch_size=2")
        a.decline(failing, "memory")
        assert c.task()["local"]["batch_size"] == 2
        assert b.task()["local"] == held["local"] != c.task()["local"]


def test_the_size_of_a_round_follows_the_concurrency_and_frees_a_stuck_round(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=50)) as server:
        Device(server, "a").contribute(1), Device(server, "b").contribute(3)
        changes = change(server, "federation.concurrency=2")["detail"]["changes"]
        assert [(one["key"], one["from"], one["to"]) for one in changes] == [
            ("federation.concurrency", 50, 2),
            ("federation.updates_per_round", 50, 2),
        ]
        wait_for(lambda: server.status()["rounds"] == 1)
        assert_step(server, 1, 2)


def test_eligibility_changes_at_once(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=3)) as server:
        Device(server, "first").contribute(1)
        change(server, "devices.require.platform=android")
        phone, other = Device(server, "a", info={"platform": "android"}), Device(server, "b")
        assert (phone.check_in().json["status"], other.check_in().json["reason"]) == ("task", "ineligible")
        change(server, "devices.require=")
        assert other.check_in().json["status"] == "task"


def test_evaluation_follows_its_changes(tmp_path):
    with Server(
        tmp_path, xor_job(tmp_path, rounds=20, keep_versions=20, more=evaluation(tmp_path, 8))
    ) as server:
        operator = Operator(server, tmp_path)
        play_rounds(server, 1)
        change(server, "evaluation.every=2")
        play_rounds(server, 6, name="later")
        operator.settled()
        losses = {one["round"]: one["loss"] for one in operator.history() if "loss" in one}
        assert list(losses) == [0, 2, 4, 6]
        assert change(server, "evaluation.best_metric=loss")["best_version"] == min(losses, key=losses.get)
        assert "this job has only" in refusal(server, "evaluation.best_metric=perplexity")

        change(server, "federation.keep_versions=1", "evaluation.devices=1", "evaluation.every=5")
        wait_for(lambda: ask(server, "GET", "/versions/3").status == 404)
        # Version 5 was not due when it was made, so devices begin with version 10.
        scorer = Device(server, "scorer")
        for _ in range(3):
            task = scorer.task(can_evaluate=True)
            assert task["name"] == "train"
            scorer.contribute(0.01, task=task)
        task = scorer.task(can_evaluate=True)
        assert (task["name"], task["version"]) == ("evaluate", 10)
        assert scorer.request("PUT", f"{scorer.base}/tasks/{task['id']}/score", SCORE).status == 200


def test_a_far_higher_rate_does_not_make_outliers_of_the_fleet(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=9, concurrency=3)) as server:
        devices = [Device(server, name) for name in "abc"]
        for device in devices:
            device.contribute(0.01)
        change(server, "local.learning_rate=0.0001")
        assert devices[0].contribute(5).reason == "outlier"
        change(server, "local.learning_rate=50")
        assert [device.contribute(5).status for device in devices] == [200] * 3
        assert_step(server, 2, 5)


def test_another_server_optimiser_starts_with_fresh_moments(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=9, server_optimizer="'adam'")) as server:
        device = Device(server, "a")
        device.contribute(0.1)
        change(server, "federation.server_optimizer=sgd", "federation.server_momentum=0.5")
        device.contribute(0.1), device.contribute(0.1)
        change(server, "federation.server_momentum=0.25")
        device.contribute(0.1)
        change(server, "federation.server_momentum=0")
        device.contribute(0.1)
        for version, step in {2: 0.1, 3: 0.15, 4: 0.1375, 5: 0.1}.items():
            assert_step(server, version, step)


REFUSED = {
    "seed=3": "seed cannot change once a job has begun. Submit a new job",
    "model=other.redpoll": "model cannot change",
    "compression.upload=int8": "compression.upload cannot change",
    "privacy.epsilon=9": "its guarantee rests on that",
    "privacy={}": "'privacy' is a table",
    "devices.jwt_key=/etc/hostname": "submit that again",
    "devices.max_enrolled=9": "submit that again",
    "simulation.devices=9": "is for simulations",
    "local.learning_rat=1": "did you mean 'local.learning_rate'",
    "local.epochs": "a change is KEY=VALUE",
    "local.epochs=0": "local.epochs must be",
    "local.schedule=step": "needs local.decay_rounds",
    "federation.min_updates=2": "a round has only 1 updates",
    "federation.max_staleness=2": "has no effect when federation.mode",
    "federation.rounds=1": "but 2 have closed",
    "evaluation.every=2": "no effect without evaluation.data",
    "evaluation.target=0.5": "the job has no evaluation.data",
}


def test_a_refused_order_says_why_and_changes_nothing(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        play_rounds(server, 2)
        before = done(ask(server, "GET", "/settings"))
        for assignment, reason in REFUSED.items():
            assert reason in refusal(server, "federation.deadline=1h", assignment)
        for body in ({}, {"changes": []}, {"changes": [1]}, {"changes": "a=1"}, {"change": ["a=1"]}, b"["):
            assert ask(server, "POST", "/settings", body).status == 400
        assert change(server, "federation.rounds=3")["summary"] == "Nothing has changed."
        assert (done(ask(server, "GET", "/settings")), events(server)) == (before, [])
        done(ask(server, "POST", "/cancel"))
        assert "its status is cancelled" in refusal(server, "federation.rounds=9")
        assert ask(server, "POST", "/rollback", {"version": 0}).reason == "job_over"


def test_each_listed_setting_can_be_given_back_as_it_is(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, more=evaluation(tmp_path))) as server:
        listed = {one["key"]: one["value"] for one in done(ask(server, "GET", "/settings"))["settings"]}
        assert {"local.learning_rate", "federation.rounds", "devices.require"} <= listed.keys()
        del listed["evaluation.target_metric"]  # which needs a target
        given = [f"{key}={'' if value is None else json.dumps(value)}" for key, value in listed.items()]
        assert change(server, *given)["detail"]["changes"] == []


def test_a_job_file_may_have_any_value_that_the_job_has_had(tmp_path):
    def write(rate, concurrency):
        more = f"[local]\nlearning_rate = {rate}\n[robustness]\nrule = 'median'"
        return xor_job(tmp_path, concurrency=concurrency, devices="token_file = 'token'", more=more)

    (tmp_path / "token").write_text("the-first-enrolment-token")
    server = Server(tmp_path, write(0.5, 3))
    with server:
        change(server, "local.learning_rate=0.25", "federation.concurrency=5", "local.schedule=cosine")
        Device(server, "a", token="the-first-enrolment-token").task()
        change(server, "local.learning_rate=0.125")
    for number, values in enumerate([(0.5, 3), (0.25, 5), (0.125, 3)]):
        (tmp_path / "token").write_text(token := f"enrolment-token-number-{number}")
        job = write(*values)
        with server:
            assert server.job("submit", job)["created"] is False
            assert setting(server, "local.learning_rate") == (0.25, 0.125)
            assert setting(server, "local.schedule") == ("cosine", None)
            assert setting(server, "federation.updates_per_round") == (5, None)
            Device(server, f"device-{number}", token=token)
    write(0.3, 3)
    assert "local.learning_rate is 0.3, but was 0.125" in refusal_of(server)


def test_the_unchanged_file_is_taken_after_defaults_were_spelt_out_and_keys_lost_their_effect(tmp_path):
    more = "[local]\nsteps = 7\nschedule = 'cosine'\nmin_learning_rate = 0.001"
    server = Server(tmp_path, xor_job(tmp_path, server_momentum=0.5, more=more))
    with server:
        change(server, f"local.learning_rate={setting(server, 'local.learning_rate')[0]}", "local.epochs=3")
        change(server, "local.schedule=constant", "federation.server_optimizer=adam")
        change(server, "local.schedule=cosine", "federation.server_optimizer=sgd")
    with server:
        assert (
            setting(server, "local.min_learning_rate")
            == setting(server, "federation.server_momentum")
            == (0, None)
        )


@pytest.mark.parametrize(
    "keys", [{"server_optimizer": "adam"}, {"algorithm": "scaffold", "server_momentum": 0.5}], ids=str
)
def test_four_rounds_and_four_more_are_eight_rounds(tmp_path, keys):
    def train(name, rounds, *then):
        (folder := tmp_path / name).mkdir()
        with Server(folder, write_job(folder, job_text(rounds=rounds, **keys))) as server:
            device = {"device_id": "a", "state": folder / "device"}
            assert run(server.url, "job", (X, Y), **device).accepted == rounds
            for more in then:
                server.stop(signal.SIGKILL)
                server.start()
                assert change(server, f"federation.rounds={more}")["detail"]["reopened"]
                assert run(server.url, "job", (X, Y), **device).accepted == more - rounds
            status = server.status()
        assert (status["status"], status["rounds"]) == ("finished", 8)
        return status["model_sha256"]

    assert train("extended", 4, 8) == train("straight", 8)


def test_rounds_that_are_added_in_the_last_round_count_although_their_schedule_waits(tmp_path):
    more = "[local]\nlearning_rate = 1.0\nschedule = 'linear'"
    with Server(tmp_path, xor_job(tmp_path, rounds=2, concurrency=1, more=more)) as server:
        device = Device(server, "a")
        device.contribute(0.1)
        device.task()
        assert change(server, "federation.rounds=8")["total_rounds"] == 8
        assert rate_of(device.task()) == 0.5
        device.contribute(0.1)
        assert rate_of(device.task()) == 0.75
        assert change(server, "federation.rounds=2")["status"] == "finished"
        assert setting(server, "federation.rounds") == (2, None)


def test_a_job_that_ended_within_a_round_goes_on_with_an_empty_one(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, concurrency=2)) as server:
        a, b = Device(server, "a"), Device(server, "b")
        a.contribute(0.1), b.contribute(0.1)
        a.contribute(0.3), b.task()
        change(server, "federation.rounds=1")
        assert a.check_in().json["reason"] == "finished"
        assert change(server, "local.epochs=2")["status"] == "finished"
        assert change(server, "federation.rounds=2")["status"] == "running"
        a.contribute(0.1), b.contribute(0.2)
        assert_step(server, 2, 0.15)


def test_a_job_that_reached_its_target_goes_on_without_it(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, more=evaluation(tmp_path) + "target = 0.01")) as server:
        wait_for(lambda: server.status()["status"] == "finished")
        assert change(server, "evaluation.target=")["status"] == "running"
        play_rounds(server, 3)
        assert server.status()["rounds"] == 3


@pytest.mark.parametrize("has_checksum", [True, False])
def test_moments_that_an_earlier_release_deleted_are_not_silently_replaced(tmp_path, has_checksum):
    server = Server(tmp_path, xor_job(tmp_path, rounds=2, server_momentum=0.5))
    with server:
        play_rounds(server, 2)
    sql(server, f"DELETE FROM blobs WHERE kind = {MOMENTS}")
    if not has_checksum:
        sql(server, "UPDATE summaries SET summary = json_remove(summary, '$.moments_crc32'), crc32 = NULL")
    with server:
        assert "`redpoll job rollback NAME --version 2`" in refusal(server, "federation.rounds=3")
        roll_back(server, 2)
        change(server, "federation.rounds=3")
        Device(server, "a").contribute(0.1)
        assert_step(server, 4, 0.1)
        assert (server.status()["status"], server.status()["damage"]) == ("finished", None)


def test_every_replica_has_a_change_from_the_same_version_on(tmp_path, database):
    job = xor_job(tmp_path, rounds=2, concurrency=2, more="[local]\nlearning_rate = 0.5")
    with replicas(tmp_path, 2, database, job) as (one, other):
        a, b = Device(one, "a"), Device(other, "b")
        a.contribute(1)
        change(one, "local.learning_rate=0.25", "federation.server_learning_rate=2")
        assert rate_of(b.task()) == 0.5
        b.contribute(1)
        assert [rate_of(task_of(device)) for device in (a, b)] == [0.25, 0.25]
        b.contribute(1), a.contribute(1)
        change(other, "federation.rounds=3")
        roll_back(one, 1)
        a.contribute(1, task=task_of(a)), b.contribute(1, task=task_of(b))
        for version, step in {1: 1, 2: 2, 3: -2, 4: 2}.items():
            assert_step(other, version, step)
        assert other.status()["status"] == "finished"


def test_flares_tasks_carry_the_changes(tmp_path):
    def carried():
        meta = client.ask()["task_data"]["meta"]
        return [meta[key] for key in ("learning_rate", "num_epochs", "batch_size")]

    with flare_server(
        tmp_path, "weights", concurrency=1, rounds=3, more="[local]\nlearning_rate = 0.5"
    ) as server:
        client = PythonClient(server, "a")
        change(server, "local.learning_rate=0.25", "local.epochs=3", "local.batch_size=2")
        assert client.job()["job_data"]["config"]["components"][0]["args"]["epoch"] == 3
        assert carried() == [0.25, 3, 2]
        change(server, "local.learning_rate=0.5", "local.epochs=1")
        assert carried() == [0.25, 3, 2]
        client.contribute(0.1)
        assert carried() == [0.5, 1, 2]
        assert "whose tasks carry only" in refusal(server, "local.momentum=0.9")


def test_a_device_on_flares_protocol_trains_with_a_change_that_came_after_it_joined(tmp_path):
    trained = []

    def watch(data, _context, _signal):
        if not trained:
            change(server, "local.epochs=3")
        trained.append(data["epoch"])

    with flare_server(tmp_path, concurrency=1, more="[local]\nbatch_size = 23") as server:
        assert "local.batch_size cannot change" in refusal(server, "local.batch_size=2")
        run(server.url, "job", (X, Y), protocol="flare", handlers=[On("loss_generated", watch)])
    assert np.subtract(trained, trained[0]).tolist() == [0, 0, 1, 2]
