"""What a trace calls in place of the functions of PyTorch that it cannot follow.

PyTorch finds the shapes of recurrent layers by unrolling them, which is slow and fixes the sequence's length.
Its CTC reads the lengths, and its Gaussian loss the variances, as Python values. Its fake quantiser has no
rule for shapes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

LIBRARY = torch.library.Library("redpoll", "FRAGMENT")  # type: ignore[no-untyped-call]
ORIGINALS: dict[Any, Any] = {}
REDUCTIONS = ("none", "mean", "sum")  # in the order of ATen's numbers for them


def opaque(original: Any, shapes: Callable[..., Any]) -> Any:
    """An operator that a trace keeps whole, and that is recorded as `original`."""
    name, schema = original.overloadpacket.__name__, str(original._schema)
    LIBRARY.define(name + schema[schema.index("(") :])  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"redpoll::{name}", shapes, lib=LIBRARY)
    operator = getattr(torch.ops.redpoll, name).default
    ORIGINALS[operator] = original
    return operator


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value)


def recurrent_shapes(
    sequence: Tensor, state: Tensor | Sequence[Tensor], *settings: Any
) -> tuple[Tensor, ...]:
    *_, bidirectional, _ = settings
    states = [state] if isinstance(state, Tensor) else state
    features = states[0].size(2) * (2 if bidirectional else 1)
    output = sequence.new_empty((sequence.size(0), sequence.size(1), features))
    return output, *(one.new_empty(one.shape) for one in states)


def recurrent(name: str) -> Callable[..., Any]:
    whole = opaque(getattr(torch.ops.aten, name).input, recurrent_shapes)
    # For packed sequences the fourth argument is a list.
    return lambda *args: whole(*args) if isinstance(args[3], bool) else getattr(torch, name)(*args)


def ctc_shape(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    return log_probs.new_empty(log_probs.shape[1:-1] if REDUCTIONS[reduction] == "none" else ())


WHOLE_CTC = opaque(torch.ops.aten.ctc_loss.Tensor, ctc_shape)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str | int = "mean",
    zero_infinity: bool = False,
) -> Any:
    lengths = as_tensor(input_lengths), as_tensor(target_lengths)
    number = REDUCTIONS.index(reduction) if isinstance(reduction, str) else reduction
    return WHOLE_CTC(log_probs, targets, *lengths, blank, number, zero_infinity)


def gaussian_nll_loss(
    mean: Tensor, target: Tensor, var: Tensor | float, *, full: bool, eps: float, reduction: str
) -> Tensor:
    """The eager run has checked the arguments."""
    variance = var if isinstance(var, Tensor) else torch.full_like(mean, var)
    if variance.dim() < mean.dim():
        variance = variance.unsqueeze(-1)
    # The floor changes the value, and leaves the gradient.
    variance = variance.detach().clamp(min=eps) + (variance - variance.detach())
    losses = (variance.log() + (mean - target).square() / variance + full * math.log(2 * math.pi)) / 2
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


WHOLE_FAKE_QUANTIZE = opaque(
    torch.ops.aten.fake_quantize_per_tensor_affine.tensor_qparams, lambda x, *_: torch.empty_like(x)
)


def fake_quantize(x: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Any:
    return WHOLE_FAKE_QUANTIZE(x, as_tensor(scale), as_tensor(zero_point), quant_min, quant_max)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **{getattr(torch, name): recurrent(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
    torch.fake_quantize_per_tensor_affine: fake_quantize,
    torch.ctc_loss: ctc_loss,
    functional.ctc_loss: ctc_loss,
    functional.gaussian_nll_loss: gaussian_nll_loss,
}
