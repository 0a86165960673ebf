"""Signatures as docs/protocol.md describes them, written apart from ours; and a relay that alters replies."""

import contextlib
import hashlib
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nacl.signing import VerifyKey

FREE_IN_TASK = {
    "program",
    "weights",
    "signatures",
    "name",
    "id",
    "job_id",
    "version",
    "time_left_ms",
    "sparse",
}
FREE_IN_TRAINING = {
    *("epochs", "epoch", "steps", "batch_size", "smallest_batch", "shuffle", "drop_last", "proximal_mu"),
    *("precision", "optimizer", "optimizer_name", "learning_rate", "lr", "weight_decay", "momentum"),
    *("dampening", "nesterov", "beta1", "beta2", "epsilon", "amsgrad", "max_gradient_norm"),
}
FREE_IN_GUARANTEE = {"round", "rounds", "squared_sensitivity", "dropped_from"}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def line_of(key, statement, subject="job"):
    """`key` is PyNaCl's."""
    written = compact(statement)
    signature = key.sign(f"redpoll {subject} signature 1\n{written}".encode()).signature
    return f"{bytes(key.verify_key).hex()} {signature.hex()} {written}\n"


def statement_in(line, subject="job"):
    key, signature, written = line.rstrip("\n").split(" ", 2)
    message = f"redpoll {subject} signature 1\n{written}".encode()
    VerifyKey(bytes.fromhex(key)).verify(message, bytes.fromhex(signature))
    return json.loads(written)


def without(table, names):
    return {name: value for name, value in table.items() if name not in names}


def terms_of(task):
    """For a job with neither a base nor masking, whose clip norm does not adapt."""
    terms = json.loads(compact(without(task, FREE_IN_TASK)))
    for component in terms["config"]["components"]:
        if component["type"] == "Trainer.DLTrainer":
            component["args"] = without(component["args"], FREE_IN_TRAINING)
    if "guarantee" in terms["config"]:
        terms["config"]["guarantee"] = without(terms["config"]["guarantee"], FREE_IN_GUARANTEE)
    for part, free in (("local", FREE_IN_TRAINING), ("config", {"privacy"})):
        members = without(terms[part], free).items()
        terms[part] = {
            name: one if name == "upload" else sha256(compact(one).encode()) for name, one in members
        }
    return terms


class Tampering:
    """What a relay changes: `offer(it)` edits each task or model, and `files` has other contents by path."""

    def __init__(self):
        self.offer, self.files, self.requests = lambda _: None, {}, []

    def swap(self, download, content):
        self.files[download["path"]] = content
        download.update(bytes=len(content), crc32=zlib.crc32(content))

    def edited(self, body):
        reply = json.loads(body)
        for name in reply.keys() & {"task", "model", "final"}:
            self.offer(reply[name])
        return json.dumps(reply).encode()


@contextlib.contextmanager
def tampered(server):
    """A `Tampering`, with the `url` of its relay to the server."""
    tampering = Tampering()

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            tampering.requests.append(self.path)
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = 200, tampering.files.get(self.path)
            if body is None:
                headers = without(dict(self.headers.items()), {"Range"})
                reply = server.request(self.command, self.path, sent, headers=headers)
                is_json = reply.headers["Content-Type"] == "application/json"
                status, body = reply.status, tampering.edited(reply.body) if is_json else reply.body
            self.send_response_only(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        do_GET = do_POST = do_PUT = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        tampering.url = f"http://127.0.0.1:{relay.server_port}"
        try:
            yield tampering
        finally:
            relay.shutdown()
