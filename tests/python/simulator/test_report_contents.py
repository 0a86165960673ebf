"""A report averages runs only if their model and data are the same."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from browser import chromium
from command import Command
from test_report import opened, rows
from text_models import byte_tokenizer, tiny_llama

X = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
Y = np.int64(X[:, 0] > 0)
PRIVACY = {"privacy": {"clip_norm": 1, "noise_multiplier": 1, "delta": 1e-5}}


@pytest.fixture
def cli(redpoll_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(redpoll_command, tmp_path)


def network(start, activation=nn.ReLU, frozen=None, batch=4):
    """`start` draws the weights that train, and `frozen` those of a first layer that does not."""
    torch.manual_seed(start)
    net = nn.Sequential(nn.Linear(2, 4), activation(), nn.Linear(4, 2))
    if frozen is not None:
        torch.manual_seed(frozen)
        net[0] = nn.Linear(2, 4).requires_grad_(False)
    return redpoll.export(net, (torch.zeros(batch, 2),), loss="cross_entropy", check=False)


def run(name, seed, keys=(), **given):
    job = {"seed": seed, "federation.rounds": 2} | ({} if "model" in given else {"model": "builtin:xor"})
    redpoll.simulate(job | dict(keys), out=name, threads=1, **{"data": (X, Y)} | given)
    return name


def groups_of(cli, *runs):
    return {group["label"]: group["folders"] for group in cli.json("report", *runs)["groups"]}


def changed(values):
    """With another last value."""
    return np.concatenate([values[:-1], 1 - values[-1:]])


def test_models_of_one_size_are_apart_and_each_seed_may_build_its_own(cli):
    relu = [run(f"relu{seed}", seed, model=network(seed, batch=4 + seed)) for seed in (0, 1)]
    tanh = [run(f"tanh{seed}", seed, model=network(seed, nn.Tanh)) for seed in (2, 3)]
    assert groups_of(cli, *relu, *tanh) == {"model #1": relu, "model #2": tanh}
    with chromium() as browser:
        assert rows(opened(browser, cli.folder / "report.html"), "The jobs") == {
            "model #1": {"seed": "0, 1", "model (content)": "#1"},
            "model #2": {"seed": "2, 3", "model (content)": "#2"},
        }


def test_frozen_weights_are_part_of_the_model_unless_the_seed_draws_them(cli):
    runs = [run(f"run{seed}", seed, model=network(seed, frozen=seed // 2)) for seed in range(3)]
    assert groups_of(cli, *runs) == {"model #1": runs[:2], "model #2": runs[2:]}
    drawn = [run(f"drawn{seed}", seed, {"trainable": ["linear2.*"]}) for seed in range(2)]
    assert list(groups_of(cli, *drawn).values()) == [drawn]


def test_first_weights_that_seeds_share_are_averaged_with_no_others(cli):
    models = [network(0), network(1)]
    a0, b0, b1, a1 = (
        run(f"{n}-{seed}", seed, model=models[n]) for n, seed in [(0, 0), (1, 0), (1, 1), (0, 1)]
    )
    assert groups_of(cli, a0, b0, b1, a1) == {"first weights #1": [a0, a1], "first weights #2": [b0, b1]}
    redrawn = [run(f"new{n}", n, {"redraw_weights": True}, model=models[n // 2]) for n in range(4)]
    assert list(groups_of(cli, *redrawn).values()) == [redrawn]


def users(cut):
    return {"a": (X[:cut], Y[:cut]), "b": (X[cut:], Y[cut:])}


@pytest.mark.parametrize(
    ("argument", "one", "other", "label"),
    [
        ("data", (X, Y), (changed(X), Y), "data"),
        ("data", (X, Y), (X, changed(Y)), "data"),
        ("data", users(20), users(30), "data"),
        ("evaluation_data", (X, Y), (X, changed(Y)), "evaluation data"),
    ],
)
def test_data_sets_of_one_size_are_apart(cli, argument, one, other, label):
    keys = {"evaluation.devices": 2}  # so that the seed also holds examples out
    runs = [run(f"run{seed}", seed, keys, **{argument: data}) for seed, data in enumerate([one, one, other])]
    assert groups_of(cli, *runs) == {f"{label} #1": runs[:2], f"{label} #2": runs[2:]}


def write_table(path):
    path.parent.mkdir(exist_ok=True)
    lines = [f"u{row % 3},{a},{b},{Y[row]}\n" for row, (a, b) in enumerate(X)]
    path.write_text("user,a,b,label\n" + "".join(lines))
    return path


def test_files_of_one_name_are_compared_by_content_also_in_a_sweep(cli):
    job = {"model": "builtin:xor", "federation.rounds": 2, "data.device_column": "user"}
    first = write_table(cli.folder / "first/table.csv")
    copy = write_table(cli.folder / "copy/table.csv")
    other = write_table(cli.folder / "other/table.csv")
    other.write_text(other.read_text().replace("u0", "u9").replace("u1", "u0").replace("u9", "u1"))
    for seed, path in enumerate([first, copy, other]):
        redpoll.simulate(job | {"simulation.data": path, "seed": seed}, out=f"run{seed}")
    assert groups_of(cli, "run0", "run1", "run2") == {"data #1": ["run0", "run1"], "data #2": ["run2"]}

    other = other.rename(other.with_name("other.csv"))
    other.write_text(other.read_text()[:-2] + f"{1 - Y[-1]}\n")
    redpoll.simulate(job | {"simulation.data": other}, out="alone")
    redpoll.sweep(job, {"simulation.data": [str(first), str(other)]}, seeds=2, out="sweep")
    swept = groups_of(cli, "sweep")
    assert list(swept) == ["data = table.csv", "data = other.csv"]
    assert [[contents_of(cli.folder / name) for name in names] for names in swept.values()] == [
        [contents_of(cli.folder / name)] * 2 for name in ("run0", "alone")
    ]


def contents_of(folder):
    return json.loads((folder / "details.json").read_text())["contents"]


def test_a_private_run_keeps_the_hashes_of_its_data_to_its_checkpoint(cli):
    runs = [run(f"run{seed}", seed, PRIVACY, data=(X, y)) for seed, y in enumerate([Y, Y, changed(Y)])]
    assert groups_of(cli, *runs) == {"data #1": runs[:2], "data #2": runs[2:]}
    secret = contents_of(cli.folder / run("public", 0))["data"].encode()
    files = [cli.folder / "report.html", *(cli.folder / "run0").rglob("*")]
    assert [file.name for file in files if file.is_file() and secret in file.read_bytes()] == [
        "checkpoint.bin"
    ]
    for name in runs:
        (cli.folder / name / "checkpoint.bin").unlink()
    assert list(groups_of(cli, *runs)) == runs


def test_runs_that_recorded_no_contents_open_and_stay_apart(cli):
    runs = [run(f"run{seed}", seed) for seed in range(2)]
    for name in runs:
        details = json.loads((cli.folder / name / "details.json").read_text())
        del details["contents"]
        (cli.folder / name / "details.json").write_text(json.dumps(details))
    assert list(groups_of(cli, *runs)) == runs


def test_texts_are_compared_too(cli):
    model = redpoll.export(tiny_llama(), tokenizer=byte_tokenizer())
    texts = ["see you at eight", "see you at eight", "see you at seven"]
    runs = [run(f"run{seed}", seed, model=model, data={"a": [text]}) for seed, text in enumerate(texts)]
    assert groups_of(cli, *runs) == {"data #1": runs[:2], "data #2": runs[2:]}
