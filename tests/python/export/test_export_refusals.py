"""What `redpoll.export` refuses, and what it then says."""

import collections
import tomllib

import pytest
import torch
from torch import nn

import redpoll
from command import ROOT
from compare import assert_identical
from export_helpers import Net, labels, refusal, rows, trainer_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_check_finds_a_module_that_traces_differently():
    net = Net(lambda self, x: self.a(x) * (1.02 if torch.compiler.is_exporting() else 1))
    assert "the gradient of 'a.weight' differs" in refusal(net, rows(4))
    assert redpoll.export(net, rows(4), loss="cross_entropy", check=False).has_loss


def test_the_check_finds_state_that_is_kept_in_python():
    def body(self, x):
        self.calls += 1
        return self.a(x) * self.calls

    assert "keep it in buffers" in refusal(Net(body, calls=0), rows(4))


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-5, 5)


@torch.library.custom_op("tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


opaque.register_fake(torch.empty_like)


class Faulty(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            x = x + 1
        x = opaque(x)
        x = Clipped.apply(x)
        return x + x[x > 0].sum()


def test_all_faults_are_listed_with_module_and_line():
    net = nn.Sequential(collections.OrderedDict(first=nn.Linear(4, 3), odd=nn.Sequential(Faulty())))
    net.first.register_full_backward_hook(lambda module, inputs, outputs: None)
    lines = refusal(net, rows(4)).splitlines()
    line = Faulty.forward.__code__.co_firstlineno
    for parts in (
        ("in module 'first'", "backward hook"),
        (f"'odd.0' at test_export_refusals.py:{line + 1}: if x.sum() > 0:", "control flow", "torch.where"),
        (f"tests.opaque.default in module 'odd.0' at test_export_refusals.py:{line + 3}: x = opaque(x)",),
        (f"Clipped in module 'odd.0' at test_export_refusals.py:{line + 4}", "not linear"),
        (f"aten.index.Tensor in module 'odd.0' at test_export_refusals.py:{line + 5}", "depends on data"),
    ):
        assert any(all(part in one for part in parts) for one in lines), (parts, lines)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda self, x: self.a(x) * (2 if x.max().item() > 0 else 1), "control flow that depends on data"),
        (lambda self, x: self.a(x) * x.detach().numpy().max(), "depends on data"),
        (lambda self, x: self.a(x)[:, : int((x > 0).any()) + 2], "depends on data"),
        (lambda self, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.a(x),)), "torch.where"),
        (
            lambda self, x: self.a(x[:, :2]),
            "PyTorch itself fails on the example in training mode in module 'a'",
        ),
        (
            lambda self, x: nn.utils.rnn.pack_padded_sequence(x, [2] * len(x), True).data,
            "run the padded batch",
        ),
        (lambda self, x: None, "should return a tensor"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_advice(body, message):
    assert message in refusal(Net(body), rows(4))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"module": len}, TypeError, "module should be a torch.nn.Module"),
        ({"module": nn.LazyLinear(3)}, redpoll.ExportError, "run the module once first"),
        ({"args": "x"}, TypeError, "args should be a tuple"),
        ({"args": ()}, redpoll.ExportError, "at least one tensor"),
        ({"args": torch.ones(0, 4)}, redpoll.ExportError, "should not be empty"),
        ({"args": torch.ones(2, 4, dtype=torch.complex64)}, redpoll.ExportError, "complex64"),
        ({"loss": "hinge"}, ValueError, "unknown loss"),
        ({"loss": nn.MSELoss}, TypeError, r"as in MSELoss\(\)"),
        ({"loss": nn.MSELoss(reduction="none")}, redpoll.ExportError, "one floating-point number"),
        ({"target": torch.ones(2, 7)}, redpoll.ExportError, "fails on the example target"),
        (
            {"module": Net(lambda self, x, y: x), "loss": None, "target": torch.ones(2)},
            redpoll.ExportError,
            "target is given",
        ),
        ({"trainable": ["wieght"]}, ValueError, "the nearest is"),
        ({"sequence_axis": 1}, redpoll.ExportError, "'sequence' cannot be free"),
        ({"sequence_axis": 2}, ValueError, "sequence_axis should be from -2 to 1"),
        ({"dynamic_axes": {"z": {0: "batch"}}}, redpoll.ExportError, r"out of \['input'\]"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        redpoll.export(**{"module": nn.Linear(4, 3), "args": rows(2), "loss": "cross_entropy"} | options)


def test_a_bad_batch_is_named_and_changes_nothing():
    net = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.BatchNorm1d(8), nn.Linear(8, 3))
    x, y = torch.randint(9, (4, 2)), labels(4)
    trainer = trainer_of(net, x)
    before = trainer.state_dict()
    for batch, message in (
        ((x[:, :1], y), r"input.* should be int64\[batch, 2\], but has shape \[4, 1\]"),
        ((x.float(), y), r"input.* should be int64\[batch, 2\], but is float32"),
        ((x[:0], y[:0]), "empty"),
        ((x, y[:3]), "target.*batch is 4"),
        ((torch.full_like(x, 9), y), r"input.*\b9\b"),
        ((x, torch.full_like(y, 7)), r"target.*\b7\b"),
    ):
        with pytest.raises(ValueError, match=message):
            trainer.step(*batch)
    for state, message in ((before | {"extra": y}, "extra"), (dict(list(before.items())[1:]), "0.weight")):
        with pytest.raises(ValueError, match=message):
            trainer.load_state_dict(state)
    assert_identical(trainer.state_dict(), before)
    strided = x.repeat_interleave(2, 1).numpy()[:, ::2]
    assert_identical(trainer.gradients(strided, y.int()), trainer.gradients(x, y))


def test_an_old_pytorch_is_named_with_the_oldest_that_works(monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = project["optional-dependencies"]["export"]
    monkeypatch.setattr(torch, "__version__", "2.8.0+cpu")
    with pytest.raises(ImportError, match=rf"but this is 2\.8\.0\+cpu: pip install '{requirement}'"):
        redpoll.export(nn.Linear(4, 3), rows(2))
    monkeypatch.setattr(torch, "__version__", requirement.removeprefix("torch>=") + ".0a0+git1234")
    assert redpoll.export(nn.Linear(4, 3), rows(2)).name == "Linear"
