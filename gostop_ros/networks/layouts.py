"""The names and shapes of the tensors in the checkpoints of BlinkTrack and Deep-EV-Tracker."""

import zlib
from typing import NamedTuple

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.networks.inputs import CHANNELS

Shapes = dict[str, tuple[int, ...]]

PATCH_PX = {"blinktrack": 62, "deep-ev": 31}
FEATURE_WIDTH = 384  # the channels of an encoder's output
# The prefixes of the keys of the recurrent head, and of BlinkTrack's optional visibility branch.
HEAD = {"blinktrack": "lstm_predictor", "deep-ev": "joint_encoder"}
UNCERTAINTY = "uncertainty_predictor"


class Stage(NamedTuple):
    """One block of an encoder's bottom-up path. Its key ends with `conv_bottom_NAME`."""

    name: str
    width: int
    convolutions: int
    kernel: int
    stride: int = 1
    padding: int = 0
    downsamples: bool = False  # it ends with a 2 x 2 convolution of stride 2


STAGES = {
    "blinktrack": (
        Stage("0", 32, convolutions=2, kernel=1),
        Stage("00", 64, convolutions=1, kernel=7, stride=2, padding=3),
        Stage("1", 96, convolutions=2, kernel=5),
        Stage("2", 128, convolutions=2, kernel=5),
        Stage("3", 256, convolutions=2, kernel=3, downsamples=True),
        Stage("4", FEATURE_WIDTH, convolutions=2, kernel=3),
    ),
    "deep-ev": (
        Stage("0", 32, convolutions=2, kernel=1),
        Stage("1", 64, convolutions=2, kernel=5),
        Stage("2", 128, convolutions=2, kernel=5),
        Stage("3", 256, convolutions=2, kernel=3, downsamples=True),
        Stage("4", FEATURE_WIDTH, convolutions=2, kernel=3),
    ),
    UNCERTAINTY: (
        Stage("0", 128, convolutions=2, kernel=1),
        Stage("1", 64, convolutions=2, kernel=5),
        Stage("2", 64, convolutions=2, kernel=5),
        Stage("3", 64, convolutions=2, kernel=3, downsamples=True),
        Stage("4", 128, convolutions=2, kernel=3),
    ),
}


def _linear(key: str, inputs: int, outputs: int) -> Shapes:
    return {f"{key}.weight": (outputs, inputs), f"{key}.bias": (outputs,)}


def _convolution(key: str, inputs: int, outputs: int, kernel: int) -> Shapes:
    return {f"{key}.weight": (outputs, inputs, kernel, kernel), f"{key}.bias": (outputs,)}


def _block(
    key: str, inputs: int, outputs: int, convolutions: int, kernel: int, downsamples: bool = False
) -> Shapes:
    """Return the tensors of a sequence of (convolution, BatchNorm, activation) triples."""
    shapes: Shapes = {}
    for index in range(convolutions):
        shapes[f"{key}.model.{3 * index}.weight"] = (outputs, inputs, kernel, kernel)
        for name in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"{key}.model.{3 * index + 1}.{name}"] = (outputs,)
        inputs = outputs
    if downsamples:
        shapes |= _convolution(f"{key}.model.6", outputs, outputs, kernel=2)
    return shapes


def _bottom_up(key: str, stages: tuple[Stage, ...], inputs: int) -> Shapes:
    shapes: Shapes = {}
    for stage in stages:
        stage_key = f"{key}.conv_bottom_{stage.name}"
        shapes |= _block(
            stage_key, inputs, stage.width, stage.convolutions, stage.kernel, stage.downsamples
        )
        inputs = stage.width
    return shapes


def _output_block(key: str) -> Shapes:
    shapes = _block(f"{key}.0", FEATURE_WIDTH, FEATURE_WIDTH, convolutions=1, kernel=3)
    return shapes | _convolution(f"{key}.1", FEATURE_WIDTH, FEATURE_WIDTH, kernel=3)


def _encoder(key: str, kind: str, inputs: int) -> Shapes:
    """Return the tensors of a feature pyramid network."""
    shapes = _bottom_up(key, STAGES[kind], inputs)
    for stage in STAGES[kind][:-1]:
        shapes |= _convolution(f"{key}.conv_lateral_{stage.name}", stage.width, FEATURE_WIDTH, 1)
        shapes |= _convolution(f"{key}.conv_dealias_{stage.name}", FEATURE_WIDTH, FEATURE_WIDTH, 3)
    return shapes | _output_block(f"{key}.conv_out")


def _head(key: str, inputs: int) -> Shapes:
    """Return the tensors of the recurrent head that both trackers have."""
    return {
        **_block(f"{key}.conv1", inputs, 64, convolutions=2, kernel=3, downsamples=True),
        **_block(f"{key}.conv2", 64, 128, convolutions=2, kernel=3, downsamples=True),
        **_block(f"{key}.conv3", 128, 256, convolutions=2, kernel=3, downsamples=True),
        **_block(f"{key}.conv4", 256, 256, convolutions=1, kernel=3),
        **_convolution(f"{key}.convlstm0.Gates", 256, 512, kernel=3),
        **_linear(f"{key}.fusion_layer0.0", 512, 256),
        **_linear(f"{key}.fusion_layer0.2", 256, 256),
        **_linear(f"{key}.gates", 512, 256),
        **_linear(f"{key}.output_layers.0", 256, 512),
    }


def layout(kind: str) -> Shapes:
    """Return the shape of every tensor that affects the results of `blinktrack` or `deep-ev`."""
    head = HEAD[kind]
    # Each view of the patch gives the head a correlation map, and 128 channels of each encoder.
    views = 1 if kind == "deep-ev" else 2
    head_inputs = views * (1 + 2 * 128)

    shapes = _encoder("reference_encoder", kind, inputs=1)
    if kind == "deep-ev":
        shapes |= _output_block("reference_encoder.conv_bottleneck_out")
    shapes |= _encoder("target_encoder", kind, inputs=CHANNELS)
    shapes |= _convolution("reference_redir", FEATURE_WIDTH, 128, kernel=3)
    shapes |= _convolution("target_redir", FEATURE_WIDTH, 128, kernel=3)
    shapes |= _head(head, head_inputs)
    shapes["predictor.weight"] = (2, 512)
    if kind == "deep-ev":
        shapes[f"{head}.multihead_attention0.in_proj_weight"] = (768, 256)
        shapes[f"{head}.multihead_attention0.in_proj_bias"] = (768,)
        shapes |= _linear(f"{head}.multihead_attention0.out_proj", 256, 256)
        shapes[f"{head}.ls_layer.gamma"] = (256,)
    else:
        shapes |= _bottom_up(UNCERTAINTY, STAGES[UNCERTAINTY], head_inputs)
        shapes[f"{UNCERTAINTY}.linear.weight"] = (2, 128)
    return shapes


def seeded_uniform(name: str, shape: tuple[int, ...]) -> Array:
    """Return uniform random numbers from 0 to 1, seeded by a name."""
    return np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)


def synthetic_weights(kind: str) -> dict[str, Array]:
    """Return synthetic float64 weights, for tests and timing: well scaled, but untrained."""
    weights = {}
    for key, shape in layout(kind).items():
        uniform = seeded_uniform(key, shape)
        if len(shape) > 1:
            fan_in = np.prod(shape[1:])
            weights[key] = (2 * uniform - 1) * np.sqrt(4.5 / fan_in)
        elif key.endswith((".weight", ".running_var", ".gamma")):  # scales, near 1
            weights[key] = 0.75 + 0.5 * uniform
        else:  # offsets, near 0
            weights[key] = 0.2 * uniform - 0.1
    return weights
