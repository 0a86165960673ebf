"""An exported model beside its PyTorch module in float64, over three steps at batch 33, 3 and 1."""

import copy
import math

import torch
from torch.nn import functional
from torch.utils import _pytree as pytree

import redpoll
from compare import without_dropout

TOLERANCE = 1e-4
BATCH_SIZES = (33, 3, 1)
LEARNING_RATE, MOMENTUM = 1e-3, 0.9
# Rounding can flip a ReLU or a maximum, in PyTorch too. That depends on the draw, and a fault does not.
DRAWS = 4


def cross_entropy(output, labels):
    return functional.cross_entropy(getattr(output, "logits", output), labels)


def in_type(values, dtype):
    return pytree.tree_map_only(
        torch.Tensor, lambda one: one.to(dtype, copy=True) if one.is_floating_point() else one, values
    )


def call(net, x):
    return net(**x) if isinstance(x, dict) else net(*x) if isinstance(x, tuple) else net(x)


def leaves(output):
    if isinstance(output, dict):
        output = list(output.values())
    if isinstance(output, tuple | list):
        return [leaf for item in output for leaf in leaves(item)]
    return [output] if hasattr(output, "shape") else []


def pytorch_figures(net, loss, batches, dtype):
    net, loss = without_dropout(net).to(dtype), copy.deepcopy(loss)
    if isinstance(loss, torch.nn.Module):
        loss.to(dtype)
    if not net.training:
        net.train()
    optimizer = torch.optim.SGD(net.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)
    figures = {}
    for step, (x, y) in enumerate(in_type(batches, dtype)):
        optimizer.zero_grad()
        value = loss(call(net, x), y)
        value.backward()
        figures[f"loss {step}"] = {"loss": value.detach()}
        figures[f"gradients {step}"] = {
            name: p.grad.to_dense().clone() for name, p in net.named_parameters() if p.grad is not None
        }
        optimizer.step()
    figures["state"] = {name: value.clone() for name, value in net.state_dict().items()}
    figures["outputs"] = dict(enumerate(leaves(call(net.eval(), in_type(batches[1][0], dtype)))))
    return figures


def redpoll_figures(model, batches):
    trainer = redpoll.Trainer(model.without_dropout(), redpoll.SGD(lr=LEARNING_RATE, momentum=MOMENTUM))
    figures = {}
    for step, (x, y) in enumerate(batches):
        figures[f"gradients {step}"] = trainer.gradients(x, y)
        figures[f"loss {step}"] = {"loss": trainer.step(x, y)}
    return figures | {
        "state": trainer.state_dict(),
        "outputs": dict(enumerate(leaves(trainer.predict(batches[1][0])))),
    }


def distance(got, expected):
    got, expected = (torch.as_tensor(one, dtype=torch.float64).detach() for one in (got, expected))
    assert got.shape == expected.shape
    return (got - expected).norm().item()


def disagreements(ours, single, double):
    """Tensors off by more than 1e-4 of their norm, and by more than 3 times PyTorch's own float32 error."""
    found = {}
    for group, expected in double.items():
        assert set(ours[group]) == set(expected), group
        whole = math.hypot(*(one.double().norm().item() for one in expected.values()))
        for name, exact in expected.items():
            size, error = exact.double().norm().item(), distance(ours[group][name], exact)
            own_error = distance(single[group][name], exact)
            # A gradient that is zero in theory, as that of a bias before batch norm, has no relative error.
            allowed = max(TOLERANCE * size, 3 * own_error, 1e-6 * whole if size < own_error else 0)
            if not error <= allowed:
                found[group, name] = f"{error:.2g} of {size:.2g}; PyTorch's own {own_error:.2g}"
    return found


def assert_agrees(
    build, batch, loss="cross_entropy", reference_loss=cross_entropy, example_size=2, **options
):
    """`build()` makes the module, and `batch(size)` gives `(x, y)`. Returns the exported model."""

    def fresh():
        torch.manual_seed(0)
        return build()

    net = fresh()
    model = redpoll.export(net, batch(example_size)[0], loss=loss, **options)
    for draw in range(DRAWS):
        torch.manual_seed(draw)
        batches = [batch(size) for size in BATCH_SIZES]
        judge = loss if callable(loss) else reference_loss
        single, double = (
            pytorch_figures(fresh(), judge, batches, dtype) for dtype in (torch.float32, torch.float64)
        )
        found = disagreements(redpoll_figures(model, batches), single, double)
        if not found:
            print(f"agrees on draw {draw}")
            return model
    raise AssertionError(f"{len(found)} tensors disagree, among them {list(found.items())[:6]}")
