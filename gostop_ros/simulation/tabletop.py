"""A textured table with boxes on it, in perspective, through a lens with no distortion.

The world is the camera's home frame: the table is the plane z = `TABLE_DEPTH_M`. A face is a 3 x 3
matrix whose columns are two edges and the corner that they start from. So it maps (u, v, 1) to a
point of the world, where u and v run from 0 to 1 along the edges.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from gostop_ros.core.kernels import kernel
from gostop_ros.core.records import Array
from gostop_ros.simulation import textures
from gostop_ros.streams.calibration.intrinsics import Calibration

TABLE_DEPTH_M = 0.5
SIZE = (346, 260)
_FOCAL_LENGTH_PX = 300.0
_CAMERA_MATRIX = np.array([(_FOCAL_LENGTH_PX, 0, 172.5), (0, _FOCAL_LENGTH_PX, 129.5), (0, 0, 1)])
CALIBRATION = Calibration(
    SIZE,
    "plumb_bob",
    k=tuple(_CAMERA_MATRIX.ravel().tolist()),
    d=(0.0, 0.0, 0.0, 0.0, 0.0),
    r=tuple(np.eye(3).ravel().tolist()),
    p=tuple((_CAMERA_MATRIX @ np.eye(3, 4)).ravel().tolist()),
)
_TABLE_SIDE_PX = 640
_MIN_DEPTH_M = 0.02  # a face with a nearer corner is not drawn
_FACE_SHADES = (0.35, 0.5, 0.65, 0.8, 1.0)  # of a box's four sides, and its top
_TOP_FACE = 4
_ON_TABLE = -1

Trajectory = Callable[[int], Array]  # from a time in µs to a (3,) offset in metres


def _stationary(t_us: int) -> Array:
    return np.zeros(3)


@dataclass(frozen=True)
class Box:
    """A textured box, which may slide about.

    Attributes:
        faces: (5, 3, 3) its four sides and then its top, before the trajectory's offset.
        texture: The reflectance of its top.
        trajectory: Its offset at any time.
    """

    faces: Array
    texture: Array
    trajectory: Trajectory = _stationary

    def faces_at(self, t_us: int) -> Array:
        """Return the faces at a time: (5, 3, 3)."""
        faces = self.faces.copy()
        faces[:, :, 2] += self.trajectory(t_us)
        return faces


def _upright_faces(top_centre_m: Array, size_m: Array, yaw_rad: float) -> Array:
    """Return the (5, 3, 3) faces of an upright box."""
    rotation = cv2.Rodrigues(np.array([0, 0, yaw_rad]))[0]
    across, along, down = (rotation * size_m).T
    corner = top_centre_m - (across + along) / 2
    faces = [
        (down, across, corner),
        (down, along, corner + across),
        (down, -across, corner + across + along),
        (down, -along, corner + along),
        (across, along, corner),  # the top is drawn last, and covers the seams
    ]
    return np.array(faces).transpose(0, 2, 1).copy()


def printed_box(
    rng: np.random.Generator,
    xy_m: Array,
    side_m: float,
    height_m: float,
    yaw_rad: float | None = None,
) -> Box:
    """Return a square box with a printed top, on the table. By default its yaw is random."""
    depth_m = TABLE_DEPTH_M - height_m
    side_px = round(side_m * _FOCAL_LENGTH_PX / depth_m)
    texture = textures.surface(rng, 2 * side_px, varied=False)[:side_px, :side_px].copy()
    size_m = np.array([side_m, side_m, height_m])
    if yaw_rad is None:
        yaw_rad = rng.uniform(0, math.pi / 2)
    return Box(_upright_faces(np.append(xy_m, depth_m), size_m, yaw_rad), texture)


def hand(rng: np.random.Generator, edge_x_px: float, trajectory: Trajectory) -> list[Box]:
    """Return the boxes of a hand and forearm, which start just below the view from home.

    When the trajectory moves them up, they hide what is left of the image column `edge_x_px`.
    """
    depth_m = 0.16
    edge_x_m = (edge_x_px - _CAMERA_MATRIX[0, 2]) / _FOCAL_LENGTH_PX * depth_m
    skin = (0.45 * np.exp(0.2 * textures.fractal_noise(rng, 128, 0.7))).astype(np.float32)

    def slab(x_m: float, y_m: float, width_m: float, length_m: float) -> Box:
        top_centre_m = np.array([edge_x_m + x_m, y_m, depth_m])
        size_m = np.array([width_m, length_m, 0.015])
        return Box(_upright_faces(top_centre_m, size_m, 0.0), skin, trajectory)

    boxes = []
    for finger in (3, 2, 1, 0):
        x_m = -0.01 - 0.026 * finger
        y_m = 0.12 + 0.005 * abs(finger - 1)  # finger 1 reaches farthest
        boxes.append(slab(x_m, y_m, width_m=0.02, length_m=0.08))
    boxes.append(slab(-0.05, 0.3, width_m=0.1, length_m=0.3))  # the palm and forearm
    return boxes


@kernel
def _draw_face(
    image: Array, homography: Array, inverse: Array, texture: Array, shade: float
) -> None:
    """Draw a textured face over the image, with anti-aliased edges.

    `homography` maps the face's (u, v, 1) to homogeneous pixels, and `inverse` is its inverse.
    """
    left = math.inf
    top = math.inf
    right = -math.inf
    bottom = -math.inf
    for corner_u, corner_v in ((0, 0), (1, 0), (0, 1), (1, 1)):
        corner = homography[:, 2] + corner_u * homography[:, 0] + corner_v * homography[:, 1]
        if corner[2] < _MIN_DEPTH_M:
            return
        left = min(left, corner[0] / corner[2])
        right = max(right, corner[0] / corner[2])
        top = min(top, corner[1] / corner[2])
        bottom = max(bottom, corner[1] / corner[2])

    # Each row of the inverse maps a pixel (x, y, 1) to one of the homogeneous u, v and w.
    to_u = inverse[0]
    to_v = inverse[1]
    to_w = inverse[2]
    # The lines u = 0, v = 0, u = w and v = w, scaled to give the distance inside them, in pixels.
    edges = np.empty((4, 3))
    for n in range(4):
        line = [inverse[n, i] if n < 2 else to_w[i] - inverse[n - 2, i] for i in range(3)]
        for i in range(3):
            edges[n, i] = line[i] / math.hypot(line[0], line[1])

    last_row = texture.shape[0] - 1
    last_column = texture.shape[1] - 1
    for y in range(max(int(top) - 1, 0), min(int(bottom) + 3, image.shape[0])):
        for x in range(max(int(left) - 1, 0), min(int(right) + 3, image.shape[1])):
            coverage = 1.0
            for n in range(4):
                coverage = min(coverage, edges[n, 0] * x + edges[n, 1] * y + edges[n, 2] + 1)
            if coverage <= 0:
                continue
            w = max(to_w[0] * x + to_w[1] * y + to_w[2], 1e-12)
            u = min(max((to_u[0] * x + to_u[1] * y + to_u[2]) / w, 0.0), 0.9999) * last_column
            v = min(max((to_v[0] * x + to_v[1] * y + to_v[2]) / w, 0.0), 0.9999) * last_row
            # Sample the texture bilinearly.
            column = int(u)
            row = int(v)
            du = u - column
            dv = v - row
            upper = (1 - du) * texture[row, column] + du * texture[row, column + 1]
            lower = (1 - du) * texture[row + 1, column] + du * texture[row + 1, column + 1]
            image[y, x] += coverage * (shade * ((1 - dv) * upper + dv * lower) - image[y, x])


@dataclass(frozen=True)
class ScenePoints:
    """Points that are fixed to the scene's surfaces.

    Attributes:
        box_indices: (N,) the box that each is on, or -1 for the table.
        positions_m: (N, 3) in the world, before the offset of the box's trajectory.
    """

    box_indices: Array
    positions_m: Array


class Tabletop:
    """A table with printed boxes in a ring about the middle of the view.

    Attributes:
        boxes: They are drawn in this order, so the nearest must come last.
    """

    def __init__(self, rng: np.random.Generator, box_count: int = 3) -> None:
        self._table_texture = textures.surface(rng, _TABLE_SIDE_PX, varied=False)
        # Unlike a box's face, the table's takes u and v in texels. From home, a texel is a pixel.
        texel_m = TABLE_DEPTH_M / _FOCAL_LENGTH_PX
        corner_m = -texel_m * _TABLE_SIDE_PX / 2
        self._table_face = np.array(
            [(texel_m, 0, corner_m), (0, texel_m, corner_m), (0, 0, TABLE_DEPTH_M)]
        )

        bearings = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, box_count, endpoint=False)
        heights_m = np.sort(rng.uniform(0.03, 0.12, box_count))
        self.boxes: list[Box] = []
        for bearing, height_m in zip(bearings, heights_m, strict=True):
            on_ring_m = np.array([0.14 * np.cos(bearing), 0.1 * np.sin(bearing)])
            xy_m = rng.uniform(0.8, 1.2) * on_ring_m
            side_m = rng.uniform(0.07, 0.11)
            self.boxes.append(printed_box(rng, xy_m, side_m, height_m))

    def light(self, pose: Array, t_us: int) -> Array:
        """Return the image from a camera pose: (height, width) float32."""
        image = cv2.warpPerspective(
            self._table_texture,
            _homographies(pose, self._table_face),
            SIZE,
            borderMode=cv2.BORDER_REFLECT_101,
        )
        faces = np.concatenate([box.faces_at(t_us) for box in self.boxes])
        homographies = _homographies(pose, faces)
        front_facing = np.flatnonzero(np.linalg.det(homographies) > 0)
        inverses = np.linalg.inv(homographies[front_facing])
        for index, inverse in zip(front_facing.tolist(), inverses, strict=True):
            box_index, face_index = divmod(index, len(_FACE_SHADES))
            texture = self.boxes[box_index].texture
            if face_index != _TOP_FACE:
                texture = texture[:, :2].copy()  # a narrow strip does not alias in a slanting view
            _draw_face(image, homographies[index], inverse, texture, _FACE_SHADES[face_index])
        return image

    def back_project(self, xy: Array, pose: Array, t_us: int) -> ScenePoints:
        """Return the points of the scene that (N, 2) pixels show from a camera pose."""
        pixels = np.column_stack([xy, np.ones(len(xy))]).T
        # A pixel's ray meets a face's plane at (u / w, v / w), and w is the inverse of its depth.
        u, v, w = np.linalg.solve(_homographies(pose, self._table_face), pixels)
        box_indices = np.full(len(xy), _ON_TABLE)
        positions_m = (self._table_face @ [u / w, v / w, np.ones(len(xy))]).T
        nearest_w = w
        for box_index, box in enumerate(self.boxes):
            homographies = _homographies(pose, box.faces_at(t_us))
            for face, homography in zip(box.faces, homographies, strict=True):
                u, v, w = np.linalg.solve(homography, pixels)
                hit = (w > nearest_w) & (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= w)
                box_indices[hit] = box_index
                nearest_w[hit] = w[hit]
                positions_m[hit] = (face @ np.array([u, v, w])[:, hit] / w[hit]).T
        return ScenePoints(box_indices, positions_m)

    def project(self, points: ScenePoints, pose: Array, t_us: int) -> Array:
        """Return the (N, 2) pixels of points, even if they are hidden or outside the image."""
        offsets_m = [box.trajectory(t_us) for box in self.boxes]
        offsets_m.append(np.zeros(3))  # the table's, which the index -1 selects
        in_world = points.positions_m + np.array(offsets_m)[points.box_indices]
        in_camera = (in_world - pose[:3, 3]) @ pose[:3, :3]
        homogeneous = in_camera @ _CAMERA_MATRIX.T
        return np.asarray(homogeneous[:, :2] / homogeneous[:, 2:])


def _homographies(pose: Array, faces: Array) -> Array:
    """Return K R^T (face - [0 0 t]) for (..., 3, 3) faces: the maps from (u, v, 1) to pixels."""
    from_camera = faces - np.outer(pose[:3, 3], (0, 0, 1))
    return np.asarray(_CAMERA_MATRIX @ pose[:3, :3].T @ from_camera)
