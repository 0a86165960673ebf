"""The built-in models give PyTorch's numbers, on every instruction set that this machine has."""

import functools
import math

import numpy as np
import pytest
import torch

import redpoll
from compare import (
    BUILTINS,
    TOLERANCE,
    Margins,
    assert_close,
    assert_identical,
    loss_and_gradients,
    reference_of,
    relative_error,
    stable_batch,
)

SGD_SETTINGS = {
    "plain": {},
    "momentum": {"momentum": 0.9},
    "dampening": {"momentum": 0.9, "dampening": 0.5},
    "weight_decay": {"weight_decay": 0.1},
    "nesterov": {"momentum": 0.9, "nesterov": True},
    "nesterov_weight_decay": {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
}
OPTIMIZERS = {
    **{name: ("SGD", {"lr": 0.02, **settings}) for name, settings in SGD_SETTINGS.items()},
    "adam": ("Adam", {}),
    "adam_betas_eps": ("Adam", {"betas": (0.5, 0.6), "eps": 1e-3}),
    "adam_weight_decay": ("Adam", {"weight_decay": 0.1}),
    "amsgrad": ("Adam", {"betas": (0.5, 0.6), "eps": 1e-3, "amsgrad": True}),
    "adamw": ("AdamW", {"weight_decay": 1.0}),
    "adamw_defaults": ("AdamW", {}),
    "proximal": ("SGD", {"lr": 0.02, "momentum": 0.9, "proximal_mu": 5.0}),
    "clipped": ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1, "max_gradient_norm": 0.1}),
    "never_clipped": ("SGD", {"lr": 0.02, "max_gradient_norm": 1e3}),
    "adam_proximal_clipped": ("Adam", {"eps": 1e-3, "proximal_mu": 5.0, "max_gradient_norm": 0.1}),
}


@pytest.fixture(params=redpoll.available_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("REDPOLL_ISA", request.param)
    assert redpoll.active_instruction_set() == request.param


@functools.cache
def builtin(name):
    """With each norm moved off its initial scale of 1 and shift of 0, which would hide faults."""
    model = redpoll.load(f"builtin:{name}", seed=1).without_dropout()
    random = np.random.default_rng(2)
    return model.with_state_dict(
        {
            key: value + random.normal(0, 0.1, value.shape) if value.std() == 0 else value
            for key, value in model.state_dict().items()
        }
    )


@functools.cache
def expected_pass(name, batch_size):
    torch.manual_seed(batch_size)
    reference = reference_of(BUILTINS[name], builtin(name).state_dict())
    x, y = stable_batch(BUILTINS[name], reference, batch_size)
    return x, y, reference(x.double()).detach(), *loss_and_gradients(reference, x, y)


@functools.cache
def expected_training(name, optimizer_name):
    """Five batches, the loss on each, and the weights at the end."""
    torch.manual_seed(3)
    kind, settings = OPTIMIZERS[optimizer_name]
    settings = dict(settings)
    mu, max_norm = settings.pop("proximal_mu", 0), settings.pop("max_gradient_norm", math.inf)
    reference = reference_of(BUILTINS[name], builtin(name).state_dict())
    anchors = [parameter.detach().clone() for parameter in reference.parameters()]
    optimizer = getattr(torch.optim, kind)(reference.parameters(), **settings)
    batches, losses = [], []
    for size in (3, 3, 3, 2, 3):  # the short batch has a plan of its own, but the same momentum
        batches.append(stable_batch(BUILTINS[name], reference, size))
        losses.append(loss_and_gradients(reference, *batches[-1])[0])
        for parameter, anchor in zip(reference.parameters(), anchors, strict=True):
            parameter.grad += mu * (parameter.detach() - anchor)
        torch.nn.utils.clip_grad_norm_(reference.parameters(), max_norm)
        optimizer.step()
    return batches, losses, reference.state_dict()


def check_training(name, optimizer_name):
    batches, losses, weights = expected_training(name, optimizer_name)
    kind, settings = OPTIMIZERS[optimizer_name]
    trainer = redpoll.Trainer(builtin(name), getattr(redpoll, kind)(**settings))
    assert [trainer.step(x, y) for x, y in batches] == pytest.approx(losses, rel=TOLERANCE)
    assert_close(trainer.state_dict(), weights)


def test_every_builtin_is_compared():
    assert set(redpoll.builtin_models()) == {f"builtin:{name}" for name in BUILTINS}


@pytest.mark.parametrize("batch_size", [1, 7, 32])
@pytest.mark.parametrize("name", BUILTINS)
def test_outputs_loss_and_gradients(name, batch_size, instruction_set):
    x, y, output, loss, gradients = expected_pass(name, batch_size)
    trainer = redpoll.Trainer(builtin(name))
    assert_close(trainer.gradients(x, y), gradients)
    assert_close(trainer.predict(x), output)
    assert_close(trainer.evaluate(x, y).loss, loss)
    assert_close(trainer.step(x, y), loss)


@pytest.mark.parametrize("settings", SGD_SETTINGS)
@pytest.mark.parametrize("name", BUILTINS)
def test_five_steps_of_sgd(name, settings, instruction_set):
    check_training(name, settings)


@pytest.mark.parametrize("settings", [name for name in OPTIMIZERS if name not in SGD_SETTINGS])
def test_five_steps_of_other_optimizers(settings, instruction_set):
    check_training("flare_cifar", settings)


@pytest.mark.parametrize(
    ("settings", "without"),
    [
        ("momentum", "plain"),
        ("dampening", "momentum"),
        ("weight_decay", "plain"),
        ("nesterov", "momentum"),
        ("amsgrad", "adam_betas_eps"),
        ("adamw", "adam"),
        ("proximal", "momentum"),
    ],
)
def test_ignoring_a_setting_would_be_noticed(settings, without):
    one, other = (expected_training("flare_cifar", name)[2] for name in (settings, without))
    assert max(relative_error(one[name], other[name]) for name in one) > 30 * TOLERANCE


def test_margins_see_close_calls():
    images = torch.tensor(
        [[1, -2, 3, 4], [1, 1e-7, 3, 4], [1, 2, 4, 4 + 1e-7], [-1, -2, -3, -4]], dtype=float
    )
    with Margins(4) as margins:
        torch.nn.Sequential(torch.nn.ReLU(), torch.nn.MaxPool2d(2))(images.view(4, 1, 2, 2))
    assert (margins.least < 1e-6).tolist() == [False, True, True, False]


@pytest.mark.parametrize("name", BUILTINS)
def test_names_and_shapes_are_pytorchs(name):
    case, model = BUILTINS[name], redpoll.load(f"builtin:{name}")
    net = case.build()
    assert [(key, value.shape, value.dtype) for key, value in model.state_dict().items()] == [
        (key, value.shape, np.float32) for key, value in net.state_dict().items()
    ]
    assert list(model.trainable) == [key for key, _ in net.named_parameters()]
    assert [(x.dtype, x.shape) for x in model.inputs] == [("float32", ("batch", *case.shape))]
    assert [(y.dtype, y.shape) for y in model.targets] == [("int64", ("batch",))]


def distance_between(one, other):
    """Kolmogorov and Smirnov's: the widest gap between two samples' distribution functions."""
    points = np.concatenate([one, other])
    one, other = (np.searchsorted(np.sort(sample), points, "right") / len(sample) for sample in (one, other))
    return np.abs(one - other).max()


@pytest.mark.parametrize("name", BUILTINS)
def test_initial_weights_are_distributed_as_pytorchs(name):
    torch.manual_seed(0)
    draws = 500 if name == "xor" else 40
    ours = [redpoll.load(f"builtin:{name}", seed=seed).state_dict() for seed in range(draws)]
    theirs = [BUILTINS[name].build().state_dict() for _ in range(draws)]
    for key in theirs[0]:
        got, expected = (
            np.concatenate([np.asarray(state[key]).ravel()[:2000] for state in states])
            for states in (ours, theirs)
        )
        # Samples of one distribution are this far apart less than once in 100,000 times.
        assert distance_between(got, expected) < 2.5 * math.sqrt(2 / len(got)), key
        assert np.abs(got).max() == pytest.approx(np.abs(expected).max(), rel=0.05), key


def test_the_seed_alone_decides_initial_weights():
    first, again, other = (redpoll.load("builtin:lenet", seed=seed).state_dict() for seed in (5, 5, 6))
    assert_identical(first, again)
    assert not any(np.array_equal(first[name], other[name]) for name in first)


def test_dropout_follows_the_seed_and_is_off_in_evaluation():
    model = redpoll.load("builtin:pfl_cnn")
    torch.manual_seed(0)
    x, y = BUILTINS["pfl_cnn"].batch(2)

    def losses(seed):
        trainer = redpoll.Trainer(model, redpoll.SGD(lr=0), seed=seed)
        return [trainer.step(x, y), trainer.step(x, y)]

    assert losses(1) == losses(1)
    assert len({*losses(1), *losses(2)}) == 4
    reference = reference_of(BUILTINS["pfl_cnn"], model.state_dict())
    assert_close(redpoll.Trainer(model).predict(x), reference(x.double()))


@pytest.mark.parametrize("patterns", [["11.*"], ["*.bias"], ["0.weight", "9.*"]])
def test_frozen_parameters_have_no_gradient_and_stay(patterns):
    model = redpoll.load("builtin:lenet", seed=1, trainable=patterns)
    x, y, _, _, gradients = expected_pass("lenet", 7)
    trainer = redpoll.Trainer(model, redpoll.SGD(lr=0.1, weight_decay=0.1))
    assert_close(trainer.gradients(x, y), {name: gradients[name] for name in model.trainable})
    trainer.step(x, y)
    before, after = model.state_dict(), trainer.state_dict()
    assert tuple(name for name in before if not np.array_equal(before[name], after[name])) == model.trainable
    assert 0 < len(model.trainable) < len(before)
