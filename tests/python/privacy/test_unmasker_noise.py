"""A real unmasker under vouched terms: a BLT's noise, the least noise, and each device's turns."""

import itertools
import json
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from command import Command
from masking import Unmasker, mask_of, seal, send_packed, with_checksum
from serving import Device, wait_for, write_job

DECAYS, SCALES = np.array([0.875, 0.25]), np.array([0.25, 0.125])
TASKS = itertools.count()
JOB = """model = "builtin:xor"
[devices]
access = "open"
[federation]
rounds = 4
concurrency = 2
[privacy]
clip_norm = 1
delta = 1e-6
noise_multiplier = 3
max_participations = 2
min_separation = 2
"""


@pytest.fixture
def unmasker(tmp_path):
    with Unmasker(tmp_path) as started:
        yield started


def terms_of(unmasker, **changes):
    """They have more numbers than one stored part."""
    terms = {"job_id": "one", "unmasker_key": unmasker.key, "threshold": 2, "narrow": 70_000, "ring_bits": 64}
    terms |= {"wide": 0, "deviation": 3000, "tree_height": 0, "sensitivity": 1000.0, "block": 4}
    terms |= {"decays": [int(x * 2**40) for x in DECAYS], "scales": [int(x * 2**40) for x in SCALES]}
    return terms | {"max_participations": 100, "min_separation": 1} | changes


def strategy_matrix(rounds):
    first = [1, *((SCALES * DECAYS**age).sum() for age in range(rounds - 1))]
    return np.array([[first[i - j] if i >= j else 0 for j in range(rounds)] for i in range(rounds)])


def round_of(terms, devices="ab", is_old=False):
    """Its seeds, and the sum of their masks."""
    seeds = [(next(TASKS), os.urandom(32), device) for device in devices]
    sealed = [(task, seal(seed, terms, task, None if is_old else one), one) for task, seed, one in seeds]
    return sealed, sum(mask_of(seed, terms) for _, seed, _ in seeds)


def noise_in(reply, masks):
    assert reply.status == 200, reply.body
    return (np.frombuffer(reply.body, np.uint64) - masks).view(np.int64)


def kill_and_start(server):
    server.stop(signal.SIGKILL)
    server.start()


def sql(unmasker, statement):
    with closing(sqlite3.connect(unmasker.state / "unmasker.db")) as vault, vault:
        return vault.execute(statement).fetchall()


def on_disk(unmasker):
    return b"".join(path.read_bytes() for path in unmasker.state.iterdir() if path.is_file())


def assert_is_blt_noise(noise):
    """Of six rounds in blocks of four. An entry of the covariance has a deviation of at most 0.007."""
    inverse = np.zeros((6, 6))
    inverse[:4, :4], inverse[4:, 4:] = (np.linalg.inv(strategy_matrix(size)) for size in (4, 2))
    np.testing.assert_allclose(np.cov(np.array(noise) / 3000), inverse @ inverse.T, atol=0.035)


def test_its_noise_is_the_blts_and_is_drawn_once_through_kills(unmasker):
    terms, noise, before = terms_of(unmasker), [], None
    for _ in range(6):
        seeds, masks = round_of(terms)
        reply = unmasker.ask("release", terms, seeds)
        kill_and_start(unmasker)
        assert unmasker.ask("release", terms, seeds[::-1]).body == reply.body
        assert before is None or unmasker.ask("release", terms, before).reason == "reused_seed"
        noise.append(noise_in(reply, masks))
        before = seeds
    assert_is_blt_noise(noise)
    # Each stored part has noise of its own.
    assert abs(np.corrcoef(noise[0][:4000], noise[0][65536:69536])[0, 1]) < 0.08


def test_a_kill_during_a_release_leaves_the_buffers_whole(unmasker):
    terms, noise = terms_of(unmasker, narrow=300_000), []

    def ask(seeds):
        with suppress(Exception):
            unmasker.ask("release", terms, seeds)

    for number in range(6):
        seeds, masks = round_of(terms)
        asking = threading.Thread(target=ask, args=[seeds])
        asking.start()
        time.sleep(0.005 + 0.015 * number)
        kill_and_start(unmasker)
        asking.join()
        noise.append(noise_in(unmasker.ask("release", terms, seeds), masks))
    assert_is_blt_noise(noise)


def test_earlier_buffers_and_answers_are_wiped_and_so_are_those_of_a_blocks_end(unmasker):
    terms, earlier = terms_of(unmasker, narrow=500), []
    for number in range(1, 5):
        assert unmasker.ask("release", terms, round_of(terms)[0]).status == 200
        disk = on_disk(unmasker)
        stored = [part[:64] for (part,) in sql(unmasker, "SELECT bytes FROM noise")]
        assert len(stored) == (1 if number == 4 else 2)
        assert all(part in disk for part in stored) and not any(part in disk for part in earlier)
        earlier += stored


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE noise SET bytes = zeroblob(length(bytes)) WHERE kind = 0 AND first > 0",
        "DELETE FROM noise WHERE kind = 0 AND first > 0",
        "DELETE FROM noise",
        "UPDATE noise SET round = 7",
    ],
)
def test_damaged_buffers_are_an_error_and_change_nothing(unmasker, damage):
    terms = terms_of(unmasker)
    assert unmasker.ask("release", terms, round_of(terms)[0]).status == 200
    unmasker.stop()
    sql(unmasker, damage)
    damaged = sql(unmasker, "SELECT * FROM noise")
    unmasker.start()
    reply = unmasker.ask("release", terms, round_of(terms)[0])
    assert reply.status == 503 and b"noise of round 1 is damaged" in reply.body
    other = terms_of(unmasker, job_id="two")
    assert unmasker.ask("check", other, round_of(other)[0]).json["objections"] == [None, None]
    assert sql(unmasker, "SELECT * FROM noise") == damaged


def test_a_seed_is_bound_to_each_vouched_term_and_to_its_device(unmasker):
    terms = terms_of(unmasker, narrow=8)
    seeds, _ = round_of(terms)
    changes = {"sensitivity": 999.0, "block": 5, "max_participations": 101, "min_separation": 2}
    changes |= {"decays": [2**40, 2**40], "scales": [1, 1]}
    for name, value in changes.items():
        assert unmasker.ask("release", terms | {name: value}, seeds).reason == "foreign_seed"
    unvouched = {name: value for name, value in terms.items() if name not in changes}
    assert unmasker.ask("release", unvouched, seeds).reason == "foreign_seed"
    assert unmasker.ask("release", terms, [seeds[0], (*seeds[1][:2], "c")]).reason == "foreign_seed"
    for wrong in [{"scales": [2**40, 2**40]}, {"tree_height": 1}, {"deviation": 0}, {"min_separation": 0}]:
        assert unmasker.ask("release", terms | wrong, seeds).status == 400
    assert unmasker.ask("release", terms, [seed[:2] for seed in seeds]).status == 400
    assert unmasker.ask("release", terms, seeds).status == 200


def test_it_keeps_each_device_to_the_limits_by_its_own_count(unmasker):
    terms = terms_of(unmasker, narrow=8, max_participations=2, min_separation=2)

    def outcome(devices):
        reply = unmasker.ask("release", terms, round_of(terms, devices)[0])
        return "released" if reply.status == 200 else reply.reason

    held_back, _ = round_of(terms, "ac")
    assert unmasker.ask("check", terms, held_back).json["objections"] == [None, None]
    assert [outcome("aa"), outcome("ab")] == ["over_limit", "released"]
    kill_and_start(unmasker)
    assert unmasker.ask("release", terms, held_back).reason == "over_limit"
    too_soon, fresh = unmasker.ask("check", terms, round_of(terms, "bc")[0]).json["objections"]
    assert (too_soon["reason"], fresh) == ("over_limit", None)
    assert [outcome(devices) for devices in ("cd", "ab", "ef", "gh")] == ["released"] * 4
    assert [outcome("ai"), outcome("ci")] == ["over_limit", "released"]


@pytest.mark.parametrize("mechanism", ["blt", "tree"])
def test_the_least_noise_allows_for_the_mechanisms_sensitivity(tmp_path, mechanism):
    squares = (strategy_matrix(4)[:, 0] ** 2).sum() if mechanism == "blt" else 4
    tree = {"decays": [], "scales": [], "block": 0, "tree_height": 3} if mechanism == "tree" else {}
    with Unmasker(tmp_path, "--min-noise", 2) as unmasker:
        least = 2 * 1000 * squares**0.5
        terms = terms_of(unmasker, narrow=8, deviation=int(least) + 2, **tree)
        assert unmasker.ask("release", terms, round_of(terms)[0]).status == 200
        unvouched = {name: value for name, value in terms.items() if name != "sensitivity"}
        for less in [terms | {"deviation": int(least) - 1}, terms | {"wide": 1}, unvouched]:
            assert unmasker.ask("check", less, []).reason == "too_little_noise"
            assert unmasker.ask("release", less, round_of(terms)[0]).reason == "too_little_noise"
        assert unmasker.ask("release", terms, round_of(terms, is_old=True)[0]).reason == "old_device"


def send_zeros_as_an_old_device(server, name):
    device = Device(server, name)
    task = device.task()
    terms, seed = task["config"]["upload"]["masking"], os.urandom(32)
    return send_packed(
        device, task, with_checksum(seal(seed, terms, task["id"]) + mask_of(seed, terms).tobytes())
    )


def test_old_devices_take_part_unless_the_unmasker_insists_on_noise(tmp_path, unmasker):
    with unmasker.server(tmp_path, write_job(tmp_path, JOB + unmasker.table(threshold=2))) as server:
        assert [send_zeros_as_an_old_device(server, name).status for name in "ab"] == [200, 200]
        wait_for(lambda: server.status()["version"] == 1)
        assert sql(unmasker, "SELECT DISTINCT round FROM noise") == [(1,)]
        unmasker.arguments = ("--min-noise", 1)
        kill_and_start(unmasker)
        names = map(str, itertools.count())
        reply = wait_for(
            lambda: (one := send_zeros_as_an_old_device(server, next(names))).status != 503 and one
        )
        assert reply.status == 422 and b"update the app" in reply.body
        unmasker.arguments = ("--min-noise", 3)
        kill_and_start(unmasker)
        kill_and_start(server)
        wait_for(lambda: "insists on a noise multiplier of 3" in (server.status()["unmasker_trouble"] or ""))


def test_it_forgets_an_ended_jobs_noise_but_not_its_rounds_and_turns(unmasker):
    terms = terms_of(unmasker, max_participations=1)
    first, masks = round_of(terms)
    before = noise_in(unmasker.ask("release", terms, first), masks)
    stored = [part[:64] for (part,) in sql(unmasker, "SELECT bytes FROM noise")]
    assert [unmasker.ask(f"forget?rounds={wrong}", terms).status for wrong in ("", "-1", "1x")] == [400] * 3
    # As from a replica that has not heard that the job went on.
    assert unmasker.ask("forget?rounds=0", terms).status == 200
    assert (noise_in(unmasker.ask("release", terms, first), masks) == before).all()
    assert unmasker.ask("forget?rounds=1", terms).status == 200
    assert stored and not any(part in on_disk(unmasker) for part in stored)
    kill_and_start(unmasker)
    assert unmasker.ask("release", terms, first).reason == "reused_seed"
    assert unmasker.ask("release", terms, round_of(terms, "ac")[0]).reason == "over_limit"
    noise = [before]
    for devices in ("cd", "ef"):
        seeds, masks = round_of(terms, devices)
        noise.append(noise_in(unmasker.ask("release", terms, seeds), masks))
    inverse = np.eye(3)
    inverse[1:, 1:] = np.linalg.inv(strategy_matrix(2))
    np.testing.assert_allclose(np.cov(np.array(noise) / 3000), inverse @ inverse.T, atol=0.035)


@pytest.mark.parametrize("ending", [["cancel", "job"], ["set", "job", "federation.rounds=1"]])
def test_a_server_has_the_noise_forgotten_when_a_job_ends_early(tmp_path, unmasker, ending):
    with unmasker.server(tmp_path, write_job(tmp_path, JOB + unmasker.table(threshold=2))) as server:
        assert [send_zeros_as_an_old_device(server, name).status for name in "ab"] == [200, 200]
        wait_for(lambda: server.status()["version"] == 1)
        assert sql(unmasker, "SELECT count(*) FROM noise") == [(2,)]
        server.job(*ending)
        wait_for(lambda: sql(unmasker, "SELECT count(*) FROM noise") == [(0,)], 10)
        if ending[0] == "set":
            server.job("set", "job", "federation.rounds=4")
            assert [send_zeros_as_an_old_device(server, name).status for name in "cd"] == [200, 200]
            wait_for(lambda: server.status()["version"] == 2)


def serve_command(folder, job, unmasker):
    options = ["--state", "state", "--listen", "127.0.0.1:0", "--unmasker-token-file", unmasker.token_file]
    return ["serve", write_job(folder, job), *options]


def test_a_job_with_too_little_noise_does_not_start(tmp_path, redpoll_command):
    cli = Command(redpoll_command, tmp_path)
    with Unmasker(tmp_path, "--min-noise", 3) as unmasker:
        serve = serve_command(tmp_path, JOB + unmasker.table(threshold=2), unmasker)
        cli.refuses(*serve, saying=["masking.unmasker", "multiplier of 3", "privacy.noise_multiplier"])
        cli.refuses(*serve, "--set", "masking.adds_noise=false", saying=["masking.adds_noise"])


@contextmanager
def earlier_unmasker():
    """As release 0.1.0 answers: it takes any terms under /v1, and has no other route."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            error = {"reason": "no_such_route", "message": "this is an unmasker, and has no such route"}
            status, answer = (
                (200, {"objections": []}) if self.path == "/v1/check" else (404, {"error": error})
            )
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_unmasker_of_an_earlier_release_is_refused_with_a_remedy(tmp_path, redpoll_command, unmasker):
    with earlier_unmasker() as url:
        serve = serve_command(tmp_path, JOB + unmasker.table(unmasker=url, threshold=2), unmasker)
        Command(redpoll_command, tmp_path).refuses(*serve, saying=["earlier release", "adds_noise = false"])
        with unmasker.server(tmp_path, serve[1], "--set", "masking.adds_noise=false") as server:
            assert server.status()["status"] == "running"
