"""Small jobs on a real server, as an operator and a few devices see them."""

import resource
from contextlib import contextmanager
from urllib.parse import quote

import numpy as np

import openapi
import serving
from command import Command, write_points
from serving import BINARY, Device, wait_for, write_job


class Server(serving.Server):
    """Each reply to the operator must be as docs/openapi.yaml describes it."""

    def request(self, method, path, body=None, bearer=None, headers=()):
        reply = super().request(method, path, body, bearer, headers)
        if not path.startswith("/v1/jobs/"):
            openapi.validate(method, path, reply.status, reply.headers, reply.body)
        return reply


@contextmanager
def full_disk(server):
    """No file of the server's can be written meanwhile, its log included."""
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)


def xor_job(folder, name="job", more="", devices='access = "open"', **federation):
    """A job file whose rounds take one update, unless `federation` says otherwise."""
    keys = "".join(
        f"{key} = {value}\n" for key, value in ({"rounds": 3, "concurrency": 1} | federation).items()
    )
    text = f"name = '{name}'\nmodel = 'builtin:xor'\n[federation]\n{keys}[devices]\n{devices}\n{more}\n"
    return write_job(folder, text)


def evaluation(folder, every=1):
    write_points(folder / "test.csv", 300, seed=1)
    return f"[evaluation]\ndata = 'test.csv'\nevery = {every}\n"


class Operator(Command):
    """The binary, with a server's address and admin token for `redpoll job`."""

    def __init__(self, server, folder):
        super().__init__(BINARY, folder)
        self.server = server

    def start(self, *arguments, **options):
        if arguments[0] == "job" and "--server" not in arguments:
            arguments = (*arguments, "--server", self.server.url)
        return super().start(*arguments, **({"env": self.server.environment()} | options))

    def request(self, method, job, rest="", body=None):
        path = f"/v1/admin/jobs/{quote(job, safe='')}{rest}"
        return self.server.request(method, path, body, self.server.admin_token)

    def history(self, job="job"):
        return self.request("GET", job, "/rounds").json["rounds"]

    def settled(self, job="job"):
        """The status, once no score is pending."""
        wait_for(lambda: not self.server.status(job)["pending_scores"])
        return self.server.status(job)


def play_rounds(server, count, job="job", name="player"):
    """One new device closes so many rounds, with random updates."""
    device = Device(server, name, job)
    for _ in range(count):
        task = device.task()
        random = np.random.default_rng(task["version"])
        weights = sorted(device.weights(task).items())  # safetensors gives them in any order
        update = {name: random.normal(size=tensor.shape).astype(np.float32) for name, tensor in weights}
        assert device.upload(task, update, loss=1 / (1 + task["version"])).json["outcome"] == "accepted"
