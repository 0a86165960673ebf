"""Three small runs on raw data, whose models have to remember how it was prepared."""

import csv
import dataclasses
import datetime
import functools
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import redpoll

FIRST_ID = 2**60  # float64 cannot tell its neighbours apart
CITIES = {"Lyon": -1.0, "Oslo": 0.0, "=Zürich": 1.0}
WIDTH, HEIGHT = 24, 20


@dataclasses.dataclass
class Run:
    folder: Path  # as `redpoll simulate` leaves it
    summary: dict
    data: Path  # that it was scored on
    truth: list  # for each example of that
    rows: list = None  # those examples, if they are a table's
    images: list = None  # or else their paths

    @functools.cached_property
    def model(self):
        return redpoll.load(self.folder / "model.redpoll")

    def assert_scored_by(self, values, probabilities):
        """The answers must give the score that the run reported."""
        assert len(values) == len(self.truth)
        if not self.model.classes:
            assert probabilities is None
            errors = np.array(values, float) - self.truth
            np.testing.assert_allclose(np.abs(errors).mean(), self.summary["mean_absolute_error"], rtol=1e-4)
            assert np.abs(errors).mean() < 0.3 * np.std(self.truth)
            return
        assert (
            np.mean([value == truth for value, truth in zip(values, self.truth, strict=True)])
            == self.summary["accuracy"]
            > 0.8
        )
        right = [
            row[self.model.classes.index(truth)] for row, truth in zip(probabilities, self.truth, strict=True)
        ]
        np.testing.assert_allclose(-np.log(right).mean(), self.summary["loss"], rtol=1e-4)
        np.testing.assert_allclose(np.sum(probabilities, axis=1), 1, atol=1e-5)


def customers(count, seed):
    """Every column bears on the labels, so a wrong reading of any changes the score."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        day, shop, income = int(rng.integers(700)), int(rng.integers(2)), round(rng.normal(50_000, 9000), 2)
        city = str(rng.choice(list(CITIES)))
        merit = (day - 350) / 200 + CITIES[city] + (income - 50_000) / 9000 + 2 * shop - 1
        rows.append(
            {
                "shop": FIRST_ID + shop,
                "joined": datetime.date(2023, 1, 1) + datetime.timedelta(day),
                "city": city if rng.random() > 0.05 else None,
                "income": income if rng.random() > 0.1 else None,
                "stays": "yes" if merit > 0 else "no",
                "spends": round(300_000 + 40_000 * merit, 2),
            }
        )
    return rows


def write_table(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return path


def simulated(folder, net, example, loss, keys, target=None):
    torch.manual_seed(0)
    folder.mkdir(exist_ok=True)
    redpoll.export(net(), (example,), loss=loss, target=target).save(folder / "net.redpoll")
    job = {"model": str(folder / "net.redpoll"), "simulation.devices": 4, "federation.rounds": 12, **keys}
    return redpoll.simulate(job, out=folder / "run", threads=1).summary


def table_keys(label, other):
    return {
        "data.label": label,
        "data.exclude": [other],
        "data.categories": ["shop", "city"],
        "data.standardize": True,
    }


def table_run(folder, label, other, loss, **keys):
    folder.mkdir()
    rows = customers(150, 1)
    data = write_table(folder / "test.csv", rows)
    keys |= table_keys(label, other) | {
        "simulation.data": str(write_table(folder / "train.csv", customers(400, 0))),
        "evaluation.data": str(data),
        "local.learning_rate": 0.05,
    }
    summary = simulated(folder, lambda: nn.Linear(7, 1), torch.randn(4, 7), loss, keys)
    return Run(folder / "run", summary, data, [row[label] for row in rows], rows)


def write_pictures(folder, count, seed):
    """Noise, with one of three colours a little stronger."""
    rng, paths = np.random.default_rng(seed), []
    for channel, name in sorted(enumerate(("red", "green", "blue")), key=lambda pair: pair[1]):
        (folder / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 200, (HEIGHT, WIDTH, 3), np.uint8)
            pixels[4:-4, 4:-4, channel] += 25
            paths.append(folder / name / f"{number:02}.png")
            Image.fromarray(pixels).save(paths[-1])
    return paths


def image_run(folder):
    write_pictures(folder / "train", 30, 0)
    images = write_pictures(folder / "test", 15, 1)
    normalise = {"type": "normalise", "mean": [0.4, 0.41, 0.42], "std": [0.1, 0.11, 0.12]}
    keys = {
        "simulation.data": str(folder / "train"),
        "evaluation.data": str(folder / "test"),
        "data.image_size": 12,
        "data.transforms": [{"type": "crop", "size": 8}, "flip", normalise],
    }

    def net():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AvgPool2d(3), nn.Flatten(), nn.Linear(16, 3))

    summary = simulated(folder, net, torch.randn(4, 3, 8, 8), "cross_entropy", keys)
    return Run(folder / "run", summary, folder / "test", [path.parent.name for path in images], images=images)


def three_runs(folder):
    scaled = {"data.standardize_targets": True}
    return {
        "table": table_run(folder / "table", "stays", "spends", "bce_with_logits"),
        "regression": table_run(folder / "regression", "spends", "stays", "mse", **scaled),
        "images": image_run(folder / "images"),
    }
