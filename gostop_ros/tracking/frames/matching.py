"""Find a feature's reference patch in a frame, whatever the frame's exposure."""

import math

import cv2
import numpy as np
from numpy import float32 as f32

from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import largest_sigma, sweep, times_inverse

REFERENCE_PX = 81
_CENTRE = REFERENCE_PX // 2
_RADIUS_PX = 10
_SIDE_PX = 2 * _RADIUS_PX + 1
_SAME_PEAK_PX = 3
_WARP_SIGMA = 0.03
_MOST_ITERATIONS = 10
_LOG_LEVELS = np.log(np.arange(256, dtype=f32) + 24)
_SATURATED = math.log(245 + 24)


def log_image(grey: Array) -> Array:
    """What references are cut from, and looked for in."""
    return cv2.GaussianBlur(cv2.LUT(grey, _LOG_LEVELS), (0, 0), 0.7)


@kernel
def _at(image: Array, x: float, y: float) -> float:
    x = min(x, image.shape[1] - 1.001) if x > 0 else 0.0  # a NaN too
    y = min(y, image.shape[0] - 1.001) if y > 0 else 0.0
    column, row = int(x), int(y)
    upper = image[row, column] + (x - column) * (image[row, column + 1] - image[row, column])
    lower = image[row + 1, column]
    lower += (x - column) * (image[row + 1, column + 1] - lower)
    return float(upper + (y - row) * (lower - upper))


@kernel
def warped(reference: Array, warp: Array) -> Array:
    """The feature as it looks under a warp, with a border of one pixel."""
    a, b, c, d = times_inverse(np.eye(2), warp)
    patch = np.empty((_SIDE_PX + 2, _SIDE_PX + 2), f32)
    for row in range(len(patch)):
        for column in range(len(patch)):
            dx, dy = column - _RADIUS_PX - 1, row - _RADIUS_PX - 1
            patch[row, column] = _at(
                reference, _CENTRE + a * dx + b * dy, _CENTRE + c * dx + d * dy
            )
    return patch


def search(image: Array, patch: Array, xy: Array, reach_px: int) -> tuple[Array, float, float]:
    """The best whole-pixel place near `xy`, its correlation, and the best other place's."""
    side_px = 2 * reach_px + _SIDE_PX
    centre = np.rint(xy)
    around = cv2.getRectSubPix(image, (side_px, side_px), centre.tolist())
    scores = cv2.matchTemplate(around, patch[1:-1, 1:-1], cv2.TM_CCOEFF_NORMED)
    _, best, _, (x, y) = cv2.minMaxLoc(scores)
    cv2.circle(scores, (x, y), _SAME_PEAK_PX, (-1,), -1)
    return centre + np.array([x, y]) - reach_px, best, float(scores.max())


def look_alike_px(reference: Array, likeness: float) -> float:
    """How near to a feature the first place is that looks as much like it."""
    patch = warped(reference, np.eye(2))[1:-1, 1:-1]
    scores = cv2.matchTemplate(reference, patch, cv2.TM_CCOEFF_NORMED)
    distances_px = np.hypot(*(np.argwhere(scores > likeness) - len(scores) // 2).T)
    return float(distances_px[distances_px > _SAME_PEAK_PX].min(initial=np.inf))


@kernel
def _products(image: Array, patch: Array, estimate: Record, change: Array) -> Array:
    """Weighted products of: the patch's slopes by the six terms of a move, it, one, the frame."""
    rows, weights = np.empty((9, _SIDE_PX**2), f32), np.empty(_SIDE_PX**2, f32)
    height, width = image.shape
    for i in range(_SIDE_PX**2):
        row, column = i // _SIDE_PX + 1, i % _SIDE_PX + 1
        dx, dy = column - _RADIUS_PX - 1, row - _RADIUS_PX - 1
        x = estimate.x + dx + change[0] + change[2] * dx + change[3] * dy
        y = estimate.y + dy + change[1] + change[4] * dx + change[5] * dy
        by_x = (patch[row, column - 1] - patch[row, column + 1]) / 2
        by_y = (patch[row - 1, column] - patch[row + 1, column]) / 2
        rows[0, i], rows[2, i], rows[3, i] = by_x, by_x * dx, by_x * dy
        rows[1, i], rows[4, i], rows[5, i] = by_y, by_y * dx, by_y * dy
        found = _at(image, x, y)
        rows[6, i], rows[7, i], rows[8, i] = patch[row, column] - 4, 1, found - 4
        shown = 0 <= x <= width - 1 and 0 <= y <= height - 1
        shown &= max(found, patch[row, column]) < _SATURATED
        weights[i] = shown * max(1.1 - (dx * dx + dy * dy) / _RADIUS_PX**2 / 1.5, 0)
    products = np.empty((9, 9))
    for a in range(9):
        for b in range(a + 1):
            dot = f32(0)
            for i in range(_SIDE_PX**2):
                dot += weights[i] * rows[a, i] * rows[b, i]
            products[a, b] = products[b, a] = dot
    return products


@kernel
def refine(image: Array, patch: Array, estimate: Record) -> float:
    """Lucas-Kanade from an `ESTIMATE`'s pose, which it updates. Return the correlation there."""
    change, likeness = np.zeros(6), 0.0
    for _ in range(_MOST_ITERATIONS):
        system = _products(image, patch, estimate, change)
        count = system[7, 7] + 1e-6
        own = system[6, 6] - system[6, 7] ** 2 / count
        found = system[8, 8] - system[8, 7] ** 2 / count
        shared = system[6, 8] - system[6, 7] * system[8, 7] / count
        likeness, gain = shared / math.sqrt(max(own * found, 1e-9)), shared / max(own, 1e-9)
        if not (likeness > 0.3 and count > _SIDE_PX**2 / 5):
            return 0.0
        # Neighbouring pixels are far from independent.
        variance = 8 * max(found * (1 - likeness**2) / count, 1e-5) / gain**2
        for term in range(2, 6):
            system[term, term] += variance / _WARP_SIGMA**2
            system[term, 8] -= gain * variance / _WARP_SIGMA**2 * change[term]
        sweep(system, 8)
        change += system[:6, 8] / gain
        estimate.sigma_px = math.sqrt(variance) * largest_sigma(
            system[0, 0], system[0, 1], system[1, 1]
        )
        if math.hypot(system[0, 8], system[1, 8]) < 0.02 * gain:
            estimate.x, estimate.y = estimate.x + change[0], estimate.y + change[1]
            for j in range(2):
                x, y = estimate.warp[0, j], estimate.warp[1, j]
                estimate.warp[0, j] += change[2] * x + change[3] * y
                estimate.warp[1, j] += change[4] * x + change[5] * y
            return float(likeness)
    return 0.0
