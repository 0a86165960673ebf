"""`redpoll.serve` in a process of its own, with strategies that files in its folder can make fail."""

import json
import os
import runpy
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np

import redpoll
from command import ROOT
from serving import Server

Scaffold = runpy.run_path(str(ROOT / "examples/strategies/scaffold.py"))["Scaffold"]


class Momentum(redpoll.Strategy):
    def aggregate(self, round):
        for name, change in round.mean.items():
            round.state[name] = 0.5 * round.state.get(name, 0) + change
        return {name: weight + round.state[name] for name, weight in round.weights.items()}


class Hoarder(redpoll.Strategy):
    """Its state is 12 MB, then 3 MB, then nothing, and again. The weights depend on all of it."""

    def aggregate(self, round):
        step = sum(float(kept.sum(dtype=np.float64)) for kept in round.state.values())
        round.state.clear()
        if size := (0, 3_000_000, 750_000)[round.number % 3]:
            round.state[f"of{round.number}"] = np.random.default_rng(size).random(size, np.float32)
        return {name: weight + round.mean[name] + 1e-8 * step for name, weight in round.weights.items()}


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def watched(strategy, folder):
    """Notes each call of `aggregate` in `calls`, and does once what a file `ORDER-ROUND` says."""

    def aggregate(round, inner=strategy.aggregate):
        def is_ordered(order):
            path = folder / f"{order}-{round.number}"
            return path.exists() and not path.unlink()

        mean = np.concatenate([change.ravel() for change in round.mean.values()]).tolist()
        with (folder / "calls").open("a") as calls:
            facts = {"round": round.number, "count": round.count, "population": round.population}
            print(json.dumps(facts | {"mean": mean}), file=calls)
        while (folder / "hold").exists():
            time.sleep(0.01)
        weights = inner(round)
        if is_ordered("crash-inside"):
            crash()
        if is_ordered("crash-after"):
            weakref.finalize(round, crash)  # when its result has been taken, and is yet to be stored
        if is_ordered("crash-soon"):
            threading.Timer(0.001, crash).start()
        if is_ordered("raise"):
            raise ZeroDivisionError("no luck")
        if is_ordered("exit"):
            sys.exit(3)
        if is_ordered("updates"):
            assert round.updates
        if is_ordered("nan"):
            return {name: weight * np.nan for name, weight in weights.items()}
        return {name: weight[None] for name, weight in weights.items()} if is_ordered("shape") else weights

    strategy.aggregate = aggregate
    return strategy


class Program(Server):
    """`strategy` is the name of a class here, or None."""

    def __init__(self, folder, job, strategy, name="server", **keywords):
        super().__init__(folder)
        self.folder, self.log_file = folder, folder / f"{name}.log"
        self.state = keywords.pop("state", self.state)
        self.given = {"job": job, "strategy": strategy} | keywords

    def command(self):
        given = self.given | {"state": self.state, "listen": f"127.0.0.1:{self.port}"}
        return [sys.executable, __file__, self.folder, json.dumps(given, default=str)]

    def order(self, *names):
        for name in names:
            (self.folder / name).touch()

    def calls(self):
        path = self.folder / "calls"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


if __name__ == "__main__":
    given = json.loads(sys.argv[2])
    name = given.pop("strategy")
    redpoll.serve(**given, strategy=name and watched(globals()[name](), Path(sys.argv[1])))
