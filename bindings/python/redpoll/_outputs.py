"""Giving a model's outputs back in the structure that its module used."""

import collections
import json
from collections.abc import Callable, Iterator
from typing import Any

from ._arrays import Array

STRUCTURE_KEY = "output_structure"
Builder = Callable[[Iterator[Array]], Any]


class Outputs(dict[Any, Any]):
    """Stands for a dataclass or an output of transformers: `out.logits`, `out["logits"]` or `out[0]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the model has no output {name!r}; its outputs are {list(self)}")
        return self[name]

    def __missing__(self, key: object) -> Any:
        if isinstance(key, int):
            return list(self.values())[key]
        raise KeyError(key)


def output_builder(structure: str | None) -> Callable[[list[Array]], Any]:
    """`structure` is PyTorch's JSON form of a tree. Without one that fits, several outputs make a tuple."""
    leaves: list[None] = []
    try:
        build = node_builder(json.loads(structure)[1], leaves) if structure else None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        build = None

    def assemble(outputs: list[Array]) -> Any:
        if build is not None and len(outputs) == len(leaves):
            return build(iter(outputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return assemble


def node_builder(node: dict[str, Any], leaves: list[None]) -> Builder:
    kind = node["type"]
    if kind is None:
        leaves.append(None)
        return next
    if kind == "builtins.NoneType":
        return lambda _: None
    children = [node_builder(child, leaves) for child in node["children_spec"]]
    make = container(kind, keys_of(node["context"], len(children)))
    return lambda outputs: make([child(outputs) for child in children])


def keys_of(context: Any, count: int) -> list[str | int] | None:
    try:
        keys = json.loads(context) if isinstance(context, str) else context
    except ValueError:
        return None
    # PyTorch lists a dataclass's fields, and then those that are None.
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    fit = isinstance(keys, list) and len(keys) == count and all(isinstance(key, str | int) for key in keys)
    return keys if fit else None


def container(kind: str, keys: list[str | int] | None) -> Callable[[list[Any]], Any]:
    if keys is None:
        return list if kind == "builtins.list" else tuple
    if kind == "redpoll.namedtuple":
        return collections.namedtuple("Outputs", map(str, keys), rename=True)._make  # type: ignore[attr-defined,no-any-return]
    mapping = dict if kind in ("builtins.dict", "collections.OrderedDict") else Outputs
    return lambda values: mapping(zip(keys, values, strict=True))
