"""Who may do what on a server: tokens, credentials, JWTs made by PyJWT, and keeping secrets."""

import base64
import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from certificates import certificate_pem, private_pem, public_pem
from command import Command
from flare_clients import Android, PythonClient
from serving import ADMIN_TOKEN, Device, Server, filled, wait_for, write_job

JOB = """
name = "job"
model = "builtin:xor"
federation = {concurrency = 1000}
"""
WITH_JWT = JOB + 'devices = {jwt_key = "keys.pem", jwt_issuer = "backend", token_file = "job.token"}'
TOKEN = "the-token-beside-the-jwts"
RSA = rsa.generate_private_key(65537, 2048)
KEYS = {
    "RS256": RSA,
    "PS256": RSA,
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
CERTIFIED = ec.generate_private_key(ec.SECP256R1())
OLD_STYLE = rsa.generate_private_key(65537, 2048)


def job_with_jwt(folder, text=WITH_JWT):
    (folder / "job.token").write_text(TOKEN)
    return write_job(folder, text)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    old_style = OLD_STYLE.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.PKCS1
    )
    blocks = [
        b"The keys of this year",
        *map(public_pem, KEYS.values()),
        certificate_pem(CERTIFIED),
        old_style,
    ]
    (folder / "keys.pem").write_bytes(b"\n".join(blocks).replace(b"\n", b"\r\n"))
    other = write_job(folder, JOB.replace('"job"', '"other"'), "other.toml")
    with Server(folder, job_with_jwt(folder), other) as running:
        yield running


def enrol(server, bearer, device, job="job", **fields):
    return server.request("POST", f"/v1/jobs/{job}/enrol", {"device": device, **fields}, bearer)


def check_in(server, bearer, job="job"):
    return server.request("POST", f"/v1/jobs/{job}/check-in", {}, bearer)


def administer(server, action, **body):
    reply = server.request("POST", f"/v1/admin/jobs/job/{action}", body, server.admin_token)
    assert reply.status == 200, reply.body
    return reply.json


def claims_of(device, **changes):
    claims = {"sub": device, "aud": "job", "iss": "backend", "exp": time.time() + 600} | changes
    return {name: value for name, value in claims.items() if value is not None}


def signed(device, algorithm="EdDSA", key=None, headers=None, **changes):
    payload = json.dumps(claims_of(device, **changes)).encode()
    return jwt.api_jws.encode(payload, key or KEYS[algorithm], algorithm, headers)


def base64url(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=").decode()


def test_each_secret_opens_only_its_own_door(server):
    token = TOKEN
    credential = Device(server, "doors", token=token).credential
    stranger = Device(server, "doors", "other", server.token("other")).credential
    doors = {
        token: lambda bearer: enrol(server, bearer, "newcomer"),
        credential: lambda bearer: check_in(server, bearer),
        ADMIN_TOKEN: lambda bearer: server.request("GET", "/v1/admin/jobs", bearer=bearer),
    }
    for secret, door in doors.items():
        wrong = [None, secret[:-1], secret + "0", server.token("other"), stranger, *(doors.keys() - {secret})]
        for bearer in wrong:
            reply = door(bearer)
            assert (reply.status, reply.reason, reply.headers["WWW-Authenticate"]) == (
                401,
                "unauthorized",
                'Bearer realm="redpoll"',
            )
        assert door(secret).status == 200


def test_no_route_is_open_but_the_health_check(server):
    device = [
        "GET program",
        "GET weights/0",
        "PUT tasks/0/update",
        "PUT tasks/0/score",
        "POST tasks/0/decline",
    ]
    admin = ["GET rounds", "GET versions/0", "POST pause", "POST cancel", "POST revoke", "POST token"]
    routes = [route.replace(" ", " /v1/jobs/job/") for route in device]
    routes += [route.replace(" ", " /v1/admin/jobs/job/") for route in admin]
    for route in [*routes, "GET /metrics", "POST /v1/admin/jobs", "GET //v1//%61dmin/jobs/"]:
        assert server.request(*route.split()).status == 401, route
    assert server.request("GET", "/healthz").status == 200


def test_an_id_belongs_to_whoever_enrolled_it(server):
    token, chosen = TOKEN, "c" * 32
    assert enrol(server, token, "owner", credential=chosen).json["credential"] == chosen
    assert enrol(server, token, "owner", credential=chosen).status == 200
    assert enrol(server, token, "owner").reason == "device_taken"
    assert enrol(server, token, "owner", credential="d" * 32).reason == "device_taken"
    assert enrol(server, token, "copier", credential=chosen).reason == "device_taken"
    assert enrol(server, token, "careless", credential="short").status == 400
    assert enrol(server, token, "").status == 400
    assert check_in(server, chosen).json["status"] == "task"


def test_a_task_is_bound_to_its_device(server):
    holder, other = (Device(server, name, token=TOKEN) for name in ("holder", "bystander"))
    task = holder.task()
    assert other.task()["id"] != task["id"]
    update = filled(holder.weights(task), 1)
    for reply in (other.upload(task, update), other.decline(task)):
        assert (reply.status, reply.reason) == (404, "unknown_task")
    assert holder.upload(task, update).json == {"outcome": "accepted", "repeated": False}


def test_a_revoked_device_is_shut_out_by_every_way_in(server):
    device = Device(server, "lost", token=TOKEN)
    task = device.task()
    update = filled(device.weights(task), 1)
    administer(server, "revoke", device="lost")
    replies = [
        device.check_in(),
        device.request("GET", task["weights"]["path"]),
        device.upload(task, update),
        enrol(server, TOKEN, "lost"),
        enrol(server, signed("lost"), "lost"),
        check_in(server, signed("lost")),
    ]
    assert [(reply.status, reply.reason) for reply in replies] == [(403, "revoked")] * 6
    administer(server, "reinstate", device="lost")
    assert device.check_in().status == 401
    assert Device(server, "lost", token=TOKEN).task()


@pytest.mark.parametrize(("algorithm", "key"), [*KEYS.items(), ("ES256", CERTIFIED), ("RS256", OLD_STYLE)])
def test_a_jwt_stands_for_its_subject(server, algorithm, key):
    device = f"{algorithm} é {id(key)}"
    token = jwt.encode(claims_of(device, aud=["app", "job"], nbf=int(time.time()) + 30), key, algorithm)
    task = check_in(server, token).json["task"]
    assert Device(server, device, token=token).task()["id"] == task["id"]
    assert enrol(server, signed("somebody else"), device).status == 409
    assert check_in(server, token, "other").status == 401


def test_a_jwt_is_refused_with_the_reason(server):
    header, claims, signature = signed("a").split(".")
    by_hmac = base64url(b'{"alg":"HS256"}') + "." + claims
    cases = [
        (jwt.encode(claims_of("a"), None, "none"), "must be signed with"),
        (
            f"{by_hmac}.{base64url(hmac.digest(public_pem(RSA), by_hmac.encode(), 'sha256'))}",
            "must be signed with",
        ),
        (signed("a", "RS512", RSA), "must be signed with"),
        (signed("a", key=ed25519.Ed25519PrivateKey.generate()), "not signed by"),
        (signed("a", "ES256", ec.generate_private_key(ec.SECP256R1())), "not signed by"),
        *((signed("a", algorithm).rpartition(".")[0] + ".", "not signed by") for algorithm in KEYS),
        (f"{signed('a', 'ES256').rpartition('.')[0]}.{base64url(bytes(64))}", "not signed by"),
        (f"{header}.{signed('b').split('.')[1]}.{signature}", "not signed by"),
        (f"{header}.{claims}.{signature[:-1]}*", "base64url"),
        (f"{base64url(b'[' * 1000)}.{claims}.{signature}", "no JSON object"),
        ("..", "no JSON object"),
        (signed("a", headers={"crit": ["mine"], "mine": 1}), "extension"),
        (signed("a", padding="a" * 7000), "longer than the limit"),
        (signed("a", exp=time.time() - 1), "expired"),
        (signed("a", exp=None), "'exp'"),
        (signed("a", exp="never"), "'exp'"),
        (signed("a", nbf=time.time() + 300), "not valid yet"),
        (signed("a", nbf="now"), "not valid yet"),
        (signed("a", aud="other"), "'aud'"),
        (signed("a", aud=None), "'aud'"),
        (signed("a", iss="stranger"), "'iss'"),
        (signed(None), "'sub'"),
        (signed(7), "'sub'"),
        (signed("a\nb"), "subject"),
    ]
    for token, reason in cases:
        for reply in (check_in(server, token), enrol(server, token, "a")):
            assert reply.status == 401 and reason in reply.json["error"]["message"], (reason, reply.body)
    assert check_in(server, signed("a", exp=1e300)).status == 200


def test_a_jwt_over_flares_protocol_admits_only_its_user(tmp_path):
    (tmp_path / "keys.pem").write_bytes(public_pem(KEYS["EdDSA"]))
    job = WITH_JWT.replace("devices = {", 'flare = {}\ndevices = {access = "token", ')
    with Server(tmp_path, job_with_jwt(tmp_path, job)) as server:
        vouched = signed("a")
        device = PythonClient(server, "a", {"access_token": vouched})
        assert device.job()["status"] == "OK"
        assert device.ask()["status"] == "OK"
        for name, token, saying in [
            ("a", signed("a", exp=1), "expired"),
            ("a", signed("a", aud="other"), "'aud'"),
            ("a", signed("a", key=ed25519.Ed25519PrivateKey.generate()), "not signed by"),
        ]:
            for route in ("job", "task", "result"):
                caller = PythonClient(server, name, {"auth_token": token})
                reply = caller.post(route, {"job_name": "job"}, task_id=device.task_id)
                assert (reply.status, reply.json["status"]) == (401, "ERROR")
                assert saying in reply.json["message"]
        assert PythonClient(server, "a", {"auth_token": signed("b")}).post("task", {}).status == 409
        assert str(check_in(server, vouched).json["task"]["id"]) == device.task_id
        assert device.contribute(1)["reason"] == "accepted"

        Device(server, "enrolled", token=TOKEN)
        headers = {"X-Flare-Device-ID": "enrolled"}
        by_header = server.request("POST", f"/task?job_id={device.job_id}", {}, signed("enrolled"), headers)
        assert by_header.json["status"] == "OK"
        administer(server, "revoke", device="a")
        assert device.post("task", {}).json["reason"] == "revoked"
    assert vouched.split(".")[2] not in server.log_file.read_text()


def test_a_stranger_uses_up_no_cohort(tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB + 'flare = {}\ndevices = {access = "token"}')) as server:
        assert Android(server, "stranger").post("task", "junk").status == 400
        assert [cohort["platform"] for cohort in server.status()["cohorts"]] == ["unknown"]


def test_an_admin_token_that_was_replaced_never_comes_back(tmp_path):
    def start_with(given):
        """The token in the file, and whether it opens the server."""
        with Server(tmp_path, admin_token=given) as server:
            made = (server.state / "admin.token").read_text().strip()
            return made, server.request("GET", "/metrics", bearer=made).status == 200

    first, _ = start_with(None)
    assert start_with(first) == start_with(None) == (first, True)
    assert start_with(ADMIN_TOKEN) == (first, False)
    second, opens = start_with(None)
    assert second != first and opens


def test_a_credential_ends_with_the_jwt_that_got_it(server):
    device = Device(server, "brief", token=signed("brief", exp=time.time() + 2))
    task = device.task()
    wait_for(lambda: time.sleep(0.2) or device.check_in().status == 401)
    assert Device(server, "brief", token=signed("brief")).task()["id"] == task["id"]


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        (b"a shared secret", "public key in PEM"),
        (public_pem(RSA)[:200], "not a public key"),
        (public_pem(RSA) + private_pem(RSA), "private"),
        (public_pem(rsa.generate_private_key(65537, 1024)), "2048 bits"),
        (public_pem(ec.generate_private_key(ec.SECP384R1())), "P-256"),
    ],
    ids=["secret", "cut", "private", "weak", "curve"],
)
def test_a_job_with_an_unfit_key_is_refused(redpoll_command, tmp_path, keys, saying):
    (tmp_path / "keys.pem").write_bytes(keys)
    arguments = ["serve", job_with_jwt(tmp_path), "--state", "state", "--listen", "127.0.0.1:0"]
    Command(redpoll_command, tmp_path).refuses(*arguments, saying=[saying])


@pytest.mark.parametrize("given", [ADMIN_TOKEN, None])
def test_secrets_outlast_a_restart_and_are_neither_logged_nor_stored(tmp_path, given):
    (tmp_path / "keys.pem").write_bytes(public_pem(KEYS["EdDSA"]))
    server = Server(tmp_path, job_with_jwt(tmp_path), "--log-level", "debug", admin_token=given)
    with server:
        files = sorted(server.state.rglob("*.token"))
        assert [file.name for file in files] == ([] if given else ["admin.token", "read-only.token"])
        assert all(file.stat().st_mode & 0o077 == 0 for file in files)
        admin = given or files[0].read_text().strip()
        first, vouched, late = TOKEN, signed("b"), signed("b", exp=1)
        devices = [Device(server, "a", token=first), Device(server, "b", token=vouched)]
        assert enrol(server, first + "typo", "c").status == check_in(server, late).status == 401
        assert server.request("GET", f"/metrics?token={admin}", bearer=admin + "typo").status == 401
        second = server.request("POST", "/v1/admin/jobs/job/token", bearer=admin).json["token"]
    with server:
        assert all(device.contribute(1).status == 200 for device in devices)
        assert [enrol(server, token, "c").status for token in (first, second)] == [401, 200]
        shown = [server.request("GET", path, bearer=admin) for path in ("/metrics", "/v1/admin/jobs/job")]
        assert [reply.status for reply in shown] == [200, 200]
        kept = [
            path
            for path in [server.log_file, *server.state.rglob("*")]
            if path.is_file() and path not in files
        ]
        everything = b"".join([*(path.read_bytes() for path in kept), *(reply.body for reply in shown)])

    assert server.events("request") and server.state / "redpoll.db" in kept
    signatures = [token.split(".")[2] for token in (vouched, late)]
    for secret in [admin, first, second, *signatures, *(device.credential for device in devices)]:
        assert secret.encode() not in everything
    for line in server.log_file.read_text().splitlines():
        assert list(json.loads(line))[:3] == ["time", "level", "event"]
