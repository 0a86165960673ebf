"""Running a function of tensors, for real and under `torch.export`."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .borrow import borrowed
from .draws import DRAW_ADVICE, PythonDraws
from .examples import Example
from .gradients import functions_examined, functions_rewritten
from .modes import BRANCH_ADVICE, Answers, Float32, Rehearsing, Tracing
from .observers import make_traceable
from .patches import symbolic_len, symbolic_sqrt, without_causal_guess
from .places import Faults, Locator, summary
from .structure import Leaf, Structure, flatten

PREFIX = "net."


class Result(NamedTuple):
    output: Any = ()
    loss: Tensor | None = None


Function = Callable[[Sequence[Tensor]], Result]


@dataclass
class Rehearsal:
    leaves: list[Leaf]
    structure: Structure
    has_loss: bool
    answers: Answers
    requires_grad: dict[str, bool]  # by path, of the parameters that the function left with another setting


@dataclass
class Trace:
    """The program gives the outputs, then the loss if there is one, then the new values of `assigned`."""

    program: ExportedProgram
    examples: Sequence[Example]
    output_names: list[str]
    has_loss: bool
    assigned: list[str]


class Root(nn.Module):
    """Gives `torch.export` flat tensors in and out, whatever the user's module takes and gives."""

    def __init__(self, net: nn.Module, function: Function, mode: Tracing, assigned: list[str]) -> None:
        super().__init__()
        self.net = net
        self._identities = {path: id(weight) for path, weight in net.named_parameters()}
        # Export puts back copies of the lists that are attributes.
        self._run, self._mode, self._report = function, mode, assigned.extend

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        before = dict(self.net.named_buffers(remove_duplicate=False))
        traced = dict(self.net.named_parameters(remove_duplicate=False))
        self._mode.parameters = {identity: traced[path] for path, identity in self._identities.items()}
        with fx_traceback.preserve_node_meta(), self._mode:
            output, loss = self._run(tensors)
        results = [tensor for _, tensor in flatten(output)[0]] + ([] if loss is None else [loss])
        # PyTorch itself would lose `self.average = ...` in a submodule.
        after = dict(self.net.named_buffers(remove_duplicate=False))
        assigned = [name for name in before if after.get(name, before[name]) is not before[name]]
        self._report(assigned)
        for name in assigned:
            path, _, key = name.rpartition(".")
            self.net.get_submodule(path)._buffers[key] = before[name]
        return (*results, *(after[name] for name in assigned))


class Tracer:
    def __init__(self, net: nn.Module, faults: Faults, draws: PythonDraws | None = None) -> None:
        self.net, self.faults, self.locator = net, faults, Locator(net)
        self._draws = draws or PythonDraws(self.locator)

    def for_a_trial(self) -> "Tracer":
        """One whose faults are kept apart."""
        return Tracer(self.net, Faults(), self._draws)

    def rehearse(self, function: Function, examples: Sequence[Example], *, training: bool) -> Rehearsal:
        """Raises whatever the user's code does."""

        def run() -> Result:
            return function([one.tensor.clone() for one in examples])

        mode = Rehearsing(self.locator, self.faults)
        before = requires_grad_of(self.net)
        with (
            borrowed(self.net, training=training),
            without_causal_guess(),
            functions_examined(self.locator, self.faults),
            self._draws.watched() as random_state,
            mode,
        ):
            undrawn = random_state()
            output, loss = run()
            has_drawn = random_state() != undrawn
            changed = dict(requires_grad_of(self.net).items() - before.items())
        if has_drawn:
            with borrowed(self.net, training=training), Float32():
                for place in self._draws.that_matter(run):
                    self.faults.add("a random number from Python or NumPy", place, DRAW_ADVICE)
        leaves, structure = flatten(output)
        leaves = [(path, tensor.detach()) for path, tensor in leaves]
        return Rehearsal(leaves, structure, loss is not None, mode.answers, changed)

    def trace(
        self, function: Function, examples: Sequence[Example], seen: Rehearsal, *, training: bool
    ) -> Trace:
        """Raises an ExportError with all the faults so far, if the trace cannot go on."""
        assigned: list[str] = []
        mode = Tracing(self.locator, self.faults, seen.answers)
        shapes = tuple(dict.fromkeys(one.axes, Dim.AUTO) for one in examples)
        try:
            with (
                borrowed(self.net, training=training),
                without_causal_guess(),
                functions_rewritten(self.faults),
                symbolic_len(seen.answers.scopes_using_len.values()),
                symbolic_sqrt(),
                mock.patch("torch.fx.config.do_not_emit_stack_traces", True),
                contextlib.redirect_stderr(io.StringIO()),  # where a failed trace prints its graph
            ):
                make_traceable(self.net)
                root = Root(self.net, function, mode, assigned)
                tensors = tuple(one.tensor.clone() for one in examples)
                program = torch.export.export(root, tensors, dynamic_shapes=(shapes,), strict=False)
        except Exception as error:
            place = self.locator.of_error(error)
            if isinstance(error, GuardOnDataDependentSymNode):
                self.faults.add("a condition or size", place, BRANCH_ADVICE)
            elif not self.faults:
                self.faults.add("torch.export failed", place, summary(error))
            raise self.faults.error() from error
        names = [".".join(path) or "output" for path, _ in seen.leaves]
        names = [f"output_{name}" if name[0].isdigit() else name for name in names]
        return Trace(program, examples, names, seen.has_loss, assigned)


def requires_grad_of(net: nn.Module) -> dict[str, bool]:
    return {path: weight.requires_grad for path, weight in net.named_parameters()}
