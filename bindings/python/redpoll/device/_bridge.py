"""Calls between the C++ SDK and the app's objects, in both directions. See core/device_call.h."""

import logging
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .. import _core
from .._arguments import as_flag, as_integer, as_seed, as_text, wrong_type
from .._model import Model
from .._optimizers import Optimizer
from ._components import DXO, Batch, Context, ContextKey, EventHandler, EventType, Executor, Filter, Transform
from ._data import native_dataset
from ._http import RequestParts, Response, Transport, decode_request, encode_response
from ._signal import Signal
from ._values import BatchParts, DxoCodec, DxoParts, decode_batch, encode_batch, plain, replaced

T = TypeVar("T")
Role = _core.Role

METHODS = {
    Role.EXECUTOR: "execute",
    Role.FILTER: "filter",
    Role.TRANSFORM: "transform",
    Role.EVENT_HANDLER: "handle_event",
}
LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR)
DECLINE_REASONS = ("no_data", "memory", "unsupported", "failed")
# Keys of a context that only built-in components read.
LOCAL, CONDITIONS = "_local", "_conditions"

logger = logging.getLogger("redpoll.device")


class Bridge:
    """The extension calls these methods, and leaves here what they raise."""

    def __init__(
        self,
        signal: Signal,
        stop: _core.AbortSignal,
        conditions: Callable[[], object] | None,
        shared: Context,
    ) -> None:
        self.signal, self.stop, self.conditions = signal, stop, conditions
        self.context = self._shared = shared
        self.codec = DxoCodec()
        self.transport: Transport | None = None
        self.token: Callable[[], object] | None = None
        self.fault: tuple[str, BaseException] | None = None
        """The latest exception of a component, after the error that stands for it."""
        self.interrupt: BaseException | None = None

    @classmethod
    def for_call(cls, ctx: Context | None = None, signal: Any = None) -> "Bridge":
        """For a built-in component that the app calls. Ctrl-C stops the call, and spares the app's signal."""
        ctx = Context() if ctx is None else ctx
        if not isinstance(ctx, dict):
            raise wrong_type("ctx", "a Context", ctx)
        signal, conditions = signal or Signal(), ctx.get(CONDITIONS)
        if isinstance(signal, Signal):
            return cls(signal, _core.AbortSignal.create(signal._core), conditions, ctx)

        def goes_on() -> object:  # FLARE's own signal has to be asked
            return not signal.triggered and (conditions is None or conditions())

        return cls(signal, _core.AbortSignal.create(None), goes_on, ctx)

    def checked(self, result: T | None) -> T:
        """What a built-in component gave, unless a callback or Ctrl-C raised meanwhile."""
        self.raise_interrupt()
        if result is None:
            assert self.fault is not None
            raise self.fault[1]
        return result

    def raise_interrupt(self) -> None:
        if self.interrupt is not None:
            try:
                raise self.interrupt
            finally:
                self.interrupt = None

    def begin_task(
        self,
        fields: dict[str, Any],
        model: _core.Model | None,
        local: _core.LocalTraining | None,
        components: dict[str, object],
        handlers: list[object],
    ) -> None:
        self.end_task()
        self.context = Context(self._shared | fields | {LOCAL: local, CONDITIONS: self.conditions})
        self.context[ContextKey.MODEL] = Model(model) if model else None
        self.context[ContextKey.COMPONENTS] = replaced(components, as_object)
        self.context[ContextKey.EVENT_HANDLERS] = replaced(handlers, as_object)

    def end_task(self) -> None:
        self.context, self.codec = self._shared, DxoCodec()

    def native_context(self) -> dict[str, object]:
        ctx, model = self.context, self._model()
        texts = ("job_name", "job_id", "device_id", "task_name", "task_id")
        return {
            **{key: as_text(f"ctx[{key!r}]", ctx.get(key, "train" * (key == "task_name"))) for key in texts},
            **{key: as_seed(ctx.get(key, 0)) for key in ("seed", "random_seed")},
            **{
                key: as_integer(key, ctx.get(key, 0), 0, 2**63 - 1)
                for key in ("model_version", "memory_ceiling")
            },
            "threads": as_integer("threads", ctx.get(ContextKey.THREADS, 1), 0, 1024),
            "is_training": as_flag("is_training", ctx.get(ContextKey.IS_TRAINING, True)),
            "model": model._core if model else None,
            "local": ctx.get(LOCAL),
            "event_handlers": as_components("event_handlers", ctx.get("event_handlers"), Role.EVENT_HANDLER),
        }

    def _model(self) -> Model | None:
        model = self.context.get(ContextKey.MODEL)
        if model is not None and not isinstance(model, Model):
            raise wrong_type("ctx['model']", "a redpoll.Model, as redpoll.export gives", model)
        return model

    def get_dataset(self, dataset_type: str) -> _core.Dataset | None:
        source: Any = self.context.get(ContextKey.DATA_SOURCE)
        given = source.get_dataset(dataset_type, self.context) if hasattr(source, "get_dataset") else source
        name = "held_out" if dataset_type == "evaluate" else "data"
        return native_dataset(name, given, self._model(), self.context)

    def transform(self, component: Transform, parts: BatchParts, seed: int, is_training: bool) -> BatchParts:
        self.context.update(random_seed=seed, is_training=is_training)
        batch = component.transform(decode_batch(parts), self.context, self.signal)
        return encode_batch(result_of(component, "transform"), batch, self._model())

    def filter(self, component: Filter, parts: DxoParts) -> DxoParts:
        dxo = self.codec.decode(parts)
        self.context.setdefault(ContextKey.TASK_DATA, dxo)
        return self.codec.encode(
            result_of(component, "filter"), component.filter(dxo, self.context, self.signal)
        )

    def execute(self, component: Executor, parts: DxoParts) -> DxoParts:
        self.context[ContextKey.EXECUTOR] = component
        result = component.execute(self.codec.decode(parts), self.context, self.signal)
        return self.codec.encode(result_of(component, "execute"), result)

    def decline_reason(self) -> str:
        reason = self.context.get(ContextKey.DECLINE_REASON)
        return str(reason) if reason in DECLINE_REASONS else "failed"

    def handle_event(self, handler: Any, event_type: str, data: Any, result: DxoParts | None) -> None:
        if event_type == EventType.BEFORE_TRAIN:
            data = data["time"]
        elif event_type == EventType.AFTER_TRAIN and result is not None:
            data = data["time"], self.codec.decode(result)
        handler.handle_event(event_type, data, self.context, self.signal)

    def create(self, factory: Callable[..., object], arguments: dict[str, Any]) -> _core.Component:
        made = factory(**replaced(arguments, as_object))
        if made is None:
            raise TypeError(f"the factory {factory!r} should give a component, but gave None")
        return as_component(made)

    def may_train(self) -> bool:
        return self.conditions is None or bool(self.conditions())

    def fresh_token(self) -> tuple[bool, str]:
        """True and the token, or False and why the app is offline."""
        assert self.token is not None
        try:
            return True, as_text("the token", self.token()).lstrip("\ufeff \t\r\n")
        except OSError as error:
            return False, ascii(error)

    def log(self, severity: int, message: str) -> None:
        if self.fault is not None and self.fault[0] in message:
            message += f": {self.fault[1]}"
        logger.log(LOG_LEVELS[severity], "%s", message)

    def send(self, parts: RequestParts) -> Response:
        assert self.transport is not None
        request = decode_request(parts)
        return encode_response(self.transport.send(request, Signal() if request.timeout else self.signal))


def result_of(component: object, method: str) -> str:
    return f"the result of {type(component).__name__}.{method}"


class BuiltIn:
    """A component that is written in C++."""

    def __init__(self, core: _core.Component) -> None:
        self._core = core

    def __repr__(self) -> str:
        return f"<built-in {self._core.role().name.lower()}>"


class BuiltInExecutor(BuiltIn, Executor):
    def execute(self, task_data: DXO, ctx: Context | None = None, abort_signal: Signal | None = None) -> DXO:
        """Runs without the GIL. The model is `task_data.data["model"]`, or else `ctx["model"]`."""
        bridge = Bridge.for_call(ctx, abort_signal)
        parts = bridge.codec.encode("task_data", task_data)
        if "model" in task_data.data:
            bridge.context[ContextKey.MODEL] = task_data.data["model"]
        try:
            result = self._core.execute(bridge, parts)
        except NotImplementedError as error:
            if bridge.decline_reason() == "memory":
                raise MemoryError(str(error)) from None
            raise
        return bridge.codec.decode(bridge.checked(result))


class BuiltInFilter(BuiltIn, Filter):
    def filter(self, data: DXO, ctx: Context | None = None, abort_signal: Signal | None = None) -> DXO:
        bridge = Bridge.for_call(ctx, abort_signal)
        parts = bridge.codec.encode("data", data)
        return bridge.codec.decode(bridge.checked(self._core.filter(bridge, parts)))


class BuiltInTransform(BuiltIn, Transform):
    def transform(
        self, batch: Batch, ctx: Context | None = None, abort_signal: Signal | None = None
    ) -> Batch:
        bridge = Bridge.for_call(ctx, abort_signal)
        parts = encode_batch("batch", batch, bridge._model())
        return decode_batch(bridge.checked(self._core.transform(bridge, parts)))


class BuiltInHandler(BuiltIn, EventHandler):
    def handle_event(self, event_type: str, event_data: Any, ctx: Context, abort_signal: Signal) -> None:
        bridge, result = Bridge.for_call(ctx, abort_signal), None
        if event_type == EventType.BEFORE_TRAIN:
            event_data = {"time": event_data}
        elif event_type == EventType.AFTER_TRAIN:
            event_data, result = {"time": event_data[0]}, bridge.codec.encode("the result", event_data[1])
        data = plain("event_data", event_data, str)
        bridge.checked(self._core.handle_event(bridge, as_text("event_type", event_type), data, result))


WRAPPERS = {
    Role.EXECUTOR: BuiltInExecutor,
    Role.FILTER: BuiltInFilter,
    Role.TRANSFORM: BuiltInTransform,
    Role.EVENT_HANDLER: BuiltInHandler,
}


def as_object(given: object) -> Any:
    """A component as the app sees it; any other value as it is."""
    if isinstance(given, _core.Component):
        given = given.unwrapped()
    return WRAPPERS.get(given.role(), BuiltIn)(given) if isinstance(given, _core.Component) else given


def as_component(given: object, role: _core.Role | None = None) -> _core.Component:
    """In the role that its methods show, unless one is named."""
    if isinstance(given, BuiltIn) and not overrides_its_method(given):
        return given._core
    if isinstance(given, Optimizer):
        return _core.Component.of_optimizer(given._settings())
    shown = (role for role, method in METHODS.items() if callable(getattr(given, method, None)))
    return _core.Component.adapt(given, next(shown, Role.OTHER) if role is None else role)


def overrides_its_method(given: BuiltIn) -> bool:
    """A subclass that overrides a built-in component's method must be called through Python."""
    role = given._core.role()
    method = METHODS.get(role)
    return method is not None and getattr(type(given), method) is not getattr(WRAPPERS[role], method)


def as_components(name: str, given: object, role: _core.Role) -> list[_core.Component]:
    if given is not None and not isinstance(given, Iterable):
        raise wrong_type(name, "a list", given)
    items = list(given or ())
    for index, item in enumerate(items):
        if isinstance(item, type):
            raise TypeError(f"{name}[{index}] should be an object, but is the class {item.__name__}")
        if not callable(getattr(item, METHODS[role], None)):
            raise wrong_type(f"{name}[{index}]", f"an object with the method {METHODS[role]}", item)
    return [as_component(item, role) for item in items]
