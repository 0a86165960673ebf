"""Quantisation-aware training, beside PyTorch's: losses, gradients, observed ranges and predictions."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional

import redpoll
from compare import assert_close
from export_helpers import refusal

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")

RATE = 0.05
CONFIGURATIONS = {
    "qnnpack": lambda: quantization.get_default_qat_qconfig("qnnpack"),
    "x86": lambda: quantization.get_default_qat_qconfig("x86"),  # fbgemm's is the same
    "fbgemm, not fused": lambda: quantization.get_default_qat_qconfig("fbgemm", version=0),
    "extremes, not averages": lambda: quantization.QConfig(
        quantization.FakeQuantize.with_args(observer=quantization.MinMaxObserver),
        quantization.FakeQuantize.with_args(
            observer=quantization.PerChannelMinMaxObserver, dtype=torch.qint8, quant_min=-128, quant_max=127
        ),
    ),
}


def prepared(configuration):
    torch.manual_seed(0)
    net = nn.Sequential(
        quantization.QuantStub(), nn.Conv2d(2, 3, 3, bias=False), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(),
        nn.Linear(12, 5), nn.Sigmoid(), nn.Linear(5, 3), quantization.DeQuantStub(),
    )  # fmt: skip
    net.qconfig = configuration
    return quantization.prepare_qat(quantization.fuse_modules_qat(net, ["1", "2", "3"]))


def batch(size):
    return torch.randn(size, 2, 4, 4), torch.randint(3, (size,))


def assert_steps_alike(trainer, net, size):
    """Each step starts from the same state, so that one value rounded otherwise does not spread."""
    x, y = batch(size)
    net.zero_grad()
    loss = functional.cross_entropy(net(x), y)
    loss.backward()
    assert_close(trainer.gradients(x, y), {name: one.grad for name, one in net.named_parameters()}, 1e-3)
    assert_close(trainer.step(x, y), loss, 1e-4)
    torch.optim.SGD(net.parameters(), RATE).step()
    for name, value in trainer.state_dict().items():
        np.testing.assert_allclose(value, net.state_dict()[name], rtol=1e-4, atol=1e-6, err_msg=name)
    trainer.load_state_dict(net.state_dict())


@pytest.mark.parametrize("name", CONFIGURATIONS)
def test_training_from_a_module_that_never_ran(name):
    net = prepared(CONFIGURATIONS[name]())
    before = copy.deepcopy(net.state_dict())
    trainer = redpoll.Trainer(redpoll.export(net, batch(2)[0], loss="cross_entropy"), redpoll.SGD(lr=RATE))
    torch.testing.assert_close(net.state_dict(), before)
    assert not any("forward" in vars(module) for module in net.modules())
    for size in (6, 3, 9):
        assert_steps_alike(trainer, net, size)

    for switch in (quantization.disable_observer, quantization.disable_fake_quant):
        trainer.load_state_dict(net.apply(switch).state_dict())
        assert_steps_alike(trainer, net, 5)

    trainer.load_state_dict(net.apply(quantization.enable_fake_quant).state_dict())
    fresh, x = prepared(CONFIGURATIONS[name]()), batch(4)[0]
    fresh.load_state_dict({key: torch.as_tensor(value) for key, value in trainer.state_dict().items()})
    assert_close(trainer.predict(x), fresh.eval()(x), 1e-4)


def test_an_observer_of_histograms_is_refused():
    net = nn.Sequential(nn.Linear(4, 3), quantization.FakeQuantize(quantization.HistogramObserver))
    assert "in module '1.activation_post_process'" in refusal(net, torch.randn(4, 4))
