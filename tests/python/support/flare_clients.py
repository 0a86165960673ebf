"""Requests as NVIDIA FLARE's three clients shape them, and jobs for them."""

import json
from urllib.parse import urlencode

import numpy as np
from safetensors.numpy import load

from serving import Server, write_job

XOR_SHAPES = {"linear1.weight": (4, 2), "linear1.bias": (4,), "linear2.weight": (2, 4), "linear2.bias": (2,)}


def flare_server(folder, payload="executorch", model="builtin:xor", access="open", more="", **federation):
    federation = {"rounds": 2, "concurrency": 2} | federation
    lines = [f'name = "job"\nmodel = "{model}"', more, "[federation]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in federation.items()]
    lines += [f'[devices]\naccess = "{access}"\n[flare]\npayload = "{payload}"\n']
    return Server(folder, write_job(folder, "\n".join(lines)))


def latest_weights(server):
    path = "/v1/admin/jobs/job/versions/latest?format=safetensors"
    return load(server.request("GET", path, bearer=server.admin_token).body)


def assert_moved(server, start, step):
    now = latest_weights(server)
    assert now.keys() == start.keys()
    for name, tensor in start.items():
        np.testing.assert_allclose(now[name], tensor + step, atol=1e-6)


def steps(value, shapes=XOR_SHAPES):
    return {name: np.full(shape, value, np.float32) for name, shape in shapes.items()}


def weight_diff(tensors, **data):
    lists = {name: tensor.tolist() for name, tensor in tensors.items()}
    return {"kind": "WEIGHT_DIFF", "data": {"dict": lists, **data}, "meta": {}}


class PythonClient:
    """`ask` and `report` return the JSON of a reply whose HTTP status must be 200."""

    methods = ("edge",)

    def __init__(self, server, name, user=None):
        self.server, self.name, self.user = server, name, user or {}
        self.cookie = self.task_id = None
        self.job_id = server.status()["id"]

    def headers(self, _route):
        info = {"app_name": "flare_mobile", "app_version": "1.0", "platform": None, "platform_version": None}
        user = {"user_id": "demo_id", "access_token": None, "auth_token": None} | self.user
        return {"X-Flare-Device-Info": urlencode(info), "X-Flare-User-Info": urlencode(user)}

    def post(self, route, body, **query):
        query = {} if route == "job" else {"job_id": self.job_id} | query
        headers = {"X-Flare-Device-ID": self.name, "Content-Type": "application/json"} | self.headers(route)
        return self.server.request("POST", f"/{route}?{urlencode(query)}", body, headers=headers)

    def exchange(self, route, body, **query):
        reply = self.post(route, body, **query)
        assert reply.status == 200, reply.body
        return reply.json

    def job(self, name="job"):
        return self.exchange("job", {"job_name": name, "capabilities": {"methods": list(self.methods)}})

    def selection(self):
        return self.exchange("selection", {})["selection"]

    def ask(self):
        answer = self.exchange("task", {"cookie": self.cookie} if self.cookie else {})
        if answer["status"] == "OK":
            self.cookie, self.task_id = answer["cookie"], answer["task_id"]
        return answer

    def tensor_diff(self, tensors):
        data = {f"net.{name}": {"data": t.tolist(), "sizes": list(t.shape)} for name, t in tensors.items()}
        return {"meta": {}, "data": data, "kind": "et_tensor_diff"}

    def report(self, result, status="OK"):
        body = {"status": status, "task_name": "train", "result": result, "cookie": self.cookie}
        return self.exchange("result", body, task_id=self.task_id)

    def contribute(self, value):
        task = self.ask()
        assert task["status"] == "OK", task
        encode = weight_diff if task["task_data"]["kind"] == "WEIGHTS" else self.tensor_diff
        return self.report(encode(steps(value)))


class Phone(PythonClient):
    def info(self):
        return {"device_id": self.name, "app_name": "My App", "app_version": "1.0", "platform": self.platform}

    def unescaped_info(self):
        return "&".join(f"{key}={value}" for key, value in self.info().items())

    def report(self, result):
        body = json.dumps({"result": result, "cookie": self.cookie}, separators=(",", ":"))
        return self.exchange("result", self.respelt(body), task_id=self.task_id, task_name="train")


class Android(Phone):
    platform, methods = "android", ()

    def headers(self, _route):
        return {"X-Flare-Device-Info": self.unescaped_info(), "X-Flare-User-Info": "user_id=someone"}

    def tensor_diff(self, tensors):
        data = {
            f"net.{name}": {"sizes": list(t.shape), "shape": list(t.shape), "data": t.ravel().tolist()}
            for name, t in tensors.items()
        }
        meta = {"learning_rate": 0.0001, "batch_size": 1, "method": "xor", "epochs": 1}
        return {"kind": "number", "data": data, "meta": meta}

    def respelt(self, body):
        return body.replace("0.25", "2.5E-1")


class Ios(Phone):
    platform, methods = "ios", ("job",)

    def headers(self, route):
        if route == "job":
            return {"X-Flare-Device-Info": self.unescaped_info(), "X-Flare-User-Info": ""}
        return {"X-Flare-Device-Info": json.dumps(self.info()), "X-Flare-User-Info": "{}"}

    def ask(self):
        answer = super().ask()
        self.cookie = answer.get("cookie")
        return answer

    def tensor_diff(self, tensors):
        data = {
            f"net.{name}": {
                "data": t.ravel().tolist(),
                "strides": [s // 4 for s in t.strides],
                "sizes": list(t.shape),
            }
            for name, t in tensors.items()
        }
        meta = {
            "training_completed": True,
            "timestamp": 1.7e9,
            "dataset": "XOR",
            "config_args": ["epoch", "lr"],
        }
        return {"data": data, "meta": meta, "kind": "et_tensor_diff"}

    def respelt(self, body):
        return body.replace(".0,", ",").replace(".0]", "]").replace("/", "\\/")
