"""Turns what users pass as data into plain arrays, which the extension reads in place."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _core
from ._arguments import as_path, as_text, wrong_type

Array: TypeAlias = npt.NDArray[Any]
Data: TypeAlias = npt.ArrayLike | tuple[npt.ArrayLike, ...] | Mapping[str, npt.ArrayLike]
State: TypeAlias = Mapping[str, npt.ArrayLike] | str | os.PathLike[str]

PLAIN_TYPES = frozenset(map(np.dtype, ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "?"]))
ARRAY = "an array, a CPU tensor or a list of numbers"


class Input(NamedTuple):
    """An array that a model takes. A size that is chosen at run time is given by name, such as "batch"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


def as_arrays(name: str, given: object, inputs: Sequence[Input]) -> tuple[Array, ...]:
    """One array for each input, from the only one by itself, a tuple of them, or a mapping by name."""
    takes = f"the model takes {'; '.join(map(str, inputs)) or 'none'}"
    names = [expected.name for expected in inputs]
    given = unnested(given, names)
    if isinstance(given, Mapping):
        if set(given) != set(names):
            raise ValueError(f"{name} should have the keys {names}, but has {list(given)}")
        parts = [(f"{name}[{key!r}]", given[key]) for key in names]
    elif isinstance(given, tuple) or (isinstance(given, list) and len(inputs) > 1):
        parts = [(f"{name}[{index}]", part) for index, part in enumerate(given)]
    elif given is None:
        if inputs:
            raise TypeError(f"{name} is missing: {takes}")
        parts = []
    else:
        parts = [(name, given)]
    if len(parts) != len(inputs):
        raise ValueError(f"{name} should hold one array for each input, but holds {len(parts)}: {takes}")
    return tuple(
        as_array(label, part, floats="float" in expected.dtype)
        for (label, part), expected in zip(parts, inputs, strict=True)
    )


def unnested(given: object, names: Sequence[str]) -> object:
    """Arguments that were nested at export, such as `(x, (h, c))`, may be nested in the same way."""

    def leaves(value: object, key: object) -> list[tuple[object, object]]:
        if isinstance(value, Mapping):
            return [leaf for inner, item in value.items() for leaf in leaves(item, inner)]
        if isinstance(value, tuple) or (isinstance(value, list) and value and hasattr(value[0], "shape")):
            return [leaf for item in value for leaf in leaves(item, None)]
        return [] if value is None else [(key, value)]

    items = given.values() if isinstance(given, Mapping) else given if isinstance(given, tuple) else ()
    if len(items) == len(names) and not any(isinstance(item, Mapping | tuple) for item in items):
        return given
    found = leaves(given, None) if items else []
    named = {key: value for key, value in found if key in names}
    unnamed = [value for key, value in found if key is None]
    if not found or len(found) != len(names) or len(named) + len(unnamed) != len(names):
        return given
    return tuple(named[name] if name in named else unnamed.pop(0) for name in names)


def split_batch(given: object, inputs: Sequence[Input], targets: Sequence[Input]) -> tuple[object, object]:
    """`x` and `y` of a batch that holds both, as a module that computes its own loss takes it."""
    if isinstance(given, Mapping) and all(target.name in given for target in targets):
        labels = {target.name: given[target.name] for target in targets}
        return {key: given[key] for key in given if key not in labels}, labels
    if isinstance(given, tuple) and len(given) == len(inputs) + len(targets):
        return given[: len(inputs)], given[len(inputs) :]
    return given, None


def as_state(given: object) -> dict[str, Array]:
    if isinstance(given, str | os.PathLike):
        return _core.load_weights(as_path("state", given))
    if not isinstance(given, Mapping):
        raise wrong_type("state", "a dict from names to arrays, or a path", given)
    return {as_text("a key of state", key): as_array(f"state[{key!r}]", given[key]) for key in given}


def as_array(name: str, given: object, *, floats: bool = False) -> Array:
    """`floats` says that whole numbers in a list, which has no type of its own, stand for floats."""
    if type(given) is np.ndarray and is_plain_floats(given):
        return given
    if hasattr(given, "detach") and hasattr(given, "device"):
        array = from_tensor(name, given)
    else:
        try:
            array = np.asarray(given)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(f"{name} should be {ARRAY}, but NumPy cannot read it: {error}") from error
    if array.dtype.kind in "OSU" and array.ndim == 0:
        raise wrong_type(name, ARRAY, given)
    if array.ndim > _core.MAX_RANK or np.prod(np.maximum(array.shape, 1), dtype=float) > _core.MAX_ELEMENTS:
        raise ValueError(
            f"{name} may have {_core.MAX_RANK} dimensions and {_core.MAX_ELEMENTS} elements at most, "
            f"but has shape {list(array.shape)}"
        )
    dtype = plain_type(name, array)
    if floats and not hasattr(given, "__array__"):
        dtype = np.dtype(np.float64)
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def is_plain_floats(array: Array) -> bool:
    """The usual case, which `as_array` would find to need nothing in ten times as long."""
    fits = array.ndim <= _core.MAX_RANK and 0 < array.size <= _core.MAX_ELEMENTS
    return fits and array.dtype == np.float32 and array.flags.carray


def from_tensor(name: str, tensor: Any) -> Array:
    if tensor.device.type != "cpu":
        raise ValueError(f"{name} should be on the CPU, but is on {tensor.device}")
    try:
        tensor = tensor.detach()
        # NumPy lacks bfloat16 and the 8-bit floats.
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()
        return np.asarray(tensor.resolve_conj().resolve_neg().numpy())
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} should be a dense tensor of real numbers: {error}") from error


def plain_type(name: str, array: Array) -> np.dtype[Any]:
    """The nearest type that the extension reads."""
    native = array.dtype.newbyteorder("=")
    if native in PLAIN_TYPES:
        return native
    if native.kind == "u":
        if array.size and (largest := array.max()) >= 2**63:
            raise ValueError(f"{name} should fit in int64, but holds {largest}")
        return np.dtype(np.int64)
    if np.can_cast(native, np.float64, "same_kind"):
        return np.dtype(np.float64)
    raise TypeError(f"{name} should hold real numbers, but holds {array.dtype}")
