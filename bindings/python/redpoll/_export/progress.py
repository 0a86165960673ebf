"""A line on the terminal that says what a long export is doing."""

import sys
import time

QUIET_SECONDS = 2.0


class Progress:
    """Shows nothing unless standard error is a terminal, and nothing for a quick export of a small module."""

    def __init__(self, name: str, *, is_large: bool) -> None:
        self._name, self._start = name, time.monotonic()
        self._quiet_seconds = 0 if is_large else QUIET_SECONDS
        self._terminal = sys.stderr if sys.stderr is not None and sys.stderr.isatty() else None
        self._is_shown = False

    def show(self, stage: str) -> None:
        seconds = time.monotonic() - self._start
        if self._terminal is not None and seconds >= self._quiet_seconds:
            line = f"Exporting {self._name:.24}: {stage} ({seconds:.0f} s)"
            print(f"\r\x1b[K{line:.79}", end="", file=self._terminal, flush=True)
            self._is_shown = True

    def clear(self) -> None:
        if self._is_shown:
            print("\r\x1b[K", end="", file=self._terminal, flush=True)
            self._is_shown = False
