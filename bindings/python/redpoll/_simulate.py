"""Running a job on a simulated fleet."""

import dataclasses
import json
import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _core
from ._arguments import as_flag, as_integer, as_path, wrong_type
from ._arrays import Array
from ._hooks import Hooks
from ._job import as_job
from ._metrics import Metric, Metrics
from ._model import Model
from ._partition import as_partition
from ._private_layers import by_device
from ._round import Round, lending, read_round
from ._strategy import Strategy
from ._users import read_data

if TYPE_CHECKING:
    from .device import Registry

MAX_THREADS = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Simulation:
    """What a run ends with. `summary` is all of summary.json, and its main fields are attributes too."""

    name: str
    status: str
    seed: int
    devices: int
    rounds: int
    updates: int
    refused: int
    accuracy: float | None
    best_accuracy: float | None
    """The highest of any round."""
    best_round: int | None
    """The best by `best_metric`, of which it has `best_value`."""
    best_metric: str | None
    best_value: float | None
    loss: float | None
    train_loss: float | None
    bytes_up: int
    bytes_down: int
    model_sha256: str
    tasks: dict[str, int] = dataclasses.field(repr=False)
    seconds: float
    virtual_seconds: float
    reached_target: bool | None
    privacy: dict[str, Any] | None
    """Epsilon, delta and how they were reached, if the job has `[privacy]`."""
    threads: int
    ranks: int
    """Always 1: only the command spreads over MPI."""
    instruction_set: str
    warnings: list[str]
    summary: dict[str, Any] = dataclasses.field(repr=False)
    metrics: list[Round] = dataclasses.field(repr=False)
    model: Model = dataclasses.field(repr=False)
    private_layers: Mapping[str, dict[str, Array]] = dataclasses.field(repr=False)
    """By device, for those that had an update accepted. A dict, unless some went to disk."""
    statistics: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    """The result of a job with `[statistics]`, as in statistics.json."""
    top_k_accuracy: float | None = None
    auc: float | None = None
    balanced_accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    perplexity: float | None = None
    mean_absolute_error: float | None = None
    root_mean_square_error: float | None = None
    r2: float | None = None

    @property
    def columns(self) -> dict[str, Array]:
        """Each metric that the run has, with a value for each round from 0, and NaN where there is none.

        A spread gives a column for each of its parts, such as `device_accuracy_p10`.
        """
        rows = [flattened(metrics) for metrics in self.metrics]
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}

    def state_dict(self) -> dict[str, Array]:
        """The final parameters and buffers, under PyTorch's names and in its layout."""
        return self.model.state_dict()


def flattened(metrics: Round) -> dict[str, float]:
    row: dict[str, float] = {}
    for name, value in metrics._asdict().items():
        if isinstance(value, dict):
            row |= {name.removesuffix("spread") + part: number for part, number in value.items()}
        elif value is not None:
            row[name] = value
    return row


def data_settings(job: _core.Job) -> dict[str, Any]:
    keys = json.loads(job.settings()).items()
    return {key.removeprefix("data."): value for key, value in keys if key.startswith("data.")}


def read_given_data(
    job: _core.Job, model: _core.Model | None, data: object, evaluation_data: object, metrics: Metrics
) -> tuple[Any, Any]:
    """Both as the extension takes them."""
    if data is None and evaluation_data is None:
        return None, None
    # Only the model, with the job's loss, can say which array is which.
    prepared, settings = Model(job.model(model)), data_settings(job)
    training = held_out = None
    if data is not None:
        training = read_data("data", data, prepared, settings)
    if evaluation_data is not None:
        held_out = read_data(
            "evaluation_data", evaluation_data, prepared, settings, keeps_order=bool(metrics)
        )
    return training, held_out


def simulate(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    model: Model | None = None,
    data: object = None,
    evaluation_data: object = None,
    partition: object = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    on_round: Callable[[Round], object] | None = None,
    progress: bool = False,
    resolver_registry: "Registry | Mapping[str, Callable[..., object]] | None" = None,
    strategy: Strategy | None = None,
    metrics: Mapping[str, Metric] | None = None,
) -> Simulation:
    """Runs a job on a simulated fleet, as `redpoll simulate` does and with the same result.

    It releases the GIL. Ctrl-C, or an exception from `on_round`, a hook, a metric or a component, stops it
    within a step; the last whole round is then saved in `out`, and the exception is raised. Arrays are read
    in place: leave them alone.

    Args:
        job: A job file, or a dict of its keys, nested or dotted: `{"local.epochs": 2}`.
        model: In place of the job's. It is not changed.
        data: `{user: examples}`, in place of all of `[simulation]`; or examples to split as that says.
            Examples are a pair of arrays `(x, y)`; a table of pandas, Polars, Arrow or Hugging Face, a list
            of dicts or a dict of columns; or a list of texts or of lists of ids, alone or in a pair with
            their labels or responses.
        evaluation_data: In place of the job's, in the same forms. Users' examples are scored together,
            and with `evaluation.devices` also each by its own device.
        partition: `{device: row numbers}`, or a list of those: the split of the data, in place of the job's.
        out: A folder for the run's files. Without one, no file is left.
        overwrite: Replace the run that is in `out`.
        resume: Go on from the checkpoint in `out`, to the same model as an unbroken run.
        overrides: Keys that replace the job's, as the command's `--set` does.
        threads: Devices to train at once; by default, one for each processor. The result is the same.
            With `resolver_registry` the default is 1, since components may share what is not thread-safe.
        on_round: Called on this thread with the starting model's metrics, and after each round. It may read
            the round's `weights` or `model`, and call its `stop()`. What it returns is ignored.
        progress: Show the round, loss and accuracy or perplexity on standard error.
        resolver_registry: The app's types of component, as `redpoll.device.Runner` takes them. Each device
            builds its own, and keeps them until the call returns.
        strategy: Your own selection, training or aggregation. With a `train`, `threads` is 1 by default.
        metrics: Your own, by name. In each scored round, `function(outputs, targets)` gets all of the
            evaluation data as arrays, and returns a number.
    """
    hooks = None if strategy is None else Hooks(strategy)
    custom = Metrics({} if metrics is None else metrics)
    own_keys = ({} if hooks is None else hooks.job_keys()) | custom.job_keys()
    if partition is not None:
        own_keys["simulation.split"] = "given"
    loaded = as_job(job, overrides, own_keys)
    if model is not None and not isinstance(model, Model):
        raise wrong_type("model", "a redpoll.Model, as redpoll.export and redpoll.load give", model)
    if on_round is not None and not callable(on_round):
        raise wrong_type("on_round", "a function", on_round)
    thread_count = 0 if threads is None else as_integer("threads", threads, 1, MAX_THREADS)
    folder = b"" if out is None else as_path("out", out)
    core = None if model is None else model._core
    app = None
    if resolver_registry is not None:
        from .device._simulated import SimulatedApp  # only such a run needs the device's package

        app = SimulatedApp(resolver_registry)

    training, held_out = read_given_data(loaded, core, data, evaluation_data, custom)
    line = ProgressLine(loaded.rounds()) if as_flag("progress", progress) else None
    listeners = [listener for listener in (line, on_round) if listener is not None]

    def report(record: str, lent: _core.LentRound) -> None:
        round = read_round(record, custom.names)
        with lending(round, lent):
            for listener in listeners:
                listener(round)

    try:
        written, records, final, private = _core.simulate(
            job=loaded,
            model=core,
            data=training,
            evaluation=held_out,
            partition=None if partition is None else as_partition(partition),
            threads=thread_count,
            out=folder,
            overwrite=as_flag("overwrite", overwrite),
            resume=as_flag("resume", resume),
            on_round=report if listeners else None,
            app=app,
            strategy=hooks,
            metrics=custom or None,
        )
    finally:
        if line is not None:
            line.close()
    summary = json.loads(written)
    for warning in summary["warnings"]:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    rounds = [read_round(record, custom.names) for record in records]
    fields = {
        field.name: summary[field.name] for field in dataclasses.fields(Simulation) if field.name in summary
    }
    return Simulation(
        **fields, summary=summary, metrics=rounds, model=Model(final), private_layers=by_device(private)
    )


class ProgressLine:
    """One line that is rewritten on a terminal or in a notebook; elsewhere a line at each tenth."""

    INTERVAL = 0.1  # seconds

    def __init__(self, rounds: int) -> None:
        self._rounds = rounds
        self._rewrites = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._score = ""
        self._shown_at = 0.0
        self._width = 0

    def __call__(self, metrics: Round) -> None:
        if metrics.perplexity is not None:
            self._score = f"  perplexity {metrics.perplexity:.2f}"
        elif metrics.accuracy is not None:
            self._score = f"  accuracy {metrics.accuracy:.2%}"
        elif metrics.device_accuracy is not None:
            self._score = f"  accuracy {metrics.device_accuracy:.2%} on devices"
        loss = "" if metrics.train_loss is None else f"  loss {metrics.train_loss:.4f}"
        line = f"round {metrics.round}/{self._rounds}{loss}{self._score}"
        if not self._rewrites:
            if metrics.round * 10 // self._rounds != (metrics.round - 1) * 10 // self._rounds:
                print(line, file=sys.stderr, flush=True)
        elif metrics.round == self._rounds or time.monotonic() - self._shown_at >= self.INTERVAL:
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)
            self._shown_at, self._width = time.monotonic(), len(line)

    def close(self) -> None:
        if self._width:
            print(file=sys.stderr)
