"""Users' examples in memory, as the extension takes them."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._arguments import as_text, wrong_type
from ._arrays import Array, Input, as_arrays, split_batch
from ._model import Model
from ._raw import RawForms
from ._tables import Table, is_frame, joined_table

FORMS = "a pair (x, y) or a dict {user: (x, y)}, a table or texts"


class Examples(NamedTuple):
    """Plain arrays of one length, by the names that messages give them: the inputs, then the targets."""

    name: bytes
    arrays: dict[bytes, Array]
    data_count: int


class ExampleReader:
    def __init__(self, model: Model) -> None:
        self._inputs, self._targets = model.inputs, model.targets

    def pair(self, name: str, given: object, expected: str = "a pair (x, y)") -> Examples:
        if not isinstance(given, tuple | list):
            raise wrong_type(name, expected, given)
        if len(given) != 2:
            raise ValueError(f"{name} should be {expected}, but has length {len(given)}")
        if all(isinstance(part, list | tuple) and not part for part in given):
            return Examples(encode(name), {}, 0)
        x, y = given
        if y is None and self._targets:
            x, y = split_batch(x, self._inputs, self._targets)
        try:
            inputs = named_arrays("x", x, self._inputs)
            arrays = inputs | named_arrays("y", y, self._targets)
            check_lengths(arrays)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
        return Examples(encode(name), {encode(key): array for key, array in arrays.items()}, len(inputs))


def read_data(
    name: str, given: Any, model: Model, settings: Mapping[str, Any], keeps_order: bool = False
) -> Examples | dict[bytes, Examples] | Table:
    """One data set, or each user's by device id. Users' tables or texts become one table, so that they are
    all read alike. `settings` are the job's `[data]`. Users are sorted, so that no result depends on
    their order, unless it is to be kept."""
    forms, reader = RawForms(model, settings), ExampleReader(model)
    has_parts = is_frame(given) and isinstance(given, Mapping) and "train" in given
    if not isinstance(given, Mapping) or has_parts or forms.is_table(given):
        return forms.table(name, given) or reader.pair(name, given, FORMS)
    users = by_device_id(name, given)
    if not keeps_order:
        users = dict(sorted(users.items(), key=lambda item: (len(item[0]), item[0])))
    tables = {device: forms.table(*user) for device, user in users.items()}
    if not any(tables.values()):
        return {device: reader.pair(*user) for device, user in users.items()}
    named = {}
    for device, (label, value) in users.items():
        if (table := tables[device] or forms.table(label, value, among_tables=True)) is None:
            raise wrong_type(label, "a table or texts, as other users have", value)
        named[device] = (label, table)
    return joined_table(named)


def by_device_id(name: str, given: Mapping[Any, object]) -> dict[bytes, tuple[str, object]]:
    """Each user's name in messages and data."""
    if not given:
        raise ValueError(f"{name} should have at least one user, but is empty")
    users: dict[bytes, tuple[str, object]] = {}
    for position, (user, value) in enumerate(given.items()):
        device = encode(device_id(user) or f"user-{position}")
        while device in users:  # such as 1 and "1"
            device += b"'"
        users[device] = (f"{name}[{reprlib.repr(as_python(user))}]", value)
    return users


def named_arrays(name: str, given: object, inputs: Sequence[Input]) -> dict[str, Array]:
    arrays = as_arrays(name, given, inputs)
    if isinstance(given, Mapping):
        return {f"{name}[{input.name!r}]": array for input, array in zip(inputs, arrays, strict=True)}
    if len(arrays) == 1 and not isinstance(given, tuple):
        return {name: arrays[0]}
    return {f"{name}[{index}]": array for index, array in enumerate(arrays)}


def check_lengths(arrays: dict[str, Array]) -> None:
    first = next(iter(arrays), "")
    for name, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(f"{name} should have a row for each example, but is a single number")
        if len(array) != len(arrays[first]):
            raise ValueError(
                f"{name} should have {len(arrays[first])} rows, as {first} has, but has {len(array)}"
            )


def device_id(user: object) -> str:
    """It seeds the device's shuffling and dropout, so it is empty where it would differ between runs."""
    if isinstance(user, tuple | frozenset):
        parts = [device_id(part) for part in user]
        return "/".join(parts if isinstance(user, tuple) else sorted(parts)) if all(parts) else ""
    text = str(as_python(user))
    return "" if not isinstance(user, str) and " at 0x" in text else text


def as_python(user: object) -> object:
    return user.item() if isinstance(user, np.generic) else user


def encode(text: str) -> bytes:
    return as_text("a name", text).encode()
