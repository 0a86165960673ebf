"""Server optimisers, private layers, metrics and targets, simulated and served."""

import copy
import signal

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn import metrics
from torch import nn
from torch.nn import functional

import redpoll
from command import Command, write_points
from compare import assert_close
from devices import running
from serving import Device, Server, wait_for, write_job

OPEN = '[devices]\naccess = "open"\n'
RATE, BETA1, BETA2, TAU = 0.05, 0.8, 0.9, 0.01
# Algorithm 2 of Reddi et al., "Adaptive Federated Optimization", 2021.
SECOND_MOMENTS = {
    "adagrad": lambda v, delta: v + delta**2,
    "yogi": lambda v, delta: v - (1 - BETA2) * delta**2 * np.sign(v - delta**2),
    "adam": lambda v, delta: BETA2 * v + (1 - BETA2) * delta**2,
}


def steps_by_the_paper(name, deltas):
    m, v = 0, TAU**2
    for delta in deltas:
        if name == "sgd":  # Hsu, Qi and Brown, 2019
            m = BETA1 * m + delta
            yield RATE * m
        else:
            m, v = BETA1 * m + (1 - BETA1) * delta, SECOND_MOMENTS[name](v, delta)
            yield RATE * m / (np.sqrt(v) + TAU)


def server_keys(name):
    keys = {"server_optimizer": name, "server_learning_rate": RATE}
    if name == "sgd":
        return keys | {"server_momentum": BETA1}
    return (
        keys
        | {"server_beta1": BETA1, "server_epsilon": TAU}
        | ({} if name == "adagrad" else {"server_beta2": BETA2})
    )


@pytest.mark.parametrize("name", ["sgd", *SECOND_MOMENTS])
def test_a_server_optimiser_is_its_papers_also_across_a_kill(tmp_path, name):
    keys = "".join(f"{key} = {value!r}\n" for key, value in server_keys(name).items())
    job = write_job(tmp_path, f'model = "builtin:xor"\n{OPEN}[federation]\nconcurrency = 1\n{keys}')
    deltas = np.random.default_rng(0).normal(scale=0.02, size=(6, 4, 2)).astype(np.float32)
    with Server(tmp_path, job) as server:
        device = Device(server, "only")
        for number, (delta, step) in enumerate(zip(deltas, steps_by_the_paper(name, deltas), strict=True)):
            task = device.task()
            before = device.weights(task)
            device.upload(
                task, {key: np.zeros_like(one) for key, one in before.items()} | {"linear1.weight": delta}
            )
            if number == 2:
                server.stop(signal.SIGKILL)
                server.start()
            moved = device.weights(device.task())["linear1.weight"] - before["linear1.weight"]
            assert moved == pytest.approx(step, abs=2e-7)


def test_fedadam_leaves_batch_norm_statistics_alone():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 6), nn.BatchNorm1d(6, momentum=1.0), nn.ReLU(), nn.Linear(6, 2))
    x = 0.01 * torch.randn(4, 20, 2)
    model = redpoll.export(net, (x[0],), loss="cross_entropy")
    data = {user: (x[user], (x[user, :, 0] > 0).long()) for user in range(4)}

    def state(rounds, **keys):
        job = {"local.batch_size": 20, "federation": {"rounds": rounds, **keys}}
        return redpoll.simulate(job, model=model, data=data).state_dict()

    adam = {"server_optimizer": "adam", "server_learning_rate": 3.0}
    assert (state(1, **adam)["1.running_var"] == state(1)["1.running_var"]).all()
    assert (state(1, **adam)["0.weight"] != state(1)["0.weight"]).all()
    assert all((state(rounds, **adam)["1.running_var"] > 0).all() for rounds in (1, 2, 30))


def test_private_layers_stay_on_each_device_as_in_a_pytorch_loop():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))
    data = {user: (torch.randn(8, 2), torch.randint(3, (8,))) for user in "abc"}
    job = {"private": ["1.*", "3.bias"], "local.batch_size": 8, "federation.rounds": 3}
    result = redpoll.simulate(
        job, model=redpoll.export(net, (data["a"][0],), loss="cross_entropy"), data=data
    )

    shared = ("0.weight", "0.bias", "3.weight")
    nets = {user: copy.deepcopy(net) for user in data}
    for _ in range(3):
        for user, (x, y) in data.items():
            nets[user].zero_grad()
            functional.cross_entropy(nets[user](x), y).backward()
            torch.optim.SGD(nets[user].parameters(), lr=0.1).step()
        mean = {name: sum(one.state_dict()[name] for one in nets.values()) / 3 for name in shared}
        for one in nets.values():
            one.load_state_dict(mean, strict=False)
    assert_close(result.state_dict(), net.state_dict() | mean)
    for user, own in result.private_layers.items():
        assert_close(own, {name: one for name, one in nets[user].state_dict().items() if name not in shared})
    assert (len(result.private_layers), result.bytes_up) == (3, 9 * 4 * (10 + 5 + 15))


def test_real_devices_keep_private_layers_through_restarts_as_simulated_ones(tmp_path, redpoll_command):
    write_points(tmp_path / "points.csv", 100)
    job = write_job(
        tmp_path,
        'model = "builtin:xor"\nprivate = ["linear2.*"]\nevaluation = { devices = 2, every = 4 }\n'
        'federation = { rounds = 4, concurrency = 2, server_optimizer = "adam" }\n'
        f'simulation = {{ data = "points.csv", devices = 2 }}\n{OPEN}',
    )
    simulated = Command(redpoll_command, tmp_path).json("simulate", job, "--out", "run")
    options = ("--share-of", job, "--max-wait", 0.02)
    with Server(tmp_path, job) as server, running(tmp_path) as start:
        steady = start(server.url, "device-0", *options, "--out", tmp_path / "mine.safetensors")
        while not start(server.url, "device-1", *options, "--once").wait()["finished"]:
            pass
        steady.wait()
        status = server.status()
    assert status["model_sha256"] == simulated["model_sha256"]
    assert status["device_score"]["loss"] == pytest.approx(simulated["device_loss"], rel=1e-12)
    assert status["device_score"]["accuracy_spread"] == simulated["device_accuracy_spread"]
    own = load_file(tmp_path / "run/private.safetensors")["device-0/linear2.weight"]
    assert (load_file(tmp_path / "mine.safetensors")["linear2.weight"] == own).all()


def scored(net, x, y, loss, **evaluation):
    model = redpoll.export(net, (x,), loss=loss)
    job = {"federation.rounds": 1, "evaluation": evaluation}
    result = redpoll.simulate(job, model=model, data={0: (x, y)}, evaluation_data=(x, y))
    further = {"top_k_accuracy", "auc", "perplexity", "mean_absolute_error"} & set(result.columns)
    return {name: result.columns[name][0] for name in further}, net(x).detach()


def test_each_task_gets_the_metrics_that_suit_it():
    torch.manual_seed(0)
    x = torch.randn(300, 4).round()  # so that some scores tie
    y = torch.randint(9, (300,))
    found, output = scored(nn.Linear(4, 9), x, y, "cross_entropy", top_k=3)
    assert found == {"top_k_accuracy": pytest.approx(metrics.top_k_accuracy_score(y, output, k=3))}
    found, output = scored(nn.Linear(4, 2), x, y % 2, "cross_entropy")
    assert found == {"auc": pytest.approx(metrics.roc_auc_score(y % 2, output.diff()), abs=1e-4)}
    found, output = scored(nn.Linear(4, 1), x, y[:, None] % 2.0, nn.BCEWithLogitsLoss())
    assert found == {"auc": pytest.approx(metrics.roc_auc_score(y % 2, output), abs=1e-4)}
    found, output = scored(nn.Linear(4, 2), x, x[:, :2], "mse")
    assert found == {"mean_absolute_error": pytest.approx(metrics.mean_absolute_error(x[:, :2], output))}
    found, output = scored(nn.Embedding(4, 4), y // 3, y % 4, "cross_entropy")
    assert found == {"perplexity": pytest.approx(functional.cross_entropy(output, y % 4).exp().item())}


def test_the_spread_is_over_devices_own_held_out_data():
    x, sign = torch.ones(10, 1), nn.Linear(1, 2, bias=False)
    sign.weight.data = torch.tensor([[-1.0], [1.0]])
    held_out = {user: (x, (torch.arange(10) < user).long()) for user in range(1, 11)}
    job = {"federation.rounds": 1, "evaluation.devices": 10}
    model = redpoll.export(sign, (x,), loss="cross_entropy")
    first = redpoll.simulate(job, model=model, data=held_out, evaluation_data=held_out).metrics[0]
    assert (first.device_accuracy, first.scoring_devices) == (0.55, 10)
    assert first.device_accuracy_spread == {"min": 0.1, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1.0}


def test_a_job_stops_at_its_target(tmp_path, redpoll_command):
    write_points(tmp_path / "points.csv", 200)
    job = write_job(
        tmp_path,
        'model = "builtin:xor"\nfederation = { rounds = 100000, concurrency = 1 }\n'
        'evaluation = { data = "points.csv", every = 2, target = 0.3, target_metric = "loss" }\n'
        f'simulation = {{ data = "points.csv", devices = 1 }}\n{OPEN}',
    )
    result = redpoll.simulate(job)
    assert result.reached_target
    assert result.loss <= 0.3 < result.metrics[-3].loss
    with Server(tmp_path, job) as server, running(tmp_path) as start:
        assert start(server.url, "device-0", "--share-of", job).wait()["reason"] == "finished"
        wait_for(lambda: server.status()["scored_version"] == server.status()["rounds"])
        assert server.status()["rounds"] >= result.rounds
        assert "reached its target" in server.status()["explanation"]
    with pytest.raises(ValueError, match="this job has only loss, accuracy, auc"):
        redpoll.simulate(job, overrides={"evaluation.target_metric": "perplexity"})
