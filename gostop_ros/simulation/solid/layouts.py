"""What stands in a solid scene, and how it and the camera move.

The world's frame is the camera's at rest. Sizes and places are drawn in pixels of that view, so
that a layout suits a sensor of any size.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation.motion import log_uniform
from gostop_ros.simulation.solid import paths, shapes
from gostop_ros.simulation.solid.lens import Lens
from gostop_ros.simulation.solid.materials import Materials
from gostop_ros.simulation.solid.shapes import Shape

_WALL_MARGIN_PX = 300
_SUBJECT_DEPTH_M = 0.7


@dataclass(frozen=True)
class Body:
    """A shape, the size of its texel, and its path in the world: (1 or steps, 4, 4)."""

    shape: Shape
    texel_m: float
    path: Array
    shadow_opacity: float = 0.0


class Layout:
    """Collects bodies, from the farthest to the nearest, and the camera's path."""

    def __init__(
        self,
        rng: np.random.Generator,
        materials: Materials,
        lens: Lens,
        size: tuple[int, int],
        steps: int,
    ) -> None:
        self.bodies: list[Body] = []
        self.camera = np.eye(4)[None]
        self._rng = rng
        self._materials = materials
        self._lens = lens
        self._size = np.array(size)
        self._side_px = min(size)
        self._steps = steps
        self._shadow_offset_px = rng.normal(0, 14, 2)
        self._shadow_opacity = rng.uniform(0.2, 0.6) * (rng.random() < 0.4)

    def parallax(self) -> None:
        """Still objects at several depths, and a camera that moves around them."""
        rng = self._rng
        self._add_wall(log_uniform(rng, 0.95, 2.5))
        count = rng.integers(2, 5) + self._size.prod() // 20_000
        for depth_m in np.sort(rng.uniform(0.5, 0.9, count))[::-1]:
            tilt = orientation_within(rng, (0.6, 0.9, 0.5))
            self._add(self._any_shape(), depth_m, self._place(depth_m, 0.9) @ tilt)
        self._move_camera(log_uniform(rng, 0.15, 1.6), orbit_rad=rng.uniform(0.1, 0.45))

    def poster(self) -> None:
        """One wall, seen by a camera that may whip about or close in."""
        self._add_wall(_SUBJECT_DEPTH_M)
        self._move_camera(log_uniform(self._rng, 0.045, 1.2), orbit_rad=0.6 * self._rng.random())

    def rotor(self) -> None:
        """A wheel that spins on a pole, in front of clutter."""
        rng = self._rng
        self._add_backdrop()
        radius_px = self._side_px * rng.uniform(0.22, 0.42)
        hub = self._place(_SUBJECT_DEPTH_M, 0.2) @ self._wander(0.08, (0, 0, 0), 0.7)
        pole = shapes.rod(self._materials, rng.uniform(1.5, 4), radius_px, plain_chance=1)
        self._add(pole, _SUBJECT_DEPTH_M, hub @ paths.translation((0, self._metres(radius_px), 0)))
        angles = paths.spin(rng, self._steps, log_uniform(rng, 150, 2200) / radius_px)
        path = hub @ orientation_within(rng, (0.5, 0.75, 0)) @ paths.rotation(2, angles)
        self._add(shapes.rotor(rng, self._materials, radius_px), _SUBJECT_DEPTH_M, path)

    def linkage(self) -> None:
        """A chain of thin links with joints, like a robot arm, in front of clutter."""
        rng = self._rng
        self._add_backdrop()
        link_count = rng.integers(2, 5)
        reach = np.array([0.7, *rng.uniform(0.4, 1.1, link_count), 0.8])
        angles = paths.stop_and_go(rng, self._steps, reach, log_uniform(rng, 0.2, 1))
        joint = self._place(_SUBJECT_DEPTH_M, 0.2) @ paths.rotation(2, rng.uniform(0, 2 * np.pi))
        joint = joint @ paths.translation((0, self._metres(0.4 * self._side_px), 0))
        joint = joint @ paths.rotation(1, angles[:, 0])
        length_px = self._side_px * rng.uniform(0.14, 0.22)
        width_px = rng.uniform(5, 13)
        for link in range(link_count):
            joint = joint @ paths.rotation(2, angles[:, 1 + link] + rng.uniform(-0.7, 0.7))
            if link == link_count - 1:
                joint = joint @ paths.rotation(1, angles[:, -1])
            along = paths.translation((0, -self._metres(length_px), 0))
            half = np.array([width_px, length_px, width_px * rng.uniform(0.6, 1.2)])
            self._add(shapes.box(rng, self._materials, half, 0.85), _SUBJECT_DEPTH_M, joint @ along)
            if rng.random() < 0.6:
                motor = shapes.rod(self._materials, 1.3 * width_px, 1.3 * width_px, plain_chance=1)
                self._add(motor, _SUBJECT_DEPTH_M, joint @ paths.rotation(0, np.pi / 2))
            joint = joint @ along @ along
            length_px *= rng.uniform(0.55, 0.9)
            width_px = max(width_px * rng.uniform(0.4, 0.85), 1.5)

    def ball(self) -> None:
        """A ball that bounces and turns."""
        rng = self._rng
        self._add_backdrop()
        shape = shapes.ball(self._materials, min(self._side_px * rng.uniform(0.15, 0.3), 55))
        height_m = self._metres(self._side_px * rng.uniform(0.2, 0.5))
        drop = np.outer(height_m / 2 - paths.bounce(rng, self._steps, height_m), (0, 1, 0))
        path = self._place(_SUBJECT_DEPTH_M, 0.2) @ paths.translation(drop)
        path = path @ self._wander(0.25, (0.6, 0.6, 1.6), log_uniform(rng, 0.3, 1.2))
        self._add(shape, _SUBJECT_DEPTH_M, path)

    def parts(self) -> None:
        """Objects that are each moved and turned in depth, as by a hand."""
        rng = self._rng
        self._add_backdrop()
        for depth_m in np.sort(rng.uniform(0.55, 0.8, rng.integers(1, 4)))[::-1]:
            turn_rad = rng.uniform(0.3, 1) * np.array([0.9, 1.0, 1.8])
            path = self._place(depth_m, 0.5) @ self._wander(
                0.3, turn_rad, log_uniform(rng, 0.15, 1)
            )
            self._add(self._any_shape(), depth_m, path @ orientation_within(rng, (0.4, 0.4, 3)))

    def add_occluder(self, is_large: bool) -> None:
        """Add a near object that sweeps across the view again and again. A large one is a hand."""
        rng = self._rng
        depth_m = 0.4
        phase = np.arange(self._steps) / paths.STEPS_PER_S * log_uniform(rng, 1.5, 7)
        sweep_m = np.cos(phase) * 0.6 * self._size[0] * depth_m / self._lens.focal_px
        path = self._place(depth_m, 0.4) @ paths.rotation(2, rng.normal(0, 0.6))
        path = path @ paths.translation(np.outer(sweep_m, (1, 0, 0)))
        path = path @ self._wander(0.05, (0.3, 0.3, 0.8), 0.6)
        if is_large:
            shape = shapes.cut_out(rng, self._materials, rng.uniform(0.4, 0.75) * self._side_px)
        else:
            shape = self._any_shape()
        self._add(shape, depth_m, path)

    def _metres(self, pixels: float) -> float:
        return pixels * _SUBJECT_DEPTH_M / self._lens.focal_px

    def _place(self, depth_m: float, spread: float) -> Array:
        """Return a random place at a depth, within a share of the view around its centre."""
        pixel = self._size / 2 * (1 + spread * self._rng.uniform(-1, 1, 2))
        return paths.translation(self._lens.rays(pixel) * depth_m)

    def _wander(self, share: float, turn_rad: Array | tuple[float, ...], move_s: float) -> Array:
        """Return a stop-and-go path that strays by a share of the view, and turns."""
        reach_m = self._metres(share * self._side_px)
        reach = np.array([1.3 * reach_m, reach_m, 0.5 * share, *turn_rad])
        moves = paths.stop_and_go(self._rng, self._steps, reach, move_s)
        shake_m = self._metres(self._rng.choice([0, 0.8])) * paths.tremor(self._rng, self._steps, 3)
        return np.asarray(
            paths.translation(moves[:, :3] + shake_m) @ paths.orientation(moves[:, 3:])
        )

    def _any_shape(self) -> Shape:
        rng = self._rng
        radius_px = min(self._side_px * log_uniform(rng, 0.09, 0.35), 55)
        kind = rng.random()
        if kind < 0.55:
            half = radius_px * np.exp(rng.uniform(-1.2, 0, 3))
            return shapes.box(rng, self._materials, np.maximum(half, 2), plain_chance=0.55)
        if kind < 0.8:
            return shapes.cut_out(rng, self._materials, 1.2 * radius_px)
        if kind < 0.93:
            return shapes.rod(self._materials, radius_px * rng.uniform(0.2, 0.7), radius_px, 0.4)
        return shapes.ball(self._materials, radius_px)

    def _add(self, shape: Shape, depth_m: float, path: Array) -> None:
        """Add a body whose texels are a pixel wide at `depth_m`, over its shadow."""
        texel_m = depth_m / self._lens.focal_px
        if self._shadow_opacity:
            offset = paths.translation(np.append(self._shadow_offset_px * texel_m, 0.08))
            self.bodies.append(Body(shape, texel_m, offset @ path, self._shadow_opacity))
        self.bodies.append(Body(shape, texel_m, path))

    def _add_wall(self, depth_m: float) -> None:
        texture = self._materials.collage(self._size.max() + _WALL_MARGIN_PX)
        path = self._place(depth_m, 0) @ orientation_within(self._rng, (0.4, 0.4, 0.3))
        self.bodies.append(Body(shapes.sheet(texture), depth_m / self._lens.focal_px, path))

    def _add_backdrop(self) -> None:
        """Add a wall, for a camera that stands still, trembles or moves gently."""
        rng = self._rng
        self._add_wall(log_uniform(rng, 1.0, 2.0))
        kind = rng.random()
        if kind < 0.25:
            self._move_camera(log_uniform(rng, 0.4, 1.5), orbit_rad=0.15, share=0.1)
        elif kind < 0.45:
            self.camera = paths.orientation(0.002 * paths.tremor(rng, self._steps, 3))

    def _move_camera(self, move_s: float, orbit_rad: float, share: float = 0.28) -> None:
        """Let the camera circle the subject, close in on it, pan and roll."""
        rng = self._rng
        pan_rad = share * rng.uniform(0.3, 1) * self._side_px / self._lens.focal_px
        zoom = rng.choice([0.1, 0.25, 0.6]) * share / 0.28
        roll_rad = rng.choice([0.1, 0.4, 0.9]) * min(1, move_s / 0.15)
        reach = np.array([orbit_rad / 2, orbit_rad, zoom, pan_rad, pan_rad, roll_rad])
        moves = paths.stop_and_go(rng, self._steps, reach, move_s)
        if rng.random() < 0.6:
            moves[:, 3:] += log_uniform(rng, 0.001, 0.012) * paths.tremor(rng, self._steps, 3)
        subject = self._place(_SUBJECT_DEPTH_M, 0)
        back = np.outer(np.exp(moves[:, 2]), -subject[0, :3, 3])
        orbit = paths.rotation(1, moves[:, 1]) @ paths.rotation(0, moves[:, 0])
        # It pans and rolls about the ray through the middle of the image.
        x, y, _ = self._lens.rays(self._size / 2)
        middle = paths.orientation(np.array([-np.arctan(y), np.arctan(x), 0]))
        turn = middle @ paths.orientation(moves[:, 3:]) @ paths.inverse(middle)
        self.camera = subject @ orbit @ paths.translation(back) @ turn


def orientation_within(rng: np.random.Generator, reach_rad: tuple[float, float, float]) -> Array:
    """Return a random turn of at most these angles about x, y and z."""
    return paths.orientation(rng.uniform(-1, 1, 3) * reach_rad)


# Each layout, and its share of the random scenes.
LAYOUTS: dict[str, tuple[Callable[[Layout], None], float]] = {
    "parallax": (Layout.parallax, 0.3),
    "poster": (Layout.poster, 0.16),
    "rotor": (Layout.rotor, 0.14),
    "linkage": (Layout.linkage, 0.14),
    "ball": (Layout.ball, 0.07),
    "parts": (Layout.parts, 0.19),
}
