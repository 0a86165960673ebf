"""Splits from elsewhere: a mapping from devices to row numbers."""

import gzip
import json
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import save_file

import redpoll
from command import Command, settings, write_points
from serving import Server

JOB = {"model": "builtin:xor", "federation.rounds": 2, "local.batch_size": 4}
ORDER = np.random.default_rng(0).permutation(60).tolist()
ROWS = {"0": ORDER[:10], "1": ORDER[10:35], "2": ORDER[35:]}
CHECK = ("check", "job.toml")
SIMULATE = ("simulate", "job.toml", "--out", "run")


@pytest.fixture
def points(tmp_path):
    return write_points(tmp_path / "points.csv", 60)


@pytest.fixture
def cli(redpoll_command, tmp_path, points):
    (tmp_path / "job.toml").write_text(
        'model = "builtin:xor"\nfederation.rounds = 2\nlocal.batch_size = 4\ndevices.access = "open"\n'
        'simulation = { data = "points.csv", partition = "rows.json" }\n'
    )
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    return Command(redpoll_command, tmp_path)


def by_hand(points, partition, keys=None):
    """The hash of a run in which each device is given its examples."""
    users = {device: (points[0][rows], points[1][rows]) for device, rows in partition.items()}
    return redpoll.simulate(JOB | (keys or {}), data=users).model_sha256


def test_each_form_in_python_gives_each_device_its_rows_in_their_order(points):
    expected = by_hand(points, ROWS)
    for partition in (
        ROWS,
        dict(reversed(ROWS.items())),
        list(ROWS.values()),
        {np.int64(device): np.array(rows, np.uint64) for device, rows in ROWS.items()},
        [torch.tensor(ROWS["0"]), pd.Series(ROWS["1"], index=ROWS["1"][::-1]), np.array(ROWS["2"], float)],
        np.array([*ROWS.values()], dtype=object),
    ):
        assert redpoll.simulate(JOB, data=points, partition=partition).model_sha256 == expected
    assert by_hand(points, {device: sorted(rows) for device, rows in ROWS.items()}) != expected
    skewed = JOB | {"simulation.split": "dirichlet", "simulation.alpha": 0.1}
    assert redpoll.simulate(skewed, data=points, partition=ROWS).model_sha256 == expected


def test_each_form_of_file_gives_the_same(points, tmp_path):
    arrays = {device: np.array(rows, np.int32) for device, rows in ROWS.items()}
    pairs = pd.DataFrame([(row, "x", device) for device in ROWS for row in ROWS[device]])
    (tmp_path / "ids.json").write_text(json.dumps(ROWS, indent=2), encoding="utf-16")
    (tmp_path / "lists.json.gz").write_bytes(gzip.compress(json.dumps(list(ROWS.values())).encode()))
    pairs.to_csv(tmp_path / "pairs.csv", header=["Row", "note", "client_id"], sep=";")
    np.savez_compressed(tmp_path / "arrays.npz", **arrays)
    save_file(arrays, tmp_path / "arrays.safetensors")
    for name in ("ids.json", "lists.json.gz", "pairs.csv", "arrays.npz", "arrays.safetensors"):
        run = redpoll.simulate(JOB | {"simulation.partition": tmp_path / name}, data=points)
        assert run.model_sha256 == by_hand(points, ROWS), name


def test_two_unicode_spellings_in_a_table_are_one_device(cli):
    (cli.folder / "rows.json").write_text("device,row\nZo\u00eb,0\nZoe\u0308,1\nann,2\n")
    assert cli.json(*CHECK)["devices"] == 2


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "frame"])
def test_rows_that_are_left_out_keep_their_numbers(points, tmp_path, form):
    table = pd.DataFrame({"a": points[0][:, 0], "b": points[0][:, 1], "label": points[1]}).astype(
        {"a": float, "b": float}
    )
    gaps = [3, 4, 30, 59]
    table.loc[gaps, "a"] = np.nan
    table.index = table.index[::-1]
    path = tmp_path / f"table.{form}"
    if form == "csv":
        path.write_text(table.to_csv(index=False).replace("\n", "\n\n", 9))
    elif form == "jsonl":
        table.to_json(path, orient="records", lines=True, double_precision=15)
    elif form == "parquet":
        table.to_parquet(path)
    keys = JOB | {"data.missing": "skip", "simulation.data": None if form == "frame" else path}
    run = redpoll.simulate(keys, data=table if form == "frame" else None, partition=ROWS)
    kept = {device: [row for row in rows if row not in gaps] for device, rows in ROWS.items()}
    assert run.model_sha256 == by_hand(points, kept)


@pytest.mark.filterwarnings("ignore:the noise follows")
def test_also_those_that_a_private_job_leaves_out_for_their_class(points):
    table = pd.DataFrame(
        {"a": points[0][:, 0], "b": points[0][:, 1], "label": np.array(["no", "yes"])[points[1]]}
    )
    table.loc[[2, 40], "label"] = "maybe"
    table.loc[[1, 20], "label"] = None
    keys = JOB | {"data.classes": ["no", "yes"], "privacy.clip_norm": 1, "privacy.noise_multiplier": 0.01}
    keys |= {"privacy.noise": "seeded", "privacy.delta": 1e-3}
    users = {device: table.iloc[rows] for device, rows in ROWS.items()}
    assert (
        redpoll.simulate(keys, data=table, partition=ROWS).model_sha256
        == redpoll.simulate(keys, data=users).model_sha256
    )
    with pytest.raises(ValueError, match="has row 99, which is past the end"):
        redpoll.simulate(keys, data=table, partition=[[99]])


def test_data_without_a_certain_order_is_refused(cli):
    for index, folder in enumerate(("images/cat", "images/dog")):
        (cli.folder / folder).mkdir(parents=True)
        Image.new("L", (28, 28), index).save(cli.folder / folder / "a.png")
    images = settings(model="builtin:lenet", simulation={"data": "images"})
    cli.refuses(*CHECK, *images, saying=["have no row numbers"])

    table = pd.read_csv(cli.folder / "points.csv")
    shards = cli.folder / "shards"
    shards.mkdir()
    table[:20].to_json(shards / "part-02.jsonl", orient="records", lines=True, double_precision=15)
    table[20:].to_json(shards / "part-10.jsonl", orient="records", lines=True, double_precision=15)
    expected = cli.json(*SIMULATE)["model_sha256"]
    assert cli.json(*SIMULATE, "--overwrite", "--set", "simulation.data=shards")["model_sha256"] == expected
    (shards / "part-02.jsonl").rename(shards / "part-2.jsonl")
    cli.refuses(*CHECK, "--set", "simulation.data=shards", saying=["have no row numbers"])


def test_overlaps_and_unused_rows_are_told_of_and_an_empty_device_declines(points):
    partition = {"ann": [0, 1, 2, 3, 3], "bob": range(2, 50), "eve": []}
    with warnings.catch_warnings(action="ignore"):
        run = redpoll.simulate(JOB, data=points, partition=partition)
        assert run.model_sha256 == by_hand(points, {device: list(rows) for device, rows in partition.items()})
    assert (run.devices, run.updates) == (3, 4)
    assert run.warnings[:2] == [
        "partition: 10 of the 60 rows are on no device; the first is row 50",
        "partition: 2 of the 60 rows are given more than once; the first is row 2",
    ]
    assert "tasks were declined" in run.warnings[-1]


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ('{"ann": [0, 60]}', "device 'ann' has row 60, but the rows of points.csv are 0 to 59"),
        ("[[0], [-1]]", "device '1' has row -1, which is negative"),
        ('{"ann": [0.5]}', "device 'ann' has '0.5', which is not a row's whole number"),
        ('{"ann": [true]}', "device 'ann' has 'true'"),
        ('{"ann": [1e300]}', "device 'ann' has '1e300'"),
        ('{"ann": [[0]]}', "device 'ann' has 'a list or table'"),
        ('{"ann": [0], "bob": [1], "ann": [2]}', "device 'ann' is named twice"),
        ('{"": [0]}', "a device's id is empty"),
        ("[0, 1, 0]", "device '0' needs a list of rows"),
        ("{}", "it has no device"),
        ('{"ann": [0', "not valid JSON"),
        ("", "the file is empty"),
        ("device,row\nann,0\nbob,1.5\n", "line 3: device 'bob' has '1.5'"),
        ("device;row\nann;1.000\n", "line 2: device 'ann' has '1.000'"),
        ("device,row\n,1\n", "line 2: the device is missing"),
        ("device,label\nann,0\n", "whose header has 'device' and 'row'"),
        ("0,0\n0,1\n", "whose header has 'device' and 'row'"),
    ],
)
def test_a_bad_file_is_refused_by_name(cli, content, saying):
    (cli.folder / "rows.json").write_text(content)
    cli.refuses(*CHECK, saying=["rows.json", saying])


@pytest.mark.parametrize(
    ("partition", "saying"),
    [
        ({"ann": [0, 60]}, "device 'ann' has row 60, but"),
        ([[0], np.array([-1])], "device '1' has row -1"),
        ({"ann": [0, 1.5]}, r"partition\['ann'\] has 1.5, which is not"),
        ({"ann": np.array([True, False])}, r"partition\['ann'\] has True"),
        ({"ann": np.array([2**64 - 1], np.uint64)}, "which is not a row's whole number"),
        ({"ann": np.zeros((2, 2), int)}, "should have one dimension"),
        ({1: [0], "1": [1]}, "device '1' is named twice"),
        ([0, 1], r"partition\[0\] should be a list or an array of row numbers"),
        ("rows.json", "simulation.partition"),
        ({}, "it has no device"),
    ],
)
def test_a_bad_mapping_is_refused_by_name(points, partition, saying):
    with pytest.raises((ValueError, TypeError), match=saying):
        redpoll.simulate(JOB, data=points, partition=partition)


def test_the_keys_of_other_splits_do_not_go_with_it(cli, points):
    cli.refuses(*CHECK, "--set", "simulation.examples_per_device=5", saying=["no effect", "'given'"])
    both = settings(simulation={"split": "iid", "partition": "rows.json"})
    cli.refuses(*CHECK, *both, saying=["simulation.partition has no effect when simulation.split is 'iid'"])
    assert cli.json(*CHECK)["devices"] == 3
    assert cli.json(*CHECK, "--set", "simulation.split=iid")["devices"] == 6
    with pytest.raises(ValueError, match=r"simulation\.partition names no file"):
        redpoll.simulate(JOB | {"simulation.split": "given"}, data=points)
    with pytest.raises(ValueError, match="has each user's examples already"):
        redpoll.simulate(JOB, data={"ann": points}, partition=ROWS)


def test_a_run_goes_on_only_with_its_own_partition(cli, points):
    cli.json(*SIMULATE)
    longer = (*SIMULATE, "--resume", "--set", "federation.rounds=4")
    (cli.folder / "rows.json").write_text(json.dumps(ROWS | {"0": ROWS["0"][::-1]}))
    cli.refuses(*longer, saying=["the partition differs"])
    (cli.folder / "rows.json").write_text(json.dumps(list(ROWS.values())))
    assert cli.json(*longer)["model_sha256"] == by_hand(points, ROWS, {"federation.rounds": 4})


def test_real_devices_take_their_shares_of_it(cli, points):
    share = ("--share-of", "job.toml", "--no-state", "--job", "job", "--device-id")
    (cli.folder / "job.toml").write_text(
        "federation.concurrency = 3\n" + (cli.folder / "job.toml").read_text()
    )
    with Server(cli.folder, cli.folder / "job.toml") as server:
        cli.refuses("device", "--server", server.url, *share, "device-0", saying=["no device 'device-0'"])
        devices = [cli.start("device", "--server", server.url, *share, name) for name in ROWS]
        try:
            for device in devices:
                assert device.communicate(timeout=60) and device.returncode == 0
        finally:
            for device in devices:
                device.kill()
        assert server.status()["model_sha256"] == by_hand(points, ROWS)
