"""Bundled programs, with ExecuTorch as the judge in both directions."""

import numpy as np
import pytest
import torch
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program import serialize
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.exir import to_edge
from executorch.extension.pybindings.portable_lib import _load_bundled_program_from_buffer
from torch import nn
from torch.export import Dim, export
from torch.export.experimental import _export_forward_backward

import redpoll
from command import FLARE_XOR, Command, write_points
from compare import assert_close
from redpoll.flare import DeviceModel


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def command(redpoll_command, tmp_path):
    return Command(redpoll_command, tmp_path)


def on_executorch(content, **counts):
    """Verifies that many cases of each method, and returns their outputs."""
    module = _load_bundled_program_from_buffer(content)
    return [
        module.verify_result_with_bundled_expected_output(method, case, rtol=1e-3, atol=1e-5)
        for method, count in counts.items()
        for case in range(count)
    ]


def by_executorch(programs, cases, constants=None):
    suites = [MethodTestSuite(name, [MethodTestCase(*one) for one in cases[name]]) for name in cases]
    manager = to_edge(programs, constant_methods=constants).to_executorch()
    return serialize.serialize_from_bundled_program_to_flatbuffer(BundledProgram(manager, suites))


class Decoder(nn.Module):
    """Keeps a cache between calls, and has a second method."""

    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(4, 3), nn.Dropout()
        self.register_buffer("cache", torch.zeros(4, 3))

    def forward(self, x, position):
        before = self.cache.clone()
        self.cache.index_put_((position,), self.dropout(self.linear(x)))
        return {"sum": self.cache.sum(0), "before": before}

    def classify(self, x):
        return self.linear(x).argmax(1), x > 0.5


def decoding():
    return [(torch.rand(1, 4), torch.tensor([position])) for position in range(3)]


def test_a_module_with_two_methods_and_a_cache(tmp_path, command):
    net, steps, path = Decoder(), decoding(), tmp_path / "net.bpte"
    content = redpoll.bundle(net, {"forward": steps, "classify": [torch.rand(2, 4)]}, path)
    assert path.read_bytes() == content and net.training and not net.cache.any()
    assert content.count(net.linear.weight.detach().numpy().tobytes()) == 1
    outputs = on_executorch(content, forward=3, classify=1)
    trainer = redpoll.Trainer(redpoll.load(content))
    for step, output in zip(steps, outputs[:3], strict=True):
        expected = net.eval()(*step)
        for got in output, trainer.predict(step):
            assert_close(dict(zip(expected, got, strict=True)), expected)

    assert [(one.method, one.case) for one in redpoll.verify(path).cases if one.passed] == [
        ("classify", 0),
        *(("forward", case) for case in range(3)),
    ]
    report = command.json("inspect", "net.bpte:classify")
    assert report["format"] == "bpte" and report["outputs"][1]["dtype"] == "bool"
    assert report["test_cases"][1]["inputs"] == ["float32[1, 4]", "int64[1]"]
    assert "float32[2, 4] -> int64[2], bool[2, 4]" in command.text("inspect", "net.bpte")


def test_a_wrong_expected_value_fails_in_both(tmp_path, command):
    net, x = nn.Linear(4, 3), torch.rand(2, 4)
    right, wrong = net(x).detach(), net(x).detach()
    wrong[1, 2] += 0.25
    ours = redpoll.bundle({"forward": net}, [x + 1, x]).replace(
        right.numpy().tobytes(), wrong.numpy().tobytes()
    )
    theirs = by_executorch(export(net, (x,)), {"forward": [((x,), right), ((x,), wrong)]})
    for content in ours, theirs:
        on_executorch(content, forward=1)
        with pytest.raises(RuntimeError):
            on_executorch(content, forward=2)
        result = redpoll.verify(content)
        assert not result and [one.passed for one in result.cases] == [True, False]
        assert result.cases[1].largest_error == pytest.approx(0.25, abs=1e-6)

        (tmp_path / "net.bpte").write_bytes(content)
        command.refuses("verify", "net.bpte", saying=["1 of 2 cases failed", "case 1", "output 0 at [1, 2]"])
        assert "0.25" in command.run("verify", "net.bpte").stdout
        assert command.json("verify", "net.bpte", "--rtol", 0, "--atol", 0.3)["passed"]


class Odd(nn.Module):
    """Takes plain numbers, changes its input, and gives a channels-last tensor."""

    def forward(self, image, x, count, scale, flag):
        x.mul_(scale)
        return image.relu(), x * count + flag


def test_we_verify_what_executorch_bundles(tmp_path, command):
    cached, steps, linear = Decoder().eval().requires_grad_(False), decoding(), nn.Linear(4, 2)
    image, x = torch.rand(2, 3, 2, 4).to(memory_format=torch.channels_last), torch.rand(5, 4)
    odd = image, x, 3, 0.5, True
    programs = {
        "cached": export(cached, steps[0]),
        "bounded": export(linear, (x[:2],), dynamic_shapes=({0: Dim("batch", max=5)},)),
        "odd": export(Odd(), (image, x.clone(), *odd[2:])),
    }
    cases = {
        "cached": [(step, tuple(cached(*step).values())) for step in steps],
        "bounded": [((x[:size],), linear(x[:size])) for size in (1, 5, 3)],
        "odd": [(odd, (x * 0.5, image, x * 1.5 + 1))],
        "mean": [((), x[0])],
    }
    content = by_executorch(programs, cases, {"mean": x[0].clone()})
    counts = {name: len(suite) for name, suite in cases.items()}
    # Its bundler makes each tensor contiguous, and its verifier then aborts on the channels-last one.
    on_executorch(content, **counts | {"odd": 0})
    (tmp_path / "net.bpte").write_bytes(content)
    assert [one["passed"] for one in command.json("verify", "net.bpte")["cases"]] == [True] * 8

    command.text("convert", "net.bpte", "again.bpte")
    on_executorch((tmp_path / "again.bpte").read_bytes(), **counts)
    assert command.json("convert", "net.bpte", "net.pte")["left_out"] == ["the test cases"]
    assert (tmp_path / "net.pte").read_bytes() in content
    assert command.json("bundle", "net.pte")["test_cases"] == {"bounded": 2, "cached": 2, "odd": 2}
    on_executorch((tmp_path / "net_bundled.bpte").read_bytes(), bounded=2, cached=2, odd=2)
    left_out = command.json("convert", "net.bpte:bounded", "net.redpoll")["left_out"]
    assert left_out == ["the other methods", "the constant methods", "the test cases"]


class Difference(nn.Module):
    def forward(self, first, second):
        return (first - second).sum()


def test_keywords_a_plain_sum_and_one_example_through_batch_norm():
    a, b = torch.rand(1, 4), torch.rand(1, 4)
    modules = {"forward": Difference(), "norm": nn.BatchNorm1d(4)}
    cases = {"forward": [{"second": b, "first": a}, (b, a), {"first": a, "second": b}], "norm": [a]}
    outputs = on_executorch(redpoll.bundle(modules, cases), forward=3, norm=1)
    assert modules["norm"].training
    for (got,), expected in zip(outputs, [(a - b).sum(), (b - a).sum(), (a - b).sum(), a], strict=True):
        assert_close(got, expected)


def test_training_bundles_hold_pytorchs_gradients():
    net = nn.Sequential(nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))
    batches = [(torch.randn(6, 4), torch.randint(3, (6,))) for _ in range(2)]
    for content in (
        redpoll.bundle(net, batches, loss="cross_entropy"),
        redpoll.bundle(DeviceModel(net), batches),
    ):
        assert len(on_executorch(content, forward=2)[1]) == 2 + 5 + 5
        assert redpoll.verify(content)

    model, (x, y) = DeviceModel(nn.Linear(4, 3)), batches[0]
    loss, classes = model(x, y)
    expected = loss, classes, *torch.autograd.grad(loss, list(model.parameters())), *model.parameters()
    joint = _export_forward_backward(export(model, (x, y)))
    assert redpoll.verify(by_executorch(joint, {"forward": [((x, y), [one.data for one in expected])]}))


@pytest.mark.parametrize("name", ["xor", "lenet", "resnet8"])
def test_the_command_bundles_a_built_in_model(name, tmp_path, command):
    command.text("bundle", f"builtin:{name}", "--dir", "new/folder")
    path = tmp_path / "new" / "folder" / f"{name}_bundled.bpte"
    first, second = on_executorch(path.read_bytes(), forward=2)
    assert not torch.equal(first[0], second[0])
    assert command.text("verify", path).startswith("2 of 2 cases passed")


def test_the_command_takes_its_inputs_from_data(tmp_path, command):
    points, labels = write_points(tmp_path / "points.csv", 7)
    trainer, rows = redpoll.Trainer(redpoll.load("builtin:xor")), [4, 5, 6, 0]
    arguments = "bundle", "builtin:xor", "--data", "points.csv", "--batch-size", 4, "--out", "net.bpte"
    assert command.json(*arguments)["test_cases"] == {"forward": 2}
    outputs = on_executorch((tmp_path / "net.bpte").read_bytes(), forward=2)
    assert_close(outputs[1][0], trainer.predict(points[rows]))

    command.text(*arguments, "--train")
    outputs = on_executorch((tmp_path / "net.bpte").read_bytes(), forward=2)
    assert_close(outputs[1][0], trainer.evaluate(points[rows], labels[rows]).loss)

    command.text("bundle", FLARE_XOR, "--data", "points.csv", "--cases", 3)
    content = (tmp_path / "flare_xor_bundled.bpte").read_bytes()
    assert FLARE_XOR.read_bytes() in content
    on_executorch(content, forward=3)


def test_saving_and_converting_write_a_bundle(tmp_path, command):
    redpoll.load("builtin:xor").save(tmp_path / "saved.bpte", batch_size=3)
    assert "the loss" in command.json("convert", "builtin:xor", "net.bpte", "--batch-size", 3)["left_out"]
    content = (tmp_path / "saved.bpte").read_bytes()
    assert (tmp_path / "net.bpte").read_bytes() == content
    assert on_executorch(content, forward=2)[0][0].shape == (3, 2)


def test_the_commands_refuse_bad_input(tmp_path, command):
    write_points(tmp_path / "points.csv", 4)
    command.refuses("bundle", "builtin:alexnet", saying=["'alexnet'", "lenet", "resnet8"])
    command.refuses("bundle", "builtin:xor", "--out", "net.pte", saying=["should end in .bpte"])
    command.refuses("bundle", "builtin:lenet", "--data", "points.csv", saying=["does not fit"])
    command.refuses("bundle", "builtin:pfl_cnn", "--train", saying=["random numbers"])
    command.refuses("bundle", FLARE_XOR, "--batch-size", 2, saying=["bundled as it is"])
    command.refuses("bundle", FLARE_XOR.with_name("executorch_0_6_outside.pte"), saying=[".ptd", "no place"])
    command.refuses("bundle", "builtin:xor", "--label", "a", saying=["without --data"])
    assert not list(tmp_path.glob("*pte"))

    command.text("bundle", "builtin:xor")
    command.refuses("verify", "xor_bundled.bpte", "--rtol", "nan", saying=["--rtol"])
    command.refuses("verify", FLARE_XOR, saying=["without test cases"])
    (tmp_path / "cut.bpte").write_bytes((tmp_path / "xor_bundled.bpte").read_bytes()[:-100])
    for reader in "verify", "inspect", "bench":
        command.refuses(reader, "cut.bpte", saying=["cut.bpte", "truncated"])


@pytest.mark.parametrize(
    ("cases", "error", "saying"),
    [
        ([], ValueError, "at least one"),
        ((np.ones((2, 4), "f"),), TypeError, "should be a list"),
        ({"decode": [np.ones((2, 4), "f")]}, ValueError, "Linear has no such method"),
        ([np.ones((2, 4), "f"), np.ones((3, 4), "f")], ValueError, r"case 1 has \[\[3, 4\]\]"),
    ],
)
def test_python_refuses_bad_cases(cases, error, saying):
    with pytest.raises(error, match=saying):
        redpoll.bundle(nn.Linear(4, 2), cases)


def test_python_warns_of_a_bundle_that_cannot_pass():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout()), torch.rand(8, 4)
    with pytest.warns(UserWarning, match="the bundle fails in method 'forward', case 0"):
        redpoll.bundle(net, [(x, x)], loss="mse")
