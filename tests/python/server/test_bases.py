"""A job's frozen weights: stored once, fetched once, and never trained on when they are wrong."""

import contextlib
import functools
import hashlib
import itertools
import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import zlib

import numpy as np
import peft
import pytest
import torch
from safetensors.numpy import load, load_file, save
from torch import nn

import openapi
import redpoll
from cluster import Replica, psql
from command import Command, write_points
from devices import cdn, proxy
from manual import block
from redpoll import device as sdk
from serving import BINARY, Device, Server, write_job

JOB = """
name = "job"
model = "net.redpoll"
federation = {rounds = 2, concurrency = 1}
local = {learning_rate = 0.01, batch_size = 12}
devices = {access = "open"}
"""


@functools.cache
def model_of(width=1200, seed=0, trainable=("4.*",)):
    """Its base is two ranges of a download, and has a gap between its tensors."""
    torch.manual_seed(seed)
    sizes = [2, 61, 71, width, width, 2]
    net = nn.Sequential(*map(nn.Linear, sizes, sizes[1:]))
    return redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", trainable=trainable, check=False)


class Work(Command):
    """A folder with a model, its base, a job and data."""

    def __init__(self, folder, width=1200):
        super().__init__(BINARY, folder)
        self.model = model_of(width)
        self.model.save(folder / "net.redpoll")
        self.text("convert", "net.redpoll", "net.base")
        self.base = (folder / "net.base").read_bytes()
        self.name = hashlib.sha256(self.base).hexdigest()
        self.cached = folder / "phone" / "base-cache" / f"{self.name}.base"
        self.job = write_job(folder, JOB)
        self.points = write_points(folder / "points.csv", 12)

    def submit(self, server, name="job", *settings):
        keys = [word for key in (f"name={name}", *settings) for word in ("--set", key)]
        return server.job("submit", self.job, *keys)

    def device(self, server, *flags, job="job", url=None, **options):
        where = "--server", url or server.url, "--job", job, "--state", "phone", "--max-wait", "20ms"
        return self.run("device", *where, "--data", "points.csv", *flags, **options)

    def finish(self, server, *flags, job="job", **options):
        """The device's log, once the job has ended with the right weights."""
        done = self.device(server, *flags, job=job, **options)
        assert done.returncode == 0, done.stderr
        self.check_result(server, job)
        return done.stderr

    def check_result(self, server, job="job"):
        """Against PyTorch's arithmetic on the same weights: each round is one step on all the points."""
        server.job("download", job, "--out", self.folder / "result.redpoll")
        result = redpoll.load(self.folder / "result.redpoll").state_dict()
        weights = {name: torch.as_tensor(value).clone() for name, value in self.model.state_dict().items()}
        head = [weights["4.weight"].requires_grad_(), weights["4.bias"].requires_grad_()]
        for _ in range(2):
            x, y = map(torch.as_tensor, self.points)
            for layer in range(5):
                x = nn.functional.linear(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"])
            for weight, gradient in zip(
                head, torch.autograd.grad(nn.functional.cross_entropy(x, y), head), strict=True
            ):
                weight.data -= 0.01 * gradient
        for name, weight in weights.items():
            np.testing.assert_allclose(result[name], weight.detach(), atol=1e-6, err_msg=name)


@pytest.fixture
def work(tmp_path):
    return Work(tmp_path)


@pytest.fixture
def server(work):
    with Server(work.folder, work.job) as started:
        yield started


def flip(path, at=-1000):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.unlink()
    path.write_bytes(content)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_base_is_its_tensors_aligned_whatever_else_trains(work):
    weights = work.model.state_dict()
    expected = b""
    for name in ("1.weight", "2.weight", "3.weight"):
        expected += bytes(-len(expected) % 64) + np.asarray(weights[name]).tobytes()
    assert work.base == expected
    model_of(trainable=("*.bias", "0.*")).save(work.folder / "biases.redpoll")
    work.text("convert", "biases.redpoll", "biases.base")
    assert (work.folder / "biases.base").read_bytes() == expected
    work.refuses("convert", "builtin:xor", "xor.base", saying=["has no base"])


def test_two_jobs_store_send_and_fetch_one_base_once(work):
    with Server(work.folder) as server:
        for name in ("first", "second"):
            work.submit(server, name)
            work.finish(server, job=name)
        assert len(server.events("base_stored")) == 1
        assert server.status("first")["bytes_down"] > len(work.base)
        assert server.status("second")["bytes_down"] < len(work.base) / 100
    assert len(work.base) < size_of(server.state) < 1.5 * len(work.base)
    assert work.cached.read_bytes() == work.base


def test_jobs_share_the_cache_in_the_default_state(work, server, state_home):
    work.submit(server, "second")
    for name in ("job", "second"):
        sdk.run(server.url, name, work.points, longest_wait=0.02)
        work.check_result(server, name)
    assert server.status("second")["bytes_down"] < len(work.base) / 100
    assert [path.name for path in state_home.rglob("*.base")] == [f"{work.name}.base"]


def test_a_device_without_storage_holds_the_base_in_memory(work, server):
    sdk.run(server.url, "job", work.points, state=False, longest_wait=0.02)
    work.check_result(server)
    assert server.status()["bytes_down"] < 1.1 * len(work.base)


def test_an_acknowledged_job_outlasts_a_kill_and_the_loss_of_its_file(work):
    with Server(work.folder) as server:
        work.submit(server)
        server.stop(signal.SIGKILL)
        (work.folder / "net.redpoll").unlink()
        work.finish(server.start())


def test_a_served_job_does_not_read_the_users_file_again(work, server):
    os.truncate(work.folder / "net.redpoll", 0)
    work.finish(server)


class Drifting(nn.Module):
    """Its forward pass changes a frozen weight, which is so both in the base and in each update."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(2, 600), nn.Linear(600, 2)
        self.table = nn.Parameter(torch.randn(600, 600) / 25, requires_grad=False)

    def forward(self, x):
        if self.training:
            with torch.no_grad():
                self.table.mul_(0.5)
        return self.last(self.first(x) @ self.table)


@pytest.mark.parametrize("private", [[], ['private=["table"]']])
def test_a_frozen_weight_that_training_writes_is_not_lost(work, private):
    net = Drifting()
    redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy").save(work.folder / "net.redpoll")
    with Server(work.folder) as server:
        work.submit(server, "job", *private, "evaluation.data=" + str(work.folder / "points.csv"))
        assert work.device(server, "--out", "own.redpoll").returncode == 0
        server.job("status", "job", "--wait")
        server.job("download", "job", "--out", work.folder / "result.redpoll")
        assert len(server.events("base_stored")) == 1
        assert server.events("version_scored")[-1]["version"] == 2
    holder = "own.redpoll" if private else "result.redpoll"
    np.testing.assert_allclose(
        redpoll.load(work.folder / holder).state_dict()["table"], net.table / 4, atol=1e-6
    )


def test_a_job_that_was_stored_with_its_base_inside_goes_on(work):
    with Server(work.folder, work.job) as server:
        server.job("download", "job", "--out", work.folder / "first.redpoll")
    with contextlib.closing(sqlite3.connect(server.state / "redpoll.db")) as database:
        rows = database.execute("SELECT bytes FROM blobs WHERE kind = 0 ORDER BY part")
        parts = load(b"".join(part for (part,) in rows))
    # As a release before bases packaged it.
    definition = json.loads(parts["definition"].tobytes())
    del definition["base_sha256"]
    parts["definition"] = np.frombuffer(json.dumps(definition).encode(), np.uint8)
    parts["model"] = np.fromfile(work.folder / "first.redpoll", np.uint8)
    shutil.rmtree(server.state)
    with Server(work.folder) as server:
        assert server.request("POST", "/v1/admin/jobs", save(parts), server.admin_token).status == 201
    with Server(work.folder, work.job) as server:
        work.finish(server)
    assert not (server.state / "bases").exists()


def test_a_client_that_knows_no_bases_gets_a_whole_program(work, server):
    old = Device(server, "old")
    task = old.task()
    program = old.request("GET", task["program"]["path"]).body
    assert "base" not in task
    assert (len(program), zlib.crc32(program)) == (task["program"]["bytes"], task["program"]["crc32"])
    assert program[12] == 1  # the format's version
    assert work.base[-4096:] in program


def test_the_routes_of_a_base_are_as_described(work):
    with Server(work.folder) as server:

        def ask(method, path, body=None, bearer=server.admin_token, headers=()):
            reply = server.request(method, path, body, bearer, headers)
            openapi.validate(method, path, reply.status, reply.headers, reply.body)
            return reply

        path = f"/v1/admin/bases/{work.name}"
        assert ask("PUT", path, b"x", "wrong").status == ask("GET", path, None, "wrong").status == 401
        for wrong in (work.base[:-1], work.base[::-1], b""):
            assert ask("PUT", path, wrong).status == 400
        assert ask("PUT", "/v1/admin/bases/..%2Fadmin.token", b"x").status == 400
        assert not ask("GET", path).json["stored"]
        assert list((server.state / "bases").iterdir()) == []
        assert ask("PUT", path, work.base).json["stored"]
        assert ask("GET", path).json["stored"]

        work.submit(server)
        new = Device(server, "new")
        offer = ask("POST", f"{new.base}/check-in", {"takes_base": True}, new.credential).json
        base = offer["task"]["base"]
        assert (base["sha256"], base["bytes"]) == (work.name, len(work.base))
        assert ask("GET", base["path"], None, new.credential).body == work.base
        part = ask("GET", base["path"], None, new.credential, {"Range": "bytes=17000-20000"})
        assert part.body == work.base[17000:20001]


@pytest.mark.parametrize("damage", [flip, cut])
def test_a_device_fetches_a_damaged_base_again(work, server, damage):
    assert work.device(server, "--once").returncode == 0
    damage(work.cached)
    work.finish(server)
    assert work.cached.read_bytes() == work.base


def test_a_download_goes_on_where_it_was_cut(work, server):
    work.cached.parent.mkdir(parents=True)
    work.cached.with_suffix(".base.partial").write_bytes(work.base[:1000])
    starts = []

    def spoil(request):
        if not request.path.endswith("/base"):
            return None
        starts.append(int(request.headers["Range"].removeprefix("bytes=").split("-")[0]))
        return "cut reply" if len(starts) == 1 else None

    with proxy(server.port, spoil) as url:
        work.finish(server, url=url)
    assert starts == [1000, 1000 + 2**21]


def test_a_wrong_base_from_the_server_is_never_trained_on(work, server):
    with (server.state / "bases" / f"{work.name}.base").open("r+b") as mapped:
        mapped.write(b"rot")
    done = work.device(server)
    assert done.returncode == 1
    assert "does not have the hash" in done.stderr
    assert server.status()["funnel"]["declined_failed"] == 1
    assert list(work.cached.parent.iterdir()) == []


def small_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))


@pytest.mark.parametrize(
    ("flags", "limit", "saying"),
    [((), small_disk, "cannot store"), (("--base-budget", "1MB"), None, "base_budget")],
)
def test_a_device_without_room_declines_and_says_so(work, server, flags, limit, saying):
    done = work.device(server, *flags, preexec_fn=limit)
    assert done.returncode == 1
    assert "(disk)" in done.stderr and saying in done.stderr
    assert server.status()["funnel"]["declined_disk"] == 1
    assert list(work.cached.parent.glob("*")) == []
    work.finish(server)


def test_the_base_that_was_used_longest_ago_makes_room(work):
    with Server(work.folder) as server:
        fetched = []
        for number, seed in enumerate([0, 1, 0, 2, 0, 1]):
            model_of(seed=seed).save(work.folder / "net.redpoll")
            work.submit(server, f"job{number}", "federation.rounds=1")
            assert (
                work.device(server, "--base-budget", 2 * len(work.base), job=f"job{number}").returncode == 0
            )
            fetched.append(server.status(f"job{number}")["bytes_down"] > len(work.base))
            assert size_of(work.cached.parent) <= 2 * len(work.base)
    assert fetched == [True, True, False, True, False, True]


@pytest.mark.parametrize("bundle", ["net.base", "net.redpoll", "."])
def test_a_bundled_base_is_neither_fetched_nor_copied(work, server, bundle):
    work.finish(server, "--bundled-base", bundle)
    assert server.status()["bytes_down"] < len(work.base) / 100
    assert not work.cached.parent.exists()


def test_a_wrong_bundle_is_passed_over_and_a_missing_one_refused(work, server):
    assert "bundled_base: cannot read" in work.device(server, "--bundled-base", "absent").stderr
    flip(work.folder / "net.base")
    assert "does not have the job's base" in work.finish(server, "--bundled-base", "net.base")


@pytest.mark.parametrize("client", ["command", "python"])
@pytest.mark.parametrize("kind", ["sound", "no ranges", "wrong", "short", "refusing"])
def test_another_url_gets_no_credential_and_its_faults_cost_nothing(work, client, kind):
    content = {"wrong": work.base[::-1], "short": work.base[:5000]}.get(kind, work.base)
    with (
        cdn(content, 401 if kind == "refusing" else 200, kind != "no ranges") as (url, seen),
        Server(work.folder) as server,
    ):
        work.submit(server, "job", f"devices.base_url={url}")
        if client == "command":
            work.finish(server)
        else:
            sdk.run(server.url, "job", work.points, longest_wait=0.02)
            work.check_result(server)
        assert {path for path, _ in seen} == {"/models/net.base?v=1"}
        assert all("authorization" not in headers for _, headers in seen)
        if kind != "short":  # a download that resumes is not counted
            assert (server.status()["bytes_down"] < len(work.base)) == (kind in ("sound", "no ranges"))


def test_plain_http_beyond_loopback_is_refused_for_a_base_too(work):
    # This spelling counts as remote, though it leads to the test's own host.
    with cdn(work.base) as (url, seen), Server(work.folder) as server:
        for name in ("job", "second"):
            work.submit(server, name, f"devices.base_url={url.replace('127.0.0.1', '[::ffff:127.0.0.1]')}")
        assert "plain HTTP beyond loopback" in work.finish(server)
        sdk.run(server.url, "second", work.points, longest_wait=0.02)
        assert server.status("second")["bytes_down"] > len(work.base)
        assert seen == []


def test_a_base_url_is_checked_and_may_change(work, server):
    for url in ("ftp://a/b", "https://user@a/b", "https://a", "https://a/b c"):
        work.refuses("check", "job.toml", "--set", f"devices.base_url={url}", saying=["devices.base_url"])
    small = "--set", "model=builtin:xor", "--set", "devices.base_url=https://a/b"
    work.refuses("check", "job.toml", *small, saying=["has no effect"])
    work.submit(server, "job", "devices.base_url=https://cdn.example.org/b")
    assert Device(server, "new").task(takes_base=True)["base"]["url"] == "https://cdn.example.org/b"


@pytest.mark.parametrize("damage", [flip, cut, os.unlink])
def test_a_servers_damaged_base_stops_the_job_until_it_is_submitted_again(work, damage):
    with Server(work.folder) as server:
        work.submit(server)
        server.stop()
        damage(server.state / "bases" / f"{work.name}.base")
        work.refuses("state", "copy", "state", "backup", saying=["is damaged", work.name])
        assert work.name in server.start().status()["damage"]
        work.submit(server)
        server.stop()
        work.finish(server.start())


def test_each_replica_serves_a_base_that_one_was_given(work, database):
    with Replica(work.folder, database) as first, Replica(work.folder, database) as second:
        work.submit(first)
        work.submit(second, "second")
        assert second.events("base_stored") == []
        assert psql(database, "SELECT sum(length(bytes)) FROM bases") == str(len(work.base))
        second.stop()
        flip(second.files / "bases" / f"{work.name}.base")
        work.finish(second.start())


def test_an_upload_that_broke_off_does_not_count_on_postgresql(work, database):
    with Replica(work.folder, database) as replica:
        path = f"/v1/admin/bases/{work.name}"
        assert replica.request("PUT", path, work.base, replica.admin_token).json["stored"]
        psql(database, "DELETE FROM bases WHERE part > 2")
        work.submit(replica)
        assert len(replica.events("base_stored")) == 2


def test_a_copy_of_the_state_carries_the_base(work, postgres):
    first, second = postgres.new_database(), postgres.new_database()
    with Replica(work.folder, first, work.job):
        pass
    route = [first, second, "one", "two", postgres.new_database()]
    for source, target in itertools.pairwise(route):
        work.text("state", "copy", source, target)
    with Replica(work.folder, route[-1]) as replica:
        work.finish(replica)


@pytest.mark.parametrize("frozen", ["float32", "int8"])
def test_the_result_comes_as_trained_tensors_or_as_an_adapter_that_peft_loads(work, frozen):
    def plain():
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(2, 1100), nn.Tanh(), nn.Linear(1100, 1100), nn.Tanh(), nn.Linear(1100, 2)
        )

    net = peft.get_peft_model(plain(), peft.LoraConfig(r=2, target_modules=["2"]))
    redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", frozen=frozen).save(
        work.folder / "net.redpoll"
    )
    with Server(work.folder, work.job) as server:
        assert work.device(server).returncode == 0
        whole, trained, adapter = (
            server.job("download", "job", "--out", work.folder / name, *flags)
            for name, *flags in (
                ["whole.redpoll"],
                ["few.safetensors", "--trained"],
                ["adapter", "--adapter"],
            )
        )
    assert max(trained["bytes"], adapter["bytes"]) < whole["bytes"] / 40
    result = redpoll.load(work.folder / "whole.redpoll").state_dict()
    loaded = peft.PeftModel.from_pretrained(plain(), work.folder / "adapter").state_dict()
    few = load_file(work.folder / "few.safetensors")
    assert set(few) == {name for name, parameter in net.named_parameters() if parameter.requires_grad}
    for name, tensor in few.items():
        assert not np.array_equal(tensor, net.state_dict()[name])
        assert np.array_equal(tensor, result[name]) and np.array_equal(tensor, loaded[name])


def test_a_model_without_lora_gives_no_adapter(work, server):
    download = "job", "download", "job", "--server", server.url, "--out"
    work.refuses(*download, "adapter", "--adapter", saying=["no LoRA adapter"], env=server.environment())
    work.refuses(*download, "a.pte", "--trained", saying=[".safetensors"], env=server.environment())
    assert not (work.folder / "adapter").exists()


def simulate(work, out, **options):
    data = "--set", "simulation.data=points.csv", "--set", "simulation.devices=1"
    done = work.run("simulate", "job.toml", *data, "--out", out, **options)
    assert done.returncode == 0, done.stderr
    return work.folder / out


def test_runs_keep_a_large_base_once_and_apart(tmp_path, state_home):
    work = Work(tmp_path, 2000)
    runs = [simulate(work, name) for name in ("one", "two")]
    (stored,) = state_home.rglob("*.base")
    assert stored.read_bytes() == work.base
    assert all(size_of(run) < len(work.base) / 10 for run in runs)
    (work.folder / "net.redpoll").unlink()

    before, after = work.model.state_dict(), redpoll.load(runs[0] / "model.redpoll").state_dict()
    assert [name for name in before if not np.array_equal(before[name], after[name])] == [
        "4.weight",
        "4.bias",
    ]
    rest = load_file(runs[0] / "model.safetensors")
    assert set(rest) == {"4.weight", "4.bias"}
    assert all(np.array_equal(rest[name], after[name]) for name in rest)
    work.text("convert", "one/model.redpoll", "whole.redpoll")

    flip(stored)
    work.refuses("inspect", "one/model.redpoll", saying=["is damaged", work.name])
    cut(stored)
    work.refuses("inspect", "one/model.redpoll", saying=["is cut", work.name])
    stored.unlink()
    work.refuses("inspect", "one/model.redpoll", saying=["redpoll convert", f"one/{work.name}.base"])
    work.text("convert", "whole.redpoll", f"one/{work.name}.base")
    work.text("convert", "one/model.redpoll", "again.redpoll")
    assert (work.folder / "again.redpoll").read_bytes() == (work.folder / "whole.redpoll").read_bytes()


def test_the_guide_to_bases_can_be_followed(tmp_path):
    work = Work(tmp_path, 2000)
    write_job(tmp_path, JOB.replace('devices = {access = "open"}', block("base.md", "base_url")))
    simulate(work, "run")
    (tmp_path / "net.redpoll").rename(tmp_path / "model.redpoll")
    script = block("base.md", "sha256sum") + block("base.md", "whole.redpoll")
    path = {"PATH": f"{os.path.dirname(BINARY)}:{os.environ['PATH']}"}
    assert work.name in subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=os.environ | path, text=True
    )
    assert (tmp_path / "whole.redpoll").stat().st_size > len(work.base)


def test_a_run_keeps_its_base_itself_if_the_user_has_no_state_folder(tmp_path):
    work = Work(tmp_path, 2000)
    run = simulate(work, "run", env={})
    assert (run / f"{work.name}.base").read_bytes() == work.base
    assert redpoll.load(run / "model.redpoll").state_dict().keys() == work.model.state_dict().keys()


def test_a_run_with_a_small_base_is_whole_and_hashed_as_its_weights(work, state_home):
    run = simulate(work, "run")
    assert list(state_home.rglob("*.base")) == []
    digest = hashlib.sha256((run / "model.safetensors").read_bytes()).hexdigest()
    assert digest in (run / "summary.json").read_text()
