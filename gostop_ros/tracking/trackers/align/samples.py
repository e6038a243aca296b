"""The patch as a grid of samples: what the events measured, and what the template predicts.

An array of samples is float32 with shape (SAMPLES,), row after row. The last sample of each row is
padding, with no weight. Loops over samples are kept simple so that they vectorise.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.trackers.align.feature import (
    ANGLE,
    LOG_SCALE,
    SAMPLE_COLUMNS,
    SAMPLE_ROWS,
    SAMPLES,
    TEMPLATE_CENTRE,
    TEMPLATE_PX,
    inverse_warp,
)
from gostop_ros.tracking.windows import PATCH_PX, PATCH_RADIUS_PX

# Each sample's column and row in the patch.
_X = np.tile(2 * np.arange(SAMPLE_COLUMNS, dtype=f32) + 1, SAMPLE_ROWS)
_Y = np.repeat(2 * np.arange(SAMPLE_ROWS, dtype=f32) + 1, SAMPLE_COLUMNS)
_RADIUS_PX2 = (_X - PATCH_RADIUS_PX) ** 2 + (_Y - PATCH_RADIUS_PX) ** 2
_TAPER = (np.maximum(1.05 - _RADIUS_PX2 / 255, 0) * (_X < PATCH_PX)).astype(f32)
_CENTRE_WEIGHTS = (np.exp(-_RADIUS_PX2 / 50) * (_X < PATCH_PX)).astype(f32)
_LAST_CELL = TEMPLATE_PX * (TEMPLATE_PX - 1) - 2  # the last that has neighbours right and below


class Measurement(NamedTuple):
    """What the events say of a feature since its last move."""

    window: Record  # the newest `WINDOW`
    counts: Array  # samples of the signed event counts, of this window and the pending ones
    taper: Array  # the samples' weights


class TemplateSamples(NamedTuple):
    """The arrays that `sample_template` fills."""

    values: Array  # (SAMPLES,)
    by_pose: Array  # (4, SAMPLES): the derivatives by x, y, the angle and the log scale
    by_tilt: Array  # (2, SAMPLES): the derivatives by the tilt are added to this
    weights: Array  # (SAMPLES,): set to 0 where the template is not known


@kernel
def sample_counts(window: Record, width: int, height: int, counts: Array, weights: Array) -> None:
    """Write samples of a window's signed counts, after a 3 x 3 binomial blur, and their weights.

    The weights taper towards the patch's edge, and are 0 outside the sensor.
    """
    signed = window.signed_counts
    blurred = np.zeros(2 * SAMPLE_COLUMNS + 1, f32)  # one row, blurred vertically
    for row in range(SAMPLE_ROWS):
        y = 2 * row + 1
        for x in range(2 * SAMPLE_COLUMNS):
            blurred[x] = signed[y - 1, x] + f32(2) * signed[y, x] + signed[y + 1, x]
        for column in range(SAMPLE_COLUMNS):
            x = 2 * column + 1
            i = row * SAMPLE_COLUMNS + column
            counts[i] = (blurred[x - 1] + f32(2) * blurred[x] + blurred[x + 1]) / f32(16)
            on_sensor = (0 < window.left + x < width - 1) & (0 < window.top + y < height - 1)
            weights[i] = _TAPER[i] * f32(on_sensor)


@kernel
def sample_template(
    feature: Record, window: Record, pose: Array, tilt: Array, gain: float, out: TemplateSamples
) -> None:
    """Write gain T(W⁻¹ (s - p)) for each sample s of a window's patch, and its derivatives.

    T is the template, p the position, and W the warp of `pose` and `tilt`; see `feature`.
    """
    values, by_pose, by_tilt, weights = out
    left = feature.valid_box[0]
    top = feature.valid_box[1]
    right = feature.valid_box[2]
    bottom = feature.valid_box[3]
    matrix = inverse_warp(pose, tilt)
    ux = f32(matrix[0])
    uy = f32(matrix[1])
    vx = f32(matrix[2])
    vy = f32(matrix[3])
    x0 = f32(window.left - pose[0])
    y0 = f32(window.top - pose[1])
    scale = f32(gain)

    # Find each sample's cell of the template, and its place in that cell.
    cells = np.empty(SAMPLES, u32)
    fraction_u = np.empty(SAMPLES, f32)
    fraction_v = np.empty(SAMPLES, f32)
    for i in range(SAMPLES):
        dx = _X[i] + x0
        dy = _Y[i] + y0
        u = ux * dx + uy * dy + f32(TEMPLATE_CENTRE)
        v = vx * dx + vy * dy + f32(TEMPLATE_CENTRE)
        clamped_u = min(max(u, left), right)
        clamped_v = min(max(v, top), bottom)
        weights[i] *= f32((clamped_u == u) & (clamped_v == v))
        whole_u = np.floor(clamped_u)
        whole_v = np.floor(clamped_v)
        fraction_u[i] = clamped_u - whole_u
        fraction_v[i] = clamped_v - whole_v
        # The minimum keeps the index in bounds even for a NaN.
        cells[i] = min(u32(whole_v * f32(TEMPLATE_PX) + whole_u), u32(_LAST_CELL))

    # Interpolate the template, and its gradients too. The interpolant's own gradients jump between
    # cells, and the fit would take the jumps for knowledge of the position.
    for channel in range(3):
        plane = feature.template[channel]
        result = by_pose[channel - 1] if channel else values
        for i in range(SAMPLES):
            above = cells[i]
            below = cells[i] + u32(TEMPLATE_PX)
            upper = plane[above] + fraction_u[i] * (plane[above + u32(1)] - plane[above])
            lower = plane[below] + fraction_u[i] * (plane[below + u32(1)] - plane[below])
            result[i] = scale * (upper + fraction_v[i] * (lower - upper))

    # Turn the gradients, now in the first two rows of `by_pose`, into derivatives: the chain rule.
    shrink = math.exp(-pose[LOG_SCALE])
    c = math.sqrt(1 + tilt[0] ** 2 + tilt[1] ** 2)
    cos = f32(shrink * math.cos(pose[ANGLE]))
    sin = f32(shrink * math.sin(pose[ANGLE]))
    c_by_a = f32(tilt[0] / c)
    c_by_b = f32(tilt[1] / c)
    for i in range(SAMPLES):
        dx = _X[i] + x0
        dy = _Y[i] + y0
        by_u = by_pose[0, i]
        by_v = by_pose[1, i]
        by_x = -ux * by_u - vx * by_v
        by_y = -uy * by_u - vy * by_v
        by_pose[0, i] = by_x
        by_pose[1, i] = by_y
        by_pose[ANGLE, i] = by_y * dx - by_x * dy
        by_pose[LOG_SCALE, i] = by_x * dx + by_y * dy
        p = cos * dx + sin * dy  # the offset with the scale and the rotation undone
        q = cos * dy - sin * dx
        by_c = by_u * p + by_v * q
        by_tilt[0, i] += c_by_a * by_c - by_u * p + by_v * q
        by_tilt[1, i] += c_by_b * by_c - by_u * q - by_v * p


@kernel
def centred_gram(rows: Array, weights: Array) -> Array:
    """Return the (n, n) weighted products of (n, SAMPLES) rows, each less its weighted mean.

    Removing the means fits a common offset, such as a lamp's flicker adds.
    """
    products = np.empty((len(rows), len(rows)))
    means = np.empty(len(rows))
    weighted = np.empty(SAMPLES, f32)
    total = weights.sum() + 1e-6
    for a in range(len(rows)):
        weighted_sum = f32(0)
        for i in range(SAMPLES):
            weighted[i] = weights[i] * rows[a, i]
            weighted_sum += weighted[i]
        means[a] = weighted_sum / total
        for b in range(a + 1):
            dot = f32(0)
            for i in range(SAMPLES):
                dot += weighted[i] * rows[b, i]
            product = dot - total * means[a] * means[b]
            products[a, b] = product
            products[b, a] = product
    return products


@kernel
def correlated_energy(values: Array, weights: Array) -> float:
    """Return the weighted autocovariance of adjacent samples, summed over the patch.

    Edges have such energy. Noise and quantisation do not.
    """
    mean = f32(0)
    energy = f32(0)
    for i in range(SAMPLES):
        mean += weights[i] * values[i]
    mean /= weights.sum() + f32(1e-6)
    for i in range(SAMPLES - SAMPLE_COLUMNS):
        here = values[i] - mean
        expected = mean + here / f32(6)  # the blur alone correlates neighbours by a sixth
        for neighbour in (i + 1, i + SAMPLE_COLUMNS):
            energy += min(weights[i], weights[neighbour]) * here * (values[neighbour] - expected)
    return float(energy) / 2


@kernel
def box_blur(values: Array) -> None:
    """Average each sample over its 3 x 3 neighbourhood, in place. The padding must be zero."""
    padded = np.zeros(SAMPLES + 2 * SAMPLE_COLUMNS, f32)
    for stride in (1, SAMPLE_COLUMNS):
        for i in range(SAMPLES):
            padded[SAMPLE_COLUMNS + i] = values[i]
        before = padded[SAMPLE_COLUMNS - stride :]
        after = padded[SAMPLE_COLUMNS + stride :]
        for i in range(SAMPLES):
            values[i] = (before[i] + values[i] + after[i]) / f32(3)


@kernel
def centre_mean(values: Array) -> float:
    """Return the mean of the samples under a Gaussian of 5 px around the feature itself."""
    total = f32(0)
    for i in range(SAMPLES):
        total += _CENTRE_WEIGHTS[i] * values[i]
    return float(total / _CENTRE_WEIGHTS.sum())
