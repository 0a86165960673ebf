"""A JWT's subject is a user, who may have several devices, and is what privacy counts."""

import contextlib
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import operating
from cluster import Postgres, Replica, RoundRobin, replicas
from flare_clients import PythonClient
from masking import Unmasker, mask_of, masked_body, seal, send_packed, with_checksum
from operating import Operator, xor_job
from provider import Provider, enrol
from serving import Device, Server, filled, update_file, wait_for
from stored import sql

PROVIDER = Provider()
PRIVATE = (
    "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\ndelta = 1e-6\nmax_participations = 2\nmin_separation = 2"
)


def job_with_users(folder, more="", devices="", **federation):
    (folder / "keys.json").write_text(json.dumps({"keys": PROVIDER.keys}))
    return xor_job(folder, more=more, devices=PROVIDER.job_keys("keys.json") + devices, **federation)


def device_of(server, user, name):
    return Device(server, name, token=PROVIDER.token(user))


def by_jwt_alone(server, user):
    return server.request("POST", "/v1/jobs/job/check-in", {}, PROVIDER.token(user))


def awaited_task(device):
    return wait_for(lambda: device.check_in().json.get("task"))


def answer(device, **fields):
    reply = device.check_in(**fields).json
    return reply.get("reason", reply["status"])


def test_a_user_has_several_devices_and_nobody_else_gets_them(tmp_path):
    (tmp_path / "token").write_text(token := "the-job-has-a-token-too")
    job = job_with_users(tmp_path, devices="max_per_user = 2\ntoken_file = 'token'", concurrency=9)
    with Server(tmp_path, job) as server:
        phone, tablet = device_of(server, "ann", "phone"), device_of(server, "ann", "tablet")
        kiosk = Device(server, "kiosk", token=token)
        assert by_jwt_alone(server, "cy").json["task"]["id"] not in (phone.task()["id"], tablet.task()["id"])
        for bearer, name, fields in [
            (PROVIDER.token("bob"), "phone", {}),
            (PROVIDER.token("bob"), "phone", {"credential": phone.credential}),
            (PROVIDER.token("bob"), "kiosk", {}),
            (PROVIDER.token("bob"), "cy", {}),
            (PROVIDER.token("phone"), "phone", {}),
            (token, "phone", {}),
            (token, "cy", {}),
        ]:
            assert enrol(server, bearer, name, **fields).reason == "device_taken", name
        assert by_jwt_alone(server, "phone").reason == "device_taken"
        third = enrol(server, PROVIDER.token("ann"), "watch")
        assert (third.status, third.reason) == (403, "too_many_devices")
        assert enrol(server, PROVIDER.token("bob"), "kiosk", credential=kiosk.credential).status == 200
        assert device_of(server, "ann", "phone").contribute(1).status == tablet.contribute(1).status == 200
        assert phone.check_in().status == 401
    sql(server, "UPDATE devices SET seen = seen - 2 * 86400000 WHERE id = 'tablet'")
    with server:
        assert enrol(server, PROVIDER.token("ann"), "watch").status == 200
        assert tablet.check_in().status == 401


@pytest.mark.parametrize("squatter", [None, "bob"])
def test_a_revoked_user_is_shut_out_with_every_device(tmp_path, squatter):
    with operating.Server(tmp_path, job_with_users(tmp_path, concurrency=9)) as server:
        operator = Operator(server, tmp_path)
        phone, tablet = device_of(server, "ann", "phone"), device_of(server, "ann", "tablet")
        other = device_of(server, "bob", "laptop")
        if squatter:
            device_of(server, squatter, "ann")
        phone.task(), tablet.task(), other.task()
        assert "of the user 'ann'" in operator.run("job", "revoke", "job", "phone").stdout
        assert [phone.check_in().status, tablet.check_in().status] == [403, 200]
        assert operator.request("POST", "job", "/revoke", {"user": "ann"}).json["devices"] == 2
        replies = [
            tablet.check_in(),
            enrol(server, PROVIDER.token("ann"), "new"),
            by_jwt_alone(server, "ann"),
        ]
        assert [reply.reason for reply in replies] == ["revoked"] * 3
        assert (server.status()["tasks"]["open"], other.check_in().status) == (1, 200)
        operator.run("job", "reinstate", "job", "ann", "--user")
        assert [phone.check_in().status, tablet.check_in().status] == [403, 200]


def test_a_device_that_was_revoked_under_its_subject_cannot_return_under_another_id(tmp_path):
    with Server(tmp_path, job_with_users(tmp_path)) as server:
        device_of(server, "ann", "ann")
        server.job("revoke", "job", "ann")
    sql(server, "UPDATE devices SET subject = '', seen = 0")  # as an earlier release has it
    with server:
        assert enrol(server, PROVIDER.token("ann"), "phone").reason == "revoked"


def test_flares_devices_belong_to_users_too(tmp_path):
    job = job_with_users(tmp_path, "[flare]", "access = 'token'\nmax_per_user = 2", concurrency=9)
    with Server(tmp_path, job) as server:
        clients = [
            PythonClient(server, name, {"access_token": PROVIDER.token(user)})
            for user, name in [("ann", "phone"), ("ann", "tablet"), ("ann", "watch"), ("bob", "phone")]
        ]
        assert [client.contribute(1)["reason"] for client in clients[:2]] == ["accepted"] * 2
        assert [client.post("task", {}).json["reason"] for client in clients[2:]] == [
            "too_many_devices",
            "device_taken",
        ]
        assert server.status()["guest_devices"] == 2


@pytest.fixture(params=["sqlite", "replicas"])
def serve(request, tmp_path):
    @contextlib.contextmanager
    def on_replicas(job):
        with replicas(tmp_path, 2, request.getfixturevalue("database"), job) as group:
            yield RoundRobin(group)

    return on_replicas if request.param == "replicas" else lambda job: Server(tmp_path, job)


def test_privacy_gives_a_user_the_turns_of_one_device(tmp_path, serve):
    with serve(job_with_users(tmp_path, PRIVATE, rounds=9, concurrency=2, updates_per_round=2)) as server:
        own = [device_of(server, "ann", name) for name in ("phone", "tablet", "ann")]
        rounds = []
        for number in range(7):
            others = [device_of(server, f"{name}{number}", f"{name}{number}") for name in "xy"]
            wait_for(lambda: {server.status()["rounds"] for _ in range(2)} == {number})  # noqa: B023
            own.append(own.pop(0))
            tasks = [(device, task) for device in own if (task := device.check_in().json.get("task"))]
            assert len(tasks) <= 1
            for device, task in tasks:
                sibling = next(one for one in own if one is not device)
                assert sibling.upload(task, filled(device.weights(task), 0.1)).reason == "unknown_task"
                assert device.contribute(0.1, task=task).json["outcome"] == "accepted"
                assert not any("task" in one.check_in().json for one in own)
                rounds.append(number)
            for other in others[len(tasks) :]:
                assert other.contribute(0.1, task=awaited_task(other)).status == 200
        assert rounds == [0, 2]
        assert answer(device_of(server, "ann", "bought today")) == "used"


def test_a_users_refused_update_cannot_be_corrected_beside_another_devices(tmp_path):
    with Server(tmp_path, job_with_users(tmp_path, PRIVATE, concurrency=3)) as server:
        phone, tablet, watch = (device_of(server, "ann", name) for name in ("phone", "tablet", "watch"))
        assert watch.decline(watch.task()).status == 200
        task = phone.task()
        weights = phone.weights(task)
        assert phone.upload(task, filled(weights, np.nan)).status == 422
        assert tablet.contribute(0.1).json["outcome"] == "accepted"
        assert phone.upload(task, filled(weights, 0.1)).json["outcome"] == "superseded"
        assert server.status()["updates"] == 1


def test_a_device_that_took_part_by_the_token_cannot_start_afresh_as_a_users(tmp_path):
    (tmp_path / "token").write_text(token := "the-job-has-a-token-too")
    with Server(tmp_path, job_with_users(tmp_path, PRIVATE, "token_file = 'token'", concurrency=3)) as server:
        phone = Device(server, "phone", token=token)
        phone.contribute(0.1)
        assert (
            enrol(server, PROVIDER.token("ann"), "phone", credential=phone.credential).reason
            == "device_taken"
        )


def test_the_masking_threshold_counts_users(tmp_path):
    with Unmasker(tmp_path) as unmasker:
        job = job_with_users(tmp_path, unmasker.table(threshold=2), concurrency=2)
        with unmasker.server(tmp_path, job) as server:

            def send(device):
                task = device.task()
                size = sum(tensor.size for tensor in device.weights(task).values())
                assert send_packed(device, task, masked_body(task, np.full(size, 0.01))).status == 200

            phone, tablet = device_of(server, "ann", "phone"), device_of(server, "ann", "tablet")
            phone.task()
            assert answer(tablet) == "took_part"
            send(phone)
            assert answer(tablet) == "took_part"
            send(device_of(server, "bob", "laptop"))
            wait_for(lambda: answer(tablet) == "task")


def test_an_upload_that_began_before_its_token_expired_counts(tmp_path):
    with Server(tmp_path, job_with_users(tmp_path)) as server:
        phone = device_of(server, "ann", "phone")
        task = phone.task()
        body = update_file(filled(phone.weights(task), 1))
        brief = Device(server, "phone", token=PROVIDER.token("ann", 3))
        with socket.create_connection(("127.0.0.1", server.port), timeout=30) as link:
            head = f"PUT /v1/jobs/job/tasks/{task['id']}/update HTTP/1.1\r\nHost: a\r\n"
            head += f"Content-Length: {len(body)}\r\n"
            link.sendall(f"{head}Authorization: Bearer {brief.credential}\r\n\r\n".encode() + body[:9])
            wait_for(lambda: time.sleep(0.1) or brief.check_in().status == 401)
            link.sendall(body[9:])
            assert b" 200 " in link.makefile("rb").readline()
        assert server.status()["updates"] == 1


def status_of_upload(device, task=None):
    task = task or device.task()
    terms, seed = task["config"]["upload"]["masking"], os.urandom(32)
    zeros = seal(seed, terms, task["id"], device.name) + mask_of(seed, terms).tobytes()
    return send_packed(device, task, with_checksum(zeros)).status


@pytest.mark.parametrize("on_postgres", [False, True])
def test_a_device_that_changes_its_user_is_not_in_a_noisy_sum_twice(tmp_path, on_postgres):
    with Unmasker(tmp_path) as unmasker, contextlib.ExitStack() as stack:
        job = job_with_users(tmp_path, f"{PRIVATE}\n{unmasker.table(threshold=2)}", concurrency=2)
        server = unmasker.server(tmp_path, job)
        if on_postgres:
            server = Replica(tmp_path, stack.enter_context(Postgres()).url(), *server.arguments)
        with server:
            assert status_of_upload(device_of(server, "ann", "phone")) == 200
            server.job("reinstate", "job", "phone")
            assert status_of_upload(device_of(server, "bob", "phone")) == 422
            assert status_of_upload(device_of(server, "cy", "tablet")) == 200
            wait_for(lambda: server.status()["version"] == 1)


def test_nor_is_it_in_the_next_one_if_it_was_checked_before_that_sum_was_released(tmp_path):
    with Unmasker(tmp_path) as unmasker, ThreadPoolExecutor() as pool:
        more = f"{PRIVATE}\n{unmasker.table(threshold=2)}"
        job = job_with_users(tmp_path, more, mode="'async'", concurrency=4, updates_per_round=2)
        with unmasker.server(tmp_path, job) as server:
            assert status_of_upload(device_of(server, "ann", "phone")) == 200
            server.job("reinstate", "job", "phone")
            devices = [device_of(server, "cy", "tablet"), device_of(server, "bob", "phone")]
            uploads = []
            # Both seeds wait for their checks, and the tablet's then fills the round.
            unmasker.process.send_signal(signal.SIGSTOP)
            for device in devices:
                uploads.append(pool.submit(status_of_upload, device, device.task()))
                time.sleep(0.3)
            unmasker.process.send_signal(signal.SIGCONT)
            assert [upload.result() for upload in uploads] == [200, 422]
            assert [status_of_upload(device_of(server, name, name)) for name in ("di", "ed")] == [200, 200]
            wait_for(lambda: server.status()["version"] == 2)
