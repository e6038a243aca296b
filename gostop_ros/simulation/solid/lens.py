"""A pinhole camera with one term of radial distortion. Axes: x right, y down, z forward."""

from typing import NamedTuple

import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array

_MAX_RADIUS2 = 1.0  # beyond it the distortion is held, so that far points do not fold back
NEAREST_DEPTH_M = 0.02


class Lens(NamedTuple):
    """pixel = centre + focal * p * (1 + k1 |p|²), where p = (x / z, y / z)."""

    focal_px: float
    centre_x_px: float
    centre_y_px: float
    k1: float

    def rays(self, pixels: Array) -> Array:
        """Return the points at depth 1, (..., 3), that pixels (..., 2) see."""
        distorted = (pixels - np.array([self.centre_x_px, self.centre_y_px])) / self.focal_px
        plane = distorted
        for _ in range(10):
            radius2 = plane[..., :1] ** 2 + plane[..., 1:] ** 2
            plane = distorted / (1 + self.k1 * np.minimum(radius2, _MAX_RADIUS2))
        return np.concatenate([plane, np.ones_like(plane[..., :1])], axis=-1)


@kernel
def project(lens: Lens, x: float, y: float, z: float) -> tuple[float, float]:
    """Return the pixel of a point in the camera's frame."""
    x /= max(z, NEAREST_DEPTH_M)
    y /= max(z, NEAREST_DEPTH_M)
    scale = lens.focal_px * (1 + lens.k1 * min(x * x + y * y, _MAX_RADIUS2))
    return scale * x + lens.centre_x_px, scale * y + lens.centre_y_px


@kernel
def follow(lens: Lens, poses: Array, points: Array) -> Array:
    """Return the pixels, (N, S, 2), of a body's points, (N, 3), at its poses, (S, 3, 4)."""
    pixels = np.empty((len(points), len(poses), 2))
    for index in range(len(points)):
        x, y, z = points[index]
        for step in range(len(poses)):
            pixels[index, step, 0], pixels[index, step, 1] = project(
                lens,
                poses[step, 0, 0] * x
                + poses[step, 0, 1] * y
                + poses[step, 0, 2] * z
                + poses[step, 0, 3],
                poses[step, 1, 0] * x
                + poses[step, 1, 1] * y
                + poses[step, 1, 2] * z
                + poses[step, 1, 3],
                poses[step, 2, 0] * x
                + poses[step, 2, 1] * y
                + poses[step, 2, 2] * z
                + poses[step, 2, 3],
            )
    return pixels
