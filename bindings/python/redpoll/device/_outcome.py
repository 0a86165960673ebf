"""What a runner asks of its host, and how its run stands."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ._http import Request

Ending: TypeAlias = Literal["not_yet", "finished", "stopped", "failed"]
OutcomeParts: TypeAlias = tuple[int, str, str | None, int, str, int, int, int, int, str, float, int]

ENDINGS: tuple[Ending, ...] = ("not_yet", "finished", "stopped", "failed")


@dataclass(frozen=True)
class Work:
    """Call `Runner.work`, on a thread that may be busy for long."""


@dataclass(frozen=True)
class Wait:
    """Call `Runner.next` again after this long; sooner does no harm."""

    seconds: float


Action: TypeAlias = Request | Work | Wait


@dataclass(frozen=True)
class Outcome:
    """How things stand. The counts are of this runner's life."""

    ending: Ending
    reason: str
    """Why it finished (finished, cancelled, gave_up, used, privacy_limit) or waits (such as round_full)."""
    error: str | None
    """The latest, also if the runner went on after it."""
    retry_after: float
    """After `run_once`: the seconds until it is worth calling again."""
    device_id: str
    tasks: int
    """Those that have ended, in any way."""
    accepted: int
    """The updates and scores that the server took."""
    declined: int
    model_version: int | None = None
    """That of `Runner.model`."""
    model_job_id: str | None = None
    epsilon: float = 0.0
    """What it has spent on private jobs in all its runs, at `delta`. Infinite if that count is lost."""
    turns: int = 0
    """The updates that it has counted in those runs."""


def decode_outcome(parts: OutcomeParts) -> Outcome:
    ending, reason, error, milliseconds, device_id, tasks, accepted, declined, version, job_id = parts[:10]
    return Outcome(
        ENDINGS[ending],
        reason,
        error,
        milliseconds / 1000,
        device_id,
        tasks,
        accepted,
        declined,
        model_version=None if version < 0 else version,
        model_job_id=None if version < 0 else job_id,
        epsilon=parts[10],
        turns=parts[11],
    )


class DeviceError(RuntimeError):
    """A run failed: for a wrong token, a job that is not there, or a task that the device cannot do."""

    def __init__(self, message: str, outcome: Outcome | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome
