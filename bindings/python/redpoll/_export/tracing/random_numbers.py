"""Random numbers that reach Python's own control flow or arithmetic, where a trace would fix them for ever.

They are refused, unless they cannot matter: many transformers ask `if draw < layerdrop` where that is zero.
"""

import contextlib
import functools
import gc
import numbers
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np
from torch import Tensor

from ..diagnostics import Location, Locator, is_users
from .tensor_map import TensorMap

DRAW_ADVICE = (
    "it would be fixed at export; draw it with torch and choose with torch.where, as in "
    "`torch.where(torch.rand([]) < p, x, layer(x))`, or set its probability, such as layerdrop, to 0"
)
# Whether each comparison holds for a draw below the threshold.
IS_BELOW = {"lt": True, "le": True, "gt": False, "ge": False}


def certain_outcome(comparison: str, threshold: object, low: float = 0, high: float = 1) -> bool | None:
    """How a draw between `low` and `high` compares with `threshold`; None if that depends on the draw."""
    if not isinstance(threshold, numbers.Real) or low < float(threshold) < high:
        return None
    return (float(threshold) >= high) == IS_BELOW[comparison]


class TorchDraws:
    """Follows the results of `torch.rand` in a trace, as far as their comparison with a number."""

    def __init__(self) -> None:
        self.uniform: TensorMap[bool] = TensorMap()
        # With the answer, if every draw gives the same.
        self.compared: TensorMap[tuple[bool | None]] = TensorMap()

    def watch(self, name: str, args: list[Any], result: Any) -> None:
        if not isinstance(result, Tensor):
            return
        is_of_a_draw = bool(args) and self.uniform.get(args[0])
        is_kept = name in ("__getitem__", "squeeze", "to") and result.is_floating_point()
        if name == "rand" or (is_of_a_draw and is_kept):
            self.uniform.add(result, True)
        elif is_of_a_draw and name.strip("_") in IS_BELOW:
            self.compared.add(result, (certain_outcome(name.strip("_"), args[-1]),))


class Draw:
    """Stands in for a uniform number from Python or NumPy. It can only be compared."""

    def __init__(self, low: float, high: float, matters: Callable[[], None]) -> None:
        self._range, self._matters = (low, high), matters

    def _compare(self, threshold: object, comparison: str) -> bool:
        answer = certain_outcome(comparison, threshold, *self._range)
        if answer is None:
            self._matters()
        return bool(answer)

    __lt__ = functools.partialmethod(_compare, comparison="lt")
    __le__ = functools.partialmethod(_compare, comparison="le")
    __gt__ = functools.partialmethod(_compare, comparison="gt")
    __ge__ = functools.partialmethod(_compare, comparison="ge")


class PythonDraws:
    """Finds where code draws from the generators of `random` and NumPy, global or not, or from the system."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        bases = (random.Random, np.random.RandomState, np.random.BitGenerator)
        kinds = {kind for base in bases for kind in with_subclasses(base)}
        kinds -= set(with_subclasses(random.SystemRandom))  # which have no state
        gc.unfreeze()  # get_objects leaves out what the program has frozen
        self._generators = [one for one in gc.get_objects() if type(one) in kinds]
        self._system_draws = 0

    @contextlib.contextmanager
    def watched(self) -> Iterator[Callable[[], object]]:
        """Gives a function whose result changes with every draw."""
        urandom, seed = random._urandom, random.Random.seed  # type: ignore[attr-defined]

        def counted_urandom(size: int) -> Any:
            self._system_draws += 1
            return urandom(size)

        def counted_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._system_draws += a is None
            seed(generator, a, version)

        with mock.patch("random._urandom", counted_urandom), mock.patch("random.Random.seed", counted_seed):
            yield lambda: (self._system_draws, [state_of(one) for one in self._generators])

    def influential_draws(self, run: Callable[[], object]) -> list[Location]:
        """Where the code makes a draw that can change its result.

        It is run line by line, which is slow. Its plain uniform draws are `Draw`s meanwhile.
        """
        locations: list[Location] = []
        drawn_at: list[Location] = []

        def replacement_for(original: Callable[..., Any]) -> Callable[..., Any]:
            def draw(*args: Any, **kwargs: Any) -> Any:
                is_range = original.__name__ == "uniform" and len(args) == 2 and args[0] < args[1]
                if kwargs or (args and not is_range):
                    return original(*args, **kwargs)
                drawn_at.append(self._locator.here())
                low, high = args or (0, 1)
                return Draw(low, high, functools.partial(locations.append, drawn_at[-1]))

            return draw

        uniform = [random.random, random.uniform, np.random.rand, np.random.random, np.random.uniform]
        replacements = {id(one): replacement_for(one) for one in uniform}  # type: ignore[arg-type]
        with contextlib.ExitStack() as undo, self.watched() as state:
            patched: set[int] = set()

            def patch(scope: dict[str, Any]) -> None:
                if id(scope) not in patched:
                    patched.add(id(scope))
                    for name, value in list(scope.items()):
                        if id(value) in replacements:
                            undo.callback(scope.__setitem__, name, value)
                            scope[name] = replacements[id(value)]

            before = state()
            last: tuple[FrameType, int] | None = None  # the line that ran since `before`

            def on_event(frame: FrameType, event: str, _: object) -> Any:
                nonlocal before, last
                if not is_users(frame.f_code.co_filename):
                    return None
                patch(frame.f_globals)  # for `from random import random`
                if (now := state()) != before:
                    before = now
                    locations.append(self._locator.at(*last) if last else Location())
                running = frame.f_back if event == "return" and frame.f_back else frame
                last = running, running.f_lineno
                return on_event

            patch(vars(random))
            patch(vars(np.random))
            undo.callback(sys.settrace, sys.gettrace())
            sys.settrace(on_event)
            try:
                run()
            except Exception:  # a draw was put to another use than a comparison
                locations += drawn_at[-1:] or [Location()]
        return locations


def with_subclasses(base: Any) -> Iterator[type]:
    yield base
    for kind in base.__subclasses__():
        yield from with_subclasses(kind)


def state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.state)
