"""ExecuTorch's bundled programs: a .pte with test cases."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _core
from ._arguments import as_number, as_path
from ._exporting import require_pytorch

if TYPE_CHECKING:
    from torch import nn


class VerifiedCase(NamedTuple):
    """`largest_error` is absolute, and `mismatch` describes the first one, if there is any."""

    method: str
    case: int
    largest_error: float
    mismatch: str | None

    @property
    def passed(self) -> bool:
        return self.mismatch is None


class Verification(NamedTuple):
    """The result of each case. It is true if they all passed."""

    cases: tuple[VerifiedCase, ...]

    @property
    def passed(self) -> bool:
        return all(case.passed for case in self.cases)

    def __bool__(self) -> bool:
        return self.passed


def bundle(
    module: "nn.Module | Mapping[str, nn.Module]",
    cases: Iterable[Any] | Mapping[str, Iterable[Any]],
    path: str | os.PathLike[str] | None = None,
    *,
    loss: str | Callable[[Any, Any], Any] | None = None,
) -> bytes:
    """Gives the .bpte of a module, whose expected outputs are PyTorch's own. The module is left as it was.

    A warning says so if the result does not pass `verify`.

    Args:
        module: A module, or a dict with one for each method.
        cases: A list of cases for `forward`, or a dict of such lists by method. A case is the inputs as
            `export` takes them. Those of one method have the same shapes, and run in order.
        path: Where to write the file too.
        loss: As for `export`. The methods then train, a case is a pair `(x, y)`, and gradients are expected
            too. A module that returns its own loss trains without it.
    """
    destination = None if path is None else as_path("path", path)
    require_pytorch("redpoll.bundle")
    from ._export.bundle import suites_of

    content = _core.make_bundle(suites_of(module, cases, loss))
    for method, case, _, mismatch in verify(content).cases:
        if mismatch is not None:
            warnings.warn(f"the bundle fails in method {method!r}, case {case}: {mismatch}", stacklevel=2)
            break
    if destination is not None:
        _core.write_file(destination, content)
    return content


def verify(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview, *, rtol: float = 1e-3, atol: float = 1e-5
) -> Verification:
    """Runs every case of a .bpte, given by its path or bytes. A mismatch is a result, and not an error.

    A float passes if `abs(expected - actual) <= atol + rtol * abs(actual)`. Other types must be equal.
    """
    bounds = as_number("rtol", rtol), as_number("atol", atol)
    if isinstance(source, bytes | bytearray | memoryview):
        results = _core.verify_bundle(bytes(source), False, *bounds)
    else:
        results = _core.verify_bundle(as_path("source", source, "a path or bytes"), True, *bounds)
    return Verification(tuple(VerifiedCase(*result[:3], result[3] or None) for result in results))
