"""An exported graph as one list of calls, each of an operator that the engine has or cannot have."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from .decompose import is_supported, rules_for, traced
from .places import Place
from .stand_ins import ORIGINALS
from .steady import substitute

aten = torch.ops.aten
# What Python's arithmetic becomes once one of its numbers was read from a tensor.
TENSOR_ARITHMETIC = {
    operator.add: aten.add.Tensor,
    operator.sub: aten.sub.Tensor,
    operator.mul: aten.mul.Tensor,
    operator.truediv: aten.div.Tensor,
    operator.pow: aten.pow.Tensor_Tensor,
    operator.neg: aten.neg.default,
    torch.sym_float: aten.alias.default,
}
NO_EFFECT = ("_assert", "_functional_assert", "sym_constrain_range", "_record_function", "_print")


@dataclass(eq=False)
class Value:
    """A tensor or a number, with PyTorch's stand-in for it."""

    example: Any
    constant: Tensor | None = None
    read_from_tensor: bool = False  # a number, which is carried as a tensor


@dataclass(eq=False)
class Call:
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: list[Value]
    place: Place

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


@dataclass(frozen=True)
class Scope:
    place: Place = field(default_factory=Place)
    passes_gradients: bool = True
    decomposing: frozenset[Any] = frozenset()

    def of(self, node: fx.Node) -> "Scope":
        marks = node.meta.get("custom", {})
        if self.decomposing or "place" not in marks:
            return self
        return Scope(Place(*marks["place"]), marks["passes_gradients"])


class Flattener:
    """`steady` replaces random operators, for a comparison with PyTorch."""

    def __init__(self, *, steady: bool) -> None:
        self.calls: list[Call] = []
        self.met_randomness = False
        self._steady = steady

    def inline(self, module: Any, inputs: Sequence[Any], scope: Scope) -> Any:
        values: dict[fx.Node, Any] = {}
        remaining = iter(inputs)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                values[node] = Value(found, found) if isinstance(found, Tensor) else found
            elif node.op == "output":
                return fx.node.map_arg(node.args[0], values.__getitem__)
            else:
                values[node] = self._call(node, values, scope.of(node))
        raise AssertionError("a graph ends with its output")

    def _call(self, node: fx.Node, values: dict[fx.Node, Any], scope: Scope) -> Any:
        args: Any = fx.node.map_arg(node.args, values.__getitem__)
        kwargs: Any = dict(fx.node.map_arg(node.kwargs, values.__getitem__))
        op, example = ORIGINALS.get(node.target, node.target), node.meta.get("val")
        name = operator_name(op)
        if op is operator.getitem:
            return args[0][args[1]]
        if name in ("torch.wrap_with_set_grad_enabled", "torch.wrap_with_autocast"):
            body = next(index for index, one in enumerate(args) if isinstance(one, fx.GraphModule))
            if name.endswith("grad_enabled"):  # for scripted code, whose calls are not marked
                scope = Scope(passes_gradients=args[0])
            return self.inline(args[body], args[body + 1 :], scope)
        if any(word in name for word in NO_EFFECT) or (example is None and not isinstance(op, OpOverload)):
            return None
        if op in (aten.requires_grad_.default, aten.lift_fresh.default):
            return args[0]
        if op in (aten.item.default, aten._local_scalar_dense.default):
            number = self._emit(
                aten.reshape.default, [self._detached(args[0], scope), []], {}, example, scope
            )
            number.read_from_tensor = True
            return number
        if op in TENSOR_ARITHMETIC and any(isinstance(one, Value) and one.read_from_tensor for one in args):
            number = self._emit(TENSOR_ARITHMETIC[op], args, {}, example, scope)
            number.read_from_tensor = True
            return number
        if op is aten.squeeze.default:  # which would otherwise take the batch too, when that is 1
            ones = [
                axis for axis, size in enumerate(args[0].example.shape) if isinstance(size, int) and size == 1
            ]
            op, args = (aten.squeeze.dims, [args[0], ones]) if ones else (aten.alias.default, args)
        elif isinstance(op, OpOverload) and (found := self._decomposed(node, values, scope)) is not None:
            return found
        if scope.passes_gradients or op is aten.detach.default:
            return self._emit(op, args, kwargs, example, scope)
        stopped, keywords = pytree.tree_map_only(
            Value, lambda value: self._detached(value, scope), (args, kwargs)
        )
        result = self._emit(op, stopped, keywords, example, scope)
        return args[0] if works_in_place(op) else result

    def _decomposed(self, node: fx.Node, values: dict[fx.Node, Any], scope: Scope) -> Any:
        op = ORIGINALS.get(node.target, node.target)
        self.met_randomness |= substitute(op) is not None
        replacement = substitute(op) if self._steady else None
        if replacement is None and (is_supported(str(op)) or op in scope.decomposing):
            return None
        inner = Scope(scope.place, scope.passes_gradients, scope.decomposing | {op})
        for rule in [replacement] if replacement else rules_for(op):
            try:
                graph, inputs = traced(rule, node)
            except Exception:  # a rule may refuse its arguments in any way
                continue
            start = len(self.calls)
            result = self.inline(graph, [values[one] for one in inputs], inner)
            if all(is_supported(call.name) for call in self.calls[start:] if isinstance(call.op, OpOverload)):
                return result
            del self.calls[start:]  # so that the fault names the operator that the user called
        return None

    def _detached(self, value: Value, scope: Scope) -> Value:
        if not isinstance(value.example, Tensor) or not value.example.is_floating_point():
            return value
        detached: Value = self._emit(aten.detach.default, [value], {}, value.example, scope)
        return detached

    def _emit(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], example: Any, scope: Scope) -> Any:
        several = isinstance(example, list | tuple)
        results = [Value(one) for one in (example if several else [] if example is None else [example])]
        self.calls.append(Call(op, args, kwargs, results, scope.place))
        return results if several else next(iter(results), None)


def works_in_place(op: Any) -> bool:
    parameters = op._schema.arguments if isinstance(op, OpOverload) else []
    return bool(parameters) and parameters[0].alias_info is not None and parameters[0].alias_info.is_write
