"""A step of each pretrained model in Redpoll, beside PyTorch with peft at each of its settings."""

import copy
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import redpoll
from engines import Setting, repeated
from pretrained_cases import LEARNING_RATE, Case, case_named, exported
from tables import print_table
from timing import seconds_per_step, time_settings

EAGER = ("float32", "autocast", "bfloat16")
PEERS = (*EAGER, "compile")


def on_redpoll(name: str, case: Case, frozen: str) -> Setting:
    trainer = redpoll.Trainer(redpoll.load(exported(name, frozen)), redpoll.AdamW(lr=LEARNING_RATE))
    return Setting("redpoll", repeated(trainer.step, case.batch), trainer.state_dict)


def on_pytorch(case: Case, precision: str, compiled: bool = False) -> Setting:
    """With "bfloat16" the frozen weights are held in it, under autocast."""
    net = copy.deepcopy(case.net)
    for weight in net.parameters():
        if precision == "bfloat16" and not weight.requires_grad:
            weight.data = weight.data.bfloat16()
    trained = [weight for weight in net.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=LEARNING_RATE, fused=True)

    def plain_loss() -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision != "float32"):
            return net(**case.batch).loss

    loss_of = torch.compile(plain_loss, dynamic=False) if compiled else plain_loss

    def step() -> Any:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return Setting("compile" if compiled else precision, repeated(step), net.state_dict)


def bfloat16_slowdown() -> float:
    """Of a layer's two products. Without instructions for it, one step in bfloat16 can take many minutes."""

    def seconds(dtype: torch.dtype) -> float:
        x, weight = torch.randn(256, 512, dtype=dtype), torch.randn(512, 512, dtype=dtype)
        start = time.process_time()
        x @ weight.T @ weight
        return time.process_time() - start

    narrow, wide = (min(seconds(dtype) for _ in range(3)) for dtype in (torch.bfloat16, torch.float32))
    return narrow / wide


def settings_for(name: str, frozen: str, peers: Sequence[str]) -> list[Setting]:
    case = case_named(name)
    eager = [on_pytorch(case, precision) for precision in EAGER if precision in peers]
    settings = [on_redpoll(name, case, frozen), *eager]
    if "compile" in peers:
        for setting in eager:
            setting.train(1)
        fastest = min(eager, key=lambda setting: seconds_per_step(setting, 1)).name
        print(f"Compiling PyTorch's {fastest}", file=sys.stderr)
        torch.compiler.reset()
        settings.append(on_pytorch(case, fastest, compiled=True))
    return settings


def print_speed(names: Sequence[str], frozen: str, peers: Sequence[str], repeats: int) -> None:
    if "float32" in peers and (slowdown := bfloat16_slowdown()) > 3:
        print(f"PyTorch's products take {slowdown:.0f} times as long in bfloat16 here, so that is not timed.")
        peers = [peer for peer in peers if peer in ("float32", "compile")]
    rows, ratios = [], []
    for name in names:
        print(f"Timing {name}", file=sys.stderr)
        timings = time_settings(settings_for(name, frozen, peers), repeats, 0.01)
        ratios.append(min(one.microseconds for one in timings[1:]) / timings[0].microseconds)
        cells = [f"{one.microseconds / 1e6:.3f} ±{one.spread:.0%}" for one in timings]
        rows.append([name, *cells, f"{ratios[-1]:.2f}x"])
    print(f"Seconds of CPU a step, on one thread with {redpoll.active_instruction_set()}: the median of")
    print(f"{repeats} repeats, ± half the range between the quartiles.")
    print("`compile` is torch.compile of PyTorch's fastest eager setting.\n" * ("compile" in peers))
    head = ["Model", f"Redpoll, {frozen}", *(peer for peer in PEERS if peer in peers), "The best over ours"]
    mean = ["Geometric mean", *[""] * (len(head) - 2), f"{statistics.geometric_mean(ratios):.2f}x"]
    print_table(head, [*rows, mean])


def pytorch_gradient(case: Case, names: Sequence[str]) -> Tensor:
    weights = dict(case.net.eval().named_parameters())
    gradients = torch.autograd.grad(case.net(**case.batch).loss, [weights[name] for name in names])
    return torch.cat([one.flatten() for one in gradients]).double()


def print_cosines(names: Sequence[str]) -> None:
    rows: list[list[float]] = []
    for name in names:
        case = case_named(name)
        rows.append([])
        for frozen in ("int8", "int4"):
            model = redpoll.load(exported(name, frozen)).without_dropout()
            gradients = redpoll.Trainer(model).gradients(case.batch)
            if frozen == "int4":
                case.net.load_state_dict(
                    {key: torch.from_numpy(one) for key, one in model.state_dict().items()}
                )
            ours = torch.cat([torch.from_numpy(one).flatten() for one in gradients.values()]).double()
            rows[-1].append(
                float(torch.cosine_similarity(ours, pytorch_gradient(case, list(gradients)), 0, 1e-30))
            )
    print("The cosine between our gradient and PyTorch's in float32, without dropout.\n")
    rows.append([statistics.median(column) for column in zip(*rows, strict=True)])
    table = [
        [name, *(f"{one:.4f}" for one in row)] for name, row in zip([*names, "Median"], rows, strict=True)
    ]
    print_table(["Model", "int8, against the original", "int4, against its own weights"], table)
