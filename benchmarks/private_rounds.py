"""The part of benchmarks/serve that times the closing of private rounds, with a BLT and with a tree."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cluster import Postgres, Replica
from figures import Figure, megabytes
from serving import Device, Server, filled, update_file

PRIVATE = "[privacy]\nclip_norm = 1\nepsilon = 8\ndelta = 1e-6\nmax_participations = 1\n"
TIMED_ROUNDS = 4


def seconds_to_close(server: Server) -> float:
    """From the upload of a round's only update until the next version can be seen."""
    seconds = 0.0
    for number in range(TIMED_ROUNDS):
        device = Device(server, f"d{number}", "large")
        task = device.task()
        update = update_file(filled(device.weights(task), 1e-5))
        start = time.monotonic()
        device.request("PUT", f"{device.base}/tasks/{task['id']}/update", update)
        while server.status("large")["rounds"] == number:
            time.sleep(0.001)
        seconds += time.monotonic() - start
    return seconds / TIMED_ROUNDS


def measure_closing(folder: Path) -> Iterator[Figure]:
    from large_jobs import large_job

    for width, place in ((250, "SQLite"), (5000, "SQLite"), (5000, "PostgreSQL")):
        seconds = {}
        for mechanism in ("tree", "blt"):
            job = large_job(folder, more=f"{PRIVATE}mechanism = '{mechanism}'", width=width, rounds=200)
            with contextlib.ExitStack() as stack:
                home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
                server = Server(home, job)
                if place == "PostgreSQL":
                    server = Replica(home, stack.enter_context(Postgres()).url(), job)
                seconds[mechanism] = seconds_to_close(stack.enter_context(server))
                peak = megabytes(server.process.pid, "VmHWM")
            name = f"A private round of {width * width:,} parameters, {place}, {mechanism}"
            yield Figure(name, 1000 * seconds[mechanism], "ms")
            yield Figure("  the server's peak", peak, "MB")
        yield Figure(
            "  the BLT's time against the tree's", seconds["blt"] / seconds["tree"], "times", at_most=1
        )
