"""The server's side of uploads in parts, alone and on replicas that share no folder."""

import contextlib
import signal

import numpy as np
import pytest
from safetensors.numpy import save

from cluster import RoundRobin, psql, replicas
from links import Parts
from masking import Unmasker, masked_body
from serving import Device, Server, filled, update_file, wait_for, write_job
from small_disk import SmallDiskServer

JOB = 'name = "job"\nmodel = "builtin:mlp"\ndevices.access = "open"\nfederation.concurrency = 3\n'
UPDATE_BYTES = 800_000  # and a little less


class Site:
    """A lone server or two replicas, with a look at what they keep."""

    def __init__(self, group, database):
        self.group, self.database = group, database
        self.front = RoundRobin(group)

    def waiting(self):
        if self.database:
            query = "SELECT encode(string_agg(bytes, '' ORDER BY task, start), 'hex') FROM parts"
            return bytes.fromhex(psql(self.database, query))
        with contextlib.suppress(FileNotFoundError):
            return b"".join(path.read_bytes() for path in self.group[0].state.glob("upload-parts/*"))
        return None

    def restart(self):
        for server in self.group:
            server.stop(signal.SIGKILL)
            server.start()

    def order(self, what):
        assert (
            self.front.request("POST", f"/v1/admin/jobs/job/{what}", None, self.front.admin_token).status
            == 200
        )


@pytest.fixture(params=["alone", "replicas"])
def site_with(request, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*flags):
            job = write_job(tmp_path, JOB)
            if request.param == "alone":
                return Site([stack.enter_context(Server(tmp_path, job, *flags))], None)
            database = request.getfixturevalue("database")
            return Site(stack.enter_context(replicas(tmp_path, 2, database, job, *flags)), database)

        yield start


def begin(server, name, value=0.25):
    device = Device(server, name)
    task = device.task()
    return Parts(device, task, update_file(filled(device.weights(task), value))), task


def test_parts_outlast_a_kill_and_count_once_as_the_update_that_they_are(site_with):
    site = site_with("--set", "federation.updates_per_round=1")
    parts, task = begin(site.front, "a")
    before = parts.device.weights(task)
    assert (parts.ask().status, parts.ask().json) == (202, {"received": 0})
    assert parts.put(0, 5001).json == {"received": 5001}
    for repeated_or_early in (0, 3000, 9000):
        assert parts.put(repeated_or_early, 20_000).json == {"received": 5001}
    assert parts.finish().json == {"received": 5001}
    site.restart()
    assert parts.ask().json == {"received": 5001}
    parts.put_all(5001)
    assert site.waiting() == parts.sealed
    assert parts.finish().json == {"outcome": "accepted", "repeated": False}
    for again in (parts.finish(), parts.ask(), parts.put(0, 5000)):
        assert again.json == {"outcome": "accepted", "repeated": True}
    after = parts.device.weights(parts.device.task())
    for name, tensor in before.items():
        np.testing.assert_allclose(after[name], tensor + 0.25, atol=1e-6)
    wait_for(lambda: site.front.status()["bytes_up"] == len(parts.update))
    wait_for(lambda: site.waiting() == b"")


def test_neither_the_key_nor_the_update_reaches_a_disk_or_a_log(site_with, tmp_path, request):
    site = site_with("--log-level", "debug")
    device = Device(site.front, "a")
    task, random = device.task(), np.random.default_rng(0)
    update = {name: random.normal(size=old.shape).astype("f4") for name, old in device.weights(task).items()}
    parts = Parts(device, task, update_file(update))
    parts.put_all()
    folders = [tmp_path, *([request.getfixturevalue("postgres").folder] if site.database else [])]

    def is_on_disk(needle):
        for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
            with contextlib.suppress(FileNotFoundError):
                if needle in path.read_bytes():
                    return True
        return False

    assert is_on_disk(parts.sealed[100_000:100_032])
    assert parts.finish().json["outcome"] == "accepted"
    for secret in (parts.update[100_000:100_032], parts.key, parts.key.hex().encode()):
        assert not is_on_disk(secret)


def test_a_whole_that_fails_its_checksum_is_dropped_and_may_come_again(site_with):
    site = site_with()
    parts, _ = begin(site.front, "a")
    for wrong in ({"crc32": 1}, {"key": "00" * 32}):
        parts.put_all()
        assert parts.finish(**wrong).json == {"received": 0}
        assert site.waiting() == b""
    parts.put_all()
    assert parts.finish().json["outcome"] == "accepted"


def test_a_task_has_one_upload_and_only_from_its_device(site_with):
    site = site_with()
    first, task = begin(site.front, "a")
    first.put(0, 9000)
    second = Parts(first.device, task, first.update, "b2")
    assert second.ask().json == {"received": 0}
    second.put(0, 2000)
    assert site.waiting() == second.sealed[:2000]
    assert first.ask().json == {"received": 0}
    other = Parts(begin(site.front, "b")[0].device, task, first.update, "b2")
    for reply in (other.ask(), other.put(2000, 4000), other.finish()):
        assert (reply.status, reply.reason) == (404, "unknown_task")
    assert second.ask().json == {"received": 2000}


def test_parts_go_when_their_task_or_job_ends(site_with):
    site = site_with("--set", "federation.deadline=3s")
    (declined, task), (expired, _) = begin(site.front, "a"), begin(site.front, "b")
    declined.put(0, 2000)
    expired.put(0, 3000)
    declined.device.decline(task)
    wait_for(lambda: site.waiting() == expired.sealed[:3000])
    wait_for(lambda: site.waiting() == b"")
    assert expired.put(3000, 6000).json == {"outcome": "expired", "repeated": True}
    begin(site.front, "c")[0].put(0, 2000)
    assert len(site.waiting()) == 2000
    site.order("cancel")
    assert site.waiting() == b""


def test_an_upload_begins_only_if_there_is_room_for_all_of_it(site_with):
    site = site_with("--max-spool", 2 * UPDATE_BYTES)
    first, second, third = (begin(site.front, name)[0] for name in "abc")
    assert [parts.put(0, 2000).status for parts in (first, second)] == [202, 202]
    site.restart()
    refused = third.put(0, 2000)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    wait_for(lambda: site.front.status()["funnel"].get("no_room") == 1)
    first.put_all(2000)
    assert first.finish().json["outcome"] == "accepted"
    wait_for(lambda: third.put(0, 2000).status == 202)


def test_bad_requests_are_refused_and_change_nothing(tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB)) as server:
        parts, task = begin(server, "a")
        parts.put(0, 2000)
        root, size = f"{parts.device.base}/tasks/{task['id']}/parts", len(parts.update)
        for rest, body, status in (
            (f"..%2Fx?bytes={size}&offset=0", bytes(2000), 400),
            (f"{'a' * 33}?bytes={size}&offset=0", bytes(2000), 400),
            ("a1?offset=0", bytes(2000), 400),
            (f"a1?bytes={size}&offset=-1", bytes(2000), 400),
            (f"a1?bytes={size}&offset={2**63 - 1}", bytes(2000), 400),
            (f"a1?bytes={size}&offset={size}", b"", 400),
            (f"a1?bytes={size}&offset=2000", bytes(10), 400),
            ("a1?bytes=1999&offset=0", bytes(2000), 400),
            (f"a1?bytes={2**40}&offset=0", bytes(2000), 422),
        ):
            assert parts.device.request("PUT", f"{root}/{rest}", body).status == status, rest
        assert [parts.finish(**wrong).status for wrong in ({"key": "00"}, {"crc32": "1"})] == [400, 400]
        assert parts.ask().json == {"received": 2000}


def test_a_masked_update_comes_in_parts_too(tmp_path):
    with (
        Unmasker(tmp_path) as unmasker,
        unmasker.server(tmp_path, write_job(tmp_path, JOB + unmasker.table())) as server,
    ):
        for name in "abc":
            device = Device(server, name)
            task = device.task()
            before = device.weights(task)
            packed = masked_body(task, np.full(sum(tensor.size for tensor in before.values()), 0.25))
            update = save({"redpoll.packed": np.frombuffer(packed, np.uint8)}, {"examples": "1"})
            parts = Parts(device, task, update)
            parts.put_all()
            assert parts.finish().json == {"outcome": "accepted", "repeated": False}
        wait_for(lambda: server.status()["rounds"] == 1)
        after = device.weights(device.task())
    for name, tensor in before.items():
        np.testing.assert_allclose(after[name], tensor + 0.25, atol=1e-6)


def test_waiting_uploads_leave_the_database_its_room(tmp_path):
    kept = 6 << 20  # an eighth
    with SmallDiskServer(tmp_path, write_job(tmp_path, JOB), "--body-memory", 0) as server:
        (first, _), (second, task) = begin(server, "a"), begin(server, "b")
        filler = server.fill(but=kept + UPDATE_BYTES * 3 // 2)
        assert first.put(0, 2000).status == 202
        whole = f"{second.device.base}/tasks/{task['id']}/update"
        for refused in (second.put(0, 2000), second.device.request("PUT", whole, second.update)):
            assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
            assert "free for the database" in refused.json["error"]["message"]
        first.put_all(2000, 100_000)
        assert first.finish().json["outcome"] == "accepted"
        assert not server.events("storage_failed")
        filler.unlink()
        assert second.device.request("PUT", whole, second.update).json["outcome"] == "accepted"
