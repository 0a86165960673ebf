"""What each release offered is still there, and what it stored still opens. frozen.py makes the fixtures."""

import base64
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

import redpoll
from cluster import Replica
from command import Command
from frozen import RELEASES
from frozen_exchanges import device_command, restore
from frozen_fleet import JOBS, REVOKED, STORES, Fleet, server_of
from frozen_names import HEADERS, LIBRARY_FOLDER, is_job_key, offered
from frozen_runs import RUNS, STOP_AFTER
from masking import Unmasker
from serving import Device, Server, wait_for


@pytest.fixture(scope="module", params=sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def stored(release, tmp_path_factory):
    """All that the release stored. Tests work on copies."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(release / "stored.tar.xz", folder)
    return folder


@pytest.fixture
def cli(stored, redpoll_command, tmp_path):
    shutil.copytree(stored, tmp_path, ignore=shutil.ignore_patterns("fleet"), dirs_exist_ok=True)
    return Command(redpoll_command, tmp_path)


@pytest.fixture
def expected(cli):
    return json.loads((cli.folder / "expected.json").read_text())


@pytest.fixture
def names(release):
    return (release / "surface.txt").read_text().splitlines()


def test_no_name_flag_or_route_is_gone(names):
    assert {name for name in names if not name.startswith("key ")} - offered() == set()


def test_no_job_key_is_gone(names, tmp_path):
    job = tmp_path / "job.toml"
    job.write_text('model = "builtin:xor"')
    keys = [name.removeprefix("key ") for name in names if name.startswith("key ")]
    made_up = ["colour", "local.colour", "simulation.fleet.colour"]
    assert keys
    assert [key for key in keys + made_up if not is_job_key(key, job)] == made_up


def test_c_programs_still_build_and_one_learns(stored, tmp_path):
    def build(*arguments):
        library = [f"-I{HEADERS}", f"-L{LIBRARY_FOLDER}", f"-Wl,-rpath,{LIBRARY_FOLDER}", "-lredpoll"]
        command = ["gcc", "-std=c99", "-Werror", "-o", tmp_path / "program", *arguments, *library]
        subprocess.run(command, cwd=stored / "c", check=True)

    build("main.c", "curl_transport.c", "-lcurl")
    build("lenet.c")
    assert subprocess.run([tmp_path / "program"], check=False).returncode == 0


def test_a_model_predicts_the_same(cli, expected):
    points = np.loadtxt(cli.folder / "points.csv", np.float32, delimiter=",", skiprows=1)[:3, :2]
    trainer = redpoll.Trainer(redpoll.load(cli.folder / "run" / "model.redpoll"), redpoll.SGD(lr=0))
    np.testing.assert_allclose(trainer.predict(points), expected["predictions"], atol=1e-6)


def test_a_run_resumes(cli):
    assert "Resuming after round 2" in cli.run("simulate", "job.toml", "--out", "run", "--resume").stderr
    resumed = load_file(cli.folder / "run" / "model.safetensors")
    # Another instruction set rounds differently.
    for name, tensor in load_file(cli.folder / "resumed.safetensors").items():
        np.testing.assert_allclose(resumed[name], tensor, atol=1e-4)


def assert_has(found, recorded):
    """A later release may say more."""
    if isinstance(recorded, dict):
        for key in recorded.keys() - {"time_left_ms"}:
            assert_has(found[key], recorded[key])
    elif isinstance(recorded, list):
        for pair in zip(found, recorded, strict=True):
            assert_has(*pair)
    else:
        assert found == recorded


def point_at(unmasker, job_file):
    """The unmasker's port is all that changes in a job file."""
    job_file.write_text(re.sub(r"http://127\.0\.0\.1:\d+", unmasker.url, job_file.read_text()))


@pytest.mark.parametrize("store", STORES)
def test_a_round_goes_on_with_the_requests_that_a_device_sent(cli, expected, database, store):
    if store == "postgres":
        restore(cli.folder / "postgres.sql", database)
    with Unmasker(cli.folder) as unmasker:
        masked = cli.folder / "masked.toml"
        point_at(unmasker, masked)
        arguments = [cli.folder / "job.toml", masked, "--unmasker-token-file", unmasker.token_file]
        server = (
            Server(cli.folder, *arguments) if store == "sqlite" else Replica(cli.folder, database, *arguments)
        )
        with server:
            for method, path, bearer, body, status, answer in expected[store]["exchanges"]:
                reply = server.request(method, path, base64.b64decode(body), bearer)
                assert reply.status == status, reply.body
                if "/weights/" in path:
                    assert reply.body == base64.b64decode(answer)
                else:
                    assert_has(reply.json, json.loads(base64.b64decode(answer)))
            for job, sha256 in expected[store]["hashes"].items():
                wait_for(lambda job=job: server.status(job)["rounds"] == 2)
                assert server.status(job)["model_sha256"] == sha256


def test_a_device_comes_back_as_itself(cli):
    with Server(cli.folder / "alone") as server, cli.start(*device_command(server)) as phone:
        try:
            other = Device(server, "other", "alone")
            for _ in range(2):
                other.contribute(0.1, task=wait_for(lambda: other.check_in().json.get("task")))
            _, log = phone.communicate(timeout=60)
        finally:
            phone.kill()
        status = server.status("alone")
    assert (phone.returncode, status["status"], status["enrolled_devices"]) == (0, "finished", 2)
    assert "damaged" not in log


def assert_same_weights(found, recorded):
    assert found.keys() == recorded.keys()
    # Another instruction set rounds differently.
    for name, tensor in recorded.items():
        np.testing.assert_allclose(found[name], tensor, atol=2e-6, rtol=0, err_msg=name)


def assert_same_privacy(found, recorded):
    """The terms are those that the job began with. A copied state may count more spend, never less."""
    terms = recorded.keys() - {"epsilon"}
    assert {key: found[key] for key in terms} == pytest.approx({key: recorded[key] for key in terms})
    assert recorded["epsilon"] * (1 - 1e-9) <= found["epsilon"] <= recorded["budget"]


def assert_same_progress(found, recorded):
    assert_has(found, {key: value for key, value in recorded.items() if key != "privacy"})
    if recorded["privacy"]:
        assert_same_privacy(found["privacy"], recorded["privacy"])


@pytest.fixture(scope="module", params=STORES)
def fleet(request, stored, postgres, tmp_path_factory):
    """The stored server of many jobs, started with the same job files. `recorded` is what it said then."""
    store, folder, database = request.param, tmp_path_factory.mktemp("fleet"), None
    shutil.copytree(stored / "fleet", folder, dirs_exist_ok=True)
    if store == "postgres":
        database = postgres.new_database()
        restore(folder / "postgres" / "postgres.sql", database)
    with Unmasker(folder) as unmasker:
        for job_file in folder.glob("*.toml"):
            point_at(unmasker, job_file)
        with server_of(folder, unmasker, database) as server:
            fleet = Fleet(folder, store, server)
            fleet.recorded = json.loads((folder / "expected.json").read_text())[store]
            server.admin_token = fleet.recorded["admin_token"]
            yield fleet


def assert_noise_was_taken_out(*versions):
    """Round 20 replaces the noise of rounds 17 to 19, for which it needs their seeds.

    Noise is nearly all of each change. So with the seeds, the changes since version 16 are independent, and
    their correlation has a deviation of 0.065. With one seed lost it is 0.5, and with both 0.82.
    """
    start, before, after = (
        np.concatenate([tensor.ravel() for _, tensor in sorted(weights.items())]) for weights in versions
    )
    assert abs(np.corrcoef(before - start, after - start)[0, 1]) < 0.35


def assert_access_holds(server, job, token):
    def enrol(device, bearer):
        return server.request("POST", f"/v1/jobs/{job}/enrol", {"device": device}, bearer)

    assert server.request("GET", "/v1/admin/jobs", bearer=server.admin_token[::-1]).status == 401
    assert enrol("new", token[::-1]).status == 401
    assert enrol("new", token).status == 200
    assert enrol(REVOKED, token).reason == "revoked"


@pytest.mark.parametrize("job", JOBS)
def test_a_served_job_finishes_as_it_would_have(fleet, job):
    recorded = fleet.recorded["jobs"][job]
    assert_same_progress(fleet.status(job), recorded["stored"])
    assert_has(fleet.get(job, "rounds").json, recorded["rounds"])
    if JOBS[job].access == "token":
        assert_access_holds(fleet.server, job, fleet.recorded["token"])
    has_tree = (recorded["stored"]["privacy"] or {}).get("tree_height")
    earlier = [fleet.weights(job, version) for version in (16, 19) if has_tree]

    assert_same_progress(fleet.finish(job), recorded["finished"])
    if has_tree:
        assert_noise_was_taken_out(*earlier, fleet.weights(job, 20))
    if "weights" in recorded:
        found, expected = fleet.weights(job), dict(recorded["weights"])
        if job == "masked-batch-norm":
            # Its sums cannot mask a counter, so that stays where the stored round's results took it.
            counter = "1.num_batches_tracked"
            expected[counter] = fleet.weights(job, recorded["stored"]["rounds"] + 1)[counter]
            assert 0 < expected[counter] < recorded["weights"][counter]
        assert_same_weights(found, expected)


@pytest.mark.parametrize("run", RUNS)
def test_an_interrupted_run_ends_as_it_would_have(cli, run):
    runs = Command(cli.binary, cli.folder / "runs")
    recorded = json.loads((runs.folder / "expected.json").read_text())[run]
    done = runs.run("simulate", f"{run}.toml", "--out", run, "--resume", "--json")
    assert done.returncode == 0, done.stderr
    assert f"Resuming after round {STOP_AFTER}" in done.stderr
    assert_same_progress(json.loads(done.stdout), recorded["summary"])
    if "weights" in recorded:
        assert_same_weights(load_file(runs.folder / run / "model.safetensors"), recorded["weights"])


def test_only_one_copy_of_a_private_checkpoint_without_a_secret_goes_on(cli):
    runs = Command(cli.binary, cli.folder / "runs")
    shutil.copytree(runs.folder / "private", runs.folder / "copy")
    resume = ["simulate", "private.toml", "--resume", "--out"]
    assert runs.json(*resume, "private")["model_sha256"] == runs.json(*resume, "private")["model_sha256"]
    runs.refuses(*resume, "copy", saying=["released twice", "runs/private"])


def test_a_model_keeps_its_spend_and_a_job_counts_on_from_it(cli):
    spent = json.loads((cli.folder / "runs" / "expected.json").read_text())["private"]["summary"]["privacy"]
    stamp = cli.json("inspect", "runs/stamped.redpoll")["privacy"]
    assert (stamp["epsilon"], stamp["delta"]) == (spent["epsilon"], spent["delta"])
    follow_up = ["privacy", "runs/private.toml", "--set", "model=runs/stamped.redpoll"]
    cli.refuses(*follow_up, saying=["already spent"])
