"""Running a large module in float32 without copying its weights, or keeping its activations in memory."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

LARGE_MODULE = 30_000_000  # parameters
LARGE_WEIGHT = 64 * 64  # elements; the least that is part of a model's base
KEPT_BYTES = 64_000_000  # of saved activations, which stay in memory


def is_large(net: nn.Module) -> bool:
    weights = (one for one in net.parameters() if not nn.parameter.is_lazy(one))
    return sum(one.numel() for one in weights) >= LARGE_MODULE


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested


def is_large_weight(tensor: Tensor) -> bool:
    is_matrix = is_plain(tensor) and tensor.is_floating_point() and tensor.dim() >= 2
    return is_matrix and tensor.numel() >= LARGE_WEIGHT


def readable_in_place(weight: Tensor) -> Tensor:
    """A weight that is mapped from a safetensors file, such as GPT-2's, may start at any byte."""
    weight = weight.cpu().contiguous()
    return weight.clone() if weight.data_ptr() % weight.element_size() else weight


class StandIns(TorchDispatchMode):
    """Float32 tensors that stand for weights, and take no memory since their pages are never touched.

    An operator that reads one is given the weight's values instead, widened for that call alone. Views and
    autograd's saved tensors refer to the stand-in. The first write to one fills it, so the weight is safe.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._pairs: dict[int, tuple[Tensor, Tensor]] = {}  # stand-in and weight, by the former's address
        self.change: Callable[[Tensor], Tensor] | None = None  # of a weight's values, at each reading

    def make(self, weight: Tensor) -> Tensor:
        pages = mmap.mmap(-1, 4 * weight.numel(), flags=mmap.MAP_PRIVATE)
        stand_in = torch.frombuffer(pages, dtype=torch.float32).view(weight.shape)
        self._pairs[stand_in.data_ptr()] = stand_in, weight
        return stand_in

    def __contains__(self, tensor: Tensor) -> bool:
        return is_plain(tensor) and tensor.untyped_storage().data_ptr() in self._pairs

    def _values(self, address: int) -> Tensor:
        values = self._pairs[address][1].to("cpu", torch.float32).contiguous()
        return values if self.change is None else self.change(values)

    def _read(self, tensor: Tensor) -> Tensor:
        if tensor not in self:
            return tensor
        values = self._values(tensor.untyped_storage().data_ptr())
        offset = int(values.storage_offset() + tensor.storage_offset())
        return values.as_strided(tensor.shape, tensor.stride(), offset)

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        found = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor) and one in self]
        if found and func._schema.is_mutable:
            for address in {one.untyped_storage().data_ptr() for one in found}:
                self._pairs[address][0].copy_(self._values(address))
                del self._pairs[address]
        elif found and not func.is_view:
            args, kwargs = tree_map_only(Tensor, self._read, (args, kwargs))
        return func(*args, **(kwargs or {}))


@contextlib.contextmanager
def activations_on_disk(stand_ins: StandIns) -> Iterator[None]:
    """What autograd saves for the backward pass goes to a temporary file, beyond the first `KEPT_BYTES`."""
    kept = 0

    def pack(tensor: Tensor) -> Callable[[], Tensor]:
        nonlocal kept
        tensor = tensor.detach()
        if tensor in stand_ins or not is_plain(tensor) or tensor.numel() == 0:
            return lambda: tensor
        shape, strides, dtype = tensor.shape, tensor.stride(), tensor.dtype
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        content = tensor.as_strided((span,), (1,)).view(torch.uint8)
        size, start = content.numel(), file.seek(0, os.SEEK_END)

        def read() -> Tensor:
            stored = torch.empty(size, dtype=torch.uint8)
            file.seek(start)
            file.readinto(stored.numpy().data)
            return stored.view(dtype).as_strided(shape, strides)

        with contextlib.suppress(OSError):  # as on a full disk
            if kept + size > KEPT_BYTES and file.write(content.numpy().data) == size:
                return read
        kept += size
        copy = content.clone()
        return lambda: copy.view(dtype).as_strided(shape, strides)

    with (
        tempfile.TemporaryFile(buffering=0) as file,
        torch.autograd.graph.saved_tensors_hooks(pack, lambda read: read()),
    ):
        yield


def without_saved_activations() -> contextlib.AbstractContextManager[object]:
    """For a forward pass that no backward pass follows. Unlike `no_grad`, it changes no code's path."""

    def refuse(_: None) -> Tensor:
        raise RuntimeError("a backward pass inside the forward pass cannot be exported")

    return torch.autograd.graph.saved_tensors_hooks(lambda _: None, refuse)
