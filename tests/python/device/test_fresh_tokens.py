"""Devices whose JWTs last seconds, from a stand-in provider that rotates its keys."""

import contextlib
import itertools
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import redpoll
from browser import LIBRARY, chromium, site
from command import write_points
from devices import proxy, running
from operating import xor_job
from provider import Provider, await_keys
from redpoll import device
from serving import BINARY, Server, write_job

SECONDS = 2


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture
def points(tmp_path):
    return write_points(tmp_path / "points.csv", 40)


@contextlib.contextmanager
def every(seconds, action):
    def repeat():
        while not done.wait(seconds):
            action()

    action()
    done, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def outlasting(*routes):
    """For `proxy`: it holds the first request to each of these routes until its token has expired."""
    waiting = set(routes)

    def choose(request):
        for route in [one for one in waiting if one in request.path and request.command != "OPTIONS"]:
            waiting.discard(route)
            time.sleep(SECONDS + 0.2)

    return choose


def test_a_job_goes_on_through_key_rotation_and_tokens_that_last_seconds(tmp_path, provider, points):
    rounds, algorithms = 6, itertools.cycle(["ES256", "RS256", "EdDSA"])
    keys = provider.job_keys() + "jwks_refresh = '1s'\naccess = 'token'"
    job = xor_job(tmp_path, more="[flare]", devices=keys, rounds=rounds, concurrency=3, min_gap="'1s'")

    def write_token():
        # As long as those of real providers.
        (tmp_path / "next").write_text(provider.token("ann", SECONDS, padding="a" * 2000) + "\n")
        (tmp_path / "next").replace(tmp_path / "jwt")

    def in_python(url, user, protocol):
        def fresh():
            with urllib.request.urlopen(provider.token_url(user, SECONDS)) as reply:
                return reply.read().decode()

        return device.run(url, "job", points, token=fresh, state=tmp_path / user, protocol=protocol)

    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(tmp_path, job))
        start, pool = stack.enter_context(running(tmp_path)), stack.enter_context(ThreadPoolExecutor())
        stack.enter_context(every(3, lambda: provider.rotate(next(algorithms))))
        stack.enter_context(every(0.3, write_token))
        slow = [
            stack.enter_context(proxy(server.port, outlasting("/weights/", "/update", "/result")))
            for _ in range(3)
        ]
        command = start(slow[0], "phone", "--data", tmp_path / "points.csv", "--token-file", tmp_path / "jwt")
        others = [
            pool.submit(in_python, slow[1], "bob", "redpoll"),
            pool.submit(in_python, slow[2], "cy", "flare"),
        ]
        try:
            assert command.wait()["accepted"] == rounds
            assert [other.result(60).accepted for other in others] == [rounds] * 2
        finally:
            status = server.status()
            server.request("POST", "/v1/admin/jobs/job/cancel", bearer=server.admin_token)
    assert (status["status"], status["updates"], status["tasks"]["expired"]) == ("finished", 3 * rounds, 0)
    assert status["funnel"]["task"] == 3 * rounds and status["funnel"]["token_expired"] >= 4
    assert len(server.events("keys_changed")) >= 3


def test_an_upload_in_parts_goes_on_where_its_token_expired(tmp_path, provider):
    class Slow(device.HttpTransport):
        def send(self, request, abort):
            if request.method == "PUT":
                offsets.append(int(request.path.partition("offset=")[2]))
                time.sleep(SECONDS if len(offsets) == 3 else 0)
            return super().send(request, abort)

    offsets = []
    redpoll.export(torch.nn.Linear(999, 600), torch.zeros(2, 999), loss="cross_entropy").save(
        tmp_path / "m.redpoll"
    )
    job = write_job(tmp_path, "model = 'm.redpoll'\nfederation = {rounds = 1, concurrency = 1}\n[devices]\n")
    job.write_text(job.read_text() + provider.job_keys())
    data = np.ones((4, 999), np.float32), np.arange(4)
    with Server(tmp_path, job) as server:
        outcome = device.run(
            Slow(server.url), "job", data, token=lambda: provider.token("ann", SECONDS), state=False
        )
        assert outcome.accepted == 1 and server.status()["funnel"]["token_expired"] >= 1
    assert offsets == sorted(offsets) and offsets[2] == offsets[3] > 0


def test_a_python_device_ends_with_the_reason_and_sends_its_update_later(tmp_path, provider, points):
    def run(token):
        return device.run(url, "job", points, token=token, state=tmp_path / "phone", longest_wait=0.02)

    def signed_out():
        raise LookupError("the user has signed out")

    def through_an_outage():
        if next(attempts) < 20:
            raise ConnectionError("no network")
        return provider.token("ann")

    attempts = itertools.count()
    with Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys(), rounds=1)) as server:
        await_keys(server)
        with proxy(server.port, outlasting("/update")) as url:
            only = provider.token("ann", SECONDS)
            with pytest.raises(device.DeviceError, match="the JWT has expired"):
                run(lambda: only)
            with pytest.raises(LookupError, match="signed out"):
                run(signed_out)
            with pytest.raises(TypeError, match="the token"):
                run(lambda: None)
            assert run(through_an_outage).accepted == 1
        assert server.status()["funnel"]["task"] == 1


def test_the_command_takes_its_token_from_a_pipe(tmp_path, provider, points):
    with Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys(), rounds=1)) as server:
        command = [
            BINARY,
            "device",
            "--server",
            server.url,
            "--job",
            "job",
            "--data",
            tmp_path / "points.csv",
        ]
        options = ["--no-state", "--token-file", "/dev/stdin"]
        subprocess.run([*command, *options], input=provider.token("ann"), text=True, timeout=60, check=True)
        assert server.status()["updates"] == 1


def test_a_page_renews_its_token_and_ends_when_it_has_none(tmp_path, provider):
    script = """async ([server, tokens]) => {
      const { Device } = await import("./redpoll/index.js");
      const data = () => ({
        inputs: [{shape: [2, 2], data: Float32Array.of(0, 1, 1, 1)}],
        labels: [{shape: [2], data: Int32Array.of(1, 0)}],
      });
      const run = (token) => new Device({server, job: "job", data, token, longestWaitMs: 50}).run();
      const signedOut = () => Promise.reject(new Error("signed out"));
      const failure = await run(signedOut).catch((error) => error.message);
      return [failure, (await run(async () => (await fetch(tokens)).text())).accepted];
    }"""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "redpoll").symlink_to(LIBRARY)
    with site(tmp_path / "site") as origin, chromium() as browser:
        job = xor_job(tmp_path, devices=provider.job_keys() + f"origins = ['{origin}']", rounds=2)
        with Server(tmp_path, job) as server, proxy(server.port, outlasting("/weights/", "/update")) as url:
            page = browser.new_page()
            page.goto(origin)
            failure, accepted = page.evaluate(script, [url, provider.token_url("ann", SECONDS)])
            assert ("signed out" in failure, accepted) == (True, 2)
            assert server.status()["funnel"]["token_expired"] >= 2
