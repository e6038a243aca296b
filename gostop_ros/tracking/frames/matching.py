"""Find a feature in a frame by its reference patch, whatever the frame's exposure.

A search by normalised cross-correlation (NCC) gives the whole pixel, and Lucas-Kanade alignment
refines it. Both work on `log_image`s. With T the warped reference, I the frame, p the position
and d an offset in the patch, the alignment minimises

    Σ w(d) (I(p + d + t + A d) - gain T(d) - offset)²

over a shift t, a small 2 x 2 change of warp A, the gain and the offset. The weight w tapers
towards the patch's edge, and is 0 on saturated pixels and outside the frame. A has a Gaussian
prior around 0.
"""

import math

import cv2
import numpy as np
from numpy import float32 as f32

from gostop_ros.core.intensity import log_intensity
from gostop_ros.core.kernels import Record, kernel
from gostop_ros.core.records import Array
from gostop_ros.core.small_matrices import largest_sigma, sweep, times_inverse

REFERENCE_PX = 81
_REFERENCE_CENTRE = REFERENCE_PX // 2
_RADIUS_PX = 10  # of the patch that is matched
_SIDE_PX = 2 * _RADIUS_PX + 1
_SAME_PEAK_PX = 3

_LOG_OFFSET = 24
_SATURATED = math.log(245 + _LOG_OFFSET)
_TYPICAL_LOG_INTENSITY = 4  # subtracted, so that float32 sums keep their precision

_WARP_SIGMA = 0.03  # of the prior on each entry of A
_MOST_ITERATIONS = 10
_CONVERGED_PX = 0.02
_LEAST_NCC = 0.3  # below this the alignment gives up
_PIXELS_PER_SAMPLE = 8  # neighbouring pixels are far from independent

# The columns of the regression: six for (tx, ty, A00, A01, A10, A11), then T, a constant, and I.
_MOTION_TERMS = 6
_PATCH = 6
_CONSTANT = 7
_FRAME = 8
_TERMS = 9


def log_image(grey: Array) -> Array:
    """Return the blurred log intensity of an 8-bit frame, to cut references from or to search."""
    return cv2.GaussianBlur(log_intensity(grey, _LOG_OFFSET), (0, 0), 0.7)


def cut_reference(image: Array, xy: Array) -> Array:
    """Return the (REFERENCE_PX, REFERENCE_PX) reference around a point of a `log_image`."""
    return cv2.getRectSubPix(image, (REFERENCE_PX, REFERENCE_PX), xy.tolist())


def locate(
    image: Array, reference: Array, estimate: Record, reach_px: int, least_margin: float
) -> float:
    """Find a reference near an expected pose.

    Args:
        image: The `log_image` to search.
        reference: From `cut_reference`.
        estimate: An `ESTIMATE` with the expected position and warp. They and `sigma_px` are
            overwritten with the match's.
        reach_px: How far to search along each axis. Refinement may go a little further.
        least_margin: By how much the best NCC must exceed that of any other peak.

    Returns:
        The match's NCC, or 0 if it is ambiguous or its refinement fails.
    """
    patch = warped(reference, estimate["warp"])
    expected_xy = np.array([estimate["x"], estimate["y"]])
    best_xy, best_ncc, second_ncc = search(image, patch, expected_xy, reach_px)
    estimate["x"], estimate["y"] = best_xy
    if best_ncc - second_ncc >= least_margin:
        return refine(image, patch, estimate)
    return 0.0


@kernel
def _bilinear(image: Array, x: float, y: float) -> float:
    """Return the image's value at a point, which is first clamped to the image."""
    x = min(x, image.shape[1] - 1.001) if x > 0 else 0.0  # a NaN becomes 0 too
    y = min(y, image.shape[0] - 1.001) if y > 0 else 0.0
    column = int(x)
    row = int(y)
    upper = image[row, column] + (x - column) * (image[row, column + 1] - image[row, column])
    lower = image[row + 1, column]
    lower += (x - column) * (image[row + 1, column + 1] - lower)
    return float(upper + (y - row) * (lower - upper))


@kernel
def warped(reference: Array, warp: Array) -> Array:
    """Return the patch T(d) = reference(centre + warp⁻¹ d), for a (2, 2) warp.

    Its shape is (23, 23), which includes a border of one pixel for the gradients.
    """
    a, b, c, d = times_inverse(np.eye(2), warp)
    patch = np.empty((_SIDE_PX + 2, _SIDE_PX + 2), f32)
    for row in range(len(patch)):
        for column in range(len(patch)):
            dx = column - _RADIUS_PX - 1
            dy = row - _RADIUS_PX - 1
            patch[row, column] = _bilinear(
                reference, _REFERENCE_CENTRE + a * dx + b * dy, _REFERENCE_CENTRE + c * dx + d * dy
            )
    return patch


def search(image: Array, patch: Array, xy: Array, reach_px: int) -> tuple[Array, float, float]:
    """Return the best whole-pixel position near `xy`, its NCC, and the best NCC away from it."""
    side_px = 2 * reach_px + _SIDE_PX
    centre = np.rint(xy)
    region = cv2.getRectSubPix(image, (side_px, side_px), centre.tolist())
    ncc = cv2.matchTemplate(region, patch[1:-1, 1:-1], cv2.TM_CCOEFF_NORMED)
    _, best_ncc, _, peak = cv2.minMaxLoc(ncc)
    cv2.circle(ncc, peak, _SAME_PEAK_PX, color=(-1,), thickness=cv2.FILLED)
    return centre + np.array(peak) - reach_px, best_ncc, float(ncc.max())


def nearest_look_alike_px(reference: Array, least_ncc: float) -> float:
    """Return the distance from a reference's centre to the nearest other place that matches it.

    It is infinite if no place in the reference has an NCC above `least_ncc`.
    """
    patch = warped(reference, np.eye(2))[1:-1, 1:-1]
    ncc = cv2.matchTemplate(reference, patch, cv2.TM_CCOEFF_NORMED)
    offsets = np.argwhere(ncc > least_ncc) - len(ncc) // 2
    distances_px = np.hypot(*offsets.T)
    return float(distances_px[distances_px > _SAME_PEAK_PX].min(initial=np.inf))


@kernel
def _gram_matrix(image: Array, patch: Array, estimate: Record, motion: Array) -> Array:
    """Return the (9, 9) weighted products of the regression's columns, at the (6,) `motion`."""
    terms = np.empty((_TERMS, _SIDE_PX**2), f32)
    weights = np.empty(_SIDE_PX**2, f32)
    height, width = image.shape
    for i in range(_SIDE_PX**2):
        row = i // _SIDE_PX + 1
        column = i % _SIDE_PX + 1
        dx = column - _RADIUS_PX - 1
        dy = row - _RADIUS_PX - 1
        x = estimate.x + dx + motion[0] + motion[2] * dx + motion[3] * dy
        y = estimate.y + dy + motion[1] + motion[4] * dx + motion[5] * dy
        # Minus the patch's gradient: how it changes when it is shifted.
        by_x = (patch[row, column - 1] - patch[row, column + 1]) / 2
        by_y = (patch[row - 1, column] - patch[row + 1, column]) / 2
        terms[0, i] = by_x
        terms[1, i] = by_y
        terms[2, i] = by_x * dx
        terms[3, i] = by_x * dy
        terms[4, i] = by_y * dx
        terms[5, i] = by_y * dy
        observed = _bilinear(image, x, y)
        terms[_PATCH, i] = patch[row, column] - _TYPICAL_LOG_INTENSITY
        terms[_CONSTANT, i] = 1
        terms[_FRAME, i] = observed - _TYPICAL_LOG_INTENSITY
        usable = 0 <= x <= width - 1 and 0 <= y <= height - 1
        usable &= max(observed, patch[row, column]) < _SATURATED
        weights[i] = usable * max(1.1 - (dx * dx + dy * dy) / _RADIUS_PX**2 / 1.5, 0)
    products = np.empty((_TERMS, _TERMS))
    for a in range(_TERMS):
        for b in range(a + 1):
            dot = f32(0)
            for i in range(_SIDE_PX**2):
                dot += weights[i] * terms[a, i] * terms[b, i]
            products[a, b] = dot
            products[b, a] = dot
    return products


@kernel
def refine(image: Array, patch: Array, estimate: Record) -> float:
    """Align a `warped` patch by Lucas-Kanade, and update an `ESTIMATE`'s pose and `sigma_px`.

    Returns:
        The NCC at the new pose, or 0 if the alignment failed, which leaves the pose as it was.
    """
    motion = np.zeros(_MOTION_TERMS)
    for _ in range(_MOST_ITERATIONS):
        system = _gram_matrix(image, patch, estimate, motion)
        count = system[_CONSTANT, _CONSTANT] + 1e-6
        patch_energy = system[_PATCH, _PATCH] - system[_PATCH, _CONSTANT] ** 2 / count
        frame_energy = system[_FRAME, _FRAME] - system[_FRAME, _CONSTANT] ** 2 / count
        cross = (
            system[_PATCH, _FRAME] - system[_PATCH, _CONSTANT] * system[_FRAME, _CONSTANT] / count
        )
        ncc = cross / math.sqrt(max(patch_energy * frame_energy, 1e-9))
        gain = cross / max(patch_energy, 1e-9)
        if not (ncc > _LEAST_NCC and count > _SIDE_PX**2 / 5):
            return 0.0
        variance = _PIXELS_PER_SAMPLE * max(frame_energy * (1 - ncc**2) / count, 1e-5) / gain**2
        for term in range(2, _MOTION_TERMS):  # the prior on A
            system[term, term] += variance / _WARP_SIGMA**2
            system[term, _FRAME] -= gain * variance / _WARP_SIGMA**2 * motion[term]
        sweep(system, _FRAME)  # the last column is now the solution, whose motion is times the gain
        motion += system[:_MOTION_TERMS, _FRAME] / gain
        estimate.sigma_px = math.sqrt(variance) * largest_sigma(
            system[0, 0], system[0, 1], system[1, 1]
        )
        if math.hypot(system[0, _FRAME], system[1, _FRAME]) < _CONVERGED_PX * gain:
            estimate.x += motion[0]
            estimate.y += motion[1]
            for j in range(2):  # the warp becomes (I + A) warp
                x = estimate.warp[0, j]
                y = estimate.warp[1, j]
                estimate.warp[0, j] += motion[2] * x + motion[3] * y
                estimate.warp[1, j] += motion[4] * x + motion[5] * y
            return float(ncc)
    return 0.0
