"""Serves two jobs on one pretrained model to four device processes, and shows what the base costs each party.

PYTHONPATH=tests/python/support python benchmarks/served_base.py MODEL.redpoll DATA.npz [--postgres]
"""

import argparse
import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from cluster import Postgres, Replica
from serving import BINARY, Server, write_job
from tables import print_table

DEVICES = 4
JOB = """
model = "{model}"
federation = {{rounds = 2, concurrency = {devices}}}
local = {{batch_size = 2, learning_rate = 0.001}}
devices = {{access = "open"}}
"""


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f} MB"


def start(server: Server, *words: object) -> subprocess.Popen[bytes]:
    command = [BINARY, *map(str, words), "--server", server.url]
    return subprocess.Popen(
        command, env=server.environment(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def peak_of(process: subprocess.Popen[bytes]) -> int:
    """Waits for its end, and gives its peak resident bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise SystemExit(f"failed: {process.args!r}")
    return usage.ru_maxrss * 1024


def peak_so_far(server: Server) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
    return int(kilobytes) * 1024


def run_job(server: Server, folder: Path, name: str, data: Path) -> list[str]:
    submitting = peak_of(start(server, "job", "submit", folder / "job.toml", "--set", f"name={name}"))
    devices = [
        start(server, "device", "--job", name, "--data", data, "--state", folder / f"device{number}")
        for number in range(DEVICES)
    ]
    try:
        training = max(map(peak_of, devices))
    finally:
        for device in devices:
            device.kill()
    downloading = peak_of(start(server, "job", "download", name, "--out", folder / "result.redpoll"))
    status = server.status(name)
    if status["status"] != "finished":
        raise SystemExit(f"the job is {status['status']}")
    # Each round's weights are fetched with or without a base.
    trained = server.job("download", name, "--trained", "--out", folder / "trained.safetensors")["bytes"]
    once = status["bytes_down"] / DEVICES - status["rounds"] * trained
    figures = peak_so_far(server), submitting, downloading, training, once, trained
    return [name, *map(megabytes, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_job(folder, JOB.format(model=arguments.model.resolve(), devices=DEVICES))
        database = stack.enter_context(Postgres()).new_database() if arguments.postgres else None
        server = stack.enter_context(Replica(folder, database) if database else Server(folder))
        rows = [run_job(server, folder, name, arguments.data) for name in ("first", "second")]
        (stored,) = server.events("base_stored")
    print(f"The base has {megabytes(stored['bytes'])}. Memory is the peak resident size.\n")
    memory = ["Server", "`job submit`", "`job download`", "A device"]
    print_table(["Job", *memory, "A device fetches once", "And each round"], rows)


if __name__ == "__main__":
    main()
