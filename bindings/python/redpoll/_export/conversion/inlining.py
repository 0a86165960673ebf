"""Inlines an exported graph into one list of calls.

An operator that the engine lacks is decomposed by PyTorch's own rules. If none serves it stays in the list,
and the converter reports it.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from ... import _core
from ..determinism import substitute
from ..diagnostics import Location
from ..tracing.custom_ops import ORIGINALS
from .dataflow import Call, Value, operator_name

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
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@dataclass(frozen=True)
class Scope:
    """What the calls of an inlined graph inherit from the call that it replaces."""

    location: Location = field(default_factory=Location)
    passes_gradients: bool = True
    decomposing: frozenset[Any] = frozenset()

    def of(self, node: fx.Node) -> "Scope":
        marks = node.meta.get("custom", {})
        if self.decomposing or "location" not in marks:
            return self
        return Scope(Location(*marks["location"]), marks["passes_gradients"])


class Inliner:
    """`deterministic` replaces random operators, for a comparison with PyTorch."""

    def __init__(self, *, deterministic: bool) -> None:
        self.calls: list[Call] = []
        self.met_randomness = False
        self._deterministic = deterministic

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
        if any(part in name for part in NO_EFFECT) or (example is None and not isinstance(op, OpOverload)):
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
        replacement = substitute(op) if self._deterministic else None
        if replacement is None and (is_supported(str(op)) or op in scope.decomposing):
            return None
        inner = Scope(scope.location, scope.passes_gradients, scope.decomposing | {op})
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
        self.calls.append(Call(op, args, kwargs, results, scope.location))
        return results if several else next(iter(results), None)


def works_in_place(op: Any) -> bool:
    parameters = op._schema.arguments if isinstance(op, OpOverload) else []
    return bool(parameters) and parameters[0].alias_info is not None and parameters[0].alias_info.is_write


known_operators = functools.cache(_core.operators)


@functools.cache
def is_supported(name: str) -> bool:
    operators = known_operators()
    return name in operators or name.replace("_.", ".", 1) in operators


def rules_for(op: Any) -> Iterator[Callable[..., Any]]:
    """Autograd's own definition comes first, since its gradient is PyTorch's."""
    name = op.overloadpacket.__name__
    if [one.name for one in op._schema.arguments if one.is_out] == ["out"]:
        yield lambda *args, out, **kwargs: out.copy_(op.overloadpacket(*args, **kwargs))
    if op.has_kernel_for_dispatch_key(COMPOSITE):
        yield op.decompose
    if op in decomposition_table:
        yield decomposition_table[op]
    if op.namespace == "prims":
        if name == "convert_element_type":
            yield lambda tensor, dtype: tensor.to(dtype)
        elif torch.Tag.pointwise in getattr(
            getattr(getattr(torch.ops.aten, name, None), "default", None), "tags", ()
        ):
            yield getattr(torch.ops.aten, name)
    elif name.endswith("_") and hasattr(torch.ops.aten, name[:-1]):
        pure = getattr(torch.ops.aten, name[:-1])
        yield lambda tensor, *args, **kwargs: tensor.copy_(pure(tensor.clone(), *args, **kwargs))


def traced(rule: Callable[..., Any], node: fx.Node) -> tuple[fx.GraphModule, list[fx.Node]]:
    """The graph of `rule` on the node's arguments, and the nodes that its inputs stand for."""
    inputs = node.all_input_nodes

    def run(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), given.__getitem__)
        result = rule(*args, **kwargs)
        if result is NotImplemented:
            raise NotImplementedError
        return result

    values = [one.meta["val"] for one in inputs]
    examples: list[Any] = pytree.tree_leaves([node.meta["val"], values])
    with next(one.fake_mode for one in examples if isinstance(one, FakeTensor)), enable_python_dispatcher():
        values = [value.detach() if isinstance(value, Tensor) else value for value in values]
        return make_fx(run, pre_dispatch=True)(*values), inputs
