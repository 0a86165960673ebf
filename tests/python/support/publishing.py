"""Publishing versions of a served job, and the weights that devices must then have."""

import numpy as np
from safetensors.numpy import load


def publish(server, version, job="job", **more):
    """What is published afterwards."""
    reply = server.request(
        "POST", f"/v1/admin/jobs/{job}/publish", {"version": version, **more}, server.admin_token
    )
    assert reply.status == 200, reply.body
    return reply.json["published"]


def served_weights(server, version, job="job"):
    """As the operator downloads them."""
    path = f"/v1/admin/jobs/{job}/versions/{version}?format=safetensors"
    reply = server.request("GET", path, bearer=server.admin_token)
    assert reply.status == 200, reply.body
    return load(reply.body)


def assert_weights(model, expected):
    np.testing.assert_equal(dict(model.state_dict()), expected)


def xor_outputs(weights, points):
    """builtin:xor, by hand."""
    hidden = np.float32(points) @ weights["linear1.weight"].T + weights["linear1.bias"]
    return 1 / (1 + np.exp(-hidden)) @ weights["linear2.weight"].T + weights["linear2.bias"]
