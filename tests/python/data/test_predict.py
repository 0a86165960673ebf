"""From raw examples to answers, in the command, Python, C, Kotlin and the browser."""

import csv
import datetime
import decimal
import io
import json
import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from PIL import Image
from torch import nn

import redpoll
from browser import LIBRARY, chromium, site
from command import FLARE_XOR, KOTLIN_CLASSES, Command
from redpoll import device
from serving import BINARY, Server, write_job
from trained import FIRST_ID, HEIGHT, WIDTH, customers, three_runs, write_table

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
KINDS = ["table", "regression", "images"]
PROGRAMS = {
    "c": [Path(BINARY).parent / "tests/device/capi/capi_predict"],
    "kotlin": ["java", "-XX:TieredStopAtLevel=1", "-cp", KOTLIN_CLASSES, "redpoll.PredictKt"],
}
START = """async () => {
  Object.assign(window, await import("./redpoll/index.js"));
  window.typed = (rows) =>
    rows.map((row) => ({...row, shop: BigInt(row.shop), joined: new Date(row.joined)}));
  window.plain = ({values, probabilities, warnings}) =>
    [values, probabilities?.map((row) => [...row]), warnings];
}"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        return three_runs(tmp_path_factory.mktemp("runs"))


@pytest.fixture
def cli(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "redpoll").symlink_to(LIBRARY)
    with chromium() as browser, site(folder) as origin:
        opened = browser.new_page()
        opened.goto(origin)
        opened.evaluate(START)
        yield opened


def same(answer, expected):
    assert answer.values.tolist() == expected.values.tolist()
    np.testing.assert_array_equal(answer.probabilities, expected.probabilities)


def rgba(run):
    return np.stack([Image.open(path).convert("RGBA") for path in run.images])


def for_page(rows):
    return [row | {"shop": str(row["shop"]), "joined": str(row["joined"])} for row in rows]


def printed_answer(language, run, *arguments):
    command = [*PROGRAMS[language], run.folder / "model.redpoll", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    values, *chances = zip(*(line.split("\t") for line in done.stdout.splitlines()), strict=True)
    return values, np.array(chances, float).T if chances else None, done.stderr


# The run's own score


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_gives_the_runs_score(runs, kind, cli, tmp_path):
    run = runs[kind]
    said = cli.json("predict", run.folder, "--data", run.data, "--out", "answers.csv")
    run.assert_scored_by(said["values"], said["probabilities"])
    assert bool(said["warnings"]) == (kind != "images")
    written = pd.read_csv(tmp_path / "answers.csv")
    chances = [f"probability_{name}" for name in run.model.classes]
    assert list(written) == ["file"] * (kind == "images") + ["prediction", *chances]
    run.assert_scored_by(written["prediction"], written[chances].to_numpy() if chances else None)
    if run.images:
        assert list(written["file"]) == said["files"] == list(map(str, run.images))
    printed = cli.text("predict", run.folder / "model.redpoll", "--data", run.data)
    assert printed == (tmp_path / "answers.csv").read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_python_gives_the_runs_score(runs, kind):
    run = runs[kind]
    answer = run.model.predict(run.rows or run.images)
    run.assert_scored_by(answer.values, answer.probabilities)
    same(run.model.predict(run.data), answer)


@pytest.mark.parametrize("language", PROGRAMS)
@pytest.mark.parametrize("kind", KINDS)
def test_c_and_kotlin_give_the_runs_score(runs, kind, language, tmp_path):
    run = runs[kind]
    if run.images:
        (tmp_path / "pictures").write_bytes(rgba(run).tobytes())
        arguments = ["pictures", tmp_path / "pictures", WIDTH, HEIGHT]
    else:
        arguments = ["rows", write_table(tmp_path / "rows.tsv", run.rows, "\t")]
    values, probabilities, said = printed_answer(language, run, *arguments)
    run.assert_scored_by(values, probabilities)
    assert ("income" in said) == (kind != "images")


@pytest.mark.parametrize("kind", KINDS)
def test_the_browser_gives_the_runs_score(runs, kind, page):
    script = """async ([file, rows, pictures, width]) => {
      const model = await Model.load(Uint8Array.from(file));
      const examples = rows ? typed(rows)
        : pictures.map((one) => new ImageData(Uint8ClampedArray.from(one), width));
      return [...plain(await model.predict(examples)), model.description];
    }"""
    run = runs[kind]
    pictures = run.images and rgba(run).reshape(len(run.images), -1).tolist()
    file = list((run.folder / "model.redpoll").read_bytes())
    values, probabilities, said, description = page.evaluate(
        script, [file, run.rows and for_page(run.rows), pictures, WIDTH]
    )
    run.assert_scored_by(values, probabilities)
    assert (said, description) == (
        list(run.model.predict(run.rows or run.images).warnings),
        run.model.description,
    )


def test_the_browser_matches_other_spellings_of_a_word_as_python_does(page, tmp_path):
    (tmp_path / "t.csv").write_text("Größe,label\n" + "Köln,0\nMalmö,1\n" * 4, encoding="utf-8")
    job = {"simulation": {"data": tmp_path / "t.csv", "devices": 2}, "federation.rounds": 1}
    model = redpoll.simulate(job, model=redpoll.load("builtin:xor")).model
    model.save(tmp_path / "m.redpoll")
    rows = [{"GRO\u0308SSE": town} for town in ("Köln", "Ko\u0308ln", "MALMO\u0308", "Malmö")]
    script = "async ([file, rows]) => plain(await (await Model.load(Uint8Array.from(file))).predict(rows))"
    _, probabilities, said = page.evaluate(script, [list((tmp_path / "m.redpoll").read_bytes()), rows])
    answer = model.predict(rows)
    assert said == list(answer.warnings) == []
    np.testing.assert_allclose(probabilities, answer.probabilities, atol=1e-6)
    assert probabilities[0] == probabilities[1] != probabilities[2] == probabilities[3]


# Forms of examples


def frame_of(rows):
    return pd.DataFrame(rows).astype({"joined": "datetime64[ns]"})


TABLES = {
    "pandas": frame_of,
    "pandas with objects": pd.DataFrame,
    "pandas with nullable types": lambda rows: frame_of(rows).convert_dtypes(),
    "pandas with categories": lambda rows: frame_of(rows).astype({"city": "category", "shop": "category"}),
    "pandas with a zone": lambda rows: frame_of(rows).assign(
        joined=lambda frame: frame["joined"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "pandas in another order": lambda rows: frame_of(rows).iloc[:, ::-1].set_axis(range(150, 0, -1)),
    "records of pandas": lambda rows: frame_of(rows).convert_dtypes().to_dict("records"),
    "a structured array": lambda rows: frame_of(rows).to_records(),
    "polars": pl.DataFrame,
    "polars with datetimes": lambda rows: pl.DataFrame(rows).cast(
        {"joined": pl.Datetime, "city": pl.Categorical}
    ),
    "columns": lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
    "a matrix": lambda rows: [list(row.values())[:4] for row in rows],
    "texts": lambda rows: ({name: str(cell or "") for name, cell in row.items()} for row in rows),
    "other scalars": lambda rows: [
        row
        | {"shop": np.uint64(row["shop"]), "joined": np.datetime64(row["joined"]), "notes": [object()]}
        | {"income": decimal.Decimal(str(row["income"] or "nan")), "city": row["city"] or pd.NA}
        for row in rows
    ],
}


@pytest.mark.parametrize("form", TABLES)
def test_each_form_of_a_table_gives_the_same_answer(runs, form):
    model, rows = runs["table"].model, runs["table"].rows
    same(model.predict(TABLES[form](rows)), model.predict(rows))


@pytest.mark.parametrize(
    "library", [lambda rows: pd.DataFrame(rows, dtype=object).astype({"shop": "Int64"}), pl.DataFrame]
)
def test_ids_with_gaps_keep_their_digits(runs, library):
    model, row = runs["regression"].model, runs["regression"].rows[0]
    rows = [row | {"shop": shop} for shop in (FIRST_ID, FIRST_ID + 1, None)]
    answer = model.predict(library(rows))
    same(answer, model.predict(rows))
    assert answer.values[1] - answer.values[0] > 40_000


def test_one_row_and_none(runs):
    model, rows = runs["table"].model, runs["table"].rows
    for one in (rows[3], frame_of(rows).iloc[3]):
        np.testing.assert_allclose(
            model.predict(one).probabilities, model.predict(rows).probabilities[3:4], 1e-5
        )
    for nothing in ([], frame_of(rows)[:0]):
        answer = model.predict(nothing)
        assert (answer.values.shape, answer.probabilities.shape) == ((0,), (0, 2))


def test_gaps_and_unknown_categories_are_warned_of(runs):
    row = runs["table"].rows[0] | {"city": "Atlantis", "income": float("nan"), "joined": pd.NaT}
    with pytest.warns(RuntimeWarning) as caught:
        answer = runs["table"].model.predict(row)
    assert tuple(str(one.message) for one in caught) == answer.warnings
    assert all(name in " ".join(answer.warnings) for name in ("city", "income", "joined"))


@pytest.mark.parametrize(
    "change",
    [
        {"income": "plenty"},
        {"income": [1]},
        {"income": float("inf")},
        {"income": datetime.date.today()},
        {"joined": "soon"},
    ],
)
def test_a_wrong_cell_is_named(runs, change):
    rows = runs["table"].rows
    with pytest.raises(ValueError, match=rf"\b3\b.*{next(iter(change))}"):
        runs["table"].model.predict([*rows[:2], rows[2] | change])


def test_a_missing_column_is_named(runs, cli, tmp_path, page):
    run = runs["table"]
    lacking = [{name: cell for name, cell in row.items() if name != "income"} for row in run.rows]
    for examples in (lacking, [run.rows[0], lacking[1]], pd.DataFrame(lacking)):
        with pytest.raises(ValueError, match="income"):
            run.model.predict(examples)
    with pytest.raises(ValueError, match="one length"):
        run.model.predict(TABLES["columns"](run.rows) | {"income": [1, 2]})
    data = write_table(tmp_path / "lacking.csv", lacking)
    cli.refuses("predict", run.folder, "--data", data, "--out", "answers.csv", saying=["income"])
    assert not (tmp_path / "answers.csv").exists()
    for language in PROGRAMS:
        with pytest.raises(AssertionError, match="income"):
            printed_answer(language, run, "rows", write_table(tmp_path / "lacking.tsv", lacking, "\t"))
    script = """async ([file, rows]) =>
      (await Model.load(Uint8Array.from(file))).predict(typed(rows)).catch((error) => error.message)"""
    file = list((run.folder / "model.redpoll").read_bytes())
    assert "income" in page.evaluate(script, [file, for_page([run.rows[0], lacking[1]])])


def turned(path):
    """Stored on its side, with the EXIF that sets it upright."""
    exif, content = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.open(path).rotate(90, expand=True).save(content, "PNG", exif=exif)
    return content.getvalue()


IMAGES = {
    "texts": lambda paths: list(map(str, paths)),
    "bytes": lambda paths: [path.read_bytes() for path in paths],
    "pillow": lambda paths: list(map(Image.open, paths)),
    "pillow with alpha": lambda paths: [Image.open(path).convert("RGBA") for path in paths],
    "turned bytes": lambda paths: list(map(turned, paths)),
    "turned pillow": lambda paths: [Image.open(io.BytesIO(turned(path))) for path in paths],
    "arrays": lambda paths: [np.asarray(Image.open(path)) for path in paths],
    "one array": lambda paths: np.stack(list(map(Image.open, paths))),
    "channels first": lambda paths: torch.from_numpy(np.stack(list(map(Image.open, paths)))).permute(
        0, 3, 1, 2
    ),
}


@pytest.mark.parametrize("form", IMAGES)
def test_each_form_of_images_gives_the_same_answer(runs, form):
    model, paths = runs["images"].model, runs["images"].images[::10]
    examples = IMAGES[form](paths)
    same(model.predict(examples), model.predict(paths))
    same(model.predict(examples[0]), model.predict(paths[:1]))


def test_float_images_are_taken_only_as_training_would_have_them(runs):
    model, paths = runs["images"].model, runs["images"].images[::10]
    levels = np.stack([Image.open(path).resize((12, 12), Image.BILINEAR) for path in paths]).transpose(
        0, 3, 1, 2
    )
    np.testing.assert_allclose(
        model.predict(levels / 255).probabilities, model.predict(paths).probabilities, atol=0.02
    )
    for wrong, message in [
        (levels.astype("f"), "floats from 0 to 1"),
        (levels.astype(int), "uint8"),
        (np.zeros((1, 3, 20, 20)), r"\[3, 20, 20\]"),
        ([paths[0], b"no image"], r"examples\[1\]"),
        (np.zeros((2, 9, 9, 7), np.uint8), "channels"),
        ([{"a": 1}], "table|column"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(wrong)


# Kinds of model


def exported(net, x, loss, target=None, **options):
    return redpoll.export(net, x if isinstance(x, tuple) else (x,), loss=loss, target=target, **options)


def test_each_kind_of_output_has_its_answer():
    torch.manual_seed(0)
    net, x = nn.Linear(5, 3), torch.randn(70, 5)
    output = net(x).detach()
    for loss, values, probabilities in [
        ("cross_entropy", output.argmax(1), output.softmax(1)),
        ("bce_with_logits", output > 0, output.sigmoid()),
        ("mse", output, None),
        (None, output, None),
    ]:
        answer = exported(net, x, loss).predict(x)
        np.testing.assert_allclose(answer.values, values, atol=1e-5)
        assert (answer.probabilities is None) == (probabilities is None)
        if probabilities is not None:
            np.testing.assert_allclose(answer.probabilities, probabilities, atol=1e-5)


class Pairs(nn.Module):
    """It takes its targets and gives its own loss."""

    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(9, 4), nn.Embedding(7, 4)

    def forward(self, user, item, labels):
        scores = self.users(user) * self.items(item)
        return nn.functional.cross_entropy(scores, labels), scores


def test_several_inputs_and_a_models_own_loss():
    net, user, item = Pairs(), torch.arange(50) % 9, torch.arange(50) % 7
    model = redpoll.export(net, (user, item, user % 4))
    expected = net(user, item, user % 4)[1].softmax(1).detach()
    for given in ((user, item), {"item": item, "user": user}):
        np.testing.assert_allclose(model.predict(given).probabilities, expected, atol=1e-5)
    item[40] = 7
    with pytest.raises(ValueError, match="example 41"):
        model.predict((user, item))
    with pytest.raises(ValueError, match=r"example 2: .*whole"):
        model.predict(([1, 2.5], [1, 2]))
    with pytest.raises(ValueError, match="'item'"):
        model.predict(([1, 2, 3], [1, 2]))


@pytest.mark.parametrize("count", [1, 4, 11])
def test_a_fixed_batch_size_takes_any_number_of_examples(count, tmp_path):
    x = np.random.default_rng(0).normal(size=(count, 2)).astype("f")
    free = redpoll.load("builtin:xor")
    free.save(tmp_path / "four.pte", batch_size=4, inference=True)
    expected = redpoll.Trainer(free).predict(x)
    np.testing.assert_allclose(redpoll.load(tmp_path / "four.pte").predict(x).values, expected, atol=1e-6)
    stock = redpoll.load(FLARE_XOR)
    assert stock.predict(x).values.tolist() == [stock.predict(row[None]).values[0] for row in x]


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.layer(x) + self.calls


def test_an_answer_depends_on_the_weights_and_on_no_other_call():
    x = torch.ones(100, 2)
    model = exported(Counting(), x, "mse")
    with ThreadPoolExecutor(4) as threads:
        values = [answer.values for answer in threads.map(model.predict, [x] * 8)]
    assert np.ptp(values) < 1e-6
    changed = model.with_state_dict(model.state_dict() | {"calls": model.state_dict()["calls"] + 5})
    np.testing.assert_allclose(changed.predict(x).values, values[0] + 5, atol=1e-5)


def test_the_csv_keeps_text_as_text_and_never_replaces_the_data(runs, cli, tmp_path):
    names = ['=HYPERLINK("a,b")', "plain"]
    write_table(tmp_path / "a.csv", [{"a": i % 2, "b": 0.5, "label": names[i % 2]} for i in range(40)])
    cli.text("train", "builtin:xor", "--data", "a.csv", "--out", "m.redpoll", "--set", "local.epochs=100")
    (tmp_path / "new.csv").write_text("b,note,a\n0.5,x,0\n0.5,y,1\n")
    rows = list(csv.DictReader(cli.text("predict", "m.redpoll", "--data", "new.csv").splitlines()))
    assert [row["prediction"] for row in rows] == ["'" + names[0], "plain"]
    cli.refuses(
        "predict", "m.redpoll", "--data", "new.csv", "--out", "./new.csv", saying=["replace the data"]
    )
    cli.refuses(
        "predict", "m.redpoll", "--data", "new.csv", "--set", "data.standardize=true", saying=["no effect"]
    )


# Training on raw rows


def test_local_training_on_rows_is_the_same_in_each_language(runs, page, tmp_path):
    run = runs["regression"]
    path = write_table(tmp_path / "rows.tsv", run.rows, "\t")
    script = """async ([file, rows]) => {
      const model = await Model.load(Uint8Array.from(file));
      await model.predict(typed(rows));
      await model.train(typed(rows));
      return (await model.predict(typed(rows))).values;
    }"""
    in_page = page.evaluate(script, [list((run.folder / "model.redpoll").read_bytes()), for_page(run.rows)])
    for language in PROGRAMS:
        np.testing.assert_allclose(
            np.array(printed_answer(language, run, "train", path)[0], float), in_page, 1e-5
        )
    assert np.abs(in_page - run.model.predict(run.rows).values).max() > 100
    assert np.abs(np.subtract(in_page, run.truth)).mean() < 0.3 * np.std(run.truth)


def test_devices_that_give_rows_train_as_those_that_read_a_file(runs, page, cli, tmp_path):
    shares = {name: customers(30, seed) for seed, name in enumerate(["python", "kotlin", "browser"], 5)}
    model = json.dumps(str(runs["table"].folder / "model.redpoll"))
    text = f'model = {model}\n[devices]\naccess = "open"\norigins = ["{page.url.rstrip("/")}"]\n'
    job = write_job(tmp_path, text + "[federation]\nrounds = 2\nconcurrency = 3\n")
    script = """([server, rows]) =>
      new Device({server, job: "job", id: "browser", data: () => typed(rows)}).run()"""
    with Server(tmp_path, job) as server, ThreadPoolExecutor() as threads:
        path = write_table(tmp_path / "kotlin.tsv", shares["kotlin"], "\t")
        command = [*PROGRAMS["kotlin"], server.url, "device", path, tmp_path / "kotlin"]
        others = [
            threads.submit(subprocess.run, command, check=True, timeout=120),
            threads.submit(device.run, server.url, "job", frame_of(shares["python"]), device_id="python"),
        ]
        assert page.evaluate(script, [server.url, for_page(shares["browser"])])["accepted"] == 2
        for other in others:
            other.result()
        server.job("download", "job", "--out", tmp_path / "served.redpoll")
    everyone = write_table(
        tmp_path / "all.csv", [row | {"user": name} for name in shares for row in shares[name]]
    )
    keys = {"simulation.data": str(everyone), "data.device_column": "user"}
    simulated = redpoll.simulate(job, overrides=keys).state_dict()
    for name, served in redpoll.load(tmp_path / "served.redpoll").state_dict().items():
        np.testing.assert_allclose(served, simulated[name], atol=1e-6)
        assert np.abs(served - runs["table"].model.state_dict()[name]).max() > 1e-4
