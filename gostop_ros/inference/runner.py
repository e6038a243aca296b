"""Run an ONNX graph on the CPU."""

from pathlib import Path

import onnxruntime

from gostop_ros.errors import GostopError
from gostop_ros.streams.data import Array


class OnnxRunner:
    """One graph in ONNX Runtime, on the calling thread."""

    back_end = "ONNX Runtime (CPU)"

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # waking a pool costs more than these graphs do
        graph = path.read_bytes()
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise GostopError(f"{path} is not an ONNX model that can be run here") from error
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, inputs: dict[str, Array]) -> list[Array]:
        """The graph's outputs, in its order."""
        outputs: list[Array] = self._session.run(self._output_names, inputs)
        return outputs
