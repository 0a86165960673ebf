"""One operator that the engine lacks, written in others by PyTorch's own rules."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from .. import _core

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@functools.cache
def is_supported(name: str) -> bool:
    operators = known_operators()
    return name in operators or name.replace("_.", ".", 1) in operators


known_operators = functools.cache(_core.operators)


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
