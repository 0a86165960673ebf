"""What the kernels make of this processor."""

from . import _core


def available_instruction_sets() -> list[str]:
    """Those that this processor runs, best first, out of "avx512", "avx2", "neon" and "portable"."""
    return _core.available_instruction_sets()


def active_instruction_set() -> str:
    """The one that new trainers use: the best, unless the environment variable REDPOLL_ISA names another."""
    return _core.active_instruction_set()
