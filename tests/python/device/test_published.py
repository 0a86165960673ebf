"""Fetching the published and the final model, in Python and with `redpoll device`."""

import concurrent.futures
import json
import signal
import stat
import threading
import time
import zlib

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save
from torch import nn

import redpoll
from command import Command, settings, write_points
from devices import Spoiler, proxy, running
from manual import Terminal, block
from operating import play_rounds
from publishing import assert_weights, publish, served_weights
from python_device import On, X, Y, serve
from redpoll import device
from serving import Device, Server, write_job

PERSONAL = 'private = ["linear2.*"]'


def fetch(server, **options):
    return device.fetch(
        getattr(server, "url", server), "job", **({"state": "phone", "longest_wait": 0.01} | options)
    )


def train(server, **options):
    options = {"state": "phone", "keeps_model": True, "longest_wait": 0.01} | options
    with device.Runner("job", (X, Y), server=getattr(server, "url", server), **options) as runner:
        runner.run()
    return runner


class Tampering:
    """A transport that notes each path, and lets `change(request, response)` replace the reply."""

    def __init__(self, server, change=lambda request, response: None):
        self.http, self.change, self.paths = device.HttpTransport(server.url), change, []

    def send(self, request, abort_signal=None):
        self.paths.append(request.path)
        response = self.http.send(request, abort_signal)
        return self.change(request, response) or response


@pytest.fixture(autouse=True)
def cli(redpoll_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(redpoll_command, tmp_path)


def test_a_device_without_data_follows_what_is_published_and_keeps_it_offline(tmp_path):
    with serve(tmp_path, rounds=9) as server:
        play_rounds(server, 3)
        assert fetch(server) is None
        for version in (2, 3, 1):
            publish(server, version)
            line = Tampering(server)
            got = fetch(line)
            assert (got.version, got.job_id, got.is_new, got.error) == (
                version,
                server.status()["id"],
                True,
                None,
            )
            assert_weights(got.model, weights := served_weights(server, version))
            assert any(path.endswith("/program") for path in line.paths) == (version == 2)
        line = Tampering(server)
        assert (fetch(line).is_new, len(line.paths)) == (False, 1)
        assert (fetch(line, offline=True).version, len(line.paths)) == (1, 1)
        assert server.status()["tasks"]["open"] == 0
    away = fetch(server)
    assert (away.version, away.is_new, "was not fetched" in away.error) == (1, False, True)
    assert_weights(away.model, weights)
    assert len(away.model.predict(X).values) == len(X)
    with pytest.raises(device.DeviceError, match="was not fetched"):
        fetch(server, state="new")
    assert fetch(server, state="new", offline=True) is None


def test_the_kept_model_lasts_until_a_follow_up_job_has_a_better_one(tmp_path):
    with serve(tmp_path) as server:
        play_rounds(server, 2)
        first, weights = fetch(server), served_weights(server, 2)
        server.job("submit", "job.toml", *settings(seed=5, federation={"rounds": 9}))
        assert (fetch(server).job_id, fetch(server).error) == (first.job_id, None)
        play_rounds(server, 2)
        for version in (1, 2):
            publish(server, version, share=1 - 1e-12)
            assert_weights(fetch(server).model, served_weights(server, version))
        publish(server, 2, share=0)
        assert_weights(fetch(server).model, weights)
        assert_weights(fetch(server, offline=True).model, weights)

        publish(server, 2, share=1 - 1e-12)
        assert fetch(server).is_new
        publish(server, 2)
        line = Tampering(server)
        assert (fetch(line).is_new, len(line.paths)) == (False, 1)
        assert len(list((tmp_path / "phone").glob("published-*"))) == 1


def with_file(server, part, change):
    """A transport whose server offers, and sends, a changed file with the right checksum."""
    files = {}

    def replace(request, response):
        if "/published" not in request.path:
            return device.Response(200, {}, files[request.path]) if request.path in files else None
        offer = json.loads(response.body)
        file = offer["model"][part]
        bearer = request.headers["Authorization"].removeprefix("Bearer ")
        content = files[file["path"]] = change(server.request("GET", file["path"], bearer=bearer).body)
        file |= {"bytes": len(content), "crc32": zlib.crc32(content)}
        return device.Response(200, {}, json.dumps(offer).encode())

    return Tampering(server, replace)


def answering(server, piece, change):
    return Tampering(server, lambda request, response: change(response) if piece in request.path else None)


def flipped(response):
    return device.Response(200, {}, response.body[:-1] + bytes([response.body[-1] ^ 1]))


def changed_bias(change):
    return lambda file: save((tensors := load(file)) | {"linear2.bias": change(tensors["linear2.bias"])})


DAMAGES = {
    "checksum": lambda server: answering(server, "/weights/", flipped),
    "not finite": lambda server: with_file(server, "weights", changed_bias(lambda bias: bias * np.nan)),
    "lack 'linear2.bias'": lambda server: with_file(server, "weights", changed_bias(lambda bias: bias[:1])),
    "not fetched": lambda server: with_file(server, "program", lambda file: file[: len(file) // 2]),
    "not of the protocol": lambda server: answering(
        server, "/", lambda _: device.Response(200, {}, b"<html>")
    ),
    "upgrade it": lambda server: answering(
        server, "/published", lambda _: device.Response(404, {}, server.request("GET", "/v1/none").body)
    ),
}


@pytest.mark.parametrize("saying", DAMAGES)
def test_a_damaged_model_never_replaces_the_good_one(tmp_path, saying):
    with serve(tmp_path, rounds=9) as server:
        play_rounds(server, 2)
        publish(server, 1)
        fetch(server)
        publish(server, 2)
        got = fetch(DAMAGES[saying](server))
        assert (got.version, saying in got.error) == (1, True), got.error
        for model in (got.model, fetch(server, offline=True).model):
            assert_weights(model, served_weights(server, 1))
        assert_weights(fetch(server).model, served_weights(server, 2))


def test_a_kept_model_that_the_disk_has_damaged_is_fetched_again(tmp_path):
    with serve(tmp_path) as server:
        play_rounds(server, 2)
        fetch(server)
        (record,) = (tmp_path / "phone").glob("published-*")
        record.write_bytes(record.read_bytes()[1:])
        assert fetch(server, offline=True) is None
        assert_weights(fetch(server).model, served_weights(server, 2))


def test_private_layers_are_joined_as_the_simulation_has_them(tmp_path, cli):
    with serve(tmp_path, PERSONAL, rounds=3) as server:
        final = train(server, device_id="me")
        own = dict(redpoll.simulate("job.toml", data={"me": (X, Y)}).private_layers["me"])
        assert_weights(final.model, served_weights(server, 3) | own)
        publish(server, 1)
        assert_weights(fetch(server).model, served_weights(server, 1) | own)
        assert_weights(fetch(server, state="stranger").model, served_weights(server, 1))
        assert not np.array_equal(own["linear2.weight"], served_weights(server, 1)["linear2.weight"])

        cli.json(
            "device",
            "--server",
            server.url,
            "--job",
            "job",
            "--state",
            "phone",
            "--fetch",
            "--out",
            "m.redpoll",
        )
        assert stat.S_IMODE((tmp_path / "m.redpoll").stat().st_mode) == 0o600
        server.job("submit", "job.toml", *settings(private_from="job", seed=3))
        publish(server, 0)
        assert_weights(fetch(server).model, served_weights(server, 0) | own)


def test_the_private_layers_that_release_0_1_0_stored_are_joined_too(tmp_path):
    with serve(tmp_path, PERSONAL) as server:
        expected = dict(train(server).model.state_dict())
        (tmp_path / "phone/private-jobs.record").unlink()
        (record,) = (tmp_path / "phone").glob("private-*")
        record.rename(record.with_name("private.record"))
        assert_weights(fetch(server).model, expected)


def test_a_device_fetches_while_it_trains_as_one_device(tmp_path):
    seen = []
    with serve(tmp_path, rounds=3) as server:

        def meanwhile(data, ctx, _):
            publish(server, ctx["model_version"])
            with concurrent.futures.ThreadPoolExecutor() as pool:
                seen.append(pool.submit(fetch, server).result().version)

        assert train(server, handlers=[On("after_train", meanwhile)]).outcome.accepted == 3
        assert (seen, server.status()["enrolled_devices"]) == ([0, 1, 2], 1)

        # At an app's first start, all of them make the identity at once.
        for attempt in range(5):
            with concurrent.futures.ThreadPoolExecutor() as pool:
                calls = [pool.submit(call, server, state=f"new{attempt}") for call in (fetch, train, fetch)]
            assert (calls[0].result().version, calls[1].result().outcome.model_version) == (2, 3)
            assert calls[2].result().error is None
        assert server.status()["enrolled_devices"] == 6


def test_a_device_that_sees_the_end_has_the_exact_final_version(tmp_path, cli):
    write_points(tmp_path / "points.csv", 40)
    with serve(tmp_path, '[compression]\ndownload = "int8"') as server, proxy(server.port, Spoiler()) as url:
        publish(server, 0)
        runner = train(url)
        assert (runner.outcome.tasks, runner.outcome.model_version) == (2, 2)
        assert_weights(runner.model, served_weights(server, 2))
        report = cli.json(
            "device", "--server", url, "--job", "job", "--data", "points.csv", "--out", "m.redpoll"
        )
        assert (report["tasks"], report["version"]) == (0, 2)
        assert_weights(redpoll.load("m.redpoll"), served_weights(server, 2))
        line = Tampering(server)
        device.run(line, "job", (X, Y), state="phone")
        assert len(line.paths) == 1


def without_final(response):
    """As a server that does not know `wants_final`."""
    return device.Response(200, {}, json.dumps(json.loads(response.body) | {"final": None}).encode())


@pytest.mark.parametrize(
    ("piece", "change"),
    [("/check-in", without_final), ("exact", flipped), ("exact", lambda _: device.Response(503, {}, b""))],
)
def test_without_the_final_version_a_run_still_finishes_with_its_last_tasks(tmp_path, piece, change):
    with serve(tmp_path) as server:
        runner = train(answering(server, piece, change))
        assert (runner.outcome.ending, runner.outcome.model_version) == ("finished", 1)
        assert ("final version" in (runner.outcome.error or "")) == (piece == "exact")
        assert_weights(runner.model, served_weights(server, 1))


def test_the_command_saves_a_model_with_the_jobs_columns_and_stamp(tmp_path, cli):
    privacy = (
        "[privacy]\nclip_norm = 1.0\nepsilon = 50\ndelta = 1e-6\nmin_separation = 1\nmax_participations = 2"
    )
    write_points(tmp_path / "points.csv", 40)
    with serve(tmp_path) as server:
        joining = ["device", "--server", server.url, "--job", "job", "--max-wait", 0.01]
        fetching = [*joining, "--fetch", "--out", "got.redpoll"]
        cli.refuses(*fetching, saying=["has published no model", "job publish"])
        cli.refuses(*joining, "--fetch", saying=["--out"])
        cli.refuses(*fetching, "--data", "points.csv", saying=["does not train"])
        cli.refuses(*joining, "--data", "points.csv", "--offline", saying=["needs --fetch"])
        cli.json(*joining, "--data", "points.csv")
        assert cli.json(*fetching).items() >= {"version": 2, "new": True, "error": None}.items()
        server.job("download", "job", "--out", "served.redpoll")
        rows = [{"b": 1.0, "a": -2.0}]
        np.testing.assert_equal(
            *(redpoll.load(f"{name}.redpoll").predict(rows).probabilities for name in ("got", "served"))
        )

        (tmp_path / "job.toml").write_text((tmp_path / "job.toml").read_text() + "\n" + privacy)
        server.job("submit", "job.toml")
        train(server)
        cli.json(*fetching)
        spent = server.status()["privacy"]["epsilon"]
        assert cli.json("inspect", "got.redpoll")["privacy"]["epsilon"] == spent > 0
    assert "was not fetched" in cli.json(*fetching)["error"]
    assert cli.json(*fetching, "--offline").items() >= {"version": 2, "new": False, "error": None}.items()


def large_job(folder, seed, trainable):
    """Its middle layer has 4 MB."""
    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(2, 1000), nn.Linear(1000, 1000), nn.Linear(1000, 2))
    redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", trainable=trainable).save(
        folder / "net.redpoll"
    )
    return write_job(folder, 'model = "net.redpoll"\ndevices.access = "open"\nfederation.concurrency = 1')


def test_a_fetch_that_is_killed_leaves_the_good_model_and_resumes(tmp_path):
    ranges, is_held = [], threading.Event()

    def choose(request):
        if "/weights/1" not in request.path:
            return None
        ranges.append(int(request.headers["Range"].removeprefix("bytes=").split("-")[0]) >> 20)
        if len(ranges) % 2 == 1:
            return None
        process.process.send_signal(signal.SIGKILL)
        is_held.set()
        return "drop request"

    with (
        Server(tmp_path, large_job(tmp_path, 0, ["*"])) as server,
        proxy(server.port, choose) as url,
        running(tmp_path) as start,
    ):
        publish(server, 0)
        fetch(server, device_id="me")
        Device(server, "a").contribute(0.001)
        publish(server, 1)
        process = start(url, "me", "--state", "phone", "--fetch", "--out", "got.redpoll")
        for _ in range(3):
            assert is_held.wait(60)
            is_held.clear()
            process.kill()
            assert_weights(fetch(server, offline=True).model, served_weights(server, 0))
            process.start()
        assert process.wait()["version"] == 1
        assert ranges == [0, 1, 1, 2, 2, 3, 3]
        assert_weights(redpoll.load("got.redpoll"), served_weights(server, 1))


def test_a_server_that_stops_with_its_job_lets_a_slow_device_fetch_the_final_version(tmp_path):
    options = {"listen": "127.0.0.1:0", "overrides": {"federation.rounds": 1}, "until_finished": True}
    with redpoll.serve(large_job(tmp_path, 0, ["*"]), state="state", block=False, **options) as server:
        runner = train(answering(server, "exact", lambda _: time.sleep(1.2)))
    assert (runner.outcome.model_version, runner.outcome.error) == (1, None)


def test_the_base_is_shared_with_training_and_never_makes_room_while_its_model_is_kept(tmp_path):
    budget = {"base_budget": 5_000_000}
    with Server(tmp_path, large_job(tmp_path, 0, ["2.*"]), *settings(federation={"rounds": 1})) as server:
        train(server, **budget)
        line = Tampering(server)
        assert_weights(fetch(line, **budget).model, weights := served_weights(server, 1))
        assert not any(path.endswith("/base") for path in line.paths)

        (base,) = (tmp_path / "phone/base-cache").glob("*.base")
        base.write_bytes(bytes(base.stat().st_size))
        assert fetch(server, offline=True) is None
        assert_weights(fetch(server, **budget).model, weights)

        server.job("submit", large_job(tmp_path, 1, ["2.*"]), *settings(federation={"rounds": 1}))
        train(server, **budget)
        assert_weights(fetch(server, offline=True, **budget).model, weights)
        assert_weights(fetch(server, **budget).model, served_weights(server, 1))
        server.job("submit", large_job(tmp_path, 2, ["2.*"]), *settings(federation={"rounds": 1}))
        train(server, **budget)
        assert not base.exists()


def test_the_guide_to_publishing_can_be_followed(tmp_path):
    with serve(tmp_path, access="token", rounds=99) as server:
        token = server.token()
        player = Device(server, "player", token=token)
        for _ in range(4):
            player.contribute(0.01)
        script = block("publishing.md", "--share") + block("publishing.md", "--fetch")
        script = script.replace("fashion", "job").replace("http://127.0.0.1:4321", server.url)
        script = script.replace("job publish", f"job publish --server {server.url}")
        Terminal(tmp_path, REDPOLL_ADMIN_TOKEN=server.admin_token).run(script)
        assert_weights(redpoll.load("job.redpoll"), served_weights(server, 2))
        names = {"server": server.url, "token": token, "examples": X}
        exec(block("publishing.md", "device.fetch").replace("fashion", "job"), names)
    assert (names["published"].version, len(names["answer"].values)) == (2, len(X))
