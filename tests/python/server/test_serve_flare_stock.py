"""NVIDIA FLARE's own device simulator, and ExecuTorch's own runtime, against our server."""

import base64
import json
import threading
from collections import OrderedDict

import numpy as np
import pytest
import torch
from executorch.extension.training import _load_for_executorch_for_training_from_buffer
from nvflare.edge.simulation.device_task_processor import DeviceTaskProcessor
from nvflare.edge.simulation.et_task_processor import ETTaskProcessor
from nvflare.edge.simulation.run_device_simulator import run_simulator
from torch import nn
from torch.utils.data import TensorDataset

import redpoll
from command import FLARE_XOR, Command, write_points
from flare_clients import PythonClient, flare_server, latest_weights, steps, weight_diff


def xor_network():
    return nn.Sequential(OrderedDict(linear1=nn.Linear(2, 4), sigmoid=nn.Sigmoid(), linear2=nn.Linear(4, 2)))


def points_in(path):
    table = torch.from_numpy(np.loadtxt(path, np.float32, delimiter=",", skiprows=1))
    return table[:, :2], table[:, 2].long()


class OnExecuTorch(ETTaskProcessor):
    def create_dataset(self, data_path):
        return TensorDataset(*points_in(data_path))


class OnPyTorch(DeviceTaskProcessor):
    def __init__(self, data_path, training_config):
        super().__init__()
        self.points, self.rate = points_in(data_path), training_config["learning_rate"]

    def setup(self, job):
        assert job.job_data["config"]["executors"] == {"train": "@trainer"}

    def shutdown(self):
        pass

    def process_task(self, task):
        network = xor_network()
        old = {name: torch.tensor(lists) for name, lists in task.task_data["data"].items()}
        network.load_state_dict(old)
        optimizer = torch.optim.SGD(network.parameters(), self.rate)
        for inputs, labels in zip(*(part.split(4) for part in self.points), strict=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs), labels).backward()
            optimizer.step()
        return weight_diff({name: tensor - old[name] for name, tensor in network.state_dict().items()})


def loss_of(server, points):
    network = xor_network()
    weights = latest_weights(server).items()
    network.load_state_dict({name.removeprefix("net."): torch.tensor(tensor) for name, tensor in weights})
    return nn.functional.cross_entropy(network(points[0]), points[1]).item()


@pytest.mark.parametrize(
    ("processor", "payload", "model", "batch_size"),
    [
        (OnExecuTorch, "executorch", "builtin:xor", 4),
        (OnExecuTorch, "executorch", FLARE_XOR, 1),
        (OnPyTorch, "weights", "builtin:xor", 4),
    ],
    ids=["executorch", "stock-pte", "pytorch"],
)
def test_the_stock_simulator_finishes_a_job_and_the_model_improves(
    tmp_path, processor, payload, model, batch_size
):
    write_points(tmp_path / "train.csv", 120)
    write_points(tmp_path / "test.csv", 200, seed=1)
    held_out = points_in(tmp_path / "test.csv")
    with flare_server(tmp_path, payload, model, more=f"[local]\nbatch_size = {batch_size}") as server:
        before = loss_of(server, held_out)
        training = {"batch_size": batch_size, "learning_rate": 0.5, "shuffle": False}
        arguments = {"data_path": str(tmp_path / "train.csv"), "training_config": training}
        config = {"job_name": "job", "endpoint": server.url, "num_devices": 5}
        config["processor"] = {"path": f"{__name__}.{processor.__name__}", "args": arguments}
        (tmp_path / "simulator.json").write_text(json.dumps(config))
        simulator = threading.Thread(target=run_simulator, args=[tmp_path / "simulator.json"], daemon=True)
        simulator.start()
        simulator.join(90)
        status = server.status()
        assert not simulator.is_alive(), status
        assert (status["status"], status["updates"], status["tasks"]["declined"]) == ("finished", 4, 0)
        assert loss_of(server, held_out) < before / 2


class Wrapped(nn.Module):
    """Its own names start as FLARE's prefix does, and it has a tied and a frozen tensor."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
        self.net[2].weight = self.net[0].weight
        self.net[0].bias.requires_grad = False

    def forward(self, x):
        return self.net(x)


@pytest.mark.parametrize(
    "loss",
    [
        nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0])),
        lambda out, y: (out.softmax(1)[:, 0] - y).square().mean(),
    ],
    ids=["class-weights", "callable"],
)
def test_each_version_runs_on_executorch_as_the_network_does_in_pytorch(tmp_path, loss):
    torch.manual_seed(0)
    network, inputs, labels = Wrapped(), torch.randn(5, 3), torch.tensor([0, 1, 2, 1, 0])
    redpoll.export(network, (inputs[:2],), loss=loss, target=labels[:2]).save(tmp_path / "net.redpoll")
    trained = {name: tensor for name, tensor in network.named_parameters() if tensor.requires_grad}
    with flare_server(tmp_path, model="net.redpoll", more="[local]\nbatch_size = 5", concurrency=1) as server:
        device = PythonClient(server, "a")
        for _ in range(2):
            file = base64.b64decode(device.ask()["task_data"]["data"])
            program = _load_for_executorch_for_training_from_buffer(file)
            their_loss, classes = program.forward_backward("forward", (inputs, labels))
            expected = loss(network(inputs), labels)
            torch.testing.assert_close(their_loss, expected.detach())
            assert torch.equal(classes, network(inputs).argmax(1))
            gradients = dict(zip(trained, torch.autograd.grad(expected, list(trained.values())), strict=True))
            torch.testing.assert_close(
                program.named_gradients(), {f"net.{name}": g for name, g in gradients.items()}
            )
            answer = device.report(device.tensor_diff({name: -g.numpy() for name, g in gradients.items()}))
            assert answer["reason"] == "accepted"
            for name, tensor in trained.items():
                tensor.data -= gradients[name]


def batch_norm_network():
    network = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))
    network[0].requires_grad_(False)
    network.register_buffer("mask", torch.tensor([0, -torch.inf]))
    return network


@pytest.fixture
def batch_norm(tmp_path):
    network = batch_norm_network()
    network[1].num_batches_tracked += 5
    redpoll.export(network, (torch.randn(4, 2),), loss="cross_entropy").save(tmp_path / "net.redpoll")
    return network.state_dict()


def test_batch_norm_must_be_frozen_for_executorch(tmp_path, redpoll_command, batch_norm):
    server = flare_server(tmp_path, model="net.redpoll", concurrency=1, more="[local]\nbatch_size = 4")
    for command in (["check"], ["serve", "--state", "refused", "--listen", "127.0.0.1:0"]):
        Command(redpoll_command, tmp_path).refuses(
            *command, *server.arguments, saying=["1.running_mean", "evaluation mode"]
        )

    network = batch_norm_network()
    network.load_state_dict(batch_norm)
    network[1].eval()
    redpoll.export(network, (torch.randn(4, 2),), loss="cross_entropy").save(tmp_path / "net.redpoll")
    with server:
        client = PythonClient(server, "a")
        module = _load_for_executorch_for_training_from_buffer(
            base64.b64decode(client.ask()["task_data"]["data"])
        )
        module.forward_backward("forward", (torch.randn(4, 2), torch.tensor([0, 1, 1, 0])))
        gradients = module.named_gradients()
        data = {
            name: {"sizes": list(tensor.shape), "data": tensor.tolist()} for name, tensor in gradients.items()
        }
        assert client.report({"kind": "et_tensor_diff", "meta": {}, "data": data})["reason"] == "accepted"
        assert len(gradients) == 4
        for name, tensor in latest_weights(server).items():
            np.testing.assert_allclose(tensor, batch_norm[name] + gradients.get(f"net.{name}", 0), atol=1e-6)


def test_buffers_become_values_against_the_version_of_their_task(tmp_path, batch_norm):
    federation = {"mode": "async", "updates_per_round": 1, "rounds": 3}
    with flare_server(tmp_path, "weights", "net.redpoll", **federation) as server:
        quick, slow = PythonClient(server, "quick"), PythonClient(server, "slow")
        quick.ask()
        sent = {name: torch.tensor(lists) for name, lists in slow.ask()["task_data"]["data"].items()}
        torch.testing.assert_close(sent, dict(batch_norm), rtol=0, atol=0)
        shapes = {name: tensor.shape for name, tensor in sent.items()}
        trained = {name: shape for name, shape in shapes.items() if name[0] in "12"}
        assert (
            quick.report(weight_diff(steps(1, shapes) | {"mask": np.array([0, np.nan])}))["reason"]
            == "accepted"
        )
        assert slow.report(weight_diff(steps(2, trained)))["reason"] == "accepted"
        for name, tensor in latest_weights(server).items():
            is_buffer = "running" in name or "batches" in name
            step = 0 if name not in trained else 2 if is_buffer else 3
            np.testing.assert_allclose(tensor, batch_norm[name] + step, atol=1e-5, err_msg=name)
