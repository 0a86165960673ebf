"""What the tracing mode remembers about single tensors, and how it names their methods."""

from typing import Generic, TypeVar

from torch import Tensor

Entry = TypeVar("Entry")


class TensorMap(Generic[Entry]):
    """A value for each tensor, by identity. An entry lapses when its tensor is changed in place."""

    def __init__(self) -> None:
        # The tensor is kept alive so that no other gets its id.
        self._by_id: dict[int, tuple[Tensor, int, Entry]] = {}

    def add(self, tensor: Tensor, entry: Entry) -> None:
        self._by_id[id(tensor)] = tensor, version_of(tensor), entry

    def get(self, value: object) -> Entry | None:
        if id(value) not in self._by_id:
            return None
        tensor, version, entry = self._by_id[id(value)]
        return entry if version_of(tensor) == version else None


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def plain_name(name: str) -> str:
    """The operator behind a method of a tensor: "div" for `div_`, `__rdiv__` and `__itruediv__`."""
    if name.startswith("__") and name[2] in "ri" and hasattr(Tensor, f"__{name[3:]}"):
        name = name[3:]
    return name.strip("_").removeprefix("true")
