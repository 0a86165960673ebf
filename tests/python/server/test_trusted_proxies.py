"""Which address a request counts for, behind a proxy."""

import pytest

from cluster import Nginx
from command import Command
from operating import xor_job
from serving import BINARY, Server


def statuses(server, forwarded, count):
    """Of requests on one connection, as a proxy makes them for many clients."""
    connection = server.connect()
    found = []
    for number in range(count):
        connection.request("GET", "/healthz", headers={"X-Forwarded-For": forwarded.format(number)})
        reply = connection.getresponse()
        reply.read()
        found.append(reply.status)
    connection.close()
    return found


def refused_peer(server, through, forwarded):
    through.request("GET", "/v1/admin/jobs", bearer="wrong", headers={"X-Forwarded-For": forwarded})
    return server.events("admin_refused")[-1]["peer"]


def test_each_client_of_a_trusted_proxy_has_its_own_rate(tmp_path):
    flags = "--max-rate", 0.01, "--trusted-proxy", "127.0.0.1,10.0.0.0/8"
    with Server(tmp_path, xor_job(tmp_path), *flags) as server:
        assert statuses(server, "192.0.2.{}, 10.1.2.3", 20) == [200] * 20
        assert statuses(server, "203.0.113.{}, 198.51.100.7", 3) == [200, 429, 429]
        assert server.events("rate_limited")[0]["peer"] == "198.51.100.7"
        assert statuses(server, "2001:db8::{}", 2) == [200, 429]
        assert refused_peer(server, server, "203.0.113.9") == "203.0.113.9"


@pytest.mark.parametrize("trust", [(), ("--trusted-proxy", "127.0.0.2")])
def test_the_header_of_anyone_else_counts_for_nothing(tmp_path, trust):
    with Server(tmp_path, xor_job(tmp_path), "--max-rate", 0.01, *trust) as server:
        assert refused_peer(server, server, "203.0.113.9") == "127.0.0.1"
        assert statuses(server, "192.0.2.{}", 2) == [429, 429]


def test_the_examples_nginx_names_its_own_peer_whatever_that_claims(tmp_path):
    with Server(tmp_path, xor_job(tmp_path), "--trusted-proxy", "127.0.0.1") as server:
        with Nginx([server] * 3) as front:
            assert refused_peer(server, front, "203.0.113.9") == "127.0.0.1"
            connection = front.connect()
            connection.source_address = ("127.0.0.9", 0)
            connection.request("GET", "/v1/admin/jobs")
            assert connection.getresponse().status == 401
            connection.close()
        assert server.events("admin_refused")[-1]["peer"] == "127.0.0.9"


def test_a_bad_list_is_refused(tmp_path):
    listing = "--trusted-proxy", "::1,nginx"
    Command(BINARY, tmp_path).refuses("serve", "--state", "state", *listing, saying=["but has 'nginx'"])
