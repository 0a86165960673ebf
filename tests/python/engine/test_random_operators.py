"""Random operators cannot give PyTorch's numbers, so they are held to its distributions."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import redpoll
from operator_check import UNUSED, traced
from redpoll._record import build

aten = torch.ops.aten
COUNT = 20_000
SHAPE = (COUNT,)
ONES = torch.ones(SHAPE)
CHANNELS = torch.ones(100, 200, 2)
RATES = torch.tensor([1.0, 0.0, 2.0, 5.0])

CASES = {
    "dropout": lambda: functional.dropout(ONES, 0.3),
    "dropout in place": lambda: functional.dropout(ONES.clone(), 0.3, inplace=True),
    "native_dropout": lambda: torch.mul(*aten.native_dropout(ONES, 0.3, True)),
    "feature_dropout": lambda: functional.dropout1d(CHANNELS, 0.3).sum(-1),
    "alpha_dropout": lambda: functional.alpha_dropout(ONES, 0.3, training=True),
    "feature_alpha_dropout": lambda: functional.feature_alpha_dropout(CHANNELS, 0.3, training=True).sum(-1),
    "attention dropout": lambda: functional.scaled_dot_product_attention(
        *[ONES.view(-1, 2, 1)] * 3, dropout_p=0.3
    ),
    "rrelu": lambda: functional.rrelu(-ONES, training=True),
    "rrelu with noise": lambda: torch.add(*aten.rrelu_with_noise_functional(-2 * ONES, ONES, 0.1, 0.4, True)),
    "bernoulli": lambda: torch.bernoulli(ONES * 0.2),
    "bernoulli.p": lambda: aten.bernoulli.p(ONES, 0.2),
    "stochastic depth": lambda: torch.empty(SHAPE).bernoulli_(0.8).div_(0.8),
    "bernoulli_ of a tensor": lambda: torch.empty(SHAPE).bernoulli_(ONES * 0.7),
    "rand": lambda: torch.rand(SHAPE) - torch.rand(SHAPE),
    "rand_like": lambda: torch.rand_like(ONES),
    "uniform_": lambda: torch.empty(SHAPE).uniform_(-2, 5),
    "exponential_": lambda: torch.empty(SHAPE).exponential_(3),
    "randn": lambda: torch.randn(SHAPE),
    "randn_like": lambda: torch.randn_like(ONES),
    "normal_": lambda: torch.empty(SHAPE).normal_(2, 3),
    "normal_functional": lambda: aten.normal_functional(ONES, 2, 3),
    "normal": lambda: torch.normal(2, 3, SHAPE),
    "normal of a mean": lambda: torch.normal(ONES, 3),
    "normal of a deviation": lambda: torch.normal(2, ONES * 3),
    "normal of tensors": lambda: torch.normal(ONES, ONES * 3),
    "randint": lambda: torch.randint(5, SHAPE),
    "randint.low": lambda: torch.randint(-(2**30), 2**30, SHAPE),
    "randint_like": lambda: torch.randint_like(ONES, 5),
    "randint_like.low": lambda: torch.randint_like(ONES, -3, 5),
    "randperm": lambda: torch.randperm(COUNT).diff(),
    "multinomial": lambda: torch.multinomial(RATES, COUNT, replacement=True),
    "multinomial without replacement": lambda: torch.multinomial(RATES.expand(COUNT, 4), 2)[:, 1],
}
# Kolmogorov-Smirnov: equal distributions are this far apart once in about 10^7 times.
LARGEST_GAP = 2.9 * (2 / COUNT) ** 0.5


def trace_of(name):
    torch.manual_seed(0)
    trace, (expected,) = traced(CASES[name], ((), {}), decompose=False)
    return trace, expected.numpy()


def random_entries():
    return set().union(*(trace_of(name)[0].entries for name in CASES))


def gap_between(a, b):
    a, b = (np.sort(one.astype(np.float64).round(4), axis=None) for one in (a, b))
    both = np.concatenate([a, b])
    return np.abs(np.searchsorted(a, both, "right") - np.searchsorted(b, both, "right")).max() / a.size


@pytest.mark.parametrize("name", CASES)
def test_the_distribution_is_pytorchs_and_follows_the_seed(name):
    trace, expected = trace_of(name)
    model = build(trace.record)
    found, again, other = (redpoll.Trainer(model, seed=seed).predict(UNUSED) for seed in (1, 1, 2))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert gap_between(found, expected) < LARGEST_GAP
    assert np.array_equal(found, again)
    assert not np.array_equal(found, other)
