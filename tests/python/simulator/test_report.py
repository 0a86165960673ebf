"""report.html and `redpoll report`, in a real browser."""

import json
import shutil
import statistics

import pytest

import redpoll
from browser import chromium, watched_page
from command import Command, settings
from frozen import RELEASES

HOSTILE = "</script><img src=x onerror=alert(1)>"
JOB = f"""
name = "<b>{HOSTILE}"
model = "builtin:xor"
federation = {{ rounds = 20, concurrency = 6, updates_per_round = 3, deadline = "3s" }}
data = {{ device_column = "user" }}
evaluation = {{ data = "table.csv", every = 2, devices = 5 }}
[simulation]
data = "table.csv"
fleet = [{{ name = "{HOSTILE}", dropout = 0.2, variation = 1 }}, {{ name = "steady" }}]
"""
# The pixels of a chart that have a line's colour, where axes and text are grey.
COLOURED = """canvas => {
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  const apart = (red, other) => Math.abs(red - other) > 50;
  return pixels.filter((r, i) => i % 4 == 0 && (apart(r, pixels[i + 1]) || apart(r, pixels[i + 2]))).length;
}"""


@pytest.fixture(scope="module")
def cli(redpoll_command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    rows = [
        f"<!--{row % 10},{row % 7},{row % 3},{HOSTILE if row % 7 > 3 else '&amp;'}\n" for row in range(200)
    ]
    (folder / "table.csv").write_text("user,a,b,label\n" + "".join(rows))
    (folder / "job.toml").write_text(JOB)
    command = Command(redpoll_command, folder)
    for mode in ("sync", "async"):
        command.json("simulate", "job.toml", "--out", mode, *settings(federation={"mode": mode}))
    return command


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def opened(browser, path, **options):
    page = watched_page(browser, **options)
    page.goto(path.as_uri())
    page.wait_for_function(
        "() => document.querySelectorAll('canvas').length == document.querySelectorAll('.plot').length"
    )
    page.wait_for_function(
        f"() => [...document.querySelectorAll('canvas')].every(one => ({COLOURED})(one) > 100)"
    )
    assert (page.problems, page.requests) == ([], [path.as_uri()])
    return page


def rows(page, heading):
    """The first table under a heading, by the names of its rows and columns."""
    table = page.locator(f"section:has(h2:text-is('{heading}')) table").first
    header, *body = table.evaluate(
        "t => [...t.rows].map(row => [...row.cells].map(cell => cell.textContent))"
    )
    return {name: dict(zip(header[1:], cells, strict=True)) for name, *cells in body}


def test_a_report_stands_alone_and_names_stay_text(cli, browser):
    page = opened(browser, cli.folder / "async/report.html")
    summary = json.loads((cli.folder / "async/summary.json").read_text())
    assert page.inner_text("h1") == f"<b>{HOSTILE}"
    assert page.locator("img, b").count() == 0
    captions = " | ".join(page.locator("figcaption").all_inner_texts())
    for metric in ("Accuracy", "Loss", "AUC"):
        assert all(f"{metric} by {axis}" in captions for axis in ("round", "virtual time", "traffic"))
    assert "Mean staleness by round" in captions
    text = page.inner_text("main")
    assert f"accepted {summary['tasks']['accepted']} " in text
    assert f"dropped out or too slow {summary['tasks']['expired']} " in text
    assert all(part in text for part in ("&amp;", "<!--0", "federation.concurrency", "steady"))
    assert page.locator("figure:has(figcaption:text('The split')) .columns > div").count() == 10


def test_runs_are_compared_also_in_the_dark_on_a_phone(cli, browser):
    printed = cli.json("report", "sync", "async/", "--out", "both.html")
    assert [run["folder"] for run in printed["runs"]] == ["sync", "async"]
    page = opened(
        browser, cli.folder / "both.html", color_scheme="dark", viewport={"width": 375, "height": 700}
    )
    assert page.locator(".u-legend").first.locator(".u-label").all_text_contents() == ["at", "sync", "async"]
    assert rows(page, "The jobs")["async"]["federation.mode"] == "async"
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_comparison_keeps_devices_scores_apart_from_central_ones(cli, browser):
    on_devices = {"devices": 3}
    (cli.folder / "apart.toml").write_text(
        'model = "builtin:xor"\ndata.device_column = "user"\n'
        'federation.rounds = 4\nsimulation.data = "table.csv"'
    )
    runs = {
        "central": {"data": "table.csv"},
        "devices": on_devices,
        "both": on_devices | {"data": "table.csv"},
    }
    summaries = [
        cli.json("simulate", "apart.toml", "--out", name, *settings(evaluation=keys))
        for name, keys in runs.items()
    ]
    assert "accuracy on devices" in cli.text("report", *runs, "--out", "apart.html")
    page = opened(browser, cli.folder / "apart.html")
    table = page.locator("table").first
    for title, key in [("Accuracy", "accuracy"), ("Accuracy on devices", "device_accuracy")]:
        column = table.locator("th").all_text_contents().index(title) + 1
        cells = table.locator(f"td:nth-child({column})").all_inner_texts()
        shown = [float(cell[:-1]) / 100 if cell.endswith("%") else None for cell in cells]
        assert shown == pytest.approx([summary.get(key) for summary in summaries], abs=1e-3)
    for title, labels in [("Loss", ["central", "both"]), ("Loss on devices", ["devices", "both"])]:
        chart = page.locator(f"figure:has(figcaption:text-is('{title} by round'))")
        assert chart.locator(".u-label").all_text_contents() == ["at", *labels]


def test_what_is_no_run_is_refused(cli):
    cli.refuses("report", "sync", "lost", saying=["lost", "summary.json"])
    (cli.folder / "torn").mkdir()
    (cli.folder / "torn/summary.json").write_text((cli.folder / "sync/summary.json").read_text())
    (cli.folder / "torn/metrics.jsonl").write_text('{"round": 0}\n{"round')
    cli.refuses("report", "torn", saying=["metrics.jsonl: line 2"])
    assert not (cli.folder / "report.html").exists()


def test_a_target_that_cannot_be_is_refused(cli):
    cli.refuses("report", "sync", "--target", "80", saying=["accuracy", "fraction"])
    cli.refuses("report", "sync", "--target", "nan", saying=["--target"])
    cli.refuses("report", "sync", "--target-metric", "loss", saying=["without --target"])
    cli.refuses(
        "report", "sync", "--target", "1", "--target-metric", "r2", saying=["'r2'", "only loss, accuracy"]
    )


def simulate(cli, name, keys, **options):
    data = cli.folder / "table.csv"
    job = {
        "model": "builtin:xor",
        "simulation.data": data,
        "evaluation.data": data,
        "data.device_column": "user",
    }
    job |= {"federation.rounds": 3, "evaluation.every": 1}
    redpoll.simulate(job | keys, out=cli.folder / name, threads=1, **options)
    return name


def lines_of(cli, name):
    return [json.loads(line) for line in (cli.folder / name / "metrics.jsonl").read_text().splitlines()]


def numbers(cell):
    return [float(number) for number in cell.split(" ± ")]


@pytest.fixture(scope="module")
def grid(cli):
    """Eleven rates with three seeds each. The first rate is the default."""
    keys = {0.1: {}} | {rate / 100: {"local.learning_rate": rate / 100} for rate in range(11, 21)}
    return {
        f"learning_rate = {rate}": [
            simulate(cli, f"grid/{rate}-{n}", keys[rate] | {"seed": n}) for n in range(3)
        ]
        for rate in keys
    }


def test_seeds_are_one_row_with_their_mean_and_deviation(cli, browser, grid):
    printed = cli.json("report", *[run for runs in grid.values() for run in runs], "--out", "grid.html")
    assert {group["label"]: group["folders"] for group in printed["groups"]} == grid
    page = opened(browser, cli.folder / "grid.html", viewport={"width": 390, "height": 800})
    scores = rows(page, "Final scores")
    for group, (label, runs) in zip(printed["groups"], grid.items(), strict=True):
        losses = [lines_of(cli, run)[-1]["loss"] for run in runs]
        mean, deviation = statistics.mean(losses), statistics.stdev(losses)
        assert group["scores"]["loss"] == pytest.approx({"mean": mean, "deviation": deviation})
        assert numbers(scores[label]["Loss"]) == [pytest.approx(mean, 1e-3), pytest.approx(deviation, 0.05)]
    assert {"AUC", "Precision", "Recall", "F1", "Training loss"} < scores["learning_rate = 0.1"].keys()
    assert rows(page, "The jobs")["learning_rate = 0.1"] == {"seed": "0, 1, 2", "local.learning_rate": "0.1"}
    assert page.locator(".shared-key button").all_text_contents() == list(grid)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_band_is_drawn_and_hidden_with_its_line_and_rounds_are_whole(cli, browser, grid):
    cli.json("report", *grid["learning_rate = 0.1"], "--out", "band.html")
    page = opened(browser, cli.folder / "band.html")
    canvas = page.locator("figure:has(figcaption:text-is('Loss by round')) canvas")
    assert canvas.evaluate(COLOURED) > 5000  # a line alone has about a thousand
    canvas.evaluate("""canvas => {
      window.written = [];
      canvas.getContext("2d").fillText = (text, x, y) => y > canvas.height - 25 && window.written.push(text);
    }""")
    page.click(".shared-key button")
    page.wait_for_function("() => window.written.length > 0")
    assert page.evaluate("[...new Set(window.written)]") == ["0", "1", "2", "3"]
    assert canvas.evaluate(COLOURED) == 0


def test_a_target_that_only_some_seeds_reach_says_so(cli, browser, grid):
    runs = grid["learning_rate = 0.2"]
    lowest = sorted(min(line["loss"] for line in lines_of(cli, run)) for run in runs)
    firsts = [next((line for line in lines_of(cli, run) if line["loss"] <= lowest[1]), None) for run in runs]
    firsts = [line for line in firsts if line]
    command = ["report", *runs, "--target", repr(lowest[1]), "--target-metric", "loss", "--out", "some.html"]
    assert "only 2 of 3 seeds" in cli.text(*command)
    way = cli.json(*command)["groups"][0]["to_target"]
    assert [way[key]["mean"] for key in ("rounds", "virtual_seconds", "bytes")] == pytest.approx(
        [
            statistics.mean(line["round"] for line in firsts),
            statistics.mean(line["virtual_seconds"] for line in firsts),
            statistics.mean(line["bytes_up"] + line["bytes_down"] for line in firsts),
        ]
    )
    page = opened(browser, cli.folder / "some.html")
    (row,) = rows(page, "To a target").values()
    assert (row["Reached"], float(row["Rounds"].split()[0])) == ("only 2 of 3 seeds", way["rounds"]["mean"])
    for value, words in [(lowest[2] + 1e-9, "all 3 seeds"), (lowest[0] - 1e-9, "none of 3 seeds")]:
        page.get_by_label("Target", exact=True).fill(repr(value))
        assert [row["Reached"] for row in rows(page, "To a target").values()] == [words]


def test_the_jobs_target_is_the_reports(cli, browser):
    goal = lines_of(cli, simulate(cli, "free", {"federation.rounds": 2}))[-1]["loss"]
    run = simulate(cli, "aimed", {"evaluation.target": goal, "evaluation.target_metric": "loss"})
    ended = lines_of(cli, run)[-1]["round"]
    assert cli.json("report", run, "--out", "aimed.html")["groups"][0]["to_target"]["rounds"]["mean"] == ended
    (row,) = rows(opened(browser, cli.folder / "aimed/report.html"), "To a target").values()
    assert (row["Reached"], row["Rounds"]) == ("yes", str(ended))


def test_the_round_at_a_target_is_exact_in_a_run_that_is_thinned(cli):
    (cli.folder / "long").mkdir()
    (cli.folder / "long/summary.json").write_text('{"rounds": 20000}')
    lines = [json.dumps({"round": n, "loss": 20000 - n}) for n in range(20001)]
    (cli.folder / "long/metrics.jsonl").write_text("\n".join(lines))
    for value in (4321, 4322):
        printed = cli.json(
            "report", "long", "--target", str(value), "--target-metric", "loss", "--out", "long.html"
        )
        assert printed["groups"][0]["to_target"]["rounds"]["mean"] == 20000 - value


def test_a_run_that_diverged_is_marked_and_does_not_flatten_the_others(cli, browser, grid):
    sound = grid["learning_rate = 0.1"][0]
    shutil.copytree(cli.folder / sound, wild := cli.folder / "wild")
    lines = lines_of(cli, sound)
    lines[-1]["loss"] = 1e30
    (wild / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    summary = json.loads((wild / "summary.json").read_text())
    (wild / "summary.json").write_text(json.dumps(summary | {"status": "failed", "error": "it diverged"}))
    cli.json("report", sound, "wild", "--out", "wild.html")
    page = opened(browser, cli.folder / "wild.html")
    assert [row["Unfinished"] for row in rows(page, "Final scores").values()] == ["", "yes"]
    canvas = page.locator("figure:has(figcaption:text-is('Loss by round')) canvas")
    canvas.evaluate("""canvas => {
      window.written = [];
      canvas.getContext("2d").fillText = (text, x, y) => y < canvas.height - 25 && window.written.push(text);
    }""")
    page.emulate_media(color_scheme="dark")  # which draws it again
    page.wait_for_function("() => window.written.length > 0")
    assert max(map(float, page.evaluate("window.written"))) < 2 * max(line["loss"] for line in lines[:-1])


def test_only_seeds_of_one_job_are_grouped(cli, grid):
    first, second, _ = grid["learning_rate = 0.1"]
    spelt_out = simulate(cli, "spelt", {"seed": 7, "local.learning_rate": 0.1, "name": "other"})
    masked = simulate(cli, "masked", {"seed": 8, "masking": {}})
    shutil.copytree(cli.folder / first, cli.folder / "repeat")
    groups = cli.json("report", first, masked, second, "repeat", spelt_out, "--out", "apart.html")["groups"]
    assert [group["folders"] for group in groups] == [[first, second, spelt_out], [masked], ["repeat"]]
    assert len({group["label"] for group in groups}) == 3


def test_baselines_come_last_by_plain_names_and_dashed(cli, browser, grid):
    kinds = ("alone", "central")
    runs = [
        simulate(cli, f"{kind}{n}", {"simulation.baseline": kind, "seed": n})
        for kind in kinds
        for n in (0, 1)
    ]
    cli.json("report", *runs, *grid["learning_rate = 0.1"], "--target", "0", "--out", "baselines.html")
    page = opened(browser, cli.folder / "baselines.html")
    reached = rows(page, "To a target")
    assert list(reached) == ["Federated", "All data in one place", "Each device alone"]
    assert [row["Traffic"] for row in reached.values()] == ["0 B", "\N{EN DASH}", "\N{EN DASH}"]
    pens = page.locator(".shared-key .pen").evaluate_all("pens => pens.map(pen => pen.style.borderTopStyle)")
    assert pens == ["solid", "dashed", "dotted"]


def test_a_users_metric_is_charted_and_ranked_and_its_name_stays_text(cli, browser):
    name = "<img src=x>a.b"
    runs = [
        simulate(
            cli,
            f"own{epochs}",
            {"local.epochs": epochs, "evaluation.lower_is_better": [name]},
            metrics={name: lambda outputs, targets, value=epochs: value},
        )
        for epochs in (1, 2)
    ]
    assert name in cli.text("report", *runs, "--target", "1.5", "--target-metric", name, "--out", "own.html")
    page = opened(browser, cli.folder / "own.html")
    assert [row[name] for row in rows(page, "Final scores").values()] == ["1", "2"]
    assert [row["Reached"] for row in rows(page, "To a target").values()] == ["yes", "no"]
    assert f"{name} by round" in page.locator("figcaption").all_inner_texts()
    assert page.locator("img").count() == 0


def test_the_runs_of_an_earlier_release_show_the_defaults_that_they_had(cli, browser, grid):
    shutil.unpack_archive(RELEASES / "0.1.0/stored.tar.xz", cli.folder / "old")
    new = grid["learning_rate = 0.2"][0]
    cli.json("report", "old/run", "old/runs/async", new, "--out", "old.html")
    jobs = rows(opened(browser, cli.folder / "old.html"), "The jobs").values()
    assert [job["local.learning_rate"] for job in jobs] == ["0.1", "0.1", "0.2"]
    assert [job["federation.deadline"] for job in jobs] == ["1h", "10m", "10m"]
    assert [job["federation.max_staleness"] for job in jobs] == ["no effect", "30", "no effect"]
    caps = [int(job["federation.weight_cap"]) for job in jobs]
    assert caps[0] == caps[1] < caps[2]
