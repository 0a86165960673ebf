"""`redpoll.serve` as a part of a program: its options, threads and signals."""

import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

import redpoll
from certificates import certificate_pem, private_pem
from cluster import free_port
from manual import block
from python_device import X, Y, run
from redpoll import device
from redpoll._serve import Options
from served_strategies import Momentum, Program
from serving import BINARY, Device, wait_for

JOB = {"model": "builtin:xor", "devices.access": "open", "federation": {"rounds": 2, "concurrency": 1}}


@pytest.fixture
def serve(tmp_path):
    def start(job=JOB, **options):
        return redpoll.serve(job, **{"state": tmp_path / "state", "listen": "127.0.0.1:0"} | options)

    return start


def test_it_has_each_option_of_the_command():
    shown = subprocess.run([BINARY, "serve", "--help"], capture_output=True, text=True, check=True).stdout
    flags = {flag.replace("-", "_") for flag in re.findall(r"^\s+--([\w-]+)", shown, re.MULTILINE)}
    assert flags - {"state", "set", "json", "help"} == Options.__annotations__.keys()


@pytest.mark.parametrize("strategy", [None, Momentum()])
def test_it_serves_a_model_from_memory_beside_the_caller_and_gives_the_result(serve, tmp_path, strategy):
    np.savez(tmp_path / "test.npz", x=X, y=Y)
    job = {key: value for key, value in JOB.items() if key != "model"}
    given = {"model": redpoll.load("builtin:xor"), "strategy": strategy}
    given["overrides"] = {"federation.rounds": 3, "evaluation.data": tmp_path / "test.npz"}
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    expected = redpoll.simulate(job, data={"a": (X, Y)}, **given).state_dict()
    with serve(job, **given, block=False, until_finished=True) as server:
        assert not server.wait(0.01) and server.status is None
        assert run(server.url, "job", (X, Y), device_id="a").ending == "finished"
        assert server.wait(30)
    np.testing.assert_equal(server.model.state_dict(), expected)
    assert handlers == (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    np.testing.assert_equal(serve(job, **given, until_finished=True).model.state_dict(), expected)


def test_it_blocks_on_another_thread(serve):
    address = f"127.0.0.1:{free_port()}"
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(serve, strategy=Momentum(), listen=address, until_finished=True)
        run(f"http://{address}", "job", (X, Y))
        assert serving.result(30).status == "finished"


def test_a_metric_may_stop_its_server(serve, tmp_path):
    np.savez(tmp_path / "test.npz", x=X, y=Y)
    started = []
    metrics = {"stops": lambda outputs, targets: len([server.stop() for server in started])}
    started.append(serve(metrics=metrics, overrides={"evaluation.data": tmp_path / "test.npz"}, block=False))
    with device.Runner("job", (X, Y), server=started[0].url, longest_wait=0.02) as runner:
        wait_for(lambda: runner.run_once() and started[0].wait(0.01))


def test_stop_frees_the_port_and_the_state(serve):
    with serve(block=False) as server, pytest.raises((OSError, ValueError), match="another"):
        serve(block=False)
    serve(block=False, listen=urlsplit(server.url).netloc).stop()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly(tmp_path, number):
    server = Program(tmp_path, JOB, None).start()
    Device(server, "a").contribute(1)
    assert server.stop(number) == 0
    events = [json.loads(line)["event"] for line in server.log_file.read_text().splitlines()]
    assert events == ["job_added", "listening", "round_closed", "draining", "stopped"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_does_not_wait_for_a_hook(tmp_path, number):
    server = Program(tmp_path, JOB, "Momentum").start()
    server.order("hold")
    Device(server, "a").contribute(1)
    wait_for(server.calls)
    server.process.send_signal(number)
    wait_for(lambda: server.events("draining"))
    assert server.stop(number) == -number
    (tmp_path / "hold").unlink()
    with server:
        wait_for(lambda: server.status()["rounds"] == 1)


def test_sighup_reloads_the_certificate(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    (tmp_path / "both.pem").write_bytes(certificate_pem(key) + private_pem(key))
    with Program(tmp_path, JOB, None, tls_cert=tmp_path / "both.pem") as server:
        assert server.url.startswith("https://")
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.events("certificate_reloaded"))


def test_a_program_that_ends_stops_its_server(tmp_path):
    code = f"import redpoll; redpoll.serve({JOB}, state='state', listen='127.0.0.1:0', block=False)"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(done.stderr.splitlines()[-1])["event"] == "stopped"


class Selects(redpoll.Strategy):
    def select(self, round, devices):
        return devices


class BadExtras(redpoll.Strategy):
    def extras(self, weights):
        raise LookupError("mine")


@pytest.mark.parametrize("blocks", [False, True])
@pytest.mark.parametrize(
    ("options", "error", "saying"),
    [
        ({"strategy": Selects()}, ValueError, "'Selects' has `select`, which only a simulation"),
        ({"strategy": BadExtras()}, LookupError, "mine"),
        ({"strategy": Momentum}, TypeError, "not its class"),
        ({"model": "xor"}, TypeError, "model should be"),
        ({"lisen": ""}, TypeError, "unknown option 'lisen'; there are listen"),
        ({"listen": "nowhere"}, ValueError, "HOST:PORT"),
        ({"max_body": 0}, ValueError, "must be from 1"),
        ({"allow_plain_http": "no"}, TypeError, "True or False"),
        ({"overrides": {"federation.round": 1}}, ValueError, "federation.rounds"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_state(serve, tmp_path, blocks, options, error, saying):
    with pytest.raises(error, match=saying):
        serve(block=blocks, **options)
    assert not (tmp_path / "state").exists()


def test_a_port_in_use_is_an_error(serve):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError, match="cannot listen"):
        serve(listen=f"127.0.0.1:{taken.getsockname()[1]}")


def test_the_guide_to_serving_a_strategy_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(block("serve-strategy.md", "class Damped"), names)
    exec(block("serve-strategy.md", "block=False"), names)
    assert names["server"].status == "finished"
    assert Path("xor.redpoll").exists()
