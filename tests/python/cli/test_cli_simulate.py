"""`redpoll simulate`, from the job file to the run folder."""

import hashlib
import json
import os
import pty
import select
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from command import DEMO_JOB, FLARE_XOR, Command, fashion_test_set, settings, write_points
from compare import Xor, assert_close
from zoo import CASES

SMALL_JOB = """
model = "builtin:xor"

[federation]
rounds = 12
concurrency = 4

[evaluation]
data = "test.csv"
every = 5

[simulation]
data = "train.csv"
devices = 8
"""
RUN_FILES = {"summary.json", "metrics.jsonl", "model.redpoll", "model.safetensors"}
RUN_FILES |= {"report.html", "details.json", "checkpoint.bin", "tensorboard"}
SMALL = ("simulate", "job/job.toml", "--out", "run")


@pytest.fixture
def redpoll(redpoll_command, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/job.toml").write_text(SMALL_JOB)
    write_points(tmp_path / "job/train.csv", 203)
    write_points(tmp_path / "job/test.csv", 101, seed=1)
    return Command(redpoll_command, tmp_path)


def test_the_demo_learns_and_scores_the_same_in_pytorch(redpoll, tmp_path):
    shutil.copy(DEMO_JOB, tmp_path / "alone.toml")
    summary = redpoll.json("simulate", "alone.toml", "--out", "run")
    assert summary["accuracy"] >= 0.78
    assert (summary["rounds"], summary["updates"]) == (200, 10_000)
    assert summary["bytes_up"] == summary["bytes_down"] == 10_000 * 44_426 * 4

    net = CASES["lenet"].build().eval()
    net.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    images, labels = map(torch.from_numpy, fashion_test_set())
    with torch.no_grad():
        scores = net(images)
    assert (scores.argmax(1) == labels).double().mean().item() == pytest.approx(summary["accuracy"], abs=2e-4)
    assert functional.cross_entropy(scores, labels).item() == pytest.approx(summary["loss"], rel=1e-5)


@pytest.mark.parametrize("changes", [{}, {"local": {"batch_size": 7}, "simulation": {"split": "dirichlet"}}])
def test_the_hash_depends_on_the_seed_and_not_on_the_threads(redpoll, changes):
    def hash_of(threads, seed):
        keys = settings(seed=seed, federation={"rounds": 2}, **changes)
        run = redpoll.json(
            "simulate", DEMO_JOB, "--out", f"run-{threads}-{seed}", "--threads", threads, *keys
        )
        return run["model_sha256"], run["loss"]

    results = {hash_of(threads, 0) for threads in (1, 2, 3, 7)}
    assert len(results) == 1
    assert hash_of(2, 1)[0] != results.pop()[0]


def test_a_round_of_whole_batches_is_one_step_on_all_the_data(redpoll, tmp_path):
    net = Xor()
    save_file(net.state_dict(), tmp_path / "start.safetensors")
    points, labels = map(torch.from_numpy, write_points(tmp_path / "job/train.csv", 203))
    keys = settings(
        initial_weights="start.safetensors",
        local={"batch_size": 1000, "learning_rate": 2},
        federation={"rounds": 3, "concurrency": 8, "server_learning_rate": 0.5},
        simulation={"split": "dirichlet"},
    )
    redpoll.json(*SMALL, *keys)
    optimizer = torch.optim.SGD(net.parameters(), lr=1)
    for _ in range(3):
        optimizer.zero_grad()
        functional.cross_entropy(net(points), labels).backward()
        optimizer.step()
    assert_close(load_file(tmp_path / "run/model.safetensors"), net.state_dict())


def test_an_asynchronous_job_uses_stale_updates_on_any_number_of_threads(redpoll):
    def summary(threads=1, **changes):
        keys = settings(federation={"updates_per_round": 2, **changes})
        return redpoll.json(*SMALL, "--overwrite", "--threads", threads, *keys)

    stale = summary(mode="async")
    assert stale["updates"] == sum(stale["tasks"].values()) == 24
    assert stale["model_sha256"] == summary(mode="async", threads=3)["model_sha256"]
    strict = summary(mode="async", max_staleness=0)
    assert strict["tasks"]["stale"] == 24
    assert strict["model_sha256"] == summary()["model_sha256"] != stale["model_sha256"]


def test_a_job_that_runs_out_of_new_devices_says_so(redpoll):
    done = redpoll.run(*SMALL, *settings(federation={"device_reuse": "false"}))
    assert done.returncode == 1
    assert "round 3 got no update: federation.device_reuse is off" in done.stderr


def test_the_run_folder(redpoll, tmp_path):
    summary = redpoll.json(*SMALL)
    run = tmp_path / "run"
    assert {path.name for path in run.iterdir()} == RUN_FILES
    assert json.loads((run / "summary.json").read_text()) == summary
    assert hashlib.sha256((run / "model.safetensors").read_bytes()).hexdigest() == summary["model_sha256"]
    metrics = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [line["round"] for line in metrics] == list(range(13))
    scored = {line["round"]: line["accuracy"] for line in metrics if "accuracy" in line}
    assert list(scored) == [0, 5, 10, 12]
    assert (summary["accuracy"], summary["best_accuracy"]) == (scored[12], max(scored.values()))

    redpoll.json("simulate", "job/job.toml", "--out", "next", *settings(model="run/model.redpoll"))
    first_line = (tmp_path / "next/metrics.jsonl").read_text().splitlines()[0]
    assert json.loads(first_line)["loss"] == summary["loss"]


def test_a_run_is_replaced_only_when_asked_and_only_by_a_run(redpoll, tmp_path):
    first = redpoll.json(*SMALL)
    (tmp_path / "run/notes.txt").write_text("mine")
    redpoll.refuses(*SMALL, saying=["run", "--overwrite"])
    redpoll.refuses(*SMALL, "--overwrite", *settings(local={"weight_decay": 1e30}), saying=["diverged"])
    assert json.loads((tmp_path / "run/summary.json").read_text()) == first
    assert redpoll.json(*SMALL, "--overwrite", *settings(seed=1))["model_sha256"] != first["model_sha256"]
    assert {path.name for path in (tmp_path / "run").iterdir()} == RUN_FILES | {"notes.txt"}


def test_a_diverging_device_is_refused_and_counted(redpoll, tmp_path):
    # A saturated sigmoid has no gradient, so this takes a network with ReLUs.
    # A huge input that is classed rightly has none either, but the last two rows cannot both be.
    rows = [[0.5] * 784 + [label] for label in range(6)] + [[3e38] * 784 + [label] for label in (3, 4)]
    (tmp_path / "wide.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    keys = settings(
        model="builtin:mlp",
        federation={"concurrency": 8},
        simulation={"data": "wide.csv"},
        evaluation={"data": "wide.csv"},
    )
    summary = redpoll.json(*SMALL, *keys)
    assert 12 <= summary["refused"] <= 24
    assert summary["updates"] + summary["refused"] == 12 * 8
    assert "diverged" in summary["warnings"][0]
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "run/model.safetensors").values())


def test_a_stock_executorch_program_is_a_model_too(redpoll):
    assert redpoll.json(*SMALL, *settings(model=FLARE_XOR, local={"learning_rate": 0.5}))["accuracy"] > 0.9


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_last_round(redpoll, tmp_path, stop):
    terminal, child_end = pty.openpty()
    endless = settings(federation={"rounds": 10**7})
    environment = {**os.environ, "TERM": "xterm"}
    with redpoll.start(*SMALL, "--json", *endless, stderr=child_end, env=environment) as process:
        os.close(child_end)
        try:
            shown = b""
            while b"\r\x1b[Kround" not in shown:
                assert select.select([terminal], [], [], 60)[0], "no progress was shown"
                shown += os.read(terminal, 4096)
            process.send_signal(stop)
            summary = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
            os.close(terminal)
    assert b"[....." in shown
    assert b" left" in shown
    assert (process.returncode, summary["status"]) == (130, "interrupted")
    assert {path.name for path in (tmp_path / "run").iterdir()} == RUN_FILES
    unbroken = settings(federation={"rounds": summary["rounds"]})
    assert redpoll.json(*SMALL, "--overwrite", *unbroken)["model_sha256"] == summary["model_sha256"]


def test_progress_is_plain_lines_off_a_terminal(redpoll):
    done = redpoll.run(*SMALL)
    assert "round 12/12" in done.stderr
    assert "\x1b" not in done.stderr
    assert done.stdout.startswith("Finished 12 rounds")


@pytest.mark.parametrize(
    ("key", "saying"),
    [
        ("local.epoch=1", ["local.epoch", "did you mean 'local.epochs'"]),
        ("local.epochs=0", ["local.epochs", "at least 1"]),
        ("local.learning_rate=-1", ["local.learning_rate", "-1"]),
        ("local.weight_decay=1e30", ["round 1", "diverged", "all 8 were refused"]),
        ("federation.concurrency=9", ["federation.concurrency", "only 8 devices"]),
        ("simulation.devices=204", ["204 devices", "203 examples"]),
        ("model=lost.redpoll", ["lost.redpoll", "No such file"]),
        ("model=builtin:lenet", ["train.csv", "2 values", "1, 28, 28]"]),
        ("simulation.data=lost.csv", ["lost.csv", "No such file"]),
        ("evaluation.data=bad.csv", ["bad.csv: line 3", "label 2", "0 to 1"]),
        ("trainable=head.*", ["trainable", "head.*"]),
        ("privacy.epsilon=2", ["privacy.clip_norm is missing"]),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(redpoll, tmp_path, key, saying):
    (tmp_path / "bad.csv").write_text("a,b,label\n0,0,1\n0,0,2\n")
    redpoll.refuses(*SMALL, "--set", key, saying=saying)
    assert not (tmp_path / "run").exists()


def test_missing_fashion_mnist_says_how_to_get_it(redpoll, tmp_path):
    environment = {**os.environ, "REDPOLL_FASHION_MNIST": str(tmp_path)}
    saying = ["apt-get install dataset-fashion-mnist", "REDPOLL_FASHION_MNIST"]
    redpoll.refuses("simulate", DEMO_JOB, "--out", "run", saying=saying, env=environment)
