"""One ATen call's arguments, as those of a record's operation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._record import Argument, DType, NamedArguments

ELEMENT_TYPES = frozenset(
    ["float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
)
INT64 = torch.iinfo(torch.int64)


def dtype_name(dtype: torch.dtype) -> str:
    """Every float is computed in float32, and so is recorded as that."""
    name = str(dtype).removeprefix("torch.")
    if name not in ELEMENT_TYPES:
        raise NotImplementedError(f"element type {name} is not supported")
    return "float32" if dtype.is_floating_point else name


def record_arguments(
    args: Sequence[Any], kwargs: Mapping[str, Any], refer: Callable[[Any], Argument]
) -> NamedArguments:
    """`refer` is asked for whatever is not plain data, such as a tensor, and gives its `Ref`.

    Raises NotImplementedError for an argument that a record cannot hold.
    """

    def convert(given: Any) -> Argument:
        if given is None or isinstance(given, torch.device | torch.layout | torch.memory_format):
            return None
        if isinstance(given, bool | str):
            return given
        if isinstance(given, int):
            return int(given) if INT64.min <= given <= INT64.max else float(given)
        if isinstance(given, float):
            return float(given)
        if isinstance(given, torch.dtype):
            return DType(dtype_name(given))
        if isinstance(given, list | tuple):
            return [convert(item) for item in given]
        if isinstance(given, complex | torch.Generator):
            raise NotImplementedError(f"an argument of type {type(given).__name__} is not supported")
        return refer(given)

    return [("", convert(given)) for given in args] + [(name, convert(kwargs[name])) for name in kwargs]
