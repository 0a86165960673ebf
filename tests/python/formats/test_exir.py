"""Archives that ExecuTorch saves: they pass through Redpoll unchanged, and run and train in it."""

import copy
import functools
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from executorch.exir import EdgeCompileConfig, to_edge, to_edge_transform_and_lower
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.serde import serialize as serde
from executorch.runtime import Runtime
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.export.experimental import _export_forward_backward
from torch.nn import functional

import redpoll
from command import Command
from redpoll import exir

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Mutation on a buffer")

GRAPH = "serialized_exported_program.json"
EXTRA_FILES = {"note.txt": "naïve\r\n", "deep/ü.json": "{}", "empty": ""}
X = torch.randn(4, 1, 6, 6, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0, 2, 1, 2])
SGD = redpoll.SGD(lr=0.5)


class Net(nn.Module):
    """Has each kind of state, results in tuples and lists, a number to lift and a stopped gradient."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3, bias=False)
        self.norm = nn.BatchNorm2d(2)
        self.head = nn.Linear(8, 3)
        self.scale = torch.tensor([1.0, 2.0, 3.0])
        self.register_buffer("shift", torch.ones(3), persistent=False)

    def forward(self, x):
        a, b = functional.max_pool2d(self.norm(self.conv(x)).relu(), 2).flatten(1).split(4, 1)
        features = torch.cat([b * 2, a.clamp(min=-float("inf")) + b.detach()], 1)
        rows = self.head(features).reshape(x.shape[0] * 3).reshape(-1, 3)
        return rows * self.scale + self.shift + torch.arange(3)


class WithLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 1)
        self.pool = nn.AvgPool2d((3, 2), stride=2, padding=1, count_include_pad=False)
        self.head = nn.Linear(24, 3)

    def forward(self, x, y):
        return functional.cross_entropy(self.head(self.pool(self.conv(x)).flatten(1)), y)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(36, 3)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return self.head(x.flatten(1)) * self.calls


class SketchBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(processed_bytes=bytes(range(256)))


class TwoLowered(nn.Module):
    """The two original modules use the same names for other tensors."""

    def __init__(self, layers):
        super().__init__()
        specs = [CompileSpec("level", b"\xff\x00")]
        self.first, self.second = (
            to_backend("SketchBackend", edge(layer, (X.flatten(1),)).exported_program(), specs)
            for layer in layers
        )

    def forward(self, x):
        return self.second(self.first(x.flatten(1)).tanh())


def edge(net, args=(X,), **options):
    config = EdgeCompileConfig(_check_ir_validity=False)
    return to_edge(torch.export.export(copy.deepcopy(net), args, **options), compile_config=config)


def xnnpack(net):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    program = torch.export.export(copy.deepcopy(net), (X,))
    return to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])


def joint(net):
    return to_edge(_export_forward_backward(torch.export.export(copy.deepcopy(net), (X, Y))))


FREE_BATCH = {"dynamic_shapes": ({0: torch.export.Dim("batch", max=9)},)}
KINDS = {
    "aten": (lambda: Net().eval(), lambda net: torch.export.export(net, (X,))),
    "edge": (lambda: Net().eval(), lambda net: edge(net).exported_program()),
    "training_mode": (Net, lambda net: edge(net).exported_program()),
    "symbolic": (lambda: Net().eval(), lambda net: edge(net, **FREE_BATCH).exported_program()),
    "joint": (WithLoss, lambda net: joint(net).exported_program()),
    "allocated": (lambda: Net().eval(), lambda net: edge(net).to_executorch().exported_program()),
    "allocated_buffer": (Counter, lambda net: edge(net).to_executorch().exported_program()),
    "delegated": (lambda: Net().eval(), lambda net: xnnpack(net).exported_program()),
}


def saved_by_executorch(program, **options):
    file = io.BytesIO()
    serde.save(program, file, **options)
    return file.getvalue()


@functools.cache
def case(kind):
    """The module, and its archive."""
    torch.manual_seed(0)
    build, export = KINDS[kind]
    net = build()
    return net, saved_by_executorch(export(net), extra_files=EXTRA_FILES)


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def run_on_executorch(content, *inputs):
    """By the graph itself, since `module()` cannot run a joint graph or one that writes its buffers."""
    program = serde.load(io.BytesIO(content))
    state, inputs = program.state_dict | program.constants, iter(inputs)
    specs = program.graph_signature.input_specs
    with torch.no_grad():
        return program.graph_module(*(state[one.target] if one.target else next(inputs) for one in specs))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, torch.as_tensor(theirs).detach(), rtol=1e-4, atol=1e-5)


@pytest.fixture
def command(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_convert_loses_nothing(kind, command, tmp_path):
    _, content = case(kind)
    (tmp_path / "a.exir").write_bytes(content)
    report = command.json("convert", "a.exir", "b.exir")
    assert (report["left_out"], report["warnings"]) == ([], [])
    converted = (tmp_path / "b.exir").read_bytes()
    assert members(converted) == members(content)
    inputs = (X, Y) if kind == "joint" else (X,)
    ours, theirs = (run_on_executorch(file, *inputs) for file in (converted, content))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_trains_as_its_module(kind):
    net, content = case(kind)
    net = copy.deepcopy(net)
    x, y = (X[:3], Y[:3]) if kind == "symbolic" else (X, Y)
    trainer = redpoll.Trainer(redpoll.load(content, loss=None if kind == "joint" else "cross_entropy"), SGD)
    loss = net(x, y) if kind == "joint" else functional.cross_entropy(net(x), y)
    loss.backward()
    torch.optim.SGD(net.parameters(), lr=0.5).step()
    assert_close(trainer.step(x, y), loss)
    state = trainer.state_dict()
    assert sorted(state) == sorted(net.state_dict())
    for name, tensor in net.state_dict().items():
        assert_close(state[name], tensor)
    if isinstance(net, Net):
        assert_close(trainer.predict(x), net.eval()(x))


def test_an_archive_shows_what_it_holds():
    net, content = case("edge")
    extra_files = {}
    archive = exir.load(io.BytesIO(content), extra_files=extra_files)
    assert archive.extra_files == extra_files == EXTRA_FILES
    assert archive.graph == json.loads(members(content)[GRAPH])
    assert_close(archive.state_dict["head.weight"], net.head.weight)
    assert sorted(archive.constants) == ["scale", "shift"]
    (x,), keywords = archive.example_inputs
    assert (x == X.numpy()).all()
    assert (keywords, archive.delegates) == ({}, [])


def test_example_inputs_keep_their_structure_and_other_element_types_pass():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.ones(2).to(torch.uint16))
            self.register_buffer("waves", torch.ones(2, dtype=torch.complex64))

        def forward(self, pair, factor, *, named):
            return pair[0] * factor + pair[1] + named["x"]

    named = {"x": torch.tensor(3), "flag": True, "word": "é", "none": None}
    program = torch.export.export(Mixed(), ([torch.ones(2), -7], 0.25), {"named": named})
    content = saved_by_executorch(program)
    archive = exir.load(content)
    np.testing.assert_equal(archive.example_inputs, (([np.ones(2), -7], 0.25), {"named": named | {"x": 3}}))
    assert archive.example_inputs[1]["named"]["flag"] is True
    assert members(archive.to_bytes()) == members(content)
    with pytest.raises(NotImplementedError, match=r"state dict.*torch\.uint16"):
        archive.model()


def test_fake_tensors_pass_but_make_no_model():
    with FakeTensorMode():
        program = torch.export.export(nn.Linear(2, 2), (torch.ones(2, 2),))
    content = saved_by_executorch(program)
    assert members(exir.load(content).to_bytes()) == members(content)
    with pytest.raises(NotImplementedError, match="fake tensors"):
        redpoll.load(content)


def test_delegates_show_their_parts_and_run_through_their_original_modules():
    layers = nn.Linear(36, 36), nn.Linear(36, 3)
    program = to_edge(torch.export.export(TwoLowered(layers), (X,))).exported_program()
    archive = exir.load(saved_by_executorch(program))
    for delegate, layer in zip(archive.delegates, layers, strict=True):
        assert (delegate.backend_id, delegate.processed_bytes) == ("SketchBackend", bytes(range(256)))
        assert delegate.compile_specs == [("level", b"\xff\x00")]
        assert_close(delegate.original_module.state_dict["weight"], layer.weight)
    model = archive.model()
    assert len(model.trainable) == 4
    assert_close(redpoll.Trainer(model).predict(X), layers[1](layers[0](X.flatten(1)).tanh()))
    with pytest.raises(ValueError, match="'weight' is compiled into the delegate for 'SketchBackend'"):
        archive.with_state_dict({"weight": layers[0].weight.detach()})


def test_trained_weights_go_back_into_the_graph(tmp_path):
    _, content = case("edge")
    archive = exir.load(content)
    trainer = redpoll.Trainer(archive.model(loss="cross_entropy"), SGD)
    trainer.step(X, Y)
    exir.save(archive.with_state_dict(trainer.state_dict()), tmp_path / "b.exir", extra_files={"more": "1"})
    program = serde.load(tmp_path / "b.exir")
    assert_close(trainer.predict(X), program.module()(X))
    assert isinstance(program.state_dict["head.weight"], nn.Parameter)
    assert exir.load(tmp_path / "b.exir").extra_files == EXTRA_FILES | {"more": "1"}
    assert members((tmp_path / "b.exir").read_bytes())[GRAPH] == members(content)[GRAPH]
    with pytest.raises(ValueError, match=r"'head.bias' is float32\[4\], but the archive holds float32\[3\]"):
        archive.with_state_dict({"head.bias": np.zeros(4, np.float32)})


def test_the_four_parts_go_both_ways():
    net, content = case("symbolic")
    theirs = serde.serialize(serde.load(io.BytesIO(content)))
    ours = exir.serialize(exir.deserialize(theirs))
    assert vars(ours) == vars(theirs)
    assert_close(serde.deserialize(ours).module()(X).detach(), net(X))


def test_an_opset_is_recorded_upgraded_or_refused():
    _, content = case("edge")
    file = io.BytesIO()
    exir.save(exir.load(content), file, opset_version={"aten": 9, "mine": 2})
    wanted = json.loads(members(content)[GRAPH]) | {"opset_version": {"aten": 9, "mine": 2}}
    assert exir.load(file).graph == wanted
    assert "-Infinity" in members(file.getvalue())[GRAPH].decode()
    upgraded = exir.load(file, expected_opset_version={"aten": 10, "mine": 2, "other": 1})
    assert upgraded.graph["opset_version"] == {"aten": 10, "mine": 2}
    for expected, saying in [
        ({"aten": 8}, "'aten' has version 9, but 8"),
        ({"mine": 3}, "'mine' has version 2"),
    ]:
        with pytest.raises(NotImplementedError, match=saying):
            exir.load(file, expected_opset_version=expected)
    old = exir.serialize(exir.load(case("joint")[1]), {"aten": 3})
    with pytest.raises(NotImplementedError, match=r"before version 4, '.*aten\.div\.Tensor' divided"):
        exir.deserialize(old, {"aten": 10})


def test_an_unknown_operator_is_kept_with_a_warning(command, tmp_path):
    files = members(case("edge")[1])
    files[GRAPH] = files[GRAPH].replace(b"edge.ops.aten.relu.", b"backend.ops.acme.fused.")
    (tmp_path / "a.exir").write_bytes(zipped(files))
    with pytest.warns(exir.ArchiveWarning, match="acme.fused.default' is kept"):
        archive = exir.load(tmp_path / "a.exir")
    assert members(archive.to_bytes()) == files
    with pytest.raises(NotImplementedError, match=r"acme\.fused"):
        redpoll.Trainer(archive.model()).predict(X)
    assert "warning: operator" in command.run("convert", "a.exir", "b.exir").stderr


def test_inspect_describes_graphs_and_delegates(command, tmp_path):
    for kind in ("symbolic", "allocated", "delegated"):
        (tmp_path / f"{kind}.exir").write_bytes(case(kind)[1])
    report = command.json("inspect", "symbolic.exir")
    (method,) = report["methods"]
    assert (report["format"], report["refusal"], report["parameters"]) == ("exir", None, 49)
    assert report["extra_files"] == {name: len(text.encode()) for name, text in EXTRA_FILES.items()}
    ((symbol, limits),) = method["range_constraints"].items()
    assert (method["inputs"], limits) == ([f"x: float32[{symbol}, 1, 6, 6]"], "0 to 9")
    assert method["operators"]["executorch.exir.dialects.edge.ops.aten.relu.default"] == 1
    assert command.json("inspect", "allocated.exir")["methods"][0]["allocated_bytes"] > X.numel() * 4

    delegates = command.json("inspect", "delegated.exir")["methods"][0]["delegates"]
    assert [(one["backend"], one["bytes"]) for one in delegates] == [
        ("XnnpackBackend", len(one.processed_bytes)) for one in exir.load(case("delegated")[1]).delegates
    ]
    shown = command.text("inspect", "delegated.exir", "--graph")
    for part in (
        "call_delegate(lowered_module_0, delegate_arg_0=%x)",
        "convolution.default(input=%x, weight=",
    ):
        assert part in shown


def test_a_graph_that_cannot_run_is_still_described_and_copied(command, tmp_path):
    class Branches(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    content = saved_by_executorch(torch.export.export(Branches(), (X,)))
    (tmp_path / "a.exir").write_bytes(content)
    report = command.json("inspect", "a.exir", "--graph")
    assert "torch.where" in report["refusal"]
    assert "torch.ops.aten.cos.default(self=" in report["methods"][0]["graph"]
    command.text("convert", "a.exir", "b.exir")
    assert members((tmp_path / "b.exir").read_bytes()) == members(content)


def test_convert_to_other_formats_says_what_is_lost(command, tmp_path):
    net, content = case("delegated")
    (tmp_path / "a.exir").write_bytes(content)
    lost = command.json("convert", "a.exir", "a.redpoll")["left_out"]
    assert {"what was compiled for 'XnnpackBackend'", "the extra files"} < set(lost)
    assert_close(redpoll.Trainer(redpoll.load(tmp_path / "a.redpoll")).predict(X), net(X))
    command.text("convert", "a.exir", "a.pte", "--inference")
    method = Runtime.get().load_program(tmp_path / "a.pte").load_method("forward")
    assert_close(method.execute([X])[0], net(X))


def test_a_pt2_file_is_described_and_becomes_an_archive(command, tmp_path):
    net, _ = case("aten")
    program = torch.export.export(net, (X,), **FREE_BATCH)
    torch.export.save(program, tmp_path / "a.pt2", extra_files={"note.txt": "naïve"})
    assert "torch.ops.aten.conv2d.default, 1 call" in command.text("inspect", "a.pt2")
    assert "the extra files" in command.json("convert", "a.pt2", "a.redpoll")["left_out"]
    assert "the extra files" not in command.json("convert", "a.pt2", "a.exir")["left_out"]
    extra_files = {"note.txt": ""}
    loaded = serde.load(tmp_path / "a.exir", extra_files=extra_files)
    assert extra_files["note.txt"] == "naïve"
    assert_close(loaded.module()(X[:3]).detach(), net(X[:3]))


@pytest.mark.parametrize(
    ("call", "error", "saying"),
    [
        (lambda _: exir.load("missing.exir"), FileNotFoundError, "missing.exir"),
        (lambda _: exir.load(7), TypeError, "a path, bytes or a binary file"),
        (lambda _: exir.load(io.StringIO("text")), TypeError, "should be bytes"),
        (lambda _: exir.deserialize(b"parts"), TypeError, "SerializedArtifact"),
        (lambda _: exir.save(Net(), io.BytesIO()), TypeError, "an Archive .* or a Model"),
        (lambda a: exir.save(a, io.BytesIO(), extra_files={"a": b""}), TypeError, "should be a string"),
        (lambda a: exir.save(a, io.BytesIO(), extra_files={"a/": ""}), ValueError, "cannot be named 'a/'"),
        (lambda a: exir.serialize(a, {"aten": "10"}), TypeError, "should be an integer"),
        (lambda a: a.with_state_dict({"nope": np.ones(1)}), ValueError, "has no 'nope'"),
    ],
)
def test_wrong_arguments_are_named(call, error, saying):
    with pytest.raises(error, match=saying):
        call(exir.load(case("aten")[1]))


def test_archives_need_neither_pytorch_nor_executorch(tmp_path):
    (tmp_path / "a.exir").write_bytes(case("edge")[1])
    script = """
import sys, redpoll
archive = redpoll.exir.load("a.exir")
redpoll.Trainer(archive.model()).predict(*archive.example_inputs[0])
redpoll.exir.save(archive.model(), "b.exir")
assert not {"torch", "executorch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
