"""No change or rollback lowers a private job's spend, passes its budget or upsets its noise."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from command import Command
from correlated import running_noise, strategy_matrix
from masking import Unmasker
from operating import xor_job
from python_device import X, Y
from redpoll import device
from served_strategies import Program
from serving import BINARY, Device, Server, wait_for
from steering import ask, change, refusal, roll_back, setting, weights_at
from test_privacy import googles_epsilon

PRIVACY = "[privacy]\nclip_norm = 0.5\ndelta = 1e-6\n"
BLT = f"{PRIVACY}noise_multiplier = 2\nmax_participations = 2\nmin_separation = 16\n"
TREE = f'{BLT}mechanism = "tree"\n'
EITHER = pytest.mark.parametrize("more", [BLT, TREE], ids=["blt", "tree"])


def spend(server):
    return server.status()["privacy"]


def epsilon_of(releases):
    return pytest.approx(googles_epsilon(2, 1, releases, 1e-6), rel=0.002)


def fresh_devices(server, count):
    """Each closes a round with an update of zeros, so that the weights move by noise alone."""
    for _ in range(count):
        assert Device(server, f"device-{server.status()['version']}").contribute(0).status == 200


@EITHER
def test_rollbacks_leave_the_spend_of_every_round_as_it_is(tmp_path, more):
    def spends(name, rolls_back):
        (folder := tmp_path / name).mkdir()
        with Server(folder, xor_job(folder, rounds=32, more=more)) as server:
            all_of_them = []
            for number in range(32):
                fresh_devices(server, 1)
                if rolls_back and number % 5 == 1:
                    roll_back(server, 0)
                all_of_them.append(spend(server))
            server.job("download", "job", "--out", folder / "last.redpoll")
        stamp = Command(BINARY, folder).json("inspect", "last.redpoll")["privacy"]
        assert stamp["epsilon"] == all_of_them[-1]["epsilon"]
        return all_of_them

    assert spends("rolled back", True) == spends("straight", False)


@EITHER
def test_the_noise_still_cancels_across_rollbacks(tmp_path, more):
    job = xor_job(tmp_path, rounds=32, more=more)
    job.write_text(job.read_text().replace("builtin:xor", "builtin:lenet"))
    with Server(tmp_path, job) as server:
        first = weights_at(server, 0)
        for noise in running_noise(spend(server), 8):
            fresh_devices(server, 1)
            roll_back(server, "latest")
            assert (weights_at(server, "latest") - first).std() == pytest.approx(0.5 * noise, rel=0.025)


def test_more_rounds_begin_a_new_block_of_the_same_blt_and_count_it(tmp_path):
    limits = "noise_multiplier = 2\nmax_participations = 2\nmin_separation = 3"
    job = xor_job(tmp_path, rounds=4, more=f"{PRIVACY}{limits}")
    job.write_text(job.read_text().replace("builtin:xor", "builtin:lenet"))
    with Server(tmp_path, job) as server:
        first = weights_at(server, 0)
        fresh_devices(server, 4)
        before = spend(server)
        change(server, "federation.rounds=8")
        fresh_devices(server, 4)
        after = spend(server)
        noise = (weights_at(server, "latest") - first).std()
    assert after["blt"] == before["blt"] and after["blt"]["block"] == 4
    assert noise == pytest.approx(0.5 * running_noise(after, 8)[-1], rel=0.025)
    c = strategy_matrix(after, 8)
    worst = max(((c[:, i] + c[:, j]) ** 2).sum() for i in range(8) for j in range(i + 3, 8))
    assert googles_epsilon(2 / worst**0.5, 1, 1, 1e-6) * 0.999 <= after["epsilon"] < 1.2 * before["epsilon"]


def test_a_rollback_is_no_round_of_a_devices_rest_and_gives_back_only_a_dropped_update(tmp_path):
    more = f"{PRIVACY}noise_multiplier = 2\nmax_participations = 2\nmin_separation = 2"
    with Server(tmp_path, xor_job(tmp_path, rounds=9, concurrency=2, more=more)) as server:
        a, b, c, d = (Device(server, name) for name in "abcd")
        a.contribute(0), b.contribute(0), c.contribute(0)
        roll_back(server, 0), roll_back(server, 0)
        assert a.check_in().json["reason"] == "took_part"
        c.contribute(0), d.contribute(0)
        assert c.check_in().json["reason"] == "took_part"
        a.contribute(0), b.contribute(0)
        roll_back(server, 0)
        assert a.check_in().json["reason"] == "used"
        c.contribute(0), d.contribute(0)
        assert (c.check_in().json["reason"], spend(server)["rounds"]) == ("used", 4)


def test_more_rounds_keep_the_noise_and_the_limits_and_stay_within_the_budget(tmp_path):
    budget = googles_epsilon(2, 1, 3, 1e-6) * 1.01
    more = f"{PRIVACY}noise_multiplier = 2\nepsilon = {budget}\nmax_participations = 5\nmin_separation = 1"
    with Server(tmp_path, xor_job(tmp_path, rounds=5, more=more)) as server:
        assert change(server, "federation.rounds=2")["total_rounds"] == 2
        fresh_devices(server, 2)
        assert "allows 3 rounds" in refusal(server, "federation.rounds=4")
        assert "guarantee rests on that" in refusal(server, "privacy.epsilon=99", "federation.rounds=4")
        change(server, "federation.rounds=3", "local.learning_rate=0.2")
        server.stop()
        server.start()
        fresh_devices(server, 1)
        roll_back(server, 0)
        assert (server.status()["status"], spend(server)["epsilon"]) == ("finished", epsilon_of(3))
        assert "allows 3 rounds" in refusal(server, "federation.rounds=4")


def test_noise_that_was_chosen_for_a_budget_is_not_chosen_again(tmp_path):
    more = f"{PRIVACY}epsilon = 2\nmax_participations = 1"
    with Server(tmp_path, xor_job(tmp_path, rounds=2, more=more)) as server:
        fresh_devices(server, 2)
        before = spend(server)
        change(server, "federation.rounds=6")
        server.stop()
        server.start()
        fresh_devices(server, 4)
        # Each device is still in one round, so further rounds cost none of them more.
        assert spend(server) == before | {"rounds": 6, "rounds_allowed": 6}


def test_a_private_round_is_divided_by_the_size_that_it_began_with(tmp_path):
    more = f"{PRIVACY}noise_multiplier = 0.001\nmax_participations = 9\nmin_separation = 1"
    with Server(tmp_path, xor_job(tmp_path, concurrency=3, more=more)) as server:
        a, b, c = (Device(server, name) for name in "abc")
        a.contribute(0.1), b.contribute(0.1)
        change(server, "federation.concurrency=1")
        assert setting(server, "federation.updates_per_round") == (3, 1)
        c.contribute(0.1), a.contribute(0.1)
        steps = np.diff([weights_at(server, version) for version in range(3)], axis=0)
        np.testing.assert_allclose(steps, 0.1, atol=0.005)


def test_a_changed_job_still_counts_for_one_with_its_first_definition(tmp_path):
    more = f"{PRIVACY}noise_multiplier = 2\nmax_participations = 2\nmin_separation = 1"
    job = xor_job(tmp_path, rounds=2, more=more)
    with Server(tmp_path, job) as server:
        change(server, "local.learning_rate=0.3")
        roll_back(server, 0)
        fresh_devices(server, 2)
        assert server.job("submit", job, "--set", "name=twin")["privacy"]["epsilon"] == epsilon_of(2)


def test_a_sealed_round_that_a_strategy_has_seen_is_not_dropped(tmp_path):
    with Program(tmp_path, xor_job(tmp_path, rounds=32, more=TREE), "Momentum") as server:
        server.order("hold", "raise-1")
        fresh_devices(server, 1)
        wait_for(server.calls)
        assert ask(server, "POST", "/rollback", {"version": 0}).status == 503
        (tmp_path / "hold").unlink()
        wait_for(lambda: server.status()["status"] == "paused")
        reply = ask(server, "POST", "/rollback", {"version": 0})
        assert reply.status == 400 and "resume the job" in reply.json["error"]["message"]


def test_the_unmaskers_rounds_stay_those_of_the_job(tmp_path):
    more = f"{PRIVACY}noise_multiplier = 2\nmax_participations = 3\nmin_separation = 1\n"
    more += "[compression]\nupload = 'int8'\n"
    with Unmasker(tmp_path) as unmasker:
        job = xor_job(tmp_path, concurrency=2, more=more + unmasker.table(adds_noise=True))
        with unmasker.server(tmp_path, job) as server:
            for number, names in enumerate(["ab", "a", "ab"]):
                for name in names:
                    with device.Runner(
                        "job", (X, Y), server=server.url, device_id=name, state=tmp_path / name
                    ) as runner:
                        assert runner.run_once().accepted == 1
                wait_for(lambda: server.status()["round"]["updates"] < 2)
                roll_back(server, 0)
                assert spend(server)["epsilon"] == epsilon_of(1 + number // 2)
            assert "have room for sums of about 2" in refusal(server, "federation.concurrency=5000")
    with closing(sqlite3.connect(next(unmasker.state.glob("*.db")))) as vault:
        assert vault.execute("SELECT count(DISTINCT job), max(round) FROM releases").fetchone() == (1, 2)


@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_copy_of_a_finished_job_cannot_spend_what_its_original_may_have(tmp_path, monkeypatch, has_ledger):
    budget = googles_epsilon(2, 1, 2, 1e-6) * 1.01
    more = f"{PRIVACY}noise_multiplier = 2\nepsilon = {budget}\nmax_participations = 5\nmin_separation = 1"
    (tmp_path / "copy").mkdir()
    with Server(tmp_path, xor_job(tmp_path, rounds=5, more=more)) as server:
        change(server, "federation.rounds=1")
        fresh_devices(server, 1)
        Command(BINARY, tmp_path).text("state", "copy", server.state, tmp_path / "copy" / "state")
        roll_back(server, 0)
        change(server, "federation.rounds=2")
        fresh_devices(server, 1)
    if not has_ledger:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    with Server(tmp_path / "copy") as copy:
        assert ("allows 1 rounds" if has_ledger else "no ledger tells") in refusal(
            copy, "federation.rounds=2"
        )


def test_a_restored_job_counts_the_rounds_that_its_original_may_have_been_given(tmp_path, monkeypatch):
    more = f"{PRIVACY}noise_multiplier = 2\nmax_participations = 4\nmin_separation = 1"
    (tmp_path / "copy").mkdir()
    with Server(tmp_path, xor_job(tmp_path, rounds=4, more=more)) as server:
        change(server, "federation.rounds=1")
        Command(BINARY, tmp_path).text("state", "copy", server.state, tmp_path / "copy" / "state")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    with Server(tmp_path / "copy") as copy:
        assert spend(copy)["epsilon"] == epsilon_of(4)
