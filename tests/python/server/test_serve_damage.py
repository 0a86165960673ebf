"""State that is lost or damaged is noticed, and what is sound goes on."""

import os
import shutil
import signal

import pytest

from cluster import Replica, psql
from command import Command
from masking import Unmasker, seal
from operating import Operator, Server, xor_job
from serving import BINARY, Device, filled, wait_for, write_job
from stored import MOMENTS, PACKAGE, SUM, WEIGHTS, flip_a_bit, health_of, refusal_of, sql

OTHER = 'model = "builtin:xor"\nfederation.concurrency = 1\ndevices.access = "open"'


def replace_folder(state):
    state.rename(state.with_name("away"))
    shutil.copytree(state.with_name("away"), state)


@pytest.mark.parametrize(
    "harm",
    [
        shutil.rmtree,
        replace_folder,
        lambda state: (state / "redpoll.db-wal").unlink(),
        lambda state: os.truncate(state / "redpoll.db", 0),
    ],
    ids=["deleted", "replaced", "log deleted", "emptied"],
)
def test_a_server_that_loses_its_files_acknowledges_nothing(tmp_path, harm):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        device = Device(server, "a")
        task = device.task()
        update = filled(device.weights(task), 0.01)
        harm(server.state)
        wait_for(lambda: health_of(server) == 503)
        assert device.upload(task, update).status == 503
        assert "deleted, replaced or cut" in server.events("storage_failed")[0]["error"]


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def remove_all(database):
    for path in database.parent.glob(f"{database.name}*"):
        path.unlink()


LOSSES = {
    "emptied": (lambda database: os.truncate(database, 0), "it is empty"),
    "missing": (remove_all, "it is missing"),
    "log missing": (lambda database: os.unlink(f"{database}-wal"), "-wal file is missing, cut"),
    "log cut": (lambda database: halve(database.with_suffix(".db-wal")), "-wal file is missing, cut"),
}


@pytest.mark.parametrize("has_count", [True, False], ids=["counted", "as 0.1.0 left it"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_database_that_has_lost_commits_is_refused_until_its_files_are_back(tmp_path, loss, has_count):
    harm, said = LOSSES[loss]
    server = Server(tmp_path, xor_job(tmp_path, concurrency=2)).start()
    assert Device(server, "a").contribute(0.01).status == 200
    wait_for(lambda: any(server.state.glob("tensorboard/*")))
    server.stop(signal.SIGKILL)
    if not has_count:
        (server.state / "redpoll.commits").unlink()
    shutil.copytree(server.state, tmp_path / "whole")
    harm(server.state / "redpoll.db")
    for _ in range(2):
        refusal = refusal_of(server)
        assert said in refusal and "restore a backup" in refusal
    assert Command(BINARY, tmp_path).run("state", "copy", "state", "backup").returncode == 1

    shutil.copytree(tmp_path / "whole", server.state, dirs_exist_ok=True)
    with server:
        assert server.status()["updates"] == 1


def test_tokens_without_a_database_are_refused(tmp_path):
    server = Server(tmp_path, xor_job(tmp_path, devices=""))
    with server:
        pass
    for path in server.state.glob("redpoll.*"):
        path.unlink()
    assert "it is missing" in refusal_of(server)


def test_a_replica_refuses_a_database_that_was_emptied(tmp_path, database):
    with Replica(tmp_path, database, xor_job(tmp_path)) as replica:
        device = Device(replica, "a")
        psql(database, "TRUNCATE jobs, summaries, blobs, versions, rounds, notes")
        assert (device.check_in().status, health_of(replica)) == (503, 503)
    assert "it is empty, but has held" in refusal_of(replica)
    assert psql(database, "SELECT count(*) FROM jobs") == "0"


@pytest.mark.parametrize("loss", [*LOSSES, "all but the token"])
def test_an_unmasker_never_starts_on_less_than_it_knew(tmp_path, loss):
    unmasker = Unmasker(tmp_path).start()
    terms = {"job_id": "one", "unmasker_key": unmasker.key, "threshold": 3, "narrow": 8, "ring_bits": 64}
    terms |= {"wide": 3, "deviation": 0, "tree_height": 0}
    assert unmasker.ask("check", terms, [(0, seal(os.urandom(32), terms, 0))]).json["objections"] == [None]
    unmasker.stop(signal.SIGKILL)
    if loss in LOSSES:
        LOSSES[loss][0](unmasker.state / "unmasker.db")
    else:
        remove_all(unmasker.state / "unmasker.")
    assert "the unmasker's state is lost or damaged" in refusal_of(unmasker)
    Command(BINARY, tmp_path).refuses("unmasker", "--state", unmasker.state, "--print-key", saying=["lost"])


def test_an_unmasker_without_its_folder_is_unhealthy(tmp_path):
    with Unmasker(tmp_path) as unmasker:
        assert health_of(unmasker) == 200
        shutil.rmtree(unmasker.state)
        assert health_of(unmasker) == 503


def stop_in_round_two(server):
    with server:
        first, second = Device(server, "a"), Device(server, "b")
        for device in (first, second, first):
            assert device.contribute(0.01).status == 200
    return second


def two_jobs(folder):
    job = xor_job(folder, concurrency=2, server_optimizer='"adam"')
    return job, write_job(folder, OTHER, "other.toml")


def change_text(table, column, old, new):
    statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE job = 1"
    return lambda server: sql(server, statement, old, new)


DAMAGES = {
    "sum": (lambda server: flip_a_bit(server, SUM), "sum fails its checksum"),
    "sum missing": (lambda server: sql(server, f"DELETE FROM blobs WHERE kind = {SUM}"), "sum fails"),
    "moments": (lambda server: flip_a_bit(server, MOMENTS), "moments fail their checksum"),
    "moments missing": (lambda server: sql(server, f"DELETE FROM blobs WHERE kind = {MOMENTS}"), "moments"),
    "latest version": (lambda server: flip_a_bit(server, WEIGHTS, 1), "version 1 fails its checksum"),
    "package": (lambda server: flip_a_bit(server, PACKAGE), "model and evaluation data fail"),
    "summary": (change_text("summaries", "summary", "amendments", "amendmentz"), "record of its progress"),
    "summary missing": (lambda server: sql(server, "DELETE FROM summaries WHERE job = 1"), "its progress"),
    "definition": (change_text("jobs", "definition", "adam", "yogi"), "definition fails its checksum"),
}


def assert_fails_alone(server, device, folder, said, has_model=True):
    status = server.status()
    assert (status["reason"], status["rounds"], status["storage_trouble"]) == ("damaged", 1, None)
    assert said in status["explanation"] and said in status["damage"]
    assert device.check_in().status == 503
    assert Device(server, "c", "other").contribute(0.01).json["outcome"] == "accepted"
    assert (health_of(server), server.status("other")["damage"]) == (200, None)
    operator = Operator(server, folder)
    if has_model:
        operator.text("job", "download", "job", "--version", 0, "--out", "first.safetensors")
    assert operator.json("job", "cancel", "job")["status"] == "cancelled"
    assert not server.events("storage_failed")


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_job_fails_alone(tmp_path, damage):
    harm, said = DAMAGES[damage]
    server = Server(tmp_path, *two_jobs(tmp_path))
    device = stop_in_round_two(server)
    harm(server)
    cli = Command(BINARY, tmp_path)
    cli.refuses("state", "copy", "state", "backup", saying=["'job' is damaged", said])
    assert not (tmp_path / "backup").exists()
    with server:
        # A change must not make the damage look sound.
        assert Operator(server, tmp_path).request("POST", "job", "/revoke", {"device": "a"}).status == 200
    with server:
        assert_fails_alone(server, device, tmp_path, said, has_model=damage != "package")
    with server:
        assert server.status()["status"] == "cancelled"
    assert cli.json("state", "copy", "--allow-damage", "state", "backup")["jobs"] == 2


def test_a_damaged_job_fails_alone_on_postgres(tmp_path, database):
    replica = Replica(tmp_path, database, *two_jobs(tmp_path))
    device = stop_in_round_two(replica)
    flip_a_bit(replica, SUM)
    with replica:
        assert_fails_alone(replica, device, tmp_path, "sum fails its checksum")


def test_a_job_on_a_broken_page_fails_alone(tmp_path):
    job, other = two_jobs(tmp_path)
    job.write_text(job.read_text().replace("xor", "lenet"))
    server = Server(tmp_path, job, other)
    device = stop_in_round_two(server)
    ((blob,),) = sql(server, f"SELECT bytes FROM blobs WHERE kind = {SUM} AND number = 0")
    content = bytearray((server.state / "redpoll.db").read_bytes())
    page = 16384
    start = max(content.find(blob[at : at + 64]) for at in (100_000, 100_100)) // page * page
    assert start > 0
    content[start : start + page] = bytes(page)
    (server.state / "redpoll.db").write_bytes(content)
    with server:
        assert_fails_alone(server, device, tmp_path, "sum fails its checksum")


def test_a_damaged_old_version_costs_only_the_tasks_that_need_it(tmp_path):
    server = Server(tmp_path, xor_job(tmp_path, mode='"async"', concurrency=3, updates_per_round=1))
    with server:
        slow = Device(server, "slow")
        task = slow.task()
        Device(server, "quick").contribute(0.01)
    flip_a_bit(server, WEIGHTS, 0)
    with server:
        assert slow.request("GET", task["weights"]["path"]).status == 404
        Operator(server, tmp_path).refuses(
            "job", "download", "job", "--version", 0, "--out", "x.safetensors", saying=["damaged"]
        )
        other_task = slow.task()
        assert other_task["version"] == 1
        assert slow.contribute(0.01, task=other_task).json["outcome"] == "accepted"
        status = server.status()
        assert (status["rounds"], status["damage"]) == (2, "version 0 fails its checksum")
        assert (health_of(server), server.events("storage_failed")) == (200, [])
