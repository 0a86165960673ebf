"""report.html and `redpoll report`, in a real browser."""

import json

import pytest

from browser import chromium, watched_page
from command import Command, settings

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
  return pixels.filter((red, i) => i % 4 == 0 && Math.abs(red - pixels[i + 2]) > 50).length;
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
        "document.querySelectorAll('canvas').length == document.querySelectorAll('.plot').length"
    )
    page.wait_for_function(f"[...document.querySelectorAll('canvas')].every(one => ({COLOURED})(one) > 100)")
    assert (page.problems, page.requests) == ([], [path.as_uri()])
    return page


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
    assert page.locator("section:has(h2:text('The split')) .columns > div").count() == 10


def test_runs_are_compared_also_in_the_dark_on_a_phone(cli, browser):
    printed = cli.json("report", "sync", "async/", "--out", "both.html")
    assert [run["folder"] for run in printed["runs"]] == ["sync", "async"]
    page = opened(
        browser, cli.folder / "both.html", color_scheme="dark", viewport={"width": 375, "height": 700}
    )
    assert page.locator(".u-legend").first.locator(".u-label").all_text_contents() == ["at", "sync", "async"]
    assert page.locator("td strong").all_inner_texts() == ["federation.mode"]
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
