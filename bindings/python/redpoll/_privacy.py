"""Choosing a private job's setting, and auditing it."""

import dataclasses
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from . import _core
from ._arguments import as_integer, as_number, wrong_type
from ._job import as_job
from ._metrics import Metrics
from ._model import Model
from ._partition import as_partition
from ._simulate import MAX_THREADS, read_given_data


class Leakage(NamedTuple):
    """The epsilon that one attack has measured."""

    epsilon: float
    """The estimate, which may pass a true claim by chance."""
    lower_bound: float


@dataclasses.dataclass(frozen=True)
class Audit:
    """What `redpoll audit --json` prints."""

    name: str
    within_claim: bool
    """Whether neither lower bound exceeds the claim."""
    claim: float
    delta: float
    confidence: float
    """That the lower bounds hold."""
    final_model: Leakage
    all_versions: Leakage
    margin: float | None
    """How many times as much the canaries would have had to stand out, for the audit to fail."""
    rounds: int
    canaries: int
    max_participations: int
    warnings: list[str]


def core_of(model: object) -> _core.Model | None:
    if model is not None and not isinstance(model, Model):
        raise wrong_type("model", "a redpoll.Model, as redpoll.export and redpoll.load give", model)
    return None if model is None else model._core


def privacy(
    job: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    model: Model | None = None,
    overrides: Mapping[str, Any] | None = None,
    devices: int | None = None,
    hours: float | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    rounds: int | None = None,
    participations: int | None = None,
) -> dict[str, Any]:
    """What a job will spend; or, given `devices`, the setting to use. It is `redpoll privacy --json`.

    Args:
        job: As for `simulate`, like `model` and `overrides`. With `devices`, none is needed.
        devices: The size of the fleet. The result's `toml` then has the keys to put in the job.
        hours: Of each day that a device is available; by default those of `simulation.fleet`, or 24.
        epsilon: By default the job's, or 4.
        delta: By default the job's, or one to suit the fleet.
        rounds: By default the job's, or 200.
        participations: The most rounds to ask of one device; by default 10.
    """
    if job is None and devices is None:
        raise TypeError("privacy needs a job, or devices")
    most = _core.MAX_PRIVATE_ROUNDS
    written = _core.privacy(
        job=as_job({} if job is None else job, overrides),
        model=core_of(model),
        devices=0 if devices is None else as_integer("devices", devices, 1, _core.MAX_ADVISED_DEVICES),
        hours=None if hours is None else as_number("hours", hours),
        epsilon=None if epsilon is None else as_number("epsilon", epsilon),
        delta=None if delta is None else as_number("delta", delta),
        rounds=None if rounds is None else as_integer("rounds", rounds, 1, most),
        participations=None
        if participations is None
        else as_integer("participations", participations, 1, most),
    )
    summary: dict[str, Any] = json.loads(written)
    return summary


def audit(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    model: Model | None = None,
    data: object = None,
    evaluation_data: object = None,
    partition: object = None,
    overrides: Mapping[str, Any] | None = None,
    canaries: int | None = None,
    threads: int | None = None,
) -> Audit:
    """Simulates a private job with canary devices, and measures what it gives away, as `redpoll audit` does.

    A job that fails its audit raises nothing: see `within_claim`. It releases the GIL, and Ctrl-C stops it.

    Args:
        job: As for `simulate`, like all but `canaries`. Evaluation data only describes the examples.
        canaries: How many to add; by default 1,000, or as many as have a place.
    """
    loaded = as_job(job, overrides, {} if partition is None else {"simulation.split": "given"})
    core = core_of(model)
    count = (
        0 if canaries is None else as_integer("canaries", canaries, _core.MIN_CANARIES, _core.MAX_CANARIES)
    )
    training, held_out = read_given_data(loaded, core, data, evaluation_data, Metrics({}))
    written = _core.audit(
        job=loaded,
        model=core,
        data=training,
        evaluation=held_out,
        partition=None if partition is None else as_partition(partition),
        threads=0 if threads is None else as_integer("threads", threads, 1, MAX_THREADS),
        canaries=count,
    )
    summary = json.loads(written)
    for warning in summary["warnings"]:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return Audit(**summary | {name: Leakage(**summary[name]) for name in ("final_model", "all_versions")})
