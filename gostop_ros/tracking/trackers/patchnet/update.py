"""Correct a feature's prediction by the network's outputs."""

import math

import numpy as np

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import Matrix, as_matrix, largest_sigma, product_2x2
from gostop_ros.networks.patchnet_layout import (
    CORRECTIONS,
    END_MOVE,
    LEVER_PX,
    LOG_ERROR,
    MOVE,
    OFFSET,
    PRECISION,
    STILL,
    TURN,
    VISIBLE,
    WARP,
    WRONG,
)
from gostop_ros.tracking.trackers.patchnet.inputs import heading_axes
from gostop_ros.tracking.trackers.patchnet.memory import remember

_RESTING_PX = 0.06  # a shorter move in one window is the network's noise
_ERROR_PER_SIGMA = 1.25  # the mean distance under a round Gaussian
_SCALE_BOUNDS = (0.3, 3.5)
_MOST_TILT = 0.5  # the warp's stretch over its similarity; this much is an aspect of 3 to 1


@kernel
def _in_image(axes: Matrix, outputs: Array, first: int) -> tuple[float, float]:
    x = outputs[first]
    y = outputs[first + 1]
    return axes[0] * x + axes[1] * y, axes[2] * x + axes[3] * y


@kernel
def _set_warp(warp: Array, matrix: Matrix) -> None:
    """Store a warp, with its scale and its tilt kept within bounds."""
    a, b, c, d = matrix
    cos = (a + d) / 2
    sin = (c - b) / 2
    stretch = (a - d) / 2
    shear = (b + c) / 2
    scale = math.hypot(cos, sin) + 1e-9
    resize = min(max(scale, _SCALE_BOUNDS[0]), _SCALE_BOUNDS[1]) / scale
    flatten = resize * min(1.0, _MOST_TILT * scale / (math.hypot(stretch, shear) + 1e-9))
    warp[0, 0] = resize * cos + flatten * stretch
    warp[0, 1] = flatten * shear - resize * sin
    warp[1, 0] = flatten * shear + resize * sin
    warp[1, 1] = resize * cos - flatten * stretch


@kernel
def _set_covariance(covariance: Array, axes: Matrix, outputs: Array) -> None:
    """Store R W⁻¹ W⁻ᵀ Rᵀ, for the heading's rotation R and the network's whitening W."""
    along = math.exp(-outputs[PRECISION])
    across = math.exp(-outputs[PRECISION + 1])
    a, b, c, d = product_2x2(axes, (along, -outputs[PRECISION + 2] * along * across, 0.0, across))
    covariance[0, 0] = a * a + b * b
    covariance[0, 1] = a * c + b * d
    covariance[1, 0] = covariance[0, 1]
    covariance[1, 1] = c * c + d * d


@kernel
def _probability(log_odds: float) -> float:
    return float(1 / (1 + np.exp(-log_odds)))


@kernel
def read_outputs(feature: Record, prediction: Record, outputs: Array, estimate: Record) -> None:
    """Write the corrected pose into an `ESTIMATE`, and keep the judgement for the next step."""
    axes = heading_axes(prediction)
    offset_x, offset_y = _in_image(axes, outputs, OFFSET)
    estimate.x = prediction.xy[0] + offset_x
    estimate.y = prediction.xy[1] + offset_y
    change = (
        1 + outputs[WARP] / LEVER_PX,
        outputs[WARP + 1] / LEVER_PX,
        outputs[WARP + 2] / LEVER_PX,
        1 + outputs[WARP + 3] / LEVER_PX,
    )
    change = product_2x2(axes, product_2x2(change, (axes[0], axes[2], axes[1], axes[3])))
    _set_warp(estimate.warp, product_2x2(change, as_matrix(prediction.warp)))
    _set_covariance(estimate.covariance, axes, outputs)
    feature.last_error_px = math.exp(outputs[LOG_ERROR])
    feature.wrong_log_odds = outputs[WRONG]
    feature.estimate.doubt = _probability(outputs[WRONG])
    estimate.doubt = feature.estimate.doubt
    estimate.sigma_px = max(_window_sigma_px(estimate), feature.last_error_px / _ERROR_PER_SIGMA)
    estimate.visibility = _probability(outputs[VISIBLE])


@kernel
def _window_sigma_px(estimate: Record) -> float:
    covariance = estimate.covariance
    return largest_sigma(covariance[0, 0], covariance[0, 1], covariance[1, 1])


@kernel
def correct(feature: Record, prediction: Record, outputs: Array, now_us: int) -> None:
    """Move a feature to the end of its window, and add the window's events to its memories."""
    estimate = feature.estimate
    axes = heading_axes(prediction)
    if outputs[STILL] > 0 and prediction.unscaled_move_px < _RESTING_PX:
        outputs[:CORRECTIONS] = 0  # a still point fires no events, so these could only be noise
    read_outputs(feature, prediction, outputs, estimate)

    end_x, end_y = _in_image(axes, outputs, END_MOVE)
    end_x += prediction.move_px[0]
    end_y += prediction.move_px[1]
    turn = prediction.turn_rad + outputs[TURN] / LEVER_PX
    is_moving = math.hypot(end_x, end_y) + LEVER_PX * abs(turn) / 2 > _RESTING_PX
    is_moving &= outputs[STILL] < 0
    estimate.vx_px_s = is_moving * end_x / prediction.length_s
    estimate.vy_px_s = is_moving * end_y / prediction.length_s
    feature.spin_rad_s = is_moving * turn / prediction.length_s
    if is_moving:
        feature.moved_us = now_us

    move_x, move_y = _in_image(axes, outputs, MOVE)
    move_x += prediction.move_px[0]
    move_y += prediction.move_px[1]
    # The rate that goes with the final velocity, and not with the window's mean.
    speeding_up = (math.hypot(end_x, end_y) + 0.1) / (math.hypot(move_x, move_y) + 0.1)
    feature.event_rate_hz = (prediction.supported + 1) * speeding_up / prediction.length_s
    exposed_s = (feature.exposure_end_us - now_us) / 1e6 + prediction.length_s
    feature.blur_px += (
        2 * math.hypot(move_x, move_y) * min(max(exposed_s / prediction.length_s, 0), 1)
    )

    feature.last_sigma_px = _window_sigma_px(estimate)
    feature.last_offset_px[0] = estimate.x - prediction.xy[0]
    feature.last_offset_px[1] = estimate.y - prediction.xy[1]
    feature.visible_log_odds = outputs[VISIBLE]
    feature.was_placed = False
    feature.t_us = now_us
    remember(feature, prediction, move_x, move_y, turn, estimate.visibility * (1 - estimate.doubt))
