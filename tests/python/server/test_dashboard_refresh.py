"""A refresh of the dashboard takes nothing from its reader."""

import pytest
from playwright.sync_api import expect

from browser import chromium
from command import settings
from dashboard import PHONE, button, job_page, next_refresh, order, shows_round, version_row
from operating import evaluation, play_rounds, xor_job
from serving import Device

SELECTION = "getSelection().toString()"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_the_focus_stays_on_its_version_even_when_that_is_dropped(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 3)
        download = page.get_by_label("Download version 3 as .redpoll")
        download.focus()
        download.evaluate("button => button.onblur = () => window.blurred = true")
        play_rounds(server, 20, name="another")
        expect(version_row(page, 23)).to_be_visible()
        expect(download).to_be_focused()
        assert page.evaluate("window.blurred") is None
        expect(version_row(page, 3)).to_contain_text("no longer kept")
        page.keyboard.press("Enter")
        expect(page.locator(".failure")).to_contain_text("That did not work: version 3 is no longer kept")
        button(page, "Pause").focus()
        expect(version_row(page, 3)).to_have_count(0)


def test_the_focus_stays_on_a_job_as_the_list_is_reordered(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        server.job("submit", tmp_path / "job.toml", *settings(name="newer"))
        page.get_by_role("link", name="All jobs").click()
        page.get_by_role("link", name="newer").focus()
        order(server, "POST", "/cancel", job="newer")
        expect(page.locator(".jobs a")).to_have_text(["job", "newer"])
        expect(page.get_by_role("link", name="newer")).to_be_focused()


def test_a_slow_click_gets_the_version_that_it_was_aimed_at(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 1)
        target = page.get_by_label("Download version 1 as .redpoll")
        target.hover()
        aim = centre(target)
        # It brings a new row, and above the table a new chart.
        play_rounds(server, 2, name="b")
        shows_round(page, 3)
        expect(page.get_by_text("held still")).to_be_visible()
        assert centre(target) == pytest.approx(aim, abs=1)
        page.mouse.down()
        with page.expect_response(lambda reply: "/rounds" in reply.url):
            play_rounds(server, 1, name="c")
        page.wait_for_timeout(200)
        shows_round(page, 3)
        with page.expect_download() as download:
            page.mouse.up()
        assert download.value.suggested_filename == "job-1.redpoll"
        expect(version_row(page, 4)).to_be_visible()
        expect(page.get_by_text("held still")).to_be_hidden()


def test_a_double_click_on_pause_does_not_resume(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        button(page, "Pause").click()
        expect(button(page, "Resume")).to_be_visible()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        next_refresh(page)
        assert server.status()["status"] == "paused"


@pytest.mark.parametrize("part", [".progress span", '.tiles [data-key="Updates"]', ".versions tbody tr"])
def test_a_selection_stays_while_the_rest_goes_on(browser, tmp_path, part):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 3)
        expect(version_row(page, 3)).to_be_visible()
        page.locator(part).first.select_text()
        selected = page.evaluate(SELECTION)
        assert "3" in selected
        play_rounds(server, 20, name="another")
        expect(version_row(page, 23)).to_be_visible()
        assert page.evaluate(SELECTION) == selected
        page.evaluate("getSelection().empty()")
        expect(page.locator(part).first).to_contain_text("23")


def test_the_page_and_a_wide_table_stay_scrolled(browser, tmp_path):
    with job_page(browser, tmp_path, **PHONE) as (server, page):
        for number in range(4):
            Device(
                server, str(number), info={"platform": "android", "app_version": f"1.{number}"}
            ).contribute(0.1)
        play_rounds(server, 20)
        shows_round(page, 24)
        funnel = page.locator(".scroll", has_text="Since the job began")
        funnel.evaluate("table => table.scrollLeft = 60")
        version_row(page, 22).evaluate("row => row.scrollIntoView()")
        before = centre(version_row(page, 21))
        play_rounds(server, 10, name="another")
        shows_round(page, 34)
        assert centre(version_row(page, 21)) == pytest.approx(before, abs=1)
        page.get_by_role("heading", name="Versions").evaluate("heading => heading.scrollIntoView()")
        expect(version_row(page, 34)).to_be_in_viewport()
        assert funnel.evaluate("table => table.scrollLeft") == 60


def test_a_chart_keeps_its_zoom_and_its_hidden_lines(browser, tmp_path):
    job = xor_job(tmp_path, more=evaluation(tmp_path) + "devices = 1", rounds=100)
    with job_page(browser, tmp_path, job) as (server, page):
        device = Device(server, "one")
        for verb in ("/pause", "/resume"):
            order(server, "POST", verb)
        play_rounds(server, 10)
        shows_round(page, 10)
        chart = page.get_by_label("Loss by round")
        chart.get_by_text("training").click()
        expect(chart.locator(".mark")).to_have_count(2)
        x, y = centre(chart.locator(".u-over"))
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 80, y, steps=3)
        page.mouse.up()
        expect(chart.locator(".mark")).to_have_count(0)
        play_rounds(server, 2, name="another")
        shows_round(page, 12)
        # A further line makes the chart anew.
        sums = {"examples": 8, "loss_weight": 8, "loss_sum": 5.0, "labels": 8, "correct": 3}
        device.request("PUT", f"{device.base}/tasks/{device.task(can_evaluate=True)['id']}/score", sums)
        expect(chart.get_by_text("on devices")).to_be_visible()
        expect(chart.locator(".u-series.u-off")).to_have_text("training")
        expect(chart.locator(".mark")).to_have_count(0)
        chart.locator(".u-over").dblclick()
        expect(chart.locator(".mark")).to_have_count(2)


def test_what_is_typed_stays_and_undoes_no_other_operators_change(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        button(page, "Change settings").click()
        rate = page.get_by_label("local.learning_rate")
        rate.fill("0.0")
        order(server, "POST", "/settings", {"changes": ["local.epochs=7"]})
        play_rounds(server, 2)
        shows_round(page, 2)
        expect(rate).to_be_focused()
        page.keyboard.type("25\n")
        expect(page.get_by_role("dialog")).to_be_hidden()
        play_rounds(server, 1, name="another")
        values = {one["key"]: one["value"] for one in order(server, "GET", "/settings")["settings"]}
        assert (values["local.learning_rate"], values["local.epochs"]) == (0.025, 7)
