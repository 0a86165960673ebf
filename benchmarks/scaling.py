"""How Redpoll's costs grow with the batch and with the depth of a graph."""

import statistics
import time

import torch
from torch import nn

import redpoll
from engines import Workload, exported, on_redpoll
from tables import print_table
from timing import time_settings
from zoo import Case

FACTOR = 10


def cost_per_example(case: Case, repeats: int, seconds_each: float) -> list[str]:
    net, sizes = case.build(), (case.batch_size, FACTOR * case.batch_size)
    model = exported(Workload(net, *case.batch()))
    settings = [on_redpoll(model, Workload(net, *case.batch(size))) for size in sizes]
    timings = time_settings(settings, repeats, seconds_each)
    small, large = (timing.microseconds / size for timing, size in zip(timings, sizes, strict=True))
    return [f"{small:,.1f}", f"{large:,.1f}", f"{large / small:.2f}x"]


def seconds_to_compile(model: redpoll.Model, inputs: torch.Tensor) -> float:
    def once() -> float:
        start = time.process_time()
        redpoll.Trainer(model).step(inputs, [0] * len(inputs))
        return time.process_time() - start

    return statistics.median(once() for _ in range(5))


def layered(depth: int) -> float:
    blocks = (
        nn.Sequential(nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU()) for _ in range(depth)
    )
    inputs = torch.rand(2, 8, 4)
    model = redpoll.export(nn.Sequential(*blocks, nn.Flatten()), (inputs,), loss="cross_entropy", check=False)
    return seconds_to_compile(model, inputs)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(8, 16, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.lstm(x)[0]
        return outputs[:, -1]


def unrolled(depth: int) -> float:
    inputs = torch.rand(2, depth, 8)
    return seconds_to_compile(
        redpoll.export(Recurrent(), (inputs,), loss="cross_entropy", check=False), inputs
    )


def print_scaling(cases: dict[str, Case], repeats: int, seconds_each: float) -> None:
    print("Microseconds of CPU for each example.\n")
    rows = [[name, *cost_per_example(case, repeats, seconds_each)] for name, case in cases.items()]
    print_table(["Case", "Its batch", f"{FACTOR} times that", "Ratio"], rows)
    print("Milliseconds to compile a step, and take it.\n")
    rows = []
    for name, measure, depth in (("Convolution blocks", layered, 10), ("LSTM time steps", unrolled, 40)):
        shallow, deep = measure(depth), measure(FACTOR * depth)
        rows.append([name, str(depth), f"{1e3 * shallow:.1f}", f"{1e3 * deep:.1f}", f"{deep / shallow:.1f}x"])
    print_table(["Graph", "Depth", "At that", f"{FACTOR} times as deep", "Ratio"], rows)
