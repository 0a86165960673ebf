"""A simulated statistics job's result, against pandas and NumPy."""

import collections
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import redpoll
from command import Command, fashion_test_set
from measuring import BOUNDS, CITIES, CLASSES, MEASURE, column, customers, values, weights_of
from serving import BINARY

SEEDED = {"privacy.epsilon": 2, "privacy.delta": 1e-6, "privacy.noise": "seeded"}
pytestmark = pytest.mark.filterwarnings("ignore:the noise follows")


def measure(table, **keys):
    return redpoll.simulate(MEASURE | keys, data=table, threads=1).statistics


def truths(table, weights, bins):
    """By the path to each estimate."""
    total, found = weights.sum(), {("count",): weights.sum()}
    for index, (name, (low, high)) in enumerate(BOUNDS.items()):
        present = table[name].notna().to_numpy()
        raw, own = table[name].to_numpy()[present], weights[present]
        mean = np.average(raw.clip(low, high), weights=own)
        variance = np.average((raw.clip(low, high) - mean) ** 2, weights=own)
        numbers = {"count": own.sum(), "mean": mean, "variance": variance, "deviation": variance**0.5}
        numbers |= {"missing": 1 - own.sum() / total}
        numbers |= {"below": own[raw < low].sum() / total, "above": own[raw > high].sum() / total}
        found |= {("columns", index, key): number for key, number in numbers.items()}
        counts, _ = np.histogram(raw, bins, (low, high), weights=own)
        found |= {("columns", index, "histogram", i): count for i, count in enumerate(counts)}
        middle = np.quantile(raw.clip(low, high), [0.1, 0.5, 0.9], weights=own, method="inverted_cdf")
        found |= {("columns", index, "quantiles", i): number for i, number in enumerate(middle)}
    for index, (name, listed) in enumerate({"city": CITIES, "bought": CLASSES}.items(), 2):
        missing = table[name].isna().to_numpy()
        found["columns", index, "missing"] = weights[missing].sum() / total
        found["columns", index, "other"] = weights[~missing & ~table[name].isin(listed)].sum() / total
        for i, category in enumerate(listed):
            count = weights[table[name] == category].sum()
            found["columns", index, "categories", i, "count"] = count
            found["columns", index, "categories", i, "share"] = count / total
    return found


def at(result, path):
    for step in path:
        result = result[step]
    return result


@pytest.mark.parametrize(
    ("keys", "cap"),
    [
        ({}, None),
        ({"statistics.weight_cap": 5}, 5),
        ({"masking": {}}, 1),
        ({"masking": {}, "statistics.weight_cap": 1000}, 1000),
    ],
)
def test_without_noise_every_statistic_is_that_of_numpy(keys, cap):
    table = customers(40, 3000)
    result = measure(table, **keys)
    assert (result["devices"], result["weight_cap"], result["privacy"]) == (40, cap, None)
    for path, truth in truths(table, weights_of(table, cap or np.inf), 100).items():
        estimate = at(result, path)
        if "quantiles" in path:
            low, high = result["columns"][path[1]]["bounds"]
            assert estimate["low"] - 1e-9 <= truth <= estimate["high"] + 1e-9, path
            assert estimate["high"] - estimate["low"] <= (high - low) / 49
            assert estimate["low"] <= estimate["value"] <= estimate["high"]
        else:
            assert estimate["value"] == pytest.approx(truth, rel=1e-5, abs=1e-4), path
            assert estimate["low"] == estimate["value"] == estimate["high"]
    if cap is None:
        assert result["count"]["value"] == 3000
        assert values(column(result, "city")["categories"], "count") == list(
            table["city"].value_counts()[CITIES]
        )


@pytest.mark.parametrize("keys", [{}, {"masking": {}, "statistics.weight_cap": 3, "privacy.clip_norm": 0.1}])
def test_error_bars_hold_the_truth_in_95_of_100_runs(keys):
    table, runs = customers(300, 1500), 150
    expected = truths(table, weights_of(table, keys.get("statistics.weight_cap", 1)), 20)
    hits = collections.defaultdict(list)
    for seed in range(runs):
        result = measure(table, **SEEDED, **keys, seed=seed)
        for path, truth in expected.items():
            kind = [step for step in path if isinstance(step, str)][-1]
            hits[kind].append(at(result, path)["low"] - 1e-9 <= truth <= at(result, path)["high"] + 1e-9)
    coverage = {kind: np.mean(held) for kind, held in hits.items()}
    assert coverage.pop("quantiles") >= 0.95
    # Each kind has at least 300 trials, so 0.04 is over three standard errors.
    for kind, share in coverage.items():
        assert 0.91 <= share <= 0.99, kind
    assert np.mean(hits["histogram"]) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("value", [-1e12, -1, 0, 100, np.nan])
def test_an_update_at_the_worst_is_just_within_the_clip_norm(value):
    table = pd.DataFrame({"user": np.arange(60) // 6, "age": value, "city": "Oslo"})
    keys = {
        "data.features": ["age", "city"],
        "data.categories": {"city": CITIES},
        "data.device_column": "user",
    }
    run = redpoll.simulate(keys | {"statistics": {"bounds": {"age": [0, 100]}, "weight_cap": 1}}, data=table)
    assert 0.9999 < np.linalg.norm(run.state_dict()["sums"].astype(float)) / 10 < 1


def test_a_column_that_nobody_has_gets_no_mean():
    table = customers(300, 600).assign(income=np.nan)
    for keys in ({}, SEEDED):
        income = column(measure(table, **keys), "income")
        assert (income["mean"], income["variance"], income["quantiles"]) == (None, None, [])
        assert income["missing"]["value"] > 0.9


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_labels_that_are_numbers_stand_for_named_classes(form, tmp_path):
    table = customers(40, 500)
    numbered = table.assign(bought=(table["bought"] == "yes").astype(int))
    numbered.to_csv(tmp_path / "table.csv", index=False)
    keys, data = ({}, numbered) if form == "frame" else ({"simulation.data": tmp_path / "table.csv"}, None)
    assert measure(data, **keys) == measure(table)


def test_a_table_is_split_by_its_label():
    table = customers(40, 1000)
    keys = {
        "simulation": {"split": "labels", "labels_per_device": 1, "devices": 10},
        "statistics.weight_cap": 1,
    }
    bought = column(measure(table, **keys), "bought")
    assert (table["bought"] == "yes").mean() < 0.3
    assert values(bought["categories"], "count") == pytest.approx([5, 5])


def test_times_and_large_numbers_keep_their_digits():
    random = np.random.default_rng(0)
    day = pd.Timestamp("2024-03-01") + pd.to_timedelta(random.integers(0, 10**7, 500), "s")
    table = pd.DataFrame({"day": day, "serial": 10**12 + random.integers(0, 1000, 500)})
    table.loc[:49, "day"] = pd.NaT
    keys = {"data.features": ["day", "serial"], "data.times.day": ["2024-01-01", "2025-01-01"]}
    keys |= {"statistics.bounds.serial": [10**12, 10**12 + 1000], "simulation.devices": 20}
    result = redpoll.simulate(keys, data=table).statistics
    assert column(result, "day")["mean"]["value"] == pytest.approx(table["day"].mean().timestamp(), abs=5)
    assert column(result, "day")["missing"]["value"] == pytest.approx(0.1)
    assert column(result, "serial")["mean"]["value"] == pytest.approx(table["serial"].mean(), abs=0.01)
    assert column(result, "serial")["deviation"]["value"] == pytest.approx(table["serial"].std(ddof=0), 1e-5)


def test_arrays_give_their_channels_and_labels():
    images, labels = (part[:500] for part in fashion_test_set())
    keys = {"statistics": {"shape": [1, 28, 28], "bounds": {"input": [0, 1]}}, "simulation.devices": 10}
    data = ((images * 255).round().astype(np.uint8), labels)
    pixels, label = redpoll.simulate(keys | {"data.classes": list(range(10))}, data=data).statistics[
        "columns"
    ]
    assert values([pixels["mean"], pixels["deviation"]]) == pytest.approx([images.mean(), images.std()], 1e-5)
    assert values(label["categories"], "count") == list(np.bincount(labels))

    x, y = np.random.default_rng(0).normal([1, 5], size=(200, 2)).astype(np.float32), np.arange(200.0)
    keys["statistics"] = {"shape": [2], "bounds": {"input": [-10, 10], "label": [0, 200]}}
    columns = redpoll.simulate(keys, data=(x, y)).statistics["columns"]
    assert values(columns, "mean") == pytest.approx([*x.mean(0), y.mean()], 1e-5)


def test_a_folder_of_images_gives_its_colours_and_classes(tmp_path):
    pictures = np.random.default_rng(0).integers(0, [80, 160, 256], (30, 8, 8, 3), np.uint8)
    for index, picture in enumerate(pictures):
        folder = tmp_path / ("cat" if index < 20 else "dog")
        folder.mkdir(exist_ok=True)
        Image.fromarray(picture).save(folder / f"{index}.png")
    keys = {"statistics": {"shape": [3, 8, 8], "bounds": {"input": [0, 1]}}, "data.classes": ["dog", "cat"]}
    *colours, label = redpoll.simulate(keys | {"simulation": {"data": tmp_path, "devices": 10}}).statistics[
        "columns"
    ]
    assert values(colours, "mean") == pytest.approx(pictures.mean((0, 1, 2)) / 255, 1e-5)
    assert values(label["categories"], "count") == [10, 20]


def test_the_command_prints_the_result_and_writes_it(tmp_path):
    table = customers(40, 500)
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "job.json").write_text(json.dumps(MEASURE | {"simulation.data": "table.csv"}))
    command = Command(BINARY, tmp_path)
    assert "can run" in command.text("check", "job.json")
    done = command.run("simulate", "job.json", "--out", "run")
    assert "warning" not in done.stderr
    assert f"{table['age'].mean():.2f}" in done.stdout
    assert f"{(table['city'] == 'Oslo').mean():.1%}" in done.stdout
    written = json.loads((tmp_path / "run" / "statistics.json").read_text())
    assert written == measure(table)
    assert written == command.json("simulate", "job.json", "--out", "run", "--resume")["statistics"]
    swept = command.run("sweep", "job.json", "--out", "sweep", "--seeds", 2)
    assert (swept.returncode, "warning" in swept.stderr) == (0, False)


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ({"statistics.bounds": {"age": [0, 100]}}, "statistics.bounds lacks 'income', and without bounds"),
        ({"data.classes": None}, "lacks 'bought'.*data.classes"),
        ({"data.categories": ["city"]}, "lacks 'city'.*data.categories"),
        ({"data.features": ["age", "income", "city", "day"], "data.times": ["day"]}, "'day' has no bounds"),
        ({"statistics.bounds": BOUNDS | {"age": [5, 5]}}, "for 'age', but needs its least and its greatest"),
        ({"statistics.bounds": BOUNDS | {"age": [0, float("inf")]}}, "for 'age', but needs its least"),
        ({"statistics.bounds": BOUNDS | {"aeg": [0, 1]}}, "'aeg', which is not in data.features"),
        ({"statistics.bounds": BOUNDS | {"city": [0, 1]}}, "'city', which is a column of categories"),
        ({"statistics.quantiles": [50]}, "between 0 and 1"),
        ({"federation.updates_per_round": 9}, "is 9, but a statistic over fewer than 10 devices"),
        ({"federation.min_updates": 1}, "over one device is that device's data"),
        (SEEDED, r"is 40, which is too few devices for this noise.*It takes \d+ devices"),
        ({"federation.rounds": 2}, "federation.rounds is for training"),
        ({"federation.server_learning_rate": 2}, "is for training"),
        ({"compression.upload": "int8"}, "is for training"),
        ({"privacy.clipping": "adaptive"}, "is for training"),
        ({"model": "builtin:xor"}, "is for training"),
    ],
)
def test_a_job_that_cannot_be_measured_is_refused_with_the_cause(keys, saying):
    with pytest.raises(ValueError, match=saying):
        measure(customers(40, 100), **keys)


def test_there_is_no_model_to_give_or_to_score():
    table = customers(40, 100)
    with pytest.raises(ValueError, match="takes no evaluation_data"):
        redpoll.simulate(MEASURE, data=table, evaluation_data=table)
    with pytest.raises(ValueError, match="takes no model"):
        redpoll.simulate(MEASURE, data=table, model=redpoll.simulate(MEASURE, data=table).model)


def test_a_small_fleet_is_measured_only_if_the_job_says_so():
    with pytest.raises(ValueError, match=r"fewer than 10 devices.*there are only 3 devices"):
        measure(customers(3, 100))
    assert measure(customers(3, 100), **{"federation.min_updates": 3})["devices"] == 3
