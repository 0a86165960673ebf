"""What a server publishes, and to whom."""

import re
import signal
import zlib

import numpy as np
import pytest
from safetensors.numpy import load

import stored
from cluster import replicas
from operating import Operator, Server, evaluation, play_rounds, xor_job
from publishing import publish, served_weights
from serving import Device

NOTHING = {"version": None, "candidate": None}


def asked(device, have=""):
    reply = device.request("GET", f"{device.base}/published?have={have}")
    assert reply.status == 200, reply.body
    return reply.json


def version_for(device):
    return asked(device).get("model", {}).get("version")


def order(server, body, **headers):
    return server.request("POST", "/v1/admin/jobs/job/publish", body, server.admin_token, headers)


def summaries(server):
    events = server.request("GET", "/v1/admin/jobs/job/events", bearer=server.admin_token).json["events"]
    return [event["summary"] for event in events if event["kind"] == "publish"]


def test_a_share_is_stable_grows_only_by_adding_and_is_withdrawn(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=9)) as server:
        play_rounds(server, 3)
        fleet = [Device(server, f"phone-{number}") for number in range(300)]

        def holders(version):
            versions = {device.name: version_for(device) for device in fleet}
            assert set(versions.values()) <= {1, version}
            return {name for name, held in versions.items() if held == version}

        assert (version_for(fleet[0]), server.status()["published"]) == (None, NOTHING)
        publish(server, 1)
        assert publish(server, 3, share=0.2) == {"version": 1, "candidate": {"version": 3, "share": 0.2}}
        fifth = holders(3)
        server.stop(signal.SIGKILL)
        server.start()
        assert holders(3) == fifth
        publish(server, 3, share=0.6)
        most = holders(3)
        # The job's id is random. These bounds are five standard deviations.
        assert (25 < len(fifth) < 95, 137 < len(most) < 223, fifth < most) == (True, True, True)
        publish(server, 2, share=0.2)
        assert holders(2) == fifth
        assert publish(server, 2, share=0) == {"version": 1, "candidate": None}
        assert holders(2) == set()
        assert publish(server, "latest") == {"version": 3, "candidate": None}
        assert len(holders(3)) == len(fleet)
        assert publish(server, 3, share=0.2)["version"] == 1
        assert holders(3) == fifth


def test_an_order_is_one_event_and_shows_in_the_status_the_versions_and_the_metrics(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, more=evaluation(tmp_path), rounds=9)) as server:
        play_rounds(server, 3)
        operator = Operator(server, tmp_path)
        first = order(server, {"version": "latest", "share": 0.07}, **{"Idempotency-Key": "k"})
        play_rounds(server, 1, name="late")
        server.stop(signal.SIGKILL)
        server.start()
        assert (
            order(server, {"version": "latest", "share": 0.07}, **{"Idempotency-Key": "k"}).json == first.json
        )
        publish(server, 3, share=0.07)
        publish(server, 2, share=0)
        assert summaries(server) == ["Offered version 3 to 7% of devices."]

        best = operator.settled()["best_version"]
        assert publish(server, "best") == {"version": best, "candidate": None}
        other = 1 if best != 1 else 2
        expected = publish(server, other, share=0.5)
        assert server.status()["published"] == operator.request("GET", "job", "/versions").json["published"]
        assert server.status()["published"] == expected
        metrics = server.request("GET", "/metrics", bearer=server.admin_token).body.decode()
    assert dict(re.findall(r"(?m)^redpoll_((?:published|candidate)\w+)\{.*} (.*)", metrics)) == {
        "published_version": str(best),
        "candidate_version": str(other),
        "candidate_share_ratio": "0.5",
    }


def test_published_versions_are_never_thinned_out_and_come_exact(tmp_path):
    job = xor_job(tmp_path, more="[compression]\ndownload = 'fp16'", rounds=99, keep_versions=1)
    with Server(tmp_path, job) as server:
        device = Device(server, "a")
        update = {name: np.full_like(value, 0.001) for name, value in served_weights(server, 0).items()}
        for version in range(1, 21):
            assert device.upload(device.task(), update).status == 200
            if version in (1, 3, 5):
                publish(server, version, share=0.5 if version == 3 else 1)
        kept = server.request("GET", "/v1/admin/jobs/job/versions", bearer=server.admin_token).json[
            "versions"
        ]
        assert [one["version"] for one in kept if one["version"] < 8] == [0, 1, 3, 5]
        gone = order(server, {"version": 7})
        assert (gone.reason, "those that are kept are" in gone.body.decode()) == ("no_such_version", True)

        publish(server, 1)
        file = asked(device)["model"]["weights"]
        whole = device.request("GET", file["path"]).body
        assert (len(whole), zlib.crc32(whole)) == (file["bytes"], file["crc32"])
        assert device.request("GET", file["path"], headers={"Range": "bytes=100-"}).body == whole[100:]
        np.testing.assert_equal(load(whole), served_weights(server, 1))
        assert "redpoll.packed" in load(device.request("GET", f"{device.base}/weights/1").body)


def test_a_finished_job_offers_its_final_version_until_its_operator_chooses(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        play_rounds(server, 3)
        device = Device(server, "late")
        assert (version_for(device), server.status()["published"]["version"]) == (3, 3)
        tag = asked(device)["tag"]
        assert asked(device, tag) == {"job_id": server.status()["id"], "tag": tag, "candidate": False}
        assert publish(server, 2, share=0.5)["version"] == 3
        publish(server, 1)
        assert asked(device, tag)["model"]["version"] == 1
        assert device.check_in(wants_final=True).json["final"]["version"] == 3
        assert "final" not in device.check_in().json

        server.job("submit", xor_job(tmp_path, "cancelled"))
        play_rounds(server, 1, "cancelled")
        server.job("cancel", "cancelled")
        device = Device(server, "late", "cancelled")
        assert version_for(device) is None
        assert device.check_in(wants_final=True).json == {"status": "done", "reason": "cancelled"}
        publish(server, 1, "cancelled")
        assert version_for(device) == 1


def test_a_device_that_is_up_to_date_makes_the_server_read_no_model(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        play_rounds(server, 3)
        device = Device(server, "a")
        tag = asked(device)["tag"]
        server.stop()
        # Whatever read these would notice.
        stored.flip_a_bit(server, stored.PACKAGE)
        stored.flip_a_bit(server, stored.WEIGHTS, 3)
        server.arguments = ()
        server.start()
        assert "model" not in asked(device, tag)
        assert (
            server.request("GET", "/v1/admin/jobs/job?hash=false", bearer=server.admin_token).json["damage"]
            is None
        )
        assert device.request("GET", f"{device.base}/published").status >= 400


@pytest.mark.parametrize(
    ("body", "status", "saying"),
    [
        ({}, 400, "must name a 'version'"),
        ({"version": 1.5}, 400, "whole number"),
        ({"version": -1}, 400, "latest, best or a number"),
        ({"version": 9}, 404, "the latest is 0"),
        ({"version": "best"}, 404, "no evaluation.data"),
        ({"version": 0, "share": 10}, 400, "from 0 to 1"),
        ({"version": 0, "share": "half"}, 400, "from 0 to 1"),
        ({"version": 0, "shares": 0.1}, 400, "shares"),
    ],
)
def test_a_bad_order_changes_nothing(tmp_path, body, status, saying):
    with Server(tmp_path, xor_job(tmp_path)) as server:
        reply = order(server, body)
        assert (reply.status, saying in reply.json["error"]["message"]) == (status, True), reply.body
        assert (server.status()["published"], summaries(server)) == (NOTHING, [])


def test_a_damaged_version_is_not_published_and_a_damaged_record_loses_none(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=99, keep_versions=2)) as server:
        play_rounds(server, 3)
        publish(server, 3)
        server.stop()
        stored.flip_a_bit(server, stored.WEIGHTS, 2)
        stored.sql(server, "UPDATE notes SET content = '{' WHERE name = 'publication'")
        server.start()
        assert "damaged" in order(server, {"version": 2}).json["error"]["message"]
        device = Device(server, "a")
        assert device.request("GET", f"{device.base}/published").status == 503
        play_rounds(server, 8, name="other")
        publish(server, 3)
        assert version_for(device) == 3


def test_replicas_publish_as_one(tmp_path, database):
    with replicas(tmp_path, 2, database, xor_job(tmp_path, rounds=99, keep_versions=1)) as (first, second):
        play_rounds(first, 1)
        publish(second, 1)
        play_rounds(first, 12, name="other")
        for replica in (first, second):
            device = Device(replica, f"at-{replica.port}")
            weights = device.request("GET", asked(device)["model"]["weights"]["path"]).body
            np.testing.assert_equal(load(weights), served_weights(first, 1))


def test_a_reopened_job_offers_its_last_final_version_until_it_finishes_again(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, keep_versions=1)) as server:
        play_rounds(server, 3)
        server.job("set", "job", "federation.rounds=16")
        device = Device(server, "a")
        play_rounds(server, 12, name="later")
        assert version_for(device) == 3
        play_rounds(server, 1, name="last")
        assert version_for(device) == 16
        server.job("publish", "job", "--version", 3)
        assert version_for(device) == 3
