"""Devices read their tables by name, also when neither the model nor the job names any columns."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import redpoll
from cluster import replicas
from command import Command
from devices import proxy, running
from manual import block
from serving import Device, Server, write_job

JOB = """
model = "builtin:xor"
local = { epochs = 3 }
federation = { rounds = 4, concurrency = 2 }
devices = { access = "open" }
"""
COLUMNS = "/v1/jobs/job/columns"
POINTS = np.random.default_rng(0).normal(size=(200, 2)).round(3)
CELLS = {"speed": POINTS[:, 0], "pulse": POINTS[:, 1], "fast": (POINTS[:, 0] > POINTS[:, 1]).astype(int)}


def write_table(path, *names, cells=CELLS, header=True):
    rows = zip(*(cells.get(name, POINTS[::-1, 0]) for name in names), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [*[names] * header, *rows]))
    return path


def proposal(*names, **more):
    return {
        "features": [{"name": name, "kind": "number", "input": 0} | more for name in names],
        "labels": ["y"],
    }


def names_in(description):
    return [feature["name"] for feature in description["features"]], description["labels"]


def description_of(command, path):
    return command.json("inspect", path)["description"]


@pytest.fixture
def once(redpoll_command, tmp_path):
    """The arguments of a device that does one task."""

    def arguments(url, table, *more):
        return (
            "device",
            "--server",
            url,
            "--job",
            "job",
            "--device-id",
            table.stem,
            "--data",
            table,
            "--once",
            *more,
        )

    return arguments


@pytest.fixture
def command(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def train_two(folder, command, once, second_columns):
    """The weights after one round of two devices."""
    folder.mkdir()
    first = write_table(folder / "a.csv", "speed", "pulse", "fast")
    second = write_table(folder / "b.csv", *second_columns)
    with Server(folder, write_job(folder, JOB)) as server:
        assert server.status()["columns"] is None
        assert command.json(*once(server.url, first, "--no-state"))["accepted"] == 1
        server.stop()
        server.start()
        out = ("--no-state", "--out", folder / "own.redpoll")
        assert command.json(*once(server.url, second, *out))["accepted"] == 1
        assert names_in(server.status()["columns"]) == (["speed", "pulse"], ["fast"])
        server.job("download", "job", "--out", folder / "served.redpoll")
    for name in ("own.redpoll", "served.redpoll"):
        assert names_in(description_of(command, folder / name)) == (["speed", "pulse"], ["fast"])
    return redpoll.load(folder / "served.redpoll").state_dict()


def test_any_order_of_columns_gives_the_same_weights(command, once, tmp_path):
    same = train_two(tmp_path / "same", command, once, ["speed", "pulse", "fast"])
    assert (same["linear1.weight"] != redpoll.load("builtin:xor").state_dict()["linear1.weight"]).any()
    for i, columns in enumerate((["pulse", "speed", "fast"], ["fast", "note", "pulse", "speed"])):
        np.testing.assert_equal(train_two(tmp_path / str(i), command, once, columns), same)


def test_other_names_are_refused_and_a_table_without_a_header_goes_by_position(command, once, tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        wide = write_table(tmp_path / "wide.csv", "speed", "pulse", "note", "fast")
        command.refuses(*once(server.url, wide), saying=["wide.csv", "has 3 values"])
        assert server.status()["columns"] is None
        command.json(*once(server.url, write_table(tmp_path / "a.csv", "speed", "pulse", "fast")))
        renamed = write_table(tmp_path / "b.csv", "kmh", "pulse", "fast")
        command.refuses(*once(server.url, renamed), saying=["b.csv", "none is named 'speed'"])
        bare = write_table(tmp_path / "c.csv", "speed", "pulse", "fast", header=False)
        assert command.json(*once(server.url, bare, "--out", "own.redpoll"))["accepted"] == 1
        assert names_in(description_of(command, tmp_path / "own.redpoll"))[0] == ["speed", "pulse"]
        assert "speed, pulse" in command.text(
            "job",
            "status",
            "job",
            "--server",
            server.url,
            "--token-file",
            write_job(tmp_path, server.admin_token, "t"),
        )


def test_nothing_from_the_cells_is_proposed_and_a_lost_exchange_is_repeated(tmp_path):
    job = JOB.replace("concurrency = 2", "concurrency = 1") + 'data.categories = { city = ["Oslo"] }'
    cells = {"day": ["2024-03-25", "", "2023-01-02", "2021-01-02"], "city": ["Oslo"] * 4, "y": [0, 1, 0, 1]}
    table, faults = write_table(tmp_path / "a.csv", *cells, cells=cells), ["drop reply", None, "drop request"]

    def spoil(request):
        return faults.pop() if request.path.endswith("/columns") and faults else None

    with (
        Server(tmp_path, write_job(tmp_path, job)) as server,
        proxy(server.port, spoil) as url,
        running(tmp_path) as start,
    ):
        assert start(url, "a", "--data", table, "--max-wait", 0.02).wait()["accepted"] == 4
        day, city = server.status()["columns"]["features"]
    assert not faults
    assert (day["kind"], day["origin"], day["date_order"]) == ("time", 1577836800, "unknown")
    assert "fill" not in day and city["categories"] == ["Oslo"]


@pytest.mark.parametrize(
    ("protection", "demand"),
    [
        ("privacy = { clip_norm = 1, epsilon = 9, delta = 1e-6, max_participations = 4 }", []),
        ("", ["--max-clip-norm", 1]),
    ],
)
def test_a_protected_device_proposes_nothing(command, once, protection, demand, tmp_path):
    table = write_table(tmp_path / "a.csv", "pulse", "speed", "fast")
    with Server(tmp_path, write_job(tmp_path, JOB + protection)) as server:
        command.refuses(*once(server.url, table, *demand), saying=["a.csv", "list data.features in the job"])
        if protection:
            assert Device(server, "b").request("POST", COLUMNS, proposal("a", "b")).status == 422
        assert server.status()["columns"] is None and "pulse" not in json.dumps(server.status())
    (folder := tmp_path / "listed").mkdir()
    with Server(
        folder, write_job(folder, f'{JOB}{protection}\ndata.features = ["speed", "pulse"]')
    ) as server:
        assert command.json(*once(server.url, table, *demand))["accepted"] == 1


def test_a_server_without_the_route_goes_by_position(command, once, tmp_path):
    def hide(request):
        request.path = request.path.replace("/columns", "/unknown")

    with Server(tmp_path, write_job(tmp_path, JOB)) as server, proxy(server.port, hide) as url:
        done = command.run(*once(url, write_table(tmp_path / "a.csv", "speed", "pulse", "fast")), "--json")
        assert json.loads(done.stdout)["accepted"] == 1 and "by position" in done.stderr
        assert server.status()["columns"] is None


def test_only_a_sound_proposal_is_kept_and_only_its_names_and_kinds(tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        device = Device(server, "a")
        for body, status, cause in (
            (proposal("a", "b", "c"), 422, "give 3 values"),
            (proposal("a", "b", input=1), 422, "no input 1"),
            (proposal("a", "b", kind="category", categories=["x"]), 422, "data.categories"),
            (proposal("a", "b", kind="time", unit=0), 400, "unit"),
            ({"features": [3]}, 400, "needs a name"),
        ):
            reply = device.request("POST", COLUMNS, body)
            assert reply.status == status and cause in reply.json["error"]["message"]
        assert device.request("POST", COLUMNS, {}).json == {}
        long = "a" * 100_000
        measured = proposal(long, "b", fill=7) | {"classes": ["x", "y"]}
        assert device.request("POST", COLUMNS, measured).json == proposal(long, "b")
        assert device.request("POST", COLUMNS, proposal("c", "d", "e")).json == proposal(long, "b")


def test_the_manuals_proposal_is_kept(tmp_path):
    shown = json.loads(block("protocol.md", '"features"'))
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        assert Device(server, "a").request("POST", COLUMNS, shown).json == shown


def test_replicas_keep_one_proposal(tmp_path, database):
    with replicas(tmp_path, 2, database, write_job(tmp_path, JOB)) as servers:
        devices = [Device(servers[i % 2], str(i)) for i in range(8)]
        with ThreadPoolExecutor(8) as pool:
            kept = list(
                pool.map(lambda one: one.request("POST", COLUMNS, proposal(one.name, "b")).json, devices)
            )
        assert kept[0] in [proposal(device.name, "b") for device in devices]
        assert kept + [server.status()["columns"] for server in servers] == [kept[0]] * 10
