"""`redpoll serve` inside a Python program, which may bring a strategy."""

import atexit
import contextlib
import functools
import json
import os
import signal
import threading
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self, TypedDict, Unpack

from . import _core
from ._arguments import as_flag, as_path, as_text, wrong_type
from ._hooks import Hooks
from ._job import as_job
from ._metrics import Metric, Metrics
from ._model import Model
from ._strategy import Strategy

MAX_REASON = 1000  # characters of an exception in a job's status


class Options(TypedDict, total=False):
    """Those of `redpoll serve`, with an underscore for each hyphen."""

    listen: str
    files: str | os.PathLike[str]
    tls_cert: str | os.PathLike[str]
    tls_key: str | os.PathLike[str]
    allow_plain_http: bool
    log_level: Literal["debug", "info", "warning", "error"]
    spool: str | os.PathLike[str]
    unmasker_token_file: str | os.PathLike[str]
    unmasker_ca_file: str | os.PathLike[str]
    max_connections: int
    max_rate: float
    trusted_proxy: str
    max_header: int
    max_body: int
    body_memory: int
    max_spool: int
    min_speed: int
    header_timeout: float
    stall_timeout: float
    idle_timeout: float
    drain_timeout: float


class ServedHooks(Hooks):
    """`aggregate` runs on a thread that the program's end may cut off."""

    def aggregate(self, *arguments: Any) -> Any:
        return _core.call_or_park(super().aggregate, *arguments)


class Server:
    """What `serve` gives. It runs on a thread of its own, and stops at the end of a `with` or the program."""

    def __init__(self, until_finished: bool, arguments: dict[str, Any]) -> None:
        self.url = ""
        """Such as "http://127.0.0.1:4321", with the port that it took."""
        self.status: str | None = None
        """Once the job has ended and is scored: "finished", "cancelled" or "gave_up"."""
        self.model: Model | None = None
        """From then on, its last version."""
        self.statistics: dict[str, Any] | None = None
        """Likewise, the result of a job with `[statistics]`."""
        self._until_finished = until_finished
        self._core = _core.Serving()
        self._is_stopping = False
        self._error: BaseException | None = None
        self._started, self._stopped = threading.Event(), threading.Event()
        threading.Thread(target=self._run, args=(arguments,), name="redpoll.serve", daemon=True).start()

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until it has stopped, or for so many seconds, and says whether it has.

        On the main thread, Ctrl-C and SIGTERM meanwhile stop it, and SIGHUP reloads its certificate.
        """
        with self._taking_signals():
            return self._wait(timeout)

    def stop(self) -> None:
        """Finishes the requests in hand, and waits for that and for any hook. A hook itself does not wait."""
        self._ask_to_stop()
        if not self._core.runs_hooks():
            self._wait(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<redpoll.Server at {self.url}{', stopped' if self._stopped.is_set() else ''}>"

    def _run(self, arguments: dict[str, Any]) -> None:
        atexit.register(self.stop)
        try:
            self._core.run(**arguments, on_listening=self._listens, on_end=self._ends, describe=describe)
        except BaseException as error:
            self._error = error
        finally:
            atexit.unregister(self.stop)
            self._stopped.set()
            self._started.set()

    def _listens(self, url: str) -> None:
        self.url = url
        self._started.set()
        if self._is_stopping:
            self._core.signal(signal.SIGTERM)

    def _ends(self, status: str, model: _core.Model | None, statistics: str) -> None:
        self.statistics = json.loads(statistics)
        self.model = None if model is None else Model(model)
        self.status = status
        if self._until_finished:
            self._ask_to_stop()

    def _ask_to_stop(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._core.signal(signal.SIGTERM)

    def _wait_for_start(self) -> None:
        try:
            self._started.wait()
        except BaseException:
            self._ask_to_stop()
            raise
        if not self.url:
            self._wait(None)

    def _wait(self, timeout: float | None) -> bool:
        has_stopped = self._stopped.wait(timeout)
        if has_stopped and self._error is not None:
            error, self._error = self._error, None
            raise error
        return has_stopped

    @contextlib.contextmanager
    def _taking_signals(self) -> Iterator[None]:
        """A second Ctrl-C or SIGTERM acts as it would without a server, since a hook may never return."""
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.getsignal(number) for number in numbers if is_main}

        def restore() -> None:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

        def take(number: int, _: object) -> None:
            if number == signal.SIGHUP:
                return self._core.signal(number)
            restore()
            atexit.unregister(self.stop)
            return self._ask_to_stop()

        for number in before:
            signal.signal(number, take)
        try:
            yield
        finally:
            restore()


def serve(
    job: str | os.PathLike[str] | Mapping[str, Any],
    *,
    state: str | os.PathLike[str],
    strategy: Strategy | None = None,
    metrics: Mapping[str, Metric] | None = None,
    model: Model | None = None,
    overrides: Mapping[str, Any] | None = None,
    until_finished: bool = False,
    block: bool = True,
    **options: Unpack[Options],
) -> Server:
    """Serves a job to real devices, as `redpoll serve` does, with the same log and environment variables.

    It returns after Ctrl-C or SIGTERM. The same call then goes on from the stored state, as after a crash.

    Args:
        job: A job file, or a dict of its keys, nested or dotted. The other jobs in `state` are served too.
        state: The folder for all that the server keeps; for replicas, a postgresql:// URL.
        strategy: Its `extras` and `aggregate` run here. Give its `train` to `redpoll.device.run`.
        metrics: Your own, by name, as `simulate` takes them. They score the job's `evaluation.data`.
        model: In place of the job's. It is not changed.
        overrides: Keys that replace the job's, as the command's `--set` does.
        until_finished: Stop by itself, once the job has ended and is scored.
        block: With False, return as soon as the server listens.
        options: The command's, such as `listen="127.0.0.1:0"` for any free port, and `tls_cert`.
    """
    from ._certificates import trust_what_python_trusts  # `ssl` is slow to import

    hooks = None if strategy is None else ServedHooks(strategy)
    custom = Metrics({} if metrics is None else metrics)
    if model is not None and not isinstance(model, Model):
        raise wrong_type("model", "a redpoll.Model, as redpoll.export and redpoll.load give", model)
    arguments = {
        "job": as_job(job, overrides, ({} if hooks is None else hooks.job_keys()) | custom.job_keys()),
        "model": None if model is None else model._core,
        "strategy": hooks,
        "metrics": functools.partial(_core.call_or_park, custom) if custom else None,
        "options": [b"--state", as_path("state", state), *as_arguments({"log_level": "info", **options})],
    }
    must_block = as_flag("block", block)
    trust_what_python_trusts()
    server = Server(as_flag("until_finished", until_finished), arguments)
    if not must_block:
        server._wait_for_start()
        return server
    server.wait()
    return server


def as_arguments(options: Mapping[str, object]) -> Iterator[bytes]:
    for name, value in options.items():
        kind = Options.__annotations__.get(name)
        if kind is None:
            raise TypeError(f"unknown option {name!r}; there are {', '.join(Options.__annotations__)}")
        flag = b"--" + name.replace("_", "-").encode()
        if value is None:
            continue
        if kind is bool:
            yield from [flag] if as_flag(name, value) else []
        elif kind in (int, float):
            yield flag + b"=" + str(value).encode()
        else:
            yield flag + b"=" + as_path(name, value, "text or a path")


def describe(error: BaseException) -> tuple[str, str]:
    """One line for the job's status, and the traceback for the log."""
    line = " ".join("".join(traceback.format_exception_only(error)).split())
    whole = "".join(traceback.format_exception(error))
    return as_text("the exception", line[:MAX_REASON]), as_text("the traceback", whole)
