"""Debian's Firefox and WebKitGTK, which Playwright cannot drive. Their page asks the test for scripts."""

import contextlib
import functools
import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TIMEOUT = 120
PAGE = """<!doctype html><link rel="icon" href="data:,"><script type="module">
for (;;) {
  const reply = await fetch("/next", {method: "POST"});
  if (reply.status === 204) continue;
  const [script, argument, is_last] = await reply.json();
  if (is_last) { (0, eval)(script); break; }
  const outcome = await (async () => (0, eval)(script)(argument))().then(
    (value) => ({value: value ?? null}), (error) => ({error: `${error}`}));
  await fetch("/outcome", {method: "POST", body: JSON.stringify(outcome)});
}
</script>"""
# A device on points. `steps` ends the wait at the first step, and leaves the device training.
JOIN = """async ({points, labels, once, steps, ...options}) => {
  const {Device} = await import("/redpoll/index.js");
  const data = () => ({
    inputs: [{shape: [labels.length, 2], data: Float32Array.from(points.flat())}],
    labels: [{shape: [labels.length], data: Int32Array.from(labels)}],
  });
  return new Promise((resolve, reject) => {
    const onEvent = (event) => steps && event.type === "step" && resolve();
    const device = new Device({job: "job", data, onEvent, ...options});
    (once ? device.runOnce() : device.run()).then(resolve, reject);
  });
}"""
FIREFOX_OFF = """
app.normandy.enabled app.update.auto browser.newtabpage.enabled browser.region.update.enabled
browser.safebrowsing.downloads.enabled browser.safebrowsing.malware.enabled browser.search.update
browser.safebrowsing.phishing.enabled browser.safebrowsing.blockedURIs.enabled browser.aboutwelcome.enabled
datareporting.healthreport.uploadEnabled datareporting.policy.dataSubmissionEnabled
datareporting.usage.uploadEnabled extensions.getAddons.cache.enabled extensions.systemAddon.update.enabled
extensions.update.enabled media.gmp-manager.updateEnabled network.captive-portal-service.enabled
network.connectivity-service.enabled toolkit.telemetry.enabled toolkit.telemetry.unified
network.proxy.failover_direct network.proxy.allow_bypass dom.ipc.processPrelaunch.enabled
dom.push.connection.enabled dom.disable_open_during_load
"""


class Handler(SimpleHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        script = b""
        if self.path == "/outcome":
            self.server.outcomes.put(json.loads(body))
        elif self.path == "/next":
            with contextlib.suppress(queue.Empty):
                script = json.dumps(self.server.scripts.get(timeout=1)).encode()
        with contextlib.suppress(ConnectionError):  # the browser was ended
            self.send_response(200 if script else 204)
            self.end_headers()
            self.wfile.write(script)

    def log_message(self, *_):
        pass


class Page:
    def __init__(self, server):
        self.server, self.origin = server, f"http://127.0.0.1:{server.server_port}"

    def evaluate(self, function, argument=None):
        self.server.scripts.put([function, argument, False])
        outcome = self.server.outcomes.get(timeout=TIMEOUT)
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    def leave(self, statement):
        """Runs a statement that loads the page anew."""
        self.server.scripts.put([statement, None, True])


def firefox(home, port, _stack):
    settings = dict.fromkeys(FIREFOX_OFF.split(), False) | {"network.trr.mode": 5, "network.proxy.type": 1}
    # Whatever else it would fetch goes to the test's own server, which is no proxy.
    for scheme in ("http", "ssl"):
        settings |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": port}
    lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings.items()]
    (home / "user.js").write_text("".join(lines))
    assert shutil.which("firefox-esr"), "firefox-esr is missing: run scripts/test"
    command = ["firefox-esr", "--headless", "--no-remote", "--profile", home]
    return command, {"MOZ_CRASHREPORTER_DISABLE": "1"}


def webkit(_home, _port, stack):
    found = sorted(Path("/usr/lib").glob("*/webkit2gtk-4.*/MiniBrowser"))
    assert found, "WebKitGTK's MiniBrowser is missing: run scripts/test"
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    xvfb = stack.enter_context(running(command, signal.SIGTERM, stdout=subprocess.PIPE))
    display = f":{int(xvfb.stdout.readline())}"
    command = [found[-1], "--javascript-can-open-windows-automatically=true"]
    return command, {"DISPLAY": display, "GDK_BACKEND": "x11", "WEBKIT_DISABLE_COMPOSITING_MODE": "1"}


@contextlib.contextmanager
def running(command, ending=signal.SIGKILL, **options):
    """Ends the process with its children."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, ending)


@contextlib.contextmanager
def page_in(browser, folder, home):
    """Serves `folder`, and opens a `Page` of it in `firefox` or `webkit`, with a new profile in `home`."""
    (folder / "index.html").write_text(PAGE)
    handler = functools.partial(Handler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, contextlib.ExitStack() as stack:
        server.scripts, server.outcomes = queue.Queue(), queue.Queue()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        stack.callback(server.shutdown)
        page = Page(server)
        command, own = browser(home, server.server_port, stack)
        alone = {"HOME": str(home), "PATH": os.environ["PATH"], "DBUS_SESSION_BUS_ADDRESS": "disabled:"}
        stack.enter_context(running([*command, page.origin], env=alone | own | {"NO_AT_BRIDGE": "1"}))
        yield page
