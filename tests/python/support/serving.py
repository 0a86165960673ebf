"""A real `redpoll serve` on loopback, and a small client of its protocol."""

import http.client
import json
import os
import signal
import subprocess
import time
from urllib.parse import quote, urlsplit

import numpy as np
from safetensors.numpy import load, save

from command import ROOT

BINARY = os.environ.get("REDPOLL_BINARY", str(ROOT / "build" / "redpoll"))
ADMIN_TOKEN = "an-admin-token-for-tests"


def write_job(folder, text, name="job.toml"):
    path = folder / name
    path.write_text(text)
    return path


def wait_for(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return value


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def reason(self):
        return self.json["error"]["reason"]


class Server:
    """Use it in a `with`. It keeps its port when it is started again."""

    subcommand = "serve"

    def __init__(self, folder, *arguments, admin_token=ADMIN_TOKEN, tls=None, **popen):
        self.state, self.log_file = folder / "state", folder / "server.log"
        self.arguments, self.admin_token, self.tls, self.popen = arguments, admin_token, tls, popen
        self.port, self.url, self.process = 0, None, None

    def command(self):
        listen = f"127.0.0.1:{self.port}"
        options = ["--state", str(self.state), "--listen", listen]
        return [BINARY, self.subcommand, *map(str, self.arguments), *options]

    def environment(self):
        others = {name: value for name, value in os.environ.items() if name != "REDPOLL_ADMIN_TOKEN"}
        return others | ({"REDPOLL_ADMIN_TOKEN": self.admin_token} if self.admin_token else {})

    def launch(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=subprocess.DEVNULL, stderr=log, env=self.environment(), **self.popen
            )

    def start(self):
        earlier = len(self.events("listening"))
        self.launch()
        wait_for(lambda: len(self.events("listening")) > earlier or self.process.poll() is not None)
        assert self.process.poll() is None, self.log_file.read_text()
        self.url = self.events("listening")[-1]["url"]
        self.port = urlsplit(self.url).port
        return self

    def stop(self, how=signal.SIGTERM):
        """The exit status."""
        self.process.send_signal(how)
        return self.process.wait(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, kind, *_):
        status = self.stop(signal.SIGKILL if kind else signal.SIGTERM)
        assert kind or status == 0, self.log_file.read_text()[-2000:]

    def events(self, name):
        lines = self.log_file.read_text().split("\n")[:-1] if self.log_file.exists() else []
        entries = [json.loads(line) for line in lines if line.startswith("{") and name in line]
        return [entry for entry in entries if entry["event"] == name]

    def token(self, job="job"):
        return (self.state / "tokens" / f"{job}.token").read_text().strip()

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=30, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)

    def request(self, method, path, body=None, bearer=None, headers=()):
        """One exchange on a connection of its own. A dict goes as JSON."""
        headers = dict(headers) | ({"Authorization": f"Bearer {bearer}"} if bearer else {})
        if isinstance(body, dict):
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        connection = self.connect()
        try:
            connection.request(method, path, body, headers)
            return Reply(connection.getresponse())
        finally:
            connection.close()

    def job(self, *arguments):
        """What `redpoll job ... --json` prints."""
        command = [BINARY, "job", *map(str, arguments), "--server", self.url, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, env=self.environment(), check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def status(self, job="job"):
        reply = self.request("GET", f"/v1/admin/jobs/{quote(job, safe='')}", bearer=self.admin_token)
        assert reply.status == 200, reply.body
        return reply.json


def update_file(tensors, examples=1, loss=1.0):
    return save(tensors, {"examples": str(examples), "loss": str(loss)})


def filled(weights, value):
    """An update that moves every weight by `value`."""
    return {name: np.full_like(tensor, value) for name, tensor in weights.items()}


class Device:
    """It enrols when it is made. Its methods return the reply, but for `task` and `weights`."""

    def __init__(self, server, name, job="job", token=None, info=None):
        self.server, self.name, self.info = server, name, info or {}
        self.base = f"/v1/jobs/{quote(job, safe='')}"
        reply = server.request("POST", f"{self.base}/enrol", {"device": name}, token)
        assert reply.status == 200, reply.body
        self.credential = reply.json["credential"]

    def request(self, method, path, body=None, headers=()):
        return self.server.request(method, path, body, self.credential, headers)

    def check_in(self, **fields):
        return self.request("POST", f"{self.base}/check-in", {"info": self.info, **fields})

    def task(self, **fields):
        answer = self.check_in(**fields).json
        assert answer["status"] == "task", answer
        return answer["task"]

    def weights(self, task):
        reply = self.request("GET", task["weights"]["path"])
        assert reply.status == 200, reply.body
        return load(reply.body)

    def upload(self, task, tensors, examples=1, loss=1.0):
        return self.request(
            "PUT", f"{self.base}/tasks/{task['id']}/update", update_file(tensors, examples, loss)
        )

    def decline(self, task, reason="no_data", message=""):
        return self.request(
            "POST", f"{self.base}/tasks/{task['id']}/decline", {"reason": reason, "message": message}
        )

    def contribute(self, value, examples=1, task=None):
        """Takes a task, unless one is given, and moves every weight by `value`."""
        task = task or self.task()
        return self.upload(task, filled(self.weights(task), value), examples)
