"""Freezes what this release stores and offers, for every later one to open: `python frozen.py NAME`."""

import base64
import inspect
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import openapi
import redpoll
from cluster import InTurn, Postgres, replicas
from command import ROOT, Command, write_points
from masking import Unmasker, masked_body, send_packed
from serving import BINARY, Device, Server, wait_for

RELEASES = ROOT / "tests" / "releases"
JOB = """
model = "builtin:xor"
private = ["linear2.bias"]
federation = { rounds = 4, concurrency = 3, server_optimizer = "adam", deadline = "1h" }
evaluation = { data = "points.csv", every = 1 }
simulation = { data = "points.csv", devices = 9, fleet = { variation = 1 } }
devices = { access = "open" }
"""
MASKED = """
name = "masked"
model = "builtin:xor"
federation = { rounds = 2, concurrency = 3, deadline = "1h" }
devices = { access = "open" }
"""
ALONE = """
name = "alone"
model = "builtin:xor"
private = ["linear2.bias"]
federation = { rounds = 2, concurrency = 2, deadline = "1h" }
devices = { access = "open" }
"""


def flags_of(*command):
    text = subprocess.check_output([BINARY, *command, "--help"], text=True)
    yield from (
        " ".join([*command, flag]) for flag in re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.MULTILINE)
    )
    for name in re.findall(r"^  (\w+) ", text.partition("\nCommands:")[2], re.MULTILINE):
        yield from flags_of(*command, name)


def names_in(owner, prefix):
    for name in getattr(owner, "__all__", None) or dir(owner):
        if name.startswith("_") and name != "__version__":
            continue
        yield f"{prefix}.{name}"
        member = getattr(owner, name, None)
        ours = (getattr(member, "__module__", None) or "").startswith("redpoll")
        if (
            ours
            and inspect.isclass(member)
            and inspect.ismodule(owner)
            and not issubclass(member, (Exception, int, str))
        ):
            yield from names_in(member, f"{prefix}.{name}")
            member = member.__init__
        if ours and inspect.isfunction(member):
            for parameter in inspect.signature(member).parameters.keys() - {"self"}:
                yield f"{prefix}.{name}({parameter})"


def surface():
    """What programs are written against, a line each."""
    library = Path(BINARY).parent / "lib" / "libredpoll.so"
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    modules = (redpoll, redpoll.device, redpoll.exir, redpoll.flare)
    return sorted(
        {f"c {name}" for name in re.findall(r" T (redpoll_\w+)", symbols)}
        | {f"python {name}" for module in modules for name in names_in(module, module.__name__)}
        | {f"flag {flag}" for flag in flags_of()}
        | {f"route {method} {path}" for method, path in openapi.OPERATIONS}
    )


class Recorder:
    """Stands for a server, and notes each exchange."""

    def __init__(self, server):
        self.server, self.exchanges = server, []

    def request(self, method, path, body=None, bearer=None, headers=()):
        reply = self.server.request(method, path, body, bearer, headers)
        sent = json.dumps(body).encode() if isinstance(body, dict) else body or b""
        coded = [base64.b64encode(content).decode() for content in (sent, reply.body)]
        self.exchanges.append([method, path, bearer, coded[0], reply.status, coded[1]])
        return reply


def stop_in_the_middle(server):
    """Of the second round of each job, whose last task stays open. Gives what finishes them."""
    devices = {job: [Device(server, name, job) for name in "abc"] for job in ("job", "masked")}

    def send(job, number, task):
        device, change = devices[job][number], (number + 1) / 64
        if job == "job":
            return device.contribute(change, task=task)
        return send_packed(device, task, masked_body(task, np.full(22, change)))

    last = {}
    for job, group in devices.items():
        for version in range(2):
            wait_for(lambda job=job, version=version: server.status(job)["rounds"] == version)
            tasks = [wait_for(lambda one=one: one.check_in().json.get("task")) for one in group]
            for number in range(3 - version):
                assert send(job, number, tasks[number]).status == 200
        last[job] = tasks[2]

    def finish(again):
        recorder = Recorder(again)
        for job, group in devices.items():
            group[2].server = recorder
            assert group[2].task()["id"] == last[job]["id"]
            assert send(job, 2, last[job]).status == 200
        wait_for(lambda: again.status("masked")["rounds"] == 2)
        return {
            "exchanges": recorder.exchanges,
            "hashes": {job: again.status(job)["model_sha256"] for job in last},
        }

    return finish


def freeze_servers(kept, scratch):
    """Gives how each goes on from the state that is kept."""
    with ExitStack() as stack:
        unmasker, postgres = stack.enter_context(Unmasker(scratch)), stack.enter_context(Postgres())
        (kept / "masked.toml").write_text(MASKED + unmasker.table())
        arguments = [kept / "job.toml", kept / "masked.toml", "--unmasker-token-file", unmasker.token_file]
        with Server(scratch, *arguments) as server:
            finish_on_sqlite = stop_in_the_middle(server)
        with replicas(scratch, 2, postgres.url(), *arguments) as group:
            finish_on_postgres = stop_in_the_middle(InTurn(group))
        dump = subprocess.check_output(["pg_dump", "--no-owner", postgres.url()], text=True)
        (kept / "postgres.sql").write_text(re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE))
        shutil.copytree(server.state, kept / "state", ignore=shutil.ignore_patterns("tensorboard"))
        unmasker.stop()
        shutil.copytree(unmasker.state, kept / "unmasker" / "state")
        unmasker.start()
        with server, replicas(scratch, 1, postgres.url(), *arguments) as (replica,):
            return {"sqlite": finish_on_sqlite(server), "postgres": finish_on_postgres(replica)}


def device_command(server):
    return ["device", "--server", server.url, "--job", "alone", "--data", "points.csv", "--state", "phone"]


def freeze_device(kept):
    """A real device that has done the first round, with its server."""
    (kept / "alone").mkdir()
    (kept / "alone.toml").write_text(ALONE)
    with (
        Server(kept / "alone", kept / "alone.toml") as server,
        Command(BINARY, kept).start(*device_command(server)) as phone,
    ):
        wait_for(lambda: server.status("alone")["funnel"].get("took_part"))
        phone.kill()
    server.log_file.unlink()
    shutil.rmtree(server.state / "tensorboard", ignore_errors=True)


def freeze(kept, scratch):
    cli = Command(BINARY, kept)
    points, _ = write_points(kept / "points.csv", 90)
    (kept / "job.toml").write_text(JOB)
    cli.json("simulate", "job.toml", "--out", "run", "--set", "federation.rounds=2")
    (kept / "run" / "report.html").unlink()
    cli.json("simulate", "job.toml", "--out", scratch / "whole")
    shutil.copy(scratch / "whole" / "model.safetensors", kept / "resumed.safetensors")
    predictions = redpoll.Trainer(redpoll.load(kept / "run" / "model.redpoll"), redpoll.SGD(lr=0)).predict(
        points[:3]
    )
    freeze_device(kept)
    expected = {"predictions": predictions.tolist(), **freeze_servers(kept, scratch)}
    (kept / "expected.json").write_text(json.dumps(expected))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    release = RELEASES / sys.argv[1]
    release.mkdir(parents=True)
    (release / "surface.txt").write_text("\n".join(surface()) + "\n")
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        freeze(Path(kept), Path(scratch))
        with tarfile.open(release / "stored.tar.xz", "w:xz") as archive:
            archive.add(kept, ".", filter=anonymous)
