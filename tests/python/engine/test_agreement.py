"""The comparison with PyTorch itself: it finds a fault that only some inputs show, and excuses a kink."""

import functools

import pytest
import torch
from torch import nn

import redpoll
from agreement import BATCH_SIZES, DRAWS, assert_draws_agree, cross_entropy, pytorch_figures, redpoll_figures


def build(bias=0.5):
    """Its first hidden unit is `relu(x[0] + bias)`."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    net[0].weight.data[0], net[0].bias.data[0] = torch.eye(4)[0], bias
    return net


def random_batches():
    return [(torch.randn(size, 4), torch.randint(3, (size,))) for size in BATCH_SIZES]


def reference_on(batches):
    return functools.partial(pytorch_figures, loss=cross_entropy, batches=batches)


@pytest.mark.parametrize("faulty_draws", [{0, 1}, {0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 3}, {3}])
@pytest.mark.parametrize("factor", [1.001, torch.nan])
def test_a_fault_on_some_of_the_draws_is_found(faulty_draws, factor):
    numbers = iter(range(DRAWS))

    def draw():
        reference = reference_on(random_batches())
        figures = reference(build(), torch.float32)
        if next(numbers) in faulty_draws:
            figures["gradients 1"]["0.weight"] *= factor
        return figures, reference

    with pytest.raises(AssertionError, match=f"on draw {min(faulty_draws)}, .* 1 tensors .*0.weight"):
        assert_draws_agree(build, draw)


class Faulty(nn.Sequential):
    """Its gradients are too large by `excess` if a certain input of the batch's first example is positive."""

    def __init__(self, feature, excess):
        super().__init__(*build())
        self.feature, self.excess = feature, excess

    def forward(self, x):
        scores = super().forward(x)
        return scores + (scores - scores.detach()) * self.excess * (x[0, self.feature] > 0)


@pytest.mark.parametrize("feature", range(4))
def test_a_model_that_is_wrong_on_half_of_all_inputs_fails(feature):
    def check(excess):
        model = redpoll.export(Faulty(feature, excess), torch.randn(2, 4), loss="cross_entropy", check=False)

        def draw():
            batches = random_batches()
            return redpoll_figures(model, batches), reference_on(batches)

        assert_draws_agree(build, draw)

    check(excess=0.0)
    with pytest.raises(AssertionError, match="not because of rounding.*gradients"):
        check(excess=1e-3)


def draws_with_a_crossed_kink(crossing_draws):
    """In these draws one example lies just above the first unit's kink, and ours lies just below."""
    numbers = iter(range(DRAWS))

    def draw():
        batches = random_batches()
        if next(numbers) in crossing_draws:
            batches[0][0][0, 0] = -0.5 + 3e-8
        return reference_on(batches)(build(0.5 - 6e-8), torch.float32), reference_on(batches)

    return draw


def test_a_kink_that_rounding_crosses_is_excused_but_not_on_every_draw():
    assert_draws_agree(build, draws_with_a_crossed_kink({0, 1, 3}))
    with pytest.raises(AssertionError, match="on every draw"):
        assert_draws_agree(build, draws_with_a_crossed_kink({0, 1, 2, 3}))
