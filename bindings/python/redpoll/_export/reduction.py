"""What storing the frozen weights in fewer bits costs on the example, and whether that ruins the model."""

import contextlib
import math
from collections.abc import Sequence

from torch import Tensor

from .._model import Model, Reduction
from .._trainer import Trainer
from . import ExportError
from .measurement import Measurement, distance, norm

# An output of zeros has an error of 1, and an unrelated one of 1.4.
RUINOUS_ERROR = 0.9
# A loss near zero may well double, so a rise by this share counts only if it is large in itself too, or if
# the output has moved far.
RUINOUS_RISE = 0.25
LARGE_RISE = 1.0
LARGE_ERROR = 0.5
WIDER = {"int4": "int8", "int8": "bfloat16", "bfloat16": "float32"}


def measure(model: Model, x: Sequence[Tensor], y: Sequence[Tensor]) -> Measurement:
    """`model` must be free of randomness."""
    measurement = Measurement()
    if model.has_loss:
        measurement.note_step(*Trainer(model)._loss_and_gradients(tuple(x), tuple(y)))
    with contextlib.suppress(ValueError):  # if its outputs need the labels
        measurement.note_prediction(Trainer(model).predict(tuple(x)))
    return measurement


def compare(frozen: str, reduced: Model, before: Measurement, after: Measurement) -> Reduction:
    error = cosine = None
    if before.output is not None and (size := norm(before.output)) > 0:
        error = distance(after.output, before.output) / size
    if before.gradients and after.gradients:
        pairs = [(one, after.gradients[name]) for name, one in before.gradients.items()]
        sizes = [math.hypot(*map(norm, side)) for side in zip(*pairs, strict=True)]
        product = sum(float((one.double() * other.double()).sum()) for one, other in pairs)
        cosine = product / math.prod(sizes) if min(sizes) > 0 else None
    values, stored = reduced._core.base()
    return Reduction(frozen, 4 * values, stored, error, before.loss, after.loss, cosine)


def refuse_if_ruinous(cost: Reduction) -> None:
    error = cost.output_error or 0
    is_ruined = not error <= RUINOUS_ERROR
    if cost.loss_before is not None and cost.loss_after is not None and math.isfinite(cost.loss_before):
        rise = cost.loss_after - cost.loss_before
        is_far = rise > LARGE_RISE or error > LARGE_ERROR
        is_ruined |= not math.isfinite(rise) or (is_far and rise > RUINOUS_RISE * abs(cost.loss_before))
    if is_ruined:
        raise ExportError(
            f'frozen="{cost.type}" ruins the model:\n  {cost}\n'
            f'  use frozen="{WIDER[cost.type]}", or check=False to keep it all the same'
        )
