"""The device examples, and the manual's code for Python devices and for people who move from FLARE."""

import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from command import ROOT, write_points
from manual import blocks
from serving import BINARY, Server, write_job

POINTS_JOB = ROOT / "examples/python-device/job.toml"
USUAL_URL = "http://127.0.0.1:4321"


def test_the_python_device_learns(tmp_path):
    with Server(tmp_path, POINTS_JOB) as server:
        command = [sys.executable, POINTS_JOB.with_name("device.py"), "--server", server.url]
        printed = subprocess.check_output(
            [*command, "--token-file", server.state / "tokens/points.token"], text=True
        )
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert losses[-1] < losses[0] / 2
    assert printed.endswith("finished: the server took 8 updates\n")


@pytest.mark.parametrize("is_stopped", [False, True])
def test_real_devices_run_and_leave_nothing_behind(tmp_path, is_stopped):
    environment = os.environ | {"TMPDIR": str(tmp_path), "HOME": str(tmp_path), "REDPOLL_BINARY": BINARY}
    script = ROOT / "examples/real-devices/run"
    with subprocess.Popen(
        script, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as example:
        started = [int(re.search(r"process (\d+)", example.stdout.readline())[1]) for _ in range(5)]
        if is_stopped:
            example.terminate()
        printed = example.stdout.read()
    assert (example.returncode, "the same, bit for bit" in printed) == (
        (130, False) if is_stopped else (0, True)
    )
    assert not any(map(psutil.pid_exists, started))
    assert not any(tmp_path.iterdir())


def test_the_device_code_in_the_python_manual_runs(tmp_path, monkeypatch):
    names, pieces = {}, blocks("python.md", "python", having="device.")
    assert len(pieces) == 4
    for number, piece in enumerate(pieces):
        folder = tmp_path / str(number)
        folder.mkdir()
        monkeypatch.chdir(folder)
        more = blocks("python.md", "toml") if "Clip" in piece else []
        with Server(folder, write_job(folder, "\n".join([POINTS_JOB.read_text(), *more]))) as server:
            names |= {"server": server.url, "token": server.token("points")}
            exec(piece.replace(USUAL_URL, server.url), names)


def test_the_guide_for_flares_users_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_points(tmp_path / "train.csv", 40)
    export, device = blocks("from-flare.md", "python")
    exec(export, {})
    with Server(tmp_path, write_job(tmp_path, *blocks("from-flare.md", "toml"))) as server:
        (line,) = blocks("from-flare.md", "sh", having="redpoll device")
        command = [BINARY, *shlex.split(line.replace(USUAL_URL, server.url))[1:]]
        with ThreadPoolExecutor(3) as pool:
            devices = [pool.submit(exec, device.replace(USUAL_URL, server.url), {}) for _ in range(2)]
            for one in [*devices, pool.submit(subprocess.run, command, check=True)]:
                one.result()
        assert server.status("points").items() >= {"status": "finished", "updates": 6}.items()
