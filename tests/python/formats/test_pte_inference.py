"""Inference programs, bounded sizes and .ptd files as ExecuTorch's own exporter writes them."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.exir._serialize._cord import Cord
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer
from executorch.extension.pybindings.portable_lib import _load_for_executorch
from nvflare.edge.models.model import DeviceModel
from torch import nn
from torch.export import Dim, export
from torch.export.experimental import _export_forward_backward

import redpoll
from command import Command
from compare import assert_close, assert_identical, loss_and_gradients

DEFAULT_PTD = "_default_external_constant.ptd"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def command(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def save(path, programs, constants=None, **config):
    manager = to_edge(programs, constant_methods=constants).to_executorch(ExecutorchBackendConfig(**config))
    path.write_bytes(manager.buffer)
    manager.write_tensor_data_to_file(path.parent)
    return path


def load(command, source):
    """By way of our own format, so that what was read must also survive saving."""
    command.text("convert", source, "converted.redpoll")
    return redpoll.load(command.folder / "converted.redpoll")


def predict(command, source, x):
    return redpoll.Trainer(load(command, source)).predict(x)


class Scaled(nn.Module):
    """Has a channels-last weight, and reads another twice."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.scale = nn.Parameter(torch.rand(4))

    def forward(self, x):
        return (self.conv(x) * self.scale[:, None, None]).mean((2, 3)) + self.scale


def test_external_constants_are_found_beside_the_program(tmp_path, command):
    net, x = Scaled(), torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    path = save(tmp_path / "net.pte", export(net, (x,)), external_constants=True)
    assert_close(predict(command, path, x), net(x))
    (tmp_path / DEFAULT_PTD).rename(tmp_path / "net.ptd")
    assert_close(predict(command, path, x), net(x))
    assert {tensor["name"] for tensor in command.json("inspect", "net.ptd")["tensors"]} == set(
        net.state_dict()
    )
    command.refuses("bench", "net.ptd", saying=["holds weights but no program"])
    command.refuses("convert", "net.pte", "empty.ptd", saying=["no named weights"])
    command.text("convert", "net.ptd", "net.safetensors")
    assert_close(safetensors.numpy.load_file(tmp_path / "net.safetensors"), net.state_dict())
    command.text("convert", "net.safetensors", "net.ptd")
    assert_close(predict(command, path, x), net(x))

    (tmp_path / "net.ptd").write_bytes((tmp_path / "net.ptd").read_bytes()[:-1])
    command.refuses("inspect", "net.pte", saying=["net.ptd", "truncated"])
    command.text("convert", "builtin:xor", "net.ptd")
    command.refuses("bench", "net.pte", saying=["not this program's", "no 'conv.weight' in net.ptd"])
    (tmp_path / "net.ptd").unlink()
    command.refuses("bench", "net.pte", saying=["'conv.weight'", "missing", f"net.ptd or {DEFAULT_PTD}"])
    assert command.json("inspect", "net.pte")["methods"][0]["external_tensors"]["scale"] == "float32[4]"


def test_external_weights_train_and_go_back_to_executorch(tmp_path, command):
    net, x, y = (
        nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)),
        torch.rand(2, 4),
        torch.tensor([0, 2]),
    )
    joint = _export_forward_backward(export(DeviceModel(net), (x, y), strict=True))
    path = save(tmp_path / "net.pte", joint, external_mutable_weights=True)
    trainer = redpoll.Trainer(load(command, path), redpoll.SGD(lr=0.5))
    loss, gradients = loss_and_gradients(net.double(), x, y)
    assert_close(trainer.gradients(x, y), {f"net.{name}": value for name, value in gradients.items()})
    trainer.step(x, y)
    trained = trainer.evaluate(x, y).loss
    assert trained < 0.9 * loss

    trainer.save(tmp_path / "trained.redpoll")
    command.text("convert", "trained.redpoll", "net.ptd")
    assert_identical(load(command, path).state_dict(), trainer.state_dict())
    assert_close(_load_for_executorch(str(path), str(tmp_path / "net.ptd")).forward((x, y))[0], trained)


def test_executorch_reads_our_ptd(tmp_path, command):
    model = redpoll.load("builtin:lenet")
    command.text("convert", "builtin:lenet", "net.ptd")
    payload = FlatTensorSerializer().deserialize(Cord((tmp_path / "net.ptd").read_bytes()))
    read = {
        name: np.frombuffer(payload.buffers[entry.buffer_index], np.float32).reshape(
            entry.tensor_layout.sizes
        )
        for name, entry in payload.named_data.items()
    }
    assert_identical(read, model.state_dict())


class Sized(nn.Module):
    """Computes with its sizes, and reads a tensor again after viewing it."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 6)

    def forward(self, x):
        batch, time, _ = x.shape
        hidden = self.linear(x).tanh()
        halves = hidden.view(batch, time * 2, 3).softmax(1).view(batch, time, 6)
        return (halves + hidden) * torch.arange(time).view(1, time, 1)


def test_bounded_sizes_run_up_to_their_bounds(tmp_path, command):
    net, shapes = Sized(), ({0: Dim("batch", max=5), 1: Dim("time", max=7)},)
    path = save(tmp_path / "net.pte", export(net, (torch.rand(2, 3, 4),), dynamic_shapes=shapes))
    trainer = redpoll.Trainer(load(command, path))
    for shape in [(1, 2, 4), (3, 6, 4), (5, 7, 4)]:
        x = torch.rand(shape)
        assert_close(trainer.predict(x), net(x))
    with pytest.raises(ValueError, match="at most 5"):
        trainer.predict(torch.rand(6, 2, 4))
    with pytest.raises(ValueError):
        trainer.predict(torch.rand(2, 2, 3))
    assert command.json("inspect", "net.pte")["methods"][0]["inputs"] == ["float32[5, 7, 4] at most"]


def test_a_training_program_with_a_bounded_batch(tmp_path, command):
    net, batch = nn.Linear(4, 3), {0: Dim("batch", max=6)}
    program = export(
        DeviceModel(net), (torch.rand(2, 4), torch.tensor([0, 1])), dynamic_shapes=(batch, batch)
    )
    trainer = redpoll.Trainer(load(command, save(tmp_path / "net.pte", _export_forward_backward(program))))
    for size in (1, 4):
        x, y = torch.rand(size, 4), torch.randint(3, (size,))
        gradients = loss_and_gradients(net.double(), x, y)[1]
        assert_close(trainer.gradients(x, y), {f"net.{name}": value for name, value in gradients.items()})
        np.testing.assert_array_equal(trainer.predict(x), net(x.double()).argmax(1))


def test_average_pooling_trains_though_executorch_has_no_kernel_for_it(tmp_path, command):
    pools = nn.AvgPool2d((3, 2), (2, 1), padding=1), nn.Tanh(), nn.AvgPool2d(2, divisor_override=3)
    net, x, y = (
        nn.Sequential(nn.Conv2d(2, 3, 1), *pools, nn.Flatten()),
        torch.rand(2, 2, 6, 4),
        torch.tensor([0, 5]),
    )
    path = save(tmp_path / "net.pte", _export_forward_backward(export(DeviceModel(net), (x, y))))
    expected = {f"net.{name}": value for name, value in loss_and_gradients(net.double(), x, y)[1].items()}
    assert_close(redpoll.Trainer(load(command, path)).gradients(x, y), expected)


class Mutating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.rand(2, 3))

    def forward(self, x):
        x.mul_(2)
        before = self.total.view(6) * x
        self.total.add_(x.view(2, 3))
        return before + self.total.view(6)


def test_a_mutated_buffer_lasts_and_a_mutated_input_does_not(tmp_path, command):
    net, x = Mutating(), torch.rand(6)
    config = {"passes": [InitializedMutableBufferPass(["total"])], "emit_mutable_buffer_names": True}
    path = save(tmp_path / "net.pte", export(net, (x.clone(),)), **config)
    assert_close(load(command, path).state_dict(), net.state_dict())
    trainer = redpoll.Trainer(load(command, path))
    command.text("convert", path, "ours.pte", "--inference")
    stock = [_load_for_executorch(str(one)) for one in (path, tmp_path / "ours.pte")]
    for _ in range(3):
        expected = net(x.clone())
        assert_close(trainer.predict(x), expected)
        for module in stock:
            assert_close(module.forward((x.clone(),))[-1], expected)
    assert_close(trainer.state_dict(), net.state_dict())


def test_methods_are_chosen_by_name(tmp_path, command):
    x, nets = torch.rand(2, 4), {"encode": nn.Linear(4, 2), "forward": nn.Linear(4, 3)}
    constants = {"width": 4, "labels": ["a", "b"], "mean": torch.tensor([0.5, 2.0])}
    path = save(tmp_path / "net.pte", {name: export(net, (x,)) for name, net in nets.items()}, constants)
    assert_close(predict(command, path, x), nets["forward"](x))
    assert_close(predict(command, f"{path}:encode", x), nets["encode"](x))
    command.refuses("inspect", "net.pte:decode", saying=["no method 'decode'", "'encode', 'forward'"])
    command.refuses("bench", "net.pte:width", saying=["only gives constants"])

    report = command.json("inspect", "net.pte:encode")
    assert report["outputs"][0]["shape"] == [2, 2] and report["refusal"] is None
    assert report["constant_methods"] == {"width": "4", "labels": "a, b", "mean": "float32[2] 0.5 2"}
    assert report["metadata"]["constant.width"] == "4"
    assert [method["outputs"] for method in report["methods"]] == [["float32[2, 2]"], ["float32[2, 3]"]]


def test_a_delegated_program_is_inspected_but_not_run(tmp_path, command):
    program = export(nn.Sequential(nn.Linear(4, 3), nn.LogSoftmax(1), nn.LogSoftmax(0)), (torch.rand(2, 4),))
    manager = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
    (tmp_path / "net.pte").write_bytes(manager.buffer)
    command.refuses("bench", "net.pte", saying=["'XnnpackBackend'", "export without a partitioner"])

    (method,) = command.json("inspect", "net.pte")["methods"]
    assert method["inputs"] == ["float32[2, 4]"] and method["operators"] == {"aten::_log_softmax.out": 2}
    assert method["arena_bytes"] == manager.executorch_program.execution_plan[0].non_const_buffer_sizes[1:]
    (delegate,) = method["delegates"]
    assert delegate["backend"] == "XnnpackBackend" and 0 < delegate["bytes"] < len(manager.buffer)
    printed = command.text("inspect", "net.pte")
    assert "cannot run" in printed and "aten::_log_softmax.out, 2 calls" in printed
    lines = command.json("inspect", "net.pte", "--graph")["graph"].splitlines()
    assert lines[1].startswith("  0: delegate XnnpackBackend(%") and "float32[2, 4]" in lines[1]
    assert "aten::_log_softmax.out(%" in lines[3] and "float32[2, 3], 0, False, %" in lines[3]
