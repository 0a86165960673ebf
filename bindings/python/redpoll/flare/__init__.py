"""Stand-ins for the parts of NVIDIA FLARE that need ExecuTorch.

`TaskProcessor` replaces `ETTaskProcessor`, and the other names those of `nvflare.edge.models.model`. Each is
imported when it is first used, and PyTorch with it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["DeviceModel", "TaskProcessor", "TrainingProgram", "export_model", "export_model_to_bytes"]

if TYPE_CHECKING:
    from ._helpers import DeviceModel, TrainingProgram, export_model, export_model_to_bytes
    from ._processor import TaskProcessor
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(
            import_module("._processor" if name == "TaskProcessor" else "._helpers", __name__), name
        )

    def __dir__() -> list[str]:
        return __all__
