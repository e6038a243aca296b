"""The tensors in the checkpoints of BlinkTrack and Deep-EV-Tracker."""

import zlib
from collections.abc import Iterator

import numpy as np

from gostop_ros.core.records import Array

Shapes = dict[str, tuple[int, ...]]
_Entries = Iterator[tuple[str, tuple[int, ...]]]

PATCH_PX = {"blinktrack": 62, "deep-ev": 31}
HEAD = {"blinktrack": "lstm_predictor", "deep-ev": "joint_encoder"}
UNCERTAINTY = "uncertainty_predictor"
_FEATURES = 384
_STAGES = {  # name, width, convolutions and kernel size; stage 3 ends by halving its map
    "blinktrack": (
        ("0", 32, 2, 1),
        ("00", 64, 1, 7),
        ("1", 96, 2, 5),
        ("2", 128, 2, 5),
        ("3", 256, 2, 3),
        ("4", _FEATURES, 2, 3),
    ),
    "deep-ev": (
        ("0", 32, 2, 1),
        ("1", 64, 2, 5),
        ("2", 128, 2, 5),
        ("3", 256, 2, 3),
        ("4", _FEATURES, 2, 3),
    ),
    UNCERTAINTY: (
        ("0", 128, 2, 1),
        ("1", 64, 2, 5),
        ("2", 64, 2, 5),
        ("3", 64, 2, 3),
        ("4", 128, 2, 3),
    ),
}


def stage_names(kind: str) -> list[str]:
    """The stages of an encoder's way down, in order."""
    return [name for name, *_ in _STAGES[kind]]


def _layer(key: str, outputs: int, *inputs_and_kernel: int) -> _Entries:
    yield f"{key}.weight", (outputs, *inputs_and_kernel)
    yield f"{key}.bias", (outputs,)


def _block(
    key: str, inputs: int, outputs: int, count: int, kernel: int, halves: bool = False
) -> _Entries:
    for index in range(count):
        yield (
            f"{key}.model.{3 * index}.weight",
            (outputs, outputs if index else inputs, kernel, kernel),
        )
        for name in ("weight", "bias", "running_mean", "running_var"):
            yield f"{key}.model.{3 * index + 1}.{name}", (outputs,)
    if halves:
        yield from _layer(f"{key}.model.6", outputs, outputs, 2, 2)


def _way_down(key: str, kind: str, inputs: int) -> _Entries:
    for name, width, count, kernel in _STAGES[kind]:
        yield from _block(f"{key}.conv_bottom_{name}", inputs, width, count, kernel, name == "3")
        inputs = width


def _encoder(key: str, kind: str, inputs: int, outputs: tuple[str, ...]) -> _Entries:
    yield from _way_down(key, kind, inputs)
    for name, width, _, _ in _STAGES[kind][:-1]:
        yield from _layer(f"{key}.conv_lateral_{name}", _FEATURES, width, 1, 1)
        yield from _layer(f"{key}.conv_dealias_{name}", _FEATURES, _FEATURES, 3, 3)
    for name in outputs:
        yield from _block(f"{key}.{name}.0", _FEATURES, _FEATURES, 1, 3)
        yield from _layer(f"{key}.{name}.1", _FEATURES, _FEATURES, 3, 3)


def _tracker(kind: str) -> _Entries:
    head, is_deep_ev = HEAD[kind], kind == "deep-ev"
    yield from _encoder(
        "reference_encoder", kind, 1, ("conv_out", "conv_bottleneck_out")[: 1 + is_deep_ev]
    )
    yield from _encoder("target_encoder", kind, 10, ("conv_out",))
    for side in ("reference", "target"):
        yield from _layer(f"{side}_redir", 128, _FEATURES, 3, 3)
    for name, inputs, outputs in (
        ("1", 257 if is_deep_ev else 514, 64),
        ("2", 64, 128),
        ("3", 128, 256),
    ):
        yield from _block(f"{head}.conv{name}", inputs, outputs, 2, 3, halves=True)
    yield from _block(f"{head}.conv4", 256, 256, 1, 3)
    yield from _layer(f"{head}.convlstm0.Gates", 512, 256, 3, 3)
    linear = {
        "fusion_layer0.0": (256, 512),
        "fusion_layer0.2": (256, 256),
        "gates": (256, 512),
        "output_layers.0": (512, 256),
    }
    for name, shape in linear.items():
        yield from _layer(f"{head}.{name}", *shape)
    yield "predictor.weight", (2, 512)
    if is_deep_ev:
        yield f"{head}.multihead_attention0.in_proj_weight", (768, 256)
        yield f"{head}.multihead_attention0.in_proj_bias", (768,)
        yield from _layer(f"{head}.multihead_attention0.out_proj", 256, 256)
        yield f"{head}.ls_layer.gamma", (256,)
    else:
        yield from _way_down(UNCERTAINTY, UNCERTAINTY, 514)
        yield f"{UNCERTAINTY}.linear.weight", (2, 128)


def layout(kind: str) -> Shapes:
    """Every tensor that affects the results of `blinktrack` or `deep-ev`."""
    return dict(_tracker(kind))


def pattern(name: str, shape: tuple[int, ...]) -> Array:
    """Numbers from 0 to 1 that depend only on a name."""
    return np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)


def pattern_weights(kind: str) -> dict[str, Array]:
    """Well-scaled float64 weights that track nothing, for checks and for timing."""
    weights = {}
    for key, shape in layout(kind).items():
        uniform = pattern(key, shape)
        if len(shape) > 1:
            weights[key] = (2 * uniform - 1) * np.sqrt(4.5 / np.prod(shape[1:]))
        elif key.endswith((".weight", ".running_var", ".gamma")):
            weights[key] = 0.75 + 0.5 * uniform
        else:
            weights[key] = 0.2 * uniform - 0.1
    return weights
