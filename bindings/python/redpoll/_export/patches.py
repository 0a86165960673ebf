"""Python code that would stop a trace or fix a size needlessly, replaced while export runs."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor


@contextlib.contextmanager
def symbolic_sqrt() -> Iterator[None]:
    """`math.sqrt` must give a plain float, and so would fix any size that it is given."""
    plain = math.sqrt

    def sqrt(value: Any) -> Any:
        return value**0.5 if isinstance(value, torch.SymInt | torch.SymFloat) else plain(value)

    with mock.patch("math.sqrt", sqrt):
        yield


@contextlib.contextmanager
def symbolic_len(users: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Python's own `len` must give a plain integer, so `len(x)` would fix the batch."""
    scopes = [scope for scope in users if "len" not in scope]
    try:
        for scope in scopes:
            scope["len"] = lambda value: value.shape[0] if isinstance(value, Tensor) else len(value)
        yield
    finally:
        for scope in scopes:
            scope.pop("len", None)


@contextlib.contextmanager
def without_causal_guess() -> Iterator[None]:
    """nn.Transformer reads a mask's values to see whether it is causal, only to choose a faster kernel."""

    def as_declared(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
        return is_causal is True

    with mock.patch("torch.nn.modules.transformer._detect_is_causal_mask", as_declared):
        yield
