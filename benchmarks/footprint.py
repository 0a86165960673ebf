"""What a step takes besides time: arithmetic, memory for tensors, and the time to get ready."""

import copy
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch

import redpoll
from engines import LEARNING_RATE, MOMENTUM, Workload, exported


@dataclass(frozen=True)
class Memory:
    lasting: int  # weights, buffers and momentum
    passing: int  # the peak of all else

    @property
    def total(self) -> int:
        return self.lasting + self.passing


@dataclass(frozen=True)
class Footprint:
    flops: int
    fma_peak: float
    start_milliseconds: float
    redpoll: Memory
    pytorch: Memory


def pytorch_memory(work: Workload) -> Memory:
    """From its allocator's own record of a step."""
    net = copy.deepcopy(work.net)
    optimizer = torch.optim.SGD(net.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM, fused=True)

    def step() -> None:
        torch.autograd.backward(torch.nn.functional.cross_entropy(net(work.inputs), work.labels))
        optimizer.step()
        optimizer.zero_grad()

    step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as run:
        step()
    assert run.profiler is not None and run.profiler.kineto_results is not None
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    momenta = [state["momentum_buffer"] for state in optimizer.state.values()]
    lasting = sum(tensor.nbytes for tensor in (*net.parameters(), *net.buffers(), *momenta))
    return Memory(lasting, max(itertools.accumulate(changes)) + work.inputs.nbytes + work.labels.nbytes)


def seconds_to_start(path: Path, work: Workload) -> float:
    """From the file to the end of the first step, less a later step."""
    start = time.process_time()
    trainer = redpoll.Trainer(redpoll.load(path), redpoll.SGD(lr=LEARNING_RATE, momentum=MOMENTUM))
    trainer.step(work.inputs, work.labels)
    first = time.process_time()
    trainer.step(work.inputs, work.labels)
    return (first - start) - (time.process_time() - first)


def footprint_of(work: Workload) -> Footprint:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.redpoll")
        exported(work).save(path)
        start = statistics.median(seconds_to_start(path, work) for _ in range(5))
        options = ["--json", "--seconds=0", f"--batch-size={len(work.labels)}"]
        command = [sys.executable, "-m", "redpoll", "bench", str(path), *options]
        facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = Memory(facts["state_bytes"], facts["arena_bytes"])
    return Footprint(
        facts["flops"], facts["fma_peak_flops_per_second"], 1e3 * start, ours, pytorch_memory(work)
    )
