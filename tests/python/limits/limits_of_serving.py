"""The cases of docs/limits.md for the server, the unmasker and a device."""

import contextlib
import functools
import itertools
import json
import re
import socket
import subprocess
import time

from cryptography.hazmat.primitives.asymmetric import ed25519
from nacl.signing import SigningKey

from certificates import public_pem
from command import write_points
from crafted import write, write_classifier
from flare_clients import PythonClient
from limits import (
    MEMORY,
    capped_server,
    caps,
    check_edge,
    complaint_in,
    complaint_of,
    rewriting,
    row,
    run_capped,
)
from links import Parts
from masking import Unmasker
from provider import Provider
from serving import BINARY, Device
from signing import line_of

ENROL = "/v1/jobs/job/enrol"
FLARE = 'devices = {access = "open"}\nflare = {payload = "%s"}\n'
MLP_NUMBERS = 199_210


def default_of(flag):
    usage = subprocess.run([BINARY, "serve", "--help"], capture_output=True, text=True, check=True).stdout
    return int(re.search(rf"\n +{flag} .*?by\s+default\s+(\d+)", usage, re.DOTALL)[1])


def claiming(server, method, path, length, bearer=None, headers=()):
    """The complaint about a request that states a length and sends no body."""
    headers = dict(headers) | {"Content-Length": str(length)}
    return complaint_in(server.request(method, path, None, bearer, headers))


def body_past(limit):
    return f"the body is larger than the limit of {limit} bytes"


def raw_reply(server, request):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(request.encode())
        return connection.makefile().read()


@row("The server: A request's URL")
def head(folder, most):
    start, end = "GET /healthz HTTP/1.1\r\nHost: a\r\nConnection: close\r\nA: ", "\r\n\r\n"
    with capped_server(folder) as server:
        check_edge(
            lambda size: raw_reply(server, start.ljust(size - len(end), "a") + end),
            most,
            f"the URL and headers exceed {most} bytes",
        )


@row("The server: Any body")
def any_body(folder, most):
    assert default_of("--max-body") == most
    with capped_server(folder, "--max-body", 100) as server:
        check_edge(lambda size: complaint_in(server.request("POST", ENROL, " " * size)), 100, body_past(100))


@row("The server: Uploads that wait")
def spool(folder, most):
    def upload(name):
        device = Device(server, name)
        head = f"PUT {device.base}/tasks/{device.task()['id']}/update HTTP/1.1\r\nHost: a\r\n"
        head += f"Authorization: Bearer {device.credential}\r\nExpect: 100-continue\r\n"
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=30))
        connection.sendall(f"{head}Content-Length: 500000\r\n\r\n".encode())
        return int(connection.makefile().readline().split()[1])

    assert default_of("--max-spool") == most
    flags = "--max-spool", 1_000_000, "--body-memory", 0
    with capped_server(folder, *flags, model="builtin:mlp") as server, contextlib.ExitStack() as stack:
        assert [upload(name) for name in "abc"] == [100, 100, 503]


def begin_parts(server, device, size, name="a"):
    device = Device(server, device)
    return Parts(device, device.task(), bytes(size), name)


@row("The server: Updates that have begun in parts")
def waiting_parts(folder, most):
    assert default_of("--max-spool") == most
    with capped_server(folder, "--max-spool", 1_000_000, model="builtin:mlp") as server:
        assert [begin_parts(server, name, 500_000).put(0, 2000).status for name in "abc"] == [202, 202, 503]


@row("The server: A part of an update")
def part(folder, least, most):
    with capped_server(folder, model="builtin:pfl_cnn") as server:
        parts = begin_parts(server, "a", 2 * most)
        assert [parts.put(0, size).status for size in (least - 1, least)] == [400, 202]
        assert [parts.put(least, least + size).status for size in (most + 1, most)] == [413, 202]


@row("The server: The id of an upload")
def upload_id(folder, most):
    with capped_server(folder) as server:
        asked = [begin_parts(server, f"d{size}", 100, "a" * size).ask() for size in (most, most + 1)]
        assert [reply.status for reply in asked] == [202, 400]


@row("The server: Requests a second")
def rate(folder, most):
    assert default_of("--max-rate") == most
    with capped_server(folder, "--max-rate", 1) as server:
        complaints = [complaint_in(server.request("GET", "/healthz")) for _ in range(100)]
    assert complaints[:2] == ["", ""]
    assert any("too many requests from this address" in complaint for complaint in complaints)


@row("The server: Open connections")
def connections(folder, most):
    assert default_of("--max-connections") == most
    with capped_server(folder, "--max-connections", 1) as server:
        held = server.connect()
        held.request("GET", "/healthz")
        assert held.getresponse().status == 200
        assert "too_many_connections" in complaint_in(server.request("GET", "/healthz"))
        held.close()


@row("The server: The least bytes")
def speed(folder, least):
    assert default_of("--min-speed") == least
    with capped_server(folder, "--stall-timeout", 0.2) as server:
        assert "too_slow" in claiming(server, "POST", ENROL, least)


@row("The server: A job's name")
def job_name(folder, most):
    def attempt(name):
        job = {"name": name, "model": "builtin:xor", "devices": {"access": "open"}}
        return complaint_of("check", write(folder / "job.json", json.dumps(job)))

    check_edge(lambda length: attempt("é" + "a" * (length - 2)), most, f"bytes; the limit is {most}")
    assert "cannot be '..'" in attempt("..")
    assert "control character" in attempt("a\nb")


@row("The server: A submitted job")
def package(folder, most):
    with capped_server(folder) as server:
        assert body_past(most) in claiming(server, "POST", "/v1/admin/jobs", most + 1, server.admin_token)


@row("The server: A job's model")
def model_of_job(folder, most):
    write_classifier(folder / "m.redpoll", most // 4 + 1)
    job = write(
        folder / "job.toml", 'model = "m.redpoll"\nloss = "cross_entropy"\ndevices = {access = "open"}'
    )
    # The file and its tensor are in memory together.
    flags = "--state", folder / "state", "--listen", "127.0.0.1:0"
    complaint = complaint_of("serve", job, *flags, memory=2 * most + MEMORY)
    assert f"the model has {most + 4} bytes beside its base; the limit is {most}" in complaint


@row("The server: A base")
def base_of_job(folder, most):
    with capped_server(folder, "--max-body", 2 * most) as server:
        path = "/v1/admin/bases/" + "0" * 64
        assert body_past(most) in claiming(server, "PUT", path, most + 1, server.admin_token)


@row("The server: The body of any other")
def message_body(folder, most):
    with capped_server(folder) as server:
        check_edge(
            lambda size: complaint_in(server.request("POST", ENROL, " " * size)), most, body_past(most)
        )


@row("The server: A device's JSON")
def device_message(folder, most):
    with capped_server(folder) as server:
        check_edge(
            lambda size: complaint_in(server.request("POST", ENROL, '{"device": "a"}'.ljust(size))),
            most,
            f"longer than the limit of {most} bytes",
        )


def check_limit_for_each_number(attempt, bytes_for_each):
    limit = int(re.search(body_past(r"(\d+)"), attempt((bytes_for_each + 1) * MLP_NUMBERS))[1])
    assert limit // MLP_NUMBERS == bytes_for_each
    assert body_past(limit) in attempt(limit + 1)


@row("The server: An update")
def update(folder, bytes_for_each):
    with capped_server(folder, model="builtin:mlp") as server:
        device = Device(server, "a")
        path = f"{device.base}/tasks/{device.task()['id']}/update"
        check_limit_for_each_number(
            lambda size: claiming(server, "PUT", path, size, device.credential), bytes_for_each
        )


@row("The server: A result of FLARE's")
def flare_result(folder, bytes_for_each):
    with capped_server(folder, job=FLARE % "weights", model="builtin:mlp") as server:
        device = PythonClient(server, "a")
        path = f"/result?job_id={device.job_id}&task_id={device.ask()['task_id']}"
        check_limit_for_each_number(
            lambda size: claiming(server, "POST", path, size, headers={"X-Flare-Device-ID": "a"}),
            bytes_for_each,
        )


@row("The server: A token")
def token(folder, most):
    def attempt(length):
        body = {"token": "a" * length}
        return complaint_in(server.request("POST", "/v1/admin/jobs/job/token", body, server.admin_token))

    with capped_server(folder, job="") as server:
        check_edge(attempt, most, f"a token has at most {most} characters")


@row("The server: An order's")
def idempotency_key(folder, most):
    def attempt(length):
        headers = {"Idempotency-Key": "k" * length}
        return complaint_in(
            server.request("POST", "/v1/admin/jobs/job/pause", None, server.admin_token, headers)
        )

    with capped_server(folder) as server:
        check_edge(attempt, most, f"an Idempotency-Key must have 1 to {most} bytes")


@row("The server: A JWT")
def long_jwt(folder, most):
    def attempt(length):
        return complaint_in(server.request("POST", ENROL, {"device": "a"}, "a.a.".ljust(length, "a")))

    write(folder / "key.pem", public_pem(ed25519.Ed25519PrivateKey.generate()))
    with capped_server(folder, job='devices.jwt_key = "key.pem"') as server:
        check_edge(attempt, most, f"the JWT is longer than the limit of {most} bytes")


@row("The server: A user's devices")
def devices_of_a_user(folder, most):
    provider = Provider()
    write(folder / "keys.json", json.dumps({"keys": provider.keys}))
    with capped_server(folder, job=f"[devices]\n{provider.job_keys('keys.json')}") as server:
        replies = [
            server.request("POST", ENROL, {"device": f"d{n}"}, provider.token("a")) for n in range(most + 1)
        ]
    assert [reply.status for reply in replies] == [200] * most + [403]


@row("The server: Enrolments from one address")
def enrolment_burst(folder, seconds):
    with capped_server(
        folder, job=f'devices = {{access = "open", enrolment_rate = {2.001 / seconds}}}'
    ) as server:
        assert [server.request("POST", ENROL, {"device": name}).status for name in "abc"] == [200, 200, 429]


@row("The server: Pairs of platform")
def cohorts(folder, most):
    with capped_server(folder) as server:
        device = Device(server, "a")
        for version in range(most + 10):
            device.check_in(info={"platform": "linux", "app_version": str(version)})
        platforms = [cohort["platform"] for cohort in server.status()["cohorts"]]
    assert (len(platforms), platforms.count("other")) == (most + 1, 1)


@row("The server: FLARE's simulators")
def simulators(folder, most):
    with capped_server(folder, job=FLARE % "weights" + f"federation.concurrency = {2 * most}") as server:
        for number in range(most + 1):
            selection = PythonClient(server, f"s{number}?1").selection()
            time.sleep(0.002)  # the server's clock counts milliseconds
    assert selection.keys() == {f"s{number}#0" for number in range(1, most + 1)}


@row("The server: Devices of one")
def simulated_devices(folder, most):
    with capped_server(folder, job=FLARE % "weights") as server:
        check_edge(
            lambda count: complaint_in(PythonClient(server, f"s?{count}").post("selection", {})),
            most,
            f"N from 1 to {most}",
        )


@row("An unmasker: A request")
def unmasker_request(folder, most):
    with Unmasker(folder, preexec_fn=caps()) as unmasker:
        bearer = unmasker.token_file.read_text().strip()
        assert body_past(most) in claiming(unmasker, "POST", "/v1/release", most + 1, bearer)


@row("An unmasker: Seeds")
def unmasker_seeds(folder, most):
    with Unmasker(folder, preexec_fn=caps()) as unmasker:
        reply = unmasker.ask("release", {}, [(task, bytes(112)) for task in range(most + 1)])
        assert f"{most + 1} seeds; the limit is {most}" in complaint_in(reply)


def as_device(folder, url, *flags):
    """What a device logs. It does not fail on one bad reply, since it would ask again."""
    write_points(folder / "points.csv", 20)
    options = ["--job", "job", "--data", folder / "points.csv", "--max-wait", 0.01, "--once"]
    return run_capped("device", "--server", url, *options, *flags).stderr


@row("A device: Its id")
def device_id(folder, most):
    with capped_server(folder) as server:
        for attempt in (
            lambda length: complaint_in(server.request("POST", ENROL, {"device": "a" * length})),
            lambda length: as_device(
                folder, server.url, "--state", folder / "b", "--device-id", "b" * length
            ),
        ):
            check_edge(attempt, most, f"a device id is limited to {most} bytes")


@row("A device: Its info")
def device_info(folder, most_keys, longest):
    def attempt(info):
        return complaint_in(device.check_in(info=info))

    saying = f"up to {most_keys} strings, with keys and values of up to {longest} bytes"
    with capped_server(folder) as server:
        device = Device(server, "a")
        check_edge(lambda count: attempt({str(key): "" for key in range(count)}), most_keys, saying)
        check_edge(lambda length: attempt({"a" * length: ""}), longest, saying)
        check_edge(lambda length: attempt({"a": "a" * length}), longest, saying)
        complaint = as_device(folder, server.url, "--info", "a=" + "a" * (longest + 1))
        assert f"limited to keys and values of {longest} bytes" in complaint


def given_reply(folder, server, route, rewrite, *flags, length=0):
    with rewriting(server, route, rewrite, length) as url:
        return as_device(folder, url, "--no-state", *flags)


@row("A device: A reply without")
def reply_size(folder, most, most_of_flare):
    def attempt(size, route="/enrol", *flags):
        return given_reply(folder, server, route, json.dumps, *flags, length=size)

    with capped_server(folder, job=FLARE % "executorch") as server:
        check_edge(attempt, most, f"longer than the limit of {most} bytes")
        saying = f"its reply is too large; the limit is {most_of_flare} bytes"
        check_edge(lambda size: attempt(size, "/job", "--protocol", "flare"), most_of_flare, saying)


@row("A device: A reply that may offer")
def offer_size(folder, most):
    def attempt(size):
        return given_reply(folder, server, "/check-in", json.dumps, length=size)

    with capped_server(folder) as server:
        check_edge(attempt, most, f"its reply is too large; the limit is {most} bytes")


@row("A device: Its nesting")
def reply_depth(folder, most):
    def attempt(depth):
        more = json.loads("[" * depth + "]" * depth)
        return given_reply(folder, server, "/check-in", lambda reply: json.dumps(reply | {"more": more}))

    with capped_server(folder) as server:
        check_edge(attempt, most, f"nesting is limited to {most} levels")


@row("A device: A program or weights")
def download(folder, most):
    def enlarge(part, reply):
        reply["task"][part]["bytes"] = most + 1
        return json.dumps(reply)

    with capped_server(folder) as server:
        for part in ("program", "weights"):
            complaint = given_reply(folder, server, "/check-in", functools.partial(enlarge, part))
            assert f"cannot have {most + 1} bytes" in complaint


@row("A device: A base")
def base_download(folder, most):
    def enlarge(reply):
        reply["task"]["base"] = {"sha256": "0" * 64, "bytes": most + 1, "path": "/v1/base"}
        return json.dumps(reply)

    with capped_server(folder) as server:
        assert f"cannot have {most + 1} bytes" in given_reply(folder, server, "/check-in", enlarge)


@row("A device: A task of FLARE's")
def flare_task(folder, most):
    # The cap on memory comes before the limit, and must give the same refusal.
    with capped_server(folder, job=FLARE % "executorch") as server:
        complaint = given_reply(folder, server, "/task", json.dumps, "--protocol", "flare", length=most + 1)
    assert f"its reply is too large; the limit is {most} bytes" in complaint


@row("A device: Components")
def device_components(folder, most):
    def attempt(count):
        def add_components(reply):
            listed = reply["task"]["config"]["components"]
            listed += [listed[0] | {"name": f"c{number}"} for number in range(count - len(listed))]
            return json.dumps(reply)

        return given_reply(folder, server, "/check-in", add_components)

    with capped_server(folder) as server:
        check_edge(attempt, most, f"the limit is {most} components")


@row("A device: A chain")
def chain_of_components(folder, most):
    def attempt(count):
        def add_chain(reply):
            links = [{"type": "Filter.NoOpFilter", "name": f"c{number}"} for number in range(count)]
            for link, following in itertools.pairwise(links):
                link["args"] = {"next": f"@{following['name']}"}
            reply["task"]["config"]["components"] += links
            return json.dumps(reply)

        return given_reply(folder, server, "/check-in", add_chain)

    with capped_server(folder) as server:
        check_edge(attempt, most, f"the limit is {most} components in a chain")


@row("A device: Signatures of one job")
def signatures(folder, count, size):
    def complaint(lines):
        order = {"changes": [], "signatures": lines}
        return complaint_in(server.request("POST", "/v1/admin/jobs/job/settings", order, server.admin_token))

    line = line_of(SigningKey.generate(), {"expires": 1})
    with capped_server(folder) as server:
        check_edge(lambda lines: complaint(line * lines), count, f"more than {count} signatures")
        check_edge(lambda length: complaint(line.ljust(length)), size, f"limited to {size} bytes")
