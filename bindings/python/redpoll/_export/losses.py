"""The user's loss as a function of outputs and targets, and the kinds of target that it accepts."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from .. import _core
from .._arguments import as_text, wrong_type
from .examples import Example
from .places import call_user_code
from .structure import Structure, flatten, main_output

ONE_TENSOR = Structure(is_tensor=True)


def over_classes(loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """A loss by name takes [batch, time, classes] as well as PyTorch's [batch, classes, time]."""

    def judge(output: Tensor, target: Tensor) -> Tensor:
        usual = target.is_floating_point() or (output.dim() == 2 or target.shape[1:] == output.shape[2:])
        return loss(output if usual else output.movedim(-1, 1), target)

    return judge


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
