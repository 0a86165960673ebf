"""A device for FLARE's own simulator, which trains ExecuTorch's programs on Redpoll's engine."""

import base64
import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arguments import as_integer
from .._model import Model, load
from .._optimizers import SGD
from .._trainer import Trainer

if TYPE_CHECKING:
    from torch.utils.data import Dataset

try:
    # The simulator takes only subclasses of this.
    from nvflare.edge.simulation.device_task_processor import DeviceTaskProcessor
except ModuleNotFoundError as missing:
    if (missing.name or "").partition(".")[0] != "nvflare":
        raise
    DeviceTaskProcessor = ABC

log = logging.getLogger("redpoll.flare")

DEFAULT_TRAINING = {
    "batch_size": 32,
    "shuffle": True,
    "num_workers": 0,
    "learning_rate": 0.1,
    "momentum": 0.0,
    "weight_decay": 0.0,
    "dampening": 0.0,
    "nesterov": False,
    "epoch": 1,
}
PAYLOAD = {
    "model_buffer_type": "executorch",
    "model_buffer_native_format": "binary",
    "model_buffer_encoding": "base64",
}
REPORTS_PER_EPOCH = 10


class TaskProcessor(DeviceTaskProcessor):  # type: ignore[misc]
    """The base class to name in place of FLARE's `ETTaskProcessor`. A subclass defines `create_dataset`.

    Training releases the GIL, so the simulator's workers run in parallel. Progress goes to the logger
    `redpoll.flare`.

    Args:
        data_path: Is passed to `create_dataset`.
        training_config: Any of `batch_size` (32), `shuffle` (True) and `num_workers` (0), for PyTorch's
            `DataLoader`; `learning_rate` (0.1), `momentum`, `weight_decay`, `dampening` (all 0) and
            `nesterov` (False), as in `torch.optim.SGD`; and `epoch` (1). Other keys are kept for subclasses.
    """

    # FLARE rebuilds a processor from the attributes that are named as these parameters, and copies it for
    # each device. So it holds no lock and no trainer.
    def __init__(self, data_path: str, training_config: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.data_path = data_path
        self.training_config: dict[str, Any] = {**DEFAULT_TRAINING, **(training_config or {})}
        self._dataset: Dataset[Any] | None = None
        as_integer("epoch", self.training_config["epoch"], 1)

    @abstractmethod
    def create_dataset(self, data_path: str) -> "Dataset[Any]":
        """This device's examples, each a pair of an input and a label."""

    def get_dataset(self) -> "Dataset[Any]":
        """What `create_dataset` gave the first time."""
        if self._dataset is None:
            self._dataset = self.create_dataset(self.data_path)
        return self._dataset

    def setup(self, job: Any) -> None:
        """Called with FLARE's `JobResponse` when the device joins a job."""
        log.info("Joined job %s (%s)", getattr(job, "job_name", None), getattr(job, "job_id", None))

    def shutdown(self) -> None:
        """Called when the device leaves its job."""
        log.info("Left the job")

    def run_training(self, et_model: Model, total_epochs: int = 1) -> dict[str, dict[str, Any]]:
        """Trains a copy of the model, and gives `{name: {"data": new minus old, "sizes": shape}}`.

        A short last batch is dropped, since a .pte takes one batch size. Momentum lasts for the whole call.
        """
        from torch.utils.data import DataLoader

        epochs = as_integer("total_epochs", total_epochs, 1)
        config = self.training_config
        loading = {key: config[key] for key in ("batch_size", "shuffle", "num_workers")}
        batches = DataLoader(self.get_dataset(), drop_last=True, **loading)
        count = len(batches)
        if count == 0:
            raise ValueError(
                f"the data set gives no batches, as it has fewer than {batches.batch_size} examples"
            )

        rule = {key: config[key] for key in ("momentum", "dampening", "weight_decay", "nesterov")}
        # Dropout's seed is not drawn from PyTorch, so that a seeded run shuffles as it does on ExecuTorch.
        trainer = Trainer(et_model, SGD(config["learning_rate"], **rule), seed=random.getrandbits(64))
        for epoch in range(1, epochs + 1):
            for index, (inputs, labels) in enumerate(batches):
                loss = trainer.step(inputs, labels)
                if index % max(count // REPORTS_PER_EPOCH, 1) == 0:
                    log.info("Epoch %d/%d, batch %d/%d: loss %.6g", epoch, epochs, index + 1, count, loss)
        return differences(et_model, trainer)

    def process_task(self, task: Any) -> dict[str, Any]:
        """The result of FLARE's `TaskResponse`, as a dict of kind `et_tensor_diff`.

        Raises:
            ValueError: The task is not "train", or its payload is no ExecuTorch program in base64.
            RuntimeError: The model cannot be loaded, or training fails or diverges.
        """
        if task.task_name != "train":
            raise ValueError(f"Unsupported task type: {task.task_name}; the only one is train")
        meta = checked_meta(task.task_data)
        try:
            model = load_program(task.task_data.get("data"))
        except Exception as error:
            raise RuntimeError(f"Failed to load model: {error}") from error
        try:
            changes = self.run_training(model, total_epochs=self.training_config.get("epoch", 1))
        except Exception as error:
            raise RuntimeError(f"Training failed: {error}") from error
        return {"kind": "et_tensor_diff", "data": changes, "meta": meta}


def checked_meta(payload: object) -> Mapping[str, Any]:
    if not isinstance(payload, Mapping):
        raise ValueError(f"the task's data should be a dict, but is of type {type(payload).__name__}")
    meta = payload.get("meta")
    for key, expected in PAYLOAD.items():
        if not isinstance(meta, Mapping) or key not in meta:
            raise ValueError(f"the task's meta has no {key}; is the job's payload executorch?")
        if meta[key] != expected:
            raise ValueError(f"the task's {key} should be {expected!r}, but is {meta[key]!r}")
    if not isinstance(payload.get("data"), str | bytes):
        raise ValueError("the task's data should hold the model as base64 text")
    assert isinstance(meta, Mapping)
    return meta


def load_program(encoded: str | bytes) -> Model:
    content = base64.b64decode(encoded)
    if content[4:6] != b"ET":  # `load` would try every other format too
        raise ValueError("it is no .pte file")
    model = load(content)
    if not model.has_loss:
        raise ValueError("the program was not exported for training")
    return model


def differences(model: Model, trainer: Trainer) -> dict[str, dict[str, Any]]:
    old, new = model.state_dict(), trainer.state_dict()
    changes = {}
    for name in model.trainable:
        # FLARE's server checks nothing, so one such number would ruin the job's model.
        if not np.isfinite(new[name]).all():
            raise ValueError(f"it diverged, and {name} is no longer finite; try a lower learning_rate")
        changes[name] = {"data": (new[name] - old[name]).tolist(), "sizes": list(old[name].shape)}
    return changes
