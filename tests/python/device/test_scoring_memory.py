"""Scoring keeps to the memory that `check` reports, and gives way when its job or its server ends."""

import json
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import redpoll
from command import DEMO_JOB, Command, settings
from serving import Server, wait_for

LENGTH, VOCABULARY = 256, 8400
SCORING = 45e6  # bytes that a server holds only while it scores this model


class NextWord(torch.nn.Module):
    """A small model with 8 MB of logits for each example."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(VOCABULARY, 4), torch.nn.Linear(4, VOCABULARY)

    def forward(self, x):
        return self.head(self.embedding(x)).transpose(1, 2)


@pytest.fixture(scope="module")
def model():
    return redpoll.export(NextWord(), (torch.randint(9, (2, LENGTH)),), loss="cross_entropy", check=False)


@pytest.fixture(autouse=True)
def freed_memory_is_returned(monkeypatch):
    """Or else glibc keeps freed blocks of up to 32 MiB, and they count as resident."""
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", str(128 << 10))


def job_scoring(examples, model, folder):
    model.save(folder / "tokens.redpoll")
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(examples, LENGTH))
    np.savez(folder / "tokens.npz", x=tokens, y=tokens)
    (folder / "job.toml").write_text(
        "model = 'tokens.redpoll'\nlocal.batch_size = 1\nevaluation.data = 'tokens.npz'"
    )
    return folder / "job.toml"


def memory(server, key):
    return 1024 * int(Path(f"/proc/{server.process.pid}/status").read_text().split(f"{key}:")[1].split()[0])


def peak(server):
    """Without the program's code."""
    return memory(server, "VmHWM") - memory(server, "RssFile")


def wait_until_scoring(server):
    wait_for(lambda: memory(server, "RssAnon") > SCORING)
    server.request("POST", "/v1/admin/jobs/job/resume", bearer=server.admin_token)  # waits for a commit


def test_a_server_scores_in_the_memory_that_check_reports_and_as_a_simulation_does(
    redpoll_command, tmp_path, model
):
    cli, job = Command(redpoll_command, tmp_path), job_scoring(10, model, tmp_path)
    checked = cli.json("check", job)
    assert checked["scoring_batch_size"] < 32
    assert checked["scoring_memory_bytes"] < 140e6
    with Server(tmp_path) as server:
        idle = peak(server)
        server.job("submit", job)
        wait_for(lambda: not server.status()["pending_scores"])
        loss = server.status()["loss"]
        assert peak(server) - idle == pytest.approx(checked["scoring_memory_bytes"], rel=0.2)
    keys = settings(
        simulation={"data": "tokens.npz", "devices": 10}, federation={"rounds": 1, "concurrency": 1}
    )
    cli.text("simulate", job, "--out", "run", *keys)
    assert json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[0])["loss"] == loss


def test_a_small_model_is_scored_32_at_a_time(redpoll_command, tmp_path):
    assert Command(redpoll_command, tmp_path).json("check", DEMO_JOB)["scoring_batch_size"] == 32


def test_scoring_stops_when_its_job_is_cancelled_and_does_not_start_again(tmp_path, model):
    with Server(tmp_path, job_scoring(1000, model, tmp_path)) as server:
        wait_until_scoring(server)
        server.job("cancel", "job")
        wait_for(lambda: memory(server, "RssAnon") < SCORING, 10)
        assert (server.status()["pending_scores"], server.status()["evaluation_failure"]) == ([], None)
        server.stop()
        server.arguments = ()
        server.start()
        # Jobs share one scoring thread, so this one is scored only if the other is not.
        server.job("submit", DEMO_JOB, *settings(name="next"))
        wait_for(lambda: not server.status("next")["pending_scores"])
        assert [event["job"] for event in server.events("version_scored")] == ["next"]


def test_a_server_that_keeps_dying_while_it_scores_stays_up_and_says_so(tmp_path, model):
    with Server(tmp_path, job_scoring(1000, model, tmp_path)) as server:
        server.arguments = ()
        for how in [signal.SIGKILL] * 2 + [signal.SIGTERM] + [signal.SIGKILL] * 3:
            wait_until_scoring(server)
            assert server.status()["evaluation_failure"] is None
            server.stop(how)
            server.start()
        assert "out of memory" in wait_for(lambda: server.status()["evaluation_failure"])["message"]
        assert peak(server) < SCORING


def test_memory_that_is_refused_shows_in_the_status(tmp_path, model):
    with Server(tmp_path, job_scoring(1000, model, tmp_path)) as server:
        wait_until_scoring(server)
        cap = memory(server, "VmData") - 40_000_000
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, limits[1]))
        wait_for(lambda: server.events("evaluation_failed"))
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, limits)
        assert "out of memory" in wait_for(lambda: server.status()["evaluation_failure"])["message"]
