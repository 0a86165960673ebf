"""Keys from a provider's JWKS: their forms, their rotation, and a provider that fails."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from certificates import write_certificate
from cluster import replicas
from command import Command
from operating import Operator, Server, xor_job
from provider import AUDIENCE, NEW_KEY, Provider, await_keys, enrol, jwk_of
from serving import BINARY, Device, wait_for

QUICKLY = "jwks_refresh = '1s'"


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


def ask_once(server, token):
    return server.request("POST", "/v1/jobs/job/check-in", {}, token)


def trouble(server):
    return server.status()["jwt_keys"]["trouble"] or ""


def test_keys_are_read_as_providers_publish_them(tmp_path, provider):
    auth0, firebase, cognito, encrypting, p256, edwards = [
        *(NEW_KEY["RS256"]() for _ in range(4)),
        NEW_KEY["ES256"](),
        NEW_KEY["EdDSA"](),
    ]
    weak, p384 = rsa.generate_private_key(65537, 1024), ec.generate_private_key(ec.SECP384R1())
    padded = jwk_of(firebase, "RS256", kid="firebase", use="sig", alg="RS256")
    provider.keys = [
        jwk_of(encrypting, "RS256", kid="keycloak", use="enc", alg="RSA-OAEP"),
        jwk_of(encrypting, "RS256", kid="wrapping", key_ops=["wrapKey"]),
        jwk_of(auth0, "RS256", kid="auth0", use="sig", alg="RS256", x5t="thumb", x5c=["MIID" * 300]),
        padded | {"n": padded["n"] + "=="},
        jwk_of(cognito, "RS256", kid="a+b/c="),
        jwk_of(p256, "ES256", kid="p256", alg="ES256"),
        jwk_of(edwards, "EdDSA"),
        jwk_of(weak, "RS256", kid="weak"),
        jwk_of(p384, "ES384", kid="p384", alg="ES384"),
        jwk_of(auth0, "RS256", kid="forgeable", e="AQ"),
        jwk_of(p256, "ES256", kid="off the curve", y="AQ"),
        {"kty": "oct", "kid": "shared", "k": "c2VjcmV0LXNlY3JldA"},
        {"kty": "AKP", "alg": "ML-DSA-44", "pub": "AAAA"},
        7,
    ]

    def status_with(key, algorithm, kid, **claims):
        provider.signer = key, algorithm, {"kid": kid} if kid else {}
        return enrol(server, provider.token("ann", **claims), "phone").status

    with Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys() + QUICKLY)) as server:
        assert status_with(auth0, "RS256", "auth0") == 200
        assert status_with(firebase, "RS256", "firebase", aud=AUDIENCE) == 200
        assert status_with(cognito, "RS256", "a+b/c=", aud=None, client_id=AUDIENCE) == 200
        assert status_with(cognito, "PS256", None) == status_with(p256, "ES256", "p256") == 200
        assert status_with(edwards, "EdDSA", "any") == 200
        assert status_with(cognito, "RS256", "a+b/c=", aud="other", client_id=AUDIENCE) == 401
        assert status_with(auth0, "PS256", "auth0") == status_with(auth0, "RS256", "firebase") == 401
        assert (
            status_with(encrypting, "RS256", None) == status_with(auth0, "RS256", "auth0", iss="other") == 401
        )
        assert server.status()["jwt_keys"]["count"] == 5
        assert not (server.state / "tokens").exists()
        assert "needs a JWT" in enrol(server, None, "phone").json["error"]["message"]
    assert set(provider.readings) == {"/.well-known/jwks.json?policy=one"}
    assert not any(b"c2VjcmV0" in path.read_bytes() for path in server.state.glob("redpoll.db*"))


def test_a_new_key_is_fetched_when_a_token_names_it_but_not_for_every_token(tmp_path, provider):
    with Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys())) as server:
        await_keys(server)
        began, retired = time.monotonic(), provider.token("ann")
        provider.rotate("EdDSA", keeps=0)
        waiting = ask_once(server, provider.token("ann"))
        assert (waiting.status, waiting.reason, waiting.headers["Retry-After"]) == (503, "unknown_key", "1")
        assert ask_once(server, provider.token("ann", seconds=-1)).status == 401
        claims = jwt.decode(retired, options={"verify_signature": False})
        for number in range(100):
            assert (
                ask_once(server, jwt.encode(claims, *provider.signer[:2], {"kid": f"{number}"})).status != 200
            )
        assert enrol(server, provider.token("ann"), "phone").status == 200
        assert "not signed by" in enrol(server, retired, "phone").json["error"]["message"]
        assert len(provider.readings) <= 2 + (time.monotonic() - began) / 5


def test_a_provider_that_fails_leaves_the_last_keys_in_use_also_after_a_restart(tmp_path):
    with Provider() as provider:
        server = Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys() + QUICKLY))
        with server:
            await_keys(server)
            private = jwt.get_algorithm_by_name("ES256").to_jwk(provider.signer[0], as_dict=True)
            for status, body, saying in [
                (500, b"", "HTTP 500"),
                (302, b"", "not followed"),
                (200, b"<html>Sign in</html>", "no JWKS"),
                (200, b'{"keys": []}', "no key that can be used"),
                (200, b'{"jwks_uri": "/keys"}', "jwks_uri"),
                (200, json.dumps({"keys": [private]}).encode(), "private key"),
                (200, b" " * (1 << 20), "too large"),
            ]:
                provider.reply = status, body
                wait_for(lambda: time.sleep(0.05) or saying in trouble(server))  # noqa: B023
                assert enrol(server, provider.token("ann"), "phone").status == 200
            assert "too large" in Operator(server, tmp_path).run("job", "status", "job").stdout
            provider.reply = None
            wait_for(lambda: time.sleep(0.05) or not trouble(server))
    with server:
        wait_for(lambda: "cannot connect" in trouble(server))
        assert enrol(server, provider.token("bob"), "tablet").status == 200
        provider.rotate()
        assert [ask_once(server, provider.token("cy")).status for _ in range(2)] == [503, 503]
        status = server.status()
        assert status["reason"] == "unknown_key" and "cannot connect" in status["explanation"]
    assert server.events("key_trouble") and "policy" not in server.log_file.read_text()


def test_a_silent_provider_holds_up_neither_devices_nor_the_servers_end(tmp_path, provider):
    with Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys() + QUICKLY)) as server:
        await_keys(server)
        provider.is_answering.clear()
        asked = len(provider.readings)
        wait_for(lambda: len(provider.readings) > asked)
        assert Device(server, "phone", token=provider.token("ann")).contribute(1).status == 200
        assert not trouble(server)
        wait_for(lambda: time.sleep(0.2) or "within 10 seconds" in trouble(server))
        wait_for(lambda: len(provider.readings) > asked + 1)
        stopping = time.monotonic()
    assert time.monotonic() - stopping < 8


@pytest.mark.parametrize("is_trusted", [True, False])
def test_a_providers_certificate_is_checked(tmp_path, monkeypatch, is_trusted):
    write_certificate(tmp_path)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    with (
        Provider(tmp_path) as provider,
        Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys())) as server,
    ):
        if is_trusted:
            assert enrol(server, provider.token("ann"), "phone").status == 200
        else:
            wait_for(lambda: "not trusted" in trouble(server))
            assert server.status()["jwt_keys"]["count"] == 0


@pytest.mark.parametrize("is_submitted", [False, True])
def test_a_file_of_keys_is_followed_by_the_server_that_read_its_job(tmp_path, provider, is_submitted):
    def publish(keys):
        (tmp_path / "keys.json").write_text(json.dumps({"keys": keys}), encoding="utf-8-sig")

    publish(provider.keys)
    job = xor_job(tmp_path, devices=provider.job_keys("keys.json") + QUICKLY)
    with Server(tmp_path, *([] if is_submitted else [job])) as server:
        if is_submitted:
            assert server.job("submit", job)["token"] is None
        old = provider.token("ann")
        assert enrol(server, old, "phone").status == 200
        provider.rotate(keeps=0)
        publish(provider.keys)
        if is_submitted:
            assert ask_once(server, provider.token("ann")).status == 401
            server.job("submit", job)
        assert [enrol(server, token, "phone").status for token in (provider.token("ann"), old)] == [200, 401]
        if not is_submitted:
            publish(None)
            wait_for(lambda: "no JWKS" in trouble(server))
            assert enrol(server, provider.token("ann"), "phone").status == 200


def test_a_restart_may_change_the_provider(tmp_path, provider):
    with Server(tmp_path, xor_job(tmp_path, devices="")) as server:
        assert Device(server, "early", token=server.token()).contribute(1).status == 200
    with Server(tmp_path, xor_job(tmp_path, devices=provider.job_keys())) as server:
        assert enrol(server, provider.token("ann"), "phone").status == 200
        assert enrol(server, server.token(), "late").status == 200
    with Provider() as other, Server(tmp_path, xor_job(tmp_path, devices=other.job_keys())) as server:
        assert [enrol(server, one.token("ann"), "phone").status for one in (provider, other)] == [401, 200]
        assert server.status()["rounds"] == 1


def test_replicas_share_the_keys_and_a_renewed_credential(tmp_path, provider, database):
    with replicas(tmp_path, 2, database, xor_job(tmp_path, devices=provider.job_keys())) as (one, other):
        credential = "c" * 32
        assert enrol(one, provider.token("ann"), "first").status == 200
        assert enrol(one, provider.token("ann", 2), "phone", credential=credential).status == 200
        wait_for(lambda: time.sleep(0.1) or ask_once(other, credential).status == 401)
        provider.rotate()
        assert enrol(one, provider.token("ann"), "phone", credential=credential).status == 200
        assert ask_once(other, credential).status == 200
        provider.reply = 500, b""
        assert enrol(other, provider.token("bob"), "tablet").status == 200


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ("jwks = 'http://id.example.org/keys'\njwt_issuer = 'a'", "only for loopback"),
        ("jwks = 'ftp://127.0.0.1/keys'\njwt_issuer = 'a'", "https://"),
        ("jwks = 'https://me:secret@id.example.org/keys'\njwt_issuer = 'a'", "without a user"),
        ("jwks = 'https://id.example.org/keys'", "needs devices.jwt_issuer"),
        ("jwks = 'job.toml'", "no JWKS"),
        ("jwks = 'absent.json'", "absent.json"),
        ("jwks_refresh = '1m'", "no effect without devices.jwks"),
        ("max_per_user = 2", "no effect without devices.jwt_key or devices.jwks"),
        ("jwks = 'keys.json'\nenrolled_from = 'first'", "needs devices.jwt_audience"),
    ],
)
def test_check_refuses_keys_that_cannot_work(tmp_path, keys, saying):
    Command(BINARY, tmp_path).refuses("check", xor_job(tmp_path, devices=keys), saying=[saying])
