"""What a runner runs, and what it is fed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gostop_ros.core.records import Array

# An input named "state_X" is read, by slot, from the state X that the back end holds.
# An output named "next_X" is written there. Neither passes through the caller.
STATE_INPUT, STATE_OUTPUT = "state_", "next_"
PRESENT = "present"  # an input of this name is 1 for each real row, and 0 for a batch's padding
LIGHT_GRAPH_BYTES = 1 << 22  # the policies and the compact tracker are smaller


class Sparse(NamedTuple):
    """A mostly empty batch: its flat indices, in the order of its rows, and their values."""

    shape: tuple[int, ...]
    cells: Array
    values: Array

    def dense(self) -> Array:
        """The whole array."""
        array = np.zeros(self.shape, np.float32)
        array.ravel()[self.cells] = self.values
        return array

    def rows(self, start: int, end: int) -> "Sparse":
        """A part of the batch."""
        row_size, end = int(np.prod(self.shape[1:])), min(end, self.shape[0])
        first, last = np.searchsorted(self.cells // row_size, [start, end])
        cells = self.cells[first:last] - start * row_size
        return Sparse((end - start, *self.shape[1:]), cells, self.values[first:last])


Feeds = Mapping[str, Array | Sparse]


@dataclass(frozen=True)
class Network:
    """One float32 graph whose inputs and outputs all have the batch first.

    A GPU pads each call to the next of `batch_sizes`. Any back end splits a larger call.
    """

    name: str
    onnx: bytes
    torch_module: Callable[[], Any]  # the same function, for the torch back end
    batch_sizes: tuple[int, ...]


def run_in_parts(
    run: Callable[[Feeds, Array], dict[str, Array]], feeds: Feeds, slots: Array, most: int
) -> dict[str, Array]:
    """Call `run` on at most `most` rows at a time."""
    if len(slots) <= most:
        return run(feeds, slots)
    parts = []
    for start in range(0, len(slots), most):
        end = start + most
        rows = {
            k: v.rows(start, end) if isinstance(v, Sparse) else v[start:end]
            for k, v in feeds.items()
        }
        parts.append(run(rows, slots[start:end]))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
