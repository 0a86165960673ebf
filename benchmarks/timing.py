"""Timing settings in turns, so that a busy machine slows them alike."""

import gc
import statistics
from dataclasses import dataclass

from engines import Setting


@dataclass(frozen=True)
class Timing:
    setting: str
    microseconds: float  # the median over the turns
    spread: float  # half the range between the quartiles, as a share of the median


def seconds_per_step(setting: Setting, steps: int) -> float:
    start = setting.clock()
    setting.train(steps)
    return (setting.clock() - start) / steps


def time_turn(setting: Setting, steps: int, warms: bool) -> float:
    if warms:
        setting.train(1)  # the engine before has filled the caches with its own data
    return seconds_per_step(setting, steps)


def time_settings(settings: list[Setting], turns: int, turn_seconds: float) -> list[Timing]:
    # The collector would charge whoever is running for a walk over all that the exporters left behind.
    gc.freeze()
    for setting in settings:
        setting.train(1)
    guesses = [seconds_per_step(setting, 2) for setting in settings]
    plans = [(max(1, round(turn_seconds / guess)), guess < 2 * turn_seconds) for guess in guesses]
    samples = [
        [time_turn(setting, *plan) for setting, plan in zip(settings, plans, strict=True)]
        for _ in range(turns)
    ]
    gc.unfreeze()
    timings = []
    for setting, seconds in zip(settings, zip(*samples, strict=True), strict=True):
        low, median, high = statistics.quantiles(seconds, n=4)
        timings.append(Timing(setting.name, 1e6 * median, (high - low) / 2 / median))
    return timings
