"""A graph as a list of calls, and dead-code elimination that allows for views and changes in place."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from ..diagnostics import Location

# Their schemas do not say that they write.
RUNNING_STATISTICS = ("running_mean", "running_var")


@dataclass(eq=False)
class Value:
    """A tensor or a number, with PyTorch's fake tensor or symbolic number as its `example`."""

    example: Any
    constant: Tensor | None = None
    read_from_tensor: bool = False  # a number, which is carried as a tensor


@dataclass(eq=False)
class Call:
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: list[Value]
    location: Location

    @property
    def name(self) -> str:
        return operator_name(self.op)

    @property
    def inputs(self) -> list[Value]:
        return [one for one in pytree.tree_leaves((self.args, self.kwargs)) if isinstance(one, Value)]


def operator_name(op: Any) -> str:
    if isinstance(op, OpOverload):
        return str(op)
    if isinstance(op, torch._ops.HigherOrderOperator):
        return f"torch.{op.__name__}"
    return f"operator.{op.__name__.lstrip('_')}"


class Dataflow:
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self._roots: dict[Value, Value] = {}
        for call in calls:
            if may_give_a_view(call):
                self._roots |= dict.fromkeys(call.results, self._root(call.args[0]))

    def _root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def written_by(self, call: Call) -> list[Value]:
        if not isinstance(call.op, OpOverload) or not (call.op._schema.is_mutable or "norm" in call.name):
            return []
        parameters = call.op._schema.arguments
        given = dict(zip((one.name for one in parameters), call.args, strict=False)) | call.kwargs
        names = [one.name for one in parameters if one.alias_info is not None and one.alias_info.is_write]
        if given.get("training") or given.get("use_input_stats"):
            names += RUNNING_STATISTICS
        return [self._root(given[name]) for name in names if isinstance(given.get(name), Value)]

    def needed(
        self, results: Iterable[Value], lasting: Collection[Value] = ()
    ) -> tuple[list[Call], set[Value]]:
        """The calls and values behind these results, and behind any change to the `lasting` values."""
        values = set(results)
        values |= {self._root(value) for value in values}
        calls = []
        for call in reversed(self._calls):
            changes = any(root in values or root in lasting for root in self.written_by(call))
            if changes or not values.isdisjoint(call.results):
                calls.append(call)
                inputs = call.inputs
                values.update(inputs, map(self._root, inputs))
        return calls[::-1], values


def may_give_a_view(call: Call) -> bool:
    if not isinstance(call.op, OpOverload) or not call.args or not isinstance(call.args[0], Value):
        return False
    return call.op._schema.arguments[0].alias_info is not None
