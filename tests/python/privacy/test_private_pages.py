"""A private job's error bars and mechanism in its report and on the dashboard, in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect
from safetensors.numpy import save

from browser import chromium, watched_page
from command import Command, settings, write_points
from dashboard import JOB, PHONE, job_page, tile
from serving import Device, filled

PRIVATE = """
[evaluation]
every = 4
devices = 1
[privacy]
clip_norm = 0.5
delta = 1e-6
"""
# The tallest run of coloured pixels in any column of a chart.
TALLEST = """canvas => {
  const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let tallest = 0;
  for (let x = 0; x < width; x++) {
    for (let y = 0, run = 0; y < height; y++) {
      const at = 4 * (y * width + x);
      run = Math.abs(data[at] - data[at + 2]) > 50 ? run + 1 : 0;
      tallest = Math.max(tallest, run);
    }
  }
  return tallest;
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def cli(redpoll_command, tmp_path_factory):
    command = Command(redpoll_command, tmp_path_factory.mktemp("pages"))
    write_points(command.folder / "points.csv", 2000)
    job = 'model = "builtin:xor"\nfederation = { rounds = 16, concurrency = 20 }\n'
    job += 'simulation = { data = "points.csv", devices = 200 }\n'
    (command.folder / "job.toml").write_text(f"{job}{PRIVATE}noise_multiplier = 0.6")
    for name, keys in {"blt": {}, "tree": {"mechanism": "tree"}, "poisson": {"sampling": "poisson"}}.items():
        command.json("simulate", "job.toml", "--out", name, *settings(privacy=keys))
    return command


def tallest_stroke(page):
    chart = page.get_by_role("img", name="Accuracy by round").locator("canvas")
    page.wait_for_function(f"canvas => ({TALLEST})(canvas) > 0", arg=chart.element_handle())
    return chart.evaluate(TALLEST)


def opened(browser, path, **options):
    page = watched_page(browser, **options)
    page.goto(path.as_uri())
    return page


def test_a_report_has_error_bars_only_where_there_are_intervals(browser, cli):
    page = opened(browser, cli.folder / "blt/report.html", **PHONE)
    bar = json.loads((cli.folder / "blt/summary.json").read_text())["device_accuracy_interval"]
    interval = f"{100 * bar['low']:.4g}% to {100 * bar['high']:.4g}%"
    expect(tile(page, "Accuracy on devices")).to_contain_text(interval)
    expect(page.locator("section:has(h2:text-is('Final scores'))")).to_contain_text(interval)
    expect(tile(page, "Privacy spent")).to_contain_text("with BLT")
    assert tallest_stroke(page) > 30
    assert (page.problems, page.evaluate("document.documentElement.scrollWidth")) == ([], 360)

    bare = shutil.copytree(cli.folder / "blt", cli.folder / "bare") / "metrics.jsonl"
    bare.write_text(bare.read_text().replace("_interval", "_other"))
    cli.json("report", "bare", "--out", "bare.html")
    assert tallest_stroke(opened(browser, cli.folder / "bare.html")) < 20


def test_a_comparison_names_each_mechanism(browser, cli):
    cli.json("report", "blt", "tree", "poisson")
    page = opened(browser, cli.folder / "report.html")
    rows = page.locator("section:has(h2:text-is('The whole runs')) tbody tr")
    expect(rows).to_contain_text(["BLT", "tree aggregation", "Poisson sampling"])
    assert page.problems == []


def test_the_dashboard_draws_them_as_they_come(browser, tmp_path):
    job = f"{JOB}{PRIVATE}noise_multiplier = 0.02\nmax_participations = 1"
    with job_page(browser, tmp_path, job) as (server, page):
        expect(tile(page, "Score on devices")).to_contain_text("none is due yet")
        for number in range(12):
            device = Device(server, f"d{number}")
            task = device.task()
            score = {"score_loss": "0.25", "score_metric": "0.75"}
            body = save(filled(device.weights(task), 0), {"examples": "1"} | score)
            assert device.request("PUT", f"{device.base}/tasks/{task['id']}/update", body).status == 200
        low = server.status()["device_score"]["accuracy_interval"]["low"]
        expect(tile(page, "Accuracy on devices")).to_contain_text(f"{100 * low:.4g}% to ")
        expect(tile(page, "Accuracy on devices")).to_contain_text("in 4 rounds to version 12")
        expect(tile(page, "Privacy spent")).to_contain_text("with BLT")
        expect(page.get_by_text("Error bars are")).to_be_visible()
        assert tallest_stroke(page) > 30
        assert page.problems == []
