"""Differential privacy: the accountant against Google's, and the noise and limits that it assumes."""

import itertools
import signal

import dp_accounting
import numpy as np
import pytest
import torch
from dp_accounting.pld import PLDAccountant
from safetensors.numpy import load_file
from torch import nn

import redpoll
from command import Command, settings, write_images, write_points
from correlated import running_noise
from devices import running
from serving import Device, Server, wait_for, write_job

PRIVACY = "[privacy]\nclip_norm = 0.5\ndelta = 1e-6\n"
OPEN = '[devices]\naccess = "open"\n'


@pytest.fixture
def cli(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 400)
    fleet = '[simulation]\ndata = "points.csv"\ndevices = 40\n[federation]\nconcurrency = 5\nrounds = 16\n'
    write_job(tmp_path, f'model = "builtin:xor"\n{fleet}{PRIVACY}')
    return Command(redpoll_command, tmp_path)


def googles_epsilon(noise, rate, times, delta):
    event = dp_accounting.GaussianDpEvent(noise)
    if rate < 1:
        event = dp_accounting.PoissonSampledDpEvent(rate, event)
    return PLDAccountant(value_discretization_interval=1e-4).compose(event, times).get_epsilon(delta)


@pytest.mark.parametrize(
    ("noise", "size", "rounds", "delta"),
    [
        (noise, size, rounds, (1e-5, 1e-9)[index % 2])
        for index, (noise, size, rounds) in enumerate(
            itertools.product([0.8, 1.5, 6], [10, 200, 1000], [1, 30, 1000])
        )
    ],
)
def test_epsilon_is_googles(cli, noise, size, rounds, delta):
    privacy = {"sampling": "poisson", "noise_multiplier": noise, "delta": delta}
    keys = settings(
        privacy=privacy, federation={"concurrency": size, "rounds": rounds}, simulation={"devices": 10_000}
    )
    theirs = googles_epsilon(noise, size / 10_000, rounds, delta)
    assert theirs * 0.999 - 1e-3 <= cli.json("privacy", "job.toml", *keys)["epsilon"] <= theirs * 1.05


def test_without_sampling_the_noise_for_a_budget_is_that_of_the_trees_nodes(cli):
    plan = cli.json(
        "privacy", "job.toml", *settings(privacy={"epsilon": 3, "max_participations": 1, "mechanism": "tree"})
    )
    assert googles_epsilon(plan["noise_multiplier"], 1, plan["tree_height"] + 1, 1e-6) == pytest.approx(
        3, rel=0.003
    )
    assert plan["epsilon"] <= 3
    assert any("into one round" in sentence for sentence in plan["assumptions"])


def flat(weights):
    return np.concatenate([weights[name].ravel() for name in sorted(weights)]).astype(np.float64)


@pytest.mark.parametrize(
    "keys",
    [
        {"privacy": {"sampling": "poisson"}},
        *(
            {"privacy": {"max_participations": 1, "mechanism": mechanism}} | more
            for mechanism in ("blt", "tree")
            for more in ({}, {"masking": {"threshold": 2}, "compression": {"upload": "fp16"}})
        ),
    ],
)
def test_a_simulated_model_has_the_stated_noise_and_new_noise_each_time(cli, tmp_path, keys):
    images = write_images(tmp_path, np.zeros((100, 28, 28)), np.arange(100) % 10)
    job = 'model = "builtin:lenet"\n[local]\nlearning_rate = 0\n'
    job += f'[simulation]\ndata = "{images}"\ndevices = 100\n'
    write_job(tmp_path, f"{job}[federation]\nconcurrency = 2\nrounds = 31\n{PRIVACY}noise_multiplier = 0.3\n")
    ends = []
    for out in "ab":
        privacy = cli.json("simulate", "job.toml", "--out", out, *settings(**keys))["privacy"]
        ends.append(flat(load_file(tmp_path / out / "model.safetensors")))
    assert privacy["mechanism"] == keys["privacy"].get("mechanism")
    expected = running_noise(privacy, 31)[-1]
    assert (expected < 0.3 * 31**0.5 * 0.7) == (privacy["mechanism"] is not None)
    assert np.std(ends[0] - ends[1]) == pytest.approx(expected * 0.5 / 2 * 2**0.5, rel=0.02)


def test_seeded_noise_repeats_also_across_a_resumption_and_claims_nothing(cli, tmp_path):
    keys = settings(
        privacy={"epsilon": 30, "noise": "seeded", "clipping": "adaptive"},
        compression={"upload": "topk", "download": "int8"},
        evaluation={"data": "points.csv", "every": 7},
    )
    whole = cli.json("simulate", "job.toml", "--out", "a", *keys)
    with cli.start(
        "simulate", "job.toml", "--out", "b", *keys, "--set", "simulation.checkpoint_every=0s"
    ) as run:
        wait_for((tmp_path / "b/checkpoint.bin").exists)
        run.kill()
    assert (
        cli.json("simulate", "job.toml", "--out", "b", "--resume", *keys)["model_sha256"]
        == whole["model_sha256"]
    )
    assert "no privacy" in whole["warnings"][0]
    assert whole["train_loss"] is None
    assert cli.json("inspect", "a/model.redpoll")["privacy"] is None


def test_a_job_stops_within_its_budget_which_its_model_remembers(cli):
    keys = settings(privacy={"epsilon": 2, "noise_multiplier": 1.3, "sampling": "poisson"})
    summary = cli.json("simulate", "job.toml", "--out", "run", *keys)
    rounds = summary["rounds"]
    assert googles_epsilon(1.3, 1 / 8, rounds, 1e-6) <= 2 < googles_epsilon(1.3, 1 / 8, rounds + 1, 1e-6)
    assert cli.json("inspect", "run/model.redpoll")["privacy"]["epsilon"] == summary["privacy"]["epsilon"]
    again = ["job.toml", "--set", "model=run/model.redpoll"]
    cli.refuses("check", *again, *keys, saying=["privacy.epsilon is 2"])
    more = cli.json("privacy", *again, *keys, "--set", "privacy.epsilon=100")
    assert more["epsilon"] == pytest.approx(googles_epsilon(1.3, 1 / 8, rounds + 16, 1e-6), rel=0.01)


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ({"privacy": {"sampling": "poisson"}, "devices": {"access": "open"}}, "cannot sample"),
        ({"privacy": {"noise": "seeded"}, "devices": {"access": "open"}}, "only for simulations"),
        ({"evaluation": {"devices": 5, "best_metric": "device_auc"}}, "devices score only loss"),
        ({"robustness": {"rule": "median"}}, "holds only for a sum"),
        ({"masking": {"threshold": 2}, "compression": {"upload": "topk"}}, "cannot be masked"),
        ({"privacy": {"noise_multiplier": 0.1}}, "one round would spend"),
    ],
)
def test_what_cannot_be_honoured_is_refused(cli, keys, saying):
    cli.refuses("check", "job.toml", "--set", "privacy.epsilon=2", *settings(**keys), saying=[saying])


def test_batch_norm_is_refused_with_advice_that_works(cli, tmp_path):
    net = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4))
    redpoll.export(net, (torch.randn(8, 2),), loss="cross_entropy").save(tmp_path / "net.redpoll")
    job = write_job(tmp_path, f'model = "net.redpoll"\n{PRIVACY}epsilon = 2\nmax_participations = 4\n')
    cli.refuses("check", job, saying=["running_mean", "group or layer norm", '"*.running_*"'])
    assert cli.json("check", job, "--set", "private=*.running_*,*.num_batches_tracked")["ok"]


def served(tmp_path, model, federation, privacy):
    text = f'model = "builtin:{model}"\n{OPEN}[federation]\n{federation}\n{PRIVACY}{privacy}\n'
    return Server(tmp_path, write_job(tmp_path, text))


def test_a_server_adds_the_trees_noise_once_whatever_is_killed(tmp_path):
    privacy = 'noise_multiplier = 2\nmax_participations = 1\nmechanism = "tree"'
    with served(tmp_path, "lenet", "concurrency = 1\nrounds = 64", privacy) as server:
        versions = []
        for number in range(6):
            device = Device(server, f"d{number}")
            task = device.task()
            versions.append(flat(device.weights(task)))
            server.stop(signal.SIGKILL)
            server.start()
            assert (flat(device.weights(task)) == versions[-1]).all()
            assert device.contribute(0.0, task=task).status == 200
        assert server.status()["privacy"]["tree_height"] > 2
    for number in range(1, 6):
        assert np.std(versions[number] - versions[0]) == pytest.approx(number.bit_count() ** 0.5, rel=0.02)


def test_a_server_clips_and_holds_each_device_to_its_participations(tmp_path, cli):
    privacy = "noise_multiplier = 0.001\nmax_participations = 2\nmin_separation = 2"
    with served(tmp_path, "xor", "concurrency = 1\nrounds = 9", privacy) as server:
        first, second = Device(server, "first"), Device(server, "second")
        task = first.task()
        before = flat(first.weights(task))
        first.contribute(100.0, examples=10**6, task=task)
        task = second.task()
        assert np.linalg.norm(flat(second.weights(task)) - before) == pytest.approx(0.5, rel=0.01)
        second.decline(task, "interrupted")
        server.stop(signal.SIGKILL)
        server.start()
        assert first.check_in().json["status"] == "retry"
        for device in (second, first, second):
            assert device.contribute(0.0).status == 200
        assert first.check_in().json["status"] == "done"
        status = server.status()
        assert status["train_loss"] is None
        server.job("download", "job", "--out", tmp_path / "model.redpoll")
        wait_for(lambda: server.status()["reason"] == "privacy_limits")
    assert cli.json("inspect", "model.redpoll")["privacy"]["epsilon"] == status["privacy"]["epsilon"]


def test_an_adaptive_norm_finds_the_median(tmp_path):
    privacy = 'noise_multiplier = 0.001\nclipping = "adaptive"\nclip_learning_rate = 0.5\nmin_separation = 1'
    with served(tmp_path, "xor", "concurrency = 3\nrounds = 99", privacy) as server:
        devices = {norm: Device(server, f"d{norm}") for norm in (0.01, 0.05, 3)}
        for _ in range(35):
            for norm, device in devices.items():
                task = device.task()
                device.contribute(norm / 22**0.5, task=task)
    assert task["config"]["upload"]["clip_norm"] == pytest.approx(0.05, rel=0.15)


def test_an_app_clips_whatever_the_job_says(tmp_path, cli):
    job = write_job(tmp_path, f'model = "builtin:xor"\n{OPEN}[federation]\nconcurrency = 1\n')
    with Server(tmp_path, job, "--set", "data.features=['a', 'b']") as server, running(tmp_path) as start:
        start(server.url, "app", "--data", tmp_path / "points.csv", "--max-clip-norm", 0.01, "--once").wait()
        watcher = Device(server, "watcher")
        before, after = (
            flat(watcher.weights({"weights": {"path": f"{watcher.base}/weights/{n}"}})) for n in (0, 1)
        )
    assert np.linalg.norm(after - before) == pytest.approx(0.01, rel=1e-3)
