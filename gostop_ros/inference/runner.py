"""The interface that every back end implements."""

from typing import Protocol

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.network import Feeds, Network


class BackEndError(GostopError):
    """A back end cannot be used on this machine."""


class SlotState(Protocol):
    """Named float32 arrays with one row for each track slot, kept where the networks run."""

    def write(self, name: str, slots: Array, values: Array) -> None:
        """Set the slots' rows of the named array."""

    def clear(self, slots: Array) -> None:
        """Zero the slots' rows of every array."""


class Runner(Protocol):
    """A loaded network."""

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        """Run a batch with one row for each slot, and return the outputs that are not state."""


class BackEnd(Protocol):
    """ONNX Runtime on the CPU, or TensorRT or torch on a GPU."""

    description: str

    def load(self, *networks: Network, slots: int) -> tuple[SlotState, list[Runner]]:
        """Return a state with `slots` rows, and a runner for each network. They share the state."""
