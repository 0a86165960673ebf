"""Nested arguments and outputs, taken apart into tensors and put together again.

Unlike PyTorch's own pytree, this opens any dataclass, mapping or namespace without its being registered.
"""

import copy
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from ..._outputs import Outputs

Path = tuple[str, ...]
Leaf = tuple[Path, Any]


@dataclasses.dataclass(frozen=True)
class Structure:
    """A container with its `children`, a placeholder for a tensor, or a value that never changes."""

    original: Any = None
    children: "dict[Any, Structure] | None" = None
    is_tensor: bool = False

    def fill(self, tensors: Sequence[Tensor]) -> Any:
        return self._fill(iter(tensors))

    def _fill(self, tensors: Iterator[Tensor]) -> Any:
        if self.children is None:
            return next(tensors) if self.is_tensor else self.original
        items = {key: child._fill(tensors) for key, child in self.children.items()}
        kind = type(self.original)
        if isinstance(self.original, tuple | list):
            return kind(*items.values()) if hasattr(kind, "_make") else kind(list(items.values()))
        if isinstance(self.original, Mapping):  # the outputs of transformers are dataclasses too
            return kind(**items) if dataclasses.is_dataclass(kind) else kind(items)
        filled = copy.copy(self.original)
        for name, value in items.items():
            object.__setattr__(filled, name, value)
        return filled

    def to_json(self) -> str:
        """In the form of PyTorch's `treespec_dumps`."""
        return json.dumps([1, self._describe()])

    def _describe(self) -> dict[str, Any]:
        kind, context, children = None if self.is_tensor else "builtins.NoneType", None, self.children or {}
        if isinstance(self.original, tuple | list):
            kind = "builtins.list" if isinstance(self.original, list) else "builtins.tuple"
            if hasattr(self.original, "_fields"):
                kind, context = "redpoll.namedtuple", list(children)
        elif self.children is not None:
            kind = f"{type(self.original).__module__}.{type(self.original).__qualname__}"
            context = [key if isinstance(key, int) else str(key) for key in children]
        return {
            "type": kind,
            "context": None if kind is None else json.dumps(context),
            "children_spec": [child._describe() for child in children.values()],
        }


def items_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return dict(vars(value))
    return None


def flatten(nested: object, *, arrays: bool = False) -> tuple[list[Leaf], Structure]:
    """`arrays` says that NumPy's count as tensors. Objects of other classes, such as caches, stay closed."""
    leaves: list[Leaf] = []

    def visit(value: Any, path: Path) -> Structure:
        if isinstance(value, Tensor) or (arrays and isinstance(value, np.ndarray)):
            leaves.append((path, value))
            return Structure(is_tensor=True)
        items = items_of(value)
        if items is None:
            return Structure(value)
        return Structure(value, {key: visit(item, (*path, str(key))) for key, item in items.items()})

    return leaves, visit(nested, ())


def main_output(leaves: Sequence[Leaf]) -> int:
    """Which of a model's outputs a loss is computed from, if it does not choose for itself."""
    paths = [path for path, _ in leaves]
    if ("logits",) in paths:
        return paths.index(("logits",))
    return next((index for index, path in enumerate(paths) if path != ("loss",)), 0)


def split_own_loss(output: Any) -> tuple[Tensor | None, Any]:
    """The loss that a model computed itself, if any, and the rest of its output."""

    def is_loss(value: object) -> bool:
        return isinstance(value, Tensor) and value.is_floating_point() and value.dim() == 0

    items = items_of(output)
    if items is None:
        return output if is_loss(output) else None, output
    # By name, first as in FLARE, or last as in `return logits, loss`.
    key = next((key for key in ("loss", 0, len(items) - 1) if is_loss(items.get(key))), None)
    if key is None:
        return None, output
    if len(items) == 1:
        return items[key], output
    loss = items.pop(key)
    if key != "loss":
        return loss, next(iter(items.values())) if len(items) == 1 else tuple(items.values())
    return loss, items if type(output) is dict else Outputs(items)
