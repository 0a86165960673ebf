"""Randomness switched off alike in both engines: each random operator gives a typical value.

A Bernoulli draw gives its mean, which makes dropout and stochastic depth do nothing.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from .sandbox import Float32Mode

# Not the mean, or a learned deviation would get no gradient to compare.
NORMAL = 0.5


def filled(given: dict[str, Any], value: Any) -> Tensor:
    like = given.get("self")
    if like is None:
        return torch.full(given["size"], value, dtype=given.get("dtype"))
    return torch.full_like(like, value, dtype=given.get("dtype"))


def bernoulli(given: dict[str, Any]) -> Tensor:
    chance = given.get("p", given["self"])
    mean = torch.zeros_like(given["self"]) + (chance.detach() if isinstance(chance, Tensor) else chance)
    return mean.to(given["self"].dtype)


def normal(given: dict[str, Any]) -> Tensor:
    value = given["mean"] + NORMAL * given["std"]
    return value.detach() if isinstance(value, Tensor) else filled(given, value)


def integers(given: dict[str, Any]) -> Tensor:
    return filled(
        given if "self" in given else given | {"dtype": given.get("dtype") or torch.int64},
        given.get("low", 0),
    )


def leaky(given: dict[str, Any]) -> Tensor:
    return functional.leaky_relu(given["self"], (given["lower"] + given["upper"]) / 2)


SUBSTITUTES: dict[str, Callable[[dict[str, Any]], Any]] = {
    "bernoulli": bernoulli,
    "exponential": lambda given: filled(given, 1 / given["lambd"]),
    "multinomial": lambda given: given["self"].topk(given["num_samples"]).indices,
    "native_dropout": lambda given: (
        given["input"].clone(),
        torch.ones_like(given["input"], dtype=torch.bool),
    ),
    "normal": normal,
    "rand": lambda given: filled(given, 0.5),
    "randint": integers,
    "randn": lambda given: filled(given, NORMAL),
    "randperm": lambda given: torch.arange(given["n"], dtype=given.get("dtype")),
    "rrelu": leaky,
    "uniform": lambda given: filled(given, (given["from"] + given["to"]) / 2),
}


def substitute(op: Any) -> Callable[..., Any] | None:
    """What takes the place of an operator, if it is random."""
    name = op.overloadpacket.__name__
    compute = SUBSTITUTES.get(name.removesuffix("_").removesuffix("_like"))
    if compute is None or op.namespace != "aten":
        return None

    def run(*args: Any, **kwargs: Any) -> Any:
        parameters = op._schema.arguments
        given = {
            one.name: one.default_value
            for one in parameters
            if one.has_default_value() and one.name != "dtype"
        }
        value = compute(given | dict(zip((one.name for one in parameters), args, strict=False)) | kwargs)
        return args[0].copy_(value) if name.endswith("_") else value

    return run


def is_random(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags


class DeterministicDispatchMode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.still_random: set[str] = set()

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.aten.native_batch_norm_backward.default:
            # PyTorch 2.15 gets this wrong for a batch of one whose gradient has its channels last.
            args = [*(one.clone(memory_format=torch.contiguous_format) for one in args[:2]), *args[2:]]
        replacement = substitute(func) if is_random(func) else None
        # Attention and recurrent kernels are marked as random, but come here only without dropout.
        if (
            replacement is None
            and is_random(func)
            and not any(part in str(func) for part in ("attention", "rrelu"))
        ):
            self.still_random.add(str(func))
        return (replacement or func)(*args, **(kwargs or {}))


class DeterministicFunctionMode(Float32Mode):
    """For those that the mean of a draw does not switch off."""

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "").removesuffix("_")
        if name in ("alpha_dropout", "feature_alpha_dropout"):
            return args[0]
        if name == "rrelu":
            args, kwargs = args[:3], kwargs | {"training": False}
        return func(*args, **kwargs)
