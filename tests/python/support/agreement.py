"""An exported model beside its PyTorch module in float64, over three steps at batch 33, 3 and 1.

Rounding can put a value on the other side of a kink, such as a ReLU's or a maximum's, and that changes the
gradients far more than rounding itself does. So where a tensor disagrees, PyTorch alone measures what
rounding and kinks could change on those inputs. A tensor must agree within that on every draw of inputs, and
without that allowance on at least one.
"""

import copy
import functools
import math

import torch
from torch.nn import functional
from torch.utils import _pytree as pytree

import redpoll
from compare import without_dropout

TOLERANCE = 1e-4
BATCH_SIZES = (33, 3, 1)
LEARNING_RATE, MOMENTUM = 1e-3, 0.9
DRAWS = 4
# A relative change of the weights that is about 100 times float32's rounding. In a random direction or its
# opposite, it crosses nearly every kink that rounding can cross; further directions find the rest.
PERTURBATION, DIRECTIONS = 1e-5, 4
# An error below this share of a whole gradient's norm is what float32 leaves where terms cancel.
RESOLUTION = 1e-8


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


def pytorch_figures(net, dtype, loss, batches):
    net, loss = without_dropout(net), copy.deepcopy(loss)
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


def norm_of(tensors):
    return math.hypot(*(one.double().norm().item() for one in tensors.values()))


def disagreements(ours, single, double):
    """Tensors off by more than 1e-4 of their norm, and by more than 3 times PyTorch's own float32 error.

    It gives the error and the norm of each, by group and name.
    """
    found = {}
    for group, expected in double.items():
        assert set(ours[group]) == set(expected), group
        whole = norm_of(expected)
        for name, exact in expected.items():
            size, error = exact.double().norm().item(), distance(ours[group][name], exact)
            own_error = distance(single[group][name], exact)
            # A gradient that is zero in theory, as that of a bias before batch norm, has no relative error.
            allowed = max(TOLERANCE * size, 3 * own_error, 1e-6 * whole if size < own_error else 0)
            if not error <= allowed:
                found[group, name] = error, size
    return found


def perturbed(net, direction, size):
    generator = torch.Generator().manual_seed(direction)
    with torch.no_grad():
        for parameter in net.double().parameters():
            parameter *= 1 + size * torch.randn(parameter.shape, dtype=torch.float64, generator=generator)
    return net


def not_explained_by_rounding(found, build, reference, double):
    """The disagreements that are more than 3 times what rounding does to PyTorch near these weights.

    What kinks can change is the second difference f(w + d) + f(w - d) - 2 f(w), in which all that is smooth
    cancels. Float32's error is sampled again too, since a single sample of it can be small by chance.
    """
    found = {
        key: sizes for key, sizes in found.items() if not sizes[0] <= RESOLUTION * norm_of(double[key[0]])
    }
    for direction in range(DIRECTIONS):
        if not found:
            break
        above, below, rounded = (
            reference(perturbed(build(), direction, sign * PERTURBATION).to(dtype), dtype)
            for sign, dtype in ((1, torch.float64), (-1, torch.float64), (1, torch.float32))
        )
        for (group, name), (error, _) in list(found.items()):
            of_kinks = distance(above[group][name] + below[group][name], 2 * double[group][name])
            if error <= 3 * max(of_kinks, distance(rounded[group][name], above[group][name])):
                del found[group, name]
    return found


def described(found):
    examples = [
        f"{group}, {name}: {error:.2g} of {size:.2g}" for (group, name), (error, size) in found.items()
    ]
    return f"{len(found)} tensors disagree, among them {examples[:6]}"


def assert_draws_agree(build, draw):
    """`draw()` takes new inputs. It gives our figures, and `reference(module, dtype)` for PyTorch's."""
    of_each_draw = []
    for seed in range(DRAWS):
        torch.manual_seed(seed)
        ours, reference = draw()
        single, double = (reference(build().to(dtype), dtype) for dtype in (torch.float32, torch.float64))
        found = disagreements(ours, single, double)
        faults = not_explained_by_rounding(found, build, reference, double)
        assert not faults, f"on draw {seed}, and not because of rounding, {described(faults)}"
        of_each_draw.append(found)
    always = {key: sizes for key, sizes in found.items() if all(key in other for other in of_each_draw)}
    assert not always, f"on every draw, {described(always)}"


def assert_agrees(
    build, batch, loss="cross_entropy", reference_loss=cross_entropy, example_size=2, **options
):
    """`build()` makes the module, and `batch(size)` gives `(x, y)`. Returns the exported model."""

    def fresh():
        torch.manual_seed(0)
        return build()

    def draw():
        batches = [batch(size) for size in BATCH_SIZES]
        judge = loss if callable(loss) else reference_loss
        return redpoll_figures(model, batches), functools.partial(
            pytorch_figures, loss=judge, batches=batches
        )

    model = redpoll.export(fresh(), batch(example_size)[0], loss=loss, **options)
    assert_draws_agree(fresh, draw)
    return model
