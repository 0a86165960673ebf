"""The parts of benchmarks/serve that have several jobs on one server."""

import contextlib
import itertools
import json
import multiprocessing
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import fleet
from cluster import Postgres, Replica, psql, replicas
from figures import Figure, megabytes
from fleet import Link
from operating import play_rounds, xor_job
from serving import Device, Server, filled, update_file

PROBES = {"read": "check-in", "commit": "new task"}  # by the name of the small job
TUNING = "wal_init_zero = off\n"
PROBE_EVERY = 0.04  # seconds
PRIVATE = "[privacy]\nclip_norm = 1\nepsilon = 8\ndelta = 1e-6\nmax_participations = 10\nmin_separation = 1\n"
DATABASE_SIZE = "SELECT pg_database_size(current_database())"
ROUND_TRIP = 0.004  # seconds, to a database in another data centre


def probe(port: int, job: str, pipe: Connection) -> None:
    """Times check-ins, each from when it was due. In the job "commit" each gets a new task."""
    link, base, bearer = Link(port), f"/v1/jobs/{job}", fleet.bearer("probe")
    enrolment = {"device": "probe", "credential": fleet.credential_of("probe")}
    link.ask("POST", f"{base}/enrol", {}, json.dumps(enrolment).encode())
    pipe.send("ready")
    start = time.monotonic()
    waits: list[float] = []
    while not pipe.poll():
        due = start + len(waits) * PROBE_EVERY
        time.sleep(max(0, due - time.monotonic()))
        task = link.ask("POST", f"{base}/check-in", bearer, b"{}")["task"]["id"]
        waits.append(time.monotonic() - due)
        if job == "commit":
            link.ask("POST", f"{base}/tasks/{task}/decline", bearer, b'{"reason": "interrupted"}')
    pipe.send(waits)


def waits_beside_large_rounds(server: Server, rounds: int) -> dict[str, list[float]]:
    devices = [Device(server, name, "large") for name in "ab"]
    context, pipes = multiprocessing.get_context("spawn"), {}
    for job in PROBES:
        pipes[job], its_end = context.Pipe()
        context.Process(target=probe, args=(server.port, job, its_end), daemon=True).start()
    for pipe in pipes.values():
        pipe.recv()
    update = b""
    for _, device in itertools.product(range(rounds), devices):
        task = device.task()
        weights = device.weights(task)
        update = update or update_file(filled(weights, 1e-5))
        device.request("PUT", f"{device.base}/tasks/{task['id']}/update", update)
    for pipe in pipes.values():
        pipe.send("stop")
    if server.status("large")["rounds"] != rounds:
        raise RuntimeError("the rounds did not all close")
    return {job: pipe.recv() for job, pipe in pipes.items()}


def measure_neighbours(folder: Path) -> Iterator[Figure]:
    from large_jobs import large_job

    jobs = [large_job(folder, more=PRIVATE, width=5000, rounds=10, concurrency=2)]
    jobs += [xor_job(folder, name).rename(folder / f"{name}.toml") for name in PROBES]
    for place, settings in (("SQLite", None), ("PostgreSQL", ""), ("PostgreSQL, tuned", TUNING)):
        with contextlib.ExitStack() as stack:
            server = Server(folder, *jobs)
            if settings is not None:
                server = Replica(folder, stack.enter_context(Postgres(settings)).url(), *jobs)
            waits = waits_beside_large_rounds(stack.enter_context(server), 3)
        for job, kind in PROBES.items():
            name = f"Beside large private rounds, {place}: {kind}, p99"
            yield Figure(name, 1000 * float(np.percentile(waits[job], 99)), "ms", at_most=50)
            yield Figure(f"  the longest of {len(waits[job])}", 1000 * max(waits[job]), "ms")


def held_after_jobs(server: Server, job: Path, disk: Callable[[], float]) -> Iterator[Figure]:
    def memory() -> float:
        time.sleep(3)
        return megabytes(server.process.pid, "VmRSS")

    new_memory, new_disk = memory(), disk()
    yield Figure("  a new server: memory", new_memory, "MB")
    yield Figure("  and disk", new_disk, "MB")
    for number in range(200):
        server.job("submit", job, "--set", f"name=j{number}")
        play_rounds(server, 2, f"j{number}")
    yield Figure("  200 jobs have ended: memory", memory(), "MB")
    yield Figure("  and disk", disk(), "MB")
    for number in range(200):
        server.job("delete", f"j{number}")
    yield Figure("  they are deleted: memory", memory(), "MB", at_most=round(1.1 * new_memory + 10, 1))
    yield Figure("  and disk", disk(), "MB", at_most=round(1.1 * new_disk + 10, 1))


def measure_ended(folder: Path) -> Iterator[Figure]:
    from large_jobs import bytes_in, large_job

    for width, place in ((250, "one file"), (600, "a file each"), (250, "PostgreSQL")):
        job = large_job(folder, width=width, rounds=2)
        yield Figure(f"Jobs of a linear layer, in {place}", width * width * 4 / 1e6, "MB")
        home = folder / place
        home.mkdir()
        if place != "PostgreSQL":
            with Server(home) as server:
                yield from held_after_jobs(server, job, lambda: bytes_in(server.state) / 1e6)
            continue
        with Postgres() as postgres, Replica(home, postgres.url()) as replica:
            yield from held_after_jobs(
                replica,
                job,
                lambda: (int(psql(postgres.url(), DATABASE_SIZE)) + bytes_in(replica.files)) / 1e6,
            )


@contextlib.contextmanager
def far_away(port: int) -> Iterator[int]:
    """Another port, which leads to this one and holds each answer back for `ROUND_TRIP`."""

    def carry(source: socket.socket, target: socket.socket, delay: float) -> None:
        with contextlib.suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while part := source.recv(1 << 20):
                time.sleep(delay)
                target.sendall(part)
            target.shutdown(socket.SHUT_RDWR)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for way in ((near, far, 0), (far, near, ROUND_TRIP)):
                    threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def measure_replica_jobs(folder: Path) -> Iterator[Figure]:
    """The database is far away, so the time under the lock is the limit, and not the two cores."""
    rounds, rates = 30, []
    for count in (1, 2, 4, 8):
        names = [f"j{number}" for number in range(count)]
        jobs = [xor_job(folder, name, rounds=rounds).rename(folder / f"{name}.toml") for name in names]
        with Postgres() as postgres, far_away(postgres.port) as port:
            url = postgres.url().replace(f":{postgres.port}/", f":{port}/")
            with replicas(folder, 2, url, *jobs) as group, ThreadPoolExecutor(count) as pool:
                start = time.monotonic()
                list(pool.map(play_rounds, itertools.cycle(group), itertools.repeat(rounds), names))
                rates.append(count * rounds / (time.monotonic() - start))
        yield Figure(f"Rounds a second on two replicas, of {count} jobs together", rates[-1], "")
    yield Figure("  eight jobs against one", rates[-1] / rates[0], "times", at_least=4)
