"""A job's published model, without training."""

from dataclasses import dataclass
from typing import Any

from .._arguments import as_flag
from .._model import Model
from ._http import Transport
from ._outcome import DeviceError
from ._runner import Runner


@dataclass(frozen=True)
class Published:
    """A model that a job has published, joined with the device's private layers."""

    model: Model
    version: int
    job_id: str
    is_new: bool
    """It is another than the one that the device had."""
    error: str | None
    """Why the fetch failed, so that this is the kept model."""


def fetch(server: str | Transport, job: str, *, offline: bool = False, **options: Any) -> Published | None:
    """The job's published model, or None if there is none. It is kept in the device's state.

    It needs no data, and may be called while the same device trains. If it fails, it gives the kept model
    with the cause, and raises `DeviceError` only without one.

    Args:
        server: Its URL.
        job: Its name.
        offline: Make no request, and give the kept model.
        options: Any other argument of `Runner`, such as `token` and `state`.
    """
    error = None
    with Runner(job, None, server=server, only_fetches=True, **options) as runner:
        try:
            if not as_flag("offline", offline):
                runner.run()
        except DeviceError as failure:
            if runner.model is None:
                raise
            error = str(failure)
    model, outcome = runner.model, runner.outcome
    if model is None or outcome.model_version is None or outcome.model_job_id is None:
        return None
    return Published(model, outcome.model_version, outcome.model_job_id, outcome.reason == "new", error)
