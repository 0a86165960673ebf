"""Before an engine is timed, a few of its steps must give PyTorch's float64 numbers."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from compare import relative_error
from engines import LEARNING_RATE, MOMENTUM, Setting, Workload

STEPS = 2
LOSS_TOLERANCE = 1e-4
# On the change of all weights together. One ReLU that rounding flips can cost 1e-3; lost momentum costs 0.3.
UPDATE_TOLERANCE = 1e-2
# A deep network with batch norm blows rounding errors up. There an engine may err this many times as much as
# PyTorch does in float32.
LEEWAY = 5


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    change: torch.Tensor

    def errors(self, expected: "Outcome") -> tuple[float, float]:
        return relative_error(self.losses, expected.losses), relative_error(self.change, expected.change)


def change_of(weights: Mapping[str, Any], work: Workload) -> torch.Tensor:
    starts = work.net.named_parameters()
    return torch.cat([(torch.as_tensor(weights[name]) - start.detach()).flatten() for name, start in starts])


def plain_pytorch(work: Workload, dtype: torch.dtype) -> Outcome:
    net = copy.deepcopy(work.net).to(dtype)
    optimizer = torch.optim.SGD(net.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)
    inputs = work.inputs.to(dtype) if work.inputs.is_floating_point() else work.inputs
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(inputs), work.labels)
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return Outcome(losses, change_of(net.state_dict(), work))


@functools.lru_cache(maxsize=1)
def reference(work: Workload) -> tuple[Outcome, tuple[float, float]]:
    exact = plain_pytorch(work, torch.float64)
    return exact, plain_pytorch(work, torch.float32).errors(exact)


def check_numbers(setting: Setting, work: Workload) -> None:
    exact, unavoidable = reference(work)
    losses = [setting.train(1) for _ in range(STEPS)]
    errors = Outcome(losses, change_of(setting.weights(), work)).errors(exact)
    names, tolerances = ("loss", "change of the weights"), (LOSS_TOLERANCE, UPDATE_TOLERANCE)
    for name, error, tolerance, least in zip(names, errors, tolerances, unavoidable, strict=True):
        if not error <= max(tolerance, LEEWAY * least):
            raise ArithmeticError(f"its {name} is off by {error:.1e}")
