"""The user's loss as a function of outputs and targets, and the kinds of target that it accepts."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ... import _core
from ..._arguments import as_text, wrong_type
from .. import ExportError
from ..diagnostics import Faults, Locator, call_user_code, summary
from ..sandbox import Float32Mode, sandboxed
from .examples import BATCH, Example, Function, sizes_of
from .pytree import Structure, flatten, main_output

ONE_TENSOR = Structure(is_tensor=True)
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
MAX_SHOWN = 6


def over_classes(loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """A loss by name takes [batch, time, classes] as well as PyTorch's [batch, classes, time]."""

    def compute(output: Tensor, target: Tensor) -> Tensor:
        usual = target.is_floating_point() or (output.dim() == 2 or target.shape[1:] == output.shape[2:])
        return loss(output if usual else output.movedim(-1, 1), target)

    return compute


BY_NAME: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": over_classes(functional.cross_entropy),
    "nll": over_classes(functional.nll_loss),
    "binary_cross_entropy_with_logits": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
    "huber": functional.huber_loss,
    "kl_div": functools.partial(functional.kl_div, reduction="batchmean"),
}


@dataclass(frozen=True)
class Targets:
    examples: list[Example]
    structure: Structure = ONE_TENSOR


NO_TARGET = Targets([], Structure())


class Loss:
    def __init__(self, given: object) -> None:
        self.name = _core.loss_named(as_text("loss", given)) if isinstance(given, str) else None
        if isinstance(given, type):
            raise TypeError(f"loss should be an instance, as in {given.__name__}(), but is the class itself")
        function = BY_NAME[self.name] if self.name else given
        if not callable(function):
            raise wrong_type("loss", "a name, a loss of torch.nn or a function (output, target)", given)
        self._function: Callable[..., Any] = function
        owner = function.func if isinstance(function, functools.partial) else function
        owner = type(owner).forward if isinstance(owner, nn.Module) else owner
        self._takes_a_tensor = bool(self.name) or str(getattr(owner, "__module__", "")).startswith("torch.")

    @property
    def has_parameters(self) -> bool:
        return isinstance(self._function, nn.Module) and any(
            one.requires_grad for one in self._function.parameters()
        )

    def __call__(self, output: Any, targets: Targets, tensors: Sequence[Tensor]) -> Tensor:
        if self._takes_a_tensor:
            leaves, _ = flatten(output)
            output = leaves[main_output(leaves)][1]
        value = call_user_code(self._function, output, targets.structure.fill(tensors))
        if not isinstance(value, Tensor):
            raise TypeError(f"the loss should give a tensor, but gives {type(value).__name__}")
        if not value.is_floating_point() or value.numel() != 1:
            kind = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
            raise ValueError(f"the loss should be one floating-point number, but is {kind}; take its mean")
        return value.reshape(()) if value.dim() else value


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


class StrictBroadcastMode(Float32Mode):
    """Refuses arithmetic that lines the batch of one tensor up with another axis of a second."""

    def __init__(self, batch: int | None) -> None:
        super().__init__()
        self._batch = batch

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        shapes = [one.shape for one in args if isinstance(one, Tensor) and one.dim() > 0]
        if name in PAIRING_LOSSES:
            is_misaligned = len(set(shapes[:2])) > 1
        else:
            ranks = {len(shape) for shape in shapes if shape[0] == self._batch}
            is_misaligned = name in ELEMENTWISE and len(ranks) > 1
        if is_misaligned:
            raise ValueError(
                f"{name} would broadcast {' against '.join(str(list(shape)) for shape in shapes)}"
            )
        return func(*args, **kwargs)


class TargetSearch:
    """Finds the kinds of target that a loss accepts, by trying them."""

    def __init__(
        self, net: nn.Module, faults: Faults, loss: Loss, forward: Function, inputs: Sequence[Example]
    ) -> None:
        self._net, self._faults, self._loss, self._forward, self._inputs = net, faults, loss, forward, inputs

    def run(self, candidates: list[Targets], *, guessed: bool) -> tuple[list[Targets], bool]:
        """Those that the loss accepts; and whether it needs nothing of the forward pass but its outputs."""
        guard = StrictBroadcastMode(sizes_of(self._inputs).get(BATCH)) if guessed else Float32Mode()

        def value_of(output: object, targets: Targets) -> Tensor | Exception:
            torch.default_generator.manual_seed(0)
            try:
                with guard:
                    return self._loss(output, targets, [one.tensor.clone() for one in targets.examples])
            except Exception as error:  # a loss may object to a wrong guess in any way
                return error

        with sandboxed(self._net, training=True):
            with Float32Mode():
                output = self._forward([one.tensor.clone() for one in self._inputs]).output
            tried = [(targets, value_of(output, targets)) for targets in candidates]
            accepted = [(targets, value) for targets, value in tried if isinstance(value, Tensor)]
            without_target = value_of(output, NO_TARGET) if guessed else None
        if isinstance(without_target, Tensor) and all(
            is_same(value, without_target) for _, value in accepted
        ):
            accepted = [(NO_TARGET, without_target)]
        if not accepted:
            raise self._refusal(
                [(targets, error) for targets, error in tried if isinstance(error, Exception)]
            )
        with sandboxed(self._net, training=True):
            is_separate = is_same(value_of(output, accepted[0][0]), accepted[0][1])
        return [targets for targets, _ in accepted], is_separate

    def _refusal(self, failures: list[tuple[Targets, Exception]]) -> ExportError:
        lines = ["the loss takes no usual kind of target, so give an example as target="]
        if len(failures) == 1:
            lines = ["the loss fails on the example target"]
        for targets, error in failures[:MAX_SHOWN]:
            kind = ", ".join(map(str, targets.examples))
            lines.append(f"  with {kind}{Locator(self._net).of_error(error)}: {summary(error)}")
        return self._faults.error(*lines)


def is_same(one: Tensor | Exception, other: Tensor) -> bool:
    return isinstance(one, Tensor) and bool(one.isclose(other, equal_nan=True))
