"""Export from end to end: choose the free sizes, trace, build the model, and prove it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from .._arguments import as_flag, as_patterns, as_text, wrong_type
from .._exporting import ExportError
from .._model import Model
from .._outputs import STRUCTURE_KEY
from .._record import Program, Record, Symbol, build
from .._trainer import IGNORES_TARGET_KEY, Trainer
from .axes import find_batch, like_inputs, with_named_axes, with_sequence_axis
from .borrow import undisturbed
from .capture import Capture, Capturer, Traced
from .convert import Converter
from .examples import BATCH, Arguments, Example, read_examples, sizes_of, unlike_any
from .gradients import find_backward_hooks
from .losses import Loss, Targets
from .observers import sized_for_channels
from .places import Faults, Place
from .proof import Proof
from .sizes import Bounds
from .state import StateTable
from .targets import NO_TARGET
from .trace import Tracer

NARROW = (torch.int32, torch.int16, torch.int8, torch.uint8)


@dataclass(frozen=True)
class Request:
    """The arguments of `redpoll.export`, unchecked."""

    module: Any
    args: Any
    kwargs: Any
    loss: Any
    target: Any
    trainable: Any
    sequence_axis: Any
    dynamic_axes: Any
    name: Any
    check: Any


def export_model(request: Request) -> tuple[Model, list[str]]:
    """The model, and what the user should be warned of."""
    if not isinstance(request.module, nn.Module):
        raise wrong_type("module", "a torch.nn.Module", request.module)
    for path, module in request.module.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise ExportError(
                f"TorchScript{Place(path)} cannot be exported; use the module that it was made from"
            )
    with undisturbed():
        # What torch.compile wraps is the module itself.
        net = getattr(request.module, "_orig_mod", request.module)
        labels = request.target if request.loss is None else None
        arguments = Arguments(net, request.args, request.kwargs, labels)
        with sized_for_channels(
            net, lambda: arguments.call(net, [one.tensor.clone() for one in arguments.examples])
        ):
            export = Export(request, net, arguments)
            return export.run(), list(dict.fromkeys(export.remarks))


class Export:
    def __init__(self, request: Request, net: nn.Module, arguments: Arguments) -> None:
        self._request, self._net, self._arguments = request, net, arguments
        self._name = type(self._net).__name__ if request.name is None else as_text("name", request.name)
        self._check = as_flag("check", request.check)
        self._patterns = None if request.trainable is None else as_patterns(request.trainable)
        self._loss = None if request.loss is None else Loss(request.loss)
        self._table = StateTable(self._net)
        self._faults = Faults()
        tracer = Tracer(self._net, self._faults)
        self._capturer = Capturer(tracer, self._table, self._arguments, self._loss, self._arguments.labels)
        self.remarks = self._capturer.remarks
        if self._loss is not None and self._loss.has_parameters:
            self.remarks.append(
                "the loss's own parameters stay as they are; to train them, move them into the module"
            )

    def run(self) -> Model:
        find_backward_hooks(self._net, self._faults)
        examples, sizes = self._free_sizes()
        model = self._attempt(examples, sizes)
        if model is None:
            self._remark_fixed(sizes_of(examples)[BATCH])
            examples = [
                replace(one, axes={at: name for at, name in one.axes.items() if name != BATCH})
                for one in examples
            ]
            model = self._attempt(examples, sizes)
        assert model is not None
        return model

    def _remark_fixed(self, size: object) -> None:
        self.remarks.append(
            f"the module's code fixes the batch size, so the model takes only batches of {size}; "
            "write sizes as x.shape[0] or -1, and do not loop over the batch"
        )

    def _free_sizes(self) -> tuple[list[Example], dict[str, int]]:
        """The examples with their free axes, and the sizes to trace at."""
        request, examples, sizes = self._request, self._arguments.examples, {}
        if request.dynamic_axes is not None:
            if request.sequence_axis is not None:
                raise ExportError("give sequence_axis or dynamic_axes, not both")
            examples = with_named_axes(examples, request.dynamic_axes)
        elif found := find_batch(self._net, self._arguments):
            examples, sizes[BATCH] = found
        else:
            self._remark_fixed("the example's size")
        if request.sequence_axis is not None:
            examples = with_sequence_axis(examples, request.sequence_axis)
        for name, size in sizes_of(examples).items():
            # PyTorch would take a size of 1 to be fixed.
            sizes.setdefault(name, size if size > 1 else unlike_any(examples, *sizes.values()))
        return examples, sizes

    def _attempt(self, examples: list[Example], sizes: Mapping[str, int]) -> Model | None:
        """None if the batch turns out to be fixed."""
        inputs = [one.resized(sizes) for one in examples]
        capture = self._capturer.capture(inputs, self._given_targets(examples, sizes))
        programs = [one.converter.program(one.roles) for one in capture.all]
        self._refuse_faults(capture, programs)
        free = sizes_of(examples)
        bounds = self._bounds(capture, programs, inputs)
        if others := [name for name in bounds if bounds[name] is None and name != BATCH]:
            raise ExportError(
                f"the size {others[0]!r} cannot be free, since the module's code loops over it, branches on "
                "it or fixes it; pad the inputs to one length"
            )
        for name, allowed in bounds.items():
            if allowed is None:
                return None
            self._remark_bounds(name, allowed)
            for program in programs:
                program.symbols = [
                    bounded(one, allowed, free[name]) if one.name == name else one for one in program.symbols
                ]
        model = self._build(capture, programs)
        if not self._check:
            self._lower(model)
        return model

    def _bounds(
        self, capture: Capture, programs: Sequence[Program], inputs: list[Example]
    ) -> dict[str, Bounds | None]:
        """Of each free size; None for one that the code fixes. This is where the model is checked."""
        free = sizes_of(inputs)
        if pinned := [name for one in capture.all for name in one.converter.sizes.pinned if name in free]:
            return dict.fromkeys(pinned)
        if not self._check:
            traced = {name: capture.bounds(name) for name in free}
            return {name: one._replace(lowest=1) if one.lowest == 2 else one for name, one in traced.items()}
        steady = self._steady(capture, self._build(capture, programs))
        proof = Proof(self._net, self._capturer, capture, inputs, steady, self.remarks)
        proof.at_example()
        return {name: proof.bounds(name) for name in free}

    def _given_targets(self, examples: list[Example], sizes: Mapping[str, int]) -> Targets | None:
        if self._loss is None or self._request.target is None:
            return None
        targets, structure = read_examples("target", self._request.target)
        targets = [replace(one, name=f"target_{one.name}") if one.name.isdigit() else one for one in targets]
        targets = [
            replace(one, tensor=one.tensor.long()) if one.tensor.dtype in NARROW else one for one in targets
        ]
        return Targets([like_inputs(one, examples).resized(sizes) for one in targets], structure)

    def _remark_bounds(self, name: str, bounds: Bounds) -> None:
        if bounds.lowest > 1:
            self.remarks.append(
                f"the module's code treats a {name} below {bounds.lowest} apart, so the model refuses one"
            )
        if name == BATCH and bounds.highest < Bounds().highest:
            self.remarks.append(
                f"the module's code limits the batch, so the model takes {bounds.highest} at most"
            )

    def _refuse_faults(self, capture: Capture, programs: Sequence[Program]) -> None:
        if not self._faults:
            return
        further = []
        if all(one.converter.complete for one in capture.all):
            try:
                Trainer(self._build(capture, programs))
            except (ValueError, NotImplementedError) as error:
                further = [line.strip() for line in str(error).splitlines()]
        raise self._faults.error(*further)

    def _lower(self, model: Model) -> None:
        try:
            Trainer(model)
        except (ValueError, NotImplementedError) as error:
            raise self._faults.error(str(error)) from None

    def _steady(self, capture: Capture, model: Model) -> Model:
        """The model without randomness."""
        self._lower(model)
        if any(one.converter.is_random for one in capture.all):
            model = self._build(capture, [self._steady_program(one) for one in capture.all])
        return model.without_dropout()

    def _steady_program(self, traced: Traced) -> Program:
        return Converter(traced.trace, self._table, Faults(), steady=True).program(traced.roles)

    def _build(self, capture: Capture, programs: Sequence[Program]) -> Model:
        training, evaluation, *losses = programs
        state = self._table.states_for(programs)
        metadata = {STRUCTURE_KEY: capture.structure}
        if capture.targets is NO_TARGET:
            metadata[IGNORES_TARGET_KEY] = "true"
        try:
            record = Record(
                self._name, training, state, None if evaluation == training else evaluation, losses, metadata
            )
            core = build(record)._core
            if capture.loss_name is not None:
                core = core.with_loss(capture.loss_name)
            return Model(core if self._patterns is None else core.with_trainable(self._patterns))
        except (ValueError, NotImplementedError) as error:
            raise ExportError(str(error)) from None


def bounded(symbol: Symbol, bounds: Bounds, given: int) -> Symbol:
    """The engine lays weights out for the example's size, so that should be the user's, not the trace's."""
    fits = max(bounds.lowest, 2) <= given <= bounds.highest
    return Symbol(symbol.name, given if fits else symbol.example, *bounds)
