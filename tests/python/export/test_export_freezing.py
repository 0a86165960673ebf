"""A forward pass that changes `requires_grad` gets PyTorch's gradients."""

import pytest
from torch import nn
from torch.nn import functional

from agreement import assert_agrees
from compare import assert_close
from export_helpers import Net, labels, rows, trainer_of


def by_method(module, value):
    module.requires_grad_(value)


def by_attribute(module, value):
    for weight in module.parameters():
        weight.requires_grad = value


@pytest.mark.parametrize("set_trainable", [by_method, by_attribute])
def test_a_layer_that_is_frozen_for_one_of_its_uses(set_trainable):
    def body(self, x):
        made = self.maker(x)
        view = self.a.weight.T  # taken before, so it passes gradients
        first = self.a(made.detach())
        set_trainable(self.a, False)
        second = self.a(made).tanh() + made @ self.a.weight.T + made.sin() @ view
        set_trainable(self.a, True)
        return first + second + self.a(x)

    assert_agrees(lambda: Net(body, maker=nn.Linear(4, 4)), lambda size: (rows(size), labels(size)))


def test_what_the_forward_pass_leaves_frozen_does_not_train():
    def body(self, x):
        self.b.requires_grad_(True)
        hidden = self.a(x)
        self.a.requires_grad_(False)
        return self.b(hidden)

    net, x, y = Net(body, b=nn.Linear(3, 3).requires_grad_(False)), rows(6), labels(6)
    trainer = trainer_of(net, rows(4))
    assert [weight.requires_grad for weight in net.parameters()] == [True, True, False, False]
    functional.cross_entropy(net(x), y).backward()
    expected = {name: weight.grad for name, weight in net.named_parameters() if weight.grad is not None}
    assert list(expected) == ["b.weight", "b.bias"]
    assert_close(trainer.gradients(x, y), expected)
