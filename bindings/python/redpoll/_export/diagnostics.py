"""Where in the user's model something happened, and the list of what is wrong with it."""

import linecache
import os
import sys
from collections.abc import Callable, Iterable
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from . import ExportError

# A frame in this folder or below it is the exporter's, and never the user's.
OUR_FOLDER = os.path.dirname(__file__) + os.sep
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
STANDARD_FOLDER = os.path.dirname(os.__file__)
MAX_FAULTS_SHOWN = 20
MAX_LINE_LENGTH = 160


class Location(NamedTuple):
    module: str = ""
    file: str = ""
    line: int = 0

    @property
    def source(self) -> str:
        """Without directories, since it is saved in a file that travels."""
        if not self.file:
            return ""
        code = linecache.getline(self.file, self.line).strip()[:MAX_LINE_LENGTH]
        line = f"{os.path.basename(self.file)}:{self.line}: {code}".removesuffix(": ")
        return line.encode(errors="backslashreplace").decode()

    def __str__(self) -> str:
        module = f" in module '{self.module}'" if self.module else ""
        return module + (f" at {self.source}" if self.file else "")


def is_users(file: str) -> bool:
    if file.startswith((OUR_FOLDER, TORCH_FOLDER, "<eval_with_key>")):
        return False
    return os.path.dirname(file) != STANDARD_FOLDER


class Locator:
    """Finds the innermost module of `net`, and the innermost line that is not PyTorch's own."""

    def __init__(self, net: nn.Module) -> None:
        self._paths = {id(module): path for path, module in net.named_modules()}

    def here(self) -> Location:
        return self._search(walk_stack(sys._getframe(1)))

    def at(self, frame: FrameType, line: int) -> Location:
        _, *callers = walk_stack(frame)
        return self._search([(frame, line), *callers])

    def of_error(self, error: BaseException) -> Location:
        return self._search(reversed(list(walk_tb(error.__traceback__))))

    def _search(self, frames: Iterable[tuple[FrameType, int]]) -> Location:
        module, file, line = None, "", 0
        for frame, number in frames:
            code = frame.f_code
            if code is call_user_code.__code__ or (module is not None and file):
                break
            if module is None and code.co_varnames[:1] == ("self",):
                module = self._paths.get(id(frame.f_locals.get("self")))
            if not file and is_users(code.co_filename):
                file, line = code.co_filename, number
        return Location(module or "", file, line)


def users_globals() -> dict[str, Any]:
    frames = (frame for frame, _ in walk_stack(sys._getframe(1)))
    return next((frame.f_globals for frame in frames if is_users(frame.f_code.co_filename)), {})


def call_user_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Its frame marks where a search for the user's line ends."""
    return function(*args, **kwargs)


class Faults:
    """Gathers what cannot train, so that one error can list it all."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, str], list[Location]] = {}

    def add(self, what: str, location: Location, why: str) -> None:
        locations = self._found.setdefault((what, location.source or location.module, why), [])
        if location not in locations:
            locations.append(location)

    def __bool__(self) -> bool:
        return bool(self._found)

    def error(self, *further: str) -> ExportError:
        lines = []
        for (what, _, why), (location, *others) in self._found.items():
            also = f" (and in {', '.join(repr(other.module) for other in others[:5])})" if others else ""
            lines.append(f"{what}{location}{also}: {why}")
        if len(lines) > MAX_FAULTS_SHOWN:
            lines[MAX_FAULTS_SHOWN:] = [f"and {len(lines) - MAX_FAULTS_SHOWN} more"]
        return ExportError("\n  ".join(["the model cannot be exported:", *lines, *further]))


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
