"""`redpoll audit` and `redpoll.audit`. tests/host/simulator/audit_test.cpp has the faults to find."""

import dataclasses
import signal
import subprocess

import numpy as np
import pytest

import redpoll
from command import Command
from serving import write_job

JOB = """
model = "builtin:lenet"
[federation]
rounds = 8
concurrency = 60
[privacy]
clip_norm = 0.1
epsilon = 8
delta = 1e-5
[simulation]
data = "images.npz"
devices = 300
"""
SEEDED = {"privacy.noise": "seeded"}


def images(count):
    random = np.random.default_rng(0)
    return random.random((count, 1, 28, 28), np.float32), random.integers(0, 10, count)


@pytest.fixture
def cli(tmp_path, redpoll_command):
    inputs, labels = images(300)
    np.savez(tmp_path / "images.npz", x=inputs, y=labels)
    write_job(tmp_path, JOB)
    return Command(redpoll_command, tmp_path)


def test_a_job_is_audited_with_its_secret_noise_and_nothing_is_written(cli):
    before = set(cli.folder.rglob("*"))
    found = cli.json("audit", "job.toml")
    assert found["within_claim"]
    assert found["claim"] == cli.json("privacy", "job.toml")["epsilon"]
    assert (found["canaries"], found["max_participations"], found["warnings"]) == (120, 2, [])
    assert 3 < found["all_versions"]["lower_bound"] < found["all_versions"]["epsilon"]
    assert set(cli.folder.rglob("*")) == before


def test_its_text_says_what_an_audit_cannot_show(cli):
    printed = cli.text("audit", "job.toml", "--canaries", "40")
    for piece in ("40 canaries", "claimed", "all versions", "final model", "99.99%", "never prove"):
        assert piece in printed


def test_python_gives_the_commands_figures_from_arrays(cli):
    printed = cli.json("audit", "job.toml", "--set", "privacy.noise=seeded")
    with pytest.warns(RuntimeWarning, match="no privacy"):
        found = redpoll.audit(cli.folder / "job.toml", data=images(300), overrides=SEEDED)
    leakages = {name: redpoll.Leakage(**printed[name]) for name in ("final_model", "all_versions")}
    assert dataclasses.asdict(found) == printed | leakages


def test_only_the_jobs_own_rounds_are_claimed(cli):
    cli.json("simulate", "job.toml", "--out", "run", "--set", "privacy.epsilon=6")
    found = cli.json("audit", "job.toml", "--set", "model=run/model.redpoll")
    assert found["within_claim"]
    assert 3 < found["claim"] < 6


def test_a_weak_audit_says_so(cli):
    with pytest.warns(RuntimeWarning, match="weak"):
        found = redpoll.audit(cli.folder / "job.toml", canaries=20, overrides={"privacy.epsilon": 0.1})
    assert found.within_claim


@pytest.mark.parametrize(
    ("keys", "canaries", "cause"),
    [
        ({"federation.concurrency": 3, "privacy.min_separation": 2}, None, "places for only 2 canaries"),
        ({}, 121, "places for only 120 canaries, but the audit needs 121"),
        ({"privacy.epsilon": 5000}, None, "too few parameters for so large an epsilon"),
        ({"trainable": ["*bias"]}, None, "too few parameters for an audit"),
        ({"simulation.baseline": "central"}, None, "no claim"),
        ({}, 19, "canaries should be from 20"),
    ],
)
def test_what_cannot_be_audited_is_refused(cli, keys, canaries, cause):
    with pytest.raises(ValueError, match=cause):
        redpoll.audit(cli.folder / "job.toml", overrides=keys, canaries=canaries)


def test_a_job_without_privacy_is_refused():
    with pytest.raises(ValueError, match=r"no \[privacy\]"):
        redpoll.audit({"model": "builtin:lenet"}, data=images(100))


def test_ctrl_c_stops_it(cli, redpoll_command):
    command = [redpoll_command, "audit", "job.toml", "--set", "federation.rounds=4000"]
    with subprocess.Popen(command, cwd=cli.folder, stderr=subprocess.PIPE, text=True) as process:
        assert "canaries" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
