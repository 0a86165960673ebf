"""A trace as a program of the record."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from ..._record import Operation, Program, ProgramInput, ProgramOutput, Ref, Spec, State
from ..arguments import dtype_name, record_arguments
from ..diagnostics import Faults, Location
from ..tracing.tracer import PREFIX, Trace
from .dataflow import Call, Dataflow, Value
from .inlining import Inliner, Scope, is_supported
from .state import StateTable
from .symbolic_shapes import Sizes

Role = Literal["data", "target", "prediction"]
SHAPE_ADVICE = (
    "the shape of its result depends on data, which cannot be exported; keep every element, and weigh them "
    "with a mask or torch.where"
)
CONTROL_ADVICE = (
    "control flow that depends on data cannot be exported; compute both sides and use torch.where"
)


class Converter:
    """Gives one program. `complete` then says whether that can be lowered, in spite of any faults."""

    def __init__(
        self, trace: Trace, table: StateTable, faults: Faults, *, deterministic: bool = False
    ) -> None:
        self._trace, self._table, self._faults = trace, table, faults
        self._program = Program()
        self._refs: dict[Value, Ref] = {}
        self._paths: dict[Value, str] = {}
        self._states: dict[str, Ref] = {}
        self._count = 0
        self._unknown: set[Value] = set()
        self.complete = True

        self._inputs: list[Value] = []
        inliner = Inliner(deterministic=deterministic)
        self._results = list(inliner.inline(trace.program.graph_module, self._placeholders(), Scope()))
        self.is_random = inliner.met_randomness
        self._take_sizes_from_first_input(inliner.calls)
        self._flow = Dataflow(inliner.calls)
        self.sizes = Sizes(trace.examples, [value.example for value in self._inputs])

    def _placeholders(self) -> list[Value]:
        exported, values = self._trace.program, []
        nodes = exported.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, exported.graph_signature.input_specs, strict=True):
            value = Value(node.meta["val"])
            if spec.kind == InputKind.USER_INPUT:
                self._inputs.append(value)
            elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
                self._paths[value] = str(spec.target).removeprefix(PREFIX)
            else:
                value.constant = exported.constants[str(spec.target)]
            values.append(value)
        return values

    def _take_sizes_from_first_input(self, calls: Sequence[Call]) -> None:
        """PyTorch reads a size from any input that has it, which could make outputs depend on the labels."""
        sources: dict[Any, tuple[Value, int]] = {}
        for value in self._inputs:
            for axis, size in enumerate(value.example.shape):
                if isinstance(size, torch.SymInt):
                    sources.setdefault(size.node.expr, (value, axis))
        for call in calls:
            if call.op is torch.ops.aten.sym_size.int and call.args[0] in self._inputs:
                size = call.args[0].example.shape[call.args[1]]
                if isinstance(size, torch.SymInt):
                    call.args = sources[size.node.expr]

    @property
    def outputs(self) -> list[Value]:
        return self._results[: len(self._trace.output_names)]

    def reaches_outputs(self, position: int) -> bool:
        return self._inputs[position] in self._flow.needed(self.outputs)[1]

    def program(self, roles: Sequence[Role]) -> Program:
        trace, program = self._trace, self._program
        for value, example, role in zip(self._inputs, trace.examples, roles, strict=True):
            self._refs[value] = self._new_ref()
            program.inputs.append(ProgramInput(role, example.name, self._refs[value], self._spec(value)))
        count = len(trace.output_names) + trace.has_loss
        updates, calls = self._updates(self._results[:count], self._results[count:])
        for call in calls:
            self._add(call)
        for name, value in zip(trace.output_names, self._results, strict=False):
            program.outputs.append(ProgramOutput("output", name, self._refer(value), self._spec(value)))
        if trace.has_loss:
            loss = self._results[count - 1]
            program.outputs.append(ProgramOutput("loss", "loss", self._refer(loss), self._spec(loss)))
        for path, value in updates.items():
            self._add_update(self._table.at(path), value)
        program.symbols = self.sizes.symbols
        return program

    def _updates(self, results: list[Value], assigned: list[Value]) -> tuple[dict[str, Value], list[Call]]:
        """An attribute that is assigned but never read, as weight norm's is, is no state."""
        waiting = dict(zip(self._trace.assigned, assigned, strict=True))
        updates = {path: waiting.pop(path) for path in list(waiting) if self._table.is_saved(path)}
        while True:
            calls, needed = self._flow.needed([*results, *updates.values()], lasting=self._paths.keys())
            read = [path for value, path in self._paths.items() if value in needed and path in waiting]
            if not read:
                return updates, calls
            updates |= {path: waiting.pop(path) for path in dict.fromkeys(read)}

    def _add_update(self, state: State, value: Value) -> None:
        spec = self._spec(value)
        if spec.shape != state.value.shape:
            why = f"the forward pass changes its shape from {list(state.value.shape)}; it must keep one"
            self._faults.add(f"the tensor {state.name!r}", Location(), why)
            return
        self._table.written.add(state.name)
        self._state_ref(state)
        self._program.outputs.append(
            ProgramOutput("state_update", state.name, self._refer(value), spec_of(state))
        )

    def _add(self, call: Call) -> None:
        if self._unknown.isdisjoint(call.inputs):  # else its cause is reported already
            try:
                return self._add_operation(call)
            except NotImplementedError as error:
                self._faults.add(call.name, call.location, str(error))
        for value in call.results:
            self._add_placeholder(value)

    def _add_operation(self, call: Call) -> None:
        if any(has_unknown_shape(value) for value in call.results):
            raise NotImplementedError(SHAPE_ADVICE)
        if not is_supported(call.name):
            control = isinstance(call.op, torch._ops.HigherOrderOperator)
            raise NotImplementedError(CONTROL_ADVICE if control else "this operator is not supported")
        for value in call.results:
            if isinstance(value.example, Tensor):
                dtype_name(value.example.dtype)
        arguments = record_arguments(call.args, call.kwargs, self._refer)
        self._table.written.update(
            self._table.at(self._paths[root]).name
            for root in self._flow.written_by(call)
            if root in self._paths
        )
        self._refs |= {value: self._new_ref() for value in call.results}
        results = [self._refs[value] for value in call.results]
        self._program.operations.append(
            Operation(call.name, arguments, results, call.location.module, call.location.source)
        )

    def _add_placeholder(self, value: Value) -> None:
        """Zeros in place of a faulty call's result, so that the engine can look for further faults."""
        self._refs[value] = self._new_ref()
        example = value.example
        if not isinstance(example, Tensor) or has_unknown_shape(value) or example.is_complex():
            self._unknown.add(value)
            self.complete = False
            return
        shape = [self.sizes.example(size) for size in example.shape]
        dtype = example.dtype if example.dtype in (torch.bool, torch.float32) else torch.int64
        arguments = record_arguments([shape, 0], {"dtype": dtype}, self._refer)
        self._program.operations.append(Operation("aten.full.default", arguments, [self._refs[value]]))

    def _new_ref(self) -> Ref:
        self._count += 1
        return Ref(self._count - 1)

    def _refer(self, value: Any) -> Ref:
        if not isinstance(value, Value):
            raise NotImplementedError(f"an argument of type {type(value).__name__} is not supported")
        if value in self._paths:
            return self._state_ref(self._table.at(self._paths[value]))
        if value.constant is not None:
            return self._state_ref(self._table.constant(value.constant))
        return self._refs[value]

    def _state_ref(self, state: State) -> Ref:
        if state.name not in self._states:
            self._states[state.name] = self._new_ref()
            self._program.inputs.append(
                ProgramInput("state", state.name, self._states[state.name], spec_of(state))
            )
        return self._states[state.name]

    def _spec(self, value: Value) -> Spec:
        if value in self._unknown:
            return Spec("float32", ())
        return Spec(dtype_name(value.example.dtype), tuple(map(self.sizes.size, value.example.shape)))


def spec_of(state: State) -> Spec:
    return Spec(state.value.dtype.name, state.value.shape)


def has_unknown_shape(value: Value) -> bool:
    return isinstance(value.example, Tensor) and has_free_unbacked_symbols(tuple(value.example.shape))
