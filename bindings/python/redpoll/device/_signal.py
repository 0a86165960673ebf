"""The abort signal."""

import time

from .. import _core
from .._arguments import wrong_type


class Signal:
    """Tells work to stop. Any thread or signal handler may trigger it, and it then stays so.

    Args:
        parent: This one counts as triggered whenever its parent does.
    """

    def __init__(self, parent: "Signal | None" = None) -> None:
        if parent is not None and not isinstance(parent, Signal):
            raise wrong_type("parent", "a redpoll.device.Signal", parent)
        self._parent = parent
        self._core: _core.AbortSignal = _core.AbortSignal.create(parent._core if parent else None)
        self._first: dict[str, tuple[object, float]] = {}

    def trigger(self, value: object = True) -> None:
        """Only the first call sets the value and the time."""
        self._first.setdefault("call", (value, time.time()))  # atomic, where a lock could hang a handler
        self._core.trigger()

    @property
    def triggered(self) -> bool:
        return self._core.triggered()

    @property
    def value(self) -> object:
        """Its own, else its parent's; None until one is triggered."""
        return self._cause()[0]

    @property
    def trigger_time(self) -> float | None:
        """In seconds since the Unix epoch."""
        return self._cause()[1]

    def _cause(self) -> tuple[object, float | None]:
        return self._first.get("call") or (self._parent._cause() if self._parent else (None, None))
