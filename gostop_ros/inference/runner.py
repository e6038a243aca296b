"""The one interface that every back end has."""

from typing import Protocol

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Feeds, Network


class BackEndError(GostopError):
    """A back end cannot be used here."""


class SlotState(Protocol):
    """Named float32 arrays with one row for each track slot, kept where the networks run."""

    def write(self, name: str, slots: Array, values: Array) -> None:
        """Set rows of one array."""

    def clear(self, slots: Array) -> None:
        """Zero rows of every array."""


class Runner(Protocol):
    """A network, ready to run."""

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        """Run one row for each slot. Return the outputs that are not state."""


class BackEnd(Protocol):
    """ONNX Runtime on the CPU, or TensorRT or torch on a GPU."""

    description: str

    def load(self, *networks: Network, slots: int) -> tuple[SlotState, list[Runner]]:
        """Make runners that share one state, with room for so many slots."""
