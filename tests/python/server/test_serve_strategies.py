"""A strategy on real servers, with real devices."""

import contextlib
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import openapi
import redpoll
from command import Command
from masking import Unmasker
from redpoll import device
from served_strategies import Hoarder, Momentum, Program, Scaffold
from serving import BINARY, Device, Server, wait_for, write_job

JOB = """
model = "builtin:xor"
[local]
learning_rate = 0.1
batch_size = 8
[devices]
access = "open"
[federation]
weighting = "equal"
"""
PRIVACY = "[privacy]\nclip_norm = 1\ndelta = 1e-5\nnoise_multiplier = 10\nmin_separation = 1\n"


def examples_of(number):
    x = np.random.default_rng(number).normal(size=(12 + 9 * number, 2)).astype(np.float32)
    return x, (x[:, 0] * x[:, 1] > number / 10).astype(np.int64)


USERS = {f"u{number}": examples_of(number) for number in range(3)}


def job_in(folder, more="", rounds=5, concurrency=3):
    return write_job(folder, f"{JOB}rounds = {rounds}\nconcurrency = {concurrency}\n{more}")


@contextlib.contextmanager
def fleet(servers, **options):
    """Each user's device, on the servers in turn, until the job ends."""
    options |= {"longest_wait": 0.05, "server_timeout": 60}
    runners = [
        device.Runner("job", data, server=servers[number % len(servers)].url, device_id=user, **options)
        for number, (user, data) in enumerate(USERS.items())
    ]
    with ThreadPoolExecutor(len(runners)) as pool:
        runs = [pool.submit(runner.run) for runner in runners]
        try:
            yield
            assert [run.result(60).ending for run in runs] == ["finished"] * len(runs)
        finally:
            for runner in runners:
                runner.stop()


def survive(server, crashes):
    for left in reversed(range(crashes)):
        assert server.process.wait(60) == -signal.SIGKILL
        # It may crash again before it is seen to listen.
        (server.launch if left else server.start)()


def status_with(server, reason):
    wait_for(lambda: server.status()["reason"] == reason)
    reply = server.request("GET", "/v1/admin/jobs/job", bearer=server.admin_token)
    openapi.validate("GET", "/v1/admin/jobs/job", reply.status, reply.headers, reply.body)
    return reply.json


@pytest.fixture
def unmasker(tmp_path):
    with Unmasker(tmp_path, "--log-level", "debug") as started:
        yield started


@pytest.mark.parametrize("masks", [False, True])
def test_scaffold_is_served_as_it_is_simulated_over_crashes(tmp_path, unmasker, masks):
    job = job_in(tmp_path, unmasker.table() if masks else "")
    with Program(tmp_path, job, "Scaffold", unmasker_token_file=unmasker.token_file) as server:
        server.order("crash-inside-2", "crash-after-3", "crash-soon-4")
        with fleet([server], strategy=Scaffold()):
            survive(server, 3)
        simulated = redpoll.simulate(job, data=USERS, strategy=Scaffold())
        assert server.status()["model_sha256"] == simulated.model_sha256
        server.job("download", "job", "--out", tmp_path / "served.redpoll")
    assert [call["round"] for call in server.calls()][:6] == [1, 2, 2, 3, 3, 4]
    assert redpoll.load(tmp_path / "served.redpoll").state_dict().keys() == simulated.state_dict().keys()


@pytest.mark.parametrize("masks", [False, True])
def test_two_replicas_take_each_step_once(tmp_path, database, unmasker, masks):
    job = job_in(tmp_path, unmasker.table() if masks else "")
    shared = {"state": database, "unmasker_token_file": unmasker.token_file}
    one, two = (Program(tmp_path, job, "Scaffold", name, files=tmp_path / name, **shared) for name in "ab")
    with one, two:
        one.order("hold")
        with fleet([one, two], strategy=Scaffold()):
            wait_for(lambda: len(one.calls()) == 2)  # both are in the hook for round 1
            (tmp_path / "hold").unlink()
            wait_for(lambda: one.status()["rounds"] >= 2)
            two.stop(signal.SIGKILL)
            two.start()
        simulated = redpoll.simulate(job, data=USERS, strategy=Scaffold())
        assert one.status()["model_sha256"] == two.status()["model_sha256"] == simulated.model_sha256


@pytest.mark.parametrize("strategy", [Momentum, Hoarder])
def test_a_strategy_with_only_aggregate_serves_the_commands_devices(tmp_path, strategy):
    x, y = examples_of(9)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    job = job_in(tmp_path, '[simulation]\ndata = "data.npz"\ndevices = 3\n[evaluation]\ndata = "data.npz"')
    with Program(tmp_path, job, strategy.__name__) as server, contextlib.ExitStack() as stack:
        server.order("crash-inside-2", "crash-inside-3", "crash-inside-4")
        command = [BINARY, "device", "--server", server.url, "--job", "job", "--max-wait", "0.05"]
        for number in range(3):
            started = subprocess.Popen([*command, "--share-of", job, "--device-id", f"device-{number}"])
            stack.callback(stack.enter_context(started).kill)
        survive(server, 3)
        status = wait_for(lambda: (now := server.status())["scored_version"] == 5 and now)
    simulated = redpoll.simulate(job, strategy=strategy())
    assert (status["model_sha256"], status["accuracy"]) == (simulated.model_sha256, simulated.accuracy)
    assert simulated.model_sha256 != redpoll.simulate(job).model_sha256


def test_devices_without_the_strategy_decline_it_by_name(tmp_path):
    class Other(redpoll.Strategy):
        def train(self, task):
            raise AssertionError("it must not run")

    x, y = USERS["u0"]
    np.savez(tmp_path / "data.npz", x=x, y=y)
    with Program(tmp_path, job_in(tmp_path), "Scaffold") as server:
        for strategy in (None, Other()):
            with pytest.raises(device.DeviceError, match="strategy 'Scaffold'"):
                device.run(server.url, "job", (x, y), state=False, strategy=strategy)
        arguments = ["device", "--server", server.url, "--job", "job", "--data", "data.npz"]
        Command(BINARY, tmp_path).refuses(*arguments, saying=["strategy 'Scaffold'"])
        status = server.status()
    assert (status["reason"], status["funnel"]["declined_unsupported"]) == ("tasks_declined", 3)
    assert "needs Python devices with `strategy=` set to its strategy 'Scaffold'" in status["explanation"]


def test_an_exception_in_train_is_raised_on_the_device_and_its_text_stays_there(tmp_path):
    class Broken(Scaffold):
        name = "Scaffold"

        def train(self, task):
            raise KeyError("a secret")

    with Program(tmp_path, job_in(tmp_path), "Scaffold") as server:
        with pytest.raises(KeyError, match="a secret"):
            device.run(server.url, "job", USERS["u0"], strategy=Broken())
        status = server.status()
    assert status["funnel"]["declined_failed"] == 1
    assert "a secret" not in str(status)


def test_a_step_that_fails_pauses_the_job_and_the_same_round_closes_later(tmp_path):
    causes = {
        "raise": "aggregate raised ZeroDivisionError: no luck",
        "exit": "aggregate raised SystemExit: 3",
        "updates": "a server keeps only the sum",
        "nan": "numbers that are not finite",
        "shape": "the shape [1, ",
    }
    job = job_in(tmp_path)
    with Program(tmp_path, job, "Momentum") as server:
        server.order(*(f"{order}-{number}" for number, order in enumerate(causes, 1)))
        with fleet([server]):
            for number, cause in enumerate(causes.values(), 1):
                status = status_with(server, "step_failed")
                assert (status["status"], status["rounds"]) == ("paused", number - 1)
                assert f"round {number}: " in status["explanation"] and cause in status["explanation"]
                if number == 1:
                    server.stop()
                    assert server.start().job("status", "job")["explanation"] == status["explanation"]
                    time.sleep(1.5)
                    assert len(server.calls()) == 1
                server.job("resume", "job")
        simulated = redpoll.simulate(job, data=USERS, strategy=Momentum())
        assert server.status()["model_sha256"] == simulated.model_sha256
    assert 'raise ZeroDivisionError("no luck")' in server.events("hook_raised")[0]["traceback"]
    assert len(server.events("failed_step")) == len(causes)


def test_a_paused_masked_job_does_not_ask_the_unmasker_again(tmp_path, unmasker):
    job = job_in(tmp_path, unmasker.table(), rounds=1)
    with Program(tmp_path, job, "Momentum", unmasker_token_file=unmasker.token_file) as server:
        server.order("raise-1")
        with fleet([server]):
            status_with(server, "step_failed")
            time.sleep(1)
            server.stop()
            server.start()
            time.sleep(1)
            assert len(unmasker.events("released")) == 1
            server.job("resume", "job")
    assert len(unmasker.events("released")) == 2


@pytest.mark.parametrize("masks", [False, True])
def test_each_try_at_a_private_round_sees_the_same_noise(tmp_path, unmasker, masks):
    job = job_in(tmp_path, PRIVACY + (unmasker.table() if masks else ""), rounds=2)
    with Program(tmp_path, job, "Momentum", unmasker_token_file=unmasker.token_file) as server:
        server.order("crash-inside-1", "raise-1", "crash-after-2")
        with fleet([server]):
            survive(server, 1)
            status_with(server, "step_failed")
            server.job("resume", "job")
            survive(server, 1)
        server.job("download", "job", "--out", tmp_path / "served.redpoll")
    means = [call["mean"] for call in server.calls()]
    assert means == [means[0]] * 3 + [means[3]] * 2
    # No mean of clipped updates is so long, and the two rounds' noise is not the same.
    assert np.linalg.norm(means[0]) > 1 and np.linalg.norm(np.subtract(means[0], means[3])) > 1
    first, last = (
        np.concatenate([one.ravel() for one in redpoll.load(path).state_dict().values()])
        for path in ("builtin:xor", tmp_path / "served.redpoll")
    )
    np.testing.assert_allclose(last - first, 1.5 * np.array(means[0]) + means[3], atol=1e-5)


def test_a_slow_hook_holds_up_no_request_and_costs_no_device_its_task(tmp_path):
    more = 'mode = "async"\nupdates_per_round = 1\ndeadline = "2s"\ngive_up_after = "3s"'
    with Program(tmp_path, job_in(tmp_path, more), "Momentum") as server, ThreadPoolExecutor() as pool:
        server.order("hold")
        first, early, late = (Device(server, name) for name in "abc")
        tasks = early.task(), late.task()
        assert first.contribute(1).json["outcome"] == "accepted"
        upload = pool.submit(early.contribute, 1, task=tasks[0])
        time.sleep(3.2)
        assert first.check_in().json["status"] == "retry"
        assert server.request("GET", "/healthz").status == 200
        assert "`aggregate` of the strategy 'Momentum'" in status_with(server, "aggregating")["explanation"]
        (tmp_path / "hold").unlink()
        assert upload.result().json["outcome"] == "accepted"
        time.sleep(0.4)
        assert late.contribute(1, task=tasks[1]).json["outcome"] == "accepted"
        wait_for(lambda: server.status()["rounds"] == 3)


def test_a_job_that_is_cancelled_during_its_hook_stays_so(tmp_path):
    with Program(tmp_path, job_in(tmp_path, concurrency=1), "Momentum") as server:
        server.order("hold")
        Device(server, "a").contribute(1)
        wait_for(server.calls)
        server.job("cancel", "job")
        (tmp_path / "hold").unlink()
        time.sleep(0.5)
        assert [server.status()[key] for key in ("status", "rounds")] == ["cancelled", 0]


def test_a_state_with_a_strategy_is_safe_from_other_servers(tmp_path):
    job, cli = job_in(tmp_path, concurrency=1), Command(BINARY, tmp_path)
    with Program(tmp_path, job, "Momentum") as server:
        Device(server, "a").contribute(1)
        wait_for(lambda: server.status()["rounds"] == 1)
    for strategy in (None, Hoarder()):
        with pytest.raises(ValueError, match=r"strategy.name is .* with its strategy 'Momentum'"):
            redpoll.serve(job, state=server.state, strategy=strategy, listen="127.0.0.1:0", block=False)
    cli.refuses("serve", job, "--state", "state", "--listen", "127.0.0.1:0", saying=["strategy 'Momentum'"])

    beside = write_job(tmp_path, job.read_text(), "beside.toml")
    with Server(tmp_path, beside) as plain:
        Device(plain, "b").contribute(1)
        Device(plain, "b", "beside").contribute(1)
        assert [plain.status(name)["rounds"] for name in ("job", "beside")] == [1, 1]
        assert "needs the strategy 'Momentum'" in status_with(plain, "no_strategy")["explanation"]
        assert plain.events("no_strategy")[0]["job"] == "job"
        plain.job("download", "job", "--out", tmp_path / "first.redpoll")
        with pytest.raises(AssertionError, match="has not ended"):
            plain.job("submit", job)
        with pytest.raises(AssertionError, match=r"redpoll\.serve"):
            plain.job("submit", beside, "--set", "strategy.name=Momentum")
    with server:
        Device(server, "c", "beside").contribute(1)
        wait_for(lambda: [server.status(name)["rounds"] for name in ("job", "beside")] == [2, 2])
    assert [call["round"] for call in server.calls()] == [1, 2]


def test_a_server_that_knows_no_fleet_counts_the_devices_that_have_taken_part(tmp_path):
    job = job_in(tmp_path, concurrency=1)
    with Program(tmp_path, job, "Momentum") as server:
        devices = {name: Device(server, name) for name in "abc"}
        for number, name in enumerate("abacb", 1):
            devices[name].contribute(0.1)
            wait_for(lambda done=number: server.status()["rounds"] == done)
            if number == 2:
                server.stop(signal.SIGKILL)
                server.start()
    assert [call["population"] for call in server.calls()] == [1, 2, 2, 3, 3]
