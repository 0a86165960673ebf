"""Serves real devices for a long time, and shows whether memory, descriptors and disk stay level."""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import psutil

from command import write_points
from devices import running
from serving import Server, write_job

DEVICES = 6
JOB = """
model = "builtin:xor"
evaluation = { data = "points.csv", every = 10 }
devices = { access = "open", enrolment_rate = 0 }
[federation]
mode = "async"
rounds = 100000000
concurrency = 4
updates_per_round = 3
deadline = "5s"
"""
SAMPLES = 10
MAX_GROWTH = 1.1
MAX_BYTES_PER_ROUND = 2000  # its line in the history, and its tasks' outcomes


def soak(folder: Path, seconds: float) -> bool:
    write_points(folder / "points.csv", 20_000)
    samples = []
    with Server(folder, write_job(folder, JOB)) as server, running(folder) as start:
        options = ("--data", folder / "points.csv", "--max-wait", 0.5, "--server-timeout", 60)
        devices = itertools.cycle(
            [start(server.url, f"device-{number}", *options) for number in range(DEVICES)]
        )
        process, began = psutil.Process(server.process.pid), time.monotonic()
        print("minutes   rounds  memory MB  descriptors  disk MB")
        for sample in range(1, SAMPLES + 1):
            while time.monotonic() < began + seconds * sample / SAMPLES:
                victim = next(devices)
                victim.kill()
                victim.start()
                time.sleep(3)
                rounds = server.status()["rounds"]
            disk = sum(path.stat().st_size for path in server.state.rglob("*")) / 1e6
            memory, descriptors = process.memory_info().rss / 1e6, process.num_fds()
            samples.append((rounds, memory, descriptors, disk))
            minutes = (time.monotonic() - began) / 60
            print(f"{minutes:7.1f} {rounds:8} {memory:10.1f} {descriptors:12} {disk:8.1f}", flush=True)
    middle, last = samples[SAMPLES // 2 - 1], samples[-1]
    growth = 1e6 * (last[3] - middle[3]) / (last[0] - middle[0])
    print(f"In the second half the disk grew by {growth:.0f} bytes a round")
    is_level = last[1] <= MAX_GROWTH * middle[1] and last[2] <= middle[2] + DEVICES
    return bool(is_level and growth <= MAX_BYTES_PER_ROUND)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="benchmarks/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not soak(Path(scratch), 60 * parser.parse_args().minutes))
