"""`redpoll job` and the admin routes, against a real server."""

import hashlib
import http.server
import json
import socket
import ssl
import subprocess
import threading
import time

import jwt
import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load, load_file, save

from command import FLARE_XOR, settings, write_points
from operating import Operator, Server, evaluation, play_rounds, xor_job
from serving import Device

ODD_NAME = 'Zoë "a/b" \\ %41?#<i>'
TOKEN = "a-token-of-our-own-0123"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def operator(server, tmp_path):
    return Operator(server, tmp_path)


def enrol(server, device, token):
    return server.request("POST", "/v1/jobs/job/enrol", {"device": device}, token).status


class Mock(http.server.BaseHTTPRequestHandler):
    """Keeps each request, and sends its server's `answer`."""

    def do_GET(self):
        self.server.seen.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.wfile.write(self.server.answer)

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def mock():
    with http.server.HTTPServer(("127.0.0.1", 0), Mock) as listening:
        listening.seen, listening.url = [], f"http://127.0.0.1:{listening.server_port}"
        listening.answer = b"HTTP/1.0 200 OK\r\n\r\n{}"
        threading.Thread(target=listening.serve_forever, args=(0.01,), daemon=True).start()
        yield listening
        listening.shutdown()


def test_a_submitted_job_needs_no_files_and_its_token_is_shown_once(server, operator, tmp_path):
    job = xor_job(tmp_path, more=evaluation(tmp_path), devices="")
    first = operator.json("job", "submit", job)
    again = operator.json("job", "submit", job)
    assert (first["created"], again["created"], again["id"], again["token"]) == (
        True,
        False,
        first["id"],
        None,
    )
    (tmp_path / "test.csv").unlink()
    server.stop()
    server.start()
    assert Device(server, "a", token=first["token"]).contribute(0.5).status == 200
    assert operator.settled()["scored_version"] == 1
    for file in (server.log_file, *server.state.glob("redpoll.db*")):
        assert first["token"].encode() not in file.read_bytes()


def test_a_name_serves_one_unfinished_job(operator, tmp_path):
    job = xor_job(tmp_path, more=evaluation(tmp_path))
    first = operator.json("job", "submit", job)
    operator.refuses("job", "submit", job, *settings(seed=1), saying=["seed is 1, but was 0", "the model"])
    write_points(tmp_path / "test.csv", 10)
    operator.refuses("job", "submit", job, saying=["the evaluation data differs"])
    operator.refuses("job", "submit", job, *settings(name=first["id"]), saying=["id of another job"])
    operator.text("job", "cancel", "job")
    second = operator.json("job", "submit", job)
    listed = [(entry["id"], entry["status"]) for entry in operator.json("job", "list")["jobs"]]
    assert listed == [(first["id"], "cancelled"), (second["id"], "running")]
    assert operator.json("job", "status", "job")["id"] == second["id"]
    assert operator.json("job", "status", first["id"])["status"] == "cancelled"


def test_pause_resume_and_cancel(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path))
    device = Device(server, "a")
    assert operator.json("job", "pause", "job")["status"] == "paused"
    assert device.check_in().json["reason"] == "paused"
    assert "Resumed 'job'" in operator.text("job", "resume", "job")
    assert device.contribute(1).status == 200
    for _ in range(2):
        assert "1 of 3 rounds" in operator.text("job", "cancel", "job")
    assert device.check_in().json == {"status": "done", "reason": "cancelled"}
    operator.refuses("job", "resume", "job", saying=["cannot resume", "cancelled"])
    operator.refuses("job", "status", "job", "--wait", saying=["without finishing"])
    operator.refuses("job", "pause", "jbo", saying=["no job 'jbo'"])


def test_controls_answer_as_described(operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path, devices=""))
    calls = [("/revoke", {"device": "a"}), ("/reinstate", {"device": "a"}), ("/token", None)]
    for rest, body in [*calls, ("/pause", None), ("/resume", None), ("/cancel", None)]:
        assert operator.request("POST", "other", rest, body).reason == "no_such_job"
        assert operator.request("POST", "job", rest, body).status == 200
    assert operator.request("POST", "job", "/pause").reason == "job_over"
    listed = operator.server.request("GET", "/v1/admin/jobs", bearer=operator.server.admin_token).json
    assert [job["status"] for job in listed["jobs"]] == ["cancelled"]


def test_waiting_outlasts_a_restart(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path, more=evaluation(tmp_path, every=2)))
    with operator.start("job", "status", "job", "--wait", "--json") as waiting:
        assert "3 more rounds" in waiting.stderr.readline()
        server.stop()
        play_rounds(server.start(), 3)
        status = json.loads(waiting.communicate(timeout=30)[0])
    assert waiting.returncode == 0
    assert (status["status"], status["rounds"], status["updates"]) == ("finished", 3, 3)
    assert (status["scored_version"], status["progress"], status["seconds_left"]) == (3, 1, 0)


def test_downloads_in_each_format(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path, more=evaluation(tmp_path), rounds=12, keep_versions=2))
    play_rounds(server, 12)
    best = operator.json("job", "download", "job", "--version", "best", "--out", "best.redpoll")["version"]
    accuracies = [entry["accuracy"] for entry in operator.history()]
    assert best == np.argmax(accuracies) < 11
    operator.text("job", "download", "job", "--out", "last.safetensors")
    last = (tmp_path / "last.safetensors").read_bytes()
    assert hashlib.sha256(last).hexdigest() == server.status()["model_sha256"]

    operator.text("job", "download", "job", "--version", best, "--out", "best.pte", "--batch-size", 7)
    operator.text("convert", "best.redpoll", "same.pte", "--inference", "--batch-size", 7)
    assert (tmp_path / "best.pte").read_bytes() == (tmp_path / "same.pte").read_bytes()

    download = ("job", "download", "job", "--out", "x.redpoll", "--version")
    operator.refuses(*download, 13, saying=["the latest is 12"])
    operator.refuses(*download, "newest", saying=["latest, best or a number"])
    operator.refuses("job", "download", "job", "--out", "x.onnx", saying=[".safetensors"])
    server.stop()
    server.start()
    kept = sorted({0, 8, 10, 11, 12, best})
    operator.refuses(*download, 1 + (best == 1), saying=["no longer kept", str(kept)])
    assert not (tmp_path / "x.redpoll").exists()
    versions = operator.request("GET", "job", "/versions").json
    assert [(v["version"], v["accuracy"]) for v in versions["versions"]] == [(v, accuracies[v]) for v in kept]


def test_history_comes_in_pages(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path, rounds=4))
    play_rounds(server, 4)
    pages = [operator.request("GET", "job", f"/rounds?limit=2&from={n}").json for n in (0, 2, 4, 9)]
    assert [page["next"] for page in pages] == [2, 4, None, None]
    rounds = [entry for page in pages for entry in page["rounds"]]
    assert [entry.get("train_loss") for entry in rounds] == pytest.approx([None, 1, 1 / 2, 1 / 3, 1 / 4])
    for query in ("limit=0", "limit=10001", "from=-1", "from=1e3"):
        assert operator.request("GET", "job", f"/rounds?{query}").status == 400
    operator.refuses(
        "job", "download", "job", "--version", "best", "--out", "x.pte", saying=["evaluation.data"]
    )


def test_the_model_is_the_simulators(operator, tmp_path):
    write_points(tmp_path / "train.csv", 40)
    simulation = "[simulation]\ndata = 'train.csv'\n[local]\nlearning_rate = 0.0"
    job = xor_job(tmp_path, more=simulation)
    simulated = operator.json("simulate", job, "--out", "run", *settings(seed=7))
    operator.text("job", "submit", job, *settings(seed=7))
    assert operator.json("job", "status", "job")["model_sha256"] == simulated["model_sha256"]
    operator.text("job", "download", "job", "--out", "first.redpoll")
    assert (tmp_path / "first.redpoll").read_bytes() == (tmp_path / "run" / "model.redpoll").read_bytes()


def test_a_stock_training_program_is_served_and_comes_back_for_inference(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path), *settings(model=FLARE_XOR))
    play_rounds(server, 1)
    operator.text("job", "download", "job", "--out", "trained.redpoll")
    operator.text("job", "download", "job", "--out", "trained.pte")
    operator.text("convert", "trained.redpoll", "same.pte", "--inference")
    assert (tmp_path / "trained.pte").read_bytes() == (tmp_path / "same.pte").read_bytes()


def test_revoking_and_reinstating(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path))
    device = Device(server, "../a b")
    device.task()
    assert operator.json("job", "revoke", "job", "../a b")["was_enrolled"]
    assert (device.check_in().status, enrol(server, "../a b", None)) == (403, 403)
    assert server.status()["round"]["open_tasks"] == 0
    assert "no device has enrolled" in operator.text("job", "revoke", "job", "a typo")
    operator.text("job", "reinstate", "job", "../a b")
    assert device.check_in().status == 401
    assert Device(server, "../a b").contribute(1).status == 200
    for body in (None, "[", {"device": 3}, {"device": ""}, {"id": "a"}):
        assert operator.request("POST", "job", "/revoke", body).status == 400
    operator.refuses("job", "token", "job", saying=["open to all"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_replacing_the_token(server, operator, tmp_path, encoding):
    (tmp_path / "token").write_text(f" {TOKEN}\r\n", encoding)
    job = xor_job(tmp_path, devices="token_file = 'token'")
    assert operator.json("job", "submit", job)["token"] is None
    early = Device(server, "early", token=TOKEN)
    made = operator.json("job", "token", "job")["token"]
    operator.text("job", "submit", job)
    assert (enrol(server, "a", TOKEN), enrol(server, "a", made), early.check_in().status) == (401, 200, 200)
    assert TOKEN not in operator.text("job", "token", "job", "--from", "token")
    assert (enrol(server, "b", made), enrol(server, "b", TOKEN)) == (401, 200)
    assert operator.request("POST", "job", "/token", {"token": "short"}).status == 400


def test_submitting_again_rotates_the_jwt_keys(server, operator, tmp_path):
    job = xor_job(tmp_path, devices="jwt_key = 'backend.pub'")
    old, new = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    claims = {"sub": "a", "aud": "job", "exp": time.time() + 600}
    for key, encoding, statuses in ((old, "utf-8-sig", [200, 401]), (new, "utf-16", [401, 200])):
        public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        (tmp_path / "backend.pub").write_text(public.decode(), encoding, newline="\r\n")
        operator.text("job", "submit", job)
        assert [enrol(server, "a", jwt.encode(claims, signer, "EdDSA")) for signer in (old, new)] == statuses
    (tmp_path / "backend.pub").write_bytes(
        new.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    operator.refuses("job", "submit", job, saying=["private key"])


@pytest.mark.parametrize(
    ("keys", "token", "saying"),
    [
        ({}, "fifteen-letters", "at least 16"),
        ({}, "", "empty"),
        ({}, "two lines of a token\nare one too many", "HTTP header"),
        ({}, "geheimes-schlüsselwort", "HTTP header"),
        ({"name": ".."}, TOKEN, "cannot be '..'"),
        ({"name": "é" * 65}, TOKEN, "limit is 128"),
        ({"name": "a\x1b[2Jb"}, TOKEN, "control character"),
        ({"name": "a\x9b2Jb"}, TOKEN, "control character"),
        ({"devices": {"jwt_key": "token"}}, TOKEN, "devices.jwt_key"),
        ({"devices": {"token_file": "missing"}}, TOKEN, "devices.token_file"),
        ({"devices": {"components": '[{name = "a", type = "T", args = {x = "@b"}}]'}}, TOKEN, "@b"),
    ],
)
def test_check_refuses_what_cannot_be_served(tmp_path, redpoll_command, keys, token, saying):
    (tmp_path / "token").write_text(token)
    job = xor_job(tmp_path, devices="token_file = 'token'")
    done = subprocess.run(
        [redpoll_command, "check", job, *settings(**keys)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert saying in done.stderr
    assert not token or token not in done.stderr


def test_a_package_is_deterministic_and_checked(server, operator, mock, tmp_path):
    for folder in (tmp_path / "one", tmp_path / "two"):
        folder.mkdir()
        (folder / "token").write_text(TOKEN)
        job = xor_job(folder, more=evaluation(folder), devices="token_file = 'token'")
        operator.text("job", "submit", job, "--server", mock.url)
    package, same = mock.seen
    assert package == same
    assert TOKEN.encode() not in package
    assert str(tmp_path).encode() not in package

    def submit(body):
        return server.request("POST", "/v1/admin/jobs", body, server.admin_token)

    parts = load(package)
    for body, status, saying in [
        (b"", 400, "not a job's package"),
        (package[:-1], 400, "truncated"),
        (save(parts | {"redpoll_package": np.array(2)}), 422, "later release"),
        (save(parts | {"extra": np.zeros(1)}), 422, "unknown part"),
        (save(parts | {"data.0": parts["data.0"] + 1}), 400, "hash"),
        (save(parts | {"target.0": parts["target.0"][:5]}), 400, "300 examples"),
        (save(parts | {"model": parts["model"][:-9]}), 400, "damaged"),
        (package.replace(b'"rounds":3', b'"rounds":0'), 400, "federation.rounds"),
        (package.replace(b'"name":"job"', b'"name": ".."'), 400, "cannot be"),
    ]:
        reply = submit(body)
        assert (reply.status, saying in reply.json["error"]["message"]) == (status, True), reply.body
    assert operator.json("job", "list") == {"jobs": []}
    assert (submit(package).status, submit(package).status) == (201, 200)


def test_every_admin_route_needs_the_admin_token(server, operator, tmp_path):
    token = operator.json("job", "submit", xor_job(tmp_path, devices=""))["token"]
    credential = Device(server, "a", token=token).credential
    reads = ["", "/job", "/job/rounds", "/job/versions", "/job/versions/0"]
    changes = [
        "",
        *(f"/job/{word}" for word in ("pause", "resume", "cancel", "revoke", "reinstate", "token")),
    ]
    routes = [("GET", path) for path in reads] + [("POST", path) for path in changes]
    for method, path in [
        ("GET", "/metrics"),
        *((method, f"/v1/admin/jobs{path}") for method, path in routes),
    ]:
        for bearer in (None, token, credential):
            assert server.request(method, path, bearer=bearer).status == 401
    operator.refuses("job", "list", env={}, saying=["REDPOLL_ADMIN_TOKEN", "--token-file"])
    operator.refuses("job", "list", env={"REDPOLL_ADMIN_TOKEN": token}, saying=["admin token as wrong"])


def test_users_text_stays_text(server, operator, tmp_path):
    operator.text("job", "submit", xor_job(tmp_path, ODD_NAME, evaluation(tmp_path)))
    device = Device(server, 'd"\\', ODD_NAME, info={"platform": 'An"droid\\', "app_version": "2.1"})
    device.contribute(1)
    device.decline(device.task(), "failed", "\x1b[2J\x9b2J\nforged line")
    shown = operator.text("job", "status", ODD_NAME) + operator.text("job", "list")
    assert ODD_NAME in shown
    assert "forged line" in shown
    assert not any(part in shown for part in ("\x1b", "\x9b", "\nforged"))
    download = operator.request("GET", ODD_NAME, "/versions/latest?format=safetensors")
    assert (
        download.headers.get_filename() == "Zo%C3%AB%20%22a%2Fb%22%20%5C%20%2541%3F%23%3Ci%3E-1.safetensors"
    )

    status = operator.settled(ODD_NAME)
    page = server.request("GET", "/metrics", bearer=server.admin_token).body.decode()
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples)
    assert {s.labels.get("job_name") for s in samples} == {None, ODD_NAME}
    values = {(s.name, s.labels.get("event"), s.labels.get("platform")): s.value for s in samples}
    assert values["redpoll_rounds_total", None, None] == 1
    assert values["redpoll_accuracy_ratio", None, None] == status["accuracy"]
    assert values["redpoll_funnel_events_total", "task", "an_droid_"] == 2
    assert values["process_resident_memory_bytes", None, None] > 1e6


def test_a_private_authority_and_a_token_that_the_server_made(tmp_path):
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    subprocess.run(["openssl", "req", "-x509", *key, *subject, "-out", "cert.pem"], cwd=tmp_path, check=True)
    tls = ("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem")
    context = ssl.create_default_context(cafile=tmp_path / "cert.pem")
    with Server(tmp_path, xor_job(tmp_path), *tls, admin_token=None, tls=context) as server:
        operator = Operator(server, tmp_path)
        token = ("--token-file", "state/admin.token")
        operator.text("job", "download", "job", "--out", "a.safetensors", *token, "--ca-file", "cert.pem")
        assert load_file(tmp_path / "a.safetensors")
        operator.refuses("job", "list", *token, saying=["not trusted", "--ca-file"])
        plain = ("--server", f"http://127.0.0.1:{server.port}")
        operator.refuses("job", "list", *token, *plain, saying=["a server with TLS has an https:// URL"])
        other_name = ("--server", f"https://localhost:{server.port}", "--ca-file", "cert.pem")
        operator.refuses("job", "list", *token, *other_name, saying=["not trusted"])


def test_the_client_with_what_is_not_our_server(operator, mock, tmp_path):
    for answer, saying in [
        (f"HTTP/1.0 302 Found\r\nLocation: {mock.url}/elsewhere\r\n\r\n", "redirects"),
        ("HTTP/1.0 502 Bad Gateway\r\n\r\n<html>", "status 502"),
        ("HTTP/1.0 200 OK\r\n\r\n<html>", "does not answer as"),
        ("HTTP/1.0 200 OK\r\nRedpoll-Version: 1\r\nContent-Length: 99\r\n\r\nhalf", "95 bytes"),
    ]:
        mock.answer, mock.seen = answer.encode(), []
        operator.refuses(
            "job", "download", "job", "--out", "x.redpoll", "--server", mock.url, saying=[saying]
        )
        assert len(mock.seen) == 1
        assert not (tmp_path / "x.redpoll").exists()
    address = mock.url.removeprefix("http://")
    for url in (address, f"ftp://{address}", f"file://{tmp_path}", f"http://me:secret@{address}"):
        operator.refuses("job", "list", "--server", url, saying=["--server takes a URL"])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        operator.refuses(
            "job", "list", "--server", f"http://127.0.0.1:{deaf.getsockname()[1]}", saying=["cannot connect"]
        )
