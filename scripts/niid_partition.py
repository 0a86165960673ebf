"""Usage: niid_partition.py LABELS OUT: writes the partition that Flower's NIID-Bench draws by default.

It makes the same draws from NumPy's generator, in the same order. LABELS is an IDX file, gzipped.
"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np

SEED, DEVICES, ALPHA, LEAST = 42, 10, 0.5, 10


def partition(labels: np.ndarray) -> list[list[int]]:
    random = np.random.default_rng(SEED)
    while True:
        held: list[list[int]] = [[] for _ in range(DEVICES)]
        for label in np.unique(labels):
            rows = random.permutation(np.flatnonzero(labels == label))
            has_room = [len(own) < len(labels) / DEVICES for own in held]
            shares = random.dirichlet([ALPHA] * DEVICES) * has_room
            ends = (np.cumsum(shares / shares.sum()) * len(rows)).astype(int)
            for own, part in zip(held, np.split(rows, ends[:-1]), strict=True):
                own += part.tolist()
        if min(map(len, held)) >= LEAST:
            return held


if __name__ == "__main__":
    content = gzip.decompress(Path(sys.argv[1]).read_bytes())
    Path(sys.argv[2]).write_text(json.dumps(partition(np.frombuffer(content, np.uint8, offset=8))))
