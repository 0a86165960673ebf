"""The dashboard of a real server, as an operator has it open."""

import contextlib
import re

from playwright.sync_api import expect

from browser import watched_page
from operating import Server
from serving import ADMIN_TOKEN, write_job

JOB = 'model = "builtin:xor"\n[federation]\nconcurrency = 1\n[devices]\naccess = "open"\n'
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=30_000)


def sign_in(browser, server, token=ADMIN_TOKEN, **options):
    page = watched_page(browser, **options)
    page.goto(server.url)
    expect(page.get_by_label("Admin token")).to_be_focused()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")
    return page


def open_job(browser, server, token=ADMIN_TOKEN, **options):
    """The page of the server's only job."""
    page = sign_in(browser, server, token, **options)
    page.locator(".jobs a").press("Enter")
    expect(page.get_by_role("heading", name="Versions")).to_be_visible()
    return page


@contextlib.contextmanager
def job_page(browser, folder, job=JOB, **options):
    """`job` is a job file, or its text."""
    with Server(folder, write_job(folder, job) if isinstance(job, str) else job) as server:
        page = open_job(browser, server, **options)
        yield server, page
        page.close()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tile(page, label):
    return page.locator(".tiles > div").filter(has=page.get_by_text(label, exact=True))


def version_row(page, version):
    return page.locator(f'.versions tr[data-key="{version}"]')


def shows_round(page, number):
    expect(page.locator(".progress")).to_contain_text(re.compile(f"^{number} of "))


def next_refresh(page):
    """Returns when one that began after this call has been drawn, since only then does another begin."""
    for _ in range(2):
        with page.expect_request(lambda request: request.url.endswith(("/jobs", "hash=false"))):
            pass


def order(server, method, rest="", body=None, job="job"):
    """As another operator gives it."""
    reply = server.request(method, f"/v1/admin/jobs/{job}{rest}", body, server.admin_token)
    assert reply.status == 200, reply.body
    return reply.json


def event_kinds(server):
    return [event["kind"] for event in order(server, "GET", "/events")["events"]]
