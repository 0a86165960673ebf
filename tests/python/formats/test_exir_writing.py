"""Our models as archives: ExecuTorch loads and runs them, and Redpoll trains them again."""

import io
import json

import numpy as np
import pytest
import torch
from executorch.exir import to_edge
from executorch.exir.serde import serialize as serde
from executorch.runtime import Runtime
from torch import nn
from torch.nn import functional

import redpoll
from command import FLARE_XOR, Command
from redpoll import _core, exir

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

MODEL_FILE = "redpoll_model.json"


class Tagger(nn.Module):
    """Tied weights, two modes, two free sizes, arithmetic on them, lists of tensors and a dict of outputs."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 4)
        self.norm = nn.BatchNorm1d(4)
        self.dropout = nn.Dropout(0.25)
        self.head = nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("order", torch.tensor([3, 1, 0, 2]), persistent=False)

    def forward(self, tokens):
        batch, time = tokens.shape
        x = self.norm(self.embed(tokens).reshape(batch * time, 4)).view(batch, time, 4)
        a, b = self.dropout(x)[:, :, self.order].contiguous().chunk(2, -1)
        x = torch.cat([b, a.relu()], -1).transpose(1, 2).clone(memory_format=torch.contiguous_format)
        x = x.view(batch * 4, time).sum(1).view(batch, 4) * (1 / time)
        return {"scores": self.head(x), "best": x.max(1).indices}


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, torch.as_tensor(theirs).detach(), rtol=1e-4, atol=1e-5)


def saved(model):
    file = io.BytesIO()
    exir.save(model, file)
    return file


def redpoll_bytes(model, folder):
    model.save(folder / "model.redpoll")
    return (folder / "model.redpoll").read_bytes()


@pytest.fixture(scope="module")
def tagger():
    torch.manual_seed(0)
    net = Tagger()
    example = (torch.randint(7, (3, 5)),)

    def loss(output, target):
        return functional.cross_entropy(output["scores"], target)

    return net, redpoll.export(net, example, loss=loss, target=torch.tensor([0, 1, 2]), sequence_axis=1)


@pytest.mark.parametrize("name", redpoll.builtin_models())
def test_executorch_runs_a_builtin_model(name, tmp_path):
    model = redpoll.load(name)
    model.save(tmp_path / "a.exir")
    x = torch.randn(3, *model.inputs[0].shape[1:])
    assert_close(redpoll.Trainer(model).predict(x), serde.load(tmp_path / "a.exir").module()(x))
    assert redpoll_bytes(redpoll.load(tmp_path / "a.exir"), tmp_path) == redpoll_bytes(model, tmp_path)


def test_executorch_runs_an_exported_model_at_other_sizes(tagger):
    net, model = tagger
    program = serde.load(saved(model))
    assert program.state_dict["head.weight"].data_ptr() == program.state_dict["embed.weight"].data_ptr()
    tokens = torch.randint(7, (4, 6))
    torch.testing.assert_close(program.module()(tokens), net.eval()(tokens))


def test_a_model_comes_back_whole_and_trains(tagger, tmp_path):
    _, model = tagger
    loaded = redpoll.load(saved(model).getvalue())
    assert redpoll_bytes(loaded, tmp_path) == redpoll_bytes(model, tmp_path)
    batch = torch.randint(7, (4, 6)), torch.tensor([0, 1, 2, 3])
    first, second = (redpoll.Trainer(one, redpoll.SGD(lr=0.1)) for one in (model, loaded))
    assert [first.step(*batch) for _ in range(2)] == [second.step(*batch) for _ in range(2)]


def test_the_graph_alone_is_the_model_in_evaluation_mode(tagger):
    net, model = tagger
    again = exir.deserialize(serde.serialize(serde.load(saved(model)))).model(loss="cross_entropy")
    tokens, labels = torch.randint(7, (4, 6)), torch.tensor([0, 1, 2, 3])
    net.eval().zero_grad()
    functional.cross_entropy(net(tokens)["scores"], labels).backward()
    gradients = redpoll.Trainer(again).gradients(tokens, labels)
    for name, parameter in net.named_parameters():
        assert_close(gradients[name], parameter.grad)


def test_a_changed_graph_counts_more_than_the_model_file():
    archive = exir.load(saved(redpoll.load("builtin:xor")))
    parts = exir.serialize(archive)
    parts.exported_program = parts.exported_program.replace(b"aten.sigmoid.", b"aten.tanh.")
    file = io.BytesIO()
    exir.save(exir.deserialize(parts), file, extra_files={MODEL_FILE: archive.extra_files[MODEL_FILE]})
    x = torch.randn(2, 2)
    assert_close(redpoll.Trainer(redpoll.load(file.getvalue())).predict(x), serde.load(file).module()(x))


def test_a_training_program_keeps_its_backward_graph():
    model = redpoll.load(FLARE_XOR)
    x, y = (torch.ones(one.shape, dtype=getattr(torch, one.dtype)) for one in model.inputs + model.targets)
    program = serde.load(saved(model))
    names = [spec.target for spec in program.graph_signature.output_specs]
    results = dict(zip(names, program.module()(x, y), strict=True))
    gradients = redpoll.Trainer(model).gradients(x, y)
    again = redpoll.Trainer(exir.deserialize(exir.serialize(model)).model()).gradients(x, y)
    assert len(gradients) == 4
    for name, gradient in gradients.items():
        assert_close(gradient, results[name])
        assert_close(gradient, again[name])


def test_executorch_lowers_a_converted_model_to_a_program(redpoll_command, tmp_path):
    command = Command(redpoll_command, tmp_path)
    assert command.json("convert", "builtin:xor", "whole.exir")["left_out"] == []
    report = command.json("convert", "builtin:xor", "a.exir", "--batch-size", 5, "--inference")
    assert report["left_out"] == ["other batch sizes", "the loss"]
    archive = exir.load(tmp_path / "a.exir")
    assert (archive.extra_files, archive.model().inputs[0].shape) == ({}, (5, 2))
    command.refuses("convert", "a.exir", "b.exir", "--batch-size", 4, saying=["cannot take a batch of 4"])

    x = torch.randn(5, 2)
    content = to_edge(serde.load(tmp_path / "a.exir")).to_executorch().buffer
    (output,) = Runtime.get().load_program(content).load_method("forward").execute([x])
    assert_close(redpoll.Trainer(redpoll.load("builtin:xor")).predict(x), output)


def test_the_writer_can_name_every_required_argument():
    """The table of operators leaves out arguments that change no result, which ExecuTorch still asks for."""
    source = (FLARE_XOR.parents[4] / "src/host/interop/exir/schemas.cpp").read_text()
    for op, parameters in _core.operators().items():
        space, name, *overload = op.split(".")
        if (
            space != "aten"
            or not (schema := getattr(getattr(torch.ops.aten, name), *overload)._schema).returns
        ):
            continue
        known = parameters.split(", ")
        tail = [one for one in schema.arguments if not one.kwarg_only][len(known) :]
        if any(not one.has_default_value() for one in tail):
            assert json.dumps([op, ", ".join(one.name for one in tail)])[1:-1] in source
        if str(schema.returns[0].type) == "List[Tensor]":
            assert f'"{name}"' in source
