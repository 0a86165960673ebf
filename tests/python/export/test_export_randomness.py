"""Random numbers that a trace would fix are refused with their line, unless they cannot matter."""

import gc
import random
import secrets
import types
from random import uniform

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import redpoll
from compare import assert_close
from export_helpers import labels, refusal, rows, trainer_of

SETTINGS = types.SimpleNamespace(python=random.Random(1), numpy=np.random.default_rng(1))


class Block(nn.Linear):
    def __init__(self, skips, chance):
        super().__init__(4, 4)
        self.skips, self.chance = skips, chance

    def forward(self, x):
        return x if self.training and self.skips(self.chance) else x + super().forward(x)


def stack(skips, chance):
    return nn.Sequential(nn.Tanh(), Block(skips, chance), nn.Linear(4, 3))


PLAIN_DRAWS = {
    "random": lambda p: random.random() < p,
    "imported by name": lambda p: p > uniform(0, 1),
    "numpy": lambda p: not np.random.uniform(0, 1) >= p,
    "torch": lambda p: bool(torch.rand([]) < p),
    "torch, read as a number": lambda p: bool(torch.rand(1).item() < p),
}
OTHER_DRAWS = {
    "in arithmetic": lambda p: 2 * random.random() < p,
    "an array": lambda p: np.random.rand(3).min() < p,
    "a choice": lambda p: random.choice([True, False]),
    "a generator of Python's": lambda p: SETTINGS.python.random() < p,
    "a generator of NumPy's": lambda p: SETTINGS.numpy.random() < p,
    "a new generator of Python's": lambda p: random.Random().random() < p,
    "the system's": lambda p: secrets.randbelow(2),
    "changed in place": lambda p: bool(torch.rand([]).sub_(0.5) < 0),
}


@pytest.mark.parametrize("name", PLAIN_DRAWS | OTHER_DRAWS)
def test_a_draw_that_matters_is_refused_with_its_module_and_line(name):
    """So small a chance would show in no trial run."""
    skips = (PLAIN_DRAWS | OTHER_DRAWS)[name]
    message = refusal(stack(skips, 1e-6), rows(4))
    assert f"in module '1' at test_export_randomness.py:{skips.__code__.co_firstlineno}:" in message
    assert "torch.where" in message
    assert type(uniform(0, 1)) is type(np.random.rand()) is float


def test_a_draw_is_found_in_a_program_that_froze_its_objects():
    gc.freeze()
    assert "from Python or NumPy" in refusal(stack(OTHER_DRAWS["a generator of NumPy's"], 1e-6), rows(4))


def test_a_new_generator_of_numpy_and_a_draw_in_the_loss_are_refused():
    assert "from Python or NumPy in module '1'" in refusal(
        stack(lambda p: np.random.default_rng().random() < p, 0.5), rows(4)
    )
    message = refusal(nn.Linear(4, 3), rows(4), loss=lambda out, y: np.random.beta(1, 1) * (out - y).sum())
    assert "from Python or NumPy at test_export_randomness.py" in message


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "chance"), [*((name, 0.0) for name in PLAIN_DRAWS), ("random", 1), ("torch", 1)]
)
def test_a_draw_that_cannot_matter_is_exported(name, chance):
    net, x, y = stack(PLAIN_DRAWS[name], chance), rows(7), labels(7)
    assert_close(trainer_of(net, rows(4)).step(x, y), functional.cross_entropy(net(x), y))


def test_the_advised_layer_drop_trains_the_layer_at_its_rate():
    class Advised(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return torch.where(torch.rand([]) < 0.25, x, y) if self.training else y

    model, x, y = redpoll.export(Advised(4, 4), rows(4), loss="cross_entropy"), rows(5), labels(5)
    skipped = [not redpoll.Trainer(model, seed=seed).gradients(x, y)["bias"].any() for seed in range(200)]
    assert 25 < sum(skipped) < 75


def test_layer_drop_of_transformers():
    def opt(layerdrop):
        sizes = {"hidden_size": 8, "word_embed_proj_dim": 8, "ffn_dim": 8, "num_attention_heads": 2}
        config = transformers.OPTConfig(vocab_size=12, num_hidden_layers=1, layerdrop=layerdrop, **sizes)
        return transformers.OPTForCausalLM(config)

    tokens = torch.randint(3, 12, (2, 5))
    assert redpoll.export(opt(0.0), tokens, loss="cross_entropy").has_loss
    message = refusal(opt(0.1), tokens)
    assert "in module 'model.decoder' at modeling_opt.py" in message
    assert "such as layerdrop, to 0" in message
