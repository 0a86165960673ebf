"""The browser's library in Firefox and WebKitGTK. Chromium has test_sdks.py."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import redpoll
from browser import LIBRARY
from command import write_points
from masking import Unmasker
from serving import Server, wait_for, write_job
from stock_browsers import JOIN, firefox, page_in, webkit
from text_models import byte_tokenizer, tiny_llama

pytestmark = pytest.mark.slow

TEXTS = ["See you at eight?", "👩🏽\u200d💻 naïve 語"]
IN_A_TAB_THAT_CLOSES = """async ([script, argument]) => {
  const tab = open("/redpoll/");
  while (tab.location.pathname !== "/redpoll/" || tab.document.readyState !== "complete") {
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  await tab.eval(script)(argument);
  tab.close();
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("site")
    (made / "redpoll").symlink_to(LIBRARY)
    redpoll.export(tiny_llama(), tokenizer=byte_tokenizer()).save(made / "words.redpoll")
    return made


@pytest.fixture(scope="module", params=[firefox, webkit])
def page(request, folder, tmp_path_factory):
    with page_in(request.param, folder, tmp_path_factory.mktemp("home")) as opened:
        yield opened


def job_of(folder, page, rest):
    devices = f'[devices]\naccess = "open"\norigins = ["{page.origin}"]\n'
    return write_job(folder, f'model = "builtin:xor"\n{devices}{rest}')


def test_it_tokenises_predicts_and_trains_as_python_does(page, folder):
    script = """async (texts) => {
      const {Model} = await import("/redpoll/index.js");
      const model = await Model.load(await (await fetch("words.redpoll")).arrayBuffer());
      const results = [await model.tokenize(texts), (await model.predict(texts)).tokens];
      results.push(await model.train(texts), await model.train(texts));
      const damaged = await Model.load(new Uint8Array(99)).catch((error) => error.kind);
      model.close();
      return [...results, damaged];
    }"""
    ids, tokens, first, second, damaged = page.evaluate(script, TEXTS)
    model = redpoll.load(folder / "words.redpoll")
    assert ids == byte_tokenizer()(TEXTS)["input_ids"]
    assert tokens == model.predict(TEXTS).tokens.tolist()
    native = redpoll.simulate({"federation.rounds": 1}, model=model, data={"only": TEXTS})
    assert first == pytest.approx(native.train_loss, rel=1e-4)
    assert second < first
    assert damaged in ("invalid", "unsupported")


def test_it_finishes_a_masked_job_and_keeps_its_identity_through_a_reload(page, tmp_path):
    data = [write_points(tmp_path / "points.csv", 40, seed) for seed in range(3)]
    data = [(np.float32(points), np.int64(labels)) for points, labels in data]
    together = f"(all) => Promise.all(all.map({JOIN}))"
    with Unmasker(tmp_path) as unmasker:
        job = job_of(tmp_path, page, "[federation]\nrounds = 2\nconcurrency = 3\n" + unmasker.table())
        with unmasker.server(tmp_path, job) as server:
            options = [
                {"server": server.url, "points": points.tolist(), "labels": labels.tolist(), **name}
                for (points, labels), name in zip(data, [{}, {"id": "b"}, {"id": "c"}], strict=True)
            ]
            before = page.evaluate(JOIN, options[0] | {"once": True})
            page.leave("location.reload()")
            after = page.evaluate(together, options)
            assert (before["accepted"], [one["accepted"] for one in after]) == (1, [1, 2, 2])
            assert (after[0]["device"], server.status()["enrolled_devices"]) == (before["device"], 3)
            server.job("download", "job", "--out", tmp_path / "served.safetensors")
    native = redpoll.simulate(job, data=dict(zip([before["device"], "b", "c"], data, strict=True)))
    for name, served in load_file(tmp_path / "served.safetensors").items():
        np.testing.assert_allclose(served, native.state_dict()[name], atol=1e-6)


def test_reloading_navigating_and_closing_give_the_task_back(page, tmp_path):
    points, labels = write_points(tmp_path / "points.csv", 2000, 0)
    rest = "[federation]\nconcurrency = 1\n[local]\nepochs = 100000\nbatch_size = 2000\n"
    with Server(tmp_path, job_of(tmp_path, page, rest)) as server:
        options = {"server": server.url, "points": points.tolist(), "labels": labels.tolist(), "steps": True}
        for count, statement in enumerate(["location.reload()", "location.href = '/?elsewhere'"], 1):
            page.evaluate(JOIN, options)
            assert server.status()["tasks"]["open"] == 1
            page.leave(statement)
            wait_for(lambda count=count: server.status()["tasks"]["returned"] == count)
        page.evaluate(IN_A_TAB_THAT_CLOSES, [JOIN, options])
        wait_for(lambda: server.status()["tasks"]["returned"] == 3)
        assert server.status()["tasks"]["open"] == 0


OPEN_STORE = """async ([name, options]) => {
  Object.assign(window, await import("/redpoll/index.js"));
  window.store = await ExampleStore.open(name, options);
  return store.usage();
}"""
APPEND = """({points, labels}) => Promise.all(labels.map((label, index) => store.append({
  inputs: [{shape: [1, 2], data: Float32Array.from(points[index])}],
  labels: [{shape: [1], data: Int32Array.of(label)}],
})))"""
RECORD_KEYS = """(name) => new Promise((resolve) => {
  indexedDB.open(`redpoll examples ${name}`).onsuccess = ({target}) => {
    const listing = target.result.transaction("records").objectStore("records").getAllKeys();
    listing.onsuccess = () => resolve(listing.result);
  };
})"""


def test_a_store_outlasts_its_page_and_trains_as_python_does(page, tmp_path):
    points, labels = write_points(tmp_path / "points.csv", 40)
    examples = {"points": points.tolist(), "labels": labels.tolist()}
    fill = f"async (all) => {{ await ({OPEN_STORE})(['points']); await ({APPEND})(all); }}"
    page.evaluate(IN_A_TAB_THAT_CLOSES, [fill, {name: values[:25] for name, values in examples.items()}])
    assert page.evaluate(OPEN_STORE, ["points"])["examples"] == 25
    page.evaluate(APPEND, {name: values[25:] for name, values in examples.items()})
    page.leave("location.reload()")
    usage = page.evaluate(OPEN_STORE, ["points"])
    assert (usage["examples"], usage["damaged"]) == (40, 0)

    job = job_of(tmp_path, page, "[federation]\nrounds = 2\nconcurrency = 1\n")
    with Server(tmp_path, job) as server:
        join = "(server) => new Device({server, job: 'job', id: 'phone', data: store.examples}).run()"
        assert page.evaluate(join, server.url)["accepted"] == 2
        server.job("download", "job", "--out", tmp_path / "served.safetensors")
    native = redpoll.simulate(job, data={"phone": (points, labels)}).state_dict()
    for name, served in load_file(tmp_path / "served.safetensors").items():
        np.testing.assert_allclose(served, native[name], atol=1e-6)

    assert len(page.evaluate(RECORD_KEYS, "points")) > 1
    page.evaluate("() => store.wipe()")
    assert page.evaluate(RECORD_KEYS, "points") == []


def test_a_store_has_one_user_and_keeps_to_its_cap_and_expiry(page):
    page.evaluate(OPEN_STORE, ["texts", {"maxBytes": 50_000}])
    with pytest.raises(AssertionError, match="already open, perhaps in another tab"):
        page.evaluate(OPEN_STORE, ["texts"])
    with pytest.raises(AssertionError, match="a store cannot keep"):
        page.evaluate("() => store.append([{speed: 1}, {speed: {}}])")
    page.evaluate("async (text) => { for (let n = 0; n < 80; ++n) await store.append([text]); }", "語" * 300)
    full = page.evaluate("() => store.usage()")
    assert (40 < full["examples"] < 80, 45_000 < full["bytes"] <= 50_000) == (True, True)
    page.evaluate("() => store.close()")
    assert page.evaluate(OPEN_STORE, ["texts"]) == full
    page.evaluate("() => store.close()")
    assert page.evaluate(OPEN_STORE, ["texts", {"maxAgeMs": 1}])["examples"] == 0
    assert page.evaluate(RECORD_KEYS, "texts") == ["examples-turn"]  # the handle's mark, and no segment
