"""A caller's own metrics, as the extension calls them."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ._arguments import as_text, wrong_type
from ._arrays import Array
from ._outputs import output_builder
from ._round import Round

Metric: TypeAlias = Callable[[Any, Any], Any]


class Metrics:
    """The functions by name. They are sorted, so that a stored run does not depend on a dict's order."""

    def __init__(self, given: object) -> None:
        if not isinstance(given, Mapping):
            raise wrong_type("metrics", "a dict from names to functions", given)
        functions = {as_text("a key of metrics", name): function for name, function in given.items()}
        for name, function in functions.items():
            if not callable(function):
                raise wrong_type(f"the metric {name!r}", "a function of outputs and targets", function)
            if hasattr(Round, name):
                raise ValueError(f"the metric {name!r} has a built-in name; choose another")
        self._functions: dict[str, Metric] = dict(sorted(functions.items()))
        self.names = list(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def job_keys(self) -> dict[str, Any]:
        return {"evaluation.metrics": self.names} if self else {}

    def __call__(self, structure: str, outputs: list[Array | None], targets: list[Array]) -> list[float]:
        as_output: Callable[[list[Any]], Any] = output_builder(structure)
        values = []
        for position, (name, function) in enumerate(self._functions.items(), 1):
            # A function may change its arrays, so all but the last get copies.
            take: Callable[[list[Any]], list[Any]] = list if position == len(self) else copies
            values.append(as_value(name, function(as_output(take(outputs)), as_target(take(targets)))))
        return values


def copies(arrays: list[Array | None]) -> list[Array | None]:
    return [None if array is None else array.copy() for array in arrays]


def as_target(arrays: list[Array]) -> Array | tuple[Array, ...] | None:
    return arrays[0] if len(arrays) == 1 else tuple(arrays) or None


def as_value(name: str, given: Any) -> float:
    value = given.item() if getattr(given, "shape", None) == () else given
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise wrong_type(f"what the metric {name!r} returns", "a number", given)
    return float(value)
