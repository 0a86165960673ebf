"""Federated learning across phones and other devices.

    model = redpoll.export(net, (images,), loss="cross_entropy")
    trainer = redpoll.Trainer(model, redpoll.SGD(lr=0.1, momentum=0.9))
    loss = trainer.step(images, labels)
    answer = redpoll.load("runs/first/model.redpoll").predict(rows)

Arrays go in as NumPy arrays or CPU tensors, and come out as NumPy arrays. Only `export`, `bundle` and
`redpoll.flare` import PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _core, exir
from ._admin import Admin, JobEvent, JobSetting, JobStatus, JobVersion, Published
from ._arrays import Input
from ._bundles import Verification, VerifiedCase, bundle, verify
from ._exporting import ExportError, export
from ._machine import active_instruction_set, available_instruction_sets
from ._model import Model, Reduction, builtin_models, load
from ._optimizers import SGD, Adam, AdamW, Optimizer
from ._predict import Answer
from ._privacy import Audit, Leakage, audit, privacy
from ._round import Round
from ._serve import Server, serve
from ._sign import make_owner_key, sign
from ._simulate import Simulation, simulate
from ._strategy import DeviceUpdate, ServerRound, Strategy
from ._sweep import Sweep, SweepPoint, SweepRun, sweep
from ._task import Task
from ._trainer import Evaluation, Trainer

if TYPE_CHECKING:
    from . import device as device
    from . import flare as flare
else:

    def __getattr__(name: str) -> object:
        if name not in ("device", "flare"):  # which are imported when they are first used
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f".{name}", __name__)


__version__: str = _core.VERSION

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Admin",
    "Answer",
    "Audit",
    "DeviceUpdate",
    "Evaluation",
    "ExportError",
    "Input",
    "JobEvent",
    "JobSetting",
    "JobStatus",
    "JobVersion",
    "Leakage",
    "Model",
    "Optimizer",
    "Published",
    "Reduction",
    "Round",
    "Server",
    "ServerRound",
    "Simulation",
    "Strategy",
    "Sweep",
    "SweepPoint",
    "SweepRun",
    "Task",
    "Trainer",
    "Verification",
    "VerifiedCase",
    "__version__",
    "active_instruction_set",
    "audit",
    "available_instruction_sets",
    "builtin_models",
    "bundle",
    "exir",
    "export",
    "load",
    "make_owner_key",
    "privacy",
    "serve",
    "sign",
    "simulate",
    "sweep",
    "verify",
]
