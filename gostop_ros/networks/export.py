"""From weights to torch modules, and from modules to ONNX."""

import io
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import nn

from gostop_ros.core.records import Array
from gostop_ros.networks import compact_layout
from gostop_ros.networks.compact import CompactNetwork
from gostop_ros.networks.inputs import CHANNELS
from gostop_ros.networks.layouts import PATCH_PX
from gostop_ros.networks.published import ReferenceEncoder, TrackerStep


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, tuple[int, ...]],
    outputs: Sequence[str],
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """Export a module whose inputs have these shapes after a batch of any size."""
    exported = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # it is deprecated, but its successor needs onnxscript
        torch.onnx.export(
            module.eval(),
            tuple(torch.zeros(2, *shape) for shape in inputs.values()),
            exported,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(exported.getvalue())
    onnx.helper.set_model_props(model, dict(metadata or {}))
    return bytes(model.SerializeToString())


def tracker_module(kind: str, part: str, tensors: Mapping[str, Array]) -> nn.Module:
    """The float32 module of a tracker's `reference` or `step`."""
    if kind == compact_layout.KIND:
        network = CompactNetwork()
        network.load_state_dict({key: torch.tensor(value) for key, value in tensors.items()})
        return network.eval()
    return (ReferenceEncoder if part == "reference" else TrackerStep)(tensors, kind).float().eval()


def tracker_graph(kind: str, part: str, tensors: Mapping[str, Array]) -> bytes:
    """The same, in ONNX."""
    module = tracker_module(kind, part, tensors)
    if isinstance(module, ReferenceEncoder):
        return to_onnx(module, {"patch": (1, PATCH_PX[kind], PATCH_PX[kind])}, module.outputs)
    if isinstance(module, TrackerStep):
        side, views = PATCH_PX[kind], PATCH_PX[kind] // 31
        shapes = [
            (CHANNELS, side, side),
            (9, 384),
            (128 * views, 31, 31),
            (128, 7, 7),
            (128, 7, 7),
            (256,),
            (1,),
        ]
        return to_onnx(module, dict(zip(module.inputs, shapes, strict=False)), module.outputs)
    inputs = {
        "surface": (CHANNELS, compact_layout.PATCH_PX, compact_layout.PATCH_PX),
        "pose": (4,),
        "state_reference": (1, compact_layout.REFERENCE_PX, compact_layout.REFERENCE_PX),
        "state_memory": (compact_layout.MEMORY_SIZE,),
    }
    return to_onnx(module, inputs, ("move", "judgement", "next_memory"))
