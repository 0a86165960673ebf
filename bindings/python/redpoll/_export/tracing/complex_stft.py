"""The complex result of `torch.stft`, traced as two real tensors, since the engine has no complex numbers.

Each complex tensor is still made, so that the user's code sees what it expects. Whatever takes real numbers
out of it takes them from its parts, which leaves the complex operators unused.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .tensor_map import TensorMap, plain_name


class Parts(NamedTuple):
    real: Tensor
    imag: Tensor


TO_REAL: dict[str, Callable[[Parts], Tensor]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "view_as_real": lambda z: torch.stack(z, -1),
    "abs": lambda z: torch.linalg.vector_norm(torch.stack(z), dim=0),  # whose gradient at 0 is 0
    "angle": lambda z: torch.atan2(z.imag, z.real),
}
TO_REAL["absolute"] = TO_REAL["abs"]
# These do the same to each part, if every tensor that they add or join is complex.
PART_BY_PART = (
    *("getitem", "select", "narrow", "reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("permute", "transpose", "swapaxes", "movedim", "T", "mT", "contiguous", "clone", "detach"),
    *("cat", "stack", "sum", "mean", "neg", "add", "sub"),
)
COMPLEX_ADVICE = (
    "it cannot be exported for complex numbers; first take abs(), angle(), real, imag or torch.view_as_real"
)


class ComplexTracker:
    def __init__(self) -> None:
        self._parts: TensorMap[Parts] = TensorMap()

    def concerns(self, name: str, args: list[Any]) -> bool:
        if name == "stft":
            return not args[0].is_complex()
        operands = args[0] if args and type(args[0]) in (list, tuple) else args
        return any(self._parts.get(one) for one in operands)

    def call(
        self, func: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, bool]:
        """The result, and whether it can be exported."""
        name = plain_name(name) if name != "__rdiv__" else name
        if name in TO_REAL and (z := self._parts.get(args[0])):
            return TO_REAL[name](z), True
        given = [self._split(one) for one in args]  # before a call in place outdates the parts
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor) or not result.is_complex():
            return result, name == "stft" or not isinstance(result, Tensor)
        parts = parts_of_result(func, name, given, kwargs)
        if parts is not None:
            self._parts.add(result, parts)
        return result, parts is not None

    def _split(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._split, value))
        return self._parts.get(value) or value


def parts_of_result(
    func: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]
) -> Parts | None:
    """Complex tensors among `args` are given as their parts."""
    if name == "stft":
        return Parts(*func(*args, **kwargs | {"return_complex": False}).unbind(-1))
    leaves = pytree.tree_leaves(args, is_leaf=lambda one: isinstance(one, Parts))
    terms = [one for one in leaves if isinstance(one, Parts)]
    match name, args:
        case "conj", [Parts(real, imag)]:
            return Parts(real, -imag)
        case ("square", [Parts() as z]) | ("pow", [Parts() as z, int() | float()]) if args[1:] in ([], [2]):
            return product(z, z)
        case "mul", [Parts() as a, Parts() as b]:
            return product(a, b)
        case ("mul", [Parts() as z, factor]) | ("mul", [factor, Parts() as z]) if is_real(factor):
            return Parts(z.real * factor, z.imag * factor)
        case "div", [Parts() as z, divisor] if is_real(divisor):
            return Parts(z.real / divisor, z.imag / divisor)
    operands = args[0] if name in ("cat", "stack") else args if name in ("add", "sub") else args[:1]
    if name not in PART_BY_PART or len(terms) != len(operands):
        return None

    def apply(part: int) -> Tensor:
        chosen = pytree.tree_map_only(
            Parts, lambda z: z[part].clone(), args, is_leaf=lambda one: isinstance(one, Parts)
        )
        result: Tensor = func(*chosen, **kwargs)
        return result

    return Parts(apply(0), apply(1))


def product(a: Parts, b: Parts) -> Parts:
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def is_real(value: object) -> bool:
    return not value.is_complex() if isinstance(value, Tensor) else not isinstance(value, complex | Parts)
