"""A solid scene: the light on the sensor at each step, and the exact motion of its points."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gostop_ros.core.records import Array
from gostop_ros.simulation.motion import STEP_US, log_uniform
from gostop_ros.simulation.sensor import DAVIS346_SIZE, SensorModel, bayer_channels, random_sensor
from gostop_ros.simulation.solid import paths
from gostop_ros.simulation.solid.layouts import LAYOUTS, Body, Layout
from gostop_ros.simulation.solid.lens import Lens, follow
from gostop_ros.simulation.solid.materials import Materials
from gostop_ros.simulation.solid.raster import BODY, FACET, HIT, Stage, draw, nearest_hits
from gostop_ros.simulation.truth import Truth

SOLID_NAMES = (*LAYOUTS, "solid")
_MAX_MOVE_PX = 0.9  # between two steps that are drawn
_MAX_STEPS_SKIPPED = 20
_LAMP_HZ = 100
_OUTLINE_REACH_PX = 2.0  # a corner this near an outline belongs to the nearer body
_VISIBILITY_STEPS = 16
_MIN_FACING = 0.25  # the cosine under which a surface is too oblique to be seen


def _random_lens(rng: np.random.Generator, size: tuple[int, int]) -> Lens:
    """Return a DAVIS346's lens. A smaller sensor is a random part of its image."""
    spare_px = np.maximum(np.subtract(DAVIS346_SIZE, size), 0)
    x, y = np.array(size) / 2 + rng.uniform(-0.5, 0.5, 2) * spare_px
    return Lens(rng.uniform(260, 400), float(x), float(y), rng.uniform(-0.22, 0.02))


def _lamp_gains(rng: np.random.Generator, steps: int) -> Array:
    """Return the lamp's brightness at each step: steady, dimmed, switched or flickering."""
    gains = np.ones(steps)
    if rng.random() < 0.12:
        gains *= np.exp(
            paths.stop_and_go(rng, steps, np.ones(1), log_uniform(rng, 0.03, 0.4))[:, 0]
        )
    if rng.random() < 0.08:
        switched = (np.arange(steps) - rng.integers(steps)) / rng.uniform(2, 20)
        gains *= np.exp(rng.uniform(-1, 1) * np.clip(switched, 0, 1))
    if rng.random() < 0.1:
        phase = 2 * np.pi * _LAMP_HZ * np.arange(steps) * STEP_US / 1e6
        gains *= 1 + rng.uniform(0.04, 0.16) * np.sin(phase)
    return gains


def _tables(rng: np.random.Generator, bodies: list[Body], edge_px: float) -> list[Array]:
    """Return the `BODY`s, the `FACET`s and the texels of some bodies."""
    body_rows: list[tuple[object, ...]] = []
    facet_rows: list[tuple[object, ...]] = []
    texels: list[Array] = []
    first_texels: dict[int, int] = {}  # a body and its shadow share their facets
    for body in bodies:
        is_shiny = rng.random() < 0.4 and len(body_rows) > 0
        body_rows.append(
            (
                len(facet_rows),
                len(body.shape.facets),
                body.shape.radius * body.texel_m,
                rng.uniform(0.1, 0.8) * is_shiny,
                log_uniform(rng, 6, 120),
                5.0 if body.shadow_opacity else edge_px,
                body.shadow_opacity,
            )
        )
        for facet in body.shape.facets:
            if id(facet) not in first_texels:
                first_texels[id(facet)] = sum(map(len, texels))
                texels.append(facet.texels())
            height, width = facet.colour.shape[:2]
            frame = np.column_stack([facet.u, facet.v, facet.origin]) * body.texel_m
            mean = cv2.mean(np.ascontiguousarray(facet.colour))[:3]
            facet_rows.append((frame, first_texels[id(facet)], width, height, mean))
    return [np.array(body_rows, BODY), np.array(facet_rows, FACET), np.concatenate(texels)]


class SolidScene:
    """Bodies in front of a wall, at every step of `STEP_US`.

    Args:
        name: One of `SOLID_NAMES`. `solid` takes a random layout, camera and light.
        seed: Picks the shapes, the textures and the paths.
        seconds: The duration.
        size: The sensor's width and height.
        photos: Files that some of the surfaces show.
    """

    def __init__(
        self,
        name: str,
        seed: int,
        seconds: float,
        size: tuple[int, int] = DAVIS346_SIZE,
        photos: Sequence[Path] = (),
    ) -> None:
        rng = np.random.default_rng([seed, *name.encode()])
        self.seed = seed
        self.size = size
        self.steps = round(seconds * 1e6 / STEP_US) + 1
        self.lens = _random_lens(rng, size)
        layout = Layout(rng, Materials(rng, photos), self.lens, size, self.steps)
        is_random = name == "solid"
        if is_random:
            self.sensor = random_sensor(rng)
            self._gains = _lamp_gains(rng, self.steps)
            name = rng.choice(list(LAYOUTS), p=[share for _, share in LAYOUTS.values()])
        else:
            self.sensor = SensorModel(
                noise_hz=1, exposure_us=10_000, colour=seed % 2 == 1, shutter_noise_share=0.005
            )
            self._gains = np.ones(self.steps)
        self.layout_name = name
        LAYOUTS[name][0](layout)
        if rng.random() < 0.35:
            layout.add_occluder(is_large=is_random and rng.random() < 0.4)
        self._bodies = layout.bodies
        self._camera = np.broadcast_to(layout.camera, (self.steps, 4, 4))
        self._blur_px = 0.35 + 0.8 * rng.random() ** 2
        self._stage = self._make_stage(rng)
        self._layer = np.zeros((2, *size[::-1]), np.float32)
        self._drawn: tuple[int, Array] = (-1, np.empty(0))
        self._pose_steps = self._steps_with_motion()
        self._gains *= log_uniform(rng, 0.15, 0.45) / self.light(0).mean()

    def _make_stage(self, rng: np.random.Generator) -> Stage:
        bodies, facets, texels = _tables(rng, self._bodies, edge_px=1.3)
        channels = bayer_channels(self.size)
        if self.sensor.colour:
            leak = rng.uniform(0.05, 0.3)  # a filter passes some of the other colours
            texels[:, :3] += leak * (texels[:, :3].mean(axis=1, keepdims=True) - texels[:, :3])
        else:
            texels[:, 0] = texels[:, :3].mean(axis=1)
            facets["mean_colour"][:, 0] = facets["mean_colour"].mean(axis=1)
            channels[:] = 0
        to_camera = paths.inverse(self._camera)
        poses = np.stack([(to_camera @ body.path)[:, :3] for body in self._bodies])
        lamp = np.array([rng.normal(0, 0.6), rng.uniform(-1, 0.1), -rng.uniform(0.3, 1)])
        pixels = np.stack(np.meshgrid(*map(np.arange, self.size)), axis=-1)
        rays = np.moveaxis(self.lens.rays(pixels)[..., :2], -1, 0)
        return Stage(
            bodies,
            facets,
            texels,
            poses,
            to_camera[:, :3, :3] @ (lamp / np.linalg.norm(lamp)),
            np.ascontiguousarray(rays, np.float32),
            channels,
            self.lens,
            rng.uniform(0.25, 0.7),
        )

    def _steps_with_motion(self) -> Array:
        """Return steps so close together that nothing in view moves a pixel between them."""
        corners = 2 * np.array(list(np.ndindex(2, 2, 2))) - 1.0
        fastest_px = np.zeros(self.steps - 1)
        for body, pose in zip(self._bodies, self._stage.poses, strict=True):
            if body.shadow_opacity:
                continue
            reach = body.shape.radius or np.abs([f.origin for f in body.shape.facets]).max(axis=0)
            points = corners * np.minimum(0.75 * reach, min(self.size) / 2) * body.texel_m
            xy = follow(self.lens, pose, points)
            move_px = np.abs(np.diff(xy, axis=1)).max(axis=0).max(axis=1)
            fastest_px = np.maximum(fastest_px, move_px)
        progress = np.floor(np.cumsum(np.minimum(fastest_px / _MAX_MOVE_PX + 0.01, 1)))
        return np.unique([0, *(np.flatnonzero(np.diff(progress)) + 2), self.steps - 1])

    def key_steps(self) -> Array:
        """Return the steps between which the light changes about linearly."""
        lamp_change = np.cumsum(np.abs(np.diff(np.log(self._gains)))) // 0.08
        lamp_steps = np.flatnonzero(np.diff(lamp_change)) + 2
        regular_steps = np.arange(0, self.steps, _MAX_STEPS_SKIPPED)
        return np.unique(np.concatenate([self._pose_steps, lamp_steps, regular_steps]))

    def light(self, step: int) -> Array:
        """Return the image at one step: (height, width) float32, a mosaic on a colour sensor."""
        poses = self._stage.poses
        drawn_step, image = self._drawn
        if drawn_step < 0 or not np.array_equal(poses[:, step], poses[:, drawn_step]):
            image = np.full(self.size[::-1], 0.1, np.float32)
            draw(self._stage, step, image, self._layer)
            if not self.sensor.colour:  # a blur would mix a mosaic's colours
                image = cv2.GaussianBlur(image, (5, 5), self._blur_px)
            self._drawn = (step, image)
        return image * np.float32(self._gains[step])

    def gyro_rad_s(self, steps: Array) -> Array:
        """Return the camera's rates of turn about its own axes: (N, 3)."""
        turn = self._camera[steps - 1, :3, :3].swapaxes(1, 2) @ self._camera[steps, :3, :3]
        return np.asarray(turn[:, (2, 0, 1), (1, 2, 0)] * paths.STEPS_PER_S)

    def truth(self, corners: Array, start_step: int) -> Truth:
        """Return the exact tracks of the tips of outlines in view, and of (N, 2) image points."""
        bodies, points, normals = self._points_at(corners, start_step)
        # Two points beside each give its patch's warp. A solid's tip is taken to face the camera.
        beside = [self._on_planes(points, normals, shift_px) for shift_px in np.eye(2)]
        xy = np.empty((len(points), self.steps - start_step, 2), np.float32)
        warps = np.empty((*xy.shape, 2), np.float32)
        own_points = np.empty_like(points)
        for body in np.unique(bodies):
            poses = self._stage.poses[body, start_step:]
            on_body = bodies == body
            own_points[on_body] = (points[on_body] - poses[0, :, 3]) @ poses[0, :, :3]
            pixels = follow(self.lens, poses, own_points[on_body])
            xy[on_body] = pixels
            for axis, others in enumerate(beside):
                own = (others[on_body] - poses[0, :, 3]) @ poses[0, :, :3]
                warps[on_body, :, :, axis] = follow(self.lens, poses, own) - pixels
        visible = self._visible(bodies, own_points, start_step)
        return Truth.of(start_step * STEP_US, xy, warps, visible, self.size, bodies)

    def _on_planes(self, points: Array, normals: Array, shift_px: Array) -> Array:
        """Return the points of planes through `points` that lie a shift from them in the image."""
        pixels = follow(self.lens, np.eye(3, 4)[None], points)[:, 0]
        rays = self.lens.rays(pixels + shift_px)
        return np.asarray(
            rays * ((normals * points).sum(axis=1) / (normals * rays).sum(axis=1))[:, None]
        )

    def _hits(self, step: int, rays: Array, reach_px: float) -> Array:
        hits = np.zeros(len(rays), HIT)
        nearest_hits(self._stage, step, np.ascontiguousarray(rays), reach_px, hits)
        return hits

    def _points_at(self, corners: Array, step: int) -> tuple[Array, Array, Array]:
        """Return the body, the place and the normal of each tip and corner, as the camera sees."""
        bodies = []
        tips = []
        for index, body in enumerate(self._bodies):
            pose = self._stage.poses[index, step]
            if not body.shadow_opacity:
                tips.append(body.shape.tips * body.texel_m @ pose[:, :3].T + pose[:, 3])
                bodies += [index] * len(body.shape.tips)
        points = np.concatenate(tips)
        under_tips = self._hits(step, points / points[:, 2:], _OUTLINE_REACH_PX)
        pixels = follow(self.lens, np.eye(3, 4)[None], points)[:, 0]
        shown = (under_tips["body"] == bodies) & (under_tips["depth_m"] > 0.98 * points[:, 2])
        shown &= ((pixels >= 0) & (pixels < self.size)).all(axis=1)
        is_flat = self._stage.bodies["facet_count"][under_tips["body"]] == 1
        towards_camera = -points / np.linalg.norm(points, axis=1, keepdims=True)
        tip_normals = np.where(is_flat[:, None], under_tips["normal"], towards_camera)

        rays = self.lens.rays(corners)
        hits = self._hits(step, rays, _OUTLINE_REACH_PX)
        facing = -(hits["normal"] * rays).sum(axis=1) / np.linalg.norm(rays, axis=1)
        on_surface = (hits["body"] >= 0) & (facing > _MIN_FACING)
        return (
            np.concatenate([under_tips["body"][shown], hits["body"][on_surface]]),
            np.concatenate([points[shown], (rays * hits["depth_m"][:, None])[on_surface]]),
            np.concatenate([tip_normals[shown], hits["normal"][on_surface]]),
        )

    def _visible(self, bodies: Array, own_points: Array, start_step: int) -> Array:
        """Return whether nothing covers each of (N, 3) points in their bodies' frames: (N, S)."""
        visible = np.empty((len(bodies), self.steps - start_step), bool)
        for offset in range(0, visible.shape[1], _VISIBILITY_STEPS):
            poses = self._stage.poses[bodies, start_step + offset]
            points = np.einsum("nij,nj->ni", poses[:, :, :3], own_points) + poses[:, :, 3]
            hits = self._hits(start_step + offset, points / points[:, 2:], 0.0)
            behind_itself = (hits["body"] == bodies) & (hits["depth_m"] < 0.98 * points[:, 2])
            covered = (hits["body"] > bodies) | behind_itself
            visible[:, offset : offset + _VISIBILITY_STEPS] = ~covered[:, None]
        return visible
