"""The jobs of benchmarks/growth, each of a size that can be chosen."""

import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import redpoll
from figures import megabytes
from serving import BINARY, Device, Server, filled, write_job


class Cost(NamedTuple):
    seconds: float
    megabytes: float


Run = Callable[[], Cost]


class Dimension(NamedTuple):
    name: str
    least: int
    usual: int
    prepare: Callable[[Path, int], Run]


# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""
WIDTH = 1000
RANDOM = np.random.default_rng(0)


def command(*arguments: object) -> Run:
    def run() -> Cost:
        line = [sys.executable, "-ISc", LAUNCHER, BINARY, *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return Cost(*map(float, done.stdout.splitlines()[-1].split()))

    return run


def table(folder: Path, rows: int, columns: int) -> Run:
    header = "".join(f"c{column}," for column in range(columns)) + "label\n"
    lines = [
        "".join(f"{cell:.4f}," for cell in RANDOM.normal(size=columns)) + f"{row}\n" for row in range(10)
    ]
    (folder / "a.csv").write_text(header + "".join(lines) * (rows // 10))
    return command("inspect", folder / "a.csv")


def classes(folder: Path, count: int) -> Run:
    (folder / "a.csv").write_text("a,label\n" + "".join(f"1,c{n}\n" for n in RANDOM.permutation(count)))
    return command("inspect", folder / "a.csv")


def images(folder: Path, count: int, pixels: int) -> Run:
    picture = Image.fromarray(RANDOM.integers(256, size=(pixels // 100, 100, 3), dtype=np.uint8))
    for suffix in ("png", "jpg"):
        picture.save(folder / f"picture.{suffix}")
        (folder / "data" / suffix).mkdir(parents=True)
        for number in range(count // 2):
            (folder / "data" / suffix / f"{number}.{suffix}").hardlink_to(folder / f"picture.{suffix}")
    return command("inspect", folder / "data", "--set", "data.image_size=32")


def arrays(folder: Path, count: int) -> Run:
    np.savez_compressed(folder / "a.npz", x=np.ones((count, 28, 28), np.uint8), y=np.arange(count) % 10)
    return command("inspect", folder / "a.npz")


def leaf_users(folder: Path, count: int) -> Run:
    users = [f"user{number}" for number in range(count)]
    data = {user: {"x": [[0.25] * 20] * 10, "y": [0, 1] * 5} for user in users}
    (folder / "a.json").write_text(
        json.dumps({"users": users, "num_samples": [10] * count, "user_data": data})
    )
    return command("inspect", folder / "a.json")


def wide(parameters: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(WIDTH, parameters // WIDTH))


def deep(layers: int) -> nn.Sequential:
    return nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(8, 8), nn.ReLU())))


Network = Callable[[int], nn.Sequential]


@functools.cache
def exported(scratch: Path, network: Network, size: int) -> Path:
    net, path = network(size), scratch / f"{network.__name__}-{size}.pt2"
    example = torch.zeros(2, next(net.parameters()).shape[1])
    torch.export.save(torch.export.export(net, (example,)), path)
    return path


def converting(network: Network, suffix: str, folder: Path, size: int) -> Run:
    source = exported(folder.parent, network, size)
    return command("convert", source, folder / f"model.{suffix}", "--loss", "cross_entropy")


def model_file(network: Network, suffix: str, folder: Path, size: int) -> Path:
    if suffix == "pt2":
        return exported(folder.parent, network, size)
    converting(network, suffix, folder, size)()
    return folder / f"model.{suffix}"


def compiling(network: Network, suffix: str, folder: Path, size: int) -> Run:
    job = f'model = "{model_file(network, suffix, folder, size)}"\n'
    return command("check", write_job(folder, job + ("" if suffix == "pte" else 'loss = "cross_entropy"')))


def weights(save: Callable[[Any, Path], None], folder: Path, tensors: int) -> Run:
    save({f"layer{number}.weight": torch.zeros(1000) for number in range(tensors)}, folder / "weights")
    return command("convert", folder / "weights", folder / "out.safetensors")


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTM(4, 16, batch_first=True)

    def forward(self, x: torch.Tensor) -> Any:
        return self.cell(x)[0][:, -1]


@functools.cache
def recurrent_model() -> redpoll.Model:
    return redpoll.export(Recurrent(), (torch.zeros(2, 5, 4),), loss="cross_entropy", sequence_axis=1)


def time_steps(folder: Path, steps: int) -> Run:
    recurrent_model().save(folder / "a.redpoll")
    np.savez(folder / "a.npz", x=np.ones((10, steps, 4), np.float32), y=np.arange(10))
    return command("train", folder / "a.redpoll", "--data", folder / "a.npz")


def simulating(folder: Path, examples: int, *keys: str) -> Run:
    points = RANDOM.normal(size=(examples, 2)).astype(np.float32)
    np.savez(folder / "a.npz", x=points, y=(points[:, 0] > 0).astype(np.int64))
    job = write_job(folder, "\n".join(['model = "builtin:xor"', 'simulation.data = "a.npz"', *keys]))
    return command("simulate", job, "--out", folder / "run", "--overwrite", "--threads", 1)


def simulated_devices(folder: Path, count: int) -> Run:
    keys = f"simulation.devices = {count}", 'simulation.split = "dirichlet"', "federation.rounds = 5"
    return simulating(folder, 10 * count, *keys)


def traced_devices(folder: Path, count: int) -> Run:
    rows = (f"device-{n},{n % 80_000},{n % 80_000 + 3600}\n" for n in range(count))
    (folder / "trace.csv").write_text("device,from,until\n" + "".join(rows))
    keys = f"simulation.devices = {count}", 'simulation.trace = "trace.csv"', "federation.rounds = 5"
    return simulating(folder, 1000, "simulation.examples_per_device = 10", *keys)


def simulated_rounds(folder: Path, count: int, *keys: str) -> Run:
    return simulating(folder, 10_000, f"federation.rounds = {count}", *keys)


def private_rounds(folder: Path, count: int) -> Run:
    privacy = "privacy = {clip_norm = 1, delta = 1e-6, noise_multiplier = 0.1}"
    return simulated_rounds(folder, count, privacy, "simulation.devices = 1000")


def updates_at_once(mode: str, folder: Path, count: int) -> Run:
    federation = (
        f'federation = {{mode = "{mode}", rounds = 5, concurrency = {count}, updates_per_round = {count}}}'
    )
    fleet = "simulation.devices = 1000000", "simulation.examples_per_device = 10"
    return simulating(folder, 1000, federation, *fleet)


def serving(folder: Path, model: object, devices: int, rounds: int) -> Run:
    """Every device enrols, and uploads in each round. The cost is the server's alone."""
    lines = (
        f'model = "{model}"',
        'devices = {access = "open", enrolment_rate = 0}',
        f"federation.concurrency = {devices}",
    )
    job = write_job(folder, "\n".join([*lines, f"federation.rounds = {rounds}"]))

    def run() -> Cost:
        with tempfile.TemporaryDirectory(dir=folder) as state, Server(Path(state), job) as server:
            fleet, update = [Device(server, f"device-{number}") for number in range(devices)], None
            for _ in range(rounds):
                for device, task in [(device, device.task()) for device in fleet]:
                    update = update or filled(device.weights(task), 0.001)
                    assert device.upload(task, update).json["outcome"] == "accepted"
            assert server.status()["status"] == "finished"
            # As clock_getcpuclockid gives it, which Python lacks. /proc counts only hundredths.
            clock = ~server.process.pid << 3 | 2
            return Cost(time.clock_gettime(clock), megabytes(server.process.pid))

    return run


def upload(folder: Path, parameters: int) -> Run:
    return serving(folder, model_file(wide, "redpoll", folder, parameters), devices=2, rounds=2)


partial = functools.partial
WRITTEN = ("redpoll", "exir", "pte")
NETWORKS = (("Parameters", 2 * WIDTH, 2_000_000, wide), ("Layers", 1, 100, deep))
DIMENSIONS = [
    Dimension("Rows of a table", 10, 50_000, lambda folder, rows: table(folder, rows, 20)),
    Dimension("Columns of a table", 2, 5000, lambda folder, columns: table(folder, 200, columns)),
    Dimension("Classes", 2, 20_000, classes),
    Dimension("Images in folders", 2, 500, lambda folder, count: images(folder, count, 10_000)),
    Dimension("Pixels of an image", 10_000, 500_000, lambda folder, pixels: images(folder, 8, pixels)),
    Dimension("Examples in an `.npz`", 10, 20_000, arrays),
    Dimension("Users in LEAF's JSON", 2, 2000, leaf_users),
    *(
        Dimension(f"{name}, {verb} `.{suffix}`", least, usual, partial(prepare, network, suffix))
        for name, least, usual, network in NETWORKS
        for verb, prepare, suffixes in (
            ("compiling", compiling, ("pt2", *WRITTEN)),
            ("writing", converting, WRITTEN),
        )
        for suffix in suffixes
    ),
    Dimension("Tensors in safetensors", 1, 2000, partial(weights, save_file)),
    Dimension("Tensors in a `.pt`", 1, 2000, partial(weights, torch.save)),
    Dimension("Time steps of an LSTM", 2, 100, time_steps),
    Dimension("Simulated devices", 100, 20_000, simulated_devices),
    Dimension("Devices in a trace", 100, 20_000, traced_devices),
    Dimension("Simulated rounds", 1, 200, simulated_rounds),
    Dimension("Simulated rounds, private", 1, 200, private_rounds),
    Dimension("Updates in a round", 2, 2000, partial(updates_at_once, "sync")),
    Dimension("Updates in a round, asynchronous", 2, 2000, partial(updates_at_once, "async")),
    Dimension("Served devices", 1, 200, lambda folder, count: serving(folder, "builtin:xor", count, 1)),
    Dimension("Served rounds", 1, 100, lambda folder, count: serving(folder, "builtin:xor", 1, count)),
    Dimension("Numbers in an upload", 2 * WIDTH, 1_000_000, upload),
]
