"""A strategy as the extension calls it."""

import warnings
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from . import _core
from ._arguments import as_text, wrong_type
from ._arrays import Array, as_array
from ._strategy import DeviceUpdate, ServerRound, Strategy
from ._task import ModelFacts, Task, TaskTrainer

Arrays: TypeAlias = dict[str, Array]
Facts: TypeAlias = tuple[int, int, int, tuple[Arrays, Arrays], Arrays, list[str]]

HOOKS = ("extras", "select", "train", "aggregate")


class Hooks:
    """Each method takes what the extension gives, and returns plain arrays."""

    def __init__(self, strategy: object) -> None:
        if isinstance(strategy, type):
            raise TypeError(f"strategy should be an object, such as {strategy.__name__}(), and not its class")
        if not isinstance(strategy, Strategy):
            raise wrong_type("strategy", "a redpoll.Strategy", strategy)
        self._strategy = strategy
        self.name = as_text("the strategy's name", strategy.name)
        if type(strategy) is not Strategy and not any(map(self.has, HOOKS)):
            warnings.warn(f"{self.name} overrides none of {', '.join(HOOKS)}", RuntimeWarning, stacklevel=3)
        self._facts: tuple[int, ModelFacts] | None = None

    def has(self, hook: str) -> bool:
        method = getattr(self._strategy, hook)
        return getattr(method, "__func__", None) is not getattr(Strategy, hook)

    def job_keys(self) -> dict[str, Any]:
        """By which a stored run or job knows its strategy."""
        hooks = [hook for hook in HOOKS if self.has(hook)]
        return {"strategy.name": self.name, "strategy.hooks": hooks} if hooks else {}

    def extras(self, weights: Arrays) -> Arrays:
        return as_named("what extras returns", self._strategy.extras(weights))

    def select(self, facts: Facts, devices: list[str]) -> tuple[list[int], Arrays]:
        round = as_round(facts)
        positions = {device: position for position, device in enumerate(devices)}
        chosen: object = self._strategy.select(round, devices)
        if isinstance(chosen, str) or not isinstance(chosen, Iterable):
            raise wrong_type("what select returns", "a list of device ids", chosen)
        invited: dict[str, int] = {}
        for device in chosen:
            if not isinstance(device, str) or device not in positions:
                raise ValueError(f"select gave {device!r}, which is not among the devices at hand")
            if device in invited:
                raise ValueError(f"select gave {str(device)!r} twice")
            invited[device] = positions[device]
        return list(invited.values()), as_named("round.state", round.state)

    def aggregate(
        self, facts: Facts, means: tuple[Arrays, Arrays], lent: _core.LentUpdates
    ) -> tuple[Arrays, Arrays, Arrays]:
        round = as_round(facts)
        round.mean, round.mean_extras = means
        round._read_updates = lambda: [DeviceUpdate(*update[:3], *update[3]) for update in lent.get()]
        weights = as_named("what aggregate returns", self._strategy.aggregate(round))
        return weights, as_named("round.extras", round.extras), as_named("round.state", round.state)

    def train(self, lent: _core.LentTask, model_address: int, *fields: Any) -> tuple[Arrays, Arrays]:
        # The facts hold their model, so no other can have its address.
        facts = self._facts
        if facts is None or facts[0] != model_address:
            facts = self._facts = model_address, ModelFacts(lent.model())
        device, round, examples, rate, seed, weights, extras, state, buffers = fields
        sent = MappingProxyType(weights), MappingProxyType(without(buffers, weights))
        task = Task(device, round, examples, seed, *sent, extras, state, TaskTrainer(lent, facts[1], rate))
        declared = set(task.extras)
        returned: object = self._strategy.train(task)  # type: ignore[func-returns-value]
        if isinstance(returned, Mapping):
            raise TypeError("train should return no weights; give them to task.trainer.load_state_dict")
        extras = as_named("task.extras", task.extras)
        if unknown := extras.keys() - declared:
            raise ValueError(f"task.extras has {min(unknown)!r}, which the strategy's `extras` did not give")
        return extras, as_named("task.state", task.state)


def as_round(facts: Facts) -> ServerRound:
    number, count, population, (weights, extras), state, buffers = facts
    return ServerRound(number, count, population, weights, without(buffers, weights), extras, state)


def without(names: list[str], arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if name not in names}


def as_named(what: str, given: object) -> Arrays:
    if not isinstance(given, Mapping):
        raise wrong_type(what, "a dict from names to arrays", given)
    return {as_text(f"a key of {what}", name): as_array(f"{name!r} in {what}", given[name]) for name in given}
