"""One round of a simulation, as `on_round` and the result have it."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from . import _core
from ._arrays import Array
from ._model import Model


class RoundFields(NamedTuple):
    """The tuple within a `Round`."""

    round: int
    updates: int
    refused: int
    declined: int
    bytes_up: int
    bytes_down: int
    seconds: float
    learning_rate: float | None = None
    train_loss: float | None = None
    loss: float | None = None
    """On the evaluation data, in the rounds that are scored; so is `accuracy`."""
    accuracy: float | None = None
    virtual_seconds: float = 0.0
    lost: int = 0
    dropped: int = 0
    staleness: float | None = None
    top_k_accuracy: float | None = None
    auc: float | None = None
    perplexity: float | None = None
    mean_absolute_error: float | None = None
    scoring_devices: int | None = None
    """This and all that begin with `device_` are of the devices' held-out data."""
    device_loss: float | None = None
    device_accuracy: float | None = None
    device_top_k_accuracy: float | None = None
    device_auc: float | None = None
    device_perplexity: float | None = None
    device_mean_absolute_error: float | None = None
    device_accuracy_spread: dict[str, float] | None = None
    """The min, p10, median, p90 and max over the devices."""
    device_loss_spread: dict[str, float] | None = None
    balanced_accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    root_mean_square_error: float | None = None
    r2: float | None = None
    device_balanced_accuracy: float | None = None
    device_precision: float | None = None
    device_recall: float | None = None
    device_f1: float | None = None
    device_root_mean_square_error: float | None = None
    device_r2: float | None = None
    device_rounds: int | None = None
    """In a private job, how many rounds the devices' scores cover."""
    device_loss_interval: dict[str, float] | None = None
    """In a private job, the low and high ends of the 95% interval that the noise leaves."""
    device_accuracy_interval: dict[str, float] | None = None
    device_mean_absolute_error_interval: dict[str, float] | None = None


class Loan:
    """What a round has while `on_round` runs. Each copy is made when it is first read."""

    def __init__(self, core: _core.LentRound) -> None:
        self.core = core

    @functools.cached_property
    def weights(self) -> dict[str, Array]:
        return self.core.weights()

    @functools.cached_property
    def model(self) -> Model:
        return Model(self.core.model())


class Round(RoundFields):
    """A line of metrics.jsonl. Round 0 is the starting model; bytes and seconds count from the start.

    Custom metrics are attributes too, but no part of the tuple, whose length is the same in every run.
    """

    _custom: dict[str, float | None] = {}  # noqa: RUF012 (it is replaced, and never changed)
    _loan: Loan | None = None

    @property
    def custom(self) -> dict[str, float | None]:
        """The custom metrics by name: None if the round was not scored, and NaN for what was not finite."""
        return dict(self._custom)

    @property
    def weights(self) -> dict[str, Array]:
        """Copies of the parameters and buffers that training changes. Only while `on_round` runs."""
        return self._lent("weights").weights

    @property
    def model(self) -> Model:
        """The whole model after this round, to predict with or to save. Only while `on_round` runs."""
        return self._lent("model").model

    def stop(self) -> None:
        """Makes this round the run's last, once `on_round` has returned. The run can be resumed."""
        self._lent("stop()").core.stop()

    def _lent(self, member: str) -> Loan:
        if self._loan is None:
            raise RuntimeError(
                f"round.{member} is there only while on_round runs for that round: "
                "keep round.weights or round.model itself, if you need it later"
            )
        return self._loan

    def __getattr__(self, name: str) -> Any:
        if name not in self._custom:
            raise AttributeError(f"a Round has no {name!r}")
        return self._custom[name]

    def __getstate__(self) -> dict[str, Any] | None:
        return {"_custom": self._custom} if self._custom else None

    def _asdict(self) -> dict[str, Any]:
        return super()._asdict() | self._custom

    def _replace(self, /, **changes: Any) -> Self:
        changed = super()._replace(**changes)
        changed._custom = self._custom
        return changed

    def __repr__(self) -> str:
        return f"Round({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"


def read_round(line: str, custom_names: list[str]) -> Round:
    record = json.loads(line)
    custom = {name: number_or_nan(record.pop(name)) if name in record else None for name in custom_names}
    round = Round(**record)
    if custom:
        round._custom = custom
    return round


def number_or_nan(stored: float | None) -> float:
    return math.nan if stored is None else float(stored)


@contextlib.contextmanager
def lending(round: Round, core: _core.LentRound) -> Iterator[None]:
    round._loan = Loan(core)
    try:
        yield
    finally:
        del round._loan
