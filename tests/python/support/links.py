"""A link that is cut, nginx as it comes, and uploads in parts as docs/protocol.md describes them."""

import contextlib
import os
import socket
import threading
import zlib

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from cluster import Nginx


class PlainNginx(Nginx):
    """With no setting but where things are: it buffers each body, and refuses one of more than 1 MiB."""

    def __init__(self, group, settings=""):
        self.settings = settings
        super().__init__(group)

    def configuration(self, group):
        kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
        folders = "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
        servers = "".join(f"server 127.0.0.1:{server.port}; " for server in group)
        return (
            f"pid nginx.pid; events {{}} http {{ access_log off; {folders} upstream redpoll {{ {servers} }} "
            f"server {{ listen 127.0.0.1:{self.port}; {self.settings} "
            "location / { proxy_pass http://redpoll; } } }"
        )


class CutLink:
    """Relays to a port, and cuts the connection each time that `every` more bytes have gone up.

    `sent` counts all that clients have written, also what a cut has lost. Nothing passes after `until` bytes.
    """

    def __init__(self, port, every=1 << 60, until=1 << 60):
        self.port, self.every, self.until = port, every, until
        self.sent = self.passed = self.cuts = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def __enter__(self):
        threading.Thread(target=self.accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.carry, args=self.listener.accept()[:1], daemon=True).start()

    def carry(self, near):
        with contextlib.suppress(OSError), near, socket.create_connection(("127.0.0.1", self.port)) as far:
            threading.Thread(target=self.carry_down, args=(far, near), daemon=True).start()
            is_cut = False
            while piece := near.recv(1 << 16):
                self.sent += len(piece)
                if is_cut:
                    continue
                room = max(0, min(self.every - self.passed % self.every, self.until - self.passed))
                self.passed += min(room, len(piece))
                far.sendall(piece[:room])
                if is_cut := len(piece) >= room:
                    self.cuts += 1
                    far.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def carry_down(far, near):
        with contextlib.suppress(OSError):
            while piece := far.recv(1 << 16):
                near.sendall(piece)
        with contextlib.suppress(OSError):
            near.shutdown(socket.SHUT_WR)


class Parts:
    """One upload of a `serving.Device`. Its methods return the reply."""

    def __init__(self, device, task, update, name="a1"):
        self.device, self.update, self.key = device, update, os.urandom(32)
        self.sealed = Cipher(algorithms.ChaCha20(self.key, bytes(16)), None).encryptor().update(update)
        self.path = f"{device.base}/tasks/{task['id']}/parts/{name}?bytes={len(update)}"

    def ask(self):
        return self.device.request("GET", self.path)

    def put(self, start, end=None):
        return self.device.request("PUT", f"{self.path}&offset={start}", self.sealed[start:end])

    def put_all(self, start=0, size=500_000):
        for first in range(start, len(self.sealed), size):
            assert self.put(first, first + size).json == {"received": min(first + size, len(self.sealed))}

    def finish(self, **changes):
        secret = {"key": self.key.hex(), "crc32": zlib.crc32(self.update)}
        return self.device.request("POST", self.path, secret | changes)
