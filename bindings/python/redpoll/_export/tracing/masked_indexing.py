"""Elements that are selected by a mask, computed with one by one, and written back under the same mask.

`out[mask] = a[mask] * b[mask]`, as in torchvision's box losses, has shapes that depend on data. Each
selection is therefore traced a second time with all the elements, and the write becomes a `torch.where`. The
selections themselves are then unused. One that is put to any other use stays in the trace, and is refused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .tensor_map import TensorMap, plain_name, version_of


class Selection(NamedTuple):
    whole: Tensor  # right where the mask is true
    mask: Tensor
    mask_version: int

    def is_by(self, mask: object) -> bool:
        return mask is self.mask and version_of(self.mask) == self.mask_version

    @property
    def chosen(self) -> Tensor:
        """The mask, shaped to broadcast against `whole`."""
        return self.mask[(..., *[None] * (self.whole.dim() - self.mask.dim()))]


class Selections:
    def __init__(self) -> None:
        self._selections: TensorMap[Selection] = TensorMap()

    def call(self, func: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        written = self._selections.get(args[2]) if name == "__setitem__" else None
        if written and written.is_by(args[1]) and written.whole.dim() == args[0].dim():
            args[0].copy_(torch.where(written.chosen, written.whole, args[0]))
            return None
        selection = self._result_in_whole(func, name, args, kwargs)
        result = func(*args, **kwargs)
        if selection is not None and isinstance(result, Tensor):
            self._selections.add(result, selection)
        return result

    def _result_in_whole(
        self, func: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]
    ) -> Selection | None:
        if name == "__getitem__" and is_mask(args[1]):
            return Selection(args[0].clone(), args[1], version_of(args[1]))
        tensors = [one for one in (*args, *kwargs.values()) if isinstance(one, Tensor) and one.dim() > 0]
        first = self._selections.get(tensors[0]) if tensors else None
        if first is None or not is_elementwise(name):
            return None
        for other in map(self._selections.get, tensors):
            if other is None or not other.is_by(first.mask) or other.whole.dim() != first.whole.dim():
                return None

        def in_whole(value: Any) -> Any:
            """The other elements become 1 and pass no gradient, which for `x[x > 0].sqrt()` would be NaN."""
            if not isinstance(value, Tensor):
                return value
            selection = self._selections.get(value)
            return torch.where(
                first.chosen, selection.whole if selection else value, torch.ones((), dtype=value.dtype)
            )

        whole = func(*map(in_whole, args), **{key: in_whole(value) for key, value in kwargs.items()})
        return first._replace(whole=whole)


def is_mask(index: object) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool and index.dim() > 0


def is_elementwise(name: str) -> bool:
    operator: Any = getattr(torch.ops.aten, plain_name(name), None)
    overloads = operator.overloads() if hasattr(operator, "overloads") else []
    # These two are elementwise only with two tensors, and reduce a single one.
    return plain_name(name) not in ("max", "min") and any(
        torch.Tag.pointwise in getattr(operator, one).tags for one in overloads
    )
