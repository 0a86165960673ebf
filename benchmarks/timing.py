"""Timing of settings, interleaved so that a busy machine slows them alike."""

import gc
import statistics
from dataclasses import dataclass

from engines import Setting


@dataclass(frozen=True)
class Timing:
    setting: str
    microseconds: float  # the median over the repeats
    spread: float  # half the range between the quartiles, as a share of the median


def seconds_per_step(setting: Setting, steps: int) -> float:
    start = setting.clock()
    setting.train(steps)
    return (setting.clock() - start) / steps


def time_once(setting: Setting, steps: int, warms: bool) -> float:
    if warms:
        setting.train(1)  # the engine before has filled the caches with its own data
    return seconds_per_step(setting, steps)


def time_settings(settings: list[Setting], repeats: int, seconds_each: float) -> list[Timing]:
    # The collector would charge whoever is running for a walk over all that the exporters left behind.
    gc.freeze()
    for setting in settings:
        setting.train(1)
    estimates = [seconds_per_step(setting, 2) for setting in settings]
    plans = [(max(1, round(seconds_each / estimate)), estimate < 2 * seconds_each) for estimate in estimates]
    samples = [
        [time_once(setting, *plan) for setting, plan in zip(settings, plans, strict=True)]
        for _ in range(repeats)
    ]
    gc.unfreeze()
    timings = []
    for setting, seconds in zip(settings, zip(*samples, strict=True), strict=True):
        low, median, high = statistics.quantiles(seconds, n=4)
        timings.append(Timing(setting.name, 1e6 * median, (high - low) / 2 / median))
    return timings
