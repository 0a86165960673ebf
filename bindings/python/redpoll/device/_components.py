"""What an app plugs into a device. Each is known by its methods, so FLARE's own base classes serve too.

Every call comes on the thread that runs the task. Whatever it is given is the app's to keep.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._signal import Signal


class DXO:
    """The envelope of a task or a result.

    `data["weights"]` has the trainable parameters by name, and `data["buffers"]` the buffers that training
    writes, if there are any. A task's kind is "model". A result's is "model" for trained weights,
    "model_diff" for new minus old, or "metrics"; its meta has `dataset_size` and `loss` for the server.
    """

    def __init__(
        self, data_kind: str, data: dict[str, Any] | None = None, meta: dict[str, Any] | None = None
    ) -> None:
        self.data_kind = data_kind
        self.data = {} if data is None else data
        self.meta = {} if meta is None else meta

    @property
    def kind(self) -> str:
        """The same as `data_kind`."""
        return self.data_kind

    def get_meta_prop(self, key: str, default: Any = None) -> Any:
        return self.meta.get(key, default)

    def set_meta_prop(self, key: str, value: object) -> None:
        self.meta[key] = value

    def update_meta_props(self, meta: Mapping[str, object]) -> None:
        self.meta.update(meta)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.data_kind, "data": self.data, "meta": self.meta}

    def __repr__(self) -> str:
        return f"<DXO {self.data_kind!r} with data {list(self.data)} and meta {self.meta}>"


class EventType:
    """The events that the runner and the trainer fire."""

    BEFORE_TRAIN = "before_train"
    """Its data is the time, in seconds since the Unix epoch."""
    AFTER_TRAIN = "after_train"
    """Its data is a pair of the time and a copy of the executor's result."""
    LOSS_GENERATED = "loss_generated"
    """Its data is a dict of `loss`, `epoch` and `iter`; the last two count from 0."""


class ContextKey:
    """What the runner puts in a context."""

    RUNNER = "runner"
    DATA_SOURCE = "data_source"
    """A filter or a handler may replace it, for this task."""
    COMPONENTS = "components"
    EVENT_HANDLERS = "event_handlers"
    EXECUTOR = "executor"
    """It is there from the call of an executor that is written in Python."""
    TASK_DATA = "task_data"
    """The task's DXO, as the first filter got it."""
    TASK_NAME = "task_name"
    TASK_ID = "task_id"
    JOB_NAME = "job_name"
    JOB_ID = "job_id"
    DEVICE_ID = "device_id"
    MODEL = "model"
    """A `redpoll.Model`, for its programs and frozen weights. Those that train are in the task's DXO."""
    MODEL_VERSION = "model_version"
    SEED = "seed"
    MEMORY_CEILING = "memory_ceiling"
    THREADS = "threads"
    """The most that a step of the built-in trainer may use; 0 for the fast cores."""
    DATA_SETTINGS = "data_settings"
    """The job's `data.label`, `features` and `header`, for a source that reads tables; or None."""
    RANDOM_SEED = "random_seed"
    """For the transform that is being called: it follows from the job's seed, the device and the step."""
    IS_TRAINING = "is_training"
    """For transforms too: False while the model is being scored."""
    DECLINE_REASON = "decline_reason"
    """What the server is told if the app's executor raises: no_data, memory, unsupported or failed."""


class Context(dict[str, Any]):
    """What the components of one task share. They may add keys of their own."""

    def fire_event(self, event_type: str, data: Any, abort_signal: Signal) -> None:
        """Calls the event handlers in order."""
        for handler in self.get(ContextKey.EVENT_HANDLERS) or ():
            handler.handle_event(event_type, data, self, abort_signal)


@dataclass(eq=False)
class Batch:
    """Some examples. `input` and `label` are each an array or a tensor, or a tuple of them."""

    input: Any = None
    label: Any = None

    def get_input(self) -> Any:
        return self.input

    def get_label(self) -> Any:
        return self.label


class Dataset(ABC):
    """Examples a batch at a time, so that they need not fit in memory."""

    @abstractmethod
    def size(self) -> int:
        """The number of examples in a pass."""

    @abstractmethod
    def get_next_batch(self, batch_size: int) -> Batch | tuple[Any, Any] | None:
        """The next examples; never more are asked for than `size()` leaves. Fewer, or None, end the pass."""

    @abstractmethod
    def reset(self) -> None:
        """Comes before each pass, the first too. Shuffling is up to the data set."""


class DataSource(ABC):
    """Chooses the data for each task."""

    @abstractmethod
    def get_dataset(self, dataset_type: str, ctx: Context) -> Any:
        """A `Dataset`, a pair of arrays or a PyTorch data set; None declines the task.

        `dataset_type` is "train", or "evaluate" for held-out data.
        """


class Transform(ABC):
    """Changes each batch before the model sees it."""

    @abstractmethod
    def transform(self, batch: Batch, ctx: Context, abort_signal: Signal) -> Batch:
        """One that augments should draw from `ctx["random_seed"]`, and look at `ctx["is_training"]`."""


class Filter(ABC):
    """Changes a task on its way in, or a result on its way out."""

    @abstractmethod
    def filter(self, data: DXO, ctx: Context, abort_signal: Signal) -> DXO:
        """The same DXO or another."""


class Executor(ABC):
    """Does a task."""

    @abstractmethod
    def execute(self, task_data: DXO, ctx: Context, abort_signal: Signal) -> DXO:
        """The result, with the task's names and shapes. Raise `Aborted` to give the task back."""


class EventHandler(ABC):
    """Watches a task."""

    @abstractmethod
    def handle_event(self, event_type: str, event_data: Any, ctx: Context, abort_signal: Signal) -> None:
        """See `EventType` for the data of each event."""
