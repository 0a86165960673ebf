"""The simulator's speed: against PyTorch, on two threads or ranks, at a million devices, on large tables."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from frames import on_frames
from sparse_rows import on_sparse_rows

BINARY = os.environ.get("REDPOLL_BINARY", Path(__file__).resolve().parents[1] / "build" / "redpoll")
DEMO_JOB = Path(__file__).resolve().parents[1] / "examples" / "fashion-mnist" / "job.toml"


class Cost(NamedTuple):
    output: dict[str, Any]
    cpu: float
    wall: float
    megabytes: float


def measured(*command: object) -> Cost:
    """Of the whole process. This one stays small, since a child's peak memory starts from its parent's."""
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(output.decode() or f"{command} failed")
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(json.loads(output), cpu, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def simulate(threads: int, *keys: str, ranks: int = 1) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        sets = [part for key in keys for part in ("--set", key)]
        launcher = ["mpirun.mpich", "-n", ranks] if ranks > 1 else []
        return measured(
            *launcher, BINARY, "simulate", DEMO_JOB, "--out", folder, "--threads", threads, "--json", *sets
        )


def against_pytorch(repeats: int) -> None:
    ours, theirs = [], []
    for _ in range(repeats):
        run = simulate(1)
        ours.append(run.output["updates"] / run.cpu)
        theirs.append(measured(sys.executable, Path(__file__).with_name("bare_loop.py")).output["per_second"])
    ratio = statistics.median(ours) / statistics.median(theirs)
    print(f"Updates a CPU-second: {statistics.median(ours):.0f}, with loading and scoring; ", end="")
    print(f"PyTorch {statistics.median(theirs):.0f}, without them; {ratio:.1f}x")
    print(f"The demo job: {run.output['accuracy']:.1%} in {run.cpu:.1f} s of CPU and {run.megabytes:.0f} MB")


def on_two_threads(repeats: int) -> None:
    print_gain("threads", [(simulate(1), simulate(2)) for _ in range(repeats)])


def on_two_ranks(repeats: int) -> None:
    print_gain("ranks", [(simulate(1), simulate(1, ranks=2)) for _ in range(repeats)])


def print_gain(what: str, pairs: list[tuple[Cost, Cost]]) -> None:
    assert len({run.output["model_sha256"] for pair in pairs for run in pair}) == 1
    whole = ", ".join(f"{one.wall / two.wall:.2f}x" for one, two in pairs)
    rounds = ", ".join(f"{one.output['seconds'] / two.output['seconds']:.2f}x" for one, two in pairs)
    print(f"Two {what} against one, in each repeat: {whole}; without loading, {rounds}")


def at_a_million(repeats: int) -> None:
    keys = ["federation.mode=async", "federation.concurrency=1000", "federation.updates_per_round=50"]
    keys += [
        "federation.rounds=100",
        "federation.server_learning_rate=0.3",
        "simulation.examples_per_device=60",
    ]
    keys += ["evaluation.every=100", "simulation.fleet={variation = 0.5, dropout = 0.05, hours = 8}"]
    sizes = (10_000, 1_000_000)
    runs = [[simulate(1, *keys, f"simulation.devices={size}") for size in sizes] for _ in range(repeats)]
    seconds = [statistics.median(pair[index].cpu for pair in runs) for index in (0, 1)]
    for size, cpu, run in zip(sizes, seconds, runs[-1], strict=True):
        print(f"{size:,} devices, 1,000 at once: {cpu:.1f} s of CPU, {run.megabytes:.0f} MB")
    print(f"A million cost {seconds[1] / seconds[0]:.2f}x")


def with_spilled_state(repeats: int) -> None:
    fleet = ["simulation.devices=1000000", "simulation.examples_per_device=60"]
    fleet += ["federation.concurrency=100", "federation.rounds=40", "evaluation.every=40"]
    budgets = (2_000_000_000, 100_000_000)
    for key in ("federation.algorithm=fedavg", "federation.algorithm=scaffold", "compression.upload=topk"):
        hashes = set()
        for budget in budgets[:1] if "fedavg" in key else budgets:
            runs = [simulate(1, *fleet, key, f"simulation.state_memory={budget}") for _ in range(repeats)]
            hashes |= {run.output["model_sha256"] for run in runs}
            cpu = statistics.median(run.cpu for run in runs)
            print(f"{key}, a budget of {budget:,}: {cpu:.1f} s of CPU, {runs[0].megabytes:.0f} MB")
        assert len(hashes) == 1


def on_large_tables(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table.csv"
        for rows in (100_000, 1_000_000):
            with table.open("w") as file:
                file.write("user,a,b,c,d,city,label\n")
                for row in range(rows):
                    file.write(
                        f"u{row % 9973},{row / 7:.4f},{row % 89},{-row / 3:.2f},1e-3,c{row % 5},k{row % 3}\n"
                    )
            command = (BINARY, "inspect", table, "--set", "data.device_column=user", "--json")
            runs = [measured(*command) for _ in range(repeats)]
            cpu = statistics.median(run.cpu for run in runs)
            size = table.stat().st_size / 1e6
            print(f"{rows:,} rows ({size:.1f} MB): {cpu:.2f} s, {runs[0].megabytes:.0f} MB")


def with_strategies(repeats: int) -> None:
    script = Path(__file__).with_name("strategies.py")
    print(subprocess.check_output([sys.executable, script, str(repeats)], text=True), end="")


PARTS = {
    "pytorch": against_pytorch,
    "strategies": with_strategies,
    "threads": on_two_threads,
    "ranks": on_two_ranks,
    "million": at_a_million,
    "state": with_spilled_state,
    "tables": on_large_tables,
    "frames": on_frames,
    "rows": on_sparse_rows,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="benchmarks/simulate", description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--turns", dest="repeats", type=int, default=3, help="how often each is measured, interleaved"
    )
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.repeats)
