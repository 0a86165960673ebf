"""Debian's Chromium, driven by Playwright."""

import contextlib
import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

from command import ROOT

LIBRARY = ROOT / "bindings/js/dist"
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@contextlib.contextmanager
def chromium():
    path = os.environ.get("REDPOLL_CHROMIUM") or shutil.which("chromium")
    assert path, "chromium is missing: run scripts/test, or name it in REDPOLL_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


def watched_page(browser, **options):
    """A page whose `problems` gathers errors, refusals of its policy and dialogs, and `requests` its URLs."""
    page = browser.new_context(**options).new_page()
    page.problems, page.requests = [], []
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("console", lambda line: line.type == "error" and page.problems.append(line.text))
    page.on("dialog", lambda dialog: (page.problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: page.requests.append(request.url))
    return page


@contextlib.contextmanager
def site(folder):
    """Serves a folder on loopback, and gives its origin."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def library_site(folder):
    """A `site` that has the browser's library as redpoll/."""
    (folder / "redpoll").symlink_to(LIBRARY)
    return site(folder)
