"""Requests, responses, and a transport on the standard library."""

import contextlib
import http.client
import math
import os
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias
from urllib.parse import quote, urlsplit

from .. import _core
from .._arguments import as_flag, as_integer, as_number, as_path, as_text, wrong_type
from ._signal import Signal

RequestParts: TypeAlias = tuple[str, str, dict[str, str], bytes, int, int, str]

CHUNK_BYTES = 1 << 16
POLL_SECONDS = 0.05  # between looks at the abort signal


@dataclass(frozen=True)
class Request:
    """An HTTP request to make. `path` has the query, is encoded, and follows the server's URL."""

    method: str
    path: str
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    max_reply_bytes: int
    """The host may stop reading past this, and report a failure."""
    timeout: float | None = None
    """If set, the request gives a task back: make it even after an abort, but give up after these seconds."""
    origin: str | None = None
    """If set, the request goes here in place of the server's URL. It fetches a base: add no credential."""


def decode_request(parts: RequestParts) -> Request:
    return Request(*parts[:5], parts[5] / 1000 or None, parts[6] or None)


@dataclass
class Response:
    """What came of a request."""

    status: int = 0
    """0 if not even the head of a reply came."""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = field(default=b"", repr=False)
    """As much as came, so that a download can resume."""
    failure: str | Exception | None = None
    """Why the reply is missing or cut short."""
    is_unsent: bool = False
    """No connection was made, so the server cannot have seen the request."""
    is_final: bool = False
    """The failure cannot pass, as with a bad certificate. It ends the run."""


def encode_response(given: object) -> Response:
    """A checked copy with only plain values, as the extension takes it."""
    if not isinstance(given, Response):
        raise wrong_type("the response", "a redpoll.device.Response", given)
    if not isinstance(given.body, bytes | bytearray | memoryview):
        raise wrong_type("the response's body", "bytes", given.body)
    status = as_integer("the response's status", given.status, 0, 999)
    headers = {as_text("a header", name): as_text(name, value) for name, value in given.headers.items()}
    failure = given.failure if status else given.failure or "no reply came"
    message = None if failure is None else as_text("failure", str(failure) or repr(failure))
    return Response(status, headers, bytes(given.body), message, bool(given.is_unsent), bool(given.is_final))


class Transport(Protocol):
    """Makes the requests of `Runner.run`."""

    def send(self, request: Request, abort_signal: Signal) -> Response:
        """A network's failure belongs in the response; an exception ends the run.

        It should follow no redirect, give up on a silent server, and return soon after the signal triggers.
        """


class HttpTransport:
    """Talks to one server, on a connection that it keeps. It follows no redirect and uses no proxy.

    Args:
        server: An http or https URL, perhaps with a path in front of the protocol's.
        ca_file: A private authority's certificates, in place of the system's. They are always checked.
        timeout: Seconds to wait for a silent server.
        allow_plain_http: Take an http URL beyond loopback, where others can read the token and the updates.
    """

    def __init__(
        self,
        server: str,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
        allow_plain_http: bool = False,
    ) -> None:
        self._idle: list[http.client.HTTPConnection] = []
        self._elsewhere: HttpTransport | None = None
        self._ca_file, self._allows_plain_http = ca_file, allow_plain_http
        self.server = as_text("server", server).strip()
        """Its URL, by which a runner finds its default state folder."""
        url = urlsplit(self.server)
        if url.username is not None or url.query or url.fragment:
            raise ValueError("server should have no user, password, query or fragment")
        if (
            url.scheme not in ("http", "https")
            or not url.hostname
            or not url.netloc.isprintable()
            or " " in url.netloc
        ):
            raise ValueError(f"server should be a URL such as https://fl.example.org:4321, but is {server!r}")
        _core.check_server(self.server, as_flag("allow_plain_http", allow_plain_http))
        self._host, self._port = url.hostname, url.port or (443 if url.scheme == "https" else 80)
        self._name, self._prefix = f"{url.scheme}://{url.netloc}", quote(url.path.rstrip("/"), safe="/%")
        self._timeout = as_number("timeout", timeout)
        if not 0 < self._timeout < 1e9:
            raise ValueError(f"timeout should be positive and finite, but is {timeout}")
        if ca_file is not None and url.scheme != "https":
            raise ValueError("ca_file is for a server whose URL starts with https")
        self._tls = tls_context(ca_file) if url.scheme == "https" else None

    def send(self, request: Request, abort_signal: Signal | None = None) -> Response:
        """Never raises for a failure of the network."""
        if request.origin:
            return self._send_to(request.origin, replace(request, origin=None), abort_signal)
        # On a thread of its own, since neither a name lookup nor a connect can be cut short.
        exchange = Exchange(self._connection(), self._prefix, request)
        signal, deadline = abort_signal or Signal(), time.monotonic() + (request.timeout or math.inf)
        exchange.start()
        try:
            while not exchange.is_over.wait(POLL_SECONDS):
                if signal.triggered or time.monotonic() > deadline:
                    break
        finally:
            if is_cut := not exchange.is_over.is_set():
                exchange.abandon()
        if is_cut:
            return Response(failure="interrupted")
        if exchange.response.failure is None:
            self._idle.append(exchange.connection)
        else:
            exchange.response.failure = f"{self._name}: {exchange.response.failure}"
        return exchange.response

    def close(self) -> None:
        """Closes the connection. A later request opens another."""
        while self._idle:
            self._idle.pop().close()
        self._elsewhere = None

    __del__ = close

    def _send_to(self, origin: str, request: Request, abort_signal: Signal | None) -> Response:
        if self._elsewhere is None or self._elsewhere.server != origin:
            ca_file = self._ca_file if origin.startswith("https:") else None
            try:
                self._elsewhere = HttpTransport(
                    origin, ca_file=ca_file, timeout=self._timeout, allow_plain_http=self._allows_plain_http
                )
            except ValueError as refusal:
                return Response(failure=refusal, is_unsent=True, is_final=True)
        return self._elsewhere.send(request, abort_signal)

    def _connection(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            kept = self._idle.pop()
            if kept.sock is not None and not has_hung_up(kept.sock):
                return kept
            kept.close()
        if self._tls is None:
            return http.client.HTTPConnection(self._host, self._port, timeout=self._timeout)
        return http.client.HTTPSConnection(self._host, self._port, timeout=self._timeout, context=self._tls)


def tls_context(ca_file: object) -> ssl.SSLContext:
    if ca_file is None:
        return ssl.create_default_context()
    path = os.fsdecode(as_path("ca_file", ca_file))
    try:
        return ssl.create_default_context(cafile=path)
    except ssl.SSLError as error:
        raise ValueError(f"ca_file: {path} should hold certificates in PEM") from error
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None


def has_hung_up(idle: socket.socket) -> bool:
    with selectors.DefaultSelector() as selector:
        selector.register(idle, selectors.EVENT_READ)
        return bool(selector.select(0))


class Exchange(threading.Thread):
    """One request and its reply."""

    def __init__(self, connection: http.client.HTTPConnection, prefix: str, request: Request) -> None:
        super().__init__(name="redpoll-http", daemon=True)
        self.connection, self.response = connection, Response(is_unsent=True)
        self._prefix, self._request = prefix, request
        self._socket: socket.socket | None = None
        self._chunks: list[bytes] = []
        self._is_abandoned = False
        self.is_over = threading.Event()  # `join` takes a thread for ended once Ctrl-C has cut it short

    def abandon(self) -> None:
        self._is_abandoned = True
        if self._socket is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, which is in use

    def run(self) -> None:
        response = self.response
        try:
            if self.connection.sock is None:
                self.connection.connect()
            self._socket = self.connection.sock
            if not self._is_abandoned:
                response.is_unsent = False
                self._write()
                self._read()
        except ssl.SSLCertVerificationError as error:
            advice = "for a private authority, pass ca_file"
            response.failure = f"its certificate is not trusted ({error.verify_message}); {advice}"
            response.is_final = True
        except Exception as error:
            response.failure = str(error)[:200] or type(error).__name__
            is_not_tls = isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER"
            response.is_final = is_not_tls or not isinstance(error, OSError | http.client.HTTPException)
        response.body = b"".join(self._chunks)
        if response.failure is not None or self._is_abandoned:
            self.connection.close()
        self.is_over.set()

    def _write(self) -> None:
        request, body = self._request, memoryview(self._request.body)
        length = {"Content-Length": str(len(body))} if body or request.method != "GET" else {}
        # In pieces, because the timeout is for each write as a whole.
        pieces = (body[start : start + CHUNK_BYTES] for start in range(0, len(body), CHUNK_BYTES))
        # A server that refuses an upload may hang up on it, and its reply is then still worth reading.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self.connection.request(
                request.method,
                self._prefix + request.path,
                pieces if body else None,
                # http.client would send text as Latin-1.
                {name: value.encode() for name, value in (request.headers | length).items()},
            )

    def _read(self) -> None:
        with self.connection.getresponse() as reply:
            self.response.status, self.response.headers = reply.status, dict(reply.getheaders())
            room = self._request.max_reply_bytes
            while chunk := reply.read1(CHUNK_BYTES):
                if (room := room - len(chunk)) < 0:
                    raise http.client.HTTPException(
                        f"the reply has over {self._request.max_reply_bytes} bytes"
                    )
                self._chunks.append(chunk)
            if reply.length:
                raise http.client.HTTPException("the reply was cut short")
