"""The runner, and the one call that wraps it."""

import contextlib
import difflib
import inspect
import math
import os
import reprlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Never, Self

from .. import _core
from .._arguments import as_flag, as_number, as_path, as_text, wrong_type
from .._hooks import Hooks
from .._model import Model
from .._strategy import Strategy
from ._bridge import Bridge, Role, as_component, as_components
from ._components import DXO, Context, EventHandler, Filter
from ._data import FixedSource
from ._http import HttpTransport, Response, Transport, decode_request, encode_response
from ._outcome import Action, DeviceError, Outcome, Wait, Work, decode_outcome
from ._registry import Registry
from ._signal import Signal
from ._values import as_mapping, plain

REQUEST, WORK, WAIT = range(3)
MAX_SECONDS = 365 * 24 * 3600


class TaskWitness(Filter):
    """Brings the task into Python for `ctx["task_data"]`, which any inbound filter does."""

    def filter(self, data: DXO, ctx: Context, abort_signal: Signal) -> DXO:
        return data


class Runner:
    """One device in one job. Its first arguments are those of FLARE's `FlareRunner`.

    `run` blocks until the job ends, and `run_once` until a task does. A host with a loop of its own calls
    `next`, `deliver` and `work` instead. Calls release the GIL, and may come from any thread, one at a time;
    `stop` may come at any time. Messages go to the logger `redpoll.device`.

    A run that fails raises `DeviceError`, or the very exception that a component raised. Ctrl-C stops it.

    Args:
        job_name: The job to join.
        data_source: A pair of arrays `(x, y)`, a PyTorch data set, a `Dataset` or a `DataSource`. Arrays are
            read in place, so leave them alone during a task.
        device_info: What the job may choose devices by, such as `platform` and `app_version`.
        user_info: Its `access_token` or `auth_token` serves as `token`. The rest is not sent.
        job_timeout: Seconds to wait for a job that is not there yet; None for ever.
        in_filters: For each task, before the job's.
        out_filters: For each result, before the job's.
        resolver_registry: The app's types of component: a `Registry`, or a dict for one.
        server: A URL or a `Transport`, for `run` and `run_once`.
        token: The job's enrolment token, or a JWT. For one that expires, a function that gives a fresh one;
            it may raise `OSError` while it is offline.
        state: A folder for the device's identity, the model and an unsent update. It is locked until the run
            ends or `close` is called. By default it is one for this server, job and `device_id` in
            `$XDG_STATE_HOME/redpoll`, if the server's URL is known. With False, or without that URL, each
            runner is a new device, which declines private and masked jobs.
        device_id: By default the stored one, or else a random one.
        protocol: Ours, or NVIDIA FLARE's.
        ca_file: The certificates of a private authority, for an https URL.
        allow_plain_http: Take an http URL beyond loopback, where others can read the token and the updates.
        held_out: Examples to score the model on, in any form of `data_source` but a `DataSource`.
        can_evaluate: The `DataSource` has held-out data.
        model: With a loss; for FLARE's `weights` payload, which has no program.
        keeps_model: Keep the latest task's model, and fetch the job's final one, for the property `model`.
        only_fetches: Do not train, but fetch the published model, as `fetch` does. `data_source` may be None.
        handlers: Event handlers, before the job's.
        may_train: The conditions, such as charging and idle; asked before each request and each step. While
            it is false the runner waits, and a task in training is given back.
        unmasker_key: In hexadecimal. The device then sends nothing but updates that are masked for that
            unmasker, whatever a job says.
        min_threshold: The fewest updates in a sum that the unmasker may release; by default 2.
        max_clip_norm: The change to parameters and buffers is clipped to at most this norm, whatever a job
            says. With this, `unmasker_key` or `max_epsilon`, the device takes no evaluation tasks.
        min_noise: The least noise multiplier, for one turn, that the unmasker must add.
        max_epsilon: The most that it spends over all jobs. It then declines jobs without privacy.
        delta: That of `max_epsilon`, which needs it, and of the outcome's `epsilon`; by default 1e-6.
        max_turns: The most updates that it sends in one job.
        owner_keys: Public keys in hexadecimal, with commas between. The device then takes only tasks and
            models that one of them has signed.
        memory_ceiling: A task that needs more bytes is declined.
        threads: The most that a step may use; by default the fast cores. Results do not depend on it.
        base_budget: The most bytes of frozen weights that it keeps for later jobs; by default 4 GB.
        bundled_base: A .base or .redpoll file, or a folder of them. If one has a job's frozen weights,
            they are not downloaded.
        server_timeout: Seconds to go on trying a server that is away; None for ever.
        longest_wait: Seconds that cut the server's waits and the back-off short, for trials.
        failure_limit: The run fails once so many tasks in a row have; None for never.
        strategy: For a job whose strategy has a `train`: that strategy.
        abort_signal: The parent of the runner's own.
    """

    def __init__(
        self,
        job_name: str,
        data_source: object,
        device_info: Mapping[str, object] | None = None,
        user_info: Mapping[str, Any] | None = None,
        job_timeout: float | None = 60.0,
        in_filters: Sequence[Filter] | None = None,
        out_filters: Sequence[Filter] | None = None,
        resolver_registry: Registry | Mapping[str, Callable[..., object]] | None = None,
        *,
        server: str | Transport | None = None,
        token: str | Callable[[], str] | None = None,
        state: str | os.PathLike[str] | Literal[False] | None = None,
        device_id: str | None = None,
        protocol: Literal["redpoll", "flare"] = "redpoll",
        ca_file: str | os.PathLike[str] | None = None,
        allow_plain_http: bool = False,
        held_out: object = None,
        can_evaluate: bool = False,
        model: Model | None = None,
        keeps_model: bool = False,
        only_fetches: bool = False,
        handlers: Sequence[EventHandler] | None = None,
        may_train: Callable[[], object] | None = None,
        unmasker_key: str | None = None,
        min_threshold: int | None = None,
        max_clip_norm: float | None = None,
        min_noise: float | None = None,
        max_epsilon: float | None = None,
        delta: float | None = None,
        max_turns: int | None = None,
        owner_keys: str | None = None,
        memory_ceiling: int | None = None,
        threads: int | None = None,
        base_budget: int | None = None,
        bundled_base: str | os.PathLike[str] | None = None,
        server_timeout: float | None = None,
        longest_wait: float | None = None,
        failure_limit: int | None = 1,
        strategy: Strategy | None = None,
        abort_signal: Signal | None = None,
        **unknown: Never,
    ) -> None:
        refuse_unknown(unknown)
        if model is not None and not isinstance(model, Model):
            raise wrong_type("model", "a redpoll.Model, as redpoll.export and redpoll.load give", model)
        if may_train is not None and not callable(may_train):
            raise wrong_type("may_train", "a function", may_train)
        user = as_mapping("user_info", user_info or {})
        info = as_mapping("device_info", device_info or {})
        if not isinstance(resolver_registry, Registry):
            resolver_registry = Registry(resolver_registry)
        inbound = as_components("in_filters", in_filters, Role.FILTER)
        if not inbound and (
            out_filters or handlers or resolver_registry._factories or hasattr(data_source, "get_dataset")
        ):
            inbound = [as_component(TaskWitness())]
        transport = as_transport(server, ca_file, as_flag("allow_plain_http", allow_plain_http))
        # A credential is a secret for one server, so there is no default folder for one that is not known.
        url = getattr(transport, "server", None)
        given = token or user.get("access_token") or user.get("auth_token") or ""
        fresh_token, token = (given, "") if callable(given) else (None, as_text("token", given))
        # The core checks these against its list of options. None leaves one at its default.
        by_name = {
            "job": as_text("job_name", job_name) or None,
            "protocol": protocol,
            "device_id": None if device_id == "" else device_id,
            "token": token.strip("\ufeff \t\r\n") or None,
            "info": {as_text("a key of device_info", key): str(info[key]) for key in info},
            "keeps_model": as_flag("keeps_model", keeps_model),
            "unmasker_key": unmasker_key.strip() if isinstance(unmasker_key, str) else unmasker_key,
            "min_threshold": min_threshold,
            "max_clip_norm": None if max_clip_norm is None else as_number("max_clip_norm", max_clip_norm),
            "min_noise": None if min_noise is None else as_number("min_noise", min_noise),
            "max_epsilon": None if max_epsilon is None else as_number("max_epsilon", max_epsilon),
            "delta": None if delta is None else as_number("delta", delta),
            "max_turns": max_turns,
            "owner_keys": owner_keys,
            "memory_ceiling": memory_ceiling,
            "threads": threads,
            "base_budget": base_budget,
            "bundled_base": bundled_base
            and os.path.abspath(os.fsdecode(as_path("bundled_base", bundled_base))),
            "job_timeout": as_duration("job_timeout", job_timeout),
            "server_timeout": as_duration("server_timeout", server_timeout),
            "longest_wait": as_duration("longest_wait", longest_wait),
            "failure_limit": 0 if failure_limit is None else failure_limit,
        }
        hooks = None if strategy is None else Hooks(strategy)
        has_folder = state is not None and state is not False
        options = {
            "by_name": {name: as_option(name, value) for name, value in by_name.items()},
            "state": os.path.abspath(os.path.expanduser(as_path("state", state))) if has_folder else b"",
            "default_state_for": url if state is None and isinstance(url, str) else "",
            "only_fetches": as_flag("only_fetches", only_fetches),
            "can_evaluate": as_flag("can_evaluate", can_evaluate) or held_out is not None,
            "renews_token": fresh_token is not None,
            "model": model._core if model else None,
            "registry": resolver_registry._native(),
            "in_filters": inbound,
            "out_filters": as_components("out_filters", out_filters, Role.FILTER),
            "handlers": as_components("handlers", handlers, Role.EVENT_HANDLER),
            "strategy": hooks if hooks is not None and hooks.has("train") else None,
        }
        self.abort_signal = Signal(abort_signal)
        """The one that components are given."""
        source = None if only_fetches else as_source(data_source, held_out)
        shared = Context(runner=weakref.proxy(self), data_source=source)
        self._bridge = Bridge(self.abort_signal, self.abort_signal._core, may_train, shared)
        self._bridge.transport, self._bridge.token = transport, fresh_token
        self._lock = threading.Lock()
        self._is_closing = False
        self._keeps_model = keeps_model or only_fetches
        self._model: Model | None = None
        self._model_as_of: tuple[object, ...] = ()
        core = _core.Runner(self._bridge, options)
        self._core: _core.Runner | None = core
        self._take_outcome(core)
        self._bridge.raise_interrupt()

    @property
    def outcome(self) -> Outcome:
        """As of the last call that has returned."""
        return self._outcome

    @property
    def model(self) -> Model | None:
        """With the device's private layers; or None.

        It is that of the latest task that was not declined, and the final version once the job has finished.
        With `only_fetches` it is the last good published one.
        """
        if not self._keeps_model:
            raise ValueError("model needs the argument keeps_model=True")
        return self._model

    def run(self) -> Outcome:
        """Blocks until the job ends, or the runner is stopped."""
        return self._run(once=False)

    def run_once(self) -> Outcome:
        """For a scheduler: blocks until one task has ended, or there is cause to wait. It never sleeps.

        While the ending is "not_yet", call it again after `retry_after`, on this runner or on a new one with
        the same `state`.
        """
        return self._run(once=True)

    def next(self) -> Action | None:
        """What to do now, or None at the end. Until a request or work is answered, it gives that again."""
        action: Action | None = None
        with self._call() as core:
            if core is not None:
                kind, request, milliseconds = core.next(self._bridge)
                if request is not None:
                    action = decode_request(request)
                elif kind in (WORK, WAIT):
                    action = Work() if kind == WORK else Wait(milliseconds / 1000)
                else:
                    self._is_closing = True
        if action is None:
            self._raise_failure()
        return action

    def deliver(self, response: Response) -> None:
        """Answers the request that is due."""
        parts = encode_response(response)
        with self._call() as core:
            if core is not None:
                core.deliver(self._bridge, parts)

    def work(self) -> None:
        """Runs the task that is due. If it fails, `next` tells the server first, and raises at the end."""
        with self._call() as core:
            if core is not None:
                core.work(self._bridge)

    def stop(self) -> None:
        """Ends the run for good. Training stops within a step, and one try is made to give the task back."""
        self.abort_signal.trigger(True)

    def close(self) -> None:
        """Frees the state folder and the components, now or when the call in progress returns."""
        self._is_closing = True
        if self._lock.acquire(blocking=False):
            try:
                self._release()
            finally:
                self._lock.release()
        else:
            self.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, *, once: bool) -> Outcome:
        if self._bridge.transport is None:
            raise ValueError("run and run_once need the argument server")
        with self._call() as core:
            if core is not None:
                core.run(self._bridge, once)
                self._is_closing |= decode_outcome(core.outcome()).ending != "not_yet"
        self._raise_failure()
        return self._outcome

    @contextlib.contextmanager
    def _call(self) -> Iterator[_core.Runner | None]:
        """Gives None once the run has ended."""
        if not self._lock.acquire(blocking=False):
            raise RuntimeError(
                "the runner is busy: only stop and close may come from a callback or meanwhile"
            )
        try:
            if self._core is None and self._outcome.ending == "not_yet":
                raise ValueError("the runner is closed")
            yield self._core
        finally:
            try:
                self._bridge.end_task()
                if self._core is not None:
                    self._take_outcome(self._core)
                if self._is_closing:
                    self._release()
            finally:
                self._lock.release()
        self._bridge.raise_interrupt()

    def _take_outcome(self, core: _core.Runner) -> None:
        now = self._outcome = decode_outcome(core.outcome())
        as_of = (now.tasks, now.model_job_id, now.model_version, now.ending == "finished")
        if self._keeps_model and as_of != self._model_as_of:
            latest = core.model(self._bridge)
            self._model = None if latest is None else Model(latest)
            self._model_as_of = as_of

    def _release(self) -> None:
        core, self._core = self._core, None
        if core is not None:
            core.close()

    def _raise_failure(self) -> None:
        if self._outcome.ending != "failed":
            return
        error, fault = self._outcome.error or "the run failed", self._bridge.fault
        if fault is not None and fault[0] in error:
            raise fault[1]
        raise DeviceError(error, self._outcome)


def run(server: str | Transport, job: str, data: object, **options: Any) -> Outcome:
    """Takes part in a job until it ends.

    Args:
        server: Its URL.
        job: Its name.
        data: A pair of arrays `(x, y)`, a data frame or a list of dicts with the job's columns, a PyTorch
            data set, a `Dataset` or a `DataSource`.
        options: Any other argument of `Runner`, such as `token` and `state`.
    """
    with Runner(job, data, server=server, **options) as runner:
        return runner.run()


def as_source(data: object, held_out: object) -> object:
    if not hasattr(data, "get_dataset"):
        return FixedSource(data, held_out)
    if held_out is not None:
        raise ValueError("a DataSource gives its own held-out data: pass can_evaluate=True, and no held_out")
    return data


def as_transport(
    server: Any, ca_file: str | os.PathLike[str] | None, allow_plain_http: bool
) -> Transport | None:
    if isinstance(server, str):
        return HttpTransport(server, ca_file=ca_file, allow_plain_http=allow_plain_http)
    if server is not None and not hasattr(server, "send"):
        raise wrong_type("server", "a URL or a Transport", server)
    if ca_file is not None or allow_plain_http:
        name = "allow_plain_http" if allow_plain_http else "ca_file"
        raise ValueError(f"{name} is for a server that is given by its URL")
    return server  # type: ignore[no-any-return]


def refuse_unknown(keywords: Iterable[str]) -> None:
    for name in keywords:
        nearest = difflib.get_close_matches(name, inspect.signature(Runner).parameters, n=1)
        raise TypeError(f"unknown option {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))


def as_option(name: str, given: object) -> object:
    def refuse(value: object) -> str:
        raise TypeError(f"{name} cannot be {reprlib.repr(value)}")

    return plain(name, given, refuse)


def as_duration(name: str, given: object) -> str:
    """From seconds, or None for ever, to the core's form, in which 0 is for ever."""
    if given is None:
        return "0s"
    seconds = as_number(name, given)
    if not seconds >= 0:
        raise ValueError(f"{name} should be a number of seconds, or None for ever, but is {seconds}")
    return f"{max(1, math.ceil(1000 * min(seconds, MAX_SECONDS)))}ms"
