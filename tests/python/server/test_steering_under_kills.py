"""A job is changed, rolled back, extended, published and deleted, as devices work and servers are killed."""

import http.client
import random
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest

import redpoll
from cluster import Nginx, replicas
from marks import slow
from operating import xor_job
from serving import Device, Server, wait_for
from steering import ask, done, events, weights_at

DEVICES = 3
ENDLESS = 100_000
SERVER_RATE = 8  # times the devices' rate, in every change


class Patient(Server):
    """Repeats each request to a server, or to a balancer, until it is answered."""

    def __init__(self, front):
        self.connect, self.admin_token = front.connect, front.admin_token

    def request(self, *arguments, **options):
        def attempt():
            with suppress(OSError, http.client.HTTPException):
                reply = Server.request(self, *arguments, **options)
                return reply.status < 500 and reply

        return wait_for(attempt, 120)


def work(server, number, acknowledged, is_over):
    """Goes on through the job's ends, until it is deleted."""
    device = Device(server, str(number))
    while not is_over.is_set() and (reply := device.check_in()).status != 404:
        time.sleep(0.01)
        if task := reply.json.get("task"):
            value = (1 + number + task["id"] % 5) / 64
            if device.contribute(value, task=task).json["outcome"] == "accepted":
                acknowledged.append((task["version"], task["local"]["learning_rate"], value))


def kill_at_random(servers, chance, is_over):
    kills = 0
    while not is_over.wait(chance.uniform(0.02, 0.2)):
        victim = chance.choice(servers)
        victim.stop(signal.SIGKILL)
        victim.start()
        kills += 1
    return kills


def give(order, *arguments):
    """A client that finds no server at all fails at once, and has sent no order."""

    def attempt():
        try:
            return [order("job", *arguments)]
        except OSError as error:
            assert "job events" not in str(error)

    return wait_for(attempt, 120)[0]


def steer(admin, server, chance, repeats):
    """The kinds of the events that its orders must have made."""
    kinds = []
    for number in range(repeats):
        seen = server.status()["rounds"]
        wait_for(lambda seen=seen: server.status()["rounds"] > seen + 1, 120)
        rate = (2 + number) / 128
        give(admin.set, {"local.learning_rate": rate, "federation.server_learning_rate": SERVER_RATE * rate})
        time.sleep(chance.uniform(0, 0.1))
        give(admin.rollback, chance.randrange(server.status()["version"]))
        give(admin.pause)
        give(admin.set, {"federation.rounds": server.status()["rounds"] + 3})
        give(admin.resume)
        wait_for(lambda: server.status()["status"] == "finished", 120)
        give(admin.publish, "latest")
        kinds += ["set", "rollback", "pause", "set", "resume", "publish"]
        if number + 1 < repeats:
            assert give(admin.set, {"federation.rounds": ENDLESS}).details["detail"]["reopened"]
            kinds.append("set")
    return kinds


def check_history(server, acknowledged):
    """Each version is the one before plus the mean of just those updates, under one order's two rates."""
    by_version = defaultdict(list)
    for version, *update in acknowledged:
        by_version[version].append(update)
    rollbacks = {one["version"]: one["detail"] for one in events(server) if one["kind"] == "rollback"}
    history = done(ask(server, "GET", "/rounds?limit=10000"))["rounds"]
    weights = [weights_at(server, entry["round"]) for entry in history]
    for version in range(1, len(history)):
        updates = by_version.pop(version - 1, [])
        if version in rollbacks:
            assert rollbacks[version]["dropped_updates"] == len(updates)
            np.testing.assert_array_equal(weights[version], weights[rollbacks[version]["source"]])
            continue
        assert history[version]["updates"] == len(updates) == DEVICES
        (rate,) = {rate for rate, _ in updates}
        step = SERVER_RATE * rate * np.mean([value for _, value in updates])
        np.testing.assert_allclose(weights[version] - weights[version - 1], step, atol=2e-6)
    assert not by_version
    assert server.status()["rounds"] == len(history) - 1 - len(rollbacks)


@pytest.mark.parametrize("seed", [0, slow(1), slow(2)])
@pytest.mark.parametrize("store", ["sqlite", "replicas"])
def test_each_update_counts_once_and_each_event_happens_once(tmp_path, request, store, seed):
    keys = {"rounds": ENDLESS, "concurrency": DEVICES, "keep_versions": ENDLESS}
    job = xor_job(tmp_path, more="[local]\nlearning_rate = 0.125", **keys)
    acknowledged, is_over = [], threading.Event()
    with ExitStack() as stack:
        if store == "sqlite":
            servers = [front := stack.enter_context(Server(tmp_path, job))]
        else:
            servers = stack.enter_context(replicas(tmp_path, 3, request.getfixturevalue("database"), job))
            front = stack.enter_context(Nginx(servers))
        server, admin = Patient(front), redpoll.Admin(front.url, token=front.admin_token)
        pool = stack.enter_context(ThreadPoolExecutor(DEVICES + 1))
        stack.callback(is_over.set)
        devices = [pool.submit(work, server, number, acknowledged, is_over) for number in range(DEVICES)]
        wait_for(lambda: acknowledged)
        killer = pool.submit(kill_at_random, servers, random.Random(seed), is_over)

        kinds = steer(admin, server, random.Random(seed), repeats=6 if store == "sqlite" else 3)
        assert [(one["number"], one["kind"]) for one in events(server)] == list(enumerate(kinds, 1))
        status = server.status()
        assert status["published"]["version"] == status["version"]
        wait_for(lambda: len(acknowledged) >= status["updates"], 120)
        assert len(acknowledged) == status["updates"]
        check_history(server, acknowledged)

        give(admin.delete)
        assert ask(server, "GET").status == 404
        assert [device.result(120) for device in devices] == [None] * DEVICES
        is_over.set()
        assert killer.result() >= 5
