"""docs/openapi.yaml against the live server, both ways; and the walk-through of docs/protocol.md."""

import json
import os
import re
import subprocess
import sys
import zlib

import numpy as np
import pytest
from jsonschema import Draft202012Validator, ValidationError

import openapi
from command import ROOT
from links import Parts
from serving import Device, Server, filled, write_job

JOB = """
name = "job"
model = "builtin:xor"
[local]
optimizer = "{optimizer}"
[federation]
rounds = 1
concurrency = 2
[evaluation]
devices = 2
[devices.require]
platform = "linux"
"""
SCORE = {"examples": 4, "loss_weight": 4, "loss_sum": 2.5, "labels": 4, "correct": 3}
LINUX = {"platform": "linux"}


class CheckedServer(Server):
    """Every exchange must be as described; `seen` collects the described cases that were met."""

    def __init__(self, folder, optimizer="sgd"):
        super().__init__(folder, write_job(folder, JOB.format(optimizer=optimizer)))
        self.seen = set()

    def request(self, method, path, body=None, bearer=None, headers=()):
        reply = super().request(method, path, body, bearer, headers)
        if isinstance(body, dict) and reply.status == 200:
            openapi.validate_request(method, path, body)
        self.seen.add(openapi.validate(method, path, reply.status, reply.headers, reply.body))
        return reply

    def device(self, name):
        return Device(self, name, token=self.token(), info=LINUX)


def some_path(template, job="job"):
    return re.sub(r"\{\w+}", "0", template.replace("{job}", job))


def test_the_file_has_exactly_the_routes_of_the_source():
    sources = "".join(path.read_text() for path in (ROOT / "src" / "services" / "server").rglob("*.cpp"))
    routes = set(re.findall(r'"(GET|PUT|POST|DELETE)",\s*(?:\.pattern = )?"(/v1/[^"]+|/metrics)"', sources))
    described = {(method, re.sub(r"\{\w+}", "{}", template)) for method, template in openapi.OPERATIONS}
    assert described == routes | {("GET", "/healthz"), ("GET", "/v1/admin/access")}


def test_the_schemas_are_sound_and_let_nothing_undescribed_pass():
    for schema in openapi.DOCUMENT["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)
    receipt = {"$ref": "#/components/schemas/Receipt"}
    openapi.check({"outcome": "accepted", "repeated": False}, receipt)
    for wrong in ({"outcome": "lost"}, {"repeated": 0}, {"extra": 1}):
        with pytest.raises(ValidationError):
            openapi.check({"outcome": "accepted", "repeated": False} | wrong, receipt)


def test_the_server_has_each_described_path_with_just_its_methods(tmp_path):
    with Server(tmp_path) as server:
        for template in openapi.DOCUMENT["paths"]:
            reply = server.request("PATCH", some_path(template))
            methods = {method for method, described in openapi.OPERATIONS if described == template}
            assert (reply.status, set(reply.headers["Allow"].split(", "))) == (405, methods)


def meet_refusals_of_any_device_route(server, operations):
    banned = server.device("banned")
    server.request("POST", "/v1/admin/jobs/job/revoke", {"device": "banned"}, server.admin_token)
    for method, template in operations:
        enrols = template.endswith("enrol")
        body, bearer = ({"device": "banned"}, server.token()) if enrols else (None, banned.credential)
        assert server.request(method, some_path(template), body, "wrong").status == 401
        assert server.request(method, some_path(template), body, bearer).status == 403
        assert server.request(method, some_path(template, "other"), body, bearer).status == 404
        assert (
            server.request(method, some_path(template), body, bearer, {"X-Long": "x" * 20000}).status == 431
        )


def meet_downloads(device, task):
    for download in (task["program"], task["weights"]):
        whole = device.request("GET", download["path"])
        assert (len(whole.body), zlib.crc32(whole.body)) == (download["bytes"], download["crc32"])
        for status, headers in (
            (206, {"Range": "bytes=10-"}),
            (304, {"If-None-Match": whole.headers["ETag"]}),
            (416, {"Range": "bytes=9999999-"}),
        ):
            assert device.request("GET", download["path"], headers=headers).status == status
    assert device.request("GET", f"{device.base}/weights/7").reason == "no_such_version"


def meet_parts(device, task, status):
    for size, expected in ((2000, status), (100_000, 422 if status == 202 else status)):
        parts = Parts(device, task, bytes(size))
        assert {reply.status for reply in (parts.ask(), parts.put(0, 1024), parts.finish())} == {expected}


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_each_described_reply_to_a_device_occurs_and_is_as_described(tmp_path, optimizer):
    operations = [key for key in openapi.OPERATIONS if key[1].startswith("/v1/jobs/")]
    with CheckedServer(tmp_path, optimizer) as server:
        assert server.request("GET", "/healthz").status == 200
        meet_refusals_of_any_device_route(server, operations)
        a, b, c = map(server.device, "abc")
        assert server.request("POST", f"{a.base}/enrol", {"device": "a"}, server.token()).status == 409
        assert a.request("POST", f"{a.base}/check-in").json["reason"] == "ineligible"
        assert a.request("POST", f"{a.base}/check-in", {"info": 3}).status == 400

        for device, score, status in ((a, SCORE, 200), (b, SCORE | {"correct": 5}, 422)):
            path = f"{device.base}/tasks/{device.task(can_evaluate=True)['id']}/score"
            assert device.request("PUT", path, score).status == status

        features = [{"name": name, "kind": "number", "input": 0} for name in "xy"]
        assert a.request("POST", f"{a.base}/columns", {"features": features[:1]}).status == 422
        assert a.request("POST", f"{a.base}/columns", {"features": features}).json == {"features": features}

        first, second = a.task(), b.task()
        assert c.check_in().json["reason"] == "round_full"
        meet_downloads(a, first)
        weights = a.weights(first)
        meet_parts(a, first, 202)
        assert c.upload(first, weights).reason == "unknown_task"
        assert a.upload(first, filled(weights, np.nan)).reason == "not_finite"
        assert a.upload(first, weights).json == {"outcome": "accepted", "repeated": False}
        assert a.upload(first, weights).json == {"outcome": "accepted", "repeated": True}
        meet_parts(a, first, 200)
        assert b.decline(second).json["outcome"] == "declined"
        assert c.contribute(0.5).status == 200
        assert a.check_in().json == {"status": "done", "reason": "finished"}
        assert a.check_in(wants_final=True).json["final"]["version"] == 1
        assert a.request("GET", f"{a.base}/published").json["model"]["version"] == 1

    described = {(*key, case) for key in operations for case in openapi.OPERATIONS[key]["responses"]}
    # This job has no base or table; test_bases.py and test_serve_sparse_rows.py have those.
    assert described - server.seen == {
        ("GET", f"/v1/jobs/{{job}}/{path}", case)
        for path in ("base", "weights/{version}/since/{held}")
        for case in ("200", "206", "304", "416")
    }


def test_the_walk_through_in_the_docs_runs(tmp_path):
    page = (ROOT / "docs" / "protocol.md").read_text()
    (script,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    with Server(tmp_path, write_job(tmp_path, 'name = "xor"\nmodel = "builtin:xor"')) as server:
        done = subprocess.run(
            ["bash", "-euc", script.replace("http://127.0.0.1:4321", server.url)],
            cwd=tmp_path,
            env=os.environ
            | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "no_proxy": "*"},
            capture_output=True,
            text=True,
            check=True,
        )
    assert json.loads(done.stdout) == {"outcome": "accepted", "repeated": False}
