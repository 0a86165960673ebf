"""Times a training step (forward, cross-entropy, backward, SGD with momentum) in Redpoll and its peers.

Every engine first has to give PyTorch's float64 numbers. They then take turns on one thread, so that a busy
machine slows them alike. `redpoll-pte` is Redpoll running the very file that `executorch` runs.
"""

import argparse
import copy
import dataclasses
import gc
import importlib.metadata
import json
import statistics
import sys
import time
from dataclasses import dataclass

import torch

from compare import relative_error, without_dropout
from engines import ENGINES, LEARNING_RATE, MOMENTUM, Setting, Workload
from zoo import CASES

DEFAULT_CASES = ["flare_cifar", "lenet", "mlp"]
BASELINE, *PEERS = ENGINES
CHECKED_STEPS = 3
LOSS_TOLERANCE = 1e-4
# On the change of all weights together. One ReLU that rounding flips can cost 1e-3; lost momentum costs 0.4.
UPDATE_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Timing:
    setting: str
    microseconds: float  # the median over the turns
    spread: float  # half the range between the quartiles, as a share of the median


@dataclass
class Row:
    case: str
    batch_size: int
    timings: dict[str, Timing] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def ratio(self, engine: str) -> float | None:
        if engine not in self.timings or BASELINE not in self.timings:
            return None
        return self.timings[engine].microseconds / self.timings[BASELINE].microseconds


def check_numbers(setting: Setting, work: Workload) -> None:
    reference = copy.deepcopy(work.net).double()
    optimizer = torch.optim.SGD(reference.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)
    inputs = work.inputs.double() if work.inputs.is_floating_point() else work.inputs
    for _ in range(CHECKED_STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(reference(inputs), work.labels)
        torch.autograd.backward(loss)
        optimizer.step()
        if not (error := relative_error(setting.train(1), loss)) <= LOSS_TOLERANCE:
            raise ArithmeticError(f"its loss is off by {error:.1e}")
    got, expected = (
        torch.cat(
            [(torch.as_tensor(end[name]) - start).flatten() for name, start in work.net.named_parameters()]
        )
        for end in (setting.weights(), reference.state_dict())
    )
    if not (error := relative_error(got, expected)) <= UPDATE_TOLERANCE:
        raise ArithmeticError(f"its change of the weights is off by {error:.1e}")


def prepare(case: str, engines: list[str], row: Row) -> list[tuple[str, Setting]]:
    """Every setting of the engines that give the right numbers; the others go into the row's failures."""
    torch.manual_seed(0)
    timed = checked = Workload(CASES[case].build(), *CASES[case].batch())
    if any(isinstance(module, torch.nn.Dropout) and module.p > 0 for module in timed.net.modules()):
        checked = dataclasses.replace(timed, net=without_dropout(copy.deepcopy(timed.net)))
    ready = []
    for engine in engines:
        try:
            for setting in ENGINES[engine](checked):
                check_numbers(setting, checked)
            ready += [(engine, setting) for setting in ENGINES[engine](timed)]
        except Exception as error:  # a peer's exporter may raise anything
            row.failures[engine] = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
    return ready


def seconds_per_step(setting: Setting, steps: int) -> float:
    start = time.process_time()
    setting.train(steps)
    return (time.process_time() - start) / steps


def measure(case: str, engines: list[str], turns: int, turn_seconds: float) -> Row:
    row = Row(case, CASES[case].batch_size)
    ready = prepare(case, engines, row)
    # The collector would charge whoever is running for a walk over all that the exporters left behind.
    gc.freeze()
    for _, setting in ready:
        setting.train(2)
    counts = [max(1, round(turn_seconds / seconds_per_step(setting, 3))) for _, setting in ready]
    samples = [
        [seconds_per_step(setting, steps) for (_, setting), steps in zip(ready, counts, strict=True)]
        for _ in range(turns)
    ]
    gc.unfreeze()
    for (engine, setting), seconds in zip(ready, zip(*samples, strict=True), strict=True):
        low, median, high = statistics.quantiles(seconds, n=4)
        timing = Timing(setting.name, 1e6 * median, (high - low) / 2 / median)
        if engine not in row.timings or timing.microseconds < row.timings[engine].microseconds:
            row.timings[engine] = timing
    return row


def mean_ratio(rows: list[Row], engine: str) -> float | None:
    """Over the cases that both the engine and Redpoll ran."""
    ratios = [ratio for row in rows if (ratio := row.ratio(engine))]
    return statistics.geometric_mean(ratios) if ratios else None


def time_cell(row: Row, engine: str) -> str:
    if engine not in row.timings:
        return "failed"
    timing, ratio = row.timings[engine], row.ratio(engine)
    cell = f"{timing.microseconds:,.1f} ±{timing.spread:.0%}"
    return f"{cell} ({ratio:.2f}x)" if ratio and engine != BASELINE else cell


def mean_cell(rows: list[Row], engine: str) -> str:
    mean, count = mean_ratio(rows, engine), sum(row.ratio(engine) is not None for row in rows)
    if mean is None or engine == BASELINE:
        return ""
    return f"{mean:.2f}x" if count == len(rows) else f"{mean:.2f}x over {count} of {len(rows)}"


def print_report(rows: list[Row], engines: list[str], turns: int) -> None:
    table = [
        ["Case", "Batch", *engines],
        *([row.case, str(row.batch_size), *(time_cell(row, engine) for engine in engines)] for row in rows),
        ["Geometric mean", "", *(mean_cell(rows, engine) for engine in engines)],
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    print(f"Microseconds of CPU a step, on one thread: the median of {turns} turns, ± half the range between")
    print(f"the quartiles, and the time as a multiple of {BASELINE}'s.\n")
    for first, *others in table:
        cells = (cell.rjust(width) for cell, width in zip(others, widths[1:], strict=True))
        print(f"| {first.ljust(widths[0])} | {' | '.join(cells)} |")
    print("\nFastest settings:")
    for row in rows:
        print(f"- {row.case}: " + "; ".join(f"{name}: {best.setting}" for name, best in row.timings.items()))
        for engine, reason in row.failures.items():
            print(f"  - {engine} failed: {reason}")
    packages = ("redpoll", "torch", "executorch")
    print("\n" + ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages))


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=DEFAULT_CASES, metavar="CASE")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--turns", type=int, default=21, help="how often each setting is timed")
    parser.add_argument("--turn-seconds", type=float, default=0.1, help="how long, each time")
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    options = parser.parse_args()
    if options.turns < 3 or not 0 < options.turn_seconds <= 60:
        parser.error("--turns must be at least 3, and --turn-seconds above 0 and at most 60")

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    engines = [BASELINE, *dict.fromkeys(options.peers)]
    rows = []
    for case in options.cases:
        print(f"Timing {case}", file=sys.stderr)
        rows.append(measure(case, engines, options.turns, options.turn_seconds))
    if options.json:
        means = {engine: mean_ratio(rows, engine) for engine in engines[1:]}
        print(json.dumps({"cases": [dataclasses.asdict(row) for row in rows], "mean_ratios": means}))
    else:
        print_report(rows, engines, options.turns)
    # Peers are known to fail on some cases, but there must be something to compare.
    compared = all(BASELINE in row.timings for row in rows) and all(
        mean_ratio(rows, name) for name in engines
    )
    return 0 if compared else 1


if __name__ == "__main__":
    sys.exit(main())
