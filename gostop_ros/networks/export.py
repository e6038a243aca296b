"""Build torch modules from weights, and export modules to ONNX."""

import io
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import nn

from gostop_ros.core.records import Array
from gostop_ros.networks import compact_layout, patchnet_layout
from gostop_ros.networks.compact import CompactNetwork
from gostop_ros.networks.patchnet import PatchNet
from gostop_ros.networks.published import ReferenceEncoder, TrackerStep

TrackerModule = PatchNet | CompactNetwork | ReferenceEncoder | TrackerStep


def to_onnx(
    module: nn.Module,
    input_shapes: Mapping[str, tuple[int, ...]],
    output_names: Sequence[str],
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """Return a module as a serialised ONNX graph that takes any batch size.

    Args:
        module: The module to export.
        input_shapes: Each input's name and its shape without the batch axis, in argument order.
        output_names: The names of the module's results, in order.
        metadata: Custom metadata to store in the file.
    """
    exported = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # This exporter is deprecated, but its successor needs onnxscript.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(torch.zeros(2, *shape) for shape in input_shapes.values()),
            exported,  # type: ignore[arg-type]
            input_names=list(input_shapes),
            output_names=list(output_names),
            dynamic_axes={name: {0: "batch"} for name in (*input_shapes, *output_names)},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    onnx.helper.set_model_props(model, dict(metadata or {}))
    return bytes(model.SerializeToString())


def tracker_module(kind: str, part: str, tensors: Mapping[str, Array]) -> TrackerModule:
    """Return the float32 module of a tracker's `part`: its `reference` encoder or its `step`."""
    module: TrackerModule
    if kind in (patchnet_layout.KIND, compact_layout.KIND):
        module = PatchNet(part) if kind == patchnet_layout.KIND else CompactNetwork()
        module.load_state_dict({key: torch.tensor(value) for key, value in tensors.items()})
    elif part == "reference":
        module = ReferenceEncoder(tensors, kind)
    else:
        module = TrackerStep(tensors, kind)
    return module.float().eval()


def tracker_graph(kind: str, part: str, tensors: Mapping[str, Array]) -> bytes:
    """Return `tracker_module` as a serialised ONNX graph."""
    module = tracker_module(kind, part, tensors)
    return to_onnx(module, module.input_shapes, module.output_names)
