"""Tables as users hold them, turned into the columns that the extension reads."""

import datetime
import decimal
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arguments import as_text, wrong_type
from ._arrays import Array

ABSENT = ...  # in a column, for a row that does not have it
EPOCH = np.datetime64(0, "s")


class Column(NamedTuple):
    cells: Array | list[object]
    """An array of bool, int64 or float64, or else any objects; see `plain_cell`."""
    is_time: bool = False
    """The array has seconds since 1970 began."""


class Table(NamedTuple):
    names: list[str]
    """Empty if the columns are the model's own, in its order."""
    length: int
    columns: list[Column]


def is_frame(given: object) -> bool:
    """Of pandas, Polars or Arrow, or a NumPy array with named fields."""
    if isinstance(given, np.ndarray):
        return bool(given.dtype.names)
    return hasattr(given, "columns") and hasattr(given, "__array__")


def is_list_of_rows(given: object) -> bool:
    return isinstance(given, list | tuple) and bool(given) and isinstance(given[0], Mapping)


def names_inputs(keys: Sequence[object], inputs: Sequence[str], features: Sequence[str]) -> bool:
    """Whether these keys stand for the model's inputs, which are arrays, and not for columns of its table."""
    folded = {str(key).casefold() for key in keys}
    return not features or (set(inputs) <= set(keys) and not {name.casefold() for name in features} <= folded)


def table_of(name: str, given: Any, model: _core.Model, *, with_labels: bool = False) -> Table:
    """From a frame, a list of dicts, a dict of columns, or the dict of one row."""
    if isinstance(given, Mapping) and not any(map(is_column, given.values())):
        given = [given]
    if isinstance(given, list | tuple):
        for index, row in enumerate(given):
            if type(row) is not dict and not isinstance(row, Mapping):
                raise wrong_type(f"{name}[{index}]", "a dict with a value for each column", row)
        keys = list(dict.fromkeys(itertools.chain.from_iterable(given)))
    elif isinstance(given, np.ndarray):
        keys = list(given.dtype.names or ())
    else:
        keys = list(given if isinstance(given, Mapping) else getattr(given, "column_names", given.columns))
    names = [as_text("a column's name", str(key)) for key in keys]
    needed = _core.columns_needed(model, names, with_labels)
    if isinstance(given, list | tuple):
        columns = [Column([row.get(keys[index], ABSENT) for row in given]) for index in needed]
    else:
        columns = [column_of(f"{name}[{keys[index]!r}]", given[keys[index]]) for index in needed]
    lengths = {names[index]: len(column.cells) for index, column in zip(needed, columns, strict=True)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns of {name} should have one length, but have {lengths}")
    return Table([names[index] for index in needed], max(lengths.values(), default=0), columns)


def unnamed_table(name: str, cells: Array) -> Table:
    """From a matrix whose columns are the model's own, in its order."""
    return Table([], len(cells), [column_of(name, column) for column in cells.T])


def is_column(given: object) -> bool:
    if isinstance(given, str | bytes | Mapping):
        return False
    return hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0


def column_of(name: str, given: Any) -> Column:
    if not is_column(given) or getattr(given, "ndim", 1) != 1:
        raise wrong_type(name, "one column, with a value for each row", given)
    if not hasattr(given, "__array__"):
        return Column(list(given))
    dtype = getattr(given, "dtype", getattr(given, "type", None))
    # pandas would make an object of each time that has a zone.
    array = np.asarray(given, "M8[us]" if getattr(dtype, "tz", None) else None)
    if isinstance(given, np.ma.MaskedArray):
        return Column(given.tolist())
    if array.dtype.kind == "M":
        return Column(np.ascontiguousarray((array - EPOCH) / np.timedelta64(1, "s")), is_time=True)
    # Integers with gaps come as floats, which would lose the digits of an id.
    if array.dtype.kind == "f" and not any(part in str(dtype).lower() for part in ("float", "double")):
        return Column(given.to_pylist() if hasattr(given, "to_pylist") else list(given))
    for plain in (np.bool_, np.int64) if array.dtype.kind != "f" else (np.float64,):
        if array.dtype.kind in "biuf" and np.can_cast(array.dtype, plain):
            return Column(np.require(array, plain, ["C_CONTIGUOUS", "ALIGNED"]))
    return Column(list(array) if array.dtype.kind == "m" else array.tolist())


def plain_cell(value: Any) -> object:
    """For what is not None, a bool, an int of 64 bits, a float or a str: one of those, or else itself."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value.astype("M8[us]"))
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return None if value.is_nan() else str(value)
    if isinstance(value, int):
        return str(value)
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.timedelta64):
        item = value.item()
        return str(item) if isinstance(item, int) and not -(2**63) <= item < 2**63 else item
    return value
