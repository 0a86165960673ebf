"""`redpoll.simulate`: its arguments, its result, and how it stops."""

import datetime
import json
import signal
import threading
import time

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as schedulers

import redpoll
from command import Command, settings, write_points
from compare import Xor, assert_close, assert_identical

JOB = {"federation.rounds": 3}
XOR = redpoll.load("builtin:xor")


def points(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 2)).astype(np.float32)
    return x, (x[:, 0] > x[:, 1]).astype(np.int64)


USERS = {f"user {index}": points(5 + 4 * index, index) for index in range(6)}


def hash_of(job=JOB, data=USERS, **options):
    return redpoll.simulate(job, model=XOR, data=data, **options).model_sha256


def test_a_file_a_dict_and_arrays_give_the_hash_of_the_command(redpoll_command, tmp_path):
    arrays = write_points(tmp_path / "train.csv", 203)
    job = tmp_path / "job.toml"
    job.write_text('model = "builtin:xor"\nfederation.rounds = 3\nsimulation.data = "train.csv"\n')
    changes = {"seed": 5, "local.momentum": 0.1, "trainable": ["linear2.*"]}
    expected = Command(redpoll_command, tmp_path).json("simulate", job, "--out", "run", *settings(**changes))
    assert (expected["devices"], expected["updates"]) == (20, 60)

    as_dict = {
        "model": "builtin:xor",
        "seed": np.int32(5),
        "trainable": ("linear2.*",),
        "local": {"momentum": np.float32(0.1), "shuffle": np.True_, "epochs": None},
        "federation.rounds": 3,
        "federation": {"deadline": datetime.timedelta(minutes=5)},
    }
    for result in (
        redpoll.simulate(job, overrides=changes, threads=1),
        redpoll.simulate({**as_dict, "simulation.data": tmp_path / "train.csv"}, threads=3),
        redpoll.simulate(as_dict, data=arrays, threads=7),
        redpoll.simulate(str(job), overrides=changes, model=redpoll.load("builtin:xor", seed=5), data=arrays),
    ):
        assert result.model_sha256 == expected["model_sha256"]


def test_the_result_agrees_with_the_run_folder_and_the_callback(tmp_path, capsys):
    heard = []
    job = {"federation.rounds": 20, "local.learning_rate": 1, "evaluation.every": 15}
    options = {"model": XOR, "data": USERS, "evaluation_data": points(300, 99), "out": tmp_path / "run"}
    result = redpoll.simulate(job, **options, on_round=heard.append, progress=True)
    assert result.summary == json.loads((tmp_path / "run/summary.json").read_text())
    assert result.summary["auc"] == result.metrics[-1].auc
    assert all(getattr(result, name) == result.summary[name] for name in result.summary)
    assert (result.rounds, result.updates, result.bytes_up) == (20, 120, 120 * 22 * 4)
    assert result.accuracy > 0.9
    assert heard == result.metrics
    assert [metrics.round for metrics in heard if metrics.accuracy is not None] == [0, 15, 20]
    assert "round 20/20" in capsys.readouterr().err
    assert_identical(result.state_dict(), redpoll.load(tmp_path / "run/model.redpoll").state_dict())
    assert_identical(XOR.state_dict(), redpoll.load("builtin:xor").state_dict())
    with pytest.raises(ValueError, match="overwrite=True"):
        redpoll.simulate(job, **options)


def test_the_hash_ignores_threads_the_order_of_users_and_the_form_of_arrays():
    forms = [
        lambda x, y: (torch.tensor(x, requires_grad=True), torch.tensor(y)),
        lambda x, y: (np.asfortranarray(x, ">f8"), y.astype(np.int32)),
        lambda x, y: [x.tolist(), y.tolist()],
        lambda x, y: ((x,), y[:, None]),
        lambda x, y: ({XOR.inputs[0].name: x}, y.astype(bool)),
    ]
    expected = hash_of(threads=1)
    for threads, form in enumerate(forms, 2):
        data = {user: form(*pair) for user, pair in reversed(USERS.items())}
        assert hash_of(data=data, threads=threads) == expected
    assert hash_of({**JOB, "seed": 1}) != expected


def test_any_hashable_id_serves_and_empty_users_decline():
    def run():
        ids = [1, "1", ("a", 2), frozenset("xy"), object(), None, np.int64(7), "", "\ud800"]
        data = {user: points(12, seed) for seed, user in enumerate(ids)}
        with pytest.warns(RuntimeWarning, match="6 tasks were declined"):
            return redpoll.simulate(JOB, model=XOR, data={**data, "none": points(0), "bare": ([], [])})

    first = run()
    assert (first.devices, first.updates) == (11, 27)
    assert run().model_sha256 == first.model_sha256


def test_an_exception_in_the_callback_stops_the_run_and_keeps_its_round(tmp_path):
    def fail(metrics):
        if metrics.round == 3:
            raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        hash_of({"federation.rounds": 10**8}, on_round=fail, out=tmp_path / "run")
    assert json.loads((tmp_path / "run/summary.json").read_text())["model_sha256"] == hash_of()


@pytest.mark.parametrize("threads", [1, 4])
def test_ctrl_c_ends_a_task_that_would_take_hours(threads):
    def press_soon():
        time.sleep(0.2)  # and this thread can only wake if the GIL is free
        signal.raise_signal(signal.SIGINT)

    presser = threading.Thread(target=press_soon)
    data = {"long": points(50_000), "short": points(1)}
    job = {"local": {"epochs": 10**6, "batch_size": 2, "drop_last": True}}
    with pytest.raises(KeyboardInterrupt):
        hash_of(job, data, threads=threads, on_round=lambda _: presser.start())
    presser.join()


SCHEDULES = [
    ({}, lambda optimizer, rounds: schedulers.ConstantLR(optimizer, 1)),
    ({"schedule": "step", "decay_rounds": 3}, lambda optimizer, rounds: schedulers.StepLR(optimizer, 3)),
    (
        {"schedule": "exponential", "decay_factor": 0.7, "min_learning_rate": 0.1},
        lambda optimizer, rounds: schedulers.ExponentialLR(optimizer, 0.7),
    ),
    (
        {"schedule": "linear", "min_learning_rate": 0.1},
        lambda optimizer, rounds: schedulers.LinearLR(optimizer, 1, 0.2, rounds),
    ),
    (
        {"schedule": "cosine", "min_learning_rate": 0.05},
        lambda optimizer, rounds: schedulers.CosineAnnealingLR(optimizer, rounds, 0.05),
    ),
]


@pytest.mark.parametrize("warmup", [0, 3])
@pytest.mark.parametrize(("keys", "scheduler_for"), SCHEDULES)
def test_schedules_are_those_of_pytorch(keys, scheduler_for, warmup, redpoll_command, tmp_path):
    x, y = map(torch.from_numpy, write_points(tmp_path / "train.csv", 30))
    net = Xor()
    net.load_state_dict({name: torch.from_numpy(value) for name, value in XOR.state_dict().items()})
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
    scheduler = scheduler_for(optimizer, 12 - warmup)
    if warmup:
        rising = schedulers.LinearLR(optimizer, 1 / (warmup + 1), total_iters=warmup)
        scheduler = schedulers.SequentialLR(optimizer, [rising, scheduler], [warmup])
    (group,), rates = optimizer.param_groups, []
    for _ in range(12):
        group["lr"] = max(group["lr"], keys.get("min_learning_rate", 0))
        rates.append(group["lr"])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()
        scheduler.step()

    local = {"learning_rate": 0.5, "batch_size": 30, "warmup_rounds": warmup, **keys}
    result = redpoll.simulate({"local": local, "federation.rounds": 12}, model=XOR, data={0: (x, y)})
    assert [metrics.learning_rate for metrics in result.metrics[1:]] == pytest.approx(rates, rel=1e-12)
    assert_close(result.state_dict(), net.state_dict())

    arguments = ("train", "builtin:xor", "--data", "train.csv", "--out", "net.redpoll")
    Command(redpoll_command, tmp_path).json(*arguments, *settings(local={**local, "epochs": 12}))
    assert_close(redpoll.load(tmp_path / "net.redpoll").state_dict(), net.state_dict())


X, Y = points(4)


@pytest.mark.parametrize(
    ("pair", "error", "saying"),
    [
        ((X[:, :1], Y), ValueError, ": x should be float32[batch, 2], but is float32[4, 1]"),
        ((X.astype(np.int32), Y), ValueError, ": x should be float32[batch, 2], but is int32[4, 2]"),
        ((X, Y.astype(np.float32)), ValueError, ": y should be int64[batch], but is float32[4]"),
        ((X, Y[:3]), ValueError, ": y should have 4 rows, as x has, but has 3"),
        ((X, 1), ValueError, ": y should have a row for each example"),
        ((X, [0, 1, 2, 0]), ValueError, ": y[2]: label 2 is out of range: the model has 2 classes"),
        ((X * [[1], [np.nan], [1], [1]], Y), ValueError, ": x[1]: value nan is not a finite"),
        (((X, X), Y), ValueError, ": x should hold one array for each input, but holds 2"),
        (("text", Y), TypeError, ": x should be an array"),
        ((X, None), TypeError, ": y is missing"),
        (X, TypeError, " should be a pair (x, y), but is of type ndarray"),
        ((X, Y, Y), ValueError, " should be a pair (x, y), but has length 3"),
    ],
)
@pytest.mark.parametrize("argument", ["data", "evaluation_data"])
def test_a_bad_array_is_named_with_its_user(argument, pair, error, saying):
    with pytest.raises(error) as raised:
        hash_of(**{argument: {**USERS, "bob": pair}})
    assert f"{argument}['bob']{saying}" in str(raised.value)


@pytest.mark.parametrize(
    ("options", "error", "saying"),
    [
        (
            {"job": {"federation.concurrency": 7}},
            ValueError,
            "concurrency is 7, but there are only 6 devices",
        ),
        ({"job": {"local": {"epoch": 1}}}, ValueError, "did you mean 'local.epochs'"),
        ({"job": {"local": {"epochs": 1}, "local.epochs": 2}}, ValueError, "local.epochs twice"),
        ({"job": {"local.learning_rate": float("nan")}}, ValueError, "must be a number"),
        ({"job": {"seed": 2**70}}, ValueError, "seed should fit in int64"),
        ({"job": {"model": XOR}}, TypeError, "objects go in the arguments"),
        ({"job": {"local.schedule": "step"}}, ValueError, "needs local.decay_rounds"),
        ({"job": {"local.decay_factor": 0.5}}, ValueError, "no effect when local.schedule is 'constant'"),
        (
            {"job": {"local": {"schedule": "cosine", "min_learning_rate": 1}}},
            ValueError,
            "above the learning",
        ),
        ({"job": {"local": {"batch_size": 99, "drop_last": True}}}, ValueError, "the largest holds 25"),
        ({"job": {"local": {"learning_rate": 1e30, "weight_decay": 1e30}}}, ValueError, "diverged"),
        ({"job": "lost.toml"}, FileNotFoundError, "lost.toml"),
        ({"job": 3}, TypeError, "job should be the path of a job file, or a dict"),
        ({"model": Xor()}, TypeError, "redpoll.export"),
        ({"model": None}, ValueError, "model is missing"),
        ({"data": None}, ValueError, "simulation.data is missing"),
        ({"data": {}}, ValueError, "at least one user"),
        ({"data": {"a": points(0)}}, ValueError, "the training data has no examples"),
        ({"evaluation_data": points(0)}, ValueError, "the evaluation data has no examples"),
        ({"threads": 0}, ValueError, "threads should be from 1"),
        ({"on_round": 3}, TypeError, "on_round should be a function"),
    ],
)
def test_bad_arguments_leave_nothing(options, error, saying, tmp_path):
    with pytest.raises(error, match=saying):
        redpoll.simulate(**{"job": JOB, "model": XOR, "data": USERS, "out": tmp_path / "run", **options})
    assert not (tmp_path / "run").exists()
