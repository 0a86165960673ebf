"""Times a training step (forward, cross-entropy, backward, SGD with momentum) in Redpoll and its peers.

Every engine first has to give PyTorch's float64 numbers. They are then timed in rotation on one thread, so
that a busy machine slows them alike. `redpoll-pte` is Redpoll running the very file that `executorch` runs.
`redpoll-2` is Redpoll on two threads, by the wall clock, which needs two idle cores.
"""

import argparse
import copy
import dataclasses
import importlib.metadata
import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

import redpoll
from agreement_check import check_numbers
from chart import speed_chart
from compare import without_dropout
from engines import ENGINES, ONLY_FOR, Setting, Workload
from footprint import Footprint, footprint_of
from outside import OUTSIDE
from scaling import print_scaling
from tables import print_table
from timing import Timing, time_settings
from zoo import CASES

ALL_CASES = CASES | OUTSIDE
GROUPS = {"zoo": list(CASES), "outside": list(OUTSIDE)}
BASELINE, *PEERS = ENGINES


@dataclass
class Row:
    case: str
    batch_size: int
    footprint: Footprint
    timings: dict[str, Timing] = dataclasses.field(default_factory=dict)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def ratio(self, engine: str) -> float | None:
        if engine not in self.timings or BASELINE not in self.timings:
            return None
        return self.timings[engine].microseconds / self.timings[BASELINE].microseconds


def prepare(timed: Workload, engines: list[str], row: Row) -> list[tuple[str, Setting]]:
    """Every setting of the engines that give the right numbers; the others go into the row's failures."""
    checked = timed
    if any(isinstance(module, torch.nn.Dropout) and module.p > 0 for module in timed.net.modules()):
        checked = dataclasses.replace(timed, net=without_dropout(copy.deepcopy(timed.net)))
    ready = []
    for engine in engines:
        try:
            settings = list(ENGINES[engine](checked))
            for setting in settings:
                check_numbers(setting, checked)
            if checked is not timed:
                settings = list(ENGINES[engine](timed))
                for setting in settings:
                    setting.train(1)
            ready += [(engine, setting) for setting in settings]
        except Exception as error:  # a peer's exporter may raise anything
            row.failures[engine] = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
    return ready


def measure(name: str, engines: list[str], repeats: int, seconds_each: float) -> Row:
    case = ALL_CASES[name]
    torch.manual_seed(0)
    torch.backends.mkldnn.enabled = True  # type: ignore[assignment]
    work = Workload(case.build(), *case.batch())
    row = Row(name, case.batch_size, footprint_of(work))
    ready = prepare(work, [engine for engine in engines if name in ONLY_FOR.get(engine, {name})], row)
    timings = time_settings([setting for _, setting in ready], repeats, seconds_each)
    for (engine, _), timing in zip(ready, timings, strict=True):
        if engine not in row.timings or timing.microseconds < row.timings[engine].microseconds:
            row.timings[engine] = timing
    return row


def mean_ratio(rows: list[Row], engine: str) -> float | None:
    """Over the cases that both the engine and Redpoll ran."""
    ratios = [ratio for row in rows if (ratio := row.ratio(engine))]
    return statistics.geometric_mean(ratios) if ratios else None


def time_cell(row: Row, engine: str) -> str:
    if engine not in row.timings:
        return "failed" if engine in row.failures else ""
    timing, ratio = row.timings[engine], row.ratio(engine)
    cell = f"{timing.microseconds:,.0f} ±{timing.spread:.0%}"
    return f"{cell} ({ratio:.2f}x)" if ratio and engine != BASELINE else cell


def mean_cell(rows: list[Row], engine: str) -> str:
    mean, count = mean_ratio(rows, engine), sum(row.ratio(engine) is not None for row in rows)
    if mean is None or engine == BASELINE:
        return ""
    return f"{mean:.2f}x" if count == len(rows) else f"{mean:.2f}x over {count} of {len(rows)}"


def print_footprints(rows: list[Row]) -> None:
    peak = max(row.footprint.fma_peak for row in rows)
    print(f"Redpoll's share of the FMA peak of {peak / 1e9:.0f} GFLOP/s, its time to load and compile, and")
    print("the peak memory of tensors: with weights and momentum, and as a ratio without them.\n")
    table, totals, passings = [], [], []
    for row in rows:
        facts, timing = row.footprint, row.timings.get(BASELINE)
        totals.append(facts.redpoll.total / facts.pytorch.total)
        passings.append(facts.redpoll.passing / facts.pytorch.passing)
        share = f"{1e6 * facts.flops / timing.microseconds / peak:.0%}" if timing else ""
        megabytes = [f"{memory.total / 1e6:.2f}" for memory in (facts.redpoll, facts.pytorch)]
        ratios = [f"{totals[-1]:.2f}", f"{passings[-1]:.2f}"]
        table.append([row.case, share, f"{facts.start_milliseconds:.1f}", *megabytes, *ratios])
    means = [f"{statistics.geometric_mean(ratios):.2f}" for ratios in (totals, passings)]
    head = ["Case", "Of peak", "Start, ms", "Redpoll, MB", "PyTorch, MB", "Ratio", "Without"]
    print_table(head, [*table, ["Geometric mean", "", "", "", "", *means]])


def print_report(rows: list[Row], engines: list[str], repeats: int) -> None:
    print(f"Microseconds of CPU a step, on one thread: the median of {repeats} repeats, ± half the range")
    print(f"between the quartiles, and the time as a multiple of {BASELINE}'s.\n")
    table = [[row.case, str(row.batch_size), *(time_cell(row, engine) for engine in engines)] for row in rows]
    means = ["Geometric mean", "", *(mean_cell(rows, engine) for engine in engines)]
    print_table(["Case", "Batch", *engines], [*table, means])
    print_footprints(rows)
    print("Fastest settings:")
    for row in rows:
        print(f"- {row.case}: " + "; ".join(f"{name}: {best.setting}" for name, best in row.timings.items()))
        for engine, reason in row.failures.items():
            print(f"  - {engine} failed: {reason}")
    packages = ("redpoll", "torch", *(name for name in ("executorch", "jax") if name in engines))
    print("\n" + ", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages))


def main() -> int:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=[*GROUPS, *ALL_CASES],
        default=["zoo"],
        help="by default, the zoo; `--cases pretrained` has options of its own",
    )
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--turns", dest="repeats", type=int, default=21, help="how often each setting is timed"
    )
    parser.add_argument(
        "--turn-seconds", dest="seconds_each", type=float, default=0.1, help="how long, each time"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the ratios to PyTorch")
    parser.add_argument("--avx2", action="store_true", help="hold Redpoll and PyTorch to AVX2")
    parser.add_argument(
        "--scaling", action="store_true", help="time larger batches and deeper graphs instead"
    )
    options = parser.parse_args()
    if options.repeats < 3 or not 0 < options.seconds_each <= 60:
        parser.error("--turns must be at least 3, and --turn-seconds above 0 and at most 60")
    if options.chart and "pytorch" not in options.peers:
        parser.error("--chart needs the peer pytorch")

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    cases = list(dict.fromkeys(case for name in options.cases for case in GROUPS.get(name, [name])))
    if options.scaling:
        print_scaling({name: ALL_CASES[name] for name in cases}, options.repeats, options.seconds_each)
        return 0
    engines = [BASELINE, *dict.fromkeys(options.peers)]
    rows = []
    for case in cases:
        print(f"Timing {case}", file=sys.stderr)
        rows.append(measure(case, engines, options.repeats, options.seconds_each))
    if options.json:
        means = {engine: mean_ratio(rows, engine) for engine in engines[1:]}
        print(json.dumps({"cases": [dataclasses.asdict(row) for row in rows], "mean_ratios": means}))
    else:
        print_report(rows, engines, options.repeats)
    if options.chart:
        ratios = {row.case: ratio for row in rows if (ratio := row.ratio("pytorch"))}
        instructions = redpoll.active_instruction_set().upper()
        subtitle = f"One thread, float32, {instructions}; PyTorch at its best eager setting"
        options.chart.write_text(speed_chart(ratios, subtitle))
    # Peers are known to fail on some cases, but there must be something to compare.
    compared = all(BASELINE in row.timings for row in rows) and any(
        mean_ratio(rows, name) for name in engines[1:] or engines
    )
    return 0 if compared else 1


if __name__ == "__main__":
    sys.exit(main())
