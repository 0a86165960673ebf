"""The setting that `redpoll privacy --devices` recommends."""

import json
import math
import re
import tomllib
from statistics import NormalDist

import numpy as np
import pytest

import redpoll
from command import ROOT, Command
from serving import write_job


def with_keys(job, advice):
    """What a user does with the printed keys."""
    pasted = tomllib.loads(advice["toml"])
    return job | {table: job.get(table, {}) | keys for table, keys in pasted.items()}


@pytest.mark.parametrize("devices", [60, 1000, 6001, 250_000, 10**7, 10**10])
@pytest.mark.parametrize("hours", [24, 20.5])
def test_every_choice_is_feasible_by_the_manuals_formulas(devices, hours):
    advice = redpoll.privacy(devices=devices, hours=hours)
    available = math.floor(devices * hours / 24)
    assert advice["available"] == available
    assert advice["delta"] <= 0.1 / devices
    assert 3.98 < advice["epsilon"] <= 4
    assert advice["recommended"]["max_participations"] <= 10
    for choice in [*advice["choices"], advice["recommended"]]:
        assert choice["min_separation"] <= 4 * available // (5 * choice["updates_per_round"])
        assert choice["max_participations"] == math.ceil(choice["rounds"] / choice["min_separation"])


def test_it_asks_no_more_of_a_large_fleet_than_slight_noise_needs():
    small, medium, large = (redpoll.privacy(devices=count) for count in (3000, 100_000, 10**7))
    assert small["max_participations"] == 10
    assert "much accuracy" not in medium["notes"][0]
    assert large["max_participations"] == 1
    assert 0.0009 < large["recommended"]["noise_per_round"] <= 0.001
    assert redpoll.privacy(devices=3000, participations=50)["max_participations"] == 50
    for choice in medium["choices"]:
        if choice["rounds"] == 200 and choice["max_participations"] < medium["max_participations"]:
            assert choice["noise_per_round"] > 0.001


@pytest.mark.parametrize("mechanism", ["blt", "tree"])
def test_its_noise_is_that_of_the_released_models(mechanism):
    """Devices that learn nothing leave only noise. Independent noise would have t times its variance."""
    privacy = {"clip_norm": 0.5, "epsilon": 2, "delta": 1e-5, "mechanism": mechanism}
    job = {"model": "builtin:lenet", "local": {"learning_rate": 1e-12}, "privacy": privacy}
    advice = redpoll.privacy(job, devices=100, rounds=16, participations=2)
    versions = []
    redpoll.simulate(
        with_keys(job, advice) | {"simulation": {"devices": 100}},
        data=(np.zeros((100, 1, 28, 28), np.float32), np.zeros(100, np.int64)),
        on_round=lambda round: versions.append(np.concatenate([w.ravel() for w in round.weights.values()])),
    )
    variance = np.mean(np.square(np.array(versions[1:]) - versions[0]))
    assert math.sqrt(variance / 8.5) / 0.5 == pytest.approx(
        advice["recommended"]["noise_per_round"], rel=0.02
    )


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"federation": {"concurrency": 13, "updates_per_round": 10}},
        {"federation": {"mode": "async", "concurrency": 30, "updates_per_round": 10}},
        {"federation": {"device_reuse": False}},
        {"simulation": {"fleet": {"hours": 8}}},
        {"masking": {"threshold": 5}},
        {"privacy": {"clip_norm": 1, "epsilon": 1, "delta": 1e-7, "sampling": "poisson"}},
    ],
    ids=json.dumps,
)
def test_the_fleet_fills_every_recommended_round(keys):
    job = {"model": "builtin:xor"} | keys
    advice = redpoll.privacy(job, devices=900, rounds=30, participations=3)
    job = with_keys(job, advice)
    job["simulation"] = job.get("simulation", {}) | {"devices": 900}
    run = redpoll.simulate(job, data=(np.zeros((900, 2), np.float32), np.zeros(900, np.int64)))
    assert run.updates == 30 * advice["recommended"]["updates_per_round"]
    assert run.privacy == {key: advice[key] for key in run.privacy}


def test_a_server_takes_the_printed_keys(tmp_path, redpoll_command):
    cli = Command(redpoll_command, tmp_path)
    arguments = ("privacy", "--devices", "50000", "--epsilon", "2", "--hours", "6")
    advice = cli.json(*arguments)
    assert advice == redpoll.privacy(devices=50_000, epsilon=2, hours=6)
    assert advice["toml"] in cli.text(*arguments)
    path = write_job(tmp_path, 'model = "builtin:xor"\n' + advice["toml"])
    spent = cli.json("privacy", path)
    assert spent == redpoll.privacy(path) == {key: advice[key] for key in spent}
    with redpoll.serve(path, state=tmp_path / "state", listen="127.0.0.1:0", block=False) as server:
        status = redpoll.Admin(server.url, token_file=tmp_path / "state" / "admin.token").status("job")
        assert status.details["privacy"]["noise_multiplier"] == advice["noise_multiplier"]


def test_the_guides_chances_follow_from_the_noise():
    page = (ROOT / "docs" / "privacy.md").read_text()
    rows = re.findall(r"^\| (\d+) \| (\d+) in 100", page, re.MULTILINE)
    assert len(rows) == 4
    for epsilon, chance in rows:
        found = redpoll.privacy(devices=1000, rounds=1, epsilon=float(epsilon), delta=1e-6)
        found_share = NormalDist().cdf(NormalDist().inv_cdf(0.01) + 1 / found["noise_multiplier"])
        assert int(chance) == math.ceil(100 * found_share)


def test_what_the_starting_model_has_spent_is_counted():
    job = {"model": "builtin:xor", "federation": {"rounds": 2, "concurrency": 5}}
    private = job | {"privacy": {"clip_norm": 1, "epsilon": 3, "delta": 1e-5}}
    model = redpoll.simulate(private, data=(np.zeros((100, 2), np.float32), np.zeros(100, np.int64))).model
    fresh, spent = (redpoll.privacy(job, model=one, devices=1000) for one in (None, model))
    assert spent["noise_multiplier"] > 1.4 * fresh["noise_multiplier"]


@pytest.mark.parametrize(
    ("job", "question", "cause"),
    [
        (None, {"devices": 30}, "too few for 200 rounds"),
        (None, {"devices": 1000, "hours": 25}, "at most 24"),
        (None, {"devices": 1000, "epsilon": float("nan")}, "privacy.epsilon"),
        (None, {"devices": 1000, "delta": 0}, "privacy.delta"),
        ({"model": "builtin:xor"}, {}, "promises none"),
        ({"model": "builtin:xor"}, {"epsilon": 2}, "needs the devices"),
        ({"robustness": {"rule": "median"}}, {"devices": 10_000}, "cannot go with"),
    ],
)
def test_a_question_without_an_answer_is_refused(job, question, cause):
    with pytest.raises(ValueError, match=cause):
        redpoll.privacy(job, **question)
