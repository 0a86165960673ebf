"""A statistics job's result in its report and on the dashboard, in a real browser."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import redpoll
from browser import chromium, watched_page
from command import Command
from dashboard import PHONE, button, next_refresh, sign_in, tile
from operating import Server
from redpoll import device
from serving import write_job

HOSTILE = "</script><img src=x onerror=alert(1)>"
KINDS = [HOSTILE, *(f"kind {number}" for number in range(14))]
JOB = {
    "data": {
        "features": [HOSTILE, "kind", "rare"],
        "label": "sold",
        "classes": ["no", "yes"],
        "categories": {"kind": KINDS},
    },
    "statistics": {"bounds": {HOSTILE: [2000, 2020], "rare": [0, 1]}},
}
PRIVATE = {"privacy": {"epsilon": 2, "delta": 1e-6}}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def table(rows):
    draws = np.random.default_rng(0)
    columns = {
        HOSTILE: draws.normal(2010, 3, rows),
        "kind": [KINDS[row % 30 % 16 % 15] for row in range(rows)],
    }
    return pd.DataFrame(
        columns | {"rare": [0.5] + [None] * (rows - 1), "sold": draws.choice(["no", "yes"], rows)}
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("measured")
    table(1000).to_csv(folder / "rows.csv", index=False)
    fleet = {"simulation": {"data": folder / "rows.csv", "devices": 1000}}
    for name, keys in (("private", PRIVATE), ("exact", {})):
        redpoll.simulate(JOB | fleet | keys, out=folder / name)
    return folder


def opened(browser, path, **options):
    page = watched_page(browser, **options)
    page.goto(path.as_uri())
    return page


def cells(page, name):
    return (
        page.locator("section:has(h2:text-matches('^Statistics')) tr")
        .filter(has_text=name)
        .first.locator("td")
    )


def test_a_report_has_the_intervals_and_draws_them_to_scale(browser, runs):
    page = opened(browser, runs / "private/report.html", **PHONE)
    year = json.loads((runs / "private/statistics.json").read_text())["columns"][0]
    mean = [f"{year['mean'][end]:,.2f}".rstrip("0").rstrip(".") for end in ("value", "low", "high")]
    expect(cells(page, HOSTILE).nth(3)).to_have_text("{} {} to {}".format(*mean))
    expect(cells(page, "rare").nth(3)).to_have_text("\N{EN DASH}")
    expect(tile(page, "Privacy spent")).to_contain_text("ε 2")

    histogram = page.get_by_role("img", name=f"Histogram of {HOSTILE}")
    heights = "(all) => all.map((one) => one.getBoundingClientRect().height)"
    ends = {end: np.maximum(0, [one[end] for one in year["histogram"]]) for end in ("value", "low", "high")}
    scale = histogram.evaluate("one => one.clientHeight") / ends["high"].max()
    assert histogram.locator(".amount-bar").evaluate_all(heights) == pytest.approx(
        scale * ends["value"], abs=1
    )
    tall = histogram.locator("div").nth(10).locator(".error-bar").evaluate_all(heights)
    assert tall == pytest.approx([scale * (ends["high"][10] - ends["low"][10])], abs=1)

    kinds = page.locator("figure").filter(has_text="3 more").locator(".frequency")
    assert (kinds.count(), kinds.locator(".error-bar").count(), kinds.filter(has_text=HOSTILE).count()) == (
        15,
        15,
        1,
    )
    assert page.locator("img, canvas").count() == page.get_by_role("heading", name="Learning").count() == 0
    assert (page.problems, page.evaluate("document.documentElement.scrollWidth")) == ([], 360)


def test_a_comparison_has_each_result_and_no_error_bars_on_an_exact_one(browser, runs, redpoll_command):
    Command(redpoll_command, runs).json("report", "private", "exact")
    page = opened(browser, runs / "report.html")
    bars = [
        page.locator(f"section:has(h2:text-is('Distributions of {name}')) .error-bar").count()
        for name in ("private", "exact")
    ]
    assert bars[0] > 40 > bars[1] == 0
    assert page.locator("h2:text-is('Statistics of exact')").count() == 1
    assert page.problems == []


def test_the_dashboard_shows_the_result_once_it_is_there(browser, tmp_path):
    keys = {
        "name": "job",
        "devices": {"access": "open"},
        "federation": {"updates_per_round": 2, "min_updates": 2},
    }
    rows = table(40)
    with Server(tmp_path, write_job(tmp_path, json.dumps(JOB | keys), "job.json")) as server:
        page = sign_in(browser, server)
        page.locator(".jobs a").click()
        expect(tile(page, "Updates")).to_contain_text("0 of 2")
        with ThreadPoolExecutor() as pool:
            list(
                pool.map(
                    lambda part: device.run(server.url, "job", part, state=False, longest_wait=0.02),
                    [rows[:10], rows[10:]],
                )
            )
        expect(tile(page, "Examples")).to_contain_text("40")
        expect(cells(page, HOSTILE).nth(3)).to_contain_text(f"{rows[HOSTILE].mean():,.2f}".rstrip("0"))
        page.get_by_text("3 more").click()
        next_refresh(page)
        expect(page.locator("details[open] .frequency")).to_have_count(3)
        absent = [tile(page, "Loss"), button(page, "Add rounds"), page.locator("canvas, img, .versions")]
        assert ([one.count() for one in absent], page.problems) == ([0, 0, 0], [])
        page.close()
