"""The published and the final model in C, Kotlin and Chromium."""

import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from browser import chromium, library_site
from command import KOTLIN_CLASSES, ROOT
from devices import proxy
from publishing import publish, served_weights, xor_outputs
from python_device import X, Y, job_text, serve
from serving import Server, write_job

POINT = [0.5, -1]
START = """async ([x, y, point]) => {
  const { Device } = await import("./redpoll/index.js");
  window.deviceAt = (server, more) => new Device({server, job: "job", id: "me", longestWaitMs: 20, ...more});
  window.data = () => ({
    inputs: [{shape: [y.length, 2], data: Float32Array.from(x)}],
    labels: [{shape: [y.length], data: Int32Array.from(y)}],
  });
  window.report = async (label, model) => {
    const [outputs] = await model.predict({shape: [1, 2], data: Float32Array.from(point)});
    model.close();
    return `${label}: ${outputs.data.join(" ")}`;
  };
  const how = (got) => (got.error ? "failed" : got.isNew ? "new" : "unchanged");
  window.reportOn = (got) => (got ? report(`version ${got.version} (${how(got)})`, got.model) : "");
}"""


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with library_site(tmp_path_factory.mktemp("site")) as url:
        yield url


@pytest.fixture
def page(origin):
    with chromium() as browser:
        page = browser.new_page()
        page.goto(origin)
        page.evaluate(START, [X.flatten().tolist(), Y.tolist(), POINT])
        yield page


class Program:
    def __init__(self, folder):
        self.folder = folder
        np.savetxt(folder / "points.csv", np.column_stack([X, Y]), ["%.9g", "%.9g", "%d"], ",")

    def run(self, *command):
        done = subprocess.run(
            list(map(str, command)), cwd=self.folder, capture_output=True, text=True, timeout=120, check=False
        )
        assert done.returncode == 0 or "has no published model" in done.stderr, done.stderr
        return done.stdout


class C(Program):
    """Its example keeps no model of its tasks, and has a random id."""

    def train(self, url):
        printed = self.run(ROOT / "build/examples/c-app/c-app", url, "job", "points.csv", "phone")
        return printed.partition(":")[0], None

    def fetch(self, url):
        return self.run(ROOT / "build/examples/c-app/c-predict", url, "job", "phone", *POINT)

    kept = None


class Kotlin(Program):
    def main(self, url, what):
        return self.run(
            "java", "-XX:TieredStopAtLevel=1", "-cp", KOTLIN_CLASSES, "redpoll.FetchKt", url, "phone", what
        )

    def train(self, url):
        return "me", self.main(url, "points.csv")

    def fetch(self, url):
        return self.main(url, "fetch")

    def kept(self, url):
        return self.main(url, "kept")


class Browser:
    def __init__(self, page):
        self.page = page

    def train(self, url):
        script = """async (url) => {
          const device = deviceAt(url, {data, keepsModel: true});
          await device.run();
          return report("final", await device.model());
        }"""
        return "me", self.page.evaluate(script, url)

    def fetch(self, url):
        return self.page.evaluate("(url) => deviceAt(url).fetch().then(reportOn)", url)

    def kept(self, url):
        return self.page.evaluate("(url) => deviceAt(url).kept().then(reportOn)", url)


def assert_reports(printed, label, expected):
    said, _, outputs = printed.partition(": ")
    assert said == label
    np.testing.assert_allclose(np.float32(outputs.split()), expected, atol=1e-5)


@pytest.mark.parametrize("language", ["c", "kotlin", "browser"])
def test_each_sdk_has_the_final_and_the_published_model_with_its_private_layers(
    tmp_path, request, origin, language
):
    is_browser = language == "browser"
    sdk = (
        Browser(request.getfixturevalue("page"))
        if is_browser
        else {"c": C, "kotlin": Kotlin}[language](tmp_path)
    )
    broken = []
    keys = 'private = ["linear2.*"]\n[local]\nlearning_rate = 1.0\nshuffle = false'

    def choose(request):
        return "drop reply" if any(part in request.path for part in broken) else None

    with (
        serve(tmp_path, keys, f'origins = ["{origin}"]', rounds=3) as server,
        proxy(server.port, choose) as url,
    ):
        assert sdk.fetch(url) == ""
        name, final = sdk.train(url)
        own = dict(redpoll.simulate(tmp_path / "job.toml", data={name: (X, Y)}).private_layers[name])
        outputs = {
            version: xor_outputs(served_weights(server, version) | own, POINT) for version in (1, 2, 3)
        }
        assert np.abs(outputs[3] - outputs[2]).max() > 1e-4
        if final is not None:
            assert_reports(final, "final", outputs[3])
        assert_reports(sdk.fetch(url), "version 3 (new)", outputs[3])
        publish(server, 1)
        broken.append("/weights/")
        assert_reports(sdk.fetch(url), "version 3 (failed)", outputs[3])
        broken.clear()
        assert_reports(sdk.fetch(url), "version 1 (new)", outputs[1])
        assert server.status()["enrolled_devices"] == 1
    assert_reports(sdk.fetch(url), "version 1 (failed)", outputs[1])
    if sdk.kept:
        assert_reports(sdk.kept(url), "version 1 (unchanged)", outputs[1])


def test_a_page_fetches_while_it_trains_and_has_the_base_after_a_reload_without_a_server(
    tmp_path, page, origin
):
    net = nn.Sequential(nn.Linear(2, 600), nn.Linear(600, 600), nn.Linear(600, 2))
    redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", trainable=["2.*"]).save(
        tmp_path / "net.redpoll"
    )
    expected = net(torch.tensor(POINT)).detach()
    job = 'model = "net.redpoll"\nfederation.concurrency = 2\n'
    job += f'[devices]\naccess = "open"\norigins = ["{origin}"]'
    script = """async (url) => {
      const leaving = new AbortController();
      const device = deviceAt(url, {data});
      const run = device.run(leaving.signal).catch((reason) => reason);
      const report = await reportOn(await device.fetch());
      leaving.abort("left");
      return [report, await run];
    }"""
    with Server(tmp_path, write_job(tmp_path, job)) as server:
        publish(server, 0)
        report, ending = page.evaluate(script, server.url)
        assert (ending, server.status()["enrolled_devices"]) == ("left", 1)
    assert_reports(report, "version 0 (new)", expected)
    page.reload()
    page.evaluate(START, [[], [], POINT])
    assert_reports(Browser(page).kept(server.url), "version 0 (unchanged)", expected)
    refused = "(url) => deviceAt(url, {id: 'new'}).fetch().catch((error) => error.kind)"
    assert page.evaluate(refused, server.url) == "io"


def test_a_browser_that_pins_a_key_takes_only_what_that_has_signed(tmp_path, origin, page):
    key, other = (redpoll.make_owner_key(tmp_path / name) for name in ("owner.key", "other.key"))
    devices = f'origins = ["{origin}"]\nsignature = "job.sig"'
    job = write_job(tmp_path, job_text(devices=devices))
    redpoll.sign(job, tmp_path / "owner.key")
    attempt = """([server, ownerKeys, call]) => deviceAt(server, {data, ownerKeys})[call]().then(
      (got) => got.accepted ?? got.version, (error) => error.message)"""
    with Server(tmp_path, job) as server:
        assert "foreign_signature" in page.evaluate(attempt, [server.url, other, "run"])
        server.job("rollback", "job", "--version", 0)  # as one that has declined sits its version out
        assert page.evaluate(attempt, [server.url, key, "run"]) == 2
        assert "unsigned" in page.evaluate(attempt, [server.url, key, "fetch"])
        server.job("publish", "job", "--version", 2, "--sign-key", tmp_path / "owner.key")
        assert page.evaluate(attempt, [server.url, key, "fetch"]) == 2
