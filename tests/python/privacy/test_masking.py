"""Secure aggregation, on a real server and a real unmasker."""

import http.client
import os
import random
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

from command import ROOT, Command, settings, write_points
from devices import running
from masking import Unmasker, mask_of, masked_body, seal, send_packed
from serving import Device, Server, wait_for, write_job

XOR = 'model = "builtin:xor"\n[devices]\naccess = "open"\n'
SHAPES = {"linear1.weight": (4, 2), "linear1.bias": (4,), "linear2.weight": (2, 4), "linear2.bias": (2,)}
SIZE = 22


@pytest.fixture
def unmasker(tmp_path):
    with Unmasker(tmp_path) as started:
        yield started


def terms_of(unmasker, **changes):
    sizes = {"threshold": 3, "narrow": 3000, "ring_bits": 64, "wide": 3, "deviation": 0, "tree_height": 0}
    return {"job_id": "one", "unmasker_key": unmasker.key} | sizes | changes


def sealed_seeds(terms, tasks):
    seeds = [os.urandom(32) for _ in tasks]
    masks = sum(mask_of(seed, terms) for seed in seeds)
    return [(task, seal(seed, terms, task)) for task, seed in zip(tasks, seeds, strict=True)], masks


def restart(server):
    server.stop(signal.SIGKILL)
    server.start()


def test_the_unmasker_releases_a_sum_once_and_remembers_that(unmasker):
    terms = terms_of(unmasker)
    seeds, masks = sealed_seeds(terms, range(3))
    others, _ = sealed_seeds(terms, range(3, 6))
    assert unmasker.ask("release", terms, seeds[:2]).reason == "below_threshold"
    assert unmasker.ask("release", terms, [*seeds[:2], seeds[0]]).reason == "reused_seed"
    assert unmasker.ask("release", terms | {"threshold": 2}, seeds[:2]).reason == "foreign_seed"
    assert unmasker.ask("release", terms | {"job_id": "two"}, seeds).reason == "foreign_seed"
    assert unmasker.ask("release", terms, [*seeds[:2], (9, seeds[2][1])]).reason == "foreign_seed"
    assert unmasker.ask("release", terms, seeds).body == masks.tobytes()
    restart(unmasker)
    assert unmasker.ask("release", terms, seeds[::-1]).body == masks.tobytes()
    assert unmasker.ask("release", terms, [seeds[0], *others]).reason == "reused_seed"
    objections = unmasker.ask("check", terms, [seeds[0], others[0], (7, b"x")]).json["objections"]
    assert [found and found["reason"] for found in objections] == ["reused_seed", None, "foreign_seed"]
    assert unmasker.ask("release", terms, others).status == 200
    assert unmasker.request("POST", "/v1/release", {}, "guess").status == 401
    assert unmasker.ask("release", terms | {"narrow": 2**40}, seeds).status == 400


def test_the_unmaskers_noise_is_a_tree_and_is_drawn_once(unmasker):
    terms = terms_of(unmasker, deviation=1000, tree_height=1)
    total = 0
    for number, nodes in enumerate([1, 1, 2, 2]):
        seeds, masks = sealed_seeds(terms, range(3 * number, 3 * number + 3))
        answer = unmasker.ask("release", terms, seeds).body
        restart(unmasker)
        assert unmasker.ask("release", terms, seeds).body == answer
        total += (np.frombuffer(answer, np.uint64) - masks).view(np.int64)
        assert np.std(total[:-3]) == pytest.approx(1000 * nodes**0.5, rel=0.08)


def persistently(attempt):
    def once():
        try:
            reply = attempt()
        except (OSError, http.client.HTTPException):
            return None
        return reply if reply.status != 503 else None

    return wait_for(once, 60)


def play_with_drop_outs(server, rounds, send):
    """Of the ten devices that get a task in each round, three never answer."""
    devices = [Device(server, f"d{number}") for number in range(10)]
    yield

    def task_of(device):
        return wait_for(lambda: persistently(device.check_in).json.get("task"))

    for version in range(rounds):
        draws = np.random.default_rng(version)
        wait_for(lambda version=version: task_of(devices[0])["version"] == version)
        tasks = [task_of(device) for device in devices]
        for number in draws.permutation(10)[:7]:
            change = draws.normal(scale=0.1, size=SIZE).astype(np.float32)
            attempt = send(devices[number], tasks[number], change, int(draws.integers(1, 100)))
            assert persistently(attempt).json["outcome"] == "accepted"
            yield


def send_masked(device, task, change, examples):
    packed = masked_body(task, change, examples)
    return lambda: send_packed(device, task, packed)


def send_plain(device, task, change, examples):
    parts = np.split(change, np.cumsum([np.prod(shape) for shape in SHAPES.values()]))
    tensors = {name: part.reshape(shape) for (name, shape), part in zip(SHAPES.items(), parts, strict=False)}
    return lambda: device.upload(task, tensors, examples)


def test_masking_changes_no_bit_with_drop_outs_and_kills(tmp_path, unmasker):
    rounds = "[federation]\nrounds = 12\nconcurrency = 10\nupdates_per_round = 7\n"
    (tmp_path / "plain").mkdir()
    with Server(tmp_path / "plain", write_job(tmp_path / "plain", XOR + rounds)) as server:
        list(play_with_drop_outs(server, 12, send_plain))
        expected = server.status()

    def kill_soon(victim, delay):
        time.sleep(delay)
        restart(victim)

    chance, kills = random.Random(0), []
    with unmasker.server(tmp_path, write_job(tmp_path, XOR + rounds + unmasker.table())) as server:
        for _ in play_with_drop_outs(server, 12, send_masked):
            if chance.random() < 0.4:
                if kills:
                    kills[-1].join()
                arguments = [(server, unmasker)[len(kills) % 2], chance.uniform(0, 0.03)]
                kills.append(threading.Thread(target=kill_soon, args=arguments))
                kills[-1].start()
        kills[-1].join()
        wait_for(lambda: server.status()["status"] == "finished")
        status = server.status()
    assert len(kills) > 20
    assert (status["updates"], status["model_sha256"]) == (84, expected["model_sha256"])


def test_a_damaged_update_is_dropped_and_its_round_goes_on(tmp_path, unmasker):
    job = write_job(tmp_path, XOR + "[federation]\nconcurrency = 2\n" + unmasker.table())
    ones, seed = np.ones(SIZE), os.urandom(32)
    with unmasker.server(tmp_path, job) as server:
        first, second = Device(server, "first"), Device(server, "second")
        task = first.task()
        before = first.weights(task)
        assert send_packed(first, task, masked_body(task, ones, seed=seed)).status == 200
        task = second.task()
        sound = masked_body(task, ones)
        for packed, saying in (
            (masked_body(task, ones, sealed=os.urandom(112)), "damaged"),
            (masked_body(task, ones, seed=seed), "used before"),
            (sound[:150] + bytes([sound[150] ^ 1]) + sound[151:], "checksum"),
            (sound[:-1], "bytes"),
        ):
            assert saying in send_packed(second, task, packed).json["error"]["message"]
        assert "only masked" in second.contribute(1.0, task=task).json["error"]["message"]
        assert send_packed(second, task, sound).status == 200
        wait_for(lambda: server.status()["rounds"] == 1)
        for name, after in first.weights(first.task()).items():
            np.testing.assert_allclose(after, before[name] + 1, atol=1e-6)


def test_a_round_waits_for_its_unmasker_past_any_deadline(tmp_path, unmasker):
    rounds = '[federation]\nconcurrency = 2\ndeadline = "1500ms"\n'
    with unmasker.server(tmp_path, write_job(tmp_path, XOR + rounds + unmasker.table())) as server:
        first, second = Device(server, "first"), Device(server, "second")
        assert send_masked(first, first.task(), np.ones(SIZE), 1)().status == 200
        attempt = send_masked(second, second.task(), np.ones(SIZE), 1)
        unmasker.stop()
        assert attempt().status == 503
        time.sleep(2)
        status = server.status()
        assert (status["reason"], status["round"]["updates"]) == ("unmasker", 1)
        assert "waits for the unmasker" in status["explanation"]
        unmasker.start()
        assert persistently(attempt).json["outcome"] == "accepted"
        wait_for(lambda: server.status()["rounds"] == 1)


def test_a_job_that_its_unmasker_refuses_does_not_start(tmp_path, redpoll_command):
    cli = Command(redpoll_command, tmp_path)
    with Unmasker(tmp_path, "--min-threshold", 30) as unmasker:
        job = write_job(tmp_path, XOR + unmasker.table())
        serve = ["serve", job, "--state", "state", "--listen", "127.0.0.1:0"]
        cli.refuses(*serve, saying=["REDPOLL_UNMASKER_TOKEN"])
        serve += ["--unmasker-token-file", unmasker.token_file]
        cli.refuses(*serve, saying=["at least 30", "is 25"])
        cli.refuses(*serve, "--set", f"masking.public_key={'ab' * 32}", saying=[unmasker.key])
        cli.refuses("check", write_job(tmp_path, XOR + unmasker.table() + "[flare]\n"), saying=["FLARE"])


FLEET = """model = "builtin:xor"
[devices]
access = "open"
[federation]
rounds = 4
concurrency = 3
[simulation]
data = "points.csv"
devices = 3
split = "sizes"
alpha = 50
"""


@pytest.mark.parametrize(
    ("masks", "keys"),
    [
        (True, {}),
        (True, {"compression": {"upload": "int8", "range": 0.5, "download": "fp16"}}),
        (False, {"compression": {"upload": "topk", "keep": 0.2, "download": "int8"}}),
        (False, {"compression": {"upload": "int4"}, "robustness": {"rule": "median", "norm_bound": 0.1}}),
    ],
)
def test_real_devices_give_the_simulations_model(tmp_path, redpoll_command, unmasker, masks, keys):
    write_points(tmp_path / "points.csv", 150)
    job = write_job(tmp_path, FLEET + (unmasker.table() if masks else ""))
    cli = Command(redpoll_command, tmp_path)
    simulated = cli.json("simulate", job, "--out", "run", *settings(**keys))
    with unmasker.server(tmp_path, job, *settings(**keys)) as server, running(tmp_path) as start:
        options = ["--share-of", job, "--max-wait", 0.02, *(["--unmasker-key", unmasker.key] * masks)]
        for device in [start(server.url, f"device-{number}", *options) for number in range(3)]:
            assert device.wait()["accepted"] == 4
        assert server.status()["model_sha256"] == simulated["model_sha256"]
    plain = cli.json(
        "simulate",
        write_job(tmp_path, FLEET, "plain.toml"),
        "--out",
        "plain",
        "--set",
        "federation.weighting=equal",
    )
    assert (plain["model_sha256"] == simulated["model_sha256"]) == (not keys)


@pytest.mark.parametrize(
    ("masks", "demand", "saying"),
    [(False, [], "only masked"), (True, ["--min-threshold", 3], "demands 3"), (True, None, "not the one")],
)
def test_an_app_declines_a_job_that_gives_less_than_it_demands(tmp_path, unmasker, masks, demand, saying):
    write_points(tmp_path / "points.csv", 150)
    job = write_job(tmp_path, FLEET + (unmasker.table() if masks else ""))
    options = ["--unmasker-key", "ab" * 32] if demand is None else ["--unmasker-key", unmasker.key, *demand]
    with unmasker.server(tmp_path, job) as server, running(tmp_path) as start:
        assert saying in start(server.url, "device-0", "--share-of", job, *options).wait(1)["error"]
        assert server.status()["bytes_up"] == 0


def test_the_example_runs_all_four_together(redpoll_command):
    environment = os.environ | {"REDPOLL_BINARY": str(redpoll_command)}
    done = subprocess.run(
        ROOT / "examples/private-fleet/run", capture_output=True, text=True, env=environment, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "finished" in done.stdout
    assert "epsilon" in done.stdout
