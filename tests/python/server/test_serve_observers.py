"""Background evaluation and TensorBoard's files, on a real server."""

import json
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import redpoll
from command import DEMO_JOB, settings, write_points
from operating import Operator, Server, evaluation, full_disk, play_rounds, xor_job
from serving import Device, wait_for


def first_score(operator, job, **keys):
    """What the simulator says of a job's starting model."""
    operator.text("simulate", job, "--out", "run", "--overwrite", *settings(**keys))
    first = json.loads((operator.folder / "run" / "metrics.jsonl").read_text().splitlines()[0])
    return first["loss"], first["accuracy"]


def points(server):
    """For each tag, the steps and values that TensorBoard reads."""
    folders = list(server.state.glob("tensorboard/*"))
    if not folders:
        return {}
    reader = EventAccumulator(str(folders[0]), size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(point.step, point.value) for point in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]
    }


def steps(server, tag):
    return [step for step, _ in points(server).get(tag, [])]


def test_scores_resume_after_a_restart_with_the_simulators_bits(tmp_path):
    keys = {"name": "job", "federation": {"rounds": 4, "concurrency": 1, "keep_versions": 1}}
    keys |= {"evaluation": {"every": 1}, "devices": {"access": "open"}}
    with Server(tmp_path, DEMO_JOB, *settings(**keys)) as server:
        operator = Operator(server, tmp_path)
        device = Device(server, "a")
        for _ in range(4):
            device.contribute(0.01)
        server.stop()
        server.start()
        best = operator.json("job", "download", "job", "--version", "best", "--out", "best.safetensors")
        history = operator.history()
        assert best["version"] == max(history, key=lambda entry: entry["accuracy"])["round"]
        assert [event["version"] for event in server.events("version_scored")] == [0, 1, 2, 3, 4]
        operator.text("job", "download", "job", "--out", "last.safetensors")
    keys |= {"initial_weights": "last.safetensors", "simulation": {"data": "fashion-mnist:test"}}
    keys["evaluation"]["every"], keys["federation"]["rounds"] = 10, 1
    assert (history[4]["loss"], history[4]["accuracy"]) == first_score(operator, DEMO_JOB, **keys)


def test_a_score_outlasts_a_full_disk(tmp_path):
    keys = {"name": "job", "federation": {"rounds": 1, "concurrency": 1}, "devices": {"access": "open"}}
    with Server(tmp_path, DEMO_JOB, *settings(**keys)) as server:
        Device(server, "a").contribute(0.01)
        with full_disk(server):
            wait_for(lambda: (status := server.status())["storage_trouble"] or not status["pending_scores"])
        assert Operator(server, tmp_path).settled()["scored_version"] == 1
        wait_for(lambda: steps(server, "evaluation/loss") == [0, 1])


def test_a_tables_columns_are_taken_in_the_simulators_order(tmp_path):
    write_points(tmp_path / "train.csv", 40)
    job = xor_job(tmp_path, more=evaluation(tmp_path) + "[simulation]\ndata = 'train.csv'")
    rows = [line.split(",") for line in (tmp_path / "test.csv").read_text().splitlines()]
    (tmp_path / "test.csv").write_text("".join(f"{label},{b},{a}\n" for a, b, label in rows))
    with Server(tmp_path, job) as server:
        operator = Operator(server, tmp_path)
        status = operator.settled()
        assert (status["loss"], status["accuracy"]) == first_score(operator, job)
        (tmp_path / "train.csv").unlink()
        operator.text("job", "submit", job, *settings(name="alone"))
        assert operator.settled("alone")["loss"] != status["loss"]


class Fragile(torch.nn.Module):
    """It cannot run while `row` is outside its table."""

    def __init__(self):
        super().__init__()
        self.row = torch.nn.Parameter(torch.zeros(1))
        self.table = torch.nn.Embedding(2, 2)

    def forward(self, x):
        return x * self.row + self.table(self.row.long())


def test_a_version_that_cannot_be_scored_is_reported_once_and_passed_over(tmp_path):
    redpoll.export(Fragile(), (torch.ones(4, 2),), loss="cross_entropy").save(tmp_path / "fragile.redpoll")
    job = xor_job(tmp_path, more=evaluation(tmp_path))
    with Server(tmp_path, job, *settings(model=tmp_path / "fragile.redpoll")) as server:
        operator, device = Operator(server, tmp_path), Device(server, "a")
        device.contribute(5)
        status = operator.settled()
        assert (status["scored_version"], status["evaluation_failure"]["version"]) == (0, 1)
        assert "version 1 could not be scored" in operator.text("job", "status", "job")
        assert len(server.events("evaluation_failed")) == 1
        server.stop()
        server.start()
        wait_for(lambda: len(server.events("evaluation_failed")) == 2)
        device.contribute(-5)
        status = operator.settled()
        assert (status["scored_version"], status["evaluation_failure"]) == (2, None)
        assert len(server.events("evaluation_failed")) == 2


def test_tensorboard_has_each_point_once_whatever_happens_to_its_file(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, "../a b", evaluation(tmp_path, every=2), rounds=9)) as server:
        play_rounds(server, 3, "../a b", "a")
        wait_for(lambda: steps(server, "train/loss") == [1, 2, 3])
        (file,) = server.state.glob("tensorboard/%2E%2E%2Fa%20b-*/events.out.tfevents.*")
        for name, damage in (("b", lambda whole: whole), ("c", lambda whole: whole[:-150] + bytes(40))):
            server.stop(signal.SIGKILL)
            file.write_bytes(damage(file.read_bytes()))
            play_rounds(server.start(), 2, "../a b", name)
        wait_for(lambda: steps(server, "train/loss") == list(range(1, 8)))
        wait_for(lambda: steps(server, "evaluation/loss") == [0, 2, 4, 6])
        file.unlink()
        play_rounds(server, 2, "../a b", "d")
        wait_for(lambda: 9 in steps(server, "evaluation/loss"))
        history = Operator(server, tmp_path).history("../a b")
    keys = {"train/loss": "train_loss", "train/updates": "updates", "train/staleness": "staleness"}
    scores = ("loss", "accuracy", "auc", "balanced_accuracy", "precision", "recall", "f1")
    keys |= {f"evaluation/{name}": name for name in scores}
    assert points(server) == {
        tag: [
            (entry["round"], pytest.approx(entry[key]))
            for entry in history
            if key in entry and (entry["round"] or key != "updates")
        ]
        for tag, key in keys.items()
    }


def test_the_devices_scores_are_written_when_they_are_complete(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, more="[evaluation]\ndevices = 2\nevery = 1", rounds=2)) as server:

        def score(device, correct):
            task = device.task(can_evaluate=True)
            sums = {"examples": 10, "loss_weight": 10, "loss_sum": 5.0, "labels": 10, "correct": correct}
            assert device.request("PUT", f"{device.base}/tasks/{task['id']}/score", sums).status == 200

        a, b = Device(server, "a"), Device(server, "b")
        score(a, 1)
        score(b, 4)
        a.contribute(1)
        score(a, 5)
        a.contribute(1)
        score(a, 10)
        latest = server.status()["device_score"]
        assert (latest.pop("accuracy_spread")["min"], latest.pop("loss_spread")["max"]) == (1, 0.5)
        assert latest == {"version": 2, "devices": 1, "accuracy": 1, "loss": 0.5}
        wait_for(lambda: steps(server, "devices/accuracy") == [0, 1])
        score(b, 5)
        wait_for(lambda: 2 in steps(server, "devices/accuracy"))
    assert points(server)["devices/accuracy"] == [(0, 0.25), (1, 0.5), (2, 0.75)]
    assert points(server)["devices/scoring"] == [(0, 2), (1, 1), (2, 2)]


def test_a_job_goes_on_while_tensorboards_folder_cannot_be_written(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "tensorboard").write_text("in the way")
    with Server(tmp_path, xor_job(tmp_path)) as server:
        play_rounds(server, 3)
        assert server.status()["status"] == "finished"
        wait_for(lambda: server.events("tensorboard_failed"))
        (server.state / "tensorboard").unlink()
        wait_for(lambda: steps(server, "train/loss") == [1, 2, 3])
        assert len(server.events("tensorboard_failed")) == 1
