"""Metrics of one's own on a server."""

import numpy as np
import pytest

import openapi
import redpoll
from command import Command
from python_device import X, Y, run
from serving import ADMIN_TOKEN, BINARY, Server, wait_for


def brier(outputs, targets):
    return np.mean((1 / (1 + np.exp(outputs[:, 0] - outputs[:, 1])) - targets) ** 2)


METRICS = {"brier": brier, "never": lambda outputs, targets: np.nan}


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("REDPOLL_ADMIN_TOKEN", ADMIN_TOKEN)
    np.savez(tmp_path / "test.npz", x=X, y=Y)
    return {
        "model": "builtin:xor",
        "devices.access": "open",
        "local.learning_rate": 0.5,
        "federation": {"rounds": 4, "concurrency": 1},
        "evaluation": {"data": tmp_path / "test.npz", "every": 1},
    }


def start(folder, job, metrics=METRICS, **keys):
    """The server, and a client of it."""
    options = {"state": folder / "state", "listen": "127.0.0.1:0", "block": False}
    server, client = redpoll.serve(job, metrics=metrics, overrides=keys, **options), Server(folder)
    client.url, client.port = server.url, int(server.url.rpartition(":")[2])
    return server, client


def history(client):
    path = "/v1/admin/jobs/job/rounds"
    reply = client.request("GET", path, bearer=ADMIN_TOKEN)
    openapi.validate("GET", path, reply.status, reply.headers, reply.body)
    return reply.json["rounds"]


@pytest.mark.filterwarnings("ignore:by .brier. the starting model is the best")
@pytest.mark.parametrize("lower", [None, ["brier"]])
def test_they_are_the_simulations_and_decide_the_best_version(tmp_path, job, lower):
    job["evaluation"] |= {"best_metric": "brier", "lower_is_better": lower}
    simulated = redpoll.simulate(job, data={"a": (X, Y)}, metrics=METRICS)
    values = [round.brier for round in simulated.metrics]
    with start(tmp_path, job)[0] as server:
        run(server.url, "job", (X, Y), device_id="a")
        wait_for(lambda: server.status)
    # They are stored, so the command shows them too.
    with Server(tmp_path) as client:
        assert [(one["brier"], one["never"]) for one in history(client)] == [(one, None) for one in values]
        assert client.status()["best_version"] == (np.argmin if lower else np.argmax)(values)
        shown = Command(BINARY, tmp_path).text("job", "status", "job", "--server", client.url)
    assert f"{values[-1]:.4f}" in next(line for line in shown.splitlines() if line.split()[:1] == ["brier"])
    (events,) = (tmp_path / "state" / "tensorboard").glob("*/events*")
    assert events.read_bytes().count(b"evaluation/brier") == len(values)


def test_one_may_be_the_target(tmp_path, job):
    first = redpoll.simulate(job, data={"a": (X, Y)}, metrics=METRICS).metrics[1].brier
    job["evaluation"] |= {"target_metric": "brier", "lower_is_better": ["brier"], "target": first + 1e-6}
    server, client = start(tmp_path, job, **{"federation.device_reuse": False})
    with server:
        run(server.url, "job", (X, Y), device_id="a")
        assert wait_for(lambda: server.status) == "finished"
        assert client.status()["rounds"] == 1


def test_an_exception_stops_the_start_or_leaves_one_version_unscored(tmp_path, job):
    def fails_at(number):
        calls = iter(range(100))
        return {"mine": lambda outputs, targets: 1 / (next(calls) - number)}

    with pytest.raises(ZeroDivisionError):
        start(tmp_path, job, fails_at(0))
    server, client = start(tmp_path, job, fails_at(1))
    with server:
        failure = wait_for(lambda: client.status()["evaluation_failure"])
        assert failure["version"] == 0 and "metrics raised ZeroDivisionError" in failure["message"]
        run(server.url, "job", (X, Y))
        wait_for(lambda: server.status)
        assert [one.get("mine") for one in history(client)] == [None, 1, 1 / 2, 1 / 3, 1 / 4]


def test_a_server_without_them_leaves_the_scores_to_one_with_them(tmp_path, job):
    server, client = start(tmp_path, job)
    with server:
        wait_for(lambda: client.status()["scored_version"] == 0)
    with pytest.raises(ValueError, match=r"evaluation\.metrics is"):
        start(tmp_path, job, None)
    with Server(tmp_path) as plain:
        run(plain.url, "job", (X, Y))
        status = plain.job("status", "job", "--wait")
    assert status["scored_version"] == 0 and "runs in Python" in status["evaluation_failure"]["message"]
    server, client = start(tmp_path, job)
    with server:
        wait_for(lambda: server.status)
        assert all("brier" in one for one in history(client))
