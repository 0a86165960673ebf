"""What the tests of `redpoll.export` share."""

import pytest
import torch
from torch import nn

import redpoll


class Net(nn.Module):
    """Runs `body(self, ...)` with a linear layer `a`."""

    def __init__(self, body, **members):
        super().__init__()
        self.a = nn.Linear(4, 3)
        self.forward = body.__get__(self)
        for name, member in members.items():
            setattr(self, name, member)


def rows(count):
    return torch.randn(count, 4)


def labels(count):
    return torch.randint(3, (count,))


def trainer_of(net, args, loss="cross_entropy", **options):
    return redpoll.Trainer(redpoll.export(net, args, loss=loss, **options), redpoll.SGD(lr=0.1))


def refusal(net, args, **options):
    with pytest.raises(redpoll.ExportError) as caught:
        redpoll.export(net, args, **{"loss": "cross_entropy"} | options)
    return str(caught.value)
