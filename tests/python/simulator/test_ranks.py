"""Simulations under a real MPI launcher: MPICH's, or the one that $REDPOLL_MPIRUN names with its options."""

import json
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest

from command import Command, settings, write_points
from embedding_jobs import Rater, exported, write_ratings
from marks import slow
from serving import wait_for

MPIRUN = os.environ.get("REDPOLL_MPIRUN", "mpirun.mpich").split()
JOB = """
model = "builtin:xor"
local = { batch_size = 2 }
evaluation = { data = "points.csv", every = 3, devices = 4 }
federation = { rounds = 12, concurrency = 9, updates_per_round = 4, server_optimizer = "yogi" }
[simulation]
data = "points.csv"
devices = 30
split = "sizes"
fleet = [{ dropout = 0.1, variation = 1 }, { delay = "9s", variation = 0.5 }]
"""
TRAINER = '{ name = "trainer", type = "Trainer.DLTrainer", args = { momentum = 0.5, drop_last = true } }'
SIMULATE = ("simulate", "job.toml", "--out")


@pytest.fixture
def cli(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 900)
    (tmp_path / "job.toml").write_text(JOB)
    return Command(redpoll_command, tmp_path)


class Launcher(Command):
    def __init__(self, cli, ranks):
        super().__init__(MPIRUN[0], cli.folder)
        self.prefix = [*MPIRUN[1:], "-n", ranks, cli.binary]

    def start(self, *arguments, **options):
        return super().start(*self.prefix, *arguments, stdin=subprocess.DEVNULL, **options)


def history(folder):
    rounds = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [metrics | {"seconds": 0} for metrics in rounds]


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"federation": {"mode": "async"}, "private": '["linear2.bias"]', "compression": {"upload": "topk"}},
        {"federation": {"mode": "async"}, "simulation": {"faulty": 0.2, "fault_scale": 2000}},
        {"robustness": {"rule": "median", "groups": 3}},
        # Devices with too few examples decline from within the trainer.
        {"devices": {"components": f"[{TRAINER}]"}, "local": {"batch_size": 12}},
    ],
)
def test_any_number_of_ranks_gives_the_run_of_one_process(cli, keys):
    alone = cli.json(*SIMULATE, "alone", *settings(**keys))
    assert (alone["refused"] > 0) == ("simulation" in keys)
    for ranks in (1, 2, 5):
        spread = Launcher(cli, ranks).json(*SIMULATE, ranks, *settings(**keys), "--threads", 1 + ranks % 2)
        assert (spread["ranks"], spread["model_sha256"]) == (ranks, alone["model_sha256"])
        assert history(cli.folder / str(ranks)) == history(cli.folder / "alone")


def test_ranks_share_and_resume_devices_state_past_its_budget(cli):
    """Each round's state is several times what ranks exchange at once."""
    np.savez(
        cli.folder / "images.npz", x=np.random.default_rng(0).random((70, 1, 28, 28)), y=np.arange(70) % 10
    )
    (cli.folder / "job.toml").write_text("""
        model = "builtin:lenet"
        federation = { algorithm = "ditto", rounds = 3, concurrency = 60 }
        simulation = { data = "images.npz", devices = 70 }
    """)
    expected = cli.json(*SIMULATE, "alone")["model_sha256"]
    for ranks, keys in ((2, {"federation": {"rounds": 2}}), (3, {})):
        budget = settings(simulation={"state_memory": 10**6}, **keys)
        last = Launcher(cli, ranks).json(*SIMULATE, "spread", "--resume", "--threads", 1, *budget)
    assert last["model_sha256"] == expected
    assert len({(cli.folder / run / "private.safetensors").read_bytes() for run in ("alone", "spread")}) == 1


def test_the_rows_of_tables_are_reduced_too(cli):
    exported(Rater()).save(cli.folder / "rater.redpoll")
    write_ratings(cli.folder / "ratings.csv", 12)
    (cli.folder / "job.toml").write_text("""
        model = "rater.redpoll"
        data = { label = "rating", device_column = "user" }
        federation = { rounds = 5, concurrency = 6 }
        simulation = { data = "ratings.csv" }
    """)
    dense = cli.json(*SIMULATE, "dense", *settings(compression={"sparse_rows": "false"}))
    assert Launcher(cli, 3).json(*SIMULATE, "spread")["model_sha256"] == dense["model_sha256"]
    cli.json(*SIMULATE, "alone")
    assert history(cli.folder / "spread") == history(cli.folder / "alone")


def test_batch_norms_statistics_and_counters_are_reduced_too(cli):
    np.savez(
        cli.folder / "images.npz",
        x=np.random.default_rng(0).normal(size=(24, 3, 32, 32)),
        y=np.arange(24) % 3,
    )
    fleet = 'simulation = { data = "images.npz", devices = 3, split = "sizes" }'
    (cli.folder / "job.toml").write_text(
        f'model = "builtin:resnet8"\nlocal.batch_size = 2\nfederation.rounds = 2\n{fleet}'
    )
    assert (
        Launcher(cli, 2).json(*SIMULATE, "two")["model_sha256"] == cli.json(*SIMULATE, "one")["model_sha256"]
    )


def test_ranks_draw_the_same_secret_sample_and_another_run_draws_another(cli):
    privacy = 'privacy = { clip_norm = 1, noise_multiplier = 1, delta = 1e-5, sampling = "poisson" }'
    fleet = (
        'simulation = { data = "points.csv", devices = 30 }\nfederation = { rounds = 20, concurrency = 9 }'
    )
    (cli.folder / "job.toml").write_text(f'model = "builtin:xor"\n{privacy}\n{fleet}')
    samples = []
    for name in ("one", "two"):
        assert Launcher(cli, 3).json(*SIMULATE, name)["rounds"] == 20
        samples.append([metrics["updates"] for metrics in history(cli.folder / name)])
    assert samples[0] != samples[1]


def test_only_the_first_rank_speaks(cli):
    done = Launcher(cli, 3).run(*SIMULATE, "run", "--threads", 1)
    assert (done.stderr.count("3 ranks of 1 thread"), done.stdout.count("Finished")) == (1, 1)
    Launcher(cli, 3).refuses(*SIMULATE, "run", saying=["--resume"])
    Launcher(cli, 3).refuses(*SIMULATE, "other", "--set", "local.epoch=1", saying=["epochs"])


@pytest.mark.parametrize("how", [signal.SIGKILL, slow(signal.SIGINT)])
def test_a_run_that_loses_a_rank_resumes_on_another_number(cli, how):
    keys = settings(
        federation={"mode": "async", "rounds": 1500}, local={"epochs": 10}, private='["linear2.bias"]'
    )
    expected = cli.json(*SIMULATE, "unbroken", *keys)
    with Launcher(cli, 3).start(
        *SIMULATE, "run", *keys, "--set", "simulation.checkpoint_every=0s"
    ) as launcher:
        wait_for(lambda: (cli.folder / "run" / "checkpoint.bin").exists())
        ranks = [
            one for one in psutil.Process(launcher.pid).children(recursive=True) if one.name() == "redpoll"
        ]
        max(ranks, key=lambda rank: rank.pid).send_signal(how)
        _, errors = launcher.communicate(timeout=60)
    assert launcher.returncode != 0
    assert how == signal.SIGKILL or "interrupted after round" in errors
    resumed = Launcher(cli, 2).run(*SIMULATE, "run", *keys, "--resume", "--json")
    assert "Resuming after round" in resumed.stderr
    assert json.loads(resumed.stdout)["model_sha256"] == expected["model_sha256"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("rm points.csv", "points.csv"),
        ("sed -i 2d points.csv", "its data is not the first rank's"),
        ("sed -i 's/size = 2/size = 3/' job.toml", "local.batch_size"),
        ("export REDPOLL_ISA=portable", "rounds differently"),
    ],
)
def test_a_rank_that_differs_ends_the_run_with_its_message(cli, change, said):
    script = f'mkdir other; cp job.toml points.csv other; cd other; {change}; exec "$@"'
    second = [":", "-n", 1, "sh", "-c", script, "sh", cli.binary, *SIMULATE, "run"]
    Launcher(cli, 1).refuses(*SIMULATE, "run", *second, saying=["rank 1", said])
    assert not (cli.folder / "run").exists()


def test_mpi_is_loaded_only_under_a_launcher(cli):
    assert "mpi" not in subprocess.check_output(["ldd", cli.binary], text=True)
    without = os.environ | {"REDPOLL_MPI_LIBRARY": "absent.so"}
    assert cli.run(*SIMULATE, "run", env=without).returncode == 0
    cli.refuses(
        *SIMULATE, "other", env=without | {"PMI_SIZE": "2"}, saying=["absent.so", "REDPOLL_MPI_LIBRARY"]
    )
