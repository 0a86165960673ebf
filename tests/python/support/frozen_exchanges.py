"""Servers in the middle of a round with the requests that finish it, and a device between two rounds."""

import base64
import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import numpy as np

from cluster import Postgres, RoundRobin, replicas
from command import Command
from masking import Unmasker, masked_body, send_packed
from serving import BINARY, Device, Server, wait_for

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


def dump_of(database):
    dump = subprocess.check_output(["pg_dump", "--no-owner", database], text=True)
    return re.sub(r"^\\(un)?restrict .*\n", "", dump, flags=re.MULTILINE)


def restore(dump, database):
    subprocess.run(["psql", "-Xq", "-vON_ERROR_STOP=1", database, "-f", dump], check=True)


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
            finish_on_postgres = stop_in_the_middle(RoundRobin(group))
        (kept / "postgres.sql").write_text(dump_of(postgres.url()))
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
