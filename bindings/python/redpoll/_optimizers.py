"""Optimiser settings, with the names, defaults and meanings of `torch.optim`."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field

from . import _core
from ._arguments import as_flag, as_number, wrong_type


@dataclass(frozen=True)
class Optimizer(ABC):
    """What all optimisers have. They hold settings only, so one may serve any number of trainers.

    `proximal_mu` is FedProx's: it adds `mu * (weight - anchor)` to each gradient, where the anchor is the
    state that the trainer last loaded. `max_gradient_norm` then scales all gradients down to that global
    norm, as `torch.nn.utils.clip_grad_norm_` does.
    """

    lr: float = 1e-3
    _: KW_ONLY
    proximal_mu: float = 0.0
    max_gradient_norm: float | None = None

    def __post_init__(self) -> None:
        self._settings()

    @abstractmethod
    def _options(self) -> dict[str, object]:
        """The settings of this rule, by the names of a job's `[local]`."""

    def _settings(self) -> _core.Optimizer:
        """Refuses a setting of the wrong type or out of range."""
        options = self._numbers("proximal_mu") | {"learning_rate": as_number("lr", self.lr)}
        if self.max_gradient_norm is not None:
            options |= self._numbers("max_gradient_norm")
            if not options["max_gradient_norm"] > 0:
                raise ValueError(
                    f"max_gradient_norm should be positive or None, but is {self.max_gradient_norm}"
                )
        return _core.Optimizer.from_options(options | self._options())

    def _numbers(self, *names: str) -> dict[str, float]:
        return {name: as_number(name, getattr(self, name)) for name in names}


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, as `torch.optim.SGD`."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def _options(self) -> dict[str, object]:
        numbers = self._numbers("momentum", "dampening", "weight_decay")
        return {"nesterov": as_flag("nesterov", self.nesterov), **numbers}


@dataclass(frozen=True)
class Adam(Optimizer):
    """As `torch.optim.Adam`."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    decoupled_weight_decay: bool = field(default=False, kw_only=True)

    def _options(self) -> dict[str, object]:
        try:
            beta1, beta2 = self.betas
        except (TypeError, ValueError):
            raise wrong_type("betas", "a pair of numbers", self.betas) from None
        return {
            "optimizer": "adamw"
            if as_flag("decoupled_weight_decay", self.decoupled_weight_decay)
            else "adam",
            "beta1": as_number("betas[0]", beta1),
            "beta2": as_number("betas[1]", beta2),
            "epsilon": as_number("eps", self.eps),
            "amsgrad": as_flag("amsgrad", self.amsgrad),
            **self._numbers("weight_decay"),
        }


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = field(default=True, init=False, repr=False)
