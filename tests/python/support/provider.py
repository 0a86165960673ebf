"""A stand-in identity provider on loopback. PyJWT makes its tokens and its JWKS."""

import contextlib
import itertools
import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

ISSUER, AUDIENCE = "https://id.example.org/", "the-app"
NEW_KEY = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


def jwk_of(key, algorithm, **members):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | members


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server.provider, urlsplit(self.path)
        if url.path == "/token":
            query = dict(parse_qsl(url.query))
            status, body = 200, provider.token(query["user"], float(query["seconds"])).encode()
        else:
            provider.readings.append(self.path)
            provider.is_answering.wait(60)
            status, body = provider.reply or (200, json.dumps({"keys": provider.keys}).encode())
        with contextlib.suppress(OSError):
            self.send_response_only(status)
            self.send_header("Content-Length", len(body))
            self.send_header("Location", "/elsewhere")
            self.send_header("Access-Control-Allow-Origin", "*")
            self.end_headers()
            self.wfile.write(body)


class Provider:
    """Use it in a `with`. `reply`, a status and a body, replaces its JWKS. /token gives tokens."""

    def __init__(self, tls_folder=None):
        self.numbers, self.readings, self.reply, self.keys = itertools.count(), [], None, []
        self.is_answering, self.tls_folder = threading.Event(), tls_folder
        self.is_answering.set()
        self.rotate()

    def rotate(self, algorithm="ES256", keeps=1):
        """Signs with a new key from now on, and still publishes so many earlier ones."""
        key, name = NEW_KEY[algorithm](), f"key-{next(self.numbers)}"
        self.keys = [jwk_of(key, algorithm, kid=name, use="sig", alg=algorithm), *self.keys[:keeps]]
        self.signer = key, algorithm, {"kid": name}

    def token(self, user, seconds=600, **claims):
        claims = {
            "sub": user,
            "iss": ISSUER,
            "aud": [AUDIENCE, "more"],
            "exp": time.time() + seconds,
        } | claims
        return jwt.encode({name: value for name, value in claims.items() if value is not None}, *self.signer)

    def token_url(self, user, seconds):
        return f"{self.origin}/token?user={user}&seconds={seconds}"

    def job_keys(self, jwks=None):
        """For a job's `[devices]`."""
        return f"jwks = '{jwks or self.url}'\njwt_issuer = '{ISSUER}'\njwt_audience = '{AUDIENCE}'\n"

    def __enter__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if self.tls_folder:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.tls_folder / "cert.pem", self.tls_folder / "key.pem")
            self.server.socket = context.wrap_socket(self.server.socket, server_side=True)
        self.server.provider = self
        self.origin = f"{'https' if self.tls_folder else 'http'}://127.0.0.1:{self.server.server_port}"
        self.url = f"{self.origin}/.well-known/jwks.json?policy=one"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_answering.set()
        self.server.shutdown()
        self.server.server_close()


def enrol(server, bearer, device, job="job", **fields):
    """The first reply that does not tell the device to wait for the provider's keys."""
    for _ in range(600):
        reply = server.request("POST", f"/v1/jobs/{job}/enrol", {"device": device, **fields}, bearer)
        if reply.status != 503:
            break
        time.sleep(0.05)
    return reply


def await_keys(server, job="job"):
    deadline = time.monotonic() + 30
    while not server.status(job)["jwt_keys"]["count"]:
        assert time.monotonic() < deadline, server.status(job)["jwt_keys"]
        time.sleep(0.02)
