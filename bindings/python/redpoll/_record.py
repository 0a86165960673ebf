"""A model as plain data, mirroring `Program` and `Model` in src/engine/model. Private, without PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array, as_array
from ._model import Model


@dataclass(frozen=True)
class Symbol:
    name: str
    example: int
    min: int = 1
    max: int = _core.MAX_ELEMENTS


@dataclass(frozen=True)
class Size:
    """`constant + scale * symbols[symbol]`."""

    symbol: int
    scale: int = 1
    constant: int = 0


@dataclass(frozen=True)
class Spec:
    dtype: str  # PyTorch's name, such as "float32"
    shape: tuple[int | Size, ...]


@dataclass(frozen=True)
class Ref:
    """A value of the program. Inputs and operations together define 0, 1, 2 and so on, each once."""

    index: int


@dataclass(frozen=True)
class DType:
    name: str


Argument: TypeAlias = "bool | int | float | str | DType | Ref | list[Argument] | None"
NamedArguments: TypeAlias = "list[tuple[str, Argument]]"


@dataclass(frozen=True)
class Operation:
    op: str  # as "aten.add.Tensor" or "operator.mul"
    arguments: NamedArguments  # positional ones first, named ""
    results: list[Ref]
    module: str = ""
    source: str = ""


@dataclass(frozen=True)
class ProgramInput:
    role: Literal["data", "target", "state", "prediction"]
    name: str
    value: Ref
    spec: Spec


@dataclass(frozen=True)
class ProgramOutput:
    role: Literal["output", "loss", "gradient", "state_update"]
    name: str
    value: Ref
    spec: Spec


@dataclass
class Program:
    symbols: list[Symbol] = field(default_factory=list)
    inputs: list[ProgramInput] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    outputs: list[ProgramOutput] = field(default_factory=list)


@dataclass
class State:
    name: str
    value: Array
    kind: Literal["parameter", "buffer", "transient", "constant"] = "parameter"
    trainable: bool = False
    aliases: list[str] = field(default_factory=list)


@dataclass
class Record:
    name: str
    training: Program
    state: list[State] = field(default_factory=list)
    evaluation: Program | None = None
    losses: list[Program] = field(default_factory=list)  # one for each kind of target, the usual one first
    metadata: dict[str, str] = field(default_factory=dict)
    loss_name: str = ""  # of a loss that the engine has built in
    trainable: list[str] | None = None  # patterns, in place of each state's own setting


@dataclass
class Storage:
    """Where a model's large weights come from, and how it stores the frozen ones."""

    # PyTorch's dense tensors of any float type, by name, in place of those states' values.
    lent: dict[str, object] = field(default_factory=dict)
    frozen: str = "float32"
    base_of: _core.Model | None = None  # a model whose base it shares, whatever `frozen` says
    progress: Callable[[int, int], None] = lambda done, total: None  # of the reduction, in elements


def build(record: Record, storage: Storage | None = None) -> Model:
    """Copies and validates the record. Whether its operators can run is found when a trainer is made."""
    storage = storage or Storage()
    arrays = {
        state.name: np.empty(0) if state.name in storage.lent else as_array(state.name, state.value)
        for state in record.state
    }
    return Model(_core.model_from_record(record, arrays, storage))
