"""The forms in which an app gives its examples."""

import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _core
from .._arguments import as_integer, wrong_type
from .._arrays import as_array
from .._model import Model
from .._tables import is_frame, is_list_of_rows, names_inputs, plain_cell, table_of
from .._users import ExampleReader, Examples
from ._components import Batch, Context, ContextKey, Dataset, DataSource
from ._values import BatchParts, encode_batch

FORMS = "a pair (x, y), rows of a table, a PyTorch data set, a Dataset or a DataSource"

logger = logging.getLogger("redpoll.device")


class Indexed(Dataset):
    """Examples that the built-in trainer reads in the job's order, and an app's executor as they stand."""

    _position = 0

    @abstractmethod
    def rows(self, indices: Sequence[int]) -> tuple[Any, Any]: ...

    def get_next_batch(self, batch_size: int) -> Batch | None:
        indices = range(self._position, min(self._position + batch_size, self.size()))
        self._position += len(indices)
        return Batch(*self.rows(indices)) if indices else None

    def reset(self) -> None:
        self._position = 0


class Arrays(Indexed):
    def __init__(self, pair: Sequence[Any]) -> None:
        self.pair = pair

    def size(self) -> int:
        first = self.pair[0]
        while isinstance(first, Mapping | tuple) and first:
            first = next(iter(first.values() if isinstance(first, Mapping) else first))
        return len(first)

    def rows(self, indices: Sequence[int]) -> tuple[Any, Any]:
        def take(part: Any) -> Any:
            if isinstance(part, Mapping):
                return {key: take(value) for key, value in part.items()}
            if isinstance(part, tuple):
                return tuple(map(take, part))
            return None if part is None else as_array("data", part)[list(indices)]

        return take(self.pair[0]), take(self.pair[1])


class Items(Indexed):
    """Of anything with `len` and `[]`, as PyTorch's data sets have."""

    def __init__(self, name: str, items: Any) -> None:
        self._name, self._items = name, items

    def size(self) -> int:
        return len(self._items)

    def rows(self, indices: Sequence[int]) -> tuple[Any, Any]:
        items = [self._items[index] for index in indices]
        batch = self._stacked([tuple(item) if isinstance(item, list) else item for item in items])
        return (batch[0], batch[1]) if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)

    def _stacked(self, items: Sequence[Any]) -> Any:
        if isinstance(items[0], Mapping):
            return {key: self._stacked([item[key] for item in items]) for key in items[0]}
        if isinstance(items[0], tuple):
            return tuple(map(self._stacked, zip(*items, strict=True)))
        arrays = [as_array(f"an example of {self._name}", item) for item in items]
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise ValueError(f"the examples of {self._name} should have one shape, but have {sorted(shapes)}")
        return np.stack(arrays)


def as_dataset(name: str, given: Any) -> Dataset | None:
    if given is None or hasattr(given, "get_next_batch"):
        return given  # type: ignore[no-any-return]
    if isinstance(given, tuple | list) and len(given) == 2 and not is_list_of_pairs(given):
        x, y = given
        # The rest can be checked only against a task's model, which may be hours away.
        if getattr(x, "ndim", 0) and getattr(y, "ndim", 0) and len(x) != len(y):
            raise ValueError(f"{name}: y should have {len(x)} rows, as x has, but has {len(y)}")
        return Arrays(given)
    is_ambiguous = isinstance(given, str | bytes | tuple | Mapping) or hasattr(given, "__array__")
    if is_ambiguous or not hasattr(given, "__len__") or not hasattr(given, "__getitem__"):
        raise wrong_type(name, FORMS, given)
    return Items(name, given)


def is_list_of_pairs(given: Sequence[object]) -> bool:
    return isinstance(given, list) and all(isinstance(item, tuple) for item in given)


def encode_rows(name: str, given: Any, model: Model | None) -> object:
    """The pair (x, y) for rows of the model's table; anything else stays as it is."""
    if model is None or not (is_frame(given) or is_list_of_rows(given)):
        return given
    features = [feature["name"] for feature in model.description.get("features", ())]
    if not is_frame(given) and names_inputs(list(given[0]), [one.name for one in model.inputs], features):
        return given
    table = table_of(name, given, model._core, with_labels=True)
    if table.length == 0:
        return None
    arrays, warnings = _core.training_arrays(model._core, table, plain_cell)
    for warning in warnings:
        logger.warning("%s", warning)
    return tuple(arrays[: len(model.inputs)]), tuple(arrays[len(model.inputs) :])


class FixedSource(DataSource):
    """The same examples for every task."""

    def __init__(self, training: object, held_out: object) -> None:
        self._examples = {"train": ("data", training), "evaluate": ("held_out", held_out)}
        for name, given in self._examples.values():
            if not is_frame(given):  # which only a task's model can check
                as_dataset(name, given)

    def get_dataset(self, dataset_type: str, ctx: Context) -> Dataset | None:
        name, given = self._examples.get(dataset_type, ("data", None))
        return as_dataset(name, encode_rows(name, given, ctx.get(ContextKey.MODEL)))


class Stream:
    """An app's `Dataset`, as the extension calls it."""

    def __init__(self, dataset: Dataset, model: Model | None) -> None:
        self._dataset, self._model = dataset, model
        self.reset = dataset.reset

    def size(self) -> int:
        return as_integer("the data set's size()", self._dataset.size(), 0, 2**63 - 1)

    def next(self, count: int) -> BatchParts:
        batch = self._dataset.get_next_batch(count)
        return ((), ()) if batch is None else encode_batch("the data set's batch", batch, self._model)


def native_dataset(name: str, given: object, model: Model | None) -> _core.Dataset | None:
    dataset = as_dataset(name, encode_rows(name, given, model))
    if dataset is None:
        return None
    if model is None or not isinstance(dataset, Indexed):
        return _core.Dataset.of_stream(Stream(dataset, model))
    reader = ExampleReader(model)
    if isinstance(dataset, Arrays):
        examples = reader.pair(name, dataset.pair)
        return _core.Dataset.of_arrays(examples) if examples.arrays else None

    def read(indices: Sequence[int]) -> Examples:
        return reader.pair(name, dataset.rows(indices))

    size = dataset.size()
    return _core.Dataset.of_rows(size, read([0]), read) if size else None
