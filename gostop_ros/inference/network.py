"""A network as the back ends take it, and the batches that are fed to it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gostop_ros.core.records import Array

# An input named "state_X" is read, by slot, from the state X that the back end holds.
# An output named "next_X" is written there. Neither passes through the caller.
STATE_INPUT_PREFIX = "state_"
STATE_OUTPUT_PREFIX = "next_"
# The back end fills the input of this name: 1 for each real row, and 0 for a batch's padding.
PRESENT_INPUT = "present"
# The policies and the compact tracker are smaller than this; the published trackers are larger.
LARGE_GRAPH_BYTES = 1 << 22


class Sparse(NamedTuple):
    """A batch that is mostly zeros.

    Attributes:
        shape: The shape of the dense array, with the batch first.
        cells: The flat indices of the non-zero elements. Each row's come before the next row's.
        values: The elements at those indices.
    """

    shape: tuple[int, ...]
    cells: Array
    values: Array

    def dense(self) -> Array:
        """Return the batch as an ordinary float32 array."""
        array = np.zeros(self.shape, np.float32)
        array.ravel()[self.cells] = self.values
        return array

    def rows(self, start: int, end: int) -> "Sparse":
        """Return the rows `start:end` of the batch."""
        end = min(end, self.shape[0])
        row_size = math.prod(self.shape[1:])
        first, last = np.searchsorted(self.cells // row_size, [start, end])
        cells = self.cells[first:last] - start * row_size
        return Sparse((end - start, *self.shape[1:]), cells, self.values[first:last])


Feeds = Mapping[str, Array | Sparse]


@dataclass(frozen=True)
class Network:
    """A float32 graph whose inputs and outputs all have the batch first.

    Attributes:
        name: The name for messages and cache files.
        onnx: The serialised graph.
        torch_module: Builds a module that computes the same function, for the torch back end.
        batch_sizes: In ascending order. A GPU pads each batch to the next of these, and every
            back end splits a batch that is larger than the last.
    """

    name: str
    onnx: bytes
    torch_module: Callable[[], Any]
    batch_sizes: tuple[int, ...]


def run_in_chunks(
    run: Callable[[Feeds, Array], dict[str, Array]], feeds: Feeds, slots: Array, max_rows: int
) -> dict[str, Array]:
    """Call `run` on at most `max_rows` rows at a time, and return the concatenated outputs."""
    if len(slots) <= max_rows:
        return run(feeds, slots)
    results = []
    for start in range(0, len(slots), max_rows):
        end = start + max_rows
        chunk = {
            name: feed.rows(start, end) if isinstance(feed, Sparse) else feed[start:end]
            for name, feed in feeds.items()
        }
        results.append(run(chunk, slots[start:end]))
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}
