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
    def _settings(self) -> _core.Optimizer:
        """Refuses a setting of the wrong type or out of range."""

    def _numbers(self, *names: str) -> dict[str, float]:
        """These settings, and those that all optimisers have."""
        numbers = {name: as_number(name, getattr(self, name)) for name in ("lr", "proximal_mu", *names)}
        norm = 0.0  # the extension's word for no clipping
        if self.max_gradient_norm is not None:
            norm = as_number("max_gradient_norm", self.max_gradient_norm)
            if not norm > 0:
                raise ValueError(f"max_gradient_norm should be positive or None, but is {norm}")
        return {**numbers, "max_gradient_norm": norm}


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, as `torch.optim.SGD`."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False

    def _settings(self) -> _core.Optimizer:
        return _core.Optimizer.sgd(
            nesterov=as_flag("nesterov", self.nesterov),
            **self._numbers("momentum", "dampening", "weight_decay"),
        )


@dataclass(frozen=True)
class Adam(Optimizer):
    """As `torch.optim.Adam`."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    decoupled_weight_decay: bool = field(default=False, kw_only=True)

    def _settings(self) -> _core.Optimizer:
        try:
            beta1, beta2 = self.betas
        except (TypeError, ValueError):
            raise wrong_type("betas", "a pair of numbers", self.betas) from None
        return _core.Optimizer.adam(
            beta1=as_number("betas[0]", beta1),
            beta2=as_number("betas[1]", beta2),
            decoupled=as_flag("decoupled_weight_decay", self.decoupled_weight_decay),
            amsgrad=as_flag("amsgrad", self.amsgrad),
            **self._numbers("eps", "weight_decay"),
        )


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, as `torch.optim.AdamW`."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = field(default=True, init=False, repr=False)
