"""The table of docs/limits.md, and processes whose memory and CPU time are capped."""

import contextlib
import json
import re
import resource
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from command import ROOT
from serving import BINARY, Server, write_job

MIB, GIB = 2**20, 2**30
UNITS = {"": 1, "KiB": 2**10, "MiB": MIB, "GiB": GIB, "MB": 10**6, "GB": 10**9, "million": 10**6}
MEMORY = 512 * MIB
CPU_SECONDS = 60
CASES = []


def read_table():
    """The figures of each row, by "Where: What"."""
    page = (ROOT / "docs" / "limits.md").read_text()
    lines = page.partition("| Where | What | Limit |\n|---|---|---|\n")[2].partition("\n\n")[0].splitlines()
    table = {}
    for line in lines:
        where, what, limit = line.replace("`", "").strip("| ").split(" | ")
        figures = re.findall(rf"(\d+(?:,\d{{3}})*) ?({'|'.join(filter(None, UNITS))})?", limit)
        key = f"{where}: {what}"
        assert key not in table
        table[key] = [int(digits.replace(",", "")) * UNITS[unit] for digits, unit in figures]
    return table


def row(start):
    """Makes a function a case of the one row that starts so. It is given a folder and the row's figures."""

    def register(case):
        CASES.append((start, case))
        return case

    return register


def caps(memory=MEMORY):
    """For `preexec_fn`. RLIMIT_DATA leaves out the addresses that malloc only reserves for each thread."""

    def apply():
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    return apply


def run_capped(*arguments, memory=MEMORY, program=BINARY):
    """It may fail, but may not crash or reach a cap."""
    done = subprocess.run(
        [program, *map(str, arguments)],
        capture_output=True,
        errors="replace",
        preexec_fn=caps(memory),
        timeout=600,
        check=False,
    )
    assert done.returncode in (0, 1, 2), done.stderr
    assert "out of memory" not in done.stderr, done.stderr
    return done


def complaint_of(*arguments, **options):
    """What a capped command says as it fails; nothing if it succeeds."""
    done = run_capped(*arguments, **options)
    return done.stderr if done.returncode else ""


def check_edge(attempt, limit, saying):
    """`attempt(size)` gives a complaint, which must contain `saying` just past the limit, and not at it."""
    assert saying in attempt(limit + 1)
    assert saying not in attempt(limit)


def capped_server(folder, *flags, job='devices = {access = "open"}', model="builtin:xor"):
    return Server(folder, write_job(folder, f'model = "{model}"\n{job}'), *flags, preexec_fn=caps())


def complaint_in(reply):
    return reply.body.decode() if reply.status >= 400 else ""


@contextlib.contextmanager
def rewriting(server, route, rewrite, length=0):
    """The URL of a relay to `server`. `rewrite` turns the JSON of a route's replies into text, which spaces
    fill up to `length`."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = server.request(self.command, self.path, sent, headers=self.headers.items())
            is_chosen = self.path.partition("?")[0].endswith(route)
            body = rewrite(json.loads(reply.body)).encode() if is_chosen else reply.body
            self.send_response_only(reply.status)
            for name, value in reply.headers.items():
                if name.lower() not in ("content-length", "connection"):
                    self.send_header(name, value)
            spaces = max(0, length - len(body)) if is_chosen else 0
            self.send_header("Content-Length", len(body) + spaces)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)
                for left in range(spaces, 0, -MIB):
                    self.wfile.write(b" " * min(left, MIB))

        do_GET = do_POST = do_PUT = relay

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()
