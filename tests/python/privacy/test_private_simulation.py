"""What a private simulation may take from its data and its fleet, and when it may go on."""

import numpy as np
import pytest

import redpoll
from command import Command, write_points
from serving import write_job

PRIVATE = {
    "model": "builtin:xor",
    "federation": {"rounds": 6, "concurrency": 5},
    "privacy": {"clip_norm": 0.5, "epsilon": 2, "delta": 1e-6},
}
SCALED = PRIVATE | {"data": {"standardize": True}}


def points(count, seed):
    inputs = np.random.default_rng(seed).normal(size=(count, 2)).astype(np.float32)
    return inputs, (inputs[:, 0] > inputs[:, 1]).astype(np.int64)


USERS = {f"u{number}": points(10, number) for number in range(40)}


def stop_at_round_3(metrics):
    if metrics.round == 3:
        raise KeyboardInterrupt


def test_its_noise_is_not_played_again_under_another_scaling(tmp_path):
    inputs, labels = points(100, 99)

    def run(scale, **options):
        evaluation = (inputs * scale, labels)
        return redpoll.simulate(
            SCALED, data=USERS, evaluation_data=evaluation, out=tmp_path / "run", **options
        )

    with pytest.raises(KeyboardInterrupt):
        run(1, on_round=stop_at_round_3)
    with pytest.raises(ValueError, match="scaling"):
        run(1.01, resume=True)
    assert run(1, resume=True).summary["rounds"] == 6


@pytest.mark.parametrize("data", [USERS, points(400, 0)], ids=["devices", "arrays"])
def test_training_data_that_is_given_for_evaluation_gives_no_scaling(data):
    with pytest.raises(ValueError, match="data.mean"):
        redpoll.simulate(SCALED, data=data, evaluation_data=data)


def test_its_model_matches_columns_by_name(tmp_path, redpoll_command):
    cli = Command(redpoll_command, tmp_path)
    write_points(tmp_path / "points.csv", 400)
    rows = [line.split(",") for line in (tmp_path / "points.csv").read_text().splitlines()]
    (tmp_path / "swapped.csv").write_text("".join(f"{b},{a},{label}\n" for a, b, label in rows))
    redpoll.simulate(PRIVATE | {"simulation": {"data": tmp_path / "points.csv"}}, out=tmp_path / "run")
    trained = [
        cli.json("train", "run/model.redpoll", "--data", name) for name in ("points.csv", "swapped.csv")
    ]
    assert trained[0]["model_sha256"] == trained[1]["model_sha256"]


@pytest.mark.parametrize("kind", ["fleet", "trace"])
def test_its_limits_suit_the_devices_that_are_at_hand(tmp_path, kind):
    hours = "".join(f"{start * 3600},{(start + 6) * 3600}\n" for start in (0, 6, 12, 18))
    trace = write_job(tmp_path, "from,until\n" + hours, "trace.csv")
    fleet = {"fleet": {"hours": 6}} if kind == "fleet" else {"trace": trace}
    job = PRIVATE | {"federation": {"rounds": 40, "concurrency": 10}, "simulation": {"devices": 400} | fleet}
    summary = redpoll.simulate(job, data=points(4000, 0)).summary
    assert (summary["privacy"]["min_separation"], summary["updates"]) == (8, 400)
