"""Norms of tensors of any size, and what a model gave on the example."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .._arrays import Array
from .signature.pytree import flatten, main_output

PIECE = 1 << 20  # elements that are compared at once, in float64


def pieces(tensor: Tensor) -> Iterator[Tensor]:
    return (piece.double() for piece in tensor.reshape(-1).split(PIECE))  # type: ignore[no-untyped-call]


def norm(tensor: Tensor) -> float:
    return math.hypot(*(float(piece.nan_to_num(0, 0, 0).norm()) for piece in pieces(tensor)))


def distance(got: Tensor | None, expected: Tensor) -> float:
    """Where PyTorch has no finite number, there is nothing to agree with."""
    if got is None:
        return norm(expected)
    if got.shape != expected.shape:
        # Export keeps a batch of one where `squeeze()` would drop it.
        if got.squeeze().shape != expected.squeeze().shape:
            return math.inf
        got = got.reshape(expected.shape)
    pairs = zip(pieces(got), pieces(expected), strict=True)
    return math.hypot(*(float((ours - theirs).where(theirs.isfinite(), 0).norm()) for ours, theirs in pairs))


@dataclass
class Measurement:
    """It keeps the first step and the first prediction that it is shown."""

    loss: float | None = None
    gradients: dict[str, Tensor] = field(default_factory=dict)
    output: Tensor | None = None  # the main one in evaluation mode; of a large one, evenly spaced elements

    def note_step(self, loss: float, gradients: Mapping[str, Array]) -> None:
        if self.loss is None:
            self.loss = loss
            self.gradients = {name: torch.as_tensor(array) for name, array in gradients.items()}

    def note_prediction(self, outputs: object) -> None:
        floats = [
            (path, array) for path, array in flatten(outputs, arrays=True)[0] if array.dtype.kind == "f"
        ]
        if floats and self.output is None:
            elements = floats[main_output(floats)][1].reshape(-1)
            self.output = torch.tensor(elements[:: elements.size // PIECE | 1])
