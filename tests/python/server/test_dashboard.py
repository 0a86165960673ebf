"""The dashboard of a real server, in a real browser."""

import contextlib
import hashlib
import re
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from browser import chromium, site, watched_page
from served_strategies import Program
from serving import ADMIN_TOKEN, Device, Server, write_job

HOSTILE = "<img src=x onerror=alert(1)>'\"`"
JOB = 'model = "builtin:xor"\n[federation]\nconcurrency = 1\n[devices]\naccess = "open"\n'
PICTURE = "canvas => canvas.toDataURL()"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def sign_in(browser, server, token=ADMIN_TOKEN, **options):
    page = watched_page(browser, **options)
    page.goto(server.url)
    expect(page.get_by_label("Admin token")).to_be_focused()
    page.keyboard.type(token + "\n")
    return page


@contextlib.contextmanager
def job_page(browser, folder, text=JOB, **options):
    with Server(folder, write_job(folder, text)) as server:
        page = sign_in(browser, server, **options)
        page.locator(".jobs a").press("Enter")
        expect(page.get_by_role("heading", name="Versions")).to_be_visible()
        yield server, page
        page.close()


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
        assert (server.status()["status"], len(page.problems)) == ("running", 1)
        page.evaluate("() => { window.confirm = () => true }")
        page.get_by_role("button", name="Cancel job").click()
        expect(page.locator("header .badge")).to_have_text("cancelled")


def test_the_page_says_why_a_strategy_has_paused_its_job_and_resumes_it(browser, tmp_path):
    with Program(tmp_path, write_job(tmp_path, JOB), "Momentum") as server:
        server.order("raise-1")
        Device(server, "one").contribute(0.1)
        page = sign_in(browser, server)
        page.locator(".jobs a").press("Enter")
        expect(page.get_by_role("heading", name="Versions")).to_be_visible()
        expect(page.get_by_text("aggregate raised ZeroDivisionError: no luck").first).to_be_visible()
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_text("1 of 200 rounds")).to_be_visible()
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
    with job_page(browser, tmp_path, text, viewport={"width": 360, "height": 700}) as (server, page):
        device = Device(server, "one", job=HOSTILE, info={"platform": HOSTILE, "app_version": HOSTILE})
        device.contribute(0.1)
        device.decline(device.task(), "memory", HOSTILE)
        expect(page.locator(".loss .note")).to_have_text(f"Latest, on one: {HOSTILE}")
        expect(page.get_by_role("heading", level=1)).to_have_text(HOSTILE)
        expect(page.locator(".tiles")).to_contain_text(re.compile(r"Privacy spentε 0\.\d+of 3"))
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
