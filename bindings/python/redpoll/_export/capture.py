"""All the traces of one export: training, evaluation, and the loss for each kind of target."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from . import ExportError
from .conversion.converter import Converter, Role
from .conversion.state import StateTable
from .conversion.symbolic_shapes import Bounds
from .diagnostics import summary
from .large_modules import is_large
from .progress import Progress
from .signature.examples import Arguments, Example, Function, Result
from .signature.losses import Loss, Targets, TargetSearch, usual_targets
from .signature.pytree import Leaf, main_output, split_own_loss
from .tracing.tracer import EagerRun, Trace, Tracer

LABEL_NAMES = ("labels", "label", "target", "targets", "y")


@dataclass
class Traced:
    trace: Trace
    roles: list[Role]
    converter: Converter


@dataclass
class Capture:
    training: Traced
    evaluation: Traced
    structure: str
    loss_name: str | None = None  # of a loss that the engine has built in, and that is not traced
    losses: list[Traced] = field(default_factory=list)
    targets: Targets | None = None  # of the usual kind, unless they are among the module's arguments
    outputs: list[Leaf] = field(default_factory=list)  # of a large module's eager run in evaluation mode

    @property
    def all(self) -> list[Traced]:
        return [self.training, self.evaluation, *self.losses]

    def bounds(self, name: str) -> Bounds:
        return functools.reduce(
            operator.and_, (one.converter.sizes.bounds.get(name, Bounds()) for one in self.all)
        )


class Capturer:
    """Traces one module, with `loss` or with the loss that it computes itself, if any."""

    def __init__(
        self, tracer: Tracer, table: StateTable, arguments: Arguments, loss: Loss | None, progress: Progress
    ) -> None:
        self.progress = progress
        self._tracer, self._table, self._arguments, self._loss = tracer, table, arguments, loss
        self.net, self._labels = tracer.net, arguments.labels
        self.warnings: list[str] = []

    @property
    def writes_state(self) -> bool:
        return bool(self._table.written)

    def forward(self, tensors: Sequence[Tensor]) -> Result:
        output = self._arguments.call(self.net, tensors)
        if self._loss is not None:
            return Result(output)
        loss, rest = split_own_loss(output)
        return Result(rest, loss)

    def with_loss(self, targets: Targets) -> Function:
        """Takes the inputs and then the targets."""

        def function(tensors: Sequence[Tensor]) -> Result:
            assert self._loss is not None
            count = len(self._arguments.examples)
            output = self.forward(tensors[:count]).output
            return Result(output, self._loss(output, targets, tensors[count:]))

        return function

    def capture(self, inputs: list[Example], given: Targets | None) -> Capture:
        eager = {mode: self._run_eagerly(self.forward, inputs, training=mode) for mode in (True, False)}
        if any(not one.leaves for one in eager.values()):
            raise ExportError("the module should return a tensor, or a tuple, dict or dataclass of them")
        roles: list[Role] = ["data"] * len(inputs)
        training = self._trace(eager[True], roles)
        structure = eager[False].structure.to_json()
        kept = eager[False].leaves if is_large(self.net) else []
        if self._loss is None:
            evaluation = self._trace(eager[False], roles)
            if eager[True].has_loss:
                self._mark_labels(inputs, roles, evaluation.converter)
            elif self._labels:
                raise ExportError(
                    "target is given, but there is no loss: name one, or have the module return it"
                )
            return Capture(training, evaluation, structure, outputs=kept)

        outputs = self._outputs(training, eager[True])
        usual = usual_targets(outputs[main_output(eager[True].leaves)], outputs + inputs)
        search = TargetSearch(self.net, self._tracer.faults, self._loss, self.forward, inputs)
        kinds, is_separate = search.run([given] if given else usual, guessed=given is None)
        if not is_separate or output_types(eager[True]) != output_types(eager[False]):
            return self._capture_joined(inputs, kinds[0], structure)
        evaluation = self._trace(eager[False], roles)
        capture = Capture(training, evaluation, structure, targets=kinds[0], outputs=kept)
        if self._loss.name and main_output(eager[True].leaves) == 0:
            capture.loss_name = self._loss.name
        else:
            capture.losses = self._trace_losses(outputs, eager[True], kinds)
        return capture

    def _run_eagerly(self, function: Function, examples: list[Example], *, training: bool) -> EagerRun:
        mode = "training" if training else "evaluation"
        self.progress.show(f"running it in {mode} mode")
        try:
            return self._tracer.run_eagerly(function, examples, training=training)
        except Exception as error:
            location = self._tracer.locator.of_error(error)
            self._tracer.faults.add(
                f"PyTorch itself fails on the example in {mode} mode", location, summary(error)
            )
            raise self._tracer.faults.error() from error

    def _trace(self, eager: EagerRun, roles: list[Role]) -> Traced:
        # PyTorch gives gradients to the parameters that require them when the backward pass begins.
        if eager.training:
            for path, requires_grad in eager.requires_grad.items():
                self._table.at(path).trainable = requires_grad
        self.progress.show(f"tracing it in {'training' if eager.training else 'evaluation'} mode")
        trace = self._tracer.trace(eager)
        return Traced(trace, roles, Converter(trace, self._table, self._tracer.faults))

    def _mark_labels(self, inputs: list[Example], roles: list[Role], evaluation: Converter) -> None:
        """Marks the arguments that are labels as targets, so that `predict` does not need them.

        An argument that an output depends on is data, whatever its name.
        """
        for position, example in enumerate(inputs[1:], 1):
            named = example.name in (self._labels or LABEL_NAMES)
            if named and (self._labels or not evaluation.reaches_outputs(position)):
                roles[position] = "target"

    def _outputs(self, training: Traced, eager: EagerRun) -> list[Example]:
        converter, outputs = training.converter, []
        for name, value, (_, tensor) in zip(
            training.trace.output_names, converter.outputs, eager.leaves, strict=True
        ):
            names = map(converter.sizes.name, value.example.shape)
            outputs.append(Example(name, tensor, {axis: size for axis, size in enumerate(names) if size}))
        return outputs

    def _trace_losses(self, outputs: list[Example], eager: EagerRun, kinds: list[Targets]) -> list[Traced]:
        """A kind after the first is only a guess, and is dropped if it has faults."""
        traced = [self._trace_loss(outputs, eager, kinds[0])]
        for targets in kinds[1:]:
            trial = self._tracer.with_own_faults()
            apart = Capturer(trial, self._table, self._arguments, self._loss, self.progress)
            with contextlib.suppress(ExportError):
                other = apart._trace_loss(outputs, eager, targets)
                other.converter.program(other.roles)
                if not trial.faults and not other.converter.sizes.specialized:
                    traced.append(replace(other, converter=Converter(other.trace, self._table, trial.faults)))
        return traced

    def _trace_loss(self, outputs: list[Example], eager: EagerRun, targets: Targets) -> Traced:
        def function(tensors: Sequence[Tensor]) -> Result:
            assert self._loss is not None
            output = eager.structure.fill(tensors[: len(outputs)])
            return Result(loss=self._loss(output, targets, tensors[len(outputs) :]))

        examples = outputs + targets.examples
        roles: list[Role] = ["prediction"] * len(outputs)
        roles += ["target"] * len(targets.examples)
        return self._trace(self._run_eagerly(function, examples, training=True), roles)

    def _capture_joined(self, inputs: list[Example], targets: Targets, structure: str) -> Capture:
        """Each program holds the loss, as when training gives auxiliary outputs that evaluation does not."""
        function, examples = self.with_loss(targets), inputs + targets.examples
        roles: list[Role] = ["data"] * len(inputs)
        roles += ["target"] * len(targets.examples)
        training = self._trace(self._run_eagerly(function, examples, training=True), roles)
        try:
            eager = self._tracer.run_eagerly(function, examples, training=False)
        except Exception:
            self.warnings.append(
                "the loss does not take what the module gives in evaluation mode, where it is NaN"
            )

            def function(tensors: Sequence[Tensor]) -> Result:
                return Result(self.forward(tensors[: len(inputs)]).output, torch.full((), torch.nan))

            eager = self._run_eagerly(function, examples, training=False)
        return Capture(training, self._trace(eager, roles), structure, targets=targets)


def output_types(eager: EagerRun) -> object:
    return [(path, tensor.dtype, tensor.shape) for path, tensor in eager.leaves]
