"""The Swift package with a real server, through the programs of apps/. scripts/swift runs this."""

import contextlib
import datetime
import json
import os
import plistlib
import re
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import redpoll
from certificates import tls_flags, write_certificate
from command import ROOT, Command, write_points
from devices import Spoiler, cdn, proxy
from manual import block
from masking import Unmasker
from publishing import assert_weights, publish, served_weights
from serving import BINARY, Server, write_job
from text_models import byte_tokenizer, tiny_bert, tiny_llama, word_tokenizer

WORK = ROOT / "build-swift"
TEXTS = ["See you at eight?", "👩🏽\u200d💻 naïve 語", "zero\0inside", "The wise man says"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def app(name, *arguments):
    command = [WORK / "run", WORK / "apps/debug" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def client(**plan):
    Path("plan.json").write_text(json.dumps(plan))
    return json.loads(app("client", "plan.json"))


def points():
    return np.column_stack(write_points(Path("points.csv"), 40)).tolist()


def job(rounds=3, model="builtin:xor", more="", devices=""):
    federation = f"[federation]\nrounds = {rounds}\nconcurrency = 1\n"
    return write_job(
        Path.cwd(), f'model = "{model}"\n[devices]\naccess = "open"\n{devices}\n{federation}{more}'
    )


def simulated_hash(job_file, data):
    redpoll.simulate(job_file, data=data, out="run")
    return json.loads(Path("run/summary.json").read_text())["model_sha256"]


def arrays(rows):
    return np.float32(rows)[:, :2].copy(), np.int64(rows)[:, 2]


@pytest.mark.parametrize("kind", ["plain", "masked", "lossy network", "store"])
def test_a_served_job_ends_with_the_hash_of_its_simulation(tmp_path, kind):
    rows = points()
    with contextlib.ExitStack() as stack:
        if kind == "masked":
            unmasker = stack.enter_context(Unmasker(tmp_path))
            file = job(more=unmasker.table())
            file.write_text(file.read_text().replace("concurrency = 1", "concurrency = 2"))
            server = stack.enter_context(unmasker.server(tmp_path, file))
            Path("other.json").write_text(
                json.dumps({"server": server.url, "id": "other", "state": "other", "points": rows})
            )
            other = subprocess.Popen(
                [WORK / "run", WORK / "apps/debug/client", "other.json"], stdout=subprocess.DEVNULL
            )
            stack.callback(other.kill)
        else:
            server = stack.enter_context(Server(tmp_path, file := job()))
        spoiler = Spoiler()
        url = stack.enter_context(proxy(server.port, spoiler)) if kind == "lossy network" else server.url
        report = client(server=url, id="swift", points=rows, store="examples" if kind == "store" else None)
        served = server.status()["model_sha256"]
    assert (report["finished"], report["accepted"], report["steps"], report["ends"]) == (
        True,
        3,
        12,
        [1, 2, 3],
    )
    assert bool(spoiler.counts) == (kind == "lossy network")
    assert served == simulated_hash(
        file, dict.fromkeys(["swift", "other"][: 1 + (kind == "masked")], arrays(rows))
    )


def test_the_final_and_the_published_model_have_the_devices_private_layers(tmp_path):
    rows, file = points(), job()
    file.write_text('private = ["linear2.*"]\n' + file.read_text())
    own = dict(redpoll.simulate(file, data={"swift": arrays(rows)}).private_layers["swift"])
    with Server(tmp_path, file) as server:
        fetching = {"server": server.url, "id": "swift", "published": "fetch"}
        assert client(**fetching) == {}
        client(server=server.url, id="swift", points=rows)
        assert_weights(redpoll.load("kept.redpoll"), served_weights(server, 3) | own)
        publish(server, 1)
        assert client(**fetching) == {"version": 1, "new": True, "failed": False}
        expected = served_weights(server, 1) | own
    for how in ("fetch", "kept"):
        Path("published.redpoll").unlink()
        assert client(**fetching | {"published": how}) == {
            "version": 1,
            "new": False,
            "failed": how == "fetch",
        }
        assert_weights(redpoll.load("published.redpoll"), expected)
    assert client(**fetching, state="new")["error"].startswith("io: ")


@pytest.mark.parametrize("has_targets", [False, True])
def test_texts_train_and_are_answered_as_in_python(tmp_path, has_targets):
    if has_targets:
        model = redpoll.export(tiny_bert(id2label={0: "no", 1: "sí 👍"}), tokenizer=word_tokenizer())
    else:
        model = redpoll.export(tiny_llama(), tokenizer=byte_tokenizer())
    model.save("net.redpoll")
    targets = ["no", "sí 👍"] * 2 if has_targets else None
    with Server(tmp_path, file := job(2, "net.redpoll")) as server:
        assert client(server=server.url, id="swift", texts=TEXTS, targets=targets)["accepted"] == 2
        served = server.status()["model_sha256"]
    assert served == simulated_hash(file, {"swift": (TEXTS, targets) if has_targets else TEXTS})
    ours, theirs = client(model="net.redpoll", texts=TEXTS), model.predict(TEXTS, top_k=3)
    assert ours["values"] == theirs.values.tolist()
    assert ours["tokens"] == ([] if has_targets else theirs.tokens.tolist())
    np.testing.assert_allclose(ours["probabilities"], theirs.probabilities, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_kind_of_cell_is_answered_as_in_python(tmp_path):
    lines = [f"{n / 2},{n % 2 == 0},2024-01-{n + 1:02},{'ab'[n % 3 % 2]},{n * 10.5}\n" for n in range(20)]
    Path("table.csv").write_text("size,open,day,kind,price\n" + "".join(lines))
    command = Command(BINARY, tmp_path)
    width = re.search(r"float32\[(\d+)\]", command.text("inspect", "table.csv", "--label", "price"))[1]
    redpoll.export(nn.Linear(int(width), 1), (torch.randn(4, int(width)),), loss="mse").save("net.redpoll")
    settings = ["--set", "data.label=price", "--set", "data.standardize=true"]
    command.text("train", "net.redpoll", "--data", "table.csv", "--out", "trained.redpoll", *settings)
    model, day = redpoll.load("trained.redpoll"), datetime.datetime(2024, 1, 5, tzinfo=datetime.UTC)
    rows = [{"size": size, "open": size == 3, "day": day, "kind": "b"} for size in (3, 0.25, None)]
    ours = client(model="trained.redpoll", rows=[row | {"day": [day.timestamp()]} for row in rows])
    theirs = model.predict(rows)
    np.testing.assert_allclose(ours["values"], theirs.values, rtol=1e-12)
    assert ours["warnings"] == list(theirs.warnings) != []
    assert json.loads(ours["description"]) == model.description
    assert "'open'" in client(model="trained.redpoll", rows=[{"size": 1}])["error"]


@pytest.mark.parametrize("how", [{"cancelsAtAStep": True}, {"seconds": 2}])
def test_a_cancelled_run_and_one_that_is_out_of_time_give_the_task_back(tmp_path, how):
    with Server(tmp_path, job(more="[local]\nepochs = 1000000\n")) as server:
        report = client(server=server.url, points=points(), **how)
        status = server.status()
    assert report.get("error", report.get("reason")) == (
        "stopped" if "seconds" in how else "CancellationError"
    )
    assert (status["tasks"]["open"], status["tasks"]["returned"], status["updates"]) == (0, 1, 0)


def ask_to_wait(request, seconds):
    """Answers in the server's place, for a `proxy`."""
    request.wfile.write(b"HTTP/1.1 503 Busy\r\nRetry-After: %d\r\nContent-Length: 0\r\n\r\n" % seconds)
    return "drop request"


def limited_run(server, choose, seconds, **plan):
    with proxy(server.port, choose) as url:
        return client(server=url, points=points(), seconds=seconds, isPatient=True, **plan)


@pytest.mark.parametrize("outage", [(5.5, 8), (8.5, 99)], ids=["that passes", "at the end"])
def test_a_limited_run_keeps_its_end_for_the_last_upload(tmp_path, outage):
    uploads, times = set(), []

    def choose(request):
        times.append(time.monotonic())
        if request.command != "PUT":
            return None
        uploads.add(request.path)
        return "drop request" if outage[0] < times[-1] - times[0] < outage[1] else None

    with Server(tmp_path, job(1000)) as server:
        report = limited_run(server, choose, 10, sourceSeconds=0.2)
        status = server.status()
    assert report["accepted"] == status["updates"] == len(uploads) > 3
    assert (status["tasks"]["open"], times[-1] - times[0] < 10) == (0, True)


def test_limited_runs_on_a_lossy_network_lose_no_finished_update(tmp_path):
    spoiler, uploads = Spoiler(), set()

    def choose(request):
        if request.command == "PUT":
            uploads.add(request.path)
        return spoiler(request)

    with Server(tmp_path, job(1000)) as server:
        for _ in range(3):
            before = len(uploads)
            assert limited_run(server, choose, 8, sourceSeconds=0.1)["accepted"] == len(uploads) - before
        assert server.status()["updates"] == len(uploads) > 3


def test_an_upload_that_meets_silence_or_a_long_wait_is_tried_again_within_the_run(tmp_path):
    troubles = [
        lambda request: request.rfile.read(1) or "drop request",
        lambda request: ask_to_wait(request, 900),
    ]

    def choose(request):
        return troubles.pop(0)(request) if request.command == "PUT" and troubles else None

    with Server(tmp_path, job(1)) as server:
        assert limited_run(server, choose, 20)["accepted"] == server.status()["updates"] == 1
    assert troubles == []


def losing_the_first_decline(declines):
    def choose(request):
        if not request.path.endswith("/decline"):
            return None
        declines.append(request.path)
        return "drop request" if len(declines) == 1 else None

    return choose


def test_a_task_that_outlasts_the_run_is_given_back_though_the_first_try_is_lost(tmp_path):
    declines = []
    with Server(tmp_path, job()) as server:
        report = limited_run(server, losing_the_first_decline(declines), 8, sourceSeconds=100)
        assert (report["reason"], server.status()["tasks"]["returned"], len(declines)) == ("stopped", 1, 2)


def test_a_later_run_remembers_not_to_start_a_long_task_late(tmp_path):
    def run_after_a_wait(state):
        waits = [2]
        return limited_run(
            server, lambda request: waits and ask_to_wait(request, waits.pop()), 8, state=state
        )

    with Server(tmp_path, job(2)) as server:
        assert limited_run(server, lambda _: None, 8, state="slow", sourceSeconds=4)["accepted"] == 1
        slow, new = run_after_a_wait("slow"), run_after_a_wait("new")
    assert (slow["reason"], slow["accepted"], new["accepted"]) == ("offline", 0, 1)


def test_runs_of_one_task_are_one_device_which_says_what_it_is(tmp_path):
    require = 'require = {platform = "linux", app_version = "7"}'
    with Server(tmp_path, job(devices=require)) as server:
        for _ in range(2):
            report = client(server=server.url, points=points(), once=True)
            assert (report["finished"], report["accepted"]) == (False, 1)
        status = server.status()
    assert (status["enrolled_devices"], status["updates"]) == (1, 2)


def test_held_out_examples_score_the_model(tmp_path):
    with Server(tmp_path, job(2, more="[evaluation]\ndevices = 1\nevery = 1\n")) as server:
        report = client(server=server.url, points=points(), hasHeldOut=True)
        assert report["accepted"] > server.status()["updates"] == 2


@pytest.mark.parametrize("seconds", [None, 60])
def test_a_fault_of_the_data_ends_the_run_and_stays_on_the_device(tmp_path, seconds):
    with Server(tmp_path, job()) as server, proxy(server.port, losing_the_first_decline([])) as url:
        assert client(server=url, state="a", sourceThrows=True, seconds=seconds) == {"error": "SecretError"}
        told = json.dumps(server.status()) + server.log_file.read_text()
    assert ("declined" in told, "Secret" in told) == (True, False)


@pytest.mark.parametrize("data", [{}, {"points": []}, {"rows": []}, {"texts": []}, {"store": "examples"}])
def test_a_device_without_examples_declines_for_want_of_data(tmp_path, data):
    with Server(tmp_path, job()) as server:
        assert "examples" in client(server=server.url, **data)["error"]
        assert "no_data" in json.dumps(server.status())


def test_a_base_comes_from_its_own_host_without_a_credential(tmp_path):
    net = nn.Sequential(nn.Linear(2, 600), nn.Linear(600, 600), nn.Linear(600, 2))
    model = redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", trainable=["2.*"])
    for name in ("net.redpoll", "net.base"):
        model.save(name)
    base = Path("net.base").read_bytes()
    with (
        cdn(base) as (url, seen),
        Server(tmp_path, job(1, "net.redpoll", devices=f'base_url = "{url}"')) as server,
    ):
        assert client(server=server.url, points=points())["finished"]
        assert server.status()["bytes_down"] < len(base)
    assert seen
    assert all("authorization" not in headers for _, headers in seen)


def test_a_wrong_token_ends_the_run(tmp_path):
    with Server(tmp_path, write_job(tmp_path, 'model = "builtin:xor"')) as server:
        assert "refused this device's token" in client(server=server.url, token="wrong", seconds=10)["error"]


def test_an_unknown_certificate_ends_the_run(tmp_path):
    trusting = write_certificate(tmp_path)
    with Server(tmp_path, job(), *tls_flags(tmp_path), tls=trusting) as server:
        assert "certificate is refused" in client(server=server.url, seconds=10)["error"]


@contextlib.contextmanager
def mock(answer):
    """A server that does `answer(handler)`. Gives its URL, and the paths that it was asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.suppress(ConnectionError):
                answer(self)

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{host.server_port}", paths
        finally:
            host.shutdown()


@pytest.mark.parametrize("status", [302, 307])
def test_no_redirect_is_followed(status):
    def redirect(handler):
        handler.wfile.write(
            f"HTTP/1.1 {status} Moved\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n".encode()
        )

    with mock(redirect) as (url, paths):
        assert str(status) in client(server=url, seconds=20)["error"]
    assert set(paths) == {"/v1/jobs/job/enrol"}


@pytest.mark.parametrize("scheme", ["Bearer", "Basic"])
def test_a_refused_token_ends_the_run(scheme):
    def refuse(handler):
        head = f'HTTP/1.1 401 No\r\nWWW-Authenticate: {scheme} realm="redpoll"\r\nConnection: close\r\n\r\n'
        handler.wfile.write(head.encode() + b'{"error": {"reason": "unauthorized", "message": "wrong"}}')

    with mock(refuse) as (url, _):
        assert "refused this device's token" in client(server=url, seconds=10)["error"]


def test_a_reply_without_end_is_cut():
    def flood(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(2000):
            handler.wfile.write(bytes(1 << 16))
        whole.set()

    whole = threading.Event()
    with mock(flood) as (url, _):
        report = client(server=url, once=True)
    assert (report["reason"], "has more than" in report["log"][-1], whole.is_set()) == (
        "offline",
        True,
        False,
    )


def test_plain_http_goes_through_no_proxy(tmp_path, monkeypatch):
    with mock(lambda _: None) as (url, paths), Server(tmp_path, job(1)) as server:
        monkeypatch.setenv("http_proxy", url)
        assert "add 127.0.0.1 to no_proxy" in client(server=server.url, points=points(), seconds=10)["error"]
        monkeypatch.setenv("no_proxy", "localhost, 127.0.0.1")
        assert client(server=server.url, points=points(), seconds=10)["finished"]
    assert paths == []


def test_the_guide_to_swift_can_be_followed(tmp_path):
    for piece in ("random.seed", "redpoll.export"):
        exec(block("tutorial.md", piece), {})
    file = write_job(tmp_path, block("tutorial.md", "[federation]"))
    with Server(
        tmp_path, file, "--set", "federation.concurrency=1", "--set", "federation.rounds=2"
    ) as server:
        printed = app("guide", server.url, server.token("trips")).splitlines()
    assert [line.split()[0] for line in printed] == ["loss", "loss", "accepted", "stored", "bicycle"]


# Apple's "required reason" APIs that C, C++ or this package could call, by their category.
REQUIRED_REASON = {
    "FileTimestamp": r"[fl]?stat(at)?(64)?|f?getattrlist\w*|\w*(creation|[mM]odification)Date\w*",
    "DiskSpace": r"f?statv?fs(64)?|volume\w+Capacity\w*|system(Free)?Size",
    "SystemBootTime": r"mach_absolute_time|systemUptime",
    "UserDefaults": r"UserDefaults",
    "ActiveKeyboards": r"activeInputModes",
}


def test_the_privacy_manifest_declares_what_is_called_and_no_more():
    package = ROOT / "bindings/swift/Sources/Redpoll"
    imported = subprocess.check_output(["nm", "-Du", WORK / "prefix/lib/libredpoll.so"], text=True)
    # Calls that only Apple's systems compile are not among those imports.
    apple = [text for path in (ROOT / "src/base").rglob("*.cpp") if "__APPLE__" in (text := path.read_text())]
    words = set(
        re.findall(r"\w+", imported + "".join(apple + [path.read_text() for path in package.glob("*.swift")]))
    )
    used = {
        name for name, calls in REQUIRED_REASON.items() if any(re.fullmatch(calls, word) for word in words)
    }
    manifest = plistlib.loads((package / "PrivacyInfo.xcprivacy").read_bytes())
    declared = {entry["NSPrivacyAccessedAPIType"] for entry in manifest["NSPrivacyAccessedAPITypes"]}
    assert declared == {f"NSPrivacyAccessedAPICategory{name}" for name in used}
