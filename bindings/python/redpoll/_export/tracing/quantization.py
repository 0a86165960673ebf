"""The observers and fake quantisers of quantisation-aware training, made traceable.

PyTorch's versions branch in Python on their buffers, and resize them at the first call. They are recognised
by the names of their methods, so that nothing of `torch.ao`, which is deprecated, has to be imported.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from ..sandbox import Float32Mode, sandboxed

# What an observer's or a fake quantiser's buffers hold before it has seen anything.
UNOBSERVED = {"min_val": torch.inf, "max_val": -torch.inf, "scale": 1, "zero_point": 0}
PER_CHANNEL = ("PerChannelMinMaxObserver.forward", "MovingAveragePerChannelMinMaxObserver.forward")
PER_TENSOR = ("MinMaxObserver.forward", "MovingAverageMinMaxObserver.forward")


def forward_of(module: nn.Module) -> str:
    """The name of its `forward`, if that is PyTorch's."""
    forward = type(module).forward
    home = str(getattr(forward, "__module__", ""))
    return forward.__qualname__ if home.startswith(("torch.ao.", "torchao.")) else ""


def observe(observer: Any, x: Tensor) -> Tensor:
    values = x.detach()
    if forward_of(observer) in PER_CHANNEL:
        seen = values.movedim(observer.ch_axis, 0).reshape(values.size(observer.ch_axis), -1).aminmax(dim=1)
    else:
        seen = values.aminmax()
    bounds = (observer.min_val, observer.max_val)
    for old, new, outer in zip(bounds, seen, (torch.minimum, torch.maximum), strict=True):
        if forward_of(observer).startswith("MovingAverage"):
            old.copy_(torch.where(old.isinf(), new, old + observer.averaging_constant * (new - old)))
        else:
            old.copy_(outer(old, new))
    return x


def calculate_qparams(observer: Any, low: Tensor, high: Tensor) -> Any:
    """PyTorch's rule without its check of the range. It is given vectors, as it reads scalars into Python."""
    rule = type(observer)._calculate_qparams
    with mock.patch.dict(rule.__globals__, check_min_max_valid=lambda *_: True):
        return rule(observer, low.reshape(-1), high.reshape(-1))


def fake_quantize(quantizer: Any, x: Tensor) -> Tensor:
    """Its two switches stay buffers, so both sides of each are computed."""
    observer = quantizer.activation_post_process
    ranges = [one for name, one in observer.named_buffers() if name in ("min_val", "max_val")]
    before = [(buffer, buffer.clone()) for buffer in ranges]
    observer(x.detach())
    is_observing = quantizer.observer_enabled[0] == 1
    grid = (quantizer.scale, quantizer.zero_point)
    for buffer, value in zip(grid, quantizer.calculate_qparams(), strict=True):
        if value is not buffer:  # as it is where the grid is fixed
            buffer.copy_(torch.where(is_observing, value.to(buffer.dtype), buffer))
    for buffer, old in before:
        buffer.copy_(torch.where(is_observing, buffer, old))
    levels = (observer.quant_min, observer.quant_max)
    if quantizer.is_per_channel:
        rounded = torch.fake_quantize_per_channel_affine(x, *grid, quantizer.ch_axis, *levels)
    else:
        rounded = torch.fake_quantize_per_tensor_affine(x, *grid, *levels)
    return torch.where(quantizer.fake_quant_enabled[0] == 1, rounded, x)


def make_traceable(net: nn.Module) -> None:
    """Call it inside `sandboxed`, which undoes it."""
    for module in net.modules():
        if forward_of(module) == "FakeQuantize.forward":
            vars(module)["forward"] = functools.partial(fake_quantize, module)
        elif forward_of(module) in PER_TENSOR + PER_CHANNEL:
            vars(module)["forward"] = functools.partial(observe, module)
            vars(module)["_calculate_qparams"] = functools.partial(calculate_qparams, module)


@contextlib.contextmanager
def sized_for_channels(net: nn.Module, run: Callable[[], object]) -> Iterator[None]:
    """Inside, the buffers that a first call of `net` would resize have their final shapes."""
    fresh = [one for one in net.modules() if forward_of(one) in PER_CHANNEL and not has_range(one)]
    with contextlib.ExitStack() as undo:
        for module, name, shape in resized_by(run, net) if fresh else []:
            unobserved = torch.full(shape, UNOBSERVED[name], dtype=getattr(module, name).dtype)
            undo.enter_context(mock.patch.dict(module._buffers, {name: unobserved}))
        for observer in fresh:  # PyTorch's would take infinity for a range that it has seen
            if has_range(observer):
                vars(observer)["forward"] = functools.partial(observe, observer)
                undo.callback(vars(observer).pop, "forward")
        yield


def has_range(observer: Any) -> bool:
    return bool(observer.min_val.numel())


def resized_by(run: Callable[[], object], net: nn.Module) -> list[tuple[nn.Module, str, torch.Size]]:
    owners = [one for one in net.modules() if forward_of(one)]
    with sandboxed(net, training=True), torch.no_grad(), Float32Mode():
        buffers = [
            (module, name, buffer, buffer.shape)
            for module in owners
            for name, buffer in module.named_buffers(recurse=False)
        ]
        for _, name, buffer, _ in buffers:
            if name == "observer_enabled":
                buffer.fill_(1)
        with contextlib.suppress(Exception):  # the eager run reports it, with its location
            run()
        return [
            (module, name, buffer.shape)
            for module, name, buffer, shape in buffers
            if name in UNOBSERVED and buffer.shape != shape
        ]
