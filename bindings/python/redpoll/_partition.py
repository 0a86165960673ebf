"""A mapping from devices to row numbers, as the extension takes it."""

import reprlib
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from ._arguments import wrong_type
from ._users import as_python, device_id, encode

FORMS = "a dict {device: row numbers} or a list of lists of row numbers"


def as_partition(given: Any) -> list[tuple[bytes, bytes]]:
    """Each device's id, and its rows as int64."""
    if isinstance(given, Mapping):
        devices = list(given.items())
    elif isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim > 0):
        devices = list(enumerate(given))
    else:
        raise wrong_type("partition", f"{FORMS} (a file goes in the key simulation.partition)", given)
    return [
        (
            encode(device_id(device) or f"user-{position}"),
            as_rows(f"partition[{reprlib.repr(as_python(device))}]", rows),
        )
        for position, (device, rows) in enumerate(devices)
    ]


def as_rows(name: str, given: Any) -> bytes:
    if not isinstance(given, Iterable) or isinstance(given, str | bytes | Mapping):
        raise wrong_type(name, "a list or an array of row numbers", given)
    if hasattr(given, "__array__"):
        array = np.asarray(given)
        if array.ndim != 1:
            raise ValueError(f"{name} should have one dimension, but has shape {array.shape}")
        if array.dtype.kind in "iu" and np.can_cast(array.dtype, np.int64):
            return array.astype(np.int64).tobytes()
        given = array.tolist()
    rows = [as_row(name, row) for row in given]
    # A set's order is an accident, and the order of a device's examples changes its result.
    return np.array(sorted(rows) if isinstance(given, Set) else rows, np.int64).tobytes()


def as_row(name: str, given: Any) -> int:
    row = given.item() if getattr(given, "ndim", None) == 0 else given
    is_whole = isinstance(row, int) or (isinstance(row, float) and row.is_integer())
    # A mask of booleans would pass for the rows 0 and 1.
    if not is_whole or isinstance(row, bool) or abs(row) >= 2**63:
        raise ValueError(f"{name} has {reprlib.repr(row)}, which is not a row's whole number")
    return int(row)
