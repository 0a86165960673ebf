"""Finding the kinds of target that a loss accepts, by trying the usual ones."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .._exporting import ExportError
from .borrow import borrowed
from .examples import BATCH, Example, sizes_of
from .losses import Loss, Targets
from .modes import Float32
from .places import summary
from .structure import Structure
from .trace import Function, Tracer

NO_TARGET = Targets([], Structure())
ELEMENTWISE = ("add", "sub", "rsub", "mul", "div", "truediv", "pow", "maximum", "minimum", "where", "eq")
PAIRING_LOSSES = (
    "mse_loss",
    "l1_loss",
    "smooth_l1_loss",
    "huber_loss",
    "kl_div",
    "poisson_nll_loss",
    "gaussian_nll_loss",
)
MOST_SHOWN = 6


def shaped_like(like: Example, axes: Sequence[int]) -> Iterator[Targets]:
    """Floats come first: where they will do, integers of the same shape are not class labels."""
    shape = [like.tensor.size(axis) for axis in axes]
    free = {position: like.axes[axis] for position, axis in enumerate(axes) if axis in like.axes}
    classes = 1 if 1 in like.tensor.shape[1:] and len(axes) < like.tensor.dim() else 2
    for tensor in (torch.rand(shape), torch.randint(classes, shape)):
        yield Targets([Example("target", tensor, free)])


def usual_targets(main: Example, others: Sequence[Example]) -> list[Targets]:
    """Most natural first: labels as in PyTorch, labels for each token, the output's shape, one number for
    each example, and then the shapes of the other outputs and of the inputs."""
    every = list(range(main.tensor.dim()))
    shapes = [every[:1] + every[2:], every[:-1], every, every[:1]] if len(every) > 1 else [every]
    if len(every) > 2 and 1 in main.axes:  # a free axis holds time, and not classes
        del shapes[0]
    likes = [(main, axes) for axes in shapes] + [(one, list(range(one.tensor.dim()))) for one in others]
    distinct: dict[str, Targets] = {}
    for like, axes in likes:
        for targets in shaped_like(like, axes):
            distinct.setdefault(str(targets.examples[0]), targets)
    return list(distinct.values())


class WithoutAccidents(Float32):
    """Refuses arithmetic that lines the batch of one tensor up with another axis of a second."""

    def __init__(self, batch: int | None) -> None:
        super().__init__()
        self._batch = batch

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        shapes = [one.shape for one in args if isinstance(one, Tensor) and one.dim() > 0]
        if name in PAIRING_LOSSES:
            accident = len(set(shapes[:2])) > 1
        else:
            ranks = {len(shape) for shape in shapes if shape[0] == self._batch}
            accident = name in ELEMENTWISE and len(ranks) > 1
        if accident:
            raise ValueError(
                f"{name} would broadcast {' against '.join(str(list(shape)) for shape in shapes)}"
            )
        return func(*args, **kwargs)


class TargetSearch:
    def __init__(self, tracer: Tracer, loss: Loss, forward: Function, inputs: Sequence[Example]) -> None:
        self._tracer, self._loss, self._forward, self._inputs = tracer, loss, forward, inputs

    def run(self, candidates: list[Targets], *, guessed: bool) -> tuple[list[Targets], bool]:
        """Those that the loss accepts; and whether it needs nothing of the forward pass but its outputs."""
        guard = WithoutAccidents(sizes_of(self._inputs).get(BATCH)) if guessed else Float32()

        def value_of(output: object, targets: Targets) -> Tensor | Exception:
            torch.default_generator.manual_seed(0)
            try:
                with guard:
                    return self._loss(output, targets, [one.tensor.clone() for one in targets.examples])
            except Exception as error:  # a loss may object to a wrong guess in any way
                return error

        with borrowed(self._tracer.net, training=True):
            with Float32():
                output = self._forward([one.tensor.clone() for one in self._inputs]).output
            tried = [(targets, value_of(output, targets)) for targets in candidates]
            accepted = [(targets, value) for targets, value in tried if isinstance(value, Tensor)]
            unaided = value_of(output, NO_TARGET) if guessed else None
        if isinstance(unaided, Tensor) and all(is_same(value, unaided) for _, value in accepted):
            accepted = [(NO_TARGET, unaided)]
        if not accepted:
            raise self._refusal(
                [(targets, error) for targets, error in tried if isinstance(error, Exception)]
            )
        with borrowed(self._tracer.net, training=True):
            is_separate = is_same(value_of(output, accepted[0][0]), accepted[0][1])
        return [targets for targets, _ in accepted], is_separate

    def _refusal(self, failures: list[tuple[Targets, Exception]]) -> ExportError:
        lines = ["the loss takes no usual kind of target, so give an example as target="]
        if len(failures) == 1:
            lines = ["the loss fails on the example target"]
        for targets, error in failures[:MOST_SHOWN]:
            kind = ", ".join(map(str, targets.examples))
            lines.append(f"  with {kind}{self._tracer.locator.of_error(error)}: {summary(error)}")
        return self._tracer.faults.error(*lines)


def is_same(one: Tensor | Exception, other: Tensor) -> bool:
    return isinstance(one, Tensor) and bool(one.isclose(other, equal_nan=True))
