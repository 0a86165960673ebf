"""Fleets, traces and checkpoints."""

import json
import signal
import subprocess

import numpy as np
import pytest

import redpoll
from command import ROOT, Command, settings, write_points
from serving import wait_for

XOR = redpoll.load("builtin:xor")
HOUR = 3600
ROUGH_JOB = """
model = "builtin:xor"
private = ["linear2.bias"]
local = { batch_size = 2, epochs = 20 }
evaluation = { every = 7, devices = 4 }
[federation]
rounds = 300
concurrency = 9
updates_per_round = 4
server_optimizer = "yogi"
min_gap = "5s"
deadline = "12s"
[simulation]
data = "points.csv"
devices = 30
split = "sizes"
fleet = [{ dropout = 0.1, variation = 1, hours = 10 }, { delay = "9s", variation = 0.5 }]
"""


def users(count, size=10):
    x = np.random.default_rng(0).normal(size=(count, size, 2))
    return {f"u{index}": (x[index], (x[index, :, 0] > 0).astype(int)) for index in range(count)}


def run(count, rounds=3, size=10, **keys):
    job = {"federation.rounds": rounds} | {key.replace("__", "."): value for key, value in keys.items()}
    return redpoll.simulate(job, model=XOR, data=users(count, size))


@pytest.fixture
def cli(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 900)
    (tmp_path / "job.toml").write_text(ROUGH_JOB)
    return Command(redpoll_command, tmp_path)


def test_a_task_takes_its_delay_its_transfers_and_its_arithmetic(cli):
    keys = settings(local={"batch_size": 10, "epochs": 3}, simulation={"data": "points.csv", "devices": 90})
    (cli.folder / "plain.toml").write_text('model = "builtin:xor"')
    flops = cli.json("check", "plain.toml", *keys)["flops"]
    slow = {"delay": "7s", "gflops": 1e-7, "download_mbps": 1e-4, "upload_mbps": 1e-5}
    result = run(4, local__epochs=3, simulation__fleet=[slow, {"delay": "1s"}])
    each = 7 + flops / 100 + 88 * 8 / 100 + 88 * 8 / 10
    assert result.columns["virtual_seconds"] == pytest.approx([0, each, 2 * each, 3 * each], abs=0.01)


def test_devices_drop_out_at_their_rate_and_hold_their_place_until_the_deadline():
    result = run(500, 40, federation__concurrency=20, simulation__fleet={"dropout": 0.3})
    assert result.tasks["expired"] / sum(result.tasks.values()) == pytest.approx(0.3, abs=0.04)
    assert result.columns["lost"].sum() == result.tasks["expired"]
    assert result.virtual_seconds > 39 * 600
    assert result.bytes_up == 88 * result.updates < result.bytes_down


def test_devices_come_only_in_their_hours_and_give_a_task_back_when_they_leave():
    night = {"start": 23, "hours": 2, "delay": "50m"}
    result = run(2, 5, federation__deadline="1d", simulation__fleet=night)
    hours = result.columns["virtual_seconds"][1:] / HOUR
    assert hours == pytest.approx([5 / 6, 23 + 5 / 6, 23 + 10 / 6, 47 + 5 / 6, 47 + 10 / 6], abs=1e-3)
    assert result.tasks["returned"] == 4


@pytest.mark.parametrize("mark", [",", ";"])
def test_a_trace_gives_each_device_its_own_times(tmp_path, mark):
    rows = ["Device,Delay,From,Until", "u1,20,100,200", "u0,5,0,1000", "u1,20,500,600"]
    (tmp_path / "trace.csv").write_text("\n".join(rows).replace(",", mark))
    result = run(2, 6, simulation__trace=tmp_path / "trace.csv")
    assert result.columns["virtual_seconds"][1:] == pytest.approx([120, 140, 160, 180, 520, 540], abs=0.1)
    (tmp_path / "trace.csv").write_text("device,gflops\na,1\nb,-1")
    with pytest.raises(ValueError, match=r"trace.csv: line 3, column 2 \('gflops'\) must be at least"):
        run(2, simulation__trace=tmp_path / "trace.csv")


def test_rules_about_time_hold():
    assert run(3, federation__min_gap="1h").virtual_seconds == pytest.approx(2 * HOUR + 3, abs=0.1)
    with pytest.raises(ValueError, match="no update came for 1h"):
        run(3, federation__give_up_after="1h", simulation__fleet={"start": 2, "hours": 1})
    for hopeless in ({"dropout": 1}, {"delay": "11m"}, {"hours": 0.01, "delay": "1m"}):
        with pytest.raises(ValueError, match=r"round 1 got no update.*federation\.deadline"):
            run(3, simulation__fleet=hopeless)
    with pytest.warns(RuntimeWarning, match="counted as on time"):
        assert run(3, federation__deadline="1ms", local__epochs=20000, rounds=1).updates == 3


@pytest.mark.slow
def test_with_stragglers_the_asynchronous_example_is_there_sooner(cli):
    slow, quick = (
        cli.json("simulate", ROOT / f"examples/stragglers/{mode}.toml", "--out", mode)
        for mode in ("sync", "async")
    )
    assert slow["reached_target"] is quick["reached_target"] is True
    assert quick["virtual_seconds"] < slow["virtual_seconds"] / 2


def without_clock(folder):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{**line, "seconds": 0} for line in lines], (folder / "private.safetensors").read_bytes()


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_run_that_is_stopped_killed_or_extended_ends_the_same_on_any_threads(cli, mode):
    # With more to spare, a synchronous round would never wait for a deadline.
    job = (
        "simulate",
        "job.toml",
        *settings(federation={"mode": mode, "concurrency": 5 if mode == "sync" else 9}),
    )
    whole = cli.json(*job, "--out", "whole", "--threads", 1)
    assert min(whole["tasks"][state] for state in ("expired", "surplus")) > 0

    broken = (*job, "--out", "broken", "--resume", *settings(simulation={"checkpoint_every": "0s"}))
    checkpoint = cli.folder / "broken/checkpoint.bin"
    cli.json(*broken, *settings(federation={"rounds": 14}))
    for threads, stop in enumerate((signal.SIGKILL, signal.SIGINT, signal.SIGKILL), 2):
        size = checkpoint.stat().st_size
        with cli.start(*broken, "--threads", threads, stderr=subprocess.DEVNULL) as process:
            wait_for(lambda size=size: checkpoint.stat().st_size > size + 3000)
            process.send_signal(stop)
            process.communicate()
        assert process.returncode in (-signal.SIGKILL, 130)
    ended = cli.json(*job, "--out", "broken", "--resume", "--threads", 3)
    assert {**ended, "seconds": 0, "threads": 0} == {**whole, "seconds": 0, "threads": 0}
    assert without_clock(cli.folder / "broken") == without_clock(cli.folder / "whole")
    assert not list(checkpoint.parent.glob("*partial*"))


def test_a_run_goes_on_only_with_its_own_job_data_and_checkpoint(cli):
    job = ("simulate", "job.toml", "--out", "run", *settings(federation={"rounds": 3}))
    first = cli.json(*job)
    cli.refuses(*job, "--resume", *settings(local={"epochs": 1}), saying=["local.epochs is 1, but was 20"])
    cli.refuses(*job, "--resume", "--set", "simulation.fleet.dropout=0", saying=["simulation.fleet"])
    cli.refuses(*job, "--resume", *settings(federation={"rounds": 2}), saying=["has done 3 rounds"])
    assert cli.json(*job, "--resume")["model_sha256"] == first["model_sha256"]
    write_points(cli.folder / "points.csv", 900, seed=1)
    cli.refuses(*job, "--resume", saying=["the data, its scaling or the trace differs"])
    checkpoint = cli.folder / "run/checkpoint.bin"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1])
    cli.refuses(*job, "--resume", saying=["damaged"])
    assert json.loads((cli.folder / "run/summary.json").read_text())["model_sha256"] == first["model_sha256"]
