"""Measures CPU time and peak memory at a usual size and at ten times that, and fails if they outgrow it."""

import argparse
import sys
import tempfile
from pathlib import Path

from growth_jobs import DIMENSIONS, Cost, Dimension
from tables import print_table

SCALE = 10
MAX_GROWTH = 1.3
# A smaller difference from the least job is noise, and counts as this much.
NOISE = Cost(seconds=0.02, megabytes=2)
MAX_REPEATS = 6


def growth_of(least: Cost, usual: Cost, large: Cost) -> list[float]:
    """Of time and of memory, where 1 is as fast as the job. What any job costs is left out, or it would
    hide a steep curve."""
    return [
        max(0, at_large - fixed) / max(at_usual - fixed, noise) / SCALE
        for fixed, at_usual, at_large, noise in zip(least, usual, large, NOISE, strict=True)
    ]


def measure(dimension: Dimension, folder: Path, repeats: int) -> list[Cost]:
    """The lowest costs of the least, the usual and the large job. Other work only ever adds to them, so a
    dimension that seems too steep gets more repeats."""
    runs = []
    for size in (dimension.least, dimension.usual, SCALE * dimension.usual):
        runs.append(dimension.prepare(Path(tempfile.mkdtemp(dir=folder)), size))
    costs = [run() for run in runs]
    for repeat in range(1, max(repeats, MAX_REPEATS)):
        if repeat >= repeats and max(growth_of(*costs)) <= MAX_GROWTH:
            break
        costs = [Cost(*map(min, best, run())) for best, run in zip(costs, runs, strict=True)]
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/growth", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the dimensions whose names have one of these")
    parser.add_argument("--turns", dest="repeats", type=int, default=2)
    asked = parser.parse_args()
    chosen = [one for one in DIMENSIONS if any(part in one.name for part in asked.names or [""])]
    if not chosen:
        parser.error("no dimension has such a name")

    rows, steep = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for dimension in chosen:
            print(dimension.name, file=sys.stderr)
            least, usual, large = measure(dimension, Path(scratch), asked.repeats)
            time, memory = growth_of(least, usual, large)
            seconds = f"{usual.seconds:.2f}, {large.seconds:.2f}"
            megabytes = f"{usual.megabytes:.0f}, {large.megabytes:.0f}"
            rows.append(
                [dimension.name, f"{dimension.usual:,}", seconds, f"{time:.2f}", megabytes, f"{memory:.2f}"]
            )
            if max(time, memory) > MAX_GROWTH:
                steep.append(dimension.name)
    print_table(["What grows", "From", "CPU seconds", "Growth", "Peak MB", "Growth"], rows)
    if steep:
        sys.exit(f"These grow more than {MAX_GROWTH} times as fast as the job: {'; '.join(steep)}")


if __name__ == "__main__":
    main()
