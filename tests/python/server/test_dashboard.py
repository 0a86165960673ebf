"""The dashboard of a real server, in a real browser."""

import hashlib
import re
import shlex
import signal
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import expect

import redpoll
from browser import chromium, site
from command import Command, write_points
from dashboard import JOB, PHONE, button, job_page, open_job, order, sign_in, tile, version_row
from operating import Operator, evaluation, play_rounds, xor_job
from provider import Provider
from served_strategies import Program
from serving import ADMIN_TOKEN, BINARY, Device, Server, write_job

HOSTILE = "<img src=x onerror=alert(1)>'\"`"
PICTURE = "canvas => canvas.toDataURL()"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def test_an_operator_watches_pauses_downloads_and_cancels(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        expect(page.locator(".notice")).to_contain_text("No device has checked in yet")
        expect(page.locator("pre")).to_have_text(
            f"redpoll device --server {server.url} --job job --data DATA --state device-state"
        )
        device, pictures = Device(server, "one", info={"platform": "android", "app_version": "2.1"}), set()
        for rounds in (2, 4):
            for _ in range(2):
                device.contribute(0.1)
            expect(page.get_by_text(f"{rounds} of 200 rounds")).to_be_visible()
            pictures.add(page.get_by_label("Loss by round").locator("canvas").evaluate(PICTURE))
        assert len(pictures) == 2
        expect(page.get_by_role("columnheader", name="android 2.1")).to_be_visible()

        page.get_by_role("button", name="Pause").press("Enter")
        expect(page.get_by_role("button", name="Resume")).to_be_focused()
        assert server.status()["status"] == "paused"
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Pause")).to_be_visible()
        assert server.status()["status"] == "running"

        with page.expect_download() as download:
            page.get_by_label("Download version 4 as .safetensors").click()
        assert download.value.suggested_filename == "job-4.safetensors"
        assert (
            hashlib.sha256(Path(download.value.path()).read_bytes()).hexdigest()
            == server.status()["model_sha256"]
        )
        assert page.problems == []
        assert all(url.removeprefix("blob:").startswith(server.url) for url in page.requests)

        page.get_by_role("button", name="Cancel job").click()
        expect(page.get_by_role("dialog", name="Cancel job?")).to_contain_text("ends for good")
        page.keyboard.press("Enter")  # the focus is on the way back
        expect(button(page, "Cancel job")).to_be_focused()
        assert server.status()["status"] == "running"
        page.keyboard.press("Enter")
        button(page, "Cancel the job").click()
        expect(page.locator("header .badge")).to_have_text("cancelled")
        assert page.evaluate("document.activeElement.matches('header *')")


def test_the_page_says_why_a_strategy_has_paused_its_job_and_resumes_it(browser, tmp_path):
    with Program(tmp_path, write_job(tmp_path, JOB), "Momentum") as server:
        server.order("raise-1")
        Device(server, "one").contribute(0.1)
        page = open_job(browser, server)
        expect(page.locator(".alert")).to_have_role("alert")
        expect(page.locator(".alert")).to_contain_text(
            re.compile("step has failed.*ZeroDivisionError: no luck")
        )
        expect(page.locator("header .badge")).to_have_text("needs attention")
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_text("1 of 200 rounds")).to_be_visible()
        expect(page.locator(".alert")).to_have_count(0)
        page.close()


def test_the_page_recovers_after_a_restart(browser, tmp_path):
    with job_page(browser, tmp_path) as (server, page):
        server.stop(signal.SIGKILL)
        expect(page.get_by_role("status")).to_contain_text("not answering")
        server.start()
        Device(server, "one").contribute(0.1)
        expect(page.get_by_text("1 of 200 rounds")).to_be_visible()
        expect(page.get_by_role("status")).to_be_empty()


def test_users_text_stays_text_and_fits_a_phone(browser, tmp_path):
    privacy = "[privacy]\nclip_norm = 1\nepsilon = 3\ndelta = 1e-6\nmin_separation = 1"
    text = f"name = '''{HOSTILE}'''\n{JOB}{privacy}"
    with job_page(browser, tmp_path, text, **PHONE) as (server, page):
        device = Device(server, "one", job=HOSTILE, info={"platform": HOSTILE, "app_version": HOSTILE})
        device.contribute(0.1)
        device.decline(device.task(), "memory", HOSTILE)
        expect(page.locator(".loss .note")).to_have_text(f"Latest, on one: {HOSTILE}")
        expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
        expect(page.locator(".tiles")).to_contain_text(re.compile(r"Privacy spentε 0\.\d+of 3"))
        button(page, "Cancel job").click()
        expect(page.get_by_role("dialog").get_by_role("heading")).to_have_text(f"Cancel {HOSTILE}?")
        assert (page.problems, page.locator("img").count()) == ([], 0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_nothing_shows_without_the_token_and_no_other_origin_can_borrow_it(browser, tmp_path):
    with Server(tmp_path, write_job(tmp_path, f'name = "secret"\n{JOB}origins = ["*"]')) as server:
        page = sign_in(browser, server, "guess")
        expect(page.get_by_role("alert")).to_contain_text("does not take that token")
        assert "secret" not in page.content()
        page.keyboard.type(ADMIN_TOKEN + "\n")
        expect(page.get_by_role("link", name="secret")).to_be_visible()

        other = page.context.new_page()
        with site(tmp_path) as url:
            other.goto(url)
            attempts = """async ([url, token]) => Promise.allSettled([
              fetch(`${url}/v1/admin/jobs/secret/pause`,
                    {method: "POST", mode: "no-cors", credentials: "include"}),
              fetch(`${url}/v1/admin/jobs`, {headers: {Authorization: `Bearer ${token}`}}),
            ]).then((all) => all.map(({status}) => status))"""
            assert other.evaluate(attempts, [server.url, ADMIN_TOKEN]) == ["fulfilled", "rejected"]
        assert server.status("secret")["status"] == "running"
        assert "frame-ancestors 'none'" in server.request("GET", "/").headers["Content-Security-Policy"]

        page.get_by_role("button", name="Sign out").click()
        page.reload()
        expect(page.get_by_label("Admin token")).to_be_visible()


@pytest.mark.parametrize("token", ["correct horse  battery staple", " padded with spaces and a line end \n"])
def test_any_token_that_the_server_takes_signs_in(browser, tmp_path, token):
    with Server(tmp_path, write_job(tmp_path, JOB), admin_token=token) as server:
        page = sign_in(browser, server, "пароль, which no header can hold")
        expect(page.get_by_role("alert")).to_contain_text("plain ASCII")
        page.keyboard.type(token.rstrip("\n") + "\n")
        expect(page.get_by_role("link", name="job")).to_be_visible()
        page.close()


def test_the_read_only_token_sees_everything_and_no_action(browser, tmp_path):
    with Server(tmp_path, xor_job(tmp_path), admin_token=None) as server:
        server.admin_token = (server.state / "admin.token").read_text().strip()
        play_rounds(server, 2)
        order(server, "POST", "/pause")
        page = open_job(browser, server, (server.state / "read-only.token").read_text().strip())
        expect(page.locator("nav .badge")).to_have_text("read-only")
        for shown in (
            version_row(page, 2),
            page.locator(".events li"),
            page.get_by_text("local.learning_rate"),
        ):
            expect(shown).to_be_visible()
        expect(page.get_by_role("button")).to_have_text(["Sign out"])
        assert page.problems == []
        page.close()


def test_trouble_with_the_providers_keys_shows_while_it_lasts(browser, tmp_path):
    with Provider() as provider:
        provider.reply = 500, b""
        job = xor_job(tmp_path, devices=provider.job_keys() + "jwks_refresh = '1s'")
        with job_page(browser, tmp_path, job) as (server, page):
            alert = page.get_by_role("alert").filter(has_text="keys cannot be read")
            expect(alert).to_contain_text("No JWT is accepted")
            expect(alert).to_contain_text(server.status()["jwt_keys"]["trouble"])
            expect(page.locator(".words dd").first).to_contain_text("JWT")
            provider.reply = None
            expect(alert).to_have_count(0)
            assert server.request("POST", "/v1/jobs/job/check-in", {}, provider.token("ann")).status == 200
            expect(tile(page, "Devices")).to_have_text("Devices11 at work")
            provider.reply = 500, b""
            expect(alert).to_contain_text("still in use")


def test_the_jobs_own_metric_and_the_devices_scores_have_a_tile_and_a_column(browser, tmp_path):
    job = xor_job(tmp_path, more=evaluation(tmp_path) + "best_metric = 'auc'\ndevices = 2")
    with job_page(browser, tmp_path, job) as (server, page):
        expect(tile(page, "Score on devices")).to_contain_text("needs devices with held-out data")
        play_rounds(server, 1)
        a, b = Device(server, "a"), Device(server, "b")
        b.decline(b.task(can_evaluate=True), "no_data")
        sums = {"examples": 8, "loss_weight": 8, "loss_sum": 5.0, "labels": 8, "correct": 3}
        assert a.request("PUT", f"{a.base}/tasks/{a.task(can_evaluate=True)['id']}/score", sums).status == 200
        auc = f"{Operator(server, tmp_path).settled()['metrics']['auc']:.4g}"
        expect(page.locator(".tiles > div").first).to_have_text(f"AUC{auc}version 1")
        expect(tile(page, "Accuracy on devices")).to_contain_text("37.5%version 1, 1 device")
        expect(version_row(page, 1).locator('[data-label="AUC"]')).to_have_text(auc)
        expect(version_row(page, 1).locator('[data-label="Accuracy on devices"]')).to_have_text("37.5%")
        expect(page.get_by_role("row", name="declined or failed").get_by_role("cell").nth(1)).to_have_text(
            "1"
        )
        page.get_by_role("link", name="All jobs").click()
        expect(page.locator(".scores > span").first).to_have_text(f"AUC {auc}")


def test_a_custom_metric_has_a_tile_and_a_chart_and_its_failure_an_alert(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("REDPOLL_ADMIN_TOKEN", ADMIN_TOKEN)
    values, server = [0.5], Server(tmp_path)
    with redpoll.serve(
        xor_job(tmp_path, more=evaluation(tmp_path) + "best_metric = 'my.score'"),
        metrics={"my.score": lambda outputs, targets: 1 / values[0]},
        state=server.state,
        listen="127.0.0.1:0",
        block=False,
    ) as served:
        server.url, server.port = served.url, int(served.url.rpartition(":")[2])
        page, device = open_job(browser, server), Device(server, "one")
        expect(tile(page, "my.score")).to_have_text("my.score2version 0")
        values[0] = 0
        device.contribute(0.1)
        expect(page.locator(".alert")).to_contain_text(
            re.compile("Version 1 could not be scored.*ZeroDivisionError")
        )
        expect(version_row(page, 1).locator('[data-label="my.score"]')).to_have_text("failed")
        values[0] = 0.25
        device.contribute(0.1)
        expect(tile(page, "my.score")).to_have_text("my.score4version 2")
        expect(page.locator(".alert")).to_have_count(0)
        expect(page.locator("figcaption").first).to_have_text("my.score by round")
        expect(page.get_by_label("my.score by round").locator("canvas")).to_be_visible()
        page.close()


def test_the_join_command_works_with_what_the_page_says_of_its_words(browser, tmp_path):
    job = xor_job(tmp_path, "two words.1", "[evaluation]\ndevices = 1\nevery = 1", devices="", rounds=1)
    with job_page(browser, tmp_path, job) as (server, page):
        write_points(tmp_path / "points.csv", 40)
        token = server.state / page.locator(".words dd code").first.inner_text()
        words = {"TOKEN_FILE": token, "DATA": "points.csv", "HELD_OUT": "points.csv"}
        expect(page.locator(".words dt")).to_have_text([*words, "device-state"])
        command = shlex.split(page.locator("pre").inner_text())
        Command(BINARY, tmp_path).text(*(words.get(word, word) for word in command[1:]))
        expect(tile(page, "Accuracy on devices")).to_contain_text("version 1")


def test_jobs_of_one_name_have_their_dates(browser, tmp_path):
    job = write_job(tmp_path, JOB)
    with Server(tmp_path, job) as server:
        jobs = [server.status()]
        server.job("cancel", "job")
        jobs.append(server.job("submit", job))
        page = sign_in(browser, server, locale="en-GB", timezone_id="UTC")
        expect(page.locator(".jobs time")).to_have_count(2)
        for card, one in zip(page.locator(".jobs li").all(), reversed(jobs), strict=True):
            started = datetime.fromtimestamp(one["created_ms"] // 1000, UTC)
            expect(card).to_contain_text(f"{started:%Y, %H:%M:%S} · id {one['id']}")
        page.close()


@pytest.mark.parametrize("budget", [0.125, 0.12345])
def test_a_spend_is_not_rounded_past_its_budget(browser, tmp_path, budget):
    privacy = f"[privacy]\nclip_norm = 1\nepsilon = {budget}\ndelta = 1e-6\nmax_participations = 1"
    job = xor_job(tmp_path, more=privacy, rounds=1)
    with job_page(browser, tmp_path, job) as (server, page):
        play_rounds(server, 1)
        expect(tile(page, "Privacy spent")).to_contain_text(f"ε {budget}of {budget},")
        assert f"epsilon {budget} of {budget} " in Operator(server, tmp_path).text("job", "status", "job")
