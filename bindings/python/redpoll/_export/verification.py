"""A step in both engines, compared.

Rounding can flip a ReLU, and an ill-conditioned model magnifies it. So a difference counts only if it is far
larger than what PyTorch itself shows when its weights and inputs are nudged by about as much as rounding.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .._model import Model
from .._optimizers import SGD
from .._trainer import Trainer
from .borrow import borrowed
from .examples import Example
from .patches import without_causal_guess
from .steady import SteadyFunctions, SteadyOperators
from .structure import flatten
from .trace import Function

Figures = dict[str, Tensor]

TOLERANCE = 2e-3
FLOOR = 1e-5  # of all gradients together, for one that is zero but for rounding
NUDGES = (1e-6, -1e-6, 1e-5, -1e-5)  # a decision that is nearly tied flips under one sign or the other
NOISE_FACTOR = 10
MOST_SHOWN = 5
GRADIENT = "the gradient of "
SECOND_LOSS = "the loss of a second step"
STATE_ADVICE = "the module seems to keep state in Python attributes between calls; keep it in buffers"


class StillRandomError(Exception):
    """The module uses a random operator that cannot be switched off."""


class ReferenceFailedError(Exception):
    """PyTorch itself cannot run this case."""


class Comparison:
    """`model` must be free of randomness."""

    def __init__(self, net: nn.Module, model: Model) -> None:
        self._net, self._model = net, model
        self._trainer = Trainer(model, SGD(lr=0))
        self._changed = False

    def differences(self, function: Function, x: Sequence[Example], y: Sequence[Example] | None) -> list[str]:
        """Of a training step; or, without `y`, of the outputs in evaluation mode."""
        examples, training = [*x, *(y or [])], y is not None
        expected = self._reference(function, examples, training, nudge=0)
        got = self._ours(x, y)
        if not training:
            got = dict(zip(expected, got.values(), strict=True))
        errors = {name: distance(got.get(name), expected[name]) for name in expected}
        floor = FLOOR * math.hypot(
            *(size(one) for name, one in expected.items() if name.startswith(GRADIENT))
        )
        allowed = {
            name: TOLERANCE * size(one) + (floor if name.startswith(GRADIENT) else 1e-6)
            for name, one in expected.items()
        }
        wrong = [name for name in expected if not errors[name] <= allowed[name]]
        for nudge in NUDGES:
            if not wrong:
                break
            nudged = self._reference(function, examples, training, nudge)
            noise = {name: distance(nudged.get(name), expected[name]) for name in wrong}
            wrong = [name for name in wrong if not errors[name] <= allowed[name] + NOISE_FACTOR * noise[name]]
        lines = [describe(name, got.get(name), expected[name], errors[name]) for name in wrong[:MOST_SHOWN]]
        if wrong[:1] == [SECOND_LOSS]:
            return [lines[0], STATE_ADVICE]
        return lines + [f"and {len(wrong) - MOST_SHOWN} more"] * (len(wrong) > MOST_SHOWN)

    def _ours(self, x: Sequence[Example], y: Sequence[Example] | None) -> Figures:
        if self._changed:
            self._trainer.load_state_dict(self._model.state_dict())
            self._trainer.reset_optimizer()
        self._changed = True
        data = tuple(one.tensor for one in x)
        if y is None:
            leaves, _ = flatten(self._trainer.predict(data), arrays=True)
            return {str(index): torch.as_tensor(array) for index, (_, array) in enumerate(leaves)}
        labels = tuple(one.tensor for one in y)
        gradients = self._trainer.gradients(data, labels)
        figures = {GRADIENT + repr(name): torch.as_tensor(array) for name, array in gradients.items()}
        figures["the loss"] = torch.tensor(self._trainer.step(data, labels))
        figures[SECOND_LOSS] = torch.tensor(self._trainer.step(data, labels))
        state = self._trainer.state_dict()
        return figures | {f"the buffer {name!r}": torch.as_tensor(array) for name, array in state.items()}

    def _reference(
        self, function: Function, examples: Sequence[Example], training: bool, nudge: float
    ) -> Figures:
        generator = torch.Generator().manual_seed(0)

        def nudged(tensor: Tensor) -> Tensor:
            if nudge == 0 or not tensor.is_floating_point():
                return tensor
            return tensor.mul_(1 + nudge * torch.randn(tensor.shape, generator=generator))

        operators = SteadyOperators()
        with borrowed(self._net, training=training), without_causal_guess():
            for weight in self._net.parameters():
                nudged(weight.data)
            tensors = [nudged(one.tensor.clone()) for one in examples]
            try:
                with operators, SteadyFunctions():
                    figures = self._step(function, tensors) if training else outputs_of(function, tensors)
            except Exception as error:
                raise ReferenceFailedError from error
        if operators.still_random:
            raise StillRandomError(", ".join(sorted(operators.still_random)))
        return figures

    def _step(self, function: Function, tensors: list[Tensor]) -> Figures:
        named = dict(self._net.named_parameters(remove_duplicate=False))
        trained = {name: named[name] for name in self._model.trainable if name in named}
        self._net.requires_grad_(False)
        for weight in trained.values():
            weight.requires_grad_(True)
        loss = function([tensor.clone() for tensor in tensors]).loss
        assert loss is not None
        figures = {"the loss": loss.detach()}
        gradients = dict(zip(trained, gradients_of(loss, list(trained.values())), strict=True))
        for name, gradient in gradients.items():
            dense = torch.zeros_like(trained[name]) if gradient is None else gradient.to_dense()
            figures[GRADIENT + repr(name)] = dense
        second = function(tensors).loss
        assert second is not None
        figures[SECOND_LOSS] = second.detach()
        saved = self._net.state_dict().keys()
        buffers = {name: buffer for name, buffer in self._net.named_buffers() if name in saved}
        return figures | {f"the buffer {name!r}": buffer.detach() for name, buffer in buffers.items()}


def outputs_of(function: Function, tensors: list[Tensor]) -> Figures:
    leaves, _ = flatten(function(tensors).output)
    return {
        " ".join(["the output", *path]) + " in evaluation mode": tensor.detach() for path, tensor in leaves
    }


def gradients_of(loss: Tensor, weights: list[Tensor]) -> Sequence[Tensor | None]:
    if not loss.requires_grad or not weights:
        return [None] * len(weights)
    try:
        return torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)
    except RuntimeError:
        # Reentrant checkpoints allow only this way, which may touch tensors that are not ours.
        loss.backward()  # type: ignore[no-untyped-call]
        return [weight.grad for weight in weights]


def size(tensor: Tensor) -> float:
    return float(tensor.double().nan_to_num(0, 0, 0).norm())


def distance(got: Tensor | None, expected: Tensor) -> float:
    """Where PyTorch has no finite number, there is nothing to agree with."""
    if got is None:
        return size(expected)
    if got.shape != expected.shape:
        # Export keeps a batch of one where `squeeze()` would drop it.
        if got.squeeze().shape != expected.squeeze().shape:
            return math.inf
        got = got.reshape(expected.shape)
    return float((got.double() - expected.double()).where(expected.isfinite(), 0).norm())


def describe(name: str, got: Tensor | None, expected: Tensor, error: float) -> str:
    if got is not None and got.numel() != expected.numel():
        return f"{name} has shape {list(got.shape)}, and in PyTorch {list(expected.shape)}"
    return f"{name} differs by {error:.3g}, where PyTorch's has norm {size(expected):.3g}"
