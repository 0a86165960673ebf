"""The cases on which an exported model must agree with PyTorch."""

from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from .._exporting import ExportError
from .._model import Model
from .capture import Capture, Capturer
from .check import Comparison, ReferenceFailedError, StillRandomError
from .examples import Example
from .places import summary
from .sizes import LARGEST_TRIED, Bounds
from .trace import Function, Result


class Proof:
    def __init__(
        self,
        net: nn.Module,
        capturer: Capturer,
        capture: Capture,
        inputs: list[Example],
        steady: Model,
        remarks: list[str],
    ) -> None:
        self._capturer, self._capture, self._inputs, self._remarks = capturer, capture, inputs, remarks
        self._model, self._comparison = steady, Comparison(net, steady)

    def at_example(self) -> None:
        try:
            differences = self._in_training({}) or self._in_evaluation({})
        except StillRandomError as error:
            self._remarks.append(f"the model was not compared with PyTorch, since {error} is random")
            return
        except ReferenceFailedError as error:
            cause = error.__cause__ or error
            raise ExportError(f"PyTorch itself cannot train on the example: {summary(cause)}") from cause
        except (ValueError, NotImplementedError) as error:
            raise ExportError(f"the model cannot be exported:\n  {error}") from None
        if differences:
            start = "the exported model does not agree with PyTorch on the example (check=False skips this):"
            raise ExportError("\n  ".join([start, *differences]))

    def bounds(self, name: str) -> Bounds | None:
        """The values of a free size at which the model holds, or None if it cannot be free after all.

        A trace takes every free size to be 2 or more, and is bounded by each question that the code asks
        about one. Many of those only choose between kernels, which a comparison on the other side reveals.
        """
        doubted = {one.converter.sizes.first_doubted(name) for one in self._capture.all}
        if any(self._holds_at({name: size}) is False for size in doubted if size):
            return None
        lowest, highest = self._capture.bounds(name)
        failing = (
            size
            for size in sorted({1, max(lowest - 1, 1)}, reverse=True)
            if self._holds_at({name: size}) is False
        )
        lowest = next(failing, 0) + 1
        if highest <= LARGEST_TRIED and self._holds_at({name: highest + 1}):
            highest = Bounds().highest
        return Bounds(lowest, highest)

    def _holds_at(self, sizes: Mapping[str, int]) -> bool | None:
        """None where PyTorch cannot run either."""
        holds = None
        for compare in [self._in_training] * self._model.has_loss + [self._in_evaluation]:
            try:
                if compare(sizes):
                    return False
                holds = True
            except (ReferenceFailedError, StillRandomError):
                continue  # as batch norm does in training at a batch of one
            except (ValueError, NotImplementedError):
                return False
        return holds

    def _in_training(self, sizes: Mapping[str, int]) -> list[str]:
        if not self._model.has_loss:
            return []
        x, labels = self._split(sizes)
        targets = self._capture.targets
        if targets is None:
            return self._comparison.differences(self._in_order([]), x, labels)
        y = [one.resized(sizes) for one in targets.examples]
        return self._comparison.differences(self._capturer.with_loss(targets), x, y)

    def _in_evaluation(self, sizes: Mapping[str, int]) -> list[str]:
        x, labels = self._split(sizes)
        converter = self._capture.evaluation.converter
        if any(converter.reaches_outputs(position) for position in self._label_positions()):
            return []
        return self._comparison.differences(self._in_order([one.tensor for one in labels]), x, None)

    def _label_positions(self) -> list[int]:
        return [
            at
            for at, role in enumerate(self._capture.training.roles[: len(self._inputs)])
            if role == "target"
        ]

    def _split(self, sizes: Mapping[str, int]) -> tuple[list[Example], list[Example]]:
        examples, labels = [one.resized(sizes) for one in self._inputs], self._label_positions()
        return [one for at, one in enumerate(examples) if at not in labels], [examples[at] for at in labels]

    def _in_order(self, further: list[Tensor]) -> Function:
        """The forward pass, of its data and then its labels."""
        labels = self._label_positions()
        order = [at for at in range(len(self._inputs)) if at not in labels] + labels

        def function(tensors: Sequence[Tensor]) -> Result:
            placed = dict(zip(order, [*tensors, *further], strict=True))
            return self._capturer.forward([placed[at] for at in sorted(placed)])

        return function
