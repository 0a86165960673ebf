"""A small fleet whose devices differ in size and in labels, and its training in PyTorch."""

import functools

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import redpoll

RATE, BATCH = 0.1, 8


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def examples_of(number, count):
    random = np.random.default_rng(number)
    y = random.choice(3, count, p=np.roll([0.7, 0.2, 0.1], number))
    return (random.normal(size=(count, 4)) + np.eye(4)[y] + number / 4).astype(np.float32), y


USERS = {f"u{number}": examples_of(number, count) for number, count in enumerate([12, 24, 50, 33])}


@functools.cache
def model():
    return redpoll.export(network(), (torch.zeros(BATCH, 4),), loss="cross_entropy")


def simulate(keys=None, **arguments):
    job = {"local.learning_rate": RATE, "local.batch_size": BATCH, "local.shuffle": False}
    job |= {"federation.rounds": 5} | (keys or {})
    return redpoll.simulate(job, **{"model": model(), "data": USERS} | arguments)


def flat(state):
    return np.concatenate([np.asarray(state[name]).ravel() for name in network().state_dict()])


def batches(user, epochs=1):
    x, y = map(torch.tensor, USERS[user])
    return list(zip(x.split(BATCH), y.split(BATCH), strict=True)) * epochs


def descend(start, steps, correct=lambda gradient, weights: gradient, **settings):
    """SGD from these flat weights. `correct` changes each gradient."""
    net, weights = network().double(), torch.tensor(start, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=RATE, **settings)
    for x, y in steps:
        nn.utils.vector_to_parameters(weights.detach().clone(), net.parameters())
        gradients = torch.autograd.grad(functional.cross_entropy(net(x.double()), y), net.parameters())
        gradient = nn.utils.parameters_to_vector(gradients).numpy()
        weights.grad = torch.tensor(correct(gradient, weights.detach().numpy()))
        optimizer.step()
    return weights.detach().numpy()


class Invite(redpoll.Strategy):
    """Two devices in each round, in turn."""

    @staticmethod
    def of_round(number):
        return [list(USERS)[(number + i) % len(USERS)] for i in range(2)]

    def select(self, round, devices):
        return self.of_round(round.number)
