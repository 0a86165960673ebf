"""A LeNet step as WebAssembly beside native PyTorch's, and the dashboard's time to open a long job."""

import gzip
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

import zoo
from browser import LIBRARY, chromium, site
from command import write_points
from engines import LEARNING_RATE, MOMENTUM, Setting, Workload, pytorch_eager
from serving import ADMIN_TOKEN, Device, Server, filled, wait_for, write_job
from timing import time_settings

ROUNDS = 10_000
# Each call also copies its examples to the worker and compiles the step, and that counts.
TRAINER = """async ([learningRate, momentum]) => {
  const model = await (await import("./index.js")).Model.builtin("lenet");
  const inputs = [{shape: [10, 1, 28, 28], data: Float32Array.from({length: 7840}, Math.random)}];
  const labels = [{shape: [10], data: Int32Array.from({length: 10}, (_, i) => i)}];
  window.train = (epochs) => model.train({inputs, labels}, {epochs, learningRate, momentum});
  window.longestFrame = 0;
  const watch = (before) => requestAnimationFrame((now) => {
    longestFrame = Math.max(longestFrame, now - before);
    watch(now);
  });
  window.watchFrames = () => requestAnimationFrame(watch);
}"""


def measure_step(page: Any) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    work = Workload(zoo.lenet(), torch.rand(10, 1, 28, 28), torch.arange(10))
    with site(LIBRARY) as url:
        page.goto(url)
        page.evaluate(TRAINER, [LEARNING_RATE, MOMENTUM])
    ours = Setting(
        "wasm", lambda steps: page.evaluate("train", 100 * steps), dict, lambda: time.perf_counter() / 100
    )
    timings = [timing.microseconds for timing in time_settings([ours, *pytorch_eager(work)], 9, 0.003)]
    step, theirs = timings[0], min(timings[1:])
    print(f"LeNet step: {step:,.0f} µs, {step / theirs:.2f} times native PyTorch's {theirs:,.0f} µs")
    frame = page.evaluate("async () => (watchFrames(), await train(2000), longestFrame)")
    print(f"Longest frame during training: {frame:.0f} ms")
    print(f"Module: {len(gzip.compress((LIBRARY / 'redpoll.wasm').read_bytes())):,} bytes gzipped")


def measure_dashboard(page: Any, folder: Path) -> None:
    write_points(folder / "points.csv", 20)
    rounds = f'[federation]\nconcurrency = 1\nrounds = {ROUNDS}\n[evaluation]\ndata = "points.csv"\nevery = 1'
    with Server(
        folder, write_job(folder, f'model = "builtin:xor"\n[devices]\naccess = "open"\n{rounds}')
    ) as server:
        device = Device(server, "only")
        change = filled(device.weights(device.task()), 1e-4)
        for _ in range(ROUNDS):
            device.upload(device.task(), change)
        wait_for(lambda: server.status()["scored_version"] == ROUNDS)
        page.goto(server.url)
        page.get_by_label("Admin token").fill(ADMIN_TOKEN)
        page.keyboard.press("Enter")
        page.locator(".jobs a").click()
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            page.reload()
            page.wait_for_function("() => document.querySelector('canvas')")
            seconds.append(time.perf_counter() - start)
    print(f"A job of {ROUNDS:,} scored rounds opens in {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    with chromium() as browser, tempfile.TemporaryDirectory() as scratch:
        measure_step(browser.new_page())
        measure_dashboard(browser.new_page(bypass_csp=True), Path(scratch))
