"""A textured table with boxes on it, in perspective, through a lens with no distortion.

The world is the camera's home frame: the table is the plane z = `TABLE_DEPTH_M`.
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
_K = np.array([(300.0, 0, 172.5), (0, 300, 129.5), (0, 0, 1)])
_MATRICES = (_K, np.zeros(5), np.eye(3), _K @ np.eye(3, 4))
CALIBRATION = Calibration(SIZE, "plumb_bob", *(tuple(m.ravel().tolist()) for m in _MATRICES))
_TABLE_PX = 640
_NEAREST_M = 0.02
_SHADES = (0.35, 0.5, 0.65, 0.8, 1.0)  # of a box's sides, and its top

Travel = Callable[[int], Array]  # from a time in µs to how far a box has gone, in metres


@dataclass(frozen=True)
class Box:
    """Each face is two edges and the corner that they start from, as the columns of a matrix."""

    faces: Array
    texture: Array
    travel: Travel = lambda t_us: np.zeros(3)

    @classmethod
    def of(cls, top_centre_m: Array, size_m: Array, turn_rad: float, texture: Array) -> "Box":
        """An upright box."""
        turn = cv2.Rodrigues(np.array([0, 0, turn_rad]))[0]
        across, along, down = (turn * size_m).T
        corner = top_centre_m - (across + along) / 2
        faces = [
            (down, across, corner),
            (down, along, corner + across),
            (down, -across, corner + across + along),
            (down, -along, corner + along),
            (across, along, corner),  # the top comes last, and covers the seams
        ]
        return cls(np.array(faces).transpose(0, 2, 1).copy(), texture)

    def faces_at(self, t_us: int) -> Array:
        """The faces, in the world."""
        faces = self.faces.copy()
        faces[:, :, 2] += self.travel(t_us)
        return faces


def printed_box(rng: np.random.Generator, xy_m: Array, side_m: float, height_m: float) -> Box:
    """A box that stands on the table."""
    depth_m = TABLE_DEPTH_M - height_m
    side_px = round(side_m * _K[0, 0] / depth_m)
    texture = textures.surface(rng, 2 * side_px, varied=False)[:side_px, :side_px].copy()
    size_m = np.array([side_m, side_m, height_m])
    return Box.of(np.append(xy_m, depth_m), size_m, rng.uniform(0, math.pi / 2), texture)


def hand(rng: np.random.Generator, edge_x_px: float, travel: Travel) -> list[Box]:
    """A hand and forearm just below the view, which hide all that is left of a column."""
    depth_m, width_m = 0.16, 0.1
    edge_m = (edge_x_px - _K[0, 2]) / _K[0, 0] * depth_m
    skin = (0.45 * np.exp(0.2 * textures.clouds(rng, 128, 0.7))).astype(np.float32)
    parts = [((-width_m / 2, 0.3), (width_m, 0.3))]
    parts += [((-0.01 - 0.026 * n, 0.12 + 0.005 * abs(n - 1)), (0.02, 0.08)) for n in range(4)]
    boxes = [
        Box.of(np.array([edge_m + x, y, depth_m]), np.array([*size, 0.015]), 0.0, skin)
        for (x, y), size in parts[::-1]
    ]
    return [Box(box.faces, box.texture, travel) for box in boxes]


@kernel
def _paint(image: Array, face: Array, inverse: Array, texture: Array, shade: float) -> None:
    """Lay a face over the image. `face` takes (u, v, 1), from 0 to 1, to homogeneous pixels."""
    left = top = math.inf
    right = bottom = -math.inf
    by_u, by_v, by_w, edges = inverse[0], inverse[1], inverse[2], np.empty((4, 3))
    for n in range(4):
        corner = [face[i, 2] + n % 2 * face[i, 0] + n // 2 * face[i, 1] for i in range(3)]
        if corner[2] < _NEAREST_M:
            return
        left, right = min(left, corner[0] / corner[2]), max(right, corner[0] / corner[2])
        top, bottom = min(top, corner[1] / corner[2]), max(bottom, corner[1] / corner[2])
        line = [by_w[i] - inverse[n % 2, i] if n // 2 else inverse[n, i] for i in range(3)]
        for i in range(3):
            edges[n, i] = line[i] / math.hypot(line[0], line[1])  # gives distances in pixels
    last_row, last_column = texture.shape[0] - 1, texture.shape[1] - 1
    for y in range(max(int(top) - 1, 0), min(int(bottom) + 3, image.shape[0])):
        for x in range(max(int(left) - 1, 0), min(int(right) + 3, image.shape[1])):
            cover = 1.0
            for n in range(4):
                cover = min(cover, edges[n, 0] * x + edges[n, 1] * y + edges[n, 2] + 1)
            if cover <= 0:
                continue
            w = max(by_w[0] * x + by_w[1] * y + by_w[2], 1e-12)
            u = min(max((by_u[0] * x + by_u[1] * y + by_u[2]) / w, 0.0), 0.9999) * last_column
            v = min(max((by_v[0] * x + by_v[1] * y + by_v[2]) / w, 0.0), 0.9999) * last_row
            column, row = int(u), int(v)
            u, v = u - column, v - row
            upper = (1 - u) * texture[row, column] + u * texture[row, column + 1]
            lower = (1 - u) * texture[row + 1, column] + u * texture[row + 1, column + 1]
            image[y, x] += cover * (shade * ((1 - v) * upper + v * lower) - image[y, x])


@dataclass(frozen=True)
class Marks:
    """Points of the scene. `owners` are indices of boxes, or -1 for the table."""

    owners: Array
    places_m: Array  # less their owners' travel


class Tabletop:
    """`boxes` are painted in order, so the nearest come last."""

    def __init__(self, rng: np.random.Generator, box_count: int = 3) -> None:
        self._table = textures.surface(rng, _TABLE_PX, varied=False)
        texel_m = TABLE_DEPTH_M / _K[0, 0]
        corner_m = -texel_m * _TABLE_PX / 2
        self._table_face = np.array(
            [(texel_m, 0, corner_m), (0, texel_m, corner_m), (0, 0, TABLE_DEPTH_M)]
        )
        bearings = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, box_count, endpoint=False)
        self.boxes = [
            printed_box(
                rng,
                rng.uniform(0.8, 1.2) * np.array([0.14 * np.cos(bearing), 0.1 * np.sin(bearing)]),
                rng.uniform(0.07, 0.11),
                height_m,
            )
            for bearing, height_m in zip(
                bearings, np.sort(rng.uniform(0.03, 0.12, box_count)), strict=True
            )
        ]

    def light(self, pose: Array, t_us: int) -> Array:
        """The image from a pose, as float32."""
        table = _seen_from(pose, self._table_face)
        image = cv2.warpPerspective(self._table, table, SIZE, borderMode=cv2.BORDER_REFLECT_101)
        faces = _seen_from(pose, np.concatenate([box.faces_at(t_us) for box in self.boxes]))
        facing = np.flatnonzero(np.linalg.det(faces) > 0)
        for index, inverse in zip(facing.tolist(), np.linalg.inv(faces[facing]), strict=True):
            box, side = divmod(index, len(_SHADES))
            texture = self.boxes[box].texture
            if side < len(_SHADES) - 1:  # a narrow strip, which a slanting view does not alias
                texture = texture[:, :2].copy()
            _paint(image, faces[index], inverse, texture, _SHADES[side])
        return image

    def marks_at(self, xy: Array, pose: Array, t_us: int) -> Marks:
        """The points that some pixels show."""
        pixels = np.column_stack([xy, np.ones(len(xy))]).T
        u, v, w = np.linalg.solve(_seen_from(pose, self._table_face), pixels)
        owners, places_m = np.full(len(xy), -1), (self._table_face @ [u / w, v / w, w / w]).T
        nearness = w
        for owner, box in enumerate(self.boxes):
            for face, seen in zip(box.faces, _seen_from(pose, box.faces_at(t_us)), strict=True):
                u, v, w = np.linalg.solve(seen, pixels)
                hit = (w > nearness) & (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= w)
                owners[hit], nearness[hit] = owner, w[hit]
                places_m[hit] = (face @ np.array([u, v, w])[:, hit] / w[hit]).T
        return Marks(owners, places_m)

    def pixels_of(self, marks: Marks, pose: Array, t_us: int) -> Array:
        """Where points are in the image, be they hidden or outside it."""
        travels_m = np.array([*(box.travel(t_us) for box in self.boxes), np.zeros(3)])
        seen = (marks.places_m + travels_m[marks.owners] - pose[:3, 3]) @ pose[:3, :3] @ _K.T
        return np.asarray(seen[:, :2] / seen[:, 2:])


def _seen_from(pose: Array, faces: Array) -> Array:
    """Faces in the world, as homographies to the image."""
    return np.asarray(_K @ pose[:3, :3].T @ (faces - np.outer(pose[:3, 3], (0, 0, 1))))
