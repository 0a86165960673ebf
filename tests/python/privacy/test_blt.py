"""The BLT mechanism: against `jax-privacy` and Google's published one, and in released models."""

import json
import random
import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from dp_accounting import gaussian_mechanism
from torch import nn

import redpoll
from cluster import Postgres, RoundRobin, replicas
from command import Command
from correlated import running_noise, strategy_matrix, whitened
from serving import Device, Server, filled, write_job

# McMahan, Xu and Zhang, 2024: four buffers, for a separation of 400.
GOOGLES = {
    "decays": [0.9999999999921251, 0.9944453083640997, 0.8985923474607591, 0.4912001418098778],
    "scales": [0.0070314825502323835, 0.10613806907600574, 0.1898159060327625, 0.1966594748073734],
}
PRIVACY = "[privacy]\nclip_norm = 1\ndelta = 1e-6\n"
UNIT_NOISE = gaussian_mechanism.get_sigma_gaussian(8, 1e-6)

# In a process of its own, since JAX's threads do not go with the forks of other tests.
BY_JAX_PRIVACY = """
import json, sys
import jax
jax.config.update("jax_enable_x64", True)
from jax_privacy.matrix_factorization import buffered_toeplitz, toeplitz
for line in sys.stdin:
    blt, rounds, most, apart = json.loads(line)
    c = buffered_toeplitz.BufferedToeplitz.build(blt["decays"], blt["scales"]).toeplitz_coefs(rounds)
    print(float(toeplitz.minsep_sensitivity_squared(c, apart, most)) ** 0.5)
"""


def plan_for(cli, tmp_path, rounds, keys):
    write_job(
        tmp_path, f'model = "builtin:xor"\n[federation]\nrounds = {rounds}\n{PRIVACY}epsilon = 8\n{keys}\n'
    )
    return cli.json("privacy", "job.toml")


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def test_the_sensitivity_is_jax_privacys(cli, tmp_path):
    cases = [(2052, 6, 342), (2052, 1, 1), (2052, 400, 5), (20_000, 7, 1234)]
    plans = [
        plan_for(cli, tmp_path, rounds, f"max_participations = {most}\nmin_separation = {apart}")
        for rounds, most, apart in cases
    ]
    lines = "".join(json.dumps([plan["blt"], *case]) + "\n" for plan, case in zip(plans, cases, strict=True))
    printed = subprocess.run(
        [sys.executable, "-c", BY_JAX_PRIVACY], input=lines, stdout=subprocess.PIPE, text=True, check=True
    )
    for plan, sensitivity in zip(plans, printed.stdout.split(), strict=True):
        theirs = gaussian_mechanism.get_epsilon_gaussian(plan["noise_multiplier"] / float(sensitivity), 1e-6)
        assert plan["epsilon"] == pytest.approx(theirs, rel=1e-6)
        assert 7.98 < plan["epsilon"] <= 8


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def googles_noise(plan):
    """The root mean square noise that it leaves in the running sum, at the plan's limits and epsilon."""
    rounds = plan["rounds"]
    theirs = {"blt": GOOGLES | {"block": rounds}}
    turns = np.arange(0, rounds, plan["min_separation"])[: plan["max_participations"]]
    sensitivity = np.linalg.norm(strategy_matrix(theirs, rounds)[:, turns].sum(1))
    return rms(running_noise(theirs | {"noise_multiplier": UNIT_NOISE * sensitivity}, rounds))


@pytest.mark.parametrize(("rounds", "most", "share"), [(100, 6, 0.9), (200, 4, 0.9), (2052, 6, 1.0)])
def test_released_models_have_less_noise_than_googles_blt_leaves(tmp_path, rounds, most, share):
    # Rounds of one device that learns nothing, so that the weights are the running sum of the noise.
    job = {
        "federation": {"rounds": rounds, "concurrency": 1},
        "local.learning_rate": 0,
        "privacy": {"clip_norm": 1, "delta": 1e-6, "epsilon": 8, "max_participations": most},
    }
    model = redpoll.export(nn.Linear(100, 40), (torch.zeros(2, 100),), loss="cross_entropy", check=False)
    users = dict.fromkeys(range(rounds), (np.zeros((1, 100), np.float32), np.zeros(1, np.int64)))
    versions = []

    def watch(round):
        versions.append(round.weights["weight"].ravel().astype(np.float64))

    result = redpoll.simulate(job, model=model, data=users, on_round=watch)
    measured = rms(np.array(versions[1:]) - versions[0])
    assert len(versions) == rounds + 1
    assert measured == pytest.approx(rms(running_noise(result.privacy, rounds)), rel=0.03)
    assert measured <= share * googles_noise(result.privacy)


def flat(weights):
    return np.concatenate([weights[name].ravel() for name in sorted(weights)]).astype(np.float64)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("store", ["folder", "replicas"])
def test_each_round_has_its_own_z_and_the_limits_hold_through_kills(tmp_path, mode, store):
    rounds, most, apart = 12, 3, 3
    federation = f'mode = "{mode}"\nrounds = {rounds + 1}\nupdates_per_round = 2\nconcurrency = 4'
    limits = f"noise_multiplier = 2\nmax_participations = {most}\nmin_separation = {apart}"
    head = 'model = "builtin:lenet"\ndevices.access = "open"'
    job = write_job(tmp_path, f"{head}\n[federation]\n{federation}\n{PRIVACY}{limits}\n")
    chance = random.Random(1)
    with ExitStack() as stack:
        if store == "folder":
            group = [stack.enter_context(Server(tmp_path, job))]
        else:
            database = stack.enter_context(Postgres()).new_database()
            group = stack.enter_context(replicas(tmp_path, 2, database, job))
        server = RoundRobin(group)
        devices = [Device(server, f"d{number}") for number in range(14)]
        versions, turns, held = {}, {}, {}
        while len(versions) <= rounds:
            # The earliest devices come as often as they are let in.
            for device in devices:
                if device not in held and device.check_in().json["status"] == "task":
                    held[device] = task = device.task()
                    weights = device.weights(task)
                    assert (versions.setdefault(task["version"], flat(weights)) == flat(weights)).all()
            device = chance.choice(list(held))
            version = server.status()["version"]
            if device.upload(held.pop(device), filled(weights, 0.0), 1).json["outcome"] == "accepted":
                turns.setdefault(device, []).append(version)
            if chance.random() < 0.25:
                victim = chance.choice(group)
                victim.stop(signal.SIGKILL)
                victim.start()
        privacy = server.status()["privacy"]
    assert max(map(len, turns.values())) == most
    assert min(min(np.diff(mine), default=99) for mine in turns.values()) >= apart
    z = 2 * whitened(privacy, [versions[number] for number in range(rounds + 1)])
    assert privacy["blt"]["decays"]
    np.testing.assert_allclose(z @ z.T / z.shape[1], np.eye(rounds), atol=0.035)
