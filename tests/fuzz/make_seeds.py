"""Writes tiny models in every format into a folder, with PyTorch's, ExecuTorch's and our own tools."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.serde import serialize as exir
from torch import nn
from torch.export import Dim, export
from torch.export.experimental import _export_forward_backward
from torch.nn import functional

import redpoll
from redpoll.flare import DeviceModel


class Formula(nn.Module):
    def __init__(self, formula, layer=None):
        super().__init__()
        self.formula, self.layer = formula, layer
        self.weight = nn.Parameter(torch.rand(4))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.formula(self, x * self.weight)


def views(_, x):
    first, second = x.transpose(1, 2).flip(1).split([1, 3], 1)
    return torch.cat([second[:, ::2], first.expand(-1, 2, -1)], 1).repeat(1, 1, 2).roll(1, 2).flatten(1)


def indices(_, x):
    best = x.topk(2).indices
    return x.gather(2, best).cumsum(1).tril() + x.index_select(2, torch.arange(2)).amax(1, keepdim=True)


def cache(module, x):
    module.total.add_(x.detach().sum((0, 1)))
    return torch.where(x > 0, module.total, x.var(2, keepdim=True)).clamp(-1, 1)


def resized(_, x):
    image = functional.interpolate(functional.pad(x[:, None], (1, 1, 0, 1), "reflect"), scale_factor=2)
    return functional.adaptive_avg_pool2d(functional.pixel_unshuffle(image, 2), (2, 3))


def images():
    layers = nn.Conv2d(1, 2, 2, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(nn.Unflatten(1, (1, 3)), *layers)


def nets():
    """Each takes [batch, 3, 4]."""
    yield "images", images()
    yield "norms", nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.GroupNorm(1, 3), nn.LayerNorm(4))
    yield "signals", nn.Sequential(nn.ConvTranspose1d(3, 2, 2, 2), nn.GELU(), nn.AvgPool1d(2), nn.Softmax(1))
    yield "attention", Formula(lambda _, x: functional.scaled_dot_product_attention(x, x, x, is_causal=True))
    yield "recurrent", Formula(lambda module, x: module.layer(x)[0], nn.GRU(4, 2, batch_first=True))
    for formula in views, indices, cache, resized:
        yield formula.__name__, Formula(formula)


def write_bundle(path, manager, cases):
    suites = [MethodTestSuite(name, [MethodTestCase(*case)] * 2) for name, case in cases.items()]
    path.write_bytes(serialize_from_bundled_program_to_flatbuffer(BundledProgram(manager, suites)))


def write_every_net(folder, x):
    for name, net in nets():
        model = redpoll.export(net, (x,), loss="mse")
        model.save(folder / f"{name}.redpoll")
        model.save(folder / f"{name}_ours.pte")
        shapes = None if name == "recurrent" else ({0: Dim("batch", max=4)},)
        torch.export.save(export(net, (x,), dynamic_shapes=shapes), folder / f"{name}.pt2")
        edge = to_edge(export(net.eval(), (x,), dynamic_shapes=shapes))
        exir.save(edge.exported_program(), str(folder / f"{name}.exir"))
        manager = edge.to_executorch()
        (folder / f"{name}.pte").write_bytes(manager.buffer)
        write_bundle(folder / f"{name}.bpte", manager, {"forward": ((x,), net(x))})


def write_reduced(folder, x):
    net = nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 120), nn.Linear(120, 2))
    for kind in "float32", "bfloat16", "int8", "int4":
        model = redpoll.export(net, (x,), loss="mse", trainable=["0.*"], frozen=kind, check=False)
        model.save(folder / f"frozen_{kind}.redpoll")


def write_special_programs(folder, x):
    joint = _export_forward_backward(export(DeviceModel(images()), (x, torch.tensor([0, 1]))))
    torch.export.save(joint, folder / "joint.pt2")
    edge = to_edge(joint)
    exir.save(edge.exported_program(), str(folder / "joint.exir"))
    (folder / "joint.pte").write_bytes(edge.to_executorch().buffer)

    linear = nn.Linear(4, 2)
    edge = to_edge_transform_and_lower(export(linear, (x,)), partitioner=[XnnpackPartitioner()])
    exir.save(edge.exported_program(), str(folder / "delegated.exir"))
    (folder / "delegated.pte").write_bytes(edge.to_executorch().buffer)

    methods = {"forward": export(linear, (x,)), "other": export(nn.Tanh(), (x,))}
    manager = to_edge(methods, constant_methods={"sizes": [1, 2], "mean": x[0, 0]}).to_executorch()
    (folder / "methods.pte").write_bytes(manager.buffer)
    write_bundle(folder / "methods.bpte", manager, {"forward": ((x,), linear(x)), "other": ((x,), x.tanh())})

    net = images().to(memory_format=torch.channels_last)
    manager = to_edge(export(net, (x,))).to_executorch(ExecutorchBackendConfig(external_constants=True))
    (folder / "external.pte").write_bytes(manager.buffer)
    manager.write_tensor_data_to_file(folder)


def write_weights(folder):
    matrix = torch.rand(2, 3)
    plain = {"half": matrix.half(), "flag": torch.tensor(True), "none": torch.zeros(0, 2, dtype=torch.int64)}
    safetensors.torch.save_file(plain, folder / "weights.safetensors", {"format": "pt"})
    stamp = '{"epsilon":1,"delta":1e-6,"mechanisms":[{"noise_multiplier":4,"sampling_rate":1,"times":1}]}'
    safetensors.torch.save_file(plain, folder / "stamped.safetensors", {"redpoll.privacy": stamp})
    state = {**plain, "whole": nn.Parameter(matrix), "view": matrix.T[1:], **nn.BatchNorm1d(2).state_dict()}
    torch.save(state, folder / "state.pth")
    torch.save({"epoch": 3, "rate": 0.5, "model": state}, folder / "checkpoint.pth", pickle_protocol=4)
    torch.save(state, folder / "unzipped_state.pth", _use_new_zipfile_serialization=False)
    wide = {"codes": torch.tensor([[1, 2], [3, 4]], dtype=torch.uint32)}
    safetensors.torch.save_file(wide, folder / "unsigned.safetensors")
    extras = [argparse.Namespace(a={1}), defaultdict(list, a=b"a"), frozenset([1]), torch.device("cpu")]
    checkpoint = {"extras": extras, "mine": {"weight": matrix, "codes": wide["codes"].T}}
    torch.save(checkpoint, folder / "extras.pth", pickle_protocol=5)


if __name__ == "__main__":
    torch.manual_seed(0)
    destination, example = Path(sys.argv[1]), torch.rand(2, 3, 4)
    write_weights(destination)
    write_every_net(destination, example)
    write_reduced(destination, example)
    write_special_programs(destination, example)
