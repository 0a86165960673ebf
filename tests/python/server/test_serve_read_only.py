"""The read-only token, for the dashboard and for metrics."""

import re

import pytest
import yaml

from command import ROOT, Command
from serving import ADMIN_TOKEN, Server, write_job

JOB = 'model = "builtin:xor"'
GIVEN = "a-token-that-only-reads"
READABLE = re.compile(r"GET /(metrics|v1/admin/(access|jobs(/job(/(rounds|versions|events|settings))?)?))")


def operator_routes():
    """Each that docs/openapi.yaml has, for the job `job` and its version 0."""
    for path, methods in yaml.safe_load((ROOT / "docs" / "openapi.yaml").read_text())["paths"].items():
        if path.startswith(("/v1/admin", "/metrics")):
            filled = re.sub("{.*?}", "0", path.replace("{job}", "job"))
            yield from (f"{method.upper()} {filled}" for method in methods.keys() - {"parameters"})


def access(server, bearer):
    reply = server.request("GET", "/v1/admin/access", bearer=bearer)
    return reply.json["access"] if reply.status == 200 else reply.status


def test_it_reads_what_the_dashboard_shows_and_does_nothing_else(tmp_path):
    with Server(tmp_path, write_job(tmp_path, JOB), admin_token=None) as server:
        admin, token = (
            (server.state / f"{name}.token").read_text().strip() for name in ("admin", "read-only")
        )
        assert [access(server, one) for one in (admin, token, token[1:], None)] == [
            "admin",
            "read_only",
            401,
            401,
        ]
        routes = list(operator_routes())
        assert {"GET /v1/admin/jobs/job/versions/0", "POST /v1/admin/jobs/job/cancel"} < set(routes)
        for route in routes:
            reply = server.request(*route.split(), bearer=token)
            if READABLE.fullmatch(route):
                assert reply.status == 200, route
            else:
                assert (reply.status, reply.reason) == (403, "read_only"), route
        assert server.request("POST", "/v1/jobs/job/enrol", {"device": "a"}, token).status == 401
        assert server.request("GET", "/v1/admin/jobs/job", bearer=token).json["status"] == "running"
    with server:
        assert access(server, token) == "read_only"


@pytest.mark.parametrize("variable", ["REDPOLL_READ_ONLY_TOKEN", "REDPOLL_ADMIN_TOKEN"])
def test_one_that_was_replaced_never_comes_back(tmp_path, monkeypatch, variable):
    with Server(tmp_path, admin_token=None) as server:
        first = (server.state / "read-only.token").read_text().strip()
    gives_admin = variable == "REDPOLL_ADMIN_TOKEN"
    with monkeypatch.context() as patch:
        patch.setenv(variable, GIVEN)
        with Server(tmp_path, admin_token=GIVEN if gives_admin else None) as server:
            assert [access(server, first), access(server, GIVEN)] == [
                401,
                "admin" if gives_admin else "read_only",
            ]
    with Server(tmp_path, admin_token=None) as server:
        second = (server.state / "read-only.token").read_text().strip()
        assert [access(server, one) for one in (first, GIVEN, second)] == [401, 401, "read_only"]


def test_it_cannot_be_the_admin_token(redpoll_command, tmp_path, monkeypatch):
    for variable in ("REDPOLL_READ_ONLY_TOKEN", "REDPOLL_ADMIN_TOKEN"):
        monkeypatch.setenv(variable, ADMIN_TOKEN)
    arguments = ["serve", "--state", "state", "--listen", "127.0.0.1:0"]
    Command(redpoll_command, tmp_path).refuses(*arguments, saying=["is the admin token"])
