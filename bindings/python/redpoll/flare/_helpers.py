"""What stands in for `nvflare.edge.models.model`: exporting a model to devices."""

from collections.abc import Mapping, Sequence

import numpy.typing as npt
import torch
from torch import Tensor, nn

from .. import _core
from .._arrays import as_state
from .._exporting import ExportError, export


class DeviceModel(nn.Module):
    """A classifier with its loss: `forward` gives the cross-entropy and the predicted classes."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net
        self.loss = nn.CrossEntropyLoss()

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.net(input)
        return self.loss(scores, label), scores.detach().argmax(dim=1)


class TrainingProgram:
    """An ExecuTorch training program; `export_model` makes one."""

    def __init__(self, core: _core.Pte) -> None:
        self._core = core

    @property
    def buffer(self) -> bytes:
        """The content of the .pte file."""
        return self._core.content()

    def load_state_dict(self, state: Mapping[str, npt.ArrayLike]) -> None:
        """Copies other weights into the program, without exporting again. The names are the module's."""
        self._core.put_weights(as_state(state))


def export_model(
    net: nn.Module, input_tensor_example: Tensor, label_tensor_example: Tensor
) -> TrainingProgram:
    """Exports a module whose `forward(input, label)` gives its loss first, for the examples' shapes."""
    model = export(net, (input_tensor_example,), target=label_tensor_example)
    if not model.has_loss:
        raise ExportError("the module's first output must be its loss; wrap a classifier in DeviceModel")
    return TrainingProgram(model._core.to_pte([[*input_tensor_example.shape], [*label_tensor_example.shape]]))


def export_model_to_bytes(net: nn.Module, input_shape: Sequence[int], output_shape: Sequence[int]) -> bytes:
    """The .pte file for float inputs of `input_shape` and int64 labels of `output_shape`."""
    inputs = torch.randn(input_shape, generator=torch.Generator().manual_seed(0))
    return export_model(net, inputs, torch.zeros(output_shape, dtype=torch.int64)).buffer
