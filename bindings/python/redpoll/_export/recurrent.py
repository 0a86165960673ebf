"""Stand-ins for the recurrent operators while tracing.

PyTorch finds their shapes by unrolling them, which is slow and fixes the sequence's length.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

LIBRARY = torch.library.Library("redpoll", "FRAGMENT")  # type: ignore[no-untyped-call]
STAND_INS: dict[Any, Callable[..., Any]] = {}
ORIGINALS: dict[Any, Any] = {}


def shapes(sequence: Tensor, state: Tensor | Sequence[Tensor], *settings: Any) -> tuple[Tensor, ...]:
    *_, bidirectional, _ = settings
    states = [state] if isinstance(state, Tensor) else state
    features = states[0].size(2) * (2 if bidirectional else 1)
    output = sequence.new_empty((sequence.size(0), sequence.size(1), features))
    return output, *(one.new_empty(one.shape) for one in states)


for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    original = getattr(torch.ops.aten, name).input
    schema = str(original._schema)
    LIBRARY.define(name + schema[schema.index("(") :])  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"redpoll::{name}", shapes, lib=LIBRARY)
    stand_in = getattr(torch.ops.redpoll, name).default
    STAND_INS[getattr(torch, name)] = stand_in
    ORIGINALS[stand_in] = original
