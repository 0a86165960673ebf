"""Files from torch.export.save and torch.save, against PyTorch itself."""

import copy
import datetime
import io

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim
from torch.export.experimental import _export_forward_backward
from torch.nn import functional

import redpoll
from command import ROOT, Command, settings, write_points
from compare import Xor, assert_close, assert_identical
from pt2_fixture import Fixture
from zoo import CASES, Case

TOLERANCE = 1e-4
RATE = 0.01


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def export(net, *inputs):
    return torch.export.export(net, inputs, dynamic_shapes=[{0: Dim.DYNAMIC}] * len(inputs))


def load(program, **options):
    file = io.BytesIO()
    torch.export.save(program, file)
    return redpoll.load(file.getvalue(), **options)


def trainer_of(model):
    return redpoll.Trainer(model, redpoll.SGD(lr=RATE))


def switch_dropout_off(net):
    for module in net.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.eval()
    return net


def flat(arrays, names):
    return torch.cat([torch.as_tensor(arrays[name]).double().flatten() for name in names])


def widened(x):
    return x.double() if x.is_floating_point() else x


def assert_predicts_like(trainer, net, x):
    assert_close(trainer.predict(x), copy.deepcopy(net).double().eval()(widened(x)), TOLERANCE)


def assert_trains_like(model, net, x, y):
    """Loss, gradients, buffers after a step, and then evaluation at two batch sizes."""
    reference = switch_dropout_off(copy.deepcopy(net)).double()
    loss = functional.cross_entropy(reference(widened(x)), y)
    loss.backward()
    expected = {name: p.grad for name, p in reference.named_parameters() if p.grad is not None}
    trainer = trainer_of(model.without_dropout())
    gradients = trainer.gradients(x, y)
    assert set(gradients) == set(expected)
    # Together, since a bias before a norm has a gradient of pure rounding.
    assert_close(flat(gradients, expected), flat(expected, expected), TOLERANCE)
    assert_close(trainer.step(x, y), loss, TOLERANCE)

    torch.optim.SGD(reference.parameters(), RATE).step()
    state = trainer.state_dict()
    assert set(state) == set(reference.state_dict())
    if buffers := [name for name, _ in reference.named_buffers() if name in state]:
        assert_close(flat(state, buffers), flat(reference.state_dict(), buffers), TOLERANCE)
    evaluator = trainer_of(model.with_state_dict(state))
    for size in (1, len(x)):
        assert_predicts_like(evaluator, reference, x[:size])


class Logits(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, tokens):
        logits = self.net(tokens).logits
        return logits if logits.ndim == 2 else logits[:, -1]


def shufflenet():
    from torchvision.models import ShuffleNetV2

    return ShuffleNetV2([2, 1, 1], [8, 8, 16, 16, 16], num_classes=5)


def vision_transformer():
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(16, 8, num_classes=5, embed_dim=16, depth=1, num_heads=2)


def language_model(name):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    if name == "bert":
        config = transformers.BertConfig(vocab_size=20, num_labels=5, attention_probs_dropout_prob=0, **sizes)
        return Logits(transformers.BertForSequenceClassification(config))
    config = transformers.LlamaConfig(vocab_size=20, tie_word_embeddings=True, use_cache=False, **sizes)
    return Logits(transformers.LlamaForCausalLM(config))


NETWORKS = {
    **{name: case for name, case in CASES.items() if name not in ("lenet_64", "mobilenet_v2")},
    "shufflenet": Case(shufflenet, (3, 64, 64), 5, 3),
    "vision_transformer": Case(vision_transformer, (3, 16, 16), 5, 3),
    "bert": Case(lambda: language_model("bert"), (6,), 5, 3, vocabulary=20),
    "llama": Case(lambda: language_model("llama"), (6,), 20, 3, vocabulary=20),
}
DECOMPOSED = ("keyword_spotter", "resnet8", "vision_transformer")


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trains_and_evaluates_as_in_pytorch(name):
    case = NETWORKS[name]
    net = case.build()
    program = export(net, case.batch(2)[0])
    for form in (program, program.run_decompositions()) if name in DECOMPOSED else (program,):
        assert_trains_like(load(form, loss="cross_entropy"), net, *case.batch(3))


@pytest.mark.parametrize("release", ["2_7", "2_8", "2_15", "installed", "decomposed"])
def test_every_layout_and_kind_of_tensor(release):
    x, y = torch.randn(5, 4), torch.randint(3, (5,))
    if release[0].isdigit():
        model = redpoll.load(ROOT / f"tests/host/interop/data/torch_{release}.pt2", loss="ce")
    else:
        program = export(Fixture(), x)
        model = load(program.run_decompositions() if release == "decomposed" else program, loss="ce")
    net = switch_dropout_off(Fixture()).double()
    assert_close(model.state_dict(), net.state_dict())
    trainer, optimizer = trainer_of(model.without_dropout()), torch.optim.SGD(net.parameters(), RATE)
    for _ in range(3):
        optimizer.zero_grad()
        loss = functional.cross_entropy(net(x.double()), y)
        loss.backward()
        optimizer.step()
        assert_close(trainer.step(x, y), loss)
    assert_close(trainer.state_dict(), net.state_dict())
    assert_predicts_like(trainer, net, x[:1])


class Noisy(nn.Module):
    """Every way in which a layer differs between the two modes."""

    def __init__(self):
        from timm.layers import DropPath
        from torchvision.ops import StochasticDepth

        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm1d(4),
            nn.Dropout(0.3, inplace=True),
            nn.BatchNorm1d(4, track_running_stats=False),
            nn.Dropout1d(0.3),
            nn.AlphaDropout(0.3),
            nn.InstanceNorm1d(4, track_running_stats=True),
            nn.RReLU(),
            StochasticDepth(0.3, "row"),
            DropPath(0.3, scale_by_keep=False),
            nn.TransformerEncoderLayer(4, 2, 8, dropout=0.3, batch_first=True),
        )
        self.recurrent = nn.GRU(4, 4, num_layers=2, dropout=0.3, batch_first=True)

    def forward(self, x):
        if self.training:  # as the transformers package writes drop path, and as people write dropout
            x = x.div(0.7) * (0.7 + torch.rand(x.shape[0], 1, 1)).floor_()
            x = (torch.rand_like(x) > 0.3).float() * x / (1 - 0.3)
        return self.recurrent(self.layers(x))[0][:, -1]


@pytest.mark.parametrize("form", ["plain", "functional", "decomposed"])
def test_evaluation_is_derived_from_training(form):
    net, x, y = Noisy(), torch.randn(6, 4, 4), torch.randint(4, (6,))
    program = torch.export.export(net, (x,))
    if form != "plain":
        program = program.run_decompositions({} if form == "functional" else None)
    trainer = trainer_of(load(program, loss="ce"))
    trainer.step(x, y)
    state = trainer.state_dict()
    assert state["layers.5.running_mean"].any()
    net.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    assert_predicts_like(trainer, net, x)
    assert_identical(trainer.state_dict(), state)


def test_a_module_in_eval_mode_trains_as_it_is():
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3)).eval()
    x, y = torch.randn(5, 4), torch.randint(3, (5,))
    model = load(export(net, x), loss="ce")
    assert_close(trainer_of(model).step(x, y), functional.cross_entropy(net(x), y))
    assert_trains_like(model, net, x, y)


def test_buffers_that_are_shared_or_written_through_out():
    norm, spectral = nn.BatchNorm1d(4), nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    net, x, y = nn.Sequential(spectral, norm, nn.Tanh(), norm), torch.randn(5, 4), torch.randint(4, (5,))
    spectral.parametrizations.weight[0]._v.copy_(torch.tensor([1.0, 0, 0, 0]))  # far from converged
    trainer = trainer_of(load(export(net, x), loss="ce"))
    loss = functional.cross_entropy(net(x), y)
    loss.backward()
    torch.optim.SGD(net.parameters(), RATE).step()
    assert_close(trainer.step(x, y), loss)
    assert_close(trainer.state_dict(), net.state_dict(), TOLERANCE)


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.linear = body, nn.Linear(4, 4)

    def forward(self, *inputs):
        return self.body(self.linear, *inputs)


def stopping_gradients(linear, x):
    hidden = linear(x)
    with torch.no_grad():
        scale = linear(hidden).relu_() + 1
    with torch.autocast("cpu", enabled=False):
        scaled = linear(hidden) * scale
    return scaled + linear(x * 2).detach() * hidden


@pytest.mark.parametrize("decompose", [False, True])
def test_gradients_stop_where_pytorch_stops_them(decompose):
    net, x, y = Function(stopping_gradients), torch.randn(3, 4), torch.randint(4, (3,))
    program = torch.export.export(net, (x,), dynamic_shapes=[({0: Dim.DYNAMIC},)])
    assert_trains_like(load(program.run_decompositions() if decompose else program, loss="ce"), net, x, y)


def test_sizes_constants_and_several_outputs():
    def body(linear, x, gain, unused):
        half = linear(x[:, : x.shape[1] // 2]) * gain
        return {
            "none": None,
            "rows": half.reshape(x.shape[0] * half.shape[1], 4),
            "mean": x.sum(1) / x.shape[1],
        }

    net = Function(body)
    sizes = {0: Dim("rows", max=8), 1: 2 * Dim("half", min=3, max=50)}
    program = torch.export.export(net, (torch.randn(2, 8, 4), 3, None), dynamic_shapes=[(sizes, None, None)])
    trainer = trainer_of(load(program))
    for x in (torch.randn(1, 6, 4), torch.randn(8, 20, 4)):
        got = trainer.predict(x)
        expected = net(x, 3, None)
        assert got.pop("none") is expected.pop("none")
        assert_close(got, expected)
    for shape, cause in (((9, 8), "batch must be at most 8"), ((2, 4), "at least 3"), ((2, 7), "2\\*s")):
        with pytest.raises(ValueError, match=cause):
            trainer.predict(torch.randn(*shape, 4))


@pytest.mark.parametrize("joint", [False, True])
def test_a_module_may_return_its_own_loss(joint):
    def body(linear, x, y):
        scores = linear(x)
        return functional.mse_loss(scores, y), scores.detach()

    net, x, y = Function(body), torch.randn(3, 4), torch.randn(3, 4)
    program = torch.export.export(net, (x, y))
    trainer = trainer_of(load(_export_forward_backward(program) if joint else program))
    loss, scores = net(x, y)
    loss.backward()
    assert_close(trainer.gradients(x, y), {name: p.grad for name, p in net.named_parameters()})
    assert_close(trainer.predict(x), scores)
    assert_close(trainer.step(x, y), loss)
    assert trainer.evaluate(x, y).loss < loss


def branching(linear, x):
    return torch.cond(x.sum() > 0, torch.sin, torch.cos, (linear(x),))


def editing_without_gradient(linear, x):
    hidden = linear(x)
    with torch.no_grad():
        hidden[:, 0].zero_()
    return hidden


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (branching, "higher_order.cond.*torch.where"),
        (editing_without_gradient, r"aten.zero_.*'test_pt2.py:\d+: .*under no_grad"),
        (lambda linear, x: torch.linalg.matrix_exp(linear(x)), r"linalg_matrix_exp.*'test_pt2.py:\d+: "),
    ],
)
def test_what_cannot_train_is_refused_by_name(body, cause):
    x = torch.randn(4, 4)
    program = torch.export.export(Function(body), (x,))
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        trainer_of(load(program)).predict(x)


def test_the_operator_table_names_arguments_as_the_files_do():
    """A .pt2 gives arguments by name, so a misnamed one would silently take its default."""
    wrong = []
    for full_name, parameters in redpoll._core.operators().items():
        if not full_name.startswith("aten."):
            continue
        _, name, overload = full_name.split(".")
        ours = parameters.split(", ")
        for form in (name, name + "_"):
            operator = getattr(getattr(torch.ops.aten, form, None), overload, None)
            theirs = [argument.name for argument in operator._schema.arguments] if operator else []
            if form.endswith("dropout_"):
                theirs[:1] = ours[:1] if theirs else []
            if missing := [word for word in theirs[: len(ours)] if parameters and word not in ours]:
                wrong.append(f"{form}.{overload} has {missing}, but the table {parameters}")
    assert not wrong, "\n".join(wrong)


@pytest.fixture
def command(redpoll_command, tmp_path):
    write_points(tmp_path / "points.csv", 24)
    return Command(redpoll_command, tmp_path)


def test_the_commands_take_a_pt2(command, tmp_path):
    net = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2))
    torch.export.save(export(net, torch.randn(3, 2)), tmp_path / "net.pt2")
    assert command.json("inspect", "net.pt2")["format"] == "pt2"
    assert (
        command.json("bench", "net.pt2", "--seconds", 0.01, "--batch-size", 3, "--set", "loss=ce")[
            "batch_size"
        ]
        == 3
    )
    train = ("train", "net.pt2", "--data", "points.csv", "--out", "trained.safetensors")
    command.refuses(*train, saying=["no loss", "cross_entropy"])
    command.text(*train, *settings(loss="cross_entropy", local={"batch_size": 8, "shuffle": "false"}))
    points, labels = map(torch.as_tensor, write_points(tmp_path / "points.csv", 24))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x, y in zip(points.split(8), labels.split(8), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(net(x), y).backward()
        optimizer.step()
    assert_close(load_file(tmp_path / "trained.safetensors"), net.state_dict(), TOLERANCE)

    (tmp_path / "job.toml").write_text(
        'model = "net.pt2"\nloss = "cross_entropy"\n[local]\nbatch_size = 4\n[federation]\nrounds = 2\n'
        'concurrency = 2\n[simulation]\ndata = "points.csv"\ndevices = 2\n'
    )
    command.text("simulate", "job.toml", "--out", "run")
    state = load_file(tmp_path / "run" / "model.safetensors")
    assert state["1.num_batches_tracked"] == 6
    assert state["1.running_mean"].any()


def test_a_fixed_batch_sets_the_batch_size(command, tmp_path):
    torch.export.save(torch.export.export(Xor(), (torch.randn(5, 2),)), tmp_path / "net.pt2")
    train = ("train", "net.pt2", "--data", "points.csv", "--set", "loss=ce")
    command.text(*train)
    command.refuses(*train, "--set", "local.batch_size=4", saying=["exactly 5"])


def test_initial_weights_from_torch_save(command, tmp_path):
    net = Xor()
    state = net.state_dict()
    net.linear1.weight.note = "a Python attribute"
    strided = {name: value.double().t().contiguous().t() for name, value in state.items()}
    strided["linear1.bias"].note = "here too"
    adam = torch.optim.Adam(net.parameters()).state_dict()
    train = ("train", "builtin:xor", "--data", "points.csv", "--out", "out.safetensors")
    train += (*settings(initial_weights="w.pth", local={"learning_rate": 1e-30}),)
    for content, options in (
        (state, {}),
        (state, {"pickle_protocol": 5}),
        (state, {"_use_new_zipfile_serialization": False}),
        (dict(net.named_parameters()), {}),
        (strided, {}),
        ({"epoch": 2**70, "loss": 0.5, "optimizer": adam, "model_state_dict": state}, {}),
    ):
        torch.save(content, tmp_path / "w.pth", **options)
        command.text(*train)
        assert_identical(
            dict(sorted(load_file(tmp_path / "out.safetensors").items())), dict(sorted(state.items()))
        )
    assert "linear2.bias" in command.text("inspect", "w.pth")
    command.refuses("train", "w.pth", "--data", "points.csv", saying=["weights but no program"])

    for content, cause in (
        (net, "'compare.Xor'"),
        ({"day": datetime.date(2020, 1, 1)}, "'datetime.date'"),
        ({"a": np.zeros(2)}, "numpy"),
        ({"a": torch.zeros(2, dtype=torch.float8_e5m2)}, "'torch.float8_e5m2'"),
    ):
        torch.save(content, tmp_path / "w.pth")
        command.refuses(*train, saying=["w.pth", cause])
