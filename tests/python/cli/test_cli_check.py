"""`redpoll check`, against what runs and benchmarks report."""

import pytest

from command import FLARE_XOR, Command, settings, write_points

JOB = """
model = "builtin:xor"
federation.rounds = 2
evaluation.data = "test.csv"
"""
FLEET = """
[simulation]
data = "train.csv"
devices = 8
"""


@pytest.fixture
def redpoll(redpoll_command, tmp_path):
    (tmp_path / "job.toml").write_text(JOB + FLEET)
    (tmp_path / "served.toml").write_text(JOB)
    (tmp_path / "bad.csv").write_text("a,b,label\n0,0,1\n0,0,2\n")
    write_points(tmp_path / "train.csv", 203)
    write_points(tmp_path / "test.csv", 11, seed=1)
    return Command(redpoll_command, tmp_path)


@pytest.mark.parametrize(
    ("changes", "once"), [({}, 0), ({"trainable": "linear2.*"}, 48), ({"model": FLARE_XOR}, None)]
)
def test_the_bytes_are_those_of_a_run(redpoll, changes, once):
    cost = redpoll.json("check", "job.toml", *settings(**changes))
    run = redpoll.json("simulate", "job.toml", "--out", "run", *settings(**changes))
    tasks = cost["rounds"] * cost["updates_per_round"]
    assert (run["bytes_up"], run["bytes_down"]) == (tasks * cost["bytes_up"], tasks * cost["bytes_down"])
    assert (cost["devices"], cost["examples"], cost["evaluation_examples"]) == (8, 203, 11)
    assert once in (None, cost["bytes_down_once"])


@pytest.mark.parametrize("local", [{"momentum": 0.9}, {"optimizer": "adam", "proximal_mu": 0.1}])
def test_arithmetic_and_memory_are_those_of_the_steps(redpoll, local):
    cost = redpoll.json("check", "job.toml", *settings(local={**local, "epochs": 3}))
    steps = {
        size: redpoll.json(
            "bench", "builtin:xor", "--batch-size", size, "--seconds", 0, *settings(local=local)
        )
        for size in (5, 6, 10)
    }
    for device, last in ((cost["typical"], 5), (cost["largest"], 6)):
        assert (device["examples"], device["steps"]) == (20 + last, 9)
        assert device["flops"] == 3 * (2 * steps[10]["flops"] + steps[last]["flops"]) > 0
        assert device["arena_bytes"] + device["state_bytes"] == steps[10]["peak_memory_bytes"]
        assert device["peak_memory_bytes"] == steps[10]["peak_memory_bytes"] + device["buffer_bytes"]


def test_a_job_for_real_devices_needs_no_fleet(redpoll):
    cost = redpoll.json("check", "served.toml")
    assert (cost["devices"], cost["typical"]["steps"], cost["bytes_up"]) == (None, 1, 88)
    assert "no [simulation]" in redpoll.text("check", "served.toml")
    redpoll.refuses("check", "served.toml", "--set", "evaluation.data=bad.csv", saying=["bad.csv: line 3"])
    redpoll.refuses(
        "check", "served.toml", "--set", "simulation.devices=5", saying=["simulation.data is missing"]
    )


def test_devices_that_cannot_train_are_pointed_out(redpoll):
    shown = redpoll.text("check", "job.toml", *settings(local={"batch_size": 26, "drop_last": True}))
    assert "warning: 5 devices will decline every task" in shown
    assert "largest device" in shown


@pytest.mark.parametrize(
    "changes",
    [
        {"local": {"epoch": 1}},
        {"local": {"batch_size": 27, "drop_last": True}},
        {"federation": {"concurrency": 9}},
        {"simulation": {"devices": 204}},
        {"simulation": {"data": "bad.csv"}},
        {"model": "builtin:lenet"},
        {"model": "lost.pt2"},
        {"trainable": "head.*"},
    ],
)
def test_it_refuses_what_simulate_refuses_in_the_same_words(redpoll, changes):
    checked = redpoll.run("check", "job.toml", "--json", *settings(**changes))
    run = redpoll.run("simulate", "job.toml", "--out", "run", "--json", *settings(**changes))
    assert checked.returncode == run.returncode == 1
    assert checked.stdout == run.stdout
