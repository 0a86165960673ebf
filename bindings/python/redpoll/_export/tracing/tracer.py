"""Running a function of tensors, first eagerly and then under `torch.export`."""

import contextlib
import gc
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ..diagnostics import Faults, Locator, summary
from ..sandbox import Float32Mode, sandboxed, without_causal_guess
from ..signature.examples import Example, Function, Result
from ..signature.pytree import Leaf, Structure, flatten
from .autograd_functions import checked_autograd_functions, rewritten_autograd_functions
from .modes import BRANCH_ADVICE, EagerMode, PythonValues, TracingMode
from .quantization import make_traceable
from .random_numbers import DRAW_ADVICE, PythonDraws

PREFIX = "net."


@dataclass
class EagerRun:
    """A run of a function on real tensors, and what it showed. A trace repeats it."""

    function: Function
    examples: Sequence[Example]
    training: bool
    leaves: list[Leaf]
    structure: Structure
    has_loss: bool
    values: PythonValues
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

    def __init__(self, net: nn.Module, function: Function, mode: TracingMode, assigned: list[str]) -> None:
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

    def with_own_faults(self) -> "Tracer":
        """For a trial, whose faults must not fail the export."""
        return Tracer(self.net, Faults(), self._draws)

    def run_eagerly(self, function: Function, examples: Sequence[Example], *, training: bool) -> EagerRun:
        """Raises whatever the user's code does."""

        def run() -> Result:
            return function([one.tensor.clone() for one in examples])

        mode = EagerMode(self.locator, self.faults)
        before = requires_grad_of(self.net)
        with (
            sandboxed(self.net, training=training),
            without_causal_guess(),
            checked_autograd_functions(self.locator, self.faults),
            self._draws.watched() as random_state,
            mode,
        ):
            undrawn = random_state()
            output, loss = run()
            has_drawn = random_state() != undrawn
            changed = dict(requires_grad_of(self.net).items() - before.items())
        if has_drawn:
            with sandboxed(self.net, training=training), Float32Mode():
                for location in self._draws.influential_draws(run):
                    self.faults.add("a random number from Python or NumPy", location, DRAW_ADVICE)
        leaves, structure = flatten(output)
        leaves = [(path, tensor.detach()) for path, tensor in leaves]
        return EagerRun(
            function, examples, training, leaves, structure, loss is not None, mode.values, changed
        )

    def trace(self, eager: EagerRun) -> Trace:
        """Raises an ExportError with all the faults so far, if the trace cannot go on."""
        assigned: list[str] = []
        mode = TracingMode(self.locator, self.faults, eager.values)
        shapes = tuple(dict.fromkeys(one.axes, Dim.AUTO) for one in eager.examples)
        try:
            with (
                sandboxed(self.net, training=eager.training, large_weights="unread"),
                without_causal_guess(),
                rewritten_autograd_functions(self.faults),
                symbolic_len(eager.values.scopes_using_len.values()),
                symbolic_sqrt(),
                without_collection(),
                mock.patch("torch.fx.config.do_not_emit_stack_traces", True),
                contextlib.redirect_stderr(io.StringIO()),  # where a failed trace prints its graph
            ):
                make_traceable(self.net)
                root = Root(self.net, eager.function, mode, assigned)
                tensors = tuple(one.tensor.clone() for one in eager.examples)
                program = torch.export.export(root, tensors, dynamic_shapes=(shapes,), strict=False)
        except Exception as error:
            location = self.locator.of_error(error)
            if isinstance(error, GuardOnDataDependentSymNode):
                self.faults.add("a condition or size", location, BRANCH_ADVICE)
            elif not self.faults:
                self.faults.add("torch.export failed", location, summary(error))
            raise self.faults.error() from error
        names = [".".join(path) or "output" for path, _ in eager.leaves]
        names = [f"output_{name}" if name[0].isdigit() else name for name in names]
        return Trace(program, eager.examples, names, eager.has_loss, assigned)


def requires_grad_of(net: nn.Module) -> dict[str, bool]:
    return {path: weight.requires_grad for path, weight in net.named_parameters()}


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """A trace makes millions of objects and little garbage, so the collector's walks would be in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def symbolic_sqrt() -> contextlib.AbstractContextManager[object]:
    """`math.sqrt` must give a plain float, and so would fix any size that it is given."""
    plain = math.sqrt

    def sqrt(value: Any) -> Any:
        return value**0.5 if isinstance(value, torch.SymInt | torch.SymFloat) else plain(value)

    return mock.patch("math.sqrt", sqrt)


@contextlib.contextmanager
def symbolic_len(users: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Python's own `len` must give a plain integer, so `len(x)` would fix the batch."""
    scopes = [scope for scope in users if "len" not in scope]
    try:
        for scope in scopes:
            scope["len"] = lambda value: value.shape[0] if isinstance(value, Tensor) else len(value)
        yield
    finally:
        for scope in scopes:
            scope.pop("len", None)
