"""SCAFFOLD, FedNova, Ditto and `local.steps`, against their papers, simulated and served."""

import signal

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
import uneven
from command import Command
from devices import running
from masking import Unmasker
from redpoll import device
from serving import Device, Server, wait_for, write_job
from uneven import RATE, USERS, Invite, batches, descend, flat, network, simulate

START = flat(network().state_dict()).astype(np.float64)
SHARES = {user: len(y) / sum(len(y) for _, y in USERS.values()) for user, (_, y) in USERS.items()}
EQUAL = dict.fromkeys(USERS, 1 / len(USERS))


def assert_matches(run, expected):
    np.testing.assert_allclose(flat(run.state_dict()), expected, atol=3e-6)
    assert np.abs(flat(simulate({"local.epochs": 2}).state_dict()) - expected).max() > 1e-3


def scaffold(shares, users_in=lambda number: USERS, server_rate=1):
    """Algorithm 1 of Karimireddy et al., with option II."""
    x, c, controls = START, 0 * START, dict.fromkeys(USERS, 0 * START)
    for number in range(1, 6):
        users, dx, dc = users_in(number), 0, 0
        for user in users:
            steps = batches(user, 2)
            y = descend(x, steps, lambda g, _, offset=c - controls[user]: g + offset)
            new = controls[user] - c + (x - y) / (len(steps) * RATE)
            dx += shares[user] * (y - x) / sum(shares[one] for one in users)
            dc += shares[user] * (new - controls[user])
            controls[user] = new
        x, c = x + server_rate * dx, c + dc
    return x


SCAFFOLD = {"federation.algorithm": "scaffold", "local.epochs": 2}


def test_scaffold_is_its_papers():
    assert_matches(simulate(SCAFFOLD), scaffold(EQUAL))
    assert_matches(simulate(SCAFFOLD | {"federation.weighting": "examples"}), scaffold(SHARES))
    partly = simulate(SCAFFOLD | {"federation.server_learning_rate": 0.7}, strategy=Invite())
    assert_matches(partly, scaffold(EQUAL, Invite.of_round, 0.7))


@pytest.mark.parametrize("keys", [{}, {"local.momentum": 0.5}, {"compression.upload": "int8"}])
def test_scaffold_ends_where_the_whole_fleets_gradient_is_zero_and_fedavg_does_not(keys):
    """Its control variates must add up exactly for that, also when only some devices train in a round."""
    torch.manual_seed(0)
    net = nn.Linear(4, 3)
    model = redpoll.export(net, (torch.zeros(8, 4),), loss="cross_entropy")
    keys = keys | {"local.batch_size": 64, "local.epochs": 10, "federation.rounds": 600}
    keys |= {"federation.concurrency": 3, "federation.weighting": "examples", "local.learning_rate": 0.05}
    x, y = (np.concatenate(arrays) for arrays in zip(*USERS.values(), strict=True))

    def largest_gradient(algorithm):
        run = simulate(keys | {"federation.algorithm": algorithm}, model=model)
        return max(np.abs(one).max() for one in redpoll.Trainer(run.model).gradients(x, y).values())

    assert largest_gradient("scaffold") < 5e-4 < 5e-3 < largest_gradient("fedavg")


def test_scaffold_leaves_private_layers_uncorrected():
    """In the first round every control variate is zero."""
    keys = {"private": ["2.*"], "federation.rounds": 1, "federation.weighting": "equal"}
    ours, plain = simulate(keys | {"federation.algorithm": "scaffold"}), simulate(keys)
    np.testing.assert_allclose(
        ours.private_layers["u2"]["2.weight"], plain.private_layers["u2"]["2.weight"], atol=1e-6
    )


@pytest.mark.parametrize("rho", [0, 0.5])
def test_fednova_is_its_papers(rho):
    x = START
    for _ in range(5):
        direction = effective_steps = 0
        for user, share in SHARES.items():
            steps = batches(user, 2)
            norm = (len(steps) - rho * (1 - rho ** len(steps)) / (1 - rho)) / (1 - rho)
            direction += share * (descend(x, steps, momentum=rho) - x) / norm
            effective_steps += share * norm
        x = x + effective_steps * direction
    keys = {"federation.algorithm": "fednova", "local.epochs": 2, "local.momentum": rho}
    assert_matches(simulate(keys), x)


@pytest.mark.filterwarnings("ignore:.*weight limited")
def test_fednova_takes_a_device_with_far_more_examples_than_the_others():
    users = {f"u{number}": uneven.examples_of(number, 9) for number in range(6)}
    run = simulate({"federation.algorithm": "fednova"}, data=users | {"giant": uneven.examples_of(0, 9000)})
    assert (run.updates, run.refused) == (35, 0)


def test_ditto_is_its_papers():
    w, personal = START, {}
    for _ in range(5):
        for user in USERS:
            personal[user] = descend(
                personal.get(user, w), batches(user), lambda g, v, w=w: g + 0.4 * (v - w)
            )
        w = sum(share * descend(w, batches(user)) for user, share in SHARES.items())
    keys = {"federation.algorithm": "ditto", "local.ditto_lambda": 0.4, "evaluation.devices": 4}
    run = simulate(keys, evaluation_data=USERS)
    assert_matches(run, w)
    assert run.model_sha256 == simulate().model_sha256
    losses = []
    for user, examples in USERS.items():
        np.testing.assert_allclose(flat(run.private_layers[user]), personal[user], atol=3e-6)
        losses.append(
            redpoll.Trainer(run.model.with_state_dict(run.private_layers[user])).evaluate(*examples).loss
        )
    assert run.summary["device_loss"] == pytest.approx(np.dot(losses, list(SHARES.values())), abs=1e-5)
    assert run.summary["device_loss"] < run.loss - 0.02


def test_a_fixed_number_of_steps_goes_on_through_epochs():
    x = START
    for _ in range(5):
        x = sum(share * descend(x, batches(user, 3)[:5]) for user, share in SHARES.items())
    assert_matches(simulate({"local.steps": 5}), x)
    assert_matches(simulate({"local.steps": 5, "federation.algorithm": "fednova"}), x)
    assert_matches(simulate({"local.epochs": 3}, overrides={"local.steps": 5}), x)


PRIVACY = {"privacy": {"clip_norm": 1, "delta": 1e-5, "noise_multiplier": 1}}


@pytest.mark.parametrize(
    ("algorithm", "keys", "saying"),
    [
        ("scaffold", PRIVACY, "noise would pile up"),
        ("scaffold", {"local.optimizer": "adam"}, "only with SGD"),
        ("scaffold", {"local.proximal_mu": 1}, "a step has one"),
        ("scaffold", {"compression.upload": "topk"}, "top-k"),
        ("scaffold", {"robustness.norm_bound": 1}, "exact mean"),
        ("scaffold", {"federation.mode": "async", "federation.updates_per_round": 2}, "asynchronous"),
        ("fednova", PRIVACY, "tells how many examples"),
        ("fednova", {"flare": {}, "devices.access": "open"}, "do not know it"),
        ("ditto", {"private": ["2.*"]}, "a whole model on each device"),
        ("ditto", {"devices.executors": {"train": "@mine"}}, "would train in its place"),
        ("fedavg", {"local.steps": 2, "local.epochs": 2}, "give one of them"),
        ("fedavg", {"local.ditto_lambda": 1}, "has no effect"),
    ],
)
def test_what_cannot_go_with_them_is_refused(algorithm, keys, saying):
    with pytest.raises(ValueError, match=saying):
        simulate({"federation.algorithm": algorithm} | keys)


JOB = """
model = "model.redpoll"
[devices]
access = "open"
[local]
learning_rate = 0.1
momentum = 0.5
batch_size = 8
[federation]
rounds = 6
concurrency = 3
[simulation]
data = "data.npz"
devices = 3
split = "sizes"
"""


@pytest.fixture
def cli(redpoll_command, tmp_path):
    uneven.model().save(tmp_path / "model.redpoll")
    x, y = uneven.examples_of(0, 200)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    return Command(redpoll_command, tmp_path)


@pytest.mark.parametrize(
    ("algorithm", "masks", "keys"),
    [
        ("scaffold", False, ["federation.weighting=examples", "federation.server_momentum=0.3"]),
        ("scaffold", False, ["compression.upload=int8", "compression.download=fp16"]),
        ("scaffold", True, ["local.steps=4"]),
        ("fednova", False, ["compression.upload=topk", "robustness.norm_bound=0.05"]),
        ("fednova", True, []),
        ("ditto", False, ["compression.upload=topk"]),
        ("ditto", True, []),
    ],
)
def test_a_killed_server_and_a_resumed_simulation_give_one_model(cli, tmp_path, algorithm, masks, keys):
    keys = [part for key in [f"federation.algorithm={algorithm}", *keys] for part in ("--set", key)]
    with Unmasker(tmp_path) as unmasker, running(tmp_path) as start:
        job = write_job(tmp_path, JOB + (unmasker.table() if masks else ""))
        cli.text("simulate", job, "--out", "run", *keys, "--set", "federation.rounds=3")
        simulated = cli.json("simulate", job, "--out", "run", *keys, "--resume")
        assert cli.json("simulate", job, "--out", "whole", *keys)["model_sha256"] == simulated["model_sha256"]
        with unmasker.server(tmp_path, job, *keys) as server:
            options = ["--share-of", job, "--max-wait", 0.02]
            devices = [start(server.url, f"device-{number}", *options) for number in range(2)]
            for rounds in (1, 2):
                start(server.url, "device-2", *options, "--once").wait()
                wait_for(
                    lambda done=rounds: (
                        (now := server.status())["rounds"] == done and now["round"]["updates"] == 2
                    )
                )
                server.stop(signal.SIGKILL)
                server.start()
            for one in [*devices, start(server.url, "device-2", *options)]:
                one.wait()
            assert server.status()["model_sha256"] == simulated["model_sha256"]
            server.job("download", "job", "--out", tmp_path / "served.redpoll")
    assert redpoll.load(tmp_path / "served.redpoll").state_dict().keys() == network().state_dict().keys()


def served_to_one(tmp_path, algorithm, more=""):
    uneven.model().save(tmp_path / "model.redpoll")
    text = JOB[: JOB.index("rounds =")] + f'rounds = 3\nconcurrency = 1\nalgorithm = "{algorithm}"\n{more}'
    return write_job(tmp_path, text)


def test_a_device_of_ditto_keeps_its_personal_model(tmp_path):
    job = served_to_one(tmp_path, "ditto")
    with Server(tmp_path, job) as server:
        runner = device.Runner("job", USERS["u2"], server=server.url, device_id="u2", keeps_model=True)
        runner.run()
    simulated = redpoll.simulate(job, data={"u2": USERS["u2"]})
    np.testing.assert_array_equal(flat(runner.model.state_dict()), flat(simulated.private_layers["u2"]))


def test_an_app_that_demands_clipping_declines_fednova(tmp_path):
    with Server(tmp_path, served_to_one(tmp_path, "fednova")) as server:
        runner = device.Runner("job", USERS["u2"], server=server.url, max_clip_norm=1)
        with pytest.raises(device.DeviceError, match="count of steps"):
            runner.run()


def test_scaffold_starts_afresh_after_a_round_that_was_left_out(tmp_path):
    """Its devices have moved their control variates, and the server has not."""
    job = served_to_one(tmp_path, "scaffold")
    with Server(tmp_path, job, "--set", "federation.concurrency=4", "--set", "local.shuffle=false") as server:
        runners = [
            device.Runner("job", USERS[user], server=server.url, device_id=user) for user in list(USERS)[:3]
        ]
        for runner in runners:
            runner.run_once()
        fourth = Device(server, "fourth")
        task = fourth.task()
        sent = {name: 0 * one for name, one in fourth.weights(task).items() if "restarts" not in name}
        fourth.upload(task, {name: one + 100 for name, one in sent.items()}, examples=20)
        assert "left out" in str(server.events("spoiled_round"))
        for runner in runners:
            runner.run_once()
        fourth.upload(fourth.task(), sent, examples=20)
        weights = fourth.weights(fourth.task())
    # With no control variate, the server's is the mean of the devices' mean gradients.
    distances = [RATE * (2 * n - 2 * (1 - 0.5**n)) for n in (2, 3, 7)]
    moved, control = flat(weights) - START, weights["redpoll.shared.control"]
    changes = [descend(START, batches(user), momentum=0.5) - START for user in list(USERS)[:3]]
    np.testing.assert_allclose(moved, sum(changes) / 4, atol=1e-5)
    np.testing.assert_allclose(control, -sum(np.divide(changes, np.c_[distances])) / 4, atol=1e-5)
