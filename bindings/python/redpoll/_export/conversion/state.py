"""The module's parameters and buffers, and the constants that its programs use."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..._arrays import Array
from ..._record import Program, State
from .. import ExportError
from ..arguments import dtype_name
from ..large_modules import is_large_weight
from ..sandbox import plain_copy, sandboxed


class StateTable:
    def __init__(self, net: nn.Module) -> None:
        self._states: dict[str, State] = {}
        self._by_path: dict[str, State] = {}
        self._constants: dict[object, State] = {}
        self.written: set[str] = set()
        self.lent: dict[str, Tensor] = {}  # the large parameters, whose states have only a shape
        saved = [
            (key, value) for key, value in net.state_dict(keep_vars=True).items() if torch.is_tensor(value)
        ]
        by_identity: dict[int, State] = {}
        self._by_identity, self._saved = by_identity, saved  # which keeps those identities valid
        for key, tensor in saved:
            if id(tensor) in by_identity:
                by_identity[id(tensor)].aliases.append(key)
            else:
                by_identity[id(tensor)] = self._add_tensor(key, tensor)
        for path, weight in net.named_parameters(remove_duplicate=False):
            if id(weight) not in by_identity:
                by_identity[id(weight)] = self._add_tensor(path, weight)
            state = self._by_path[path] = by_identity[id(weight)]
            state.kind, state.trainable = "parameter", weight.requires_grad
        for path, buffer in net.named_buffers(remove_duplicate=False):
            if id(buffer) in by_identity:
                self._by_path[path] = by_identity[id(buffer)]
        with sandboxed(net, training=True):
            self._unsaved = dict(net.named_buffers(remove_duplicate=False))

    def _add(self, state: State) -> State:
        while state.name in self._states:
            state.name += "_"
        self._states[state.name] = state
        return state

    def _add_tensor(self, name: str, tensor: Tensor) -> State:
        if type(tensor) is not nn.Parameter or not is_large_weight(tensor):
            return self._add(State(name, array_of(name, tensor), "buffer"))
        array_of(name, tensor[:0])  # which refuses what cannot be exported
        state = self._add(State(name, np.broadcast_to(np.float32(0), tensor.shape)))
        self.lent[state.name] = tensor.detach()
        return state

    def name_of(self, tensor: Tensor) -> str | None:
        """Of one of the module's parameters and saved buffers."""
        return self._by_identity[id(tensor)].name if id(tensor) in self._by_identity else None

    def at(self, path: str) -> State:
        """The parameter, buffer or tensor attribute with this path in the module."""
        if path not in self._by_path:
            tensor = self._unsaved[path]
            state = self._add(State(path, array_of(path, tensor), "constant"))
            self._by_path |= {other: state for other, same in self._unsaved.items() if same is tensor}
        return self._by_path[path]

    def is_saved(self, path: str) -> bool:
        return path in self._by_path and self._by_path[path].kind in ("parameter", "buffer")

    def constant(self, tensor: Tensor) -> State:
        array = array_of("a constant", tensor)
        key = (array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:
            self._constants[key] = self._add(State(f"constant_{len(self._constants)}", array, "constant"))
        return self._constants[key]

    def states_for(self, programs: Sequence[Program]) -> list[State]:
        used = {one.name for program in programs for one in program.inputs if one.role == "state"}
        for name in self.written:
            if self._states[name].kind == "constant":
                self._states[name].kind = "transient"
        return [
            one for one in self._states.values() if one.kind in ("parameter", "buffer") or one.name in used
        ]


def array_of(name: str, tensor: Tensor) -> Array:
    if nn.parameter.is_lazy(tensor):
        raise ExportError(f"{name!r} has no shape yet, since its module is lazy; run the module once first")
    if tensor.is_meta:
        raise ExportError(f"{name!r} is on the meta device, where it has no values; load the weights first")
    try:
        dtype_name(tensor.dtype)
        is_plain = tensor.device.type == "cpu" and tensor.dtype == torch.float32
        return (tensor.detach() if is_plain else plain_copy(tensor)).numpy()
    except (NotImplementedError, TypeError, RuntimeError) as error:
        raise ExportError(f"{name!r} cannot be exported: {error}") from error
