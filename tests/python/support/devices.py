"""Real `redpoll device` processes, and a proxy that injects faults into their exchanges."""

import collections
import contextlib
import http.client
import json
import os
import random
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from serving import BINARY


class DeviceProcess:
    """It can be started again, with the same state folder."""

    def __init__(self, folder, url, name, *arguments, job="job"):
        self.log_file = folder / f"{name}.log"
        self.environment = os.environ | {"XDG_STATE_HOME": str(folder / "xdg")}
        self.command = [BINARY, "device", "--server", url, "--job", job, "--device-id", name, "--json"]
        self.command += map(str, arguments)
        self.start()

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=subprocess.PIPE, stderr=log, env=self.environment
            )

    def kill(self):
        self.process.kill()
        self.process.communicate()

    @property
    def log(self):
        return self.log_file.read_text()

    def wait(self, status=0, seconds=120):
        """What it prints at its end."""
        output, _ = self.process.communicate(timeout=seconds)
        assert self.process.returncode == status, self.log
        return json.loads(output)


@contextlib.contextmanager
def running(folder):
    """Gives a function that starts a device. None outlives the block."""
    started = []

    def start(*arguments, **options):
        started.append(DeviceProcess(folder, *arguments, **options))
        return started[-1]

    try:
        yield start
    finally:
        for device in started:
            if device.process.poll() is None:
                device.kill()


FAULTS = ["drop request", "cut request", "drop reply", "cut reply", "repeat"]


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.choose(self)
        if fault == "drop request":
            return
        for _ in range(2 if fault == "repeat" else 1):
            with contextlib.closing(
                http.client.HTTPConnection("127.0.0.1", self.server.upstream)
            ) as upstream:
                headers = {name: value for name, value in self.headers.items() if name != "Expect"}
                upstream.request(
                    self.command,
                    self.path,
                    body[: len(body) // 2] if fault == "cut request" else body,
                    headers,
                )
                if fault == "cut request":
                    return
                reply = upstream.getresponse()
                content = reply.read()
        if fault == "drop reply":
            return
        with contextlib.suppress(ConnectionError):
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut reply" else content)

    do_GET = do_OPTIONS = do_POST = do_PUT = relay


@contextlib.contextmanager
def proxy(upstream, choose):
    """Gives its URL. `choose(request)` gives one of FAULTS, or None."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.upstream, server.choose = upstream, choose
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def cdn(content, status=200, takes_ranges=True):
    """A host of one base. Gives its URL, and the path and headers of each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, {name.lower() for name in self.headers}))
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            is_part = takes_ranges and status == 200
            body = content[first : last + 1] if is_part else content
            self.send_response_only(206 if is_part else status)
            if is_part:
                self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.send_header("Access-Control-Allow-Origin", "*")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{host.server_port}/models/net.base?v=1", seen
        finally:
            host.shutdown()


class Spoiler:
    """Spoils three exchanges in every ten, and counts how."""

    def __init__(self):
        self.random, self.lock, self.plan, self.counts = (
            random.Random(0),
            threading.Lock(),
            [],
            collections.Counter(),
        )

    def __call__(self, _):
        with self.lock:
            if not self.plan:
                self.plan = FAULTS * 3 + [None] * 35
                self.random.shuffle(self.plan)
            self.counts[self.plan[-1]] += 1
            return self.plan.pop()
