"""Devices' private layers in a simulation's result."""

from collections.abc import Iterator, Mapping
from typing import Any

from . import _core
from ._arrays import Array


class SpilledLayers(Mapping[str, dict[str, Array]]):
    """More layers than `simulation.state_memory` holds. A device's are read each time they are looked up."""

    def __init__(self, layers: _core.PrivateLayers) -> None:
        self._layers = layers
        self._positions = {device: position for position, device in enumerate(layers.ids())}

    def __getitem__(self, device: str) -> dict[str, Array]:
        return self._layers.read(self._positions[device])

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def by_device(layers: _core.PrivateLayers) -> Mapping[str, dict[str, Array]]:
    if layers.has_spilled():
        return SpilledLayers(layers)
    return {device: layers.take(position) for position, device in enumerate(layers.ids())}
