"""Batches and DXOs, to and from the plain values that the extension takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arguments import as_text, wrong_type
from .._arrays import Array, Input, as_array, as_arrays
from .._job import MAX_DEPTH
from .._model import Model
from ._components import DXO, Batch

BatchParts: TypeAlias = tuple[Sequence[Array], Sequence[Array]]
DxoParts: TypeAlias = tuple[str, dict[str, Array], dict[str, Array], dict[str, Any], dict[str, Any]]


def plain(name: str, value: object, other: Callable[[object], str], depth: int = 0) -> Any:
    """What JSON could hold; `other` gives the text that stands for anything else."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{name} may be nested {MAX_DEPTH} levels deep at most")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return as_text(name, value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, list | tuple):
        return [plain(name, item, other, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {as_text(name, key): plain(name, item, other, depth + 1) for key, item in value.items()}
    return other(value)


def replaced(value: Any, leaf: Callable[[Any], object]) -> Any:
    if isinstance(value, list):
        return [replaced(item, leaf) for item in value]
    if isinstance(value, dict):
        return {key: replaced(item, leaf) for key, item in value.items()}
    return leaf(value)


class DxoCodec:
    """For one task. An object that C++ cannot hold, such as a module, waits here for the next component."""

    def __init__(self) -> None:
        self._objects: dict[str, object] = {}

    def encode(self, name: str, dxo: Any) -> DxoParts:
        if not all(hasattr(dxo, part) for part in ("data_kind", "data", "meta")):
            raise wrong_type(name, "a DXO", dxo)
        data, meta = dict(as_mapping(f"the data of {name}", dxo.data)), dict(dxo.meta or {})
        weights, buffers = (
            tensors(f"{name}: data[{key!r}]", data.pop(key, {})) for key in ("weights", "buffers")
        )
        if getattr(meta.get("loss"), "ndim", None) == 0:
            meta["loss"] = meta["loss"].item()
        kind = as_text(f"the kind of {name}", dxo.data_kind)
        return kind, weights, buffers, plain(name, data, self._keep), plain(name, meta, self._keep)

    def decode(self, parts: DxoParts) -> DXO:
        kind, weights, buffers, data, meta = parts
        data = (
            replaced(data, self._restore) | {"weights": weights} | ({"buffers": buffers} if buffers else {})
        )
        return DXO(kind, data, replaced(meta, self._restore))

    def _keep(self, value: object) -> str:
        mark = f"<Python object {len(self._objects)}>"
        self._objects[mark] = value
        return mark

    def _restore(self, value: object) -> object:
        return self._objects.get(value, value) if isinstance(value, str) else value


def as_mapping(name: str, given: object) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping):
        raise wrong_type(name, "a dict", given)
    return given


def tensors(name: str, given: object) -> dict[str, Array]:
    arrays = {}
    for key, value in as_mapping(name, given).items():
        array = as_array(f"{name}[{key!r}]", value)
        # NumPy's arithmetic widens at the least excuse.
        arrays[as_text(f"a key of {name}", key)] = (
            array.astype("f4", copy=False) if array.dtype.kind == "f" else array
        )
    return arrays


def encode_batch(name: str, batch: Any, model: Model | None) -> BatchParts:
    if hasattr(batch, "get_input"):
        x, y = batch.get_input(), batch.get_label()
    elif isinstance(batch, tuple | list) and len(batch) == 2:
        x, y = batch
    else:
        raise wrong_type(name, "a Batch or a pair (input, label)", batch)
    inputs = columns(f"the input of {name}", x, model.inputs if model else ())
    return inputs, columns(f"the label of {name}", y, model.targets if model else ())


def columns(name: str, given: object, expected: Sequence[Input]) -> Sequence[Array]:
    """A transform may yet change how many there are, so only names are checked against the model."""
    if isinstance(given, Mapping) or (isinstance(given, list) and len(expected) > 1):
        return as_arrays(name, given, expected)
    parts = () if given is None else given if isinstance(given, tuple) else (given,)
    return [as_array(name, part) for part in parts]


def decode_batch(parts: BatchParts) -> Batch:
    return Batch(*(arrays[0] if len(arrays) == 1 else tuple(arrays) or None for arrays in parts))
