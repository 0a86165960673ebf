"""A real device's uploads, through nginx as it comes and over links that are cut."""

import contextlib
import signal

import numpy as np
import pytest
import torch

import redpoll
import redpoll.device
from browser import LIBRARY, chromium, site
from cluster import replicas
from devices import DeviceProcess, running
from links import CutLink, PlainNginx
from operating import Operator
from serving import Server, wait_for, write_job

WIDTH = 1000
LARGE = 4 * (WIDTH + 1) * 5000  # bytes of the large model's update: 20 MB
JOB = 'name = "job"\nmodel = "%s"\ndevices.access = "open"\nfederation = {concurrency = 1, rounds = 1}\n'


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A job's file, its data, and the hash of its result over a direct link."""
    folder = tmp_path_factory.mktemp("large")
    model = redpoll.export(torch.nn.Linear(WIDTH, 5000), torch.zeros(2, WIDTH), loss="cross_entropy")
    model.save(folder / "large.redpoll")
    np.savez(folder / "data.npz", x=np.random.default_rng(0).random((4, WIDTH), "f4"), y=np.arange(4))
    job = write_job(folder, JOB % "large.redpoll")
    with Server(folder, job) as server, running(folder) as start:
        start(server.url, "phone", "--data", folder / "data.npz").wait()
        return job, folder / "data.npz", server.status()["model_sha256"]


@pytest.fixture
def mlp(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((10, 784), "f4"), y=np.arange(10))
    return write_job(tmp_path, JOB % "builtin:mlp"), tmp_path / "data.npz"


@pytest.mark.parametrize("count", [1, 3], ids=["alone", "replicas"])
def test_20_mb_arrive_through_nginx_over_a_link_that_is_cut_every_2_mb(large, count, tmp_path, request):
    job, data, result = large
    with contextlib.ExitStack() as stack:
        if count == 1:
            group = [stack.enter_context(Server(tmp_path, job))]
        else:
            group = stack.enter_context(replicas(tmp_path, count, request.getfixturevalue("database"), job))
        front = stack.enter_context(PlainNginx(group))
        link = stack.enter_context(CutLink(front.port, every=2_000_000))
        stack.enter_context(running(tmp_path))(link.url, "phone", "--data", data).wait()
        status = front.status()
    print(f"{link.sent} bytes were sent for {LARGE}, over {link.cuts} cuts: {link.sent / LARGE:.3f} times")
    assert (status["updates"], status["model_sha256"]) == (1, result)
    assert link.cuts >= 10
    assert LARGE < link.sent < 1.2 * LARGE


def test_an_upload_resumes_after_both_the_device_and_the_server_were_killed(large, tmp_path):
    job, data, result = large
    with Server(tmp_path, job) as server, CutLink(server.port, until=LARGE // 2) as link:
        with running(tmp_path) as start:
            device = start(link.url, "phone", "--data", data)
            wait_for(lambda: link.cuts)
            device.kill()
            server.stop(signal.SIGKILL)
            server.start()
            link.until = 2 * LARGE
            device.start()
            device.wait()
        assert server.status()["model_sha256"] == result
    assert "from before the restart" in device.log
    assert link.sent < 1.1 * LARGE


def test_parts_shrink_to_a_proxys_limit(mlp, tmp_path):
    job, data = mlp
    with Server(tmp_path, job) as server, PlainNginx([server], "client_max_body_size 60k;") as front:
        assert DeviceProcess(tmp_path, front.url, "phone", "--data", data).wait()["accepted"] == 1


def test_python_sends_parts_too(mlp, tmp_path):
    job, data = mlp
    with Server(tmp_path, job) as server, PlainNginx([server], "client_max_body_size 60k;") as front:
        redpoll.device.run(front.url, "job", tuple(np.load(data).values()))
        assert server.status()["updates"] == 1


def test_so_does_a_page_to_which_the_proxys_refusal_looks_like_a_cut(mlp, tmp_path):
    script = """async (server) => {
      const {Device} = await import("./redpoll/index.js");
      const data = () => ({
        inputs: [{shape: [10, 1, 28, 28], data: new Float32Array(7840).fill(1)}],
        labels: [{shape: [10], data: new Int32Array(10)}],
      });
      return (await new Device({server, job: "job", data}).run()).accepted;
    }"""
    (tmp_path / "redpoll").symlink_to(LIBRARY)
    with (
        site(tmp_path) as origin,
        Server(tmp_path, mlp[0], "--set", f"devices.origins=['{origin}']") as server,
        PlainNginx([server], "client_max_body_size 60k;") as front,
        chromium() as browser,
    ):
        page = browser.new_page()
        page.goto(origin)
        assert page.evaluate(script, front.url) == 1


def test_an_upload_is_given_up_once_its_task_has_ended(mlp, tmp_path):
    job, data = mlp
    with Server(tmp_path, job, "--set", "federation.deadline=1s") as server:
        with CutLink(server.port, every=3500) as link, running(tmp_path) as start:
            device = start(link.url, "phone", "--data", data)
            wait_for(lambda: "on version 0: 'expired'" in device.log)
        assert server.status()["updates"] == 0


@pytest.mark.parametrize(("protocol", "limit"), [("redpoll", "2k"), ("flare", "1m")])
def test_a_limit_that_nothing_passes_ends_the_task_and_shows_in_the_status(mlp, tmp_path, protocol, limit):
    job, data = mlp
    with (
        Server(tmp_path, job, "--set", "flare.payload=executorch") as server,
        PlainNginx([server], f"client_max_body_size {limit};") as front,
        running(tmp_path) as start,
    ):
        device = start(front.url, "phone", "--data", data, "--protocol", protocol)
        wait_for(lambda: server.status()["funnel"].get("declined_too_large"))
        status = server.status()
    assert "HTTP 413" in device.log
    assert status["reason"] == "tasks_declined"
    assert "client_max_body_size" in status["explanation"]
    assert "deadline" not in status["explanation"]


def test_submitting_a_job_past_the_proxys_limit_says_so(large, tmp_path):
    with Server(tmp_path) as server, PlainNginx([server]) as front:
        saying = ["a proxy in front of", "HTTP 413", "client_max_body_size"]
        Operator(server, tmp_path).refuses("job", "submit", large[0], "--server", front.url, saying=saying)
