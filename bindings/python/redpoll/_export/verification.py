"""Checks that an exported model agrees with PyTorch, on the example and at the bounds of its free sizes.

Rounding can flip a ReLU, and an ill-conditioned model magnifies it. So a difference counts only if it is far
larger than what PyTorch itself shows when its weights and inputs are nudged by about as much as rounding.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from .._model import Model
from .._optimizers import SGD
from .._trainer import Trainer
from . import ExportError
from .capture import Capture, Capturer
from .conversion.symbolic_shapes import LARGEST_TRIED, Bounds
from .determinism import DeterministicDispatchMode, DeterministicFunctionMode
from .diagnostics import summary
from .large_modules import StandIns, activations_on_disk, is_large
from .measurement import Measurement, distance, norm
from .sandbox import sandboxed, without_causal_guess
from .signature.examples import Example, Function, Result
from .signature.pytree import Leaf, flatten

Quantities = dict[str, Tensor]

TOLERANCE = 2e-3
FLOOR = 1e-5  # of all gradients together, for one that is zero but for rounding
NUDGES = (1e-6, -1e-6, 1e-5, -1e-5)  # a decision that is nearly tied flips under one sign or the other
NOISE_FACTOR = 10
MAX_SHOWN = 5
GRADIENT = "the gradient of "
SECOND_LOSS = "the loss of a second step"
STATE_ADVICE = "the module seems to keep state in Python attributes between calls; keep it in buffers"


class StillRandomError(Exception):
    """The module uses a random operator that cannot be switched off."""


class ReferenceFailedError(Exception):
    """PyTorch itself cannot run this case."""


class Comparison:
    """Runs a step in both engines. `model` must be free of randomness."""

    def __init__(self, net: nn.Module, model: Model, *, writes_state: bool) -> None:
        self._net, self._model, self._writes_state = net, model, writes_state
        self._is_large = is_large(net)
        self._runs_twice = True
        self.first = Measurement()  # of our side

    def differences(self, function: Function, x: Sequence[Example], y: Sequence[Example] | None) -> list[str]:
        """Of a training step; or, without `y`, of the outputs in evaluation mode."""
        examples, training = [*x, *(y or [])], y is not None
        # State in Python attributes shows at any size, so a large module is run twice only in the first case.
        self._runs_twice = self._writes_state or not self._is_large or self.first.loss is None
        expected = self._reference(function, examples, training, nudge=0)
        got = self._ours(x, y)
        if not training:
            got = dict(zip(expected, got.values(), strict=True))
        errors = {name: distance(got.get(name), expected[name]) for name in expected}
        floor = FLOOR * math.hypot(
            *(norm(one) for name, one in expected.items() if name.startswith(GRADIENT))
        )
        allowed = {
            name: TOLERANCE * norm(one) + (floor if name.startswith(GRADIENT) else 1e-6)
            for name, one in expected.items()
        }
        wrong = [name for name in expected if not errors[name] <= allowed[name]]
        for nudge in NUDGES:
            if not wrong:
                break
            nudged = self._reference(function, examples, training, nudge)
            noise = {name: distance(nudged.get(name), expected[name]) for name in wrong}
            wrong = [name for name in wrong if not errors[name] <= allowed[name] + NOISE_FACTOR * noise[name]]
        lines = [describe(name, got.get(name), expected[name], errors[name]) for name in wrong[:MAX_SHOWN]]
        if wrong[:1] == [SECOND_LOSS]:
            return [lines[0], STATE_ADVICE]
        return lines + [f"and {len(wrong) - MAX_SHOWN} more"] * (len(wrong) > MAX_SHOWN)

    def predicts(self, x: Sequence[Example], outputs: Sequence[Leaf]) -> bool:
        """Whether our outputs in evaluation mode are those that PyTorch gave, allowing for no noise."""
        pairs = zip(self._ours(x, None).values(), outputs, strict=True)
        return all(distance(got, expected) <= TOLERANCE * norm(expected) for got, (_, expected) in pairs)

    def _ours(self, x: Sequence[Example], y: Sequence[Example] | None) -> Quantities:
        trainer = Trainer(self._model, SGD(lr=0))
        data = tuple(one.tensor for one in x)
        if y is None:
            outputs = trainer.predict(data)
            self.first.note_prediction(outputs)
            leaves, _ = flatten(outputs, arrays=True)
            return {str(index): torch.as_tensor(array) for index, (_, array) in enumerate(leaves)}
        labels = tuple(one.tensor for one in y)
        loss, gradients = trainer._loss_and_gradients(data, labels)
        self.first.note_step(loss, gradients)
        quantities = {GRADIENT + repr(name): torch.as_tensor(array) for name, array in gradients.items()}
        # At a rate of 0, a model that writes no state gives that same loss at each step.
        takes_steps = self._writes_state or not self._is_large
        for name in ("the loss", SECOND_LOSS):
            quantities[name] = torch.tensor(trainer.step(data, labels) if takes_steps else loss)
        state = trainer.to_model()._core.buffers()
        return quantities | {f"the buffer {name!r}": torch.as_tensor(array) for name, array in state.items()}

    def _reference(
        self, function: Function, examples: Sequence[Example], training: bool, nudge: float
    ) -> Quantities:
        generator = torch.Generator().manual_seed(0)

        def nudged(tensor: Tensor) -> Tensor:
            if nudge == 0 or not tensor.is_floating_point():
                return tensor
            return tensor.mul_(1 + nudge * torch.randn(tensor.shape, generator=generator))

        def nudged_alike(values: Tensor) -> Tensor:
            """A stand-in is read many times, and must give the same values at each."""
            generator.manual_seed(values.numel())
            return nudged(values.clone())

        operators = DeterministicDispatchMode()
        with sandboxed(self._net, training=training) as stand_ins, without_causal_guess():
            stand_ins.change = nudged_alike if nudge else None
            for weight in self._net.parameters():
                if weight not in stand_ins:
                    nudged(weight.data)
            tensors = [nudged(one.tensor.clone()) for one in examples]
            try:
                with operators, DeterministicFunctionMode():
                    quantities = (
                        self._step(function, tensors, stand_ins)
                        if training
                        else outputs_of(function, tensors)
                    )
            except Exception as error:
                raise ReferenceFailedError from error
            # An output may be a view of a weight.
            quantities |= {name: one.clone() for name, one in quantities.items() if one in stand_ins}
        if operators.still_random:
            raise StillRandomError(", ".join(sorted(operators.still_random)))
        return quantities

    def _step(self, function: Function, tensors: list[Tensor], stand_ins: StandIns) -> Quantities:
        named = dict(self._net.named_parameters(remove_duplicate=False))
        trained = {name: named[name] for name in self._model.trainable if name in named}
        self._net.requires_grad_(False)
        for weight in trained.values():
            weight.requires_grad_(True)
        with activations_on_disk(stand_ins) if self._is_large else contextlib.nullcontext():
            loss = function([tensor.clone() for tensor in tensors]).loss
            assert loss is not None
            gradients = dict(zip(trained, gradients_of(loss, list(trained.values())), strict=True))
        quantities = {"the loss": loss.detach()}
        for name, gradient in gradients.items():
            dense = torch.zeros_like(trained[name]) if gradient is None else gradient.to_dense()
            quantities[GRADIENT + repr(name)] = dense
        if self._runs_twice:
            second = function(tensors).loss
            assert second is not None
            quantities[SECOND_LOSS] = second.detach()
        saved = self._model._core.buffers().keys()
        buffers = {name: buffer for name, buffer in self._net.named_buffers() if name in saved}
        return quantities | {f"the buffer {name!r}": buffer.detach() for name, buffer in buffers.items()}


def outputs_of(function: Function, tensors: list[Tensor]) -> Quantities:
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


def describe(name: str, got: Tensor | None, expected: Tensor, error: float) -> str:
    if got is not None and got.numel() != expected.numel():
        return f"{name} has shape {list(got.shape)}, and in PyTorch {list(expected.shape)}"
    return f"{name} differs by {error:.3g}, where PyTorch's has norm {norm(expected):.3g}"


class Verifier:
    """Chooses the cases to compare. `model` must be free of randomness."""

    def __init__(self, capturer: Capturer, capture: Capture, inputs: list[Example], model: Model) -> None:
        self._capturer, self._capture, self._inputs = capturer, capture, inputs
        self._model, self._comparison = (
            model,
            Comparison(capturer.net, model, writes_state=capturer.writes_state),
        )
        roles = capture.training.roles[: len(inputs)]
        self._label_positions = [at for at, role in enumerate(roles) if role == "target"]

    @property
    def at_first(self) -> Measurement:
        """What the model gave in `at_example`."""
        return self._comparison.first

    def at_example(self) -> None:
        try:
            predicts = self._predicts_as_captured()
            differences = self._in_training({}) or ([] if predicts else self._in_evaluation({}))
        except StillRandomError as error:
            self._capturer.warnings.append(
                f"the model was not compared with PyTorch, since {error} is random"
            )
            return
        except ReferenceFailedError as error:
            cause = error.__cause__ or error
            raise ExportError(f"PyTorch itself cannot train on the example: {summary(cause)}") from cause
        except (ValueError, NotImplementedError) as error:
            raise ExportError(f"the model cannot be exported:\n  {error}") from None
        if differences:
            start = "the exported model does not agree with PyTorch on the example (check=False skips this):"
            raise ExportError("\n  ".join([start, *differences]))

    def bounds(self, name: str) -> Bounds | None:
        """The values of a free size at which the model holds, or None if it cannot be free after all.

        A trace takes every free size to be 2 or more, and is bounded by a guard for each condition that the
        code tests on one. Many only choose between kernels, which a comparison on the other side reveals.
        """
        suspect = {one.converter.sizes.first_failing_size(name) for one in self._capture.all}
        if any(self._holds_at({name: size}) is False for size in suspect if size):
            return None
        lowest, highest = self._capture.bounds(name)
        failing = (
            size
            for size in sorted({1, max(lowest - 1, 1)}, reverse=True)
            if self._holds_at({name: size}) is False
        )
        lowest = next(failing, 0) + 1
        if highest <= LARGEST_TRIED and self._holds_at({name: highest + 1}):
            highest = Bounds().highest
        return Bounds(lowest, highest)

    def _holds_at(self, sizes: Mapping[str, int]) -> bool | None:
        """None where PyTorch cannot run either."""
        holds = None
        for compare in [self._in_training] * self._model.has_loss + [self._in_evaluation]:
            try:
                if compare(sizes):
                    return False
                holds = True
            except (ReferenceFailedError, StillRandomError):
                continue  # as batch norm does in training at a batch of one
            except (ValueError, NotImplementedError):
                return False
        return holds

    def _predicts_as_captured(self) -> bool:
        """Which saves running a large module once more."""
        outputs, self._capture.outputs = self._capture.outputs, []
        if not outputs or self._outputs_need_labels():
            return False
        self._show("evaluation", {})
        return self._comparison.predicts(self._split({})[0], outputs)

    def _outputs_need_labels(self) -> bool:
        return any(map(self._capture.evaluation.converter.reaches_outputs, self._label_positions))

    def _in_training(self, sizes: Mapping[str, int]) -> list[str]:
        if not self._model.has_loss:
            return []
        self._show("training", sizes)
        x, labels = self._split(sizes)
        targets = self._capture.targets
        if targets is None:
            return self._comparison.differences(self._in_order([]), x, labels)
        y = [one.resized(sizes) for one in targets.examples]
        return self._comparison.differences(self._capturer.with_loss(targets), x, y)

    def _in_evaluation(self, sizes: Mapping[str, int]) -> list[str]:
        x, labels = self._split(sizes)
        if self._outputs_need_labels():
            return []
        self._show("evaluation", sizes)
        return self._comparison.differences(self._in_order([one.tensor for one in labels]), x, None)

    def _show(self, mode: str, sizes: Mapping[str, int]) -> None:
        where = "".join(f" at {name} {size}" for name, size in sizes.items())
        self._capturer.progress.show(f"checking {mode}{where}")

    def _split(self, sizes: Mapping[str, int]) -> tuple[list[Example], list[Example]]:
        examples, labels = [one.resized(sizes) for one in self._inputs], self._label_positions
        return [one for at, one in enumerate(examples) if at not in labels], [examples[at] for at in labels]

    def _in_order(self, further: list[Tensor]) -> Function:
        """The forward pass, of its data and then its labels."""
        labels = self._label_positions
        order = [at for at in range(len(self._inputs)) if at not in labels] + labels

        def function(tensors: Sequence[Tensor]) -> Result:
            by_position = dict(zip(order, [*tensors, *further], strict=True))
            return self._capturer.forward([by_position[at] for at in sorted(by_position)])

        return function
