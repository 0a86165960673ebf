"""Freezes what this release stores and offers, for every later one to open: `python frozen.py NAME`."""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import redpoll
from command import ROOT, Command, write_points
from frozen_exchanges import freeze_device, freeze_servers
from frozen_fleet import freeze_fleet
from frozen_names import shown
from frozen_runs import freeze_runs
from serving import BINARY

RELEASES = ROOT / "tests" / "releases"
JOB = """
model = "builtin:xor"
private = ["linear2.bias"]
federation = { rounds = 4, concurrency = 3, server_optimizer = "adam", deadline = "1h" }
evaluation = { data = "points.csv", every = 1 }
simulation = { data = "points.csv", devices = 9, fleet = { variation = 1 } }
devices = { access = "open" }
"""


def freeze_c_programs(kept):
    kept.mkdir()
    for source in (
        ROOT / "tests" / "device" / "capi" / "lenet.c",
        *(ROOT / "examples" / "c-app").glob("*.[ch]"),
    ):
        shutil.copy(source, kept)


def freeze(kept, scratch):
    cli = Command(BINARY, kept)
    points, _ = write_points(kept / "points.csv", 90)
    (kept / "job.toml").write_text(JOB)
    cli.json("simulate", "job.toml", "--out", "run", "--set", "federation.rounds=2")
    (kept / "run" / "report.html").unlink()
    cli.json("simulate", "job.toml", "--out", scratch / "whole")
    shutil.copy(scratch / "whole" / "model.safetensors", kept / "resumed.safetensors")
    predictions = redpoll.Trainer(redpoll.load(kept / "run" / "model.redpoll"), redpoll.SGD(lr=0)).predict(
        points[:3]
    )
    freeze_c_programs(kept / "c")
    freeze_device(kept)
    expected = {"predictions": predictions.tolist(), **freeze_servers(kept, scratch)}
    (kept / "expected.json").write_text(json.dumps(expected))
    for name, freeze_part in (("fleet", freeze_fleet), ("runs", freeze_runs)):
        expected = freeze_part(kept / name, scratch / name)
        (kept / name / "expected.json").write_text(json.dumps(expected))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    release = RELEASES / sys.argv[1]
    release.mkdir(parents=True)
    (release / "surface.txt").write_text("\n".join(sorted(shown())) + "\n")
    with tempfile.TemporaryDirectory() as kept, tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = f"{scratch}/state-home"
        freeze(Path(kept), Path(scratch))
        with tarfile.open(release / "stored.tar.xz", "w:xz") as archive:
            archive.add(kept, ".", filter=anonymous)
