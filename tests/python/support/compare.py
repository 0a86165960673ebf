"""Comparing our numbers with PyTorch's in float64."""

import copy
import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from zoo import CASES, Case

TOLERANCE = 1e-5
# Float32 moves an activation by about 1e-6 of its layer's size at worst. A wider margin would leave few
# examples of the larger networks, which make some 80,000 decisions for each.
MARGIN = 1e-5


class Xor(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear1 = nn.Linear(2, 4)
        self.linear2 = nn.Linear(4, 2)

    def forward(self, x):
        return self.linear2(self.linear1(x).sigmoid())


BUILTINS = {
    "xor": Case(Xor, (2,), 2, 4),
    **{name: CASES[name] for name in ("mlp", "lenet", "flare_cifar", "pfl_cnn", "resnet8")},
}


def without_dropout(net: nn.Module) -> nn.Module:
    for module in net.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.p = 0.0
        elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
            module.dropout = 0.0
    return net


def reference_of(case, state):
    """The case's network in float64 with these weights, in training mode but without dropout."""
    net = case.build()
    net.load_state_dict({name: torch.as_tensor(value) for name, value in state.items()})
    return without_dropout(net).double()


def relative_error(got, expected) -> float:
    got, expected = (torch.as_tensor(value, dtype=torch.float64).detach() for value in (got, expected))
    assert got.shape == expected.shape
    difference = (got - expected).norm()
    return 0.0 if difference == 0 else (difference / expected.norm()).item()


def assert_close(got, expected, tolerance=TOLERANCE):
    """Arrays, or dicts of them with the same names, agree by norm. NaN never agrees."""
    if not isinstance(expected, dict):
        got, expected = {"value": got}, {"value": expected}
    assert set(got) == set(expected)
    errors = {name: relative_error(got[name], expected[name]) for name in expected}
    too_large = {name: f"{error:.2g}" for name, error in errors.items() if not error <= tolerance}
    assert not too_large, f"relative errors above {tolerance}: {too_large}"


def assert_identical(got, expected):
    assert list(got) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(got[name], expected[name], err_msg=name, strict=True)


class Margins(TorchFunctionMode):
    """For each example, how near any ReLU or maximum comes to going the other way, relative to its layer."""

    def __init__(self, examples):
        super().__init__()
        self.least = torch.full((examples,), math.inf, dtype=torch.float64)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.relu, functional.relu, torch.Tensor.relu):
            self.note(args[0], args[0].abs())
        elif function is functional.max_pool2d:
            self.note(args[0], gaps_of_maxima(*args, **kwargs))
        return function(*args, **kwargs)

    def note(self, values, distances):
        size = values.flatten(1).square().mean(1).sqrt()
        self.least = torch.minimum(self.least, distances.flatten(1).amin(1) / size)


def gaps_of_maxima(images, kernel_size, stride=None, padding=0, dilation=1, **_):
    windows = functional.unfold(images, kernel_size, dilation, padding, stride or kernel_size)
    first, second = windows.unflatten(1, (images.shape[1], -1)).topk(2, dim=2).values.unbind(2)
    # Zeros from a ReLU tie, but pass no gradient whichever wins.
    return (first - second).masked_fill(first == 0, math.inf)


def stable_batch(case, reference, size):
    """Random examples on which rounding flips no decision, as judged by the reference alone.

    The network must treat each example by itself, as one with batch norm does not.
    """
    inputs, labels = case.batch(size)
    unstable = torch.arange(size)
    for _ in range(100):
        with torch.no_grad(), Margins(len(unstable)) as margins:
            reference(inputs[unstable].double())
        unstable = unstable[margins.least < MARGIN]
        if len(unstable) == 0:
            return inputs, labels
        inputs[unstable] = case.batch(len(unstable))[0]
    raise AssertionError(f"hardly any example keeps a margin of {MARGIN}")


def loss_and_gradients(reference, inputs, labels):
    reference.zero_grad()
    loss = functional.cross_entropy(reference(inputs.double()), labels)
    loss.backward()
    return loss.item(), {name: p.grad for name, p in reference.named_parameters() if p.grad is not None}


def clear_of_kinks(net, inputs):
    """Shifts the biases of batch norms a little, so that none of their outputs on `inputs` is near 0 or 6.

    MobileNetV2 makes millions of ReLU6 decisions for a batch, and batch norm ties its examples together. No
    draw of inputs then escapes a flip by rounding, but a channel always has a gap for the kink to lie in.
    """
    reference, shifts, outputs = copy.deepcopy(net).double(), torch.linspace(-0.02, 0.02, 41), []
    for norm in (one for one in reference.modules() if isinstance(one, nn.BatchNorm2d)):
        outputs.clear()
        hook = norm.register_forward_hook(lambda _, __, out: outputs.append(out.clone()))
        with torch.no_grad(), hook:
            for x in inputs:
                reference(x.double())
            values = torch.cat(outputs).movedim(1, 0).flatten(1)
            margins = torch.stack([(((values + shift) - 3).abs() - 3).abs().amin(1) for shift in shifts])
            norm.bias += shifts[margins.argmax(0)]
    net.load_state_dict(dict(reference.named_parameters()), strict=False)
