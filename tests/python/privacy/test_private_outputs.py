"""Under [privacy], nothing that a job gives out is made from its training data without noise."""

import json
import shutil

import numpy as np
import pytest
import torch

import redpoll
from command import Command, settings
from serving import Server

JOB = """
model = "net.redpoll"
data.device_column = "user"
federation = { rounds = 4, concurrency = 5 }
simulation.data = "train.csv"
privacy = { clip_norm = 0.1, epsilon = 4, delta = 1e-6, max_participations = 2 }
"""
STATED = {
    "features": "age,illness,weight",
    "categories": "{illness=['cold','flu']}",
    "classes": "no,yes",
    "mean": "50,70",
    "deviation": "10,20",
}
RARE = ["u3,97,RAREWORD,61,yes", "u4,33,flu,80,RARELABEL"]


def write_table(path, rows, more=()):
    lines = [
        f"u{i % 20},{30 + i % 7},{['cold', 'flu'][i % 2]},{60 + i % 5},{['no', 'yes'][i % 2]}" for i in rows
    ]
    path.write_text("\n".join(["user,age,illness,weight,label", *more, *lines]) + "\n")


@pytest.fixture(scope="module")
def network():
    return redpoll.export(torch.nn.Linear(4, 2), (torch.randn(4, 4),), loss="cross_entropy", check=False)


@pytest.fixture
def cli(redpoll_command, tmp_path, network):
    network.save(tmp_path / "net.redpoll")
    (tmp_path / "job.toml").write_text(JOB)
    write_table(tmp_path / "train.csv", range(400), RARE)
    write_table(tmp_path / "test.csv", range(14))
    return Command(redpoll_command, tmp_path)


def description(path):
    model = redpoll.load(path)
    return list(model.classes), [numbers.tolist() for numbers in model.normalisation]


def all_but_the_weights(cli, *keys):
    """Everything that `check` and `simulate` say, less what follows from the noisy weights or the clock."""
    noisy = {"accuracy", "best_accuracy", "loss", "auc", "model_sha256", "seconds"}
    noisy |= {"balanced_accuracy", "precision", "recall", "f1", "best_round", "best_value"}
    run = cli.folder / "run"
    shutil.rmtree(run, ignore_errors=True)
    done = cli.run("simulate", "job.toml", "--out", "run", "--json", *keys)
    assert done.returncode == 0, done.stderr
    assert not any(b"RARE" in file.read_bytes() for file in run.rglob("*") if file.is_file())
    records = map(json.loads, [done.stdout, *(run / "metrics.jsonl").read_text().splitlines()])
    return {
        "records": [{key: record[key] for key in record.keys() - noisy} for record in records],
        "files": sorted(file.name for file in run.iterdir()),
        "details": (run / "details.json").read_text(),
        "model": description(run / "model.redpoll"),
        "terminal": [line for line in done.stderr.splitlines() if not line.startswith("round")],
        "check": (cli.text("check", "job.toml", *keys), cli.json("check", "job.toml", *keys)),
    }


@pytest.mark.parametrize(
    "keys",
    [
        settings(data=STATED, local={"drop_last": True}, federation={"weight_cap": 15}, private="bias"),
        settings(
            data={"standardize": True, "missing": "skip"},
            evaluation={"data": "test.csv"},
            federation={"mode": "async", "updates_per_round": 3},
            simulation={"fleet": "{gflops=1e-7, variation=0.3}"},
        ),
    ],
    ids=["stated", "from the evaluation data"],
)
def test_two_fleets_with_different_data_differ_only_in_their_noisy_weights(cli, keys):
    first = all_but_the_weights(cli, *keys)
    assert first["model"][0] == ["no", "yes"]
    # One device has most of the examples, the others less than a batch, and one has none of any class.
    others = ["u19,1,RAREOTHER,2,RAREOTHER", *["u0,90,flu,99,yes"] * 500]
    write_table(cli.folder / "train.csv", range(19), others)
    assert all_but_the_weights(cli, *keys) == first


def test_the_stated_scale_is_for_the_columns_of_numbers_with_or_without_privacy(cli):
    expected = (["no", "yes"], [[50, 0, 0, 70], [10, 1, 1, 20]])
    assert all_but_the_weights(cli, *settings(data=STATED))["model"] == expected
    cli.text("train", "net.redpoll", "--data", "test.csv", "--out", "local.redpoll", *settings(data=STATED))
    assert description(cli.folder / "local.redpoll") == expected


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"classes": None}, "data.classes = "),
        ({"categories": None, "mean": None, "deviation": None}, "data.categories = "),
        ({"categories": "illness", "mean": None, "deviation": None}, "data.categories = "),
        ({"mean": None, "deviation": None, "standardize": True}, "data.mean = "),
        ({"features": None}, "list all the columns in data.features"),
        ({"mean": "1,2,3", "deviation": "1,2,3"}, "each of the 2 columns of numbers"),
        ({"mean": "1"}, "as many numbers as data.mean"),
        ({"deviation": None}, "data.deviation is missing"),
        ({"deviation": "1,0"}, "above 0"),
        ({"mean": "1,inf"}, "must be a number"),
    ],
)
def test_what_is_not_public_is_asked_for_without_quoting_the_data(cli, changes, saying):
    data = {key: value for key, value in (STATED | changes).items() if value is not None}
    for evaluation in ({}, {"data": "./train.csv"}):
        done = cli.run("check", "job.toml", *settings(data=data, evaluation=evaluation))
        assert done.returncode != 0
        assert saying in done.stderr
        assert "RARE" not in done.stderr


def test_a_word_among_numbers_is_refused_by_its_place_alone(cli):
    write_table(cli.folder / "train.csv", range(400), ["u1,RAREWORD,flu,60,no"])
    done = cli.run("check", "job.toml", *settings(data=STATED))
    assert "line 2, column 2 ('age'): the cell is not a number" in done.stderr
    assert "RARE" not in done.stderr


@pytest.mark.parametrize("form", ["arrays", "leaf"])
def test_an_example_of_no_known_class_is_left_out_in_other_formats_too(cli, form):
    def model_with(labels):
        x = np.arange(4 * len(labels), dtype="f4").reshape(-1, 4)
        np.savez(cli.folder / "arrays.npz", x=x, y=np.array(labels), user=np.zeros(len(labels), int))
        (cli.folder / "leaf.npz").write_text(json.dumps({"user_data": {"u": {"x": x.tolist(), "y": labels}}}))
        keys = settings(
            data={"classes": "no,yes"},
            simulation={"data": f"{form}.npz"},
            federation={"rounds": 1, "concurrency": 1},
            privacy={"noise": "seeded"},
        )
        return cli.json("simulate", "job.toml", "--out", "run", "--overwrite", *keys)["model_sha256"]

    assert (
        model_with(["no", "yes", "RARELABEL"]) == model_with(["no", "yes"]) != model_with(["no", "yes", "no"])
    )


@pytest.mark.parametrize(
    "keys", [settings(data=STATED), settings(data={"standardize": True}, evaluation={"data": "test.csv"})]
)
def test_a_served_job_has_the_simulated_ones_description(cli, keys):
    simulated = all_but_the_weights(cli, *keys)["model"]
    with Server(cli.folder, cli.folder / "job.toml", *keys) as server:
        server.job("download", "job", "--out", cli.folder / "served.redpoll")
    assert description(cli.folder / "served.redpoll") == simulated
    assert not any(b"RARE" in file.read_bytes() for file in server.state.rglob("*") if file.is_file())


def test_arrays_in_memory_are_scaled_by_the_evaluation_data_alone(network):
    def pair(value):
        return np.array([[value - 1] * 4, [value + 1] * 4] * 5, "f4"), np.arange(10) % 2

    job = {"data.standardize": True, "federation.rounds": 1}
    job["privacy"] = {"clip_norm": 1, "epsilon": 1, "delta": 1e-6}
    users = {user: pair(100) for user in range(6)}
    run = redpoll.simulate(job, model=network, data=users, evaluation_data=pair(3))
    assert [numbers.tolist() for numbers in run.model.normalisation] == [[3] * 4, [1] * 4]
    with pytest.raises(ValueError, match="may not measure the training data"):
        redpoll.simulate(job, model=network, data=users)
