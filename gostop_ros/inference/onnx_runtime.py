"""The CPU back end, which is also the reference that the others are checked against."""

from collections.abc import Iterable

import numpy as np
import onnxruntime

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.network import (
    LARGE_GRAPH_BYTES,
    PRESENT_INPUT,
    STATE_INPUT_PREFIX,
    STATE_OUTPUT_PREFIX,
    Feeds,
    Network,
    Sparse,
    run_in_chunks,
)
from gostop_ros.inference.runner import Runner, SlotState


class Session:
    """An ONNX Runtime session that holds no state: the caller passes every input.

    Attributes:
        row_shapes: The shape of each input, without the batch axis.
        output_names: The graph's outputs, in order.
        metadata: The custom metadata of the ONNX file.
    """

    def __init__(self, name: str, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        if len(graph) < LARGE_GRAPH_BYTES:
            # Waking a thread pool would take longer than a small graph does.
            options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise GostopError(f"{name} is not an ONNX model that can be run here") from error
        self.row_shapes = {node.name: tuple(node.shape[1:]) for node in self._session.get_inputs()}
        self.output_names: list[str] = [node.name for node in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Run the graph, and return its outputs by name."""
        outputs = self._session.run(self.output_names, inputs)
        return dict(zip(self.output_names, outputs, strict=True))


class _HostState:
    """A `SlotState` in NumPy arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def write(self, name: str, slots: Array, values: Array) -> None:
        self.arrays[name][slots] = values

    def clear(self, slots: Array) -> None:
        for array in self.arrays.values():
            array[slots] = 0


def _state_keys(names: Iterable[str], prefix: str) -> dict[str, str]:
    """Map each name that starts with `prefix` to the key of its array in the state."""
    return {name: name.removeprefix(prefix) for name in names if name.startswith(prefix)}


class _HostRunner:
    """A `Runner` that gathers its state inputs from a `_HostState`, and scatters them back."""

    def __init__(self, network: Network, state: _HostState, slots: int) -> None:
        self._session = Session(network.name, network.onnx)
        self._state = state.arrays
        self._max_rows = network.batch_sizes[-1]
        self._state_inputs = _state_keys(self._session.row_shapes, STATE_INPUT_PREFIX)
        self._state_outputs = _state_keys(self._session.output_names, STATE_OUTPUT_PREFIX)
        for name, key in self._state_inputs.items():
            self._state[key] = np.zeros((slots, *self._session.row_shapes[name]), np.float32)

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        return run_in_chunks(self._run_chunk, feeds, slots, self._max_rows)

    def _run_chunk(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        inputs = {
            name: feed.dense() if isinstance(feed, Sparse) else feed for name, feed in feeds.items()
        }
        for name, key in self._state_inputs.items():
            inputs[name] = self._state[key][slots]
        if PRESENT_INPUT in self._session.row_shapes:
            inputs[PRESENT_INPUT] = np.ones((len(slots), 1), np.float32)
        outputs = self._session.run(inputs)
        for name, key in self._state_outputs.items():
            self._state[key][slots] = outputs.pop(name)
        return outputs


class OnnxRuntime:
    """The `BackEnd` that runs networks on the CPU."""

    description = "ONNX Runtime on the CPU"

    def load(self, *networks: Network, slots: int) -> tuple[SlotState, list[Runner]]:
        """Return a state with `slots` rows, and a runner for each network."""
        state = _HostState()
        return state, [_HostRunner(network, state, slots) for network in networks]
