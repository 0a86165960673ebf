"""A measured figure with its bar, and the memory of a process."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        return too_high or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        bar = (
            f"at most {self.at_most:,}"
            if self.at_most
            else f"at least {self.at_least:,}"
            if self.at_least
            else ""
        )
        value = f"{self.value:,.{0 if self.value >= 20 else 2}f} {self.unit}"
        return f"{self.name:<64}{value:<14}{bar}{'  MISSED' if self.missed else ''}".rstrip()


def megabytes(pid: int, field: str = "VmHWM") -> float:
    """By default the most that was ever resident."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6
