"""Managing the jobs of a running server, as `redpoll job` does."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias, TypeVar

from . import _core
from ._arguments import as_flag, as_integer, as_number, as_path, as_utf8, wrong_type
from ._job import as_assignments, plain_table
from ._sign import key_files

Path: TypeAlias = str | os.PathLike[str]
VersionName: TypeAlias = int | Literal["latest", "best"]


@dataclass(frozen=True)
class JobStatus:
    """Where a job stands. `details` is the server's whole reply, as docs/openapi.yaml describes it."""

    name: str
    id: str
    status: Literal["running", "paused", "finished", "cancelled", "gave_up"]
    explanation: str
    rounds: int
    total_rounds: int
    version: int
    best_version: int | None
    details: dict[str, Any] = field(repr=False, compare=False)

    @property
    def statistics(self) -> dict[str, Any] | None:
        """From `Admin.status`, the result of a job with `[statistics]`, once its round has closed."""
        return self.details.get("statistics")


@dataclass(frozen=True)
class JobVersion:
    """A version whose weights are kept. `rollback_to` is the one that it has them from, if any."""

    version: int
    time: datetime
    metrics: dict[str, Any]
    rollback_to: int | None


@dataclass(frozen=True)
class JobEvent:
    """Something that an operator has done. `version` was the job's latest just after it."""

    number: int
    time: datetime
    version: int
    kind: str
    summary: str
    detail: dict[str, Any]


@dataclass(frozen=True)
class JobSetting:
    """A key that can change. If it `waits`, it becomes `pending` when the open round ends."""

    value: Any
    pending: Any
    waits: bool


@dataclass(frozen=True)
class Published:
    """The version for all devices, and any candidate that a `share` of them get in its place."""

    version: int | None
    candidate: int | None
    share: float


Record = TypeVar("Record", JobStatus, JobVersion, JobEvent, JobSetting)


class Admin:
    """A client of a server's admin routes. Each method is the `redpoll job` command of its name.

    An order happens once, also if the server is restarted meanwhile. A refusal raises ValueError, and a
    server that cannot be reached OSError. `job` is always a job's name or id.

    Args:
        server: Its URL.
        token: The admin token. By default it comes from `token_file`, or else from REDPOLL_ADMIN_TOKEN.
        ca_file: Trust these certificates, in place of the system's.
        allow_plain_http: Talk to a server beyond loopback without TLS.
    """

    def __init__(
        self,
        server: str = "http://127.0.0.1:4321",
        *,
        token: str | None = None,
        token_file: Path | None = None,
        ca_file: Path | None = None,
        allow_plain_http: bool = False,
    ) -> None:
        from ._certificates import trust_what_python_trusts  # `ssl` is slow to import

        if token is not None and token_file is not None:
            raise ValueError("give token or token_file, not both")
        if token is not None and not isinstance(token, str):
            raise TypeError(f"token should be a string, but is of type {type(token).__name__}")
        if token == "":
            raise ValueError("token is empty")
        trust_what_python_trusts()
        self._token = as_utf8("token", token or "")
        self._options = [b"--server=" + as_path("server", server, "a URL")]
        for name, path in (("token_file", token_file), ("ca_file", ca_file)):
            if path is not None:
                self._options.append(f"--{name.replace('_', '-')}=".encode() + as_path(name, path))
        if as_flag("allow_plain_http", allow_plain_http):
            self._options.append(b"--allow-plain-http")

    def submit(self, job_file: Path, overrides: Mapping[str, Any] | None = None) -> JobStatus:
        """If the server makes an enrolment token, it is shown only once, as `details["token"]`."""
        changes = [b"--set=" + one for one in assignments_of("overrides", overrides or {})]
        return record_of(JobStatus, self._run("submit", [as_path("job_file", job_file)], *changes))

    def jobs(self) -> list[JobStatus]:
        """All of them, oldest first."""
        return [record_of(JobStatus, job) for job in self._run("list", [])["jobs"]]

    def status(self, job: str, *, wait: bool = False) -> JobStatus:
        """With `wait`, once the job has ended and is scored."""
        options = [b"--wait"] if as_flag("wait", wait) else []
        return record_of(JobStatus, self._ask("status", job, *options))

    def versions(self, job: str) -> list[JobVersion]:
        """Those that are kept, oldest first."""
        return [record_of(JobVersion, one) for one in self._ask("versions", job)["versions"]]

    def events(self, job: str) -> list[JobEvent]:
        """Oldest first."""
        return [record_of(JobEvent, one) for one in self._ask("events", job)["events"]]

    def settings(self, job: str) -> dict[str, JobSetting]:
        """The keys that this job can change."""
        return {one["key"]: record_of(JobSetting, one) for one in self._ask("settings", job)["settings"]}

    def set(self, job: str, changes: Mapping[str, Any], *, signature: Path | None = None) -> JobStatus:
        """`changes` has job keys, nested or dotted. None gives a key its default again.

        `signature` is a file from `redpoll.sign`, for the job as it will be. With it, `changes` may be empty.
        """
        # A table that had only None in it is left empty.
        assignments = [one for one in assignments_of("changes", changes) if b"." in one or b"={}" not in one]
        assignments += [as_utf8("a key of changes", key) + b"=" for key in keys_with_none(changes)]
        options = [] if signature is None else [b"--signature=" + as_path("signature", signature)]
        return record_of(JobStatus, self._run("set", [as_utf8("job", job), *assignments], *options))

    def rollback(self, job: str, version: VersionName) -> JobStatus:
        """Makes that version's weights a new version, which the result names."""
        return record_of(JobStatus, self._ask("rollback", job, version_option(version)))

    def publish(
        self,
        job: str,
        version: VersionName,
        *,
        share: float = 1,
        sign_key: Path | Sequence[Path] | None = None,
        days: float | None = None,
        checked: Path | None = None,
    ) -> Published:
        """Names a version for use, by all devices or by a stable `share` of them.

        With `sign_key` it is signed here, for `days` or else 90, and only if it has the weights of `checked`.
        """
        options = [version_option(version), f"--share={as_number('share', share)}".encode()]
        if sign_key is not None:
            options += [b"--sign-key=" + path for path in key_files("sign_key", sign_key)]
        if days is not None:
            options.append(f"--days={as_number('days', days)}".encode())
        if checked is not None:
            options.append(b"--checked=" + as_path("checked", checked))
        published = self._ask("publish", job, *options)["published"]
        candidate = published["candidate"] or {"version": None, "share": 0.0}
        return Published(published["version"], candidate["version"], candidate["share"])

    def pause(self, job: str) -> JobStatus:
        """Stops giving out tasks."""
        return record_of(JobStatus, self._ask("pause", job))

    def resume(self, job: str) -> JobStatus:
        """Goes on with a paused job."""
        return record_of(JobStatus, self._ask("resume", job))

    def cancel(self, job: str) -> JobStatus:
        """Ends a job for good. Its versions stay."""
        return record_of(JobStatus, self._ask("cancel", job))

    def delete(self, job: str) -> None:
        """Removes a job that has ended, with all its versions."""
        self._ask("delete", job)

    def download(self, job: str, out: Path, version: VersionName = "latest") -> int:
        """Saves a .redpoll, .safetensors or .pte file, or statistics as .json, and returns the version."""
        reply = self._ask("download", job, b"--out=" + as_path("out", out), version_option(version))
        return int(reply["version"])

    def _ask(self, command: str, job: str, *options: bytes) -> Any:
        return self._run(command, [as_utf8("job", job)], *options)

    def _run(self, command: str, positional: Sequence[bytes], *options: bytes) -> Any:
        arguments = [b"job", command.encode(), *self._options, *options]
        return json.loads(
            _core.job_command(arguments + ([b"--", *positional] if positional else []), self._token)
        )


def record_of(kind: type[Record], reply: dict[str, Any]) -> Record:
    known: dict[str, Any] = reply | {"details": reply}
    if "time_ms" in reply:
        known["time"] = datetime.fromtimestamp(reply["time_ms"] / 1000, UTC)
    return kind(**{one.name: known[one.name] for one in fields(kind)})


def assignments_of(name: str, keys: object) -> list[bytes]:
    if not isinstance(keys, Mapping):
        raise wrong_type(name, "a dict of job keys", keys)
    return as_assignments(plain_table(name, keys))


def keys_with_none(changes: Mapping[str, Any]) -> list[str]:
    keys = [key for key, value in changes.items() if value is None]
    for table, entries in changes.items():
        if isinstance(entries, Mapping) and "." not in table:
            keys += [f"{table}.{key}" for key, value in entries.items() if value is None]
    return keys


def version_option(version: object) -> bytes:
    name = version if version in ("latest", "best") else as_integer("version", version, 0)
    return f"--version={name}".encode()
