"""PyTorch's symbolic sizes, as the record's."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor

from ..._record import Size, Symbol
from ..signature.examples import Example

# PyTorch bounds some sizes only because a kernel counts in 16 or 32 bits.
UNBOUNDED = 2**15
LARGEST_TRIED = 64


class Bounds(NamedTuple):
    lowest: int = 1
    highest: int = Symbol.max

    def __and__(self, other: "Bounds") -> "Bounds":
        return Bounds(max(self.lowest, other.lowest), min(self.highest, other.highest))


class Sizes:
    def __init__(self, examples: Sequence[Example], traced: Sequence[Tensor]) -> None:
        self.symbols: list[Symbol] = []
        self.specialized: set[str] = set()  # meant to be free, but fixed by the code
        self._names: dict[Any, Any] = {}
        self._inputs: dict[Any, str] = {}
        self._environment: Any = None
        self._examples: dict[str, int] = {}
        self.bounds: dict[str, Bounds] = {}
        for example, tensor in zip(examples, traced, strict=True):
            for axis, name in example.axes.items():
                self._learn(name, tensor.shape[axis], example.tensor.size(axis))

    def _learn(self, name: str, size: Any, example: int) -> None:
        self._examples[name] = example
        if not isinstance(size, torch.SymInt) or not size.node.expr.free_symbols:
            self.specialized.add(name)
            return
        self._environment, expression = size.node.shape_env, size.node.expr
        if expression.is_Symbol:
            self._names.setdefault(expression, sympy.Symbol(name))
        bounds = self._environment.bound_sympy(expression)
        highest = int(bounds.upper) if bounds.upper < UNBOUNDED else Symbol.max
        self.bounds[name] = self.bounds.get(name, Bounds()) & Bounds(int(bounds.lower), highest)
        self._inputs.setdefault(expression, name)

    def example(self, size: Any) -> int:
        node = getattr(size, "node", None)
        return int(size if node is None else node.hint)

    def name(self, size: Any) -> str | None:
        """Equal sizes have equal names; a fixed one has none."""
        if not isinstance(size, torch.SymInt) or not size.node.expr.free_symbols:
            return None
        expression = size.node.expr
        if expression in self._inputs:
            return self._inputs[expression]
        return str(expression.xreplace(self._names))

    def size(self, size: Any) -> int | Size:
        name = self.name(size)
        if name is None:
            return self.example(size)
        names = [symbol.name for symbol in self.symbols]
        if name not in names:
            example = self.example(size)
            self.symbols.append(Symbol(name, example, min(1, example)))
            names.append(name)
        return Size(names.index(name))

    def first_failing_size(self, name: str) -> int | None:
        """The smallest size within the bounds at which some guard of the trace fails."""
        if self._environment is None or name not in self.bounds:
            return None
        environment, (lowest, highest) = self._environment, self.bounds[name]
        symbols = [symbol for symbol, given in self._inputs.items() if given == name and symbol.is_Symbol]
        others = {symbol: self._examples[given] for symbol, given in self._inputs.items() if given != name}
        asked = itertools.chain(environment.guards, *environment.deferred_runtime_asserts.values())
        guards = {environment.replace(guard.expr) for guard in asked}
        for size in range(max(lowest, 2), min(highest, LARGEST_TRIED) + 1):
            if not all(holds(guard, others | dict.fromkeys(symbols, size)) for guard in guards):
                return size
        return None


def holds(guard: Any, sizes: Mapping[Any, int]) -> bool:
    try:
        return (
            guard.xreplace({symbol: sympy.Integer(size) for symbol, size in sizes.items()}) is not sympy.false
        )
    except (ZeroDivisionError, TypeError, ValueError):
        return False
