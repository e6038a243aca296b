"""The patch as a grid of samples: what the events measured, and what the template predicts."""

import math

import numpy as np
from numpy import float32 as f32
from numpy import uint32 as u32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.tracking.trackers.align.feature import (
    SAMPLE_COLUMNS,
    SAMPLE_ROWS,
    SAMPLES,
    TEMPLATE_CENTRE,
    TEMPLATE_PX,
    unwarp,
)
from gostop_ros.tracking.windows import PATCH_PX, PATCH_RADIUS_PX

_X = np.tile(2 * np.arange(SAMPLE_COLUMNS, dtype=f32) + 1, SAMPLE_ROWS)
_Y = np.repeat(2 * np.arange(SAMPLE_ROWS, dtype=f32) + 1, SAMPLE_COLUMNS)
_RADIUS_PX2 = (_X - PATCH_RADIUS_PX) ** 2 + (_Y - PATCH_RADIUS_PX) ** 2
_TAPER = (np.maximum(1.05 - _RADIUS_PX2 / 255, 0) * (_X < PATCH_PX)).astype(f32)
_CORE = (np.exp(-_RADIUS_PX2 / 50) * (_X < PATCH_PX)).astype(f32)
_LAST_CELL = TEMPLATE_PX * (TEMPLATE_PX - 1) - 2


@kernel
def measure(window: Record, width: int, height: int, counts: Array, weights: Array) -> None:
    """Blur and sample the window's signed counts. Samples off the sensor get no weight."""
    signed, blurred = window.signed, np.zeros(2 * SAMPLE_COLUMNS + 1, f32)
    for row in range(SAMPLE_ROWS):
        y = 2 * row + 1
        for x in range(2 * SAMPLE_COLUMNS):
            blurred[x] = signed[y - 1, x] + f32(2) * signed[y, x] + signed[y + 1, x]
        for column in range(SAMPLE_COLUMNS):
            x, i = 2 * column + 1, row * SAMPLE_COLUMNS + column
            counts[i] = (blurred[x - 1] + f32(2) * blurred[x] + blurred[x + 1]) / f32(16)
            on_sensor = (0 < window.left + x < width - 1) & (0 < window.top + y < height - 1)
            weights[i] = _TAPER[i] * f32(on_sensor)


@kernel
def look(
    feature: Record,
    window: Record,
    pose: Array,
    tilt: Array,
    gain: float,
    brightness: Array,
    jacobian: Array,
    by_tilt: Array,
    weights: Array,
) -> None:
    """Sample `gain` times the template at a pose, with its derivatives by the pose.

    The derivatives by the tilt are added to `by_tilt`. Samples that the template's frame did
    not show lose their weight.
    """
    left, top, right, bottom = feature.seen[0], feature.seen[1], feature.seen[2], feature.seen[3]
    matrix = unwarp(pose, tilt)
    ux, uy, vx, vy = f32(matrix[0]), f32(matrix[1]), f32(matrix[2]), f32(matrix[3])
    x0, y0, scale = f32(window.left - pose[0]), f32(window.top - pose[1]), f32(gain)
    cells, across, down = np.empty(SAMPLES, u32), np.empty(SAMPLES, f32), np.empty(SAMPLES, f32)
    for i in range(SAMPLES):
        dx, dy = _X[i] + x0, _Y[i] + y0
        u = ux * dx + uy * dy + f32(TEMPLATE_CENTRE)
        v = vx * dx + vy * dy + f32(TEMPLATE_CENTRE)
        seen_u, seen_v = min(max(u, left), right), min(max(v, top), bottom)
        weights[i] *= f32((seen_u == u) & (seen_v == v))
        whole_u, whole_v = np.floor(seen_u), np.floor(seen_v)
        across[i], down[i] = seen_u - whole_u, seen_v - whole_v
        cells[i] = min(u32(whole_v * f32(TEMPLATE_PX) + whole_u), u32(_LAST_CELL))  # NaN too
    # The slopes are interpolated as well. The interpolant's own slopes jump between cells,
    # and the fit would take the jumps for knowledge of the position.
    for channel in range(3):
        plane, out = feature.template[channel], jacobian[channel - 1] if channel else brightness
        for i in range(SAMPLES):
            above, below = cells[i], cells[i] + u32(TEMPLATE_PX)
            upper = plane[above] + across[i] * (plane[above + u32(1)] - plane[above])
            lower = plane[below] + across[i] * (plane[below + u32(1)] - plane[below])
            out[i] = scale * (upper + down[i] * (lower - upper))
    shrink, upright = math.exp(-pose[3]), math.sqrt(1 + tilt[0] ** 2 + tilt[1] ** 2)
    cos, sin = f32(shrink * math.cos(pose[2])), f32(shrink * math.sin(pose[2]))
    a, b = f32(tilt[0] / upright), f32(tilt[1] / upright)
    for i in range(SAMPLES):
        dx, dy, by_u, by_v = _X[i] + x0, _Y[i] + y0, jacobian[0, i], jacobian[1, i]
        by_x, by_y = -ux * by_u - vx * by_v, -uy * by_u - vy * by_v
        jacobian[0, i], jacobian[1, i] = by_x, by_y
        jacobian[2, i], jacobian[3, i] = by_y * dx - by_x * dy, by_x * dx + by_y * dy
        p, q = cos * dx + sin * dy, cos * dy - sin * dx
        outward = by_u * p + by_v * q
        by_tilt[0, i] += a * outward - by_u * p + by_v * q
        by_tilt[1, i] += b * outward - by_u * q - by_v * p


@kernel
def gram(rows: Array, weights: Array) -> Array:
    """Weighted products of the rows, each less its mean: a lamp's flicker is a common offset."""
    products, means = np.empty((len(rows), len(rows))), np.empty(len(rows))
    weighted, total = np.empty(SAMPLES, f32), weights.sum() + 1e-6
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
            products[a, b] = products[b, a] = dot - total * means[a] * means[b]
    return products


@kernel
def shared_energy(values: Array, weights: Array) -> float:
    """The energy that neighbouring samples share. Edges have it; noise and quantisation do not."""
    mean = shared = f32(0)
    for i in range(SAMPLES):
        mean += weights[i] * values[i]
    mean /= weights.sum() + f32(1e-6)
    for i in range(SAMPLES - SAMPLE_COLUMNS):
        here = values[i] - mean
        expected = mean + here / f32(6)  # the blur alone correlates neighbours by a sixth
        for neighbour in (i + 1, i + SAMPLE_COLUMNS):
            shared += min(weights[i], weights[neighbour]) * here * (values[neighbour] - expected)
    return float(shared) / 2


@kernel
def blur(values: Array) -> None:
    """Average each sample with its neighbours, in place. The rows' padding must be zero."""
    padded = np.zeros(SAMPLES + 2 * SAMPLE_COLUMNS, f32)
    for step in (1, SAMPLE_COLUMNS):
        for i in range(SAMPLES):
            padded[SAMPLE_COLUMNS + i] = values[i]
        before, after = padded[SAMPLE_COLUMNS - step :], padded[SAMPLE_COLUMNS + step :]
        for i in range(SAMPLES):
            values[i] = (before[i] + values[i] + after[i]) / f32(3)


@kernel
def core_mean(values: Array) -> float:
    """The mean over the few pixels around the feature itself."""
    total = f32(0)
    for i in range(SAMPLES):
        total += _CORE[i] * values[i]
    return float(total / _CORE.sum())
