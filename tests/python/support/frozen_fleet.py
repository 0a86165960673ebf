"""A served job of each kind, stopped in the middle of a round with the real devices that work on it."""

import json
import os
import re
import shutil
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from safetensors.numpy import load
from torch import nn

import redpoll
from cluster import Postgres, Replica
from command import Command, write_points
from devices import proxy
from frozen_exchanges import dump_of
from masking import Unmasker
from serving import BINARY, Server, wait_for

STORES = ("sqlite", "postgres")


@dataclass
class Job:
    """Each character of `before`, `after` and `barred` is a device that asks for one task.

    The server's state is stored between `before` and `after`. A capital's result stays in its outbox.
    The devices in `barred` are at their privacy limits when the stored round has closed.
    """

    keys: str
    before: str = "abcabC"
    after: str = "cabc"
    barred: str = ""
    model: str = "builtin:xor"
    federation: str = "rounds = 3, concurrency = 3"
    access: str = "open"
    device_options: tuple = ()

    def text(self, unmasker):
        # The longest deadline, so that none passes while the jobs are played.
        return (
            f'model = "{self.model}"\n'
            f'federation = {{ {self.federation}, deadline = "365d" }}\n'
            f'devices = {{ access = "{self.access}" }}\n' + self.keys.replace("[masking]\n", unmasker.table())
        )


PRIVACY = "[privacy]\nclip_norm = 0.1\ndelta = 1e-5\nepsilon = 2\n"
# The shortest job whose noise has a tree. Round 20 takes out the noise of the nodes of rounds 17 to 19.
TREE = {
    "model": "wide.redpoll",
    "federation": "rounds = 21, concurrency = 2, keep_versions = 4",
    "before": "abcdefghijklmnopqrst" + "abcdefghijklmnopqr" + "sT",
    "after": "tuv",
    "barred": "a",
}
JOBS = {
    "private": Job(PRIVACY + "max_participations = 2\n", **TREE),
    "private-masked": Job(PRIVACY + "max_participations = 2\n[masking]\nadds_noise = true\n", **TREE),
    "private-required-keys": Job(PRIVACY),
    "private-adaptive": Job(
        PRIVACY + 'clipping = "adaptive"\n[simulation]\ndevices = 6\n',
        federation="rounds = 4, concurrency = 2",
        before="abcdeF",
        after="fgh",
        barred="e",
    ),
    "async": Job(
        "",
        federation='rounds = 3, concurrency = 3, mode = "async", updates_per_round = 2, '
        'staleness_weighting = "sqrt"',
        before="Cabb",
        after="cab",
    ),
    "topk": Job('compression = { upload = "topk", keep = 0.25 }\n'),
    "int8": Job('compression = { upload = "int8", download = "int8" }\n'),
    "robust": Job('robustness = { rule = "median", groups = 3 }\n'),
    "flare": Job("[flare]\n", device_options=("--protocol", "flare")),
    "moments": Job("", federation='rounds = 3, concurrency = 3, server_optimizer = "yogi"'),
    "masked": Job("[masking]\n"),
    "masked-batch-norm": Job("[masking]\n", model="batch-norm.redpoll"),
    "private-layers": Job('private = ["linear2.*"]\n'),
    "scored": Job(
        'evaluation = { data = "a.csv", every = 2, devices = 3 }\n',
        federation="rounds = 2, concurrency = 3",
        before="aabbccabC",
        after="c",
        access="token",
        device_options=("--held-out", "b.csv"),
    ),
}
REVOKED = "r"  # a device of the job "scored"

PROGRESS_KEYS = ("status", "rounds", "updates", "refused", "privacy")
STORED_KEYS = (
    *PROGRESS_KEYS,
    "id",
    "model_sha256",
    "round",
    "tasks",
    "enrolled_devices",
    "metrics",
    "device_score",
)


def only(keys, status):
    return {key: status[key] for key in keys}


class Fleet:
    """The devices of one server, whose state is in `folder / store`."""

    def __init__(self, folder, store, server):
        self.cli, self.store, self.server = Command(BINARY, folder), store, server

    def run(self, job, device, *options, url=None):
        """Lets a device do at most one task."""
        return self.cli.run(
            *("device", "--server", url or self.server.url, "--job", job, "--once", "--json"),
            *("--device-id", device, "--state", f"{self.store}/devices/{job}/{device}"),
            *("--data", f"{'abc'[ord(device) % 3]}.csv", *JOBS[job].device_options, *options),
        )

    def is_accepted(self, job, device, *options):
        done = self.run(job, device, *options)
        assert done.returncode == 0, done.stderr
        assert "damaged" not in done.stderr
        outcome = json.loads(done.stdout)
        assert outcome["device"] == device
        return outcome["accepted"] == 1

    def keeps_its_result(self, job, device, *options):
        def drop_results(request):
            return "drop request" if re.search("/update$|^/result", request.path) else None

        with proxy(self.server.port, drop_results) as url:
            self.run(job, device, *options, url=url)
        return (self.cli.folder / self.store / "devices" / job / device / "outbox.record").exists()

    def play(self, job, devices, *options):
        for device in devices:
            participate = self.keeps_its_result if device.isupper() else self.is_accepted
            # A masked round closes a moment after its last update.
            wait_for(partial(participate, job, device.lower(), *options))

    def finish(self, job):
        """The job's last status."""
        devices, rounds = JOBS[job].after, self.server.status(job)["rounds"]
        self.play(job, devices[0])
        wait_for(lambda: self.server.status(job)["rounds"] == rounds + 1)
        for device in JOBS[job].barred:
            assert json.loads(self.run(job, device).stdout)["tasks"] == 0
        self.play(job, devices[1:])
        wait_for(lambda: self.server.status(job)["status"] == "finished")
        return self.status(job)

    def status(self, job):
        wait_for(lambda: not self.server.status(job)["pending_scores"])
        return self.server.status(job)

    def get(self, job, path):
        reply = self.server.request("GET", f"/v1/admin/jobs/{job}/{path}", bearer=self.server.admin_token)
        assert reply.status == 200, reply.body
        return reply

    def weights(self, job, version="latest"):
        return load(self.get(job, f"versions/{version}?format=safetensors").body)


def server_of(folder, unmasker, database=None):
    """With every job file, and with no admin token but the stored one. `database` is PostgreSQL's URL."""
    arguments = [*sorted(folder.glob("*.toml")), "--unmasker-token-file", unmasker.token_file]
    if database:
        return StoredTokenReplica(folder / "postgres", database, *arguments)
    return StoredTokenServer(folder / "sqlite", *arguments)


class StoredToken:
    """`admin_token` is for requests alone, and the server is not told it."""

    def environment(self):
        return {name: value for name, value in os.environ.items() if name != "REDPOLL_ADMIN_TOKEN"}


class StoredTokenServer(StoredToken, Server):
    pass


class StoredTokenReplica(StoredToken, Replica):
    pass


def write_inputs(folder, unmasker):
    for seed, name in enumerate("abc"):
        write_points(folder / f"{name}.csv", 12 + 4 * seed, seed)
    torch.manual_seed(0)
    nets = {
        "wide": [nn.Linear(2, 48), nn.ReLU(), nn.Linear(48, 2)],
        "batch-norm": [nn.Linear(2, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2)],
    }
    for name, layers in nets.items():
        model = redpoll.export(nn.Sequential(*layers), (torch.randn(4, 2),), loss="cross_entropy")
        model.save(folder / f"{name}.redpoll")
    for name, job in JOBS.items():
        (folder / f"{name}.toml").write_text(job.text(unmasker))


def begin(fleet, token_folder):
    """Plays each job up to the moment that is stored. Takes the token files away, so only hashes stay."""
    admin_file, token_file = token_folder / "admin.token", token_folder / "tokens" / "scored.token"
    server = fleet.server
    server.admin_token = admin_file.read_text().strip()
    for name, job in JOBS.items():
        if name != "scored":
            fleet.play(name, job.before)
    # A restart empties SQLite's log, which keeps it small. The work on the last job is then in the log alone.
    server.stop()
    server.start()
    fleet.play("scored", JOBS["scored"].before, "--token-file", token_file)
    assert not fleet.is_accepted("scored", REVOKED, "--token-file", token_file)
    revoked = server.request(
        "POST", "/v1/admin/jobs/scored/revoke", {"device": REVOKED}, bearer=server.admin_token
    )
    assert revoked.status == 200, revoked.body
    recorded = {"admin_token": server.admin_token, "token": token_file.read_text().strip()}
    admin_file.unlink()
    token_file.unlink()
    recorded["jobs"] = {
        name: {"stored": only(STORED_KEYS, fleet.status(name)), "rounds": fleet.get(name, "rounds").json}
        for name in JOBS
    }
    return recorded


def freeze_fleet(kept, scratch):
    """Stores both servers as a crash leaves them. Gives what they said then, and how each job ended."""
    for store in STORES:
        (scratch / store).mkdir(parents=True)
    with ExitStack() as stack:
        unmasker, postgres = stack.enter_context(Unmasker(scratch)), stack.enter_context(Postgres())
        write_inputs(scratch, unmasker)
        fleets = {
            store: Fleet(scratch, store, stack.enter_context(server_of(scratch, unmasker, database)))
            for store, database in zip(STORES, (None, postgres.url()), strict=True)
        }
        expected = {
            "sqlite": begin(fleets["sqlite"], fleets["sqlite"].server.state),
            "postgres": begin(fleets["postgres"], fleets["postgres"].server.files),
        }
        for fleet in fleets.values():
            fleet.server.stop(signal.SIGKILL)
        unmasker.stop()
        shutil.copytree(scratch, kept, ignore=shutil.ignore_patterns("tensorboard", "*.log", "tmp*"))
        (kept / "postgres" / "postgres.sql").write_text(dump_of(postgres.url()))
        unmasker.start()
        for store, fleet in fleets.items():
            fleet.server.start()
            for name, job in expected[store]["jobs"].items():
                job["finished"] = only(PROGRESS_KEYS, fleet.finish(name))
                if not job["finished"]["privacy"]:
                    job["weights"] = {key: tensor.tolist() for key, tensor in fleet.weights(name).items()}
    return expected
