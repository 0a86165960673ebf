"""Running a job over a grid of keys and seeds."""

import copy
import dataclasses
import json
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from . import _core
from ._arguments import as_flag, as_integer, as_path, as_text, wrong_type
from ._hooks import Hooks
from ._job import as_override, job_source, plain
from ._metrics import Metric, Metrics
from ._model import Model, load
from ._partition import as_partition
from ._raw import NAMING_KEYS
from ._simulate import MAX_THREADS, data_settings, read_given_data
from ._strategy import Strategy

Baseline = Literal["central", "alone"]

# The keys that decide how a caller's arrays and tables are taken.
READING_KEYS = frozenset(("model", "loss", "data", *(f"data.{key}" for key in NAMING_KEYS)))


@dataclasses.dataclass(frozen=True)
class SweepRun:
    """One seed of one point."""

    seed: int
    folder: Path
    status: str
    """Either "finished" or "failed"."""
    skipped: bool
    """Whether it had finished before this call."""
    error: str | None
    summary: dict[str, Any] | None = dataclasses.field(repr=False)
    """Its summary.json; None if it failed before a round had closed."""

    def load_model(self) -> Model:
        """The model that it ended with."""
        return load(self.folder / "model.redpoll")


@dataclasses.dataclass(frozen=True)
class SweepPoint:
    """One job of the grid, with its runs."""

    settings: dict[str, Any]
    """The varied keys that affect it."""
    baseline: Baseline | None
    finished: int
    mean: dict[str, float] = dataclasses.field(repr=False)
    """Of each number in the summaries, over the runs that finished."""
    deviation: dict[str, float] = dataclasses.field(repr=False)
    """Their sample standard deviation; empty with fewer than two."""
    runs: list[SweepRun] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What a sweep ends with."""

    points: list[SweepPoint]
    report: Path | None
    """The path of report.html; None if every run failed in its first round."""
    warnings: list[str]

    def at(self, settings: Mapping[str, Any] | None = None, baseline: Baseline | None = None) -> SweepPoint:
        """The point with these values of the varied keys. Keys that do not affect it may be given too."""
        wanted = {key: plain(key, value, 0) for key, value in (settings or {}).items()}
        found = [
            point
            for point in self.points
            if point.baseline == baseline
            and all(wanted.get(key) == value for key, value in point.settings.items())
        ]
        if not found:
            raise KeyError(f"the sweep has no {baseline or 'federated'} point at {wanted}")
        return max(found, key=lambda point: len(point.settings))

    def table(self, by_seed: bool = False) -> list[dict[str, Any]]:
        """Rows as `pandas.DataFrame` takes them: each point's means, with deviations as `NAME_std`; or each
        run's summary."""
        rows: list[dict[str, Any]] = []
        for point in self.points:
            keys = {"baseline": point.baseline, **point.settings}
            if by_seed:
                rows += [
                    keys | (run.summary or {}) | {"seed": run.seed, "status": run.status}
                    for run in point.runs
                ]
            else:
                deviations = {f"{name}_std": value for name, value in point.deviation.items()}
                rows.append(keys | {"finished": point.finished} | point.mean | deviations | point.settings)
        return rows


class FreshHooks(Hooks):
    """Gives each run its own copy of the strategy, so that none starts from what another has left in it."""

    def __init__(self, strategy: Strategy) -> None:
        super().__init__(strategy)
        self._original = strategy
        if self.name == type(strategy).__name__:
            self.name += settings_of(strategy)

    def renew(self) -> None:
        self._strategy = copy.deepcopy(self._original)


def settings_of(strategy: Strategy) -> str:
    """Such as "(liars=2)", so that a folder's finished runs do not pass for those of other settings."""
    settings = [
        f"{name}={value}"
        for name, value in sorted(vars(strategy).items())
        if isinstance(value, numbers.Number | str) and not name.startswith("_")
    ]
    return as_text("the strategy's attributes", f"({', '.join(settings)})") if settings else ""


def as_axes(vary: object) -> list[tuple[bytes, list[bytes]]]:
    if not isinstance(vary, Mapping):
        raise wrong_type("vary", "a dict from job keys to lists of values", vary)
    axes = []
    for key, values in vary.items():
        if not isinstance(key, str):
            raise wrong_type("a key of vary", "a string", key)
        if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
            raise wrong_type(f"vary[{key!r}]", "a list of values", values)
        written: list[bytes] = []
        for value in values:
            if len(written) > _core.MAX_SWEEP_RUNS:  # which is refused, however many follow
                break
            written.append(os.fsencode(as_override(plain(f"vary[{key!r}]", value, 0))))
        axes.append((os.fsencode(key), written))
    return axes


def check_read_alike(jobs: list[_core.Job], model: _core.Model | None) -> None:
    """Data in memory is taken once, for all runs."""
    forms = []
    for job in jobs:
        prepared, settings = Model(job.model(model)), data_settings(job)
        names = [settings[key] for key in NAMING_KEYS]
        forms.append((prepared.inputs, prepared.targets, prepared.description, names))
        if forms[-1] != forms[0]:
            raise ValueError(
                "data in memory is read once, but the varied keys change the model's inputs, its targets or "
                "the columns; name a file in simulation.data, or make a sweep for each"
            )


def as_point(point: dict[str, Any]) -> SweepPoint:
    runs = [SweepRun(**run | {"folder": Path(run["folder"])}) for run in point["runs"]]
    return dataclasses.replace(SweepPoint(**point), runs=runs)


def show_run(name: str, error: str) -> None:
    print(f"{name}  {f'failed: {error}' if error else 'finished'}", file=sys.stderr, flush=True)


def sweep(
    job: str | os.PathLike[str] | Mapping[str, Any],
    vary: Mapping[str, Iterable[Any]] | None = None,
    *,
    out: str | os.PathLike[str],
    seeds: int = 1,
    baselines: bool = False,
    model: Model | None = None,
    data: object = None,
    evaluation_data: object = None,
    partition: object = None,
    strategy: Strategy | None = None,
    metrics: Mapping[str, Metric] | None = None,
    overrides: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Sweep:
    """Simulates a job at every point of a grid, as `redpoll sweep` does and with the same results.

    A run that fails gives a warning, and the others go on. Ctrl-C, or an exception from your own code, stops
    all runs at their last whole round and is raised; the same call goes on from there. The arguments that
    are not listed here are those of `simulate`.

    Args:
        vary: The values of each key to try, as in `{"local.learning_rate": [0.03, 0.1]}`.
        out: The folder for the runs and report.html. Runs that it already has are not repeated.
        seeds: How many seeds to run each point with, from the job's on.
        baselines: Also train on all data in one place, and each device alone.
        strategy: Each run gets a deep copy of it, and one run follows another.
        metrics: Several runs may call them at once, each on a thread of its own.
        threads: For all runs together; by default, one for each processor.
        progress: Show a line for each run on standard error.
    """
    axes = as_axes({} if vary is None else vary)
    varied = {os.fsdecode(key) for key, _ in axes}
    replaced = {
        "model": model,
        "simulation.data": data,
        "evaluation.data": evaluation_data,
        "simulation.split": partition,
        "simulation.partition": partition,
    }
    for key, argument in replaced.items():
        if key in varied and argument is not None:
            raise ValueError(f"{key} cannot be varied, as an argument replaces it")
    if model is not None and not isinstance(model, Model):
        raise wrong_type("model", "a redpoll.Model, as redpoll.export and redpoll.load give", model)
    core = None if model is None else model._core
    hooks = None if strategy is None else FreshHooks(strategy)
    custom = Metrics({} if metrics is None else metrics)
    own_keys = ({} if hooks is None else hooks.job_keys()) | custom.job_keys()
    if partition is not None:
        own_keys["simulation.split"] = "given"
    grid = _core.Grid(
        *job_source(job, overrides, own_keys),
        axes,
        as_integer("seeds", seeds, 1, _core.MAX_SWEEP_RUNS),
        as_flag("baselines", baselines),
    )
    jobs = grid.jobs()
    if (data is not None or evaluation_data is not None) and varied & READING_KEYS:
        check_read_alike(jobs, core)
    training, held_out = read_given_data(jobs[0], core, data, evaluation_data, custom)
    summary = json.loads(
        _core.sweep(
            grid=grid,
            model=core,
            data=training,
            evaluation=held_out,
            partition=None if partition is None else as_partition(partition),
            threads=0 if threads is None else as_integer("threads", threads, 1, MAX_THREADS),
            out=as_path("out", out),
            on_run=show_run if as_flag("progress", progress) else None,
            strategy=hooks,
            metrics=custom or None,
        )
    )
    notes = [*summary["warnings"], *([summary["error"]] if "error" in summary else [])]
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    report = None if summary["report"] is None else Path(summary["report"])
    return Sweep([as_point(point) for point in summary["points"]], report, notes)
