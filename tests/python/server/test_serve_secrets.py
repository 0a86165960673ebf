"""What a server and an unmasker keep is for their owner alone, and nothing of a closed round stays."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from cluster import Replica, psql
from command import Command
from frozen import RELEASES
from masking import Unmasker, seal
from operating import xor_job
from serving import BINARY, Device, Server, wait_for
from stored import SUM, on_disk, sql

NOISE_BUFFERS = 5  # a kind of blob
PRIVATE = "[privacy]\nclip_norm = 1\nepsilon = 8\ndelta = 1e-6\nmax_participations = 1"


def open_to_others(folder):
    paths = [path for path in folder.rglob("*") if "tensorboard" not in path.parts]
    assert any(path.suffix == ".db" for path in paths)
    return [path.name for path in paths if path.stat().st_mode & 0o077]


@pytest.fixture
def open_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


def test_files_are_private_in_folders_that_were_there(tmp_path, open_umask):
    for folder in ("state", "backup", "unmasker/state"):
        (tmp_path / folder).mkdir(parents=True)
    with (
        Server(tmp_path, xor_job(tmp_path, devices=""), admin_token=None) as server,
        Unmasker(tmp_path) as other,
    ):
        Command(BINARY, tmp_path).json("state", "copy", "state", "backup")
        for folder in (server.state, other.state, tmp_path / "backup"):
            assert open_to_others(folder) == []


def test_what_the_first_release_left_becomes_private_and_loses_its_old_sums(tmp_path):
    shutil.unpack_archive(RELEASES / "0.1.0" / "stored.tar.xz", tmp_path)
    server = Server(tmp_path / "alone")
    deleted = os.urandom(100_000)
    with closing(sqlite3.connect(server.state / "redpoll.db")) as database:
        database.execute("PRAGMA secure_delete = OFF")
        database.execute(f"INSERT INTO blobs VALUES (9, {SUM}, 0, 0, ?)", [deleted])
        database.commit()
        database.execute("DELETE FROM blobs WHERE job = 9")
        database.commit()
    assert deleted[50_000:50_032] in on_disk(server)
    assert open_to_others(server.state) and open_to_others(tmp_path / "unmasker" / "state")
    with server, Unmasker(tmp_path) as unmasker:
        assert open_to_others(server.state) == open_to_others(unmasker.state) == []
        assert deleted[50_000:50_032] not in on_disk(server)


def secrets_of_the_open_round(server):
    summary = json.loads(sql(server, "SELECT summary FROM summaries")[0][0])
    keys = [key.encode() for partial in summary["partial_sums"] for key in partial["keys"]]
    sums = [blob[-32:] for (blob,) in sql(server, f"SELECT bytes FROM blobs WHERE kind = {SUM}")]
    assert keys and sums
    return keys + sums


def noise_secrets(server):
    buffers = sql(server, f"SELECT bytes FROM blobs WHERE kind = {NOISE_BUFFERS}")
    seeds = json.loads(sql(server, "SELECT summary FROM summaries")[0][0])["noise_seeds"]
    return {seeds[at : at + 64].encode() for at in range(0, len(seeds), 64)} | {
        blob[at : at + 32] for (blob,) in buffers for at in (0, len(blob) - 32)
    }


@pytest.mark.parametrize(
    ("model", "more", "replaced"),
    [
        ("lenet", "", 0),
        ("xor", f'{PRIVATE}\nmechanism = "tree"', 3),
        ("xor", PRIVATE, 6),
        ("lenet", PRIVATE, 12),
    ],
    ids=["plain", "tree", "blt", "blt in two parts"],
)
def test_a_closed_round_leaves_no_sum_key_or_replaced_noise(tmp_path, model, more, replaced):
    job = xor_job(tmp_path, more=more, rounds=1000, concurrency=3)
    job.write_text(job.read_text().replace("xor", model))
    with Server(tmp_path, job) as server:
        seeds = set()
        for number in range(4):
            devices = [Device(server, f"{name}{number}") for name in "abc"]
            secrets = []
            for device in devices[:2]:
                device.contribute(2**-10)
                secrets += secrets_of_the_open_round(server)
            disk = on_disk(server)
            assert secrets[-1] in disk
            assert secrets[-1][:8] != secrets[-1][8:16], (
                "all numbers of the sum are equal, and must not look so"
            )
            devices[2].contribute(2**-10)
            seeds |= noise_secrets(server)
            disk = on_disk(server)
            assert [secret for secret in [*secrets, *(seeds - noise_secrets(server))] if secret in disk] == []
        assert len(seeds - noise_secrets(server)) == replaced
        server.job("cancel", "job")
        assert [secret for secret in seeds if secret in on_disk(server)] == []


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_wipe_that_a_reader_holds_up_is_made_later(tmp_path, is_killed):
    with Server(tmp_path, xor_job(tmp_path, concurrency=2)) as server:
        Device(server, "a").contribute(0.01)
        secrets = secrets_of_the_open_round(server)
        with closing(sqlite3.connect(f"file:{server.state}/redpoll.db?mode=ro", uri=True)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM summaries").fetchall()
            assert Device(server, "b").contribute(0.01).status == 200
            if is_killed:
                server.stop(signal.SIGKILL)
            assert secrets[0] in on_disk(server)
        if is_killed:
            server.start()
        wait_for(lambda: not any(secret in on_disk(server) for secret in secrets))


def test_postgres_keeps_no_row_of_a_closed_rounds_sum(tmp_path, database):
    with Replica(tmp_path, database, xor_job(tmp_path, concurrency=2)) as replica:
        for name, rows in (("a", "1"), ("b", "0")):
            Device(replica, name).contribute(0.01)
            assert psql(database, f"SELECT count(*) FROM blobs WHERE kind = {SUM}") == rows


def test_an_unmasker_forgets_the_seeds_of_noise_that_it_has_replaced(tmp_path):
    with Unmasker(tmp_path) as unmasker:
        terms = {"job_id": "one", "unmasker_key": unmasker.key, "threshold": 2, "narrow": 8, "ring_bits": 64}
        terms |= {"wide": 3, "deviation": 1000, "tree_height": 3}
        rounds = [
            [(task, seal(os.urandom(32), terms, task)) for task in (2 * n, 2 * n + 1)] for n in range(3)
        ]
        assert unmasker.ask("release", terms, rounds[0]).status == 200
        ((first,),) = sql(unmasker, "SELECT fresh_seed FROM releases", name="unmasker.db")
        assert first.encode() in on_disk(unmasker)
        for seeds in rounds[1:]:
            assert unmasker.ask("release", terms, seeds).status == 200
        assert first.encode() not in on_disk(unmasker)
        assert unmasker.ask("release", terms, rounds[0]).reason == "reused_seed"
