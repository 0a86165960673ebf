"""What a server shows and gives out for the built-in algorithms, whose versions hold more than the model."""

import contextlib
import dataclasses

import numpy as np
import pytest
from safetensors.numpy import load_file

import openapi
import redpoll
from command import Command
from python_device import X, Y, job_text, run, serve
from redpoll import device
from serving import ADMIN_TOKEN, BINARY, Device, Server, wait_for, write_job

SHARED = {"scaffold": {"control", "restarts"}, "fednova": {"mean.work"}, "ditto": set()}


@pytest.mark.parametrize("algorithm", SHARED)
def test_tasks_scores_and_downloads_are_as_described(tmp_path, algorithm):
    np.savez(tmp_path / "test.npz", x=X, y=Y)
    more = '[local]\nsteps = 3\n[evaluation]\ndata = "test.npz"'
    job = write_job(tmp_path, job_text(more, algorithm=algorithm))
    simulated = redpoll.simulate(job, data={"a": (X, Y)})
    expected = simulated.state_dict()
    with Server(tmp_path, job) as server:
        looker = Device(server, "looker")
        reply = looker.check_in()
        openapi.validate("POST", f"{looker.base}/check-in", reply.status, reply.headers, reply.body)
        task = reply.json["task"]
        assert (task["local"]["procedure"], task["local"]["steps"]) == (algorithm, 3)
        beside = looker.weights(task).keys() - expected.keys()
        assert beside == {f"redpoll.shared.{name}" for name in SHARED[algorithm]}
        looker.decline(task)

        run(server.url, "job", (X, Y), device_id="a")
        status = wait_for(lambda: (now := server.status())["scored_version"] == 2 and now)
        assert (status["model_sha256"], status["loss"]) == (simulated.model_sha256, simulated.loss)
        for ending in ("redpoll", "safetensors", "pte"):
            server.job("download", "job", "--out", tmp_path / f"last.{ending}")
            assert b"redpoll.shared" not in (tmp_path / f"last.{ending}").read_bytes()
        trained = server.request("GET", "/v1/admin/jobs/job/versions/2?format=trained", bearer=ADMIN_TOKEN)
        assert trained.status == 200 and b"redpoll.shared" not in trained.body
    np.testing.assert_equal(load_file(tmp_path / "last.safetensors"), expected)
    checked = Command(BINARY, tmp_path).json("check", job)
    assert checked["parameters"] == 22
    assert checked["bytes_up"] == 4 * {"scaffold": 2 * 22, "fednova": 22 + 1, "ditto": 22}[algorithm]


def test_scaffold_counts_the_devices_that_have_taken_part(tmp_path):
    with serve(tmp_path, algorithm="scaffold", rounds=6) as server:
        devices, controls = {name: Device(server, name) for name in "abc"}, []
        for name in "abacba":
            task = devices[name].task()
            sent = devices[name].weights(task)
            controls.append(sent["redpoll.shared.control"].mean())
            devices[name].upload(task, {key: 0 * sent[key] + 0.6 for key in sent if "restarts" not in key})
    # The sum of the devices' control variates, over the devices so far.
    np.testing.assert_allclose(controls, 0.6 * np.arange(6) / [1, 1, 2, 2, 3, 3], atol=1e-6)


@pytest.mark.parametrize("key", ["local.steps=2", "federation.algorithm=ditto", "local.epochs=2"])
def test_a_device_of_release_0_1_0_declines_what_it_would_pass_over(tmp_path, key):
    class Old(device.HttpTransport):
        """That release does not send this field."""

        def send(self, request, abort_signal=None):
            body = request.body.replace(b'"takes_base":true', b'"takes_base":false')
            return super().send(dataclasses.replace(request, body=body), abort_signal)

    with Server(tmp_path, write_job(tmp_path, job_text(rounds=1)), "--set", key) as server:
        refusal = pytest.raises(device.DeviceError, match="NewerRedpoll")
        with contextlib.nullcontext() if "epochs" in key else refusal:
            device.run(Old(server.url), "job", (X, Y))
        assert server.status()["rounds"] == ("epochs" in key)
