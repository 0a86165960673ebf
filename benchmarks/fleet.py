"""Devices that load a server: they download and upload as real ones do, but train nothing."""

import http.client
import json
import queue
import socket
import ssl
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load, save

Tensors = dict[str, NDArray[np.float32]]
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
BASE = "/v1/jobs/job"
CHECK_IN = b'{"info":{"platform":"android"}}'


class Link:
    """One connection, which is kept alive if the server allows."""

    def __init__(self, port: int, tls: ssl.SSLContext | None = None) -> None:
        self.connection = (
            http.client.HTTPSConnection("127.0.0.1", port, timeout=600, context=tls)
            if tls
            else http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        )

    def open(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None
    ) -> http.client.HTTPResponse:
        self.connection.request(method, path, body, headers)
        response = self.connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{method} {path}: {response.status} {response.read(500)!r}")
        return response

    def ask(self, method: str, path: str, headers: dict[str, str], body: bytes | None = None) -> Any:
        return json.load(self.open(method, path, {"Content-Type": "application/json"} | headers, body))


class Fleet:
    """A fixed number of connections, each with a thread, that the devices share."""

    def __init__(self, port: int, size: int, tls: ssl.SSLContext | None = None) -> None:
        self.pool = ThreadPoolExecutor(size)
        self.links: queue.SimpleQueue[Link] = queue.SimpleQueue()
        for _ in range(size):
            self.links.put(Link(port, tls))

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.shutdown(cancel_futures=True)
        while not self.links.empty():
            self.links.get().connection.close()

    def each(self, work: Callable[[Link, Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        def on_a_link(item: Item) -> Outcome:
            link = self.links.get()
            try:
                return work(link, item)
            finally:
                self.links.put(link)

        return list(self.pool.map(on_a_link, items))


def credential_of(device: str) -> str:
    return device.ljust(32, "_")


def bearer(device: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {credential_of(device)}"}


def enrol(link: Link, device: str) -> None:
    link.ask(
        "POST",
        f"{BASE}/enrol",
        {},
        json.dumps({"device": device, "credential": credential_of(device)}).encode(),
    )


def check_in(link: Link, device: str) -> Any:
    return link.ask("POST", f"{BASE}/check-in", bearer(device), CHECK_IN)


def check_in_vain(port: int, connections: int, devices: list[str]) -> None:
    """Each is told to retry. http.client is slower than the server, so this writes requests itself."""
    form = (
        f"POST {BASE}/check-in HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %b\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(CHECK_IN)}\r\n\r\n"
    ).encode() + CHECK_IN
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(connections)
        ]
        for start in range(0, len(devices), connections):
            asking = list(zip(sockets, devices[start : start + connections], strict=False))
            for one, device in asking:
                one.sendall(form % credential_of(device).encode())
            for one, _ in asking:
                reply = one.recv(4096)
                if b'{"status":"retry"' not in reply or not reply.endswith(b"}"):
                    raise RuntimeError(f"a device was not told to retry: {reply!r}")


def weights_of(link: Link, device: str, version: int) -> Tensors:
    return load(link.open("GET", f"{BASE}/weights/{version}", bearer(device), None).read())


def random_change(weights: Tensors) -> Tensors:
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, 0.001, tensor.shape).astype(np.float32) for name, tensor in weights.items()
    }


def encode_update(change: Tensors) -> bytes:
    return save(change, {"examples": "40", "loss": "1.5"})


def take_task(link: Link, device: str) -> int:
    task = check_in(link, device)["task"]
    response = link.open("GET", task["weights"]["path"], bearer(device), None)
    received = sum(map(len, iter(lambda: response.read(1 << 20), b"")))
    if received != task["weights"]["bytes"]:
        raise RuntimeError(f"the weights were cut at {received} bytes")
    return int(task["id"])


def report(link: Link, device: str, task: int, update: bytes) -> None:
    headers = bearer(device) | {"Content-Type": "application/octet-stream"}
    receipt = link.ask("PUT", f"{BASE}/tasks/{task}/update", headers, update)
    if receipt != {"outcome": "accepted", "repeated": False}:
        raise RuntimeError(f"an update was not accepted: {receipt}")


class FlareDevices:
    """They send what FLARE's Python client does: nested lists of floats, printed as doubles."""

    def __init__(self, job_id: str, payload: str, change: Tensors) -> None:
        self.job_id = job_id
        self.cookies: dict[str, Any] = {}
        result: dict[str, Any]
        if payload == "weights":
            lists = {name: tensor.tolist() for name, tensor in change.items()}
            result = {"kind": "WEIGHT_DIFF", "data": {"dict": lists}}
        else:
            tensors = {
                f"net.{name}": {"sizes": one.shape, "data": one.tolist()} for name, one in change.items()
            }
            result = {"kind": "et_tensor_diff", "data": tensors}
        self.result = json.dumps(result | {"meta": {}}).encode()

    def ask_for_task(self, link: Link, device: str) -> Any:
        body = json.dumps({"cookie": self.cookies.get(device, {})}).encode()
        return link.ask("POST", f"/task?job_id={self.job_id}", {"X-Flare-Device-ID": device}, body)

    def wait_for_task(self, link: Link, device: str) -> Any:
        deadline = time.monotonic() + 300
        while (task := self.ask_for_task(link, device))["status"] != "OK":
            if task["status"] != "RETRY" or time.monotonic() > deadline:
                raise RuntimeError(f"no task came: {task}")
            time.sleep(0.5)
        return task

    def contribute(self, link: Link, device: str) -> None:
        task = self.wait_for_task(link, device)
        self.cookies[device] = task["cookie"]
        body = b'{"cookie": %b, "result": %b}' % (json.dumps(task["cookie"]).encode(), self.result)
        path = f"/result?job_id={self.job_id}&task_id={task['task_id']}&task_name=train"
        reply = link.ask("POST", path, {"X-Flare-Device-ID": device}, body)
        if reply["status"] != "OK":
            raise RuntimeError(f"a result was not taken: {reply}")
