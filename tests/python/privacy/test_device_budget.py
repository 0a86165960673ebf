"""A device's own count of its turns and its spend, with real servers and unmaskers."""

import json
import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dp_accounting import gaussian_mechanism

from command import write_points
from correlated import strategy_matrix
from devices import running
from masking import Unmasker
from provider import Provider
from redpoll import device
from serving import Server, wait_for, write_job

X = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
Y = np.arange(8) % 2
DELTA = 1e-5


def job_file(folder, name="job", rounds=3, devices=1, more="", **privacy):
    """A `clip_norm` of 0 leaves privacy out."""
    keys = {"clip_norm": 1, "delta": DELTA, "max_participations": rounds, "min_separation": 1} | privacy
    keys = keys if "epsilon" in keys else {"noise_multiplier": 4} | keys
    text = f'name = "{name}"\nmodel = "builtin:xor"\n[devices]\naccess = "open"\n'
    text += f"[federation]\nrounds = {rounds}\nconcurrency = {devices}\n"
    if privacy.get("clip_norm") != 0:
        text += "[privacy]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return write_job(folder, text + more, f"{name}.toml")


def googles_epsilon(noise, times=1):
    return gaussian_mechanism.get_epsilon_gaussian(noise / times**0.5, DELTA)


@pytest.fixture
def unmasker(tmp_path):
    with Unmasker(tmp_path) as started:
        yield started


class Wire:
    """It counts the updates that leave. It may change each task's config, and lose or answer each update."""

    def __init__(self, server, change=None, on_update=None):
        self.http, self.change, self.on_update, self.updates = (
            device.HttpTransport(server.url),
            change,
            on_update,
            [],
        )

    def send(self, request, abort_signal):
        if request.method == "PUT":
            self.updates.append(request.body)
            if self.on_update and (response := self.on_update(request)):
                return response
        response = self.http.send(request, abort_signal)
        offer = json.loads(response.body) if request.path.endswith("/check-in") else {}
        if self.change and "task" in offer:
            self.change(offer["task"]["config"])
            response.body = json.dumps(offer).encode()
        return response


def runner_of(folder, server, name="a", job="job", **options):
    options = {"state": folder / name, "delta": DELTA, "longest_wait": 0.01} | options
    return device.Runner(job, (X, Y), server=getattr(server, "url", server), device_id=name, **options)


def once(*arguments, **options):
    with runner_of(*arguments, **options) as runner:
        return runner.run_once()


def to_the_end(*arguments, **options):
    with runner_of(*arguments, **options) as runner:
        return runner.run()


def take_turns(folder, server, rounds, **options):
    """`rounds` has the names of each round's devices. Gives each one's latest outcome."""
    outcomes = {}
    for version, names in enumerate(rounds, 1):
        for name in names:
            outcomes[name] = once(folder, server, name, **options)
            assert outcomes[name].accepted == 1, outcomes[name]
        wait_for(lambda version=version: server.status()["version"] == version)
    return outcomes


@pytest.mark.parametrize(
    ("is_masked", "keys", "more"),
    [
        (False, {}, ""),
        (False, {"mechanism": "tree"}, ""),
        (True, {}, ""),
        (True, {"clipping": "adaptive"}, ""),
        (True, {}, '[compression]\nupload = "int8"\n'),
    ],
)
def test_the_jobs_own_epsilon_allows_all_its_turns(tmp_path, unmasker, is_masked, keys, more):
    more += unmasker.table(threshold=2) if is_masked else ""
    job = job_file(
        tmp_path, rounds=6, devices=2, more=more, epsilon=3, max_participations=3, min_separation=2, **keys
    )
    pinned = {"unmasker_key": unmasker.key} if is_masked else {}
    with unmasker.server(tmp_path, job) as server:
        outcomes = take_turns(tmp_path, server, ["ab", "cd", "ab", "cd", "ab", "ef"], max_epsilon=3, **pinned)
        claimed = server.status()["privacy"]["epsilon"]
    assert (outcomes["a"].turns, outcomes["c"].turns) == (3, 2)
    assert outcomes["a"].epsilon == pytest.approx(claimed, rel=5e-3)
    assert 0 < outcomes["c"].epsilon < outcomes["a"].epsilon <= claimed * (1 + 1e-9)


def test_it_stops_at_max_epsilon_over_all_jobs_in_its_default_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    jobs = [
        job_file(tmp_path, f"job{number}", rounds=1, noise_multiplier=4 + number / 1e9) for number in range(3)
    ]
    options = {"state": None, "max_epsilon": googles_epsilon(4, 2.5)}
    with Server(tmp_path, *jobs) as server:
        for number in range(2):
            outcome = to_the_end(tmp_path, server, job=f"job{number}", **options)
            assert (outcome.accepted, outcome.epsilon) == (1, pytest.approx(googles_epsilon(4, number + 1)))
        outcome = to_the_end(tmp_path, server, job="job2", **options)
        assert (outcome.ending, outcome.reason, outcome.turns) == ("finished", "privacy_limit", 2)
        assert "max_epsilon" in outcome.error
        status = server.status("job2")
        assert (status["funnel"]["declined_privacy_limit"], status["bytes_up"]) == (1, 0)
        assert to_the_end(tmp_path, server, "another", job="job2", **options).accepted == 1


def test_a_statistics_job_counts_too(tmp_path, unmasker):
    text = 'name = "measure"\n[devices]\naccess = "open"\n[federation]\nupdates_per_round = 30\n'
    text += '[data]\nfeatures = ["age"]\n[statistics]\nbounds = {age = [0, 100]}\n'
    text += f"[privacy]\nepsilon = 8\ndelta = {DELTA}\n{unmasker.table()}"
    options = {"unmasker_key": unmasker.key, "max_epsilon": 8, "delta": DELTA, "state": tmp_path / "a"}
    with unmasker.server(tmp_path, write_job(tmp_path, text, "measure.toml"), job_file(tmp_path)) as server:
        with device.Runner("measure", [{"age": 30}], server=server.url, device_id="a", **options) as runner:
            outcome = runner.run_once()
        assert (outcome.accepted, outcome.epsilon) == (1, pytest.approx(8, rel=5e-3))
        assert to_the_end(tmp_path, server, max_epsilon=8).reason == "privacy_limit"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_users_devices_and_the_unmasker_agree_through_surplus_and_kills(tmp_path, unmasker, mode):
    provider = Provider()
    (tmp_path / "keys.json").write_text(json.dumps({"keys": provider.keys}))
    job = job_file(
        tmp_path,
        rounds=8,
        devices=4,
        epsilon=3,
        max_participations=4,
        min_separation=2,
        more=unmasker.table(threshold=2),
    )
    text = job.read_text().replace('access = "open"\n', provider.job_keys("keys.json"))
    job.write_text(text.replace("[privacy]", f'mode = "{mode}"\nupdates_per_round = 2\n[privacy]'))
    options = {"unmasker_key": unmasker.key, "max_epsilon": 3, "longest_wait": 0.05, "server_timeout": 30}
    with unmasker.server(tmp_path, job) as server, ThreadPoolExecutor(8) as pool:
        runs = [
            pool.submit(to_the_end, tmp_path, server, name, token=provider.token(f"user-{name}"), **options)
            for name in "abcdefgh"
        ]
        for version, victim in [(2, unmasker), (4, server)]:
            wait_for(lambda version=version: server.status()["version"] >= version)
            victim.stop(signal.SIGKILL)
            victim.start()
        outcomes = [run.result() for run in runs]
        status = server.status()
    assert (status["version"], status["tasks"]["misshapen"], sum(one.declined for one in outcomes)) == (
        8,
        0,
        0,
    )
    assert 0 < max(one.epsilon for one in outcomes) <= 3


def test_the_spend_outlasts_the_records_of_its_job(tmp_path):
    with Server(tmp_path, job_file(tmp_path, rounds=1)) as server:
        to_the_end(tmp_path, server)
        for number in range(40):
            with runner_of(tmp_path, server, job=f"other-{number}") as runner:
                assert runner.outcome.epsilon == pytest.approx(googles_epsilon(4))


def test_jobs_beyond_those_that_it_lists_count_with_all_their_turns(tmp_path):
    numbers = iter(range(1000))

    def as_another_job(config):
        config["guarantee"] |= {"noise_multiplier": 40 + next(numbers) / 1e9, "squared_sensitivity": 1e9}
        config["guarantee"] |= {"decays": [], "scales": [], "block": 1, "max_participations": 5}

    with Server(tmp_path, job_file(tmp_path, rounds=260)) as server:
        outcome = to_the_end(tmp_path, Wire(server, as_another_job))
    assert (outcome.turns, outcome.epsilon) == (260, pytest.approx(googles_epsilon(40, 256 + 4 * 5)))


def test_max_turns_holds_in_any_job_and_max_epsilon_declines_one_without_privacy(tmp_path, redpoll_command):
    write_points(tmp_path / "points.csv", 20)
    with Server(tmp_path, job_file(tmp_path, clip_norm=0)) as server, running(tmp_path) as start:
        data = ["--data", tmp_path / "points.csv", "--max-wait", 0.01]
        error = start(server.url, "a", *data, "--max-epsilon", 8, "--delta", DELTA).wait(1)["error"]
        assert "states no differential privacy" in error and server.status()["bytes_up"] == 0
        for accepted in (2, 0):
            report = start(server.url, "b", *data, "--max-turns", 2).wait()
            assert (report["accepted"], report["turns"], report["reason"]) == (accepted, 2, "privacy_limit")
        with pytest.raises(device.DeviceError, match="keeps state"):
            to_the_end(tmp_path, server, "c", state=False, max_turns=2)


@pytest.mark.parametrize(
    ("limit", "turns", "ending"),
    [({"max_participations": 2}, 2, "finished"), ({"min_separation": 2}, 1, "not_yet")],
)
def test_it_declines_beyond_the_limits_that_the_job_states(tmp_path, limit, turns, ending):
    with Server(tmp_path, job_file(tmp_path)) as server:
        wire = Wire(server, lambda config: config["guarantee"].update(limit))
        outcomes = [once(tmp_path, wire) for _ in range(turns + 1)]
    assert [one.accepted for one in outcomes] == [1] * turns + [0]
    assert (len(wire.updates), outcomes[-1].ending) == (turns, ending)
    assert next(iter(limit)) in outcomes[-1].error


KILLED_AS_IT_SENDS = """
import os, sys, numpy as np
from redpoll import device
class Wire(device.HttpTransport):
    def send(self, request, abort_signal):
        if request.method == "PUT":
            os.kill(os.getpid(), 9)
        return super().send(request, abort_signal)
data = np.ones((8, 2), np.float32), np.arange(8) % 2
device.Runner("job", data, server=Wire(sys.argv[1]), state=sys.argv[2], device_id="a").run()
"""


def test_a_turn_is_stored_before_it_leaves_and_counts_once(tmp_path):
    with Server(tmp_path, job_file(tmp_path, rounds=1)) as server:
        killed = subprocess.run(
            [sys.executable, "-c", KILLED_AS_IT_SENDS, server.url, tmp_path / "a"], check=False
        )
        assert killed.returncode == -signal.SIGKILL
        wire = Wire(server, on_update=lambda _: device.Response(503))
        with runner_of(tmp_path, wire) as runner:
            assert (runner.outcome.turns, runner.outcome.epsilon) == (1, pytest.approx(googles_epsilon(4)))
            wait_for(lambda: runner.run_once() and len(wire.updates) >= 3)
        server.stop(signal.SIGKILL)
        server.start()
        outcome = to_the_end(tmp_path, server, max_turns=1)
    assert (outcome.accepted, outcome.turns, outcome.epsilon) == (1, 1, pytest.approx(googles_epsilon(4)))


def test_an_update_that_cannot_be_counted_does_not_leave(tmp_path):
    def fill_the_disk(*_):
        (tmp_path / "a" / "spend-copy.record").mkdir(exist_ok=True)
        return X, Y

    class Source:
        def get_dataset(self, *_):
            return fill_the_disk()

    with Server(tmp_path, job_file(tmp_path)) as server:
        wire = Wire(server)
        with pytest.raises(device.DeviceError, match="cannot store its count"):
            device.Runner("job", Source(), server=wire, state=tmp_path / "a").run()
        assert (wire.updates, server.status()["funnel"]["declined_disk"]) == ([], 1)


def test_damage_does_not_reset_the_count(tmp_path):
    def damage(*names):
        for name in names:
            (tmp_path / "a" / f"{name}.record").write_bytes(b"\0" * 200)

    with Server(tmp_path, job_file(tmp_path, rounds=4)) as server:
        for turns, name in enumerate(["spend", "spend-copy"], 1):
            spent = once(tmp_path, server).epsilon
            damage(name)
            with runner_of(tmp_path, server) as runner:
                assert (runner.outcome.turns, runner.outcome.epsilon) == (turns, spent)
        damage("spend", "spend-copy")
        for limit in ({"max_epsilon": 1000}, {"max_turns": 1000}):
            outcome = to_the_end(tmp_path, server, **limit)
            assert (outcome.accepted, outcome.epsilon, "is damaged" in outcome.error) == (0, math.inf, True)
        outcome = once(tmp_path, server)
        assert (outcome.accepted, outcome.epsilon) == (1, math.inf)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_only_a_trusted_server_can_say_that_an_update_was_not_used(tmp_path, unmasker, is_pinned):
    job = job_file(tmp_path, devices=2, max_participations=2, more=unmasker.table(threshold=2))
    pinned = {"unmasker_key": unmasker.key} if is_pinned else {}
    with unmasker.server(tmp_path, job) as server:
        wire = Wire(server, on_update=lambda _: device.Response(200, body=b'{"outcome": "surplus"}'))
        spent = [once(tmp_path, wire, **pinned).epsilon for _ in range(4)]
    assert len(wire.updates) == 4
    # The unmasker lets no more than two of them into its sums.
    assert 0 < spent[0] < spent[1] == spent[3] if is_pinned else spent == [0] * 4


def test_a_pinned_device_counts_what_it_seals_and_not_what_the_server_says(tmp_path, unmasker):
    def flatter(config):
        config["guarantee"] |= {"noise_multiplier": 1e6, "squared_sensitivity": 1e-6, "rounds": 1, "block": 1}

    job = job_file(tmp_path, devices=2, max_participations=1, more=unmasker.table(threshold=2))
    with unmasker.server(tmp_path, job) as server:
        told_the_truth = once(tmp_path, server, unmasker_key=unmasker.key)
        flattered = once(tmp_path, Wire(server, flatter), "b", unmasker_key=unmasker.key)
    assert flattered.epsilon == told_the_truth.epsilon > 1.05 * googles_epsilon(4)


def test_a_pinned_device_counts_turns_that_share_a_node_of_a_tall_tree(tmp_path, unmasker):
    def heighten(config):
        config["upload"]["masking"]["tree_height"] = 3

    job = job_file(tmp_path, rounds=4, devices=2, mechanism="tree", more=unmasker.table(threshold=2))
    with unmasker.server(tmp_path, job) as server:
        wire = Wire(server, heighten, lambda _: device.Response(200, body=b'{"outcome": "surplus"}'))
        spent = [once(tmp_path, wire, unmasker_key=unmasker.key).epsilon for _ in range(4)]
    # In the first four rounds: nodes of 1, 2, 4 and 8 rounds, each with as many of the turns as it can hold.
    assert spent[-1] == pytest.approx(googles_epsilon(4, 4 * 1**2 + 2 * 2**2 + 4**2 + 4**2), rel=1e-4)


def test_a_pinned_device_counts_as_if_the_server_went_on_into_another_block(tmp_path, unmasker):
    limits = {"max_participations": 2, "min_separation": 16}
    job = job_file(tmp_path, rounds=17, devices=2, more=unmasker.table(threshold=2), **limits)
    with unmasker.server(tmp_path, job) as server:
        wire = Wire(server, on_update=lambda _: device.Response(200, body=b'{"outcome": "surplus"}'))
        spent = [once(tmp_path, wire, unmasker_key=unmasker.key).epsilon for _ in range(2)]
        strategy = strategy_matrix(server.status()["privacy"], 34)
    in_one_block, in_two = ((strategy[:, [0, second]].sum(1) ** 2).sum() for second in (16, 17))
    assert in_two > 1.2 * in_one_block
    assert spent[1] == pytest.approx(googles_epsilon(4, in_two), rel=1e-4)


def unvouch(config):
    del config["upload"]["masking"]["sensitivity"]


@pytest.mark.parametrize(
    ("change", "demand", "saying"),
    [
        (None, {"min_noise": 3.9}, "but the app demands 3.9"),
        (unvouch, {"min_noise": 1}, "noise from the unmasker"),
        (unvouch, {"max_epsilon": 100}, "noise from the unmasker"),
        (lambda config: config["upload"].update(clip_norm=1.001), {}, "larger than the sensitivity"),
        (lambda config: config["upload"].update(first_clip_norm=2), {}, "larger than the sensitivity"),
        (lambda config: config["upload"].update(private=False), {}, "larger than the sensitivity"),
        (lambda config: config["upload"]["masking"].update(deviation=9), {"min_noise": 1}, "app demands 1"),
        (lambda config: config["upload"]["masking"].update(scales=[2**41]), {}, "out of range"),
        (lambda config: config.pop("guarantee"), {}, "lacks its guarantee"),
    ],
)
def test_it_declines_noise_that_is_too_little_or_unfounded(tmp_path, unmasker, change, demand, saying):
    job = job_file(tmp_path, devices=2, max_participations=1, more=unmasker.table(threshold=2))
    with unmasker.server(tmp_path, job) as server:
        wire = Wire(server, change)
        with pytest.raises(device.DeviceError, match=saying):
            once(tmp_path, wire, unmasker_key=unmasker.key, **demand)
        assert not wire.updates
        assert once(tmp_path, server, unmasker_key=unmasker.key, min_noise=3).accepted == 1


@pytest.mark.parametrize(
    ("options", "saying"), [({"min_noise": 1}, "unmasker's key"), ({"max_epsilon": 1}, "needs a delta")]
)
def test_a_demand_that_could_not_be_kept_is_refused(options, saying):
    with pytest.raises(ValueError, match=saying):
        device.Runner("job", (X, Y), state=False, **options)
