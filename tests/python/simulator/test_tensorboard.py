"""A simulation's events, as the real TensorBoard reads them."""

import json
import shutil

import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import redpoll
from command import write_points

SCORES = ("loss", "accuracy", "auc", "balanced_accuracy", "precision", "recall", "f1")
KEYS = {"train/loss": "train_loss", "train/updates": "updates", "train/staleness": "staleness"}
KEYS |= {f"evaluation/{name}": name for name in SCORES} | {
    f"devices/{name}": f"device_{name}" for name in SCORES
}
KEYS |= {"devices/scoring": "scoring_devices"}


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def simulate(tmp_path, run):
    write_points(data := tmp_path / "points.csv", 120)
    job = {
        "model": "builtin:xor",
        "simulation": {"data": data, "devices": 4},
        "evaluation": {"data": data, "every": 2, "devices": 4},
    }
    return lambda rounds, seed=0, **options: redpoll.simulate(
        job | {"federation.rounds": rounds, "seed": seed}, out=run, threads=1, **options
    )


def points(run):
    """Without the purging that would hide a step which is there twice."""
    reader = EventAccumulator(str(run / "tensorboard"), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: [(one.step, one.value) for one in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}


def expected(run, keys=KEYS):
    lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return {
        tag: [
            (line["round"], pytest.approx(line[key]))
            for line in lines
            if key in line and (line["round"] or key != "updates")
        ]
        for tag, key in keys.items()
    }


def test_the_events_are_the_metrics_and_come_while_it_runs(simulate, run):
    early = []
    simulate(5, on_round=lambda round: round.round == 2 and early.append(points(run)))
    assert [step for step, _ in early[0]["train/loss"]] == [1]
    assert [step for step, _ in points(run)["evaluation/accuracy"]] == [0, 2, 4, 5]
    assert points(run) == expected(run)


def test_no_step_is_there_twice_after_a_resumption_from_an_older_checkpoint(simulate, run, tmp_path):
    simulate(4)
    shutil.copy(run / "checkpoint.bin", tmp_path)
    simulate(8, resume=True)
    assert points(run) == expected(run)
    # As a kill leaves it: the events are ahead of the checkpoint, and end within a record.
    shutil.copy(tmp_path / "checkpoint.bin", run)
    file = max((run / "tensorboard").iterdir())
    file.write_bytes(file.read_bytes()[:-7])
    simulate(6, resume=True)
    assert [step for step, _ in points(run)["train/loss"]] == [1, 2, 3, 4, 5, 6]
    assert points(run) == expected(run)


def test_an_overwritten_run_is_forgotten_also_by_a_tensorboard_that_is_open(simulate, run):
    simulate(8)
    watching = plugin_event_accumulator.EventAccumulator(str(run / "tensorboard")).Reload()
    (run / "tensorboard/notes.txt").write_text("mine")
    simulate(3, seed=1, overwrite=True)
    assert points(run) == expected(run)
    assert [one.step for one in watching.Reload().Tensors("train/loss")] == [1, 2, 3]
    assert (run / "tensorboard/notes.txt").read_text() == "mine"


def test_a_run_that_closes_no_round_leaves_the_earlier_events(simulate, run):
    simulate(4)
    with pytest.raises(ValueError, match="diverged"):
        simulate(4, overwrite=True, overrides={"local.weight_decay": 1e30, "local.epochs": 3})
    assert points(run) == expected(run)


def test_events_that_are_deleted_meanwhile_are_written_again(simulate, run):
    simulate(4, on_round=lambda round: round.round == 2 and shutil.rmtree(run / "tensorboard"))
    assert points(run) == expected(run)


def test_a_run_goes_on_if_its_events_cannot_be_written(simulate, run):
    run.mkdir()
    (run / "tensorboard").write_text("in the way")
    with pytest.warns(RuntimeWarning, match="TensorBoard's events could not be written"):
        assert simulate(3, overwrite=True).summary["status"] == "finished"


@pytest.mark.parametrize("last", [0, 1])
def test_a_run_that_is_asked_to_stop_has_its_last_score(simulate, run, last):
    simulate(4)
    simulate(4, overwrite=True, on_round=lambda round: round.round == last and round.stop())
    assert points(run)["evaluation/loss"][-1][0] == last
    assert points(run) == {tag: steps for tag, steps in expected(run).items() if steps}


def test_a_users_metric_has_its_tag(simulate, run):
    simulate(3, metrics={"spread": lambda outputs, targets: float(outputs.std())})
    assert points(run) == expected(run, KEYS | {"evaluation/spread": "spread"})


def test_a_private_jobs_scores_on_devices_have_their_intervals(run, tmp_path):
    write_points(tmp_path / "points.csv", 400)
    job = {
        "model": "builtin:xor",
        "federation": {"rounds": 4, "concurrency": 20},
        "simulation": {"data": tmp_path / "points.csv"},
        "evaluation": {"every": 2, "devices": 1},
        "privacy": {"clip_norm": 1, "delta": 1e-6, "noise_multiplier": 0.1},
    }
    lines = redpoll.simulate(job, out=run).metrics[2::2]
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    for tag, values in {
        "devices/loss": [line.device_loss for line in lines],
        "devices/accuracy_interval/low": [line.device_accuracy_interval["low"] for line in lines],
    }.items():
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(values)
