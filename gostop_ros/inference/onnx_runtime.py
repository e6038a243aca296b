"""The CPU back end, which is also the reference that the others are checked against."""

import numpy as np
import onnxruntime

from gostop_ros.core.errors import GostopError
from gostop_ros.core.records import Array
from gostop_ros.inference.network import (
    LIGHT_GRAPH_BYTES,
    PRESENT,
    STATE_INPUT,
    STATE_OUTPUT,
    Feeds,
    Network,
    Sparse,
    run_in_parts,
)
from gostop_ros.inference.runner import Runner, SlotState


class Session:
    """A graph, with every input and output in the caller's hands."""

    def __init__(self, name: str, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        if len(graph) < LIGHT_GRAPH_BYTES:
            options.intra_op_num_threads = 1  # waking a pool would cost more than the graph does
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise GostopError(f"{name} is not an ONNX model that can be run here") from error
        self.row_shapes = {node.name: tuple(node.shape[1:]) for node in self._session.get_inputs()}
        self.output_names: list[str] = [node.name for node in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The outputs, by name."""
        return dict(
            zip(self.output_names, self._session.run(self.output_names, inputs), strict=True)
        )


class _HostState:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def write(self, name: str, slots: Array, values: Array) -> None:
        self.arrays[name][slots] = values

    def clear(self, slots: Array) -> None:
        for array in self.arrays.values():
            array[slots] = 0


class _HostRunner:
    def __init__(self, network: Network, state: _HostState, slots: int) -> None:
        self._session = session = Session(network.name, network.onnx)
        self._arrays, self._most_rows = state.arrays, network.batch_sizes[-1]
        self._read = {
            n: n.removeprefix(STATE_INPUT) for n in session.row_shapes if n.startswith(STATE_INPUT)
        }
        self._written = {
            n: n.removeprefix(STATE_OUTPUT)
            for n in session.output_names
            if n.startswith(STATE_OUTPUT)
        }
        for name, key in self._read.items():
            state.arrays[key] = np.zeros((slots, *session.row_shapes[name]), np.float32)

    def run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        return run_in_parts(self._run, feeds, slots, self._most_rows)

    def _run(self, feeds: Feeds, slots: Array) -> dict[str, Array]:
        inputs = {
            name: feed.dense() if isinstance(feed, Sparse) else feed for name, feed in feeds.items()
        }
        for name, key in self._read.items():
            inputs[name] = self._arrays[key][slots]
        if PRESENT in self._session.row_shapes:
            inputs[PRESENT] = np.ones((len(slots), 1), np.float32)
        outputs = self._session.run(inputs)
        for name, key in self._written.items():
            self._arrays[key][slots] = outputs.pop(name)
        return outputs


class OnnxRuntime:
    """A `BackEnd`."""

    description = "ONNX Runtime on the CPU"

    def load(self, *networks: Network, slots: int) -> tuple[SlotState, list[Runner]]:
        """Make runners that share one state."""
        state = _HostState()
        return state, [_HostRunner(network, state, slots) for network in networks]
