"""What export does to each call of PyTorch that the user's code makes."""

import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import traceback as fx_traceback
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from .conditions import Use, use_of_value
from .draws import DRAW_ADVICE, TorchDraws
from .places import Faults, Locator, Place, frames_from, users_globals
from .selections import Selections
from .spectra import COMPLEX_ADVICE, Spectra
from .stand_ins import STAND_INS

OTHER_FLOATS = (torch.float64, torch.float16, torch.bfloat16)
TO_OTHER_FLOATS = (Tensor.double, Tensor.half, Tensor.bfloat16)
TO_PYTHON = frozenset(
    ["__bool__", "__int__", "__index__", "__float__", "item", "tolist", "numpy", "__array__"]
)
READ_DATA, WRITE_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]
SET_REQUIRES_GRAD = (Tensor.requires_grad_, Tensor.requires_grad.__set__)  # type: ignore[attr-defined]
# The properties of a tensor that are operators, with their names.
VIEWS = {getattr(Tensor, name).__get__: name for name in ("T", "mT", "H", "mH", "real", "imag")}
BRANCH_ADVICE = (
    "control flow that depends on data cannot be exported; compute both sides and choose with torch.where, "
    "or decide with a plain Python value"
)
HOOK_ADVICE = "a backward hook cannot be exported; remove it, or write it as a torch.autograd.Function"
PACKING_ADVICE = (
    "its shape depends on data, which cannot be exported; run the padded batch, and gather the output at "
    "each sequence's end"
)
NUMBER_ADVICE = (
    "a Python value that depends on data cannot be exported; keep it a tensor, and choose with torch.where "
    "in place of control flow"
)


def single_precision(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value in OTHER_FLOATS:
        return torch.float32
    if isinstance(value, Tensor) and value.dtype in OTHER_FLOATS:
        return value.float()
    return value


class Float32(TorchFunctionMode):
    """Computes every float in float32, as the engine does. Subclasses override `run`."""

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in TO_OTHER_FLOATS:
            func = Tensor.float
        if torch.is_autocast_enabled("cpu"):
            torch.set_autocast_enabled("cpu", False)  # leaving the region restores it
        keywords = {name: single_precision(value) for name, value in (kwargs or {}).items()}
        return self.run(func, [single_precision(value) for value in args], keywords)

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)


@dataclass
class Answers:
    """What each line of the user's got when it asked a real tensor for a Python value, in order."""

    by_place: defaultdict[tuple[Place, str], list[Any]] = field(default_factory=lambda: defaultdict(list))
    scopes_using_len: dict[int, dict[str, Any]] = field(default_factory=dict)


class Rehearsing(Float32):
    """A run on real tensors, which learns what a trace cannot."""

    def __init__(self, locator: Locator, faults: Faults) -> None:
        super().__init__()
        self._locator, self._faults = locator, faults
        self.answers = Answers()

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in TO_PYTHON:
            self.answers.by_place[self._locator.here(), name].append(result)
        elif name == "__len__":
            scope = users_globals()
            self.answers.scopes_using_len[id(scope)] = scope
        elif name == "_pack_padded_sequence":
            self._faults.add("pack_padded_sequence", self._locator.here(), PACKING_ADVICE)
        elif func is Tensor.register_hook:
            self._faults.add("Tensor.register_hook", self._locator.here(), HOOK_ADVICE)
        return result


class Tracing(Float32):
    """Marks each operator with its place and whether it passes gradients, and keeps the trace going past
    data-dependent control flow, so that every fault is found."""

    def __init__(self, locator: Locator, faults: Faults, answers: Answers) -> None:
        super().__init__()
        self._locator, self._faults = locator, faults
        self._answers = {key: iter(values) for key, values in answers.by_place.items()}
        # For code that holds on to a parameter itself, where export would see a constant.
        self.parameters: dict[int, Tensor] = {}
        self._frozen: set[int] = set()  # the ids of the parameters that the code has frozen for the moment
        self._draws, self._selections, self._spectra = TorchDraws(), Selections(), Spectra()
        self._batch_count: Tensor | None = None

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = VIEWS.get(func) or getattr(func, "__name__", "")
        args, kwargs = replaced(args, kwargs, lambda one: self.parameters.get(id(one), one))
        if func in SET_REQUIRES_GRAD and any(args[0] is one for one in self.parameters.values()):
            result = func(*args, **kwargs)
            (self._frozen.discard if args[0].requires_grad else self._frozen.add)(id(args[0]))
            return result
        if func in (READ_DATA, WRITE_DATA):
            func = Tensor.detach if func == READ_DATA else overwrite
        elif name in ("__get__", "size", "dim"):
            return func(*args, **kwargs)
        elif func in STAND_INS:
            func = STAND_INS[func]
        elif name == "__float__" and is_counting_batches():
            self._batch_count = args[0]
            return 1.0
        elif func is functional.batch_norm and self._batch_count is not None:
            func, self._batch_count = functools.partial(cumulative_batch_norm, self._batch_count), None
        place = self._locator.here()
        with fx_traceback.annotate({"place": tuple(place), "passes_gradients": torch.is_grad_enabled()}):
            if name in TO_PYTHON:
                return self._to_python(name, place, args[0], lambda: func(*args, **kwargs))
            args, kwargs = replaced(
                args, kwargs, lambda one: one.detach() if id(one) in self._frozen else one
            )
            if self._spectra.concerns(name, args):
                result, can_be_exported = self._spectra.call(func, name, args, kwargs)
                if not can_be_exported:
                    self._faults.add(name, place, COMPLEX_ADVICE)
            else:
                result = self._selections.call(func, name, args, kwargs)
        self._draws.watch(name, args, result)
        return result

    def _to_python(self, name: str, place: Place, tensor: Tensor, convert: Callable[[], Any]) -> Any:
        answer = next(self._answers.get((place, name), iter(())), None)
        if name in ("__bool__", "item") and (compared := self._draws.compared.get(tensor)):
            if compared[0] is not None:
                return compared[0]
            if name == "__bool__" and use_of_value() is not Use.ASSERTION:
                self._faults.add("a condition on a random number", place, DRAW_ADVICE)
                return answer
        if name == "item" and self._draws.uniform.get(tensor):
            number = convert()
            # Which lets PyTorch decide a comparison with 0 or 1.
            torch._check(number > 0)
            torch._check(number < 1)
            return number
        use = Use.OTHER if answer is None else use_of_value()
        if use is Use.ASSERTION:
            return answer
        # A number from `item` can be traced as far as arithmetic, but not into a condition.
        if use is Use.BRANCH and name == "item" and isinstance(convert(), torch.types.py_sym_types):
            self._faults.add("Tensor.item", place, BRANCH_ADVICE)
            return answer
        try:
            return convert()
        except Exception:
            if answer is None:
                raise
        self._faults.add(f"Tensor.{name}", place, BRANCH_ADVICE if name == "__bool__" else NUMBER_ADVICE)
        return answer


def replaced(
    args: list[Any], kwargs: dict[str, Any], replace: Callable[[Any], Any]
) -> tuple[list[Any], dict[str, Any]]:
    def visit(value: Any) -> Any:
        return type(value)(map(visit, value)) if type(value) in (list, tuple) else replace(value)

    return visit(args), {key: visit(value) for key, value in kwargs.items()}


def is_counting_batches() -> bool:
    """Batch norm without a momentum reads its count, to average over all batches."""
    frames = (frame for frame, _ in frames_from(sys._getframe(1)) if frame.f_code.co_name == "forward")
    return any(frame.f_code is _BatchNorm.forward.__code__ for frame in itertools.islice(frames, 1))


def cumulative_batch_norm(
    count: Tensor, x: Tensor, mean: Tensor, variance: Tensor, **settings: Any
) -> Tensor:
    latest = mean.clone(), variance.clone()
    result = functional.batch_norm(x, *latest, **settings)
    for average, value in zip((mean, variance), latest, strict=True):
        average.add_((value.detach() - average) / count)
    return result


def overwrite(tensor: Tensor, value: Tensor) -> None:
    tensor.detach().copy_(value.detach())
