"""Example arguments: their tensors, the names of those, and which of their axes are free."""

import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..._arguments import wrong_type
from .. import ExportError
from ..arguments import dtype_name
from ..diagnostics import call_user_code
from ..sandbox import plain_copy
from .pytree import Structure, flatten

BATCH = "batch"
SEQUENCE = "sequence"


@dataclass(frozen=True)
class Example:
    name: str
    tensor: Tensor
    axes: Mapping[int, str] = field(default_factory=dict)  # the free ones, with the names of their sizes

    def resized(self, sizes: Mapping[str, int]) -> "Example":
        tensor = self.tensor
        for axis, name in self.axes.items():
            tensor = resized(tensor, axis, sizes.get(name, tensor.size(axis)))
        return replace(self, tensor=tensor)

    def __str__(self) -> str:
        shape = (self.axes.get(axis, str(size)) for axis, size in enumerate(self.tensor.shape))
        return f"{dtype_name(self.tensor.dtype)}[{', '.join(shape)}]"


class Result(NamedTuple):
    """Of a `Function`: the forward pass, the loss or both, with flat tensors as its inputs."""

    output: Any = ()
    loss: Tensor | None = None


Function = Callable[[Sequence[Tensor]], Result]


def resized(tensor: Tensor, axis: int, size: int) -> Tensor:
    """Repeats or drops slices along the axis.

    They keep their order, since offsets such as EmbeddingBag's must rise. Repeats of floats are rolled, since
    equal examples would give batch norm a variance of zero.
    """
    sources = [index * tensor.size(axis) // size for index in range(size)]
    chosen = [tensor.select(axis, source) for source in sources]
    if tensor.is_floating_point() and tensor.dim() > 1:
        chosen = [one.roll(index - sources.index(sources[index])) for index, one in enumerate(chosen)]
    return torch.stack(chosen, axis)


def sizes_of(examples: Sequence[Example]) -> dict[str, int]:
    return {name: one.tensor.size(axis) for one in reversed(examples) for axis, name in one.axes.items()}


def distinct_size(examples: Sequence[Example], *also: int) -> int:
    """A small size that no coincidence can confuse with another."""
    taken = {size for one in examples for size in one.tensor.shape} | set(also)
    return next(size for size in range(4, len(taken) + 5) if size not in taken)


def least_size(examples: Sequence[Example], *also: int) -> int:
    """The same for a large module, where each further example costs seconds."""
    taken = {size for one in examples for axis, size in enumerate(one.tensor.shape) if axis not in one.axes}
    return next(size for size in itertools.count(2) if size not in taken and size not in also)


def read_examples(argument: str, given: object) -> tuple[list[Example], Structure]:
    """The tensors in nested arguments, each named by its own key where that is unambiguous."""
    leaves, structure = flatten(given, arrays=True)
    keys = [".".join(path) or argument for path, _ in leaves]
    last = [
        path[-1] if path and not path[-1].isdigit() else key
        for (path, _), key in zip(leaves, keys, strict=True)
    ]
    counts = Counter(last)
    names = [short if counts[short] == 1 else key for short, key in zip(last, keys, strict=True)]
    pairs = zip(names, leaves, strict=True)
    return [Example(name, as_tensor(f"{argument} {name!r}", leaf)) for name, (_, leaf) in pairs], structure


def as_tensor(what: str, given: Any) -> Tensor:
    try:
        tensor = torch.tensor(given.copy()) if isinstance(given, np.ndarray) else given
        dtype_name(tensor.dtype)
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
            raise TypeError("it is not a dense tensor")
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ExportError(f"{what} cannot be used: {error}") from error
    if tensor.numel() == 0:
        raise ExportError(f"{what} should not be empty, but has shape {list(tensor.shape)}")
    return plain_copy(tensor).contiguous()


class Arguments:
    """How `forward` is called. Whatever is not a tensor is fixed at export."""

    def __init__(
        self, net: nn.Module, args: object, kwargs: Mapping[str, Any] | None, labels: object
    ) -> None:
        """`labels` are further arguments, for a module that computes its own loss."""
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise wrong_type("kwargs", "a dict by name", kwargs)
        keywords = dict(kwargs or {})
        if isinstance(args, Tensor | np.ndarray):
            args = (args,)
        elif isinstance(args, Mapping):
            args, keywords = (
                ((), {**args, **keywords}) if takes(net, {**args, **keywords}) else ((args,), keywords)
            )
        elif not isinstance(args, tuple | list):
            raise wrong_type("args", "a tuple of example inputs, a dict of them or a tensor", args)
        assert isinstance(args, tuple | list)
        unlabelled = len(flatten((args, keywords), arrays=True)[0])
        if isinstance(labels, Mapping):
            keywords |= labels
        elif labels is not None and takes_labels(net):
            keywords["labels"] = labels
        elif labels is not None:
            free = (
                name
                for name in itertools.islice(positional_names(net), len(args), None)
                if name not in keywords
            )
            more = labels if isinstance(labels, tuple) else (labels,)
            args, keywords = (
                (args, keywords | dict(zip(free, more, strict=False))) if keywords else ((*args, *more), {})
            )
        self._positional = len(args)
        named = dict(zip(positional_names(net), args, strict=False))
        if twice := named.keys() & keywords.keys():
            raise ExportError(f"the input {min(twice)!r} is given both by position and by name")
        self.examples, self._structure = read_examples("input", named | keywords)
        if not self.examples:
            raise ExportError("the example inputs should hold at least one tensor, but hold none")
        self.labels = [one.name for one in self.examples[unlabelled:]]

    def call(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
        items = list(self._structure.fill(tensors).items())
        positional = [value for _, value in items[: self._positional]]
        return call_user_code(function, *positional, **dict(items[self._positional :]))


def signature_of(net: nn.Module) -> inspect.Signature:
    try:
        return inspect.signature(net.forward)
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def takes_labels(net: nn.Module) -> bool:
    """A peft model without a task type passes any argument on to its base model."""
    modules = [net, net.get_base_model()] if hasattr(type(net), "get_base_model") else [net]  # type: ignore[operator]
    return any("labels" in signature_of(one).parameters for one in modules)


def takes(net: nn.Module, keywords: Mapping[str, Any]) -> bool:
    try:
        signature_of(net).bind(**keywords)
    except TypeError:
        return False
    return True


def positional_names(net: nn.Module) -> Iterator[str]:
    parameters = signature_of(net).parameters.values()
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    yield from names
    yield from (f"input_{position}" for position in itertools.count(len(names)))
