"""Running the user's module in float32, and undoing whatever that changes.

The module itself is run and then restored, since many cannot be copied, and a hook or a loss may refer to the
original.
"""

import contextlib
import copy
import logging
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .large_modules import StandIns, is_large, is_large_weight, without_saved_activations

# Tracing changes what is global in PyTorch.
ONE_AT_A_TIME = threading.RLock()
OTHER_FLOATS = (torch.float64, torch.float16, torch.bfloat16)
TO_OTHER_FLOATS = (Tensor.double, Tensor.half, Tensor.bfloat16)
LargeWeights = Literal["read", "unread", "copied"]


def plain_copy(tensor: Tensor) -> Tensor:
    """On the CPU, and in float32 if it holds floats."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True)


@contextlib.contextmanager
def sandboxed(net: nn.Module, *, training: bool, large_weights: LargeWeights = "read") -> Iterator[StandIns]:
    """Inside, `net` is in that mode and holds float32 copies of its tensors; whatever it does is undone.

    Tensors that are plain attributes become non-persistent buffers, so that changes to them are traced.

    A large module holds stand-ins for its weights, unless they are to be "copied"; a trace leaves them
    "unread". While they are "read", it saves nothing for a backward pass, but inside `activations_on_disk`.
    """
    stand_ins, large = StandIns(), large_weights != "copied" and is_large(net)
    attributes = [(module, dict(vars(module))) for module in net.modules()]
    parameters = [(weight, weight.data, weight.grad, weight.requires_grad) for weight in net.parameters()]
    try:
        copies: dict[int, Tensor] = {}
        for module, _ in attributes:
            substitute_attributes(module, copies)
        for weight, *_ in parameters:
            weight.grad = None
            stands_in = large and is_large_weight(weight)
            weight.data = stand_ins.make(weight.data) if stands_in else plain_copy(weight)
        # Submodules that were put in evaluation mode inside a training parent stay so.
        if not (training and net.training):
            net.train(training)
        # So that every run takes the same way through `if random.random() < ...`, and finds the same faults.
        random.seed(0)
        np.random.seed(0)
        with contextlib.ExitStack() as modes:
            if large and large_weights == "read":
                modes.enter_context(stand_ins)
                modes.enter_context(without_saved_activations())
            yield stand_ins
    finally:
        for weight, data, grad, requires_grad in parameters:
            weight.grad = None
            weight.data = data
            weight.requires_grad_(requires_grad).grad = grad
        for module, saved in attributes:
            vars(module).clear()
            vars(module).update(saved)


def substitute_attributes(module: nn.Module, copies: dict[int, Tensor]) -> None:
    attributes = vars(module)
    for name, value in list(attributes.items()):
        # The handle of a hook refers to the very dict that holds it.
        if type(value) in (list, dict, set) or name in ("_parameters", "_buffers", "_modules"):
            attributes[name] = copy.copy(value)
    for name, value in list(attributes.items()):
        if type(value) is Tensor:
            module._buffers[name] = attributes.pop(name)
            module._non_persistent_buffers_set.add(name)
    for name, buffer in module._buffers.items():
        if buffer is not None:
            if id(buffer) not in copies:
                copies[id(buffer)] = plain_copy(buffer)
            module._buffers[name] = copies[id(buffer)]


@contextlib.contextmanager
def global_state_kept() -> Iterator[None]:
    """Keeps the caller's random numbers as they were, and PyTorch's warnings out of the terminal."""
    with (
        ONE_AT_A_TIME,
        contextlib.ExitStack() as undo,
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        warnings.catch_warnings(action="ignore"),
    ):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        torch.default_generator.manual_seed(0)
        yield


def single_precision(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value in OTHER_FLOATS:
        return torch.float32
    if isinstance(value, Tensor) and value.dtype in OTHER_FLOATS:
        return value.float()
    return value


class Float32Mode(TorchFunctionMode):
    """Computes every float in float32, as the engine does. Subclasses override `run`."""

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in TO_OTHER_FLOATS:
            func = Tensor.float
        if torch.is_autocast_enabled("cpu"):
            torch.set_autocast_enabled("cpu", False)  # leaving the region restores it
        keywords = {name: single_precision(value) for name, value in (kwargs or {}).items()}
        return self.run(func, [single_precision(value) for value in args], keywords)

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)


def without_causal_guess() -> contextlib.AbstractContextManager[object]:
    """nn.Transformer reads a mask's values to see whether it is causal, only to choose a faster kernel."""

    def as_declared(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
        return is_causal is True

    return mock.patch("torch.nn.modules.transformer._detect_is_causal_mask", as_declared)
