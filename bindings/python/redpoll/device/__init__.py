"""A device: it finds a job on a server, trains on its own data and reports the change.

    outcome = redpoll.device.run("https://fl.example.org", "fashion", (images, labels), token=token)

This binds the C++ SDK that phones run. Its classes have the methods of NVIDIA FLARE's Python SDK, with their
arguments in the same order.
"""

from .._core import Aborted
from ._components import (
    DXO,
    Batch,
    Context,
    ContextKey,
    Dataset,
    DataSource,
    EventHandler,
    EventType,
    Executor,
    Filter,
    Transform,
)
from ._http import HttpTransport, Request, Response, Transport
from ._outcome import Action, DeviceError, Outcome, Wait, Work
from ._published import Published, fetch
from ._registry import ComponentResolver, Registry, TrainerExecutor
from ._runner import Runner, run
from ._signal import Signal
from ._store import ExampleStore, StoreUsage

__all__ = [
    "DXO",
    "Aborted",
    "Action",
    "Batch",
    "ComponentResolver",
    "Context",
    "ContextKey",
    "DataSource",
    "Dataset",
    "DeviceError",
    "EventHandler",
    "EventType",
    "ExampleStore",
    "Executor",
    "Filter",
    "HttpTransport",
    "Outcome",
    "Published",
    "Registry",
    "Request",
    "Response",
    "Runner",
    "Signal",
    "StoreUsage",
    "TrainerExecutor",
    "Transform",
    "Transport",
    "Wait",
    "Work",
    "fetch",
    "run",
]
