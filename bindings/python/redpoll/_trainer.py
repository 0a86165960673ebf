"""Training and running one model."""

import dataclasses
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from . import _core
from ._arguments import as_integer, as_number, as_seed, wrong_type
from ._arrays import Array, Data, State, as_arrays, as_state, split_batch
from ._model import Model
from ._optimizers import SGD, Optimizer
from ._outputs import STRUCTURE_KEY, output_builder

T = TypeVar("T")
# Marks a loss that is written `(output, target)` but never looks at the target, so that any `y` will do.
IGNORES_TARGET_KEY = "loss_ignores_target"


class Evaluation(NamedTuple):
    loss: float
    output: Any
    """As `Trainer.predict` gives it."""


class Trainer:
    """Trains and runs its own copy of a model's weights.

    `x` and `y` are each an array, a CPU tensor or a list of numbers; for a model that takes several, a tuple
    of them or a dict by name. The first call at a batch shape compiles a plan for it. A call that raises
    changes nothing. Calls release the GIL, and those from several threads run one at a time.

    Args:
        model: Gives the initial weights, and is itself never changed.
        optimizer: `SGD()` if left out.
        threads: The most threads that a step may use, or None to choose them as a device does. Results do
            not depend on it.
        seed: Starts the random numbers of dropout.
        precision: With "mixed", the default, products with int8 or int4 weights are computed in integers.
            "float32" computes with the same stored weights in floats.
        memory_ceiling: The most bytes of private memory for training; mapped weights do not count. Steps
            recompute to stay under it.
    """

    def __init__(
        self,
        model: Model,
        optimizer: Optimizer | None = None,
        *,
        threads: int | None = 1,
        seed: int = 0,
        precision: str | None = None,
        memory_ceiling: int | None = None,
    ) -> None:
        if not isinstance(model, Model):
            raise wrong_type("model", "a redpoll.Model, as redpoll.load gives", model)
        thread_count = 0 if threads is None else min(as_integer("threads", threads, 1), os.cpu_count() or 1)
        self._model = model
        self._inputs, self._targets = model.inputs, model.targets
        self._as_output = output_builder(model._core.metadata(STRUCTURE_KEY))
        self._optimizer = SGD() if optimizer is None else checked_optimizer(optimizer)
        self._optimizer_lock = threading.Lock()
        ceiling = None if memory_ceiling is None else as_integer("memory_ceiling", memory_ceiling, 1)
        options = {"precision": precision, "memory_ceiling": ceiling}
        self._core = _core.Trainer(
            model._core, self._optimizer._settings(), as_seed(seed), thread_count, options
        )

    def step(self, x: Data, y: Data | None = None) -> float:
        """Takes one step of the optimiser, and returns the loss before it."""
        loss = self._core.step(x, y)
        return self._convert_and_call(self._core.step, x, y) if loss is None else loss

    def gradients(self, x: Data, y: Data | None = None) -> dict[str, Array]:
        """The loss's gradients, before any proximal term or clipping, named as in `named_parameters()`.

        Frozen and unused parameters have none. No state changes.
        """
        return self._loss_and_gradients(x, y)[1]

    def _loss_and_gradients(self, x: Data, y: Data | None) -> tuple[float, dict[str, Array]]:
        return self._convert_and_call(self._core.gradients, x, y)

    def predict(self, x: Data) -> Any:
        """The model's output in evaluation mode: arrays, in the structure that its module gave.

        What that mode writes to buffers, such as a cache of keys and values, lasts to the next call.
        """
        outputs = self._core.predict(x)
        if outputs is None:
            outputs = self._core.predict(as_arrays("x", x, self._inputs))
        assert outputs is not None
        return self._as_output(outputs)

    def evaluate(self, x: Data, y: Data | None = None) -> Evaluation:
        """The loss and the output in evaluation mode. No state changes."""
        loss, outputs = self._convert_and_call(self._core.evaluate, x, y)
        return Evaluation(loss, self._as_output(outputs))

    def state_dict(self) -> dict[str, Array]:
        """Copies of the current parameters and buffers, under PyTorch's names and in its layout."""
        return self._core.state_dict()

    def load_state_dict(self, state: State) -> None:
        """Takes a whole state dict or a peft adapter, as `Model.with_state_dict` does.

        As in PyTorch, the optimiser keeps its momentum.
        """
        self._core.load_state_dict(as_state(state))

    def to_model(self) -> Model:
        """The model with the current weights, from which to save an adapter or the trained tensors."""
        return Model(self._core.snapshot())

    def save(
        self, path: str | os.PathLike[str], *, batch_size: int | None = None, inference: bool = False
    ) -> None:
        """Saves the model with the current weights; see `Model.save`."""
        self.to_model().save(path, batch_size=batch_size, inference=inference)

    @property
    def optimizer(self) -> Optimizer:
        """The settings in force."""
        return self._optimizer

    def reset_optimizer(self, optimizer: Optimizer | None = None) -> None:
        """Forgets momentum and the count of steps, and takes new settings if they are given."""
        with self._optimizer_lock:
            chosen = self._optimizer if optimizer is None else checked_optimizer(optimizer)
            self._core.reset_optimizer(chosen._settings())
            self._optimizer = chosen

    @property
    def learning_rate(self) -> float:
        """May be set between steps; the optimiser keeps its momentum."""
        return float(self._optimizer.lr)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        with self._optimizer_lock:
            changed = dataclasses.replace(self._optimizer, lr=as_number("learning_rate", rate))
            self._core.set_learning_rate(changed.lr)
            self._optimizer = changed

    def _convert_and_call(self, method: Callable[[object, object], T | None], x: object, y: object) -> T:
        if not self._model.has_loss:
            raise ValueError("the model has no loss, so it can only predict; name one in load(..., loss=...)")
        if y is None and self._targets:
            x, y = split_batch(x, self._inputs, self._targets)
        elif not self._targets and self._model._core.metadata(IGNORES_TARGET_KEY):
            y = None
        result = method(as_arrays("x", x, self._inputs), as_arrays("y", y, self._targets))
        assert result is not None
        return result

    def __repr__(self) -> str:
        return f"<redpoll.Trainer of {self._model.name!r} with {self._optimizer}>"


def checked_optimizer(given: object) -> Optimizer:
    if not isinstance(given, Optimizer):
        kind = f"{type(given).__module__}.{type(given).__name__}"
        raise TypeError(f"optimizer should be redpoll.SGD, Adam or AdamW, but is of type {kind}")
    return given
