"""The server's HTTP: framing, ranges, TLS, limits and shutting down."""

import contextlib
import http.client
import os
import resource
import select
import signal
import socket
import ssl
import time

import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from certificates import private_pem, tls_flags, write_certificate
from command import Command
from serving import Device, Reply, Server, filled, update_file, wait_for, write_job

JOB = """
name = "job"
model = "builtin:flare_cifar"
federation = {concurrency = 1000}
devices = {access = "open"}
"""
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n"


def serve(folder, *flags, secure=False, **popen):
    tls = write_certificate(folder) if secure else None
    return Server(
        folder, write_job(folder, JOB), *flags, *(tls_flags(folder) if secure else []), tls=tls, **popen
    )


@pytest.fixture(scope="module", params=["plain", "tls"])
def server(request, tmp_path_factory):
    with serve(tmp_path_factory.mktemp(request.param), secure=request.param == "tls") as running:
        yield running


@pytest.fixture
def device(server, request):
    return Device(server, request.node.name[-100:])


class Wire:
    """A connection that sends just the bytes that it is given."""

    def __init__(self, server, first=b"", source="127.0.0.1"):
        self.socket = socket.create_connection(("127.0.0.1", server.port), 20, (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if server.tls:
            self.socket = server.tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.send = self.socket.sendall
        self.send(first)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def reply(self, method="GET"):
        """Only for when one reply is due, since it reads ahead."""
        response = http.client.HTTPResponse(self.socket, method=method)
        response.begin()
        return Reply(response)

    def ask(self, request=HEALTH):
        self.send(request)
        return self.reply()

    def rest(self):
        """All that comes until the server closes."""
        return b"".join(iter(lambda: self.socket.recv(1 << 20), b""))


def head(method, path, bearer, *lines):
    return "\r\n".join(
        [f"{method} {path} HTTP/1.1", f"Authorization: Bearer {bearer}", *lines, "", ""]
    ).encode()


def upload_of(device, *lines):
    """The head and body of a good update. With `lines`, those say how long it is."""
    task = device.task()
    body = update_file(filled(device.weights(task), 0.5))
    path = f"{device.base}/tasks/{task['id']}/update"
    return head("PUT", path, device.credential, *(lines or [f"Content-Length: {len(body)}"])), body


def chunked(body, size):
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return (
        b"".join(b"%x;note=1\r\n%b\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\nLast: 1\r\n\r\n"
    )


def is_accepted(reply):
    return reply.status == 200 and reply.json == {"outcome": "accepted", "repeated": False}


def test_requests_share_a_connection_whether_sent_together_or_in_pieces(server):
    body = b'{"device": "in pieces"}'
    enrol = head("POST", "/v1/jobs/j%6Fb/enrol?a=b+c", "", f"Content-Length: {len(body)}") + body + b"\r\n"
    with Wire(server) as wire:
        for byte in enrol:
            wire.send(bytes([byte]))
            time.sleep(0.001)
        assert wire.reply().json["device"] == "in pieces"
        wire.send(HEALTH * 300 + b"GET http://test/nowhere HTTP/1.0\r\n\r\n")
        statuses = [reply[:3] for reply in wire.rest().split(b"HTTP/1.1 ")[1:]]
    assert statuses == [b"200"] * 300 + [b"404"]


def test_head_has_the_length_and_no_body(server, device):
    weights = device.task()["weights"]
    with Wire(server, head("HEAD", weights["path"], device.credential, "Connection: close")) as wire:
        sent = wire.rest()
    assert b"Content-Length: %d\r\n" % weights["bytes"] in sent
    assert sent.index(b"\r\n\r\n") == len(sent) - 4


def test_a_download_resumes_and_is_cached(device):
    path = device.task()["weights"]["path"]
    whole = device.request("GET", path)
    size, etag = len(whole.body), whole.headers["ETag"]
    cases = [
        ({"Range": "bytes=0-0"}, 206, slice(0, 1)),
        ({"Range": "bytes=1000-"}, 206, slice(1000, size)),
        ({"Range": "bytes=-7"}, 206, slice(size - 7, size)),
        ({"Range": f"bytes=5-{10**30}"}, 206, slice(5, size)),
        ({"Range": f"bytes=-{size + 1}"}, 206, slice(0, size)),
        ({"Range": "bytes=10-99999", "If-Range": etag}, 206, slice(10, 100000)),
        ({"Range": "bytes=10-", "If-Range": '"another"'}, 200, slice(None)),
        ({"Range": "bytes=0-1,5-6"}, 200, slice(None)),
        ({"Range": "bytes=9-3"}, 200, slice(None)),
        ({"Range": "lines=1-2"}, 200, slice(None)),
        ({"If-None-Match": f'"another", W/{etag}'}, 304, slice(0)),
        ({"If-None-Match": '"another"'}, 200, slice(None)),
    ]
    for headers, status, part in cases:
        reply = device.request("GET", path, headers=headers)
        assert (reply.status, reply.headers["ETag"], reply.body) == (status, etag, whole.body[part]), headers
        if status == 206:
            assert reply.headers["Content-Range"] == f"bytes {part.start}-{part.stop - 1}/{size}"
    for beyond in [f"{size}-", "-0", f"{10**30}-"]:
        reply = device.request("GET", path, headers={"Range": f"bytes={beyond}"})
        assert (reply.status, reply.reason, reply.headers["Content-Range"]) == (
            416,
            "bad_range",
            f"bytes */{size}",
        )


@pytest.mark.parametrize("size", [7, 5000, 1 << 20])
def test_an_update_may_be_chunked(server, device, size):
    first, body = upload_of(device, "Transfer-Encoding: chunked")
    with Wire(server) as wire:
        assert is_accepted(wire.ask(first + chunked(body, size)))
        assert wire.ask().status == 200


def test_a_client_that_asks_first_is_invited_or_refused(server, device):
    first, body = upload_of(device)
    first = first[:-2] + b"Expect: 100-continue\r\n\r\n"
    with Wire(server, first) as wire:
        assert wire.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        assert is_accepted(wire.ask(body))
    with Wire(server, first.replace(device.credential.encode(), b"wrong")) as wire:
        assert wire.socket.recv(100).startswith(b"HTTP/1.1 401 ")


POST = b"POST /v1/jobs/job/enrol HTTP/1.1\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"
BAD_REQUESTS = {
    "binary": (bytes(range(200)), 400),
    "no version": (b"GET /healthz\r\n\r\n", 400),
    "version 2": (b"PRI * HTTP/2.0\r\n\r\n", 400),
    "bare line feeds": (b"GET /healthz HTTP/1.1\nHost: test\n\n", 400),
    "relative path": (b"GET healthz HTTP/1.1\r\n\r\n", 400),
    "bad escape": (b"GET /%zz HTTP/1.1\r\n\r\n", 400),
    "cut escape": (b"GET /healthz?a=%4 HTTP/1.1\r\n\r\n", 400),
    "escaped zero": (b"GET /a%00 HTTP/1.1\r\n\r\n", 400),
    "space in a name": (POST + b"Content-Length : 1\r\n\r\n", 400),
    "negative length": (POST + b"Content-Length: -1\r\n\r\n", 400),
    "overflowing length": (POST + b"Content-Length: " + b"9" * 30 + b"\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
    "length and chunks": (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
    "unknown coding": (POST + b"Transfer-Encoding: gzip\r\n\r\n" + HEALTH, 400),
    "bad chunk": (CHUNKED + b"xyz\r\n", 400),
    "endless chunk header": (CHUNKED + b"1;" + b"a" * 100_000, 400),
    "long URL": (b"GET /" + b"a" * 17_000, 431),
    "long header": (POST + b"A: " + b"a" * 17_000 + b"\r\n\r\n", 431),
    "many headers": (POST + b"A: b\r\n" * 3000, 431),
    "long for its route": (POST + b"Content-Length: 65537\r\n\r\n", 413),
    "long for any route": (POST + b"Content-Length: 1000000000000\r\n\r\n", 413),
    "long in chunks": (CHUNKED + chunked(bytes(70_000), 1000), 413),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_is_refused_without_waiting_for_more(server, case):
    request, status = BAD_REQUESTS[case]
    with Wire(server) as wire:
        reply = wire.ask(request)
        reason = {400: "malformed", 413: "too_large", 431: "head_too_large"}[status]
        assert (reply.status, reply.reason, wire.rest()) == (status, reason, b"")


def test_a_refusal_reaches_a_client_that_sends_everything_first(server, device):
    path = f"{device.base}/tasks/{device.task()['id']}/update"
    assert device.request("PUT", path, bytes(40 << 20)).reason == "too_large"
    assert server.request("PUT", path, bytes(40 << 20), "wrong").reason == "unauthorized"


def test_an_upload_that_is_cut_short_counts_for_nothing(server, device):
    first, body = upload_of(device)
    with Wire(server, first + body[:-1]):
        pass
    with Wire(server) as wire:
        assert is_accepted(wire.ask(first + body))


@pytest.mark.parametrize("memory", [0, 100_000])
def test_bodies_beyond_the_budget_wait_in_the_spool(tmp_path, memory):
    spool = tmp_path / "spool"
    spool.mkdir()
    with serve(tmp_path, "--body-memory", memory, "--spool", spool) as server:
        first, body = upload_of(Device(server, "sized"))
        with Wire(server, first + body[:-1]) as wire:
            descriptors = f"/proc/{server.process.pid}/fd"
            wait_for(lambda: any(str(spool) in os.path.realpath(entry) for entry in os.scandir(descriptors)))
            assert is_accepted(wire.ask(body[-1:]))
            first, body = upload_of(Device(server, "chunked"), "Transfer-Encoding: chunked")
            assert is_accepted(wire.ask(first + chunked(body, 3000)))
        assert list(spool.iterdir()) == []


def test_an_upload_is_put_off_while_the_spool_has_no_room(tmp_path):
    with serve(tmp_path, "--body-memory", 0) as server:
        request = b"".join(upload_of(Device(server, "a")))
        before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, before[1]))
        with Wire(server) as wire:
            reply = wire.ask(request)
        assert (reply.status, reply.reason, reply.headers["Retry-After"]) == (503, "unavailable", "5")
        assert "cannot keep the request's body" in reply.json["error"]["message"]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
        with Wire(server) as wire:
            assert is_accepted(wire.ask(request))


def test_the_limits_on_size_can_be_set(tmp_path):
    with serve(tmp_path, "--max-header", 300, "--max-body", 100) as server:
        for size, status in [(300, 200), (301, 431)]:
            with Wire(server) as wire:
                assert wire.ask(HEALTH.replace(b"test", b"t" * (size - len(HEALTH) + 4))).status == status
        for size, status in [(100, 200), (101, 413)]:
            assert server.request("POST", "/v1/jobs/job/enrol", '{"device":"a"}'.ljust(size)).status == status


def test_each_address_has_its_own_rate(tmp_path):
    with serve(tmp_path, "--max-rate", 2) as server, Wire(server) as wire:
        replies = [wire.ask() for _ in range(30)]
        assert [reply.status for reply in replies[:4]] == [200] * 4
        refused = [reply for reply in replies if reply.status == 429]
        assert len(refused) > 15
        assert (refused[0].reason, refused[0].headers["Retry-After"]) == ("rate_limited", "1")
        with Wire(server, source="127.0.0.2") as other:
            assert other.ask().status == 200
        time.sleep(1)
        assert wire.ask().status == 200
        assert len(server.events("rate_limited")) < len(refused)


def test_a_full_server_says_so_and_idle_connections_make_way(tmp_path):
    with serve(tmp_path, "--max-connections", 2, "--header-timeout", 1) as server:
        with Wire(server) as first, Wire(server) as second, Wire(server) as third:
            assert [wire.ask().status for wire in (first, second)] == [200, 200]
            assert third.ask().reason == "too_many_connections"
            assert first.rest() == b""
        wait_for(lambda: server.request("GET", "/healthz").status == 200)


def test_running_out_of_descriptors_passes(tmp_path):
    def start_low():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 1000))

    with serve(tmp_path, preexec_fn=start_low) as server:
        assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (1000, 1000)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (40, 1000))
        with contextlib.ExitStack() as stack:
            for _ in range(50):
                stack.enter_context(Wire(server))
            wait_for(lambda: server.events("accept_failed"))
        assert server.request("GET", "/healthz").status == 200


def trickle(wire, pieces):
    """Sends one every tenth of a second, until there is a reply."""
    for piece in pieces:
        wire.send(piece)
        if select.select([wire.socket], [], [], 0.1)[0]:
            break
    return wire.reply()


def test_slow_clients_are_dropped_and_steady_ones_are_not(tmp_path):
    timeouts = ["--header-timeout", 0.5, "--stall-timeout", 1, "--idle-timeout", 0.5]
    with serve(tmp_path, *timeouts, "--min-speed", 5000) as server:
        first, body = upload_of(Device(server, "a"))
        with Wire(server) as silent, Wire(server, HEALTH) as idle:
            with Wire(server, POST) as wire:
                assert trickle(wire, [b"A: b\r\n"] * 200 + [b"\r\n"]).reason == "too_slow"
            with Wire(server, first + body[:200_000]) as wire:
                assert trickle(wire, [b"a"] * 200 + [body]).reason == "too_slow"
            with Wire(server, first) as wire:
                assert is_accepted(
                    trickle(wire, [body[at : at + 12_000] for at in range(0, len(body), 12_000)])
                )
            assert silent.rest() == b""
            assert idle.rest().startswith(b"HTTP/1.1 200 ")


def test_a_client_that_does_not_read_is_dropped(tmp_path):
    with serve(tmp_path, "--stall-timeout", 0.3) as server:
        device = Device(server, "a")
        weights = device.task()["weights"]
        with Wire(server, HEALTH) as wire:
            assert wire.reply().status == 200
            wire.send(head("GET", weights["path"], device.credential) * 200)
            process, endpoint = psutil.Process(server.process.pid), wire.socket.getsockname()
            wait_for(lambda: all(one.raddr != endpoint for one in process.net_connections()))


def test_sighup_takes_a_new_certificate_unless_it_is_bad(tmp_path):
    with serve(tmp_path, secure=True) as server, Wire(server) as old:
        assert server.url.startswith("https://")
        with pytest.raises((ConnectionError, http.client.BadStatusLine)):
            plain = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
            plain.request("GET", "/healthz")
            plain.getresponse()

        renewed = write_certificate(tmp_path)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.events("certificate_reloaded"))
        with pytest.raises(ssl.SSLCertVerificationError):
            server.request("GET", "/healthz")
        assert old.ask().status == 200

        (tmp_path / "key.pem").write_bytes(private_pem(ec.generate_private_key(ec.SECP256R1())))
        server.process.send_signal(signal.SIGHUP)
        assert "key.pem" in wait_for(lambda: server.events("certificate_not_reloaded"))[0]["error"]
        server.tls = renewed
        assert server.request("GET", "/healthz").status == 200


def test_sigterm_finishes_the_upload_in_hand(tmp_path):
    server = serve(tmp_path)
    with server:
        first, body = upload_of(Device(server, "a"))
        with Wire(server, HEALTH) as idle, Wire(server, first + body[:1000]) as busy:
            assert idle.reply().status == server.request("GET", "/healthz").status == 200
            server.process.send_signal(signal.SIGTERM)
            assert idle.rest() == b""
            with pytest.raises(ConnectionRefusedError):
                Wire(server)
            reply = busy.ask(body[1000:])
        assert is_accepted(reply) and reply.headers["Connection"] == "close"
        assert server.process.wait(20) == 0
    with server, Wire(server) as wire:
        assert wire.ask(first + body).json == {"outcome": "accepted", "repeated": True}


@pytest.mark.parametrize(("timeout", "signals"), [(0.2, [signal.SIGTERM]), (600, [signal.SIGINT] * 2)])
def test_a_stalled_request_does_not_hold_up_the_end(tmp_path, timeout, signals):
    with serve(tmp_path, "--drain-timeout", timeout, "--header-timeout", 600) as server, Wire(server, POST):
        assert server.request("GET", "/healthz").status == 200
        for number in signals:
            server.process.send_signal(number)
            wait_for(lambda: server.events("draining"))
        assert server.process.wait(20) == 0


def test_a_server_that_cannot_listen_as_asked_does_not_start(redpoll_command, tmp_path):
    def refuses(*flags, listen="127.0.0.1:0", saying):
        Command(redpoll_command, tmp_path).refuses(
            "serve", "--state", "state", "--listen", listen, *flags, saying=saying
        )

    write_certificate(tmp_path)
    (tmp_path / "locked.pem").write_bytes(private_pem(ec.generate_private_key(ec.SECP256R1()), b"words"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refuses(listen=f"127.0.0.1:{taken.getsockname()[1]}", saying=["cannot listen", "in use"])
    # This address is kept for documentation, so no machine has it and nothing can be bound.
    refuses(listen="192.0.2.1:0", saying=["--tls-cert", "--allow-plain-http"])
    refuses("--allow-plain-http", listen="192.0.2.1:0", saying=["cannot listen"])
    refuses(*tls_flags(tmp_path), listen="192.0.2.1:0", saying=["cannot listen"])
    for listen in ["4321", ":4321", "127.0.0.1:", "127.0.0.1:65536", "::1:4321"]:
        refuses(listen=listen, saying=["HOST:PORT"])
    refuses("--tls-cert", "absent.pem", saying=["absent.pem", "No such file"])
    refuses("--tls-cert", "key.pem", saying=["key.pem", "certificate chain"])
    refuses("--tls-cert", "cert.pem", saying=["cert.pem", "private key"])
    refuses("--tls-cert", "cert.pem", "--tls-key", "locked.pem", saying=["locked.pem", "passphrase"])
    refuses("--tls-key", "key.pem", saying=["needs --tls-cert"])
    refuses("--spool", "absent", saying=["absent", "No such file"])
    refuses("--idle-timeout", "soon", saying=["--idle-timeout", "'soon'"])
    refuses("--log-level", "loud", saying=["--log-level", "'loud'"])
