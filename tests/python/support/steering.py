"""An operator's orders over HTTP, and the weights that they lead to."""

import numpy as np
from safetensors.numpy import load


def ask(server, method, rest="", body=None):
    return server.request(method, f"/v1/admin/jobs/job{rest}", body, server.admin_token)


def done(reply):
    assert reply.status == 200, reply.body
    return reply.json


def change(server, *changes):
    return done(ask(server, "POST", "/settings", {"changes": list(changes)}))


def roll_back(server, version):
    return done(ask(server, "POST", "/rollback", {"version": version}))


def refusal(server, *changes):
    reply = ask(server, "POST", "/settings", {"changes": list(changes)})
    assert reply.status in (400, 409), reply.body
    return reply.json["error"]["message"]


def events(server):
    return done(ask(server, "GET", "/events"))["events"]


def setting(server, key):
    """Its value, and the one that waits."""
    (found,) = (one for one in done(ask(server, "GET", "/settings"))["settings"] if one["key"] == key)
    return found["value"], found["pending"]


def weights_at(server, version):
    """All of them in one vector."""
    reply = ask(server, "GET", f"/versions/{version}?format=safetensors")
    assert reply.status == 200, reply.body
    return np.concatenate([tensor.ravel() for _, tensor in sorted(load(reply.body).items())])


def assert_step(server, version, step):
    """Every weight has moved by so much from the version before."""
    np.testing.assert_allclose(weights_at(server, version) - weights_at(server, version - 1), step, atol=1e-5)
