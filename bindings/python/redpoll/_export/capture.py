"""All the traces of one export: training, evaluation, and the loss for each kind of target."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from .._exporting import ExportError
from .convert import Converter, Role
from .examples import Arguments, Example
from .losses import Loss, Targets
from .places import summary
from .sizes import Bounds
from .state import StateTable
from .structure import main_output, split_own_loss
from .targets import TargetSearch, usual_targets
from .trace import Function, Rehearsal, Result, Trace, Tracer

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
    loss_name: str | None = None  # for the engine to add
    losses: list[Traced] = field(default_factory=list)
    targets: Targets | None = None  # of the usual kind, unless they are among the module's arguments

    @property
    def all(self) -> list[Traced]:
        return [self.training, self.evaluation, *self.losses]

    def bounds(self, name: str) -> Bounds:
        return functools.reduce(
            operator.and_, (one.converter.sizes.bounds.get(name, Bounds()) for one in self.all)
        )


class Capturer:
    """`labels` names the arguments that are targets, of a module that computes its own loss."""

    def __init__(
        self,
        tracer: Tracer,
        table: StateTable,
        arguments: Arguments,
        loss: Loss | None,
        labels: Sequence[str],
    ) -> None:
        self._tracer, self._table, self._arguments = tracer, table, arguments
        self._loss, self._labels = loss, labels
        self.remarks: list[str] = []

    def forward(self, tensors: Sequence[Tensor]) -> Result:
        output = self._arguments.call(self._tracer.net, tensors)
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
        seen = {mode: self._rehearse(self.forward, inputs, training=mode) for mode in (True, False)}
        if any(not one.leaves for one in seen.values()):
            raise ExportError("the module should return a tensor, or a tuple, dict or dataclass of them")
        roles: list[Role] = ["data"] * len(inputs)
        training = self._trace(self.forward, inputs, roles, seen[True], training=True)
        structure = seen[False].structure.to_json()
        if self._loss is None:
            evaluation = self._trace(self.forward, inputs, roles, seen[False], training=False)
            if seen[True].has_loss:
                self._mark_labels(inputs, roles, evaluation.converter)
            elif self._labels:
                raise ExportError(
                    "target is given, but there is no loss: name one, or have the module return it"
                )
            return Capture(training, evaluation, structure)

        outputs = self._outputs(training, seen[True])
        usual = usual_targets(outputs[main_output(seen[True].leaves)], outputs + inputs)
        search = TargetSearch(self._tracer, self._loss, self.forward, inputs)
        kinds, is_separate = search.run([given] if given else usual, guessed=given is None)
        if not is_separate or signature(seen[True]) != signature(seen[False]):
            return self._capture_joined(inputs, kinds[0], structure)
        evaluation = self._trace(self.forward, inputs, roles, seen[False], training=False)
        capture = Capture(training, evaluation, structure, targets=kinds[0])
        if self._loss.name and main_output(seen[True].leaves) == 0:
            capture.loss_name = self._loss.name
        else:
            capture.losses = self._trace_losses(outputs, seen[True], kinds)
        return capture

    def _rehearse(self, function: Function, examples: list[Example], *, training: bool) -> Rehearsal:
        try:
            return self._tracer.rehearse(function, examples, training=training)
        except Exception as error:
            mode = "training" if training else "evaluation"
            place = self._tracer.locator.of_error(error)
            self._tracer.faults.add(
                f"PyTorch itself fails on the example in {mode} mode", place, summary(error)
            )
            raise self._tracer.faults.error() from error

    def _trace(
        self,
        function: Function,
        examples: list[Example],
        roles: list[Role],
        seen: Rehearsal,
        *,
        training: bool,
    ) -> Traced:
        if (
            training
        ):  # PyTorch gives gradients to the parameters that require them when the backward pass begins
            for path, requires_grad in seen.requires_grad.items():
                self._table.at(path).trainable = requires_grad
        trace = self._tracer.trace(function, examples, seen, training=training)
        return Traced(trace, roles, Converter(trace, self._table, self._tracer.faults))

    def _mark_labels(self, inputs: list[Example], roles: list[Role], evaluation: Converter) -> None:
        """So that `predict` needs none. An argument that an output depends on is data, whatever its name."""
        for position, example in enumerate(inputs[1:], 1):
            named = example.name in (self._labels or LABEL_NAMES)
            if named and (self._labels or not evaluation.reaches_outputs(position)):
                roles[position] = "target"

    def _outputs(self, training: Traced, seen: Rehearsal) -> list[Example]:
        converter, outputs = training.converter, []
        for name, value, (_, tensor) in zip(
            training.trace.output_names, converter.outputs, seen.leaves, strict=True
        ):
            names = map(converter.sizes.name, value.example.shape)
            outputs.append(Example(name, tensor, {axis: size for axis, size in enumerate(names) if size}))
        return outputs

    def _trace_losses(self, outputs: list[Example], seen: Rehearsal, kinds: list[Targets]) -> list[Traced]:
        """A kind after the first is only a guess, and is dropped if it has faults."""
        traced = [self._trace_loss(outputs, seen, kinds[0])]
        for targets in kinds[1:]:
            trial = self._tracer.for_a_trial()
            apart = Capturer(trial, self._table, self._arguments, self._loss, self._labels)
            with contextlib.suppress(ExportError):
                other = apart._trace_loss(outputs, seen, targets)
                other.converter.program(other.roles)
                if not trial.faults and not other.converter.sizes.pinned:
                    traced.append(replace(other, converter=Converter(other.trace, self._table, trial.faults)))
        return traced

    def _trace_loss(self, outputs: list[Example], seen: Rehearsal, targets: Targets) -> Traced:
        def function(tensors: Sequence[Tensor]) -> Result:
            assert self._loss is not None
            output = seen.structure.fill(tensors[: len(outputs)])
            return Result(loss=self._loss(output, targets, tensors[len(outputs) :]))

        examples = outputs + targets.examples
        roles: list[Role] = ["prediction"] * len(outputs)
        roles += ["target"] * len(targets.examples)
        heard = self._rehearse(function, examples, training=True)
        return self._trace(function, examples, roles, heard, training=True)

    def _capture_joined(self, inputs: list[Example], targets: Targets, structure: str) -> Capture:
        """Each program holds the loss, as when training gives auxiliary outputs that evaluation does not."""
        function, examples = self.with_loss(targets), inputs + targets.examples
        roles: list[Role] = ["data"] * len(inputs)
        roles += ["target"] * len(targets.examples)
        seen = self._rehearse(function, examples, training=True)
        training = self._trace(function, examples, roles, seen, training=True)
        try:
            seen = self._tracer.rehearse(function, examples, training=False)
        except Exception:
            self.remarks.append(
                "the loss does not take what the module gives in evaluation mode, where it is NaN"
            )

            def function(tensors: Sequence[Tensor]) -> Result:
                return Result(self.forward(tensors[: len(inputs)]).output, torch.full((), torch.nan))

            seen = self._rehearse(function, examples, training=False)
        evaluation = self._trace(function, examples, roles, seen, training=False)
        return Capture(training, evaluation, structure, targets=targets)


def signature(seen: Rehearsal) -> object:
    return [(path, tensor.dtype, tensor.shape) for path, tensor in seen.leaves]
