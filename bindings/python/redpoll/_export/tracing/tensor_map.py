"""What a trace remembers about single tensors."""

from typing import Generic, TypeVar

from torch import Tensor

Note = TypeVar("Note")


class Notes(Generic[Note]):
    """A note on a tensor holds until the tensor is changed in place."""

    def __init__(self) -> None:
        self._by_id: dict[
            int, tuple[Tensor, int, Note]
        ] = {}  # the tensor is kept so that its id stays its own

    def add(self, tensor: Tensor, note: Note) -> None:
        self._by_id[id(tensor)] = tensor, version_of(tensor), note

    def get(self, value: object) -> Note | None:
        if id(value) not in self._by_id:
            return None
        tensor, version, note = self._by_id[id(value)]
        return note if version_of(tensor) == version else None


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def plain_name(name: str) -> str:
    """The operator behind a method of a tensor: "div" for `div_`, `__rdiv__` and `__itruediv__`."""
    if name.startswith("__") and name[2] in "ri" and hasattr(Tensor, f"__{name[3:]}"):
        name = name[3:]
    return name.strip("_").removeprefix("true")
