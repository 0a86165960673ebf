"""Signing a job, as `redpoll sign` does."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeAlias

from . import _core
from ._arguments import as_number, as_path, as_utf8, wrong_type
from ._hooks import Hooks
from ._job import as_job
from ._metrics import Metric, Metrics
from ._model import Model
from ._strategy import Strategy

Path: TypeAlias = str | os.PathLike[str]


def make_owner_key(path: Path) -> str:
    """Writes a new secret key, never over a file, and returns the public key that an app pins."""
    return _core.make_owner_key(as_path("path", path))


def sign(
    job: Path | Mapping[str, Any],
    key: Path | Sequence[Path],
    *,
    days: float = 90,
    out: Path | None = None,
    strategy: Strategy | None = None,
    metrics: Mapping[str, Metric] | None = None,
    model: Model | None = None,
    overrides: Mapping[str, Any] | None = None,
    spent: str | None = None,
) -> datetime:
    """Signs a job for the apps that pin the key, and returns when the signature expires.

    `job`, `strategy`, `metrics`, `model` and `overrides` must be as `serve` will get them.

    Args:
        job: A job file, or a dict of its keys.
        key: The file of a secret key, or several while one replaces another.
        days: Until the signature expires.
        out: The file to write; by default the job's `devices.signature`.
        spent: What earlier jobs have spent: the JSON in the server's refusal.
    """
    hooks = None if strategy is None else Hooks(strategy)
    custom = Metrics({} if metrics is None else metrics)
    if model is not None and not isinstance(model, Model):
        raise wrong_type("model", "a redpoll.Model, as redpoll.export and redpoll.load give", model)
    report = _core.sign_job(
        as_job(job, overrides, ({} if hooks is None else hooks.job_keys()) | custom.job_keys()),
        None if model is None else model._core,
        hooks,
        custom or None,
        key_files("key", key),
        as_number("days", days),
        b"" if out is None else as_path("out", out),
        as_utf8("spent", spent or ""),
    )
    return datetime.fromtimestamp(json.loads(report)["signatures"][0]["expires_ms"] / 1000, UTC)


def key_files(name: str, keys: Path | Sequence[Path]) -> list[bytes]:
    several = keys if isinstance(keys, list | tuple) else [keys]
    if not several:
        raise ValueError(f"{name} is empty")
    return [as_path(name, one) for one in several]
