"""Devices' own tensors past `simulation.state_memory`: results, memory, disk and faults."""

import json
import os
import pickle
import random
import resource
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, load_file

import uneven
from command import Command, settings, write_points
from serving import wait_for

JOB = """
model = "builtin:xor"
private = ["linear2.bias"]
compression.upload = "topk"
federation = { rounds = 20, concurrency = 6 }
simulation = { data = "points.csv", devices = 12, state_memory = 1500 }
"""
LENET = """
model = "builtin:lenet"
federation = { algorithm = "ditto", rounds = 4, concurrency = 100 }
simulation = { data = "images.npz", devices = 1_000_000, examples_per_device = 1, state_memory = 5_000_000 }
"""
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
SIMULATE = ("simulate", "job.toml", "--threads", 1, "--out")
STATE = "device-state-1.bin"


@pytest.fixture
def cli(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 240)
    (tmp_path / "job.toml").write_text(JOB)
    return Command(redpoll_command, tmp_path)


def rounds(count):
    return settings(federation={"rounds": count})


def outcome(folder):
    summary = json.loads((folder / "summary.json").read_text())
    return summary["model_sha256"], (folder / "private.safetensors").read_bytes()


def state_files(folder):
    return sorted(path.name for path in folder.glob("device-state*"))


def as_lists(layers):
    return {device: {name: array.tolist() for name, array in own.items()} for device, own in layers.items()}


@pytest.mark.parametrize(
    "keys",
    [
        {"federation.algorithm": "scaffold"},
        {"federation.algorithm": "ditto", "evaluation.devices": 4},
        {"compression.upload": "topk", "private": ["2.*"], "evaluation.devices": 4},
        {"private": ["2.*"], "federation.mode": "async", "federation.updates_per_round": 3},
    ],
)
def test_the_budget_and_the_threads_change_no_bit(keys, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    whole = uneven.simulate(keys, threads=1)
    assert type(whole.private_layers) is dict
    for budget, threads in ((0, 1), (1500, 3)):
        run = uneven.simulate(keys | {"simulation.state_memory": budget}, threads=threads)
        assert run.model_sha256 == whole.model_sha256
        assert run.metrics[-1].device_loss == whole.metrics[-1].device_loss
        assert as_lists(run.private_layers) == as_lists(whole.private_layers)
        assert not list(tmp_path.iterdir())


def test_a_results_spilled_layers_outlast_later_runs_in_its_folder(tmp_path):
    keys = {"federation.algorithm": "ditto", "simulation.state_memory": 0}
    first = uneven.simulate(keys, out=tmp_path)
    expected = as_lists(first.private_layers)
    assert expected["u1"]["0.bias"] == load_file(tmp_path / "private.safetensors")["u1/0.bias"].tolist()
    longer = keys | {"federation.rounds": 9, "simulation.checkpoint_every": "0s"}
    resumed = uneven.simulate(longer, out=tmp_path, resume=True)
    uneven.simulate(keys | {"seed": 1}, out=tmp_path, overwrite=True)
    assert as_lists(resumed.private_layers) == as_lists(uneven.simulate(longer).private_layers) != expected
    assert as_lists(first.private_layers) == expected
    assert as_lists(pickle.loads(pickle.dumps(first.private_layers))) == expected
    assert "nobody" not in first.private_layers
    assert len(state_files(tmp_path)) == 1


def test_the_budget_bounds_a_run_its_checkpoints_its_files_and_a_resume(cli):
    np.savez(cli.folder / "images.npz", x=np.ones((10, 1, 28, 28), "f4"), y=np.arange(10))
    (cli.folder / "job.toml").write_text(LENET)

    def peak(*arguments):
        # A child of this process would start with this process's peak.
        timed = Command(sys.executable, cli.folder).text("-S", "-c", PEAK, cli.binary, *SIMULATE, *arguments)
        return 1024 * int(timed.split()[-1])

    stateless = peak("plain", *settings(federation={"algorithm": "fedavg", "rounds": 1}))
    assert peak("run") < stateless + 20e6
    assert peak("run", "--resume", *rounds(5)) < stateless + 20e6
    size = (cli.folder / "run/private.safetensors").stat().st_size
    assert 80e6 < size < (cli.folder / "run" / STATE).stat().st_size < 1.01 * size
    assert (cli.folder / "run/checkpoint.bin").stat().st_size < 1e6
    assert stat.S_IMODE((cli.folder / "run" / STATE).stat().st_mode) == 0o600


def test_check_tells_of_state_that_would_pass_the_budget(cli):
    np.savez(cli.folder / "images.npz", x=np.ones((10, 1, 28, 28), "f4"), y=np.arange(10))
    (cli.folder / "job.toml").write_text(LENET)

    def warned(**keys):
        return [one for one in cli.json("check", "job.toml", *settings(**keys))["warnings"] if "disk" in one]

    assert "keep 71.1 MB of state" in warned()[0]  # 400 updates of 44,426 parameters
    assert "keep 178 GB of state" in warned(federation={"algorithm": "scaffold", "rounds": 10**6})[0]
    assert not warned(federation={"algorithm": "fedavg"})
    assert not warned(simulation={"state_memory": 10**8})


def test_the_file_does_not_grow_with_the_rounds(cli):
    everyone = settings(federation={"concurrency": 12}, simulation={"state_memory": 0})
    cli.json(*SIMULATE, "one", *everyone, *rounds(1))
    cli.json(*SIMULATE, "many", *everyone, *rounds(60))
    assert (cli.folder / "many" / STATE).stat().st_size <= 2 * (cli.folder / "one" / STATE).stat().st_size


def test_a_run_that_is_killed_at_any_moment_ends_the_same_with_any_budgets(cli):
    chance = random.Random(0)
    run = cli.folder / "run"
    for _ in range(12):
        keys = {
            "checkpoint_every": chance.choice(["0s", "2ms"]),
            "state_memory": chance.choice([0, 1500, 10**6]),
        }
        before = (run / "checkpoint.bin").read_bytes() if run.exists() else b""
        with cli.start(
            *SIMULATE, run, "--resume", *rounds(10**6), *settings(simulation=keys), stderr=subprocess.DEVNULL
        ) as process:
            file = run / "checkpoint.bin"
            wait_for(lambda file=file, before=before: file.exists() and file.read_bytes() != before)
            time.sleep(chance.uniform(0, 0.01))
            process.kill()
    version = max(int(name.split("/")[1]) for name in load(file.read_bytes()[:-4]) if "/" in name)
    cli.json(*SIMULATE, run, "--resume", *rounds(version + 5))
    cli.json(*SIMULATE, "whole", *rounds(version + 5))
    assert outcome(run) == outcome(cli.folder / "whole")
    assert state_files(run) == [STATE]


def test_a_run_that_is_killed_as_it_overwrites_leaves_the_earlier_one(cli):
    cli.json(*SIMULATE, "whole")
    cli.json(*SIMULATE, "run", *rounds(10))
    other = settings(seed=5, simulation={"checkpoint_every": "1h"})
    with cli.start(
        *SIMULATE, "run", "--overwrite", *other, *rounds(10**6), stderr=subprocess.DEVNULL
    ) as process:
        wait_for((cli.folder / "run/device-state.partial").exists)
        process.kill()
    cli.json(*SIMULATE, "run", "--resume")
    assert outcome(cli.folder / "run") == outcome(cli.folder / "whole")
    assert state_files(cli.folder / "run") == [STATE]
    (cli.folder / "job.toml").write_text(
        'model = "builtin:xor"\nfederation.rounds = 1\nsimulation.data = "points.csv"'
    )
    cli.json(*SIMULATE, "run", "--overwrite")
    assert state_files(cli.folder / "run") == []


def test_a_checkpoint_of_format_2_resumes(cli):
    """It has the state in itself. Commit 6cd5605 wrote it after three rounds of JOB, without the budget."""
    (cli.folder / "run").mkdir()
    shutil.copy(Path(__file__).parent / "data/format_2.checkpoint", cli.folder / "run/checkpoint.bin")
    assert "Resuming after round 3" in cli.run(*SIMULATE, "run", "--resume", *rounds(5)).stderr
    cli.json(*SIMULATE, "run", "--resume", *rounds(6))
    cli.json(*SIMULATE, "whole", *rounds(6))
    for file in ("model.safetensors", "private.safetensors"):
        resumed, whole = (load_file(cli.folder / run / file) for run in ("run", "whole"))
        assert resumed.keys() == whole.keys()
        # Another instruction set rounds differently.
        for name, tensor in whole.items():
            np.testing.assert_allclose(resumed[name], tensor, atol=1e-4)


def test_a_copy_of_hard_links_stays_whole(cli):
    cli.json(*SIMULATE, "run", *rounds(10))
    shutil.copytree(cli.folder / "run", cli.folder / "copy", copy_function=os.link)
    for folder in ("run", "copy"):
        cli.json(*SIMULATE, folder, "--resume", *settings(simulation={"checkpoint_every": "0s"}))
    assert outcome(cli.folder / "run") == outcome(cli.folder / "copy")


def test_a_damaged_or_missing_file_is_refused_and_nothing_is_changed(cli):
    cli.json(*SIMULATE, "whole")
    cli.json(*SIMULATE, "run", *rounds(10))
    run = cli.folder / "run"
    before = {path: path.read_bytes() for path in run.glob("*.*")}
    good = before[run / STATE]
    for bad in (
        good[:-1],
        good[:-1] + bytes([good[-1] ^ 1]),
        b"",
        (cli.folder / "whole" / STATE).read_bytes(),
    ):
        (run / STATE).write_bytes(bad)
        cli.refuses(*SIMULATE, "run", "--resume", saying=[STATE, "the devices' state is damaged"])
    (run / STATE).unlink()
    cli.refuses(*SIMULATE, "run", "--resume", saying=[STATE, "the checkpoint needs this file"])
    (run / STATE).write_bytes(good)
    assert {path: path.read_bytes() for path in run.glob("*.*")} == before
    cli.json(*SIMULATE, "run", "--resume")
    assert outcome(run) == outcome(cli.folder / "whole")


def test_damage_in_the_middle_of_a_run_stops_it_and_spares_the_checkpoint(tmp_path):
    keys = {
        "federation.algorithm": "ditto",
        "simulation.state_memory": 0,
        "simulation.checkpoint_every": "1h",
    }
    uneven.simulate(keys | {"federation.rounds": 2}, out=tmp_path)
    before = {name: (tmp_path / name).read_bytes() for name in ("checkpoint.bin", "private.safetensors")}

    def spoil_new_records(metrics):
        saved = set(load(before["checkpoint.bin"][:-4])["places"][::3])
        size = int(load(before["checkpoint.bin"][:-4])["places"][1])
        with open(tmp_path / STATE, "r+b") as file:
            for offset in set(range(0, (tmp_path / STATE).stat().st_size, size)) - saved:
                os.pwrite(file.fileno(), b"bad", offset)

    with pytest.raises(ValueError, match="the devices' state is damaged"):
        uneven.simulate(keys, out=tmp_path, resume=True, on_round=spoil_new_records)
    assert {name: (tmp_path / name).read_bytes() for name in before} == before
    assert uneven.simulate(keys, out=tmp_path, resume=True).model_sha256 == uneven.simulate(keys).model_sha256


@pytest.mark.parametrize("budget", [0, 10**9])
def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(cli, budget):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))

    np.savez(cli.folder / "images.npz", x=np.ones((10, 1, 28, 28), "f4"), y=np.arange(10))
    (cli.folder / "job.toml").write_text(LENET.replace("100 }", "5 }"))
    keys = settings(simulation={"state_memory": budget, "checkpoint_every": "0s"})
    cli.refuses(
        *SIMULATE, "run", *keys, saying=[STATE, "cannot write the devices' state"], preexec_fn=limit_files
    )
    cli.json(*SIMULATE, "run", "--resume")
    cli.json(*SIMULATE, "whole")
    assert outcome(cli.folder / "run") == outcome(cli.folder / "whole")


def test_a_temporary_folder_that_is_missing_is_named(tmp_path, monkeypatch):
    uneven.model()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "gone"))
    with pytest.raises(OSError, match="gone: cannot write the devices' state"):
        uneven.simulate({"federation.algorithm": "scaffold", "simulation.state_memory": 0})
