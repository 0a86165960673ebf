"""Measures the CPU time and memory of `redpoll serve` under load on loopback, with durability on.

CPU time is the server's own, user and system, on all of its threads. The exit status is 1 if a bar is missed.
The state goes in $TMPDIR, which should be on a real disk.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import json
import random
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

import fleet
import private_rounds
import server_jobs
from certificates import tls_flags, write_certificate
from cluster import Postgres, Replica, replicas
from figures import Figure, megabytes
from flare_server import FlareServer
from fleet import FlareDevices, Fleet, Link
from serving import Server, write_job

ROUND = 50  # updates, unless there are more uploaders than that
MEASURED_UPDATES = 2000
REPLICA_PACE = 80  # updates a second; about as many as two cores can offer to each of four
PAYLOADS = ("executorch", "weights")


def cpu_seconds(*processes: psutil.Process) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def names(count: int) -> list[str]:
    return [f"device-{number}" for number in range(count)]


def job_text(model: str, updates: int) -> str:
    federation = f"federation = {{rounds = 100000, concurrency = {updates}}}"
    return (
        f'name = "job"\nmodel = "{model}"\n{federation}\ndevices = {{access = "open", enrolment_rate = 0}}\n'
    )


class Bench(Server):  # type: ignore[misc]
    """A server of one open job, in a folder of its own."""

    def __init__(
        self,
        parent: Path,
        updates: int = ROUND,
        model: str = "builtin:flare_cifar",
        more: str = "",
        tls: bool = False,
    ) -> None:
        folder = Path(tempfile.mkdtemp(dir=parent))
        write_job(folder, job_text(model, updates) + more)
        context = write_certificate(folder) if tls else None
        # On a busy machine, 10,000 handshakes can take longer than a connection may idle.
        flags = ["--idle-timeout", "3600", *(tls_flags(folder) if tls else [])]
        super().__init__(folder, folder / "job.toml", *flags, tls=context)

    def cpu(self) -> float:
        return cpu_seconds(psutil.Process(self.process.pid))

    def peak(self) -> float:
        return megabytes(self.process.pid)

    def version(self) -> int:
        return max((int(event["version"]) for event in self.events("round_closed")), default=0)

    def cost(self, play_round: Callable[[], object], rounds: int) -> float:
        """The CPU seconds of a round, after one that is not counted."""
        play_round()
        before, version = self.cpu(), self.version()
        for _ in range(rounds):
            play_round()
        spent = self.cpu() - before
        if self.version() != version + rounds:
            raise RuntimeError("the rounds did not all close")
        return spent / rounds

    def enrol(self, devices: list[str]) -> fleet.Tensors:
        """Returns a change to the model for them to send."""
        with Fleet(self.port, 8, self.tls) as links:
            links.each(fleet.enrol, devices)
            return fleet.random_change(
                links.each(partial(fleet.weights_of, version=self.version()), devices[:1])[0]
            )


def update_cost(server: Bench, uploaders: int, draw: Callable[[], list[str]], size: int = ROUND) -> float:
    """Milliseconds for a check-in, a download and an upload."""
    update = fleet.encode_update(server.enrol(names(size)))

    def contribute(link: Link, device: str) -> None:
        fleet.report(link, device, fleet.take_task(link, device), update)

    with Fleet(server.port, uploaders, server.tls) as links:
        return 1000 * server.cost(lambda: links.each(contribute, draw()), MEASURED_UPDATES // size) / size


def measure_updates(folder: Path) -> Iterator[Figure]:
    for uploaders, tls in [(1, False), (4, False), (50, False), (200, False), (50, True)]:
        size = max(ROUND, uploaders)
        with Bench(folder, size, tls=tls) as server:
            cost = update_cost(server, uploaders, partial(names, size), size)
        yield Figure(f"CPU an update, {uploaders} at once{', TLS' if tls else ''}", cost, "ms", at_most=1)


def flare_cost(folder: Path, payload: str, uploaders: int) -> float:
    with Bench(folder, more=f'flare = {{payload = "{payload}"}}') as server:
        devices = FlareDevices(server.events("job_added")[0]["job_id"], payload, server.enrol(["probe"]))
        with Fleet(server.port, uploaders) as links:
            seconds: float = server.cost(lambda: links.each(devices.contribute, names(ROUND)), 6)
    return 1000 * seconds / ROUND


def measure_flare(folder: Path) -> Iterator[Figure]:
    for payload in PAYLOADS:
        for uploaders in (1, 50):
            name = f"CPU an update, FLARE's protocol, {payload}, {uploaders} at once"
            yield Figure(name, flare_cost(folder, payload, uploaders), "ms", at_most=6)


def measure_stock(folder: Path) -> Iterator[Figure]:
    import zoo

    source = f"from torch import nn\n{inspect.getsource(zoo.dense_head)}{inspect.getsource(zoo.flare_cifar)}"
    source += "class Net(nn.Sequential):\n    def __init__(self):\n        super().__init__(*flare_cifar())\n"
    change = fleet.random_change({name: one.numpy() for name, one in zoo.flare_cifar().state_dict().items()})
    for payload in PAYLOADS:
        with FlareServer(folder / payload) as flare, Fleet(flare.port, 1) as links:
            devices = FlareDevices(
                flare.submit("job", source, payload, (4, 3, 32, 32), ROUND, 3), payload, change
            )
            # Nothing is served until enough devices have asked, and they are heard only once the job runs.
            while not any(task["status"] == "OK" for task in links.each(devices.ask_for_task, names(ROUND))):
                time.sleep(1)
            processes = flare.processes()
            before, versions = cpu_seconds(*processes), flare.versions_made()
            links.each(devices.contribute, names(ROUND))
            links.each(devices.wait_for_task, names(1))
            cost = 1000 * (cpu_seconds(*processes) - before) / ROUND
            if flare.versions_made() != versions + 1:
                raise RuntimeError("FLARE did not make one new version")
            memory = sum(megabytes(process.pid, "VmRSS") for process in processes)
        yield Figure(f"Stock FLARE: CPU an update, {payload}, 1 at once", cost, "ms")
        yield Figure(
            "  as a multiple of Redpoll's on that protocol", cost / flare_cost(folder, payload, 1), "times"
        )
        yield Figure("  memory", memory, "MB")


def retry_rate(server: Bench, connections: int, devices: list[str]) -> float:
    """It first fills the round."""
    with Fleet(server.port, 8) as links:
        links.each(fleet.check_in, names(ROUND))
    before = server.cpu()
    fleet.check_in_vain(server.port, connections, devices)
    return len(devices) / (server.cpu() - before)


def measure_retries(folder: Path) -> Iterator[Figure]:
    with Bench(folder) as server:
        server.enrol(names(ROUND + 1000))
        for connections in (1, 64):
            rate = retry_rate(server, connections, names(ROUND + 1000)[ROUND:] * 40)
            yield Figure(f'"Retry" replies a CPU-second, {connections} at once', rate, "", at_least=20_000)


def seconds_to_answer(server: Bench) -> float:
    start = time.monotonic()
    with server:
        server.status()
        return time.monotonic() - start


def measure_start(folder: Path) -> Iterator[Figure]:
    servers = [
        Bench(folder, model="builtin:lenet", more='evaluation = {data = "fashion-mnist:test"}')
        for _ in range(5)
    ]
    for kind in ("a new job", "resuming"):
        seconds = statistics.median(map(seconds_to_answer, servers))
        yield Figure(
            f"Start to first answer, LeNet with 10,000 test images, {kind}", seconds, "s", at_most=0.5
        )


def all_at_once(server: Bench, count: int, rounds: int) -> None:
    """Every task of a round is open before all are uploaded together."""
    update = fleet.encode_update(server.enrol(names(count)))
    with Fleet(server.port, count) as links:

        def play_round() -> None:
            tasks = zip(names(count), links.each(fleet.take_task, names(count)), strict=True)
            links.each(lambda link, held: fleet.report(link, *held, update), tasks)

        server.cost(play_round, rounds - 1)


def measure_memory(folder: Path) -> Iterator[Figure]:
    with Bench(folder, 200) as server:
        all_at_once(server, 200, rounds=10)
        yield Figure("Peak memory, 200 tasks open and uploading", server.peak(), "MB", at_most=150)


def measure_connections(folder: Path) -> Iterator[Figure]:
    count = 10_000
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for tls in (False, True):
        with Bench(folder, tls=tls) as server:
            server.enrol(names(1))
            links = [Link(server.port, server.tls) for _ in range(count)]
            before = server.cpu()
            for link in links * 2:
                fleet.check_in(link, "device-0")
            kind = "TLS" if tls else "plain"
            held = len(psutil.Process(server.process.pid).net_connections()) - 1
            yield Figure(f"Connections held and answered twice, {kind}", held, "", at_least=count)
            yield Figure("  peak memory", server.peak(), "MB")
            yield Figure("  CPU a connection", 1000 * (server.cpu() - before) / count, "ms")
            for link in links:
                link.connection.close()


def add_known_devices(server: Bench, devices: list[str]) -> None:
    """Each has enrolled, and has a finished task. Those have negative ids, which the server never gives."""
    with contextlib.closing(sqlite3.connect(server.state / "redpoll.db")) as database, database:
        database.execute("PRAGMA cache_size = -500000")
        hashes = (hashlib.sha256(fleet.credential_of(device).encode()).hexdigest() for device in devices)
        database.executemany(
            "INSERT INTO devices VALUES (1, ?, ?, 0, 0, '', unixepoch() * 1000, 0)",
            zip(devices, hashes, strict=True),
        )
        database.executemany(
            "INSERT INTO tasks VALUES (1, ?, ?, -1, 0, 1, 0, 0, 'android unknown', 1, -1, 0, 0, '')",
            enumerate(devices, -len(devices)),
        )


def measure_devices(folder: Path) -> Iterator[Figure]:
    for count in (1000, 1_000_000):
        known = [f"known-{number}" for number in range(count)]
        server = Bench(folder)
        seconds_to_answer(server)
        add_known_devices(server, known)
        yield Figure(
            f"{count:,} known devices: start to first answer", seconds_to_answer(server), "s", at_most=0.5
        )
        # With all of a million taking part, nearly every request needs pages that SQLite has not cached.
        for active in sorted({1000, count}):
            asking = random.sample(known, active)
            with server:
                cost = update_cost(server, ROUND, partial(random.sample, asking, ROUND))
                rate = retry_rate(server, 64, random.choices(asking, k=40_000))
                yield Figure(f"  {active:,} of them active: CPU an update", cost, "ms", at_most=1)
                yield Figure('    "retry" replies a CPU-second', rate, "", at_least=20_000)
                yield Figure("    peak memory", server.peak(), "MB", at_most=150)
                # The round that was filled for those is closed, so that the next run finds free slots.
                all_at_once(server, ROUND, rounds=2)


def measure_large(folder: Path) -> Iterator[Figure]:
    import torch

    import redpoll

    path = folder / "large.redpoll"
    redpoll.export(torch.nn.Linear(5000, 5000), (torch.zeros(2, 5000),), loss="cross_entropy").save(path)
    peaks = []
    for uploaders in (4, 16):
        with Bench(folder, uploaders, str(path)) as server:
            all_at_once(server, uploaders, rounds=3)
            peaks.append(server.peak())
        yield Figure(f"25 million parameters, 3 rounds of {uploaders} at once: peak memory", peaks[-1], "MB")
        yield Figure("  against the model's size", peaks[-1] * 1e6 / path.stat().st_size, "times", at_most=7)
    yield Figure("  the second against the first", peaks[1] / peaks[0], "times", at_most=1.1)


def shared_cost(postgres: Postgres, group: list[Replica], pace: float | None) -> tuple[float, float, float]:
    """Milliseconds of the replicas and of the database for an update, and updates a second.

    Each replica is offered `pace` updates a second at random moments, or else all of a round's at once.
    A device checks in and downloads at one, and reports to the next.
    """
    devices = names(ROUND * len(group))
    with contextlib.ExitStack() as stack:
        fleets = [stack.enter_context(Fleet(replica.port, ROUND)) for replica in group]
        fleets[0].each(fleet.enrol, devices)
        weights = fleets[0].each(partial(fleet.weights_of, version=0), devices[:1])[0]
        update = fleet.encode_update(fleet.random_change(weights))
        tasks: dict[str, int] = {}
        pool = stack.enter_context(ThreadPoolExecutor(len(group)))

        due: dict[str, float] = {}

        def take(link: Link, device: str) -> None:
            time.sleep(max(0, due[device] - time.monotonic()))
            tasks[device] = fleet.take_task(link, device)

        def report(link: Link, device: str) -> None:
            time.sleep(max(0, due[device] - time.monotonic()))
            fleet.report(link, device, tasks[device], update)

        def play_round() -> None:
            for shift, step in enumerate((take, report)):
                start, span = time.monotonic(), ROUND / pace / 2 if pace else 0
                due.update({device: start + random.uniform(0, span) for device in devices})
                shares = [devices[(index + shift) % len(group) :: len(group)] for index in range(len(group))]
                list(pool.map(Fleet.each, fleets, [step] * len(group), shares))

        def spent() -> list[float]:
            servers = cpu_seconds(*(psutil.Process(replica.process.pid) for replica in group))
            return [servers, postgres.cpu(), time.monotonic()]

        play_round()
        before, rounds = spent(), MEASURED_UPDATES // ROUND // 2
        for _ in range(rounds):
            play_round()
        ours, theirs, wall = (
            1000 * (now - then) / rounds / len(devices) for then, now in zip(before, spent(), strict=True)
        )
    if group[0].status()["updates"] != (1 + rounds) * len(devices):
        raise RuntimeError("the updates did not all count")
    return ours, theirs, 1000 / wall


def measure_replicas(folder: Path) -> Iterator[Figure]:
    for pace, count in itertools.product((REPLICA_PACE, None), (1, 2, 4)):
        job = write_job(folder, job_text("builtin:flare_cifar", ROUND * count))
        with Postgres() as postgres, replicas(folder, count, postgres.url(), job) as group:
            ours, theirs, rate = shared_cost(postgres, group, pace)
        load = f"{pace} a second" if pace else f"{ROUND} at once"
        yield Figure(f"CPU an update with PostgreSQL, {count} x {load}", ours + theirs, "ms", at_most=3)
        yield Figure("  the database's part", theirs, "ms")
        yield Figure("  updates a second", rate, "")


def measure_replica_retries(folder: Path) -> Iterator[Figure]:
    job, devices = write_job(folder, job_text("builtin:flare_cifar", ROUND)), names(ROUND + 10_000)
    with Postgres() as postgres, replicas(folder, 1, postgres.url(), job) as (replica,):
        with Fleet(replica.port, 200) as links:
            links.each(fleet.enrol, devices)
            links.each(fleet.check_in, devices[:ROUND])
        process = psutil.Process(replica.process.pid)
        for kind, times in (("a device's first", 1), ("its later ones", 5)):
            before = cpu_seconds(process) + postgres.cpu()
            fleet.check_in_vain(replica.port, 64, devices[ROUND:] * times)
            rate = 10_000 * times / (cpu_seconds(process) + postgres.cpu() - before)
            yield Figure(f'"Retry" replies a CPU-second with PostgreSQL, {kind}', rate, "")


PARTS = {
    "updates": measure_updates,
    "replicas": measure_replicas,
    "replica-retries": measure_replica_retries,
    "flare": measure_flare,
    "retries": measure_retries,
    "start": measure_start,
    "memory": measure_memory,
    "connections": measure_connections,
    "devices": measure_devices,
    "large": measure_large,
    "neighbours": server_jobs.measure_neighbours,
    "ended": server_jobs.measure_ended,
    "private-rounds": private_rounds.measure_closing,
    "replica-jobs": server_jobs.measure_replica_jobs,
    "stock": measure_stock,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/serve", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="by default, all")
    parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    options = parser.parse_args()
    figures = []
    for part in options.parts:
        with tempfile.TemporaryDirectory(prefix="redpoll-load-") as folder:
            for figure in PARTS[part](Path(folder)):
                figures.append(figure)
                print(figure, file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps({"figures": [dataclasses.asdict(figure) for figure in figures]}))
    return int(any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
