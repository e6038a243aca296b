"""The geometry of an object: a plane, seen through a homography.

A point's *anchor* is its place (u, v) on the plane, in which the outline is the square from -1 to
1. The homography H takes (u, v, 1) to normalised image coordinates.

A *rigid* plane has a known half size (a, b) in metres, and H = [a r1, b r2, t] for its pose (R, t).
A step of it is a translation and a rotation vector, in the camera's axes. Any other plane has the
half size (0, 0), and a step of it is H exp(Σ step_k G_k), for the eight generators below.
"""

import math

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array

HalfSize = tuple[float, float]

NO_SIZE = (0.0, 0.0)
CORNERS = np.array([[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]])
_GENERATORS = np.array(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],  # shifts
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],  # turn
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],  # scale
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],  # stretch and shear
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],  # perspective
        [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
    ],
    float,
)
_SERIES_TERMS = 10
_WANDER_PER_ROOT_S = 0.7  # typical steps
_NEAREST_SHARE = 0.7  # of the centre's depth, by which a corner may be nearer


@kernel
def freedoms(half_size: HalfSize) -> int:
    """Return the length of a step."""
    return 6 if half_size[0] else 8


@kernel
def _product(left: Array, right: Array) -> Array:
    result = np.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            for k in range(3):
                result[i, j] += left[i, k] * right[k, j]
    return result


@kernel
def _skew(x: float, y: float, z: float) -> Array:
    return np.array(((0.0, -z, y), (z, 0.0, -x), (-y, x, 0.0)))


@kernel
def _exponential(matrix: Array) -> Array:
    result = np.eye(3)
    for term in range(_SERIES_TERMS, 0, -1):
        result = _product(matrix, result)
        for i in range(3):
            for j in range(3):
                result[i, j] = result[i, j] / term + (i == j)
    return result


@kernel
def stepped(homography: Array, half_size: HalfSize, step: Array) -> Array:
    """Return a homography after a step."""
    if half_size[0]:
        result = _product(_exponential(_skew(step[3], step[4], step[5])), homography)
        for i in range(3):
            result[i, 2] = homography[i, 2] + step[i]
        return result
    generator = np.zeros((3, 3))
    for k in range(8):
        for i in range(3):
            for j in range(3):
                generator[i, j] += step[k] * _GENERATORS[k, i, j]
    result = _product(homography, _exponential(generator))
    result /= result[2, 2]
    return result


@kernel
def project(homography: Array, u: float, v: float) -> tuple[float, float, float]:
    """Return an anchor's normalised x and y, and its depth."""
    h = homography
    depth = h[2, 0] * u + h[2, 1] * v + h[2, 2]
    x = (h[0, 0] * u + h[0, 1] * v + h[0, 2]) / depth
    y = (h[1, 0] * u + h[1, 1] * v + h[1, 2]) / depth
    return x, y, depth


@kernel
def projected(homography: Array, points: Array) -> Array:
    """Return (n, 2) points after a homography."""
    result = np.empty((len(points), 2))
    for index in range(len(points)):
        result[index, 0], result[index, 1], _ = project(
            homography, points[index, 0], points[index, 1]
        )
    return result


@kernel
def jacobians(homography: Array, half_size: HalfSize, anchors: Array) -> Array:
    """Return the derivatives of (n, 2) anchors' projections by a step: (n, 2, freedoms)."""
    result = np.empty((len(anchors), 2, freedoms(half_size)))
    for k in range(freedoms(half_size)):
        if not half_size[0]:
            change = _product(homography, _GENERATORS[k])
        else:
            change = _product(_skew(1.0 * (k == 3), 1.0 * (k == 4), 1.0 * (k == 5)), homography)
            for i in range(3):
                change[i, 2] = i == k
        for index in range(len(anchors)):
            u = anchors[index, 0]
            v = anchors[index, 1]
            x, y, depth = project(homography, u, v)
            dx = change[0, 0] * u + change[0, 1] * v + change[0, 2]
            dy = change[1, 0] * u + change[1, 1] * v + change[1, 2]
            dz = change[2, 0] * u + change[2, 1] * v + change[2, 2]
            result[index, 0, k] = (dx - x * dz) / depth
            result[index, 1, k] = (dy - y * dz) / depth
    return result


@kernel
def typical_step(homography: Array, half_size: HalfSize) -> Array:
    """Return the size of each part of a step, in a move by about the object's own half size."""
    if not half_size[0]:
        return np.array((1.0, 1.0, 1.0, 0.3, 0.15, 0.15, 0.04, 0.04))
    radius_m = math.sqrt(half_size[0] * half_size[1])
    depth_m = 0.3 * homography[2, 2]
    return np.array((radius_m, radius_m, depth_m, 0.5, 0.5, 1.0))


@kernel
def wander(homography: Array, half_size: HalfSize, elapsed_s: float) -> Array:
    """Return the covariance of the step by which an object leaves its prediction in some time."""
    return np.diag(elapsed_s * (_WANDER_PER_ROOT_S * typical_step(homography, half_size)) ** 2)


@kernel
def advanced(homography: Array, half_size: HalfSize, step: Array) -> Array:
    """Like `stepped`, for a prediction. It is cut to a typical step, and keeps the face in view."""
    largest = np.abs(step / typical_step(homography, half_size)).max()
    result = stepped(homography, half_size, step / max(largest, 1.0))
    return result if is_plausible(result) else homography


@kernel
def corner_velocities(homography: Array, half_size: HalfSize, velocity: Array) -> Array:
    """Return the corners' (4, 2) normalised velocities, for a step per second."""
    derivatives = jacobians(homography, half_size, CORNERS)
    result = np.zeros((4, 2))
    for corner in range(4):
        for axis in range(2):
            for k, speed in enumerate(velocity):
                result[corner, axis] += derivatives[corner, axis, k] * speed
    return result


@kernel
def is_plausible(homography: Array) -> bool:
    """Return whether all of a plane's outline lies in front of the camera, and shows its face."""
    h = homography
    determinant = 0.0
    for i in range(3):
        j = (i + 1) % 3
        k = (i + 2) % 3
        determinant += h[0, i] * (h[1, j] * h[2, k] - h[1, k] * h[2, j])
    return bool(determinant > 0 and _NEAREST_SHARE * h[2, 2] > abs(h[2, 0]) + abs(h[2, 1]))
