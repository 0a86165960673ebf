"""The programs that we write give PyTorch's numbers on unmodified ExecuTorch.

Its portable kernels are slow, so the zoo runs at a batch of 2 and without MobileNetV2. With
REDPOLL_FULL_ZOO=1 every network runs, at its own batch size, and more arenas are compared.
"""

import copy
import functools
import os

import pytest
import torch
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.extension.training import _load_for_executorch_for_training_from_buffer, get_sgd_optimizer
from executorch.runtime import Runtime
from nvflare.edge.models import model as nvflare
from torch import nn
from torch.nn import functional

import redpoll
from agreement import assert_draws_agree
from command import Command
from compare import assert_close, clear_of_kinks, without_dropout
from marks import slow_for
from redpoll import flare
from zoo import CASES, Case

FULL = os.environ.get("REDPOLL_FULL_ZOO") == "1"
ZOO = {name: case for name, case in CASES.items() if FULL or name not in ("mobilenet_v2", "lenet_64")}


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def classifier(shape, *layers):
    net = nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))
    net(torch.rand(2, *shape))
    return net


def tiny(shape, layers):
    return Case(lambda: classifier(shape, *layers()), shape, 3, 3)


def odds_and_ends(x, linear):
    x = linear(x)
    largest = x.topk(2, dim=2)
    indices = (largest.indices // 2 % 3) ^ 1
    parts = [
        x.flip(1)[:, :, ::2],
        x.sigmoid().cumprod(2),
        x.cumsum(1),
        x.prod(2, keepdim=True),
        largest.values,
    ]
    parts += [x.amax(2, keepdim=True), x.gather(2, indices), x.scatter(2, largest.indices, 0.5), x.abs() ** x]
    parts += [torch.atan2(x.sin(), x.cos() + 2), x * ((x > 0) | (x < -0.5)).all(1, keepdim=True), x.fmod(0.3)]
    return torch.cat(parts, 2)


# fmt: off
OTHERS = {
    "transposed": tiny((2, 5, 4), lambda: [
        nn.Conv2d(2, 4, 2, padding="same"), nn.ELU(), nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        nn.Conv2d(6, 2, (3, 2), 3, dilation=(1, 2)),
        nn.ConvTranspose2d(2, 1, 2, output_padding=1, dilation=2)]),
    "pools": tiny((2, 12, 11), lambda: [
        nn.Conv2d(2, 3, 1), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.InstanceNorm2d(3, affine=True),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False), nn.AdaptiveAvgPool2d((3, 4)), nn.Hardswish()]),
    "signal": tiny((2, 12), lambda: [
        nn.Conv1d(2, 4, 3, 2), nn.BatchNorm1d(4), nn.PReLU(4), nn.ConvTranspose1d(4, 2, 3, 2),
        nn.MaxPool1d(2)]),
    "volume": tiny((1, 4, 4, 4), lambda: [nn.Conv3d(1, 2, 3, padding=1), nn.Softplus(), nn.MaxPool3d(2)]),
    "gru": tiny((4, 3), lambda: [
        Apply(lambda x, gru: gru(x)[0], nn.GRU(3, 5, batch_first=True, bidirectional=True))]),
    "causal_attention": tiny((2, 5, 4), lambda: [
        nn.Linear(4, 4).requires_grad_(False), nn.RMSNorm(4),
        Apply(lambda x: functional.scaled_dot_product_attention(x, x.tanh(), x, is_causal=True))]),
    "upsampling": tiny((2, 3, 3), lambda: [
        nn.Conv2d(2, 4, 1), nn.PixelShuffle(2), nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.ReflectionPad2d(1), nn.Mish()]),
    "odds_and_ends": tiny((3, 4), lambda: [Apply(odds_and_ends, nn.Linear(4, 5))]),
}
# fmt: on


def written(model, folder, **options):
    model.save(folder / "net.pte", **options)
    return (folder / "net.pte").read_bytes()


def forward_of(content):
    return Runtime.get().load_program(content).load_method("forward")


def arena_bytes(content):
    return sum(deserialize_pte_binary(content).program.execution_plan[0].non_const_buffer_sizes)


def executorch_figures(content, batches):
    module, figures = _load_for_executorch_for_training_from_buffer(content), {}
    for step, batch in enumerate(batches):
        loss, scores = module.forward_backward("forward", batch)
        figures[f"results {step}"] = {"loss": loss, "scores": scores}
        figures[f"gradients {step}"] = {name: one.clone() for name, one in module.named_gradients().items()}
    return figures


def pytorch_figures(net, dtype, batches):
    figures = {}
    for step, (x, y) in enumerate(batches):
        net.zero_grad()
        scores = net(x.to(dtype) if x.is_floating_point() else x)
        loss = functional.cross_entropy(scores, y)
        loss.backward()
        figures[f"results {step}"] = {"loss": loss.detach(), "scores": scores.detach()}
        figures[f"gradients {step}"] = {name: p.grad for name, p in net.named_parameters() if p.requires_grad}
    return figures | {"gradients when read back": figures["gradients 0"]}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", slow_for(ZOO | OTHERS, "pfl_cnn", "resnet8"))
def test_gradients_twice_over_one_arena_and_predictions(name, tmp_path):
    torch.manual_seed(0)
    case = (ZOO | OTHERS)[name]
    size = case.batch_size if FULL or name in OTHERS else 2
    net, x = without_dropout(case.build()), case.batch(size)[0]
    model = redpoll.export(net, x, loss="cross_entropy", check=False)

    def draw():
        batches = [case.batch(size), case.batch(size)]
        clear_of_kinks(net, [inputs for inputs, _ in batches])
        content = written(model.with_state_dict(net.state_dict()), tmp_path, batch_size=size)
        figures = executorch_figures(content, batches)
        figures["gradients when read back"] = redpoll.Trainer(redpoll.load(content)).gradients(*batches[0])
        return figures, functools.partial(pytorch_figures, batches=batches)

    assert_draws_agree(lambda: copy.deepcopy(net), draw)

    content = written(model.with_state_dict(net.state_dict()), tmp_path, batch_size=size, inference=True)
    assert_close(forward_of(content).execute([x])[0], net.eval()(x))
    assert_close(redpoll.Trainer(redpoll.load(content)).predict(x), net(x))


def test_dropout_is_scaled_and_new_at_each_run(tmp_path):
    net, x = nn.Sequential(nn.PReLU(), nn.Dropout(0.25)), -torch.ones(2, 5000)
    model = redpoll.export(net, x, loss=lambda output, target: (output * target).sum(), target=x)
    module = _load_for_executorch_for_training_from_buffer(written(model, tmp_path))
    first, second = (module.forward_backward("forward", (x, x))[1] for _ in range(2))
    kept = second != 0
    assert kept.float().mean() == pytest.approx(0.75, abs=0.03)
    assert not torch.equal(first, second)
    assert_close(second, kept * -0.25 / 0.75)
    assert_close(module.named_gradients()["0.weight"], kept.sum()[None] / 0.75)


class Awkward(nn.Module):
    """Has equal weights that share a gradient, an unused one, and a buffer that the next step reads."""

    def __init__(self):
        super().__init__()
        self.first, self.twin, self.unused = (nn.Parameter(torch.ones(3)) for _ in range(3))
        self.norm = nn.BatchNorm1d(3, affine=False)
        self.register_buffer("level", torch.ones(3))

    def forward(self, x):
        scores = self.norm(x) * (self.first + self.twin) * self.level.clone()
        self.level.add_(self.norm.running_var)
        return scores


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_flares_helpers_train_with_executorchs_optimizer():
    torch.manual_seed(0)
    case, net = Case(Awkward, (3,), 3, 4), flare.DeviceModel(Awkward())
    module = _load_for_executorch_for_training_from_buffer(flare.export_model_to_bytes(net, (4, 3), (4,)))
    theirs, ours = torch.optim.SGD(net.parameters(), lr=0.1, weight_decay=0.5), None
    for _ in range(3):
        x, y = case.batch()
        loss, predicted = module.forward_backward("forward", (x, y))
        ours = ours or get_sgd_optimizer(module.named_parameters(), lr=0.1, weight_decay=0.5)
        ours.step(module.named_gradients())
        expected_loss, expected = net(x, y)
        theirs.zero_grad()
        expected_loss.backward()
        theirs.step()
        assert_close(loss, expected_loss)
        assert torch.equal(predicted, expected)
    assert_close(module.named_parameters(), {"net.first": net.net.first, "net.twin": net.net.twin})


def test_new_weights_give_the_file_that_exporting_them_would():
    case = OTHERS["signal"]
    old, new, batch = flare.DeviceModel(case.build()), flare.DeviceModel(case.build()), case.batch()
    for net in (old, new):
        net.net[0].requires_grad_(False)
    program, expected = flare.export_model(old, *batch), flare.export_model(new, *batch).buffer
    assert program.buffer != expected
    program.load_state_dict(new.state_dict())
    assert program.buffer == expected
    with pytest.raises(ValueError, match="net.0.weight"):
        program.load_state_dict(old.state_dict() | {"net.0.weight": torch.ones(1)})
    assert program.buffer == expected


@pytest.mark.filterwarnings("ignore:Function aten.convolution_backward")
@pytest.mark.parametrize(
    "name", ["lenet", *(["lenet_64", "flare_cifar", "mlp", "pfl_cnn", "resnet8"] * FULL)]
)
def test_the_arena_is_near_executorchs_own(name):
    case = CASES[name]
    shapes = (case.batch_size, *case.shape), (case.batch_size,)
    ours, theirs = (
        arena_bytes(side.export_model_to_bytes(side.DeviceModel(case.build()), *shapes))
        for side in (flare, nvflare)
    )
    print(f"{name}: {ours} bytes, {ours / theirs:.2f} times ExecuTorch's")
    assert ours <= 1.25 * theirs


def test_what_a_file_cannot_be_is_refused(tmp_path):
    model = redpoll.export(nn.Linear(2, 2), torch.rand(3, 2))
    with pytest.raises(ValueError, match="no loss.* inference"):
        model.save(tmp_path / "net.pte")
    with pytest.raises(ValueError, match="only a .pte"):
        model.save(tmp_path / "net.redpoll", batch_size=4)
    assert not list(tmp_path.iterdir())
    fixed = redpoll.load(written(model, tmp_path, batch_size=5, inference=True))
    with pytest.raises(ValueError, match=r"\[5, 2\].* batch of 4"):
        fixed.save(tmp_path / "net.pte", batch_size=4, inference=True)


def test_the_convert_command(redpoll_command, tmp_path):
    command = Command(redpoll_command, tmp_path)
    assert command.json("convert", "builtin:xor", "xor.redpoll")["left_out"] == []
    assert "the programs" in command.text("convert", "xor.redpoll", "xor.safetensors")
    report = command.json("convert", "xor.redpoll", "xor.pte", "--batch-size", 5, "--inference")
    assert report["left_out"] == ["other input sizes", "the loss"]
    x = torch.rand(5, 2)
    expected = redpoll.Trainer(redpoll.load("builtin:xor")).predict(x)
    assert_close(forward_of((tmp_path / "xor.pte").read_bytes()).execute([x])[0], expected)
    command.refuses("convert", "xor.pte", "trains.pte", saying=["no loss"])
    command.refuses("convert", "xor.redpoll", "xor.onnx", saying=["xor.onnx", ".pte"])


def test_convert_adds_a_loss(redpoll_command, tmp_path):
    command, net = Command(redpoll_command, tmp_path), nn.Linear(4, 3)
    x, y = torch.rand(5, 4), torch.rand(5, 3)
    torch.export.save(torch.export.export(net, (x,)), tmp_path / "net.pt2")
    command.refuses("convert", "net.pt2", "net.pte", saying=["no loss"])
    command.refuses("convert", "net.pt2", "net.pte", "--loss", "hinge", saying=["'hinge'", "mse"])
    command.text("convert", "net.pt2", "net.pte", "--loss", "mse")
    loss, _, *rest = forward_of((tmp_path / "net.pte").read_bytes()).execute([x, y])
    expected = nn.functional.mse_loss(net(x), y)
    assert_close(loss, expected)
    for got, gradient in zip(rest[:2], torch.autograd.grad(expected, [net.weight, net.bias]), strict=True):
        assert_close(got, gradient)
