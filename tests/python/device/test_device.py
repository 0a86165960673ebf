"""`redpoll device` against a real server of ours."""

import random
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from certificates import tls_flags, write_certificate
from command import FLARE_XOR, Command, write_images, write_points
from devices import FAULTS, Spoiler, proxy, running
from serving import Server, wait_for, write_job

HASTY = ["--max-wait", "0.02"]
OPEN = '[devices]\naccess = "open"\n'


@pytest.fixture
def start(tmp_path):
    with running(tmp_path) as function:
        yield function


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def points_job(folder, devices=2, rounds=3, more=OPEN, model="builtin:xor"):
    write_points(folder / "points.csv", 23 * devices)
    return write_job(
        folder,
        f'model = "{model}"\nseed = 5\n[federation]\nrounds = {rounds}\nconcurrency = {devices}\n'
        f'[simulation]\ndata = "points.csv"\ndevices = {devices}\n{more}',
    )


def images_job(folder, model, count, more, side=28):
    generator = np.random.default_rng(0)
    images = write_images(
        folder, generator.integers(0, 256, (count, side, side)), generator.integers(0, 10, count)
    )
    return write_job(folder, f'model = "{model}"\n{more}\n{OPEN}'.replace("IMAGES", images.name))


def fleet(start, url, job, count, *arguments):
    return [start(url, f"device-{index}", "--share-of", job, *HASTY, *arguments) for index in range(count)]


def simulated_hash(cli, job):
    return cli.json("simulate", job, "--out", "run", "--threads", 1)["model_sha256"]


def test_real_devices_end_with_the_simulations_model(tmp_path, cli, start):
    job = points_job(tmp_path, devices=3, more="")
    with Server(tmp_path, job) as server:
        devices = fleet(start, server.url, job, 3, "--token-file", server.state / "tokens" / "job.token")
        assert [device.wait()["accepted"] for device in devices] == [3, 3, 3]
        assert server.status()["model_sha256"] == simulated_hash(cli, job)


def test_also_with_batch_norm_dropout_momentum_a_schedule_and_random_transforms(tmp_path, cli, start):
    layers = [nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(108, 8)]
    net = nn.Sequential(*layers, nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 10))
    redpoll.export(net, (torch.zeros(4, 1, 8, 8),), loss="cross_entropy").save(tmp_path / "net.redpoll")
    settings = """
        [data]
        transforms = [
            {type = "crop", size = 8, padding = 1}, "flip", {type = "normalise", mean = 0.5, std = 0.3},
        ]
        [local]
        epochs = 2
        batch_size = 5
        momentum = 0.9
        schedule = "cosine"
        [federation]
        rounds = 3
        concurrency = 3
        [evaluation]
        data = "IMAGES"
        devices = 2
        [simulation]
        data = "IMAGES"
        devices = 3
    """
    job = images_job(tmp_path, "net.redpoll", 50, settings, side=10)
    with Server(tmp_path, job) as server:
        for device in fleet(start, server.url, job, 3, "--held-out", tmp_path / "train-images-idx3-ubyte"):
            device.wait()
        wait_for(lambda: not server.status()["pending_scores"])
        status = server.status()
    summary = cli.json("simulate", job, "--out", "run")
    assert status["model_sha256"] == summary["model_sha256"]
    assert status["accuracy"] == summary["accuracy"]
    on_devices = status["device_score"]
    assert (on_devices["devices"], on_devices["accuracy"]) == (2, summary["accuracy"])
    assert on_devices["loss"] == pytest.approx(summary["loss"], rel=1e-5)


def test_transforms_equal_the_same_changes_to_the_data_in_simulate_and_train(tmp_path, cli):
    generator = np.random.default_rng(1)
    images, labels = generator.integers(0, 256, (20, 28, 28)), generator.integers(0, 10, 20)
    raw = write_images(tmp_path, images, labels)

    def table(name, pixels):
        np.savetxt(tmp_path / name, np.c_[pixels.reshape(20, -1), labels], delimiter=",", fmt="%.9g")
        return name

    scaled = (torch.from_numpy(images).float() / 255 - 0.25) / 0.3
    flipped, straight = table("flipped.csv", scaled.flip(-1).numpy()), table("straight.csv", scaled.numpy())
    transforms = 'data.transforms=[{type="flip", p=1}, {type="normalise", mean=0.25, std=0.3}]'
    job = write_job(tmp_path, 'model = "builtin:lenet"\n[federation]\nrounds = 2\n')
    for command in (
        ["train", "builtin:lenet", "--data={}"],
        ["simulate", job, "--out=run-{}", "--set=simulation.data={}"],
    ):
        ours, by_hand = (
            cli.json(
                *(str(part).format(data) for part in command), "--set", f"evaluation.data={held_out}", *more
            )
            for data, held_out, more in [(raw.name, raw.name, ["--set", transforms]), (flipped, straight, [])]
        )
        assert (ours["model_sha256"], ours["loss"]) == (by_hand["model_sha256"], by_hand["loss"])
    for wrong, saying in [
        ('["flop"]', "no transform 'flop'"),
        ('[{type="crop", size=30}]', "cannot cut [30, 30]"),
    ]:
        cli.refuses(
            "train", "builtin:lenet", "--data", raw, "--set", f"data.transforms={wrong}", saying=[saying]
        )


@pytest.mark.parametrize("payload", ["executorch", "weights"])
def test_flares_protocol_on_our_server_gives_the_simulations_model(tmp_path, cli, start, payload):
    local = (
        "[local]\nbatch_size = 4\nshuffle = false\ndrop_last = true\nmomentum = 0.5\nschedule = 'linear'\n"
    )
    job = points_job(tmp_path, more=f'{local}[devices]\naccess = "token"\n[flare]\npayload = "{payload}"\n')
    spoiler = Spoiler()
    with Server(tmp_path, job) as server, proxy(server.port, spoiler) as url:
        arguments = ["--protocol", "flare", "--token-file", server.state / "tokens" / "job.token"]
        for device in fleet(
            start, url, job, 2, *arguments, *(["--model", "builtin:xor"] * (payload == "weights"))
        ):
            device.wait()
        assert server.status()["updates"] == 6
        server.job("download", "job", "--out", tmp_path / "served.redpoll")
    simulated_hash(cli, job)
    served, simulated = (
        redpoll.load(tmp_path / name).state_dict() for name in ["served.redpoll", "run/model.redpoll"]
    )
    for name, tensor in simulated.items():
        np.testing.assert_allclose(served[name], tensor, atol=1e-6)


LENET = '[federation]\nrounds = ROUNDS\nconcurrency = 2\n[simulation]\ndata = "IMAGES"\ndevices = 2'


def test_a_job_finishes_through_a_proxy_that_spoils_three_exchanges_in_ten(tmp_path, cli, start):
    job = images_job(tmp_path, "builtin:lenet", 30, LENET.replace("ROUNDS", "15"))
    spoiler = Spoiler()
    with Server(tmp_path, job) as server, proxy(server.port, spoiler) as url:
        for device in fleet(start, url, job, 2):
            device.wait()
        status = server.status()
    assert min(spoiler.counts[fault] for fault in FAULTS) >= 6
    assert (status["updates"], status["model_sha256"]) == (30, simulated_hash(cli, job))


def test_a_device_that_is_killed_again_and_again_is_the_same_and_counts_once(tmp_path, cli, start):
    job = images_job(tmp_path, "builtin:lenet", 60, LENET.replace("ROUNDS", "20"))
    chance, seen, asked = random.Random(0), [], threading.Semaphore(0)

    def note(request):
        seen.append(request.command)
        asked.release()

    with Server(tmp_path, job) as server, proxy(server.port, note) as url:
        steady = start(server.url, "device-0", "--share-of", job, *HASTY)
        victim = start(url, "device-1", "--share-of", job, *HASTY)
        kills = 0
        while steady.process.poll() is None:
            for _ in range(chance.randint(1, 4)):
                asked.acquire(timeout=0.5)
            time.sleep(chance.uniform(0, 0.004))
            victim.kill()
            victim.start()
            kills += 1
        assert victim.wait()["device"] == "device-1"
        status = server.status()
    assert kills >= 10
    assert status["funnel"]["enrolled"] == 2
    assert (status["updates"], status["model_sha256"]) == (40, simulated_hash(cli, job))


def test_a_signal_gives_the_task_back(tmp_path, start):
    job = points_job(tmp_path, devices=1, more="[local]\nepochs = 1000000\nbatch_size = 1\n" + OPEN)
    with Server(tmp_path, job) as server:
        (device,) = fleet(start, server.url, job, 1)
        wait_for(lambda: list(tmp_path.glob("xdg/redpoll/*/program.record")))
        device.process.send_signal(signal.SIGINT)
        device.wait(status=130, seconds=10)
        assert server.status()["round"]["open_tasks"] == 0


def test_the_peak_memory_is_within_a_fifth_of_what_check_predicts(tmp_path, cli, start):
    def peak(folder, job):
        """Of a device that has done one task, and waits for the other device."""
        with Server(folder, job) as server:
            device = start(server.url, "device-0", "--share-of", job)
            wait_for(lambda: server.status()["round"]["updates"] == 1)
            facts = Path(f"/proc/{device.process.pid}/status").read_text()
            device.kill()
        return int(re.search(r"VmHWM:\s*(\d+)", facts)[1]) * 1024

    (tmp_path / "small").mkdir()
    process_itself = peak(tmp_path / "small", points_job(tmp_path / "small"))
    job = points_job(tmp_path, model="builtin:pfl_cnn", more="[local]\nmomentum = 0.9\n" + OPEN)
    np.savetxt(tmp_path / "points.csv", np.ones((26, 3 * 32 * 32 + 1)), delimiter=",", fmt="%d")
    predicted = cli.json("check", job)["peak_memory_bytes"]
    measured = peak(tmp_path, job) - process_itself
    print(f"{measured=} {predicted=} {process_itself=}")
    assert measured == pytest.approx(predicted, rel=0.2)


def test_tables_are_read_as_the_job_says_and_once_does_one_task(tmp_path, cli, start):
    job = points_job(
        tmp_path, devices=1, rounds=2, more='[data]\nlabel = "side"\nfeatures = ["b", "a"]\n' + OPEN
    )
    rows = [f"{index % 2};x{index};{index / 7};{index % 5}\n" for index in range(9)]
    (tmp_path / "points.csv").write_text("side;note;a;b\n" + "".join(rows))
    with Server(tmp_path, job, "--set", "local.batch_size=9") as server:
        arguments = [server.url, "device-0", "--data", tmp_path / "points.csv", "--once"]
        runs = []
        while not runs or not runs[-1]["finished"]:
            runs.append(start(*arguments).wait())
    assert [run["accepted"] for run in runs if run["tasks"]] == [1, 1]


def test_a_device_that_cannot_train_says_why_and_frees_its_place(tmp_path, cli):
    job = points_job(tmp_path, devices=1, model=FLARE_XOR, more="")
    (tmp_path / "empty.csv").write_text("a,b,label\n")
    (tmp_path / "wrong.csv").write_text("a,b,label\n1,2,0\n1,2,7\n")
    (tmp_path / "wrong.token").write_text("not-the-token-of-this-job\n")
    with Server(tmp_path, job) as server:
        device = ["device", "--server", server.url, "--job", "job", "--no-state", "--token-file"]
        member = [*device, server.state / "tokens" / "job.token", "--data"]
        cli.refuses(*device, "wrong.token", "--data", "points.csv", saying=["token is wrong"])
        cli.refuses(*member, "nowhere.csv", saying=["nowhere.csv", "cannot read"])
        cli.refuses(*member, "empty.csv", saying=["no_data", "empty.csv"])
        cli.refuses(*member, "wrong.csv", saying=["wrong.csv: line 3", "label 7"])
        for flag, value in [("--unmasker-key", ""), ("--max-clip-norm", "0"), ("--job-timeout", "soon")]:
            cli.refuses(*member, "points.csv", flag, value, saying=[flag, "must be"])
        cli.refuses(*member, "points.csv", "--max-memory", "1kB", saying=["memory", "ceiling is 1000"])
        cli.refuses(
            *member, "points.csv", "--protocol=flare", "--job-timeout=0.01", *HASTY, saying=["no job 'job'"]
        )
        status = server.status()
    assert (status["round"]["open_tasks"], status["updates"]) == (0, 0)
    assert [status["funnel"][f"declined_{why}"] for why in ["no_data", "failed", "memory"]] == [1, 1, 1]


def test_a_certificate_is_checked_and_may_be_of_a_private_authority(tmp_path, cli):
    job, trust = points_job(tmp_path, devices=1, rounds=1), write_certificate(tmp_path)
    with Server(tmp_path, job, *tls_flags(tmp_path), tls=trust) as server:
        device = ["device", "--server", server.url, "--job", "job", "--data", "points.csv", *HASTY]
        cli.refuses(*device, saying=["not trusted", "--ca-file"])
        assert cli.json(*device, "--ca-file", "cert.pem")["accepted"] == 1


def test_a_state_folder_is_private_has_one_user_and_mends_itself(tmp_path, cli, start):
    job, state = points_job(tmp_path), tmp_path / "kept" / "here"
    with Server(tmp_path, job) as server:
        first = start(server.url, "device-0", "--share-of", job, "--state", state)
        wait_for(lambda: server.status()["round"]["updates"] == 1)
        cli.refuses(*first.command[1:], saying=["another device is using"])
        first.kill()
        assert all(path.stat().st_mode & 0o077 == 0 for path in [state, state / "identity.record"])
        (state / "identity.record").write_bytes(b"")
        (state / "program.record").write_bytes(b"junk" * 100)
        again = start(server.url, "device-0", "--share-of", job, "--state", state, *HASTY)
        start(server.url, "device-1", "--share-of", job, *HASTY).wait()
        assert again.wait()["device"] == "device-0"
        assert again.log.count("is damaged") == 2
        assert server.status()["model_sha256"] == simulated_hash(cli, job)
