"""A private job's scores on devices: what they are of, their error bars, and who adds to them."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.numpy import save

import redpoll
from command import Command, write_points
from masking import Unmasker
from operating import Server, xor_job
from python_device import Does, raising
from python_device import run as run_device
from serving import BINARY, Device, filled, wait_for, write_job
from steering import ask, done, refusal, roll_back

pytestmark = pytest.mark.filterwarnings("ignore:the noise")


def points(count, seed):
    inputs = np.random.default_rng(seed).normal(size=(count, 2)).astype(np.float32)
    return inputs, (inputs[:, 0] > inputs[:, 1]).astype(np.int64)


USERS = {f"u{number}": points(2, number) for number in range(200)}
HELD_OUT = points(5, 1000)
# The model stands still, so that the evaluation data gives the truth.
STILL = {
    "model": "builtin:xor",
    "federation.rounds": 42,
    "federation.concurrency": 20,
    "federation.server_learning_rate": 1e-9,
    "evaluation.every": 3,
    "evaluation.devices": 1,
    "privacy.clip_norm": 0.5,
    "privacy.delta": 1e-6,
    "privacy.noise": "seeded",
    "privacy.noise_multiplier": 0.5,
}
QUIET = {"privacy.noise_multiplier": 1e-3}
MECHANISMS = {
    "blt": {},
    "tree": {"privacy.mechanism": "tree"},
    "poisson": {"privacy.sampling": "poisson"},
    "adaptive": {"privacy.clipping": "adaptive"},
    "masked int4": {"masking": {}, "compression": {"upload": "int4", "range": 0.03}},
    "async": {"federation.mode": "async", "federation.updates_per_round": 15},
}


def simulate(keys, held_out=None, **options):
    held_out = held_out or dict.fromkeys(USERS, HELD_OUT)
    return redpoll.simulate(STILL | keys, data=USERS, evaluation_data=held_out, **options)


def scored(result):
    return [line for line in result.metrics if line.device_rounds]


@pytest.mark.parametrize("keys", MECHANISMS.values(), ids=MECHANISMS)
def test_error_bars_hold_the_truth_19_times_in_20(keys):
    hits = []
    for seed in range(10):
        run = simulate(keys | {"seed": seed, "federation.rounds": 168})
        truth = run.metrics[0]
        for line in scored(run):
            bars = ((line.device_accuracy_interval, truth.accuracy), (line.device_loss_interval, truth.loss))
            hits += [bar["low"] <= true <= bar["high"] for bar, true in bars]
    # Bars that are a sixth too narrow would cover 90%, and a quarter too wide 98.6%.
    assert len(hits) == 10 * 56 * 2
    assert 0.925 < np.mean(hits) < 0.975


@pytest.mark.parametrize("keys", [{}, {"masking": {}}, {"devices.handlers": []}], ids=str)
def test_a_score_is_of_the_versions_that_its_rounds_trained_on(keys):
    moving = {"federation.rounds": 6, "federation.server_learning_rate": 1, "local.learning_rate": 1}
    by_round = simulate(keys | QUIET | moving | {"evaluation.every": 1}).metrics
    pooled = scored(simulate(keys | QUIET | moving))
    losses = [line.loss for line in by_round]
    assert np.ptp(losses) > 0.05
    assert [line.device_loss for line in by_round[1:]] == pytest.approx(losses[:-1], abs=3e-3)
    assert [(line.round, line.device_rounds, line.scoring_devices) for line in pooled] == [
        (3, 3, 60),
        (6, 3, 60),
    ]
    assert pooled[1].device_loss == pytest.approx(np.mean(losses[3:6]), abs=3e-3)
    assert pooled[1].device_accuracy == pytest.approx(
        np.mean([line.accuracy for line in by_round[3:6]]), abs=3e-3
    )


def test_a_score_waits_for_enough_updates():
    run = simulate({"evaluation.devices": 100, "federation.rounds": 14})
    assert [(line.round, line.device_rounds) for line in scored(run)] == [(6, 6), (12, 6), (14, 2)]


def test_how_many_had_held_out_data_is_noisy_too():
    run = simulate({"privacy.noise_multiplier": 3}, {"u0": HELD_OUT})
    assert len({line.scoring_devices for line in scored(run)}) > 3
    assert sum(line.device_loss is None for line in scored(run)) >= 12
    assert any("the noise hid" in warning for warning in run.summary["warnings"])
    assert all(line.device_loss_spread is None for line in run.metrics)


def test_scoring_spends_no_more_epsilon():
    assert simulate({}).summary["privacy"] == simulate({"evaluation.devices": 0}).summary["privacy"]


def test_a_target_needs_the_whole_interval():
    lines = scored(simulate({}))
    target = np.median([line.device_loss_interval["high"] for line in lines[1:]] + [lines[0].device_loss])
    run = simulate({"evaluation.target": float(target), "evaluation.target_metric": "device_loss"})
    first = next(line for line in lines if line.device_loss_interval["high"] <= target)
    assert (run.summary["reached_target"], run.summary["rounds"]) == (True, first.round)
    low = min(line.device_loss_interval["high"] for line in lines) - 1e-6
    assert any(line.device_loss < low for line in lines)
    assert not simulate({"evaluation.target": low, "evaluation.target_metric": "device_loss"}).summary[
        "reached_target"
    ]
    best = simulate({"evaluation.best_metric": "device_loss"}).summary["best_round"]
    assert best == min(lines, key=lambda line: line.device_loss_interval["high"]).round


def test_a_resumed_run_keeps_the_rounds_of_an_open_score(tmp_path):
    def stop(line):
        if line.round == 4:
            line.stop()

    simulate({}, out=tmp_path, on_round=stop)
    resumed, whole = (scored(run) for run in (simulate({}, out=tmp_path, resume=True), simulate({})))
    assert [line.device_loss_interval for line in resumed] == [line.device_loss_interval for line in whole]


def test_secret_noise_is_not_played_again_on_other_held_out_data(tmp_path):
    secret = {"privacy.noise": "secure"}
    simulate(secret, {"u0": HELD_OUT}, out=tmp_path, on_round=lambda line: line.round == 4 and line.stop())
    for other in ({"u1": HELD_OUT}, {"u0": points(5, 7)}):
        with pytest.raises(ValueError, match="the data, its scaling or the trace differs"):
            simulate(secret, other, out=tmp_path, resume=True)
    assert simulate(secret, {"u0": HELD_OUT}, out=tmp_path, resume=True).summary["rounds"] == 42


def test_a_regression_needs_caps_and_keeps_to_them():
    net = torch.nn.Linear(2, 1)
    torch.nn.init.zeros_(net.weight), torch.nn.init.zeros_(net.bias)
    model = redpoll.export(net, torch.zeros(2, 2), loss="mse")
    inputs = np.zeros((2, 2), np.float32)
    users = {
        name: (inputs, np.full((2, 1), target, np.float32)) for name, target in (("near", 1), ("far", 1000))
    }

    def first_round(**caps):
        keys = {"model": None, "federation.rounds": 1, "federation.concurrency": 2}
        keys |= {f"evaluation.{name}": value for name, value in caps.items()}
        return redpoll.simulate(STILL | QUIET | keys, model=model, data=users, evaluation_data=users).metrics[
            1
        ]

    with pytest.raises(ValueError, match="evaluation.max_loss is missing"):
        first_round()
    with pytest.raises(ValueError, match="set evaluation.max_error"):
        first_round(max_loss=9, best_metric="device_mean_absolute_error")
    assert first_round(max_loss=9).device_mean_absolute_error is None
    capped = first_round(max_loss=9, max_error=3)
    assert (capped.device_loss, capped.device_mean_absolute_error) == pytest.approx((5, 2), abs=0.02)


SERVED = """
[evaluation]
every = 2
devices = 1
best_metric = "device_accuracy"
[privacy]
clip_norm = 0.5
delta = 1e-6
noise_multiplier = 1e-3
max_participations = 1
"""


def send_score(server, name, **metadata):
    client = Device(server, name)
    task = client.task(can_evaluate=True)
    assert task["name"] == "train"
    body = save(filled(client.weights(task), 0), {"examples": "1"} | metadata)
    return client.request("PUT", f"{client.base}/tasks/{task['id']}/update", body)


def test_a_server_bounds_scores_and_keeps_them_through_a_kill(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, more=SERVED, rounds=9, concurrency=2)) as server:
        assert "score_metric" in send_score(server, "bad", score_loss="0.5").json["error"]["message"]
        send_score(server, "a", score_loss="1e30", score_metric="-7")
        send_score(server, "earlier release")
        server.stop(signal.SIGKILL)
        server.start()
        send_score(server, "b", score_loss="0.25", score_metric="1")
        send_score(server, "c", score_loss="nan", score_metric="0.5")
        status = server.status()
        score = status["device_score"]
        assert (score["version"], score["rounds"], score["devices"], status["best_version"]) == (2, 2, 3, 2)
        assert (score["loss"], score["accuracy"]) == pytest.approx((3, 0.5), abs=0.05)
        assert (
            done(ask(server, "GET", "/rounds"))["rounds"][2]["device_loss_interval"] == score["loss_interval"]
        )
        printed = Command(BINARY, tmp_path).run(
            "job", "status", "job", "--server", server.url, env=server.environment()
        )
        assert "over 2 rounds up to round 2" in printed.stdout
        assert "noise was sized" in refusal(server, "evaluation.devices=0")

        # What was scored before a rollback is not mixed with what comes after.
        for name in "de":
            send_score(server, name, score_loss="1", score_metric="0")
        roll_back(server, 1)
        done(
            ask(
                server,
                "POST",
                "/settings",
                {"changes": ["evaluation.target=0.9", "evaluation.target_metric=device_accuracy"]},
            )
        )
        for name in "fghi":
            send_score(server, name, score_loss="0", score_metric="1")
        status = server.status()
        assert (status["status"], status["best_version"], status["device_score"]["devices"]) == (
            "finished",
            6,
            4,
        )


@pytest.mark.parametrize("protection", ["plain", "masked", "masked int8"])
def test_real_devices_score_unless_they_cannot_or_may_not(tmp_path, protection):
    truth = simulate({"federation.rounds": 1}, {"u0": HELD_OUT}).metrics[0]
    broken = Does(get_dataset=lambda kind, _: USERS["u0"] if kind == "train" else raising(OSError("gone"))())
    with Unmasker(tmp_path) as unmasker:
        more = SERVED + ("" if protection == "plain" else unmasker.table())
        more += '[compression]\nupload = "int8"\nrange = 0.04' if protection == "masked int8" else ""
        pinned = {} if protection == "plain" else {"unmasker_key": unmasker.key, "min_noise": 1e-3}
        apps = [
            {"data": USERS["u0"], "held_out": HELD_OUT},
            {"data": USERS["u1"], "held_out": HELD_OUT} | pinned,
            {"data": USERS["u2"], "held_out": points(9, 1), "max_clip_norm": 1},
            {"data": USERS["u3"]},
            {"data": broken, "can_evaluate": True},
        ]
        with unmasker.server(tmp_path, xor_job(tmp_path, more=more, rounds=1, concurrency=5)) as server:
            with ThreadPoolExecutor(len(apps)) as pool:
                states = [tmp_path / f"device{number}" for number in range(len(apps))]
                list(
                    pool.map(
                        lambda app, state: run_device(server.url, "job", state=state, **app), apps, states
                    )
                )
            score = wait_for(lambda: server.status()["device_score"])
    assert score["devices"] == 2
    for name in ("loss", "accuracy"):
        width = score[f"{name}_interval"]["high"] - score[f"{name}_interval"]["low"]
        assert abs(score[name] - getattr(truth, name)) < 1.5 * width < 0.2


def test_the_command_prints_the_intervals(tmp_path):
    write_points(tmp_path / "points.csv", 1000)
    job = STILL | {"simulation.data": "points.csv", "simulation.devices": 200}
    write_job(tmp_path, "".join(f"{key} = {json.dumps(value)}\n" for key, value in job.items()))
    printed = Command(BINARY, tmp_path).text("simulate", "job.toml", "--out", "run")
    bar = json.loads((tmp_path / "run/summary.json").read_text())["device_loss_interval"]
    assert f"({bar['low']:.4f} to {bar['high']:.4f}), over 3 rounds" in printed
