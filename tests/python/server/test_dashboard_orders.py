"""Steering, publishing and deleting a job from the dashboard."""

import re
import signal

import pytest
from playwright.sync_api import expect

from browser import chromium
from dashboard import (
    PHONE,
    button,
    event_kinds,
    job_page,
    next_refresh,
    order,
    shows_round,
    tile,
    version_row,
)
from operating import evaluation, play_rounds, xor_job
from serving import Device


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def lose_answers(page, verb, count):
    """So many of these orders reach the server, and get no answer. Gives the keys of all that are sent."""
    keys = []

    def forward(route):
        keys.append(route.request.headers["idempotency-key"])
        answer = route.fetch()
        route.abort() if len(keys) <= count else route.fulfill(response=answer)

    page.route(f"**/{verb}", forward)
    return keys


def test_settings_are_changed_and_a_refusal_goes_once_the_value_is_edited(browser, tmp_path):
    with job_page(browser, tmp_path, xor_job(tmp_path, concurrency=2)) as (server, page):
        a, b = Device(server, "a"), Device(server, "b")
        a.contribute(0.1)
        button(page, "Change settings").click()
        dialog = page.get_by_role("dialog")
        button(page, "Save changes").click()
        expect(dialog.get_by_role("alert")).to_have_text("Nothing has been edited.")
        page.get_by_label("local.learning_rate").fill("-1")
        page.get_by_label("federation.deadline").fill("90s")
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text(re.compile("did not work.*local.learning_rate"))
        next_refresh(page)
        expect(dialog.get_by_role("alert")).to_contain_text("did not work")
        page.get_by_label("local.learning_rate").fill("0.01")
        expect(dialog.get_by_role("alert", include_hidden=True)).to_be_empty()
        page.keyboard.press("Enter")
        expect(button(page, "Change settings")).to_be_focused()
        rate = page.locator('.settings [data-key="local.learning_rate"] dd')
        expect(rate).to_have_text("0.1 → 0.01 after the open round")
        b.contribute(0.1)
        expect(rate).to_have_text("0.01")
        expect(page.locator(".events")).to_contain_text("federation.deadline")
        assert event_kinds(server) == ["set"]


def test_a_table_is_replaced_and_a_new_schedule_gets_its_keys(browser, tmp_path):
    job = xor_job(tmp_path, more="[devices.require]\napp_version = '>= 2.1'\nplatform = ['ios', 'android']")
    with job_page(browser, tmp_path, job) as (server, page):
        button(page, "Change settings").click()
        field = page.get_by_label("devices.require")
        field.fill(field.input_value().replace('app_version = ">= 2.1", ', ""))
        page.get_by_label("local.schedule").fill("step")
        page.get_by_label("KEY=VALUE").fill("local.decay_rounds = 2\n")
        button(page, "Save changes").click()
        expect(page.locator('.settings [data-key="local.decay_rounds"] dd')).to_have_text("2")
        assert Device(server, "pc", info={"platform": "linux"}).check_in().json["reason"] == "ineligible"
        assert Device(server, "old", info={"platform": "ios", "app_version": "1"}).task()


def test_a_finished_job_is_extended(browser, tmp_path):
    with job_page(browser, tmp_path, xor_job(tmp_path)) as (server, page):
        play_rounds(server, 3)
        button(page, "Add rounds").click()
        page.get_by_label("More rounds").fill("4")
        page.keyboard.press("Enter")
        expect(page.locator(".progress")).to_contain_text("3 of 7 rounds")
        expect(button(page, "Pause")).to_be_visible()
        play_rounds(server, 4, name="another")
        expect(page.locator("header .badge")).to_have_text("finished")


def test_a_rollback_asks_first_and_is_listed_and_marked(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 2)
        wanted = server.status()["model_sha256"]
        play_rounds(server, 2, name="another")
        shows_round(page, 4)
        expect(button(page, "Roll back to version 4")).to_have_count(0)
        button(page, "Roll back to version 2").click()
        expect(page.get_by_role("dialog", name="Roll back to version 2?")).to_contain_text(
            "become a new version"
        )
        page.keyboard.press("Escape")
        assert event_kinds(server) == []
        page.keyboard.press("Enter")
        button(page, "Roll back").click()
        expect(version_row(page, 5)).to_contain_text("copy of 2")
        assert server.status()["model_sha256"] == wanted
        (event,) = order(server, "GET", "/events")["events"]
        expect(page.locator(".events li")).to_contain_text(event["summary"])
        assert page.locator(".events time").evaluate("time => Date.parse(time.dateTime)") == event["time_ms"]

        play_rounds(server, 4, name="third")
        expect(version_row(page, 9)).to_be_visible()
        chart = page.get_by_label("Traffic so far")
        expect(chart.locator(".mark-label")).to_have_attribute("title", f"1. {event['summary']}")
        mark, plot = chart.locator(".mark").bounding_box(), chart.locator(".u-over").bounding_box()
        assert (mark["x"] - plot["x"]) / plot["width"] == pytest.approx(5 / 9, abs=0.01)
        assert page.problems == []


def test_a_version_that_goes_while_the_page_asks_is_refused_in_the_servers_words(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 4)
        button(page, "Roll back to version 3").click()
        play_rounds(server, 20, name="another")
        shows_round(page, 24)
        button(page, "Roll back").click()
        refusal = server.request("POST", "/v1/admin/jobs/job/rollback", {"version": 3}, server.admin_token)
        expect(page.locator(".failure")).to_contain_text(refusal.json["error"]["message"].replace("`", ""))
        button(page, "Back").click()
        expect(button(page, "Roll back to version 3")).to_be_focused()
        expect(page.locator(".failure")).to_have_count(0)


def test_a_version_is_published_to_all_and_another_to_a_share(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 2)
        button(page, "Publish version 1").click()
        button(page, "Publish").click()
        expect(tile(page, "Published version")).to_have_text("Published version1to all devices")
        button(page, "Publish version 2").click()
        expect(page.get_by_role("dialog")).to_contain_text("version 1 is published to all")
        page.get_by_label("A share of them").check()
        page.get_by_label("Percent of devices").fill("1.1")
        page.keyboard.press("Enter")
        expect(tile(page, "Published version")).to_contain_text("version 2 goes to 1.1% of devices")
        assert server.status()["published"] == {"version": 1, "candidate": {"version": 2, "share": 0.011}}
        play_rounds(server, 30, name="another")
        shows_round(page, 32)
        expect(version_row(page, 1).locator(".badge")).to_have_text("published")
        expect(version_row(page, 2).locator(".badge")).to_have_text("offered to 1.1%")
        button(page, "Publish version 2").click()
        page.get_by_label("withdraw it").check()
        button(page, "Withdraw").click()
        expect(tile(page, "Published version")).to_have_text("Published version1to all devices")


def test_an_ended_job_is_deleted_though_the_answer_is_lost(browser, tmp_path):
    with job_page(browser, tmp_path, xor_job(tmp_path)) as (server, page):
        expect(button(page, "Delete job")).to_have_count(0)
        play_rounds(server, 3)
        button(page, "Delete job").click()
        expect(page.get_by_role("dialog", name="Delete job?")).to_contain_text("cannot be undone")
        expect(button(page, "Back")).to_be_focused()
        lose_answers(page, server.status()["id"], 1)
        button(page, "Delete the job").click()
        expect(page.get_by_text("There are none yet")).to_be_visible()
        expect(page.locator(".failure")).to_have_count(0)
        assert server.job("list") == {"jobs": []}


def test_deleting_leads_to_the_list_unless_the_job_runs_again(browser, tmp_path):
    with job_page(browser, tmp_path, xor_job(tmp_path)) as (server, page):
        play_rounds(server, 3)
        button(page, "Delete job").click()
        order(server, "POST", "/settings", {"changes": ["federation.rounds=4"]})
        button(page, "Delete the job").click()
        expect(page.locator(".failure")).to_contain_text(re.compile("did not work.*cancel"))
        next_refresh(page)
        play_rounds(server, 1, name="another")
        expect(page.locator(".failure")).to_have_count(0)
        button(page, "Delete the job").click()
        expect(page.get_by_text("There are none yet")).to_be_visible()
        expect(page.get_by_text("Deleted job.")).to_be_visible()


def test_a_job_that_another_operator_deletes_leaves_a_way_back(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        button(page, "Change settings").click()
        order(server, "POST", "/cancel")
        order(server, "DELETE")
        expect(page.locator(".gone")).to_contain_text("job has been deleted")
        expect(page.get_by_role("button")).to_have_text(["Sign out"])
        expect(page.get_by_role("status")).to_be_empty()
        page.reload()
        expect(page.locator(".gone")).to_contain_text("There is no such job")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.get_by_text("There are none yet")).to_be_visible()


def test_an_order_whose_answer_is_lost_happens_once_and_is_not_called_a_failure(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 2)
        rollbacks, pauses = lose_answers(page, "rollback", 2), lose_answers(page, "pause", 1)
        button(page, "Roll back to version 1").click()
        button(page, "Roll back").dblclick()
        expect(page.locator(".failure")).to_contain_text("sent again")
        expect(page.get_by_role("dialog")).to_be_hidden()
        button(page, "Pause").click()
        expect(page.locator(".failure")).to_contain_text("sent again")
        expect(page.locator(".failure")).to_have_count(0)
        assert event_kinds(server) == ["rollback", "pause"]
        assert (len(rollbacks), len(pauses), len({*rollbacks, *pauses})) == (3, 2, 2)


def test_an_order_outlasts_a_restart_and_a_failed_download_is_forgotten_after_it(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        server.stop(signal.SIGKILL)
        page.get_by_label("Download version 0 as .redpoll").click()
        expect(page.locator(".failure")).to_contain_text("The download failed")
        expect(page.get_by_role("status")).to_contain_text("not answering")
        server.start()
        expect(page.locator(".failure")).to_have_count(0)
        server.stop(signal.SIGKILL)
        button(page, "Pause").click()
        expect(page.locator(".failure")).to_contain_text("sent again")
        server.start()
        expect(button(page, "Resume")).to_be_visible()
        expect(page.locator(".failure")).to_have_count(0)


def test_after_a_minute_the_page_says_that_it_does_not_know_and_a_second_try_is_safe(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        play_rounds(server, 2)
        page.clock.install()
        page.reload()
        button(page, "Roll back to version 1").click()
        page.route("**/v1/**", lambda route: (route.fetch(), route.abort()))
        button(page, "Roll back").click()
        expect(page.locator(".failure")).to_contain_text("sent again")
        page.clock.fast_forward(61_000)
        expect(page.locator(".failure")).to_contain_text("may have taken the order")
        page.unroute_all(behavior="ignoreErrors")
        expect(page.locator(".failure")).to_have_count(0)
        button(page, "Roll back").click()
        expect(page.get_by_role("dialog")).to_be_hidden()
        assert event_kinds(server) == ["rollback"]


def test_a_refusal_stays_until_it_no_longer_holds(browser, tmp_path):
    with job_page(browser, tmp_path, xor_job(tmp_path)) as (server, page):
        button(page, "Pause").hover()
        page.mouse.down()
        play_rounds(server, 3)
        page.mouse.up()
        expect(page.locator("header .badge")).to_have_text("finished")
        next_refresh(page)
        expect(page.locator(".failure")).to_contain_text("cannot pause 'job': its status is finished")
        order(server, "POST", "/settings", {"changes": ["federation.rounds=4"]})
        expect(page.locator(".failure")).to_have_count(0)


def test_long_lists_are_shown_whole_on_request(browser, tmp_path):
    with job_page(browser, tmp_path, xor_job(tmp_path, rounds=20, keep_versions=20)) as (server, page):
        play_rounds(server, 11)
        for verb in ("/pause", "/resume") * 5:
            order(server, "POST", verb)
        for rows, whole, name in ((".versions tbody tr", 12, "versions"), (".events li", 10, "events")):
            expect(page.locator(rows)).to_have_count(8)
            button(page, f"Show all {whole} {name}").press("Enter")
            expect(page.locator(rows)).to_have_count(whole)
            expect(button(page, f"Show fewer {name}")).to_be_focused()


def test_on_a_phone_every_action_is_within_reach(browser, tmp_path):
    misplaced = """(root) => [...root.querySelectorAll("button, input:not([type=radio])")].filter((one) => {
      const { left, right, height } = one.getBoundingClientRect();
      return left < 0 || right > 360 || height < 24;
    }).map((one) => one.outerHTML)"""
    job = xor_job(tmp_path, more=evaluation(tmp_path), rounds=20)
    with job_page(browser, tmp_path, job, **PHONE) as (server, page):
        play_rounds(server, 3)
        order(server, "POST", "/publish", {"version": 2})
        order(server, "POST", "/publish", {"version": 3, "share": 0.5})
        expect(version_row(page, 3)).to_contain_text("offered")
        assert page.locator("main").evaluate(misplaced) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        for name in ("Change settings", "Cancel job", "Publish version 1", "Roll back to version 1"):
            button(page, name).tap()
            assert page.get_by_role("dialog").evaluate(misplaced) == []
            expect(page.locator("dialog .primary")).to_be_in_viewport(ratio=1)
            button(page, "Back").tap()
