"""A real `redpoll unmasker`, and masking as docs/protocol.md describes it, written apart from ours."""

import hashlib
import json
import os
import subprocess

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from nacl.public import PublicKey, SealedBox
from safetensors.numpy import save

from serving import BINARY, Server

WORD = 2**64


class Unmasker(Server):
    subcommand = "unmasker"

    def __init__(self, folder, *arguments, **options):
        (folder / "unmasker").mkdir(exist_ok=True)
        super().__init__(folder / "unmasker", *arguments, **options)
        asked = [BINARY, "unmasker", "--state", self.state, "--print-key"]
        self.key = subprocess.run(asked, capture_output=True, text=True, check=True).stdout.strip()
        self.token_file = self.state / "server.token"

    def table(self, **keys):
        """A job's `[masking]`."""
        keys = {"unmasker": self.url, "public_key": self.key} | keys
        return "[masking]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    def server(self, folder, *arguments):
        return Server(folder, *arguments, "--unmasker-token-file", self.token_file)

    def ask(self, route, terms, seeds=()):
        """Each of `seeds` is a task, a sealed seed and, under vouched terms, its device's id."""
        listed = [
            {"task": task, "sealed": box.hex()}
            | ({"pseudonym": pseudonym_of(terms, *device)} if device else {})
            for task, box, *device in seeds
        ]
        path = f"/v{2 if 'sensitivity' in terms else 1}/{route}"
        return self.request(
            "POST", path, {"terms": terms, "seeds": listed}, self.token_file.read_text().strip()
        )


def mask_of(seed, terms):
    """For a ring of 64 bits."""

    def stream(nonce, count):
        cipher = Cipher(algorithms.ChaCha20(seed, bytes(8) + nonce.to_bytes(8, "little")), None)
        return cipher.encryptor().update(bytes(8 * count))

    return np.frombuffer(stream(0, terms["narrow"]) + stream(1, terms["wide"]), np.uint64)


def pseudonym_of(terms, device):
    return hashlib.blake2b(f"redpoll device {terms['job_id']} {device}".encode(), digest_size=32).hexdigest()[
        :32
    ]


def seal(seed, terms, task, device=None):
    """With `device` it seals vouched terms whole, and without as release 0.1.0 does."""
    names = ("threshold", "narrow", "ring_bits", "wide", "deviation", "tree_height")
    numbers = [task, *(terms[name] for name in names)]
    form = "1"
    if device is not None:
        form = f"2 {pseudonym_of(terms, device)}"
        numbers += [int(np.float64(terms["sensitivity"]).view(np.int64)), terms["max_participations"]]
        numbers += [terms["min_separation"], terms["block"], *terms["decays"], *terms["scales"]]
    binding = hashlib.blake2b(f"redpoll mask {form} {numbers} {terms['job_id']}".encode(), digest_size=32)
    return SealedBox(PublicKey(bytes.fromhex(terms["unmasker_key"]))).encrypt(seed + binding.digest())


def with_checksum(body):
    whole = len(body) // 8 * 8
    total = len(body)
    for part in [*np.frombuffer(body[:whole], np.uint64).tolist(), *body[whole:]]:
        total = ((total << 5 | total >> 59) + part) % WORD
    return body + total.to_bytes(8, "little")


def masked_body(task, differences, examples=1, seed=None, sealed=None):
    """For a job with masking alone and the default weight cap, on a model without buffers."""
    terms = task["config"]["upload"]["masking"]
    ring = np.append(np.rint(differences * 2.0**26).astype(np.int64) * examples, [examples, 0, 0])
    seed = seed or os.urandom(32)
    masked = ring.view(np.uint64) + mask_of(seed, terms)
    return with_checksum((sealed or seal(seed, terms, task["id"])) + masked.tobytes())


def send_packed(device, task, packed):
    body = save({"redpoll.packed": np.frombuffer(packed, np.uint8)}, {"examples": "1"})
    return device.request("PUT", f"{device.base}/tasks/{task['id']}/update", body)
