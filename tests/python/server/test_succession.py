"""A job cannot be extended behind the back of a later one."""

import pytest

from cluster import replicas
from operating import Operator, Server, play_rounds, xor_job

PRIVATE = """[privacy]
clip_norm = 1
noise_multiplier = 2
delta = 1e-6
max_participations = 9
min_separation = 1
"""


def test_only_the_latest_job_of_a_name_reopens(tmp_path, database):
    job = xor_job(tmp_path)
    with replicas(tmp_path, 2, database, job) as (one, other):
        play_rounds(one, 3)
        first = one.status()["id"]
        other.job("submit", job)
        Operator(one, tmp_path).refuses("job", "set", first, "federation.rounds=5", saying=["a later job"])
        other.job("cancel", "job")
        other.job("delete", "job")
        assert one.job("set", first, "federation.rounds=5")["status"] == "running"
        assert not other.job("submit", job)["created"]


@pytest.mark.parametrize("deletes_it", [False, True])
def test_a_spend_that_a_later_job_has_counted_cannot_grow(tmp_path, deletes_it):
    job = xor_job(tmp_path, more=PRIVATE)
    with Server(tmp_path, job) as server:
        play_rounds(server, 1)
        assert "at most 3 rounds in all" in server.job("set", "job", "federation.rounds=4")["summary"]
        server.job("submit", job, "--set", "name=later")
        if deletes_it:
            server.job("cancel", "later")
            server.job("delete", "later")
        Operator(server, tmp_path).refuses(
            "job", "set", "job", "federation.rounds=5", saying=["'later' has counted"]
        )
        assert server.job("set", "job", "local.learning_rate=0.3")["total_rounds"] == 4
