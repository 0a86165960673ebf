"""One masked job, served to devices of different kinds.

A kind is a function that starts a device for a `Member`. It returns another, which waits for the device's end
and gives its id and its count of accepted updates.
"""

import contextlib
import dataclasses
import http.client
import re
import subprocess
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import redpoll
from command import ROOT, write_points
from masking import Unmasker
from serving import Server, write_job

ROUNDS = 3
TIMEOUT = 300
# Processors differ in the last bits of a sum, and masking rounds each change to 2^-26.
TOLERANCE = 1e-6


@dataclasses.dataclass
class Member:
    name: str
    folder: Path
    server: Server
    unmasker_key: str
    stack: contextlib.ExitStack
    seed: int

    def __post_init__(self):
        self.folder.mkdir()
        table = self.folder / "points.csv"
        self.points, self.labels = write_points(table, 40, self.seed)
        table.write_text(table.read_text().partition("\n")[2])

    def start(self, *command, **options):
        process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, **options)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def run(self, *command):
        """Starts a program, and gives a function that waits for what it prints."""
        process = self.start(*command, text=True)

        def output():
            printed, _ = process.communicate()
            assert process.returncode == 0, f"{self.name}: {printed}"
            return printed

        return output


def c_app(member):
    output = member.run(ROOT / "build/examples/c-app/c-app", member.server.url, "job", "points.csv", "state")

    def finish():
        device, accepted = re.fullmatch(r"(\S+): finished, after (\d+) updates\n", output()).groups()
        return device, int(accepted)

    return finish


def relay(process, server):
    """Makes the requests of tests/device/capi/piped_device.c, and gives the count that it ends with."""
    while len(words := process.stdout.readline().decode().split()) == 3:
        method, path, size = words
        headers = http.client.parse_headers(process.stdout)
        reply = server.request(method, path, process.stdout.read(int(size)), headers=headers.items())
        lines = [f"{reply.status} {len(reply.body)}", *map(": ".join, reply.headers.items()), "", ""]
        process.stdin.write("\n".join(lines).encode() + reply.body)
        process.stdin.flush()
    assert process.wait() == 0
    return int(words[1])


def stand_in(build):
    """The kind of a cross build, under its emulator. It sends nothing that is not masked."""

    def start(member):
        command = (build / "piped-device.command").read_text().split(";")
        arguments = [member.name, "points.csv", "state", member.unmasker_key]
        process = member.start(*command, *arguments, stdin=subprocess.PIPE)
        return lambda: (member.name, relay(process, member.server))

    return start


def serve(folder, job, unmasker, kinds):
    """Gives each device's examples by its id, and the weights at the end."""
    # The devices are ended first, which frees the threads that wait for them.
    with (
        ThreadPoolExecutor(len(kinds)) as pool,
        unmasker.server(folder, job) as server,
        contextlib.ExitStack() as stack,
    ):
        members = [
            Member(name, folder / name, server, unmasker.key, stack, seed) for seed, name in enumerate(kinds)
        ]
        endings = [pool.submit(kinds[member.name](member)) for member in members]
        done, pending = wait(endings, TIMEOUT, FIRST_EXCEPTION)
        for ending in done:
            ending.result()
        assert not pending, server.status()
        ids, accepted = zip(*(ending.result() for ending in endings), strict=True)
        assert dict(zip(kinds, accepted, strict=True)) == dict.fromkeys(kinds, ROUNDS)
        status = server.status()
        assert (status["enrolled_devices"], status["updates"]) == (len(kinds), ROUNDS * len(kinds))
        server.job("download", "job", "--out", folder / "served.safetensors")
    data = {name: (member.points, member.labels) for name, member in zip(ids, members, strict=True)}
    return data, load_file(folder / "served.safetensors")


def check_masked_job(folder, kinds, origin=None):
    """Every device is in every round's masked sum, and the model is that of a simulation without masks."""
    federation = f"[federation]\nrounds = {ROUNDS}\nconcurrency = {len(kinds)}\n"
    origins = f'origins = ["{origin}"]\n' if origin else ""
    plain = f'model = "builtin:xor"\n[devices]\naccess = "open"\n{origins}{federation}'
    with Unmasker(folder) as unmasker:
        job = write_job(folder, plain + unmasker.table(threshold=len(kinds)))
        data, served = serve(folder, job, unmasker, kinds)
    assert [event["tasks"] for event in unmasker.events("released")] == [len(kinds)] * ROUNDS

    def distance(examples):
        weights = redpoll.simulate(write_job(folder, plain, "plain.toml"), data=examples).state_dict()
        return max(np.abs(weights[name] - tensor).max() for name, tensor in served.items())

    assert distance(data) < TOLERANCE
    # The tolerance would not hide one device's wrong update.
    for name, (points, labels) in data.items():
        assert distance(data | {name: (points, np.append(1 - labels[0], labels[1:]))}) > 10 * TOLERANCE
