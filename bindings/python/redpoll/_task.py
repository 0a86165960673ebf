"""What a strategy's `train` works with."""

import dataclasses
import functools
import json
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _core
from ._arguments import as_number
from ._arrays import Array, State, as_state
from ._core import LentTask
from ._model import Model
from ._optimizers import SGD, Adam, Optimizer
from ._outputs import STRUCTURE_KEY, output_builder
from ._trainer import Trainer


class ModelFacts:
    """What each task's trainer needs to know of the job's model, found once."""

    def __init__(self, core: _core.Model) -> None:
        self.model = Model(core)
        self.inputs, self.targets = self.model.inputs, self.model.targets
        self.as_output = output_builder(core.metadata(STRUCTURE_KEY))


class TaskTrainer(Trainer):
    """A trainer that its task lends. Its state dict has only the tensors that training changes."""

    _core: LentTask

    def __init__(self, core: LentTask, facts: ModelFacts, rate: float) -> None:
        self._core, self._job_rate = core, rate
        self._model, self._as_output = facts.model, facts.as_output
        self._inputs, self._targets = facts.inputs, facts.targets
        self._optimizer_lock = threading.Lock()

    @functools.cached_property
    def _optimizer(self) -> Optimizer:  # type: ignore[override]
        given: dict[str, Any] = json.loads(self._core.options())
        shared = {
            "lr": given["learning_rate"],
            "weight_decay": given["weight_decay"],
            "proximal_mu": given["proximal_mu"],
            "max_gradient_norm": given["max_gradient_norm"] or None,
        }
        if given["optimizer"] == "sgd":
            return SGD(**shared, **{name: given[name] for name in ("momentum", "dampening", "nesterov")})
        return Adam(
            **shared,
            betas=(given["beta1"], given["beta2"]),
            eps=given["epsilon"],
            amsgrad=given["amsgrad"],
            decoupled_weight_decay=given["optimizer"] == "adamw",
        )

    def _changed_optimizer(self) -> Optimizer | None:
        """None until the settings have been read or set, which spares most tasks making them."""
        return self.__dict__.get("_optimizer")

    def state_dict(self) -> dict[str, Array]:
        return self._core.trained()

    def load_state_dict(self, state: State) -> None:
        """Takes any of the tensors that `state_dict` gives."""
        self._core.write(as_state(state))


class Batches:
    """Each pass over it gives the same pairs `(x, y)`: all of the task's epochs or steps."""

    def __init__(self, core: LentTask) -> None:
        self._core = core

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        self._core.rewind()
        while (batch := self._core.next_batch()) is not None:
            x, y = (arrays[0] if len(arrays) == 1 else tuple(arrays) or None for arrays in batch)
            yield x, y


@dataclasses.dataclass(eq=False, repr=False)
class Task:
    """One device's work in one round. Its trainer and batches last only until `train` returns."""

    device: str
    round: int
    """From 1: one more than the version of its weights."""
    examples: int
    seed: int
    weights: Mapping[str, Array]
    """The parameters and buffers as they were sent. To change them, use `trainer.load_state_dict`."""
    parameters: Mapping[str, Array]
    """The same without the buffers."""
    extras: dict[str, Array]
    """As they were sent. Whatever `train` adds to them comes up, and is averaged like any change."""
    state: dict[str, Array]
    """This device's own; empty at first. What `train` leaves here is kept if the update is accepted."""
    trainer: TaskTrainer
    """It has the task's weights, and a fresh optimiser with the job's settings."""

    @property
    def learning_rate(self) -> float:
        """The trainer's: at first the job's in this round."""
        changed = self.trainer._changed_optimizer()
        return self.trainer._job_rate if changed is None else changed.lr

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.trainer.learning_rate = rate

    @property
    def batches(self) -> Batches:
        return Batches(self.trainer._core)

    @functools.cached_property
    def random(self) -> np.random.Generator:
        """It follows from the job's seed, the device and the round."""
        return np.random.default_rng(self.seed)

    def fit(self, correction: Mapping[str, object] | None = None) -> int:
        """Steps through all the batches in C++, with the trainer's optimiser afresh, and gives their count.

        `correction` has an array for any of the parameters, which is added to each of its gradients.
        """
        changed = self.trainer._changed_optimizer()
        settings = None if changed is None else changed._settings()
        return self.trainer._core.fit(as_state(correction or {}), settings)

    @property
    def loss(self) -> float | None:
        """What the update reports: the mean of the trainer's steps, unless it is set afterwards."""
        return self.trainer._core.loss()

    @loss.setter
    def loss(self, loss: float) -> None:
        self.trainer._core.set_loss(as_number("loss", loss))

    def __repr__(self) -> str:
        return f"<redpoll.Task of {self.device!r} in round {self.round}>"
