"""What a Python strategy costs on the demo job, beside the built-in path and a bare PyTorch loop."""

import json
import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import redpoll

ROOT = Path(__file__).resolve().parents[1]
ROUNDS = 50


class Aggregate(redpoll.Strategy):
    def aggregate(self, round: redpoll.ServerRound) -> dict[str, Any]:
        return {name: weight + round.mean[name] for name, weight in round.weights.items()}


class Steps(redpoll.Strategy):
    def train(self, task: redpoll.Task) -> None:
        for x, y in task.batches:
            task.trainer.step(x, y)


def updates_per_second(strategy: redpoll.Strategy | None, algorithm: str) -> float:
    """Of CPU, with scoring, but without loading the data."""
    times: list[float] = []
    run = redpoll.simulate(
        ROOT / "examples/fashion-mnist/job.toml",
        overrides={"federation.rounds": ROUNDS, "federation.algorithm": algorithm},
        strategy=strategy,
        threads=1,
        on_round=lambda _: times.append(time.process_time()),
    )
    return run.updates / (times[-1] - times[0])


def main(repeats: int) -> None:
    scaffold = runpy.run_path(str(ROOT / "examples/strategies/scaffold.py"))["Scaffold"]
    cases = {
        "FedAvg": (None, "fedavg"),
        "Python aggregate": (Aggregate(), "fedavg"),
        "Python train, step by step": (Steps(), "fedavg"),
        "Python SCAFFOLD": (scaffold(), "fedavg"),
        **{name: (None, name.lower()) for name in ("SCAFFOLD", "FedNova", "Ditto")},
    }
    rates: dict[str, list[float]] = {name: [] for name in [*cases, "PyTorch"]}
    for _ in range(repeats):
        for name, case in cases.items():
            rates[name].append(updates_per_second(*case))
        peer = subprocess.check_output([sys.executable, Path(__file__).with_name("bare_loop.py")])
        rates["PyTorch"].append(json.loads(peer)["per_second"])
    medians = {name: statistics.median(all) for name, all in rates.items()}
    for name, rate in medians.items():
        print(
            f"{name}: {rate:.0f} updates a CPU-second; {medians['FedAvg'] / rate:.3f} of FedAvg's time",
            end="",
        )
        print(f"; {rate / medians['PyTorch']:.1f}x PyTorch")


if __name__ == "__main__":
    main(int(sys.argv[1]))
