"""The browser's library in Chromium, and devices of every language in one job."""

import os
import re
import subprocess
import sys
import threading
import zlib
from urllib.parse import urlsplit

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from safetensors.numpy import load_file
from torch import nn

import redpoll
from browser import LIBRARY, chromium, site, watched_page
from command import KOTLIN_CLASSES, ROOT, Command, settings, write_points
from devices import cdn, proxy
from masking import Unmasker
from serving import Server, wait_for, write_job

START = """async () => {
  Object.assign(window, await import("./redpoll/index.js"));
  window.examplesOf = (rows) => ({
    inputs: [{shape: [rows.length, 2], data: Float32Array.from(rows.flatMap(([a, b]) => [a, b]))}],
    labels: [{shape: [rows.length], data: Int32Array.from(rows, (row) => row[2])}],
  });
  window.join = ({rows, ...options}, signal) =>
    new Device({job: "job", data: () => examplesOf(rows), ...options}).run(signal);
  window.failureOf = (promise) =>
    promise.then(() => "no failure", (error) => `${error.kind}: ${error.message}`);
}"""
PYTHON_DEVICE = """
import sys, numpy as np, redpoll.device as device
url, job, table, state, name = sys.argv[1:]
rows = np.loadtxt(table, delimiter=",", dtype=np.float32)
device.run(url, job, (rows[:, :2].copy(), rows[:, 2].astype(np.int64)), device_id=name)
"""
PICTURE = "() => document.querySelector('canvas').toDataURL()"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "redpoll").symlink_to(LIBRARY)
    with site(folder) as url:
        yield url


def tab_of(context, origin):
    page = context.new_page()
    page.goto(origin)
    page.evaluate(START)
    return page


@pytest.fixture
def page(browser, origin):
    with browser.new_context() as context:
        yield tab_of(context, origin)


def job_text(origin, rounds=2, devices=1, epochs=1):
    federation = f"[federation]\nrounds = {rounds}\nconcurrency = {devices}\n[local]\nepochs = {epochs}\n"
    return f'model = "builtin:xor"\n[devices]\naccess = "open"\norigins = ["{origin}"]\n{federation}'


def rows_of(folder, seed=0, count=40):
    points, labels = write_points(folder / "headed.csv", count, seed)
    (folder / f"{seed}.csv").write_text((folder / "headed.csv").read_text().partition("\n")[2])
    return np.column_stack([points, labels]).tolist()


def test_the_module_is_small():
    assert len(zlib.compress((LIBRARY / "redpoll.wasm").read_bytes())) <= 1_050_000
    assert len(zlib.compress((ROOT / "build-wasm/without-tokenizer/redpoll.wasm").read_bytes())) <= 800_000


@pytest.mark.parametrize("kind", ["plain", "masked", "masked and packed", "top-k"])
def test_a_job_with_every_language_gives_the_native_model(tmp_path, page, origin, kind):
    rows = [rows_of(tmp_path, seed) for seed in range(4)]
    packing = {
        "masked and packed": '[compression]\nupload = "int8"\nrange = 0.5\ndownload = "fp16"\n',
        "top-k": '[compression]\nupload = "topk"\nkeep = 0.5\n',
    }
    with Unmasker(tmp_path) as unmasker:
        text = job_text(origin, 3, 4) + packing.get(kind, "") + (unmasker.table() if "masked" in kind else "")
        job = write_job(tmp_path, text)
        with unmasker.server(tmp_path, job) as server:
            commands = [
                [ROOT / "build/examples/c-app/c-app"],
                [sys.executable, "-c", PYTHON_DEVICE],
                ["java", "-cp", KOTLIN_CLASSES, "redpoll.PointsKt"],
            ]
            names = ["", "python", "kotlin"]
            started = [
                subprocess.Popen(
                    [*command, server.url, "job", f"{number}.csv", f"state{number}", *filter(None, [name])],
                    cwd=tmp_path,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                for number, (command, name) in enumerate(zip(commands, names, strict=True))
            ]
            try:
                assert (
                    page.evaluate(
                        "(options) => join(options)", {"server": server.url, "id": "browser", "rows": rows[3]}
                    )["accepted"]
                    == 3
                )
                printed = [process.communicate(timeout=120)[0] for process in started]
            finally:
                for process in started:
                    process.kill()
            assert [process.returncode for process in started] == [0, 0, 0]
            server.job("download", "job", "--out", tmp_path / "served.safetensors")
            assert server.status()["updates"] == 12
    ids = [printed[0].partition(":")[0], "python", "kotlin", "browser"]
    arrays = map(np.array, rows)
    data = {
        name: (np.float32(one[:, :2]), np.int64(one[:, 2])) for name, one in zip(ids, arrays, strict=True)
    }
    native = redpoll.simulate(job, data=data).state_dict()
    # Where numbers are rounded by chance, a last bit can move one of them by a whole step.
    tolerance = 2e-3 if kind in packing else 1e-6
    for name, served in load_file(tmp_path / "served.safetensors").items():
        np.testing.assert_allclose(served, native[name], atol=tolerance)


@pytest.mark.parametrize("has_cdn", [False, True])
def test_every_language_fetches_a_base_once_for_two_jobs(tmp_path, page, origin, has_cdn):
    rows = rows_of(tmp_path)
    net = nn.Sequential(nn.Linear(2, 600), nn.Linear(600, 600), nn.Linear(600, 2))
    model = redpoll.export(net, (torch.randn(4, 2),), loss="cross_entropy", trainable=["2.*"])
    for name in ("net.redpoll", "net.base"):
        model.save(tmp_path / name)
    base = (tmp_path / "net.base").read_bytes()
    job = write_job(tmp_path, job_text(origin, 1).replace("builtin:xor", "net.redpoll"))
    commands = {
        "c": lambda *where: [ROOT / "build/examples/c-app/c-app", *where],
        "kotlin": lambda *where: ["java", "-cp", KOTLIN_CLASSES, "redpoll.PointsKt", *where, "kotlin"],
    }
    with cdn(base) as (url, seen), Server(tmp_path) as server:
        for language in ("c", "kotlin", "browser"):
            for name in (f"{language}-1", f"{language}-2"):
                seen.clear()
                server.job(
                    "submit", job, *settings(name=name, **({"devices": {"base_url": url}} if has_cdn else {}))
                )
                if language == "browser":
                    page.evaluate(
                        "(options) => join(options)", {"server": server.url, "job": name, "rows": rows}
                    )
                else:
                    subprocess.run(
                        commands[language](server.url, name, "0.csv", language), cwd=tmp_path, check=True
                    )
                status, is_first = server.status(name), name.endswith("1")
                assert status["status"] == "finished"
                assert (status["bytes_down"] > len(base), bool(seen)) == (
                    is_first and not has_cdn,
                    is_first and has_cdn,
                )
                assert all("authorization" not in headers for _, headers in seen)


class Mixed(nn.Module):
    """With a layer for each family of kernels."""

    def __init__(self):
        super().__init__()
        self.vision = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1),
            nn.BatchNorm2d(6),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 6, 3, groups=6),
            nn.SiLU(),
        )
        self.recurrent = nn.LSTM(9, 8, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(8, 2, 10, 0.1, "gelu", batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.attention(self.recurrent(self.vision(x).flatten(2))[0]).mean(1))


def test_an_update_in_the_browser_is_the_native_one_for_every_kind_of_layer(tmp_path, page, origin):
    torch.manual_seed(0)
    x, y = torch.randn(23, 3, 10, 10), torch.arange(23) % 3
    redpoll.export(Mixed(), (x,), loss="cross_entropy").save(tmp_path / "net.redpoll")
    job = write_job(tmp_path, job_text(origin, 1).replace("builtin:xor", "net.redpoll"))
    script = """([server, x, y]) => new Device({server, job: "job", id: "one", data: () => ({
      inputs: [{shape: [23, 3, 10, 10], data: Float32Array.from(x)}],
      labels: [{shape: [23], data: Int32Array.from(y)}],
    })}).run()"""
    with Server(tmp_path, job) as server:
        page.evaluate(script, [server.url, x.flatten().tolist(), y.tolist()])
        server.job("download", "job", "--out", tmp_path / "served.safetensors")
    native = redpoll.simulate(job, data={"one": (x, y)}).state_dict()
    for name, served in load_file(tmp_path / "served.safetensors").items():
        np.testing.assert_allclose(served, native[name], atol=1e-5)


def test_a_model_learns_alone_and_normalises_as_in_training(tmp_path, page, redpoll_command):
    rows = np.array(rows_of(tmp_path, count=200)) * [50, 50, 1] + [1000, 0, 0]
    np.savetxt(tmp_path / "far.csv", rows, "%g", ",")
    cli = Command(redpoll_command, tmp_path)
    cli.json(
        "train", "builtin:xor", "--data", "far.csv", "--out", "one.redpoll", "--set", "data.standardize=true"
    )
    script = """async ([file, rows]) => {
      const model = await Model.load(Uint8Array.from(file));
      let steps = 0;
      await model.train(examplesOf(rows), {epochs: 20, learningRate: 0.5, onStep: () => steps++});
      const copy = await Model.load(await model.save());
      const [{data}] = await copy.predict(examplesOf(rows).inputs[0]);
      const wrong = await failureOf(model.predict({shape: [1, 3], data: new Float32Array(3)}));
      model.close();
      const damaged = await failureOf(Model.load(new Uint8Array(99)));
      return [steps, [...data], wrong, await failureOf(model.save()), damaged];
    }"""
    steps, scores, wrong, closed, damaged = page.evaluate(
        script, [list((tmp_path / "one.redpoll").read_bytes()), rows.tolist()]
    )
    assert steps == 400
    assert np.mean(np.reshape(scores, (-1, 2)).argmax(1) == rows[:, 2]) > 0.95
    assert (closed, wrong[:8]) == ("invalid: the model is closed", "invalid:")
    assert re.match("invalid|unsupported", damaged)


def test_the_data_sources_exception_reaches_the_app(tmp_path, page, origin):
    script = """(server) => {
      const own = new RangeError("diary.csv is locked");
      return new Device({server, job: "job", data: () => Promise.reject(own)}).run()
        .catch((error) => error === own);
    }"""
    with Server(tmp_path, write_job(tmp_path, job_text(origin))) as server:
        assert page.evaluate(script, server.url) is True
        status = server.status()
    assert status["funnel"]["declined_failed"] == 1
    assert "diary" not in str(status)


def test_a_tab_that_is_closed_or_aborted_gives_its_task_back_and_the_page_answers_meanwhile(
    tmp_path, page, origin
):
    options = {"rows": rows_of(tmp_path, count=2000)}
    start = """(options) => new Promise((resolve) =>
      join({...options, onEvent: (event) => event.type === "step" && resolve()}))"""
    with Server(tmp_path, write_job(tmp_path, job_text(origin, epochs=100_000))) as server:
        options["server"] = server.url
        page.evaluate(start, options)
        page.evaluate("async () => { for (let i = 0; i < 5; i++) await new Promise(requestAnimationFrame) }")
        other = tab_of(page.context, origin)
        assert "another tab" in other.evaluate("(options) => failureOf(join(options))", options)
        assert server.status()["updates"] == 0
        page.close()
        wait_for(lambda: server.status()["tasks"]["returned"] == 1)
        leave = """(options) => {
          const leaving = new AbortController();
          const onEvent = (event) => event.type === "step" && leaving.abort("enough");
          return join({...options, onEvent}, leaving.signal).catch((reason) => reason);
        }"""
        assert other.evaluate(leave, options) == "enough"
        wait_for(lambda: server.status()["tasks"]["returned"] == 2)
        assert (server.status()["enrolled_devices"], server.status()["tasks"]["open"]) == (1, 0)


def test_leaving_during_a_check_in_gives_the_task_back(tmp_path, page, origin):
    offered, has_left = threading.Event(), threading.Event()

    def choose(request):
        if request.command != "POST" or not request.path.endswith("/check-in") or offered.is_set():
            return None
        server.request("POST", request.path, {}, request.headers["Authorization"].removeprefix("Bearer "))
        offered.set()
        has_left.wait(60)
        return "drop request"

    start = """(server) => {
      window.leaving = new AbortController();
      window.ended = join({server, rows: []}, leaving.signal).catch((reason) => reason);
    }"""
    with Server(tmp_path, write_job(tmp_path, job_text(origin))) as server, proxy(server.port, choose) as url:
        page.evaluate(start, url)
        assert offered.wait(60)
        assert page.evaluate("() => (leaving.abort('enough'), ended)") == "enough"
        has_left.set()
        tasks = server.status()["tasks"]
    assert (tasks["open"], tasks["returned"]) == (0, 1)


def test_plain_http_beyond_loopback_is_refused(page):
    options = {"server": "http://server.invalid", "rows": []}
    failure = page.evaluate("(options) => failureOf(join(options))", options)
    assert failure.startswith("invalid: plain HTTP beyond loopback")
    # When it is allowed, the run goes on to its next check, which fails without a connection.
    options |= {"allowPlainHttp": True, "job": ""}
    assert "name of a job" in page.evaluate("(options) => failureOf(join(options))", options)


# Each is the source of some options in plain JavaScript, and a part of their error.
BAD_DEVICE_OPTIONS = {
    "{maxClipNrom: 1}": "unknown option 'maxClipNrom'; did you mean 'maxClipNorm'?",
    "{max_clip_norm: 1}": "did you mean 'maxClipNorm'?",
    "{unmaskerkey: undefined}": "did you mean 'unmaskerKey'?",
    "{maytrain: () => false}": "did you mean 'mayTrain'?",
    "{jobTimeout: 5}": "did you mean 'jobTimeoutMs'?",
    "{privacy: {maxClipNorm: 1}}": "unknown option 'privacy'",
    "{protocol: 'flare'}": "unknown option 'protocol'",
    "{maxClipNorm: '1'}": "maxClipNorm must be a number",
    "{maxClipNorm: 0}": "maxClipNorm must be above 0",
    "{maxClipNorm: NaN}": "maxClipNorm cannot be 'NaN'",
    "{maxClipNorm: null}": "maxClipNorm cannot be 'null'",
    "{unmaskerKey: ''}": "unmaskerKey must be some text",
    "{unmaskerKey: new Uint8Array(32)}": "unmaskerKey cannot be",
    "{minThreshold: 2.5}": "minThreshold must be a whole number",
    "{keepsModel: 'no'}": "keepsModel must be true or false",
    "{serverTimeoutMs: -1}": "serverTimeoutMs must be at least 0",
    "{allowPlainHttp: 'no'}": "allowPlainHttp must be a boolean",
    "{mayTrain: false}": "mayTrain must be a function",
    "{data: undefined}": "needs the option data",
    "{info: {os: 17}}": "info must have text for 'os'",
    "{info: new Map([['os', '17']])}": "info cannot be",
    "new (class { get maxClipNorm() { return -1 } })()": "maxClipNorm must be above 0",
}
BAD_TRAINING_OPTIONS = {
    "{learningrate: 1}": "did you mean 'learningRate'?",
    "{onstep() {}}": "did you mean 'onStep'?",
    "{epochs: '3'}": "epochs must be a whole number",
    "{seed: 'x'}": "seed must be a whole number",
    "{optimizer: 'lion'}": "optimizer must be 'sgd', 'adam' or 'adamw'",
    "{optimizer: 'adam', momentum: 0.9}": "momentum has no effect",
    "3": "options must be an object",
}


def test_an_unknown_or_mistyped_option_is_an_error_before_any_request(tmp_path, page, origin):
    with Server(tmp_path, write_job(tmp_path, job_text(origin))) as server:
        for options, part in BAD_DEVICE_OPTIONS.items():
            script = f"""(server) => {{
              const options = {options};
              const given = Object.assign(options, {{server, job: "job", data: () => {{}}, ...options}});
              return failureOf(new Device(given).run());
            }}"""
            failure = page.evaluate(script, server.url)
            assert (failure[:8], part in failure) == ("invalid:", True), failure
        assert server.status()["enrolled_devices"] == 0


def test_training_takes_the_cores_options_and_refuses_others(tmp_path, page):
    rows = rows_of(tmp_path)
    page.evaluate("async (rows) => { window.model = await Model.builtin('xor'); window.rows = rows }", rows)
    for options, part in BAD_TRAINING_OPTIONS.items():
        assert part in page.evaluate(f"() => failureOf(model.train(examplesOf(rows), {options}))")
    assert "have inputs, label" in page.evaluate("() => failureOf(model.train({inputs: [], label: []}))")
    script = """async () => {
      const adam = {optimizer: "adam", learningRate: 0.3, beta2: 0.5, amsgrad: true, weightDecay: 0.1};
      await model.train(examplesOf(rows), {...adam, shuffle: false, batchSize: 4});
      return [...await model.save()];
    }"""
    (tmp_path / "trained.redpoll").write_bytes(bytes(page.evaluate(script)))
    adam = redpoll.Adam(lr=0.3, betas=(0.9, 0.5), amsgrad=True, weight_decay=0.1)
    trainer = redpoll.Trainer(redpoll.load("builtin:xor"), adam)
    for batch in np.split(np.array(rows), 10):
        trainer.step(np.float32(batch[:, :2]), np.int64(batch[:, 2]))
    for name, trained in redpoll.load(tmp_path / "trained.redpoll").state_dict().items():
        np.testing.assert_allclose(trained, trainer.state_dict()[name], atol=1e-4)


@pytest.mark.parametrize(
    ("frozen", "precision", "tolerance"),
    [
        ("int8", "mixed", 0.02),
        ("int4", "mixed", 0.02),
        ("int4", "float32", 1e-4),
        ("bfloat16", "mixed", 1e-4),
    ],
)
def test_the_browsers_products_with_reduced_weights_agree_with_pytorch(
    tmp_path, page, frozen, precision, tolerance
):
    torch.manual_seed(0)
    hidden = nn.Linear(120, 190).requires_grad_(False)
    net = nn.Sequential(nn.Linear(2, 120), nn.Tanh(), hidden, nn.Tanh(), nn.Linear(190, 2))
    model = redpoll.export(net, torch.randn(4, 2), loss="cross_entropy", frozen=frozen)
    model.save(tmp_path / "model.redpoll")
    rows = rows_of(tmp_path)
    script = """async ([bytes, rows, precision]) => {
      const model = await Model.load(new Uint8Array(bytes));
      await model.train(examplesOf(rows), {learningRate: 1, batchSize: rows.length, precision});
      return [...await model.save()];
    }"""
    saved = page.evaluate(script, [list((tmp_path / "model.redpoll").read_bytes()), rows, precision])
    (tmp_path / "trained.redpoll").write_bytes(bytes(saved))
    trained = redpoll.load(tmp_path / "trained.redpoll").state_dict()

    net.load_state_dict({name: torch.from_numpy(value) for name, value in model.state_dict().items()})
    table = torch.tensor(rows, dtype=torch.float32)
    nn.functional.cross_entropy(net(table[:, :2]), table[:, 2].long()).backward()
    for name in ("0.weight", "4.weight"):
        weight = net.get_parameter(name)
        gradient = weight.detach() - torch.from_numpy(trained[name])
        assert (gradient - weight.grad).norm() < tolerance * weight.grad.norm(), name


def test_each_library_declares_every_option_of_the_core(page):
    script = """async () => [
      await failureOf(join({zzzzzzzzzzzz: 1})),
      await failureOf((await Model.builtin("xor")).train([], {zzzzzzzzzzzz: 1})),
    ]"""
    listed = [set(failure.split("there are ")[1].split(", ")) for failure in page.evaluate(script)]
    for names, stem in zip(listed, ("Device", "Model"), strict=True):
        typescript = (ROOT / f"bindings/js/src/{stem.lower()}.ts").read_text()
        assert names <= set(re.findall(r"(?m)^  (\w+)\??:", typescript))
        kotlin = (ROOT / f"bindings/kotlin/src/main/kotlin/redpoll/{stem}.kt").read_text()
        on_page = {"server", "allowPlainHttp", "data", "heldOut", "mayTrain", "onEvent", "onStep"}
        assert names - on_page == set(re.findall(r'(?m)^ +"(\w+)" to \1\b', kotlin)) - {"bundledBase"}
        options = "Device" if stem == "Device" else "Train"
        swift = (ROOT / f"bindings/swift/Sources/Redpoll/{options}Options.swift").read_text()
        declared = (
            set(re.findall(r"public var (\w+)", swift))
            - on_page
            - {"stateFolder", "bundledBase", "freshToken"}
        )
        assert {name.removesuffix("Ms") for name in names - on_page} == declared
        passed_on = re.findall(r'(?m)^ +"\w+": (.*)', swift)
        assert declared - {"seed"} <= set(re.findall(r"\w+", " ".join(passed_on)))


def test_two_tabs_in_two_jobs_share_one_budget(tmp_path, page, origin):
    """One turn costs an epsilon of 0.93, two 1.36, and three 1.70."""
    privacy = "[privacy]\nclip_norm = 1\ndelta = 1e-5\nnoise_multiplier = 4\nmax_participations = 1\n"
    jobs = [
        write_job(tmp_path, f'name = "{name}"\nseed = {seed}\n{job_text(origin, 1)}{privacy}', f"{name}.toml")
        for seed, name in enumerate("abc")
    ]
    with Server(tmp_path, *jobs) as server:
        options = {"server": server.url, "rows": rows_of(tmp_path), "maxEpsilon": 1.5, "delta": 1e-5}
        tabs = {name: tab_of(page.context, origin) for name in "abc"}
        for name, tab in tabs.items():
            tab.evaluate("(options) => void (window.outcome = join(options))", options | {"job": name})
        outcomes = [tab.evaluate("() => outcome") for tab in tabs.values()]
    assert sorted(one["reason"] for one in outcomes) == ["finished", "finished", "privacy_limit"]
    (stopped,) = (one for one in outcomes if not one["accepted"])
    assert (stopped["turns"], stopped["epsilon"]) == (2, pytest.approx(1.356, abs=0.01))


def test_the_timeouts_and_the_failure_limit_end_a_run(tmp_path, page, origin):
    fails = "(options) => failureOf(join({rows: [], longestWaitMs: 20, ...options}))"
    recovers = """([server, rows]) => {
      let calls = 0;
      const data = () => (++calls === 1 ? Promise.reject(new Error("locked")) : examplesOf(rows));
      return join({server, data, failureLimit: 2, longestWaitMs: 20});
    }"""
    job = job_text(origin).replace("[local]", 'deadline = "2s"\n[local]')
    with Server(tmp_path, write_job(tmp_path, job)) as server:
        options = {"server": server.url, "job": "other", "jobTimeoutMs": 1}
        assert page.evaluate(fails, options) == "not_found: the server has no job 'other'"
        with proxy(server.port, lambda _: "drop request") as url:
            assert page.evaluate(fails, {"server": url, "serverTimeoutMs": 1}).startswith("io:")
        outcome = page.evaluate(recovers, [server.url, rows_of(tmp_path)])
    assert (outcome["finished"], outcome["declined"], outcome["accepted"]) == (True, 1, 2)


def test_a_device_trains_only_while_its_conditions_hold(tmp_path, page, origin):
    waits = "(server) => new Device({server, job: 'job', data() {}, mayTrain: async () => false}).runOnce()"
    throws = """(server) => {
      const own = new RangeError("no battery");
      return join({server, mayTrain() { throw own }}).catch((error) => error === own);
    }"""
    # The second task has so many examples that it is still in training when the conditions fail.
    pauses = """async ([server, rows]) => {
      let [isIdle, calls] = [true, 0];
      const trail = [];
      const data = () => examplesOf(++calls === 2 ? Array(5000).fill(rows).flat() : rows);
      const onEvent = ({type, reason, tasks}) => {
        if (type === "step" && calls === 2 && trail.length === 1) isIdle = false;
        if (type === "task_ended") trail.push(tasks);
        if (reason === "conditions") isIdle = Boolean(trail.push(reason));
      };
      const {accepted} = await join({server, data, onEvent, mayTrain: () => isIdle, longestWaitMs: 20});
      return [accepted, calls, trail];
    }"""
    job = job_text(origin, epochs=20) + "batch_size = 200000\n"
    with Server(tmp_path, write_job(tmp_path, job)) as server:
        outcome = page.evaluate(waits, server.url)
        assert (outcome["reason"], outcome["retryAfterMs"] > 0) == ("conditions", True)
        assert page.evaluate(throws, server.url) is True
        assert server.status()["enrolled_devices"] == 0
        assert page.evaluate(pauses, [server.url, rows_of(tmp_path)]) == [2, 3, [1, "conditions", 2]]
        assert server.status()["tasks"]["returned"] == 1


def test_the_c_example_refuses_plain_http_beyond_loopback(tmp_path):
    rows_of(tmp_path)
    command = [ROOT / "build/examples/c-app/c-app", "http://server.invalid", "job", "0.csv", "state"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30, check=False)
    assert (done.returncode, "plain HTTP beyond loopback" in done.stderr) == (1, True)


def test_a_page_that_the_job_does_not_list_is_refused(tmp_path, page, origin, redpoll_command):
    script = """(server) => new Promise((resolve) => new Device({server, job: "job", data: () => undefined,
      onEvent: (event) => event.severity === "warning" && resolve(event.message)}).run())"""
    job = write_job(tmp_path, job_text("https://app.example.org"))
    with Server(tmp_path, job) as server:
        assert f"devices.origins may lack {origin}" in page.evaluate(script, server.url)
        assert (
            server.request("POST", "/v1/jobs/job/enrol", {"device": "a"}, headers={"Origin": origin}).status
            == 403
        )
        assert server.status()["enrolled_devices"] == 0
    Command(redpoll_command, tmp_path).refuses(
        "check", job, "--set", f"devices.origins={origin}/", saying=["closing slash"]
    )


def test_the_example_page_learns_the_visitors_dots(browser, redpoll_command):
    environment = os.environ | {"REDPOLL_BINARY": str(redpoll_command)}
    with subprocess.Popen(
        ROOT / "examples/browser/run", stdout=subprocess.PIPE, text=True, env=environment
    ) as example:
        try:
            url = example.stdout.readline().split()[-1]
            assert urlsplit(url).hostname == "127.0.0.1"
            page = watched_page(browser)
            page.goto(url)
            for colour, x in (("Blue", 60), ("Orange", 400)):
                page.get_by_label(colour, exact=True).check()
                for y in (50, 200, 350):
                    page.locator("canvas").click(position={"x": x, "y": y})
            picture = page.evaluate(PICTURE)
            page.reload()
            assert page.evaluate(PICTURE) == picture
            page.get_by_role("button", name="Join the job").click()
            first = wait_for(lambda: re.search(r"gets (\d)", page.locator("#score").inner_text()))
            expect(page.locator("#score")).to_contain_text("gets 6 of your 6")
            assert int(first[1]) < 6
            server, token = re.search(r"(http\S+), with the token (\S+)", example.stdout.readline()).groups()
            pause = [redpoll_command, "job", "pause", "dots", "--server", server]
            subprocess.run(pause, env=environment | {"REDPOLL_ADMIN_TOKEN": token}, check=True)
            expect(page.get_by_role("status")).to_contain_text("The job is paused")
            page.get_by_role("button", name="Leave").click()
            expect(page.get_by_role("button", name="Join the job")).to_be_visible()
            page.get_by_role("button", name="Clear").click()
            page.reload()
            expect(page.get_by_role("status")).to_have_text("Add at least one dot.")
            assert page.problems == []
        finally:
            example.terminate()
