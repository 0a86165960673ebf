"""A job's events, and orders that are sent more than once."""

import signal
import time

from operating import Operator, Server, play_rounds, xor_job


def order(server, verb, key):
    return server.request(
        "POST", f"/v1/admin/jobs/job/{verb}", None, server.admin_token, {"Idempotency-Key": key}
    )


def test_each_order_that_changes_something_is_an_event(tmp_path):
    began = time.time()
    with Server(tmp_path, xor_job(tmp_path)) as server:
        operator = Operator(server, tmp_path)
        for verb in ("resume", "pause", "pause", "resume"):
            assert operator.request("POST", "job", f"/{verb}").status == 200
        play_rounds(server, 2)
        operator.request("POST", "job", "/cancel")
        events = operator.request("GET", "job", "/events").json["events"]
        assert operator.request("GET", "job", "/events?from=3").json["events"] == events[2:]
    assert [(one["number"], one["kind"], one["version"]) for one in events] == [
        (1, "pause", 0),
        (2, "resume", 0),
        (3, "cancel", 2),
    ]
    assert all(began - 1 < one["time_ms"] / 1000 < time.time() + 1 for one in events)


def test_an_order_that_is_sent_again_after_a_kill_changes_nothing(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        first = order(server, "pause", "one")
        order(server, "pause", "of no effect")
        order(server, "resume", "two")
        server.stop(signal.SIGKILL)
        server.start()
        assert order(server, "pause", "one").json == first.json
        assert order(server, "pause", "of no effect").status == 200
        assert "used for another order" in order(server, "cancel", "one").json["error"]["message"]
        assert order(server, "cancel", "k" * 129).status == 400
        assert server.status()["status"] == "running"
        assert len(Operator(server, tmp_path).request("GET", "job", "/events").json["events"]) == 2
