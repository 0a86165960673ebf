"""What `redpoll.export` takes and gives back."""

import collections
import dataclasses
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.nn import functional

import redpoll
from command import ROOT
from compare import assert_close
from export_helpers import Net, labels, rows, trainer_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_keyword_nested_integer_and_plain_arguments():
    def body(self, x, state, scale, *, keep, shift=None):
        return self.a(x * keep + state[0] * state[1]["count"]) * scale

    def arguments(size):
        return (
            rows(size),
            (rows(size), {"count": torch.randint(5, (size, 1), dtype=torch.int32)}),
            rows(size) > 0,
        )

    net, (x, state, keep) = Net(body), arguments(1)
    model = redpoll.export(net, (x.numpy(), state, 2.5), {"keep": keep})
    assert [str(one) for one in model.inputs] == [
        "x: float32[batch, 4]",
        "state.0: float32[batch, 4]",
        "count: int32[batch, 1]",
        "keep: bool[batch, 4]",
    ]
    x, state, keep = arguments(6)
    flat = (x, state[0], state[1]["count"], keep)
    by_name = {one.name: value for one, value in zip(model.inputs, flat, strict=True)}
    for given in (flat, by_name, (x, state, keep)):
        assert_close(redpoll.Trainer(model).predict(given), net(x, state, 2.5, keep=keep))


def test_a_module_that_takes_one_dict():
    net = Net(lambda self, batch: self.a(batch["left"] - batch["right"]))
    batch = {"left": rows(5), "right": rows(5)}
    assert_close(trainer_of(net, {"left": rows(2), "right": rows(2)}).predict(batch), net(batch))


def test_finds_the_batch_axis_of_each_input():
    def body(self, x, state, mixing):
        return self.a(self.gru(x, state)[0] @ mixing)

    net = Net(body, gru=nn.GRU(2, 4))
    model = redpoll.export(net, (torch.randn(6, 4, 2), torch.randn(1, 4, 4), rows(4)), loss="mse")
    assert [one.shape for one in model.inputs] == [(6, "batch", 2), (1, "batch", 4), (4, 4)]
    x = (torch.randn(6, 9, 2), torch.randn(1, 9, 4), rows(4))
    assert_close(redpoll.Trainer(model).predict(x), net(*x))


def test_named_axes():
    net = nn.Sequential(nn.Conv2d(1, 3, 3, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    axes = {"input": {0: "batch", 2: "height", -1: "width"}}
    trainer = trainer_of(net, torch.randn(2, 1, 8, 9), dynamic_axes=axes)
    for shape in ((1, 1, 3, 3), (5, 1, 20, 7)):
        x = torch.randn(shape)
        assert_close(trainer.predict(x), net(x))


def test_bags_with_offsets():
    net = Net(lambda self, tokens, offsets: self.a(self.bag(tokens, offsets)), bag=nn.EmbeddingBag(9, 4))
    example = torch.randint(9, (7,)), torch.tensor([0, 2, 5])
    assert redpoll.export(net, example, loss="cross_entropy").inputs[1].shape == ("batch",)
    trainer = trainer_of(net, example, dynamic_axes={"tokens": {0: "tokens"}, "offsets": {0: "batch"}})
    x = torch.randint(9, (11,)), torch.tensor([0, 1, 1, 6, 9])
    assert_close(trainer.predict(x), net(*x))


def test_a_module_that_limits_its_batch():
    net = Net(lambda self, x: self.a(x) + self.starts[: x.shape[0]], starts=torch.randn(16, 3))
    with pytest.warns(UserWarning, match="16 at most"):
        trainer = trainer_of(net, rows(2))
    with pytest.raises(ValueError, match="batch must be at most 16"):
        trainer.predict(rows(17))


def test_a_squeezed_output_keeps_a_batch_of_one():
    trainer = trainer_of(Net(lambda self, x: self.a(x)[:, :1].squeeze()), rows(2), nn.MSELoss())
    assert trainer.step(rows(1), torch.ones(1)) > 0


@pytest.mark.parametrize(
    "body",
    [
        lambda self, x: self.a(x.view(6, 4)),
        lambda self, x: torch.stack([self.a(row) for row in x]),
        lambda self, x: self.a(x) * (2 if x.shape[0] % 3 else 1),
    ],
)
def test_a_module_that_fixes_its_batch_is_exported_so(body):
    net, x = Net(body), rows(6)
    with pytest.warns(UserWarning, match="fixes the batch size"):
        model = redpoll.export(net, (x,), loss="cross_entropy")
    assert model.inputs[0].shape == (6, 4)
    assert_close(redpoll.Trainer(model).predict(x), net(x))


def test_a_size_that_takes_another_branch_is_refused_and_not_miscomputed():
    net = Net(lambda self, x: self.a(x - x.mean(0) if x.shape[0] > 1 else x))
    with pytest.warns(UserWarning, match="batch below 2"):
        trainer = trainer_of(net, rows(4))
    with pytest.raises(ValueError, match="batch must be at least 2"):
        trainer.predict(rows(1))


Pair = collections.namedtuple("Pair", "scores count")


@dataclasses.dataclass
class Scored:
    features: torch.Tensor
    logits: torch.Tensor
    absent: torch.Tensor | None = None


@pytest.mark.parametrize(
    ("wrap", "scores_of"),
    [
        (lambda x, s: (s, None, [x.argmax(1)]), lambda out: out[0]),
        (lambda x, s: {"features": x, "logits": s}, lambda out: out["logits"]),
        (lambda x, s: Pair(s, x > 0), lambda out: out.scores),
        (lambda x, s: Scored(x, s), lambda out: out.logits),
        (
            lambda x, s: transformers.modeling_outputs.CausalLMOutput(logits=s, hidden_states=(x,)),
            lambda out: out.logits,
        ),
    ],
)
def test_outputs_keep_their_structure(wrap, scores_of, tmp_path):
    net, x, y = Net(lambda self, x: wrap(x, self.a(x))), rows(5), labels(5)
    expected = functional.cross_entropy(scores_of(net(x)), y)
    for loss in (
        "cross_entropy",
        nn.CrossEntropyLoss(),
        lambda out, y: functional.cross_entropy(scores_of(out), y),
    ):
        redpoll.export(net, rows(2), loss=loss).save(tmp_path / "net.redpoll")
        trainer = redpoll.Trainer(redpoll.load(tmp_path / "net.redpoll"))
        assert_close(scores_of(trainer.predict(x)), scores_of(net(x)))
        assert_close(trainer.step(x, y), expected)


def test_a_module_that_computes_its_own_loss():
    def body(self, x, labels):
        return functional.cross_entropy(self.a(x), labels), self.a(x).argmax(1)

    net, x, y = Net(body), rows(5), labels(5)
    for model in (redpoll.export(net, (rows(2), labels(2))), redpoll.export(net, rows(2), target=labels(2))):
        trainer = redpoll.Trainer(model)
        assert trainer.predict(x).tolist() == net(x, y)[1].tolist()
        for batch in ((x, y), ((x, y),), ({"x": x, "labels": y},)):
            assert_close(trainer.evaluate(*batch).loss, net(x, y)[0])


def test_training_outputs_that_evaluation_lacks():
    net = Net(lambda self, x: (self.a(x), self.a(-x)) if self.training else self.a(x))

    def loss(output, y):
        return (
            sum(functional.cross_entropy(one, y) for one in output)
            if isinstance(output, tuple)
            else functional.cross_entropy(output, y)
        )

    trainer, x, y = trainer_of(net, rows(2), loss), rows(5), labels(5)
    assert_close(trainer.predict(x), net.a(x))
    assert_close(trainer.evaluate(x, y).loss, loss(net.a(x), y))
    assert_close(trainer.step(x, y), loss(net(x), y))


def test_a_loss_that_reads_the_module():
    def body(self, x):
        self.penalty = self.a(x).abs().mean()
        return self.a(x)

    net, x, y = Net(body), rows(5), labels(5)
    weight = net.a.weight
    for extra in (lambda: net.penalty, lambda: weight.square().sum() + net.a.bias.sum()):

        def loss(output, y, extra=extra):
            return functional.cross_entropy(output, y) + extra()

        got = trainer_of(net, rows(2), loss).gradients(x, y)
        assert_close(got["a.weight"], torch.autograd.grad(loss(net(x), y), weight)[0])


def test_kinds_of_target():
    def kind(loss, outputs=3, **options):
        model = redpoll.export(nn.Linear(4, outputs), rows(3), loss=loss, **options)
        return [str(one) for one in model.targets]

    assert kind(nn.CrossEntropyLoss()) == ["target: int64[batch]"]
    assert kind(nn.MSELoss()) == ["target: float32[batch, 3]"]
    assert kind(lambda out, y: (out - y).abs().mean(), 1) == ["target: float32[batch, 1]"]
    assert kind(lambda out, y: (out.squeeze(1) - y).abs().mean(), 1) == ["target: float32[batch]"]
    assert kind(lambda out, y: out.square().mean()) == []
    example = {"label": labels(3).int(), "weight": torch.rand(3)}
    weighted = kind(
        lambda out, y: functional.cross_entropy(out, y["label"], reduction="none") @ y["weight"],
        target=example,
    )
    assert weighted == ["label: int64[batch]", "weight: float32[batch]"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_the_module_is_left_as_it_was(dtype, capfd):
    norm = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    net = nn.Sequential(norm, nn.BatchNorm1d(4), nn.Dropout(), nn.BatchNorm1d(4).eval(), nn.Linear(4, 3)).to(
        dtype
    )
    net.lock = threading.Lock()  # which cannot be copied
    x = rows(5).to(dtype)
    net(x).sum().backward()

    def snapshot():
        tensors = net.state_dict() | {f"{name} grad": one.grad for name, one in net.named_parameters()}
        values = {name: (one.dtype, one.data_ptr(), one.tolist()) for name, one in tensors.items()}
        modes = [one.training for one in net.modules()], [one.requires_grad for one in net.parameters()]
        return (
            values,
            modes,
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
        )

    before = snapshot()
    with torch.no_grad():
        model = redpoll.export(net, x, loss="cross_entropy", trainable="4.*")
    assert snapshot() == before
    assert list(model.state_dict()) == list(net.state_dict())
    assert model.trainable == ("4.weight", "4.bias")
    assert capfd.readouterr() == ("", "")


def test_ctrl_c_during_a_trace_leaves_the_module_whole():
    def body(self, x):
        if torch.compiler.is_exporting():
            signal.default_int_handler(signal.SIGINT, None)
        return self.a(x)

    net, x = Net(body).double().eval(), rows(2).double()
    before = net(x)
    with pytest.raises(KeyboardInterrupt):
        redpoll.export(net, x, loss="cross_entropy")
    assert not net.training
    assert torch.equal(net(x), before)


def ones_through(layer, shape, seed=0):
    """The training loss of `layer` on ones has the layer's output as its gradient."""
    net = Net(
        lambda self, x: self.layer(x) * self.weight, layer=layer, weight=nn.Parameter(torch.ones(shape))
    )
    model = redpoll.export(net, torch.ones(shape), loss=lambda out, y: out.sum(), dynamic_axes={})
    return model, redpoll.Trainer(model, redpoll.SGD(lr=0), seed=seed), (torch.ones(shape), torch.ones(shape))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Dropout(0.3), (100, 200, 1, 1)),
        (nn.Dropout(0.3, inplace=True), (100, 200, 1, 1)),
        (nn.Dropout2d(0.3), (100, 200, 2, 2)),
        (torchvision.ops.StochasticDepth(0.3, "row"), (20000, 1, 2, 2)),
    ],
)
def test_dropout_rate_scale_seed_and_predict(layer, shape):
    model, trainer, batch = ones_through(layer, shape)
    kept = trainer.gradients(*batch)["weight"]
    np.testing.assert_allclose(np.unique(kept), [0, 1 / 0.7], rtol=1e-6)
    assert (kept == kept[:, :, :1, :1]).all()
    assert abs((kept == 0).mean() - 0.3) < 4 * (0.3 * 0.7 / 20000) ** 0.5
    assert (redpoll.Trainer(model, seed=0).gradients(*batch)["weight"] == kept).all()
    assert (redpoll.Trainer(model, seed=1).gradients(*batch)["weight"] != kept).mean() > 0.3
    trainer.step(*batch)
    assert (trainer.gradients(*batch)["weight"] != kept).mean() > 0.3
    assert (trainer.predict(batch[0]) == 1).all()


def test_every_kind_of_randomness_passes_the_check_and_stays_random():
    def body(self, x):
        h = self.noisy(self.a(x))
        h = h + h.exp() * torch.randn_like(h) + torch.rand(x.shape[0], 3) + torch.normal(h.detach(), 2.0)
        h = (
            h * torch.bernoulli(h.sigmoid())
            + functional.gumbel_softmax(h)
            + torch.empty_like(h).uniform_(1, 2)
        )
        return torch.distributions.Normal(h, 0.5).rsample()

    model = redpoll.export(
        Net(body, noisy=nn.Sequential(nn.RReLU(), nn.AlphaDropout(0.2))), rows(3), loss="ce"
    )
    x, y = rows(8), labels(8)
    assert len({redpoll.Trainer(model, seed=seed).step(x, y) for seed in (0, 0, 1)}) == 2


def test_a_batch_of_one_is_kept_where_pytorch_mistakes_the_gradient_of_batch_norm():
    def body(self, x):
        tokens = self.norm(self.conv(x)).flatten(2).transpose(1, 2)
        return self.a(torch.cat([tokens[:, :1] * 0, tokens], 1).tanh()).mean(1)

    net = Net(body, conv=nn.Conv2d(2, 4, 1), norm=nn.BatchNorm2d(4))
    assert trainer_of(net, torch.randn(2, 2, 3, 3)).step(torch.randn(1, 2, 3, 3), labels(1)) > 0


def test_the_check_allows_what_rounding_decides():
    def body(self, x):
        h = self.a(x)
        return (
            self.norm(h)
            + (h / 3 * 3 - h + h / 7 * 7 - h + self.zero * 1e-9).relu()
            + h.softmax(1).sum(1, True)
        )

    net = Net(body, norm=nn.BatchNorm1d(3), zero=nn.Parameter(torch.zeros(3)))
    for example in (rows(2), torch.zeros(2, 4), 1000 + rows(2) / 1000):
        assert redpoll.export(net, example, loss="cross_entropy", dynamic_axes={}).has_loss


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "export.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("".join(rest.split("```")[0] for rest in manual.split("```python\n")[1:]), {})
    assert redpoll.load("net.redpoll").has_loss


def test_an_exported_model_runs_without_pytorch(tmp_path):
    redpoll.export(Net(lambda self, x: Scored(x, self.a(x))), rows(2)).save(tmp_path / "net.redpoll")
    code = """
import sys, redpoll
print(redpoll.Trainer(redpoll.load(sys.argv[1])).predict([[1, 2, 3, 4]]).logits.shape, "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "net.redpoll"], text=True)
    assert printed == "(1, 3) False\n"
