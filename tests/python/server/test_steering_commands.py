"""The commands that steer a job, the Python client, and the manual's page on both."""

import http.server
import os
import signal
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

import redpoll
from manual import Terminal, block
from operating import Operator, Server, evaluation, play_rounds, xor_job
from serving import Device
from steering import events


def test_the_commands_say_what_they_did(tmp_path):
    with Server(tmp_path, xor_job(tmp_path, rounds=9, more=evaluation(tmp_path))) as server:
        operator = Operator(server, tmp_path)
        assert operator.text("job", "events", "job") == "The job has no events.\n"
        play_rounds(server, 2)
        assert operator.text("job", "rollback", "job", "--version", 1) == (
            "Rolled back to version 1, whose weights are now version 3.\njob: running, 2 of 9 rounds\n"
        )
        Device(server, "busy").task()
        assert operator.text("job", "set", "job", "local.epochs=2", "federation.deadline=1h").startswith(
            'Changed federation.deadline from "10m" to "1h", local.epochs from 1 to 2 after the open round.\n'
        )
        operator.text("job", "publish", "job", "--version", 1)
        published = "version 1, and version 2 to 10% of devices"
        assert published in operator.text("job", "publish", "job", "--version", 2, "--share", 0.1)
        operator.settled()
        rows = [" ".join(line.split()) for line in operator.text("job", "versions", "job").splitlines()]
        assert rows[0].startswith("version time (UTC) loss accuracy")
        assert "published" in rows[2] and "candidate" in rows[3] and rows[4].endswith("latest, rollback to 1")
        status = " ".join(operator.text("job", "status", "job").split())
        waits = "local.epochs 1, and 2 after the open round"
        assert (len(server.events("round_closed")), len(server.events("rolled_back"))) == (2, 1)
        for part in (
            "at version 3",
            "version 3, after 1 rollback",
            published,
            "3 Rolled back to version 1",
            waits,
        ):
            assert part in status
        assert waits in " ".join(operator.text("job", "settings", "job").split())
        assert operator.json("job", "events", "job")["events"] == events(server)

        operator.refuses("job", "delete", "job", saying=["cancel it first"])
        operator.refuses("job", "set", "job", saying=["KEY=VALUE", "job settings"])
        operator.refuses("job", "set", "job", "seed=1", saying=["seed cannot change", "new job"])
        operator.refuses("job", "set", "jbo", "seed=1", saying=["did you mean 'job'"])
        operator.refuses("job", "rollback", "job", saying=["--version"])
        operator.refuses("job", "rollback", "job", "--version", 7, saying=["the latest is 3"])
        operator.refuses("job", "publish", "job", "--version", 1, "--share", 2, saying=["from 0 to 1"])


@contextmanager
def losing_first_replies(server):
    """The URL of a proxy that passes each request on, and hangs up on the first reply to each order."""
    seen = set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = server.request(self.command, self.path, body or None, headers=self.headers.items())
            key = self.headers["Idempotency-Key"]
            if key is not None and key not in seen:
                seen.add(key)
                server.stop(signal.SIGKILL)
                server.start()
                return
            self.send_response(reply.status)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

        do_GET = do_POST = do_DELETE = relay

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", seen
        finally:
            proxy.shutdown()


def test_an_order_whose_reply_is_lost_in_a_crash_happens_once(tmp_path):
    with Server(tmp_path) as server, losing_first_replies(server) as (url, keys):
        operator = Operator(server, tmp_path)
        operator.json("job", "submit", xor_job(tmp_path))
        assert operator.json("job", "rollback", "job", "--version", 0, "--server", url)["version"] == 1
        assert operator.json("job", "set", "job", "local.epochs=2", "--server", url)["detail"]["changes"]
        assert operator.json("job", "cancel", "job", "--server", url)["status"] == "cancelled"
        assert [one["kind"] for one in events(server)] == ["rollback", "set", "cancel"]
        assert operator.json("job", "delete", "job", "--server", url)["deleted"]
        assert (operator.json("job", "list")["jobs"], len(keys)) == ([], 4)


def test_the_python_client_gives_each_order(tmp_path):
    with Server(tmp_path) as server:
        admin, name = redpoll.Admin(server.url, token=server.admin_token), "--odd name"
        job = xor_job(tmp_path, name, more=evaluation(tmp_path))
        assert admin.submit(job, {"federation": {"rounds": 2}}).total_rounds == 2
        play_rounds(server, 2, name)
        assert admin.status(name, wait=True).status == "finished"
        changes = {
            "federation.rounds": 5,
            "federation.deadline": timedelta(minutes=1),
            "local": {"epochs": 3},
        }
        assert admin.set(name, changes | {"devices.require": {"platform": ["ios"]}}).status == "running"
        admin.set(name, {"local": {"epochs": None}, "devices.require": None})
        values = {key: setting.value for key, setting in admin.settings(name).items()}
        assert [values[key] for key in ("local.epochs", "devices.require", "federation.deadline")] == [
            1,
            None,
            "1m",
        ]
        assert admin.rollback(name, 1).version == 3
        assert [(one.version, one.rollback_to) for one in admin.versions(name)][2:] == [(2, None), (3, 1)]
        # The others keep the version with which it had finished.
        assert admin.publish(name, 3, share=0.25) == redpoll.Published(2, 3, 0.25)
        assert admin.download(name, tmp_path / "last.redpoll") == 3
        assert redpoll.load(tmp_path / "last.redpoll").state_dict()
        statuses = [order(name).status for order in (admin.pause, admin.resume, admin.cancel)]
        assert statuses == ["paused", "running", "cancelled"] == [*statuses[:2], admin.jobs()[0].status]
        history = admin.events(name)
        assert [one.kind for one in history] == [
            "set",
            "set",
            "rollback",
            "publish",
            "pause",
            "resume",
            "cancel",
        ]
        assert abs(history[0].time - datetime.now(UTC)) < timedelta(minutes=5)

        with pytest.raises(ValueError, match="its status is cancelled"):
            admin.set(name, {"local.epochs": 2})
        with pytest.raises(TypeError, match="version should be an integer"):
            admin.rollback(name, "worst")
        with pytest.raises(ValueError, match="refused the admin token"):
            redpoll.Admin(server.url, token="not-the-admin-token").jobs()
        admin.delete(name)
        assert admin.jobs() == []
    with pytest.raises(OSError, match="127.0.0.1"):
        admin.pause(name)


def test_ctrl_c_ends_the_python_clients_wait(tmp_path):
    with Server(tmp_path, xor_job(tmp_path)) as server, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        redpoll.Admin(server.url, token=server.admin_token).status("job", wait=True)


def test_the_guide_to_steering_can_be_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    terminal = Terminal(tmp_path)
    xor_job(tmp_path, "fashion", evaluation(tmp_path))
    with terminal.serve("redpoll serve job.toml --state state") as server:
        play_rounds(server, 3, "fashion")
        printed = terminal.run(block("steering.md", "redpoll job set"))
        assert "which reopened the job" in printed and "fashion: running, 3 of 6 rounds" in printed
        exec(terminal.local(block("steering.md", "redpoll.Admin")), names := {})
        assert (names["status"].version, names["event"].kind) == (5, "publish")
    assert (tmp_path / "best.redpoll").exists()
