"""Which version is the best one, in a simulation and on a server."""

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from command import Command, settings
from operating import Operator, Server
from serving import Device, write_job

# One input, of which the largest tenth is the rare class. A bias of b answers yes above -b.
X = np.arange(100, dtype=np.float32)[:, None]
Y = (X >= 90).astype(np.float32)
Y[80:90:2], Y[90::2] = 1, 0
JOB = """model = "model.redpoll"
trainable = ["bias"]
robustness.outliers = "accept"
federation = { rounds = 3, concurrency = 1, keep_versions = 1 }
evaluation = { data = "data.npz", every = 1 }
simulation = { data = "data.npz", devices = 1 }
devices.access = "open"
"""


@pytest.fixture
def job(tmp_path):
    net = nn.Linear(1, 1)
    net.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([-120.5])})
    redpoll.export(net, (torch.from_numpy(X),), loss="bce_with_logits").save(tmp_path / "model.redpoll")
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    return write_job(tmp_path, JOB)


@pytest.mark.parametrize(
    ("metric", "steps", "best"),
    [
        # The biases are -120.5, -75.5, -98.5 and -120.5: never yes, too often, once, and never again.
        ("auto", [45, -23, -22], 1),
        ("accuracy", [45, -23, -22], 2),
        ("recall", [45, 20, -43], 1),
        ("loss", [45, -23, -22], 2),
        # No version ever says yes, so the loss decides.
        ("auto", [5, 15, -10], 2),
    ],
)
def test_a_server_keeps_the_best_version_by_the_jobs_metric(tmp_path, job, metric, steps, best):
    with Server(tmp_path, job, *settings(evaluation={"best_metric": metric})) as server:
        operator, device = Operator(server, tmp_path), Device(server, "amy")
        for step in steps:
            device.contribute(step)
            operator.settled()
            server.stop()
            server.start()
        assert (
            operator.json("job", "download", "job", "--version", "best", "--out", "best.redpoll")["version"]
            == best
        )
        status, history = server.status(), operator.history()
        name = "balanced_accuracy" if metric == "auto" else metric
        assert f"round {best}, with {name}" in operator.text("job", "status", "job")
    assert redpoll.load(tmp_path / "best.redpoll").state_dict()["bias"] == -120.5 + sum(steps[:best])
    assert (status["best_metric"], status["best_value"]) == (name, history[best][name])
    assert status["best_accuracy"] == max(entry["accuracy"] for entry in history)


def test_devices_scores_choose_a_best_version_only_once_they_are_complete(tmp_path, job):
    keys = {"devices": 2, "best_metric": "device_loss"}
    with Server(tmp_path, job, *settings(evaluation=keys)) as server:
        devices, bests = [Device(server, name) for name in ("amy", "bob")], []
        for losses in ([3, 3], [2, 2], [1]):
            for device, loss in zip(devices, losses, strict=False):
                sums = {"examples": 1, "loss_weight": 1, "loss_sum": loss, "labels": 1, "correct": 1}
                device.request(
                    "PUT", f"{device.base}/tasks/{device.task(can_evaluate=True)['id']}/score", sums
                )
                bests.append(server.status()["best_version"])
            devices[0].contribute(-1)
    assert bests == [None, 0, 0, 1, 1]


def test_a_simulation_names_and_saves_its_best_round_also_when_resumed(tmp_path, job, redpoll_command):
    cli = Command(redpoll_command, tmp_path)
    local = {"learning_rate": 150, "batch_size": 100}

    def simulate(out, rounds, *more):
        return cli.json(
            "simulate", job, "--out", out, *settings(local=local, federation={"rounds": rounds}), *more
        )

    result = redpoll.simulate(job, overrides={"local": local, "federation.rounds": 8})
    assert result.best_round == np.argmax(result.columns["balanced_accuracy"]) < 8
    assert result.metrics[0].recall == 0 < result.metrics[result.best_round].recall
    by_f1 = settings(evaluation={"best_metric": "f1"})
    best = int(np.argmax(result.columns["f1"]))
    assert 0 < best < 7
    simulate("run", best + 1, *by_f1)
    summary = simulate("run", 8, *by_f1, "--resume")
    assert [summary[f"best_{key}"] for key in ("round", "metric", "value")] == [
        best,
        "f1",
        result.metrics[best].f1,
    ]
    simulate("short", best)
    saved = [
        redpoll.load(tmp_path / path).state_dict()["bias"]
        for path in ("run/best.redpoll", "short/model.redpoll")
    ]
    assert saved[0] == saved[1]
    simulate("run", 1, "--overwrite")
    assert not (tmp_path / "run/best.redpoll").exists()


def test_neither_an_unscored_nor_a_diverged_version_is_best(job):
    unscored = redpoll.simulate(
        {"federation.rounds": 1}, model=redpoll.load(job.parent / "model.redpoll"), data={0: (X, Y)}
    )
    assert (unscored.best_round, unscored.best_metric, unscored.best_value) == (None, None, None)
    # These inputs overflow the loss, though the answers are as accurate as any.
    huge = (np.full_like(X, 3e38), np.zeros_like(Y))
    result = redpoll.simulate(job, overrides={"evaluation.data": None}, evaluation_data=huge)
    assert (result.loss, result.best_round) == (None, None)


def test_a_job_may_end_at_a_new_metric_and_must_have_the_one_that_it_names(tmp_path, job, redpoll_command):
    keys = {"local": {"learning_rate": 150, "batch_size": 100}, "federation.rounds": 50}
    result = redpoll.simulate(
        job, overrides=keys | {"evaluation.target_metric": "recall", "evaluation.target": 0.2}
    )
    assert result.reached_target
    assert result.metrics[-2].recall < 0.2 <= result.recall
    cli = Command(redpoll_command, tmp_path)
    for command in (
        ["simulate", job, "--out", "run"],
        ["serve", job, "--state", "state", "--listen", "127.0.0.1:0"],
    ):
        cli.refuses(
            *command, *settings(evaluation={"best_metric": "r2"}), saying=["best_metric", "has only loss"]
        )
    cli.refuses(
        "check", job, *settings(evaluation={"target_metric": "f1", "target": 80}), saying=["fraction"]
    )
    cli.refuses(
        "check", job, *settings(evaluation={"best_metric": "device_f1"}), saying=["evaluation.devices"]
    )
