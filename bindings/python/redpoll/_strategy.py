"""A federated algorithm of one's own, and what its server's side sees."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ._arrays import Array
from ._task import Task


class DeviceUpdate(NamedTuple):
    """One device's update, as it was summed: after any clipping and compression."""

    device: str
    examples: int
    loss: float | None
    change: dict[str, Array]
    """Its weights after training, less those that it was sent."""
    extras: dict[str, Array]
    """Its change of each extra tensor."""


@dataclasses.dataclass(eq=False, repr=False)
class ServerRound:
    """What `select` and `aggregate` get. The arrays are copies, and `select` has no means yet."""

    number: int
    """From 1."""
    count: int
    """Its updates; under `[privacy]`, the fixed number that their sum is divided by."""
    population: int
    """`federation.population`, or the simulated fleet; or else the devices that have taken part so far."""
    weights: dict[str, Array]
    """The parameters and buffers that training changes, as the round began with them."""
    parameters: dict[str, Array]
    """The same without the buffers, to which momentum and the like must not apply."""
    extras: dict[str, Array]
    """What `aggregate` leaves here goes down with the next version."""
    state: dict[str, Array]
    """Empty at first. What a hook leaves here is stored with the version. A number comes back as an array."""
    mean: dict[str, Array] = dataclasses.field(default_factory=dict)
    """The weighted mean change of each of the weights."""
    mean_extras: dict[str, Array] = dataclasses.field(default_factory=dict)
    """The same for the extras."""
    _read_updates: Callable[[], list[DeviceUpdate]] | None = None

    @functools.cached_property
    def updates(self) -> list[DeviceUpdate]:
        """Each by itself, in the order of their arrival; only in a simulation without masking or privacy."""
        if self._read_updates is None:
            raise ValueError("select comes before a round's updates; keep what it needs in round.state")
        return self._read_updates()

    def __repr__(self) -> str:
        return f"<redpoll.ServerRound {self.number} of {self.count} updates>"


class Strategy:
    """Override any of the methods. One that is left alone is never called, and costs nothing.

    Keep what must last in `round.state` and `task.state`, which are stored. Attributes are not.
    """

    @property
    def name(self) -> str:
        """By which a resumed run, a server and its devices know it. By default the class's."""
        return type(self).__name__

    def extras(self, parameters: dict[str, Array]) -> Mapping[str, object]:
        """The first values of extra tensors, which go down beside the weights. Their changes come up."""
        return {}

    def select(self, round: ServerRound, devices: list[str]) -> Iterable[str]:
        """From the ids of the devices at hand, those that make up the round. Only in a simulation."""
        return devices

    def train(self, task: Task) -> None:
        """A device's local step. The update is what `task.trainer` and `task.extras` hold at the end."""
        task.fit()

    def aggregate(self, round: ServerRound) -> dict[str, Any]:
        """The next weights by name. Buffers that are left out get their mean."""
        round.extras = {name: extra + round.mean_extras[name] for name, extra in round.extras.items()}
        return {name: weight + round.mean[name] for name, weight in round.weights.items()}
