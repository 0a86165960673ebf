"""Programs from ExecuTorch's own exporter, made as NVIDIA FLARE makes them, give PyTorch's numbers."""

import functools
import json
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from nvflare.edge.models.model import DeviceModel, export_model, export_model_to_bytes
from torch import nn

import redpoll
from compare import BUILTINS, assert_close, assert_identical, loss_and_gradients, reference_of, stable_batch
from marks import slow_for
from zoo import Case

pytestmark = pytest.mark.filterwarnings("ignore:Function aten.convolution_backward")


def padded_cnn():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.ZeroPad2d((1, 0, 2, 1)),
        nn.Conv2d(4, 6, (3, 2), 2, dilation=(1, 2), groups=2, bias=False), nn.Sigmoid(),
        nn.Flatten(), nn.Linear(120, 5),
    )  # fmt: skip


class Awkward(nn.Module):
    """Has a frozen layer, equal weights, a view of a weight, a stop-gradient and a buffer that changes."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.scale = nn.Parameter(torch.ones(2, 3))
        self.twin = nn.Parameter(torch.ones(2, 3))
        self.head = nn.Linear(6, 3)
        self.register_buffer("steps", torch.zeros(1))

    def forward(self, x):
        self.steps.add_(1)
        hidden = (self.frozen(x) * self.scale.view(6) + self.twin.view(6)).tanh()
        return self.head(hidden * hidden.detach() * self.steps)


CASES = {
    **{name: BUILTINS[name] for name in ("xor", "mlp", "lenet", "flare_cifar", "resnet8")},
    "padded_cnn": Case(padded_cnn, (2, 8, 9), 5, 3),
}


@functools.cache
def exported(name):
    """The file, and the weights that it was exported with."""
    torch.manual_seed(0)
    case = CASES[name]
    net = case.build()
    content = export_model_to_bytes(DeviceModel(net), (case.batch_size, *case.shape), (case.batch_size,))
    return content, net.state_dict()


def as_in_the_file(tensors):
    return {f"net.{name}": value for name, value in tensors.items()}


@pytest.mark.parametrize("name", slow_for(CASES, "mlp", "resnet8"))
def test_weights_loss_gradients_and_prediction(name):
    case, (content, weights) = CASES[name], exported(name)
    model = redpoll.load(content)
    assert_identical(
        model.state_dict(), as_in_the_file({key: value.numpy() for key, value in weights.items()})
    )

    torch.manual_seed(1)
    reference, trainer = reference_of(case, weights), redpoll.Trainer(model)
    for _ in range(2):  # the second over a used arena
        x, y = stable_batch(case, reference, case.batch_size)
        loss, gradients = loss_and_gradients(reference, x, y)
        assert_close(trainer.gradients(x, y), as_in_the_file(gradients))
        assert_close(trainer.evaluate(x, y).loss, loss)
        np.testing.assert_array_equal(trainer.predict(x), reference(x.double()).argmax(1))


@pytest.mark.parametrize("name", ["xor", "flare_cifar", "lenet"])
def test_five_steps_after_conversion_to_our_format(name, tmp_path):
    case, (content, weights) = CASES[name], exported(name)
    redpoll.load(content).save(tmp_path / "net.redpoll")
    trainer = redpoll.Trainer(redpoll.load(tmp_path / "net.redpoll"), redpoll.SGD(lr=0.05, momentum=0.9))
    reference = reference_of(case, weights)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.05, momentum=0.9)
    torch.manual_seed(2)
    for _ in range(5):
        x, y = stable_batch(case, reference, case.batch_size)
        assert_close(trainer.step(x, y), loss_and_gradients(reference, x, y)[0])
        optimizer.step()
    assert_close(trainer.state_dict(), as_in_the_file(reference.state_dict()))


def test_the_files_own_backward_graph_and_buffers_are_followed():
    torch.manual_seed(0)
    net, (x, y) = Awkward(), Case(Awkward, (6,), 3, 4).batch()
    reference = reference_of(Case(Awkward, (6,), 3, 4), net.state_dict())
    trainer = redpoll.Trainer(redpoll.load(export_model(DeviceModel(net), x, y).buffer), redpoll.SGD(lr=0.1))
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    for _ in range(3):
        loss, gradients = loss_and_gradients(reference, x, y)
        assert_close(trainer.gradients(x, y), as_in_the_file(gradients))
        assert_close(trainer.step(x, y), loss)
        optimizer.step()


def test_the_train_command_learns_xor(redpoll_command, tmp_path):
    (tmp_path / "xor.pte").write_bytes(exported("xor")[0])
    (tmp_path / "xor.csv").write_text("a,b,label\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    command = [redpoll_command, "train", "xor.pte", "--data", "xor.csv", "--label", "label", "--json"]
    command += ["--out", "xor.safetensors", "--set", "local.epochs=2000", "--set", "local.learning_rate=0.5"]
    command += ["--set", "local.momentum=0.9"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert isinstance(json.loads(done.stdout), dict)

    trained = DeviceModel(CASES["xor"].build())
    trained.load_state_dict(safetensors.torch.load_file(tmp_path / "xor.safetensors"))
    labels = torch.tensor([0, 1, 1, 0])
    loss, predicted = trained(torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), labels)
    assert torch.equal(predicted, labels) and loss < 0.05


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_an_inference_program_predicts(memory_format):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 2)).to(memory_format=memory_format)
    x = torch.rand(2, 3, 6, 7).to(memory_format=memory_format)
    model = redpoll.load(to_edge(torch.export.export(net, (x,))).to_executorch().buffer)
    assert not model.has_loss
    assert_close(redpoll.Trainer(model).predict(x), net(x))


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))


def test_what_we_cannot_run_is_refused_with_advice():
    linear, branching = (
        torch.export.export(net, (torch.rand(2, 4),)) for net in (nn.Linear(4, 3), Branching())
    )
    with pytest.raises(Exception, match="control flow .* use torch.where"):
        redpoll.load(to_edge(branching).to_executorch().buffer)
    with pytest.raises(Exception, match="'(weight|bias)' are in a separate .ptd file"):
        redpoll.load(to_edge(linear).to_executorch(ExecutorchBackendConfig(external_constants=True)).buffer)
