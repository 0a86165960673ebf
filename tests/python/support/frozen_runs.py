"""Interrupted simulations of each kind, and a model that has spent privacy."""

import shutil
from contextlib import suppress

import redpoll
from command import Command, write_points
from frozen_fleet import PROGRESS_KEYS, only
from serving import BINARY

PRIVACY = "privacy = { clip_norm = 0.1, delta = 1e-5, epsilon = 2 }\n"
SHORT = "federation = { rounds = 6, concurrency = 3 }\n"
# With 30 devices, so many rounds give the noise a tree, of which two seeds are live after round 3.
LONG = "federation = { rounds = 21, concurrency = 2 }\n"
STOP_AFTER = 3


def simulation(keys=""):
    return f'[simulation]\ndata = "points.csv"\n{keys}\n'


RUNS = {
    "private": LONG + PRIVACY + simulation("devices = 30"),
    "private-required-keys": LONG + PRIVACY + simulation(),
    "private-seeded": LONG
    + PRIVACY.replace(" }", ', noise = "seeded", clipping = "adaptive" }')
    + simulation("devices = 30"),
    "private-poisson": SHORT
    + PRIVACY.replace(" }", ', sampling = "poisson", noise = "seeded" }')
    + simulation("devices = 4"),
    "masked": SHORT + "[masking]\n" + simulation("devices = 9"),
    "async": 'federation = { rounds = 6, concurrency = 5, mode = "async", updates_per_round = 2 }\n'
    + simulation("devices = 9\nfleet = { variation = 1 }"),
    "private-layers-topk": SHORT
    + 'private = ["linear2.bias"]\ncompression = { upload = "topk", keep = 0.25 }\n'
    + simulation("devices = 4"),
}


def interrupt(finished):
    if finished.round == STOP_AFTER:
        raise InterruptedError


def freeze_runs(kept, scratch):
    """Gives the summary of each run once it is resumed, with its weights unless their noise is secret."""
    kept.mkdir()
    write_points(kept / "points.csv", 90)
    for name, keys in RUNS.items():
        (kept / f"{name}.toml").write_text('model = "builtin:xor"\n' + keys)
        with suppress(InterruptedError):
            redpoll.simulate(kept / f"{name}.toml", out=kept / name, on_round=interrupt)
        (kept / name / "report.html").unlink(missing_ok=True)
    shutil.copytree(kept, scratch)
    cli, expected = Command(BINARY, scratch), {}
    for name in RUNS:
        summary = cli.json("simulate", f"{name}.toml", "--out", name, "--resume")
        expected[name] = {"summary": only((*PROGRESS_KEYS, "devices"), summary)}
        if (summary["privacy"] or {}).get("noise") != "secure":
            weights = redpoll.load(scratch / name / "model.redpoll").state_dict()
            expected[name]["weights"] = {key: tensor.tolist() for key, tensor in weights.items()}
    shutil.copy(scratch / "private" / "model.redpoll", kept / "stamped.redpoll")
    return expected
