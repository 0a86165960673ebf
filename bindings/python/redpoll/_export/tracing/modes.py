"""The two `TorchFunctionMode`s that see each call of PyTorch in the user's code: eager, and tracing."""

import ast
import enum
import functools
import itertools
import linecache
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor
from torch.fx import traceback as fx_traceback
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from ..diagnostics import OUR_FOLDER, Faults, Location, Locator, users_globals
from ..sandbox import Float32Mode
from .autograd_functions import HOOK_ADVICE
from .complex_stft import COMPLEX_ADVICE, ComplexTracker
from .custom_ops import REPLACEMENTS
from .masked_indexing import Selections
from .random_numbers import DRAW_ADVICE, TorchDraws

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
PACKING_ADVICE = (
    "its shape depends on data, which cannot be exported; run the padded batch, and gather the output at "
    "each sequence's end"
)
NUMBER_ADVICE = (
    "a Python value that depends on data cannot be exported; keep it a tensor, and choose with torch.where "
    "in place of control flow"
)
REPORTS = ("print", "warn", "warning", "warning_once", "info", "debug", "error")


@dataclass
class PythonValues:
    """What each line of the user's got when it asked a real tensor for a Python value, in order."""

    by_location: dict[tuple[Location, str], list[Any]] = field(default_factory=dict)
    scopes_using_len: dict[int, dict[str, Any]] = field(default_factory=dict)


class EagerMode(Float32Mode):
    """A run on real tensors, which records the Python values that fake tensors cannot give."""

    def __init__(self, locator: Locator, faults: Faults) -> None:
        super().__init__()
        self._locator, self._faults = locator, faults
        self.values = PythonValues()

    def run(self, func: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in TO_PYTHON:
            self.values.by_location.setdefault((self._locator.here(), name), []).append(result)
        elif name == "__len__":
            scope = users_globals()
            self.values.scopes_using_len[id(scope)] = scope
        elif name == "_pack_padded_sequence":
            self._faults.add("pack_padded_sequence", self._locator.here(), PACKING_ADVICE)
        elif func is Tensor.register_hook:
            self._faults.add("Tensor.register_hook", self._locator.here(), HOOK_ADVICE)
        return result


class TracingMode(Float32Mode):
    """Annotates each operator with its location and whether it passes gradients.

    It takes the eager run's way through data-dependent control flow, so that every fault is found.
    """

    def __init__(self, locator: Locator, faults: Faults, values: PythonValues) -> None:
        super().__init__()
        self._locator, self._faults = locator, faults
        self._values = {key: iter(given) for key, given in values.by_location.items()}
        # For code that holds on to a parameter itself, where export would see a constant.
        self.parameters: dict[int, Tensor] = {}
        self._frozen: set[int] = set()  # the ids of the parameters that the code has frozen for the moment
        self._draws, self._selections, self._complex = TorchDraws(), Selections(), ComplexTracker()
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
        elif func in REPLACEMENTS:
            func = REPLACEMENTS[func]
        elif name == "__float__" and is_counting_batches():
            self._batch_count = args[0]
            return 1.0
        elif func is functional.batch_norm and self._batch_count is not None:
            func, self._batch_count = functools.partial(cumulative_batch_norm, self._batch_count), None
        location = self._locator.here()
        with fx_traceback.annotate(
            {"location": tuple(location), "passes_gradients": torch.is_grad_enabled()}
        ):
            if name in TO_PYTHON:
                return self._to_python(name, location, args[0], lambda: func(*args, **kwargs))
            args, kwargs = replaced(
                args, kwargs, lambda one: one.detach() if id(one) in self._frozen else one
            )
            if self._complex.concerns(name, args):
                result, can_be_exported = self._complex.call(func, name, args, kwargs)
                if not can_be_exported:
                    self._faults.add(name, location, COMPLEX_ADVICE)
            else:
                result = self._selections.call(func, name, args, kwargs)
        self._draws.watch(name, args, result)
        return result

    def _to_python(self, name: str, location: Location, tensor: Tensor, convert: Callable[[], Any]) -> Any:
        eager_value = next(self._values.get((location, name), iter(())), None)
        if name in ("__bool__", "item") and (compared := self._draws.compared.get(tensor)):
            if compared[0] is not None:
                return compared[0]
            if name == "__bool__" and use_of_value() is not Use.ASSERTION:
                self._faults.add("a condition on a random number", location, DRAW_ADVICE)
                return eager_value
        if name == "item" and self._draws.uniform.get(tensor):
            number = convert()
            # Which lets PyTorch decide a comparison with 0 or 1.
            torch._check(number > 0)
            torch._check(number < 1)
            return number
        use = Use.OTHER if eager_value is None else use_of_value()
        if use is Use.ASSERTION:
            return eager_value
        # A number from `item` can be traced as far as arithmetic, but not into a condition.
        if use is Use.BRANCH and name == "item" and isinstance(convert(), torch.types.py_sym_types):
            self._faults.add("Tensor.item", location, BRANCH_ADVICE)
            return eager_value
        try:
            return convert()
        except Exception:
            if eager_value is None:
                raise
        self._faults.add(f"Tensor.{name}", location, BRANCH_ADVICE if name == "__bool__" else NUMBER_ADVICE)
        return eager_value


def replaced(
    args: list[Any], kwargs: dict[str, Any], replace: Callable[[Any], Any]
) -> tuple[list[Any], dict[str, Any]]:
    def visit(value: Any) -> Any:
        return type(value)(map(visit, value)) if type(value) in (list, tuple) else replace(value)

    return visit(args), {key: visit(value) for key, value in kwargs.items()}


def is_counting_batches() -> bool:
    """Batch norm without a momentum reads its count, to average over all batches."""
    frames = (frame for frame, _ in walk_stack(sys._getframe(1)) if frame.f_code.co_name == "forward")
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


class Use(enum.Enum):
    """What the user's line that asks for a tensor's value does with it."""

    ASSERTION = enum.auto()  # which raises or reports, and so changes no result
    BRANCH = enum.auto()
    OTHER = enum.auto()


def use_of_value() -> Use:
    for frame, line in walk_stack(sys._getframe(1)):
        file = frame.f_code.co_filename
        if not file.startswith(OUR_FOLDER) and not file.endswith(("overrides.py", "_tensor.py")):
            return conditions_in("".join(linecache.getlines(file))).get(line, Use.OTHER)
    return Use.OTHER


@functools.lru_cache(maxsize=16)
def conditions_in(source: str) -> dict[int, Use]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return {}
    uses: dict[int, Use] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert | ast.If | ast.While):
            use = Use.ASSERTION if only_reports(node) else Use.BRANCH
            uses |= dict.fromkeys(range(node.lineno, (node.test.end_lineno or node.lineno) + 1), use)
    return uses


def only_reports(node: ast.Assert | ast.If | ast.While) -> bool:
    if isinstance(node, ast.Assert):
        return True
    if isinstance(node, ast.While) or node.orelse:
        return False
    return isinstance(node.body[-1], ast.Raise) or all(map(is_report, node.body))


def is_report(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return False
    return ast.unparse(statement.value.func).rpartition(".")[2] in REPORTS
