"""Running the redpoll command, and writing the files that it reads."""

import gzip
import json
import struct
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
KOTLIN_CLASSES = ":".join(
    f"{ROOT}/bindings/kotlin/target/{part}" for part in ("classes", "test-classes", "dependency/*")
)
DEMO_JOB = ROOT / "examples" / "fashion-mnist" / "job.toml"
FLARE_XOR = ROOT / "tests" / "device" / "formats" / "data" / "flare_xor.pte"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class Command:
    """The binary, run in a folder."""

    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(
            [self.binary, *map(str, arguments)], cwd=self.folder, errors="replace", **options
        )

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                output, errors = process.communicate(timeout=600)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def text(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def refuses(self, *arguments, saying, **options):
        done = self.run(*arguments, **options)
        assert done.returncode in (1, 2), done.stderr
        (message,) = (line for line in done.stderr.splitlines() if line.startswith("redpoll: "))
        for part in saying:
            assert part in message


def settings(**tables):
    """`--set` arguments, from `local={"epochs": 2}` or `seed=1`."""
    flat = {}
    for name, value in tables.items():
        flat |= {f"{name}.{key}": v for key, v in value.items()} if isinstance(value, dict) else {name: value}
    return [part for key, value in flat.items() for part in ("--set", f"{key}={value}")]


def write_points(path, count, seed=0):
    """A table for builtin:xor, labelled by the side of a line that a point lies on."""
    points = np.random.default_rng(seed).normal(size=(count, 2)).astype(np.float32)
    labels = (points[:, 0] > points[:, 1]).astype(np.int64)
    rows = (f"{float(a)},{float(b)},{label}\n" for (a, b), label in zip(points, labels, strict=True))
    path.write_text("a,b,label\n" + "".join(rows))
    return points, labels


def write_images(folder, images, labels):
    """A pair of IDX files; returns the path of the images."""
    for name, array in (("labels-idx1", labels), ("images-idx3", images)):
        path = folder / f"train-{name}-ubyte"
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        path.write_bytes(header + array.astype(np.uint8).tobytes())
    return path


def fashion_test_set():
    images, labels = (
        np.frombuffer(
            gzip.decompress((FASHION_MNIST / f"t10k-{name}-ubyte.gz").read_bytes())[skip:], np.uint8
        )
        for name, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 1, 28, 28).astype(np.float32) / 255, labels.astype(np.int64)
